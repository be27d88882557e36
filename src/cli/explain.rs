//! `gresim explain`.

use std::path::PathBuf;

use super::inputs::use_threads;
use crate::base::{JobId, Origin, Result};
use crate::model::Run;
use crate::report::explain::Explanation;
use crate::report::forecast::Answer;
use crate::report::pending_story::PendingStory;
use crate::report::stored_story::StoredStory;
use crate::scenario::{ForecastFrom, Sources};
use crate::store::{EarlierRun, StoredJob};
use crate::study::forecast::{self, Forecaster};
use crate::study::{explain, runs};

pub const EXAMPLES: &str = "Example:
  gresim run --slurm traces/site --out results/site
  gresim explain results/site 8";

#[derive(clap::Args)]
pub struct Args {
    /// The folder of an earlier run
    run_dir: PathBuf,
    /// A job's id or name, as in jobs.csv
    job: String,
    /// How many threads to use [default: all]. It never changes a result
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn explain(args: &Args) -> Result<String> {
    use_threads(args.threads);
    let run = EarlierRun::open(&args.run_dir)?;
    let found = run.find(&args.job);
    let has_started =
        found.as_ref().is_ok_and(|&job| run.jobs[job].start.is_some() && run.jobs[job].outcome != "cancelled");
    if let Some(story) = (!has_started).then(|| of_pending_job(&run, &args.job, args.json)).flatten() {
        return Ok(story);
    }
    let job = found?;
    from_repeated_run(&run, job, args.json).or_else(|why_not_repeated| {
        let story = StoredStory { run: &run, job, delays: run.delays_of(job)?, dates: run.dates(), why_not_repeated };
        Ok(if args.json { story.json() } else { story.text() })
    })
}

/// The whole story, with remedies, or why the run cannot be repeated.
fn from_repeated_run(run: &EarlierRun, job: JobId, as_json: bool) -> Result<String, String> {
    const DIFFERS: &str = "a simulation now gives another schedule. The run was live, or another release made it, or \
        its files were edited";
    let input = run.input(Sources::default())?;
    let (site, trace) = (&input.scenario.site, runs::first_trace(&input.scenario).map_err(|_| DIFFERS)?);
    if trace.jobs.len() != run.jobs.len() {
        return Err(DIFFERS.into());
    }
    let ledger = explain::watch(site, &trace, job);
    let fares_the_same = |(job, stored): (JobId, &StoredJob)| {
        let times = ledger.last_attempt(job).map(|attempt| (attempt.start, attempt.end));
        times == stored.start.zip(stored.end) && ledger.jobs[job].outcome.name() == stored.outcome
    };
    if !run.jobs.entries().all(fares_the_same) {
        return Err(DIFFERS.into());
    }
    let has_groups = |name: &str| {
        input.written(&["partition", name, "AllowGroups"]).0.is_some_and(|groups| !groups.eq_ignore_ascii_case("ALL"))
    };
    let closed: Vec<_> = site.partitions.ids().filter(|&id| has_groups(&site.partitions[id].name)).collect();
    let story = explain::story(site, &trace, job, ledger, &closed);
    let explanation =
        Explanation { input: &input, run: Run { site, trace: &trace, ledger: &story.ledger }, job, story: &story };
    Ok(if as_json { explanation.json() } else { explanation.text() })
}

/// For a job that was still waiting where the record ends: its story so far, and its forecast.
fn of_pending_job(run: &EarlierRun, wanted: &str, as_json: bool) -> Option<String> {
    let input = run.input(Sources { forecast: Some(ForecastFrom::Now), ..Sources::default() }).ok()?;
    input.scenario.recording()?;
    let history = forecast::history(&input, None).ok()?;
    let waiting = || history.jobs.ids().filter(|&job| history.jobs[job].is_waiting());
    let by_name = || waiting().filter(|&job| history.trace.name_of(job) == wanted).collect::<Vec<_>>().try_into().ok();
    let job =
        waiting().find(|&job| history.trace.id_of(job) == wanted).or_else(|| by_name().map(|[job]: [_; 1]| job))?;
    let forecast = Forecaster::new(&input, &history).of_job(job);
    let answer = Answer { input: &input, history: &history, forecast: &forecast, submitted: None };

    // A replay leaves out the jobs that never started, unless it is told otherwise.
    let overrides = vec![("replay_unstarted=true".into(), Origin::named("explain"))];
    let replayed = run.input(Sources { overrides, ..Sources::default() }).ok()?;
    let (site, trace) = (&replayed.scenario.site, runs::first_trace(&replayed.scenario).ok()?);
    let is_it = |&other: &JobId| {
        trace.id_of(other) == history.trace.id_of(job)
            && replayed.scenario.recording().is_some_and(|record| record.jobs[other].is_pending())
    };
    let story = trace.jobs.ids().rfind(is_it).map(|job| (job, explain::story_so_far(site, &trace, job)));
    let so_far = story.as_ref().map(|(job, story)| Explanation {
        input: &replayed,
        run: Run { site, trace: &trace, ledger: &story.ledger },
        job: *job,
        story,
    });
    let story = PendingStory { job, so_far, answer };
    Some(if as_json { story.json() } else { story.text() })
}
