//! A partition and its own settings.

use super::access::Access;
use super::settings::{PreemptFlags, PreemptMode, Selection};
use super::tres::TresWeights;
use crate::base::{NodeSet, QosId, Seconds};
use crate::model::hardware::units::MiB;
use crate::model::jobs::request::{Exclusive, Memory};

/// Settings that the cluster also has already hold the cluster's value if the partition sets none.
#[derive(Clone, Debug)]
pub struct Partition {
    pub name: String,
    pub nodes: NodeSet,
    pub accepts_jobs: bool,
    pub starts_jobs: bool,
    pub default_time: Option<Seconds>,
    pub max_time: Seconds,
    pub min_nodes: u32,
    pub max_nodes: u32,
    pub max_cpus_per_node: Option<u32>,
    pub defaults: JobDefaults,
    pub priority_tier: u16,
    pub priority_job_factor: u16,
    pub billing_weights: TresWeights,
    pub qos: Option<QosId>,
    pub accounts: Access,
    pub allowed_qos: Access,
    /// The members of AllowGroups.
    pub users: Access,
    pub root_only: bool,
    pub requires_reservation: bool,
    pub exclusive: Option<Exclusive>,
    pub oversubscribe: OverSubscribe,
    /// With the partition's own LLN and SelectTypeParameters.
    pub selection: Selection,
    pub preempt_mode: PreemptMode,
    pub preempt_flags: PreemptFlags,
    pub grace_time: Seconds,
    pub over_time_limit: Seconds,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct JobDefaults {
    pub cpus_per_gpu: Option<u32>,
    pub memory_per_gpu: Option<MiB>,
    /// Per CPU or per node, as is `max_memory`.
    pub memory: Option<Memory>,
    pub max_memory: Option<Memory>,
}

/// How many jobs may hold one core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverSubscribe {
    No,
    /// Only jobs with `--oversubscribe`.
    Yes(u32),
    Force(u32),
}
