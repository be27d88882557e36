//! Which devices, shares and sockets of a node a job gets.

use std::cmp::Reverse;

use smallvec::SmallVec;

use super::demand::{Demand, GpuCount, ShareDemand};
use super::node_state::NodeState;
use crate::base::DeviceSet;
use crate::model::{Binding, Node};

/// The idle devices of the job's first GPU type. `None` if one of its other types is short.
#[inline(always)]
pub(super) fn usable_gpus(demand: &Demand, node: &Node, state: &NodeState) -> Option<DeviceSet> {
    let Some(gpus) = &demand.gpus else { return Some(DeviceSet::NONE) };
    let idle = gpus.types.on(node).shared_with(state.idle_devices);
    Some(if demand.other_gpus.is_empty() { idle } else { idle.without(pick_other_gpus(demand, node, state)?) })
}

pub(super) fn pick_other_gpus(demand: &Demand, node: &Node, state: &NodeState) -> Option<DeviceSet> {
    demand.other_gpus.iter().try_fold(DeviceSet::NONE, |taken, (types, count)| {
        let devices = types.on(node).shared_with(state.idle_devices).without(taken).lowest(*count);
        (devices.len() == *count).then(|| taken.with(devices))
    })
}

pub(super) struct LocalSockets {
    pub sockets: u64,
    /// Free on those sockets.
    pub cpus: u32,
    pub gpus: u32,
    /// Usable GPUs on any socket that has a free core.
    pub near_gpus: u32,
}

/// The sockets with most free cores whose GPUs cover the request. For a node whose devices have an affinity.
pub(super) fn local_sockets(demand: &Demand, node: &Node, state: &NodeState, wanted: u32) -> Option<LocalSockets> {
    if demand.binding == Some(Binding::Disable) {
        return None;
    }
    let (mut usable, wanted) = match &demand.shares {
        Some(shares) => (devices_with_units(shares, node, state, shares.per_node), 1),
        None => (demand.gpus.as_ref().and(usable_gpus(demand, node, state))?, wanted),
    };
    let mut by_free_cores: SmallVec<[usize; 8]> = (0..state.free_cores.len()).collect();
    by_free_cores.sort_by_key(|&socket| Reverse(state.free_cores[socket]));
    let mut local = LocalSockets { sockets: 0, cpus: 0, gpus: 0, near_gpus: 0 };
    for socket in by_free_cores {
        let cpus = state.free_cores[socket] * node.cpus_per_core;
        let here = usable.shared_with(node.layout.by_socket[socket]);
        if cpus == 0 || here.is_empty() {
            continue;
        }
        usable = usable.without(here);
        local.near_gpus += here.len();
        let served = demand.cpus_per_gpu.map_or(here.len(), |each| here.len().min(cpus / each));
        if local.gpus < wanted && served > 0 {
            local.sockets |= 1 << socket;
            local.cpus += cpus;
            local.gpus += served;
        }
    }
    // A device that names no cores is near every socket.
    let unbound = usable.iter().filter(|&device| node.devices[device].sockets == 0).count() as u32;
    local.near_gpus += unbound;
    if local.gpus < wanted && unbound > 0 {
        local = LocalSockets { sockets: u64::MAX, cpus: state.free_cpus, gpus: local.gpus + unbound, ..local };
    }
    Some(local)
}

/// Takes from the sockets where the job has `cores` first, then from anywhere.
pub(super) fn pick_gpus(demand: &Demand, node: &Node, usable: DeviceSet, count: u32, cores: &[u32]) -> DeviceSet {
    if !node.layout.has_links && node.layout.by_socket.is_empty() {
        return usable.lowest(count);
    }
    let mut chosen = DeviceSet::NONE;
    let mut take = |from: DeviceSet, most: u32| {
        for _ in 0..most.min(count - chosen.len()) {
            let links = |device: usize| -> u32 {
                let to = |other: usize| node.devices[other].links.get(device).copied().unwrap_or(0).into();
                if node.layout.has_links { chosen.iter().map::<u32, _>(to).sum() } else { 0 }
            };
            let best = from.shared_with(usable).without(chosen).iter().min_by_key(|&device| Reverse(links(device)));
            chosen = chosen.with(best.into_iter().collect());
        }
    };
    if demand.binding != Some(Binding::Disable) {
        let total_cores: u32 = cores.iter().sum();
        let own_sockets = || node.layout.by_socket.iter().zip(cores).filter(|(_, cores)| **cores > 0);
        for (&devices, &cores) in own_sockets() {
            let first = match demand.gpus.as_ref().map(|gpus| gpus.count) {
                Some(GpuCount::PerJob(_)) if !demand.details.gpus_follow_core_share => 0,
                Some(GpuCount::PerNode(_)) if !demand.details.gpus_follow_core_share => 1,
                _ => count * cores / total_cores,
            };
            take(devices, first);
        }
        own_sockets().for_each(|(&devices, _)| take(devices, count));
    }
    take(usable, count);
    chosen
}

fn free_units(node: &Node, state: &NodeState, device: usize) -> u32 {
    let held_whole = state.shares_used[device] == 0 && !state.idle_devices.contains(device);
    if held_whole { 0 } else { node.devices[device].shares - state.shares_used[device] }
}

pub(super) fn devices_with_units(shares: &ShareDemand, node: &Node, state: &NodeState, units: u32) -> DeviceSet {
    let Some(sharing) = node.sharing.filter(|sharing| sharing.kind == shares.kind) else { return DeviceSet::NONE };
    let mut devices = shares.types.on(node);
    if sharing.one_device_at_a_time
        && let Some(in_use) = state.shares_used.iter().position(|&used| used > 0)
    {
        devices = devices.shared_with(DeviceSet::single(in_use));
    }
    devices.iter().filter(|&device| free_units(node, state, device) >= units).collect()
}

pub(super) type SharePicks = SmallVec<[(usize, u32); 2]>;

/// The first device with enough free units, those near `sockets` first.
pub(super) fn pick_shares(shares: &ShareDemand, node: &Node, state: &NodeState, sockets: u64) -> Option<SharePicks> {
    let preference = |&device: &usize| {
        let free_share =
            u64::from(free_units(node, state, device)) * (1 << 20) / u64::from(node.devices[device].shares);
        (node.devices[device].sockets & sockets == 0, Reverse(if shares.least_loaded { free_share } else { 0 }))
    };
    if let Some(device) = devices_with_units(shares, node, state, shares.per_node).iter().min_by_key(preference) {
        return Some([(device, shares.per_node)].into_iter().collect());
    }
    if !shares.may_span_devices {
        return None;
    }
    let mut left = shares.per_node;
    let picks = devices_with_units(shares, node, state, 1).iter().map_while(|device| {
        let units = free_units(node, state, device).min(left);
        left -= units;
        (units > 0).then_some((device, units))
    });
    let picks = picks.collect();
    (left == 0).then_some(picks)
}

pub(super) fn pick_counted(demand: &Demand, node: &Node, state: &NodeState) -> Option<Vec<(usize, u64)>> {
    let mut picks = Vec::new();
    let mut free = state.counted_free.clone();
    for wanted in &demand.counted {
        let mut left = wanted.per_node;
        for (position, gres) in node.counted.iter().enumerate() {
            if gres.name == wanted.name && wanted.kind.as_ref().is_none_or(|kind| *kind == gres.kind) {
                let amount = free[position].min(left);
                left -= amount;
                if gres.consumable {
                    free[position] -= amount;
                    picks.push((position, amount));
                }
            }
        }
        if left > 0 {
            return None;
        }
    }
    Some(picks)
}
