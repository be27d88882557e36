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
    /// From each end to [`NEVER`], so that zero stands for no stretch.
    rests: [i16x16; WORD / LANES],
}

/// For the nodes of one word of a set.
#[derive(Clone, Default)]
pub struct Lanes(Vec<Layer>);

impl Lanes {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Sets the node's stretch at this place in its list. An empty one is none.
    #[inline]
    pub fn set(&mut self, node: usize, place: usize, stretch: &Range<u32>) {
        if place == self.0.len() {
            self.0.push(Layer { starts: Default::default(), rests: Default::default() });
        }
        let (layer, vector, lane) = (&mut self.0[place], node % WORD / LANES, node % LANES);
        layer.starts[vector].as_mut_array()[lane] = stretch.start as i16;
        layer.rests[vector].as_mut_array()[lane] = if stretch.is_empty() { 0 } else { NEVER - stretch.end as i16 };
    }

    /// Those of the nodes in `among` that are promised for a slot in `first..=last`, and the first end of those stretches.
    #[inline]
    pub fn promised(&self, first: i16, last: i16, among: u64) -> (u64, i16) {
        match () {
            _ if self.0.is_empty() => (0, NEVER),
            _ if among >> LANES == 0 => self.promised_in::<1>(first, last, among),
            _ => self.promised_in::<{ WORD / LANES }>(first, last, among),
        }
    }

    /// A small cluster or partition has nodes only in the first vector.
    #[inline(always)]
    fn promised_in<const VECTORS: usize>(&self, first: i16, last: i16, among: u64) -> (u64, i16) {
        const BITS: i16x16 =
            i16x16::from_array([1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384, i16::MIN]);
        let (too_late, over) = (i16x16::splat(last + 1), i16x16::splat(NEVER - first));
        let mut longest_rests = [i16x16::ZERO; VECTORS];
        for layer in &self.0 {
            for ((longest, &start), &rest) in longest_rests.iter_mut().zip(&layer.starts).zip(&layer.rests) {
                *longest = longest.max(rest & too_late.simd_gt(start) & over.simd_gt(rest));
            }
        }
        let (mut promised, mut longest) = (0, i16x16::ZERO);
        for (vector, rests) in longest_rests.into_iter().enumerate() {
            let is_among = (i16x16::splat((among >> (vector * LANES)) as i16) & BITS).simd_eq(BITS);
            promised |= u64::from(rests.simd_gt(i16x16::ZERO).to_bitmask()) << (vector * LANES);
            longest = longest.max(rests & is_among);
        }
        (promised & among, NEVER - longest.reduce_max())
    }
}
