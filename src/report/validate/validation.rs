//! All that `validate` found.

use crate::analysis::{Agreement, Evidence};
use crate::model::{Recording, Run};
use crate::scenario::Input;
use crate::study::forecast::Backtest;
use crate::study::validate::Replay;

#[derive(Clone, Copy)]
pub struct Validation<'a> {
    pub input: &'a Input,
    pub run: Run<'a>,
    pub recording: &'a Recording,
    pub plain: &'a Replay,
    pub evidence: Option<&'a Evidence>,
    /// With the caps and outages of the evidence.
    pub adjusted: Option<&'a Agreement>,
    pub forecasts: Option<&'a Backtest>,
}
