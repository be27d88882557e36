//! What each job waits on, and for how long. An observer: it follows the state, not the passes, and changes no start.

use smallvec::SmallVec;

use super::Slurm;
use super::causes::Rooms;
use super::logs::{Logs, Stall};
use super::record::{RecordId, Terms};
use crate::model::{Cause, Cluster, Reason};
use crate::sched::Decision;

pub struct Reasons {
    pub logs: Logs,
    pub rooms: Rooms,
    seen_revision: u64,
}

impl Reasons {
    pub fn new(cluster: &Cluster) -> Self {
        Self { logs: Logs::default(), rooms: Rooms::new(cluster), seen_revision: 0 }
    }
}

impl Slurm<'_> {
    /// What keeps a queued job from starting, other than busy nodes and the jobs ahead of it.
    pub(super) fn holdup(&self, terms: &Terms) -> Option<Reason> {
        let demand = &self.shapes[terms.shape].demand;
        let lacks_nodes = || {
            if self.site.reservations.is_empty() && demand.allowed.is_within(&self.occupancy.up) {
                return None;
            }
            let mut nodes = demand.allowed.shared_with(&self.occupancy.up);
            if self.apply_reservations(terms, self.now, terms.planned_limit(), &mut nodes).starts > self.now {
                return Some(Reason::Reservation);
            }
            let enough = nodes.len() >= demand.nodes.min
                && demand.required.as_ref().is_none_or(|required| required.is_within(&nodes));
            (!enough).then_some(Reason::ReqNodeNotAvail)
        };
        self.limit_in_the_way(terms).map(|(_, reason)| reason).or_else(lacks_nodes)
    }

    /// Gives the next `tasks` of the record their delays, and tells the reason that they have had longest.
    pub(super) fn report_delays(&mut self, id: RecordId, tasks: u32) -> Option<Reason> {
        let (delays, longest) = self.reasons.as_mut()?.logs.account_for(self.now, id);
        let jobs = self.records[id].jobs().take(tasks as usize);
        self.decisions.extend(jobs.map(|job| Decision::Delayed { job, delays: delays.clone() }));
        longest
    }

    /// A limit stays a job's reason until a pass reaches the job again, which behind a blocked job only backfill does.
    pub(super) fn review_reasons(&mut self, after_backfill: bool) {
        let now = self.now;
        let Some(mut reasons) =
            self.reasons.take_if(|reasons| after_backfill || reasons.seen_revision != self.timers.revision)
        else {
            return;
        };
        reasons.seen_revision = self.timers.revision;
        let Reasons { logs, rooms, .. } = &mut reasons;
        logs.clear_heads(now);
        let has_backfill = self.site.policy.backfill.interval.is_some();
        let (mut headless, mut any_unreached) = (SmallVec::<[_; 8]>::new(), false);
        for group in logs.groups.values_mut() {
            let (mut reason, mut cause) = (None, None);
            for terms in &group.terms {
                let (holdup, partition) = (self.holdup(terms), self.shapes[terms.shape].partition);
                reason = if holdup.is_none() { Some(Reason::Priority) } else { reason.or(holdup) };
                if holdup.is_none() && !headless.contains(&partition) {
                    headless.push(partition);
                }
                cause = cause.into_iter().chain([self.cause(rooms, terms, holdup)]).min_by_key(distance_from_start);
            }
            let (Some(mut reason), Some(mut cause)) = (reason, cause) else { continue };
            let current = group.log.current();
            if let Some(Stall { reason: limit @ Reason::Limit(..), .. }) = current
                && reason == Reason::Priority
                && !after_backfill
                && has_backfill
            {
                reason = limit;
            }
            if cause == Cause::NotReached && current.is_some_and(|stall| stall.cause == Cause::BackfillReservation) {
                cause = Cause::BackfillReservation;
            }
            any_unreached |= cause == Cause::NotReached;
            if current != Some(Stall { reason, cause }) {
                group.log.switch(now, Some(Stall { reason, cause }));
            }
        }
        if after_backfill && any_unreached {
            self.note_reached(logs);
        }
        for rank in 0.. {
            let Some(entry) = (!headless.is_empty()).then(|| self.queue.get(rank)).flatten() else { break };
            if headless.contains(&entry.partition) && self.holdup(&entry.terms).is_none() {
                let demand = &self.shapes[entry.terms.shape].demand;
                // A job that names its nodes blocks only those, so the next job is a head as well.
                if demand.required.is_none() {
                    headless.retain(|partition| *partition != entry.partition);
                }
                logs.add_head(now, entry.record, demand.gpus.is_some() || demand.shares.is_some());
            }
        }
        self.reasons = Some(reasons);
    }
}

/// A job with several partitions waits on the one in which it comes nearest to starting.
fn distance_from_start(cause: &Cause) -> u8 {
    match cause {
        Cause::NotReached => 0,
        Cause::Reservation | Cause::StrandedByCores | Cause::StrandedByMemory | Cause::Fragmentation => 1,
        Cause::Priority => 2,
        _ => 3,
    }
}
