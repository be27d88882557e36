//! Advance reservations: who may use them, and which nodes they close to everyone else (reservations.html).

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::alloc::NodeState;
use crate::base::{AssociationId, NodeId, NodeSet, ReservationId, Seconds, SimTime};
use crate::model::{Access, Reason, Request, Reservation, Site, VersionChange};
use crate::sched::slurm::state::{PartitionOption, RunningJobs, RunningRef, SchedulingKey};

#[derive(Clone, Copy)]
pub struct ReservedTimes {
    /// When the job's own reservation lets it start: the time asked about, if it may start then.
    pub starts: SimTime,
    /// The first end among the reservations that were in the way.
    pub first_end: SimTime,
}

/// A reservation that is not over.
struct Upcoming {
    id: ReservationId,
    /// The present or next occurrence. A floating reservation has one that is long over.
    next: Range<SimTime>,
    /// The earliest start of this reservation and all later in the list.
    first_start: SimTime,
    /// The words of its node set that have members.
    words: SmallVec<[(usize, u64); 1]>,
}

pub struct Reservations<'a> {
    site: &'a Site,
    upcoming: Vec<Upcoming>,
    /// For the start of each fixed one, in order, the nodes of all that have begun by then.
    closed_by: Vec<(SimTime, NodeSet)>,
    any_floats: bool,
    /// Those of cores or GPUs.
    partial: Vec<ReservationId>,
}

impl<'a> Reservations<'a> {
    pub fn new(site: &'a Site, now: SimTime) -> Self {
        let any_floats = site.reservations.iter().any(|reservation| reservation.floats_ahead.is_some());
        let partial = site.reservations.ids().filter(|&id| !site.reservations[id].parts.is_empty()).collect();
        let mut reservations = Self { site, upcoming: Vec::new(), closed_by: Vec::new(), any_floats, partial };
        reservations.advance_to(now);
        reservations
    }

    /// Call this whenever a reservation begins or ends.
    pub fn advance_to(&mut self, now: SimTime) {
        let mut first_start = SimTime::NEVER;
        let upcoming = |(id, reservation): (_, &Reservation)| {
            let floats = reservation.floats_ahead.is_some();
            let next = if floats { SimTime::LONG_AGO..SimTime::LONG_AGO } else { reservation.occurrence(now, now)? };
            first_start = first_start.min(next.start);
            let words = reservation.nodes.words().iter().copied().enumerate().filter(|&(_, bits)| bits != 0).collect();
            Some(Upcoming { id, next, first_start, words })
        };
        self.upcoming = self.site.reservations.entries().rev().filter_map(upcoming).collect();
        self.upcoming.reverse();
        let (mut starts, mut closed) =
            (Vec::from_iter(self.upcoming.iter().map(|next| (next.next.start, next.id))), self.site.cluster.no_nodes());
        starts.sort_unstable();
        self.closed_by.clear();
        for (start, id) in starts.into_iter().filter(|(_, id)| !self.partial.contains(id)) {
            closed.add_all(&self.site.reservations[id].nodes);
            self.closed_by.push((start, closed.clone()));
        }
    }

    /// Binds each option to the reservation that the job names, or adds an option for each magnetic one.
    pub fn bind(
        &self,
        now: SimTime,
        (user, association): (&str, Option<AssociationId>),
        request: &Request,
        options: &mut SmallVec<[PartitionOption; 1]>,
    ) -> Result<(), Reason> {
        let minds_end =
            request.reservation.is_none() && self.site.policy.version.has(VersionChange::MagneticMindsItsEnd);
        let bound = |option: &PartitionOption, id| PartitionOption {
            key: SchedulingKey { reservation: Some(id), must_end_within: minds_end, ..option.key },
            ..*option
        };
        let is_upcoming = |reservation: &Reservation| reservation.occurrence(now, now).is_some();
        if let Some(name) = &request.reservation {
            let id =
                self.site.reservations.id_where(|reservation| reservation.name == *name && is_upcoming(reservation));
            let id = id.ok_or(Reason::InvalidReservation)?;
            options.iter_mut().for_each(|option| *option = bound(option, id));
            return if self.admits(id, user, association) { Ok(()) } else { Err(Reason::AccessDenied) };
        }
        let unbound = options.len();
        for (id, reservation) in self.site.reservations.entries() {
            if reservation.magnetic && is_upcoming(reservation) && self.admits(id, user, association) {
                options.extend(options[..unbound].iter().map(|option| bound(option, id)).collect::<Vec<_>>());
            }
        }
        Ok(())
    }

    fn admits(&self, id: ReservationId, user: &str, association: Option<AssociationId>) -> bool {
        let (accounts, Reservation { users, accounts: listed, .. }) =
            (&self.site.accounts, &self.site.reservations[id]);
        let lineage = association.into_iter().flat_map(|id| accounts.lineage(id));
        let is_for_nobody = matches!((users, listed), (Access::All, Access::All));
        !is_for_nobody
            && users.admits([user].into_iter())
            && listed.admits(lineage.map(|id| accounts.associations[id].account.as_str()))
    }

    /// Leaves in `nodes` those that a job may use for `limit` from `start`.
    pub fn apply(
        &self,
        now: SimTime,
        key: &SchedulingKey,
        mut start: SimTime,
        limit: Seconds,
        nodes: &mut NodeSet,
    ) -> ReservedTimes {
        let (all, mut first_end) = (&self.site.reservations, SimTime::NEVER);
        let inside = key.reservation.map(|id| &all[id]).filter(|reservation| !reservation.flexible);
        if let Some(reservation) = inside {
            nodes.keep_only(&reservation.nodes);
            let is_in_time = |next: &Range<SimTime>| !key.must_end_within || next.start.max(start) + limit <= next.end;
            start = reservation
                .occurrence(now, start)
                .filter(is_in_time)
                .map_or(SimTime::NEVER, |next| next.start.max(start));
            if reservation.is_maintenance || start == SimTime::NEVER {
                return ReservedTimes { starts: start, first_end };
            }
        }
        let is_in_the_way = |id| {
            Some(id) != key.reservation && (all[id].is_maintenance || inside.is_none_or(|inside| !inside.overlaps))
        };
        let (end, nodes) = (start + limit, nodes.words_mut());
        for Upcoming { id, next, words, .. } in self.upcoming.iter().take_while(|upcoming| upcoming.first_start < end) {
            let is_final = start < next.end || (all[*id].repeats_every.is_none() && next.start > SimTime::LONG_AGO);
            let next = if is_final { Some(next.clone()) } else { all[*id].occurrence(now, start) };
            let Some(next) = next.filter(|next| next.start < end && start < next.end && is_in_the_way(*id)) else {
                continue;
            };
            for &(place, reserved) in words {
                first_end = if nodes[place] & reserved != 0 { first_end.min(next.end) } else { first_end };
                nodes[place] &= if all[*id].parts.is_empty() { !reserved } else { u64::MAX };
            }
        }
        ReservedTimes { starts: start, first_end }
    }

    pub fn any_is_partial(&self) -> bool {
        !self.partial.is_empty()
    }

    /// Shows a job that would run `during` only its side of the nodes whose cores or GPUs are reserved. `states`
    /// has the nodes that differ from those of `running`.
    #[inline]
    pub fn confine(
        &self,
        running: &RunningJobs,
        now: SimTime,
        key: &SchedulingKey,
        during: Range<SimTime>,
        is_gone: impl Fn(&RunningRef) -> bool,
        states: &mut FxHashMap<NodeId, NodeState>,
    ) {
        for &id in &self.partial {
            let (reservation, is_inside) = (&self.site.reservations[id], key.reservation == Some(id));
            let meets = reservation.occurrence(now, during.start).is_some_and(|next| next.start < during.end);
            for part in reservation.parts.iter().filter(|_| meets && !(is_inside && reservation.flexible)) {
                let inside = running.on_node[part.node]
                    .iter()
                    .filter(|job| !is_gone(job) && running.jobs[job.id].reservation == Some(id));
                let unused = part.cpus.saturating_sub(inside.map(|job| running.grant(job).cpus).sum());
                let all_devices = self.site.cluster.nodes[part.node].layout.all;
                let state = states.entry(part.node).or_insert_with(|| running.states[part.node].clone());
                if is_inside {
                    // What a reservation does not name, its jobs share with all others.
                    let devices = if part.devices.is_empty() { all_devices } else { part.devices };
                    state.confine(if part.cpus == 0 { u32::MAX } else { unused }, devices);
                } else {
                    state.confine(state.free_cpus().saturating_sub(unused), all_devices.without(part.devices));
                }
            }
        }
    }

    /// As [`Self::apply`] for a start now. Returns whether the job's own reservation lets it start.
    pub fn keep_open_now(&self, now: SimTime, key: &SchedulingKey, limit: Seconds, nodes: &mut NodeSet) -> bool {
        if key.reservation.is_some() || self.any_floats {
            return self.apply(now, key, now, limit, nodes).starts == now;
        }
        let begun = &self.closed_by[..self.closed_by.partition_point(|(start, _)| *start < now + limit)];
        begun.last().inspect(|(_, closed)| nodes.remove_all(closed));
        true
    }

    /// When a reservation other than the job's own next begins on one of `nodes`.
    pub fn next_start(&self, now: SimTime, key: &SchedulingKey, nodes: &NodeSet) -> SimTime {
        let others = self
            .site
            .reservations
            .entries()
            .filter(|(id, other)| Some(*id) != key.reservation && other.nodes.meets(nodes));
        others.filter_map(|(_, other)| Some(other.occurrence(now, now)?.start)).min().unwrap_or(SimTime::NEVER)
    }

    /// When the reservation in which a job starts now will end.
    pub fn end_for(&self, now: SimTime, key: &SchedulingKey) -> Option<SimTime> {
        let reservation = &self.site.reservations[key.reservation?];
        Some(reservation.occurrence(now, now).filter(|_| !reservation.flexible)?.end)
    }
}
