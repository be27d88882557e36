//! What a reader of traces is told, and what it returns.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::mapping::Mapping;
use super::sacct::RowRequest;
use crate::base::{AllocationId, IdVec, JobId, Origin, RequestId, SimTime};
use crate::io::Dates;
use crate::model::{LimitKind, Site, Trace};
use crate::settings::tree::Setting;

/// What became of a trace's rows.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct RowCounts {
    pub used: u64,
    /// Of those used. Each ends where the export does.
    pub still_running: u64,
    pub left_out: BTreeMap<&'static str, u64>,
}

impl RowCounts {
    pub fn leave_out(&mut self, reason: &'static str) {
        *self.left_out.entry(reason).or_default() += 1;
    }
}

#[derive(Clone, Default)]
pub struct TraceFile {
    pub trace: Trace,
    pub rows: RowCounts,
    /// From the `reservations.txt` beside a job list.
    pub reservations: Vec<Setting>,
    pub swf: Option<SwfHeader>,
    /// Where each of the trace's classes is first named.
    pub class_lines: Vec<Origin>,
    pub gaps: Gaps,
    /// For sacct's output, what each of the recording's allocations asked for.
    pub row_requests: IdVec<AllocationId, RowRequest>,
    /// Requeued jobs that Slurm went on billing for their first allocation.
    pub billed_as_first: Vec<(JobId, AllocationId)>,
    /// Set once the recording has been laid beside the site that it ran on.
    pub twin: Option<Twin>,
    /// Requests for this part of a card, which `settle_parts` has yet to put in Slurm's terms.
    pub parts: Vec<(RequestId, f64)>,
}

/// What it means that a job of the trace states no memory or no cores.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Gaps {
    /// The options are all that its user typed.
    #[default]
    NotAskedFor,
    /// The trace does not say what it asked for.
    Unknown,
    /// The trace is sbatch's options, but no job in it states any memory.
    NoMemoryAtAll,
}

/// How to read a table of jobs.
#[derive(Default)]
pub struct Reading {
    /// The fields of a file with no header.
    pub fields: Option<Vec<String>>,
    pub dates: Dates,
    /// Whose rows to read, in an export of several clusters.
    pub cluster: Option<String>,
    /// When the replay takes over from the recording.
    pub from: Option<SimTime>,
    /// When the controller came up.
    pub boot: Option<SimTime>,
    /// Whether jobs that never started take their place in the queue.
    pub unstarted: bool,
    /// False for a scheduler that lets every job start as soon as it is submitted.
    pub has_begin_times: bool,
    pub mapping: Option<Mapping>,
    /// Whether a preset that fits comes before sacct's own reader, which also keeps what became of each job.
    pub prefers_presets: bool,
    /// For a forecast: nothing that happened after this is read.
    pub moment: Option<Moment>,
}

#[derive(Clone)]
pub enum Moment {
    Past(SimTime),
    /// Where the export ends.
    Latest,
    /// That of a snapshot's queue, which takes the place of the export's unfinished jobs.
    OfQueue(SimTime, PathBuf),
}

#[derive(Clone, Copy)]
pub struct SwfHeader {
    pub processors: Option<u32>,
}

/// What the site that a history ran on shows about it.
#[derive(Clone, Default)]
pub struct Twin {
    /// Each rebuilt request, with an allocation that it was made from.
    pub sources: Vec<(RequestId, AllocationId)>,
    /// Nodes that are out of service today, each with the end of the last job that it ran.
    pub closed_later: Vec<(String, SimTime)>,
    /// The limits under which Slurm accepted the jobs. `None` if they are not known.
    pub submission_limits: Option<SubmissionLimits>,
}

/// MaxJobCount and `max_array_tasks`, and the limits on submitted jobs with their owners.
#[derive(Clone, PartialEq)]
pub struct SubmissionLimits([u32; 2], Vec<(String, Option<String>, LimitKind, u64)>);

impl SubmissionLimits {
    pub fn of(Site { accounts, policy, .. }: &Site) -> Self {
        let of_qos = accounts.qos.iter().map(|qos| (&qos.name, &None, &qos.limits));
        let owners = of_qos.chain(
            accounts
                .associations
                .iter()
                .map(|association| (&association.account, &association.user, &association.limits)),
        );
        let limits = owners.flat_map(|(name, user, limits)| {
            let counts = limits.iter().filter(|limit| limit.kind.counts_submissions() && policy.enforce.limits);
            counts.map(move |limit| (name.clone(), user.clone(), limit.kind, limit.value))
        });
        Self([policy.max_job_count, policy.max_array_tasks], limits.collect())
    }
}
