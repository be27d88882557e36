//! What really became of a trace's jobs, as the site's accounting recorded it.

use super::{Ask, AssociationId, IdVec, JobId, MiB, NodeListId, Seconds, SimTime};

#[derive(Clone, Debug, Default)]
pub struct Recording {
    pub jobs: IdVec<JobId, Recorded>,
    /// Jobs that ended before the replay begins, and count only as past usage.
    pub earlier: Vec<(Ask, Recorded)>,
    /// As Slurm writes them.
    pub node_lists: IdVec<NodeListId, String>,
    /// When the replay takes over from the recording. `None` if it starts from an empty cluster.
    pub warm_start: Option<SimTime>,
    /// The latest time in any row.
    pub ends: SimTime,
    /// Without it, recorded waits include holds and dependencies.
    pub has_eligible: bool,
    /// Without them, each job is taken to have started when it became eligible.
    pub has_starts: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Recorded {
    pub eligible: SimTime,
    /// `None` if it never started.
    pub start: Option<SimTime>,
    /// Or when it left the queue. [`SimTime::NEVER`] if it is still there.
    pub end: SimTime,
    pub nodes: Option<NodeListId>,
    pub billing: Option<f32>,
    /// From `gres/gpuutil`: the mean, over its run, of the number of GPUs at work.
    pub gpus_at_work: Option<f32>,
    /// From `gres/gpumem`: the most that one of its steps held, over all its GPUs.
    pub gpu_memory: Option<MiB>,
}

impl Recorded {
    pub fn wait(&self) -> Option<Seconds> {
        Some((self.start? - self.eligible).max(Seconds::ZERO))
    }
}

/// What a scheduler takes over from the recording for one job. The job's begin time says when.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inheritance {
    /// It was eligible from then, before the replay began.
    pub queued_since: Option<SimTime>,
    /// It was running when the replay began, on these nodes if they are known.
    pub running_on: Option<Vec<String>>,
    /// Its user cancelled it then, while it was pending.
    pub withdrawn_at: Option<SimTime>,
    /// An administrator let it pass the limits of its QOS, association and partition.
    pub is_exempt: bool,
}

/// Fair-share usage from before a run, in billing-seconds.
#[derive(Clone, Debug)]
pub struct PastUsage {
    pub at: SimTime,
    pub of_users: Vec<(AssociationId, f64)>,
    /// The time of the `sshare` that some of it comes from.
    pub worked_back_from: Option<SimTime>,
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
