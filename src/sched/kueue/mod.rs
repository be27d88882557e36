//! Kueue v0.19, which admits workloads by quota, and kube-scheduler, which then finds nodes for their pods.

mod admission;
mod causes;
mod cycle;
mod entry;
mod fair;
mod flavors;
mod kinds;
mod lifecycle;
mod line;
mod nodes;
mod pods;
mod preempt;
mod quota;
mod quota_cache;
mod review;
mod throttles;
mod workload;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;

use self::causes::Causes;
use self::kinds::Kinds;
pub use self::kinds::{Prospect, prospect};
use self::line::{Line, Turn};
use self::nodes::Nodes;
pub use self::quota::potentials;
use self::quota_cache::QuotaCache;
use self::throttles::Throttles;
use self::workload::{Timer, Workload};
use super::dependencies::Dependencies;
use super::interface::{Decision, Event, Mode, Scheduler};
use crate::base::{IdVec, JobId, NodeId, SimTime};
use crate::model::{HolderId, Kueue, OutageKind, Site};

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
    /// The trees of cohorts in which something has changed, by root, with whether parked workloads are to return.
    stirred: BTreeMap<HolderId, bool>,
    nodes: Nodes<'a>,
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
            knows_topology: objects.flavors.iter().any(|flavor| flavor.knows_topology),
            now: SimTime::default(),
            decisions: Vec::new(),
            workloads: FxHashMap::default(),
            kinds: Kinds::new(site, objects),
            dependencies: Dependencies::default(),
            throttles: Throttles::default(),
            to_review: Vec::new(),
            lines: objects.holders.map(|holder| Line::new(holder.queue.as_ref().is_some_and(|rules| rules.is_strict))),
            occupied: objects.holders.map(|_| Vec::new()),
            quota_cache: QuotaCache::new(objects, mode.reference),
            stirred: BTreeMap::new(),
            nodes: Nodes::new(site, objects, mode.reference),
            unscheduled: BTreeMap::new(),
            has_freed_nodes: false,
            timers: BinaryHeap::new(),
            stragglers: 0,
            timeouts_in_vain: 0,
            causes: mode.reasons.then(Causes::default),
        }
    }

    fn stir(&mut self, queue: HolderId, unparks: bool) {
        *self.stirred.entry(self.quota_cache.roots[queue]).or_default() |= unparks;
    }

    fn note_progress(&mut self) {
        self.timeouts_in_vain = 0;
        self.quota_cache.forget_evictions();
    }

    fn is_admission_blocked(&self) -> bool {
        !self.unscheduled.is_empty() && self.objects.pods_ready.is_some_and(|rules| rules.blocks_admission)
    }

    fn settle(&mut self) {
        self.fire_timers();
        loop {
            while !self.to_review.is_empty() {
                std::mem::take(&mut self.to_review).into_iter().for_each(|job| self.create_if_ready(job));
            }
            if std::mem::take(&mut self.has_freed_nodes) {
                self.place_hanging();
                for (queue, ..) in self.objects.queues().filter(|_| self.knows_topology).collect::<Vec<_>>() {
                    self.stir(queue, true);
                }
            } else if !self.is_admission_blocked()
                && let Some((root, unparks)) = self.stirred.pop_first()
            {
                self.occupied[root].retain(|&queue| !self.lines[queue].fronts().is_empty());
                let queues = self.occupied[root].iter().filter(|_| unparks);
                queues.for_each(|&queue| self.lines[queue].unpark_all());
                self.run_cycles(root);
                if self.is_admission_blocked() {
                    self.stir(root, false);
                }
            } else {
                return self.review_causes();
            }
        }
    }

    fn change_node(&mut self, node: NodeId, outage: Option<OutageKind>) {
        self.nodes.set_up(node, outage.is_none());
        self.has_freed_nodes |= outage.is_none();
        if let Some(kind) = outage {
            self.clear_node(node, kind);
        }
    }
}

impl Scheduler for Controller<'_> {
    fn handle(&mut self, now: SimTime, event: Event, decisions: &mut Vec<Decision>) {
        self.now = now;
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
        self.timers.peek().map_or(SimTime::NEVER, |Reverse((time, ..))| *time)
    }

    fn is_settled(&self) -> bool {
        let is_stalled = self.timeouts_in_vain > TRIES_IN_VAIN * self.stragglers
            && self.objects.pods_ready.is_some_and(|rules| rules.most_requeues.is_none())
            && !self.timers.iter().any(|Reverse((.., timer))| !matches!(timer, Timer::BackOff | Timer::PodsReady));
        self.timers.is_empty() || self.workloads.is_empty() || is_stalled
    }

    fn submissions_first(&self) -> bool {
        false
    }
}
