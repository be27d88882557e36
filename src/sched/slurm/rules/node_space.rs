//! Backfill's plan, which Slurm calls the node space: which whole nodes are kept for waiting jobs, and when.

use std::ops::Range;

use crate::base::{Clock, IdVec, NodeId, NodeSet, Seconds, SimTime};
use crate::model::{Site, VersionChange};

/// Counted in steps of `bf_resolution` from the plan's start.
pub type Steps = Range<u32>;

/// The plan as step 3 of backfill reads it.
pub trait Unplanned {
    /// Leaves in `nodes` those that are free from `start` until after `start + limit`. Returns when the first of the
    /// others comes free.
    fn keep_free(&self, start: SimTime, limit: Seconds, nodes: &mut NodeSet) -> SimTime;

    fn end(&self) -> SimTime;
}

pub struct NodeSpace {
    epoch: SimTime,
    resolution: Seconds,
    window: Seconds,
    end_rounds_up: bool,
    span: Range<SimTime>,
    slot_count: u32,
    /// Each node's planned stretches in order. Stretches that touch are joined.
    pub planned: IdVec<NodeId, Vec<Steps>>,
    /// Every node and stretch that was planned in this pass, in the order of planning.
    pub history: Vec<(NodeId, Steps)>,
    /// Slurm cuts its table at both ends of each stretch.
    is_cut: Vec<bool>,
    parts: u32,
}

impl NodeSpace {
    pub fn new(site: &Site, clock: Clock) -> Self {
        let settings = &site.policy.backfill;
        Self {
            epoch: clock.epoch,
            resolution: settings.resolution,
            window: settings.window,
            end_rounds_up: site.policy.version.has(VersionChange::PlanEndRoundsUp),
            span: clock.start..clock.start,
            slot_count: 0,
            planned: site.cluster.nodes.map(|_| Vec::new()),
            history: Vec::new(),
            is_cut: vec![false; (settings.window.0 / settings.resolution.0) as usize + 2],
            parts: 1,
        }
    }

    pub fn begin(&mut self, now: SimTime) {
        self.span = now.floor(self.epoch, self.resolution)..(now + self.window).floor(self.epoch, self.resolution);
        (self.slot_count, self.parts) = (self.slot_of(self.span.end), 1);
        for (node, slots) in self.history.drain(..) {
            self.planned[node].clear();
            (self.is_cut[slots.start as usize], self.is_cut[slots.end as usize]) = (false, false);
        }
    }

    /// All times from the plan's end on count as one slot. A plan is at most 30 days long.
    #[inline]
    pub fn slot_of(&self, time: SimTime) -> u32 {
        (time.min(self.span.end) - self.span.start).0.max(0) as u32 / self.resolution.0 as u32
    }

    /// When the slot begins, or never if the plan ends first.
    #[inline]
    pub fn time_of(&self, slot: u32) -> SimTime {
        if slot < self.slot_count { self.span.start + self.resolution * i64::from(slot) } else { SimTime::NEVER }
    }

    /// How many parts Slurm's table has, for `bf_node_space_size`.
    pub fn parts(&self) -> u32 {
        self.parts
    }

    /// The slots that a job would take: at least one, unless it starts after the plan's end.
    #[inline]
    pub fn slots_for(&self, start: SimTime, limit: Seconds) -> Steps {
        let rounding = if self.end_rounds_up { self.resolution - Seconds::ONE } else { Seconds::ZERO };
        let first = self.slot_of(start);
        first..self.slot_of(start + limit + rounding).max(first + 1).min(self.slot_count)
    }

    pub fn first_planned(&self, node: NodeId) -> SimTime {
        self.planned[node].first().map_or(SimTime::NEVER, |stretch| self.time_of(stretch.start))
    }

    pub fn is_planned(&self, node: NodeId, slots: &Steps) -> bool {
        self.planned[node].iter().any(|stretch| stretch.start < slots.end && slots.start < stretch.end)
    }

    pub fn plan(&mut self, nodes: impl Iterator<Item = NodeId>, slots: Steps) {
        if slots.is_empty() {
            return;
        }
        for slot in [slots.start, slots.end] {
            let is_new = !std::mem::replace(&mut self.is_cut[slot as usize], true);
            self.parts += u32::from(is_new && 0 < slot && slot < self.slot_count);
        }
        for node in nodes {
            let (stretches, mut joined) = (&mut self.planned[node], slots.clone());
            let place = stretches.partition_point(|stretch| stretch.end < slots.start);
            while stretches.get(place).is_some_and(|stretch| stretch.start <= slots.end) {
                let touching = stretches.remove(place);
                joined = joined.start.min(touching.start)..joined.end.max(touching.end);
            }
            stretches.insert(place, joined);
            self.history.push((node, slots.clone()));
        }
    }
}

impl Unplanned for NodeSpace {
    fn keep_free(&self, start: SimTime, limit: Seconds, nodes: &mut NodeSet) -> SimTime {
        let (first, last, mut next_free) = (self.slot_of(start), self.slot_of(start + limit), u32::MAX);
        nodes.retain(|node| {
            let next = self.planned[node].iter().find(|stretch| stretch.end > first);
            let in_the_way = next.filter(|next| next.start <= last);
            in_the_way.inspect(|stretch| next_free = next_free.min(stretch.end)).is_none()
        });
        self.time_of(next_free)
    }

    fn end(&self) -> SimTime {
        self.span.end
    }
}
