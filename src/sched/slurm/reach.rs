//! **Out of reach.** An entry counts towards `bf_max_job_test` only if it finds enough unplanned nodes, which in general
//! takes the whole plan to know. But no plan can take a node before some queued shape has room on it. An entry whose
//! limit ends before that, on enough nodes, is sure to count. Those, and the others that have counted so far, bound
//! the depth of the pass.

use super::Slurm;
use super::occupancy::Turn;
use super::queue::Entry;
use super::shapes::ShapeId;
use crate::model::{IdVec, Seconds};

#[derive(Default)]
pub struct Reach {
    /// By rank, as far as that can matter.
    is_sure: Vec<bool>,
    /// The ranks of the entries that are sure to count.
    sure: Vec<u32>,
    /// The tests that the pass has left for those. `None` if nothing is known.
    tests_left: Option<usize>,
}

impl Reach {
    #[inline]
    pub fn note_test(&mut self, rank: usize, counts: bool) {
        if let Some(left) = &mut self.tests_left {
            *left = left.saturating_sub(usize::from(counts && self.is_sure.get(rank) != Some(&true)));
        }
    }

    /// The pass tries no further entry at or after this rank.
    #[inline]
    pub fn end(&self) -> usize {
        match self.tests_left {
            None => usize::MAX,
            Some(0) => 0,
            Some(left) => self.sure.get(left - 1).map_or(usize::MAX, |&last| last as usize + 1),
        }
    }
}

impl Slurm<'_> {
    /// Call it before the pass has planned or started a job.
    pub(super) fn reach(&mut self) -> Reach {
        let (site, settings) = (self.site, self.site.policy.backfill);
        let is_plain = !settings.has_caps()
            && !settings.plan_running_jobs
            && site.policy.preemption.by.is_none()
            && site.reservations.is_empty();
        let tests = settings.max_tests as usize;
        if !is_plain || self.queue.len() <= tests {
            return Reach::default();
        }
        let sure_below = self.limits_sure_to_count();
        let (is_sure, sure) = (Vec::with_capacity(self.queue.sorted_len()), Vec::with_capacity(tests));
        let mut reach = Reach { is_sure, sure, tests_left: Some(tests) };
        let mut last = None;
        for (rank, entry) in self.queue.front().flatten().enumerate() {
            let is_sure = entry.backfill_limit < sure_below[entry.terms.shape]
                && entry.is_lone
                && (last == Some(entry.terms) || self.is_sure_to_be_tried(entry));
            reach.is_sure.push(is_sure);
            if is_sure {
                last = Some(entry.terms);
                reach.sure.push(rank as u32);
                if reach.sure.len() == tests {
                    break;
                }
            }
        }
        reach
    }

    /// For each queued shape, the limit below which an entry finds enough unplanned nodes at once.
    fn limits_sure_to_count(&mut self) -> IdVec<ShapeId, Seconds> {
        let (cluster, occupancy) = (&self.site.cluster, &self.occupancy);
        let mut first_room = cluster.nodes.map(|_| Turn::NEVER);
        for shape in self.queue.shapes() {
            let demand = &self.shapes[shape].demand;
            let turns = self.readiness.fits(cluster, occupancy, shape, demand).update_turns(cluster, occupancy, demand);
            demand.allowed.iter().for_each(|node| first_room[node] = first_room[node].min(turns[node]));
        }
        let (mut limits, mut turns) = (IdVec::from(vec![Seconds::ZERO; self.shapes.count()]), Vec::new());
        for shape in self.queue.shapes().filter(|&shape| self.shapes[shape].demand.required.is_none()) {
            let demand = &self.shapes[shape].demand;
            let usable = demand.allowed.shared_with(&occupancy.up);
            let own = usable.iter().map(|node| first_room[node]);
            let enough_until = if demand.nodes.min == 1 {
                own.max()
            } else {
                turns.clear();
                turns.extend(own);
                turns.len().checked_sub(demand.nodes.min as usize).map(|place| *turns.select_nth_unstable(place).1)
            };
            if let Some(turn) = enough_until {
                limits[shape] = occupancy.due_at(turn) - self.now - self.site.policy.backfill.resolution;
            }
        }
        limits
    }

    /// Whether nothing that happens earlier in the pass can keep a lone entry from being tried.
    fn is_sure_to_be_tried(&self, entry: &Entry) -> bool {
        self.site.accounts.qos[entry.qos].usage_threshold.is_none()
            && self.limits.always_gets_to_choose(&entry.terms, &self.shapes[entry.terms.shape])
    }
}
