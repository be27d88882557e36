//! What really keeps a queued job from starting, judged from the state of the nodes.

use rustc_hash::FxHashMap;

use super::claims::Claim;
use super::view::QueueView;
use crate::alloc::{Placer, gpus_needed_and_free, shortage};
use crate::base::NodeSet;
use crate::model::{Cause, Cluster, Reason};
use crate::sched::resolve::EmptyCluster;
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::state::{Placed, SchedulingKey, ShapeId};

/// A cause, and for a job that wants GPUs what it would take of the idle ones.
pub type Shortage = (Cause, Option<Claim>);

pub struct Causes<'a> {
    /// What each shape lacks on all its nodes, with the count of node changes for which that was found.
    of_shape: FxHashMap<ShapeId, (usize, Shortage)>,
    empty: EmptyCluster<'a>,
    placer: Placer<'a>,
}

impl<'a> Causes<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { of_shape: FxHashMap::default(), empty: EmptyCluster::new(cluster), placer: Placer::new(cluster) }
    }

    pub fn forget(&mut self) {
        self.of_shape.clear();
    }

    /// The cause for a job that is not first in line. One that fits counts as not reached.
    pub fn cause(
        &mut self,
        slurm: &Controller,
        view: &mut impl QueueView,
        key: &SchedulingKey,
        holdup: Option<Reason>,
    ) -> Shortage {
        let shape = &slurm.shapes[key.shape];
        let usable = || shape.demand.allowed.shared_with(&slurm.running.up);
        match holdup {
            Some(Reason::ReqNodeNotAvail) if shape.could_fit(&mut self.empty, &usable()) => {
                return (Cause::Reservation, None);
            }
            Some(reason) => return (Cause::of_obstacle(reason), None),
            None if shape.locked_out => return (Cause::Limit(Reason::PartitionConfig), None),
            None => {}
        }
        let (changed, known) = (&slurm.running.changed_nodes, self.of_shape.get(&key.shape));
        let still_holds = |&&(seen, _): &&(usize, Shortage)| {
            changed.since(seen).is_some_and(|mut nodes| nodes.all(|node| !shape.demand.allowed.contains(node)))
        };
        let found = known
            .filter(still_holds)
            .map_or_else(|| shortage_on(slurm, view, key.shape, &usable()), |&(_, found)| found);
        self.of_shape.insert(key.shape, (changed.count(), found));
        if found.0 == Cause::NotReached { self.cause_despite_room(slurm, view, key, usable(), found) } else { found }
    }

    fn cause_despite_room(
        &mut self,
        slurm: &Controller,
        view: &mut impl QueueView,
        key: &SchedulingKey,
        mut nodes: NodeSet,
        (mut cause, mut claim): Shortage,
    ) -> Shortage {
        if !slurm.site.reservations.is_empty() {
            slurm.reservations.keep_open_now(slurm.now, key, key.planned_limit(), &mut nodes);
            match key.reservation {
                Some(_) => (cause, claim) = (shortage_on(slurm, view, key.shape, &nodes).0, None),
                None if !view.fits(slurm, key.shape, &nodes) => cause = Cause::Reservation,
                None => {}
            }
        }
        if cause == Cause::NotReached && nodes.meets(&slurm.running.completing) {
            let mut ready = nodes.clone();
            ready.remove_all(&slurm.running.completing);
            cause = if view.fits(slurm, key.shape, &ready) { cause } else { Cause::NodesNotReady };
        }
        if cause == Cause::NotReached && slurm.is_paused() {
            cause = Cause::NodesNotReady;
        }
        if cause == Cause::NotReached && slurm.reservations.any_is_partial() {
            let mut confined = FxHashMap::default();
            slurm.reservations.confine(
                &slurm.running,
                slurm.now,
                key,
                slurm.now..slurm.now + key.planned_limit(),
                |_| false,
                &mut confined,
            );
            let state_of = |node| confined.get(&node).unwrap_or(&slurm.running.states[node]);
            cause =
                if self.placer.choose(slurm.demand(key), &nodes, state_of, None) { cause } else { Cause::Reservation };
        }
        let limit = (cause == Cause::NotReached).then(|| self.limit_on_nodes(slurm, key, &nodes)).flatten();
        limit.map_or((cause, claim), |limit| (Cause::Limit(limit), None))
    }

    /// A limit on nodes shows only once the job has been placed.
    fn limit_on_nodes(&mut self, slurm: &Controller, key: &SchedulingKey, nodes: &NodeSet) -> Option<Reason> {
        let in_use = slurm.limits.nodes_in_use(key.scope, nodes)?;
        let (shape, states) = (&slurm.shapes[key.shape], &slurm.running.states);
        let placed = [&in_use, nodes]
            .into_iter()
            .find_map(|nodes| self.placer.place(&shape.demand, nodes, |node| &states[node]))?;
        slurm.limits.forbidding(key, shape, &Placed::new(slurm.site, shape, placed))
    }
}

fn shortage_on(slurm: &Controller, view: &mut impl QueueView, shape: ShapeId, nodes: &NodeSet) -> Shortage {
    let (cluster, demand, states) = (&slurm.site.cluster, &slurm.shapes[shape].demand, &slurm.running.states);
    let nodes_with_devices =
        nodes.shared_with(if demand.shares.is_some() { nodes } else { &slurm.running.with_idle_device });
    let claim = demand.gpus.as_ref().map(|gpus| {
        let (needed, free) = gpus_needed_and_free(cluster, demand, &nodes_with_devices, states);
        Claim { pool: (slurm.shapes[shape].partition, gpus.types.0.first().copied()), needed, free }
    });
    match if view.fits(slurm, shape, nodes) {
        Cause::NotReached
    } else {
        shortage(cluster, demand, &nodes_with_devices, states)
    } {
        Cause::NoFreeCard | Cause::NoFreeCores => (Cause::Priority, None),
        cause => (cause, claim),
    }
}
