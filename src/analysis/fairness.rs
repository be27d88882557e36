//! Share error: the part of contested hardware that went to the wrong account. docs/admin.md defines it.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::costs::Rates;
use super::waits::{self, Waits};
use crate::base::{AssociationId, IdVec, Seconds, SimTime};
use crate::model::{Accounts, ChargedTo, Limit, LimitKind, Run, Site, Tres};

/// The period is looked at in this many instants.
const SAMPLES: i64 = 2000;
/// Added and taken off again, a rate may leave this much behind.
const CRUMB: f64 = 1e-6;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Fairness {
    /// Over windows of 7 days, and of 30. `None` if nothing was contested.
    pub error: Option<[f64; 2]>,
    /// Of all the cost that was delivered.
    pub contested: f64,
    pub error_by_week: Vec<Option<f64>>,
    /// The shares of the contested cost that each received, and was entitled to. With one account, each user, and under
    /// admission fair sharing each LocalQueue.
    pub parties: BTreeMap<String, [f64; 2]>,
    /// The p95 wait of each, contested or not.
    pub waits: BTreeMap<String, f64>,
}

/// The rate that is running; the rate, GPUs and jobs that are running or eligible; jobs that have waited a minute.
type Levels = [f64; 5];

/// The most GPUs and jobs that a user, or an account, may have running.
fn caps(site: &Site, limits: &[Limit], kinds: [&[LimitKind]; 2]) -> [f64; 2] {
    let is_gpu = |limit: &&Limit| {
        limit.tres.is_none_or(|id| matches!(&site.tres.0[id], Tres::Gres { name, kind: None } if name == "gpu"))
    };
    let enforced = || limits.iter().filter(|_| site.policy.enforce.limits).filter(is_gpu);
    kinds.map(|kinds| {
        enforced()
            .filter(|limit| kinds.contains(&limit.kind))
            .map(|limit| limit.value as f64)
            .fold(f64::INFINITY, f64::min)
    })
}

struct Tree<'a> {
    accounts: &'a Accounts,
    children: IdVec<AssociationId, Vec<AssociationId>>,
    caps: IdVec<AssociationId, [f64; 2]>,
}

impl Tree<'_> {
    /// What each user is entitled to, of all that is being delivered.
    fn divide(&self, levels: &IdVec<AssociationId, Levels>) -> IdVec<AssociationId, f64> {
        let (all, mut totals) = (&self.accounts.associations, levels.clone());
        for id in all.ids().rev() {
            let [running, wanted, gpus, jobs, _] = totals[id];
            let allowed = (self.caps[id][0] / gpus.max(CRUMB)).min(self.caps[id][1] / jobs.max(CRUMB)).min(1.0);
            totals[id] = [running, (wanted * allowed).max(running), gpus * allowed, jobs * allowed, 0.0];
            if let Some(parent) = self.accounts.share_parent(id).filter(|_| wanted > CRUMB) {
                totals[parent] = std::array::from_fn(|part| totals[parent][part] + totals[id][part]);
            }
        }
        let (mut entitled, weight) =
            (all.map(|_| 0.0), |id: AssociationId| f64::from(all[id].shares.unwrap_or(1)).max(CRUMB));
        entitled[Accounts::root()] = totals[Accounts::root()][0];
        for id in all.ids().filter(|&id| totals[id][1] > CRUMB) {
            let mut active: Vec<_> =
                self.children[id].iter().copied().filter(|&child| totals[child][1] > CRUMB).collect();
            active.sort_by(|&a, &b| (totals[a][1] / weight(a)).total_cmp(&(totals[b][1] / weight(b))));
            let (mut left, mut weights) = (entitled[id], active.iter().map(|&child| weight(child)).sum::<f64>());
            for child in active {
                entitled[child] = totals[child][1].min(left * weight(child) / weights.max(weight(child)));
                (left, weights) = (left - entitled[child], weights - weight(child));
            }
        }
        entitled
    }
}

impl Fairness {
    pub fn of(run @ Run { site, ledger, .. }: Run, window: &Range<SimTime>) -> Self {
        use LimitKind::*;
        let (accounts, all, rates, pool_of) =
            (&site.accounts, &site.accounts.associations, Rates::stated_or_even(site), site.islands());
        let own_caps = all.map(|association| {
            caps(
                site,
                &association.limits,
                [&[GrpTres], if association.user.is_some() { &[GrpJobs, MaxJobs] } else { &[GrpJobs] }],
            )
        });
        let mut tree = Tree { accounts, children: all.map(|_| Vec::new()), caps: own_caps.clone() };
        all.ids()
            .filter_map(|id| Some((accounts.share_parent(id)?, id)))
            .for_each(|(parent, id)| tree.children[parent].push(id));
        let step = Seconds(((window.end - window.start).0 / SAMPLES).max(1));
        let mut changes = vec![Vec::new(); ((window.end - window.start).0 / step.0) as usize + 1];
        let mut users = std::collections::BTreeSet::new();
        for attempt in ledger.attempts.iter() {
            let Some(ChargedTo { partition, association: Some(user), qos }) = ledger.jobs[attempt.job].charged_to
            else {
                continue;
            };
            let holdings = ledger.holdings_of(attempt);
            let (rate, gpus) = holdings
                .iter()
                .fold((0.0, 0), |(rate, gpus), held| (rate + rates.of_holding(held), gpus + held.devices.len()));
            for (from, until, levels) in [
                (attempt.start, attempt.end, [rate, 0.0, 0.0, 0.0, 0.0]),
                (attempt.eligible, attempt.end, [0.0, rate, gpus.into(), 1.0, 0.0]),
                ((attempt.eligible + Seconds::MINUTE).min(attempt.start), attempt.start, [0.0, 0.0, 0.0, 0.0, 1.0]),
            ] {
                let sample = |time: SimTime| {
                    ((time.max(window.start).ceil(window.start, step) - window.start).0 / step.0) as usize
                };
                for (time, sign) in [(from, 1.0), (until, -1.0)].into_iter().filter(|_| sample(from) < sample(until)) {
                    changes
                        .get_mut(sample(time))
                        .into_iter()
                        .for_each(|due| due.push((pool_of[partition], user, levels.map(|level| level * sign))));
                }
            }
            // A user's caps are taken from the QOS of their first job.
            for limits in [Some(qos), site.partitions[partition].qos]
                .into_iter()
                .flatten()
                .filter(|_| !users.contains(&user))
                .map(|id| &accounts.qos[id].limits)
            {
                let of_account = all[user]
                    .parent
                    .map(|account| (account, caps(site, limits, [&[MaxTresPerAccount], &[MaxJobsPerAccount]])));
                for (id, [gpus, jobs]) in
                    of_account.into_iter().chain([(user, caps(site, limits, [&[MaxTresPerUser], &[MaxJobs]]))])
                {
                    tree.caps[id] = [tree.caps[id][0].min(gpus), tree.caps[id][1].min(jobs)];
                }
            }
            users.insert(user);
        }
        let is_one_account =
            users.iter().all(|&user| users.first().is_some_and(|&first| all[first].account == all[user].account));
        let party = |user: AssociationId| {
            all[user]
                .user
                .as_ref()
                .filter(|_| is_one_account || site.kueue.is_some())
                .unwrap_or(&all[user].account)
                .as_str()
        };
        let (mut pools, mut delivered) = (BTreeMap::new(), 0.0);
        let mut windows: [BTreeMap<(i64, &str), [f64; 2]>; 2] = Default::default();
        for (sample, due) in (0..).zip(changes) {
            for (pool, user, change) in due {
                let levels_due: &mut Levels =
                    &mut pools.entry(pool).or_insert_with(|| all.map(|_| Levels::default()))[user];
                *levels_due = std::array::from_fn(|part| levels_due[part] + change[part]);
            }
            for levels in pools.values() {
                let mut active = users.iter().copied().filter(|&user| levels[user][3] > 0.5);
                delivered += active.clone().map(|user| levels[user][0]).sum::<f64>();
                let first = active.clone().next().map(party);
                if active.clone().any(|user| levels[user][4] > 0.5)
                    && active.clone().any(|user| Some(party(user)) != first)
                {
                    let entitled = tree.divide(levels);
                    for user in &mut active {
                        for (totals, days) in windows.iter_mut().zip([7, 30]) {
                            let of_period =
                                totals.entry(((step * sample).0 / (Seconds::DAY * days).0, party(user))).or_default();
                            *of_period = [of_period[0] + levels[user][0], of_period[1] + entitled[user]];
                        }
                    }
                }
            }
        }
        let mut waits = BTreeMap::<&str, Vec<_>>::new();
        for attempt in waits::last_attempts(run, window) {
            let user = ledger.jobs[attempt.job].charged_to.and_then(|charged_to| charged_to.association);
            user.into_iter().for_each(|user| waits.entry(party(user)).or_default().push(attempt.wait()));
        }
        let waits =
            waits.into_iter().filter_map(|(party, waits)| Some((party.into(), Waits::of(waits).p95?))).collect();
        Self { waits, ..Self::from_windows(&windows, delivered) }
    }

    fn from_windows(windows: &[BTreeMap<(i64, &str), [f64; 2]>; 2], delivered: f64) -> Self {
        let error = |horizon: usize, only: Option<i64>| {
            let parts = windows[horizon].iter().filter(|((window, _), _)| only.is_none_or(|only| only == *window));
            let (wrong, all) =
                parts.fold((0.0, 0.0), |(wrong, all), (_, [got, due])| (wrong + (got - due).abs(), all + got));
            (all > CRUMB).then(|| wrong / 2.0 / all)
        };
        let (contested, mut parties) =
            (windows[0].values().map(|[got, _]| got).sum::<f64>(), BTreeMap::<String, [f64; 2]>::new());
        for (&(_, party), of_party) in windows[0].iter().filter(|_| contested > CRUMB) {
            parties
                .entry(party.into())
                .or_default()
                .iter_mut()
                .zip(of_party)
                .for_each(|(total, part)| *total += part / contested);
        }
        Self {
            error: error(0, None).zip(error(1, None)).map(Into::into),
            contested: contested / delivered.max(CRUMB),
            error_by_week: (0..4).map(|week| error(0, Some(week))).collect(),
            parties,
            waits: BTreeMap::new(),
        }
    }
}
