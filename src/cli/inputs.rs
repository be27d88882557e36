//! The flags that every command shares.

use std::path::PathBuf;

use clap::{ArgGroup, Args};

use crate::formats::{self, Input, Loaded, Origin, Problem, Sources};
use crate::model::{SchedulerKind, Trace};
use crate::workload::TooManyJobs;

#[derive(Args)]
pub struct Common {
    /// Change a setting, such as PriorityDecayHalfLife=14-0 or partition.gpu.MaxTime=1-0
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    /// The seed of a generated workload [default: the scenario's, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many threads to use [default: all]. It never changes a result
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

/// What to run, and on what.
#[derive(Args)]
#[command(group(ArgGroup::new("jobs").required(true).multiple(true).args(["scenario", "trace"])))]
pub struct Work {
    /// A scenario file
    scenario: Option<PathBuf>,
    /// A folder with slurm.conf and, if the site has them, gres.conf, cgroup.conf, accounts.cfg and qos.txt
    #[arg(long, value_name = "DIR")]
    slurm: Option<PathBuf>,
    /// Jobs to replay: sacct output, SWF, a job list, or gresim's own CSV or Parquet. It may be gzipped
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Speeds that `live calibrate` measured. It may be given more than once
    #[arg(long, value_name = "FILE")]
    calibration: Vec<PathBuf>,
    /// The scheduler [default: slurm, or easy for an SWF log alone]
    #[arg(long, ignore_case = true, value_parser = SchedulerKind::NAMED.map(|(name, _)| name))]
    policy: Option<String>,
    /// The release to behave as, from 22.05 to 26.05 [default: that of the folder's config.txt, or 26.05]
    #[arg(long, value_name = "YY.MM", value_parser = release)]
    slurm_version: Option<String>,
    #[command(flatten)]
    pub common: Common,
}

fn release(text: &str) -> Result<String, String> {
    formats::slurm_version(text).map(|_| text.into()).map_err(|fault| fault.fix)
}

impl Work {
    /// `machine` is the hardware for settings that define none.
    pub fn load(&self, machine: Option<&str>) -> Loaded<Input> {
        let sources = Sources {
            scenario: self.scenario.as_deref(),
            slurm: self.slurm.as_deref(),
            trace: self.trace.as_deref(),
            calibrations: &self.calibration,
            machine,
            overrides: Vec::new(),
        };
        self.common.load(sources, &[("policy", self.policy.clone()), ("slurm_version", self.slurm_version.clone())])
    }
}

fn assignment(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Ok(text.into()) } else { Err("write it as KEY=VALUE") }
}

impl Common {
    /// Loads the input and prints its warnings. `flags` are settings that have a flag of their own.
    pub fn load(&self, mut sources: Sources, flags: &[(&str, Option<String>)]) -> Loaded<Input> {
        if let Some(threads) = self.threads {
            // It fails only if the pool is running already, and the number of threads changes no result.
            rayon::ThreadPoolBuilder::new().num_threads(threads.into()).build_global().ok();
        }
        let origin = |flag: &str| Origin::named(&formats::printable(flag));
        sources.overrides.extend(self.set.iter().map(|text| (text.clone(), origin(&format!("--set {text}")))));
        for (key, value) in flags.iter().chain(&[("seed", self.seed.map(|seed| seed.to_string()))]) {
            sources.overrides.extend(
                value.iter().map(|value| (format!("{key}={value}"), origin(&format!("--{}", key.replace('_', "-"))))),
            );
        }
        let input = formats::load(&sources)?;
        input.notes.warnings.iter().for_each(|warning| super::complain(&format!("warning: {warning}")));
        Ok(input)
    }
}

/// A name that cannot lead out of its folder.
pub fn as_file_name(name: &str) -> String {
    let name = name.replace(|character: char| !character.is_alphanumeric() && !"-_.".contains(character), "_");
    Some(name.trim_matches('.')).filter(|name| !name.is_empty()).unwrap_or("run").into()
}

pub fn default_folder(input: &Input, suffix: &str) -> PathBuf {
    PathBuf::from("results").join(as_file_name(&input.scenario.name) + suffix)
}

pub fn too_many_jobs(input: &Input, error: &TooManyJobs) -> Problem {
    let origin = input.notes.files.first().map_or(Origin::named("the scenario"), |path| Origin::file(path));
    let cause = format!("users.{} takes the trace past {} jobs", formats::printable(&error.group), Trace::MOST_JOBS);
    origin.problem(cause, "shorten the duration, or lower the group's count or rate")
}
