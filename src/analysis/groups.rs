//! How each group of a scenario's users fared.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;
use statrs::statistics::{Data, OrderStatistics};

use super::hardware::{cards_in, hours_within};
use super::waits::Waits;
use crate::base::{IdVec, JobId, Seconds, SimTime, UserId};
use crate::model::{Group, Outcome, Run, Trace, member_name};

/// Run times are whole seconds, so shorter ones say little about speed.
const SHORTEST_TIMED: Seconds = Seconds::MINUTE;

#[derive(Clone, Debug, Serialize)]
pub struct GroupFigures {
    pub group: String,
    pub jobs: u64,
    pub wait_seconds: Waits,
    pub gave_up: u64,
    /// They were refused, were left pending, or failed for their devices.
    pub unable: u64,
    pub card_hours_per_person_week: f64,
    /// Run time over stated run time, of the jobs that completed.
    pub slowdown_p50: Option<f64>,
    pub slowdown_p95: Option<f64>,
}

/// Each user's place among the groups.
pub fn group_of_users(groups: &[Group], trace: &Trace) -> IdVec<UserId, Option<usize>> {
    let members = groups
        .iter()
        .enumerate()
        .flat_map(|(place, group)| (0..group.count).map(move |member| (member_name(&group.name, member), place)));
    let places: FxHashMap<_, _> = members.collect();
    trace.users.map(|name| places.get(name).copied())
}

impl GroupFigures {
    pub fn all(groups: &[Group], run: Run, window: &Range<SimTime>) -> Vec<Self> {
        if groups.is_empty() {
            return Vec::new();
        }
        let (Run { site, trace, ledger }, mut jobs) = (run, vec![Vec::new(); groups.len()]);
        let (place_of, mut card_hours) = (group_of_users(groups, trace), vec![0.0; groups.len()]);
        let place = |job: JobId| place_of[trace.jobs[job].ask.user];
        for job in JobId::each(&trace.submitted_within(window)) {
            place(job).inspect(|&place| jobs[place].push(job));
        }
        for (attempt, place) in ledger.attempts.iter().filter_map(|attempt| Some((attempt, place(attempt.job)?))) {
            card_hours[place] +=
                cards_in(&site.cluster, ledger.holdings_of(attempt)) * hours_within(window, attempt.start, attempt.end);
        }
        let weeks = (window.end - window.start).hours() / Seconds::WEEK.hours();
        let figures = |((group, jobs), card_hours): ((&Group, Vec<JobId>), f64)| {
            let attempts = || jobs.iter().filter_map(|&job| ledger.last_attempt(job));
            let timed = attempts().map(|attempt| (attempt, trace.jobs[attempt.job].work.run_time));
            let timed =
                timed.filter(|(attempt, stated)| attempt.outcome == Outcome::Completed && *stated >= SHORTEST_TIMED);
            let mut slowdowns = Data::new(
                timed.map(|(attempt, stated)| attempt.elapsed().0 as f64 / stated.0 as f64).collect::<Vec<_>>(),
            );
            let fates = || jobs.iter().map(|&job| &ledger.jobs[job]);
            let gave_up = fates().filter(|fate| fate.gave_up()).count();
            let failed = attempts().filter(|attempt| attempt.failure.is_some()).count();
            Self {
                group: group.name.clone(),
                jobs: jobs.len() as u64,
                wait_seconds: Waits::of(attempts().map(|attempt| attempt.wait())),
                gave_up: gave_up as u64,
                unable: (fates().filter(|fate| fate.never_ran()).count() - gave_up + failed) as u64,
                card_hours_per_person_week: card_hours / (weeks * f64::from(group.count)).max(1e-9),
                slowdown_p50: Some(slowdowns.quantile(0.5)).filter(|slowdown| slowdown.is_finite()),
                slowdown_p95: Some(slowdowns.quantile(0.95)).filter(|slowdown| slowdown.is_finite()),
            }
        };
        groups.iter().zip(jobs).zip(card_hours).map(figures).collect()
    }
}
