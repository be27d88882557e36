//! For one shape, the last job that must end on each node before the shape has room there.

use smallvec::SmallVec;
use wide::i32x16;

use super::lanes::{LANES, WORD};
use crate::model::ids::{Id, IdVec, NodeId};
use crate::model::node_set::NodeSet;
use crate::sched::slurm::state::running::EndKey;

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

    /// Leaves in `nodes` those that have room once the jobs up to `released` are gone.
    #[inline(always)]
    pub fn keep_by(&self, released: EndKey, nodes: &mut NodeSet) {
        if !released.ends_its_second() {
            return nodes.retain(|node| self.exact[node] <= released);
        }
        nodes.narrow(
            #[inline(always)]
            |place, word| {
                let last = i32x16::splat(released.second());
                let too_late = self.seconds[place]
                    .iter()
                    .rfold(0, |later, seconds| later << LANES | u64::from(seconds.simd_gt(last).to_bitmask()));
                word & !too_late
            },
        );
    }

    /// The key at which `count` of `nodes` have room. There must be that many nodes.
    #[inline]
    pub fn first_with(&self, count: u32, nodes: &NodeSet) -> EndKey {
        let ends = nodes.iter().map(|node| self.exact[node]);
        match count {
            1 => ends.min().unwrap_or(EndKey::NEVER),
            _ => *ends.collect::<SmallVec<[_; 32]>>().select_nth_unstable(count as usize - 1).1,
        }
    }
}
