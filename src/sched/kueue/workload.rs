//! What the controller keeps of a workload.

use std::rc::Rc;

use smallvec::SmallVec;

use super::line::KindId;
use super::nodes::{Placed, Placing};
use super::quota_cache::Seat;
use crate::base::{JobId, Seconds, SimTime};
use crate::model::{Dependency, Eviction, Reason};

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
    /// How often it has evicted others since it last held quota.
    pub eviction_rounds: u8,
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
    pub seat: Seat,
    pub placing: Rc<Placing>,
    pub placed: SmallVec<[Placed; 1]>,
    /// `None` once all its pods have nodes.
    pub hangs_since: Option<SimTime>,
    pub eviction: Option<(Eviction, Option<JobId>)>,
}

/// One that has been overtaken by events does nothing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Begin,
    BackOff,
    PodsReady,
    Withdrawal,
    Patience,
}
