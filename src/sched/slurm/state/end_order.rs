//! The running jobs in the order in which their time limits fall due.
//!
//! Only backfill reads this order, and many jobs start and end between its passes. So changes are collected, and the
//! list is then moved once for all of them.

use crate::base::{NodeId, define_id};

define_id!(RunningId);

/// So many changes are made at once even if nobody has asked for the order.
const MOST_WAITING_CHANGES: usize = 256;

/// Orders running jobs by due time, then by job id, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct EndKey(pub(super) u64);

impl EndKey {
    pub(super) const JOB_BITS: u32 = 25;
    /// Before every job's end.
    pub const NOW: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// A number that rises with the due time. Keys some 68 years on all share the last.
    pub fn second(self) -> i32 {
        (self.0 >> Self::JOB_BITS).min(i32::MAX as u64) as i32
    }

    /// The first key with this [`Self::second`].
    pub fn first_of(second: i32) -> Self {
        Self((second as u64) << Self::JOB_BITS)
    }

    /// Whether no later key has the same [`Self::second`].
    pub fn ends_its_second(self) -> bool {
        self == Self::NOW || (self.0.trailing_ones() >= Self::JOB_BITS && self.second() < i32::MAX)
    }
}

/// A running job on one of its nodes.
#[derive(Clone, Copy)]
pub struct RunningRef {
    pub end: EndKey,
    pub id: RunningId,
    pub node: NodeId,
    pub(super) grant: u32,
    pub is_ever_preemptable: bool,
}

/// How many of these jobs, which are sorted by their ends, end by `last`.
#[inline]
pub fn count_up_to(jobs: &[RunningRef], last: EndKey) -> usize {
    // The answer is mostly near the front.
    match jobs.first_chunk::<8>() {
        Some(near @ [.., far]) if far.end > last => near.iter().filter(|job| job.end <= last).count(),
        _ => jobs.partition_point(|job| job.end <= last),
    }
}

#[derive(Default)]
pub struct EndOrder {
    /// Each job once for each of its nodes. The soonest due comes first.
    jobs: Vec<RunningRef>,
    added: Vec<RunningRef>,
    removed: Vec<EndKey>,
}

impl EndOrder {
    /// Call [`Self::update`] first.
    #[inline(always)]
    pub fn jobs(&self) -> &[RunningRef] {
        debug_assert!(self.added.is_empty() && self.removed.is_empty(), "the order of ends is out of date");
        &self.jobs
    }

    pub(super) fn add(&mut self, job: RunningRef) {
        self.added.push(job);
    }

    pub(super) fn remove(&mut self, end: EndKey) {
        if self.added.len() + self.removed.len() > MOST_WAITING_CHANGES {
            self.update();
        }
        if self.added.extract_if(.., |job| job.end == end).count() == 0 {
            self.removed.push(end);
        }
    }

    #[inline]
    pub fn update(&mut self) {
        if !self.removed.is_empty() {
            self.close_gaps();
        }
        if !self.added.is_empty() {
            self.merge_added();
        }
    }

    fn close_gaps(&mut self) {
        self.removed.sort_unstable();
        let (mut kept, mut read) = (0, 0);
        for end in self.removed.drain(..).chain([EndKey::NEVER]) {
            let first = read + self.jobs[read..].partition_point(|job| job.end < end);
            if kept < read {
                self.jobs.copy_within(read..first, kept);
            }
            kept += first - read;
            read = first + self.jobs[first..].iter().take_while(|job| job.end == end).count();
        }
        self.jobs.truncate(kept);
    }

    /// From the back, so that each stretch of the list moves once.
    fn merge_added(&mut self) {
        self.added.sort_by_key(|job| job.end);
        let mut unmoved = self.jobs.len();
        self.jobs.extend(&self.added);
        while let Some(job) = self.added.pop() {
            let place = count_up_to(&self.jobs[..unmoved], job.end);
            self.jobs.copy_within(place..unmoved, place + self.added.len() + 1);
            self.jobs[place + self.added.len()] = job;
            unmoved = place;
        }
    }
}
