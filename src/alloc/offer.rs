//! What one node can give a job.

use super::demand::{Demand, GpuCount, Tenancy};
use super::devices::{local_sockets, pick_counted, pick_shares, usable_gpus};
use super::node_state::NodeState;
use crate::base::NodeId;
use crate::model::{Binding, Memory, MiB, Node};

#[derive(Clone, Copy, Debug)]
pub(super) struct Offer {
    pub node: NodeId,
    pub rank: Rank,
    /// The figure that best fit compares.
    pub cpus: u32,
    pub free_cpus: u32,
    pub tasks: u32,
    pub gpus: u32,
    /// Free CPUs and GPUs together. The poorest nodes are dropped first when a choice fails.
    pub wealth: u32,
    /// The sockets that the job's cores should come from, as bits. Zero for any.
    pub sockets: u64,
}

/// Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub weight: u64,
    near_gpus: std::cmp::Reverse<u32>,
}

/// Which of a node's cores a job may take. Slurm tries each in turn, on all nodes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Cores {
    /// Idle ones on its GPUs' sockets.
    Local,
    Idle,
    /// Also those of jobs that it may share with or suspend.
    Overlapping,
}

#[inline(always)]
pub(super) fn may_join(demand: &Demand, state: &NodeState) -> bool {
    match &state.occupants {
        Some(occupants) => occupants.admit(demand, state.jobs),
        None => !state.is_busy() || (demand.tenancy == Tenancy::Shared && !demand.is_willing_to_share()),
    }
}

/// Cuts `cpus` down to `most`, in the whole cores or sockets that the job would be given.
#[inline(always)]
fn at_most(demand: &Demand, node: &Node, cpus: u32, most: u32) -> u32 {
    if most >= cpus {
        cpus
    } else if demand.whole_sockets {
        let sizes = || node.socket_cores.iter().map(|cores| cores * node.cpus_per_core);
        most / sizes().max().unwrap_or(1).max(1) * sizes().min().unwrap_or(0)
    } else {
        most - most % node.cpus_per_core
    }
}

#[inline(always)]
fn usable_cpus(demand: &Demand, node: &Node, state: &NodeState, cores: Cores) -> u32 {
    let mut cpus = state.free_cpus;
    if let Some((sharing, occupants)) = demand.core_sharing.as_ref().zip(state.occupants.as_ref()) {
        cpus += if cores == Cores::Overlapping { occupants.cpus_to_overlap(sharing) } else { 0 };
    } else if demand.whole_sockets {
        let idle_sockets = state.free_cores.iter().zip(&node.socket_cores).filter(|(free, all)| free == all);
        cpus = at_most(demand, node, idle_sockets.map(|(cores, _)| cores * node.cpus_per_core).sum(), cpus);
    }
    if node.cpus_kept_per_gpu > 0 && demand.tenancy != Tenancy::WholeNode {
        let others_gpus = state.idle_devices.len().saturating_sub(demand.least_gpus() + demand.other_gpu_count());
        cpus = at_most(demand, node, cpus, cpus.saturating_sub(others_gpus.saturating_mul(node.cpus_kept_per_gpu)));
    }
    cpus
}

/// The CPUs and GPUs that the job could use here, if that covers its least share of a node.
#[inline(always)]
fn room(demand: &Demand, node: &Node, state: &NodeState, cores: Cores) -> Option<(u32, u32)> {
    let mut cpus = usable_cpus(demand, node, state, cores);
    if cpus < demand.cpus_per_task.saturating_mul(demand.least_tasks()) {
        return None;
    }
    let least_gpus = demand.least_gpus();
    let mut gpus = usable_gpus(demand, node, state)?.len();
    if gpus < least_gpus || !may_join(demand, state) {
        return None;
    }
    if let Some((partition, cap)) = demand.cpu_cap {
        cpus = at_most(demand, node, cpus, cap.saturating_sub(state.cpus_used_by(partition)));
    }
    let memory = if demand.holds_memory { state.free_memory } else { node.memory };
    match demand.memory {
        Memory::PerNode(MiB(0)) if memory < node.memory => return None,
        Memory::PerNode(amount) if memory < amount => return None,
        Memory::PerNode(_) => {}
        Memory::PerCpu(each) if demand.holds_memory => cpus = at_most(demand, node, cpus, memory.holds(each)),
        Memory::PerCpu(each) if memory < each => return None,
        Memory::PerCpu(_) => {}
        Memory::PerGpu(each) => gpus = gpus.min(memory.holds(each).saturating_sub(demand.other_gpu_count())),
    }
    let fits = gpus >= least_gpus
        && cpus >= demand.cpus_on(node, demand.least_tasks(), least_gpus)
        && (demand.tenancy != Tenancy::WholeNode || cpus == node.cpus())
        && demand.shares.as_ref().is_none_or(|shares| pick_shares(shares, node, state, 0).is_some())
        && (demand.counted.is_empty() || pick_counted(demand, node, state).is_some());
    fits.then_some((cpus, gpus))
}

/// Whether the node has the job's least share. Placement uses no other node, and releasing a job never makes this false.
#[inline]
pub fn has_room(demand: &Demand, node: &Node, state: &NodeState) -> bool {
    room(demand, node, state, Cores::Overlapping).is_some()
}

#[inline(always)]
pub(super) fn offer(demand: &Demand, id: NodeId, node: &Node, state: &NodeState, cores: Cores) -> Option<Offer> {
    let (mut cpus, mut gpus) = room(demand, node, state, cores)?;
    let wealth = cpus + gpus;
    let least_gpus = demand.least_gpus();
    let wanted_gpus = match demand.gpus.as_ref().map(|gpus| gpus.count) {
        Some(GpuCount::PerJob(count)) => count,
        Some(GpuCount::PerTask(each)) => each.saturating_mul(demand.tasks_per_node.or(demand.tasks).unwrap_or(1)),
        _ => least_gpus,
    };
    let mut near_gpus = gpus;
    let mut sockets = 0;
    if !node.layout.by_socket.is_empty()
        && let Some(local) = local_sockets(demand, node, state, wanted_gpus)
    {
        near_gpus = near_gpus.min(local.near_gpus);
        sockets = local.sockets;
        if cores == Cores::Local || demand.binding == Some(Binding::Enforce) {
            cpus = cpus.min(local.cpus);
            gpus = gpus.min(local.gpus);
            if sockets == 0 || cpus < demand.cpus_for_binding(node, sockets) {
                return None;
            }
        }
    }
    if let Some(each) = demand.cpus_per_gpu {
        gpus = gpus.min((cpus / each).saturating_sub(demand.other_gpu_count()));
    }
    if gpus < least_gpus || cpus < demand.cpus_on(node, demand.least_tasks(), least_gpus) {
        return None;
    }
    let mut tasks = demand.tasks_per_node.unwrap_or_else(|| cpus / demand.cpus_per_task_on(node));
    if let Some(GpuCount::PerTask(each)) = demand.gpus.as_ref().map(|gpus| gpus.count) {
        tasks = tasks.min(gpus / each);
    }
    let has_gres = demand.gpus.is_some() || demand.shares.is_some();
    let fixed_by_task_count =
        demand.tasks.is_some() && (demand.nodes.max == 1 || demand.tasks == Some(demand.nodes.min));
    let offered = match demand.tasks_per_node {
        _ if demand.cpus_per_gpu.is_some() && demand.details.offer_cut_to_cpus_per_gpu => {
            demand.cpus_on(node, tasks.min(demand.tasks.unwrap_or(1)), gpus.min(wanted_gpus))
        }
        // A job without GRES is offered the whole node, unless `--ntasks-per-node` says otherwise.
        Some(_) if fixed_by_task_count && !has_gres => cpus - cpus % demand.cpus_per_task,
        Some(tasks) => demand.cpus_on(node, tasks, least_gpus),
        None => tasks * demand.cpus_per_task_on(node),
    };
    let rank = Rank { weight: node.weight.into(), near_gpus: std::cmp::Reverse(near_gpus.min(wanted_gpus)) };
    Some(Offer { node: id, rank, cpus: offered, free_cpus: state.free_cpus, tasks, gpus, wealth, sockets })
}

/// Whether all nodes with room offer the demand the same: a fixed number of GPUs, with the CPUs cut to what the job
/// needs. It holds only where no device has an affinity.
pub(super) fn offers_are_equal(demand: &Demand) -> bool {
    let is_cut = demand.cpus_per_gpu.is_some() && demand.details.offer_cut_to_cpus_per_gpu;
    matches!(demand.gpus.as_ref().map(|gpus| gpus.count), Some(GpuCount::PerNode(_)))
        && !demand.whole_cores_per_task
        && demand.core_sharing.is_none()
        && match demand.tasks_per_node {
            Some(each) => {
                demand.tasks.is_none_or(|tasks| u64::from(tasks) <= u64::from(each) * u64::from(demand.nodes.min))
            }
            None => is_cut && demand.tasks.is_none(),
        }
}
