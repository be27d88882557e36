//! All that is known at the moment of a forecast, from a site's record or from a simulation up to then.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::base::{Id, IdVec, JobId, Seconds, SimTime};
use crate::model::{Ledger, Outcome, PastUsage, Queued, Reason, Recorded, RecordedShares, Recording, Site, Trace};
use crate::workload::past_usage;

/// How far a job had come. A time that lies ahead is not known.
#[derive(Clone, Copy)]
pub struct Progress {
    pub eligible: Option<SimTime>,
    pub start: Option<SimTime>,
    /// Or when it left the queue without starting.
    pub end: Option<SimTime>,
}

impl Progress {
    pub fn is_running(&self) -> bool {
        self.start.is_some() && self.end.is_none()
    }

    pub fn is_waiting(&self) -> bool {
        self.start.is_none() && self.end.is_none()
    }
}

pub struct History {
    pub at: SimTime,
    pub trace: Arc<Trace>,
    /// For each of the trace's jobs that had been submitted.
    pub jobs: IdVec<JobId, Progress>,
    /// For the waiting jobs of which it is known.
    pub queue: BTreeMap<JobId, Queued>,
    /// The names of each running job's nodes, if they are known.
    pub nodes: FxHashMap<JobId, Vec<String>>,
    /// For each unfinished task of an array, a job that stands for the array.
    pub arrays: FxHashMap<JobId, JobId>,
    /// Of the jobs that had ended.
    pub usage: Option<PastUsage>,
    /// Each job's time limit, with its partition's default filled in.
    pub limits: IdVec<JobId, Seconds>,
}

fn limits(site: &Site, trace: &Trace) -> IdVec<JobId, Seconds> {
    let defaults = trace.requests.map(|request| {
        let id = request.partitions.first().map_or(site.default_partition, |name| site.partition_named(name));
        id.map_or(Seconds::UNLIMITED, |id| site.partitions[id].default_time.unwrap_or(site.partitions[id].max_time))
    });
    trace
        .jobs
        .map(|job| job.ask.time_limit.unwrap_or(defaults[job.ask.request]).round_up_to_minutes().max(Seconds::MINUTE))
}

impl History {
    /// `None` unless the trace is a record that was cut off for a forecast. `expand` lists the names in a list of nodes.
    pub fn recorded(
        site: &Site,
        trace: &Arc<Trace>,
        shares: &[RecordedShares],
        expand: impl Fn(&str) -> Vec<String>,
    ) -> Option<Self> {
        let recording = trace.recording.as_ref()?;
        let at = recording.cut_off?.at;
        let known = |time: SimTime| Some(time).filter(|&time| time < SimTime::NEVER);
        let jobs =
            recording.jobs.map(|job| Progress { eligible: known(job.eligible), start: job.start, end: known(job.end) });
        let (mut nodes, mut arrays, mut first_tasks) =
            (FxHashMap::default(), FxHashMap::default(), FxHashMap::default());
        for (job, recorded) in recording.jobs.entries().filter(|&(job, _)| jobs[job].end.is_none()) {
            nodes.extend(recorded.nodes.map(|list| (job, expand(&recording.node_lists[list]))));
            if let Some((array, _)) = trace.id_of(job).split_once('_') {
                arrays.insert(job, *first_tasks.entry(array.to_owned()).or_insert(job));
            }
        }
        let (usage, limits) = (recorded_usage(site, trace, recording, at, shares), limits(site, trace));
        Some(Self { at, trace: trace.clone(), jobs, queue: recording.queue.clone(), nodes, arrays, usage, limits })
    }

    /// `ledger` is that of a run which was cut off after `at`.
    pub fn simulated(site: &Site, trace: &Arc<Trace>, ledger: &Ledger, at: SimTime) -> Self {
        let (mut queue, mut nodes, mut arrays) = (BTreeMap::new(), FxHashMap::default(), FxHashMap::default());
        let progress = |job: JobId| {
            let (fate, attempt, ask) = (ledger.jobs[job], ledger.last_attempt(job), &trace.jobs[job].ask);
            let is_over = ![Outcome::Pending, Outcome::Running].contains(&fate.outcome);
            arrays.extend(
                ask.array().filter(|_| !is_over).map(|task| (job, JobId::at(job.index() - task.position as usize))),
            );
            if let Some(attempt) = attempt.filter(|_| !is_over) {
                let names = ledger.holdings_of(attempt).iter().map(|held| site.cluster.nodes[held.node].name.clone());
                nodes.insert(job, names.collect());
            } else if !is_over {
                let obstacles = [Reason::JobHeldUser, Reason::JobHeldAdmin, Reason::DependencyNeverSatisfied];
                let (obstacle, throttle) = (
                    fate.reason.filter(|reason| obstacles.contains(reason)),
                    ask.array().and_then(|task| task.throttle),
                );
                let dependency = ask.dependency().filter(|_| fate.reason == Some(Reason::Dependency)).cloned();
                queue.insert(job, Queued { obstacle, dependency, priority: None, throttle });
            }
            let begin = ask.conditions.as_ref().and_then(|conditions| conditions.begin).filter(|&begin| begin > at);
            let end = is_over.then(|| attempt.map_or(trace.jobs[job].submit, |attempt| attempt.end));
            Progress { eligible: ledger.eligible(job).or(begin), start: attempt.map(|attempt| attempt.start), end }
        };
        let jobs = ledger.jobs.ids().map(progress).collect();
        let (usage, limits) = (Some(simulated_usage(site, ledger, at)), limits(site, trace));
        Self { at, trace: trace.clone(), jobs, queue, nodes, arrays, usage, limits }
    }

    /// How far back the history goes.
    pub fn length(&self) -> Seconds {
        self.trace.jobs.first().map_or(Seconds::ZERO, |first| self.at - first.submit)
    }

    /// A job that was not eligible, though no hold, dependency or begin time of it is known. sacct does not show them.
    pub fn is_deferred(&self, job: JobId) -> bool {
        self.jobs[job].eligible.is_none() && !self.queue.contains_key(&job)
    }
}

/// The running jobs are left out, since a forecast plays them again from their starts.
fn recorded_usage(
    site: &Site,
    trace: &Trace,
    recording: &Recording,
    at: SimTime,
    shares: &[RecordedShares],
) -> Option<PastUsage> {
    let is_running = |job: &Recorded| job.end == SimTime::NEVER && job.start.is_some();
    let running = || recording.jobs.entries().filter(|(_, job)| is_running(job));
    let ended = recording.jobs.entries().filter(|(_, job)| job.end < SimTime::NEVER);
    let mut present = trace.rearranged(running().map(|(job, _)| (job, trace.jobs[job].submit)));
    present.recording = Some(Recording {
        jobs: running().map(|(_, job)| *job).collect(),
        earlier: ended.map(|(job, recorded)| (trace.jobs[job].ask.clone(), *recorded)).collect(),
        allocations: recording.allocations.clone(),
        warm_start: Some(at),
        ..Recording::default()
    });
    past_usage(site, Some(&present), shares)
}

fn simulated_usage(site: &Site, ledger: &Ledger, at: SimTime) -> PastUsage {
    let (kept, mut usage) = (site.policy.priority.kept_each_second(), site.accounts.associations.map(|_| 0.0));
    for attempt in ledger.attempts.iter().filter(|attempt| attempt.outcome != Outcome::Running) {
        let Some(charged_to) = ledger.jobs[attempt.job].charged_to else { continue };
        let age = (at - attempt.end).0 as f64 + attempt.elapsed().0 as f64 / 2.0;
        let charge = attempt.billing * site.accounts.qos[charged_to.qos].usage_factor * attempt.elapsed().0 as f64;
        charged_to.association.inspect(|&user| usage[user] += charge * libm::pow(kept, age));
    }
    let of_users = usage.entries().map(|(user, &usage)| (user, usage)).filter(|&(_, usage)| usage > 0.0).collect();
    PastUsage { at, of_users, budgets: Vec::new(), worked_back_from: None }
}
