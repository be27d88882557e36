//! **Remembered fits.** Whether a node has room for a shape, and after which job's end it will, depends only on that
//! node's own jobs. So the answer is kept until the node changes.

use super::occupancy::{Occupancy, Turn};
use super::shapes::{Shape, ShapeId, Shapes};
use super::turns::Turns;
use crate::alloc::{Demand, has_room};
use crate::model::{Cluster, Id, NodeBits, NodeId, NodeSet, NodeWord};

/// Past this many remembered (shape, node) pairs, all are forgotten.
const MOST_PAIRS: usize = 4_000_000;

pub struct Fits {
    pub now: NodeSet,
    /// Valid outside `stale`.
    turns: Turns,
    stale: NodeSet,
    seen_changes: Option<usize>,
}

#[derive(Default)]
pub struct Readiness {
    shapes: Vec<Option<Fits>>,
    pairs: usize,
}

impl Readiness {
    #[inline(always)]
    pub fn fits(&mut self, cluster: &Cluster, occupancy: &Occupancy, shapes: &Shapes, shape: ShapeId) -> &mut Fits {
        if self.shapes.get(shape.index()).is_none_or(Option::is_none) {
            self.make_place(cluster, shape);
        }
        let fits = self.shapes[shape.index()].get_or_insert_with(|| Fits::unknown(cluster));
        if fits.seen_changes != Some(occupancy.changed_nodes.count()) {
            fits.refresh(cluster, occupancy, &shapes[shape]);
        }
        fits
    }

    #[cold]
    fn make_place(&mut self, cluster: &Cluster, shape: ShapeId) {
        self.pairs += cluster.nodes.len();
        if self.pairs > MOST_PAIRS {
            *self = Self { shapes: Vec::new(), pairs: cluster.nodes.len() };
        }
        self.shapes.resize_with(self.shapes.len().max(shape.index() + 1), || None);
    }

    /// As [`Fits::update_turns`] left them.
    pub fn turns(&self, shape: ShapeId) -> Option<&Turns> {
        Some(&self.shapes.get(shape.index())?.as_ref()?.turns)
    }
}

impl Fits {
    #[cold]
    fn unknown(cluster: &Cluster) -> Self {
        let turns = Turns::never(cluster.nodes.len());
        Self { now: cluster.no_nodes(), turns, stale: cluster.no_nodes(), seen_changes: None }
    }

    fn refresh(&mut self, cluster: &Cluster, occupancy: &Occupancy, Shape { demand, allowed_word, .. }: &Shape) {
        let Some(changed) = self.seen_changes.and_then(|seen| occupancy.changed_nodes.since(seen)) else {
            return self.test_again(&demand.allowed, cluster, occupancy, demand);
        };
        match *allowed_word {
            Some(NodeWord { place, bits }) => {
                let bit_of = |node: NodeId| u64::from(node.index() / 64 == place) << (node.index() % 64);
                let bits = bits & changed.fold(0, |all, node| all | bit_of(node));
                self.test_again(&NodeWord { place, bits }, cluster, occupancy, demand);
            }
            None => {
                let mut nodes = NodeSet::of(cluster.nodes.len(), changed);
                nodes.keep_only(&demand.allowed);
                self.test_again(&nodes, cluster, occupancy, demand);
            }
        }
    }

    #[inline(always)]
    fn test_again(&mut self, nodes: &impl NodeBits, cluster: &Cluster, occupancy: &Occupancy, demand: &Demand) {
        for node in nodes.members() {
            self.now.set(node, has_room(demand, &cluster.nodes[node], &occupancy.states[node]));
            self.stale.insert(node);
        }
        self.seen_changes = Some(occupancy.changed_nodes.count());
    }

    /// For each allowed node, the last job that must end before the shape has room there.
    #[inline]
    pub fn update_turns(&mut self, cluster: &Cluster, occupancy: &Occupancy, demand: &Demand) -> &Turns {
        if self.stale.has_at_least(1) {
            self.find_stale_turns(cluster, occupancy, demand);
        }
        &self.turns
    }

    fn find_stale_turns(&mut self, cluster: &Cluster, occupancy: &Occupancy, demand: &Demand) {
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
    }
}
