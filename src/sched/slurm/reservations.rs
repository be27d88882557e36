//! Advance reservations: who may use them, and which nodes they close to everyone else (reservations.html).

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Slurm;
use super::record::{Choice, Terms};
use crate::model::{
    Access, AssociationId, IdVec, NodeBits, Reason, Request, Reservation, ReservationId, Seconds, SimTime, Site, UserId,
};
use crate::sched::Submission;

pub struct ReservedTimes {
    /// When the job's own reservation lets it start: the time asked about, if it may start then.
    pub starts: SimTime,
    /// The first end among the reservations that were in the way.
    pub first_end: SimTime,
}

/// Answers that are wanted for every job.
pub struct Diary {
    /// Of each reservation, as of the last boundary. A floating one has an occurrence that is long over.
    next: IdVec<ReservationId, Option<Range<SimTime>>>,
    admitted: FxHashMap<(ReservationId, UserId, Option<AssociationId>), bool>,
}

impl Diary {
    pub fn new(site: &Site, now: SimTime) -> Self {
        let mut diary = Self { next: IdVec::default(), admitted: FxHashMap::default() };
        diary.turn_to(site, now);
        diary
    }

    pub fn turn_to(&mut self, site: &Site, now: SimTime) {
        self.next = site.reservations.map(|own| match own.floats_ahead {
            Some(_) => Some(SimTime::LONG_AGO..SimTime::LONG_AGO),
            None => own.occurrence(now, now),
        });
    }
}

impl Slurm<'_> {
    /// As [`Reservation::occurrence`], for a time that is not in the past.
    #[inline(always)]
    pub(super) fn occurrence(&self, id: ReservationId, time: SimTime) -> Option<Range<SimTime>> {
        let next = self.diary.next[id].clone()?;
        if time < next.end { Some(next) } else { self.site.reservations[id].occurrence(self.now, time) }
    }

    fn is_admitted(&mut self, id: ReservationId, submission: &Submission, association: Option<AssociationId>) -> bool {
        let (accounts, Reservation { users, accounts: listed, .. }) =
            (&self.site.accounts, &self.site.reservations[id]);
        *self.diary.admitted.entry((id, submission.ask.user, association)).or_insert_with(|| {
            let lineage = association.into_iter().flat_map(|id| accounts.lineage(id));
            let is_for_nobody = matches!((users, listed), (Access::All, Access::All));
            !is_for_nobody
                && users.admits([submission.user].into_iter())
                && listed.admits(lineage.map(|id| accounts.associations[id].account.as_str()))
        })
    }

    /// Binds each choice to the reservation that the job names, or puts magnetic ones ahead of them.
    pub(super) fn add_reservations(
        &mut self,
        submission: &Submission,
        association: Option<AssociationId>,
        request: &Request,
        choices: &mut SmallVec<[Choice; 1]>,
    ) -> Result<(), Reason> {
        let reservations = &self.site.reservations;
        let bound = |choice: &Choice, id| Choice { terms: Terms { reservation: Some(id), ..choice.terms }, ..*choice };
        if let Some(name) = &request.reservation {
            let is_it = |&id: &ReservationId| reservations[id].name == *name && self.occurrence(id, self.now).is_some();
            let id = reservations.ids().find(is_it).ok_or(Reason::InvalidReservation)?;
            choices.iter_mut().for_each(|choice| *choice = bound(choice, id));
            return if self.is_admitted(id, submission, association) { Ok(()) } else { Err(Reason::AccessDenied) };
        }
        let plain = choices.len();
        for id in reservations.ids().filter(|&id| reservations[id].magnetic) {
            if self.occurrence(id, self.now).is_some() && self.is_admitted(id, submission, association) {
                choices.extend(choices[..plain].iter().map(|choice| bound(choice, id)).collect::<Vec<_>>());
            }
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
        nodes: &mut impl NodeBits,
    ) -> ReservedTimes {
        let mut times = ReservedTimes { starts: start, first_end: SimTime::NEVER };
        if let Some(own) = terms.reservation.map(|id| &self.site.reservations[id]).filter(|own| !own.flexible) {
            nodes.narrow(|place, word| word & own.nodes.word(place));
            times.starts = own.occurrence(self.now, start).map_or(SimTime::NEVER, |next| next.start.max(start));
            return times;
        }
        for (id, other) in self.site.reservations.entries().filter(|&(id, _)| Some(id) != terms.reservation) {
            if let Some(next) = self.occurrence(id, start).filter(|next| next.start < start + limit) {
                nodes.narrow(|place, word| {
                    let reserved = word & other.nodes.word(place);
                    times.first_end = if reserved != 0 { times.first_end.min(next.end) } else { times.first_end };
                    word & !reserved
                });
            }
        }
        times
    }

    /// The last second in which the job could start and end before a reservation that is not yet in its way.
    pub(super) fn last_start_before_reservation(&self, terms: &Terms) -> SimTime {
        let fixed = self.site.reservations.entries().filter(|(_, other)| other.floats_ahead.is_none());
        let last_starts =
            fixed.filter_map(|(id, _)| Some(self.occurrence(id, self.now)?.start - terms.planned_limit()));
        last_starts.filter(|&last| last >= self.now).min().unwrap_or(SimTime::NEVER)
    }

    /// When the reservation in which a job starts now will end.
    pub(super) fn reserved_until(&self, terms: &Terms) -> Option<SimTime> {
        let own = &self.site.reservations[terms.reservation?];
        Some(own.occurrence(self.now, self.now).filter(|_| !own.flexible)?.end)
    }
}
