//! **Only starts matter.** Backfill keeps nothing between passes, so a pass may end as soon as no job is left that
//! could start in it. A job can start only on nodes that have room now and that no plan takes within its limit. One
//! that cannot at some point of a pass cannot later, so it is enough to know the next such job on each island.

use std::ops::Range;

use super::Slurm;
use super::queue::Entry;
use super::shapes::ShapeId;
use crate::model::{Id, IdVec, NodeId, NodeSet, PartitionId, Seconds};

/// An entry that might start now.
struct Hopeful {
    /// Its own, or all those of the queue's unsorted back.
    ranks: Range<usize>,
    limit: Seconds,
    nodes: NodeSet,
    nodes_needed: u32,
}

enum Next {
    /// No entry before this rank is a hopeful.
    NotBefore(usize),
    Is(Hopeful),
    None,
}

pub struct Hopefuls {
    on_island: IdVec<PartitionId, Next>,
    /// For each queued shape, a limit with which it cannot start.
    too_long: IdVec<ShapeId, Seconds>,
}

impl Hopefuls {
    /// Takes from the island's hopeful the nodes of a new plan, which begins so long from now.
    #[inline]
    pub fn strike(&mut self, island: PartitionId, planned: impl Iterator<Item = NodeId>, begins_in: Seconds) {
        let next = &mut self.on_island[island];
        if let Next::Is(hopeful) = next
            && begins_in <= hopeful.limit
        {
            planned.for_each(|node| hopeful.nodes.remove(node));
            if !hopeful.nodes.has_at_least(hopeful.nodes_needed) {
                *next = Next::NotBefore(hopeful.ranks.start);
            }
        }
    }

    /// A start takes room that other hopefuls counted on.
    pub fn note_start(&mut self) {
        for next in self.on_island.iter_mut() {
            if let Next::Is(hopeful) = next {
                *next = Next::NotBefore(hopeful.ranks.start);
            }
        }
    }
}

impl Slurm<'_> {
    /// `None` if no queued shape has room.
    pub(super) fn hopefuls(&mut self) -> Option<Hopefuls> {
        let (cluster, preemption) = (&self.site.cluster, self.site.policy.preemption.by.is_some());
        let mut hopefuls = None;
        for shape in self.queue.shapes() {
            let demand = &self.shapes[shape].demand;
            let with_room = &self.readiness.fits(cluster, &self.occupancy, &self.shapes, shape).now;
            if preemption || with_room.shares_at_least(&self.occupancy.up, demand.nodes.min) {
                let hopefuls = hopefuls.get_or_insert_with(|| Hopefuls {
                    on_island: self.site.partitions.map(|_| Next::None),
                    too_long: vec![Seconds::ZERO; self.shapes.count()].into(),
                });
                hopefuls.on_island[self.islands[self.shapes[shape].partition]] = Next::NotBefore(0);
                hopefuls.too_long[shape] = Seconds::UNLIMITED + Seconds::ONE;
            }
        }
        hopefuls.inspect(|_| self.queue.fill_front())
    }

    /// `ranks` may only narrow from one call to the next.
    #[inline]
    pub(super) fn any_hopeful(&mut self, hopefuls: &mut Hopefuls, ranks: Range<usize>) -> bool {
        (0..hopefuls.on_island.len()).any(|island| self.any_hopeful_on(hopefuls, PartitionId::at(island), &ranks))
    }

    #[inline(always)]
    pub(super) fn any_hopeful_on(
        &mut self,
        hopefuls: &mut Hopefuls,
        island: PartitionId,
        ranks: &Range<usize>,
    ) -> bool {
        let from = match &hopefuls.on_island[island] {
            Next::Is(hopeful) if hopeful.ranks.end > ranks.start => {
                return hopeful.ranks.start.max(ranks.start) < ranks.end;
            }
            Next::Is(_) => ranks.start,
            Next::NotBefore(rank) => ranks.start.max(*rank),
            Next::None => return false,
        };
        let found = self.find_hopeful(&mut hopefuls.too_long, island, from..ranks.end);
        hopefuls.on_island[island] = found.map_or(Next::None, Next::Is);
        matches!(hopefuls.on_island[island], Next::Is(_))
    }

    fn find_hopeful(
        &mut self,
        too_long: &mut IdVec<ShapeId, Seconds>,
        island: PartitionId,
        mut ranks: Range<usize>,
    ) -> Option<Hopeful> {
        // With preemption, what holds for one entry says nothing of the next.
        let preemption = self.site.policy.preemption.by.is_some();
        while let Some((rank, entry)) = self.queue.find(ranks.clone(), |entry| {
            entry.backfill_limit < too_long[entry.terms.shape] && self.islands[entry.partition] == island
        }) {
            ranks.start = rank + 1;
            if self.limit_in_the_way(&entry.terms).is_some() {
                ranks.start += self.queue.count_from(ranks.start, |next| next.terms == entry.terms);
                continue;
            }
            let mut nodes = self.nodes_with_room(entry.terms.shape);
            if preemption {
                self.add_preemptable_nodes(&entry, &mut nodes);
            }
            match self.hopeful(entry.terms.shape, entry.backfill_limit, rank..rank + 1, nodes) {
                None if preemption => {}
                None => too_long[entry.terms.shape] = entry.backfill_limit,
                found => return found,
            }
        }
        // The unsorted back of the queue is taken at its most hopeful.
        let back = Some(self.queue.sorted_len().max(ranks.start)..ranks.end).filter(|back| !back.is_empty())?;
        let is_here = |&(shape, _): &(ShapeId, _)| self.islands[self.shapes[shape].partition] == island;
        let shortest: Vec<_> = self.queue.shortest_at_back().filter(is_here).collect();
        shortest.into_iter().filter(|&(shape, limit)| limit < too_long[shape]).find_map(|(shape, limit)| {
            let nodes =
                if preemption { self.shapes[shape].demand.allowed.clone() } else { self.nodes_with_room(shape) };
            self.hopeful(shape, limit, back.clone(), nodes)
        })
    }

    fn hopeful(&self, shape: ShapeId, limit: Seconds, ranks: Range<usize>, mut nodes: NodeSet) -> Option<Hopeful> {
        let nodes_needed = self.shapes[shape].demand.nodes.min;
        self.plan.keep_free(self.now, limit, &mut nodes);
        nodes.has_at_least(nodes_needed).then_some(Hopeful { ranks, limit, nodes, nodes_needed })
    }

    #[inline(always)]
    pub(super) fn nodes_with_room(&mut self, shape: ShapeId) -> NodeSet {
        let fits = self.readiness.fits(&self.site.cluster, &self.occupancy, &self.shapes, shape);
        fits.now.shared_with(&self.occupancy.up)
    }

    #[inline(never)]
    fn add_preemptable_nodes(&self, entry: &Entry, nodes: &mut NodeSet) {
        let allowed = &self.shapes[entry.terms.shape].demand.allowed;
        let grants = self.preemptable(entry, allowed).into_iter().flat_map(|run| &self.occupancy.runs[run].allocation);
        grants.filter(|grant| allowed.contains(grant.node)).for_each(|grant| nodes.insert(grant.node));
    }
}
