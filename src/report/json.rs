//! `summary.json`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Results, findings, promises};
use crate::analysis::{Estimate, Figures, LiveFigures, RecordedFigures, SpeedRow};
use crate::formats::RowCounts;
use crate::model::{Promise, SchedulerKind};
use crate::study::layouts::LayoutTrial;

const FORMAT: u32 = 1;

#[derive(Serialize)]
struct Summary<'a> {
    format: u32,
    name: &'a str,
    policy: &'a str,
    slurm_version: String,
    seed: u64,
    /// Those of the first run, so that they agree with `jobs.csv`.
    #[serde(flatten)]
    figures: &'a Figures,
    runs: usize,
    over_runs: BTreeMap<&'static str, Option<Estimate>>,
    promises: Vec<serde_json::Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    layouts: Option<&'a LayoutTrial>,
    #[serde(skip_serializing_if = "Option::is_none")]
    recorded: Option<&'a RecordedFigures<'a>>,
    speeds: Vec<SpeedRow<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    live: Option<&'a LiveFigures<'a>>,
    trace_rows: Option<&'a RowCounts>,
    warnings: Vec<String>,
}

pub(super) fn promise_json(promise: &Promise, kept: Option<Estimate>) -> serde_json::Value {
    serde_json::json!({ "to": promise.to, "promised": promise.kept, "kept": kept.map(Estimate::of_share) })
}

pub fn summary_json(results @ Results { input, runs, live, layouts, recorded }: Results) -> serde_json::Result<String> {
    let policy = &input.scenario.site.policy;
    serde_json::to_string_pretty(&Summary {
        format: FORMAT,
        name: &input.scenario.name,
        policy: SchedulerKind::NAMED[policy.scheduler as usize].0,
        slurm_version: policy.version.to_string(),
        seed: input.scenario.seed,
        figures: runs.first(),
        runs: runs.figures.len(),
        over_runs: BTreeMap::from([
            ("wait_mean", runs.estimate(|figures| figures.wait_seconds.mean)),
            ("wait_p50", runs.estimate(|figures| figures.wait_seconds.p50)),
            ("wait_p95", runs.estimate(|figures| figures.wait_seconds.p95)),
            (
                "card_share_allocated",
                runs.estimate(|figures| figures.hardware.card_share_allocated).map(Estimate::of_share),
            ),
        ]),
        promises: promises::kept(results)
            .into_iter()
            .map(|(promise, kept)| promise_json(promise, Some(kept)))
            .collect(),
        layouts,
        recorded,
        speeds: SpeedRow::all(&input.scenario),
        live,
        trace_rows: input.rows.as_ref(),
        warnings: findings::warnings(input),
    })
}
