//! The limits that an association or a QOS can set.

use crate::base::TresId;

/// In the order in which Slurm checks them (resource_limits.html).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum LimitKind {
    GrpSubmitJobs,
    MaxSubmitJobsPerAccount,
    /// Per user on a QOS, per user association otherwise. So are the other two `Max…Jobs`.
    MaxSubmitJobs,
    GrpJobs,
    GrpWall,
    MaxJobsPerAccount,
    MaxJobs,
    MaxWall,
    GrpTresMins,
    GrpTres,
    GrpTresRunMins,
    MaxTresMinsPerJob,
    MaxTresPerJob,
    MaxTresPerNode,
    MinTresPerJob,
    MaxTresPerAccount,
    MaxTresPerUser,
    MaxTresRunMinsPerAccount,
    MaxTresRunMinsPerUser,
    GrpJobsAccrue,
    MaxJobsAccruePerAccount,
    MaxJobsAccrue,
}

/// Whose jobs a limit counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Counted {
    Group,
    Account,
    User,
    Job,
}

impl LimitKind {
    pub fn counted(self) -> Counted {
        use LimitKind::*;
        match self {
            GrpSubmitJobs | GrpJobs | GrpWall | GrpTresMins | GrpTres | GrpTresRunMins | GrpJobsAccrue => {
                Counted::Group
            }
            MaxSubmitJobsPerAccount
            | MaxJobsPerAccount
            | MaxTresPerAccount
            | MaxTresRunMinsPerAccount
            | MaxJobsAccruePerAccount => Counted::Account,
            MaxSubmitJobs | MaxJobs | MaxTresPerUser | MaxTresRunMinsPerUser | MaxJobsAccrue => Counted::User,
            MaxWall | MaxTresMinsPerJob | MaxTresPerJob | MaxTresPerNode | MinTresPerJob => Counted::Job,
        }
    }

    pub fn is_budget(self) -> bool {
        matches!(self, Self::GrpTresMins | Self::GrpWall)
    }

    pub fn counts_submissions(self) -> bool {
        self <= Self::MaxSubmitJobs
    }

    pub fn is_on_tres(self) -> bool {
        (Self::GrpTresMins..=Self::MaxTresRunMinsPerUser).contains(&self)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Limit {
    pub kind: LimitKind,
    pub tres: Option<TresId>,
    /// A count, MiB, or minutes.
    pub value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LimitOwner {
    Association,
    Qos,
}
