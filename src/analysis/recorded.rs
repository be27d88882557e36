//! What really happened, from the record alone. No simulation enters these figures.

use std::collections::BTreeMap;

use serde::Serialize;

use super::recorded_jobs::{is_in_period, record_of, recorded_jobs};
use super::usage::{Hours, Usage};
use super::waits::Waits;
use crate::base::{JobId, Seconds};
use crate::model::{Job, Run, Scenario};

/// A user's GPUs sat idle if they were at work for less than this share of the time, over this many GPU-hours or more.
const MOSTLY_IDLE: f64 = 0.2;
const LEAST_IDLE_HOURS: f64 = 1.0;

#[derive(Serialize)]
pub struct RecordedFigures<'a> {
    pub wait_seconds: Waits,
    pub still_pending: usize,
    pub gpu_hours: Hours,
    pub partitions: BTreeMap<&'a str, Waits>,
    pub accounts: BTreeMap<&'a str, Waits>,
    /// The smallest first.
    pub sizes: Vec<(&'static str, Waits)>,
    /// Those with most idle GPU-hours first.
    pub idle_users: Vec<(&'a str, Hours)>,
    /// The simulated waits of the same jobs.
    pub simulated_wait_seconds: Waits,
    #[serde(skip)]
    pub usage: Usage<'a>,
    #[serde(skip)]
    pub longest_wait: Option<JobId>,
}

/// The later part of a job that was resized never queued.
fn has_queued(job: &Job) -> bool {
    let inheritance = job.ask.conditions.as_ref().and_then(|conditions| conditions.inheritance.as_ref());
    inheritance.is_none_or(|inherited| inherited.running_on.is_none() || inherited.queued_since.is_some())
}

fn size_of(gpus: u64) -> (u32, &'static str) {
    match gpus {
        0 => (0, "no GPU"),
        1 => (1, "1 GPU"),
        2 => (2, "2 GPUs"),
        3..=4 => (3, "3-4 GPUs"),
        5..=8 => (4, "5-8 GPUs"),
        _ => (5, "over 8 GPUs"),
    }
}

fn waits_by<K: Ord>(groups: BTreeMap<K, Vec<Seconds>>) -> BTreeMap<K, Waits> {
    groups.into_iter().map(|(key, waits)| (key, Waits::of(waits))).collect()
}

impl<'a> RecordedFigures<'a> {
    pub fn of(scenario: &Scenario, Run { trace, ledger, .. }: Run<'a>) -> Option<Self> {
        let recording = record_of(scenario, trace)?;
        let (mut all, mut simulated, mut longest) = (Vec::new(), Vec::new(), None);
        let [mut partitions, mut accounts] = [(); 2].map(|()| BTreeMap::<&str, Vec<Seconds>>::new());
        let mut sizes = BTreeMap::<_, Vec<Seconds>>::new();
        for ((id, job), recorded) in trace.jobs.entries().zip(recording.jobs.iter()) {
            let Some(wait) = recorded.wait().filter(|_| is_in_period(scenario, job) && has_queued(job)) else {
                continue;
            };
            longest = longest.max(Some((wait, id)));
            all.push(wait);
            simulated.extend(ledger.last_attempt(id).map(|attempt| attempt.wait()));
            partitions
                .entry(trace.requests[job.ask.request].partitions.first().map_or("", String::as_str))
                .or_default()
                .push(wait);
            accounts.entry(job.ask.account.map_or("", |account| &trace.accounts[account])).or_default().push(wait);
            sizes.entry(size_of(recording.allocations[recorded.held].gpus())).or_default().push(wait);
        }
        let usage = Usage::recorded(scenario, trace, recording);
        let mut idle_users = usage.by(0);
        idle_users.retain(|(_, hours)| hours.measured >= LEAST_IDLE_HOURS && hours.busy < hours.measured * MOSTLY_IDLE);
        idle_users.sort_by(|a, b| b.1.idle().total_cmp(&a.1.idle()));
        Some(Self {
            wait_seconds: Waits::of(all),
            still_pending: recorded_jobs(scenario, trace, recording)
                .filter(|(_, recorded)| recorded.is_pending())
                .count(),
            gpu_hours: usage.total(),
            partitions: waits_by(partitions),
            accounts: waits_by(accounts),
            sizes: waits_by(sizes).into_iter().map(|((_, size), waits)| (size, waits)).collect(),
            idle_users,
            simulated_wait_seconds: Waits::of(simulated),
            usage,
            longest_wait: longest.filter(|&(wait, _)| wait > Seconds::MINUTE).map(|(_, job)| job),
        })
    }
}
