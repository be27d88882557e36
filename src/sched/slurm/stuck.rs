//! **Stuck queue.** If each queued job is held by a limit, or finds too few nodes with room outside the reservations,
//! no order of the queue lets any start. Time alone only brings reservations closer. So no pass can start a job until
//! the next event, a reservation's boundary, or the decay of a budget.

use super::Slurm;
use super::queue::Entry;
use crate::model::Seconds;

/// A longer queue is seldom stuck, and is worth looking through only after a lull.
const LONGEST_QUEUE: usize = 96;
const LULL: Seconds = Seconds(120);

impl Slurm<'_> {
    pub(super) fn note_if_stuck(&mut self) {
        let is_worthwhile = self.queue.len() <= LONGEST_QUEUE || self.timers.last_event() + LULL <= self.now;
        if self.reference || self.site.policy.preemption.by.is_some() || !is_worthwhile {
            return;
        }
        let mut last = None;
        for place in 0..self.queue.len() {
            let entry = self.queue.in_any_order(place);
            let likeness = Some((entry.terms, entry.backfill_limit));
            if std::mem::replace(&mut last, likeness) != likeness && self.might_start(*entry) {
                return;
            }
        }
        self.timers.is_stuck = true;
    }

    fn might_start(&mut self, entry: Entry) -> bool {
        let (mut nodes, needed) =
            (self.nodes_with_room(entry.terms.shape), self.shapes[entry.terms.shape].demand.nodes.min);
        nodes.len() >= needed
            && self.limit_in_the_way(&entry.terms).is_none()
            && self.apply_reservations(&entry.terms, self.now, entry.backfill_limit, &mut nodes).starts == self.now
            && nodes.len() >= needed
    }
}
