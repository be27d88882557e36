//! Runs variants of a scenario on the same seeds: each run once, here or on the user's Slurm, and none lost to a kill.
//!
//! A study decides only from the scores that it is given. So one that is started again makes the same calls, finds
//! their runs in the journal, and ends in the same bytes.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use rayon::prelude::*;

use super::fingerprints::Fingerprints;
use super::runs::{counted, simulate};
use super::variant::Variant;
use crate::analysis::{Estimate, Score};
use crate::base::{Origin, Result, Seconds, most_jobs};
use crate::engine::Options;
use crate::host;
use crate::io::InputFile;
use crate::model::{PastUsage, Run, Scenario};
use crate::scenario::{Base, Input};
use crate::sched::interface::Mode;
use crate::store::Journal;

/// Runs from this one on are kept back, to confirm a winner.
pub const FRESH: u32 = 100_000;
/// Long enough for the last jobs to end, so that a run which stops early has the figures of one that does not.
const LONGEST_DRAIN: Seconds = Seconds(3 * Seconds::WEEK.0);
const MOST_TASKS: usize = 64;
const MOST_SUBMISSIONS: usize = 3;

/// One variant's, in the order of the seeds.
#[derive(Clone, Default)]
pub struct Scores(pub Vec<Score>);

impl Scores {
    pub fn estimate(&self, figure: impl Fn(&Score) -> Option<f64>) -> Option<Estimate> {
        Estimate::of(self.0.iter().map(figure))
    }

    pub fn mean(&self, figure: impl Fn(&Score) -> f64) -> f64 {
        self.estimate(|score| Some(figure(score))).map_or(0.0, |estimate| estimate.mean)
    }

    /// Seed by seed, with an interval that is wrong by this chance.
    pub fn change_from(&self, other: &Self, chance: f64, figure: impl Fn(&Score) -> Option<f64>) -> Option<Estimate> {
        Estimate::of_differences(
            self.0.iter().zip(&other.0).map(|(score, other)| Some(figure(score)? - figure(other)?)),
            chance,
        )
    }
}

/// What every run of a study does.
#[derive(Clone, Copy, Debug, Default)]
pub struct Method {
    pub with_fairness: bool,
    /// Whether a run ends once all promises are due, and does not drain a queue that may be years long.
    pub stops_early: bool,
    pub mode: Mode,
}

/// The runs that are done, and those that have been asked for so far.
pub struct Progress<'a> {
    pub done: usize,
    pub asked: usize,
    pub stage: &'a str,
}

type Trial = (Variant, u32);

pub struct Bench<'a> {
    pub bases: &'a [Base],
    method: Method,
    journal: Mutex<Journal>,
    fingerprints: Fingerprints<'a>,
    /// Options for sbatch, if the runs go to Slurm.
    sbatch: Option<Vec<String>>,
    progress: &'a (dyn Fn(Progress) + Sync),
    /// What a search is doing, for whoever waits for it.
    pub stage: String,
    known: BTreeMap<Trial, Score>,
    pub used: BTreeMap<Trial, Score>,
}

/// A line of the journal. The run counts only while its variant has that fingerprint.
type Entry = (Option<String>, Trial, Score);

impl<'a> Bench<'a> {
    pub fn new(
        bases: &'a [Base],
        method: Method,
        journal: Journal,
        sbatch: Option<Vec<String>>,
        progress: &'a (dyn Fn(Progress) + Sync),
    ) -> Self {
        let fingerprints = Fingerprints::new(bases, &format!("{} {}", method.with_fairness, method.stops_early));
        let (journal, known, used) = (Mutex::new(journal), BTreeMap::new(), BTreeMap::new());
        Self { bases, method, journal, fingerprints, sbatch, progress, stage: String::new(), known, used }
    }

    pub fn input(&self, variant: &Variant) -> Result<Input> {
        self.bases[variant.base].input(&variant.settings)
    }

    /// The runs in the journal whose settings and files are still what they were.
    fn finished_runs(&self) -> Vec<(Trial, Score)> {
        let mut entries: Vec<Entry> =
            self.journal().entries().iter().flat_map(|line| serde_json::from_str(line)).collect();
        entries.retain(|(then, (variant, _), _)| {
            then.is_some()
                && variant.base < self.bases.len()
                && self.fingerprints.of(variant).is_ok_and(|now| now == *then)
        });
        entries.into_iter().map(|(_, trial, score)| (trial, score)).collect()
    }

    /// Takes over the runs of a study that was stopped, and tells how many.
    pub fn resume(&mut self) -> usize {
        self.known.extend(self.finished_runs());
        self.known.len()
    }

    /// Every file that the answer rests on.
    pub fn files_read(&self) -> Vec<InputFile> {
        self.fingerprints.files_of(self.used.keys().map(|(variant, _)| variant))
    }

    fn journal(&self) -> std::sync::MutexGuard<'_, Journal> {
        self.journal.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn finish(&self) {
        self.journal().clear();
    }

    pub fn measure(&mut self, variants: &[Variant], runs: Range<u32>) -> Result<Vec<Scores>> {
        let trials = |variant: &Variant| runs.clone().map(|run| (variant.clone(), run)).collect::<Vec<_>>();
        let mut missing: Vec<_> = variants.iter().flat_map(trials).collect();
        missing.sort();
        missing.dedup();
        for submission in 0.. {
            missing.retain(|trial| !self.known.contains_key(trial));
            let done = match &self.sbatch {
                _ if missing.is_empty() => break,
                Some(_) if submission == MOST_SUBMISSIONS => {
                    let cause = format!("{} runs are still missing after {MOST_SUBMISSIONS} job arrays", missing.len());
                    return Err(Origin::named("--executor slurm")
                        .problem(cause, "read the logs in the folder `unfinished`, and run this again"));
                }
                Some(options) => self.on_slurm(&missing, options)?,
                None => self.here(&missing)?,
            };
            self.known.extend(done);
        }
        let mut scores = |variant| {
            let of_variant =
                trials(variant).into_iter().filter_map(|trial| Some((self.known.get(&trial)?.clone(), trial)));
            Scores(of_variant.map(|(score, trial)| self.used.entry(trial).or_insert(score).clone()).collect())
        };
        Ok(variants.iter().map(&mut scores).collect())
    }

    pub fn measure_one(&mut self, variant: &Variant, runs: Range<u32>) -> Result<Scores> {
        Ok(self.measure(std::slice::from_ref(variant), runs)?.pop().unwrap_or_default())
    }

    fn on_slurm(&self, trials: &[Trial], options: &[String]) -> Result<Vec<(Trial, Score)>> {
        // A mistake in a variant is reported from here, and not from a compute node.
        trials.chunk_by(|a, b| a.0 == b.0).try_for_each(|alike| self.fingerprints.of(&alike[0].0).map(drop))?;
        let tasks: Vec<_> = trials.chunks(trials.len().div_ceil(MOST_TASKS)).flat_map(serde_json::to_string).collect();
        let batch = self.journal().post(&tasks)?;
        (self.progress)(Progress {
            done: self.known.len(),
            asked: self.known.len() + trials.len(),
            stage: &self.stage,
        });
        host::run_array(&batch, tasks.len(), options)?;
        Ok(self.finished_runs())
    }

    /// One task of a job array.
    pub fn serve(&self, batch: &Path, task: usize) -> Result<usize> {
        let posted = Journal::posted(batch, task)?;
        let trials: Vec<Trial> = serde_json::from_str(&posted).unwrap_or_default();
        Ok(self.here(&trials)?.len())
    }

    /// `trials` are in order, so that the runs of one variant share its scenario.
    fn here(&self, trials: &[Trial]) -> Result<Vec<(Trial, Score)>> {
        let (done, all) = (Mutex::new(Vec::new()), self.known.len() + trials.len());
        let of_variant = |alike: &[Trial]| {
            let variant = &alike[0].0;
            let (Input { scenario, .. }, earlier, fingerprint) = self.fingerprints.load(variant)?;
            alike.par_iter().with_max_len(1).try_for_each(|trial| {
                let score =
                    self.score(&scenario, earlier.as_ref().map(|input| &input.scenario), trial.1).ok_or_else(|| {
                        let cause = format!("a run of it has more than {} jobs", most_jobs());
                        self.bases[variant.base]
                            .origin("duration")
                            .problem(cause, "shorten the duration, or lower the demand")
                    })?;
                let text = serde_json::to_string(&(&fingerprint, trial, score)).unwrap_or_default();
                let lost = || {
                    Origin::named("the study")
                        .problem("a run gave a figure that is not a number", "check the scenario with gresim run")
                };
                self.journal().add(&text)?;
                let mut done = done.lock().unwrap_or_else(PoisonError::into_inner);
                // Through its text, so that a fresh score is the very one that the journal would give.
                let (_, trial, score): Entry = serde_json::from_str(&text).map_err(|_| lost())?;
                done.push((trial, score));
                (self.progress)(Progress { done: self.known.len() + done.len(), asked: all, stage: &self.stage });
                Ok(())
            })
        };
        let variants: Vec<_> = trials.chunk_by(|a, b| a.0 == b.0).collect();
        variants
            .into_par_iter()
            .with_max_len(1)
            .map(of_variant)
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<()>>()?;
        Ok(done.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    fn score(&self, scenario: &Scenario, earlier: Option<&Scenario>, run: u32) -> Option<Score> {
        if let Some(earlier) = earlier {
            let (mut later, end) = (scenario.clone(), counted(earlier).end);
            let options = Options { run: run + FRESH, snapshots_at: &[end], stop_at: Some(end), ..Options::default() };
            let (_, ledger, _) = simulate(earlier, options).ok()?;
            let users = ledger
                .snapshots
                .iter()
                .flat_map(|snapshot| snapshot.shares.entries())
                .filter(|(_, row)| row.factor.is_some());
            let of_users = users.map(|(id, row)| (id, row.usage)).collect();
            later.period.warmup = Seconds::ZERO;
            later.site.past_usage =
                Some(PastUsage { at: counted(&later).start, of_users, budgets: Vec::new(), worked_back_from: None });
            return self.score(&later, None, run);
        }
        let last_due = scenario.promises.iter().map(|promise| promise.within).fold(Seconds::DAY, Seconds::max);
        let stop_at = self.method.stops_early.then(|| counted(scenario).end + last_due + LONGEST_DRAIN);
        let (trace, ledger, window) =
            simulate(scenario, Options { run, stop_at, mode: self.method.mode, ..Options::default() }).ok()?;
        Some(Score::of(
            scenario,
            Run { site: &scenario.site, trace: &trace, ledger: &ledger },
            &window,
            self.method.with_fairness,
        ))
    }
}
