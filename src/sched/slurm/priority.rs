//! A job's priority (priority_multifactor.html).

use super::fair_share::FairShare;
use super::queue::Entry;
use super::record::{Record, RecordId};
use super::shapes::Shape;
use crate::alloc::Demand;
use crate::model::{AssociationId, IdVec, PartitionId, Seconds, SimTime, Site, TresCounts};

/// `priority/basic` counts down from here.
const FIRST_BASIC_PRIORITY: u32 = 4_294_901_759;

/// How age counts at one instant.
#[derive(Clone, Copy, Default)]
pub struct Ageing {
    now: SimTime,
    longest: f64,
    weight: f64,
    pub only_increases: bool,
}

impl Ageing {
    #[inline(always)]
    fn term(self, accrues_from: SimTime) -> f64 {
        self.weight * ((self.now - accrues_from).0 as f64 / self.longest).clamp(0.0, 1.0)
    }

    /// It never falls as the age or another term rises.
    #[inline(always)]
    pub fn priority(self, accrues_from: SimTime, share: f64, steady_part: f64) -> u32 {
        ((self.term(accrues_from) + share + steady_part) as u32).max(1)
    }

    #[inline(always)]
    pub fn renew(self, entry: &mut Entry, share: f64) {
        let priority = self.priority(entry.accrues_from, share, entry.steady_priority);
        entry.set_priority(if self.only_increases { priority.max(entry.priority()) } else { priority });
    }
}

pub struct Priorities<'a> {
    site: &'a Site,
    last_basic: u32,
    cluster_cpus: f64,
    /// The divisors of the association, partition and QOS factors.
    largest: [f64; 3],
    partition_totals: IdVec<PartitionId, TresCounts>,
}

impl<'a> Priorities<'a> {
    pub fn new(site: &'a Site) -> Self {
        let flags = site.policy.priority.flags;
        let divisor = |raw: bool, values: &mut dyn Iterator<Item = u32>| {
            if raw { 1.0 } else { f64::from(values.fold(1, u32::max)) }
        };
        Self {
            site,
            last_basic: FIRST_BASIC_PRIORITY + 1,
            cluster_cpus: site.cluster.nodes.iter().map(|node| f64::from(node.cpus())).sum(),
            largest: [
                divisor(
                    flags.raw_association,
                    &mut site.accounts.associations.iter().map(|association| association.priority),
                ),
                divisor(
                    flags.raw_partition,
                    &mut site.partitions.iter().map(|partition| partition.priority_job_factor.into()),
                ),
                divisor(flags.raw_qos, &mut site.accounts.qos.iter().map(|qos| qos.priority)),
            ],
            partition_totals: site.partitions.map(|partition| crate::sched::usage::capacity(site, partition)),
        }
    }

    /// Each job gets one less than the lowest so far, so a positive nice holds back every later job as well.
    pub fn next_basic(&mut self, nice: i32) -> u32 {
        let priority = (i64::from(self.last_basic) - 1 - i64::from(nice)).clamp(1, u32::MAX.into()) as u32;
        self.last_basic = self.last_basic.min(priority);
        priority
    }

    /// A queue entry with the priority that Slurm computed at submission, or at the last tick since.
    pub fn entry(
        &self,
        id: RecordId,
        record: &Record,
        choice: usize,
        shape: &Shape,
        fair_share: &mut FairShare,
    ) -> Entry {
        let limit = record.choices[choice].terms.limit;
        if !self.site.policy.priority.multifactor {
            return Entry::new(self.site, id, record, choice, 0.0).with_priority(record.basic_priority);
        }
        let entry =
            Entry::new(self.site, id, record, choice, self.steady_part(record, shape, limit, shape.expected.cpus()));
        let priority = if fair_share.last_tick() > record.submit {
            self.sum(fair_share.last_tick(), &entry, entry.steady_priority, fair_share)
        } else {
            // Until a tick, job size counts the CPUs asked for and not those of a trial placement.
            self.sum(record.submit, &entry, self.steady_part(record, shape, limit, shape.asked.cpus()), fair_share)
        };
        entry.with_priority(priority)
    }

    pub fn ageing(&self, now: SimTime) -> Ageing {
        let settings = &self.site.policy.priority;
        let (longest, only_increases) = (settings.max_age.0.max(1) as f64, settings.flags.increase_only);
        Ageing { now, longest, weight: settings.weights.age, only_increases }
    }

    /// The weighted fair-share factor.
    #[inline(always)]
    pub fn share(&self, association: Option<AssociationId>, fair_share: &mut FairShare) -> f64 {
        let weight = self.site.policy.priority.weights.fair_share;
        weight * association.filter(|_| weight != 0.0).map_or(0.0, |id| fair_share.factor(id))
    }

    fn sum(&self, now: SimTime, entry: &Entry, steady_part: f64, fair_share: &mut FairShare) -> u32 {
        self.ageing(now).priority(entry.accrues_from, self.share(entry.association, fair_share), steady_part)
    }

    /// The weighted factors, as `sprio` shows them. None under `priority/basic`.
    pub fn factors(
        &self,
        record: &Record,
        entry: &Entry,
        shape: &Shape,
        fair_share: &mut FairShare,
    ) -> Vec<(&'static str, f64)> {
        let names = ["age", "fair-share", "association", "job size", "partition", "QOS", "TRES", "nice"];
        let (tick, limit) = (fair_share.last_tick(), entry.terms.limit);
        let cpus = if tick > record.submit { shape.expected.cpus() } else { shape.asked.cpus() };
        let moving = [self.ageing(tick).term(entry.accrues_from), self.share(entry.association, fair_share)];
        let terms = moving.into_iter().chain(self.steady_terms(record, shape, limit, cpus));
        names.into_iter().zip(terms).filter(|_| self.site.policy.priority.multifactor).collect()
    }

    fn steady_part(&self, record: &Record, shape: &Shape, limit: Seconds, cpus: u64) -> f64 {
        self.steady_terms(record, shape, limit, cpus).iter().sum()
    }

    /// The terms that neither age nor usage changes.
    fn steady_terms(&self, record: &Record, shape: &Shape, limit: Seconds, cpus: u64) -> [f64; 6] {
        let (site, weights) = (self.site, &self.site.policy.priority.weights);
        let [largest_association, largest_partition, largest_qos] = self.largest;
        let association = record.association.map_or(0, |id| site.accounts.associations[id].priority);
        let tres_term = |&(tres, weight): &(_, f64)| match self.partition_totals[shape.partition].of(tres) {
            _ if site.policy.priority.flags.raw_tres => shape.asked.of(tres) as f64 * weight,
            0 => 0.0,
            total => shape.asked.of(tres) as f64 / total as f64 * weight,
        };
        [
            weights.association * (f64::from(association) / largest_association),
            weights.job_size * self.size_factor(&shape.demand, limit, cpus as f64),
            weights.partition * (f64::from(site.partitions[shape.partition].priority_job_factor) / largest_partition),
            weights.qos * (f64::from(site.accounts.qos[record.qos].priority) / largest_qos),
            weights.tres.iter().map(tres_term).sum::<f64>(),
            -f64::from(record.nice),
        ]
    }

    fn size_factor(&self, demand: &Demand, limit: Seconds, cpus: f64) -> f64 {
        let settings = &self.site.policy.priority;
        let node_share = f64::from(demand.nodes.min) / self.site.cluster.nodes.len() as f64;
        let cpu_share = cpus / self.cluster_cpus;
        let size = match settings.flags.size_relative_to_time {
            true => node_share.max(cpu_share) / (limit.0 / 60).max(1) as f64,
            false => (node_share + cpu_share) / 2.0,
        };
        (if settings.favor_small { 1.0 - size } else { size }).clamp(0.0, 1.0)
    }
}
