//! **Lanes.** Backfill asks again and again which nodes are promised at some time, and its next question is nearly
//! always about a time close to the last. So each node's stretch at the last time asked about is kept in flat arrays,
//! which the compiler compares several nodes at a time, and only nodes whose stretch has changed are looked up.

use std::ops::Range;

pub const WIDTH: usize = 32;
/// Times here are seconds from the plan's start. A plan is at most 30 days long.
pub const NEVER: i32 = i32::MAX;

const BITS: [u32; WIDTH] = {
    let (mut bits, mut lane) = ([0; WIDTH], 0);
    while lane < WIDTH {
        bits[lane] = 1 << lane;
        lane += 1;
    }
    bits
};

#[derive(Clone)]
#[repr(align(64))]
pub struct Lanes {
    start: [i32; WIDTH],
    end: [i32; WIDTH],
    /// The end of the stretch before. The stretch is the right one from then until its own end.
    valid_from: [i32; WIDTH],
}

fn all_if(condition: bool) -> u32 {
    u32::from(condition).wrapping_neg()
}

impl Lanes {
    pub const UNPLANNED: Self = Self { start: [NEVER; WIDTH], end: [NEVER; WIDTH], valid_from: [0; WIDTH] };

    pub fn set(&mut self, lane: usize, valid_from: i32, stretch: Range<i32>) {
        (self.valid_from[lane], self.start[lane], self.end[lane]) = (valid_from, stretch.start, stretch.end);
    }

    /// As bits, the lanes whose stretch is not the first that ends after `time`.
    #[inline(never)]
    pub fn outdated(&self, time: i32) -> u32 {
        let lane = |lane: usize| BITS[lane] & (all_if(self.end[lane] <= time) | all_if(self.valid_from[lane] > time));
        (0..WIDTH).map(lane).fold(0, |bits, bit| bits | bit)
    }

    /// Those of the lanes in `among` whose stretch begins by `until`, and the first end of those stretches.
    #[inline(never)]
    pub fn promised_by(&self, until: i32, among: u32) -> (u32, i32) {
        let (mut promised, mut first_end) = (0, NEVER);
        #[expect(clippy::needless_range_loop, reason = "several arrays go by lane, and this form vectorises")]
        for lane in 0..WIDTH {
            let bit = BITS[lane] & among & all_if(self.start[lane] <= until);
            promised |= bit;
            first_end = first_end.min(self.end[lane] | (all_if(bit == 0) >> 1) as i32);
        }
        (promised, first_end)
    }
}

/// As bits, the lanes whose value is at most `most`.
#[inline(never)]
pub fn at_most(values: &[i32; WIDTH], most: i32) -> u32 {
    (0..WIDTH).map(|lane| BITS[lane] & all_if(values[lane] <= most)).fold(0, |bits, bit| bits | bit)
}

/// The least value of the lanes in `among`. No value may be negative.
#[inline(never)]
pub fn least(values: &[i32; WIDTH], among: u32) -> i32 {
    (0..WIDTH).map(|lane| values[lane] | (all_if(BITS[lane] & among == 0) >> 1) as i32).fold(NEVER, i32::min)
}
