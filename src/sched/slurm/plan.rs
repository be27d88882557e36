//! Backfill's plan: which whole nodes are promised to pending jobs, and when.

use std::ops::Range;

use rustc_hash::FxHashSet;

use super::lanes::{self, Lanes, WIDTH};
use crate::model::{Change, Clock, Id, IdVec, NodeId, NodeSet, Seconds, SimTime, Site};

pub struct Plan {
    epoch: SimTime,
    resolution: Seconds,
    window: Seconds,
    end_rounds_up: bool,
    span: Range<SimTime>,
    /// Each node's promised stretches in order, those that touch being joined.
    promised: IdVec<NodeId, Vec<Range<SimTime>>>,
    lanes: Vec<Lanes>,
    planned: NodeSet,
    /// In the order made. One that lasts to the end of the plan never ends.
    pub promises: Vec<(NodeId, Range<SimTime>)>,
    /// Slurm cuts its table of slots at each, and stops when there are too many.
    boundaries: FxHashSet<SimTime>,
    /// How many of `cuts` are among the boundaries, which are counted only once there could be too many.
    cuts_counted: usize,
    /// The slots of each promise, with the rank of the entry that got it.
    cuts: Vec<(usize, [SimTime; 2])>,
    /// The last entry in the queue to ask for a slot, with how many cuts had been made by then.
    last_wish: (usize, usize),
}

impl Plan {
    pub fn new(site: &Site, clock: Clock) -> Self {
        Self {
            epoch: clock.epoch,
            resolution: site.policy.backfill.resolution,
            window: site.policy.backfill.window,
            end_rounds_up: site.policy.version.has(Change::PlanEndRoundsUp),
            span: clock.start..clock.start,
            promised: site.cluster.nodes.map(|_| Vec::new()),
            lanes: vec![Lanes::UNPLANNED; site.cluster.nodes.len().div_ceil(WIDTH)],
            planned: site.cluster.no_nodes(),
            promises: Vec::new(),
            boundaries: FxHashSet::default(),
            cuts_counted: 0,
            cuts: Vec::new(),
            last_wish: (0, 0),
        }
    }

    pub fn begin(&mut self, now: SimTime) {
        self.span = now.floor(self.epoch, self.resolution)..(now + self.window).floor(self.epoch, self.resolution);
        for node in self.planned.iter() {
            self.promised[node].clear();
            self.lanes[node.index() / WIDTH].set(node.index() % WIDTH, 0, lanes::NEVER..lanes::NEVER);
        }
        self.planned.clear();
        self.boundaries.clear();
        self.promises.clear();
        self.cuts.clear();
        (self.cuts_counted, self.last_wish) = (0, (0, 0));
    }

    pub fn end(&self) -> SimTime {
        self.span.end
    }

    /// Whether the table has at least so many slots.
    #[inline]
    pub fn has_slots(&mut self, count: u32) -> bool {
        let most = 1 + self.boundaries.len() + 2 * (self.cuts.len() - self.cuts_counted);
        most >= count as usize && {
            let new = self.cuts[std::mem::replace(&mut self.cuts_counted, self.cuts.len())..].iter();
            self.boundaries
                .extend(new.flat_map(|(_, ends)| ends).filter(|&&time| self.span.start < time && time < self.span.end));
            1 + self.boundaries.len() >= count as usize
        }
    }

    pub fn note_wish(&mut self, rank: usize) {
        self.last_wish = self.last_wish.max((rank, self.cuts.len()));
    }

    /// Whether some entry would have found the table full, had all been planned in the order of the queue.
    pub fn overflowed(&mut self, most_slots: u32) -> bool {
        self.has_slots(most_slots) && {
            let earlier = self.cuts.iter().enumerate().filter(|&(made, &(rank, _))| (rank, made) < self.last_wish);
            let times =
                earlier.flat_map(|(_, (_, ends))| ends).filter(|&&time| self.span.start < time && time < self.span.end);
            1 + times.collect::<FxHashSet<_>>().len() >= most_slots as usize
        }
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
        nodes.retain(|node| {
            let next = self.promised[node].iter().find(|stretch| stretch.end > start);
            let in_the_way = next.filter(|next| next.start <= start + limit);
            in_the_way.inspect(|stretch| next_free = next_free.min(stretch.end)).is_none()
        });
        if next_free < self.span.end { next_free } else { SimTime::NEVER }
    }

    /// The same as [`Self::keep_free`].
    pub fn keep_free_by_lanes(&mut self, start: SimTime, limit: Seconds, nodes: &mut NodeSet) -> SimTime {
        let origin = self.span.start;
        let offset = |time: SimTime| (time - origin).0.min(i64::from(lanes::NEVER) - 1) as i32;
        let (from, until, mut next_free) = (offset(start), offset(start + limit), lanes::NEVER);
        let words = nodes.words_mut().iter_mut().zip(self.planned.words()).zip(self.lanes.chunks_mut(64 / WIDTH));
        for (place, ((word, planned), pair)) in
            words.enumerate().filter(|(_, ((word, planned), _))| **word & **planned != 0)
        {
            for (half, lanes) in pair.iter_mut().enumerate() {
                let among = ((*word & planned) >> (half * WIDTH)) as u32;
                if among == 0 {
                    continue;
                }
                let mut outdated = lanes.outdated(from) & among;
                while outdated != 0 {
                    let lane = outdated.trailing_zeros() as usize;
                    let stretches = self.promised[NodeId::at(place * 64 + half * WIDTH + lane)].as_slice();
                    let over = stretches.iter().filter(|stretch| stretch.end <= start).count();
                    let next = stretches
                        .get(over)
                        .map_or(lanes::NEVER..lanes::NEVER, |next| offset(next.start)..offset(next.end));
                    lanes.set(lane, stretches[..over].last().map_or(0, |before| offset(before.end)), next);
                    outdated &= outdated - 1;
                }
                let (promised, first_end) = lanes.promised_by(until, among);
                *word &= !(u64::from(promised) << (half * WIDTH));
                next_free = next_free.min(first_end);
            }
        }
        Some(origin + Seconds(next_free.into())).filter(|&time| time < self.span.end).unwrap_or(SimTime::NEVER)
    }

    pub fn is_promised(&self, node: NodeId, slots: &Range<SimTime>) -> bool {
        self.promised[node].iter().any(|stretch| stretch.start < slots.end && slots.start < stretch.end)
    }

    pub fn promise(&mut self, nodes: impl Iterator<Item = NodeId>, slots: &Range<SimTime>, rank: usize) {
        let slots = slots.start..slots.end.min(self.span.end);
        if slots.is_empty() {
            return;
        }
        self.cuts.push((rank, [slots.start, slots.end]));
        for node in nodes {
            self.planned.insert(node);
            self.promises.push((node, slots.start..if slots.end < self.span.end { slots.end } else { SimTime::NEVER }));
            let stretches = &mut self.promised[node];
            let first = stretches.iter().filter(|stretch| stretch.end < slots.start).count();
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
            // No time is both before and after this, so the lane is looked up again.
            self.lanes[node.index() / WIDTH].set(node.index() % WIDTH, lanes::NEVER, 0..0);
        }
    }
}
