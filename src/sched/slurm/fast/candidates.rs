//! **Only starts matter.** Backfill keeps nothing between passes, so a pass may end as soon as no job is left that
//! could start in it. A job can start only on nodes that have room now and that no plan takes within its limit. One
//! that cannot at some point of a pass cannot later, so it is enough to know the next such job on each island.

use std::ops::Range;

use smallvec::SmallVec;

use super::fit_cache::{FitCache, FitId};
use super::lanes::LanedPlan;
use super::queue::{Kind, MOST_KINDS_TESTED, Queue, Queued};
use crate::base::{Id, IdVec, NodeId, NodeSet, PartitionId, Seconds};
use crate::model::Site;
use crate::sched::slurm::rules::{Controller, Unplanned};
use crate::sched::slurm::state::{SchedulingKey, ShapeId};

const ENTRIES_PER_KIND: usize = 16;

/// An entry that might start now.
struct Candidate {
    /// The entry's rank, or all ranks of the queue's unsorted back.
    ranks: Range<usize>,
    limit: Seconds,
    nodes: NodeSet,
    nodes_needed: u32,
}

enum Next {
    /// No entry before this rank is a candidate.
    NotBefore(usize),
    Is(Candidate),
    None,
}

/// What the search for a candidate reads.
pub struct Sources<'a> {
    pub slurm: &'a Controller<'a>,
    pub queue: &'a mut Queue,
    pub fits: &'a mut FitCache,
    pub plan: LanedPlan<'a>,
    /// No entry of this rank or later is reached. It may only fall within a pass.
    pub end: usize,
}

pub struct StartCandidates {
    /// Partitions that share nodes, even through others, have the same island.
    pub islands: IdVec<PartitionId, PartitionId>,
    next_on: IdVec<PartitionId, Next>,
    /// For each shape, a time limit with which it cannot start, and the pass in which that was found.
    too_long: Vec<(Seconds, u64)>,
    pass: u64,
}

impl StartCandidates {
    pub fn new(site: &Site) -> Self {
        Self { islands: site.islands(), next_on: site.partitions.map(|_| Next::None), too_long: Vec::new(), pass: 0 }
    }

    pub fn begin(&mut self) {
        self.pass += 1;
        self.next_on.fill_with(|| Next::None);
        self.islands.iter().for_each(|&island| self.next_on[island] = Next::NotBefore(0));
    }

    fn is_too_long(&self, fit: FitId, limit: Seconds) -> bool {
        self.too_long.get(fit.index()).is_some_and(|&(too_long, pass)| pass == self.pass && limit >= too_long)
    }

    /// Takes from the island's candidate a node that is now planned from so far ahead.
    pub fn remove_planned_node(&mut self, island: PartitionId, node: NodeId, begins_in: Seconds) {
        let next = &mut self.next_on[island];
        if let Next::Is(candidate) = next
            && begins_in <= candidate.limit
        {
            candidate.nodes.remove(node);
            if !candidate.nodes.has_at_least(candidate.nodes_needed) {
                *next = Next::NotBefore(candidate.ranks.start);
            }
        }
    }

    /// A start takes room that the island's candidate counted on.
    pub fn note_start(&mut self, island: PartitionId) {
        if let Next::Is(candidate) = &self.next_on[island] {
            self.next_on[island] = Next::NotBefore(candidate.ranks.start);
        }
    }

    /// Whether an entry from `rank` on might start. `rank` may only rise from one call to the next.
    pub fn any_from(&mut self, sources: &mut Sources, rank: usize) -> bool {
        self.next_on.ids().any(|island| self.any_on(sources, island, rank))
    }

    #[inline(always)]
    pub fn any_on(&mut self, sources: &mut Sources, island: PartitionId, rank: usize) -> bool {
        let from = match &self.next_on[island] {
            Next::Is(candidate) if candidate.ranks.end > rank => return candidate.ranks.start.max(rank) < sources.end,
            Next::Is(_) => rank,
            Next::NotBefore(first) => rank.max(*first),
            Next::None => return false,
        };
        self.next_on[island] = self.find(sources, island, from).map_or(Next::None, Next::Is);
        matches!(self.next_on[island], Next::Is(_))
    }

    #[inline(never)]
    fn find(&mut self, sources: &mut Sources, island: PartitionId, mut rank: usize) -> Option<Candidate> {
        let (slurm, mut held) = (sources.slurm, None);
        // With few kinds in a long queue, a look at each may spare the walk through it.
        if sources.queue.kinds.len() * ENTRIES_PER_KIND < slurm.queue_length {
            self.any_kind(sources, island, rank)?;
        }
        while let Some((found, Queued { entry, fit, .. })) =
            sources.queue.find_sorted(slurm.site, rank..sources.end, |Queued { entry, fit, .. }| {
                self.islands[entry.partition] == island
                    && !self.is_too_long(*fit, entry.backfill_limit)
                    && held != Some(entry.key)
            })
        {
            rank = found + 1;
            let (key, fit, limit) = (entry.key, *fit, entry.backfill_limit);
            match self.test(sources, (fit, key.shape, limit), Some(&key), rank - 1..rank) {
                Some(_) if slurm.limit_in_the_way(&key).is_some() || !slurm.has_licenses_for(&key) => held = Some(key),
                Some(candidate) => return Some(candidate),
                None => {}
            }
        }
        // The unsorted back of the queue is taken to hold the shortest job of every shape.
        rank = Some(rank.max(sources.queue.first_unsorted()?)).filter(|&rank| rank < sources.end)?;
        if sources.queue.kinds.len() > MOST_KINDS_TESTED {
            return Some(Candidate {
                ranks: rank..usize::MAX,
                limit: Seconds::ZERO,
                nodes: slurm.running.up.clone(),
                nodes_needed: 0,
            });
        }
        self.any_kind(sources, island, rank)
    }

    /// The first kind of job on the island that might start with its shortest limit.
    fn any_kind(&mut self, sources: &mut Sources, island: PartitionId, rank: usize) -> Option<Candidate> {
        let is_here = |kind: &Kind| self.islands[sources.slurm.shapes[kind.shape].partition] == island;
        let kinds =
            sources.queue.kinds.iter().filter(|(fit, kind)| is_here(kind) && !self.is_too_long(**fit, kind.shortest));
        let kinds: SmallVec<[_; 16]> = kinds.map(|(&fit, kind)| (fit, kind.shape, kind.shortest)).collect();
        kinds.into_iter().find_map(|kind| self.test(sources, kind, None, rank..usize::MAX))
    }

    fn test(
        &mut self,
        Sources { slurm, queue, fits, plan, .. }: &mut Sources,
        (fit, shape, limit): (FitId, ShapeId, Seconds),
        key: Option<&SchedulingKey>,
        ranks: Range<usize>,
    ) -> Option<Candidate> {
        let (with_room, nodes_needed) = (fits.with_room_now(slurm, fit), slurm.shapes[shape].demand.nodes.min);
        let has_room = with_room.shares_at_least(&slurm.running.up, nodes_needed);
        if has_room {
            let mut nodes = with_room.shared_with(&slurm.running.up);
            nodes.remove_all(&slurm.running.completing);
            let may_start = key.is_none_or(|key| slurm.reservations.keep_open_now(slurm.now, key, limit, &mut nodes));
            plan.keep_free(slurm.now, limit, &mut nodes);
            if nodes.has_at_least(nodes_needed) && may_start {
                return Some(Candidate { ranks, limit, nodes, nodes_needed });
            }
        }
        // A job in a reservation has other nodes than one outside it.
        if !has_room || queue.in_reservations == 0 {
            self.too_long.resize(self.too_long.len().max(fit.index() + 1), (Seconds::ZERO, 0));
            self.too_long[fit.index()] = (if has_room { limit } else { Seconds::ZERO }, self.pass);
        }
        None
    }
}
