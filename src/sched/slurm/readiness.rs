//! **Remembered fits.** Whether a node has room for a shape, and after which job's end it will, depends only on that
//! node's own jobs. So the answer is kept until the node changes.

use super::occupancy::{Occupancy, Turn};
use super::shapes::ShapeId;
use super::turns::Turns;
use crate::alloc::{Demand, has_room};
use crate::model::{Cluster, Id, NodeId, NodeSet};

/// Past this many remembered (shape, node) pairs, all are forgotten.
const MOST_PAIRS: usize = 4_000_000;

pub struct Fits {
    pub now: NodeSet,
    /// Valid outside `stale`.
    turns: Turns,
    stale: NodeSet,
    seen_changes: usize,
}

#[derive(Default)]
pub struct Readiness {
    shapes: Vec<Option<Fits>>,
    pairs: usize,
}

impl Readiness {
    pub fn fits(&mut self, cluster: &Cluster, occupancy: &Occupancy, shape: ShapeId, demand: &Demand) -> &mut Fits {
        if self.shapes.get(shape.index()).is_none_or(Option::is_none) {
            self.pairs += cluster.nodes.len();
            if self.pairs > MOST_PAIRS {
                *self = Self { shapes: Vec::new(), pairs: cluster.nodes.len() };
            }
            self.shapes.resize_with(self.shapes.len().max(shape.index() + 1), || None);
        }
        let slot = &mut self.shapes[shape.index()];
        let is_new = slot.is_none();
        let fits = slot.get_or_insert_with(|| Fits {
            now: cluster.no_nodes(),
            turns: Turns::never(cluster.nodes.len()),
            stale: cluster.no_nodes(),
            seen_changes: 0,
        });
        let changed = occupancy.changed_since(fits.seen_changes).filter(|_| !is_new);
        fits.seen_changes = occupancy.change_count;
        let refresh = |node: NodeId| {
            fits.now.set(node, has_room(demand, &cluster.nodes[node], &occupancy.states[node]));
            fits.stale.insert(node);
        };
        match changed {
            Some(nodes) => nodes.filter(|&node| demand.allowed.contains(node)).for_each(refresh),
            None => demand.allowed.iter().for_each(refresh),
        }
        fits
    }

    /// As [`Fits::update_turns`] left them.
    pub fn turns(&self, shape: ShapeId) -> Option<&Turns> {
        Some(&self.shapes.get(shape.index())?.as_ref()?.turns)
    }
}

impl Fits {
    /// For each allowed node, the last job that must end before the shape has room there.
    pub fn update_turns(&mut self, cluster: &Cluster, occupancy: &Occupancy, demand: &Demand) -> &Turns {
        for node in self.stale.iter() {
            let turn = if self.now.contains(node) {
                Turn::NOW
            } else {
                let mut state = occupancy.states[node].clone();
                let enough = occupancy.leases_on(node).find(|lease| {
                    state.release(occupancy.grant(lease));
                    has_room(demand, &cluster.nodes[node], &state)
                });
                enough.map_or(Turn::NEVER, |lease| lease.turn)
            };
            self.turns.set(node, turn);
        }
        self.stale.clear();
        &self.turns
    }
}
