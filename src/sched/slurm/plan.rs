//! Backfill's plan: which whole nodes are promised to pending jobs, and when.

use std::ops::Range;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::model::{Change, Clock, IdVec, NodeId, NodeSet, Seconds, SimTime, Site};

pub struct Plan {
    epoch: SimTime,
    resolution: Seconds,
    window: Seconds,
    end_rounds_up: bool,
    span: Range<SimTime>,
    /// Each node's promised stretches in order, those that touch being joined.
    promised: IdVec<NodeId, SmallVec<[Range<SimTime>; 3]>>,
    /// The first of them again, which is nearly always the one that is asked about.
    first: IdVec<NodeId, Range<SimTime>>,
    planned: NodeSet,
    /// Slurm cuts its table of slots at each, and stops when there are too many.
    boundaries: FxHashSet<SimTime>,
}

impl Plan {
    pub fn new(site: &Site, clock: Clock) -> Self {
        Self {
            epoch: clock.epoch,
            resolution: site.policy.backfill.resolution,
            window: site.policy.backfill.window,
            end_rounds_up: site.policy.version.has(Change::PlanEndRoundsUp),
            span: clock.start..clock.start,
            promised: site.cluster.nodes.map(|_| SmallVec::new()),
            first: site.cluster.nodes.map(|_| clock.start..clock.start),
            planned: site.cluster.no_nodes(),
            boundaries: FxHashSet::default(),
        }
    }

    pub fn begin(&mut self, now: SimTime) {
        self.span = now.floor(self.epoch, self.resolution)..(now + self.window).floor(self.epoch, self.resolution);
        self.planned.iter().for_each(|node| self.promised[node].clear());
        self.planned.clear();
        self.boundaries.clear();
    }

    pub fn end(&self) -> SimTime {
        self.span.end
    }

    pub fn slot_count(&self) -> u32 {
        1 + self.boundaries.len() as u32
    }

    /// The slots that a job would take, at least one.
    pub fn slots_for(&self, start: SimTime, limit: Seconds) -> Range<SimTime> {
        let begin = start.floor(self.epoch, self.resolution);
        let end = if self.end_rounds_up {
            (start + limit).ceil(self.epoch, self.resolution)
        } else {
            (start + limit).floor(self.epoch, self.resolution)
        };
        begin..end.max(begin + self.resolution)
    }

    /// When the node is first promised.
    pub fn first_promise(&self, node: NodeId) -> SimTime {
        self.promised[node].first().map_or(SimTime::NEVER, |stretch| stretch.start)
    }

    /// Leaves in `nodes` those that are free from `start` until after `start + limit`, and tells when the first of the
    /// others comes free.
    pub fn keep_free(&self, start: SimTime, limit: Seconds, nodes: &mut NodeSet) -> SimTime {
        let mut next_free = SimTime::NEVER;
        nodes.retain_among(&self.planned, |node| {
            let (first, never) = (&self.first[node], SimTime::NEVER..SimTime::NEVER);
            let later = || self.promised[node].iter().find(|stretch| stretch.end > start).unwrap_or(&never);
            let next = if first.end > start { first } else { later() };
            let busy_until = std::hint::select_unpredictable(next.start <= start + limit, next.end, SimTime::NEVER);
            next_free = next_free.min(busy_until);
            busy_until == SimTime::NEVER
        });
        if next_free < self.span.end { next_free } else { SimTime::NEVER }
    }

    pub fn is_promised(&self, node: NodeId, slots: &Range<SimTime>) -> bool {
        self.promised[node].iter().any(|stretch| stretch.start < slots.end && slots.start < stretch.end)
    }

    pub fn promise(&mut self, nodes: impl Iterator<Item = NodeId>, slots: &Range<SimTime>) {
        let slots = slots.start..slots.end.min(self.span.end);
        if slots.is_empty() {
            return;
        }
        self.boundaries.extend(
            [slots.start, slots.end].into_iter().filter(|&time| self.span.start < time && time < self.span.end),
        );
        for node in nodes {
            self.planned.insert(node);
            let stretches = &mut self.promised[node];
            let first = stretches.partition_point(|stretch| stretch.end < slots.start);
            let beyond = stretches.partition_point(|stretch| stretch.start <= slots.end);
            if first == beyond {
                stretches.insert(first, slots.clone());
            } else {
                stretches[first] = stretches[first].start.min(slots.start)..stretches[beyond - 1].end.max(slots.end);
                stretches.drain(first + 1..beyond);
            }
            self.first[node] = stretches[0].clone();
        }
    }
}
