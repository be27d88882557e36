//! The cluster-wide settings of slurm.conf that change who starts when and where.

use chrono::{DateTime, Datelike};

use super::tres::TresWeights;
use super::version::{Quirk, SlurmVersion};
use crate::base::Seconds;

#[derive(Clone, Debug)]
pub struct Policy {
    pub scheduler: SchedulerKind,
    pub version: SlurmVersion,
    /// Those that this version has and that were not switched off.
    pub quirks: Vec<Quirk>,
    pub selection: Selection,
    pub main: MainScheduler,
    pub backfill: Backfill,
    pub priority: Priority,
    pub preemption: Preemption,
    pub enforce: Enforce,
    pub enforce_partition_limits: EnforcePartitionLimits,
    /// False for a history under its own MaxJobCount and limits on submissions, which have already let its jobs in.
    pub counts_submissions: bool,
    pub max_job_count: u32,
    pub max_array_size: u32,
    pub max_array_tasks: u32,
    pub requeue_by_default: bool,
    pub requeue_delay: Seconds,
    pub max_batch_requeue: u32,
    pub kill_invalid_dependents: bool,
    pub kill_wait: Seconds,
    pub reservation_overrun: Seconds,
    /// With an Epilog, every job's end causes a pass at once.
    pub has_epilog: bool,
    /// CompleteWait: neither scheduler runs while a job that ended this recently is still in its Epilog.
    pub complete_wait: Seconds,
    /// `reduce_completing_frag`: the main scheduler then leaves out only that job's partition.
    pub waits_by_partition: bool,
    /// SuspendTimeout: how long a node takes to power down.
    pub power_down_time: Seconds,
    /// `max_switch_wait`.
    pub longest_switch_wait: Seconds,
    /// cgroup.conf's ConstrainDevices: a task's devices are counted from 0.
    pub constrain_devices: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchedulerKind {
    Slurm,
    Fcfs,
    Easy,
    Kueue,
}

impl SchedulerKind {
    pub const NAMED: [(&'static str, Self); 4] =
        [("slurm", Self::Slurm), ("fcfs", Self::Fcfs), ("easy", Self::Easy), ("kueue", Self::Kueue)];
}

/// SelectType and its parameters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Selection {
    pub whole_nodes: bool,
    /// CR_Socket.
    pub whole_sockets: bool,
    pub one_task_per_core: bool,
    pub tracks_memory: bool,
    pub least_loaded: bool,
    pub pack_serial_at_end: bool,
    pub enforce_binding: bool,
    pub least_loaded_shares: bool,
    pub shares_may_span: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct MainScheduler {
    /// `None` turns the main scheduler off.
    pub interval: Option<Seconds>,
    /// `batch_sched_delay`.
    pub batch_delay: Seconds,
    pub defer: bool,
    /// `default_queue_depth`.
    pub queue_depth: u32,
    /// `partition_job_depth`.
    pub partition_depth: Option<u32>,
    /// `sched_max_job_start`.
    pub max_starts: Option<u32>,
    /// `assoc_limit_stop`.
    pub limits_block: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Backfill {
    /// `None` turns backfill off.
    pub interval: Option<Seconds>,
    /// `bf_window`.
    pub window: Seconds,
    /// `bf_resolution`.
    pub resolution: Seconds,
    /// `bf_max_job_test`.
    pub max_tests: u32,
    /// `bf_node_space_size`.
    pub max_plan_parts: u32,
    /// `bf_max_job_start`.
    pub max_starts: Option<u32>,
    /// `bf_max_job_user`.
    pub max_per_user: Option<u32>,
    /// `bf_max_job_assoc`.
    pub max_per_association: Option<u32>,
    /// `bf_max_job_part`.
    pub max_per_partition: Option<u32>,
    /// `bf_max_job_user_part`.
    pub max_per_user_and_partition: Option<u32>,
    /// `bf_max_job_array_resv`.
    pub max_array_plans: u32,
    /// `bf_job_part_count_reserve`.
    pub max_plans_per_partition: Option<u32>,
    /// `bf_min_age_reserve`.
    pub min_age_to_reserve: Seconds,
    /// `bf_min_prio_reserve`.
    pub min_priority_to_reserve: u32,
    /// `bf_one_resv_per_job`.
    pub one_plan_per_job: bool,
    /// `bf_busy_nodes`.
    pub prefer_busy_nodes: bool,
    /// `bf_running_job_reserve`.
    pub plan_running_jobs: bool,
    /// `bf_window_linear`.
    pub linear_window: Option<Seconds>,
    /// `bf_licenses`.
    pub plans_licenses: bool,
}

#[derive(Clone, Debug)]
pub struct Priority {
    /// False for `priority/basic`.
    pub multifactor: bool,
    pub weights: PriorityWeights,
    pub calc_period: Seconds,
    /// Zero for no decay.
    pub half_life: Seconds,
    pub max_age: Seconds,
    pub usage_reset: Option<UsageReset>,
    pub formula: FairShareFormula,
    pub dampening: f64,
    pub billing: BillingRule,
    pub favor_small: bool,
    pub flags: PriorityFlags,
}

impl Priority {
    /// The part of usage that is left after a second. Slurm uses this literal, not ln 2.
    pub fn kept_each_second(&self) -> f64 {
        if self.half_life.0 > 0 { 1.0 - 0.693 / self.half_life.0 as f64 } else { 1.0 }
    }
}

impl UsageReset {
    /// A number that changes at each reset, which comes at midnight on the trace's clock.
    pub fn period_at(self, unix: Seconds) -> i64 {
        let date = DateTime::from_timestamp(unix.0, 0).unwrap_or_default().date_naive();
        let (day, month) = (i64::from(date.num_days_from_ce()), i64::from(date.year()) * 12 + i64::from(date.month0()));
        match self {
            Self::Daily => day,
            Self::Weekly => day - i64::from(date.weekday().num_days_from_sunday()),
            Self::Monthly => month,
            Self::Quarterly => month / 3,
            Self::Yearly => month / 12,
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct PriorityWeights {
    pub age: f64,
    pub association: f64,
    pub fair_share: f64,
    pub job_size: f64,
    pub partition: f64,
    pub qos: f64,
    pub tres: TresWeights,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PriorityFlags {
    pub accrue_always: bool,
    pub increase_only: bool,
    pub size_relative_to_time: bool,
    pub raw_association: bool,
    pub raw_partition: bool,
    pub raw_qos: bool,
    pub raw_tres: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FairShareFormula {
    FairTree,
    Classic,
    DepthOblivious,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BillingRule {
    Sum,
    MaxTres,
    MaxTresGres,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UsageReset {
    Daily,
    Weekly,
    Monthly,
    Quarterly,
    Yearly,
}

#[derive(Clone, Copy, Debug)]
pub struct Preemption {
    pub by: Option<PreemptBy>,
    pub mode: PreemptMode,
    pub flags: PreemptFlags,
    /// `min_exempt_priority`: a job of higher priority is never preempted.
    pub exempt_above_priority: u32,
    pub exempt_time: Seconds,
    /// KillWait + MessageTimeout: how long a job that has preempted waits before it may again.
    pub pause: Seconds,
    pub youngest_first: bool,
    pub strict_order: bool,
    pub reorder_count: u32,
    /// Under `GANG`, the SchedulerTimeSlice for which jobs that share cores take turns.
    pub time_slice: Option<Seconds>,
}

/// Words of PreemptMode that say whom a job may preempt. Those of the cluster hold for every partition and QOS.
#[derive(Clone, Copy, Debug, Default)]
pub struct PreemptFlags {
    /// `WITHIN`: a job may preempt one of lower priority in the same QOS.
    pub within: bool,
    /// `PRIORITY`: a job may not preempt one of higher priority.
    pub by_priority: bool,
    /// `SUSPEND`: this partition's jobs give their cores up to those of a higher tier, and keep all else.
    pub is_suspended: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptBy {
    PartitionTier,
    Qos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreemptMode {
    Off,
    Cancel,
    Requeue,
}

/// AccountingStorageEnforce, with the implied words filled in.
#[derive(Clone, Copy, Debug, Default)]
pub struct Enforce {
    pub associations: bool,
    pub limits: bool,
    pub qos: bool,
    pub safe: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnforcePartitionLimits {
    No,
    Any,
    All,
}
