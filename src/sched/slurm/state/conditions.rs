//! What keeps a job out of the queue: holds, dependencies, begin times and array throttles (sbatch(1), job_array.html).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::record::{JobRecord, PendingId};
use crate::base::{JobId, SimTime};
use crate::model::Reason;
use crate::sched::dependencies::{Dependencies, DependencyStatus, Phase};

struct Throttle {
    free_places: u32,
    records: Vec<PendingId>,
}

#[derive(Default)]
pub struct Conditions {
    /// A pending id may have been used again by the time that it is returned, which does no harm.
    pub dependencies: Dependencies<PendingId>,
    alarms: BinaryHeap<Reverse<(SimTime, PendingId)>>,
    throttles: FxHashMap<JobId, Throttle>,
    /// Records to look at again, once no pass is under way.
    pub dirty: Vec<PendingId>,
}

impl Conditions {
    pub fn note_phase(&mut self, now: SimTime, job: JobId, phase: Phase) {
        self.dirty.extend(self.dependencies.set_phase(now, job, phase));
    }

    /// `--array=…%N`.
    pub fn add_throttle(&mut self, array: JobId, free_places: u32) {
        self.throttles.entry(array).or_insert(Throttle { free_places, records: Vec::new() });
    }

    pub fn is_throttled(&self, record: &JobRecord) -> bool {
        record.array.and_then(|array| self.throttles.get(&array)).is_some_and(|throttle| throttle.free_places == 0)
    }

    pub fn note_array_task(&mut self, array: JobId, started: bool) {
        if let Some(throttle) = self.throttles.get_mut(&array) {
            throttle.free_places = if started { throttle.free_places - 1 } else { throttle.free_places + 1 };
            if throttle.free_places <= 1 {
                self.dirty.extend(&throttle.records);
            }
        }
    }

    pub fn track(&mut self, id: PendingId, record: &JobRecord) {
        if let Some(throttle) = record.array.and_then(|array| self.throttles.get_mut(&array)) {
            throttle.records.push(id);
        }
        self.dirty.push(id);
    }

    pub fn set_alarm(&mut self, time: SimTime, id: PendingId) {
        self.alarms.push(Reverse((time, id)));
    }

    pub fn next_wake(&self) -> SimTime {
        self.alarms.peek().map_or(SimTime::NEVER, |Reverse((time, _))| *time)
    }

    pub fn ring_alarms(&mut self, now: SimTime) {
        while self.next_wake() <= now {
            self.dirty.extend(self.alarms.pop().map(|Reverse((_, id))| id));
        }
    }

    /// Why the record cannot be in the queue now, if so. The record is marked dirty when that may have changed.
    pub fn obstacle(&mut self, now: SimTime, id: PendingId, record: &mut JobRecord) -> Option<Reason> {
        if let Some(dependency) = &record.dependency {
            match self.dependencies.status(dependency, id) {
                DependencyStatus::MetAt(time) if time <= now => record.dependency = None,
                DependencyStatus::Never => return Some(Reason::DependencyNeverSatisfied),
                DependencyStatus::Open => return record.held.or(Some(Reason::Dependency)),
                DependencyStatus::MetAt(time) => {
                    self.set_alarm(time, id);
                    return record.held.or(Some(Reason::Dependency));
                }
            }
        }
        let begin = record.begin.filter(|&begin| begin > now && record.held.is_none());
        begin.inspect(|&begin| self.set_alarm(begin, id));
        record
            .held
            .or(begin.map(|_| Reason::BeginTime))
            .or(self.is_throttled(record).then_some(Reason::JobArrayTaskLimit))
    }
}
