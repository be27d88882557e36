//! Flags that several studies share.

use crate::base::{Loaded, Origin};
use crate::scenario::Base;
use crate::study::sweep;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extra {
    Caps,
    Backfill,
}

pub fn seeded(mut base: Base, shifts_users: bool) -> Loaded<Base> {
    base.draw_seeds(shifts_users).map(|()| base)
}

pub fn axes(vary: &[String]) -> Loaded<Vec<sweep::Axis>> {
    sweep::axes(vary).map_err(|fault| fault.at(&Origin::named("--vary")))
}
