//! The backfill scheduler (sched_config.html). Every `bf_interval` it makes a plan from nothing, in which waiting jobs
//! have whole nodes from some time on. It starts any job that delays no job planned before it.
//!
//! It takes the queue in order. For each job, or for up to `bf_max_job_array_resv` planned tasks of an array:
//!
//! 1. End the pass after `bf_max_job_test` tested jobs, or `bf_max_job_start` starts.
//! 2. Skip the job if it has reached a limit on the number of jobs, such as MaxJobs, or is under its QOS's
//!    UsageThreshold. Skip it if it lacks a licence and `bf_licenses` is not set. Skip it if `bf_max_job_user`,
//!    `bf_max_job_assoc`, `bf_max_job_part` or `bf_max_job_user_part` is reached.
//! 3. Beginning with now, find the nodes that are neither reserved nor planned for the job's whole time limit. If there
//!    are enough, the job counts as tested. A job that has reached a TRES limit goes no further, unless
//!    `assoc_limit_stop` (`limits_block`) is set. It can then be planned, but not started.
//! 4. Ask when the job could start on those nodes (`will_run.rs`). If it cannot before the next planned node comes
//!    free, go back to step 3 for that time, up to `bf_window`.
//! 5. If it can start now, start it, or preempt for it. A heterogeneous job is planned first (`heterogeneous.rs`).
//! 6. Otherwise plan it, in steps of `bf_resolution`. If its later start would run into another plan, go back to step 3
//!    for that start. End the pass if the plan already has `bf_node_space_size` parts.

use std::ops::{ControlFlow, Range};

use rustc_hash::FxHashMap;

use super::controller::Controller;
use super::heterogeneous::ComponentPlans;
use super::licenses::LicensePlan;
use super::limits::{Stage, Verdict};
use super::node_space::{NodeSpace, Unplanned};
use super::preempt;
use super::reservations::ReservedTimes;
use super::start::{self, Attempt};
use super::will_run::WillRun;
use crate::alloc::{Placer, Tenancy};
use crate::base::{AssociationId, Clock, NodeSet, PartitionId, Seconds, SimTime, UserId};
use crate::model::{Backfill, PreemptMode, Site, VersionChange};
use crate::sched::slurm::state::{Entry, PendingId, RunningJob};

pub fn run(slurm: &mut Controller, queue: &[Entry], planner: &mut Planner) {
    planner.begin(slurm);
    let mut pass = BackfillPass::default();
    _ = queue.iter().try_for_each(|entry| {
        pass.consider(slurm, entry, slurm.limit_in_the_way(&entry.key), |slurm, test| planner.search(slurm, test))
    });
}

/// What `bf_max_job_user` and its kin count.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Counter {
    User(UserId),
    Association(AssociationId),
    Partition(PartitionId),
    UserInPartition(UserId, PartitionId),
    PlansInPartition(PartitionId),
    PlansOf(PendingId),
}

#[derive(Default)]
pub struct BackfillPass {
    tested: u32,
    started: u32,
    counters: FxHashMap<Counter, u32>,
}

/// A job that has come through steps 1 and 2.
pub struct Test<'e> {
    pub entry: &'e Entry,
    /// False if a limit holds the job.
    pub may_start: bool,
    /// False if the job must start now or be skipped.
    pub may_be_planned: bool,
    /// The job can neither start nor be planned, and only counts as tested.
    pub only_counts: bool,
    /// Set by the search once step 3 has found enough nodes.
    pub counts_as_tested: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TestResult {
    Started,
    Planned,
    Skipped,
    EndOfPass,
}

impl Backfill {
    fn has_caps(&self) -> bool {
        [self.max_per_user, self.max_per_association, self.max_per_partition, self.max_per_user_and_partition]
            != [None; 4]
    }
}

impl BackfillPass {
    /// Steps 1 and 2, with `search` for steps 3 to 6. `limit` is the one in the job's way, if any. Breaks if the pass is over.
    #[inline]
    pub fn consider(
        &mut self,
        slurm: &mut Controller,
        entry: &Entry,
        mut limit: Verdict,
        mut search: impl FnMut(&mut Controller, &mut Test) -> TestResult,
    ) -> ControlFlow<()> {
        let (policy, mut planned_tasks) = (&slurm.site.policy, 0);
        let settings = &policy.backfill;
        while entry.is_single_entry
            || (slurm.offers_task(entry.record)
                && planned_tasks < slurm.pending[entry.record].tasks.min(settings.max_array_plans.max(1)))
        {
            // Step 1: max_tests is bf_max_job_test.
            if self.tested >= settings.max_tests || settings.max_starts.is_some_and(|most| self.started >= most) {
                return ControlFlow::Break(());
            }
            // Step 2.
            let is_held = matches!(limit, Some((Stage::BeforeChoice, _)))
                || (!settings.plans_licenses && !slurm.has_licenses_for(&entry.key))
                || start::is_under_usage_threshold(slurm, entry.qos, entry.association);
            if is_held || (settings.has_caps() && !self.count_within_caps(settings, entry)) {
                break;
            }
            let mut test = Test {
                entry,
                may_start: limit.is_none(),
                may_be_planned: self.may_be_planned(slurm, entry) || entry.is_component,
                only_counts: slurm.shapes[entry.key.shape].locked_out || (limit.is_some() && !policy.main.limits_block),
                counts_as_tested: false,
            };
            let result = search(slurm, &mut test);
            self.tested += u32::from(test.counts_as_tested);
            match result {
                TestResult::Started => {
                    self.started += 1;
                    limit = slurm.limit_in_the_way(&entry.key);
                }
                TestResult::Planned => {
                    planned_tasks += 1;
                    self.count_plan(settings, entry);
                }
                TestResult::Skipped => break,
                TestResult::EndOfPass => return ControlFlow::Break(()),
            }
            if entry.is_single_entry {
                break;
            }
        }
        ControlFlow::Continue(())
    }

    fn count(&self, counter: Counter) -> u32 {
        self.counters.get(&counter).copied().unwrap_or(0)
    }

    /// Counts the job under each cap, unless one is reached already.
    fn count_within_caps(&mut self, settings: &Backfill, entry: &Entry) -> bool {
        let caps = [
            settings
                .max_per_user_and_partition
                .map(|most| (Counter::UserInPartition(entry.user, entry.partition), most)),
            settings.max_per_partition.map(|most| (Counter::Partition(entry.partition), most)),
            settings.max_per_association.zip(entry.association).map(|(most, id)| (Counter::Association(id), most)),
            settings.max_per_user.map(|most| (Counter::User(entry.user), most)),
        ];
        let is_within = caps.iter().flatten().all(|&(counter, most)| self.count(counter) < most);
        if is_within {
            caps.iter().flatten().for_each(|&(counter, _)| *self.counters.entry(counter).or_default() += 1);
        }
        is_within
    }

    /// A limit on nodes, the QOS flag NoReserve, `bf_job_part_count_reserve` and `bf_one_resv_per_job`.
    #[inline(always)]
    fn may_be_planned(&self, slurm: &Controller, entry: &Entry) -> bool {
        let settings = &slurm.site.policy.backfill;
        start::may_keep_nodes(slurm, entry)
            && slurm.limits.allow_further_nodes(entry.key.scope, slurm.demand(&entry.key).nodes.min)
            && !slurm.site.accounts.qos[entry.qos].flags.no_reserve
            && settings
                .max_plans_per_partition
                .is_none_or(|most| self.count(Counter::PlansInPartition(entry.partition)) < most)
            && !(settings.one_plan_per_job
                && self.count(Counter::PlansOf(entry.record)) >= slurm.pending[entry.record].tasks)
    }

    fn count_plan(&mut self, settings: &Backfill, entry: &Entry) {
        if settings.max_plans_per_partition.is_some() || settings.one_plan_per_job {
            for counter in [Counter::PlansInPartition(entry.partition), Counter::PlansOf(entry.record)] {
                *self.counters.entry(counter).or_default() += 1;
            }
        }
    }
}

/// The plan, and the nodes that were last chosen for a job.
pub struct Planner<'a> {
    pub space: NodeSpace,
    pub placer: Placer<'a>,
    licenses: LicensePlan,
    components: ComponentPlans,
}

impl<'a> Planner<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        Self {
            space: NodeSpace::new(site, clock),
            placer: Placer::new(&site.cluster),
            licenses: LicensePlan::default(),
            components: ComponentPlans::default(),
        }
    }

    /// Empties the plan. Under `bf_running_job_reserve` it begins with the running jobs that hold whole nodes.
    pub fn begin(&mut self, slurm: &Controller) {
        self.space.begin(slurm.now);
        self.components.clear();
        self.licenses.clear();
        let settings = &slurm.site.policy.backfill;
        if settings.plans_licenses {
            for (_, run) in slurm.running.jobs.entries() {
                self.licenses.reserve(
                    &slurm.shapes[run.shape].demand.licenses,
                    slurm.now..run.due.max(slurm.now + Seconds::ONE),
                );
            }
        }
        if !settings.plan_running_jobs {
            return;
        }
        for (_, run) in slurm.running.jobs.entries() {
            let mut options = run.record.options.iter().filter(|option| option.partition == run.partition);
            if options.any(|option| slurm.demand(&option.key).tenancy == Tenancy::WholeNode)
                && preempt::mode_and_grace(slurm.site, run.partition, run.record.qos).0 == PreemptMode::Off
            {
                self.plan_running_job(slurm.now, run);
            }
        }
    }

    fn plan_running_job(&mut self, now: SimTime, run: &RunningJob) {
        self.space.plan(run.allocation.iter().map(|grant| grant.node), self.space.slots_for(now, run.due - now));
    }

    /// Steps 3 to 6.
    pub fn search(&mut self, slurm: &mut Controller, test: &mut Test) -> TestResult {
        let (entry, mut from) = (test.entry, self.components.earliest_start(slurm, test.entry));
        loop {
            // Step 3.
            let mut nodes = slurm.demand(&entry.key).allowed.clone();
            slurm.running.keep_usable(slurm.demand(&entry.key), &mut nodes);
            let reserved = unreserved_nodes(slurm, entry, from, &mut nodes);
            let Some(slot) = unplanned_nodes(slurm, &self.space, entry, reserved, &mut nodes) else { break };
            if let Some(later) = self.lacks_license_until(slurm, entry, slot.start) {
                from = if test.may_be_planned { later } else { break };
                continue;
            }
            let has_enough_nodes = slurm.demand(&entry.key).has_enough_nodes(&nodes);
            test.counts_as_tested |= has_enough_nodes;
            if has_enough_nodes && test.only_counts {
                break;
            }
            // Step 4.
            slurm.running.by_end.update();
            let question = WillRun { slurm, entry, nodes: &nodes, slot: slot.clone() };
            from = match has_enough_nodes.then(|| question.earliest_start(&mut self.placer)).flatten() {
                Some(start) => match self.start_or_plan(slurm, test, &nodes, slot.start, start) {
                    ControlFlow::Break(result) => return result,
                    ControlFlow::Continue(later) => later,
                },
                None if test.may_be_planned => slot.end,
                None => break,
            };
        }
        TestResult::Skipped
    }

    /// Steps 5 and 6, for a job that could have the chosen nodes at `start`. Continues with the time to try next.
    #[inline]
    pub fn start_or_plan(
        &mut self,
        slurm: &mut Controller,
        test: &Test,
        nodes: &NodeSet,
        slot_start: SimTime,
        mut start: SimTime,
    ) -> ControlFlow<TestResult, SimTime> {
        let (policy, now) = (&slurm.site.policy, slurm.now);
        if start == now && self.placer.chosen().any(|node| slurm.running.completing.contains(node)) {
            start = now + Seconds::ONE;
        }
        // Step 5.
        if start == now && test.may_start && !test.entry.is_component {
            match self.start_in_gap(slurm, test.entry, nodes) {
                Attempt::Started => {
                    self.reserve_licenses(slurm, test.entry, start);
                    return ControlFlow::Break(TestResult::Started);
                }
                Attempt::Held if !policy.main.limits_block => return ControlFlow::Break(TestResult::Skipped),
                Attempt::Held | Attempt::Busy => {}
            }
        }
        // Step 6.
        if !test.may_be_planned || start > now + policy.backfill.window {
            return ControlFlow::Break(TestResult::Skipped);
        } else if self.space.parts() >= policy.backfill.max_plan_parts {
            return ControlFlow::Break(TestResult::EndOfPass);
        }
        let slots = self.space.slots_for(start, test.entry.backfill_limit);
        if start > slot_start
            && (self.placer.chosen().any(|node| self.space.is_planned(node, &slots))
                || self.lacks_license_until(slurm, test.entry, start).is_some())
        {
            return ControlFlow::Continue(start);
        }
        self.space.plan(self.placer.chosen(), slots);
        self.reserve_licenses(slurm, test.entry, start);
        let has_started = test.entry.is_component && test.may_start && {
            let nodes = NodeSet::of(slurm.site.cluster.nodes.len(), self.placer.chosen());
            self.components.add(slurm, test.entry, start, nodes)
        };
        ControlFlow::Break(if has_started { TestResult::Started } else { TestResult::Planned })
    }

    #[inline(always)]
    fn lacks_license_until(&self, slurm: &Controller, entry: &Entry, start: SimTime) -> Option<SimTime> {
        let wanted = slurm.site.policy.backfill.plans_licenses.then(|| &slurm.demand(&entry.key).licenses)?;
        self.licenses.lacking_until(slurm.site, wanted, start..start + entry.backfill_limit)
    }

    #[inline(always)]
    fn reserve_licenses(&mut self, slurm: &Controller, entry: &Entry, start: SimTime) {
        if slurm.site.policy.backfill.plans_licenses {
            self.licenses.reserve(&slurm.demand(&entry.key).licenses, start..start + entry.backfill_limit);
        }
    }

    /// A `--time-min` job is lengthened towards `--time`, up to the first plan or reservation on its nodes.
    #[inline(never)]
    fn start_in_gap(&mut self, slurm: &mut Controller, entry: &Entry, nodes: &NodeSet) -> Attempt {
        let (mut limit, mut nodes, record) = (entry.key.limit, nodes.clone(), &slurm.pending[entry.record]);
        let job = record.job;
        if record.time_min.is_some() && !slurm.site.policy.version.has(VersionChange::TimeMinIsLengthened) {
            limit = entry.backfill_limit;
        } else if record.time_min.is_some() {
            nodes = NodeSet::of(slurm.site.cluster.nodes.len(), self.placer.chosen());
            let planned = nodes.iter().map(|node| self.space.first_planned(node));
            let gap =
                planned.fold(slurm.reservations.next_start(slurm.now, &entry.key, &nodes), SimTime::min) - slurm.now;
            limit = limit.min(Seconds(gap.0 / 60 * 60).max(entry.backfill_limit));
        }
        let attempt = start::try_to_start(slurm, entry, &nodes, limit);
        // Slurm adds a job that it has just started on whole nodes to the plan, even without `bf_running_job_reserve`.
        if let Some(run) = slurm.running.get(job).filter(|_| slurm.demand(&entry.key).tenancy == Tenancy::WholeNode) {
            self.plan_running_job(slurm.now, run);
        }
        attempt
    }
}

/// The first half of step 3: leaves in `nodes` those that reservations leave to the job from `from` on.
#[inline(always)]
pub fn unreserved_nodes(slurm: &Controller, entry: &Entry, from: SimTime, nodes: &mut NodeSet) -> ReservedTimes {
    if slurm.site.reservations.is_empty() || from == SimTime::NEVER {
        return ReservedTimes { starts: from, first_end: SimTime::NEVER };
    }
    slurm.reservations.apply(slurm.now, &entry.key, from, entry.backfill_limit, nodes)
}

/// The second half: leaves those that are not planned. Returns the slot, which lasts until more nodes come free, or
/// `None` beyond `bf_window`.
#[inline(always)]
pub fn unplanned_nodes(
    slurm: &Controller,
    plan: &impl Unplanned,
    entry: &Entry,
    reserved: ReservedTimes,
    nodes: &mut NodeSet,
) -> Option<Range<SimTime>> {
    if reserved.starts > slurm.now + slurm.site.policy.backfill.window {
        return None;
    }
    let (next_free, after_reservation) =
        (plan.keep_free(reserved.starts, entry.backfill_limit, nodes), reserved.first_end + Seconds::ONE);
    Some(reserved.starts..if after_reservation < plan.end() { next_free.min(after_reservation) } else { next_free })
}
