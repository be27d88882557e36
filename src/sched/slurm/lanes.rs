//! **Lanes.** Backfill asks again and again which nodes are promised at some time. So the plan's stretches are also
//! kept in vectors with a lane for each node, and one instruction makes the same comparison for many nodes.

use std::ops::Range;

use wide::i16x16;

pub const LANES: usize = 16;
pub const WORD: usize = 64;
/// Times here are slots of the plan, and all are below this.
pub const NEVER: i16 = i16::MAX;

/// The first stretch of each node, or the second, and so on.
#[derive(Clone)]
struct Layer {
    starts: [i16x16; WORD / LANES],
    /// Zero for no stretch.
    ends: [i16x16; WORD / LANES],
}

/// For the nodes of one word of a set.
#[derive(Clone, Default)]
pub struct Lanes(Vec<Layer>);

impl Lanes {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Sets the node's stretch at this place in its list. `0..0` is none.
    #[inline]
    pub fn set(&mut self, node: usize, place: usize, stretch: &Range<u32>) {
        if place == self.0.len() {
            self.0.push(Layer { starts: Default::default(), ends: Default::default() });
        }
        let (layer, vector, lane) = (&mut self.0[place], node % WORD / LANES, node % LANES);
        layer.starts[vector].as_mut_array()[lane] = stretch.start as i16;
        layer.ends[vector].as_mut_array()[lane] = stretch.end as i16;
    }

    /// Those of the nodes in `among` that are promised for a slot in `first..=last`, and the first end of those stretches.
    #[inline(always)]
    pub fn promised(&self, first: i16, last: i16, among: u64) -> (u64, i16) {
        let lowest = among.trailing_zeros() as usize % WORD / LANES;
        match () {
            _ if self.0.is_empty() => (0, NEVER),
            _ if among >> (lowest * LANES) >> LANES == 0 => self.promised_in::<1>(lowest, first, last, among),
            _ => self.promised_in::<{ WORD / LANES }>(0, first, last, among),
        }
    }

    /// A small cluster or partition has nodes in only one vector.
    #[inline(always)]
    fn promised_in<const VECTORS: usize>(&self, lowest: usize, first: i16, last: i16, among: u64) -> (u64, i16) {
        const BITS: i16x16 =
            i16x16::from_array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, i16::MIN]);
        // In a lane, `top - end` is positive only if the stretch ends after `first`, and larger the sooner it ends.
        let top = i32::from(NEVER) + i32::from(first) + 1;
        let (too_late, tops) = (i16x16::splat(last + 1), i16x16::splat(top as i16));
        let mut nearness = [i16x16::ZERO; VECTORS];
        for layer in &self.0 {
            for (vector, nearest) in (lowest..).zip(&mut nearness) {
                *nearest = nearest.max((tops - layer.ends[vector]) & too_late.simd_gt(layer.starts[vector]));
            }
        }
        let mut promised = 0;
        for (vector, nearest) in (lowest..).zip(&nearness) {
            promised |= u64::from(nearest.simd_gt(i16x16::ZERO).to_bitmask()) << (vector * LANES);
        }
        if promised & !among != 0 {
            for (vector, nearest) in (lowest..).zip(&mut nearness) {
                *nearest &= (i16x16::splat((among >> (vector * LANES)) as i16) & BITS).simd_eq(BITS);
            }
        }
        let nearest = nearness.into_iter().fold(i16x16::ZERO, i16x16::max).reduce_max();
        (promised & among, (top - i32::from(nearest)).min(NEVER.into()) as i16)
    }
}
