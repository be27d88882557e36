//! A sweep as curves, a heat map and `sweep.csv`.

use std::io;

use super::{Answer, FIGURES, UNDONE, are_alike, heading, method, no_effect, unit_for};
use crate::analysis::{Estimate, Score};
use crate::base::printable;
use crate::io::{Cell, Sheet};
use crate::report::layout::{Built, Section};
use crate::report::tables::Table;
use crate::report::units::{amount, percent, rounded, some_of, wait};
use crate::report::{charts, plots};
use crate::scenario::Input;
use crate::study::bench::Scores;
use crate::study::sweep::Sweep;

const MOST_ROWS: usize = 500;

/// Each figure's mean over the seeds, and then the margin of each.
pub fn points(sweep: &Sweep, sheet: &mut dyn Sheet) -> io::Result<()> {
    let margins = FIGURES.map(|(name, _)| format!("{name}_margin"));
    let keys = sweep.axes.iter().map(|axis| axis.key.as_str());
    sheet.header(
        &keys.chain(FIGURES.map(|(name, _)| name)).chain(margins.iter().map(String::as_str)).collect::<Vec<_>>(),
    )?;
    for (values, scores) in &sweep.points {
        let figures = FIGURES.map(|(_, of)| scores.estimate(of));
        let numbers = figures
            .map(|figure| figure.map(|estimate| estimate.mean))
            .into_iter()
            .chain(figures.map(|figure| figure?.margin));
        sheet.row(&values.iter().map(Cell::text).chain(numbers.map(Cell::Real)).collect::<Vec<_>>())?;
    }
    Ok(())
}

pub fn answer(input: &Input, sweep: &Sweep, runs: usize) -> Built<Answer> {
    let label = |place: usize| {
        sweep
            .axes
            .iter()
            .zip(&sweep.points[place].0)
            .map(|(axis, value)| format!("{}={value}", axis.key))
            .collect::<Vec<_>>()
            .join(", ")
    };
    let mut headline = vec![format!(
        "The mean wait is shortest with {}. In a second set of runs, it was {}.",
        label(sweep.best),
        wait(rounded(sweep.confirmed))
    )];
    match sweep.ties.len() {
        0 => {}
        ties if ties + 1 == sweep.points.len() => {
            headline = vec![format!(
                "All {} combinations tie in mean wait, at about {}.",
                ties + 1,
                wait(rounded(sweep.confirmed))
            )]
        }
        _ => headline.push(format!(
            "It ties with {}.",
            some_of(sweep.ties.iter().map(|&place| format!("({})", label(place))), 3)
        )),
    }
    let (best, all) = (&sweep.points[sweep.best].1, || sweep.points.iter().map(|(_, scores)| scores));
    headline.extend(
        (sweep.points.len() > 1 && all().all(|point_scores| are_alike(point_scores, best))).then(|| no_effect(input)),
    );
    let only_seems_better = |point_scores: &Scores| {
        point_scores.mean(|score| score.wait_mean) < best.mean(|score| score.wait_mean)
            && point_scores.mean(Score::undone)
                > best.mean(Score::undone) + 0.01 * point_scores.mean(|score| score.jobs)
    };
    headline.extend(
        all()
            .any(only_seems_better)
            .then(|| "Some combinations have shorter waits, but they leave more jobs undone.".into()),
    );
    let waits = |scores: &Scores| {
        [scores.estimate(|score| Some(score.wait_mean)), scores.estimate(|score| Some(score.wait_p95))]
    };
    let row = |(values, scores): &(Vec<String>, Scores)| {
        let others = [
            amount(scores.estimate(|score| Some(score.undone()))),
            percent(scores.estimate(|score| Some(score.share_allocated))),
        ];
        values.iter().map(|value| printable(value)).chain(waits(scores).map(wait)).chain(others).collect()
    };
    let header = sweep
        .axes
        .iter()
        .map(|axis| heading(&axis.key))
        .chain(["Mean wait", "p95 wait", "Undone jobs", "Utilisation"])
        .collect();
    let table = Table { header, rows: sweep.points.iter().take(MOST_ROWS).map(row).collect() };
    let mut sections: Vec<_> =
        Section::of_table("Every combination", "sweep.csv has them all, with more figures.".into(), table)
            .into_iter()
            .collect();
    // For each combination of values of these axes: seed by seed, the mean over all other axes.
    let over_the_rest = |kept: &[usize]| -> Vec<_> {
        let mut groups = std::collections::BTreeMap::<Vec<usize>, Vec<&Scores>>::new();
        for (place, (_, scores)) in sweep.points.iter().enumerate() {
            let stride = |axis: usize| sweep.axes[axis + 1..].iter().map(|later| later.values.len()).product::<usize>();
            groups
                .entry(kept.iter().map(|&axis| place / stride(axis) % sweep.axes[axis].values.len()).collect())
                .or_default()
                .push(scores);
        }
        let estimate = |group: &[&Scores], of: fn(&Score) -> f64| {
            Estimate::of(
                (0..group[0].0.len())
                    .map(|seed| Some(group.iter().map(|scores| of(&scores.0[seed])).sum::<f64>() / group.len() as f64)),
            )
        };
        groups
            .values()
            .map(|group| [estimate(group, |score| score.wait_mean), estimate(group, |score| score.wait_p95)])
            .collect()
    };
    let (mut curves, varied) =
        (Vec::new(), (0..sweep.axes.len()).filter(|&axis| sweep.axes[axis].values.len() > 1).collect::<Vec<_>>());
    for &place in &varied {
        let (axis, along) = (&sweep.axes[place], over_the_rest(&[place]));
        let (scale, unit) = unit_for(along.iter().flatten().flatten().map(|estimate| estimate.mean));
        let series = [0, 1].map(|figure| along.iter().map(|estimates| estimates[figure]).collect());
        curves.push((
            String::new(),
            plots::curves(&axis.values, &series, scale, [&printable(&axis.key), &format!("wait ({unit})")])?,
        ));
    }
    let note = if varied.len() > 1 {
        "Each curve follows one setting, and is a mean over the values of the others."
    } else {
        ""
    }
    .into();
    sections.extend((!curves.is_empty()).then(|| Section {
        title: "Curves",
        note,
        legend: charts::legend(&["mean", "95th percentile"]),
        charts: curves,
        ..Section::default()
    }));
    if let [rows, columns, ..] = varied[..] {
        let (rows, columns, plane) = (&sweep.axes[rows], &sweep.axes[columns], over_the_rest(&[rows, columns]));
        let means = || plane.iter().map(|[mean, _]| mean.map_or(0.0, |estimate| estimate.mean));
        let (scale, unit) = unit_for(means());
        let map = plots::heat_map(
            &rows.values,
            &columns.values,
            &means().map(|mean| mean / scale).collect::<Vec<_>>(),
            [&printable(&columns.key), &printable(&rows.key)],
        )?;
        sections.push(Section::of_chart("Heat map", format!("The mean wait, in {unit}."), map));
    }
    let figures = serde_json::json!({
        "points": sweep.points.len(), "best": label(sweep.best), "wait_mean": sweep.confirmed,
        "ties": sweep.ties.iter().map(|&place| label(place)).collect::<Vec<_>>(),
    });
    Ok(Answer {
        title: "A sweep",
        key_figures: vec![
            (wait(rounded(sweep.confirmed)), "mean wait with the best combination".into()),
            (sweep.points.len().to_string(), "combinations tried".into()),
            (sweep.ties.len().to_string(), "of the others tie with the best".into()),
        ],
        headline,
        sections,
        on_screen: 1,
        assumptions: [vec![UNDONE.into()], method(input, runs)].concat(),
        figures,
        ..Answer::default()
    })
}
