//! A close look at one job: who is in its way, and what its priority is made of.

use super::Slurm;
use super::record::RecordId;
use crate::model::{Cause, JobId, NodeBits, Sighting};
use crate::sched::Decision;

pub struct Watch {
    job: JobId,
    record: Option<RecordId>,
    cause: Option<Cause>,
}

impl Watch {
    pub fn new(job: JobId) -> Self {
        Self { job, record: None, cause: None }
    }
}

impl Slurm<'_> {
    pub(super) fn look_at_watched_job(&mut self) {
        let Some(watch) = self.watch.as_mut().filter(|watch| self.conditions.is_pending(watch.job)) else {
            return self.watch.iter_mut().for_each(|watch| watch.cause = None);
        };
        let job = watch.job;
        let holds_it =
            |&id: &RecordId| self.records.get(id).is_some_and(|own| (own.job..own.job.plus(own.tasks)).contains(&job));
        watch.record =
            watch.record.filter(holds_it).or_else(|| self.records.entries().map(|(id, _)| id).find(holds_it));
        let Some((id, reasons)) = watch.record.zip(self.reasons.as_ref()) else { return };
        let cause = reasons.logs.cause_of(id);
        if let Some(cause) = cause.filter(|_| std::mem::replace(&mut watch.cause, cause) != cause) {
            self.queue.settle();
            let entry = self.queue.iter().find(|entry| entry.record == id).copied();
            let priority = entry.map(|entry| {
                let shape = &self.shapes[entry.terms.shape];
                (entry.priority(), self.priorities.factors(&self.records[id], &entry, shape, &mut self.fair_share))
            });
            let in_the_way = self.in_the_way(id, cause);
            self.decisions.push(Decision::Sighted(Sighting { time: self.now, cause, in_the_way, priority }));
        }
    }

    fn in_the_way(&mut self, id: RecordId, cause: Cause) -> Vec<JobId> {
        let record = &self.records[id];
        let mut nodes = self.site.cluster.no_nodes();
        record.choices.iter().for_each(|choice| nodes.add_all(&self.shapes[choice.terms.shape].demand.allowed));
        let runs = self.occupancy.by_turn.iter().map(|lease| &self.occupancy.runs[lease.run]);
        match cause {
            Cause::Dependency => {
                let named = record.dependency.iter().flat_map(|dependency| &dependency.prerequisites);
                named.flat_map(|named| JobId::each(&named.jobs)).filter(|&job| !self.conditions.is_over(job)).collect()
            }
            Cause::Limit(crate::model::Reason::JobArrayTaskLimit) => {
                runs.filter(|run| run.record.array == record.array).map(|run| run.record.job).collect()
            }
            Cause::Limit(reason) => {
                let shares_it =
                    |scope| record.choices.iter().any(|own| self.limits.counts_in(own.terms.scope, reason, scope));
                runs.filter(|run| shares_it(run.scope)).map(|run| run.record.job).collect()
            }
            Cause::Priority | Cause::BackfillReservation | Cause::NotReached => {
                let ahead: Vec<_> =
                    (0..).map_while(|rank| self.queue.get(rank).filter(|entry| entry.record != id)).collect();
                let rivals = ahead.iter().filter(|entry| {
                    self.shapes[entry.terms.shape].demand.allowed.meets(&nodes) && self.holdup(&entry.terms).is_none()
                });
                let mut seen = rustc_hash::FxHashSet::default();
                rivals.map(|entry| self.records[entry.record].job).filter(|&job| seen.insert(job)).collect()
            }
            Cause::Deferred | Cause::Reservation | Cause::NodesDown | Cause::BeforeReplay => Vec::new(),
            _ => {
                if matches!(cause, Cause::StrandedByCores | Cause::StrandedByMemory) {
                    nodes.retain(|node| {
                        self.occupancy.states[node].has_idle_device() || self.site.cluster.nodes[node].sharing.is_some()
                    });
                }
                let holds_it = |grant: &crate::alloc::Grant| {
                    nodes.contains(grant.node) && (cause != Cause::NoFreeCard || !grant.holding().devices.is_empty())
                };
                runs.filter(|run| run.allocation.iter().any(holds_it)).map(|run| run.record.job).collect()
            }
        }
    }
}
