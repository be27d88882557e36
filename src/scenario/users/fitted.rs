//! A fitted workload as a group of a scenario, and the scenario that `gresim fit` writes.

use super::group_requests::counts;
use crate::base::{ParseError, Parsed, Result, Seconds};
use crate::model::FittedModel;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, count, real};
use crate::workload::Fit;

const HEADING: &str = "# Written by gresim fit.";
/// The stand-in hardware is sized to be this full.
const ASSUMED_USE: f64 = 0.7;

/// A list whose length `fits`, and that is not all zeros.
fn figures(text: &str, fits: impl Fn(usize) -> bool, length: &str) -> Parsed<Vec<f64>> {
    let figures =
        values::list(text).map(|item| real(item, 0.0..=Seconds::LONGEST.0 as f64)).collect::<Parsed<Vec<_>>>()?;
    let wrong = || {
        ParseError::new(format!("it has {} figures, or only zeros", figures.len()), format!("give {length}, not all 0"))
    };
    if fits(figures.len()) && figures.iter().any(|&figure| figure > 0.0) { Ok(figures) } else { Err(wrong()) }
}

pub(super) fn read(group: &mut Fields) -> Result<FittedModel> {
    let no_model = group.table.problem("it has no `model`", "let gresim fit write the group");
    let mut fields = Fields::of(group.get("model").ok_or(no_model)?)?;
    let mut rising = |key, most| -> Result<Vec<(u32, f64)>> {
        let mut table = fields.get(key).map_or(Ok(Vec::new()), |setting| counts(setting, most))?;
        table.sort_by_key(|&(value, _)| value);
        Ok(table.into_iter().map(|(value, often)| (value.max(1), often)).collect())
    };
    let silences = rising("silent_hours", 1 << 24)?;
    let (batch_sizes, time_limits) = (rising("batch_sizes", 4_000_000)?, rising("time_limit_minutes", 1 << 24)?);
    let of_size = |setting: &Setting| {
        let quantiles = FittedModel::QUANTILES.len();
        let seconds = setting.parse(|text| figures(text, |length| length == quantiles, &quantiles.to_string()))?;
        Ok((count(&setting.key, 0..=100_000).map_err(|fault| setting.blame(fault))?, seconds))
    };
    let by_hour = fields.require("by_hour", "[1, ...]", |text| figures(text, |length| length == 24, "24"))?;
    let model = FittedModel {
        batches_by_day: fields
            .require("batches_by_day", "[10, ...]", |text| figures(text, |days| days % 7 == 0, "whole weeks"))?,
        by_hour: by_hour.iter().map(|weight| weight * 24.0 / by_hour.iter().sum::<f64>()).collect(),
        hour_spread: fields.parse("hour_spread", |text| real(text, 0.0..=3.0))?.unwrap_or(0.0),
        batch_sizes: if batch_sizes.is_empty() { vec![(1, 1.0)] } else { batch_sizes },
        batch_gap: fields.parse("batch_gap_seconds", |text| real(text, 0.0..=3600.0))?.unwrap_or(0.0),
        user_shares: fields.parse("user_shares", |text| figures(text, |_| true, "some"))?.unwrap_or(vec![1.0]),
        likeness: fields.parse("likeness", |text| real(text, 0.0..=0.99))?.unwrap_or(0.0),
        run_times: fields.section("run_time_seconds")?.iter().map(of_size).collect::<Result<_>>()?,
        time_limits,
        silences,
    };
    if model.run_times.is_empty() {
        return Err(fields.table.problem("it has no run_time_seconds", "let gresim fit write the group"));
    }
    fields.finish().map(|()| model)
}

fn list(figures: &[f64], decimals: i32) -> String {
    let scale = 10f64.powi(decimals);
    let items: Vec<_> = figures.iter().map(|figure| ((figure * scale).round() / scale).to_string()).collect();
    textwrap::fill(&format!("[{}]", items.join(", ")), textwrap::Options::new(100).subsequent_indent("    "))
}

fn table(counts: &[(u32, f64)]) -> String {
    format!("{{ {} }}", counts.iter().map(|(value, often)| format!("{value} = {often}")).collect::<Vec<_>>().join(", "))
}

/// A scenario that runs as it stands. `load` is the mean number of GPUs in use.
pub fn scenario(Fit { model, sizes, failures, slice_share }: &Fit, duration: Seconds, load: f64) -> String {
    let largest = sizes.last().map_or(1, |&(gpus, _)| gpus);
    let nodes = ((load / ASSUMED_USE / 8.0).ceil() as u32).max(largest.div_ceil(8)).clamp(1, 50_000);
    let run_times: Vec<_> =
        model.run_times.iter().map(|(gpus, seconds)| format!("{gpus} = {}", list(seconds, 0))).collect();
    let optional =
        |key, counts: &[_]| if counts.is_empty() { String::new() } else { format!("{key} = {}\n", table(counts)) };
    let (limits, silences) =
        (optional("time_limit_minutes", &model.time_limits), optional("silent_hours", &model.silences));
    format!(
        "{HEADING} It holds counts and quantiles of a trace, and no name. docs/workloads.md explains them.
format = 1
duration = \"{}d\"

[nodes.gpu]  # A stand-in that the work would fill to about {:.0}%. Put your own hardware in its place.
count = {nodes}
cores = 128
memory = \"1536G\"
cards = [{{ model = \"h200_nvl\", count = 8 }}]

[users.fitted]  # To move it to other GPUs, add a class here, and run_times_on at the top.
preset = \"fitted\"
count = {}
gpus = {}
slice_share = {slice_share:.3}
early_failures = {failures:.3}

[users.fitted.model]
batches_by_day = {}
by_hour = {}
hour_spread = {:.3}
batch_sizes = {}
batch_gap_seconds = {:.2}
user_shares = {}
likeness = {:.2}
{limits}{silences}
[users.fitted.model.run_time_seconds]  # Quantiles, for each number of GPUs.
{}
",
        (duration.0 as f64 / Seconds::DAY.0 as f64).round().max(1.0),
        ASSUMED_USE * 100.0,
        model.user_shares.len(),
        table(sizes),
        list(&model.batches_by_day, 2),
        list(&model.by_hour, 3),
        model.hour_spread,
        table(&model.batch_sizes),
        model.batch_gap,
        list(&model.user_shares, 0),
        model.likeness,
        run_times.join("\n"),
    )
}
