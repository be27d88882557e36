//! What became of Kueue's quotas: used, lent and borrowed, the two waits, and evictions.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

use super::hardware::{cards_in, hours_within};
use super::timeline::{Bins, MOST_BINS};
use super::waits::Waits;
use crate::base::{Seconds, SimTime};
use crate::model::{
    Admission, Amount, BYTES_PER_MIB, CPU, Holder, HolderId, Kueue, Ledger, MEMORY, MILLI, Outcome, PairId, Quota, Run,
};

#[derive(Clone, Debug, Serialize)]
pub struct QueueFigures {
    pub queue: String,
    pub cohort: Option<String>,
    pub wait_for_quota_seconds: Option<f64>,
    pub wait_for_nodes_seconds: Option<f64>,
    pub preempted: u64,
    pub card_hours_lost_to_preemption: f64,
    /// Only for a report.
    pub quotas: Vec<QuotaUse>,
}

/// Means over the period, in CPUs, GiB or devices.
#[derive(Clone, Debug, Serialize)]
pub struct QuotaUse {
    pub flavor: String,
    pub resource: String,
    pub nominal: f64,
    pub used: f64,
    pub borrowed: f64,
    /// What others borrowed is shared out among those with idle quota to lend, in proportion.
    pub lent: f64,
    /// Of its own quota used, borrowed and lent, for each bin.
    #[serde(skip)]
    pub over_time: [Vec<f64>; 3],
}

#[derive(Clone, Debug, Serialize)]
pub struct KueueFigures {
    /// A job's wait is the sum of these two. The first includes any back-off.
    pub wait_for_quota_seconds: Waits,
    pub wait_for_nodes_seconds: Waits,
    /// By Kueue's reason.
    pub evictions: BTreeMap<String, u64>,
    pub queues: Vec<QueueFigures>,
    #[serde(skip)]
    pub bin: Seconds,
}

/// The number in which people count a resource.
pub fn in_units(resource: &str, amount: f64) -> f64 {
    match resource {
        CPU => amount / MILLI as f64,
        MEMORY | "ephemeral-storage" => amount / (BYTES_PER_MIB * 1024) as f64,
        _ => amount,
    }
}

impl KueueFigures {
    pub(super) fn of(run: Run, window: &Range<SimTime>, in_detail: bool) -> Option<Self> {
        let (objects, ledger) = (run.site.kueue.as_ref()?, run.ledger);
        let (counted, admitted) = (run.trace.submitted_within(window), ledger.admissions_by_job());
        let (mut waits, mut evictions) = (objects.holders.map(|_| [Vec::new(), Vec::new()]), BTreeMap::new());
        for (job, of_job) in admitted.entries().filter(|(job, _)| counted.contains(job)) {
            if let Some((attempt, last)) = ledger.last_attempt(job).zip(of_job.last) {
                let parts = [attempt.wait() - of_job.wait_for_nodes, of_job.wait_for_nodes];
                waits[last.queue].iter_mut().zip(parts).for_each(|(all, part)| all.push(part));
            }
        }
        let mut preempted = objects.holders.map(|_| (0, 0.0));
        for admission in ledger.admissions.iter().filter(|admission| counted.contains(&admission.job)) {
            let Some((why, by)) = admission.eviction else { continue };
            *evictions.entry(format!("{why:?}")).or_default() += 1;
            preempted[admission.queue].0 += u64::from(by.is_some());
        }
        for attempt in ledger.attempts.iter().filter(|attempt| attempt.outcome == Outcome::Preempted) {
            if let Some((from, last)) = run.lost_from(attempt).zip(admitted[attempt.job].last) {
                let cards = cards_in(&run.site.cluster, ledger.holdings_of(attempt));
                preempted[last.queue].1 += cards * hours_within(window, from, attempt.end);
            }
        }
        let mut quotas = objects.holders.map(|_| Vec::new());
        for pair in objects.pairs.ids().filter(|_| in_detail) {
            use_of_pair(objects, ledger, pair, window).for_each(|(queue, quota_use)| quotas[queue].push(quota_use));
        }
        let queues = objects.queues().map(|(id, holder, _)| QueueFigures {
            queue: holder.name.clone(),
            cohort: holder.parent.map(|parent| objects.holders[parent].name.clone()),
            wait_for_quota_seconds: Waits::of(waits[id][0].clone()).mean,
            wait_for_nodes_seconds: Waits::of(waits[id][1].clone()).mean,
            preempted: preempted[id].0,
            card_hours_lost_to_preemption: preempted[id].1,
            quotas: std::mem::take(&mut quotas[id]),
        });
        let all = |part: usize| Waits::of(waits.iter().flat_map(|of_queue| &of_queue[part]).copied());
        Some(Self {
            wait_for_quota_seconds: all(0),
            wait_for_nodes_seconds: all(1),
            evictions,
            queues: queues.collect(),
            bin: Bins::over(window, MOST_BINS).bin,
        })
    }
}

/// One holder's quota of a pair, as the run goes by.
struct Account {
    holder: HolderId,
    root: HolderId,
    quota: Quota,
    used: Amount,
    levels: [f64; 3],
    since: SimTime,
    bins: [Bins; 3],
}

impl Account {
    fn lendable(&self) -> Amount {
        (self.quota.nominal - self.used).clamp(0, self.quota.lending_limit.unwrap_or(Amount::MAX))
    }

    fn borrowed(&self) -> Amount {
        (self.used - self.quota.nominal).max(0)
    }

    fn set(&mut self, now: SimTime, levels: [f64; 3]) {
        if levels != self.levels {
            self.bins.iter_mut().zip(self.levels).for_each(|(bins, level)| bins.add(self.since, now, level));
            (self.levels, self.since) = (levels, now);
        }
    }
}

fn use_of_pair(
    objects: &Kueue,
    ledger: &Ledger,
    pair: PairId,
    window: &Range<SimTime>,
) -> impl Iterator<Item = (HolderId, QuotaUse)> {
    let account = |(holder, of_holder): (HolderId, &Holder)| {
        let (quota, bins) = (
            *of_holder.quotas.iter().find(|quota| quota.pair == pair)?,
            [(); 3].map(|()| Bins::over(window, MOST_BINS)),
        );
        Some(Account {
            holder,
            root: objects.root_of(holder),
            quota,
            used: 0,
            levels: [0.0; 3],
            since: window.start,
            bins,
        })
    };
    let mut accounts: Vec<_> = objects.holders.entries().filter_map(account).collect();
    accounts.sort_by_key(|account| (account.root, account.holder));
    let mut places = objects.holders.map(|_| 0);
    accounts.iter().enumerate().for_each(|(place, account)| places[account.holder] = place);
    let mut changes = Vec::new();
    for Admission { queue, during, claims, .. } in &ledger.admissions {
        for &(_, amount) in claims.iter().filter(|(claimed, _)| *claimed == pair) {
            changes.extend([(during.start, *queue, amount), (during.end, *queue, -amount)]);
        }
    }
    changes.sort_unstable();
    for (now, queue, change) in changes {
        accounts[places[queue]].used += change;
        let root = accounts[places[queue]].root;
        let tree = accounts.partition_point(|account| account.root < root)
            ..accounts.partition_point(|account| account.root <= root);
        let total = |part: fn(&Account) -> Amount| accounts[tree.clone()].iter().map(part).sum::<Amount>() as f64;
        let lent_part = (total(Account::borrowed) / total(Account::lendable).max(1.0)).min(1.0);
        for account in &mut accounts[tree] {
            account.set(
                now,
                [
                    (account.used - account.borrowed()) as f64,
                    account.borrowed() as f64,
                    account.lendable() as f64 * lent_part,
                ],
            );
        }
    }
    let (resource, length) = (objects.resource_of(pair), (window.end - window.start).0);
    accounts.into_iter().map(move |account| {
        let bin = account.bins[0].bin.0;
        let over_time =
            account.bins.map(|bins| bins.means().into_iter().map(|mean| in_units(resource, mean)).collect::<Vec<_>>());
        let weight = |place: i64| (length - place * bin).min(bin) as f64 / length as f64;
        let [within, borrowed, lent] = over_time
            .each_ref()
            .map(|means| means.iter().zip(0..).map(|(mean, place)| mean * weight(place)).sum::<f64>());
        let (flavor, nominal) =
            (objects.flavor_of(pair).name.clone(), in_units(resource, account.quota.nominal as f64));
        (
            account.holder,
            QuotaUse { flavor, resource: resource.into(), nominal, used: within + borrowed, borrowed, lent, over_time },
        )
    })
}
