//! **Trails.** Jobs of one shape and limit try the same slots in the same order, and fail in each for the same reason,
//! until a new plan changes what that slot offers. So the failed steps of a search are kept, and the next search
//! repeats only those that a plan made since could have changed.

use std::ops::Range;

use crate::model::{Id, NodeId, NodeSet, Seconds, SimTime};
use crate::sched::slurm::occupancy::{Occupancy, Turn};
use crate::sched::slurm::shapes::ShapeId;
use crate::sched::slurm::turns::Turns;

/// Checking a step against more plans than this costs more than repeating it.
const MOST_NEW_PROMISES: usize = 24;

/// A slot that gave no plan.
#[derive(Clone, Copy)]
pub struct Step {
    pub from: SimTime,
    /// When the first of the promised nodes comes free.
    pub next: SimTime,
    /// Where the search went on.
    pub to: SimTime,
    /// The last running job that the forecast released. `None` if too few nodes had room for it to release any.
    pub released: Option<Turn>,
    /// Whether it had enough unplanned nodes to count towards `bf_max_job_test`.
    pub counts: bool,
    /// Whether it got as far as asking for a slot in the table.
    pub wished: bool,
}

#[derive(Default)]
pub struct Trail {
    steps: Vec<Step>,
    /// The words of each step's unplanned nodes, end to end.
    free: Vec<u64>,
    /// How many of the pass's promises the steps allow for.
    promises_seen: usize,
    /// Those since, on nodes that the shape can use.
    news: Vec<(NodeId, Range<SimTime>)>,
    /// The steps before this one are known to hold in the present search.
    place: usize,
}

/// What a step is judged by.
pub struct Seeker<'a> {
    pub limit: Seconds,
    pub nodes_needed: u32,
    pub words: usize,
    pub occupancy: &'a Occupancy,
    pub turns: &'a Turns,
}

/// Their buffers are kept from pass to pass.
#[derive(Default)]
pub struct Trails {
    in_use: Vec<(ShapeId, Seconds)>,
    trails: Vec<Trail>,
}

impl Trails {
    /// A start changes the running jobs, and with them every forecast.
    pub fn forget(&mut self) {
        self.in_use.clear();
    }

    /// The place of the trail, made ready for a search.
    pub fn begin(
        &mut self,
        shape: ShapeId,
        limit: Seconds,
        usable: &NodeSet,
        promises: &[(NodeId, Range<SimTime>)],
    ) -> usize {
        let known = self.in_use.iter().rposition(|&other| other == (shape, limit));
        let place = known.unwrap_or(self.in_use.len());
        if known.is_none() {
            self.in_use.push((shape, limit));
            self.trails.resize_with(self.trails.len().max(place + 1), Trail::default);
        }
        let trail = &mut self.trails[place];
        trail.news.clear();
        if known.is_some() && !trail.steps.is_empty() {
            let news = promises[trail.promises_seen..].iter().filter(|(node, _)| usable.contains(*node));
            trail.news.extend(news.take(MOST_NEW_PROMISES + 1).cloned());
        }
        (trail.promises_seen, trail.place) = (promises.len(), 0);
        if known.is_none() || trail.news.len() > MOST_NEW_PROMISES {
            trail.end();
        }
        place
    }

    pub fn get(&mut self, place: usize) -> &mut Trail {
        &mut self.trails[place]
    }
}

impl Trail {
    /// Follows the steps that still hold. Tells where they lead, and whether one of them counts, and one wished.
    pub fn follow(&mut self, mut from: SimTime, seeker: &Seeker) -> (SimTime, bool, bool) {
        let (mut counts, mut wished) = (false, false);
        while let Some(step) = self.steps.get_mut(self.place).filter(|step| step.from == from) {
            let free = &mut self.free[self.place * seeker.words..][..seeker.words];
            if !self.news.iter().all(|(node, slots)| step.outlasts(*node, slots, free, seeker)) {
                break;
            }
            (from, counts, wished) = (step.to, counts || step.counts, wished || step.wished);
            self.place += 1;
        }
        (from, counts, wished)
    }

    /// Puts a step that was just tried in the place of the next. The rest stay if it leads where that one did.
    pub fn record(&mut self, step: Step, free: &NodeSet) {
        let words = free.words();
        if self.steps.get(self.place).is_some_and(|old| (old.from, old.to) == (step.from, step.to)) {
            self.steps[self.place] = step;
            self.free[self.place * words.len()..][..words.len()]
                .iter_mut()
                .zip(words)
                .for_each(|(old, new)| *old = *new);
        } else {
            self.end();
            self.steps.push(step);
            self.free.truncate(self.place * words.len());
            self.free.extend(words.iter().copied());
        }
        self.place += 1;
    }

    /// Drops the steps that the search did not get to, and so did not check.
    pub fn end(&mut self) {
        self.steps.truncate(self.place);
    }
}

impl Step {
    /// Whether the step comes out the same once `node` is promised for `slots`.
    #[inline(always)]
    fn outlasts(&mut self, node: NodeId, slots: &Range<SimTime>, free: &mut [u64], seeker: &Seeker) -> bool {
        let (word, bit) = (node.index() / 64, 1 << (node.index() % 64));
        if slots.end <= self.from {
            return true;
        } else if free[word] & bit == 0 {
            // The node was promised already, and matters only if it may no longer, or may now, come free first.
            return slots.start > self.next;
        } else if slots.start > self.from + seeker.limit {
            return true;
        }
        // The node is lost to the slot, which changes nothing if the forecast never got to it.
        let played_no_part = self.released.is_none_or(|released| {
            seeker.turns[node] > released
                && seeker.occupancy.leases_on(node).next().is_none_or(|first| first.turn > released)
        });
        free[word] &= !bit;
        self.counts &= free.iter().map(|word| word.count_ones()).sum::<u32>() >= seeker.nodes_needed;
        played_no_part && slots.end >= self.next
    }
}
