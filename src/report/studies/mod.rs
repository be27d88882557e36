//! What every study ends in: the answer in sentences, the evidence, and what was assumed.

pub mod compare;
pub mod shares;
pub mod size;
pub mod sweep;
pub mod tune;

use std::io;

use askama::Template;

use super::grid::grid;
use super::layout::{Built, Page, Section};
use super::tables::Table;
use super::terminal::{hanging, paragraph, wrapped};
use super::units::{self, duration, signed_wait, time_unit, wait};
use super::{recorded, speeds};
use crate::analysis::{Estimate, Score, SpeedRow, Waits};
use crate::base::{Seconds, printable};
use crate::io::{Cell, Sheet};
use crate::model::{Population, Scenario, SchedulerKind, Workload};
use crate::scenario::Input;
use crate::study::bench::{Bench, FRESH, Scores};
use crate::study::runs::counted;
use crate::study::tune::Aim;

const FORMAT: u32 = 1;
const MOST_ROWS_ON_SCREEN: usize = 14;

#[derive(Default)]
pub struct Answer {
    title: &'static str,
    headline: Vec<String>,
    key_figures: Vec<(String, String)>,
    sections: Vec<Section>,
    /// How many of the first sections have their table shown in the terminal.
    on_screen: usize,
    pub findings: Vec<String>,
    assumptions: Vec<String>,
    /// The study's own part of `summary.json`.
    figures: serde_json::Value,
    /// Beside those that every study writes.
    pub files: Vec<(&'static str, String)>,
}

impl Answer {
    /// The sections that are only text. The terminal shows them too.
    fn texts(&self) -> impl Iterator<Item = &Section> {
        self.sections.iter().filter(|section| section.table.is_none() && !section.paragraphs.is_empty())
    }

    pub fn add_text(&mut self, title: &'static str, paragraphs: Vec<String>) {
        self.sections.extend(Section::of_text(title, paragraphs));
    }

    pub fn text(&self) -> String {
        let tables =
            self.sections.iter().take(self.on_screen).filter_map(|section| section.table.as_ref()).flat_map(|table| {
                let more = table
                    .rows
                    .len()
                    .checked_sub(MOST_ROWS_ON_SCREEN + 1)
                    .map(|more| format!("  and {} more, in the report", more + 1));
                let shown = Table {
                    header: table.header.clone(),
                    rows: table.rows.iter().take(MOST_ROWS_ON_SCREEN).cloned().collect(),
                };
                grid(shown, 40).into_iter().chain(more).chain([String::new()])
            });
        let texts = self.texts().flat_map(|section| {
            let paragraphs = section.paragraphs.iter().map(|paragraph| hanging("  ", "    ", paragraph));
            [section.title.to_owned()].into_iter().chain(paragraphs).chain([String::new()])
        });
        wrapped(
            [
                self.headline.clone(),
                vec![String::new()],
                tables.collect(),
                texts.collect(),
                self.findings.clone(),
                paragraph(self.assumptions.clone()),
            ]
            .concat(),
        )
    }

    pub fn json(&self, study: &str, name: &str, runs: usize) -> String {
        let mut all = serde_json::json!({ "format": FORMAT, "study": study, "name": name, "runs": runs });
        for (key, value) in self.figures.as_object().into_iter().flatten() {
            all[key] = value.clone();
        }
        all["recommendation"] = self.headline.join(" ").into();
        all["findings"] = self.texts().flat_map(|section| &section.paragraphs).chain(&self.findings).cloned().collect();
        all["assumptions"] = self.assumptions.clone().into();
        format!("{all:#}")
    }

    pub fn page(self, name: &str, warnings: Vec<String>) -> Built<String> {
        let Self { title, headline, key_figures, sections, findings: outcomes, assumptions, .. } = self;
        Ok(Page { name, subtitle: title.into(), headline, key_figures, outcomes, sections, assumptions, warnings }
            .render()?)
    }
}

/// A column's heading from users' text. A command makes few, once.
fn heading(text: &str) -> &'static str {
    printable(text).leak()
}

fn sentence_case(text: &str) -> String {
    text.chars().take(1).flat_map(char::to_uppercase).chain(text.chars().skip(1)).collect()
}

/// With its sign, or as a tie.
fn wait_change(change: Option<Estimate>) -> String {
    match change.filter(|estimate| estimate.is_clear() || (estimate.margin.is_none() && estimate.mean != 0.0)) {
        Some(estimate) if estimate.mean.abs() >= 1.0 => signed_wait(estimate),
        _ => "tie".into(),
    }
}

fn points_change(change: Option<Estimate>) -> String {
    let clear =
        change.filter(|estimate| (estimate.is_clear() || estimate.margin.is_none()) && estimate.mean.abs() >= 0.0005);
    clear.map_or("tie".into(), |estimate| {
        let ends =
            estimate.of_share().interval().map(|[low, high]| format!(" ({:+.1} to {:+.1})", low * 100.0, high * 100.0));
        format!("{:+.1} points{}", estimate.mean * 100.0, ends.unwrap_or_default())
    })
}

type Writer = fn(Option<Estimate>) -> String;

/// Its name, and how a figure of it is written.
fn aim_in_words(aim: Aim) -> (&'static str, Writer) {
    match aim {
        Aim::ShareError => ("the share error", units::percent),
        Aim::MeanWait => ("the mean wait", wait),
        Aim::P95Wait => ("the p95 wait", wait),
        Aim::LightWait => ("light users' p95 wait", wait),
        Aim::LargeWait => ("the largest jobs' p95 wait", wait),
    }
}

fn unit_for(seconds: impl Iterator<Item = f64>) -> (f64, &'static str) {
    time_unit(seconds.fold(0.0, f64::max))
}

fn method(input: &Input, runs: usize) -> Vec<String> {
    let period = counted(&input.scenario);
    method_with(input, runs, period.end - period.start)
}

fn method_with(input: &Input, runs: usize, length: Seconds) -> Vec<String> {
    let scenario = &input.scenario;
    let source = match &scenario.workload {
        Workload::Generate { source: Population::Recorded(_, how), .. } if how.shifts => {
            ", resampled from the trace's users"
        }
        Workload::Generate { source: Population::Recorded(..), .. } => {
            " of the trace, with submit times shifted a little at random"
        }
        _ => "",
    };
    let length = duration(length.0 as f64);
    let speeds = speeds::sentence(scenario, &SpeedRow::all(scenario));
    [format!(
        "We simulated {runs} runs of {length}{source}, and tested every option with the same jobs. A range in \
         brackets is a 95% interval."
    )]
    .into_iter()
    .chain(speeds)
    .collect()
}

/// A warning, if the twin's mean wait is far from that of the recorded jobs that its work was drawn from.
fn distance_from_record(scenario: &Scenario, scores: &Scores) -> Option<String> {
    let Workload::Generate { source: Population::Recorded(trace, how), .. } = &scenario.workload else { return None };
    let jobs = trace.jobs.iter().zip(trace.recording.as_ref().filter(|recording| recording.has_starts)?.jobs.iter());
    let waits = jobs
        .filter(|(job, _)| (how.source.start..=how.source.end).contains(&job.submit))
        .filter_map(|(_, recorded)| recorded.wait());
    let (recorded, simulated) = (Waits::of(waits).mean?, scores.mean(|score| score.wait_mean));
    let is_as_recorded = how.load == 1.0 && scenario.moved.is_none() && !scenario.makes_do;
    (is_as_recorded && !recorded::are_close(recorded, simulated)).then(|| {
        format!(
            "Take care: with today's settings, the mean wait is {} in the simulation, but {} in your history. Unless \
             a change of yours explains that, run gresim validate before you rely on this answer.",
            duration(simulated),
            duration(recorded)
        )
    })
}

const UNDONE: &str =
    "A job is undone if it never ran, failed because of its GPU, or reached its time limit with work left.";

fn no_effect(input: &Input) -> String {
    let policy = &input.scenario.site.policy;
    let is_unenforced = policy.scheduler == SchedulerKind::Slurm && !policy.enforce.limits;
    let hint = if is_unenforced { " A limit needs AccountingStorageEnforce=limits." } else { "" };
    format!("Every wait stays the same, so the change has no effect here.{hint}")
}

fn are_alike(one: &Scores, other: &Scores) -> bool {
    let figures =
        |score: &Score| [score.wait_mean, score.wait_p95, score.wait_mean_over_all_attempts, score.share_allocated];
    one.0.iter().zip(&other.0).all(|(one, other)| figures(one) == figures(other) && one.wait_mean > 60.0)
}

type Figure = (&'static str, fn(&Score) -> Option<f64>);

const FIGURES: [Figure; 11] = [
    ("wait_mean", |score| Some(score.wait_mean)),
    ("wait_p50", |score| Some(score.wait_p50)),
    ("wait_p95", |score| Some(score.wait_p95)),
    ("light_wait_p95", |score| Some(score.light_wait_p95)),
    ("jobs", |score| Some(score.jobs)),
    ("unable", |score| Some(score.unable)),
    ("timed_out", |score| Some(score.timed_out)),
    ("share_allocated", |score| Some(score.share_allocated)),
    ("cost_per_year", |score| score.cost),
    ("share_error", Score::share_error),
    ("least_kept", |score| score.kept.iter().copied().reduce(f64::min)),
];

/// A row for every run that the study used.
pub fn every_run(bench: &Bench, names: &[String], sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&[&["scenario", "settings", "run", "is_fresh"][..], &FIGURES.map(|(name, _)| name)].concat())?;
    for ((variant, run), score) in &bench.used {
        let settings = variant
            .settings
            .iter()
            .map(String::as_str)
            .chain(variant.after.as_ref().map(|_| "(from earlier usage)"))
            .collect::<Vec<_>>()
            .join("; ");
        let first_cells = [
            Cell::text(&names[variant.base]),
            Cell::text(&settings),
            Cell::number(run % FRESH),
            Cell::number(*run >= FRESH),
        ];
        sheet.row(&[&first_cells[..], &FIGURES.map(|(_, of)| Cell::Real(of(score)))].concat())?;
    }
    Ok(())
}
