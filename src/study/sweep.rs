//! Every combination of some settings' values.

use super::bench::{Bench, FRESH, Scores};
use super::variant::Variant;
use crate::analysis::{Estimate, Score};
use crate::base::{ParseError, Parsed, Result};

pub const MOST_POINTS: usize = 10_000;
/// That many of the points that tie with the best get more runs.
const MOST_FINALISTS: usize = 6;

pub struct Axis {
    pub key: String,
    pub values: Vec<String>,
}

pub struct Sweep {
    pub axes: Vec<Axis>,
    /// The last axis changes fastest.
    pub points: Vec<(Vec<String>, Scores)>,
    /// By mean wait, among those that leave no more work undone than any other.
    pub best: usize,
    pub ties: Vec<usize>,
    /// On fresh seeds: the best point's mean wait.
    pub confirmed: Option<Estimate>,
}

/// `2..8`, `0.5..2:0.5` or `7-0..28-0:7`. Anything else is one value.
fn values_of(text: &str) -> Parsed<Vec<String>> {
    let split = |text: &'_ str| {
        let (digits, unit) =
            text.split_at(text.find(|letter: char| !letter.is_ascii_digit() && letter != '.').unwrap_or(text.len()));
        Some((digits.parse::<f64>().ok()?, unit.to_owned()))
    };
    let Some(((first, unit), (last, rest))) = text.split_once("..").and_then(|(from, to)| split(from).zip(split(to)))
    else {
        return Ok(vec![text.into()]);
    };
    let step = rest
        .strip_prefix(&unit)
        .and_then(|step| if step.is_empty() { Some(1.0) } else { Some(split(step.strip_prefix(':')?)?.0) });
    let steps = step.map(|step| (last - first) / step + 1e-9).filter(|steps| (0.0..MOST_POINTS as f64).contains(steps));
    let wrong = || {
        ParseError::not_a(
            "a range",
            text,
            format!("write FROM..TO or FROM..TO:STEP, rising, in one unit, with at most {MOST_POINTS} values"),
        )
    };
    let (step, steps) = step.zip(steps).ok_or_else(wrong)?;
    Ok((0..=steps as u32)
        .map(|place| format!("{}{unit}", ((first + step * f64::from(place)) * 1e9).round() / 1e9))
        .collect())
}

/// From each `KEY=VALUE`. The values of one key add up.
pub fn axes(assignments: &[String]) -> Parsed<Vec<Axis>> {
    let mut axes = Vec::<Axis>::new();
    for (key, text) in assignments.iter().filter_map(|assignment| assignment.split_once('=')) {
        let place = axes.iter().position(|axis| axis.key.eq_ignore_ascii_case(key)).unwrap_or(axes.len());
        axes.extend((place == axes.len()).then(|| Axis { key: key.into(), values: Vec::new() }));
        axes[place].values.extend(values_of(text)?);
    }
    match axes.iter().fold(1_usize, |points, axis| points.saturating_mul(axis.values.len())) {
        ..=MOST_POINTS => Ok(axes),
        _ => Err(ParseError::new(format!("there are more than {MOST_POINTS} combinations"), "take larger steps")),
    }
}

/// Each with its values, and the settings that they make.
pub fn combinations(axes: &[Axis]) -> Vec<(Vec<String>, Variant)> {
    axes.iter().fold(vec![Default::default()], |points, axis| {
        let extended = |(values, variant): &(Vec<String>, Variant), value: &String| {
            ([&values[..], std::slice::from_ref(value)].concat(), variant.with([format!("{}={value}", axis.key)]))
        };
        points.iter().flat_map(|point| axis.values.iter().map(move |value| extended(point, value))).collect()
    })
}

pub fn sweep(bench: &mut Bench, axes: Vec<Axis>, runs: u32) -> Result<Sweep> {
    let (values, variants): (Vec<_>, Vec<_>) = combinations(&axes).into_iter().unzip();
    let scores = bench.measure(&variants, 0..runs)?;
    // A point that leaves a hundredth more of the jobs undone cannot win.
    let undone = |place: usize| scores[place].mean(|score| score.undone() / score.jobs.max(1.0));
    let least = (0..scores.len()).map(undone).fold(1.0, f64::min);
    let mut ranked: Vec<_> = (0..scores.len()).filter(|&place| undone(place) <= least + 0.01).collect();
    let (wait, mean) =
        (|score: &Score| Some(score.wait_mean), |of_point: &Scores| of_point.mean(|score| score.wait_mean));
    let is_tie =
        |one: &Scores, other: &Scores| one.change_from(other, 0.05, wait).is_none_or(|change| !change.is_clear());
    ranked.sort_by(|&a, &b| mean(&scores[a]).total_cmp(&mean(&scores[b])));
    let leader = ranked[0];
    ranked.retain(|&place| is_tie(&scores[place], &scores[leader]));
    let (finalists, untested) = ranked.split_at(ranked.len().min(MOST_FINALISTS));
    let again: Vec<_> = finalists.iter().map(|&place| variants[place].clone()).collect();
    let fresh = bench.measure(&again, FRESH..FRESH + runs * 2)?;
    let winner = (0..fresh.len()).min_by(|&a, &b| mean(&fresh[a]).total_cmp(&mean(&fresh[b]))).unwrap_or(0);
    let still_tied = (0..fresh.len()).filter(|&place| place != winner && is_tie(&fresh[place], &fresh[winner]));
    Ok(Sweep {
        best: finalists[winner],
        ties: still_tied.map(|place| finalists[place]).chain(untested.iter().copied()).collect(),
        confirmed: fresh[winner].estimate(wait),
        points: values.into_iter().zip(scores).collect(),
        axes,
    })
}
