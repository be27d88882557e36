//! **Out of reach.** An entry counts towards `bf_max_job_test` only if it finds enough unplanned nodes, which in general
//! takes the whole plan to know. But no plan can take a node before some queued shape has room on it. An entry whose
//! limit ends before that, on enough nodes, is sure to count, and enough of those bound the depth of the pass.

use rustc_hash::FxHashMap;

use super::Slurm;
use super::limits::Stage;
use super::occupancy::Turn;
use super::queue::Entry;
use crate::model::{Seconds, SimTime};

impl Slurm<'_> {
    /// A rank that backfill cannot reach, if the queue is deep enough for one to be proved.
    pub(super) fn furthest_reach(&mut self) -> Option<usize> {
        let (site, settings) = (self.site, self.site.policy.backfill);

        let is_plain = !settings.has_caps()
            && !settings.plan_running_jobs
            && site.policy.preemption.by.is_none()
            && site.reservations.is_empty();
        if !is_plain {
            return None;
        }
        let mut sure_below: FxHashMap<_, _> = self.queue.shapes().map(|shape| (shape, Seconds::ZERO)).collect();
        let mut first_room = site.cluster.nodes.map(|_| Turn::NEVER);
        for &shape in sure_below.keys() {
            let demand = &self.shapes[shape].demand;
            let turns = self.readiness.fits(&site.cluster, &self.occupancy, shape, demand).update_turns(
                &site.cluster,
                &self.occupancy,
                demand,
            );
            demand.allowed.iter().for_each(|node| first_room[node] = first_room[node].min(turns[node]));
        }
        for (&shape, limit) in &mut sure_below {
            let demand = &self.shapes[shape].demand;
            let mut unplanned_until: Vec<SimTime> = demand
                .allowed
                .shared_with(&self.occupancy.up)
                .iter()
                .map(|node| self.occupancy.due_at(first_room[node]))
                .collect();
            if let Some(place) =
                unplanned_until.len().checked_sub(demand.nodes.min as usize).filter(|_| demand.required.is_none())
            {
                *limit = *unplanned_until.select_nth_unstable(place).1 - self.now - settings.resolution;
            }
        }
        let alike =
            |a: &Entry, b: &Entry| (a.terms, a.backfill_limit, a.is_lone) == (b.terms, b.backfill_limit, b.is_lone);
        let (mut rank, mut uncounted) = (0, settings.max_tests as usize);
        for batch in self.queue.front().flat_map(|entries| entries.chunk_by(alike)) {
            if batch[0].backfill_limit < sure_below[&batch[0].terms.shape] && self.is_sure_to_be_tried(&batch[0]) {
                if batch.len() >= uncounted {
                    return Some(rank + uncounted);
                }
                uncounted -= batch.len();
            }
            rank += batch.len();
        }
        None
    }

    /// Whether nothing that happens earlier in the pass can keep the entry from being tried.
    fn is_sure_to_be_tried(&self, entry: &Entry) -> bool {
        entry.is_lone
            && self.site.accounts.qos[entry.qos].usage_threshold.is_none()
            && !self.limits.counts_running_jobs(entry.terms.scope)
            && !matches!(self.limit_in_the_way(&entry.terms), Some((Stage::BeforeChoice, _)))
    }
}
