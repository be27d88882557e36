//! The choice of nodes under `topology/tree` (topology.html).
//!
//! 1. Keep to the nodes under the highest switch that could hold the job.
//! 2. Take all nodes of the weights that do not suffice, and choose among those of the next weight.
//! 3. Fill the leaves that the job is already on.
//! 4. Add one leaf at a time: the nearest, and of those the tightest that holds the rest, or else the largest.

use std::cmp::Ordering;

use super::demand::Demand;
use super::lack::Lack;
use super::offer::Offer;
use crate::model::Tree;

/// What the offers under one switch add up to.
#[derive(Clone, Copy, Default)]
struct Room {
    nodes: i64,
    tasks: i64,
}

impl Room {
    fn holds(self, lack: &Lack) -> bool {
        self.nodes >= lack.wanted_nodes && self.tasks >= lack.tasks
    }
}

fn room_under_each(tree: &Tree, offers: &[Offer]) -> Vec<Room> {
    let mut rooms = vec![Room::default(); tree.switches.len()];
    for offer in offers {
        for &switch in &tree.switches[tree.leaf_of[offer.node]].upwards {
            rooms[switch].nodes += 1;
            rooms[switch].tasks += i64::from(offer.tasks);
        }
    }
    rooms
}

/// `chosen` comes with the nodes of `--nodelist`, and `offers` are the others.
pub(super) fn choose(
    tree: &Tree,
    demand: &Demand,
    mut offers: Vec<Offer>,
    mut lack: Lack,
    chosen: &mut Vec<Offer>,
) -> bool {
    // Step 1.
    let is_under = |top: usize, offer: &Offer| tree.switches[tree.leaf_of[offer.node]].upwards.contains(&top);
    let rooms = room_under_each(tree, &offers);
    let could_hold = |&top: &usize| {
        rooms[top].nodes >= lack.nodes
            && rooms[top].tasks >= lack.tasks
            && chosen.iter().all(|taken| is_under(top, taken))
    };
    let Some(top) = (0..rooms.len()).filter(could_hold).max_by_key(|&top| tree.switches[top].level) else {
        return false;
    };
    offers.retain(|offer| is_under(top, offer));
    // Step 2.
    let offers = lack.take_lightest(offers, chosen);
    let on_leaf = |leaf: usize| offers.iter().filter(move |offer| tree.leaf_of[offer.node] == leaf);
    // Step 3.
    let mut used: Vec<_> = chosen.iter().map(|taken| tree.leaf_of[taken.node]).collect();
    used.sort_unstable();
    used.dedup();
    used.iter().for_each(|&leaf| lack.take_in_order(on_leaf(leaf), chosen));
    // Step 4.
    let mut rooms = room_under_each(tree, &offers);
    used.iter().for_each(|&leaf| use_up(tree, leaf, &mut rooms));
    while let Some(leaf) = (!lack.is_done()).then(|| next_leaf(tree, &rooms, &used, &lack)).flatten() {
        lack.take_in_order(on_leaf(leaf), chosen);
        use_up(tree, leaf, &mut rooms);
        used.push(leaf);
    }
    lack.is_met() && demand.most_leaves.is_none_or(|most| used.len() <= most as usize)
}

fn use_up(tree: &Tree, leaf: usize, rooms: &mut [Room]) {
    let nodes = rooms[leaf].nodes;
    tree.switches[leaf].upwards.iter().for_each(|&switch| rooms[switch].nodes -= nodes);
}

fn next_leaf(tree: &Tree, rooms: &[Room], used: &[usize], lack: &Lack) -> Option<usize> {
    let leaves = (0..rooms.len()).filter(|&leaf| tree.switches[leaf].level == 0 && rooms[leaf].nodes > 0);
    let with_distance = |leaf| Some((leaf, used.iter().map(|&other| tree.distance(leaf, other)).sum::<Option<u32>>()?));
    let better = |best: (usize, u32), next: (usize, u32)| {
        let (fit, holds_the_rest) = compare(tree, rooms, lack, [next.0, best.0]);
        if (next.1 < best.1 && holds_the_rest) || (next.1 == best.1 && fit.is_gt()) { next } else { best }
    };
    Some(leaves.filter_map(with_distance).reduce(better)?.0)
}

/// Which of two leaves fits better, and whether the first holds the rest of the job. Where neither does, the switches
/// above them are compared, until they share the next.
fn compare(tree: &Tree, rooms: &[Room], lack: &Lack, leaves: [usize; 2]) -> (Ordering, bool) {
    let [first, second] = leaves.map(|leaf| &tree.switches[leaf].upwards);
    let mut larger = Ordering::Equal;
    for (&ours, &theirs) in first.iter().zip(second).take_while(|(ours, theirs)| ours != theirs) {
        larger = rooms[ours].nodes.cmp(&rooms[theirs].nodes);
        match [ours, theirs].map(|switch| rooms[switch].holds(lack)) {
            [true, true] => return (larger.reverse(), true),
            [false, false] => {}
            [holds, other] => return (holds.cmp(&other), holds),
        }
    }
    (larger, false)
}
