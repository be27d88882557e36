//! Why a job was not running in a given second. Where Slurm's [`Reason`] says `Priority` or `Resources`, this says more.

use super::reason::Reason;
use crate::base::{JobId, Seconds, SimTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cause {
    Limit(Reason),
    Dependency,
    /// A hold or a begin time. In sacct output, a dependency too.
    Deferred,
    Reservation,
    NodesDown,
    /// The nodes with room were running an Epilog or powering up or down, or CompleteWait had paused the schedulers.
    NodesNotReady,
    /// No card was free for it, and other jobs were ahead.
    Priority,
    /// It was first in line, and no card was free.
    NoFreeCard,
    /// For a job without GPUs.
    NoFreeCores,
    StrandedByCores,
    StrandedByMemory,
    /// Enough cards were free, but not together.
    Fragmentation,
    /// It fitted, but would have delayed a job ahead of it.
    BackfillReservation,
    /// It fitted, and no scheduler pass had come to it.
    NotReached,
    /// It was in the recorded queue when the replay began.
    BeforeReplay,
    /// Nodes had room for it, and its queue had no quota left.
    NoQuota,
    NoQuotaOrRoom,
    /// It had quota, behind a head that had none.
    BehindHead,
    VictimsLeaving,
    /// Its pods had not found nodes in time, or had lost them, and it was kept back.
    BackOff,
    /// The second or two that Kubernetes and Kueue take to hand quota on, or to let pods start.
    HandOver,
}

impl Cause {
    pub fn of_obstacle(reason: Reason) -> Self {
        match reason {
            Reason::Dependency | Reason::DependencyNeverSatisfied => Self::Dependency,
            Reason::BeginTime | Reason::JobHeldUser | Reason::JobHeldAdmin => Self::Deferred,
            Reason::Reservation => Self::Reservation,
            Reason::ReqNodeNotAvail => Self::NodesDown,
            limit => Self::Limit(limit),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Limit(_) => "limit",
            Self::Dependency => "dependency",
            Self::Deferred => "deferred",
            Self::Reservation => "reservation",
            Self::NodesDown => "nodes_down",
            Self::NodesNotReady => "nodes_not_ready",
            Self::Priority => "priority",
            Self::NoFreeCard => "no_free_card",
            Self::NoFreeCores => "no_free_cores",
            Self::StrandedByCores => "stranded_by_cores",
            Self::StrandedByMemory => "stranded_by_memory",
            Self::Fragmentation => "fragmentation",
            Self::BackfillReservation => "backfill_reservation",
            Self::NotReached => "not_reached",
            Self::BeforeReplay => "before_replay",
            Self::NoQuota => "no_quota",
            Self::NoQuotaOrRoom => "no_quota_or_room",
            Self::BehindHead => "behind_head",
            Self::VictimsLeaving => "victims_leaving",
            Self::BackOff => "back_off",
            Self::HandOver => "hand_over",
        }
    }

    /// The cause with this name. A limit needs Slurm's reason as well.
    pub fn named(name: &str) -> Option<Self> {
        use Cause::*;
        let of_any_scheduler = [Dependency, Deferred, Reservation, NodesDown, Priority, NoFreeCard, NoFreeCores];
        let with_room = [StrandedByCores, StrandedByMemory, Fragmentation, BackfillReservation, NotReached];
        let of_kueue = [NoQuota, NoQuotaOrRoom, BehindHead, VictimsLeaving, BackOff, HandOver];
        let all = [&of_any_scheduler[..], &with_room, &of_kueue, &[BeforeReplay, NodesNotReady]].concat();
        all.into_iter().find(|cause| cause.name() == name)
    }

    pub fn limit(self) -> Option<Reason> {
        if let Self::Limit(reason) = self { Some(reason) } else { None }
    }
}

/// All the time that one job spent under one cause.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Delay {
    pub cause: Cause,
    pub length: Seconds,
    /// False for time before the job became eligible, which is no part of its wait.
    pub is_wait: bool,
}

/// How things stood for a watched job when its cause changed.
#[derive(Clone, Debug, PartialEq)]
pub struct WatchSample {
    pub time: SimTime,
    pub cause: Cause,
    /// The jobs in its way, the most telling first.
    pub in_the_way: Vec<JobId>,
    /// `None` while it is not in the queue.
    pub priority: Option<PriorityByFactor>,
}

/// The priority, and its weighted factors by name.
pub type PriorityByFactor = (u32, Vec<(&'static str, f64)>);
