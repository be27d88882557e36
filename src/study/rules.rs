//! Capacity or policy? The same jobs are run again without the site's reservations and limits.
//!
//! Watching a run cannot settle this. A reservation keeps long jobs from starting, they pile up, and from then on every
//! job is seen to wait because nothing is free.

use std::borrow::Cow;
use std::ops::Range;

use crate::analysis::{WaitCauses, WithoutRules};
use crate::base::{JobId, SimTime};
use crate::engine::{self, Options};
use crate::model::{Access, Ledger, Reservation, Run, SchedulerKind, Site};
use crate::sched::interface::Mode;

const RESERVATIONS: &str = "reservations";
const LIMITS: &str = "limits";
/// With less of the waiting removed than this, it is not worth two more runs to learn which rule removed it.
const WORTH_NAMING: f64 = 0.2;

/// A job that a limit holds is seen to wait for it, so with less than this there is no second run on their account.
const LEAST_SEEN_ON_LIMITS: f64 = 0.1;

/// Maintenance is for nobody, and is no rule that an admin could drop.
fn is_for_someone(reservation: &Reservation) -> bool {
    [&reservation.users, &reservation.accounts].iter().any(|access| !matches!(access, Access::All))
}

fn rules_of(site: &Site) -> Vec<&'static str> {
    let accounts = &site.accounts;
    let has_limits = accounts.qos.iter().any(|qos| !qos.limits.is_empty())
        || accounts.associations.iter().any(|row| !row.limits.is_empty());
    let rules = [
        (RESERVATIONS, site.reservations.iter().any(is_for_someone)),
        (LIMITS, has_limits && site.policy.enforce.limits),
    ];
    rules
        .into_iter()
        .filter(|&(_, is_set)| is_set && site.policy.scheduler == SchedulerKind::Slurm)
        .map(|(rule, _)| rule)
        .collect()
}

/// The share of the waiting that goes without these rules, over the jobs that start either way, and the causes of the rest.
fn run_without(rules: &[&str], run: Run, window: &Range<SimTime>, mode: Mode) -> (f64, Option<WaitCauses>) {
    let (mut site, mut trace) = (run.site.clone(), Cow::Borrowed(run.trace));
    if rules.contains(&RESERVATIONS) {
        site.reservations =
            site.reservations.iter().filter(|reservation| !is_for_someone(reservation)).cloned().collect();
        site.partitions.iter_mut().for_each(|partition| partition.requires_reservation = false);
        site.accounts.qos.iter_mut().for_each(|qos| qos.flags.requires_reservation = false);
        if trace.requests.iter().any(|request| request.reservation.is_some()) {
            trace.to_mut().requests.iter_mut().for_each(|request| request.reservation = None);
        }
    }
    site.policy.enforce.limits &= !rules.contains(&LIMITS);
    let ledger = engine::simulate(&site, &trace, Options { mode, ..Options::default() });
    let wait = |ledger: &Ledger, job| ledger.last_attempt(job).map(|attempt| attempt.wait().0 as f64);
    let pairs =
        JobId::each(&trace.submitted_within(window)).filter_map(|job| wait(run.ledger, job).zip(wait(&ledger, job)));
    let (with, without) = pairs.fold((0.0, 0.0), |sums, (with, without)| (sums.0 + with, sums.1 + without));
    (
        f64::max(with - without, 0.0) / f64::max(with, 1.0),
        WaitCauses::of(Run { site: &site, trace: &trace, ledger: &ledger }, window),
    )
}

pub fn settle(causes: &mut WaitCauses, run: Run, window: &Range<SimTime>, mode: Mode) {
    let rules = rules_of(run.site);
    let seen_on_limits: f64 = causes.causes.iter().filter(|row| row.limit.is_some()).map(|row| row.share).sum();
    let may_matter = |&rule: &&str| rule == RESERVATIONS || seen_on_limits >= LEAST_SEEN_ON_LIMITS;
    if !rules.iter().any(may_matter) || causes.causes.is_empty() {
        return;
    }
    let (share_removed, Some(unruled)) = run_without(&rules, run, window, mode) else { return };
    let alone = |&rule: &&'static str| (rule, run_without(&[rule], run, window, Mode { reasons: false, ..mode }).0);
    let each = rules.iter().filter(|_| rules.len() > 1 && share_removed >= WORTH_NAMING).map(alone);
    let mostly = each.max_by(|a, b| a.1.total_cmp(&b.1));
    causes.settle(WithoutRules { rules, share_removed, mostly }, &unruled);
}
