//! Kueue v0.19, which admits workloads by quota, and kube-scheduler, which then finds nodes for their pods.

mod admission;
mod causes;
mod cycle;
mod entry;
mod eviction;
mod fair;
mod flavors;
mod kinds;
mod lifecycle;
mod line;
mod local_usage;
mod nodes;
mod placing;
mod pod_preemption;
mod pods;
mod preempt;
mod quota;
mod quota_cache;
mod review;
mod throttles;
mod topology;
mod workload;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};

use rustc_hash::FxHashMap;

use self::causes::Causes;
use self::kinds::Kinds;
pub use self::kinds::{Prospect, prospect};
use self::line::{Line, Turn};
use self::nodes::{Nodes, Placed};
pub use self::quota::potentials;
use self::quota_cache::QuotaCache;
use self::throttles::Throttles;
use self::workload::{FreedQuota, Timer, Workload};
use super::dependencies::Dependencies;
use super::interface::{Decision, Event, Mode, Scheduler};
use crate::base::{IdVec, JobId, NodeId, Seconds, SimTime};
use crate::model::{HolderId, Kueue, OutageKind, Outcome, Quota, Reason, Site};

/// The Job controller and Kueue each gather events for this long before they act on them.
const BATCH_PERIOD: Seconds = Seconds::ONE;
/// With nothing else going on, pods that have timed out this often will never find nodes.
const TRIES_IN_VAIN: usize = 3;

pub struct Controller<'a> {
    site: &'a Site,
    objects: &'a Kueue,
    mode: Mode,
    knows_topology: bool,
    now: SimTime,
    decisions: Vec<Decision>,
    workloads: FxHashMap<JobId, Workload>,
    kinds: Kinds<'a>,
    dependencies: Dependencies<JobId>,
    throttles: Throttles,
    /// Jobs that are not created yet, and may now be.
    to_review: Vec<JobId>,
    lines: IdVec<HolderId, Line>,
    /// For each root, in order, the queues under it that may have a pending workload.
    occupied: IdVec<HolderId, Vec<HolderId>>,
    quota_cache: QuotaCache<'a>,
    freed_quota: VecDeque<FreedQuota>,
    /// The trees of cohorts in which something has changed, by root, with whether parked workloads are to return.
    cycles_requested: BTreeMap<HolderId, bool>,
    /// The same for seconds to come.
    retries: BTreeSet<(SimTime, HolderId, bool)>,
    /// When the heads of StrictFIFO queues may next change by usage alone.
    next_sample: SimTime,
    nodes: Nodes<'a>,
    /// Evicted pods, each with the time at which it is gone.
    stopping: VecDeque<(SimTime, JobId, Placed)>,
    /// How many admitted workloads lack nodes.
    not_ready: usize,
    /// Jobs that are to end once the engine has stopped what it was told to.
    abandoned: Vec<(JobId, Outcome, Reason)>,
    /// Admitted workloads that lack nodes, by the serial of their placing, in kube-scheduler's order.
    unscheduled: BTreeMap<usize, BTreeSet<Turn>>,
    has_freed_nodes: bool,
    timers: BinaryHeap<Reverse<(SimTime, JobId, Timer)>>,
    /// Workloads whose pods have timed out and that have not started since, and timeouts since anything else happened.
    stragglers: usize,
    timeouts_in_vain: usize,
    causes: Option<Causes>,
}

impl<'a> Controller<'a> {
    pub fn new(site: &'a Site, objects: &'a Kueue, mode: Mode) -> Self {
        Self {
            site,
            objects,
            mode,
            knows_topology: objects.flavors.iter().any(|flavor| flavor.levels.is_some()),
            now: SimTime::default(),
            decisions: Vec::new(),
            workloads: FxHashMap::default(),
            kinds: Kinds::new(site, objects),
            dependencies: Dependencies::default(),
            throttles: Throttles::default(),
            to_review: Vec::new(),
            lines: objects.holders.map(|holder| holder.queue.as_ref().map(Line::new).unwrap_or_default()),
            occupied: objects.holders.map(|_| Vec::new()),
            quota_cache: QuotaCache::new(objects, mode.reference),
            freed_quota: VecDeque::new(),

            cycles_requested: BTreeMap::new(),
            nodes: Nodes::new(site, objects, mode.reference),
            retries: BTreeSet::new(),
            next_sample: SimTime::NEVER,
            stopping: VecDeque::new(),
            not_ready: 0,
            abandoned: Vec::new(),
            unscheduled: BTreeMap::new(),
            has_freed_nodes: false,
            timers: BinaryHeap::new(),
            stragglers: 0,
            timeouts_in_vain: 0,
            causes: mode.reasons.then(Causes::default),
        }
    }

    fn request_cycle(&mut self, queue: HolderId, unparks: bool) {
        *self.cycles_requested.entry(self.quota_cache.roots[queue]).or_default() |= unparks;
    }

    /// Quota has come free. Heads that are not parked meet it at `seen_at`, and the parked ones a second later.
    fn retry(&mut self, queue: HolderId, seen_at: SimTime) {
        let root = self.quota_cache.roots[queue];
        let mut lines = self.occupied[root].iter().map(|&queue| &self.lines[queue]);
        if lines.clone().any(|line| line.head().is_some()) {
            self.retries.insert((seen_at, root, false));
        }
        if lines.any(|line| !line.fronts().is_empty()) {
            self.retries.insert((seen_at + BATCH_PERIOD, root, true));
        }
    }

    /// For room on nodes that no topology had given out.
    fn retry_topologies(&mut self, seen_at: SimTime) {
        let has_topology = |quota: &Quota| self.objects.flavor_of(quota.pair).levels.is_some();
        let queues = self.objects.queues().filter(|(_, holder, _)| holder.quotas.iter().any(has_topology));
        queues.map(|(queue, ..)| queue).collect::<Vec<_>>().into_iter().for_each(|queue| self.retry(queue, seen_at));
    }

    /// Under admission fair sharing, each sample may bring another workload to the head of a StrictFIFO queue.
    fn follow_usage(&mut self) {
        let Some(usage) = &self.quota_cache.local_usage else { return };
        let may_change =
            |&queue: &HolderId| self.lines[queue].may_change_head() && !self.quota_cache.tenants[queue].is_empty();
        let (queues, is_due): (Vec<_>, _) =
            (self.objects.holders.ids().filter(may_change).collect(), self.next_sample <= self.now);
        self.next_sample = if queues.is_empty() { SimTime::NEVER } else { usage.next_sample() };
        queues.into_iter().filter(|_| is_due).for_each(|queue| self.request_cycle(queue, false));
    }

    /// When Kueue will see freed quota that some workload may be waiting for.
    fn awaited_quota(&self) -> Option<SimTime> {
        let is_awaited = |freed: &&FreedQuota| {
            self.occupied[self.quota_cache.roots[freed.queue]]
                .iter()
                .any(|&queue| !self.lines[queue].fronts().is_empty())
        };
        self.freed_quota.iter().find(is_awaited).map(|freed| freed.seen_at)
    }

    fn note_progress(&mut self) {
        self.timeouts_in_vain = 0;
        self.quota_cache.forget_evictions();
    }

    fn is_admission_blocked(&self) -> bool {
        self.not_ready > 0 && self.objects.pods_ready.is_some_and(|rules| rules.blocks_admission)
    }

    /// A job that comes in this second is seen before what the controllers have gathered for it.
    fn settle(&mut self) {
        for (job, outcome, reason) in std::mem::take(&mut self.abandoned) {
            self.abandon(job, outcome, reason);
        }
        self.see_freed_quota(self.now - Seconds::ONE);
        self.admit_and_place();
        self.release_stopped_pods();
        self.see_freed_quota(self.now);
        self.fire_timers();
        self.follow_usage();
        loop {
            while let Some(&(_, root, unparks)) = self.retries.first().filter(|(time, ..)| *time <= self.now) {
                self.retries.pop_first();
                self.request_cycle(root, unparks);
            }
            self.admit_and_place();
            if self.retries.first().is_none_or(|(time, ..)| *time > self.now) {
                break;
            }
        }
        // Admissions may have changed which queues need the next sample.
        self.follow_usage();
        self.review_causes();
    }

    fn see_freed_quota(&mut self, up_to: SimTime) {
        while let Some(freed) = self.freed_quota.pop_front_if(|freed| freed.seen_at <= up_to) {
            self.give_back(&freed);
        }
    }

    /// Until nothing more can be done.
    fn admit_and_place(&mut self) {
        loop {
            while !self.to_review.is_empty() {
                std::mem::take(&mut self.to_review).into_iter().for_each(|job| self.create_if_ready(job));
            }
            if std::mem::take(&mut self.has_freed_nodes) {
                self.place_waiting_pods();
            } else if !self.is_admission_blocked()
                && let Some((root, unparks)) = self.cycles_requested.pop_first()
            {
                self.occupied[root].retain(|&queue| !self.lines[queue].fronts().is_empty());
                let queues = self.occupied[root].iter().filter(|_| unparks);
                queues.for_each(|&queue| self.lines[queue].unpark_all());
                self.run_cycles(root);
                if self.is_admission_blocked() {
                    self.request_cycle(root, false);
                }
            } else {
                return;
            }
        }
    }

    fn change_node(&mut self, node: NodeId, outage: Option<OutageKind>) {
        self.nodes.set_up(node, outage.is_none());
        self.has_freed_nodes |= outage.is_none();
        match outage {
            Some(kind) => self.clear_node(node, kind),
            None => self.retry_topologies(self.now),
        }
    }
}

impl Scheduler for Controller<'_> {
    fn handle(&mut self, now: SimTime, event: Event, decisions: &mut Vec<Decision>) {
        self.now = now;
        self.quota_cache.local_usage.iter_mut().for_each(|usage| usage.now = now);
        std::mem::swap(&mut self.decisions, decisions);
        match event {
            Event::SecondBegins => self.causes.iter_mut().for_each(|causes| causes.catch_up(now)),
            Event::Submitted(submission) => self.submit(&submission),
            Event::Ended { job, outcome, killed } => self.end(job, outcome, killed),
            Event::NodeChanged { node, outage } => self.change_node(node, outage),
            Event::LayoutChanged { node, devices } => {
                self.clear_node(node, OutageKind::Drain);
                self.nodes.use_layout(node, devices);
            }
            Event::SecondEnds => self.settle(),
            Event::Command(..) => {}
            Event::RunEnds => self.close(),
        }
        std::mem::swap(&mut self.decisions, decisions);
    }

    fn next_wake(&self) -> SimTime {
        let timer = self.timers.peek().map(|Reverse((time, ..))| *time);
        let (retry, stopped) =
            (self.retries.first().map(|(time, ..)| *time), self.stopping.front().map(|(time, ..)| *time));
        let to_abandon = (!self.abandoned.is_empty()).then_some(self.now);
        [timer, retry, stopped, to_abandon, self.awaited_quota()]
            .into_iter()
            .flatten()
            .fold(self.next_sample, SimTime::min)
    }

    fn is_settled(&self) -> bool {
        let is_stalled = self.timeouts_in_vain > TRIES_IN_VAIN * self.stragglers
            && self.objects.pods_ready.is_some_and(|rules| rules.most_requeues.is_none())
            && !self
                .timers
                .iter()
                .any(|Reverse((.., timer))| !matches!(timer, Timer::BackOff | Timer::PodsReady | Timer::Release));
        let is_idle = self.timers.is_empty()
            && self.retries.is_empty()
            && self.stopping.is_empty()
            && self.abandoned.is_empty()
            && self.awaited_quota().is_none();
        is_idle || self.workloads.is_empty() || is_stalled
    }

    fn submissions_first(&self) -> bool {
        false
    }
}
