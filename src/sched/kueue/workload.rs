//! What the controller keeps of a workload.

use std::rc::Rc;

use super::line::KindId;
use super::nodes::PlacedPods;
use super::placing::{Host, Placing};
use super::quota_cache::EvictionKey;
use crate::base::{JobId, Seconds, SimTime};
use crate::model::{Claims, Dependency, Eviction, HolderId, Reason};

pub struct Workload {
    pub kind: KindId,
    pub stage: Stage,
    pub time_limit: Seconds,
    /// Its place in the queue goes by this.
    pub queued_at: SimTime,
    pub eligible: SimTime,
    /// Since it became eligible, admitted and without nodes.
    pub hung_for: Seconds,
    pub timeouts: u32,
    /// To kube-scheduler's preemption.
    pub lost_pods: u32,
    /// How long its earlier admissions lasted.
    pub admitted_for: Seconds,
    pub has_started: bool,
    pub dependency: Option<Box<Dependency>>,
    pub begin: SimTime,
    /// Its array's first task, and how many tasks may be out at once.
    pub throttle: Option<(JobId, u32)>,
}

pub enum Stage {
    /// Not yet created, or never to be admitted.
    Outside(Reason),
    Pending,
    /// It has given its quota back, and is not yet in its queue again.
    BackingOff,
    Admitted(Box<AdmittedWorkload>),
}

pub struct AdmittedWorkload {
    pub eviction_key: EvictionKey,
    pub placing: Rc<Placing>,
    pub hosts: Vec<Host>,
    pub placed: PlacedPods,
    /// Since when some pod has lacked a node. `None` while it runs, and once it is evicted.
    pub needs_nodes_since: Option<SimTime>,
    /// Until then its pods are not offered to kube-scheduler.
    pub held_until: SimTime,
    pub eviction: Option<(Eviction, Option<JobId>)>,
}

/// The quota of a job that has ended, which Kueue has yet to hear of.
pub struct FreedQuota {
    pub seen_at: SimTime,
    pub queue: HolderId,
    pub claims: Claims,
    pub hosts: Vec<Host>,
}

impl Workload {
    pub fn admitted(&self) -> Option<&AdmittedWorkload> {
        if let Stage::Admitted(admitted) = &self.stage { Some(admitted) } else { None }
    }

    pub fn admitted_mut(&mut self) -> Option<&mut AdmittedWorkload> {
        if let Stage::Admitted(admitted) = &mut self.stage { Some(admitted) } else { None }
    }
}

impl AdmittedWorkload {
    pub fn since(&self) -> SimTime {
        self.eviction_key.admitted.0
    }

    pub fn is_running(&self) -> bool {
        self.needs_nodes_since.is_none() && self.eviction.is_none()
    }
}

/// One that has been overtaken by events does nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Begin,
    /// An evicted workload gives its quota back.
    Release,
    BackOff,
    OfferPods,
    Deadline,
    PodsReady,
    Withdrawal,
    Patience,
}
