//! Why a job waits or was refused, under Slurm's own names.

use std::fmt;

use crate::model::policy::limits::{LimitKind, LimitOwner};
use crate::model::policy::tres::Tres;

/// A variant's name is the name that is printed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Reason {
    Priority,
    Resources,
    Dependency,
    DependencyNeverSatisfied,
    BeginTime,
    DeadLine,
    JobHeldUser,
    JobHeldAdmin,
    JobArrayTaskLimit,
    Reservation,
    ReqNodeNotAvail,
    Licenses,
    PartitionDown,
    PartitionInactive,
    PartitionTimeLimit,
    PartitionNodeLimit,
    PartitionConfig,
    MaxMemPerLimit,
    AccountNotAllowed,
    QOSNotAllowed,
    QOSUsageThreshold,
    InvalidAccount,
    InvalidQOS,
    /// No nodes of the partition could hold the job, even when empty.
    BadConstraints,
    // sbatch explains the following refusals in sentences, so these names are ours.
    InvalidPartition,
    InvalidGres,
    InvalidFeature,
    InvalidNodeName,
    InvalidLicense,
    InvalidReservation,
    InvalidDependency,
    InconsistentOptions,
    AccessDenied,
    MaxArraySize,
    MaxJobCount,
    SubmitRule,
    /// The recording has it cancelled by then.
    Withdrawn,
    /// Its user's patience ran out.
    GaveUp,
    // Under Kueue. These names are ours too.
    Quota,
    Unschedulable,
    NoLocalQueue,
    QueueInactive,
    NamespaceMismatch,
    ResourceNotCovered,
    NoMatchingFlavor,
    ExceedsQuota,
    InvalidPriorityClass,
    RequeueLimit,
    Limit(LimitOwner, LimitKind, TresKind),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum TresKind {
    Cpu,
    Memory,
    Node,
    Billing,
    Gres,
    License,
}

impl From<&Tres> for TresKind {
    fn from(tres: &Tres) -> Self {
        match tres {
            Tres::Cpu => Self::Cpu,
            Tres::Memory => Self::Memory,
            Tres::Node => Self::Node,
            Tres::Billing => Self::Billing,
            Tres::Gres { .. } => Self::Gres,
            Tres::License(_) => Self::License,
        }
    }
}

impl Reason {
    pub fn is_time_limit(self) -> bool {
        matches!(self, Self::PartitionTimeLimit | Self::Limit(_, LimitKind::MaxWall, _))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::Limit(owner, kind, tres) => write_limit(out, owner, kind, tres),
            _ => write!(out, "{self:?}"),
        }
    }
}

/// Slurm's names follow a pattern, with irregular spellings of CPU and memory and an irregular `Limit` at the end.
fn write_limit(out: &mut fmt::Formatter, owner: LimitOwner, kind: LimitKind, tres: TresKind) -> fmt::Result {
    use LimitKind::*;
    use TresKind::*;
    let on_qos = owner == LimitOwner::Qos;
    let who = if on_qos { "QOS" } else { "Assoc" };
    let what = match tres {
        Cpu if matches!(kind, GrpTresMins | GrpTresRunMins) => "CPU",
        Cpu => "Cpu",
        Memory if on_qos && kind != GrpTres => "Memory",
        Memory => "Mem",
        Node => "Node",
        Billing => "Billing",
        Gres => "GRES",
        License => "License",
    };
    let limit_for = |these: &[TresKind]| if these.contains(&tres) { "Limit" } else { "" };
    match kind {
        GrpSubmitJobs => write!(out, "{who}GrpSubmitJobsLimit"),
        MaxSubmitJobs if on_qos => write!(out, "QOSMaxSubmitJobPerUserLimit"),
        MaxSubmitJobs => write!(out, "AssocMaxSubmitJobLimit"),
        GrpJobs => write!(out, "{who}GrpJobsLimit"),
        GrpWall => write!(out, "{who}GrpWallLimit"),
        MaxJobs if on_qos => write!(out, "QOSMaxJobsPerUserLimit"),
        MaxJobs => write!(out, "AssocMaxJobsLimit"),
        MaxWall => write!(out, "{who}MaxWallDurationPerJobLimit"),
        GrpTresMins => write!(out, "{who}Grp{what}Minutes{}", limit_for(&[Cpu])),
        GrpTres => write!(out, "{who}Grp{what}{}", limit_for(&[Cpu, Memory, Node])),
        GrpTresRunMins => write!(out, "{who}Grp{what}RunMinutes{}", limit_for(&[Cpu])),
        MaxTresMinsPerJob => write!(out, "{who}Max{what}MinutesPerJob{}", limit_for(&[Cpu])),
        MaxTresPerJob => write!(out, "{who}Max{what}PerJob{}", limit_for(&[Cpu, Node])),
        MaxTresPerNode => write!(out, "{who}Max{what}PerNode"),
        MinTresPerJob if tres == Cpu => write!(out, "QOSMinCpuNotSatisfied"),
        MinTresPerJob => write!(out, "QOSMin{what}"),
        MaxTresPerAccount => write!(out, "Max{what}PerAccount"),
        MaxTresPerUser => write!(out, "QOSMax{what}PerUser{}", limit_for(&[Cpu, Node])),
        MaxTresRunMinsPerAccount => write!(out, "Max{what}RunMinsPerAccount"),
        MaxTresRunMinsPerUser => write!(out, "Max{what}RunMinsPerUser"),
        MaxSubmitJobsPerAccount | MaxJobsPerAccount | GrpJobsAccrue | MaxJobsAccruePerAccount | MaxJobsAccrue => {
            write!(out, "{kind:?}")
        }
    }
}
