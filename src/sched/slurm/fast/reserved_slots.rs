//! **Reserved slots.** What the reservations leave of a job's nodes at some time does not depend on the pass, unless one
//! of them floats. Pass after pass asks about the same times, so the answers are kept.

use rustc_hash::FxHashMap;

use super::gates::{Gates, Shortcut};
use crate::base::{NodeSet, ReservationId, Seconds, SimTime};
use crate::model::Site;
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::rules::backfill::unreserved_nodes;
use crate::sched::slurm::rules::reservations::ReservedTimes;
use crate::sched::slurm::state::Entry;

/// Past this many answers, all are forgotten.
const MOST_ANSWERS: usize = 100_000;
/// With fewer reservations than this, working an answer out is quicker than finding it.
const LEAST_RESERVATIONS: usize = 8;

/// The job's nodes before reservations, as a number, its reservation, its limit and its start.
type Question = (usize, Option<ReservationId>, Seconds, SimTime);

#[derive(Default)]
pub struct ReservedSlots {
    node_sets: FxHashMap<NodeSet, usize>,
    present_set: Option<usize>,
    answers: FxHashMap<Question, (NodeSet, ReservedTimes)>,
}

impl ReservedSlots {
    /// Begins a search among these nodes.
    pub fn begin(&mut self, site: &Site, usable: &NodeSet, gates: &Gates) {
        if self.answers.len() > MOST_ANSWERS {
            *self = Self::default();
        }
        let (is_worthwhile, count) = (site.reservations.len() >= LEAST_RESERVATIONS, self.node_sets.len());
        let is_taken = gates.take_if(Shortcut::ReservedSlots, || is_worthwhile);
        self.present_set = is_taken.then(|| *self.node_sets.entry(usable.clone()).or_insert(count));
    }

    /// As [`unreserved_nodes`]. `nodes` must be those that the search began with.
    #[inline(always)]
    pub fn unreserved_nodes(
        &mut self,
        slurm: &Controller,
        entry: &Entry,
        from: SimTime,
        nodes: &mut NodeSet,
    ) -> ReservedTimes {
        let Some(set) = self.present_set.filter(|_| from > slurm.now && !entry.key.must_end_within) else {
            return unreserved_nodes(slurm, entry, from, nodes);
        };
        let (left, times) =
            self.answers.entry((set, entry.key.reservation, entry.backfill_limit, from)).or_insert_with(|| {
                let times = unreserved_nodes(slurm, entry, from, nodes);
                (nodes.clone(), times)
            });
        nodes.clone_from(left);
        *times
    }
}
