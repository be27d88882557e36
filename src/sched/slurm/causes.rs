//! What really keeps a queued job from starting, judged from the state of the nodes.

use rustc_hash::FxHashMap;

use super::Slurm;
use super::logs::{Logs, Stall};
use super::record::Terms;
use super::shapes::ShapeId;
use crate::alloc::shortage;
use crate::model::{Cause, Cluster, Id, NodeSet, Reason};

/// What each shape lacks, kept until a node changes.
pub struct Rooms {
    /// `None` for a shape that fits, with the count of changes for which that was found.
    lacks: Vec<Option<(usize, Option<Cause>)>>,
    with_idle_device: NodeSet,
    seen_changes: usize,
}

impl Rooms {
    pub fn new(cluster: &Cluster) -> Self {
        let with_idle_device = cluster.nodes_where(|node| !node.devices.is_empty());
        Self { lacks: Vec::new(), with_idle_device, seen_changes: 0 }
    }

    pub fn forget(&mut self) {
        self.lacks.clear();
    }
}

impl Slurm<'_> {
    /// For a job that is not first in line. One that fits counts as not reached.
    pub(super) fn cause(&mut self, rooms: &mut Rooms, terms: &Terms, holdup: Option<Reason>) -> Cause {
        let shape = terms.shape;
        match holdup {
            Some(Reason::ReqNodeNotAvail) if self.shapes.could_fit(shape, &self.occupancy.up) => {
                return Cause::Reservation;
            }
            Some(reason) => return Cause::of_obstacle(reason),
            None if self.shapes[shape].locked_out => return Cause::Limit(Reason::PartitionConfig),
            None => {}
        }
        let mut nodes = self.shapes[shape].demand.allowed.shared_with(&self.occupancy.up);
        let mut lack = self.remembered_lack(rooms, shape, &nodes);
        if lack.is_none() && !self.site.reservations.is_empty() {
            self.apply_reservations(terms, self.now, terms.planned_limit(), &mut nodes);
            lack = match terms.reservation {
                Some(_) => self.lack(rooms, shape, &nodes),
                None => (!self.fits(shape, &nodes)).then_some(Cause::Reservation),
            };
        }
        match lack {
            Some(Cause::NoFreeCard | Cause::NoFreeCores) => Cause::Priority,
            Some(other) => other,
            None => self.limit_on_nodes(terms, &nodes).map_or(Cause::NotReached, Cause::Limit),
        }
    }

    fn remembered_lack(&mut self, rooms: &mut Rooms, shape: ShapeId, nodes: &NodeSet) -> Option<Cause> {
        let changes = self.occupancy.change_count;
        if let Some(&Some((seen, lack))) = rooms.lacks.get(shape.index())
            && seen == changes
        {
            return lack;
        }
        let lack = self.lack(rooms, shape, nodes);
        rooms.lacks.resize(rooms.lacks.len().max(shape.index() + 1), None);
        rooms.lacks[shape.index()] = Some((changes, lack));
        lack
    }

    fn fits(&mut self, shape: ShapeId, nodes: &NodeSet) -> bool {
        let (demand, states) = (&self.shapes[shape].demand, &self.occupancy.states);
        let roomy = nodes.shared_with(&self.readiness.fits(&self.site.cluster, &self.occupancy, shape, demand).now);
        roomy.has_at_least(demand.nodes.min)
            && (self.placer.choose_without_states(demand, &roomy)
                || self.placer.choose(demand, &roomy, |node| &states[node], None))
    }

    fn lack(&mut self, rooms: &mut Rooms, shape: ShapeId, nodes: &NodeSet) -> Option<Cause> {
        if self.fits(shape, nodes) {
            return None;
        }
        let (cluster, demand, states) = (&self.site.cluster, &self.shapes[shape].demand, &self.occupancy.states);
        let mut look_at = |node| rooms.with_idle_device.set(node, states[node].has_idle_device());
        match self.occupancy.changed_since(rooms.seen_changes) {
            Some(changed) => changed.for_each(&mut look_at),
            None => cluster.nodes.ids().for_each(&mut look_at),
        }
        rooms.seen_changes = self.occupancy.change_count;
        let worth_a_look = if demand.shares.is_some() { nodes } else { &rooms.with_idle_device };
        Some(shortage(cluster, demand, &nodes.shared_with(worth_a_look), states))
    }

    /// A limit on nodes shows only once the job has been placed.
    fn limit_on_nodes(&mut self, terms: &Terms, nodes: &NodeSet) -> Option<Reason> {
        let in_use = self.limits.nodes_in_use(terms.scope, nodes)?;
        let (shape, states) = (&self.shapes[terms.shape], &self.occupancy.states);
        let placed = [&in_use, nodes]
            .into_iter()
            .find_map(|nodes| self.placer.place(&shape.demand, nodes, |node| &states[node]))?;
        self.limits.forbidding(terms, shape, &placed)
    }

    /// Just after backfill, a job within its depth that still fits was passed over for the sake of a plan.
    pub(super) fn note_reached(&mut self, logs: &mut Logs) {
        let settings = self.site.policy.backfill;
        let for_one_user = [settings.max_per_user, settings.max_per_association, settings.max_per_user_and_partition];
        let (most_of_user, mut of_user) = (for_one_user.into_iter().flatten().min(), FxHashMap::<_, u32>::default());
        let (mut rank, mut tested) = (0, 0);
        while let Some(entry) = (tested < settings.max_tests).then(|| self.queue.get(rank)).flatten() {
            rank += 1;
            if let Some(most) = most_of_user {
                let seen = of_user.entry(self.records[entry.record].user).or_default();
                *seen += 1;
                if *seen > most {
                    continue;
                }
            }
            tested += 1;
            let Some(log) = logs.group_of(entry.record).map(|group| &mut logs.groups[group].log) else { continue };
            if let Some(stall) = log.current().filter(|stall| stall.cause == Cause::NotReached) {
                log.switch(self.now, Some(Stall { cause: Cause::BackfillReservation, ..stall }));
            }
        }
    }
}
