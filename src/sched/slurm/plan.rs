//! Backfill's plan: which whole nodes are promised to pending jobs, and when.

use std::ops::Range;

use rustc_hash::FxHashSet;
use strength_reduce::StrengthReducedU32;

use super::lanes::{self, Lanes};
use crate::model::{Change, Clock, Id, IdVec, NodeBits, NodeId, NodeSet, Seconds, SimTime, Site};

/// Counted in steps of `bf_resolution` from the plan's start.
pub type Slots = Range<u32>;

pub struct Plan {
    epoch: SimTime,
    resolution: Seconds,
    /// The same, for dividing by.
    per_slot: StrengthReducedU32,
    window: Seconds,
    end_rounds_up: bool,
    span: Range<SimTime>,
    slot_count: u32,
    /// Each node's promised stretches in order, those that touch being joined.
    promised: IdVec<NodeId, Vec<Slots>>,
    /// `None` for the plain way, or if a lane cannot count the slots.
    lanes: Option<Vec<Lanes>>,
    planned: NodeSet,
    /// Slurm cuts its table at both ends of each promise, and stops when it has too many parts.
    is_cut: Vec<bool>,
    parts: u32,
    /// The slots of each promise, with the rank of the entry that got it.
    cuts: Vec<(usize, [u32; 2])>,
    /// The last entry in the queue to ask for a slot, with how many cuts had been made by then.
    last_wish: (usize, usize),
}

impl Plan {
    pub fn new(site: &Site, clock: Clock, reference: bool) -> Self {
        let settings = &site.policy.backfill;
        let most_slots = (settings.window.0 / settings.resolution.0) as usize + 1;
        let has_lanes = !reference && most_slots + 2 < lanes::NEVER as usize;
        Self {
            epoch: clock.epoch,
            resolution: settings.resolution,
            per_slot: StrengthReducedU32::new(settings.resolution.0 as u32),
            window: settings.window,
            end_rounds_up: site.policy.version.has(Change::PlanEndRoundsUp),
            span: clock.start..clock.start,
            slot_count: 0,
            promised: site.cluster.nodes.map(|_| Vec::new()),
            lanes: has_lanes.then(|| vec![Lanes::default(); site.cluster.nodes.len().div_ceil(64)]),
            planned: site.cluster.no_nodes(),
            is_cut: vec![false; most_slots + 1],
            parts: 1,
            cuts: Vec::new(),
            last_wish: (0, 0),
        }
    }

    pub fn begin(&mut self, now: SimTime) {
        self.span = now.floor(self.epoch, self.resolution)..(now + self.window).floor(self.epoch, self.resolution);
        self.slot_count = self.slot_of(self.span.end);
        self.planned.iter().for_each(|node| self.promised[node].clear());
        self.planned.clear();
        self.lanes.iter_mut().flatten().for_each(Lanes::clear);
        self.cuts.drain(..).flat_map(|(_, ends)| ends).for_each(|slot| self.is_cut[slot as usize] = false);
        (self.parts, self.last_wish) = (1, (0, 0));
    }

    pub fn span(&self) -> [SimTime; 2] {
        [self.span.start, self.span.end]
    }

    pub fn end(&self) -> SimTime {
        self.span.end
    }

    /// All times from the plan's end on count as one slot. A plan is at most 30 days long.
    #[inline]
    pub fn slot_of(&self, time: SimTime) -> u32 {
        (time.min(self.span.end) - self.span.start).0.max(0) as u32 / self.per_slot
    }

    /// When the slot begins, or never if the plan ends first.
    #[inline]
    pub fn time_of(&self, slot: u32) -> SimTime {
        if slot < self.slot_count { self.span.start + self.resolution * i64::from(slot) } else { SimTime::NEVER }
    }

    /// Whether Slurm's table has at least so many parts.
    pub fn has_slots(&self, count: u32) -> bool {
        self.parts >= count
    }

    pub fn note_wish(&mut self, rank: usize) {
        self.last_wish = self.last_wish.max((rank, self.cuts.len()));
    }

    /// Whether some entry would have found the table full, had all been planned in the order of the queue.
    pub fn overflowed(&self, most_slots: u32) -> bool {
        self.has_slots(most_slots) && {
            let earlier = self.cuts.iter().enumerate().filter(|&(made, &(rank, _))| (rank, made) < self.last_wish);
            let inner = earlier.flat_map(|(_, (_, ends))| ends).filter(|&&slot| 0 < slot && slot < self.slot_count);
            1 + inner.collect::<FxHashSet<_>>().len() >= most_slots as usize
        }
    }

    /// The slots that a job would take: at least one, unless it starts after the plan's end.
    #[inline]
    pub fn slots_for(&self, start: SimTime, limit: Seconds) -> Slots {
        let rounding = if self.end_rounds_up { self.resolution - Seconds::ONE } else { Seconds::ZERO };
        let first = self.slot_of(start);
        first..self.slot_of(start + limit + rounding).max(first + 1).min(self.slot_count)
    }

    pub fn resolution(&self) -> Seconds {
        self.resolution
    }

    /// Those that begin after `time`, or else the last.
    pub fn slots_after(&self, time: SimTime) -> Slots {
        (self.slot_of(time) + 1).min(self.slot_count.saturating_sub(1))..self.slot_count
    }

    /// How many of these slots, over all of `nodes`, come after the node's last promise.
    pub fn clear_slots(&self, nodes: &NodeSet, slots: &Slots) -> u64 {
        let clear_from = |node| self.promised[node].last().map_or(0, |last: &Slots| last.end).max(slots.start);
        nodes.iter().map(|node| u64::from(slots.end - clear_from(node))).sum()
    }

    /// When the node is first promised.
    pub fn first_promise(&self, node: NodeId) -> SimTime {
        self.promised[node].first().map_or(SimTime::NEVER, |stretch| self.time_of(stretch.start))
    }

    /// Leaves in `nodes` those that are free from `start` until after `start + limit`, and tells when the first of the
    /// others comes free.
    #[inline(always)]
    pub fn keep_free(&self, start: SimTime, limit: Seconds, nodes: &mut impl NodeBits) -> SimTime {
        let (first, last) = (self.slot_of(start), self.slot_of(start + limit));
        let Some(lanes) = &self.lanes else { return self.keep_free_plainly(first, last, nodes) };
        let mut next_free = lanes::NEVER;
        nodes.narrow(
            #[inline(always)]
            |place, word| {
                let (promised, first_end) = lanes[place].promised(first as i16, last as i16, word);
                next_free = next_free.min(first_end);
                word & !promised
            },
        );
        self.time_of(next_free as u32)
    }

    #[inline(always)]
    fn keep_free_plainly(&self, first: u32, last: u32, nodes: &mut impl NodeBits) -> SimTime {
        std::hint::cold_path();
        let mut next_free = u32::MAX;
        nodes.retain(|node| {
            let next = self.promised[node].iter().find(|stretch| stretch.end > first);
            let in_the_way = next.filter(|next| next.start <= last);
            in_the_way.inspect(|stretch| next_free = next_free.min(stretch.end)).is_none()
        });
        self.time_of(next_free)
    }

    #[inline]
    pub fn is_promised(&self, node: NodeId, slots: &Slots) -> bool {
        self.promised[node].iter().any(|stretch| stretch.start < slots.end && slots.start < stretch.end)
    }

    pub fn promise(&mut self, nodes: impl Iterator<Item = NodeId>, slots: &Slots, rank: usize) {
        if slots.is_empty() {
            return;
        }
        self.cuts.push((rank, [slots.start, slots.end]));
        for slot in [slots.start, slots.end] {
            let is_new = !std::mem::replace(&mut self.is_cut[slot as usize], true);
            self.parts += u32::from(is_new & (0 < slot) & (slot < self.slot_count));
        }
        for node in nodes {
            self.planned.insert(node);
            let stretches = &mut self.promised[node];
            let count_before = stretches.len();
            let first_changed = join(stretches, slots);
            if let Some(lanes) = &mut self.lanes {
                for place in first_changed..count_before.max(stretches.len()) {
                    lanes[node.index() / 64].set(node.index(), place, stretches.get(place).unwrap_or(&(0..0)));
                }
            }
        }
    }
}

/// Adds `slots` to the stretches, and tells where.
#[inline(always)]
fn join(stretches: &mut Vec<Slots>, slots: &Slots) -> usize {
    let first = stretches.len() - stretches.iter().rev().take_while(|stretch| stretch.end >= slots.start).count();
    let touching = stretches[first..].iter().take_while(|stretch| stretch.start <= slots.end).count();
    match touching {
        0 if first == stretches.len() => stretches.push(slots.clone()),
        0 => stretches.insert(first, slots.clone()),
        _ => {
            stretches[first] =
                stretches[first].start.min(slots.start)..stretches[first + touching - 1].end.max(slots.end)
        }
    }
    if touching > 1 {
        stretches.drain(first + 1..first + touching);
    }
    first
}
