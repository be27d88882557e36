//! `gresim run`.

use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

use super::inputs::{Work, default_folder, work_error};
use super::output::complain;
use super::results::Writer;
use crate::base::{Origin, Result, SimTime};
use crate::engine::Options;
use crate::model::Workload;
use crate::report::Results;
use crate::scenario::{Input, Sources};
use crate::sched::Shortcut;
use crate::sched::interface::Mode;
use crate::store::results;
use crate::study::runs::{self, Runs};
use crate::study::{self};

pub const EXAMPLES: &str = "Examples:
  gresim run scenarios/lab.toml
  gresim run scenarios/lab.toml --set PriorityDecayHalfLife=14-0 --set nodes.small.count=2
  gresim run --slurm traces/site --trace traces/site/sacct.txt
  gresim run --kueue traces/kueue
  gresim run --trace traces/small.swf --policy easy";

/// A run shorter than this shows no progress bar.
const QUIET_START: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: Work,
    /// The folder for the results [default: results/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many runs to make of generated work, each with its own seed [default: the scenario's runs, or 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    runs: Option<u32>,
    /// Write no report.html, and do not work out what jobs waited on
    #[arg(long)]
    no_report: bool,
    /// Also write jobs.parquet
    #[arg(long)]
    parquet: bool,
    /// Write what sshare and sprio would print at these times on the trace's clock, to shares.csv and priorities.csv
    #[arg(long, value_name = "SECONDS", value_delimiter = ',', value_parser = clap::value_parser!(i64).range(0..1 << 33))]
    priorities_at: Vec<i64>,
    /// Run every scheduler pass in the plainest way. Slower, with the same result
    #[arg(long)]
    reference: bool,
    /// Leave out these shortcuts, to measure what they gain
    #[arg(long, hide = true, value_name = "NAME", value_delimiter = ',', value_parser = Shortcut::named)]
    without: Vec<Shortcut>,
    /// Print to standard error how often each shortcut was taken
    #[arg(long, hide = true)]
    count_shortcuts: bool,
}

pub fn run(args: &Args) -> Result<String> {
    let overrides = args.runs.iter().map(|runs| (format!("runs={runs}"), Origin::named("--runs"))).collect();
    let input = args.work.load_over(Sources { overrides, ..Sources::default() })?;
    let out = args.out.clone().unwrap_or_else(|| default_folder(&input, ""));
    let mut writer = Writer::open(&out, &input, !args.no_report, &[])?;
    let runs = simulate(args, &input)?;
    for (name, count) in runs.ledger.shortcuts_taken.iter().filter(|_| args.count_shortcuts) {
        complain(&format!("shortcut {name} {count}"));
    }
    let try_layouts = || study::layouts::try_all(&args.work.base()?);
    let layouts = input.written(&["try_layouts"]).0.map(|_| try_layouts()).transpose()?.flatten();
    let results = Results { layouts: layouts.as_ref(), ..Results::of(&input, &runs) };
    let run = results.first_run();
    if args.parquet {
        writer.folder.add_table("jobs.parquet", |sheet| results::jobs(run, sheet))?;
    }
    if !args.priorities_at.is_empty() {
        writer.folder.add_table("shares.csv", |sheet| results::shares(run, sheet))?;
        writer.folder.add_table("priorities.csv", |sheet| results::priorities(run, sheet))?;
    }
    writer.finish(results, args.work.common.json)
}

fn simulate(args: &Args, input: &Input) -> Result<Runs> {
    let (length, unit) = match &input.scenario.workload {
        Workload::Replay(trace) => (trace.jobs.len() as u64, "jobs"),
        Workload::Generate { runs, .. } => (u64::from(*runs), "runs"),
    };
    let style = ProgressStyle::with_template("{bar:40} {human_pos} of {human_len} {msg}, {eta} left")
        .unwrap_or(ProgressStyle::default_bar());
    let bar = ProgressBar::hidden().with_style(style).with_message(unit);
    bar.set_length(length);
    let advance = |position: u64| {
        if bar.is_hidden() && bar.elapsed() > QUIET_START {
            bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        }
        bar.set_position(position);
    };
    let mut snapshots_at: Vec<_> = args.priorities_at.iter().map(|&time| SimTime(time)).collect();
    snapshots_at.sort();
    let jobs_submitted = |jobs: usize| advance(jobs as u64);
    let options = Options {
        mode: Mode {
            reference: args.reference,
            without: args.without.iter().copied().collect(),
            reasons: !args.no_report,
            watch: None,
        },
        snapshots_at: &snapshots_at,
        progress: matches!(input.scenario.workload, Workload::Replay(_)).then_some(&jobs_submitted),
        ..Options::default()
    };
    let runs = runs::run(&input.scenario, options, &|| advance(bar.position() + 1));
    bar.finish_and_clear();
    runs.map_err(|error| work_error(input, &error))
}
