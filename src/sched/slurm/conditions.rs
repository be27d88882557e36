//! What keeps a job out of the queue: holds, dependencies, begin times and array throttles (sbatch(1), job_array.html).

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::Slurm;
use super::record::{Record, RecordId};
use crate::model::{After, Dependency, Id, IdVec, JobId, Prerequisite, Reason, Seconds, SimTime};
use crate::sched::Submission;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Refused,
    Pending,
    Running,
    Succeeded,
    /// Ended in any other way.
    Failed,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Met,
    MetAt(SimTime),
    Open,
    Never,
}

struct Throttle {
    free_places: u32,
    records: Vec<RecordId>,
}

#[derive(Default)]
pub struct Conditions {
    phases: IdVec<JobId, Phase>,
    /// When each job started or was cancelled.
    starts: IdVec<JobId, SimTime>,
    /// Records to look at again when this job starts or ends. An id may have been used again, which does no harm.
    watchers: FxHashMap<JobId, Vec<RecordId>>,
    alarms: BinaryHeap<Reverse<(SimTime, RecordId)>>,
    throttles: FxHashMap<JobId, Throttle>,
    /// Records to look at again, once no pass is under way.
    pub stirred: Vec<RecordId>,
}

impl Conditions {
    fn add_jobs(&mut self, count: u32, phase: Phase) {
        for _ in 0..count {
            self.phases.push(phase);
            self.starts.push(SimTime::NEVER);
        }
    }

    pub fn note_refused(&mut self, count: u32) {
        self.add_jobs(count, Phase::Refused);
    }

    pub fn note_phase(&mut self, now: SimTime, job: JobId, phase: Phase) {
        self.phases[job] = phase;
        self.starts[job] = self.starts[job].min(now);
        if !self.watchers.is_empty() {
            self.stirred.extend(self.watchers.remove(&job).into_iter().flatten());
        }
    }

    pub fn is_pending(&self, job: JobId) -> bool {
        self.phases.get(job.index()) == Some(&Phase::Pending)
    }

    pub fn is_over(&self, job: JobId) -> bool {
        !matches!(self.phases[job], Phase::Pending | Phase::Running)
    }

    /// Whether the jobs that a dependency names were all accepted before now.
    pub fn knows_all(&self, dependency: &Dependency) -> bool {
        let mut named = dependency.prerequisites.iter().filter(|prerequisite| prerequisite.after != After::Namesake);
        named.all(|named| self.phases.get(named.jobs.start.index()).is_some_and(|&phase| phase != Phase::Refused))
    }

    pub fn is_throttled(&self, record: &Record) -> bool {
        record.array.and_then(|array| self.throttles.get(&array)).is_some_and(|throttle| throttle.free_places == 0)
    }

    pub fn note_array_task(&mut self, array: JobId, started: bool) {
        if let Some(throttle) = self.throttles.get_mut(&array) {
            throttle.free_places = if started { throttle.free_places - 1 } else { throttle.free_places + 1 };
            if throttle.free_places <= 1 {
                self.stirred.extend(&throttle.records);
            }
        }
    }

    pub fn track(&mut self, id: RecordId, record: &Record) {
        if let Some(throttle) = record.array.and_then(|array| self.throttles.get_mut(&array)) {
            throttle.records.push(id);
        }
        self.stirred.push(id);
    }

    pub fn set_alarm(&mut self, time: SimTime, id: RecordId) {
        self.alarms.push(Reverse((time, id)));
    }

    pub fn next_wake(&self) -> SimTime {
        self.alarms.peek().map_or(SimTime::NEVER, |Reverse((time, _))| *time)
    }

    /// An open prerequisite makes `watcher` watch one job that must still change.
    fn verdict(&mut self, now: SimTime, prerequisite: &Prerequisite, watcher: RecordId) -> Verdict {
        let jobs = || JobId::each(&prerequisite.jobs);
        let awaited = |&job: &JobId| match prerequisite.after {
            After::Start(_) => self.starts[job] == SimTime::NEVER,
            _ => matches!(self.phases[job], Phase::Pending | Phase::Running),
        };
        if let Some(job) = jobs().rev().find(awaited) {
            let watchers = self.watchers.entry(job).or_default();
            if watchers.last() != Some(&watcher) {
                watchers.push(watcher);
            }
            return Verdict::Open;
        }
        let any_failed = jobs().any(|job| self.phases[job] == Phase::Failed);
        match prerequisite.after {
            After::Start(delay) => {
                let ready = jobs().map(|job| self.starts[job] + delay).fold(now, SimTime::max);
                if ready > now { Verdict::MetAt(ready) } else { Verdict::Met }
            }
            After::Success if any_failed => Verdict::Never,
            After::Failure if !any_failed => Verdict::Never,
            _ => Verdict::Met,
        }
    }

    /// Why the record cannot be in the queue now, if so. It will be stirred when that may have changed.
    pub fn obstacle(&mut self, now: SimTime, id: RecordId, record: &mut Record) -> Option<Reason> {
        if let Some(dependency) = &record.dependency {
            let verdicts = dependency.prerequisites.iter().map(|prerequisite| self.verdict(now, prerequisite, id));
            match if dependency.any { verdicts.min() } else { verdicts.max() } {
                None | Some(Verdict::Met) => record.dependency = None,
                Some(Verdict::Never) => return Some(Reason::DependencyNeverSatisfied),
                Some(Verdict::Open) => return record.held.or(Some(Reason::Dependency)),
                Some(Verdict::MetAt(time)) => {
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

impl Slurm<'_> {
    /// Takes in an admitted job. Array tasks that depend on different jobs (`aftercorr`) each get a record.
    pub(super) fn enrol(&mut self, submission: &Submission, record: Record) {
        self.conditions.add_jobs(record.tasks, Phase::Pending);
        if let Some(free_places) = submission.ask.array().and_then(|task| task.throttle) {
            self.conditions.throttles.insert(record.job, Throttle { free_places, records: Vec::new() });
        }
        if record.dependency.is_none()
            || submission.task_dependencies.iter().all(|&own| own == record.dependency.as_deref())
        {
            self.add_record(record);
        } else {
            for (job, dependency) in submission.tasks().zip(submission.task_dependencies) {
                self.add_record(Record {
                    job,
                    tasks: 1,
                    dependency: dependency.cloned().map(Box::new),
                    ..record.clone()
                });
            }
        }
        self.settle_records();
    }

    pub(super) fn add_record(&mut self, record: Record) {
        let alarms = [record.last_start().map(|last| last + Seconds::ONE), record.withdrawn_at(), record.gives_up_at()];
        let id = self.records.insert(record);
        self.conditions.track(id, &self.records[id]);
        for time in alarms.into_iter().flatten().filter(|&time| time > self.now) {
            self.conditions.set_alarm(time, id);
        }
    }

    #[inline]
    pub(super) fn wake_conditions(&mut self) {
        while self.conditions.next_wake() <= self.now {
            self.conditions.stirred.extend(self.conditions.alarms.pop().map(|Reverse((_, id))| id));
        }
        self.settle_records();
    }
}
