//! A job's priority (priority_multifactor.html).

use super::fair_share::FairShare;
use crate::alloc::Demand;
use crate::base::{AssociationId, IdVec, PartitionId, Seconds, SimTime};
use crate::model::{Site, TresCounts};
use crate::sched::slurm::state::{Entry, JobRecord, PendingId, Shape, Shapes};
use crate::sched::usage;

/// `priority/basic` counts down from here.
const FIRST_BASIC_PRIORITY: u32 = 4_294_901_759;

/// How age counts at one instant.
#[derive(Clone, Copy)]
struct Ageing {
    now: SimTime,
    longest: f64,
    weight: f64,
}

impl Ageing {
    fn term(self, accrues_from: SimTime) -> f64 {
        self.weight * ((self.now - accrues_from).0 as f64 / self.longest).clamp(0.0, 1.0)
    }

    fn priority(self, accrues_from: SimTime, share: f64, steady_part: f64) -> u32 {
        ((self.term(accrues_from) + share + steady_part) as u32).max(1)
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
            partition_totals: site.partitions.map(|partition| usage::capacity(site, partition)),
        }
    }

    /// Each job gets one less than the lowest so far, so a positive nice holds back every later job as well.
    pub fn next_basic(&mut self, nice: i32) -> u32 {
        let priority = (i64::from(self.last_basic) - 1 - i64::from(nice)).clamp(1, u32::MAX.into()) as u32;
        self.note_basic(priority);
        priority
    }

    pub fn note_basic(&mut self, priority: u32) {
        self.last_basic = self.last_basic.min(priority);
    }

    /// A queue entry with the priority that Slurm computed at submission, or at the last tick since.
    pub fn entry(
        &self,
        id: PendingId,
        record: &JobRecord,
        option: usize,
        shapes: &Shapes,
        fair_share: &mut FairShare,
    ) -> Entry {
        let mut entry = Entry::new(self.site, id, record, option);
        if !self.site.policy.priority.multifactor {
            entry.set_priority(record.basic_priority);
            return entry;
        }
        let (shape, limit, tick) = (&shapes[entry.key.shape], entry.key.limit, fair_share.last_tick());
        entry.steady_priority = self.steady_part(record, shape, limit, shape.expected.cpus());
        // Until a tick, job size counts the CPUs asked for and not those of a trial placement.
        let steady_part = if tick > record.submit {
            entry.steady_priority
        } else {
            self.steady_part(record, shape, limit, shape.asked.cpus())
        };
        let share = self.share(entry.association, |id| fair_share.factor(id));
        entry.set_priority(self.ageing(tick.max(record.submit)).priority(entry.accrues_from, share, steady_part));
        entry
    }

    /// Gives the entries their priorities as of the last tick.
    pub fn renew<'e>(&self, entries: impl Iterator<Item = &'e mut Entry>, fair_share: &mut FairShare) {
        let (ageing, only_increases) =
            (self.ageing(fair_share.last_tick()), self.site.policy.priority.flags.increase_only);
        for entry in entries {
            let share = self.share(entry.association, |id| fair_share.factor(id));
            let priority = ageing.priority(entry.accrues_from, share, entry.steady_priority);
            entry.set_priority(if only_increases { priority.max(entry.priority()) } else { priority });
        }
    }

    fn ageing(&self, now: SimTime) -> Ageing {
        let settings = &self.site.policy.priority;
        Ageing { now, longest: settings.max_age.0.max(1) as f64, weight: settings.weights.age }
    }

    /// The weighted fair-share factor.
    fn share(&self, association: Option<AssociationId>, factor_of: impl FnOnce(AssociationId) -> f64) -> f64 {
        let weight = self.site.policy.priority.weights.fair_share;
        weight * association.filter(|_| weight != 0.0).map_or(0.0, factor_of)
    }

    /// The weighted factors of a queued job, as `sprio` shows them. There are none under `priority/basic`.
    pub fn factors(
        &self,
        record: &JobRecord,
        entry: &Entry,
        shape: &Shape,
        fair_share: &FairShare,
    ) -> Vec<(&'static str, f64)> {
        let names = ["age", "fair-share", "association", "job size", "partition", "QOS", "TRES", "nice"];
        let (tick, limit) = (fair_share.last_tick(), entry.key.limit);
        let cpus = if tick > record.submit { shape.expected.cpus() } else { shape.asked.cpus() };
        let share = self.share(entry.association, |id| fair_share.factor_of_queued_user(id));
        let terms = [self.ageing(tick).term(entry.accrues_from), share]
            .into_iter()
            .chain(self.steady_terms(record, shape, limit, cpus));
        names.into_iter().zip(terms).filter(|_| self.site.policy.priority.multifactor).collect()
    }

    fn steady_part(&self, record: &JobRecord, shape: &Shape, limit: Seconds, cpus: u64) -> f64 {
        self.steady_terms(record, shape, limit, cpus).iter().sum()
    }

    /// The terms that neither age nor usage changes.
    fn steady_terms(&self, record: &JobRecord, shape: &Shape, limit: Seconds, cpus: u64) -> [f64; 6] {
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
