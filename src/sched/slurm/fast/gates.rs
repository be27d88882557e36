//! Which shortcuts a site gets. Each shortcut lists the features under which it is exact, and any other turns it off.
//!
//! [`features_of`] names every setting of a site. So a new setting does not compile until it is placed there, and a new
//! feature starts out slow and right.

use std::cell::Cell;

use self::Feature::*;
use self::Shortcut::*;
use super::lanes;
use crate::alloc::{Demand, Placer};
use crate::base::{NodeSet, Seconds, SimTime};
use crate::model::{
    Backfill, Exclusive, FairShareFormula, JobFeatures, MainScheduler, Partition, Policy,
    Preemption as PreemptionSettings, Priority, Qos, Reservation, Selection, Site,
};

/// A setting that some shortcut has to allow for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Feature {
    Reservations,
    FloatingReservations,
    Preemption,
    PreemptExemptTime,
    PreemptionByPriority,
    BackfillCaps,
    PlannedRunningJobs,
    LinearWindow,
    VeryFinePlan,
    MinAgeToReserve,
    PrioritiesWithMemory,
    PastUsage,
    LaterReservations,
    PartialReservations,
    PreferredNodes,
    Licenses,
    PlannedLicenses,
    CompleteWait,
    HeterogeneousJobs,
    NodesByUser,
}

impl Feature {
    fn name(self) -> &'static str {
        match self {
            Reservations => "reservations",
            FloatingReservations => "a reservation with TIME_FLOAT",
            Preemption => "preemption",
            PreemptExemptTime => "PreemptExemptTime",
            PreemptionByPriority => "PreemptMode=WITHIN or PRIORITY",
            BackfillCaps => "bf_max_job_user, bf_one_resv_per_job or a like cap",
            PlannedRunningJobs => "bf_running_job_reserve",
            LinearWindow => "bf_window_linear",
            VeryFinePlan => "a bf_window of over 32,000 steps of bf_resolution",
            MinAgeToReserve => "bf_min_age_reserve",
            PrioritiesWithMemory => "PriorityFlags=INCR_ONLY, NO_FAIR_TREE or DEPTH_OBLIVIOUS",
            PastUsage => "usage from before the run",
            LaterReservations => "a reservation that is created during the run",
            PartialReservations => "a reservation of cores or GPUs",
            PreferredNodes => "power saving, or a FLEX reservation",
            Licenses => "Licenses",
            PlannedLicenses => "bf_licenses",
            CompleteWait => "CompleteWait",
            HeterogeneousJobs => "heterogeneous jobs",
            NodesByUser => "ExclusiveUser, or jobs with --exclusive=user",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortcut {
    QuietQueue,
    StuckQueue,
    PrioritiesOnDemand,
    SortedFront,
    AllBlocked,
    NoRoom,
    OnlyStarts,
    OtherIslands,
    OutOfReach,
    Timelines,
    FailedSlots,
    ReservedSlots,
    Lanes,
    NoTrial,
    StraightToBatch,
    KeptCauses,
    SameRun,
}

const RESERVATIONS: &[Feature] = &[Reservations, FloatingReservations, LaterReservations];
/// These keep a job from nodes that have room, or change which of them it starts on. They change no plan.
const STARTING: &[Feature] = &[PreferredNodes, Licenses, CompleteWait];
/// With these, a start can also take nodes out of a search.
const OWNING: &[Feature] = &[NodesByUser];
/// Only the rules' own search makes plans under these.
const PLAIN_SEARCH: &[Feature] = &[PartialReservations, PlannedLicenses, HeterogeneousJobs];
const FIXED_VICTIMS: &[Feature] = &[Preemption, PreemptExemptTime];
const PREEMPTION: &[Feature] = &[Preemption, PreemptExemptTime, PreemptionByPriority];
/// Options of backfill that change only which jobs it tests, or where it plans them.
const PLANNING: &[Feature] = &[BackfillCaps, PlannedRunningJobs, LinearWindow, VeryFinePlan];
const BACKFILL: &[Feature] = &[BackfillCaps, PlannedRunningJobs, LinearWindow, VeryFinePlan, MinAgeToReserve];
const PRIORITY: &[Feature] = &[PrioritiesWithMemory, PastUsage];
const ALL_SO_FAR: &[&[Feature]] = &[RESERVATIONS, PREEMPTION, BACKFILL, PRIORITY, STARTING, OWNING, PLAIN_SEARCH];

/// Each shortcut, its name, and the features under which it is exact. Its own file says what it skips, and why it may.
#[rustfmt::skip]
const GATES: [(Shortcut, &str, &[&[Feature]]); 17] = [
    (QuietQueue,         "quiet-queue",          &[OWNING, PLANNING, PRIORITY, STARTING]),
    (StuckQueue,         "stuck-queue",          &[OWNING, RESERVATIONS, BACKFILL, PRIORITY, STARTING, PLAIN_SEARCH,
                                                   &[Preemption, PreemptionByPriority]]),
    (PrioritiesOnDemand, "priorities-on-demand", &[OWNING, RESERVATIONS, PREEMPTION, BACKFILL, STARTING, PLAIN_SEARCH]),
    (SortedFront,        "sorted-front",         ALL_SO_FAR),
    (AllBlocked,         "all-blocked",          ALL_SO_FAR),
    (NoRoom,             "no-room",              ALL_SO_FAR),
    (OnlyStarts,         "only-starts",          ALL_SO_FAR),
    (OtherIslands,       "other-islands",        &[OWNING, RESERVATIONS, PREEMPTION, PRIORITY,
                                                   &[PreferredNodes, CompleteWait],
                                                   &[PlannedRunningJobs, LinearWindow, VeryFinePlan, MinAgeToReserve]]),
    (OutOfReach,         "out-of-reach",         &[PRIORITY, &[LinearWindow, VeryFinePlan, MinAgeToReserve],
                                                   &[PreferredNodes, CompleteWait]]),
    (Timelines,          "timelines",            &[OWNING, RESERVATIONS, FIXED_VICTIMS, BACKFILL, PRIORITY, STARTING]),
    (FailedSlots,        "failed-slots",         &[RESERVATIONS, FIXED_VICTIMS, BACKFILL, PRIORITY, STARTING]),
    (ReservedSlots,      "reserved-slots",       &[OWNING, PREEMPTION, BACKFILL, PRIORITY, STARTING, &[Reservations]]),
    (Lanes,              "lanes",                &[OWNING, RESERVATIONS, PREEMPTION, PRIORITY, STARTING, PLAIN_SEARCH,
                                                   &[BackfillCaps, PlannedRunningJobs, LinearWindow, MinAgeToReserve]]),
    (NoTrial,            "no-trial",             &[OWNING, RESERVATIONS, PREEMPTION, BACKFILL, PRIORITY,
                                                   &[Licenses, PlannedLicenses, CompleteWait, HeterogeneousJobs]]),
    (StraightToBatch,    "straight-to-batch",    &[OWNING, RESERVATIONS, PREEMPTION, PRIORITY, STARTING,
                                                   &[BackfillCaps, PlannedRunningJobs, VeryFinePlan, MinAgeToReserve]]),
    (KeptCauses,         "kept-causes",          ALL_SO_FAR),
    (SameRun,            "same-run",             &[OWNING, PREEMPTION, BACKFILL, PRIORITY, RESERVATIONS,
                                                   &[Licenses, PlannedLicenses, CompleteWait, HeterogeneousJobs]]),
];

/// A setting that is bound to `_` here is read only by rules that both schedulers call alike.
#[rustfmt::skip]
fn features_of(site: &Site) -> Vec<Feature> {
    let Site {
        policy, partitions, accounts, reservations, past_usage, cluster, licenses, job_features, tres: _,
        default_partition: _, submit_rules: _, submit_script: _, outages: _, operations: _, costs: _, classes: _,
        kueue: _, is_processor_pool: _,
    } = site;
    let JobFeatures { heterogeneous, exclusive_by_user } = *job_features;
    let Policy {
        main, backfill, priority, preemption, selection, scheduler: _, version: _, quirks: _, enforce: _,
        enforce_partition_limits: _, counts_submissions: _, max_job_count: _, max_array_size: _, max_array_tasks: _,
        requeue_by_default: _, requeue_delay: _, max_batch_requeue: _, kill_invalid_dependents: _, kill_wait: _,
        reservation_overrun: _, has_epilog: _, constrain_devices: _, complete_wait, waits_by_partition: _,
        power_down_time: _, longest_switch_wait: _,
    } = policy;
    let Selection {
        whole_nodes: _, tracks_memory: _, least_loaded: _, pack_serial_at_end: _, enforce_binding: _,
        least_loaded_shares: _, shares_may_span: _, whole_sockets: _, one_task_per_core: _,
    } = selection;
    let MainScheduler {
        interval: _, batch_delay: _, defer: _, queue_depth: _, partition_depth: _, max_starts: _, limits_block: _,
    } = main;
    let Backfill {
        window, resolution, max_per_user, max_per_association, max_per_partition, max_per_user_and_partition,
        min_age_to_reserve, one_plan_per_job, plan_running_jobs, linear_window, interval: _, max_tests: _, max_plan_parts: _,
        max_starts: _, max_array_plans: _, max_plans_per_partition: _, min_priority_to_reserve: _, prefer_busy_nodes: _,
        plans_licenses,
    } = *backfill;
    let Priority {
        formula, flags, multifactor: _, weights: _, calc_period: _, half_life: _, max_age: _, usage_reset: _,
        dampening: _, billing: _, favor_small: _,
    } = *priority;
    let PreemptionSettings {
        by, flags: preempt_flags, exempt_time, mode: _, exempt_above_priority: _, pause: _, youngest_first: _,
        strict_order: _, reorder_count: _, time_slice: _,
    } = *preemption;
    let of_partitions = partitions.iter().map(|&Partition {
        preempt_flags, name: _, nodes: _, accepts_jobs: _, starts_jobs: _, default_time: _, max_time: _, min_nodes: _,
        max_nodes: _, max_cpus_per_node: _, defaults: _, priority_tier: _, priority_job_factor: _, billing_weights: _,
        qos: _, accounts: _, allowed_qos: _, root_only: _, requires_reservation: _, exclusive: _, selection: _,
        preempt_mode: _, grace_time: _, over_time_limit: _, users: _, oversubscribe: _,
    }| preempt_flags);
    let of_qos = accounts.qos.iter().map(|&Qos {
        preempt_flags, name: _, priority: _, usage_factor: _, usage_threshold: _, limit_factor: _, preempts: _,
        min_priority_to_reserve: _, preempt_mode: _, preempt_exempt_time: _, grace_time: _, flags: _, limits: _,
    }| preempt_flags);
    let any_floats = reservations.iter().any(|Reservation {
        name: _, nodes: _, first: _, repeats_every: _, only_in: _, users: _, accounts: _, flexible: _, magnetic: _,
        is_maintenance: _, overlaps: _, created: _, parts: _, floats_ahead,
    }| floats_ahead.is_some());
    let any_flexible = reservations.iter().any(|reservation| reservation.flexible);

    let compares_priorities = of_partitions.chain(of_qos).chain([preempt_flags]).any(|flags| flags.within || flags.by_priority);
    let exempts = exempt_time > Seconds::ZERO || accounts.qos.iter().any(|qos| qos.preempt_exempt_time > Some(Seconds::ZERO));
    let caps = [max_per_user, max_per_association, max_per_partition, max_per_user_and_partition];
    let features = [
        (Reservations, !reservations.is_empty()),
        (FloatingReservations, any_floats),
        (Preemption, by.is_some()),
        (PreemptExemptTime, by.is_some() && exempts),
        (PreemptionByPriority, by.is_some() && compares_priorities),
        (BackfillCaps, caps != [None; 4] || one_plan_per_job),
        (PlannedRunningJobs, plan_running_jobs),
        (LinearWindow, linear_window.is_some()),
        (VeryFinePlan, window.0 / resolution.0 > lanes::MOST_SLOTS),
        (MinAgeToReserve, min_age_to_reserve > Seconds::ZERO),
        (PrioritiesWithMemory, flags.increase_only || formula != FairShareFormula::FairTree),
        (PastUsage, past_usage.is_some()),
        (LaterReservations, reservations.iter().any(|reservation| reservation.created > SimTime::LONG_AGO)),
        (PartialReservations, reservations.iter().any(|reservation| !reservation.parts.is_empty())),
        (PreferredNodes, any_flexible || cluster.nodes.iter().any(|node| node.powers_down_after.is_some())),
        (Licenses, !licenses.is_empty()),
        (PlannedLicenses, plans_licenses && !licenses.is_empty()),
        (CompleteWait, *complete_wait > Seconds::ZERO),
        (HeterogeneousJobs, heterogeneous),
        (NodesByUser, exclusive_by_user || partitions.iter().any(|partition| partition.exclusive == Some(Exclusive::User))),
    ];
    features.into_iter().filter_map(|(feature, is_used)| is_used.then_some(feature)).collect()
}

/// Whether a job's choice among nodes that all have room can do without their states, as far as its own options go.
/// The placer then looks at the nodes. Every part of a demand is named here, as every setting is above.
#[rustfmt::skip]
fn may_choose_without_states(demand: &Demand) -> bool {
    let Demand {
        required, allowed: _, alike: _, nodes: _, nodes_wanted: _, tasks: _, tasks_per_node: _, cpus_per_task: _,
        cpus_per_gpu: _, min_cpus_per_node: _, memory: _, holds_memory: _, gpus: _, other_gpus: _, shares: _, counted: _,
        tenancy: _, binding: _, cpu_cap: _, strategy: _, details: _, user: _, whole_cores_per_task: _, whole_sockets: _,
        most_leaves: _, segment: _, licenses: _, core_sharing,
    } = demand;
    required.is_none() && core_sharing.is_none()
}

/// The shortcuts that the site's features turn off, each with the first such feature.
pub fn shortcuts_off(site: &Site) -> Vec<(Shortcut, &'static str)> {
    let features = features_of(site);
    let first_obstacle =
        |exact_under: &[&[Feature]]| features.iter().find(|feature| !exact_under.concat().contains(feature));
    GATES
        .iter()
        .filter_map(|&(shortcut, _, exact_under)| Some((shortcut, first_obstacle(exact_under)?.name())))
        .collect()
}

impl Shortcut {
    pub fn name(self) -> &'static str {
        GATES[self as usize].1
    }

    pub fn named(name: &str) -> Result<Self, String> {
        let found = GATES.iter().find(|(_, known, _)| *known == name).map(|&(shortcut, ..)| shortcut);
        found.ok_or_else(|| format!("use one of: {}", GATES.map(|(_, name, _)| name).join(", ")))
    }
}

/// A set of shortcuts.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shortcuts(u32);

impl FromIterator<Shortcut> for Shortcuts {
    fn from_iter<All: IntoIterator<Item = Shortcut>>(all: All) -> Self {
        Self(all.into_iter().fold(0, |set, shortcut| set | 1 << shortcut as u32))
    }
}

/// The shortcuts that one run may take, and how often it has taken each.
pub struct Gates {
    closed: Shortcuts,
    taken: [Cell<u64>; GATES.len()],
}

impl Gates {
    pub fn new(site: &Site, without: Shortcuts) -> Self {
        let off: Shortcuts = shortcuts_off(site).into_iter().map(|(shortcut, _)| shortcut).collect();
        Self { closed: Shortcuts(off.0 | without.0), taken: Default::default() }
    }

    #[inline(always)]
    pub fn allows(&self, shortcut: Shortcut) -> bool {
        self.closed.0 >> shortcut as u32 & 1 == 0
    }

    /// Returns whether the shortcut is allowed and applies, and if so counts it as taken.
    #[inline(always)]
    pub fn take_if(&self, shortcut: Shortcut, applies: impl FnOnce() -> bool) -> bool {
        let is_taken = self.allows(shortcut) && applies();
        self.taken[shortcut as usize].update(|count| count + u64::from(is_taken));
        is_taken
    }

    #[inline(always)]
    pub fn take(&self, shortcut: Shortcut) -> bool {
        self.take_if(shortcut, || true)
    }

    /// **No trial.** If only one node has room, or all that do would offer the same, their states decide nothing.
    /// Returns whether that is so, and if it is leaves the chosen nodes in `placer`.
    #[inline(always)]
    pub fn choose_without_trial(&self, placer: &mut Placer, demand: &Demand, with_room: &NodeSet) -> bool {
        self.take_if(NoTrial, || may_choose_without_states(demand) && placer.choose_without_states(demand, with_room))
    }

    pub fn counts(&self) -> Vec<(&'static str, u64)> {
        GATES.iter().zip(&self.taken).map(|(&(_, name, _), count)| (name, count.get())).collect()
    }
}
