//! `gresim live run`.

use std::path::PathBuf;

use super::devices::Devices;
use crate::analysis::{Figures, LiveFigures};
use crate::base::{IdVec, Origin, Result, Seconds};
use crate::cli::inputs::{Work, default_folder, work_error};
use crate::cli::output::{complain, print};
use crate::cli::results::Writer;
use crate::engine::Options;
use crate::live::{Lines, Played, Rehearsal};
use crate::model::Run;
use crate::report::{Results, counted, duration};
use crate::sched::interface::Mode;
use crate::settings::values;
use crate::store::live_results;
use crate::study::runs::{self, Runs};

pub const EXAMPLES: &str = "Example:
  gresim live run tests/hardware/mixed.toml --devices 0 --shards 4 --speed-up 100

A scenario with no [nodes] runs on this machine's devices. A command sees CUDA_VISIBLE_DEVICES, GRESIM_JOB_ID,
GRESIM_JOB_NAME, GRESIM_USER, GRESIM_CLASS and GRESIM_RUN_SECONDS.";

const OWN_FILES: [&str; 3] = ["comparison.csv", "samples.csv", "output.log"];

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: Work,
    /// Compress time: this many seconds of the trace pass in each real one
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = |text: &str| values::for_flag(text, 1.0..=1e6))]
    speed_up: f64,
    /// The shell command for jobs whose class has none [default: the built-in load]
    #[arg(long, value_name = "TEXT")]
    command: Option<String>,
    /// Give each whole GPU this many shards, if the scenario has no nodes of its own
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100_000))]
    shards: u32,
    #[command(flatten)]
    devices: Devices,
    /// The run's folder [default: results/NAME-live]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Write no report.html, and do not work out what jobs waited on
    #[arg(long)]
    no_report: bool,
}

pub fn run(args: &Args) -> Result<String> {
    let machine = args.devices.survey()?;
    let input = args.work.load(Some(&Lines::of(&machine, &machine.usable()?, args.shards).scenario))?;
    let site = &input.scenario.site;
    if site.policy.preemption.time_slice.is_some()
        || site.cluster.nodes.iter().any(|node| node.delays.prolog > Seconds::ZERO)
    {
        let fix = "leave GANG out of PreemptMode, and prolog out of [[delay]]";
        return Err(input
            .written(&["PreemptMode"])
            .1
            .problem("a live run cannot suspend a job or hold up its work", fix));
    }
    let trace = runs::first_trace(&input.scenario).map_err(|error| work_error(&input, &error))?;
    let rehearsal = Rehearsal::new(site, &trace, &machine)?;
    let out = args.out.clone().unwrap_or_else(|| default_folder(&input, "-live"));
    let mut writer = Writer::open(&out, &input, !args.no_report, &OWN_FILES)?;
    writer.folder.try_out()?;
    let span = rehearsal.simulate(IdVec::default()).span;
    complain(&format!(
        "Playing {}, which should take {}. Ctrl-C stops them and keeps the results so far.",
        counted(trace.jobs.len() as u64, "job"),
        duration((span.end - span.start).0 as f64 / args.speed_up)
    ));
    let options = Options { mode: Mode { reasons: !args.no_report, ..Mode::default() }, ..Options::default() };
    let Played { live, record, log } = rehearsal.play(args.command.as_deref(), args.speed_up, options)?;

    let run = Run { site, trace: &trace, ledger: &live };
    writer.folder.add_table("comparison.csv", |sheet| live_results::comparison(run, &record, sheet))?;
    writer.folder.add_table("samples.csv", |sheet| live_results::samples(&record, sheet))?;
    writer.folder.add_copy("output.log", log)?;
    let (figures, agreement) = (vec![Figures::of(run, &live.span, !args.no_report)], LiveFigures::of(&live, &record));
    let runs = Runs { trace: trace.clone(), window: live.span.clone(), ledger: live, figures };
    let text =
        writer.finish(Results { live: Some(&agreement), ..Results::of(&input, &runs) }, args.work.common.json)?;
    match &record.stopped_because {
        Some(why) => {
            let fix = format!("run it again; {} has the results so far", out.display());
            print(&text).and(Err(Origin::named("the live run").problem(format!("it stopped early: {why}"), fix)))
        }
        None => Ok(text),
    }
}
