//! What a job brings with it from a recording.

use crate::base::{JobId, SimTime};

/// What a scheduler takes over from the recording for one job. The job's begin time says when.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inheritance {
    /// It was eligible from then, before the replay began.
    pub queued_since: Option<SimTime>,
    /// It does not queue, but takes these nodes or else any: it was running when the replay began, or was resized.
    pub running_on: Option<Vec<String>>,
    /// Its user cancelled it then, while it was pending.
    pub withdrawn_at: Option<SimTime>,
    pub exemption: Exemption,
    /// It was requeued, and is still billed for its first allocation.
    pub first_billing: Option<f64>,
    /// The priority that Slurm showed for it in the queue.
    pub priority: Option<u32>,
    /// The first of the jobs with which it shares an array's throttle. Some of them are running already.
    pub first_of_array: Option<JobId>,
}

/// The rules that a job is let past, because it did run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Exemption {
    #[default]
    None,
    /// Who may use its partition and QOS, and limits on a single job. It still counts towards those of its groups.
    JobLimits,
    AllLimits,
}
