//! **Out of reach.** An entry counts towards `bf_max_job_test` only if it finds enough unplanned nodes, which in general
//! takes the whole plan to know. But no plan can take a node before some queued shape has room on it. An entry whose
//! limit ends before that, on enough nodes, is sure to count. Those, the ones that [`Headroom`] vouches for, and the
//! others that have counted so far, bound the depth of the pass.

use smallvec::SmallVec;

use super::Slurm;
use super::headroom::Headroom;
use super::occupancy::Turn;
use super::plan::Plan;
use super::queue::Entry;
use super::shapes::ShapeId;
use crate::alloc::Demand;
use crate::model::{Id, IdVec, PartitionId, Seconds, Site};

/// How far into the queue the bound looks, in multiples of `bf_max_job_test`.
const SURVEY_DEPTH: usize = 3;

/// Its buffers are kept from pass to pass.
#[derive(Default)]
pub struct Reach {
    /// For each rank within reach, the tests that it has counted or is sure to, and their sum.
    tests: Vec<u32>,
    total: u32,
    /// `bf_max_job_test`, or `None` if nothing is known.
    most: Option<u32>,
    headroom: Headroom,
}

impl Reach {
    pub fn new(site: &Site) -> Self {
        Self { headroom: Headroom::new(site), ..Self::default() }
    }

    /// The entry has counted. A lone one does so only once, and may have been sure to.
    #[inline]
    pub fn note_test(&mut self, rank: usize, is_lone: bool) {
        let Some(most) = self.most else { return };
        if rank >= self.tests.len() && self.total < most {
            self.tests.resize(rank + 1, 0);
        }
        if let Some(tests) = self.tests.get_mut(rank).filter(|tests| **tests == 0 || !is_lone) {
            *tests += 1;
            self.total += 1;
            self.draw_in(most);
        }
    }

    /// Call it before trying the entry at `rank`.
    #[inline(always)]
    pub fn look_ahead(&mut self, island: PartitionId, plan: &Plan, rank: usize) {
        if let Some(most) = self.most.filter(|_| self.headroom.is_to_be_measured(island)) {
            self.add_vouched(island, plan, rank);
            self.draw_in(most);
        }
    }

    #[inline(never)]
    fn add_vouched(&mut self, island: PartitionId, plan: &Plan, rank: usize) {
        let (all_tests, mut added) = (self.tests.as_mut_slice(), 0);
        self.headroom.vouch(island, plan, rank, |rank, is_sure| {
            if let Some(tests) = all_tests.get_mut(rank) {
                let is_new = u32::from(is_sure & (*tests == 0));
                (*tests, added) = (*tests + is_new, added + is_new);
            }
        });
        self.total += added;
    }

    #[inline]
    fn draw_in(&mut self, most: u32) {
        while let Some(last) = self.tests.pop_if(|last| self.total - *last >= most) {
            self.total -= last;
        }
    }

    /// The pass tries no further entry at or after this rank.
    #[inline]
    pub fn end(&self) -> usize {
        if self.most.is_some_and(|most| self.total >= most) { self.tests.len() } else { usize::MAX }
    }
}

impl Slurm<'_> {
    /// Call it before the pass has planned or started a job.
    pub(super) fn begin_reach(&mut self, reach: &mut Reach) {
        let (site, settings) = (self.site, self.site.policy.backfill);
        let is_plain = !settings.has_caps()
            && !settings.plan_running_jobs
            && site.policy.preemption.by.is_none()
            && site.reservations.is_empty();
        reach.most = (is_plain && self.queue.len() > settings.max_tests as usize).then_some(settings.max_tests);
        let Some(most) = reach.most else { return };
        let sure_below = self.limits_sure_to_count();
        let is_sure = |entry: &Entry| entry.is_always_tried & (entry.backfill_limit < sure_below[entry.terms.shape]);
        let depth = (SURVEY_DEPTH * most as usize).min(self.queue.sorted_len());
        reach.tests.clear();
        reach.tests.extend(self.queue.front(depth).map(|entry| u32::from(is_sure(entry))));
        reach.total = reach.tests.iter().sum();
        reach.draw_in(most);
        self.begin_headroom(&mut reach.headroom);
        reach.headroom.add(self.now, self.queue.front(reach.tests.len()));
        site.partitions.ids().for_each(|island| reach.look_ahead(island, &self.plan, 0));
    }

    /// For each queued shape, the limit below which an entry finds enough unplanned nodes at once.
    fn limits_sure_to_count(&mut self) -> IdVec<ShapeId, Seconds> {
        let (cluster, occupancy) = (&self.site.cluster, &self.occupancy);
        let mut first_room = vec![Turn::NEVER.second(); cluster.nodes.len()];
        for shape in self.queue.shapes() {
            let demand = &self.shapes[shape].demand;
            let turns =
                self.readiness.fits(cluster, occupancy, &self.shapes, shape).update_turns(cluster, occupancy, demand);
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
