//! `--dependency`, as sbatch(1) defines it. Slurm and Kueue both use this.

use rustc_hash::FxHashMap;

use crate::base::{Id, IdVec, JobId, SimTime};
use crate::model::{After, Dependency, Outcome, Prerequisite};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    Refused,
    Pending,
    Running,
    Succeeded,
    /// Ended in any other way.
    Failed,
}

impl Phase {
    pub fn after(outcome: Outcome) -> Self {
        if outcome == Outcome::Completed { Self::Succeeded } else { Self::Failed }
    }
}

/// The nearest to being met comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum DependencyStatus {
    /// It is met from this time, which may be past.
    MetAt(SimTime),
    Open,
    Never,
}

/// How far each job has come, and who waits for it. `W` is how the scheduler knows a waiting job.
pub struct Dependencies<W> {
    /// With the time at which the job started or was cancelled.
    phases: IdVec<JobId, (Phase, SimTime)>,
    dependents: FxHashMap<JobId, Vec<W>>,
}

impl<W> Default for Dependencies<W> {
    fn default() -> Self {
        Self { phases: IdVec::default(), dependents: FxHashMap::default() }
    }
}

impl<W: Copy + PartialEq> Dependencies<W> {
    /// Jobs are added in the order of their ids.
    pub fn add_jobs(&mut self, count: u32, phase: Phase) {
        (0..count).for_each(|_| _ = self.phases.push((phase, SimTime::NEVER)));
    }

    /// Returns the jobs whose dependencies must be looked at again.
    pub fn set_phase(&mut self, now: SimTime, job: JobId, phase: Phase) -> Vec<W> {
        self.phases[job] = (phase, self.phases[job].1.min(now));
        self.dependents.remove(&job).unwrap_or_default()
    }

    /// `None` for a job that has not been submitted yet.
    pub fn phase(&self, job: JobId) -> Option<Phase> {
        Some(self.phases.get(job.index())?.0)
    }

    pub fn is_over(&self, job: JobId) -> bool {
        !matches!(self.phase(job), None | Some(Phase::Pending | Phase::Running))
    }

    /// Whether the jobs that a dependency names were all accepted before now.
    pub fn knows_all(&self, dependency: &Dependency) -> bool {
        let mut named = dependency.prerequisites.iter().filter(|prerequisite| prerequisite.after != After::Namesake);
        named.all(|named| self.phase(named.jobs.start).is_some_and(|phase| phase != Phase::Refused))
    }

    /// While the status is open, [`Self::set_phase`] returns `dependent` whenever the status may have changed.
    pub fn status(&mut self, dependency: &Dependency, dependent: W) -> DependencyStatus {
        let statuses = dependency.prerequisites.iter().map(|prerequisite| self.status_of(prerequisite, dependent));
        let status = if dependency.any { statuses.min() } else { statuses.max() };
        status.unwrap_or(DependencyStatus::MetAt(SimTime::LONG_AGO))
    }

    fn status_of(&mut self, prerequisite: &Prerequisite, dependent: W) -> DependencyStatus {
        let jobs = || JobId::each(&prerequisite.jobs);
        let start_of = |job: JobId| self.phases.get(job.index()).map_or(SimTime::NEVER, |&(_, start)| start);
        let is_awaited = |&job: &JobId| match prerequisite.after {
            After::Start(_) => start_of(job) == SimTime::NEVER,
            _ => !self.is_over(job),
        };
        if let Some(job) = jobs().rev().find(is_awaited) {
            let dependents = self.dependents.entry(job).or_default();
            if dependents.last() != Some(&dependent) {
                dependents.push(dependent);
            }
            return DependencyStatus::Open;
        }
        let any_failed = jobs().any(|job| self.phase(job) == Some(Phase::Failed));
        match prerequisite.after {
            After::Start(delay) => {
                DependencyStatus::MetAt(jobs().map(|job| start_of(job) + delay).fold(SimTime::LONG_AGO, SimTime::max))
            }
            After::Success if any_failed => DependencyStatus::Never,
            After::Failure if !any_failed => DependencyStatus::Never,
            _ => DependencyStatus::MetAt(SimTime::LONG_AGO),
        }
    }
}
