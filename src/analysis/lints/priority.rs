//! Priority weights and decay: L9 and L10.

use super::Linter;
use super::finding::at;
use super::limits::{Owner, describe};
use crate::base::Seconds;
use crate::model::{Accounts, LimitKind};

/// A priority is a whole number, so a smaller weight tells fewer than this many levels of its factor apart.
const TINY_WEIGHT: f64 = 100.0;
const DROWNS: f64 = 100.0;
/// Every job has an age and a size, so those weights compete with fair-share for all. QOS and partitions are meant to outrank it.
const OUTWEIGHS: f64 = 10.0;

impl Linter<'_> {
    pub(super) fn priority(&mut self) {
        let (site, priority) = (self.site, &self.site.policy.priority);
        let ranked =
            site.accounts.qos.iter().find(|qos| qos.priority != site.accounts.qos[Accounts::normal_qos()].priority);
        if let Some(qos) = ranked.filter(|_| !priority.multifactor || priority.weights.qos == 0.0) {
            let message = format!(
                "QOS {} has Priority={}, which changes nothing while PriorityWeightQOS is 0",
                qos.name, qos.priority
            );
            self.add(
                "L9",
                if (self.written)(&["PriorityWeightQOS"]).is_some() {
                    at(&["PriorityWeightQOS"])
                } else {
                    at(&["qos", &qos.name])
                },
                message,
                "set PriorityWeightQOS, under priority/multifactor",
                |_| true,
            );
        }
        if priority.multifactor {
            self.weights();
            self.decay();
        }
    }

    fn weights(&mut self) {
        let priority = &self.site.policy.priority;
        let weights = &priority.weights;
        let tres = weights.tres.iter().map(|(_, weight)| weight.abs()).sum();
        let all = [
            ("Fairshare", weights.fair_share),
            ("Age", weights.age),
            ("QOS", weights.qos),
            ("Partition", weights.partition),
            ("JobSize", weights.job_size),
            ("Assoc", weights.association),
            ("TRES", tres),
        ];
        let (name, largest) = all.into_iter().fold(all[0], |best, next| if next.1 > best.1 { next } else { best });
        let rest = all.iter().map(|(_, weight)| weight).sum::<f64>() - largest;
        let flags = priority.flags;
        let is_raw = flags.raw_association || flags.raw_partition || flags.raw_qos || flags.raw_tres;
        let tiny = all[..if is_raw { 2 } else { 3 }]
            .iter()
            .find(|(_, weight)| *weight > 0.0 && *weight < TINY_WEIGHT)
            .copied();
        let (name, message, fix) = match tiny.or((largest < TINY_WEIGHT && !is_raw).then_some((name, largest))) {
            _ if largest == 0.0 => (
                name,
                "every priority weight is 0 or has no database behind it, so jobs run in \
                order of submission and fair-share does nothing"
                    .into(),
                "set \
                PriorityWeightFairshare and PriorityWeightAge, such as 10000 and 1000",
            ),
            Some((name, weight)) => (
                name,
                format!(
                    "PriorityWeight{name}={weight} gives its factor only {weight} \
                steps, so many jobs tie"
                ),
                "use weights of 1000 or more",
            ),
            None if rest > 0.0 && largest >= DROWNS * rest && !is_raw => (
                name,
                format!(
                    "PriorityWeight{name}={largest} \
                outweighs the other weights, which add up to {rest} and only break ties"
                ),
                "bring the weights within a factor of 10 or so, unless that is meant",
            ),
            None if weights.fair_share > 0.0 && weights.age.max(weights.job_size) >= OUTWEIGHS * weights.fair_share => {
                let (fair_share, (name, largest)) =
                    (weights.fair_share, if weights.age >= weights.job_size { all[1] } else { all[4] });
                (
                    name,
                    format!(
                        "PriorityWeight{name}={largest} outweighs PriorityWeightFairshare={fair_share}, so \
                    past usage hardly changes the order of jobs"
                    ),
                    "raise PriorityWeightFairshare above it",
                )
            }
            None => return,
        };
        let key = format!("PriorityWeight{name}");
        let place = at(&[if (self.written)(&[&key]).is_some() { &key } else { "PriorityType" }]);
        self.add("L9", place, message, fix, |_| true);
    }

    fn decay(&mut self) {
        let (site, priority) = (self.site, &self.site.policy.priority);
        let (half_life, place) = (priority.half_life, || at(&["PriorityDecayHalfLife"]));
        if half_life == Seconds::ZERO {
            if priority.usage_reset.is_none() {
                let message = "usage neither decays nor is reset, so old work counts against its users for ever".into();
                self.add("L10", place(), message, "set PriorityDecayHalfLife, or PriorityUsageResetPeriod", |_| true);
            }
            return;
        }
        let limits = site.partitions.entries().map(|(id, partition)| (self.longest_limit(partition), id, partition));
        let longest = limits.filter(|&(limit, ..)| limit < Seconds::UNLIMITED).max_by_key(|&(limit, ..)| limit);
        if let Some((limit, id, partition)) = longest.filter(|&(limit, ..)| limit >= half_life * 3) {
            let message = format!(
                "the half-life is {:.1} h and a job in {} may run for {:.0} h, so most of its usage is forgotten \
                 before it ends",
                half_life.hours(),
                partition.name,
                limit.hours()
            );
            self.add("L10", place(), message, "make PriorityDecayHalfLife at least as long as MaxTime", |jobs| {
                jobs.partition == id
            });
        }
        for (owner, limits) in Owner::all_with_limits(&site.accounts) {
            let is_fixed = matches!(owner, Owner::Qos(id) if site.accounts.qos[id].flags.no_decay);
            if let Some(limit) = limits.iter().find(|limit| limit.kind == LimitKind::GrpTresMins && !is_fixed) {
                let message = format!(
                    "{} on {} is not a fixed budget: what has been spent halves every {:.0} h",
                    describe(site, limit),
                    owner.name(site),
                    half_life.hours()
                );
                self.add(
                    "L10",
                    owner.place(site),
                    message,
                    "for a fixed budget, put it on a QOS with the flag NoDecay",
                    |jobs| owner.covers(site, jobs),
                );
            }
        }
    }
}
