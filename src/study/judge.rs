//! Whether a variant keeps its promises, with as few runs as that takes, and up to what demand.

use super::bench::{Bench, Scores, Variant};
use crate::formats::{Loaded, quoted};
use crate::model::Promise;

/// Demand is tried at these multiples: 2 to the power of -3 to 3, in eighths.
pub const DEMAND_STEPS: i32 = 24;

pub struct Judge<'a> {
    pub promises: &'a [Promise],
    /// That a close case gets.
    pub runs: u32,
    /// What the scenario itself multiplies demand by.
    pub demand: f64,
}

pub fn demand_at(step: i32) -> f64 {
    (libm::exp2(f64::from(step) / 8.0) * 100.0).round() / 100.0
}

impl Judge<'_> {
    /// A promise that no job has put to the test would be kept by anything.
    pub fn require_tested(&self, bench: &Bench, scores: &Scores) -> Loaded<()> {
        let untested = |place: &usize| !scores.0.is_empty() && scores.0.iter().all(|own| own.untested.contains(place));
        match (0..self.promises.len()).find(untested) {
            Some(place) => Err(bench.bases[0].origin("promise").problem(
                format!("no job puts the promise to {} to the test", quoted(&self.promises[place].to)),
                "lengthen the duration, check their count and terms, or remove the promise",
            )),
            None => Ok(()),
        }
    }

    /// By how much the promises are missed, in all. Zero if they are kept.
    pub fn shortfall(&self, scores: &Scores) -> f64 {
        let short =
            |(place, promise): (usize, &Promise)| (promise.kept - 1e-9 - scores.mean(|own| own.kept[place])).max(0.0);
        self.promises.iter().enumerate().map(short).sum()
    }

    /// `None` while more runs could change it.
    pub fn verdict(&self, scores: &Scores) -> Option<bool> {
        let mut is_safe = true;
        for (place, promise) in self.promises.iter().enumerate() {
            let kept = scores.estimate(|own| Some(own.kept[place]))?;
            // Misses come in clumps, so a few runs that show none prove little.
            let least = (1.0 - promise.kept).max(0.01) * 2.0 / scores.0.len() as f64;
            let margin = kept.margin.unwrap_or(0.3);
            if kept.mean + margin.max(least) < promise.kept {
                return Some(false);
            }
            is_safe &= kept.mean - margin.max(least) >= promise.kept - 1e-9;
        }
        is_safe.then_some(true)
    }

    /// Runs it until the verdict is clear, or else goes by the means.
    pub fn race(&self, bench: &mut Bench, variant: &Variant, first: u32, most: u32) -> Loaded<(bool, Scores)> {
        let mut runs = most.min(2);
        loop {
            let scores = bench.measure_one(variant, first..first + runs)?;
            if let Some(verdict) = self.verdict(&scores).or((runs == most).then(|| self.shortfall(&scores) == 0.0)) {
                return Ok((verdict, scores));
            }
            runs = (runs * 2).min(most);
        }
    }

    pub fn at_demand(&self, variant: &Variant, multiple: f64) -> Variant {
        variant.with((multiple != 1.0).then(|| format!("demand={}", (self.demand * multiple).clamp(0.001, 100.0))))
    }

    pub fn holds_at(&self, bench: &mut Bench, variant: &Variant, multiple: f64) -> Loaded<bool> {
        Ok(self.race(bench, &self.at_demand(variant, multiple), 0, self.runs)?.0)
    }

    /// The last step of demand at which it holds, by bisection from the expected demand. `None` if there is none.
    pub fn headroom(&self, bench: &mut Bench, variant: &Variant, holds_now: bool) -> Loaded<Option<i32>> {
        let (mut holds, mut fails) = if holds_now { (0, DEMAND_STEPS + 1) } else { (-DEMAND_STEPS - 1, 0) };
        while fails - holds > 1 {
            // High demand is slow to simulate, so it is approached from below.
            let step = ((holds + fails) / 2).min(holds + 8).clamp(holds + 1, fails - 1);
            *if self.holds_at(bench, variant, demand_at(step))? { &mut holds } else { &mut fails } = step;
        }
        Ok(Some(holds).filter(|&step| step >= -DEMAND_STEPS))
    }
}
