//! Who used the GPU-hours, and who wasted them: as recorded where there is a record, and otherwise as simulated.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::hardware::{hours_within, parts};
use super::recorded_jobs::recorded_jobs;
use crate::base::SimTime;
use crate::model::{Outcome, Recording, Run, Scenario, Trace};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Hours {
    pub jobs: u64,
    pub allocated: f64,
    /// Of the allocated hours: those whose use is known, and those of them in which the GPUs were at work.
    pub measured: f64,
    pub busy: f64,
    /// Of jobs that failed, were preempted or lost their node.
    pub lost: f64,
}

impl Hours {
    fn of(allocated: f64, share_busy: Option<f64>, outcome: Outcome) -> Self {
        let is_lost = matches!(outcome, Outcome::Failed | Outcome::Preempted | Outcome::NodeFail);
        let measured = share_busy.map_or(0.0, |_| allocated);
        Self {
            jobs: 1,
            allocated,
            measured,
            busy: measured * share_busy.unwrap_or(0.0).min(1.0),
            lost: if is_lost { allocated } else { 0.0 },
        }
    }

    pub fn idle(&self) -> f64 {
        self.measured - self.busy
    }
}

impl AddAssign for Hours {
    fn add_assign(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.allocated += other.allocated;
        self.measured += other.measured;
        self.busy += other.busy;
        self.lost += other.lost;
    }
}

pub struct Usage<'a> {
    pub is_recorded: bool,
    /// By the names in [`Usage::COLUMNS`].
    pub rows: BTreeMap<[&'a str; 5], Hours>,
}

impl<'a> Usage<'a> {
    pub const COLUMNS: [&'static str; 5] = ["user", "account", "partition", "qos", "gpu_type"];

    /// A MIG slice counts as one GPU, as it does in sacct.
    pub fn recorded(scenario: &Scenario, trace: &'a Trace, recording: &'a Recording) -> Self {
        let mut rows = FxHashMap::<_, Hours>::default();
        for (job, recorded) in recorded_jobs(scenario, trace, recording) {
            let (Some(start), held, request) =
                (recorded.start, &recording.allocations[recorded.held], &trace.requests[job.ask.request])
            else {
                continue;
            };
            let hours = (recorded.end.min(recording.ends) - start).hours().max(0.0);
            let account = job.ask.account.map_or("", |account| &trace.accounts[account]);
            let (partition, qos) =
                (request.partitions.first().map_or("", String::as_str), request.qos.as_deref().unwrap_or_default());
            for gres in held.gres.iter().filter(|gres| gres.name == "gpu" && gres.count > 0) {
                let gpu_type = gres.kind.as_deref().unwrap_or_default();
                // NVML gives no figure for a MIG slice, and Slurm then records 0.
                let share_busy = recorded
                    .gpus_at_work
                    .filter(|_| !gpu_type.contains("g."))
                    .map(|at_work| f64::from(at_work) / held.gpus() as f64);
                let key = [trace.users[job.ask.user].as_str(), account, partition, qos, gpu_type];
                *rows.entry(key).or_default() += Hours::of(gres.count as f64 * hours, share_busy, job.work.exit);
            }
        }
        Self { is_recorded: true, rows: rows.into_iter().collect() }
    }

    /// A slice or a shard counts as its part of a card.
    pub fn simulated(run @ Run { site, trace, ledger }: Run<'a>, window: &Range<SimTime>) -> Self {
        let mut rows = FxHashMap::<_, Hours>::default();
        for attempt in ledger.attempts.iter() {
            let (hours, charged_to) =
                (hours_within(window, attempt.start, attempt.end), ledger.jobs[attempt.job].charged_to);
            let mut cards = BTreeMap::<&str, f64>::new();
            for (device, part) in
                ledger.holdings_of(attempt).iter().flat_map(|held| parts(&site.cluster, held)).filter(|_| hours > 0.0)
            {
                *cards.entry(&site.cluster.gpu_types[device.gpu_type].name).or_default() += device.card_share * part;
            }
            let [partition, qos] = charged_to.map_or([""; 2], |charged_to| {
                [&site.partitions[charged_to.partition].name, &site.accounts.qos[charged_to.qos].name]
            });
            for (gpu_type, cards) in cards {
                let key = [
                    trace.users[trace.jobs[attempt.job].ask.user].as_str(),
                    run.account_of(attempt.job),
                    partition,
                    qos,
                    gpu_type,
                ];
                *rows.entry(key).or_default() += Hours::of(cards * hours, attempt.busy.map(f64::from), attempt.outcome);
            }
        }
        Self { is_recorded: false, rows: rows.into_iter().collect() }
    }

    pub fn total(&self) -> Hours {
        let mut total = Hours::default();
        self.rows.values().for_each(|&hours| total += hours);
        total
    }

    /// By one of the columns, the largest first.
    pub fn by(&self, column: usize) -> Vec<(&'a str, Hours)> {
        let mut totals = BTreeMap::<_, Hours>::new();
        self.rows.iter().for_each(|(names, &hours)| *totals.entry(names[column]).or_default() += hours);
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_by(|a, b| b.1.allocated.total_cmp(&a.1.allocated));
        totals
    }
}
