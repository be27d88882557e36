//! The questions that EASY asks of the hardware, answered for any cluster and, faster, for a single pool of processors.

use std::rc::Rc;

use super::kind::{Kind, Placement, Running};
use crate::alloc::{Allocation, Grant, NodeState, Placer};
use crate::base::{DeviceSet, IdVec, NodeId, NodeSet, SimTime};
use crate::model::Site;
use crate::sched::usage;

pub(super) trait Machine {
    /// Whether a job that could not start still cannot, until another ends.
    const ONLY_COUNTS: bool;

    fn free_cpus(&self) -> u64;
    fn fits(&mut self, kind: &Kind) -> bool;
    /// The job must fit.
    fn take(&mut self, kind: &mut Kind) -> Rc<Placement>;
    fn release(&mut self, placement: &Placement);
    fn set_up(&mut self, node: NodeId, up: bool);
    fn use_layout(&mut self, node: NodeId, devices: DeviceSet);
    /// The *shadow time*: when `head` would fit if every job ran to its limit. Remembers what is free then.
    fn reserve(&mut self, head: &Kind, running: &[Running]) -> SimTime;
    /// Whether `head` would still fit at the shadow time beside a job that starts now.
    fn leaves_room(&mut self, kind: &Kind, head: &Kind) -> bool;
    fn hold_at_shadow(&mut self, placement: &Placement);
}

pub(super) struct Nodes<'a> {
    site: &'a Site,
    placer: Placer<'a>,
    up: NodeSet,
    free_cpus: u64,
    now: IdVec<NodeId, NodeState>,
    at_shadow: IdVec<NodeId, NodeState>,
}

impl<'a> Nodes<'a> {
    pub fn new(site: &'a Site) -> Self {
        let cluster = &site.cluster;
        Self {
            site,
            placer: Placer::new(cluster),
            up: cluster.nodes_where(|node| node.in_service),
            free_cpus: cluster.nodes.iter().map(|node| u64::from(node.cpus())).sum(),
            now: cluster.nodes.map(NodeState::empty),
            at_shadow: IdVec::default(),
        }
    }

    fn place_now(&mut self, kind: &Kind) -> Option<Allocation> {
        let states = &self.now;
        self.placer.place(&kind.demand, &kind.demand.allowed.shared_with(&self.up), |node| &states[node])
    }

    #[inline(never)]
    fn placement(&mut self, kind: &Kind) -> Rc<Placement> {
        let grants = self.place_now(kind).expect("the job was found to fit");
        let (_, billing) = usage::count(self.site, &self.site.partitions[kind.partition], &grants);
        let holdings = grants.iter().map(Grant::holding).collect();
        Rc::new(Placement { cpus: grants.iter().map(|grant| grant.cpus).sum(), grants, holdings, billing })
    }

    fn fits_at_shadow(&mut self, kind: &Kind) -> bool {
        let states = &self.at_shadow;
        self.placer.choose(&kind.demand, &kind.demand.allowed.shared_with(&self.up), |node| &states[node], None)
    }
}

impl Machine for Nodes<'_> {
    const ONLY_COUNTS: bool = false;

    fn free_cpus(&self) -> u64 {
        self.free_cpus
    }

    fn fits(&mut self, kind: &Kind) -> bool {
        let states = &self.now;
        self.placer.choose(&kind.demand, &kind.demand.allowed.shared_with(&self.up), |node| &states[node], None)
    }

    fn take(&mut self, kind: &mut Kind) -> Rc<Placement> {
        let placement = self.placement(kind);
        placement.grants.iter().for_each(|grant| self.now[grant.node].take(grant));
        self.free_cpus -= u64::from(placement.cpus);
        placement
    }

    fn release(&mut self, placement: &Placement) {
        for grant in &placement.grants {
            self.now[grant.node].release(grant);
            self.free_cpus += u64::from(grant.cpus);
        }
    }

    fn set_up(&mut self, node: NodeId, up: bool) {
        self.up.set(node, up && self.site.cluster.nodes[node].in_service);
    }

    fn use_layout(&mut self, node: NodeId, devices: DeviceSet) {
        self.now[node].use_layout(devices);
    }

    fn reserve(&mut self, head: &Kind, running: &[Running]) -> SimTime {
        self.at_shadow.clone_from(&self.now);
        for due_together in running.chunk_by(|a, b| a.due == b.due).rev() {
            let grants = due_together.iter().flat_map(|running| &running.placement.grants);
            let helps = grants.fold(false, |helps, grant| {
                self.at_shadow[grant.node].release(grant);
                helps || head.demand.allowed.contains(grant.node)
            });
            if helps && self.fits_at_shadow(head) {
                return due_together[0].due;
            }
        }
        // Its nodes are down, so nothing can delay it.
        SimTime::NEVER
    }

    fn leaves_room(&mut self, kind: &Kind, head: &Kind) -> bool {
        let Some(allocation) = self.place_now(kind) else { return false };
        allocation.iter().for_each(|grant| self.at_shadow[grant.node].take(grant));
        let fits = self.fits_at_shadow(head);
        allocation.iter().for_each(|grant| self.at_shadow[grant.node].release(grant));
        fits
    }

    fn hold_at_shadow(&mut self, placement: &Placement) {
        placement.grants.iter().for_each(|grant| self.at_shadow[grant.node].take(grant));
    }
}

/// **One pool.** On the machine of an SWF log a job fits exactly when enough processors are free, so counting
/// replaces trial placements, and all jobs of one size get the same placement.
pub(super) struct Pool<'a> {
    nodes: Nodes<'a>,
    spare_at_shadow: i64,
}

impl<'a> Pool<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { nodes: Nodes::new(site), spare_at_shadow: 0 }
    }
}

impl Machine for Pool<'_> {
    const ONLY_COUNTS: bool = true;

    fn free_cpus(&self) -> u64 {
        self.nodes.free_cpus
    }

    fn fits(&mut self, kind: &Kind) -> bool {
        u64::from(kind.least_cpus) <= self.nodes.free_cpus
    }

    fn take(&mut self, kind: &mut Kind) -> Rc<Placement> {
        let placement = kind.usual_placement.clone().unwrap_or_else(|| {
            let placement = self.nodes.placement(kind);
            kind.usual_placement.insert(placement).clone()
        });
        self.nodes.free_cpus -= u64::from(placement.cpus);
        placement
    }

    fn release(&mut self, placement: &Placement) {
        self.nodes.free_cpus += u64::from(placement.cpus);
    }

    fn set_up(&mut self, _: NodeId, _: bool) {}

    fn use_layout(&mut self, _: NodeId, _: DeviceSet) {}

    fn reserve(&mut self, head: &Kind, running: &[Running]) -> SimTime {
        self.spare_at_shadow = self.nodes.free_cpus as i64 - i64::from(head.least_cpus);
        let mut shadow = SimTime::NEVER;
        for job in running.iter().rev() {
            if job.due > shadow {
                break;
            }
            self.spare_at_shadow += i64::from(job.placement.cpus);
            if self.spare_at_shadow >= 0 {
                shadow = job.due;
            }
        }
        shadow
    }

    fn leaves_room(&mut self, kind: &Kind, _: &Kind) -> bool {
        i64::from(kind.least_cpus) <= self.spare_at_shadow
    }

    fn hold_at_shadow(&mut self, placement: &Placement) {
        self.spare_at_shadow -= i64::from(placement.cpus);
    }
}
