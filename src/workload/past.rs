//! The fair-share usage that a run starts with: from the jobs before it, and from `sshare` for what they do not explain.

use rustc_hash::FxHashMap;

use crate::model::{Ask, AssociationId, IdVec, PastUsage, Recorded, RecordedShares, Seconds, SimTime, Site, Trace};
use crate::sched::{Directory, Quoter};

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
        return nonzero(start, &usage);
    };
    let at = recording.warm_start.unwrap_or(start);
    let earlier = || recording.earlier.iter().map(|(ask, recorded)| (ask, recorded));
    usage = usage_at(at, site, trace, earlier());
    let mut worked_back_from = None;
    let nearest =
        shares.iter().map(|table| (table, table.time.unwrap_or(at))).min_by_key(|(_, time)| (*time - at).0.abs());
    if let Some((table, taken)) = nearest {
        let kept = libm::pow(priority.kept_each_second(), (taken - at).0 as f64);
        if kept >= LEAST_KEPT && last_reset(site, taken) == last_reset(site, at) {
            let replayed = trace.jobs.iter().map(|job| &job.ask).zip(recording.jobs.iter());
            let explained = usage_at(taken, site, trace, earlier().chain(replayed));
            for row in &table.rows {
                let rest = row.usage - explained[row.association];
                if rest.abs() > NOISE * row.usage.max(explained[row.association]) {
                    usage[row.association] += rest / kept;
                    worked_back_from = Some(taken).filter(|_| rest > 0.0).or(worked_back_from);
                }
            }
        }
    }
    nonzero(at, &usage).map(|past| PastUsage { worked_back_from, ..past })
}

fn nonzero(at: SimTime, usage: &IdVec<AssociationId, f64>) -> Option<PastUsage> {
    let of_users: Vec<_> =
        usage.entries().map(|(user, &usage)| (user, usage)).filter(|&(_, usage)| usage >= 1.0).collect();
    (!of_users.is_empty()).then_some(PastUsage { at, of_users, worked_back_from: None })
}

fn last_reset(site: &Site, time: SimTime) -> SimTime {
    let Some(every) = site.policy.priority.usage_reset else { return SimTime::LONG_AGO };
    let midnights = (0..).map(|days| time.floor(SimTime::default(), Seconds::DAY) - Seconds::DAY * days).take(366);
    let period = |time: SimTime| every.period_at(Seconds(time.0));
    midnights.take_while(|&midnight| period(midnight) == period(time)).last().unwrap_or(time)
}

/// Jobs count with the billing that Slurm recorded, since a change of weights does not reach back.
fn usage_at<'a>(
    time: SimTime,
    site: &Site,
    trace: &Trace,
    jobs: impl Iterator<Item = (&'a Ask, &'a Recorded)>,
) -> IdVec<AssociationId, f64> {
    let (accounts, reset) = (&site.accounts, last_reset(site, time));
    let (directory, mut quoter, mut quoted) = (Directory::new(accounts), Quoter::new(site), FxHashMap::default());
    let decay = -libm::log(site.policy.priority.kept_each_second());
    let kept_since = |then: SimTime| libm::exp(-decay * (time - then).0 as f64);
    let mut usage = accounts.associations.map(|_| 0.0);
    for (ask, recorded) in jobs {
        let (request, end) = (&trace.requests[ask.request], recorded.end.min(time));
        let Some(start) = recorded.start.map(|start| start.max(reset)).filter(|&start| start < end) else { continue };
        let partition = request.partitions.first().and_then(|name| site.partition_named(name));
        let account = ask.account.map(|account| trace.accounts[account].as_str());
        let Some(user) = directory.find(&trace.users[ask.user], account, partition) else { continue };
        let by_weights =
            *quoted.entry(ask.request).or_insert_with(|| quoter.of_request(request).map_or(0.0, |quote| quote.billing));
        // sacct drops the fraction, which fair-share keeps.
        let billing =
            recorded.billing.map(f64::from).filter(|&whole| whole != by_weights.trunc()).unwrap_or(by_weights);
        let qos = request.qos.as_ref().and_then(|name| accounts.qos_named(name));
        let rate = billing * qos.map_or(1.0, |qos| accounts.qos[qos].usage_factor);
        usage[user] +=
            rate * if decay > 0.0 { (kept_since(end) - kept_since(start)) / decay } else { (end - start).0 as f64 };
    }
    usage
}
