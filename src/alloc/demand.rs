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
    /// Set only where some job keeps other users off its nodes, so that elsewhere all users' demands are the same.
    pub user: Option<UserId>,
    pub core_sharing: Option<CoreSharing>,
    /// CR_ONE_TASK_PER_CORE.
    pub whole_cores_per_task: bool,
    /// CR_Socket.
    pub whole_sockets: bool,
    /// `--switches`, for as long as the job waits for them.
    pub most_leaves: Option<u32>,
    pub segment: Option<u32>,
    /// By their places among the site's. They belong to no node.
    pub licenses: Vec<(usize, u32)>,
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
    OnlyUser,
}

/// For a job of a partition with OverSubscribe or suspension.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CoreSharing {
    pub partition: PartitionId,
    /// Among the jobs of that partition.
    pub jobs_per_core: u32,
    /// The partitions whose jobs it may suspend.
    pub suspends: Vec<PartitionId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Strategy {
    BestFit,
    FirstFit,
    Spread,
    LeastLoaded,
    FromTheEnd,
    Tree,
    Blocks,
}

/// The details in which Slurm's releases differ. `model::VersionChange` and `model::Quirk` describe them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct VersionDetails {
    pub offer_cut_to_cpus_per_gpu: bool,
    pub gpus_follow_core_share: bool,
    pub gpus_fill_chosen_nodes: bool,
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
            user: None,
            core_sharing: None,
            whole_cores_per_task: false,
            whole_sockets: false,
            most_leaves: None,
            segment: None,
            licenses: Vec::new(),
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

    #[inline]
    pub fn least_tasks(&self) -> u32 {
        self.tasks_per_node.unwrap_or(1)
    }

    /// Of the first GPU type only.
    #[inline]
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

    #[inline]
    pub fn other_gpu_count(&self) -> u32 {
        self.other_gpus.iter().map(|(_, count)| count).sum()
    }

    pub fn is_willing_to_share(&self) -> bool {
        self.core_sharing.as_ref().is_some_and(|sharing| sharing.jobs_per_core > 1)
    }

    #[inline(always)]
    pub fn cpus_per_task_on(&self, node: &Node) -> u32 {
        if self.whole_cores_per_task {
            self.cpus_per_task.next_multiple_of(node.cpus_per_core)
        } else {
            self.cpus_per_task
        }
    }

    /// CPUs on the node with this many tasks and GPUs of the first type, before rounding to cores.
    #[inline(always)]
    pub fn cpus_on(&self, node: &Node, tasks: u32, gpus: u32) -> u32 {
        self.cpus_for(tasks, gpus).max(tasks.saturating_mul(self.cpus_per_task_on(node)))
    }

    /// Under enforce-binding, a job with a fixed number of tasks takes a core on each of its GPUs' `sockets`.
    pub fn cpus_for_binding(&self, node: &Node, sockets: u64) -> u32 {
        let applies = self.binding == Some(Binding::Enforce) && self.tasks_per_node.is_some() && sockets != u64::MAX;
        if applies { sockets.count_ones() * node.cpus_per_core } else { 0 }
    }

    /// The least that [`Self::cpus_on`] can be.
    #[inline]
    pub fn cpus_for(&self, tasks: u32, gpus: u32) -> u32 {
        let for_gpus = self.cpus_per_gpu.map_or(0, |each| each.saturating_mul(gpus + self.other_gpu_count()));
        tasks.saturating_mul(self.cpus_per_task).max(for_gpus).max(self.min_cpus_per_node)
    }
}
