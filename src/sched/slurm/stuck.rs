//! **Stuck queue.** If each queued job is held by a limit, or finds too few nodes with room outside the reservations,
//! no order of the queue lets any start. Time alone only brings reservations closer. So no pass can start a job until
//! the next event, a reservation's boundary, or the decay of a budget.

use smallvec::SmallVec;

use super::Slurm;
use super::queue::Entry;
use crate::model::{NodeSet, Seconds};

/// A longer queue is seldom stuck, and is worth looking through only after a lull.
const LONGEST_QUEUE: usize = 96;
const LULL: Seconds = Seconds(120);

impl Slurm<'_> {
    #[inline(never)]
    pub(super) fn note_if_stuck(&mut self) {
        let is_worthwhile = self.queue.len() <= LONGEST_QUEUE || self.timers.last_event() + LULL <= self.now;
        if self.reference || self.site.policy.preemption.by.is_some() || !is_worthwhile {
            return;
        }
        let mut roomy = SmallVec::<[_; 8]>::new();
        for shape in self.queue.shapes() {
            let demand = &self.shapes[shape].demand;
            let nodes = &self.readiness.fits(&self.site.cluster, &self.occupancy, &self.shapes, shape).now;
            if nodes.shares_at_least(&self.occupancy.up, demand.nodes.min) {
                roomy.push((shape, nodes.shared_with(&self.occupancy.up)));
            }
        }
        let (roomy, mut last) = (roomy.as_slice(), None);
        let might_start = |entry: &Entry| {
            let Some((_, nodes)) = roomy.iter().find(|(shape, _)| *shape == entry.terms.shape) else { return false };
            let likeness = Some((entry.terms, entry.backfill_limit));
            std::mem::replace(&mut last, likeness) != likeness && self.might_start(entry, nodes.clone())
        };
        self.timers.is_stuck = roomy.is_empty() || !self.queue.iter().any(might_start);
    }

    fn might_start(&self, entry: &Entry, mut nodes: NodeSet) -> bool {
        self.limit_in_the_way(&entry.terms).is_none()
            && self.apply_reservations(&entry.terms, self.now, entry.backfill_limit, &mut nodes).starts == self.now
            && nodes.has_at_least(self.shapes[entry.terms.shape].demand.nodes.min)
    }
}
