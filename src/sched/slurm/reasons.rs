//! What each job waits on, and for how long. An observer: it follows the state, not the passes, and changes no start.

use smallvec::SmallVec;

use super::Slurm;
use super::causes::{Room, Rooms};
use super::claims::Claims;
use super::groups::{Basis, Finding, Group, GroupId};
use super::logs::{Logs, Stall};
use super::record::{RecordId, Terms};
use crate::model::{Cause, Cluster, PartitionId, Reason};
use crate::sched::Decision;

type Partitions = SmallVec<[PartitionId; 8]>;

pub struct Reasons {
    pub logs: Logs,
    rooms: Rooms,
    seen_revision: u64,
}

impl Reasons {
    pub fn new(cluster: &Cluster) -> Self {
        Self { logs: Logs::default(), rooms: Rooms::new(cluster), seen_revision: 0 }
    }

    pub fn forget_nodes(&mut self) {
        self.rooms.forget();
        self.logs.groups.findings.iter_mut().for_each(|finding| finding.basis = None);
    }
}

impl Slurm<'_> {
    /// What keeps a queued job from starting, other than busy nodes and the jobs ahead of it.
    pub(super) fn holdup(&self, terms: &Terms) -> Option<Reason> {
        self.limit_in_the_way(terms).map(|(_, reason)| reason).or_else(|| self.lack_of_nodes(terms))
    }

    #[inline(always)]
    fn lack_of_nodes(&self, terms: &Terms) -> Option<Reason> {
        let demand = &self.shapes[terms.shape].demand;
        if self.site.reservations.is_empty() && demand.allowed.is_within(&self.occupancy.up) {
            return None;
        }
        let mut nodes = demand.allowed.shared_with(&self.occupancy.up);
        if self.apply_reservations(terms, self.now, terms.planned_limit(), &mut nodes).starts > self.now {
            return Some(Reason::Reservation);
        }
        let enough = nodes.has_at_least(demand.nodes.min)
            && demand.required.as_ref().is_none_or(|required| required.is_within(&nodes));
        (!enough).then_some(Reason::ReqNodeNotAvail)
    }

    /// Gives the next `tasks` of the record their delays, and tells the reason that they have had longest.
    pub(super) fn report_delays(&mut self, id: RecordId, tasks: u32) -> Option<Reason> {
        let (delays, longest) = self.reasons.as_mut()?.logs.account_for(self.now, id);
        let jobs = self.records[id].jobs().take(tasks as usize);
        self.decisions.extend(jobs.map(|job| Decision::Delayed { job, delays: delays.clone() }));
        longest
    }

    #[inline(never)]
    pub(super) fn review_reasons(&mut self, after_backfill: bool) {
        let Some(mut reasons) =
            self.reasons.take_if(|reasons| after_backfill || reasons.seen_revision != self.timers.revision)
        else {
            return;
        };
        reasons.seen_revision = self.timers.revision;
        let Reasons { logs, rooms, .. } = &mut reasons;
        logs.clear_exceptions(self.now);
        let (mut headless, mut claims, mut unreached) = (Partitions::new(), Claims::default(), 0);
        let changed = std::mem::take(&mut self.limits.changed);
        for finding in &mut logs.groups.findings {
            match finding.basis.filter(|basis| !basis.tallies.meets(changed)).map(|basis| basis.unheld) {
                Some(None) => continue,
                Some(Some((shape, partition))) => {
                    note_headless(&mut headless, partition);
                    note_room(finding, self.room_for(rooms, shape));
                }
                None => {
                    let group = &mut logs.groups.details[finding.group];
                    self.review_group(group, finding, rooms, &mut headless, after_backfill);
                }
            }
            finding.claim.inspect(|&claim| claims.add(claim, finding.members));
            unreached += usize::from(finding.cause == Cause::NotReached);
        }
        if after_backfill {
            self.note_reached(logs, unreached);
        }
        let foremost = self.foremost(logs, headless, &mut claims);
        for finding in &mut logs.groups.findings {
            let is_contested = finding.claim.is_some_and(|claim| claims.is_contested(claim));
            let cause = if is_contested { Cause::Priority } else { finding.cause };
            let stall = Some(Stall { reason: finding.reason, cause });
            if finding.stall != stall {
                finding.stall = stall;
                logs.groups.details[finding.group].log.switch(self.now, stall);
            }
        }
        for (id, group, as_head) in foremost {
            let Finding { reason, cause, .. } = *logs.groups.finding(group);
            let cause = as_head.filter(|_| cause == Cause::Priority).unwrap_or(cause);
            logs.add_exception(id, Stall { reason: if as_head.is_some() { Reason::Resources } else { reason }, cause });
        }
        self.reasons = Some(reasons);
    }

    /// Adds to `headless` the partitions in which nothing holds the group up.
    #[inline(never)]
    fn review_group(
        &mut self,
        group: &mut Group,
        finding: &mut Finding,
        rooms: &mut Rooms,
        headless: &mut Partitions,
        after_backfill: bool,
    ) {
        let (mut reason, mut cause, mut claim, mut least_distance) = (None, Cause::Priority, None, u8::MAX);
        let as_of = group.limits_as_of.replace(self.limits.change_count);
        for (terms, limit) in group.terms.iter().zip(group.limits.iter_mut()) {
            if as_of.is_none_or(|then| !self.limits.is_as_at(terms.scope, then)) {
                *limit = self.limit_in_the_way(terms).map(|(_, reason)| reason);
            }
            let (holdup, partition) = (limit.or_else(|| self.lack_of_nodes(terms)), self.shapes[terms.shape].partition);
            reason = if holdup.is_none() { Some(Reason::Priority) } else { reason.or(holdup) };
            if holdup.is_none() {
                note_headless(headless, partition);
            }
            let (own_cause, own_claim) = self.cause(rooms, terms, holdup);
            if distance_from_start(&own_cause) < least_distance {
                (cause, claim, least_distance) = (own_cause, own_claim, distance_from_start(&own_cause));
            }
        }
        let Some(reason) = reason else { return };
        // A limit stays a job's reason until a pass reaches the job again, which behind a blocked job only backfill does.
        let is_unseen = !after_backfill && self.site.policy.backfill.interval.is_some();
        if !(is_unseen && reason == Reason::Priority && matches!(finding.reason, Reason::Limit(..))) {
            finding.reason = reason;
        }
        note_room(finding, (cause, claim));
        finding.basis = self.basis(group, finding.reason);
    }

    fn basis(&self, group: &Group, reason: Reason) -> Option<Basis> {
        let ([terms], [limit]) = (group.terms.as_slice(), group.limits.as_slice()) else { return None };
        let shape = &self.shapes[terms.shape];
        let is_plain = reason == Reason::Priority && self.site.reservations.is_empty() && !shape.locked_out;
        if self.reference || (limit.is_none() && !is_plain) {
            return None;
        }
        let unheld = limit.is_none().then_some((terms.shape, shape.partition));
        Some(Basis { tallies: self.limits.deciding_tallies(terms.scope)?, unheld })
    }

    /// The jobs that contested cards stretch to, and the first in each partition that nothing holds up, with what that lacks.
    fn foremost(
        &mut self,
        logs: &mut Logs,
        mut headless: Partitions,
        claims: &mut Claims,
    ) -> Vec<(RecordId, GroupId, Option<Cause>)> {
        let (mut foremost, depth) =
            (Vec::<(RecordId, GroupId, Option<Cause>)>::new(), self.site.policy.backfill.max_tests as usize);
        let mut rank = 0;
        loop {
            let goes_on = !headless.is_empty() || (rank < depth && claims.any_left());
            let Some(entry) = goes_on.then(|| self.queue.get(rank)).flatten() else { break };
            rank += 1;
            let Some(group) = logs.group_of(entry.record) else { continue };
            let mut as_head = None;
            if headless.contains(&entry.partition) && self.holdup(&entry.terms).is_none() {
                let demand = &self.shapes[entry.terms.shape].demand;
                // A job that names its nodes blocks only those, so the next job is a head as well.
                if demand.required.is_none() {
                    headless.retain(|partition| *partition != entry.partition);
                }
                logs.groups.finding(group).reason = Reason::Priority;
                as_head = Some(if demand.gpus.is_some() || demand.shares.is_some() {
                    Cause::NoFreeCard
                } else {
                    Cause::NoFreeCores
                });
            }
            let listed = (!entry.is_lone).then(|| foremost.iter_mut().find(|(id, ..)| *id == entry.record)).flatten();
            if let Some((.., earlier)) = listed {
                *earlier = earlier.or(as_head);
            } else if logs.groups.finding(group).claim.is_some_and(|claim| claims.deal(claim)) || as_head.is_some() {
                foremost.push((entry.record, group, as_head));
            } else {
                rank += self.queue.count_like(&entry, rank);
            }
        }
        foremost
    }
}

#[inline(always)]
fn note_headless(headless: &mut Partitions, partition: PartitionId) {
    if headless.iter().all(|&other| other != partition) {
        headless.push(partition);
    }
}

/// A job that backfill has passed over remains so for as long as it fits.
#[inline(always)]
fn note_room(finding: &mut Finding, (cause, claim): Room) {
    if !matches!((finding.cause, cause), (Cause::BackfillReservation, Cause::NotReached)) {
        finding.cause = cause;
    }
    finding.claim = claim;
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
