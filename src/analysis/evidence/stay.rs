//! One attempt at a job, as the record has it.

use std::ops::Range;

use crate::base::{AllocationId, JobId, NodeId, Seconds, SimTime, UserId};
use crate::model::ChargedTo;

/// A job that starts this soon after another's end is taken to have waited for it.
pub const AT_ONCE: Seconds = Seconds(120);

pub const REAL_WAIT: Seconds = Seconds(600);

/// GPUs, CPUs and MiB.
pub type Amounts = [u64; 3];

#[derive(Clone)]
pub struct RecordedAttempt {
    pub job: JobId,
    pub user: UserId,
    pub charged_to: ChargedTo,
    pub held: AllocationId,
    pub eligible: SimTime,
    /// For a job that never started, this and `end` are when it left the queue.
    pub start: SimTime,
    pub end: SimTime,
    pub node_count: u32,
    /// Empty if they are not known.
    pub nodes: smallvec::SmallVec<[NodeId; 2]>,
    /// On all its nodes. A share of a GPU counts as the whole of one.
    pub amounts: Amounts,
    /// Whether something in the site's files or the job's own options may have kept it waiting beside free nodes.
    pub is_explained: bool,
}

impl RecordedAttempt {
    pub fn waiting(&self) -> Range<SimTime> {
        self.eligible..self.start
    }

    pub fn running(&self) -> Range<SimTime> {
        self.start..self.end
    }

    pub fn waited_and_ran(&self) -> bool {
        self.start - self.eligible >= REAL_WAIT && self.end > self.start
    }

    /// Before the ends that may have let it start.
    pub fn just_before_start(&self) -> SimTime {
        self.start - AT_ONCE - Seconds::ONE
    }

    pub fn on_each_node(&self) -> Amounts {
        self.amounts.map(|amount| amount.div_ceil(self.node_count.into()))
    }
}
