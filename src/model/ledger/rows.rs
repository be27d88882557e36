//! What happened in a run.

use std::collections::BTreeMap;
use std::ops::Range;

use prefetch_index::prefetch_index;

use super::cause::{Delay, WatchSample};
use super::reason::Reason;
use crate::base::{
    AssociationId, AttemptId, DeviceSet, Id, IdVec, JobId, NodeId, PREFETCH_ROWS, PartitionId, QosId, Seconds, SimTime,
};
use crate::model::hardware::class::Failure;
use crate::model::hardware::holding::Holding;
use crate::model::kueue::objects::Admission;
use crate::model::policy::operations::Closure;
use crate::model::policy::version::Quirk;

/// How a job ended, or where it stood at the end of the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Completed,
    Failed,
    Timeout,
    Cancelled,
    Preempted,
    NodeFail,
    Rejected,
    Pending,
    Running,
}

impl Outcome {
    pub const NAMED: [(&'static str, Self); 9] = [
        ("completed", Self::Completed),
        ("failed", Self::Failed),
        ("timeout", Self::Timeout),
        ("cancelled", Self::Cancelled),
        ("preempted", Self::Preempted),
        ("node_fail", Self::NodeFail),
        ("rejected", Self::Rejected),
        ("pending", Self::Pending),
        ("running", Self::Running),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    /// A row for each job submitted.
    pub jobs: IdVec<JobId, JobFate>,
    /// In order of start.
    pub attempts: IdVec<AttemptId, Attempt>,
    /// Attempts that held the same may share a place here.
    pub holdings: Vec<Holding>,
    /// In order of their ends. Empty for a scheduler that admits and places a job in one step.
    pub admissions: Vec<Admission>,
    pub steps: Vec<StepRun>,
    /// When Slurm cancelled each job that it did while the job was pending.
    pub cancellations: BTreeMap<JobId, SimTime>,
    /// When each job that was pending at the end had become eligible, if it had.
    pub still_eligible: BTreeMap<JobId, SimTime>,
    /// How many jobs met each quirk.
    pub quirks: BTreeMap<Quirk, u64>,
    /// How often the scheduler took each of its shortcuts.
    pub shortcuts_taken: Vec<(&'static str, u64)>,
    pub snapshots: Vec<Snapshot>,
    /// Empty unless causes were asked for.
    pub delays: Vec<Delay>,
    /// For each job, those of its last attempt, or of its time in the queue so far.
    pub delay_ranges: IdVec<JobId, Range<u32>>,
    pub watch_samples: Vec<WatchSample>,
    pub closures: Vec<Closure>,
    /// When a node took on which of its layouts, in order of time.
    pub layouts: Vec<(SimTime, NodeId, usize)>,
    /// Where users wait for results: which planned job each one was, and when it came.
    pub submissions: Vec<(JobId, SimTime)>,
    /// From the first submission to the last submission or end.
    pub span: Range<SimTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JobFate {
    pub outcome: Outcome,
    /// What it waited on longest, or why it was refused.
    pub reason: Option<Reason>,
    pub charged_to: Option<ChargedTo>,
    /// `None` again after a requeue.
    pub attempt: Option<AttemptId>,
    pub attempts: u32,
}

/// Where a job ran, or asked to, once defaults and submit rules were applied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChargedTo {
    /// The first of a list, until the job starts.
    pub partition: PartitionId,
    pub association: Option<AssociationId>,
    pub qos: QosId,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub job: JobId,
    pub eligible: SimTime,
    pub start: SimTime,
    pub end: SimTime,
    pub outcome: Outcome,
    /// Before Slurm truncates it.
    pub billing: f64,
    pub holdings: Range<u32>,
    pub failure: Option<Failure>,
    /// The mean share of its devices' time that went to its kernels, if that is known.
    pub busy: Option<f32>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct StepRun {
    /// Its place in the trace's list of steps.
    pub step: usize,
    /// Empty if it was refused, or its job ended first.
    pub tasks: Vec<StepTask>,
    pub during: Range<SimTime>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StepTask {
    pub node: NodeId,
    /// All that the step holds on this node.
    pub step_devices: DeviceSet,
    pub visible: DeviceSet,
}

/// What `sshare` and `sprio` would print at one instant.
#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub time: SimTime,
    pub shares: IdVec<AssociationId, ShareRow>,
    pub priorities: Vec<(JobId, PartitionId, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ShareRow {
    pub usage: f64,
    /// Only users have one.
    pub factor: Option<f64>,
}

impl JobFate {
    pub const PENDING: Self =
        Self { outcome: Outcome::Pending, reason: None, charged_to: None, attempt: None, attempts: 0 };

    pub fn never_ran(&self) -> bool {
        matches!(self.outcome, Outcome::Rejected | Outcome::Pending) || self.gave_up()
    }

    pub fn gave_up(&self) -> bool {
        self.reason == Some(Reason::GaveUp)
    }
}

impl Attempt {
    pub fn wait(&self) -> Seconds {
        self.start - self.eligible
    }

    pub fn elapsed(&self) -> Seconds {
        self.end - self.start
    }
}

/// A job's admissions, summed up.
#[derive(Clone, Copy, Default)]
pub struct Admitted<'a> {
    pub last: Option<&'a Admission>,
    /// The part of its last attempt's wait in which it held quota.
    pub wait_for_nodes: Seconds,
}

impl Ledger {
    pub fn admissions_by_job(&self) -> IdVec<JobId, Admitted<'_>> {
        let mut all = self.jobs.map(|_| Admitted::default());
        for admission @ Admission { job, during, .. } in &self.admissions {
            let overlap = |attempt: &Attempt| {
                (during.end.min(attempt.start) - during.start.max(attempt.eligible)).max(Seconds::ZERO)
            };
            all[*job].wait_for_nodes += self.last_attempt(*job).map_or(Seconds::ZERO, overlap);
            all[*job].last = Some(admission);
        }
        all
    }

    pub fn holdings_of(&self, attempt: &Attempt) -> &[Holding] {
        &self.holdings[attempt.holdings.start as usize..attempt.holdings.end as usize]
    }

    pub fn delays_of(&self, job: JobId) -> &[Delay] {
        let range = self.delay_ranges.get(job.index());
        range.map_or(&[], |range| &self.delays[range.start as usize..range.end as usize])
    }

    #[inline]
    pub fn eligible(&self, job: JobId) -> Option<SimTime> {
        self.last_attempt(job).map(|attempt| attempt.eligible).or_else(|| self.still_eligible.get(&job).copied())
    }

    /// As [`IdVec::prefetch_after`], for a walk through the jobs' last attempts.
    #[inline(always)]
    pub fn prefetch_after(&self, job: JobId) {
        self.jobs.prefetch_after(job.plus(PREFETCH_ROWS as u32));
        if let Some(attempt) = self.jobs.get(job.index() + PREFETCH_ROWS).and_then(|fate| fate.attempt) {
            prefetch_index(&*self.attempts, attempt.index());
        }
    }

    pub fn last_attempt(&self, job: JobId) -> Option<&Attempt> {
        Some(&self.attempts[self.jobs.get(job.index())?.attempt?])
    }
}
