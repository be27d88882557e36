//! What a site's job submit plugin does, as data.

use crate::base::{Origin, Seconds};

/// Rules apply in order, each to the request as the earlier ones left it.
#[derive(Clone, Debug, Default)]
pub struct SubmitRule {
    pub when: JobFilter,
    pub reject: bool,
    /// Given to GPU requests that name no type.
    pub gpu_type: Option<String>,
    pub partitions: Vec<String>,
    pub qos: Option<String>,
    pub account: Option<String>,
}

/// Every test that is set must hold. An empty list tests nothing.
#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    pub users: Vec<String>,
    /// This and the next two test what the job names, where `none` stands for naming nothing.
    pub accounts: Vec<String>,
    pub partitions: Vec<String>,
    pub qos: Vec<String>,
    pub gpus: Option<GpuFilter>,
    pub gpu_types: Vec<String>,
    pub min_gpus: Option<u64>,
    pub max_gpus: Option<u64>,
    pub min_time: Option<Seconds>,
    pub max_time: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuFilter {
    None,
    Any,
    Untyped,
    Typed,
    /// Shards or MPS.
    Shared,
}

/// A site's `job_submit.lua`.
#[derive(Clone, Debug)]
pub struct SubmitScript {
    pub source: String,
    pub origin: Origin,
}
