//! **Best fit among equals.** Where every node offers the same, best fit depends only on the lengths of the runs of
//! neighbouring nodes: it takes from the first of the shortest runs that suffice, or else all of the first longest.

use crate::base::{Id, NodeId, NodeSet};

/// Adds `count` of `nodes` to `chosen`, in the order taken, and tells whether there were enough.
#[inline(always)]
pub(super) fn best_fit(nodes: &NodeSet, count: usize, chosen: &mut Vec<NodeId>) -> bool {
    let lone = if count == 1 { first_lone(nodes) } else { None };
    lone.map(|node| chosen.push(node)).is_some() || take_runs(nodes, count, chosen)
}

fn take_runs(nodes: &NodeSet, count: usize, chosen: &mut Vec<NodeId>) -> bool {
    while chosen.len() < count {
        let lacking = count - chosen.len();
        let (mut best, mut best_merit) = (0..0, usize::MAX);
        for run in nodes.runs().filter(|run| !chosen.contains(&NodeId::at(run.start))) {
            let merit = if run.len() >= lacking { run.len() } else { usize::MAX - run.len() };
            if merit < best_merit {
                (best, best_merit) = (run, merit);
            }
            if merit == lacking {
                break;
            }
        }
        if best.is_empty() {
            return false;
        }
        chosen.extend(best.take(lacking).map(NodeId::at));
    }
    true
}

/// The first of `nodes` with no neighbour among them: the shortest run that there can be.
#[inline(always)]
fn first_lone(nodes: &NodeSet) -> Option<NodeId> {
    let (words, mut before) = (nodes.words(), 0);
    words.iter().enumerate().find_map(|(place, &word)| {
        let after = words.get(place + 1).copied().unwrap_or(0);
        let lone = word & !(word << 1 | std::mem::replace(&mut before, word) >> 63) & !(word >> 1 | after << 63);
        (lone != 0).then(|| NodeId::at(place * 64 + lone.trailing_zeros() as usize))
    })
}
