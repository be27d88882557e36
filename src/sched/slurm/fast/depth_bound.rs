//! **Out of reach.** A job counts towards `bf_max_job_test` only if it finds enough unplanned nodes, which in general
//! takes the whole plan to know. But no plan can take a node before some queued shape has room on it. A job whose limit
//! ends before that, on enough nodes, is sure to count. Those, and the others that have counted so far, bound the depth
//! of the pass.

use rustc_hash::FxHashMap;

use super::fit_cache::FitCache;
use super::queue::{Queue, Queued};
use crate::base::{Id, Seconds};
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::state::EndKey;

/// How far into the queue the bound looks, in multiples of `bf_max_job_test`.
const SURVEY_DEPTH: usize = 3;

#[derive(Default)]
pub struct TestDepthBound {
    /// For each rank within reach, whether the entry has counted or is sure to, and how many have.
    counts: Vec<bool>,
    total: u32,
    /// `bf_max_job_test`, or `None` if nothing is known.
    most: Option<u32>,
    /// For each queued shape, the time limit below which a job finds enough unplanned nodes at once.
    sure_below: Vec<Seconds>,
}

impl TestDepthBound {
    pub fn forget(&mut self) {
        self.most = None;
    }

    /// Call this before the pass has planned or started a job.
    pub fn survey(&mut self, slurm: &Controller, queue: &Queue, fits: &mut FitCache) {
        let (running, settings) = (&slurm.running, &slurm.site.policy.backfill);
        let mut first_room = vec![EndKey::NEVER.second(); slurm.site.cluster.nodes.len()];
        queue.kinds.keys().for_each(|&fit| fits.earliest(slurm, fit).0.lower(&mut first_room));
        let mut by_nodes = FxHashMap::default();
        for (fit, kind) in &queue.kinds {
            let demand = &slurm.shapes[kind.shape].demand;
            let unplanned_for = *by_nodes.entry((&demand.allowed, demand.nodes.min)).or_insert_with(|| {
                let mut seconds: Vec<_> =
                    demand.allowed.shared_with(&running.up).iter().map(|node| first_room[node.index()]).collect();
                let Some(place) = seconds.len().checked_sub(demand.nodes.min as usize) else { return Seconds::ZERO };
                running.due_at(EndKey::first_of(*seconds.select_nth_unstable(place).1))
                    - slurm.now
                    - settings.resolution
            });
            self.sure_below.resize(self.sure_below.len().max(fit.index() + 1), Seconds::ZERO);
            self.sure_below[fit.index()] = if demand.required.is_none() { unplanned_for } else { Seconds::ZERO };
        }
        let is_sure = |queued: &Queued| {
            queued.is_always_tested & (queued.entry.backfill_limit < self.sure_below[queued.fit.index()])
        };
        self.counts.clear();
        self.counts.extend(queue.sorted().take(SURVEY_DEPTH * settings.max_tests as usize).map(is_sure));
        self.total = self.counts.iter().map(|&counts| u32::from(counts)).sum();
        self.most = Some(settings.max_tests);
        self.draw_in(settings.max_tests);
    }

    #[inline]
    pub fn note_test(&mut self, rank: usize) {
        if let Some((most, counts @ false)) = self.most.zip(self.counts.get_mut(rank)) {
            (*counts, self.total) = (true, self.total + 1);
            self.draw_in(most);
        }
    }

    fn draw_in(&mut self, most: u32) {
        while let Some(last) = self.counts.pop_if(|last| self.total - u32::from(*last) >= most) {
            self.total -= u32::from(last);
        }
    }

    /// The pass tries no entry at or after this rank.
    pub fn end(&self) -> usize {
        if self.most.is_some_and(|most| self.total >= most) { self.counts.len() } else { usize::MAX }
    }
}
