//! Flags that several studies share.

use crate::base::{Origin, Result};
use crate::scenario::Base;
use crate::study::sweep;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Extra {
    Caps,
    Backfill,
}

pub fn seeded(mut base: Base, shifts_users: bool) -> Result<Base> {
    base.draw_seeds(shifts_users).map(|()| base)
}

pub fn axes(vary: &[String]) -> Result<Vec<sweep::Axis>> {
    sweep::axes(vary).map_err(|fault| fault.at(&Origin::named("--vary")))
}
