//! The fair-share usage and spent budgets that a run starts with: from the jobs before it, and from `sshare` for what they do not explain.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::base::{AssociationId, IdVec, QosId, Seconds, SimTime};
use crate::model::{
    Accounts, Ask, Directory, Limit, LimitHolder, PastUsage, Recorded, RecordedShares, RecordedTres, Recording, Site,
    Spending, Trace, Tres, TresCounts,
};
use crate::sched;

/// Working back from a later `sshare` magnifies its errors, so it is not done over more than two half-lives.
const LEAST_KEPT: f64 = 0.25;
/// `sshare` lags by a tick, so a smaller difference from what the jobs explain is not taken for usage.
const NOISE: f64 = 0.1;

pub fn past_usage(site: &Site, trace: Option<&Trace>, shares: &[RecordedShares]) -> Option<PastUsage> {
    let priority = &site.policy.priority;
    let start = trace.map_or(SimTime::default(), |trace| trace.clock.start);
    let mut usage = site.accounts.associations.map(|_| 0.0);
    let Some((trace, recording)) = trace.and_then(|trace| Some((trace, trace.recording.as_ref()?))) else {
        shares.last()?.rows.iter().for_each(|row| usage[row.association] = row.usage);
        return nonzero(start, &usage, budgets(site, &[], &usage));
    };
    let at = recording.warm_start.unwrap_or(start);
    let earlier = || recording.earlier.iter().map(|(ask, recorded)| (ask, recorded));
    let charges = charges_at(at, site, (trace, recording), earlier());
    usage = usage_of(site, &charges);
    let mut worked_back_from = None;
    let nearest =
        shares.iter().map(|table| (table, table.time.unwrap_or(at))).min_by_key(|(_, time)| (*time - at).0.abs());
    if let Some((table, taken)) = nearest {
        let kept = libm::pow(priority.kept_each_second(), (taken - at).0 as f64);
        if kept >= LEAST_KEPT && last_reset(site, taken) == last_reset(site, at) {
            let replayed = trace.jobs.iter().map(|job| &job.ask).zip(recording.jobs.iter());
            let explained = usage_of(site, &charges_at(taken, site, (trace, recording), earlier().chain(replayed)));
            for row in &table.rows {
                let rest = row.usage - explained[row.association];
                if rest.abs() > NOISE * row.usage.max(explained[row.association]) {
                    usage[row.association] += rest / kept;
                    worked_back_from = Some(taken).filter(|_| rest > 0.0).or(worked_back_from);
                }
            }
        }
    }
    nonzero(at, &usage, budgets(site, &charges, &usage)).map(|past| PastUsage { worked_back_from, ..past })
}

fn nonzero(at: SimTime, usage: &IdVec<AssociationId, f64>, budgets: Vec<Spending>) -> Option<PastUsage> {
    let of_users: Vec<_> =
        usage.entries().map(|(user, &usage)| (user, usage)).filter(|&(_, usage)| usage >= 1.0).collect();
    (!of_users.is_empty() || !budgets.is_empty()).then_some(PastUsage { at, of_users, budgets, worked_back_from: None })
}

fn last_reset(site: &Site, time: SimTime) -> SimTime {
    let Some(every) = site.policy.priority.usage_reset else { return SimTime::LONG_AGO };
    let midnights = (0..).map(|days| time.floor(SimTime::default(), Seconds::DAY) - Seconds::DAY * days).take(366);
    let period = |time: SimTime| every.period_at(Seconds(time.0));
    midnights.take_while(|&midnight| period(midnight) == period(time)).last().unwrap_or(time)
}

/// The time for which one user held one kind of allocation, times the UsageFactor of its QOS.
struct Charge {
    user: AssociationId,
    /// The job's own, and its partition's.
    qos: [Option<QosId>; 2],
    counts: TresCounts,
    billing: f64,
    seconds: f64,
    seconds_after_decay: f64,
}

/// Jobs count with the billing that Slurm recorded, since a change of weights does not reach back.
fn charges_at<'a>(
    time: SimTime,
    site: &Site,
    (trace, recording): (&Trace, &Recording),
    jobs: impl Iterator<Item = (&'a Ask, &'a Recorded)>,
) -> Vec<Charge> {
    let (accounts, reset, directory) = (&site.accounts, last_reset(site, time), Directory::new(&site.accounts));
    let decay = -libm::log(site.policy.priority.kept_each_second());
    let kept_since = |then: SimTime| libm::exp(-decay * (time - then).0 as f64);
    let new_charge = |ask: &Ask, held: &RecordedTres| {
        let request = &trace.requests[ask.request];
        let partition = request.partitions.first().map_or(site.default_partition, |name| site.partition_named(name));
        let account = ask.account.map(|account| trace.accounts[account].as_str());
        let user = directory.find(&trace.users[ask.user], account, partition)?;
        let (mut counts, by_weights) = sched::count_recorded(site, partition, held);
        // sacct drops the fraction, which fair-share keeps.
        let billing = held.billing.filter(|&whole| whole != by_weights as u64).map_or(by_weights, |whole| whole as f64);
        counts.set_billing(billing as u64);
        let named = request.qos.as_ref().and_then(|name| accounts.qos_named(name));
        let known_qos = named.or(accounts.associations[user].default_qos).unwrap_or(Accounts::normal_qos());
        let qos = [Some(known_qos), partition.and_then(|id| site.partitions[id].qos).filter(|&qos| qos != known_qos)];
        Some(Charge { user, qos, counts, billing, seconds: 0.0, seconds_after_decay: 0.0 })
    };
    let (mut charges, mut places) = (Vec::new(), FxHashMap::default());
    for (ask, recorded) in jobs {
        let end = recorded.end.min(time);
        let Some(start) = recorded.start.map(|start| start.max(reset)).filter(|&start| start < end) else { continue };
        let place = places.entry((ask.user, ask.account, recorded.held)).or_insert_with(|| {
            charges.push(new_charge(ask, &recording.allocations[recorded.held])?);
            Some(charges.len() - 1)
        });
        let Some(charge) = place.map(|place| &mut charges[place]) else { continue };
        let (factor, seconds) =
            (charge.qos[0].map_or(1.0, |qos| accounts.qos[qos].usage_factor), (end - start).0 as f64);
        charge.seconds += factor * seconds;
        charge.seconds_after_decay +=
            factor * if decay > 0.0 { (kept_since(end) - kept_since(start)) / decay } else { seconds };
    }
    charges
}

fn usage_of(site: &Site, charges: &[Charge]) -> IdVec<AssociationId, f64> {
    let mut usage = site.accounts.associations.map(|_| 0.0);
    charges.iter().for_each(|charge| usage[charge.user] += charge.billing * charge.seconds_after_decay);
    usage
}

/// What is spent of each budget. An association's RawUsage is also what it has spent of `billing`, so `sshare` counts there.
fn budgets(site: &Site, charges: &[Charge], usage: &IdVec<AssociationId, f64>) -> Vec<Spending> {
    let (accounts, mut spent) = (&site.accounts, BTreeMap::new());
    let has_budget = |limits: &[Limit]| limits.iter().any(|limit| limit.kind.is_budget());
    let above = |user| accounts.lineage(user).filter(|&id| has_budget(&accounts.associations[id].limits));
    let mut spend = |owner, counts: &TresCounts, seconds: f64, wall_seconds: f64| {
        let nothing = || Spending { owner, tres_seconds: vec![0.0; counts.0.len()], wall_seconds: 0.0 };
        let spending = spent.entry(owner).or_insert_with(nothing);
        spending.tres_seconds.iter_mut().zip(&counts.0).for_each(|(sum, &count)| *sum += count as f64 * seconds);
        spending.wall_seconds += wall_seconds;
    };
    for charge in charges {
        let (mut without_billing, decayed) = (charge.counts.clone(), charge.seconds_after_decay);
        without_billing.set_billing(0);
        above(charge.user).for_each(|id| spend(LimitHolder::Association(id), &without_billing, decayed, decayed));
        for id in charge.qos.into_iter().flatten().filter(|&id| has_budget(&accounts.qos[id].limits)) {
            let seconds = if accounts.qos[id].flags.no_decay { charge.seconds } else { decayed };
            spend(LimitHolder::Qos(id), &charge.counts, seconds, seconds);
        }
    }
    let only_billing = TresCounts(site.tres.0.iter().map(|tres| (*tres == Tres::Billing).into()).collect());
    for (user, &usage) in usage.entries().filter(|&(_, &usage)| usage > 0.0) {
        above(user).for_each(|id| spend(LimitHolder::Association(id), &only_billing, usage, 0.0));
    }
    spent.into_values().collect()
}
