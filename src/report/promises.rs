//! Promises to users in words, and how a run kept them.

use super::Results;
use super::tables::Table;
use super::units::{duration, percent, rounded, share, some_of};
use crate::analysis::{Estimate, GroupFigures, Kept};
use crate::base::printable;
use crate::model::{Promise, PromiseKind};

/// A group of which this share of jobs cannot run is named.
pub const MANY_UNABLE: f64 = 0.05;

pub fn possessive(name: &str) -> String {
    printable(name) + if name.ends_with('s') { "'" } else { "'s" }
}

/// `llm's jobs start within 4 h`, to follow a share and `of`.
pub fn what_is_promised(promise: &Promise) -> String {
    let whose = if promise.to == Promise::EVERYONE { "the".into() } else { possessive(&promise.to) };
    let what = match promise.kind {
        PromiseKind::Start => "jobs start",
        PromiseKind::AllStart => "classes have every student seated",
        PromiseKind::Result => "jobs are done",
    };
    format!("{whose} {what} within {}", duration(promise.within.0 as f64))
}

pub fn to_whom(promise: &Promise) -> String {
    if promise.to == Promise::EVERYONE { "all users".into() } else { printable(&promise.to) }
}

/// With enough digits to show that a broken promise is broken.
pub fn kept_text(promise: &Promise, kept: f64) -> String {
    if kept < promise.kept && share(kept) == share(promise.kept) {
        format!("{:.1}%", (kept * 1000.0).floor() / 10.0)
    } else {
        share(kept)
    }
}

/// Each promise with the share of it that was kept, over all runs. A run that does not test it counts as keeping it.
pub fn kept<'a>(Results { input, runs, .. }: Results<'a>) -> Vec<(&'a Promise, Estimate)> {
    let over_runs = |(place, promise)| {
        let kept =
            runs.estimate(|figures| figures.promised.kept.get(place).map(|kept: &Kept| kept.share.unwrap_or(1.0)))?;
        Some((promise, kept.of_share()))
    };
    input.scenario.promises.iter().enumerate().filter_map(over_runs).collect()
}

fn is_broken((promise, kept): &(&Promise, Estimate)) -> bool {
    !promise.is_kept_by(kept.mean) && !promise.ties_with(kept.mean, kept.margin)
}

/// `None` if nothing is promised.
pub fn all_hold(results: Results) -> Option<bool> {
    Some(kept(results)).filter(|all| !all.is_empty()).map(|all| !all.iter().any(is_broken))
}

pub fn verdict(results: Results) -> Option<String> {
    let all = kept(results);
    let (promise, worst) = all.iter().min_by(|a, b| (a.1.mean - a.0.kept).total_cmp(&(b.1.mean - b.0.kept)))?;
    let opening = match all.iter().filter(|pair| is_broken(pair)).count() {
        0 if !promise.is_kept_by(worst.mean) => "No promise is clearly broken, but one is too close to call".into(),
        0 => "Every promise is kept. The closest to breaking".into(),
        1 => "One promise is broken".into(),
        broken => format!("{broken} promises are broken. The worst"),
    };
    Some(format!(
        "{opening}: {} of {} ({} promised).",
        kept_text(promise, worst.mean),
        what_is_promised(promise),
        share(promise.kept)
    ))
}

pub fn table<'a>(kept: impl IntoIterator<Item = (&'a Promise, Estimate)>) -> Table {
    let row = |(promise, kept): (&Promise, Estimate)| {
        let verdict = match () {
            _ if promise.is_kept_by(kept.mean) => "kept",
            _ if promise.ties_with(kept.mean, kept.margin) => "too close to call",
            _ => "broken",
        };
        vec![what_is_promised(promise), share(promise.kept), percent(Some(kept)), verdict.into()]
    };
    Table { header: vec!["Promise", "Promised", "Achieved", "Verdict"], rows: kept.into_iter().map(row).collect() }
}

/// Their waits are those of the few jobs that ran, and so may look short.
pub fn groups_left_out(Results { runs, .. }: Results) -> Option<String> {
    let unable = |(place, group): (usize, &GroupFigures)| {
        let part = runs
            .estimate(|figures| Some(figures.groups[place].unable as f64 / figures.groups[place].jobs.max(1) as f64));
        part.filter(|part| part.mean >= MANY_UNABLE)
            .map(|part| format!("{} of {} jobs", percent(rounded(Some(part))), possessive(&group.group)))
    };
    let parts: Vec<_> = runs.first().groups.iter().enumerate().filter_map(unable).collect();
    (!parts.is_empty()).then(|| {
        format!("Some work cannot run at all: {}. The waits below leave those jobs out.", some_of(parts.into_iter(), 4))
    })
}
