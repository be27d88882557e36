//! The nodes that changed most recently, so that a cache can tell which of its answers are out of date.

use crate::base::{Id, NodeId};

pub struct ChangeLog {
    ring: Vec<NodeId>,
    count: usize,
}

impl ChangeLog {
    /// The log remembers at least `depth` changes.
    pub fn new(depth: usize) -> Self {
        Self { ring: vec![NodeId::at(0); depth.next_power_of_two()], count: 0 }
    }

    /// How many changes there have ever been.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn note(&mut self, node: NodeId) {
        let place = self.count & (self.ring.len() - 1);
        self.ring[place] = node;
        self.count += 1;
    }

    /// The nodes that have changed since [`Self::count`] had this value, if the log still has them all.
    pub fn since(&self, count: usize) -> Option<impl Iterator<Item = NodeId>> {
        (self.count - count <= self.ring.len())
            .then(|| (count..self.count).map(|change| self.ring[change & (self.ring.len() - 1)]))
    }
}
