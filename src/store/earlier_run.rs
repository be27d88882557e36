//! A run's folder, read back: what its tables say of each job, and the scenario from which the run can be repeated.

use std::path::{Path, PathBuf};

use super::manifest::Manifest;
use crate::base::{Id, IdVec, JobId, Origin, Result, Seconds, SimTime, quoted};
use crate::io::commit::finish_interrupted_write;
use crate::io::sheet::unguard;
use crate::io::table::{Header, Source};
use crate::io::{Dates, is_same_file, text};
use crate::scenario::{Input, Sources, load, time_zone};
use crate::settings::toml_settings;

/// A row of `jobs.csv`.
pub struct StoredJob {
    pub id: String,
    pub name: String,
    pub user: String,
    pub partition: String,
    pub outcome: String,
    pub submit: SimTime,
    pub eligible: Option<SimTime>,
    pub start: Option<SimTime>,
    pub end: Option<SimTime>,
    pub nodes: String,
    pub gpus: String,
    pub reason: String,
}

/// A row of `causes.csv`.
pub struct StoredDelay {
    pub cause: String,
    /// Slurm's name for the limit, if that is the cause.
    pub limit: Option<String>,
    pub length: Seconds,
    pub is_wait: bool,
}

pub struct EarlierRun {
    folder: PathBuf,
    manifest: Manifest,
    pub jobs: IdVec<JobId, StoredJob>,
}

/// Calls `each` with these columns of every row.
fn read_columns<const N: usize>(path: &Path, names: [&str; N], mut each: impl FnMut([&str; N])) -> Result<()> {
    let source = Source::open(path, text::LARGEST_TRACE, &mut Vec::new())?;
    let columns = |header: &Header| names.map(|name| header.column(&[name]));
    let lacking = format!("it lacks some of the columns {}", names.join(", "));
    let header = source.find_header(|header| columns(header).iter().all(Option::is_some));
    let header = header.ok_or_else(|| source.origin.line(1).problem(lacking, "run the scenario again"))?;
    let columns = columns(&header);
    source.for_each_row(&header, |_, row| {
        each(columns.map(|column| unguard(column.and_then(|column| row.get(column)).unwrap_or_default())));
        Ok(())
    })
}

impl EarlierRun {
    pub fn open(folder: &Path) -> Result<Self> {
        let origin = Origin::file(folder);
        finish_interrupted_write(folder).map_err(|error| text::unreadable(&origin, &error))?;
        let fix = "give the --out folder of gresim run";
        let manifest = Manifest::read(&folder.join(Manifest::OF_RESULTS))?;
        let manifest = manifest.ok_or_else(|| origin.problem("this is not the folder of a run", fix))?;
        if !manifest.lists("jobs.csv") {
            return Err(origin.problem("this folder has a study or a snapshot, and no jobs", fix));
        } else if manifest.may_mix_two_runs() {
            return Err(origin.problem("gresim was stopped while it replaced these files", "run the command again"));
        }
        let mut jobs = IdVec::default();
        let names = [
            "id",
            "name",
            "user",
            "partition",
            "outcome",
            "nodes",
            "gpus",
            "reason",
            "submit",
            "eligible",
            "start",
            "end",
        ];
        read_columns(&folder.join("jobs.csv"), names, |[texts @ .., submit, eligible, start, end]| {
            let [id, name, user, partition, outcome, nodes, gpus, reason] = texts.map(String::from);
            let [submit, eligible, start, end] = [submit, eligible, start, end].map(time);
            let submit = submit.unwrap_or_default();
            jobs.push(StoredJob {
                id,
                name,
                user,
                partition,
                outcome,
                submit,
                eligible,
                start,
                end,
                nodes,
                gpus,
                reason,
            });
        })?;
        Ok(Self { folder: folder.into(), manifest, jobs })
    }

    /// `wanted` is a job's id, or else its name. Of the attempts that sacct gives one id, the last is taken.
    pub fn find(&self, wanted: &str) -> Result<JobId> {
        let file = Origin::file(&self.folder.join("jobs.csv"));
        if let Some(place) = self.jobs.iter().rposition(|job| job.id == wanted) {
            return Ok(JobId::at(place));
        }
        match &self.jobs.entries().filter(|(_, job)| job.name == wanted).collect::<Vec<_>>()[..] {
            named @ [(_, first), ..] if named.iter().any(|(_, other)| other.id != first.id) => {
                let cause = format!("{} jobs are named {}", named.len(), quoted(wanted));
                Err(file.problem(cause, format!("give one's id, such as {}", quoted(&first.id))))
            }
            [.., (last, _)] => Ok(*last),
            [] => Err(file.problem(
                format!("no job has the id or name {}", quoted(wanted)),
                "take one from this file's first column",
            )),
        }
    }

    /// `None` if the run did not work out what jobs waited on.
    pub fn delays_of(&self, job: JobId) -> Result<Option<Vec<StoredDelay>>> {
        let path = self.folder.join("causes.csv");
        if !self.manifest.lists("causes.csv") || !path.is_file() {
            return Ok(None);
        }
        let (job, mut delays) = (&self.jobs[job], Vec::new());
        let names = ["id", "name", "cause", "limit", "seconds", "iswait"];
        read_columns(&path, names, |[id, name, cause, limit, seconds, is_wait]| {
            if id == job.id && name == job.name {
                delays.push(StoredDelay {
                    cause: cause.into(),
                    limit: (!limit.is_empty()).then(|| limit.into()),
                    length: Seconds(time(seconds).unwrap_or_default().0),
                    is_wait: is_wait == "1",
                });
            }
        })?;
        // Earlier attempts under the same id come first. The last attempt's delays fill its time in the queue.
        if let Some(start) = job.start.filter(|_| self.jobs.iter().filter(|other| other.id == job.id).count() > 1) {
            let mut left = start - job.submit;
            let is_covered = |delay: &StoredDelay| {
                left = left - delay.length;
                left < Seconds::ZERO
            };
            delays.drain(..delays.iter().rposition(is_covered).map_or(0, |last_earlier| last_earlier + 1));
        }
        Ok(Some(delays))
    }

    /// The zone in which the run's scenario shows dates.
    pub fn dates(&self) -> Dates {
        let path = self.folder.join("scenario.toml");
        let text = text::read(&path, &mut Vec::new());
        let settings = text.and_then(|text| toml_settings::parse(&text, &Origin::file(&path)));
        settings.and_then(|settings| time_zone::dates(&settings)).unwrap_or_default()
    }

    /// What the run was made from, or why that can no longer be had.
    pub fn input(&self, base: Sources) -> Result<Input, String> {
        let scenario = self.folder.join("scenario.toml");
        // Release d45bc2d replaced a scenario.toml that was the run's input.
        if let Some(changed) = self.manifest.changed_input("run").filter(|path| !is_same_file(path, &scenario)) {
            return Err(format!("its input {} has changed", changed.display()));
        }
        load(&Sources { scenario: Some(&scenario), ..base })
            .map_err(|problem| format!("its inputs cannot be read ({}: {})", problem.origin, problem.fault.cause))
    }
}

/// `None` for an empty cell, and for a number beyond any trace's clock.
fn time(cell: &str) -> Option<SimTime> {
    cell.parse().ok().map(SimTime).filter(|time| (SimTime::LONG_AGO..SimTime::NEVER).contains(time))
}
