//! What a job asks for, in sbatch's terms and before any default is applied.

use std::sync::Arc;

use crate::base::Seconds;
use crate::model::hardware::units::{MiB, ShareKind};
use crate::model::kueue::kubernetes::Pods;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Request {
    /// Empty for the default partition.
    pub partitions: Vec<String>,
    pub qos: Option<String>,
    pub reservation: Option<String>,
    pub nice: i32,
    pub time_min: Option<Seconds>,
    pub hold: bool,
    /// The site's `job_submit.lua` has refused it.
    pub is_refused: bool,
    /// A recorded job whose command line named no partition.
    pub left_partition_open: bool,
    pub requeue: Option<bool>,
    pub kill_on_invalid_dependency: Option<bool>,
    pub resources: Resources,
    /// From a Job manifest. Under Kueue they stand in place of `resources`.
    pub pods: Option<Box<Pods>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Resources {
    pub nodes: Option<NodeRange>,
    pub tasks: Option<u32>,
    pub tasks_per_node: Option<u32>,
    pub tasks_per_gpu: Option<u32>,
    pub sockets_per_node: Option<u32>,
    pub cpus_per_task: Option<u32>,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus_per_node: Option<u32>,
    /// Slurm refuses more than one.
    pub memory: Vec<Memory>,
    pub gres: Vec<GresRequest>,
    pub exclusive: Option<Exclusive>,
    pub constraint: Option<Constraint>,
    pub nodelist: Vec<String>,
    pub exclude: Vec<String>,
    pub binding: Option<Binding>,
    pub spread: bool,
    pub use_min_nodes: bool,
    pub oversubscribe: bool,
    /// Each name, in lower case, with its count.
    pub licenses: Vec<(String, u32)>,
    /// A recording shows that it got them, so those that the site no longer has are left out.
    pub got_licenses: bool,
    pub switches: Option<Switches>,
    pub segment: Option<u32>,
    pub avoided: Option<Arc<Avoided>>,
}

/// `--switches`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Switches {
    pub most_leaves: u32,
    pub longest_wait: Option<Seconds>,
}

/// The parts of its own site that a recorded job keeps off, because it would hold other amounts there than it did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Avoided {
    pub nodes: Vec<String>,
    pub gpu_types: Vec<String>,
}

impl Resources {
    /// The least number of GPUs that it names, with no site to place it on.
    pub fn gpus(&self) -> u64 {
        let times = |scope| match scope {
            GresScope::Job => 1,
            GresScope::Node | GresScope::Socket => self.nodes.map_or(1, |nodes| nodes.min),
            GresScope::Task => self.tasks.unwrap_or(1),
        };
        let counts =
            self.gres.iter().filter(|gres| gres.is_gpu()).map(|gres| gres.count.saturating_mul(times(gres.per).into()));
        counts.fold(0, u64::saturating_add)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct NodeRange {
    pub min: u32,
    pub max: u32,
}

impl NodeRange {
    pub fn exactly(count: u32) -> Self {
        Self { min: count, max: count }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "they are named as sbatch's options are")]
pub enum Memory {
    /// Zero means all of each node.
    PerNode(MiB),
    PerCpu(MiB),
    PerGpu(MiB),
}

impl Memory {
    pub const WHOLE_NODE: Self = Self::PerNode(MiB(0));
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GresRequest {
    /// `gpu`, `shard`, `mps`, or a site's own.
    pub name: String,
    pub kind: Option<String>,
    pub per: GresScope,
    pub count: u64,
}

impl GresRequest {
    pub fn is_gpu(&self) -> bool {
        self.name == "gpu"
    }

    pub fn is_shared(&self) -> bool {
        ShareKind::named(&self.name).is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum GresScope {
    Job,
    Node,
    Socket,
    Task,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Exclusive {
    Node,
    User,
}

/// `--gres-flags`. Without it, a GPU's own socket is preferred but not required.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Binding {
    Enforce,
    Disable,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Constraint {
    pub text: String,
    /// A node qualifies if it has every feature of one alternative.
    pub alternatives: Vec<Vec<String>>,
    /// `[a|b]`: all of the job's nodes must meet the same alternative.
    pub all_alike: bool,
}

/// One `srun` inside a job.
#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    /// From the job's start.
    pub offset: Seconds,
    pub run_time: Seconds,
    pub resources: Resources,
    pub exact: bool,
    pub overlap: bool,
    pub gpu_bind: Option<GpuBind>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum GpuBind {
    None,
    Closest,
    Map(Vec<u32>),
    Mask(Vec<u128>),
    /// This many tasks to each device.
    Single(u32),
    /// This many devices to each task.
    PerTask(u32),
}
