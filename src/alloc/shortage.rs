//! What is lacking when a job does not fit.

use super::demand::{Demand, GpuCount};
use super::devices::{devices_with_units, usable_gpus};
use super::node_state::NodeState;
use super::offer::{has_room, may_join};
use crate::base::{IdVec, NodeId, NodeSet};
use crate::model::{Cause, Cluster};

/// The GPUs that the demand needs at least, and the idle ones of its type on `nodes`.
pub fn gpus_needed_and_free(
    cluster: &Cluster,
    demand: &Demand,
    nodes: &NodeSet,
    states: &IdVec<NodeId, NodeState>,
) -> (u32, u32) {
    let usable = nodes.iter().filter_map(|id| usable_gpus(demand, &cluster.nodes[id], &states[id]));
    (devices_needed(demand), usable.map(|devices| devices.len()).sum())
}

pub fn devices_needed(demand: &Demand) -> u32 {
    match (demand.gpus.as_ref().map(|gpus| gpus.count), demand.tasks) {
        (Some(GpuCount::PerJob(count)), _) => count,
        (Some(GpuCount::PerTask(each)), Some(tasks)) => each.saturating_mul(tasks),
        _ => demand.least_gpus().max(1).saturating_mul(demand.nodes.min),
    }
}

/// For a demand that cannot be placed on `nodes`. Those with no device left to give may be left out.
pub fn shortage(cluster: &Cluster, demand: &Demand, nodes: &NodeSet, states: &IdVec<NodeId, NodeState>) -> Cause {
    if demand.gpus.is_none() && demand.shares.is_none() {
        return Cause::NoFreeCores;
    }
    let (least, needed) = (demand.least_gpus().max(1), devices_needed(demand));
    let (mut free, mut roomy, mut lack_cores, mut lack_memory) = (0, 0, 0, 0);
    for id in nodes.iter() {
        let (node, state) = (&cluster.nodes[id], &states[id]);
        let devices = match &demand.shares {
            Some(shares) => devices_with_units(shares, node, state, shares.per_node).len(),
            None => usable_gpus(demand, node, state).map_or(0, |usable| usable.len()),
        };
        free += devices;
        if devices < least || !may_join(demand, state) {
            continue;
        }
        let under_cap =
            demand.cpu_cap.map_or(u32::MAX, |(partition, cap)| cap.saturating_sub(state.cpus_used_by(partition)));
        if state.free_cpus.min(under_cap) < demand.cpus_on(node, demand.least_tasks(), demand.least_gpus()) {
            lack_cores += 1;
        } else if has_room(demand, node, state) {
            roomy += 1;
        } else {
            lack_memory += 1;
        }
    }
    match () {
        _ if free < needed => Cause::NoFreeCard,
        _ if roomy + lack_cores + lack_memory < demand.nodes.min => Cause::Fragmentation,
        _ if lack_memory > lack_cores => Cause::StrandedByMemory,
        // One node with the cards and room for the job's least share can lack only cores for the rest.
        _ if lack_cores > 0 || demand.nodes.max == 1 => Cause::StrandedByCores,
        _ => Cause::Fragmentation,
    }
}
