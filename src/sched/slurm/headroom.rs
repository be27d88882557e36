//! **Headroom.** An entry counts towards `bf_max_job_test` as long as one of its nodes is not promised up to the plan's
//! end. Past the time by which every running job is due, a job that fits on any one node of its island is planned no
//! later than the first of them is clear. So its plan uses up no more of the slots there than it is long, and while the
//! entries ahead of one cannot use up all, that one is sure to count.

use std::ops::Range;

use super::Slurm;
use super::backfill::all_may_reserve;
use super::plan::Plan;
use super::queue::Entry;
use super::shapes::ShapeId;
use crate::model::{Id, IdVec, NodeSet, PartitionId, Seconds, SimTime, Site};

/// Measuring reads every node of an island, so one entry is tried for so many nodes before it is done again.
const NODES_PER_TRY: u32 = 4;
const LEAST_TRIES: u32 = 32;

/// What the plan of one job can take of its island's headroom.
#[derive(Clone, Copy)]
struct Appetite {
    island: PartitionId,
    nodes: u32,
    /// It needs one node, and fits on any. Otherwise it may take all that its nodes have.
    is_modest: bool,
}

struct Waiter {
    rank: u32,
    /// In seconds, on each of so many nodes.
    length: u32,
    nodes: u32,
    /// Whether one open node is enough for it to count.
    counts_on_any: bool,
}

#[derive(Default)]
struct Island {
    /// Those that are up, and that some queued job may use.
    nodes: NodeSet,
    waiters: Vec<Waiter>,
    /// The waiters that have been vouched for but not tried, and the seconds that they could take.
    ahead: Range<usize>,
    spoken_for: u64,
    tries_to_skip: u32,
}

/// Its buffers are kept from pass to pass.
#[derive(Default)]
pub struct Headroom {
    islands: IdVec<PartitionId, Island>,
    appetites: IdVec<ShapeId, Appetite>,
    /// By then every job is due that runs now or that the pass could start.
    all_due: SimTime,
    /// A job that may not reserve tries only the first slot.
    all_may_reserve: bool,
}

impl Headroom {
    pub fn new(site: &Site) -> Self {
        let islands = site.partitions.map(|_| Island::default());
        Self { islands, all_may_reserve: all_may_reserve(site), ..Self::default() }
    }

    /// For the entries that the pass may reach, in their order.
    pub fn add<'e>(&mut self, now: SimTime, entries: impl Iterator<Item = &'e Entry>) {
        let mut longest = Seconds::ZERO;
        entries.enumerate().for_each(|(rank, entry)| {
            let Appetite { island, nodes, is_modest } = self.appetites[entry.terms.shape];
            longest = longest.max(entry.terms.limit);
            self.islands[island].waiters.push(Waiter {
                rank: rank as u32,
                length: if is_modest { entry.backfill_limit.0.min(u32::MAX.into()) as u32 } else { u32::MAX },
                nodes: if entry.is_lone { nodes } else { u32::MAX },
                counts_on_any: is_modest & entry.is_always_tried,
            });
        });
        self.all_due = self.all_due.max(now + longest);
    }

    /// Call it before trying each of the island's entries.
    #[inline]
    pub fn is_to_be_measured(&mut self, island: PartitionId) -> bool {
        let skips = &mut self.islands[island].tries_to_skip;
        std::mem::replace(skips, skips.saturating_sub(1)) == 0
    }

    /// Tells of more ranks, and whether they are sure to count. The plan must have the island's entries before `rank`.
    #[inline]
    pub fn vouch(&mut self, island: PartitionId, plan: &Plan, rank: usize, mut tell: impl FnMut(usize, bool)) {
        let Island { nodes, waiters, ahead, spoken_for, tries_to_skip } = &mut self.islands[island];
        let (late, slot) = (plan.slots_after(self.all_due), plan.resolution().0 as u64);
        let on_a_node = late.len() as u64 * slot;
        let most_taken = |waiter: &Waiter| (u64::from(waiter.length) + slot).min(on_a_node) * u64::from(waiter.nodes);
        let tried = waiters[ahead.start..].iter().take_while(|waiter| (waiter.rank as usize) < rank).count();
        *spoken_for -= waiters[ahead.clone()].iter().take(tried).map(most_taken).sum::<u64>();
        *ahead = ahead.start + tried..ahead.end.max(ahead.start + tried);
        let (clear, mut taken, mut vouched) = (plan.clear_slots(nodes, &late) * slot, *spoken_for, 0);
        for next in &waiters[ahead.end..] {
            if taken >= clear {
                break;
            }
            tell(next.rank as usize, next.counts_on_any);
            (taken, vouched) = (taken + most_taken(next), vouched + 1);
        }
        (*spoken_for, ahead.end) = (taken, ahead.end + vouched);
        *tries_to_skip =
            if ahead.end < waiters.len() { LEAST_TRIES.max(nodes.len() / NODES_PER_TRY) } else { u32::MAX };
    }
}

impl Slurm<'_> {
    /// Leaves it with no entries. The turns of the queued shapes must be up to date.
    pub(super) fn begin_headroom(&self, headroom: &mut Headroom) {
        let (site, occupancy, Headroom { islands, appetites, all_due, all_may_reserve }) =
            (self.site, &self.occupancy, headroom);
        let last_due = occupancy.by_turn.last().map_or(self.now, |last| occupancy.due_at(last.turn));
        let last_due = last_due.max(self.now + Seconds::ONE);
        // An overdue job is expected to end at a time of its own.
        *all_due = if occupancy.has_overdue_job(self.now) { self.plan.end() } else { last_due };
        for island in islands.iter_mut() {
            island.waiters.clear();
            let waiters = std::mem::take(&mut island.waiters);
            *island = Island { nodes: site.cluster.no_nodes(), waiters, ..Island::default() };
        }
        let usable = |shape: ShapeId| self.shapes[shape].demand.allowed.shared_with(&occupancy.up);
        let island_of = |shape: ShapeId| self.islands[self.shapes[shape].partition];
        self.queue.shapes().for_each(|shape| islands[island_of(shape)].nodes.add_all(&usable(shape)));
        let unknown = Appetite { island: PartitionId::at(0), nodes: u32::MAX, is_modest: false };
        *appetites = vec![unknown; self.shapes.count()].into();
        for shape in self.queue.shapes() {
            let (demand, island) = (&self.shapes[shape].demand, island_of(shape));
            let fits_anywhere = self.readiness.turns(shape).is_some_and(|turns| {
                let mut with_room = usable(shape);
                turns.keep_by(occupancy.turn_at(last_due), &mut with_room);
                with_room == islands[island].nodes
            });
            let (nodes, is_choosy) = (demand.most_nodes(), demand.required.is_some() || !demand.alike.is_empty());
            let is_modest = nodes == 1 && fits_anywhere && !is_choosy && *all_may_reserve;
            appetites[shape] = Appetite { island, nodes, is_modest };
        }
    }
}
