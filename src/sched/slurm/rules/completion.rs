//! The time between a job's end and the end of its Epilog (prolog_epilog.html).
//!
//! Its nodes take no new job until then, and it keeps its licences and those that depend on it waiting. For up to
//! CompleteWait, it also pauses both schedulers.

use crate::base::{JobId, PartitionId, SimTime};
use crate::sched::dependencies::Phase;
use crate::sched::slurm::state::ShapeId;

pub struct Completing {
    pub job: JobId,
    /// What those that depend on it will see. `None` if it was requeued.
    pub phase: Option<Phase>,
    pub shape: ShapeId,
    pub partition: PartitionId,
    pub until: SimTime,
    pub pauses_until: SimTime,
}

#[derive(Default)]
pub struct Completions(Vec<Completing>);

impl Completions {
    pub fn add(&mut self, job: Completing) {
        self.0.push(job);
    }

    pub fn take_finished(&mut self, now: SimTime) -> Vec<Completing> {
        self.0.extract_if(.., |job| job.until <= now).collect()
    }

    /// The partitions of the jobs that still pause the schedulers.
    pub fn pausing(&self, now: SimTime) -> impl Iterator<Item = PartitionId> {
        self.0.iter().filter(move |job| now < job.pauses_until).map(|job| job.partition)
    }

    pub fn pause_ends(&self, now: SimTime) -> bool {
        self.0.iter().any(|job| job.pauses_until == now)
    }

    pub fn next_change(&self, now: SimTime) -> SimTime {
        let next = self.0.iter().map(|job| if now < job.pauses_until { job.pauses_until } else { job.until });
        next.min().unwrap_or(SimTime::NEVER)
    }
}
