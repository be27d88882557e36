//! Who starts now: the first in line, and those who cannot delay it.

use std::rc::Rc;

use super::kind::{KindId, Placement, Running};
use super::line::Waiting;
use super::machine::Machine;
use super::{Classic, charged_to};
use crate::base::{JobId, Seconds, SimTime};
use crate::model::Reason;
use crate::sched::interface::{Decision, Launch};

impl Running {
    /// With no branch, for a binary search.
    #[inline(always)]
    fn is_due_after(&self, due: SimTime, job: JobId) -> bool {
        self.due.0 + i64::from(self.job > job) > due.0
    }
}

impl<M: Machine> Classic<'_, M> {
    #[inline]
    pub(super) fn head(&mut self) -> Option<KindId> {
        loop {
            let &(job, kind) = self.arrivals.front()?;
            if self.kinds[kind].line.front().is_some_and(|first| first.job == job) {
                return Some(kind);
            }
            self.arrivals.pop_front();
        }
    }

    pub(super) fn pass(&mut self, now: SimTime, decisions: &mut Vec<Decision>) {
        self.has_new_room = false;
        while let Some(head) = self.head() {
            if !self.machine.fits(&self.kinds[head]) {
                return if self.backfills {
                    self.backfill(now, head, decisions)
                };
            }
            let waiting = self.leave_line(head, self.kinds[head].line.front_place());
            self.start(now, head, waiting, decisions);
        }
    }

    /// Starts, in order, every job that ends before the head's shadow time or leaves the head its room then.
    fn backfill(&mut self, now: SimTime, head: KindId, decisions: &mut Vec<Decision>) {
        let mut shadow = None;
        let mut after = self.arrivals[0].0;
        loop {
            let mut first: Option<(JobId, KindId, usize, bool)> = None;
            let free_cpus = self.machine.free_cpus();
            for &(_, id) in self.waiting_kinds.iter().take_while(|(cpus, _)| u64::from(*cpus) <= free_cpus) {
                let kind = &self.kinds[id];
                if !self.machine.fits(kind) {
                    continue;
                }
                let shadow = *shadow.get_or_insert_with(|| self.machine.reserve(&self.kinds[head], &self.running));
                let spares_head = self.machine.leaves_room(kind, &self.kinds[head]);
                let longest = if spares_head { Seconds::UNLIMITED } else { shadow - now };
                if let Some((place, waiting)) = kind.line.first_within(after, longest)
                    && first.is_none_or(|(job, ..)| waiting.job < job)
                {
                    first = Some((waiting.job, id, place, now + waiting.limit > shadow));
                }
            }
            let Some((job, kind, place, outlasts_shadow)) = first else { return };
            let waiting = self.leave_line(kind, place);
            let placement = self.start(now, kind, waiting, decisions);
            if outlasts_shadow {
                self.machine.hold_at_shadow(&placement);
            }
            after = job;
        }
    }

    /// Whether the first in line, if there is one, lets a job that fits go ahead.
    pub(super) fn lets_pass(&mut self, now: SimTime, id: KindId, limit: Seconds) -> bool {
        let Some(head) = self.head().map(|head| &self.kinds[head]) else { return true };
        self.backfills
            && (now + limit <= self.machine.reserve(head, &self.running)
                || self.machine.leaves_room(&self.kinds[id], head))
    }

    #[inline(always)]
    pub(super) fn start(
        &mut self,
        now: SimTime,
        id: KindId,
        waiting: Waiting,
        decisions: &mut Vec<Decision>,
    ) -> Rc<Placement> {
        let Waiting { job, submit, limit } = waiting;
        let kind = &mut self.kinds[id];
        let placement = self.machine.take(kind);
        let due = now + limit;
        let place = self.running.partition_point(|other| other.is_due_after(due, job));
        self.running.insert(place, Running { due, job, placement: placement.clone() });
        decisions.push(Decision::Start(Launch {
            boot: Seconds::ZERO,
            prolog: Seconds::ZERO,
            job,
            charged_to: charged_to(kind.partition),
            holdings: if let [only] = placement.holdings[..] { [only].into() } else { placement.holdings[..].into() },
            billing: placement.billing,
            eligible: submit,
            waited_on: (now > submit).then_some(Reason::Resources),
            limit_at: due,
            kill_at: due,
        }));
        self.due_of.insert(job, due);
        if self.causes.is_some() {
            self.report_delays(job, id, now - submit, decisions);
        }
        placement
    }

    #[inline]
    pub(super) fn release(&mut self, job: JobId) {
        if let Some(due) = self.due_of.remove(job) {
            let ended = self.running.remove(self.running.partition_point(|other| other.is_due_after(due, job)));
            self.machine.release(&ended.placement);
            self.has_new_room = true;
        }
    }
}
