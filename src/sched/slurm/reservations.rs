//! Advance reservations: who may use them, and which nodes they close to everyone else (reservations.html).

use smallvec::SmallVec;

use super::Slurm;
use super::record::{Choice, Terms};
use crate::model::{Access, AssociationId, NodeSet, Reason, Request, Reservation, Seconds, SimTime};

pub struct ReservedTimes {
    /// When the job's own reservation lets it start: the time asked about, if it may start then.
    pub starts: SimTime,
    /// The first end among the reservations that were in the way.
    pub first_end: SimTime,
}

impl Slurm<'_> {
    /// Binds each choice to the reservation that the job names, or puts magnetic ones ahead of them.
    pub(super) fn add_reservations(
        &self,
        user: &str,
        association: Option<AssociationId>,
        request: &Request,
        choices: &mut SmallVec<[Choice; 1]>,
    ) -> Result<(), Reason> {
        let (accounts, reservations) = (&self.site.accounts, &self.site.reservations);
        let admits = |reservation: &Reservation| {
            let lineage = association.into_iter().flat_map(|id| accounts.lineage(id));
            let is_for_nobody = matches!((&reservation.users, &reservation.accounts), (Access::All, Access::All));
            !is_for_nobody
                && reservation.users.admits([user].into_iter())
                && reservation.accounts.admits(lineage.map(|id| accounts.associations[id].account.as_str()))
        };
        let is_current = |reservation: &Reservation| reservation.occurrence(self.now, self.now).is_some();
        let bound = |choice: &Choice, id| Choice { terms: Terms { reservation: Some(id), ..choice.terms }, ..*choice };
        if let Some(name) = &request.reservation {
            let id = reservations
                .id_where(|known| known.name == *name && is_current(known))
                .ok_or(Reason::InvalidReservation)?;
            choices.iter_mut().for_each(|choice| *choice = bound(choice, id));
            return if admits(&reservations[id]) { Ok(()) } else { Err(Reason::AccessDenied) };
        }
        let plain = choices.len();
        for (id, _) in reservations.entries().filter(|(_, known)| known.magnetic && is_current(known) && admits(known))
        {
            choices.extend(choices[..plain].iter().map(|choice| bound(choice, id)).collect::<Vec<_>>());
        }
        Ok(())
    }

    /// Leaves in `nodes` those that a job may use for `limit` from `start`.
    #[inline(always)]
    pub(super) fn apply_reservations(
        &self,
        terms: &Terms,
        start: SimTime,
        limit: Seconds,
        nodes: &mut NodeSet,
    ) -> ReservedTimes {
        let mut times = ReservedTimes { starts: start, first_end: SimTime::NEVER };
        if let Some(own) = terms.reservation.map(|id| &self.site.reservations[id]).filter(|own| !own.flexible) {
            nodes.keep_only(&own.nodes);
            times.starts = own.occurrence(self.now, start).map_or(SimTime::NEVER, |next| next.start.max(start));
            return times;
        }
        for (_, other) in self.site.reservations.entries().filter(|&(id, _)| Some(id) != terms.reservation) {
            if let Some(next) = other.occurrence(self.now, start).filter(|next| next.start < start + limit) {
                times.first_end =
                    if nodes.meets(&other.nodes) { times.first_end.min(next.end) } else { times.first_end };
                nodes.remove_all(&other.nodes);
            }
        }
        times
    }

    /// The last second in which the job could start and end before a reservation that is not yet in its way.
    pub(super) fn last_start_before_reservation(&self, terms: &Terms) -> SimTime {
        let fixed = self.site.reservations.iter().filter(|reservation| reservation.floats_ahead.is_none());
        let last_starts =
            fixed.filter_map(|other| Some(other.occurrence(self.now, self.now)?.start - terms.planned_limit()));
        last_starts.filter(|&last| last >= self.now).min().unwrap_or(SimTime::NEVER)
    }

    /// When the reservation in which a job starts now will end.
    pub(super) fn reserved_until(&self, terms: &Terms) -> Option<SimTime> {
        let own = &self.site.reservations[terms.reservation?];
        Some(own.occurrence(self.now, self.now).filter(|_| !own.flexible)?.end)
    }
}
