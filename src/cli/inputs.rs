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
#[command(group(ArgGroup::new("input").required(true).multiple(true).args(["scenario", "slurm", "trace"])))]
pub struct Work {
    /// A scenario file
    scenario: Option<PathBuf>,
    /// A snapshot, or a folder with slurm.conf and, if the site has them, gres.conf, cgroup.conf, accounts.cfg and qos.txt
    #[arg(long, value_name = "DIR")]
    slurm: Option<PathBuf>,
    /// Jobs to replay: sacct output, SWF, a job list, or gresim's own CSV or Parquet. It may be gzipped [default: the Slurm folder's sacct.txt]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// The fields, in order, of sacct output that has no header
    #[arg(long, value_name = "LIST")]
    fields: Option<String>,
    /// The zone of times that name none, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Count jobs submitted from this date. With sacct output, start from the jobs and usage of that moment
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// Count jobs submitted up to this date [default: the last submission]
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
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
        self.load_over(Sources { machine, ..Sources::default() })
    }

    /// A Slurm folder's own `sacct.txt` is the trace if nothing else gives any work.
    pub fn load_over(&self, base: Sources) -> Loaded<Input> {
        let own_trace = self
            .slurm
            .as_ref()
            .map(|folder| folder.join("sacct.txt"))
            .filter(|path| path.is_file() && self.scenario.is_none());
        let sources = Sources {
            scenario: self.scenario.as_deref(),
            slurm: self.slurm.as_deref(),
            trace: self.trace.as_deref().or(own_trace.as_deref()),
            calibrations: &self.calibration,
            ..base
        };
        self.common.load(
            sources,
            &[
                ("policy", self.policy.clone()),
                ("slurm_version", self.slurm_version.clone()),
                ("fields", self.fields.clone()),
                ("timezone", self.timezone.clone()),
                ("from", self.from.clone()),
                ("until", self.until.clone()),
            ],
        )
    }
}

fn assignment(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Ok(text.into()) } else { Err("write it as KEY=VALUE") }
}

pub fn use_threads(threads: Option<u16>) {
    if let Some(threads) = threads {
        // It fails only if the pool is running already, and the number of threads changes no result.
        rayon::ThreadPoolBuilder::new().num_threads(threads.into()).build_global().ok();
    }
}

impl Common {
    /// Loads the input and prints its warnings. `flags` are settings that have a flag of their own.
    pub fn load(&self, mut sources: Sources, flags: &[(&str, Option<String>)]) -> Loaded<Input> {
        use_threads(self.threads);
        let origin = |flag: &str| Origin::named(&formats::printable(flag));
        sources.overrides.extend(self.set.iter().map(|text| (text.clone(), origin(&format!("--set {text}")))));
        for (key, value) in flags.iter().chain(&[("seed", self.seed.map(|seed| seed.to_string()))]) {
            sources.overrides.extend(
                value.iter().map(|value| (format!("{key}={value}"), origin(&format!("--{}", key.replace('_', "-"))))),
            );
        }
        let input = formats::load(&sources)?;
        // `check` lists them itself, and a second load with additions has no new ones.
        input
            .notes
            .warnings
            .iter()
            .filter(|_| !sources.is_lenient && sources.additions.is_none())
            .for_each(|warning| super::complain(&format!("warning: {warning}")));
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
