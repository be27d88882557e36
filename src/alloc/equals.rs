//! **Best fit among equals.** Where every node offers the same, best fit depends only on the lengths of the runs of
//! neighbouring nodes: it takes from the first of the shortest runs that suffice, or else all of the first longest.

use crate::model::{Id, NodeId, NodeSet};

/// Adds `count` of `nodes` to `chosen`, in the order taken, and tells whether there were enough.
pub(super) fn best_fit(nodes: &NodeSet, count: usize, chosen: &mut Vec<NodeId>) -> bool {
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
