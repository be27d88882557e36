//! What keeps a job from being created at all: a dependency, a begin time, or its array's throttle.
//!
//! Kueue has none of these. They stand for the workflow tool or the person who would create the job at that moment.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::model::{After, Dependency, Id, IdVec, JobId, Outcome, Prerequisite, SimTime};

#[derive(Clone, Copy)]
struct Progress {
    start: SimTime,
    outcome: Option<Outcome>,
}

/// The nearest to being met first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gate {
    OpensAt(SimTime),
    WaitsFor(JobId),
    NeverOpens,
}

struct Throttle {
    room: u32,
    waiting: VecDeque<JobId>,
}

#[derive(Default)]
pub(super) struct Gates {
    progress: IdVec<JobId, Progress>,
    dependents: FxHashMap<JobId, Vec<JobId>>,
    /// By the array's first task.
    throttles: FxHashMap<JobId, Throttle>,
}

impl Gates {
    pub fn submitted(&mut self, job: JobId) {
        while self.progress.len() <= job.index() {
            self.progress.push(Progress { start: SimTime::NEVER, outcome: None });
        }
    }

    /// This and the next give the jobs whose gates must be looked at again.
    pub fn started(&mut self, job: JobId, now: SimTime) -> Vec<JobId> {
        self.progress[job].start = self.progress[job].start.min(now);
        self.dependents.remove(&job).unwrap_or_default()
    }

    pub fn ended(&mut self, job: JobId, now: SimTime, outcome: Outcome) -> Vec<JobId> {
        self.progress[job].outcome = Some(outcome);
        self.started(job, now)
    }

    fn gate_of(&self, Prerequisite { after, jobs }: &Prerequisite) -> Gate {
        let gate = |job: JobId| {
            let Some(progress) = self.progress.get(job.index()) else { return Gate::WaitsFor(job) };
            match (*after, progress.outcome) {
                (After::Start(delay), _) if progress.start < SimTime::NEVER => Gate::OpensAt(progress.start + delay),
                (_, None) => Gate::WaitsFor(job),
                (After::Success, Some(outcome)) if outcome != Outcome::Completed => Gate::NeverOpens,
                (After::Failure, Some(Outcome::Completed)) => Gate::NeverOpens,
                _ => Gate::OpensAt(SimTime::LONG_AGO),
            }
        };
        JobId::each(jobs).map(gate).max().unwrap_or(Gate::OpensAt(SimTime::LONG_AGO))
    }

    pub fn look_at(&mut self, job: JobId, dependency: &Dependency) -> Gate {
        let gates: Vec<_> = dependency.prerequisites.iter().map(|own| self.gate_of(own)).collect();
        let gate = if dependency.any { gates.iter().min() } else { gates.iter().max() };
        let gate = gate.copied().unwrap_or(Gate::OpensAt(SimTime::LONG_AGO));
        for own in gates.iter().filter(|&&own| matches!(gate, Gate::WaitsFor(_)) && (dependency.any || own == gate)) {
            if let Gate::WaitsFor(other) = own {
                self.dependents.entry(*other).or_default().push(job);
            }
        }
        gate
    }

    /// Tells whether the task gets a place at once.
    pub fn enter_array(&mut self, array: JobId, most: u32, task: JobId) -> bool {
        let throttle = self.throttles.entry(array).or_insert(Throttle { room: most, waiting: VecDeque::new() });
        let has_room = throttle.room > 0;
        if has_room {
            throttle.room -= 1
        } else {
            throttle.waiting.push_back(task)
        }
        has_room
    }

    /// Gives the task that takes over the place.
    pub fn leave_array(&mut self, array: JobId, is_waiting: impl Fn(JobId) -> bool) -> Option<JobId> {
        let throttle = self.throttles.get_mut(&array)?;
        let next = std::iter::from_fn(|| throttle.waiting.pop_front()).find(|&task| is_waiting(task));
        throttle.room += u32::from(next.is_none());
        next
    }
}
