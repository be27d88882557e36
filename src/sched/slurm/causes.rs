//! What really keeps a queued job from starting, judged from the state of the nodes.

use rustc_hash::FxHashMap;

use super::Slurm;
use super::claims::Claim;
use super::logs::Logs;
use super::record::Terms;
use super::shapes::{Placed, ShapeId};
use crate::alloc::{gpus_needed_and_free, shortage};
use crate::model::{Cause, Cluster, Id, NodeSet, Reason};

pub type Room = (Cause, Option<Claim>);

/// What each shape lacks, kept until one of its nodes changes.
pub struct Rooms {
    /// With the count of changes for which it was found.
    of_shape: Vec<Option<(usize, Room)>>,
    with_idle_device: NodeSet,
    seen_changes: usize,
}

impl Rooms {
    pub fn new(cluster: &Cluster) -> Self {
        let with_idle_device = cluster.nodes_where(|node| !node.devices.is_empty());
        Self { of_shape: Vec::new(), with_idle_device, seen_changes: 0 }
    }

    pub fn forget(&mut self) {
        self.of_shape.clear();
    }
}

impl Slurm<'_> {
    /// For a job that is not first in line. One that fits counts as not reached.
    #[inline(always)]
    pub(super) fn cause(&mut self, rooms: &mut Rooms, terms: &Terms, holdup: Option<Reason>) -> Room {
        let shape = terms.shape;
        let usable = |this: &Self| this.shapes[shape].demand.allowed.shared_with(&this.occupancy.up);
        match holdup {
            Some(Reason::ReqNodeNotAvail) if self.shapes.could_fit(shape, &usable(self)) => {
                return (Cause::Reservation, None);
            }
            Some(reason) => return (Cause::of_obstacle(reason), None),
            None if self.shapes[shape].locked_out => return (Cause::Limit(Reason::PartitionConfig), None),
            None => {}
        }
        let room = self.room_for(rooms, shape);
        if matches!(room.0, Cause::NotReached) { self.cause_despite_room(rooms, terms, room) } else { room }
    }

    #[inline(always)]
    pub(super) fn room_for(&mut self, rooms: &mut Rooms, shape: ShapeId) -> Room {
        match rooms.of_shape.get(shape.index()) {
            Some(&Some((seen, room))) if seen == self.occupancy.changed_nodes.count() => room,
            _ => self.update_room(rooms, shape),
        }
    }

    #[inline(never)]
    fn update_room(&mut self, rooms: &mut Rooms, shape: ShapeId) -> Room {
        let allowed = &self.shapes[shape].demand.allowed;
        rooms.of_shape.resize(rooms.of_shape.len().max(shape.index() + 1), None);
        let still_holds = |&(seen, _): &(usize, Room)| {
            self.occupancy.changed_nodes.since(seen).is_some_and(|mut nodes| nodes.all(|node| !allowed.contains(node)))
        };
        let room = match rooms.of_shape[shape.index()].filter(still_holds) {
            Some((_, room)) => room,
            None => self.room(rooms, shape, &allowed.shared_with(&self.occupancy.up)),
        };
        rooms.of_shape[shape.index()] = Some((self.occupancy.changed_nodes.count(), room));
        room
    }

    #[inline(never)]
    fn cause_despite_room(&mut self, rooms: &mut Rooms, terms: &Terms, (mut cause, mut claim): Room) -> Room {
        let (shape, mut nodes) = (terms.shape, self.shapes[terms.shape].demand.allowed.shared_with(&self.occupancy.up));
        if !self.site.reservations.is_empty() {
            self.apply_reservations(terms, self.now, terms.planned_limit(), &mut nodes);
            match terms.reservation {
                Some(_) => (cause, claim) = (self.room(rooms, shape, &nodes).0, None),
                None if !self.fits(shape, &nodes) => cause = Cause::Reservation,
                None => {}
            }
        }
        let limit = (cause == Cause::NotReached).then(|| self.limit_on_nodes(terms, &nodes)).flatten();
        limit.map_or((cause, claim), |limit| (Cause::Limit(limit), None))
    }

    fn fits(&mut self, shape: ShapeId, nodes: &NodeSet) -> bool {
        let (demand, states) = (&self.shapes[shape].demand, &self.occupancy.states);
        let roomy =
            nodes.shared_with(&self.readiness.fits(&self.site.cluster, &self.occupancy, &self.shapes, shape).now);
        roomy.has_at_least(demand.nodes.min)
            && (self.placer.choose_without_states(demand, &roomy)
                || self.placer.choose(demand, &roomy, |node| &states[node], None))
    }

    fn room(&mut self, rooms: &mut Rooms, shape: ShapeId, nodes: &NodeSet) -> Room {
        let fits = self.fits(shape, nodes);
        let (cluster, demand, states) = (&self.site.cluster, &self.shapes[shape].demand, &self.occupancy.states);
        let mut look_at = |node| rooms.with_idle_device.set(node, states[node].has_idle_device());
        match self.occupancy.changed_nodes.since(rooms.seen_changes) {
            Some(changed) => changed.for_each(&mut look_at),
            None => cluster.nodes.ids().for_each(&mut look_at),
        }
        rooms.seen_changes = self.occupancy.changed_nodes.count();
        let nodes = nodes.shared_with(if demand.shares.is_some() { nodes } else { &rooms.with_idle_device });
        let claim = demand.gpus.as_ref().map(|gpus| {
            let (needed, free) = gpus_needed_and_free(cluster, demand, &nodes, states);
            Claim { pool: (self.shapes[shape].partition, gpus.types.0.first().copied()), needed, free }
        });
        match if fits { Cause::NotReached } else { shortage(cluster, demand, &nodes, states) } {
            Cause::NoFreeCard | Cause::NoFreeCores => (Cause::Priority, None),
            cause => (cause, claim),
        }
    }

    /// A limit on nodes shows only once the job has been placed.
    fn limit_on_nodes(&mut self, terms: &Terms, nodes: &NodeSet) -> Option<Reason> {
        let in_use = self.limits.nodes_in_use(terms.scope, nodes)?;
        let (shape, states) = (&self.shapes[terms.shape], &self.occupancy.states);
        let placed = [&in_use, nodes]
            .into_iter()
            .find_map(|nodes| self.placer.place(&shape.demand, nodes, |node| &states[node]))?;
        self.limits.forbidding(terms, shape, &Placed::new(self.site, shape.partition, placed))
    }

    /// Just after backfill, a job within its depth that still fits was passed over for the sake of a plan.
    pub(super) fn note_reached(&mut self, logs: &mut Logs, mut unreached_groups: usize) {
        let settings = self.site.policy.backfill;
        let for_one_user = [settings.max_per_user, settings.max_per_association, settings.max_per_user_and_partition];
        let (most_of_user, mut of_user) = (for_one_user.into_iter().flatten().min(), FxHashMap::<_, u32>::default());
        let (mut rank, mut tested) = (0, 0);
        while let Some(entry) =
            (tested < settings.max_tests && unreached_groups > 0).then(|| self.queue.get(rank)).flatten()
        {
            rank += 1;
            if let Some(most) = most_of_user {
                let seen = of_user.entry(self.records[entry.record].user).or_default();
                *seen += 1;
                if *seen > most {
                    continue;
                }
            } else {
                let alike = self.queue.count_like(&entry, rank);
                (rank, tested) = (rank + alike, tested + alike as u32);
            }
            tested += 1;
            let finding = logs.group_of(entry.record).map(|group| logs.groups.finding(group));
            if let Some(finding) = finding.filter(|finding| finding.cause == Cause::NotReached) {
                finding.cause = Cause::BackfillReservation;
                unreached_groups -= 1;
            }
        }
    }
}
