//! A workload that has its turn in an admission cycle.

use super::flavors::{Assignment, Grade};
use super::line::{Front, KindId, Turn};
use super::quota::Share;
use super::quota_cache::{Contender, Victim};

/// Whether a side would borrow with its nominee, its share then, and the nominee's turn. The least wins.
pub(super) type Rank = (bool, Share, Turn);

pub(super) struct Entry<'a> {
    pub who: Contender<'a>,
    /// That of its head, or with partial admission one with fewer pods.
    pub kind: KindId,
    /// Within its own cohort, under fair sharing. No other queue's entry changes it.
    pub rank: Option<Rank>,
    pub head: Front,
    pub assignment: Assignment,
    pub victims: Vec<Victim>,
}

impl Entry<'_> {
    /// Whether it could be admitted, now or once its victims have left.
    pub fn is_open(&self) -> bool {
        self.assignment.grade == Grade::Fit || !self.victims.is_empty()
    }
}
