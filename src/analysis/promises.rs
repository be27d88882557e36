//! How often a promise to users was kept. Work that never runs, or that the hardware kills, is a miss.

use std::collections::BTreeMap;
use std::ops::Range;

use super::groups::group_of_users;
use crate::model::*;

/// Whether it ran out of time only because of the device that it got, or its neighbours there.
fn was_too_slow(scenario: &Scenario, Run { site, trace, ledger }: Run, attempt: &Attempt) -> bool {
    let work = trace.jobs[attempt.job].work;
    if attempt.outcome != Outcome::Timeout || work.idle_from.is_some() || work.run_time > attempt.elapsed() {
        return false;
    }
    let class = work.class.and_then(|id| site.class_named(&trace.classes[id])).map(|id| &site.classes[id]);
    let held = ledger.holdings_of(attempt).first();
    let device = held.and_then(|held| Some(&site.cluster.nodes[held.node].devices[held.devices.iter().next()?]));
    let Some((class, device)) = class.filter(|class| class.limited_by != Bound::Host).zip(device) else { return false };
    // A generated user's limit has grown with the card, unless it met the partition's.
    let is_capped =
        ledger.jobs[attempt.job].filing.is_some_and(|own| attempt.elapsed() >= site.partitions[own.partition].max_time);
    let alone = work.run_time.scaled(Speed::of(&site.cluster, class, device.gpu_type).pace.alone());
    scenario.groups().is_empty() || is_capped || alone <= attempt.elapsed()
}

/// For each of the scenario's promises. `None` if nobody asked for anything.
pub fn shares_kept(scenario: &Scenario, run: Run, window: &Range<SimTime>) -> Vec<Option<f64>> {
    let (groups, Run { trace, ledger, .. }) = (scenario.groups(), run);
    let group_of = group_of_users(groups, trace);
    let kept = |promise: &Promise| {
        let group = groups.iter().position(|own| own.name == promise.to);
        let is_theirs = |&job: &JobId| match group {
            Some(_) => group_of[trace.jobs[job].ask.user] == group,
            None => promise.to == Promise::EVERYONE || run.account_of(job) == promise.to,
        };
        // A job that still waits for another at the end has not been let down itself.
        let is_due = |&job: &JobId| {
            promise.kind == PromiseKind::Result
                || ledger.jobs[job].outcome != Outcome::Pending
                || !matches!(ledger.jobs[job].reason, Some(Reason::Dependency | Reason::BeginTime))
        };
        let is_kept = |job: JobId| {
            ledger.last_attempt(job).filter(|own| own.failure.is_none()).is_some_and(|own| match promise.kind {
                PromiseKind::AllStart => own.wait() <= promise.within,
                PromiseKind::Start => own.wait() <= promise.within && !was_too_slow(scenario, run, own),
                PromiseKind::Result => {
                    own.end - trace.jobs[job].submit <= promise.within
                        && own.outcome != Outcome::Running
                        && !was_too_slow(scenario, run, own)
                }
            })
        };
        let jobs = JobId::each(&trace.submitted_within(window)).filter(is_theirs).filter(is_due);
        let verdicts: Vec<_> =
            match group.map(|place| &groups[place].rhythm).filter(|_| promise.kind == PromiseKind::AllStart) {
                Some(Rhythm::Class { meetings, .. }) => {
                    let mut classes = BTreeMap::new();
                    for job in jobs {
                        let meeting = meetings.iter().position(|own| own.contains(&trace.jobs[job].submit));
                        meeting.into_iter().for_each(|meeting| *classes.entry(meeting).or_insert(true) &= is_kept(job));
                    }
                    classes.into_values().collect()
                }
                _ => jobs.map(is_kept).collect(),
            };
        (!verdicts.is_empty()).then(|| verdicts.iter().filter(|&&kept| kept).count() as f64 / verdicts.len() as f64)
    };
    scenario.promises.iter().map(kept).collect()
}
