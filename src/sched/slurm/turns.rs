//! For one shape, the last job that must end on each node before the shape has room there.

use wide::i32x16;

use super::lanes::{LANES, WORD};
use super::occupancy::Turn;
use crate::model::{Id, IdVec, NodeBits, NodeId, NodeWord};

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
    pub fn keep_by(&self, released: Turn, nodes: &mut impl NodeBits) {
        nodes.narrow(
            #[inline(always)]
            |place, word| {
                let by_its_second = self.by_second(released.second(), place, word);
                if released.ends_its_second() {
                    return by_its_second;
                }
                let earlier = self.by_second(released.second() - 1, place, word);
                earlier | NodeWord { place, bits: by_its_second & !earlier }.those(|node| self.exact[node] <= released)
            },
        );
    }

    #[inline(always)]
    fn by_second(&self, last: i32, place: usize, word: u64) -> u64 {
        let (seconds, last) = (&self.seconds[place], i32x16::splat(last));
        let too_late = |vector: usize| u64::from(seconds[vector].simd_gt(last).to_bitmask()) << (vector * LANES);
        let vectors = if word >> LANES == 0 { too_late(0) } else { (0..WORD / LANES).map(too_late).sum() };
        word & !vectors
    }

    /// No turn among `nodes` is earlier, and one is in the same second.
    #[inline(always)]
    pub fn earliest(&self, nodes: &impl NodeBits) -> Turn {
        const BITS: i32x16 =
            i32x16::from_array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768]);
        let mut least = i32::MAX;
        for (&word, seconds) in
            nodes.words().iter().zip(&self.seconds[nodes.first_word()..]).filter(|(word, _)| **word != 0)
        {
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
