//! The World in which time jumps from event to event.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::{End, World};
use crate::model::{Holding, JobId, SimTime, Trace};

struct Working {
    /// Counts starts, and so orders the ends of one second.
    serial: u32,
    done_at: SimTime,
    kill_at: SimTime,
}

impl Working {
    fn event(&self, job: JobId) -> Reverse<(SimTime, u32, JobId)> {
        Reverse((self.done_at.min(self.kill_at), self.serial, job))
    }
}

pub struct SimulatedWorld<'a> {
    trace: &'a Trace,
    working: FxHashMap<JobId, Working>,
    /// An end that has been superseded is dropped when it surfaces.
    ends: BinaryHeap<Reverse<(SimTime, u32, JobId)>>,
    starts: u32,
}

impl<'a> SimulatedWorld<'a> {
    pub fn new(trace: &'a Trace) -> Self {
        Self { trace, working: FxHashMap::default(), ends: BinaryHeap::new(), starts: 0 }
    }

    fn first_end(&mut self) -> Option<(SimTime, JobId)> {
        loop {
            let event @ Reverse((time, _, job)) = *self.ends.peek()?;
            if self.working.get(&job).is_some_and(|working| working.event(job) == event) {
                return Some((time, job));
            }
            self.ends.pop();
        }
    }
}

impl World for SimulatedWorld<'_> {
    fn start(&mut self, now: SimTime, job: JobId, _: &[Holding], kill_at: SimTime) {
        self.starts += 1;
        let working = Working { serial: self.starts, done_at: now + self.trace.jobs[job].work.run_time, kill_at };
        self.ends.push(working.event(job));
        self.working.insert(job, working);
    }

    fn stop(&mut self, job: JobId, at: SimTime) {
        if let Some(working) = self.working.get_mut(&job) {
            working.kill_at = at;
            self.ends.push(working.event(job));
        }
    }

    fn advance(&mut self, limit: SimTime) -> Option<SimTime> {
        Some(self.first_end().map_or(limit, |(time, _)| time.min(limit)))
    }

    fn next_end(&mut self, now: SimTime) -> Option<End> {
        self.ends.peek().filter(|Reverse((time, ..))| *time <= now)?;
        let (_, job) = self.first_end().filter(|&(time, _)| time <= now)?;
        self.ends.pop();
        let working = self.working.remove(&job)?;
        Some(End { job, exit: (working.done_at <= working.kill_at).then(|| self.trace.jobs[job].work.exit) })
    }
}
