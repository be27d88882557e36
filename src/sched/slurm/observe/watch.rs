//! A close look at one job, for `explain`: who is in its way, and what its priority is made of.

use rustc_hash::FxHashSet;

use super::logs::Logs;
use super::view::QueueView;
use crate::alloc::Grant;
use crate::base::JobId;
use crate::model::{Cause, Reason, WatchSample};
use crate::sched::dependencies::Phase;
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::rules::pending_reason::holdup;
use crate::sched::slurm::state::{Entry, JobRecord, PendingId};

pub struct Watch {
    job: JobId,
    record: Option<PendingId>,
    cause: Option<Cause>,
}

impl Watch {
    pub fn new(job: JobId) -> Self {
        Self { job, record: None, cause: None }
    }

    /// Returns a sample if the job's cause has changed.
    pub fn look(&mut self, slurm: &Controller, view: &mut impl QueueView, logs: &Logs) -> Option<WatchSample> {
        if slurm.conditions.dependencies.phase(self.job) != Some(Phase::Pending) {
            self.cause = None;
            return None;
        }
        let has_job = |&id: &PendingId| slurm.pending.get(id).is_some_and(|record| record.tasks().contains(&self.job));
        self.record = self.record.filter(has_job).or_else(|| slurm.pending.entries().map(|(id, _)| id).find(has_job));
        let (id, cause) = (self.record?, logs.cause_of(self.record?));
        let cause = cause.filter(|_| std::mem::replace(&mut self.cause, cause) != cause)?;
        let queue: Vec<_> = (0..).map_while(|rank| view.entry_at(slurm, rank).copied()).collect();
        let (ahead, rest) = queue.split_at(queue.iter().take_while(|entry| entry.record != id).count());
        let priority = rest.first().map(|entry| {
            let shape = &slurm.shapes[entry.key.shape];
            (entry.priority(), slurm.priorities.factors(&slurm.pending[id], entry, shape, &slurm.fair_share))
        });
        Some(WatchSample {
            time: slurm.now,
            cause,
            in_the_way: in_the_way(slurm, &slurm.pending[id], cause, ahead),
            priority,
        })
    }
}

fn in_the_way(slurm: &Controller, record: &JobRecord, cause: Cause, ahead: &[Entry]) -> Vec<JobId> {
    let mut nodes = slurm.site.cluster.no_nodes();
    record.options.iter().for_each(|option| nodes.add_all(&slurm.demand(&option.key).allowed));
    let runs = slurm.running.by_end.jobs().chunk_by(|a, b| a.id == b.id).map(|job| &slurm.running.jobs[job[0].id]);
    match cause {
        Cause::Dependency => {
            let named = record.dependency.iter().flat_map(|dependency| &dependency.prerequisites);
            named
                .flat_map(|named| JobId::each(&named.jobs))
                .filter(|&job| !slurm.conditions.dependencies.is_over(job))
                .collect()
        }
        Cause::Limit(Reason::JobArrayTaskLimit) => {
            runs.filter(|run| run.record.array == record.array).map(|run| run.record.job).collect()
        }
        Cause::Limit(reason) => {
            let shares_limit =
                |scope| record.options.iter().any(|option| slurm.limits.counts_in(option.key.scope, reason, scope));
            runs.filter(|run| shares_limit(run.scope)).map(|run| run.record.job).collect()
        }
        Cause::Priority | Cause::BackfillReservation | Cause::NotReached => {
            let is_rival =
                |entry: &&Entry| slurm.demand(&entry.key).allowed.meets(&nodes) && holdup(slurm, &entry.key).is_none();
            let mut seen = FxHashSet::default();
            ahead
                .iter()
                .filter(is_rival)
                .map(|entry| slurm.pending[entry.record].job)
                .filter(|&job| seen.insert(job))
                .collect()
        }
        Cause::Deferred | Cause::Reservation | Cause::NodesDown | Cause::NodesNotReady | Cause::BeforeReplay => {
            Vec::new()
        }
        _ => {
            if matches!(cause, Cause::StrandedByCores | Cause::StrandedByMemory) {
                nodes.retain(|node| {
                    slurm.running.with_idle_device.contains(node) || slurm.site.cluster.nodes[node].sharing.is_some()
                });
            }
            let is_wanted = |grant: &Grant| {
                nodes.contains(grant.node) && (cause != Cause::NoFreeCard || !grant.holding().devices.is_empty())
            };
            runs.filter(|run| run.allocation.iter().any(is_wanted)).map(|run| run.record.job).collect()
        }
    }
}
