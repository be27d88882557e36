//! Figures for people and for scripts: the terminal summary, one HTML page, and JSON.

mod charts;
mod findings;
mod json;
mod page;
mod tables;
mod terminal;
mod units;

pub use self::json::summary_json;
pub use self::page::page;
pub use self::terminal::summary;
pub use self::units::{counted, duration};
use crate::formats::Input;
use crate::study::Runs;

/// What was asked, and what came of it.
#[derive(Clone, Copy)]
pub struct Results<'a> {
    pub input: &'a Input,
    pub runs: &'a Runs,
}
