//! Turns chosen nodes into tasks, cores, memory and devices.

use smallvec::SmallVec;

use super::cores::{pick_cores, pick_sockets, sockets_of};
use super::demand::{Demand, GpuCount, Tenancy};
use super::devices::{pick_counted, pick_gpus, pick_other_gpus, pick_shares, usable_gpus};
use super::node_state::{Allocation, Grant, NodeState};
use super::occupants::Seat;
use super::offer::Offer;
use crate::base::{DeviceSet, NodeId};
use crate::model::{Cluster, Memory, MiB, Node};

/// Each node gets one task, and the rest fill the nodes in the order in which they were chosen.
pub(super) fn grants<'s>(
    cluster: &Cluster,
    demand: &Demand,
    chosen: &[Offer],
    state_of: impl Fn(NodeId) -> &'s NodeState,
) -> Allocation {
    let mut spare_tasks = demand.tasks.map(|tasks| tasks.saturating_sub(chosen.len() as u32));
    let deal = |offer: Offer| {
        let tasks = spare_tasks.as_mut().map_or(demand.least_tasks(), |spare| 1 + take_from(spare, offer.tasks - 1));
        let gpus = match demand.gpus.as_ref().map(|gpus| gpus.count) {
            None => 0,
            Some(GpuCount::PerJob(_)) => 1,
            Some(GpuCount::PerNode(count)) => count,
            Some(GpuCount::PerTask(each)) => each * tasks,
        };
        (offer, tasks, gpus)
    };
    let mut parts: SmallVec<[_; 1]> = chosen.iter().copied().map(deal).collect();
    // Under `--gpus` each node has one so far. Older releases add those beside the job's cores, then any, in node order.
    let mut spare_gpus = demand.gpus_per_job().unwrap_or(0).saturating_sub(chosen.len() as u32);
    for (offer, _, gpus) in parts.iter_mut().take_while(|_| demand.details.gpus_fill_chosen_nodes) {
        *gpus += take_from(&mut spare_gpus, offer.gpus.saturating_sub(*gpus));
    }
    parts.sort_by_key(|(offer, ..)| offer.node);
    for near_only in [true, false] {
        for (offer, tasks, gpus) in &mut parts {
            if spare_gpus > 0 {
                let (node, state) = (&cluster.nodes[offer.node], state_of(offer.node));
                let most = if near_only { gpus_beside_cores(demand, node, state, offer, *tasks) } else { offer.gpus };
                *gpus += take_from(&mut spare_gpus, most.min(offer.gpus).saturating_sub(*gpus));
            }
        }
    }
    let grant = |(offer, tasks, gpus): &(Offer, u32, u32)| {
        grant_on(demand, &cluster.nodes[offer.node], state_of(offer.node), offer, *tasks, *gpus)
    };
    if let [only] = &parts[..] { [grant(only)].into() } else { parts.iter().map(grant).collect() }
}

fn take_from(spare: &mut u32, most: u32) -> u32 {
    let taken = most.min(*spare);
    *spare -= taken;
    taken
}

fn gpus_beside_cores(demand: &Demand, node: &Node, state: &NodeState, offer: &Offer, tasks: u32) -> u32 {
    let cores = pick_cores(demand, node, state, offer, demand.cpus_on(node, tasks, 1).div_ceil(node.cpus_per_core));
    let own_sockets = node.layout.by_socket.iter().zip(cores).filter(|&(_, cores)| cores > 0);
    let near = own_sockets.fold(DeviceSet::NONE, |near, (&devices, _)| near.with(devices));
    usable_gpus(demand, node, state).unwrap_or_default().shared_with(near).len()
}

fn grant_on(demand: &Demand, node: &Node, state: &NodeState, offer: &Offer, tasks: u32, gpus: u32) -> Grant {
    let whole_node = demand.tenancy == Tenancy::WholeNode;
    let cpus = match demand.cpus_on(node, tasks, gpus) {
        _ if whole_node => node.cpus(),
        needed if demand.details.takes_all_local_cpus && offer.sockets != 0 => needed.max(offer.cpus),
        needed => needed.max(demand.cpus_for_binding(node, offer.sockets)),
    }
    .next_multiple_of(node.cpus_per_core);
    let (cores, cpus) = match demand.whole_sockets && demand.core_sharing.is_none() {
        true => pick_sockets(node, state, offer.sockets, cpus),
        false => (pick_cores(demand, node, state, offer, cpus / node.cpus_per_core), cpus),
    };
    // The offer has shown that each of these picks succeeds.
    let devices = match whole_node {
        true if demand.shares.is_none() => state.idle_devices,
        _ => pick_gpus(demand, node, usable_gpus(demand, node, state).unwrap_or_default(), gpus, &cores)
            .with(pick_other_gpus(demand, node, state).unwrap_or_default()),
    };
    let shares = demand.shares.as_ref().and_then(|shares| pick_shares(shares, node, state, sockets_of(&cores)));
    let memory = match demand.memory {
        Memory::PerNode(MiB(0)) => node.memory,
        Memory::PerNode(amount) => amount,
        Memory::PerCpu(each) => each.times(cpus),
        Memory::PerGpu(each) => each.times(devices.len()),
    };
    Grant {
        node: offer.node,
        tasks,
        cpus,
        cores,
        memory: memory.min(node.memory),
        holds_memory: demand.holds_memory,
        devices,
        shares: shares.map_or_else(Vec::new, |picks| picks.to_vec()),
        counted: if demand.counted.is_empty() {
            Vec::new()
        } else {
            pick_counted(demand, node, state).unwrap_or_default()
        },
        capped_by: demand.cpu_cap.map(|(partition, _)| partition),
        tenant: demand.user.map(|user| (user, demand.tenancy == Tenancy::OnlyUser)),
        seat: demand.core_sharing.as_ref().map(|sharing| Seat {
            partition: sharing.partition,
            row: state.occupants.as_ref().map_or(0, |occupants| occupants.row_for(sharing, cpus, state.free_cpus)),
            is_willing: demand.is_willing_to_share(),
        }),
        unused_cpus: devices.len().saturating_mul(node.cpus_kept_per_gpu).min(state.free_cpus).saturating_sub(cpus),
    }
}
