//! What the controller keeps of a job.

use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::shapes::ShapeId;
use crate::base::{AssociationId, JobId, PartitionId, QosId, ReservationId, Seconds, SimTime, UserId, define_id};
use crate::model::{ChargedTo, Component, Dependency, Inheritance, Reason};

define_id!(
    /// A record among the pending jobs.
    PendingId,
    /// The limits in force for one user, association, QOS and partition QOS.
    ScopeId,
);

/// When a job stops waiting for `--switches`, and its shapes from then on.
pub type EndOfSwitchWait = (SimTime, Rc<[ShapeId]>);

/// A job, or the unstarted tasks of an array, which wait as one.
#[derive(Clone, Debug)]
pub struct JobRecord {
    /// The next task to start.
    pub job: JobId,
    /// Zero once all have started, until the pass is over.
    pub tasks: u32,
    /// The array's first task.
    pub array: Option<JobId>,
    pub component: Option<Component>,
    pub user: UserId,
    pub association: Option<AssociationId>,
    pub qos: QosId,
    /// In the order in which Slurm tries them: higher tier first, then as listed.
    pub options: SmallVec<[PartitionOption; 1]>,
    pub without_switches: Option<EndOfSwitchWait>,
    pub submit: SimTime,
    pub nice: i32,
    /// Under `priority/basic`.
    pub basic_priority: u32,
    pub time_min: Option<Seconds>,
    pub may_requeue: bool,
    pub requeues: u32,
    /// The billing of the job's first attempt.
    pub first_billing: Option<f64>,
    pub held: Option<Reason>,
    pub begin: Option<SimTime>,
    pub deadline: Option<SimTime>,
    /// `None` once it is satisfied.
    pub dependency: Option<Box<Dependency>>,
    pub inheritance: Option<Box<Inheritance>>,
    pub patience: Option<Seconds>,
    pub kill_if_never_satisfied: bool,
    pub eligible: Option<SimTime>,
    /// `None` while it gains no age.
    pub accrues_from: Option<SimTime>,
    /// How many entries the job has in the queue.
    pub entries: u32,
    pub last_preempted: SimTime,
}

/// One partition, and perhaps reservation, that a job could run in.
#[derive(Clone, Copy, Debug)]
pub struct PartitionOption {
    pub key: SchedulingKey,
    pub partition: PartitionId,
    /// A partition limit that it breaks, and so waits on for ever.
    pub barred: Option<Reason>,
}

/// All that decides whether and where a job can start, other than its place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct SchedulingKey {
    pub shape: ShapeId,
    pub scope: ScopeId,
    pub limit: Seconds,
    pub reservation: Option<ReservationId>,
    /// The reservation is MAGNETIC, and takes the job only if it would end in time.
    pub must_end_within: bool,
}

impl SchedulingKey {
    /// Slurm plans an unlimited job as one of 365 days.
    pub fn planned_limit(&self) -> Seconds {
        if self.limit == Seconds::UNLIMITED { Seconds::YEAR } else { self.limit }
    }
}

impl JobRecord {
    pub fn charged_to(&self, partition: PartitionId) -> ChargedTo {
        ChargedTo { partition, association: self.association, qos: self.qos }
    }

    /// The scope whose submit and accrue counts it is in while pending.
    pub fn pending_scope(&self) -> ScopeId {
        self.options[0].key.scope
    }

    /// The last second at which it could start and still meet its deadline.
    pub fn last_start(&self) -> Option<SimTime> {
        Some(self.deadline? - self.time_min.unwrap_or(self.options[0].key.planned_limit()))
    }

    pub fn withdrawn_at(&self) -> Option<SimTime> {
        self.inheritance.as_ref()?.withdrawn_at
    }

    pub fn gives_up_at(&self) -> Option<SimTime> {
        Some(self.submit + self.patience?)
    }

    pub fn tasks(&self) -> Range<JobId> {
        self.job..self.job.plus(self.tasks)
    }

    pub fn jobs(&self) -> impl Iterator<Item = JobId> + use<> {
        JobId::each(&self.tasks())
    }

    pub fn open_options(&self) -> impl Iterator<Item = &PartitionOption> {
        self.options.iter().filter(|option| option.barred.is_none())
    }
}
