//! **Lanes.** Backfill asks again and again which nodes are planned at some time. So the plan's stretches are also
//! kept in vectors with a lane for each node, and one instruction makes the same comparison for many nodes.

use wide::i16x16;

use crate::base::{Id, NodeId, NodeSet, Seconds, SimTime};
use crate::sched::slurm::rules::{NodeSpace, Steps, Unplanned};

pub const LANES: usize = 16;
pub const WORD: usize = 64;
/// Times here are slots of the plan, and all are below this.
const NEVER: i16 = i16::MAX;
pub const MOST_SLOTS: i64 = 32_000;

/// The first stretch of each node, or the second, and so on.
#[derive(Clone, Default)]
struct Layer {
    starts: [i16x16; WORD / LANES],
    /// Zero for no stretch.
    ends: [i16x16; WORD / LANES],
}

/// The plan, and its stretches in lanes for each word of a node set. With no words, the plan itself is read.
pub struct LanedPlan<'a> {
    pub space: &'a NodeSpace,
    pub words: &'a [Lanes],
}

impl Unplanned for LanedPlan<'_> {
    #[inline(always)]
    fn keep_free(&self, start: SimTime, limit: Seconds, nodes: &mut NodeSet) -> SimTime {
        if self.words.is_empty() {
            return self.space.keep_free(start, limit, nodes);
        }
        let (first, last, mut next_free) = (self.space.slot_of(start), self.space.slot_of(start + limit), NEVER);
        nodes.narrow(
            #[inline(always)]
            |place, word| {
                let (planned, first_end) = self.words[place].planned(first as i16, last as i16, word);
                next_free = next_free.min(first_end);
                word & !planned
            },
        );
        self.space.time_of(next_free as u32)
    }

    fn end(&self) -> SimTime {
        self.space.end()
    }
}

/// The stretches of the nodes of one word of a set.
#[derive(Clone, Default)]
pub struct Lanes(Vec<Layer>);

impl Lanes {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn set(&mut self, node: NodeId, stretches: &[Steps]) {
        self.0.resize(self.0.len().max(stretches.len()), Layer::default());
        let (vector, lane) = (node.index() % WORD / LANES, node.index() % LANES);
        for (layer, stretch) in self.0.iter_mut().zip(stretches.iter().chain(std::iter::repeat(&(0..0)))) {
            layer.starts[vector].as_mut_array()[lane] = stretch.start as i16;
            layer.ends[vector].as_mut_array()[lane] = stretch.end as i16;
        }
    }

    /// Those of the nodes in `among` that are planned for a slot in `first..=last`, and the first end of those stretches.
    #[inline(always)]
    fn planned(&self, first: i16, last: i16, among: u64) -> (u64, i16) {
        if self.0.is_empty() {
            return (0, NEVER);
        }
        const BITS: i16x16 =
            i16x16::from_array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, i16::MIN]);
        // In a lane, `top - end` is positive only if the stretch ends after `first`, and larger the sooner it ends.
        let top = i32::from(NEVER) + i32::from(first) + 1;
        let (too_late, tops) = (i16x16::splat(last + 1), i16x16::splat(top as i16));
        let mut nearness = [i16x16::ZERO; WORD / LANES];
        for layer in &self.0 {
            for (vector, nearest) in nearness.iter_mut().enumerate() {
                *nearest = nearest.max((tops - layer.ends[vector]) & too_late.simd_gt(layer.starts[vector]));
            }
        }
        let mut planned = 0;
        for (vector, nearest) in nearness.iter().enumerate() {
            planned |= u64::from(nearest.simd_gt(i16x16::ZERO).to_bitmask()) << (vector * LANES);
        }
        if planned & !among != 0 {
            for (vector, nearest) in nearness.iter_mut().enumerate() {
                *nearest &= (i16x16::splat((among >> (vector * LANES)) as i16) & BITS).simd_eq(BITS);
            }
        }
        let nearest = nearness.into_iter().fold(i16x16::ZERO, i16x16::max).reduce_max();
        (planned & among, (top - i32::from(nearest)).min(NEVER.into()) as i16)
    }
}
