//! **Standstill.** The first plan on an island is for the job's own forecast, which does not depend on the present
//! second until a running job falls due or a reservation comes into the way. And as time passes, a plan only keeps
//! more jobs from starting. So if such plans alone left a pass with no hopeful, they leave the next passes with none,
//! until something happens or the queue changes its order.

use super::Pass;
use crate::model::{Seconds, SimTime};
use crate::sched::slurm::Slurm;
use crate::sched::slurm::queue::Entry;

impl Slurm<'_> {
    /// Takes the pass that begins for such a one, until it shows otherwise.
    pub(super) fn suppose_standstill(&mut self) {
        let (settings, occupancy) = (&self.site.policy.backfill, &self.occupancy);
        let is_plain = self.only_order_matters()
            && !self.time_matters()
            && !settings.plan_running_jobs
            && self.queue.len() <= settings.max_tests as usize;
        let first_due = occupancy.by_turn.first().filter(|_| is_plain).map(|first| occupancy.due_at(first.turn));
        self.timers.standstill_until = first_due.map_or(SimTime::LONG_AGO, |due| due - Seconds::ONE);
    }

    pub(super) fn rule_out_standstill(&mut self) {
        self.timers.standstill_until = SimTime::LONG_AGO;
    }

    /// Call it after each search that could have led to a plan or a start.
    pub(super) fn review_standstill(&mut self, entry: &Entry, is_planned_for_later: bool, pass: &mut Pass) {
        let island = self.islands[entry.partition];
        if !is_planned_for_later || entry.terms.reservation.is_some() || pass.planned_islands.contains(&island) {
            return self.rule_out_standstill();
        }
        pass.planned_islands.push(island);
        let allowed = &self.shapes[entry.terms.shape].demand.allowed;
        for (id, other) in self.site.reservations.entries().filter(|(_, other)| other.nodes.meets(allowed)) {
            let last_start = match self.occurrence(id, self.now) {
                Some(_) if other.floats_ahead.is_some() => SimTime::LONG_AGO,
                next => next.map_or(SimTime::NEVER, |next| next.start - entry.backfill_limit),
            };
            self.timers.standstill_until = self.timers.standstill_until.min(last_start);
        }
    }
}
