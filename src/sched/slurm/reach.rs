//! **Out of reach.** An entry counts towards `bf_max_job_test` only if it finds enough unplanned nodes, which in general
//! takes the whole plan to know. But no plan can take a node before some queued shape has room on it. An entry whose
//! limit ends before that, on enough nodes, is sure to count. Those, and the others that have counted so far, bound
//! the depth of the pass.

use smallvec::SmallVec;

use super::Slurm;
use super::occupancy::Turn;
use super::shapes::ShapeId;
use crate::alloc::Demand;
use crate::model::{Id, IdVec, Seconds};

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
        let (mut is_sure, mut sure, mut count) = (vec![false; self.queue.sorted_len()], vec![0; tests], 0);
        let mut rank = 0;
        for entries in self.queue.front() {
            for entry in entries {
                // Sure entries come at random, so each rank is written and only the count decides.
                let Some(next) = sure.get_mut(count) else { break };
                is_sure[rank] = entry.is_always_tried & (entry.backfill_limit < sure_below[entry.terms.shape]);
                (*next, count) = (rank as u32, count + usize::from(is_sure[rank]));
                rank += 1;
            }
        }
        sure.truncate(count);
        Reach { is_sure, sure, tests_left: Some(tests) }
    }

    /// For each queued shape, the limit below which an entry finds enough unplanned nodes at once.
    fn limits_sure_to_count(&mut self) -> IdVec<ShapeId, Seconds> {
        let (cluster, occupancy) = (&self.site.cluster, &self.occupancy);
        let mut first_room = vec![Turn::NEVER.second(); cluster.nodes.len()];
        for shape in self.queue.shapes() {
            let demand = &self.shapes[shape].demand;
            let turns = self.readiness.fits(cluster, occupancy, shape, demand).update_turns(cluster, occupancy, demand);
            turns.lower(&mut first_room);
        }
        let (mut limits, mut seconds) = (IdVec::from(vec![Seconds::ZERO; self.shapes.count()]), Vec::new());
        // Most shapes of a partition have the same nodes.
        let mut known: SmallVec<[(&Demand, Seconds); 8]> = SmallVec::new();
        for shape in self.queue.shapes().filter(|&shape| self.shapes[shape].demand.required.is_none()) {
            let demand = &self.shapes[shape].demand;
            let is_alike = |other: &Demand| other.nodes.min == demand.nodes.min && other.allowed == demand.allowed;
            if let Some(&(_, limit)) = known.iter().find(|(other, _)| is_alike(other)) {
                limits[shape] = limit;
                continue;
            }
            seconds.clear();
            seconds.extend(demand.allowed.shared_with(&occupancy.up).iter().map(|node| first_room[node.index()]));
            if let Some(place) = seconds.len().checked_sub(demand.nodes.min as usize) {
                let unplanned_until = occupancy.due_at(Turn::first_of(*seconds.select_nth_unstable(place).1));
                limits[shape] = unplanned_until - self.now - self.site.policy.backfill.resolution;
            }
            if known.len() < known.inline_size() {
                known.push((demand, limits[shape]));
            }
        }
        limits
    }
}
