//! What really became of a trace's jobs, as the site's accounting recorded it.

use std::collections::BTreeMap;

use super::ask::{Ask, Dependency};
use crate::base::{AllocationId, AssociationId, IdVec, JobId, NodeListId, QosId, Seconds, SimTime};
use crate::model::hardware::units::{MiB, ShareKind};
use crate::model::ledger::reason::Reason;

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub jobs: IdVec<JobId, Recorded>,
    /// Jobs that ended before the replay begins, and count only as past usage.
    pub earlier: Vec<(Ask, Recorded)>,
    /// As Slurm writes them.
    pub node_lists: IdVec<NodeListId, String>,
    pub allocations: IdVec<AllocationId, RecordedTres>,
    /// When the replay takes over from the recording. `None` if it starts from an empty cluster.
    pub warm_start: Option<SimTime>,
    /// The latest time in any row.
    pub ends: SimTime,
    /// Without it, recorded waits include holds and dependencies.
    pub has_eligible: bool,
    /// Without them, each job is taken to have started when it became eligible.
    pub has_starts: bool,
    /// For a forecast, where the record was cut off. A job that was running then has no end.
    pub cut_off: Option<CutOff>,
    /// What the controller showed of each waiting job, if the queue was read.
    pub queue: BTreeMap<JobId, Queued>,
}

#[derive(Clone, Copy, Debug)]
pub struct CutOff {
    pub at: SimTime,
    /// Whether this is an earlier moment than that of the export.
    pub is_past: bool,
}

/// What sacct does not show of a waiting job.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Queued {
    /// A hold, or a dependency that can no longer be met.
    pub obstacle: Option<Reason>,
    pub dependency: Option<Dependency>,
    pub priority: Option<u32>,
    /// How many tasks of its array may run at once.
    pub throttle: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    /// [`SimTime::NEVER`] for a job that was not yet eligible where the record was cut off.
    pub eligible: SimTime,
    /// `None` if it never started.
    pub start: Option<SimTime>,
    /// Or when it left the queue. [`SimTime::NEVER`] if it is still there.
    pub end: SimTime,
    pub nodes: Option<NodeListId>,
    pub held: AllocationId,
    /// From `gres/gpuutil`: the mean, over its run, of the number of GPUs at work.
    pub gpus_at_work: Option<f32>,
    /// From `gres/gpumem`: the most that one of its steps held, over all its GPUs.
    pub gpu_memory: Option<MiB>,
}

/// A job's totals over all its nodes, from AllocTRES or ReqTRES.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RecordedTres {
    pub nodes: u32,
    pub cpus: Option<u32>,
    /// The least that it can have been.
    pub memory: Option<MiB>,
    /// How much more it can have been, where `sacct --units` has rounded it.
    pub memory_rounding: MiB,
    /// Each device counts once: under its type, or under none if that was not recorded.
    pub gres: Vec<GresCount>,
    pub licenses: Vec<(String, u32)>,
    pub billing: Option<u64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct GresCount {
    pub name: String,
    pub kind: Option<String>,
    pub count: u64,
}

impl RecordedTres {
    /// Of one type, or of all.
    pub fn count_of(&self, name: &str, kind: Option<&str>) -> u64 {
        let is_kind = |gres: &GresCount| {
            kind.is_none_or(|kind| gres.kind.as_ref().is_some_and(|type_name| type_name.eq_ignore_ascii_case(kind)))
        };
        self.gres
            .iter()
            .filter(|gres| gres.name == name && is_kind(gres))
            .fold(0, |sum, gres| sum.saturating_add(gres.count))
    }

    pub fn gpus(&self) -> u64 {
        self.count_of("gpu", None)
    }
}

impl Recording {
    /// False for a site that does not track GPUs, where a row without them proves nothing.
    pub fn has_gpus(&self) -> bool {
        let is_gpu = |gres: &GresCount| gres.name == "gpu" || ShareKind::named(&gres.name).is_some();
        self.allocations.iter().flat_map(|held| &held.gres).any(is_gpu)
    }

    /// Of the jobs before the replay and in it.
    pub fn all(&self) -> impl Iterator<Item = &Recorded> {
        self.earlier.iter().map(|(_, recorded)| recorded).chain(self.jobs.iter())
    }
}

impl Recorded {
    /// Whether it was still in the queue when the record was exported.
    pub fn is_pending(&self) -> bool {
        self.start.is_none() && self.end == SimTime::NEVER
    }

    pub fn wait(&self) -> Option<Seconds> {
        Some((self.start? - self.eligible).max(Seconds::ZERO))
    }
}

/// Fair-share usage from before a run, in billing-seconds.
#[derive(Clone, Debug)]
pub struct PastUsage {
    pub at: SimTime,
    pub of_users: Vec<(AssociationId, f64)>,
    pub budgets: Vec<Spending>,
    /// The time of the `sshare` that some of it comes from.
    pub worked_back_from: Option<SimTime>,
}

/// What has been spent of a GrpTRESMins or GrpWall, after decay.
#[derive(Clone, Debug)]
pub struct Spending {
    pub owner: LimitHolder,
    /// For each of the site's TRES.
    pub tres_seconds: Vec<f64>,
    pub wall_seconds: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LimitHolder {
    Association(AssociationId),
    Qos(QosId),
}

/// What `sshare` printed for one user in one account.
#[derive(Clone, Copy, Debug)]
pub struct RecordedShare {
    pub association: AssociationId,
    pub usage: f64,
    pub factor: Option<f64>,
}

#[derive(Clone, Debug)]
pub struct RecordedShares {
    /// `None` if the file does not say.
    pub time: Option<SimTime>,
    pub rows: Vec<RecordedShare>,
}
