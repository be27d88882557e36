//! `gresim run`.

use std::path::PathBuf;
use std::time::Duration;

use clap::ArgGroup;
use indicatif::{ProgressBar, ProgressStyle};

use super::inputs::{Common, default_folder, too_many_jobs};
use crate::engine::Options;
use crate::formats::{self, Input, Loaded, Manifest, Origin, RunFolder, Sources, results};
use crate::model::{Run, SchedulerKind, SimTime, Workload};
use crate::report::{self, Results};
use crate::sched::Mode;
use crate::study::{self, Runs};

pub const EXAMPLES: &str = "Examples:
  gresim run scenarios/lab.toml
  gresim run scenarios/lab.toml --set PriorityDecayHalfLife=14-0 --set nodes.small.count=2
  gresim run --slurm traces/site --trace traces/site/sacct.txt
  gresim run --trace traces/small.swf --policy easy";

/// A run shorter than this shows no progress bar.
const QUIET_START: Duration = Duration::from_millis(400);

#[derive(clap::Args)]
#[command(group(ArgGroup::new("work").required(true).multiple(true).args(["scenario", "trace"])))]
pub struct Args {
    /// A scenario file
    scenario: Option<PathBuf>,
    /// A folder with slurm.conf and, if the site has them, gres.conf, cgroup.conf, accounts.cfg and qos.txt
    #[arg(long, value_name = "DIR")]
    slurm: Option<PathBuf>,
    /// Jobs to replay: sacct output, SWF, a job list, or gresim's own CSV or Parquet. It may be gzipped
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The scheduler [default: slurm, or easy for an SWF log alone]
    #[arg(long, ignore_case = true, value_parser = SchedulerKind::NAMED.map(|(name, _)| name))]
    policy: Option<String>,
    /// The release to behave as, from 22.05 to 26.05 [default: that of the folder's config.txt, or 26.05]
    #[arg(long, value_name = "YY.MM", value_parser = release)]
    slurm_version: Option<String>,
    /// The run's folder [default: results/NAME]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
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
    #[command(flatten)]
    common: Common,
}

fn release(text: &str) -> Result<String, String> {
    formats::slurm_version(text).map(|_| text.into()).map_err(|fault| fault.fix)
}

pub fn run(args: &Args) -> Loaded<String> {
    let sources = Sources {
        scenario: args.scenario.as_deref(),
        slurm: args.slurm.as_deref(),
        trace: args.trace.as_deref(),
        overrides: Vec::new(),
    };
    let input =
        args.common.load(sources, &[("policy", args.policy.clone()), ("slurm_version", args.slurm_version.clone())])?;
    let out = args.out.clone().unwrap_or_else(|| default_folder(&input));
    let page = (!args.no_report).then_some("report.html");
    let mut folder = RunFolder::open(
        &out,
        &["jobs.csv", "summary.json", "scenario.toml"].into_iter().chain(page).collect::<Vec<_>>(),
    )?;
    let runs = simulate(args, &input)?;

    let (run, results) = (
        Run { site: &input.scenario.site, trace: &runs.trace, ledger: &runs.ledger },
        Results { input: &input, runs: &runs },
    );
    let unwritten = |error: &dyn std::fmt::Display| {
        Origin::file(&out).problem(format!("the report failed: {error}"), "try --no-report")
    };
    let json = report::summary_json(results).map_err(|error| unwritten(&error))?;
    folder.add_text("summary.json", &format!("{json}\n"))?;
    folder.add_text("scenario.toml", &input.resolved)?;
    folder.add_table("jobs.csv", |sheet| results::jobs(run, sheet))?;
    if args.parquet {
        folder.add_table("jobs.parquet", |sheet| results::jobs(run, sheet))?;
    }
    if !runs.trace.steps.is_empty() {
        folder.add_table("steps.csv", |sheet| results::steps(run, sheet))?;
    }
    if !args.priorities_at.is_empty() {
        folder.add_table("shares.csv", |sheet| results::shares(run, sheet))?;
        folder.add_table("priorities.csv", |sheet| results::priorities(run, sheet))?;
    }
    if let Some(name) = page {
        folder.add_text(name, &report::page(results).map_err(|error| unwritten(&error))?)?;
    }
    folder.commit(Manifest::new(input.scenario.seed, &input.notes.files))?;
    let to_open = out.join(page.unwrap_or("jobs.csv"));
    Ok(if args.common.json { json } else { format!("{}\nOpen {}", report::summary(results), to_open.display()) })
}

fn simulate(args: &Args, input: &Input) -> Loaded<Runs> {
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
        mode: Mode { reference: args.reference, reasons: !args.no_report },
        snapshots_at: &snapshots_at,
        progress: matches!(input.scenario.workload, Workload::Replay(_)).then_some(&jobs_submitted),
    };
    let runs = study::run(&input.scenario, options, &|| advance(bar.position() + 1));
    bar.finish_and_clear();
    runs.map_err(|error| too_many_jobs(input, &error))
}
