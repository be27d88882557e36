//! The vocabulary of the simulator, as plain data.

mod hardware;
mod jobs;
mod kueue;
mod ledger;
pub mod policy;
mod questions;
pub mod scenario;

pub use self::hardware::calibration::{MeasuredCard, Timing};
pub use self::hardware::card::{Basis, Card, Figure, MigProfile};
pub use self::hardware::class::{Bound, Failure, JobClass, PublishedSpeed, PublishedSpeeds, SpeedEnd, Unsuitable};
pub use self::hardware::cluster::{
    Cluster, CountedGres, Device, DeviceLayout, GpuType, Node, NodeDelays, Sharing, natural_order,
};
pub use self::hardware::costs::{Costs, Server};
pub use self::hardware::holding::Holding;
pub use self::hardware::topology::{Blocks, Switch, Topology, Tree};
pub use self::hardware::units::{MiB, ShareKind};
pub use self::jobs::ask::{After, ArrayTask, Ask, Component, Conditions, Dependency, Prerequisite};
pub use self::jobs::fitted::{FittedModel, Move, Resampling, copy_name};
pub use self::jobs::inheritance::{Exemption, Inheritance};
pub use self::jobs::people::{
    Appetite, Behaviour, DeviceChoice, FollowUp, GENERATED_EPOCH, Group, Homework, IfTooLong, JobSize, Rhythm,
    member_name,
};
pub use self::jobs::recording::{
    CutOff, GresCount, LimitHolder, PastUsage, Queued, Recorded, RecordedShare, RecordedShares, RecordedTres,
    Recording, Spending,
};
pub use self::jobs::request::{
    Avoided, Binding, Constraint, Exclusive, GpuBind, GresRequest, GresScope, Memory, NodeRange, Request, Resources,
    Step, Switches,
};
pub use self::jobs::trace::{Job, JobCommand, Label, Trace, TraceBuilder, Work};
pub use self::kueue::kubernetes::{
    AMD_GPU, Amount, BYTES_PER_MIB, CPU, GPU, GpuResource, HOSTNAME_LABEL, KubeNode, LARGEST_AMOUNT, LabelTest, Labels,
    MEMORY, MIG_PREFIX, MILLI, PODS, PRODUCT_LABEL, PodSet, Pods, Requests, SHARED_SUFFIX, Taint, Toleration,
    TopologyRequest, add_request, amount_of, is_gpu_resource, label, product_name,
};
pub use self::kueue::objects::{
    Admission, AdmissionFairSharing, Claims, Eviction, Flavor, FlavorId, Holder, HolderId, Kueue, LocalQueue,
    LocalQueueId, NAMESPACE_LABEL, Pair, PairId, PodsReady, PriorityClass, QueueRules, Quota, ResourceGroup,
    ResourceId, Route, ShareTest, Transformation, Victims,
};
pub use self::ledger::cause::{Cause, Delay, PriorityByFactor, WatchSample};
pub use self::ledger::live::{LiveDevice, LiveRecord, Reading, Sample};
pub use self::ledger::reason::{Reason, TresKind};
pub use self::ledger::rows::{Attempt, ChargedTo, JobFate, Ledger, Outcome, ShareRow, Snapshot, StepRun, StepTask};
pub use self::policy::access::Access;
pub use self::policy::accounts::{Accounts, Association, Qos, QosFlags};
pub use self::policy::calendar::{Outage, OutageKind, Reservation, ReservedPart, Timetable, Weeks};
pub use self::policy::directory::Directory;
pub use self::policy::limits::{Counted, Limit, LimitKind, LimitOwner};
pub use self::policy::operations::{ClosedFor, Closure, Failures, Layout, Layouts, Maintenance};
pub use self::policy::partition::{JobDefaults, OverSubscribe, Partition};
pub use self::policy::settings::{
    Backfill, BillingRule, Enforce, EnforcePartitionLimits, FairShareFormula, MainScheduler, Policy, PreemptBy,
    PreemptFlags, PreemptMode, Preemption, Priority, PriorityFlags, PriorityWeights, SchedulerKind, Selection,
    UsageReset,
};
pub use self::policy::submit_rule::{GpuFilter, JobFilter, SubmitRule, SubmitScript};
pub use self::policy::tres::{Tres, TresCounts, TresTable, TresWeights};
pub use self::policy::version::{Quirk, SlurmVersion, VersionChange};
pub use self::questions::{CardLayout, Division, Lever, Promise, PromiseKind, Purchase, Servers, ShareScheme};
pub use self::scenario::{JobFeatures, License, Period, Population, Run, Scenario, Site, Workload};
