//! **Only starts matter.** Backfill keeps nothing between passes, so a pass may end as soon as no job is left that
//! could start in it. A job can start only on nodes that have room now and that no plan takes within its limit.

use std::ops::RangeInclusive;

use super::Slurm;
use super::queue::Entry;
use super::shapes::ShapeId;
use crate::model::{NodeId, NodeSet, PartitionId, Seconds, SimTime};

/// Entries of one shape and limit that might start now.
struct Hopeful {
    shape: ShapeId,
    limit: Seconds,
    island: PartitionId,
    first_rank: usize,
    /// Of the last such entry.
    rank: usize,
    nodes: NodeSet,
    nodes_needed: u32,
}

#[derive(Default)]
pub struct Hopefuls(Vec<Hopeful>);

impl Hopefuls {
    pub fn any_from(&self, rank: usize) -> bool {
        self.0.iter().any(|hopeful| hopeful.rank >= rank)
    }

    pub fn any_on(&self, island: PartitionId, rank: usize) -> bool {
        self.0.iter().any(|hopeful| hopeful.island == island && hopeful.rank >= rank)
    }

    /// Strikes those that a new plan, which begins at `planned_from`, has left too few nodes.
    pub fn strike(&mut self, planned: impl Iterator<Item = NodeId> + Clone, now: SimTime, planned_from: SimTime) {
        let mut any_lost = false;
        for hopeful in self.0.iter_mut().filter(|hopeful| planned_from <= now + hopeful.limit) {
            planned.clone().for_each(|node| hopeful.nodes.remove(node));
            any_lost |= !hopeful.nodes.has_at_least(hopeful.nodes_needed);
        }
        if any_lost {
            self.0.retain(|hopeful| hopeful.nodes.has_at_least(hopeful.nodes_needed));
        }
    }
}

impl Slurm<'_> {
    pub(super) fn hopefuls(&mut self) -> Hopefuls {
        let preemption = self.site.policy.preemption.by.is_some();
        let mut with_room: Vec<_> = self.queue.shapes().map(|shape| (shape, NodeSet::default())).collect();
        with_room.retain_mut(|(shape, nodes)| {
            *nodes = self.nodes_with_room(*shape);
            preemption || nodes.len() >= self.shapes[*shape].demand.nodes.min
        });
        with_room.sort_unstable_by_key(|&(shape, _)| shape);
        let room_for = |shape| Some(&with_room[with_room.binary_search_by_key(&shape, |&(known, _)| known).ok()?].1);
        let mut hopefuls = Hopefuls::default();
        if with_room.is_empty() {
            return hopefuls;
        }
        let mut rank = 0;
        self.queue.fill_front();
        // The jobs of a batch are neighbours, and what holds for one holds for the next, unless priority lets it preempt.
        let alike = |a: &Entry, b: &Entry| (a.terms, a.backfill_limit) == (b.terms, b.backfill_limit) && !preemption;
        for batch in self.queue.front().flat_map(|entries| entries.chunk_by(alike)) {
            let (entry, ranks) = (&batch[0], rank..=rank + batch.len() - 1);
            rank += batch.len();
            if let Some(nodes) = room_for(entry.terms.shape).filter(|_| self.limit_in_the_way(&entry.terms).is_none()) {
                let mut nodes = nodes.clone();
                self.add_preemptable_nodes(entry, &mut nodes);
                self.add_hopeful(&mut hopefuls, entry.terms.shape, entry.backfill_limit, ranks, nodes);
            }
        }
        // The unsorted back of the queue is taken at its most hopeful.
        for (shape, limit) in self.queue.shortest_at_back() {
            if let Some(nodes) = if preemption { Some(&self.shapes[shape].demand.allowed) } else { room_for(shape) } {
                self.add_hopeful(&mut hopefuls, shape, limit, rank..=usize::MAX, nodes.clone());
            }
        }
        hopefuls
    }

    /// Valid only before the pass has started a job.
    pub(super) fn strike_out_of_reach(&mut self, hopefuls: &mut Hopefuls) {
        if hopefuls.any_from(self.site.policy.backfill.max_tests as usize)
            && let Some(reach) = self.furthest_reach()
        {
            hopefuls.0.retain(|hopeful| hopeful.first_rank < reach);
            hopefuls.0.iter_mut().for_each(|hopeful| hopeful.rank = hopeful.rank.min(reach - 1));
        }
    }

    /// A start takes room that other hopefuls counted on.
    pub(super) fn strike_after_start(&mut self, hopefuls: &mut Hopefuls) {
        if self.site.policy.preemption.by.is_none() {
            hopefuls.0.iter_mut().for_each(|hopeful| hopeful.nodes.keep_only(&self.nodes_with_room(hopeful.shape)));
        }
        hopefuls.0.retain_mut(|hopeful| {
            hopeful.nodes.retain(|node| self.plan.first_promise(node) > self.now + hopeful.limit);
            hopeful.nodes.has_at_least(hopeful.nodes_needed)
        });
    }

    pub(super) fn nodes_with_room(&mut self, shape: ShapeId) -> NodeSet {
        let fits = self.readiness.fits(&self.site.cluster, &self.occupancy, shape, &self.shapes[shape].demand);
        fits.now.shared_with(&self.occupancy.up)
    }

    fn add_preemptable_nodes(&self, entry: &Entry, nodes: &mut NodeSet) {
        let allowed = &self.shapes[entry.terms.shape].demand.allowed;
        let grants = self.preemptable(entry, allowed).into_iter().flat_map(|run| &self.occupancy.runs[run].allocation);
        grants.filter(|grant| allowed.contains(grant.node)).for_each(|grant| nodes.insert(grant.node));
    }

    fn add_hopeful(
        &self,
        hopefuls: &mut Hopefuls,
        shape: ShapeId,
        limit: Seconds,
        ranks: RangeInclusive<usize>,
        nodes: NodeSet,
    ) {
        let (first_rank, rank) = ranks.into_inner();
        let nodes_needed = self.shapes[shape].demand.nodes.min;
        match hopefuls.0.iter_mut().find(|known| (known.shape, known.limit) == (shape, limit)) {
            Some(known) => {
                known.rank = rank;
                known.nodes.add_all(&nodes);
            }
            None if nodes.len() >= nodes_needed => {
                let island = self.islands[self.shapes[shape].partition];
                hopefuls.0.push(Hopeful { shape, limit, island, first_rank, rank, nodes, nodes_needed });
            }
            None => {}
        }
    }
}
