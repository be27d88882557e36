//! Hands out a trace's jobs as their time comes.

use std::ops::Range;

use crate::model::{Id, JobId, SimTime, Trace};

pub struct Replay<'a> {
    trace: &'a Trace,
    next: JobId,
}

impl<'a> Replay<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, next: JobId::at(0) }
    }

    pub fn next_time(&self) -> Option<SimTime> {
        Some(self.trace.jobs.get(self.next.index())?.submit)
    }

    /// The next submission, if it is due: one job, or all tasks of an array.
    pub fn take_due(&mut self, now: SimTime) -> Option<Range<JobId>> {
        let job = self.trace.jobs.get(self.next.index()).filter(|job| job.submit <= now)?;
        let first = self.next;
        self.next = first.plus(job.ask.array().map_or(1, |task| task.task_count));
        Some(first..self.next)
    }
}
