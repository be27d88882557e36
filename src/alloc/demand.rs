//! A request after defaults, in the terms that placement needs.

use smallvec::SmallVec;

use crate::base::{DeviceSet, GpuTypeId, NodeSet, PartitionId, UserId};
use crate::model::{Binding, Memory, MiB, Node, NodeRange, ShareKind};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    /// The partition's nodes that have the features and are not excluded.
    pub allowed: NodeSet,
    /// If not empty, all nodes must come from one of these sets.
    pub alike: Vec<NodeSet>,
    /// `--nodelist`.
    pub required: Option<NodeSet>,
    pub nodes: NodeRange,
    /// More than the minimum under `-N a-b`, which takes as many as it can get.
    pub nodes_wanted: u32,
    /// `None` for `tasks_per_node`, or else one, on each node.
    pub tasks: Option<u32>,
    /// Set if the request fixes it.
    pub tasks_per_node: Option<u32>,
    pub cpus_per_task: u32,
    pub cpus_per_gpu: Option<u32>,
    pub min_cpus_per_node: u32,
    pub memory: Memory,
    /// False if memory only filters nodes by size.
    pub holds_memory: bool,
    pub gpus: Option<GpuDemand>,
    /// Further types, each with its count on every node.
    pub other_gpus: Vec<(GpuTypes, u32)>,
    pub shares: Option<ShareDemand>,
    pub counted: Vec<CountedDemand>,
    pub tenancy: Tenancy,
    pub binding: Option<Binding>,
    /// MaxCPUsPerNode, over all jobs of the partition.
    pub cpu_cap: Option<(PartitionId, u32)>,
    pub strategy: Strategy,
    pub details: VersionDetails,
}

/// The types that would serve. Empty for any.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GpuTypes(pub SmallVec<[GpuTypeId; 2]>);

impl GpuTypes {
    pub fn on(&self, node: &Node) -> DeviceSet {
        if self.0.is_empty() {
            return node.layout.all;
        }
        let matching = node.layout.by_type.iter().filter(|(kind, _)| self.0.contains(kind));
        matching.fold(DeviceSet::NONE, |all, &(_, devices)| all.with(devices))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GpuDemand {
    pub types: GpuTypes,
    pub count: GpuCount,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(clippy::enum_variant_names, reason = "they are named as sbatch's options are")]
pub enum GpuCount {
    PerJob(u32),
    PerNode(u32),
    PerTask(u32),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShareDemand {
    pub kind: ShareKind,
    pub types: GpuTypes,
    pub per_node: u32,
    pub may_span_devices: bool,
    pub least_loaded: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CountedDemand {
    pub name: String,
    pub kind: Option<String>,
    pub per_node: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Tenancy {
    Shared,
    WholeNode,
    OnlyUser(UserId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    BestFit,
    FirstFit,
    Spread,
    LeastLoaded,
    FromTheEnd,
}

/// The details in which Slurm's releases differ. `model::VersionChange` and `model::Quirk` describe them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VersionDetails {
    pub offer_cut_to_cpus_per_gpu: bool,
    pub gpus_follow_core_share: bool,
    pub takes_all_local_cpus: bool,
}

impl Demand {
    /// Whether tasks or GPUs that do not fit on its nodes can take it to more.
    #[inline]
    pub fn may_span(&self) -> bool {
        self.nodes.max > 1 && (self.tasks.is_some() || self.gpus_per_job().is_some())
    }

    /// One task on one of these nodes, on any socket. It may take no core and no memory.
    pub fn of_one_task(allowed: NodeSet, cpus: u32, memory: MiB) -> Self {
        Self {
            allowed,
            alike: Vec::new(),
            required: None,
            nodes: NodeRange::exactly(1),
            nodes_wanted: 1,
            tasks: None,
            tasks_per_node: Some(1),
            cpus_per_task: cpus,
            cpus_per_gpu: None,
            min_cpus_per_node: 0,
            memory: if memory.0 == 0 { Memory::PerCpu(memory) } else { Memory::PerNode(memory) },
            holds_memory: true,
            gpus: None,
            other_gpus: Vec::new(),
            shares: None,
            counted: Vec::new(),
            tenancy: Tenancy::Shared,
            binding: Some(Binding::Disable),
            cpu_cap: None,
            strategy: Strategy::FirstFit,
            details: VersionDetails::default(),
        }
    }

    /// Whether `nodes` are as many as the job needs, and include those of `--nodelist`.
    #[inline]
    pub fn has_enough_nodes(&self, nodes: &NodeSet) -> bool {
        nodes.has_at_least(self.nodes.min) && self.required.as_ref().is_none_or(|required| required.is_within(nodes))
    }

    pub fn least_tasks(&self) -> u32 {
        self.tasks_per_node.unwrap_or(1)
    }

    /// Of the first GPU type only.
    pub fn least_gpus(&self) -> u32 {
        match self.gpus.as_ref().map(|gpus| gpus.count) {
            None => 0,
            Some(GpuCount::PerJob(count)) if self.nodes.max == 1 => count,
            Some(GpuCount::PerJob(_)) => 1,
            Some(GpuCount::PerNode(count)) => count,
            Some(GpuCount::PerTask(count)) => count.saturating_mul(self.least_tasks()),
        }
    }

    pub fn gpus_per_job(&self) -> Option<u32> {
        match self.gpus.as_ref()?.count {
            GpuCount::PerJob(count) => Some(count),
            _ => None,
        }
    }

    pub fn other_gpu_count(&self) -> u32 {
        self.other_gpus.iter().map(|(_, count)| count).sum()
    }

    /// CPUs on a node with this many tasks and GPUs of the first type, before rounding to cores.
    pub fn cpus_for(&self, tasks: u32, gpus: u32) -> u32 {
        let for_gpus = self.cpus_per_gpu.map_or(0, |each| each.saturating_mul(gpus + self.other_gpu_count()));
        tasks.saturating_mul(self.cpus_per_task).max(for_gpus).max(self.min_cpus_per_node)
    }
}
