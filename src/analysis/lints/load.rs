//! A trace's GPU-hours, by what a mistake can depend on.

use rustc_hash::FxHashMap;

use crate::analysis::hardware::parts;
use crate::base::{AssociationId, GpuTypeId, PartitionId, QosId, Seconds};
use crate::model::{Outcome, Reason, Run};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Jobs {
    pub partition: PartitionId,
    pub qos: QosId,
    pub association: Option<AssociationId>,
    pub gpu_type: Option<GpuTypeId>,
    pub asks_for_gpus: bool,
    pub names_its_type: bool,
    pub has_shares: bool,
    pub has_several_devices: bool,
    pub bills_under_one: bool,
    pub names_its_limit: bool,
    pub outlasts_backfill_window: bool,
    pub waited_in_deep_queue: bool,
    pub pends_for_ever: Option<Reason>,
}

pub struct Load {
    kinds: Vec<(Jobs, f64)>,
    pub deepest_queue: usize,
}

impl Load {
    pub fn of(Run { site, trace, ledger }: Run) -> Self {
        let mut changes: Vec<_> =
            ledger.attempts.iter().flat_map(|attempt| [(attempt.eligible, 1), (attempt.start, -1)]).collect();
        changes.sort_unstable();
        let (mut depth, mut deepest, mut too_deep_at) = (0i64, 0, Vec::new());
        for (time, change) in changes {
            depth += change;
            deepest = deepest.max(depth);
            too_deep_at.extend((depth > site.policy.backfill.max_tests.into()).then_some(time));
        }
        let (mut places, mut kinds) = (FxHashMap::default(), Vec::<(Jobs, f64)>::new());
        for (id, fate) in ledger.jobs.entries() {
            let (Some(charged_to), job, attempt) = (fate.charged_to, &trace.jobs[id], ledger.last_attempt(id)) else {
                continue;
            };
            let (resources, partition) =
                (&trace.requests[job.ask.request].resources, &site.partitions[charged_to.partition]);
            let holdings = attempt.map_or(&[][..], |attempt| ledger.holdings_of(attempt));
            let devices = || holdings.iter().flat_map(|held| parts(&site.cluster, held));
            let limit = job.ask.time_limit.or(partition.default_time).unwrap_or(partition.max_time);
            let next_too_deep = |since| too_deep_at.get(too_deep_at.partition_point(|&time| time < since));
            let jobs = Jobs {
                partition: charged_to.partition,
                qos: charged_to.qos,
                association: charged_to.association,
                gpu_type: devices().next().map(|(device, _)| device.gpu_type),
                asks_for_gpus: !resources.gres.is_empty(),
                names_its_type: resources.gres.iter().any(|gres| gres.kind.is_some()),
                has_shares: holdings.iter().any(|held| held.shares > 0),
                has_several_devices: devices().count() > 1,
                bills_under_one: attempt.is_some_and(|attempt| attempt.billing < 1.0),
                names_its_limit: job.ask.time_limit.is_some_and(|limit| limit < Seconds::UNLIMITED),
                outlasts_backfill_window: limit > site.policy.backfill.window,
                waited_in_deep_queue: attempt
                    .is_some_and(|attempt| next_too_deep(attempt.eligible).is_some_and(|&time| time < attempt.start)),
                pends_for_ever: fate.reason.filter(|_| fate.outcome == Outcome::Pending),
            };
            let hours = match attempt {
                Some(attempt) => {
                    devices().map(|(device, part)| device.card_share * part).sum::<f64>() * attempt.elapsed().hours()
                }
                None => resources.gpus() as f64 * job.work.run_time.hours(),
            };
            let place = *places.entry(jobs).or_insert(kinds.len());
            if place == kinds.len() { kinds.push((jobs, hours)) } else { kinds[place].1 += hours }
        }
        Self { kinds, deepest_queue: deepest as usize }
    }

    pub fn has(&self, is_wanted: impl Fn(&Jobs) -> bool) -> bool {
        self.kinds.iter().any(|(jobs, _)| is_wanted(jobs))
    }

    pub fn gpu_hours(&self, bears_on: impl Fn(&Jobs) -> bool) -> f64 {
        self.kinds.iter().filter(|(jobs, _)| bears_on(jobs)).fold(0.0, |sum, (_, hours)| sum + hours)
    }
}
