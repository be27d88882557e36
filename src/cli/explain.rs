//! `gresim explain`.

use std::path::PathBuf;

use super::inputs::{too_many_jobs, use_threads};
use crate::formats::{EarlierRun, Loaded};
use crate::model::{Id, Run};
use crate::report::explain::Explanation;
use crate::study::{self, explain};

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

pub fn explain(args: &Args) -> Loaded<String> {
    use_threads(args.threads);
    let EarlierRun { input, job, start } = EarlierRun::open(&args.run_dir, &args.job)?;
    let (site, trace) =
        (&input.scenario.site, study::first_trace(&input.scenario).map_err(|error| too_many_jobs(&input, &error))?);
    let ledger = explain::watch(site, &trace, job);
    if job.index() >= ledger.jobs.len() || ledger.last_attempt(job).map(|attempt| attempt.start) != start {
        return Err(EarlierRun::differs(&args.run_dir));
    }
    let has_groups = |name: &str| {
        input.written(&["partition", name, "AllowGroups"]).0.is_some_and(|groups| !groups.eq_ignore_ascii_case("ALL"))
    };
    let closed: Vec<_> = site.partitions.ids().filter(|&id| has_groups(&site.partitions[id].name)).collect();
    let story = explain::story(site, &trace, job, ledger, &closed);
    let explanation =
        Explanation { input: &input, run: Run { site, trace: &trace, ledger: &story.ledger }, job, story: &story };
    Ok(if args.json { explanation.json() } else { explanation.text() })
}
