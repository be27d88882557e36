//! What every part of a forecast starts from.

use crate::base::{Id, JobId, Seconds, SimTime};
use crate::model::{Ledger, Site};
use crate::scenario::Input;
use crate::workload::future::{Chances, History, Present};

/// A start that is further off than this counts as never.
pub(super) const HORIZON: Seconds = Seconds::YEAR;

/// `None` for a start that never comes.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Start {
    pub p10: Option<SimTime>,
    pub p50: Option<SimTime>,
    pub p90: Option<SimTime>,
    /// If every job runs to its limit and none arrives.
    pub on_limits: Option<SimTime>,
}

/// What a forecast rests on.
#[derive(Clone, Default)]
pub struct Basis {
    pub futures: usize,
    /// For how long new jobs arrive in each.
    pub arrivals_for: Seconds,
    pub jobs_ended: usize,
    /// The running and waiting jobs whose users have too few earlier ones to go by.
    pub of_unknown_users: usize,
    /// The waiting jobs for which there is room already, as far as the files show.
    pub overdue: usize,
}

/// Every job runs to its limit, and none is released that the history does not show to be eligible.
pub(super) struct OnLimits<'a>(pub &'a History);

impl Chances for OnLimits<'_> {
    fn run_time(&mut self, _: JobId) -> Option<Seconds> {
        None
    }

    fn release(&mut self, job: JobId) -> Option<SimTime> {
        self.0.is_deferred(job).then_some(SimTime::NEVER)
    }
}

/// The site and its unfinished jobs at the moment of a forecast.
pub struct Forecaster<'a> {
    pub(super) site: Site,
    pub(super) history: &'a History,
    pub(super) present: Present<'a>,
    pub(super) seed: u64,
}

/// When each of these jobs first started.
pub(super) fn first_starts(ledger: &Ledger, jobs: &[JobId]) -> Vec<Option<SimTime>> {
    let mut starts = ledger.jobs.map(|_| None);
    ledger.attempts.iter().rev().for_each(|attempt| starts[attempt.job] = Some(attempt.start));
    jobs.iter().map(|job| starts.get(job.index()).copied().flatten()).collect()
}

impl<'a> Forecaster<'a> {
    pub fn new(input: &Input, history: &'a History) -> Self {
        let mut site = Site { past_usage: history.usage.clone(), ..input.scenario.site.clone() };
        // The run times of a history include the Prolog.
        site.cluster.nodes.iter_mut().for_each(|node| node.delays.prolog = Seconds::ZERO);
        site.outages.retain(|outage| outage.during.end > history.at);
        site.outages.iter_mut().for_each(|outage| outage.during.start = outage.during.start.max(history.at));
        Self { present: Present::of(history, &site), site, history, seed: input.scenario.seed }
    }

    /// The longest that a job with room for it may have to wait for a scheduler's pass.
    pub(super) fn pass_time(&self) -> Seconds {
        let policy = &self.site.policy;
        policy.backfill.interval.or(policy.main.interval).unwrap_or(Seconds::MINUTE) + policy.main.batch_delay
    }
}
