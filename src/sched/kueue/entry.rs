//! A workload that has its turn in an admission cycle.

use super::flavors::Assignment;
use super::line::{Front, Turn};
use super::quota::Share;
use super::quota_cache::{Contender, Victim};
use crate::model::Claims;

/// Whether a side would borrow with its nominee, its share then, and the nominee's turn. The least wins.
pub(super) type Rank = (bool, Share, Turn);

pub(super) struct Entry<'a> {
    pub who: Contender<'a>,
    pub claims: Claims,
    /// Within its own cohort, under fair sharing. No other queue's entry changes it.
    pub rank: Option<Rank>,
    pub head: Front,
    pub assignment: Assignment,
    pub victims: Vec<Victim>,
}
