//! How many cores a job takes on each socket of a node. It matters where GPUs have an affinity, and under CR_Socket.

use smallvec::smallvec;

use super::demand::Demand;
use super::node_state::{NodeState, SocketCores};
use super::offer::Offer;
use crate::model::Node;

/// Takes so many idle cores. Whole tasks fill one socket after another, and what is left goes round the sockets.
pub(super) fn pick_cores(demand: &Demand, node: &Node, state: &NodeState, offer: &Offer, wanted: u32) -> SocketCores {
    let mut cores: SocketCores = smallvec![0; state.free_cores.len()];
    // Without affinity no later choice depends on the socket.
    if node.layout.by_socket.is_empty() {
        fill(&mut cores, wanted, state.free_cores.iter().copied());
        return cores;
    }
    let usable = usable_cores(demand, node, state, offer, wanted);
    let mut lacking = wanted;
    if demand.cpus_per_task > 1 {
        let for_whole_tasks = |&cores: &u32| {
            let cpus = cores * node.cpus_per_core;
            (cpus - cpus % demand.cpus_per_task).div_ceil(node.cpus_per_core)
        };
        lacking = fill(&mut cores, lacking, usable.iter().map(for_whole_tasks));
    }
    while lacking > 0 && cores != usable {
        let one_more: SocketCores =
            cores.iter().zip(&usable).map(|(taken, usable)| u32::from(taken < usable)).collect();
        lacking = fill(&mut cores, lacking, one_more.into_iter());
    }
    cores
}

/// Adds to each socket in turn as much of `lacking` as its room allows. Returns what is still lacking.
fn fill(cores: &mut [u32], mut lacking: u32, room: impl Iterator<Item = u32>) -> u32 {
    for (taken, room) in cores.iter_mut().zip(room) {
        let more = room.min(lacking);
        *taken += more;
        lacking -= more;
    }
    lacking
}

/// A job with GPUs is left only the cores for as many tasks as it could run here. It loses those far from its GPUs
/// first, and then those of whichever socket has most.
fn usable_cores(demand: &Demand, node: &Node, state: &NodeState, offer: &Offer, wanted: u32) -> SocketCores {
    let mut usable = state.free_cores.clone();
    if offer.sockets == 0 {
        return usable;
    }
    let is_cut = demand.cpus_per_gpu.is_some() && demand.details.offer_cut_to_cpus_per_gpu;
    let most_tasks = if is_cut { 0 } else { offer.tasks };
    let kept = most_tasks.saturating_mul(demand.cpus_per_task_on(node)).div_ceil(node.cpus_per_core).max(wanted);
    let mut spare = usable.iter().sum::<u32>().saturating_sub(kept);
    for (_, cores) in usable.iter_mut().enumerate().filter(|(socket, _)| offer.sockets >> socket & 1 == 0) {
        let lost = spare.min(*cores);
        *cores -= lost;
        spare -= lost;
    }
    for _ in 0..spare {
        usable.iter_mut().rev().max().into_iter().for_each(|fullest| *fullest -= 1);
    }
    usable
}

/// Takes idle sockets whole, those of `preferred` first, until they have so many CPUs. Returns them, and their CPUs.
pub(super) fn pick_sockets(node: &Node, state: &NodeState, preferred: u64, wanted: u32) -> (SocketCores, u32) {
    let (mut cores, mut cpus): (SocketCores, _) = (smallvec![0; node.socket_cores.len()], 0);
    let mut idle: Vec<_> =
        (0..cores.len()).filter(|&socket| state.free_cores[socket] == node.socket_cores[socket]).collect();
    idle.sort_by_key(|socket| preferred >> socket & 1 == 0);
    for socket in idle {
        if cpus < wanted {
            cores[socket] = node.socket_cores[socket];
            cpus += cores[socket] * node.cpus_per_core;
        }
    }
    (cores, cpus)
}

/// The sockets on which `cores` has any, as bits.
pub(super) fn sockets_of(cores: &[u32]) -> u64 {
    cores.iter().rev().fold(0, |sockets, &cores| sockets << 1 | u64::from(cores > 0))
}
