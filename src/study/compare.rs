//! Options beside a baseline, on the same seeds, with more runs for as long as a difference of interest could be hiding.

use super::bench::{Bench, Scores};
use super::tune::Aim;
use super::variant::Variant;
use crate::analysis::Estimate;
use crate::base::Result;

/// The chance of claiming a difference where there is none is 5%: this at each early look, and this at the last.
const EARLY_CHANCE: f64 = 0.002;
const FINAL_CHANCE: f64 = 0.04;
/// A tie is called once the interval is narrower than this share of the baseline's figure.
const PRECISION: f64 = 0.1;
/// A scheduler's own passes move starts by this many seconds.
const TRIFLE: f64 = 2.0;
const TRIFLE_OF_SHARE_ERROR: f64 = 0.002;
const MOST_DOUBLINGS: u32 = 4;

pub struct Contender {
    pub label: String,
    /// Each `KEY=VALUE` by which it differs from the first scenario.
    pub settings: Vec<String>,
    pub scores: Scores,
    /// From the baseline, in the aim. `None` for a tie, and for the baseline itself.
    pub change: Option<Estimate>,
}

/// The first is the baseline. With `is_fixed`, each gets exactly `runs`.
pub fn compare(
    bench: &mut Bench,
    options: &[(String, Variant)],
    aim: Aim,
    runs: u32,
    is_fixed: bool,
) -> Result<Vec<Contender>> {
    let (others, mut all) = ((options.len() - 1).max(1) as f64, Vec::<Contender>::new());
    let trifle = if aim == Aim::ShareError { TRIFLE_OF_SHARE_ERROR } else { TRIFLE };
    let mut open: Vec<_> = (1..options.len()).collect();
    all.extend(options.iter().map(|(label, variant)| Contender {
        settings: variant.settings.clone(),
        label: label.clone(),
        scores: Scores::default(),
        change: None,
    }));
    for doubling in 0..=MOST_DOUBLINGS {
        let places: Vec<_> = [0].into_iter().chain(open.iter().copied()).collect();
        let variants: Vec<_> = places.iter().map(|&place| options[place].1.clone()).collect();
        for (place, scores) in places.into_iter().zip(bench.measure(&variants, 0..runs << doubling)?) {
            all[place].scores = scores;
        }
        let enough = (all[0].scores.mean(|score| aim.of(score).unwrap_or(0.0)) * PRECISION).max(trifle);
        open.retain(|&place| {
            let change =
                |chance: f64| all[place].scores.change_from(&all[0].scores, chance / others, |score| aim.of(score));
            let is_last = is_fixed
                || doubling == MOST_DOUBLINGS
                || change(0.05).and_then(|estimate| estimate.margin).is_some_and(|margin| margin <= enough);
            let is_clear =
                change(if is_last { FINAL_CHANCE } else { EARLY_CHANCE }).is_some_and(|estimate| estimate.is_clear());
            all[place].change = change(0.05 * others).filter(|estimate| is_clear && estimate.mean.abs() > trifle);
            !is_last && !is_clear
        });
        if open.is_empty() {
            break;
        }
    }
    Ok(all)
}
