//! Slurm's controller: admission, the queue, two schedulers on their own timers, priority, limits and preemption.

mod backfill;
mod batches;
mod causes;
mod claims;
mod conditions;
mod doze;
mod fair_share;
mod forecast;
mod groups;
mod headroom;
mod hopefuls;
mod inherit;
mod lanes;
mod lifecycle;
mod limits;
mod logs;
mod main_pass;
mod occupancy;
mod piles;
mod plan;
mod preempt;
mod priority;
mod queue;
mod reach;
mod readiness;
mod reasons;
mod recent;
mod record;
mod reservations;
mod resort;
mod rules;
mod shapes;
mod stuck;
mod submit;
mod tally;
mod timers;
mod turns;
mod two_ended;
mod watch;

use self::backfill::{Buffers, Encores, Trails};
use self::conditions::Conditions;
use self::fair_share::FairShare;
use self::forecast::Forecaster;
use self::limits::Limits;
use self::occupancy::{Occupancy, Run};
use self::plan::Plan;
use self::priority::Priorities;
use self::queue::Queue;
use self::readiness::Readiness;
use self::reasons::Reasons;
use self::record::{Record, RecordId};
use self::reservations::Diary;
use self::shapes::Shapes;
pub use self::submit::DryRun;
use self::timers::{Depth, Timers};
use self::watch::Watch;
use super::{Decision, Directory, Event, Mode, Scheduler};
use crate::alloc::Placer;
use crate::model::{
    Change, Clock, FairShareFormula, IdVec, NodeId, OutageKind, Outcome, PartitionId, Seconds, SimTime, Site, Slab,
    Snapshot,
};

pub struct Slurm<'a> {
    site: &'a Site,
    reference: bool,
    now: SimTime,
    timers: Timers,
    directory: Directory<'a>,
    diary: Diary,
    shapes: Shapes<'a>,
    records: Slab<RecordId, Record>,
    conditions: Conditions,
    queue: Queue,
    priorities: Priorities<'a>,
    /// Whether the queue has yet to get the priorities of the last tick.
    priorities_are_old: bool,
    /// Whether a priority or a fair-share factor is ever compared with a set value.
    has_priority_thresholds: bool,
    fair_share: FairShare<'a>,
    limits: Limits<'a>,
    occupancy: Occupancy,
    /// Those of jobs that have just ended are still in the processor's cache, where a new box would not be.
    #[expect(clippy::vec_box)]
    spare_runs: Vec<Box<Run>>,
    readiness: Readiness,
    placer: Placer<'a>,
    forecaster: Forecaster<'a>,
    plan: Plan,
    trails: Trails,
    encores: Encores,
    buffers: Buffers,
    /// Partitions that share nodes, even through others, have the same island.
    islands: IdVec<PartitionId, PartitionId>,
    /// Pending and running jobs, for MaxJobCount.
    job_count: u32,
    reasons: Option<Reasons>,
    watch: Option<Watch>,
    decisions: Vec<Decision>,
}

impl<'a> Slurm<'a> {
    pub fn new(site: &'a Site, clock: Clock, mode: Mode) -> Self {
        Self {
            site,
            reference: mode.reference,
            now: clock.start,
            timers: Timers::new(site, clock),
            directory: Directory::new(&site.accounts),
            diary: Diary::new(site, clock.start),
            shapes: Shapes::new(site),
            records: Slab::default(),
            conditions: Conditions::default(),
            queue: Queue::new(site, mode.reference),
            priorities: Priorities::new(site),
            priorities_are_old: false,
            has_priority_thresholds: site.policy.backfill.min_priority_to_reserve > 0
                || site.accounts.qos.iter().any(|qos| qos.min_priority_to_reserve > 0 || qos.usage_threshold.is_some()),
            fair_share: FairShare::new(site, clock),
            limits: Limits::new(site),
            occupancy: Occupancy::new(&site.cluster, clock.start),
            spare_runs: Vec::new(),
            readiness: Readiness::default(),
            placer: Placer::new(&site.cluster),
            forecaster: Forecaster::new(site, clock),
            plan: Plan::new(site, clock, mode.reference),
            trails: Trails::new(site),
            encores: Encores::new(site),
            buffers: Buffers::new(site),
            islands: site.islands(),
            job_count: 0,
            reasons: mode.reasons.then(|| Reasons::new(&site.cluster)),
            watch: mode.watch.map(Watch::new),
            decisions: Vec::new(),
        }
    }

    fn begin_second(&mut self) {
        if self.is_dozing() {
            self.wake_up();
        }
        self.timers.catch_up(self.now);
        self.fair_share.inherit(self.now);
        self.limits.inherit(self.now);
        if self.timers.take_tick(self.now) {
            self.tick();
        }
        self.wake_conditions();
        if self.timers.take_reservation_boundary(self.now, self.site) {
            self.diary.turn_to(self.site, self.now);
        }
        if self.site.policy.version.has(Change::TimerPassFirst) {
            self.run_timer_pass();
        }
    }

    fn end_second(&mut self) {
        if self.timers.take_immediate_pass() {
            self.main_pass(Depth::Limited);
        }
        if !self.site.policy.version.has(Change::TimerPassFirst) {
            self.run_timer_pass();
        }
        let backfills = self.timers.take_backfill(self.now);
        if backfills {
            self.backfill();
        }
        if self.reasons.is_some() {
            self.review_reasons(backfills);
            self.look_at_watched_job();
        }
    }

    fn run_timer_pass(&mut self) {
        if let Some(depth) = self.timers.take_timer_pass(self.now) {
            self.main_pass(depth);
        }
    }

    /// Every PriorityCalcPeriod: decay and charge usage, then recompute the priorities of pending jobs.
    fn tick(&mut self) {
        let tick = self.fair_share.tick(self.now);
        let (runs, pending) = (self.occupancy.runs.entries(), self.records.entries());
        self.fair_share.fix_classic_factors(&tick, runs.map(|(_, run)| &**run), pending.map(|(_, record)| record));
        self.limits.tick(self.now, &tick, self.occupancy.runs.values_mut().map(|run| &mut **run));
        self.stop_jobs_over_budget();
        self.timers.is_stuck &= !self.limits.counts_minutes;
        if !self.queue.is_empty() {
            self.timers.note_tick(self.now, !self.only_order_matters());
            self.priorities_are_old = true;
            let settings = &self.site.policy.priority;
            let has_memory = settings.flags.increase_only || settings.formula != FairShareFormula::FairTree;
            if self.reference || has_memory || self.reasons.is_some() {
                self.update_priorities();
            }
        }
    }

    /// **Priorities on demand.** Under Fair Tree a tick's priorities follow from that tick alone, so they are worked
    /// out only if something looks at the queue before the next.
    #[inline(always)]
    fn update_priorities(&mut self) {
        if std::mem::take(&mut self.priorities_are_old) {
            self.reprioritise();
        }
    }

    #[inline(never)]
    fn reprioritise(&mut self) {
        let ageing = self.priorities.ageing(self.fair_share.last_tick());
        if self.queue.reprioritise(ageing, |association| self.priorities.share(association, &mut self.fair_share)) {
            self.timers.note_new_order();
        }
    }

    /// **Same order.** Whether a tick can change a main pass only through the order of the queue. If so, one that
    /// leaves the order as it was leaves the queue quiet.
    fn only_order_matters(&self) -> bool {
        !self.has_priority_thresholds && !self.limits.counts_minutes
    }

    fn node_changed(&mut self, node: NodeId, outage: Option<OutageKind>) {
        self.occupancy.up.set(node, outage.is_none() && self.site.cluster.nodes[node].in_service);
        if outage == Some(OutageKind::Down) {
            for run in self.occupancy.runs_on(node).collect::<Vec<_>>() {
                self.stop(run, self.now, Outcome::NodeFail, true);
            }
        }
        self.note_node_change();
    }

    fn note_node_change(&mut self) {
        self.reasons.iter_mut().for_each(Reasons::forget_nodes);
        self.timers.note_event(self.now);
        self.timers.request_pass();
    }

    /// Whether a pass can come out differently merely because time has gone by.
    fn time_matters(&self) -> bool {
        let policy = &self.site.policy;
        policy.preemption.by.is_some() || policy.backfill.min_age_to_reserve > Seconds::ZERO
    }

    /// **Quiet queue.** A main pass changes nothing if the queue is empty, or if a full pass started nothing and
    /// nothing has happened since.
    fn main_pass_is_futile(&self) -> bool {
        !self.reference
            && (self.queue.is_empty()
                || self.timers.is_stuck
                || (self.timers.is_unchanged_since_full_pass(self.now)
                    && !self.priorities_are_old
                    && !self.time_matters()))
    }
}

impl Scheduler for Slurm<'_> {
    fn handle(&mut self, now: SimTime, event: Event, decisions: &mut Vec<Decision>) {
        self.now = now;
        match event {
            Event::SecondBegins => self.begin_second(),
            Event::Submitted(submission) => self.submit(&submission),
            Event::Ended { job, outcome, killed } => self.ended(job, outcome, killed),
            Event::NodeChanged { node, outage } => self.node_changed(node, outage),
            Event::LayoutChanged { node, devices } => {
                self.occupancy.use_layout(node, devices);
                self.note_node_change();
            }
            Event::SecondEnds => self.end_second(),
            Event::RunEnds => self.report_pending(),
        }
        if !self.decisions.is_empty() {
            std::mem::swap(decisions, &mut self.decisions);
        }
    }

    fn next_wake(&self) -> SimTime {
        // The quiet queue is not slept through when idle, because the last full pass is what ends the run.
        let may_sleep = self.main_pass_is_futile() && (self.queue.is_empty() || !self.occupancy.runs.is_empty());
        let routine = if self.is_dozing() { SimTime::NEVER } else { self.timers.next_tick_or_backfill() };
        self.timers.next_wake(may_sleep).min(routine).min(self.conditions.next_wake()).max(self.now + Seconds::ONE)
    }

    fn is_settled(&self) -> bool {
        let budget_will_return =
            || self.fair_share.forgets() && self.queue.iter().any(|entry| self.waits_for_budget(entry));
        self.conditions.next_wake() == SimTime::NEVER
            && (self.queue.is_empty() || (self.timers.all_passes_have_looked(self.site) && !budget_will_return()))
    }

    fn submissions_first(&self) -> bool {
        false
    }

    fn snapshot(&mut self, now: SimTime) -> Option<Snapshot> {
        self.update_priorities();
        self.queue.settle();
        let mut priorities: Vec<_> = self
            .queue
            .iter()
            .map(|entry| (self.records[entry.record].job, entry.partition, entry.priority()))
            .collect();
        priorities.sort_unstable();
        Some(Snapshot { time: now, shares: self.fair_share.rows(), priorities })
    }
}
