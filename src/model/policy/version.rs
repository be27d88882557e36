//! Every way in which Slurm's releases differ, each under a name.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SlurmVersion {
    pub year: u8,
    pub month: u8,
}

const fn release(year: u8, month: u8) -> SlurmVersion {
    SlurmVersion { year, month }
}

/// A change of behaviour between 22.05 and 26.05.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VersionChange {
    /// AllowAccounts and DenyAccounts cover sub-accounts.
    AccountListsCoverChildren,
    /// AutoDetect names a MIG instance by its profile, and not by its usable memory, rounded.
    SlicesNamedByProfile,
    /// The defaults become `select/cons_tres` and `priority/multifactor`.
    ModernDefaultPlugins,
    /// The once-a-second scheduling timer runs before that second's ends and submits.
    TimerPassFirst,
    /// A node offers a job with CPUs per GPU only the CPUs that it needs.
    OfferCutToCpusPerGpu,
    /// A submit plugin sees `gres/gpu:2`, not `gres:gpu:2`.
    SlashInGresOptions,
    /// GPUs are first taken from each socket in proportion to the job's cores there.
    GpusFollowCoreShare,
    /// ReqTRES counts the CPUs of `--cpus-per-gpu`.
    RequestCountsCpusPerGpu,
    /// A backfill plan's end is rounded up to `bf_resolution`, not down.
    PlanEndRoundsUp,
    /// A start is sought only between the slot being tried and the next one.
    ForecastWithinSlot,
    /// A planned start is the last end on the chosen nodes, not the last of the batch.
    StartFromChosenNodes,
    /// `PriorityFlags=MAX_TRES_GRES` exists.
    MaxTresGres,
    /// A MAGNETIC reservation draws in no job whose limit passes its end.
    MagneticMindsItsEnd,
    /// Backfill lengthens a `--time-min` job towards `--time` as it starts it.
    TimeMinIsLengthened,
    /// A job limited to one node takes the first that fits.
    FirstFitForOneNode,
    /// The GPUs of `--gpus` fill the nodes in the order in which they were chosen. It was recorded on 26.05.
    GpusFillChosenNodes,
    /// The controller's timers count from the second in which it starts, not the next.
    TimersStartAtOnce,
    /// ReqTRES counts the memory of DefMemPerGPU, not a whole node's.
    RequestCountsMemPerGpu,
    /// A requeued job is billed for its new allocation, not its first. The old behaviour was recorded on 22.05;
    /// that it ends with 26.05 is assumed.
    BillingAfreshOnRequeue,
    /// The two [`Quirk`]s exist.
    Quirks,
}

impl SlurmVersion {
    pub const OLDEST: Self = release(22, 5);
    pub const NEWEST: Self = release(26, 5);
    pub const RELEASES: [Self; 8] = [
        Self::OLDEST,
        release(23, 2),
        release(23, 11),
        release(24, 5),
        release(24, 11),
        release(25, 5),
        release(25, 11),
        Self::NEWEST,
    ];

    pub fn has(self, change: VersionChange) -> bool {
        use VersionChange::*;
        self >= match change {
            AccountListsCoverChildren | SlicesNamedByProfile => release(23, 2),
            ModernDefaultPlugins | TimerPassFirst | OfferCutToCpusPerGpu | SlashInGresOptions => release(23, 11),
            GpusFollowCoreShare | RequestCountsCpusPerGpu => release(24, 5),
            PlanEndRoundsUp | ForecastWithinSlot => release(24, 11),
            StartFromChosenNodes | MaxTresGres => release(25, 5),
            MagneticMindsItsEnd | TimeMinIsLengthened => release(25, 11),
            FirstFitForOneNode
            | GpusFillChosenNodes
            | TimersStartAtOnce
            | RequestCountsMemPerGpu
            | BillingAfreshOnRequeue
            | Quirks => release(26, 5),
        }
    }

    /// Only the two ends of the range are checked against recordings of real Slurm.
    pub fn is_recorded(self) -> bool {
        self == Self::OLDEST || self == Self::NEWEST
    }
}

impl fmt::Display for SlurmVersion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{:02}", self.year, self.month)
    }
}

/// Something that Slurm 26.05.3 does and that looks like a defect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Quirk {
    DefCpuPerGpuLockout,
    BindingOverAllocation,
}

impl Quirk {
    pub const ALL: [Self; 2] = [Self::DefCpuPerGpuLockout, Self::BindingOverAllocation];

    pub fn name(self) -> &'static str {
        match self {
            Self::DefCpuPerGpuLockout => "def_cpu_per_gpu_lockout",
            Self::BindingOverAllocation => "binding_over_allocation",
        }
    }

    pub fn effect(self) -> &'static str {
        match self {
            Self::DefCpuPerGpuLockout => {
                "could not start in a listed partition with a smaller DefCpuPerGPU than the first"
            }
            Self::BindingOverAllocation => "got every free CPU of their GPUs' sockets under enforce-binding",
        }
    }
}
