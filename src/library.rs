//! What a program needs in order to run simulations of its own.

use std::path::Path;

use crate::analysis::{self, RecordedFigures};
use crate::base::{InputError, JobId, Origin, printable};
use crate::cli::work_error;
use crate::engine;
use crate::model::{self, Outcome};
use crate::report::{Results, summary_json};
use crate::scenario::{Input, Sources, load};
use crate::sched::custom::Scheduler;
use crate::sched::interface::Mode;
use crate::store::results::partition_of;
use crate::study::runs;

/// What is wrong with an input. It is displayed with its file, line, cause and fix.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(InputError);

/// A cluster, its policy and its work.
pub struct Scenario(Input);

impl Scenario {
    /// Reads a scenario file. Each of `settings` is a `KEY=VALUE`, as `--set` takes it.
    pub fn load(path: impl AsRef<Path>, settings: &[&str]) -> Result<Self, Error> {
        let overrides = settings.iter().map(|&text| (text.into(), Origin::named(&printable(text)))).collect();
        load(&Sources { scenario: Some(path.as_ref()), overrides, ..Sources::default() }).map(Self).map_err(Error)
    }

    /// How many runs the scenario asks for: 1 for a trace, or else its `runs`.
    pub fn runs(&self) -> u32 {
        self.0.scenario.runs()
    }

    /// What the command line would warn of, each with its file, line, cause and fix.
    pub fn warnings(&self) -> Vec<String> {
        self.0.notes.warnings.iter().map(InputError::to_string).collect()
    }
}

/// Which run to make, and how.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Counted from 0. One number gives the same jobs and failures under every scheduler.
    pub run: u32,
    /// As `--reference`: Slurm's passes in their plainest form, with the same result.
    pub reference: bool,
}

/// What happened in one run.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Ledger {
    /// In order of submission.
    pub jobs: Vec<Job>,
    /// Of the period that counts, which leaves out any warm-up.
    pub figures: Figures,
}

/// A job and its last attempt, as in `jobs.csv`. Times are seconds on the trace's clock.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Job {
    /// As the trace has it, or else the job's number.
    pub id: String,
    /// `--job-name`.
    pub name: String,
    /// Who submitted it.
    pub user: String,
    /// The account that it was charged to.
    pub account: String,
    /// Where it ran, or else the partitions that it asked for.
    pub partition: String,
    /// How it ended, if it did.
    pub outcome: Outcome,
    /// Slurm's reason for a job that was refused or never started.
    pub reason: Option<String>,
    /// When it was submitted.
    pub submit: i64,
    /// When no hold, dependency or begin time kept it back any longer.
    pub eligible: Option<i64>,
    /// `None` if it never started.
    pub start: Option<i64>,
    /// `None` if it never started.
    pub end: Option<i64>,
    /// The names of its nodes.
    pub nodes: Vec<String>,
    /// The CPUs that it held.
    pub cpus: u64,
    /// The GPUs and MIG instances that it held or shared.
    pub gpus: u32,
    /// What it was billed for each second.
    pub billing: f64,
    /// How often it started.
    pub attempts: u32,
}

/// The main figures of `summary.json`. Each is `None` if there was nothing to measure.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Figures {
    /// Seconds from becoming eligible to starting.
    pub wait_mean: Option<f64>,
    /// The median wait.
    pub wait_p50: Option<f64>,
    /// The wait that 95% of jobs stayed within.
    pub wait_p95: Option<f64>,
    /// The longest wait.
    pub wait_max: Option<f64>,
    /// As `docs/metrics.md` defines it.
    pub mean_bounded_slowdown: Option<f64>,
    /// The part of the GPUs' time for which jobs held them, from 0 to 1.
    pub gpu_utilisation: Option<f64>,
    /// The same for CPUs.
    pub cpu_utilisation: Option<f64>,
}

/// Makes one run under the scenario's own scheduler. It writes no file.
pub fn run(scenario: &Scenario, options: Options) -> Result<Ledger, Error> {
    run_once(&scenario.0, options, None)
}

/// Makes one run with `scheduler` in the place of Slurm's main pass and backfill.
pub fn run_with(scenario: &Scenario, options: Options, scheduler: &mut impl Scheduler) -> Result<Ledger, Error> {
    if scenario.0.scenario.site.kueue.is_some() {
        let origin = scenario.0.written(&["kueue"]).1;
        return Err(Error(
            origin.problem("a scheduler of your own takes Slurm's place, not Kueue's", "use a scenario without Kueue"),
        ));
    }
    run_once(&scenario.0, options, Some(scheduler))
}

fn run_once(input: &Input, options: Options, scheduler: Option<&mut dyn Scheduler>) -> Result<Ledger, Error> {
    let mode = Mode { reference: options.reference, ..Mode::default() };
    let options = engine::Options { run: options.run, mode, ..engine::Options::default() };
    let (trace, ledger, period) =
        runs::simulate_with(&input.scenario, options, scheduler).map_err(|error| Error(work_error(input, &error)))?;
    let run = model::Run { site: &input.scenario.site, trace: &trace, ledger: &ledger };
    let analysis::Figures { wait_seconds, mean_bounded_slowdown, hardware, .. } =
        analysis::Figures::of(run, &period, false);
    let figures = Figures {
        wait_mean: wait_seconds.mean,
        wait_p50: wait_seconds.p50,
        wait_p95: wait_seconds.p95,
        wait_max: wait_seconds.max,
        mean_bounded_slowdown,
        gpu_utilisation: hardware.card_share_allocated,
        cpu_utilisation: hardware.cpu_share_allocated,
    };
    Ok(Ledger { jobs: ledger.jobs.ids().map(|id| job_of(run, id)).collect(), figures })
}

fn job_of(run: model::Run, id: JobId) -> Job {
    let model::Run { site, trace, ledger } = run;
    let (fate, attempt) = (&ledger.jobs[id], ledger.last_attempt(id));
    let holdings = attempt.map_or(&[][..], |attempt| ledger.holdings_of(attempt));
    Job {
        id: trace.id_of(id).into(),
        name: trace.name_of(id).into(),
        user: trace.users[trace.jobs[id].ask.user].clone(),
        account: run.account_of(id).into(),
        partition: partition_of(run, id).into(),
        outcome: fate.outcome,
        reason: fate.reason.filter(|_| attempt.is_none()).map(|reason| reason.to_string()),
        submit: trace.jobs[id].submit.0,
        eligible: ledger.eligible(id).map(|time| time.0),
        start: attempt.map(|attempt| attempt.start.0),
        end: attempt.map(|attempt| attempt.end.0),
        nodes: holdings.iter().map(|held| site.cluster.nodes[held.node].name.clone()).collect(),
        cpus: holdings.iter().map(|held| u64::from(held.cpus)).sum(),
        gpus: holdings.iter().map(|held| held.devices.len()).sum(),
        billing: attempt.map_or(0.0, |attempt| attempt.billing),
        attempts: fate.attempts,
    }
}

/// Runs a scenario file, and gives the JSON that `gresim run --no-report --json` would print. It writes no file.
///
/// Each of `settings` is a `KEY=VALUE`, as `--set` takes it. `docs/outputs.md` describes the result.
pub fn simulate(scenario: impl AsRef<Path>, settings: &[&str]) -> Result<String, Error> {
    let Scenario(input) = Scenario::load(&scenario, settings)?;
    let runs = runs::run(&input.scenario, engine::Options::default(), &|| ())
        .map_err(|error| Error(work_error(&input, &error)))?;
    let results = Results::of(&input, &runs);
    let recorded = RecordedFigures::of(&input.scenario, results.first_run());
    summary_json(Results { recorded: recorded.as_ref(), ..results })
        .map_err(|error| Error(Origin::file(scenario.as_ref()).problem(format!("the summary failed: {error}"), "")))
}
