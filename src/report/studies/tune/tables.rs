//! The tables and the chart of a tuning.

use super::sentences::labels;
use crate::analysis::lints::{Bill, typical_bills};
use crate::analysis::{Estimate, Score};
use crate::base::{Seconds, printable};
use crate::model::Lever;
use crate::report::charts;
use crate::report::layout::{Built, Section};
use crate::report::plots::{self, Point};
use crate::report::studies::compare::by_account;
use crate::report::studies::{points_change, unit_for, wait_change};
use crate::report::tables::{Table, account_label};
use crate::report::units::{amount, duration, exactly, percent, rounded, share, wait};
use crate::study::bench::Scores;
use crate::study::tune::Tuning;

/// A heavy user is one who has used this many times their share.
pub(super) const HEAVY: f64 = 4.0;

fn days_to_recover(half_life: Seconds) -> Option<f64> {
    (half_life > Seconds::ZERO).then(|| half_life.hours() / 24.0 * HEAVY.log2())
}

pub(super) fn before_and_after(Tuning { present, proposed, chosen, .. }: &Tuning) -> Table {
    let row = |name: &str,
               of: fn(&Score) -> Option<f64>,
               write: fn(Option<Estimate>) -> String,
               change: fn(Option<Estimate>) -> String| {
        let after = [write(proposed.estimate(of)), change(proposed.change_from(present, 0.05, of))]
            .into_iter()
            .filter(|_| !chosen.is_empty());
        [name.into(), write(present.estimate(of))].into_iter().chain(after).collect()
    };
    let rows = vec![
        row("Share error", Score::share_error, percent, points_change),
        row("Light users, p95 wait", |score| Some(score.light_wait_p95), wait, wait_change),
        row("All users, mean wait", |score| Some(score.wait_mean), wait, wait_change),
        row("All users, p95 wait", |score| Some(score.wait_p95), wait, wait_change),
        row("Largest jobs, p95 wait", |score| Some(score.large_wait_p95()), wait, wait_change),
    ];
    Table { header: ["", "Today", "Proposed", "Change"][..if chosen.is_empty() { 2 } else { 4 }].into(), rows }
}

pub(super) fn half_life_table(tuning: &Tuning) -> Table {
    let row = |(life, scores): &(Seconds, Option<Scores>)| {
        let errors = [0, 1].map(|horizon| {
            scores.as_ref().map_or("history too short".into(), |scores| {
                percent(scores.estimate(|score| Some(score.fairness.error?[horizon])))
            })
        });
        [duration(life.0 as f64)]
            .into_iter()
            .chain(errors)
            .chain([days_to_recover(*life).map_or("never".into(), |days| format!("{days:.0}"))])
            .collect()
    };
    Table {
        header: vec!["Half-life", "Share error over 7 days", "Over 30 days", "Days to forget heavy use"],
        rows: tuning.half_lives.iter().map(row).collect(),
    }
}

pub(super) fn front(tuning: &Tuning) -> Built<Section> {
    let place = |scores: &Scores| {
        (scores.mean(|score| score.share_error().unwrap_or(0.0)) * 100.0, scores.mean(|score| score.light_wait_p95))
    };
    let all: Vec<_> = tuning.tried.iter().map(|(_, scores)| place(scores)).collect();
    let is_on_front = |position: &(f64, f64)| {
        !all.iter().any(|other| other.0 <= position.0 && other.1 <= position.1 && other != position)
    };
    let (scale, unit) = unit_for(all.iter().map(|position| position.1));
    let name = |levers: &[Lever]| {
        if levers.is_empty() {
            "today"
        } else if levers == tuning.chosen {
            "proposed"
        } else {
            ""
        }
    };
    let point = |((levers, _), position): (&(Vec<Lever>, Scores), &(f64, f64))| Point {
        at: (position.0, position.1 / scale),
        kind: usize::from(!is_on_front(position)),
        label: name(levers).into(),
    };
    let chart = plots::points(
        &tuning.tried.iter().zip(&all).map(point).collect::<Vec<_>>(),
        ["share error (%)", &format!("light users' p95 wait ({unit})")],
    )?;
    let row = |((levers, _), position): (&(Vec<Lever>, Scores), &(f64, f64))| {
        vec![
            if levers.is_empty() { "today".into() } else { labels(levers) },
            share(position.0 / 100.0),
            duration(position.1),
            if is_on_front(position) { "yes" } else { "" }.into(),
        ]
    };
    Ok(Section {
        legend: charts::legend(&["among the best", "beaten on both axes"]),
        table: Some(Table {
            header: vec!["Settings", "Share error", "Light users, p95 wait", "Among the best"],
            rows: tuning.tried.iter().zip(&all).map(row).collect(),
        }),
        ..Section::of_chart(
            "The trade-off",
            "Each point is one set of settings that we tried, measured during the search, so the figures differ from \
             those of the final check. Lower is better on both axes."
                .into(),
            chart,
        )
    })
}

pub(super) fn accounts_table(Tuning { present, proposed, .. }: &Tuning) -> Table {
    let row = |(name, [before, after, change]): (String, [Option<Estimate>; 3])| {
        let both = |of: &dyn Fn(&Score) -> Option<f64>| {
            [present, proposed].map(|scores| share(scores.mean(|score| of(score).unwrap_or(0.0)))).join(" → ")
        };
        vec![
            account_label(&name),
            both(&|score| Some(score.accounts.get(&name)?.share_of_billing)),
            both(&|score| Some(score.fairness.parties.get(&name)?[0])),
            both(&|score| Some(score.fairness.parties.get(&name)?[1])),
            [before, after].map(|p95| wait(rounded(p95))).join(" → "),
            wait_change(change),
        ]
    };
    Table {
        header: vec!["Account", "Billed", "Received", "Fair share", "p95 wait", "Change in p95"],
        rows: by_account(present, proposed).into_iter().map(row).collect(),
    }
}

/// Those that change.
pub(super) fn bills(tuning: &Tuning) -> Table {
    let [before, after] = [&tuning.input, &tuning.proposed_input].map(|input| typical_bills(&input.scenario.site));
    let changed = before.into_iter().zip(after).filter(|(old, new)| old.billing != new.billing);
    let row = |(old, new): (Bill, Bill)| {
        vec![
            printable(&old.partition),
            printable(&old.request),
            amount(exactly(old.billing)),
            amount(exactly(new.billing)),
        ]
    };
    Table { header: vec!["Partition", "A request for", "Today", "Proposed"], rows: changed.map(row).collect() }
}

pub(super) fn first_weeks([present, proposed]: &[Scores; 2]) -> Table {
    let row = |week: usize| {
        let error = |score: &Score| *score.fairness.error_by_week.get(week)?;
        let before = Some(present.estimate(error)?);
        Some(vec![
            format!("Week {}", week + 1),
            percent(before),
            percent(proposed.estimate(error)),
            points_change(proposed.change_from(present, 0.05, error)),
        ])
    };
    Table { header: vec!["Share error in", "Today", "Proposed", "Change"], rows: (0..4).filter_map(row).collect() }
}
