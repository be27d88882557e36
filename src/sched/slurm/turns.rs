//! For one shape, the last job that must end on each node before the shape has room there.

use wide::i32x16;

use super::lanes::{LANES, WORD};
use super::occupancy::Turn;
use crate::model::{Id, IdVec, NodeId, NodeSet};

pub struct Turns {
    exact: IdVec<NodeId, Turn>,
    /// The second of each in a lane, for each word of a set.
    seconds: Vec<[i32x16; WORD / LANES]>,
}

impl std::ops::Index<NodeId> for Turns {
    type Output = Turn;

    fn index(&self, node: NodeId) -> &Turn {
        &self.exact[node]
    }
}

impl Turns {
    pub fn never(node_count: usize) -> Self {
        let seconds = vec![[i32x16::splat(Turn::NEVER.second()); WORD / LANES]; node_count.div_ceil(WORD)];
        Self { exact: vec![Turn::NEVER; node_count].into(), seconds }
    }

    pub fn set(&mut self, node: NodeId, turn: Turn) {
        self.exact[node] = turn;
        let (word, bit) = (node.index() / WORD, node.index() % WORD);
        self.seconds[word][bit / LANES].as_mut_array()[bit % LANES] = turn.second();
    }

    /// Lowers each node's [`Turn::second`] to that of its turn here, if that is earlier.
    pub fn lower(&self, seconds: &mut [i32]) {
        for (theirs, ours) in seconds.chunks_mut(LANES).zip(self.seconds.as_flattened()) {
            theirs.iter_mut().zip(ours.as_array()).for_each(|(theirs, &ours)| *theirs = ours.min(*theirs));
        }
    }

    /// Leaves in `nodes` those that have room once the jobs up to `released` are gone.
    #[inline(always)]
    pub fn keep_by(&self, released: Turn, nodes: &mut NodeSet) {
        let (last, is_exact) = (i32x16::splat(released.second()), released.ends_its_second());
        for (word, seconds) in nodes.words_mut().iter_mut().zip(&self.seconds).filter(|(word, _)| **word != 0) {
            let too_late = |vector: usize| u64::from(seconds[vector].simd_gt(last).to_bitmask()) << (vector * LANES);
            *word &= !too_late(0);
            if *word >> LANES != 0 {
                (1..WORD / LANES).for_each(|vector| *word &= !too_late(vector));
            }
        }
        if !is_exact {
            nodes.retain(|node| self.exact[node] <= released);
        }
    }

    /// No turn among `nodes` is earlier, and one is in the same second.
    #[inline]
    pub fn earliest(&self, nodes: &NodeSet) -> Turn {
        const BITS: i32x16 =
            i32x16::from_array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768]);
        let mut least = i32::MAX;
        for (&word, seconds) in nodes.words().iter().zip(&self.seconds).filter(|(word, _)| **word != 0) {
            let mut in_word = i32x16::MAX;
            for (vector, &seconds) in seconds.iter().enumerate() {
                // No second is negative, so setting all of a lane's other bits leaves it out.
                let is_out = (i32x16::splat((word >> (vector * LANES)) as i32) & BITS).simd_eq(i32x16::ZERO);
                in_word = in_word.min(seconds | (is_out & i32x16::MAX));
            }
            least = least.min(in_word.reduce_min());
        }
        Turn::first_of(least)
    }
}
