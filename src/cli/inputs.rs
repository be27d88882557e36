//! The flags that every command shares.

use std::path::{Path, PathBuf};

use clap::{ArgGroup, Args};

use super::output::complain;
use crate::base::{InputError, Origin, Result, most_jobs, printable};
use crate::formats::{self, RowCounts};
use crate::io::InputFile;
use crate::model::{Period, SchedulerKind, Trace};
use crate::scenario::{Base, Input, Sources, load, load_trace, slurm_version};
use crate::settings::Notes;
use crate::workload::WorkError;

/// Of a flag, in a message.
const LONGEST_ECHO: usize = 160;

#[derive(Args)]
pub struct Common {
    /// Change a setting, such as PriorityDecayHalfLife=14-0 or partition.gpu.MaxTime=1-0
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    /// The first random seed [default: the scenario's, or 1]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// How many threads to use [default: all]. It never changes a result
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

/// What to run, and on what.
#[derive(Args)]
#[command(group(ArgGroup::new("input").required(true).multiple(true).args(["scenario", "slurm", "kueue", "trace"])))]
pub struct Work {
    /// A scenario file
    scenario: Option<PathBuf>,
    /// A snapshot, or a folder with slurm.conf. It may also have sacct.txt (the job history), accounts.cfg (from sacctmgr dump), qos.txt, gres.conf and cgroup.conf
    #[arg(long, value_name = "DIR")]
    slurm: Option<PathBuf>,
    /// Kueue's manifests, with any Nodes and Jobs: a YAML file, or a folder of them. It may be given more than once
    #[arg(long, value_name = "PATH")]
    kueue: Vec<PathBuf>,
    /// Jobs to replay: sacct output, SWF, a job list, gresim's own CSV or Parquet, or any table with a mapping. It may be gzipped [default: the Slurm folder's sacct.txt]
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    /// Speeds that `live calibrate` measured. It may be given more than once
    #[arg(long, value_name = "FILE")]
    calibration: Vec<PathBuf>,
    /// The scheduler [default: slurm, kueue with manifests, or easy for an SWF log alone]
    #[arg(long, ignore_case = true, value_parser = SchedulerKind::NAMED.map(|(name, _)| name))]
    policy: Option<String>,
    /// The Slurm release to simulate, from 22.05 to 26.05 [default: that of the folder's config.txt, or 26.05]
    #[arg(long, value_name = "YY.MM", value_parser = release)]
    slurm_version: Option<String>,
    #[command(flatten)]
    pub common: Common,
}

fn release(text: &str) -> Result<String, String> {
    slurm_version(text).map(|_| text.into()).map_err(|fault| fault.fix)
}

impl Work {
    /// `machine` is the hardware for settings that define none.
    pub fn load(&self, machine: Option<&str>) -> Result<Input> {
        self.load_over(Sources { machine, ..Sources::default() })
    }

    pub fn load_over(&self, base: Sources) -> Result<Input> {
        self.with_sources(self.scenario.as_deref(), base, load_and_warn)
    }

    /// For a second reading of the same files, whose warnings have been shown.
    pub fn load_quietly(&self, base: Sources) -> Result<Input> {
        self.with_sources(self.scenario.as_deref(), base, load)
    }

    /// For a study.
    pub fn base(&self) -> Result<Base> {
        self.with_sources(self.scenario.as_deref(), Sources::default(), Base::read)
    }

    /// What was given, and then each of `others`: scenarios or Slurm folders. A second folder meets the first one's history.
    /// With `--slurm` and no variant or other to set beside a scenario, the folder by itself is the first.
    pub fn bases(&self, others: &[PathBuf], has_variants: bool) -> Result<Vec<Base>> {
        let given: Vec<_> = self.scenario.iter().chain(others).map(PathBuf::as_path).collect();
        let is_folder =
            |path: &Path| path.is_dir() && ["slurm.conf", "config.txt"].iter().any(|name| path.join(name).is_file());
        let folder_is_first = self.scenario.is_none()
            || (self.slurm.is_some() && (is_folder(given[0]) || (given.len() == 1 && !has_variants)));
        let first_folder = self.slurm.as_deref().or(given.first().copied().filter(|path| is_folder(path)));
        let read = |path: Option<&Path>| match path.filter(|path| is_folder(path)).zip(first_folder) {
            None => self.with_sources(path, Sources::default(), Base::read),
            Some((folder, first)) => self.with_sources(
                None,
                Sources { slurm: Some(folder), history: Some(first), ..Sources::default() },
                Base::read,
            ),
        };
        folder_is_first.then_some(None).into_iter().chain(given.iter().copied().map(Some)).map(read).collect()
    }

    /// A Slurm folder's own `sacct.txt` is the trace if nothing else gives any work.
    fn with_sources<T>(&self, scenario: Option<&Path>, base: Sources, read: impl FnOnce(&Sources) -> T) -> T {
        let history =
            base.history.or(self.slurm.as_deref()).and_then(formats::history_in).filter(|_| scenario.is_none());
        let sources = Sources {
            scenario,
            slurm: base.slurm.or(self.slurm.as_deref()),
            kueue: &self.kueue,
            trace: self.trace.as_deref().or(history.as_deref()),
            calibrations: &self.calibration,
            ..base
        };
        let flags = [("policy", self.policy.clone()), ("slurm_version", self.slurm_version.clone())];
        read(&self.common.with_overrides(sources, &[&flags[..], &self.reading.flags()].concat()))
    }
}

fn load_and_warn(sources: &Sources) -> Result<Input> {
    let input = load(sources)?;
    // `check` lists them itself, and a second load with additions has no new ones.
    let warnings = input.notes.warnings.iter().filter(|_| !sources.is_lenient && sources.additions.is_none());
    warnings.for_each(|warning| complain(&format!("warning: {warning}")));
    Ok(input)
}

#[derive(Args)]
#[group(id = "input", required = true, multiple = false)]
pub struct OneFile {
    /// A trace of any kind that `run --trace` takes, or a scenario
    file: Option<PathBuf>,
    /// The same as FILE
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
}

impl OneFile {
    pub fn path(&self) -> PathBuf {
        self.file.clone().or(self.trace.clone()).unwrap_or_default()
    }
}

/// How to read a trace.
#[derive(Args)]
pub struct Reading {
    /// The fields, in order, of sacct output that has no header
    #[arg(long, value_name = "LIST")]
    fields: Option<String>,
    /// A column mapping for any other table: a TOML file, or lonestar6, thetagpu, philly, itp or alibaba [default: the preset that fits]
    #[arg(long, value_name = "NAME|FILE")]
    mapping: Option<String>,
    /// The column that holds a field, such as submit=queued_at or gpus=n_gpu. It may be given more than once
    #[arg(long, value_name = "FIELD=COLUMN", value_parser = assignment)]
    map: Vec<String>,
    /// The time zone of dates that do not name one, such as Europe/Oslo [default: UTC]
    #[arg(long, value_name = "ZONE")]
    timezone: Option<String>,
    /// Count jobs submitted from this date. A replay of sacct output starts from the jobs and usage of that moment
    #[arg(long, value_name = "DATE")]
    from: Option<String>,
    /// Count jobs submitted up to this date [default: the last submission]
    #[arg(long, value_name = "DATE")]
    until: Option<String>,
}

impl Reading {
    pub fn flags(&self) -> Vec<(&str, Option<String>)> {
        let of_reading = [
            ("fields", &self.fields),
            ("mapping", &self.mapping),
            ("timezone", &self.timezone),
            ("from", &self.from),
            ("until", &self.until),
        ];
        let columns = self.map.iter().map(|text| ("map", Some(text.clone())));
        of_reading.into_iter().map(|(key, value)| (key, value.clone())).chain(columns).collect()
    }
}

/// A trace that was read with no site.
pub struct LoneTrace {
    pub trace: Trace,
    pub rows: RowCounts,
    pub period: Period,
    pub files: Vec<InputFile>,
}

pub fn assignment(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Ok(text.into()) } else { Err("write it as KEY=VALUE") }
}

pub fn use_threads(threads: Option<u16>) {
    if let Some(threads) = threads {
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads.into());
        // It fails only if the pool is running already, and the number of threads changes no result.
        if threads == 1 { pool.use_current_thread() } else { pool }.build_global().ok();
    }
}

impl Common {
    /// `flags` are settings that have a flag of their own.
    fn with_overrides<'a>(&self, mut sources: Sources<'a>, flags: &[(&str, Option<String>)]) -> Sources<'a> {
        use_threads(self.threads);
        let origin = |flag: &str| Origin::named(&printable(flag).chars().take(LONGEST_ECHO).collect::<String>());
        sources.overrides.extend(self.set.iter().map(|text| (text.clone(), origin(&format!("--set {text}")))));
        for (key, value) in flags.iter().chain(&[("seed", self.seed.map(|seed| seed.to_string()))]) {
            let name = key.trim_start_matches("fractions_as_").trim_end_matches("_of").replace('_', "-");
            let (joint, flag) = (if *key == "map" { '.' } else { '=' }, origin(&format!("--{name}")));
            sources.overrides.extend(value.iter().map(|value| (format!("{key}{joint}{value}"), flag.clone())));
        }
        sources
    }

    /// Slurm's keys are capitalised, and gresim's are not.
    pub fn sets_a_key_of_slurms(&self) -> bool {
        self.set.iter().filter_map(|text| text.split('=').next()).any(|key| key.contains(char::is_uppercase))
    }

    /// `path` is a trace, or a scenario that names one.
    pub fn load_trace(&self, path: &Path, flags: &[(&str, Option<String>)]) -> Result<LoneTrace> {
        let is_scenario = has_ending(path, &["toml"]);
        let sources = Sources {
            scenario: is_scenario.then_some(path),
            trace: (!is_scenario).then_some(path),
            ..Sources::default()
        };
        let mut notes = Notes::default();
        let (trace, rows, period) = load_trace(&self.with_overrides(sources, flags), &mut notes)?;
        notes.warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
        Ok(LoneTrace { trace, rows, period, files: notes.files })
    }

    /// Loads the input and prints its warnings.
    pub fn load(&self, sources: Sources, flags: &[(&str, Option<String>)]) -> Result<Input> {
        load_and_warn(&self.with_overrides(sources, flags))
    }
}

/// A name that cannot lead out of its folder.
pub fn as_file_name(name: &str) -> String {
    let name = name.replace(|character: char| !character.is_alphanumeric() && !"-_.".contains(character), "_");
    Some(name.trim_matches('.')).filter(|name| !name.is_empty()).unwrap_or("run").into()
}

/// `results/NAME`, for a file that is read by itself.
pub fn folder_for(file: &Path, suffix: &str) -> PathBuf {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    PathBuf::from("results").join(as_file_name(name.split('.').next().unwrap_or_default()) + suffix)
}

pub fn default_folder(input: &Input, suffix: &str) -> PathBuf {
    PathBuf::from("results").join(as_file_name(&input.scenario.name) + suffix)
}

pub fn work_error(input: &Input, error: &WorkError) -> InputError {
    let origin = input.notes.files.first().map_or(Origin::named("the scenario"), |file| Origin::file(&file.path));
    let (who, fix) = match error {
        WorkError::Script(problem) => return problem.clone(),
        WorkError::TooManyJobs { group: Some(group) } => {
            (format!("users.{}", printable(group)), "lower the group's count or rate")
        }
        WorkError::TooManyJobs { group: None } => ("resampling".into(), "lower the load"),
    };
    origin
        .problem(format!("{who} takes the trace past {} jobs", most_jobs()), format!("shorten the duration, or {fix}"))
}

pub fn has_ending(path: &Path, endings: &[&str]) -> bool {
    path.extension().is_some_and(|ending| endings.iter().any(|known| ending.eq_ignore_ascii_case(known)))
}

/// `out` itself, or else a file in it.
pub fn trace_file(out: PathBuf) -> PathBuf {
    if has_ending(&out, &["csv", "gz", "parquet"]) { out } else { out.join("trace.csv") }
}
