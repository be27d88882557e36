//! What a study keeps of one run.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::cloud::Cloud;
use super::costs::{Cost, Power};
use super::fairness::Fairness;
use super::groups::{GroupFigures, group_of_users};
use super::hardware::{HardwareUse, cards_in, hours_within};
use super::promises::{Kept, Promised};
use super::shares;
use super::waits::{SizeFigures, WaitFigures, Waits, last_attempts};
use crate::base::{JobId, Seconds, SimTime};
use crate::model::{Outcome, Rhythm, Run, Scenario};

/// Waits are in seconds, and zero if no job started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Score {
    pub jobs: f64,
    /// They never ran, or failed for their devices.
    pub unable: f64,
    /// With work left to do.
    pub timed_out: f64,
    pub wait_mean: f64,
    pub wait_p50: f64,
    pub wait_p95: f64,
    pub wait_mean_over_all_attempts: f64,
    /// Of the half of the users who submit least.
    pub light_wait_p95: f64,
    pub share_allocated: f64,
    /// Over the period: allocated and not lost; lost to preemption; not allocated.
    pub gpu_hours_delivered: f64,
    pub gpu_hours_preempted: f64,
    pub gpu_hours_idle: f64,
    /// The next three are for a year like the period.
    pub card_hours: f64,
    pub cost: Option<f64>,
    pub electricity: Option<f64>,
    pub card_hours_by_type: BTreeMap<String, f64>,
    pub accounts: BTreeMap<String, AccountScore>,
    /// The smallest first.
    pub sizes: Vec<SizeScore>,
    /// For each group, for one person and week.
    pub group_card_hours: Vec<f64>,
    /// For each promise. 1 for those that no job put to the test.
    pub kept: Vec<f64>,
    pub promises: Vec<Kept>,
    /// For each group, the share of its jobs that could not run.
    pub group_unable: Vec<f64>,
    /// The next four are for a year too. These are by group of nodes.
    pub card_hours_by_nodes: BTreeMap<String, f64>,
    pub useful_card_hours: f64,
    /// What the jobs that went to the cloud cost there, and what all would.
    pub rent: f64,
    pub rent_for_all: f64,
    pub share_rented: f64,
    /// Of the jobs: they use no GPU, or no rented card serves them.
    pub share_unrentable: f64,
    pub fairness: Fairness,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AccountScore {
    pub jobs: f64,
    pub wait_mean: f64,
    pub share_of_billing: f64,
    pub wait_p50: f64,
    pub wait_p95: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SizeScore {
    pub size: String,
    pub wait_p95: f64,
    pub wait_max: f64,
}

fn light_wait_p95(run: Run, window: &Range<SimTime>) -> f64 {
    let (trace, sizes) = (run.trace, run.trace.requests.map(|request| request.resources.gpus().max(1) as f64));
    let mut work = trace.users.map(|_| 0.0);
    trace.jobs.iter().for_each(|job| work[job.ask.user] += job.work.run_time.0 as f64 * sizes[job.ask.request]);
    let mut active: Vec<_> = work.iter().copied().filter(|&of_user| of_user > 0.0).collect();
    active.sort_by(f64::total_cmp);
    let most = active.get(active.len().saturating_sub(1) / 2).copied().unwrap_or(0.0);
    let light = last_attempts(run, window).filter(|attempt| work[trace.jobs[attempt.job].ask.user] <= most);
    Waits::of(light.map(|attempt| attempt.wait())).p95.unwrap_or(0.0)
}

impl Score {
    pub fn of(scenario: &Scenario, run: Run, window: &Range<SimTime>, with_fairness: bool) -> Self {
        let (hardware, jobs) = (HardwareUse::of(run, window), run.trace.submitted_within(window));
        let WaitFigures { all: waits, sizes, mean_over_all_attempts, .. } = WaitFigures::of(run, window);
        let cost = Power::of(run, window).and_then(|power| Cost::of(run, window, &power));
        // A class is meant to end at its time, and so is a notebook that was left open.
        let in_class = group_of_users(scenario.groups(), run.trace)
            .map(|group| group.is_some_and(|place| matches!(scenario.groups()[place].rhythm, Rhythm::Class { .. })));
        let has_work_left =
            |job: JobId| run.trace.jobs[job].work.idle_from.is_none() && !in_class[run.trace.jobs[job].ask.user];
        let (promised, groups) =
            (Promised::of(scenario, run, window), GroupFigures::all(scenario.groups(), run, window));
        let yearly = Seconds::YEAR.hours() / hardware.hours.max(1e-9);
        let is_unable = |&job: &JobId| {
            run.ledger.jobs[job].never_ran()
                || run.ledger.last_attempt(job).is_some_and(|attempt| attempt.failure.is_some())
        };
        let account = |figures: shares::AccountFigures| {
            Some((
                figures.account,
                AccountScore {
                    jobs: figures.wait_seconds.jobs as f64,
                    wait_mean: figures.wait_seconds.mean?,
                    share_of_billing: figures.share_received.unwrap_or(0.0),
                    wait_p50: figures.wait_seconds.p50?,
                    wait_p95: figures.wait_seconds.p95?,
                },
            ))
        };
        let size = |SizeFigures { size, wait_seconds }| {
            Some(SizeScore { size: size.into(), wait_p95: wait_seconds.p95?, wait_max: wait_seconds.max? })
        };
        let cloud = Cloud::new(run);
        let mut card_hours_by_nodes = BTreeMap::<&str, f64>::new();
        for attempt in run.ledger.attempts.iter() {
            for held in run.ledger.holdings_of(attempt) {
                let group = run.site.cluster.nodes[held.node].layouts.as_ref().map_or("", |layouts| &layouts.group);
                let hours = hours_within(window, attempt.start, attempt.end) * yearly;
                *card_hours_by_nodes.entry(group).or_default() +=
                    cards_in(&run.site.cluster, std::slice::from_ref(held)) * hours;
            }
        }
        Self {
            card_hours_by_nodes: card_hours_by_nodes.into_iter().map(|(group, hours)| (group.into(), hours)).collect(),
            useful_card_hours: cost.as_ref().map_or(hardware.card_hours_allocated, |cost| cost.useful_gpu_hours)
                * yearly,
            rent: promised.rent * yearly,
            rent_for_all: cloud.cost_of(JobId::each(&jobs)) * yearly,
            share_unrentable: JobId::each(&jobs).filter(|&job| cloud.rent(job).is_none()).count() as f64
                / JobId::each(&jobs).count().max(1) as f64,
            share_rented: promised.jobs_rented as f64 / JobId::each(&jobs).count().max(1) as f64,
            group_unable: groups.iter().map(|group| group.unable as f64 / group.jobs.max(1) as f64).collect(),
            jobs: JobId::each(&jobs).count() as f64,
            unable: JobId::each(&jobs).filter(is_unable).count() as f64,
            wait_mean: waits.mean.unwrap_or(0.0),
            wait_p50: waits.p50.unwrap_or(0.0),
            wait_p95: waits.p95.unwrap_or(0.0),
            wait_mean_over_all_attempts: mean_over_all_attempts.unwrap_or(0.0),
            light_wait_p95: light_wait_p95(run, window),
            share_allocated: hardware.card_share_allocated.or(hardware.cpu_share_allocated).unwrap_or(0.0),
            gpu_hours_delivered: hardware.card_hours_allocated
                - hardware.card_hours_lost_to_preemption
                - hardware.card_hours_lost_to_node_failure,
            gpu_hours_preempted: hardware.card_hours_lost_to_preemption,
            gpu_hours_idle: (hardware.installed_cards as f64 * hardware.hours - hardware.card_hours_allocated).max(0.0),
            card_hours: hardware.card_hours_allocated * yearly,
            cost: cost.as_ref().map(|cost| cost.total * yearly),
            electricity: cost.as_ref().map(|cost| cost.electricity * yearly),
            card_hours_by_type: hardware
                .types
                .iter()
                .map(|gpu_type| (gpu_type.name.clone(), gpu_type.card_hours_allocated * yearly))
                .collect(),
            accounts: shares::by_account(run, window, waits).into_iter().filter_map(account).collect(),
            sizes: sizes.into_iter().filter_map(size).collect(),
            group_card_hours: groups.iter().map(|group| group.card_hours_per_person_week).collect(),
            timed_out: last_attempts(run, window)
                .filter(|attempt| attempt.outcome == Outcome::Timeout && has_work_left(attempt.job))
                .count() as f64,
            kept: promised.kept.iter().map(|kept| kept.share.unwrap_or(1.0)).collect(),
            promises: promised.kept,
            fairness: if with_fairness { Fairness::of(run, window) } else { Fairness::default() },
        }
    }

    /// Such jobs shorten the queue, and so flatter the waits.
    pub fn undone(&self) -> f64 {
        self.unable + self.timed_out
    }

    /// Of the largest size that any job had.
    pub fn large_wait_p95(&self) -> f64 {
        self.sizes.last().map_or(0.0, |largest| largest.wait_p95)
    }

    pub fn share_error(&self) -> Option<f64> {
        self.fairness.error.map(|[_, monthly]| monthly)
    }
}
