//! For one shape, the last job that must end on each node before the shape has room there.

use super::lanes::{self, WIDTH};
use super::occupancy::Turn;
use crate::model::{Id, IdVec, NodeId, NodeSet};

pub struct Turns {
    exact: IdVec<NodeId, Turn>,
    /// The second of each, in lanes.
    seconds: Vec<[i32; WIDTH]>,
}

impl std::ops::Index<NodeId> for Turns {
    type Output = Turn;

    fn index(&self, node: NodeId) -> &Turn {
        &self.exact[node]
    }
}

impl Turns {
    pub fn never(node_count: usize) -> Self {
        let seconds = vec![[Turn::NEVER.second(); WIDTH]; node_count.next_multiple_of(64) / WIDTH];
        Self { exact: vec![Turn::NEVER; node_count].into(), seconds }
    }

    pub fn set(&mut self, node: NodeId, turn: Turn) {
        self.exact[node] = turn;
        self.seconds[node.index() / WIDTH][node.index() % WIDTH] = turn.second();
    }

    fn keep_by_second(&self, second: i32, nodes: &mut NodeSet) {
        for (word, pair) in
            nodes.words_mut().iter_mut().zip(self.seconds.chunks_exact(2)).filter(|(word, _)| **word != 0)
        {
            let half = |half: usize| match (*word >> (half * WIDTH)) as u32 {
                0 => 0,
                among => u64::from(among & lanes::at_most(&pair[half], second)) << (half * WIDTH),
            };
            *word = half(0) | half(1);
        }
    }

    /// Leaves in `nodes` those that have room once the jobs up to `released` are gone.
    pub fn keep_by(&self, released: Turn, nodes: &mut NodeSet) {
        self.keep_by_second(released.second(), nodes);
        if !released.ends_its_second() {
            nodes.retain(|node| self.exact[node] <= released);
        }
    }

    /// No turn among `nodes` is earlier, and one is in the same second.
    pub fn earliest(&self, nodes: &NodeSet) -> Turn {
        let mut least = lanes::NEVER;
        for (&word, pair) in nodes.words().iter().zip(self.seconds.chunks_exact(2)) {
            for (among, own) in
                [word as u32, (word >> WIDTH) as u32].into_iter().zip(pair).filter(|&(among, _)| among != 0)
            {
                least = least.min(lanes::least(own, among));
            }
        }
        Turn::first_of(least)
    }
}
