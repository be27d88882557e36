//! For one shape, the last job that must end on each node before the shape has room there.

use smallvec::SmallVec;
use wide::i32x16;

use super::lanes::{LANES, WORD};
use crate::base::node_set::Members;
use crate::base::{Id, IdVec, NodeId, NodeSet};
use crate::sched::slurm::state::EndKey;

#[derive(Default)]
pub struct EarliestFitByNode {
    exact: IdVec<NodeId, EndKey>,
    /// The second of each key, with a lane for each node and a row for each word of a node set.
    seconds: Vec<[i32x16; WORD / LANES]>,
}

impl EarliestFitByNode {
    pub fn is_empty(&self) -> bool {
        self.seconds.is_empty()
    }

    pub fn make_room_for(&mut self, node_count: usize) {
        if self.seconds.is_empty() {
            self.exact = vec![EndKey::NEVER; node_count].into();
            self.seconds = vec![[i32x16::MAX; WORD / LANES]; node_count.div_ceil(WORD)];
        }
    }

    pub fn set(&mut self, node: NodeId, end: EndKey) {
        self.exact[node] = end;
        let (word, bit) = (node.index() / WORD, node.index() % WORD);
        self.seconds[word][bit / LANES].as_mut_array()[bit % LANES] = end.second();
    }

    /// Lowers each node's [`EndKey::second`] to the one here, if that is earlier.
    pub fn lower(&self, seconds: &mut [i32]) {
        for (theirs, ours) in seconds.chunks_mut(LANES).zip(self.seconds.as_flattened()) {
            theirs.iter_mut().zip(ours.as_array()).for_each(|(theirs, &ours)| *theirs = ours.min(*theirs));
        }
    }

    /// Leaves in `nodes` those that have room once the jobs up to `released` are gone.
    #[inline(always)]
    pub fn keep_by(&self, released: EndKey, nodes: &mut NodeSet) {
        nodes.narrow(
            #[inline(always)]
            |place, word| {
                let by_its_second = word & !self.later_than(released.second(), place);
                if released.ends_its_second() {
                    return by_its_second;
                }
                let in_its_second = by_its_second & self.later_than(released.second() - 1, place);
                by_its_second & !Members::of_word(place, in_its_second).bits_where(|node| self.exact[node] > released)
            },
        );
    }

    #[inline(always)]
    fn later_than(&self, second: i32, place: usize) -> u64 {
        let bits = |seconds: &i32x16| u64::from(seconds.simd_gt(i32x16::splat(second)).to_bitmask());
        self.seconds[place].iter().rfold(0, |later, seconds| later << LANES | bits(seconds))
    }

    /// No later than the key at which `count` of `nodes` have room, and in the same second. There must be that many.
    #[inline(always)]
    pub fn first_with(&self, count: u32, nodes: &NodeSet) -> EndKey {
        const BITS: i32x16 =
            i32x16::from_array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, 32768]);
        if count > 1 {
            let mut ends: SmallVec<[_; 64]> = nodes.iter().map(|node| self.exact[node]).collect();
            return *ends.select_nth_unstable(count as usize - 1).1;
        }
        let mut least = i32x16::MAX;
        for (&word, seconds) in nodes.words().iter().zip(&self.seconds).filter(|(word, _)| **word != 0) {
            for (vector, &seconds) in seconds.iter().enumerate() {
                // No second is negative, so setting all of a lane's other bits leaves it out.
                let is_out = (i32x16::splat((word >> (vector * LANES)) as i32) & BITS).simd_eq(i32x16::ZERO);
                least = least.min(seconds | (is_out & i32x16::MAX));
            }
        }
        EndKey::first_of(least.reduce_min())
    }
}
