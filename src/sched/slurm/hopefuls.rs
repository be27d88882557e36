//! **Only starts matter.** Backfill keeps nothing between passes, so a pass may end as soon as no job is left that
//! could start in it. A job can start only on nodes that have room now and that no plan takes within its limit.

use super::Slurm;
use super::plan::Plan;
use super::queue::Entry;
use super::shapes::ShapeId;
use crate::model::{IdVec, NodeSet, PartitionId, Seconds, SimTime, Site};

/// Entries of one shape and limit that might start now.
struct Hopeful {
    shape: ShapeId,
    limit: Seconds,
    island: PartitionId,
    /// Of the last such entry.
    rank: usize,
    nodes: NodeSet,
    nodes_needed: usize,
}

#[derive(Default)]
pub struct Hopefuls(Vec<Hopeful>);

impl Hopefuls {
    pub fn last_rank(&self) -> Option<usize> {
        self.0.iter().map(|hopeful| hopeful.rank).max()
    }

    pub fn any_from(&self, rank: usize) -> bool {
        self.0.iter().any(|hopeful| hopeful.rank >= rank)
    }

    pub fn any_on(&self, island: PartitionId, rank: usize) -> bool {
        self.0.iter().any(|hopeful| hopeful.island == island && hopeful.rank >= rank)
    }

    /// Strikes those that a new plan, which begins at `planned_from`, has left too few nodes.
    pub fn strike(&mut self, plan: &Plan, now: SimTime, planned_from: SimTime) {
        self.0.retain(|hopeful| {
            let until = now + hopeful.limit;
            let mut free = hopeful.nodes.iter().filter(|&node| plan.first_promise(node) > until);
            planned_from > until || free.nth(hopeful.nodes_needed - 1).is_some()
        });
    }
}

impl Slurm<'_> {
    pub(super) fn hopefuls(&mut self) -> Hopefuls {
        let mut hopefuls = Hopefuls::default();
        let preemption = self.site.policy.preemption.by.is_some();
        let (mut no_room, mut previous) = (None, None);
        let reach = self.furthest_reach();
        for rank in 0..reach.unwrap_or(self.queue.sorted_front().len()) {
            let Some(entry) = self.queue.get(rank).filter(|entry| no_room != Some(entry.terms.shape)) else { continue };
            // The jobs of a batch are neighbours, and what holds for one holds for the next.
            let likeness = (entry.terms, entry.backfill_limit);
            if let Some((_, hopeful)) = previous.filter(|&(last, _)| last == likeness && !preemption) {
                Option::into_iter(hopeful).for_each(|place: usize| hopefuls.0[place].rank = rank);
                continue;
            }
            previous = Some((likeness, None));
            let mut nodes = self.nodes_with_room(entry.terms.shape);
            if preemption {
                self.add_preemptable_nodes(&entry, &mut nodes);
            }
            if nodes.is_empty() {
                no_room = Some(entry.terms.shape).filter(|_| !preemption);
            } else if self.limit_in_the_way(&entry.terms).is_none() {
                self.add_hopeful(&mut hopefuls, entry.terms.shape, entry.backfill_limit, rank, nodes);
                previous = Some((likeness, hopefuls.0.iter().position(|hopeful| hopeful.rank == rank)));
            }
        }
        // The unsorted back of the queue is taken at its most hopeful.
        for (shape, limit) in self.queue.shortest_at_back().filter(|_| reach.is_none()).collect::<Vec<_>>() {
            let nodes =
                if preemption { self.shapes[shape].demand.allowed.clone() } else { self.nodes_with_room(shape) };
            self.add_hopeful(&mut hopefuls, shape, limit, usize::MAX, nodes);
        }
        hopefuls
    }

    /// A start takes room that other hopefuls counted on.
    pub(super) fn strike_after_start(&mut self, hopefuls: &mut Hopefuls) {
        if self.site.policy.preemption.by.is_none() {
            hopefuls.0.iter_mut().for_each(|hopeful| hopeful.nodes.keep_only(&self.nodes_with_room(hopeful.shape)));
        }
        hopefuls.strike(&self.plan, self.now, SimTime::LONG_AGO);
    }

    fn nodes_with_room(&mut self, shape: ShapeId) -> NodeSet {
        let fits = self.readiness.fits(&self.site.cluster, &self.occupancy, shape, &self.shapes[shape].demand);
        fits.now.shared_with(&self.occupancy.up)
    }

    fn add_preemptable_nodes(&self, entry: &Entry, nodes: &mut NodeSet) {
        let allowed = &self.shapes[entry.terms.shape].demand.allowed;
        let grants = self.preemptable(entry, allowed).into_iter().flat_map(|run| &self.occupancy.runs[run].allocation);
        grants.filter(|grant| allowed.contains(grant.node)).for_each(|grant| nodes.insert(grant.node));
    }

    fn add_hopeful(&self, hopefuls: &mut Hopefuls, shape: ShapeId, limit: Seconds, rank: usize, nodes: NodeSet) {
        let nodes_needed = self.shapes[shape].demand.nodes.min;
        match hopefuls.0.iter_mut().find(|known| (known.shape, known.limit) == (shape, limit)) {
            Some(known) => {
                known.rank = rank;
                known.nodes.add_all(&nodes);
            }
            None if nodes.len() >= nodes_needed => {
                let island = self.islands[self.shapes[shape].partition];
                hopefuls.0.push(Hopeful { shape, limit, island, rank, nodes, nodes_needed: nodes_needed as usize });
            }
            None => {}
        }
    }
}

pub fn islands(site: &Site) -> IdVec<PartitionId, PartitionId> {
    let mut islands: IdVec<PartitionId, PartitionId> = site.partitions.ids().collect();
    for (id, partition) in site.partitions.entries() {
        for (other, _) in
            site.partitions.entries().filter(|&(other, known)| other < id && known.nodes.meets(&partition.nodes))
        {
            let (kept, merged) = (islands[other], islands[id]);
            if kept != merged {
                islands.iter_mut().filter(|island| **island == merged).for_each(|island| *island = kept);
            }
        }
    }
    islands
}
