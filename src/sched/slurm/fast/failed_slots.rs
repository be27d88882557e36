//! **Failed slots.** Like jobs try the same slots in the same order, and fail in each for the same reason, until a new
//! plan changes what that slot offers. So the failed steps of a search are kept for the rest of the pass, and the next
//! like search begins at the first step that a plan made since could have changed.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::fit_cache::FitId;
use crate::base::{IdVec, NodeSet, PartitionId, ReservationId, Seconds, SimTime};
use crate::model::Site;

/// All that a search depends on, other than the plan and the running jobs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct SearchClass {
    pub fit: FitId,
    pub limit: Seconds,
    pub reservation: Option<ReservationId>,
    pub must_end_within: bool,
    pub only_counts: bool,
    pub may_be_planned: bool,
}

struct Step {
    slot: Range<SimTime>,
    /// Where the search went next.
    to: SimTime,
    /// No plan that begins later can change this step or one before it.
    horizon: SimTime,
    /// How many nodes the job was placed among, if the step came to a placement.
    placed_among: Option<u32>,
    /// Whether the slot had enough unplanned nodes, when that was last looked at.
    had_enough_nodes: bool,
}

#[derive(Default)]
pub struct FailedSlots {
    steps: Vec<Step>,
    /// How many of the pass's plans the steps allow for.
    plans_seen: usize,
}

pub struct FailedSlotCache {
    places: FxHashMap<SearchClass, usize>,
    /// Those past the last place are only buffers.
    searches: Vec<FailedSlots>,
    /// The class of the present search, and its place.
    class: Option<SearchClass>,
    place: usize,
    /// The placements of that class that may no longer hold, the last first.
    in_doubt: Vec<Step>,
    plan_count: usize,
    /// On each island, the number and start of each plan that begins before all that were made after it.
    earliest_plans: IdVec<PartitionId, Vec<(usize, SimTime)>>,
}

impl FailedSlotCache {
    pub fn new(site: &Site) -> Self {
        let (places, searches, in_doubt) = Default::default();
        let earliest_plans = site.partitions.map(|_| Vec::new());
        Self { places, searches, class: None, place: 0, in_doubt, plan_count: 0, earliest_plans }
    }

    pub fn forget(&mut self) {
        self.places.clear();
        self.class = None;
        self.earliest_plans.iter_mut().for_each(Vec::clear);
    }

    /// A start can change any placement. It only takes room, so a slot that was too early stays so.
    pub fn note_start(&mut self) {
        for FailedSlots { steps, .. } in &mut self.searches[..self.places.len()] {
            steps.truncate(steps.iter().take_while(|step| step.placed_among.is_none()).count());
        }
    }

    #[inline]
    pub fn note_plan(&mut self, island: PartitionId, start: SimTime) {
        let plans = &mut self.earliest_plans[island];
        while plans.pop_if(|(_, earlier)| *earlier >= start).is_some() {}
        plans.push((self.plan_count, start));
        self.plan_count += 1;
    }

    /// Begins a search. Returns where its steps lead as far as they are sure to hold, and how many those are.
    #[inline]
    pub fn resume(&mut self, class: SearchClass, island: PartitionId, keeps_steps: bool) -> Option<(SimTime, usize)> {
        let unused = self.places.len();
        if self.class.replace(class) != Some(class) {
            self.place = *self.places.entry(class).or_insert(unused);
            self.searches.resize_with(self.searches.len().max(self.place + 1), FailedSlots::default);
        }
        let FailedSlots { steps, plans_seen } = &mut self.searches[self.place];
        steps.truncate(if keeps_steps && self.place < unused { usize::MAX } else { 0 });
        let new_plans = self.earliest_plans[island].iter().rev().take_while(|(number, _)| number >= plans_seen);
        let changed_from =
            new_plans.take_while(|_| !steps.is_empty()).last().map_or(SimTime::NEVER, |&(_, start)| start);
        self.in_doubt.clear();
        while let Some(step) = steps.pop_if(|step| step.horizon >= changed_from) {
            self.in_doubt.extend(step.placed_among.and(Some(step)));
        }
        *plans_seen = self.plan_count;
        Some((steps.last()?.to, steps.len()))
    }

    /// Takes a step again if it placed the job in this very slot, among as many nodes. Plans only take nodes away, so
    /// those are the same nodes. Returns where the step leads.
    #[inline]
    pub fn repeat(&mut self, slot: &Range<SimTime>, nodes: &NodeSet, limit: Seconds) -> Option<SimTime> {
        while self.in_doubt.pop_if(|step| step.slot.start < slot.start).is_some() {}
        let step = self.in_doubt.pop_if(|step| step.slot == *slot && step.placed_among == Some(nodes.len()))?;
        self.record(slot, step.to, limit, step.placed_among, true);
        Some(step.to)
    }

    #[inline(always)]
    pub fn record(
        &mut self,
        slot: &Range<SimTime>,
        to: SimTime,
        limit: Seconds,
        placed_among: Option<u32>,
        had_enough_nodes: bool,
    ) {
        // Only a plan that begins by the slot's end can move that end. A placement also minds any plan in the job's
        // way, as does a slot with no end.
        let horizon = match slot.end {
            SimTime::NEVER => slot.start + limit,
            end if placed_among.is_some() => end.max(slot.start + limit),
            end => end,
        };
        let steps = &mut self.searches[self.place].steps;
        let horizon = steps.last().map_or(horizon, |before| before.horizon.max(horizon));
        steps.push(Step { slot: slot.clone(), to, horizon, placed_among, had_enough_nodes });
    }

    /// Whether one of the first `count` steps still finds enough unplanned nodes, so that the job counts as tested.
    pub fn any_has_enough_nodes(&mut self, count: usize, mut has_enough_from: impl FnMut(SimTime) -> bool) -> bool {
        self.searches[self.place].steps[..count].iter_mut().any(|step| {
            step.had_enough_nodes = step.had_enough_nodes && has_enough_from(step.slot.start);
            step.had_enough_nodes
        })
    }
}
