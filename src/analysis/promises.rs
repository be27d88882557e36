//! How often a promise to users was kept. Work that never runs, or that the hardware kills, is a miss.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cloud::Cloud;
use super::groups::group_of_users;
use crate::base::{JobId, Seconds, SimTime};
use crate::engine::Speed;
use crate::model::{Attempt, Bound, Job, Ledger, Outcome, Promise, PromiseKind, Reason, Rhythm, Run, Scenario, Trace};

/// Whether it ran out of time only because of the device that it got, or its neighbours there.
fn was_too_slow(scenario: &Scenario, Run { site, trace, ledger }: Run, attempt: &Attempt) -> bool {
    let work = trace.jobs[attempt.job].work;
    if attempt.outcome != Outcome::Timeout
        || work.exit == Outcome::Timeout
        || work.idle_from.is_some()
        || work.run_time > attempt.elapsed()
    {
        return false;
    }
    let class = work.class.and_then(|id| site.class_named(&trace.classes[id])).map(|id| &site.classes[id]);
    let held = ledger.holdings_of(attempt).first();
    let device = held.and_then(|held| Some(&site.cluster.nodes[held.node].devices[held.devices.iter().next()?]));
    let Some((class, device)) = class.filter(|class| class.limited_by != Bound::Host).zip(device) else { return false };
    // A generated user's limit has grown with the card, unless it met the partition's.
    let is_capped = ledger.jobs[attempt.job]
        .charged_to
        .is_some_and(|charged_to| attempt.elapsed() >= site.partitions[charged_to.partition].max_time);
    let alone = work.run_time.scaled(Speed::of(&site.cluster, class, device.gpu_type).pace.alone());
    scenario.groups().is_empty() || is_capped || alone <= attempt.elapsed()
}

/// Why a job broke its promise.
#[derive(Clone, Copy, PartialEq)]
enum Miss {
    /// It was refused, could never start, or failed for its devices.
    CannotRun,
    TooSlow,
    Waited,
}

/// How one promise fared in one run.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Kept {
    /// Of its jobs, or of its classes. `None` if nobody asked for anything.
    pub share: Option<f64>,
    /// The shares of its jobs that could not run, and that ran too slowly. Other misses waited too long.
    pub cannot_run: f64,
    pub too_slow: f64,
}

#[derive(Clone, Debug, Default)]
pub struct Promised {
    pub kept: Vec<Kept>,
    /// Under `rent_peaks`: how many jobs went to the cloud, and what they cost.
    pub jobs_rented: usize,
    pub rent: f64,
}

fn miss(scenario: &Scenario, run: Run, promise: &Promise, job: JobId) -> Option<Miss> {
    let fate = &run.ledger.jobs[job];
    let Some(attempt) = run.ledger.last_attempt(job) else {
        let is_impossible =
            fate.outcome == Outcome::Rejected || fate.reason.is_some_and(|reason| reason.is_time_limit());
        return Some(if is_impossible { Miss::CannotRun } else { Miss::Waited });
    };
    let is_late = match promise.kind {
        PromiseKind::Start | PromiseKind::AllStart => attempt.wait() > promise.within,
        PromiseKind::Result => {
            attempt.end - run.trace.jobs[job].submit > promise.within || attempt.outcome == Outcome::Running
        }
    };
    let runs_too_long = promise.kind == PromiseKind::Result && attempt.elapsed() > promise.within;
    match () {
        _ if attempt.failure.is_some() => Some(Miss::CannotRun),
        _ if runs_too_long || (promise.kind != PromiseKind::AllStart && was_too_slow(scenario, run, attempt)) => {
            Some(Miss::TooSlow)
        }
        _ => is_late.then_some(Miss::Waited),
    }
}

impl Promised {
    pub fn of(scenario: &Scenario, run: Run, window: &Range<SimTime>) -> Self {
        if scenario.promises.is_empty() {
            return Self::default();
        }
        let (groups, Run { trace, ledger, .. }) = (scenario.groups(), run);
        let (group_of, cloud) = (group_of_users(groups, trace), scenario.rents_peaks.then(|| Cloud::new(run)));
        let mut rented = BTreeSet::new();
        let kept = |promise: &Promise| {
            let group = promise.group_among(groups);
            let is_theirs =
                |&job: &JobId| promise.covers(group, group_of[trace.jobs[job].ask.user], run.account_of(job));
            // A job that still waits for another at the end has not been let down itself.
            let is_due = |&job: &JobId| {
                promise.kind == PromiseKind::Result
                    || ledger.jobs[job].outcome != Outcome::Pending
                    || !matches!(ledger.jobs[job].reason, Some(Reason::Dependency | Reason::BeginTime))
            };
            let mut verdict = |job: JobId| {
                let miss = miss(scenario, run, promise, job)?;
                let rental = cloud.as_ref().and_then(|cloud| cloud.rent(job));
                let is_rented = rental
                    .is_some_and(|(run_time, _)| promise.kind != PromiseKind::Result || run_time <= promise.within);
                rented.extend((is_rented || (rental.is_some() && ledger.jobs[job].gave_up())).then_some(job));
                (!is_rented).then_some(miss)
            };
            let jobs = JobId::each(&trace.submitted_within(window)).filter(is_theirs).filter(is_due);
            let misses: Vec<_> = jobs.map(|job| (job, verdict(job))).collect();
            let verdicts: Vec<_> = match group.map(|place| &groups[place].rhythm) {
                Some(Rhythm::Class { meetings, .. }) if promise.kind == PromiseKind::AllStart => {
                    let mut classes = BTreeMap::new();
                    for (job, miss) in &misses {
                        let meeting = meetings.iter().position(|meeting| meeting.contains(&trace.jobs[*job].submit));
                        meeting
                            .into_iter()
                            .for_each(|meeting| *classes.entry(meeting).or_insert(true) &= miss.is_none());
                    }
                    classes.into_values().collect()
                }
                _ => misses.iter().map(|(_, miss)| miss.is_none()).collect(),
            };
            let part = |wanted| {
                misses.iter().filter(|(_, miss)| *miss == Some(wanted)).count() as f64 / misses.len().max(1) as f64
            };
            Kept {
                share: (!verdicts.is_empty())
                    .then(|| verdicts.iter().filter(|&&kept| kept).count() as f64 / verdicts.len() as f64),
                cannot_run: part(Miss::CannotRun),
                too_slow: part(Miss::TooSlow),
            }
        };
        let kept = scenario.promises.iter().map(kept).collect();
        Self { kept, jobs_rented: rented.len(), rent: cloud.map_or(0.0, |cloud| cloud.cost_of(rented.into_iter())) }
    }
}

/// Under `rent_peaks`, a job leaves the queue for the cloud at the last moment at which that still keeps its promise.
/// One that waits for other jobs, or that others wait for, stays. If it is late, it is paid for as rented all the same.
pub fn leave_for_the_cloud(scenario: &Scenario, trace: &mut Trace) {
    let (groups, ledger) = (scenario.groups(), Ledger::default());
    let (group_of, cloud) =
        (group_of_users(groups, trace), Cloud::new(Run { site: &scenario.site, trace, ledger: &ledger }));
    let dependencies = trace.jobs.iter().filter_map(|job| job.ask.conditions.as_ref()?.dependency.as_ref());
    let awaited: BTreeSet<_> =
        dependencies.flat_map(|all| &all.prerequisites).flat_map(|one| JobId::each(&one.jobs)).collect();
    let patience = |(id, job): (JobId, &Job)| {
        let conditions = job.ask.conditions.as_deref();
        let is_held =
            conditions.is_some_and(|conditions| conditions.dependency.is_some() || conditions.begin.is_some());
        let (run_time, _) = cloud.rent(id).filter(|_| !is_held && !awaited.contains(&id))?;
        let account = job.ask.account.map_or("", |account| &trace.accounts[account]);
        let promises = scenario
            .promises
            .iter()
            .filter(|promise| promise.covers(promise.group_among(groups), group_of[job.ask.user], account));
        let waits = promises
            .map(|promise| promise.within - if promise.kind == PromiseKind::Result { run_time } else { Seconds::ZERO });
        let latest = waits.filter(|&wait| wait >= Seconds::ZERO).min()?;
        Some((
            id,
            latest.min(conditions.and_then(|conditions| conditions.patience).unwrap_or(latest)).max(Seconds::MINUTE),
        ))
    };
    for (job, patience) in trace.jobs.entries().filter_map(patience).collect::<Vec<_>>() {
        trace.jobs[job].ask.conditions.get_or_insert_default().patience = Some(patience);
    }
}
