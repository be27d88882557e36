//! Whether a variant keeps its promises, with as few runs as that takes, and up to what demand.

use super::bench::{Bench, Scores};
use super::variant::Variant;
use crate::base::{Result, quoted};
use crate::model::Promise;

/// Demand is tried at these multiples: 2 to the power of -3 to 3, in eighths.
pub const DEMAND_STEPS: i32 = 24;
/// One bad term can halve what a run keeps. So a promise must be missed by this much in one run, or over two, to need no more.
const FAR_OFF: [f64; 2] = [0.75, 0.5];

#[derive(Clone, Copy)]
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
    /// The places of the promises that no job has put to the test. Anything would keep them.
    pub fn untested(&self, scores: &Scores) -> Vec<usize> {
        let is_untested = |&place: &usize| scores.0.iter().all(|score| score.promises[place].share.is_none());
        (0..self.promises.len()).filter(is_untested).collect()
    }

    pub fn refuse_untested(&self, bench: &Bench, place: Option<&usize>) -> Result<()> {
        let Some(&place) = place else { return Ok(()) };
        Err(bench.bases[0].origin("promise").problem(
            format!("there is no job to which the promise to {} applies", quoted(&self.promises[place].to)),
            "lengthen the duration, check their count and terms, or remove the promise",
        ))
    }

    fn shortfalls(&self, scores: &Scores) -> impl Iterator<Item = f64> {
        self.promises
            .iter()
            .enumerate()
            .map(|(place, promise)| promise.shortfall(scores.mean(|score| score.kept[place])))
    }

    /// By how much the promises are missed, in all. Zero if they are kept.
    pub fn shortfall(&self, scores: &Scores) -> f64 {
        self.shortfalls(scores).sum()
    }

    /// Whether each promise is kept, or too close to call.
    pub fn keeps_or_ties(&self, scores: &Scores) -> bool {
        self.promises.iter().enumerate().all(|(place, promise)| {
            let kept = scores.estimate(|score| Some(score.kept[place]));
            kept.is_some_and(|kept| promise.is_kept_by(kept.mean) || promise.ties_with(kept.mean, kept.margin))
        })
    }

    /// How far the closest promise is from being kept or broken, and the margin of that.
    pub fn distance(&self, scores: &Scores) -> (f64, f64) {
        let spare =
            |(place, promise): (usize, &Promise)| scores.estimate(|score| Some(score.kept[place] - promise.kept));
        let closest = self.promises.iter().enumerate().filter_map(spare).min_by(|a, b| a.mean.total_cmp(&b.mean));
        closest.map_or((f64::INFINITY, 0.0), |spare| (spare.mean.abs(), spare.margin.unwrap_or(f64::INFINITY)))
    }

    /// `None` while more runs could change it.
    pub fn verdict(&self, scores: &Scores) -> Option<bool> {
        let runs = scores.0.len() as f64;
        if FAR_OFF
            .get(scores.0.len().wrapping_sub(1))
            .is_some_and(|&far| self.shortfalls(scores).any(|shortfall| shortfall > far))
        {
            return Some(false);
        }
        let mut is_safe = true;
        for (place, promise) in self.promises.iter().enumerate() {
            let kept = scores.estimate(|score| Some(score.kept[place]))?;
            // Misses come in clumps, so a few runs that show none prove little.
            let margin = kept.margin?.max((1.0 - promise.kept).max(0.01) * 2.0 / runs);
            if kept.mean + margin < promise.kept && runs >= f64::from(self.runs.min(3)) {
                return Some(false);
            }
            is_safe &= promise.is_kept_by(kept.mean - margin.min(1.0 - promise.kept));
        }
        is_safe.then_some(true)
    }

    /// Doubles the runs, from `least`, until the verdict is clear or there are `most`. Judge the result by its means.
    pub fn race(&self, bench: &mut Bench, variant: &Variant, least: u32, most: u32) -> Result<Scores> {
        let mut runs = least.min(most);
        loop {
            let scores = bench.measure_one(variant, 0..runs)?;
            if runs == most || self.verdict(&scores).is_some() {
                return Ok(scores);
            }
            runs = (runs * 2).min(if runs < self.runs { self.runs } else { most });
        }
    }

    pub fn at_demand(&self, variant: &Variant, multiple: f64) -> Variant {
        let demand = ((self.demand * multiple).clamp(0.001, 100.0) * 1e6).round() / 1e6;
        variant.with((multiple != 1.0).then(|| format!("demand={demand}")))
    }

    pub fn holds(&self, bench: &mut Bench, variant: &Variant) -> Result<bool> {
        Ok(self.shortfall(&self.race(bench, variant, 2, self.runs)?) == 0.0)
    }

    /// The last step of demand at which it holds. `None` if there is none.
    pub fn headroom(&self, bench: &mut Bench, variant: &Variant, holds_now: bool) -> Result<Option<i32>> {
        last_step_that(holds_now, |step| self.holds(bench, &self.at_demand(variant, demand_at(step))))
    }
}

/// By bisection from the expected demand, for a test that fails from some step on.
pub fn last_step_that(holds_now: bool, mut test: impl FnMut(i32) -> Result<bool>) -> Result<Option<i32>> {
    let (mut holds, mut fails) = if holds_now { (0, DEMAND_STEPS + 1) } else { (-DEMAND_STEPS - 1, 0) };
    while fails - holds > 1 {
        // High demand is slow to simulate, so it is approached from below.
        let step = ((holds + fails) / 2).min(if holds_now { holds + 8 } else { 0 }).clamp(holds + 1, fails - 1);
        *if test(step)? { &mut holds } else { &mut fails } = step;
    }
    Ok(Some(holds).filter(|&step| step >= -DEMAND_STEPS))
}
