//! **Trails.** Like jobs try the same slots in the same order, and fail in each for the same reason, until a new plan
//! changes what that slot offers. So the failed steps of a search are kept, and the next search begins at the first
//! that a plan made since could have changed. Within a pass, plans only ever take nodes from a slot, and starts
//! only take room. So a slot that was too early stays so, unless a plan moves its end.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::search::Likeness;
use crate::model::{IdVec, NodeBits, PartitionId, Seconds, SimTime, Site};
use crate::sched::slurm::forecast::{Forecast, NoStart};

/// Why a slot gave no plan.
pub enum Failure {
    /// Too few nodes are unplanned.
    TooFewNodes,
    /// Those that are cannot start the job before the next slot.
    NoStart(NoStart),
    /// The job would start later than the slot does, and so run into a plan.
    Clash(Forecast),
}

/// Where a search has got to, and what its steps so far have done.
#[derive(Clone, Copy)]
pub struct Progress {
    pub to: SimTime,
    /// Whether one got as far as asking for a slot in the table.
    pub wished: bool,
}

#[derive(Clone, Copy)]
struct Step {
    from: SimTime,
    progress: Progress,
    /// No plan that begins later can change this step or one before it.
    horizon: SimTime,
    /// Whether it or one before it rests on a forecast.
    has_forecast: bool,
    clash: Option<Clash>,
}

/// What a clash depends on. As many nodes as before are the same nodes.
#[derive(Clone, Copy)]
struct Clash {
    node_count: u32,
    earliest_end: SimTime,
    latest_end: SimTime,
}

#[derive(Default)]
struct Trail {
    /// No earlier slot has enough unplanned nodes, nor will have. The steps begin here.
    opening: SimTime,
    steps: Vec<Step>,
    /// How many of the pass's plans the steps allow for.
    plans_seen: usize,
}

impl Trail {
    /// A step holds only as long as those before it do.
    #[inline(always)]
    fn push(&mut self, mut step: Step) {
        if let Some(before) = self.steps.last() {
            step.progress.wished |= before.progress.wished;
            step.has_forecast |= before.has_forecast;
            step.horizon = step.horizon.max(before.horizon);
        }
        self.steps.push(step);
    }
}

/// Their buffers are kept from pass to pass.
pub struct Trails {
    places: FxHashMap<Likeness, usize>,
    trails: Vec<Trail>,
    /// Of the present search, and the place of its trail.
    last: Option<Likeness>,
    present: usize,
    /// Steps of that trail that may no longer hold, the last first.
    in_doubt: Vec<Step>,
    plan_count: usize,
    /// On each island, the number and start of each plan that begins before all made after it.
    earliest_plans: IdVec<PartitionId, Vec<(usize, SimTime)>>,
}

impl Trails {
    pub fn new(site: &Site) -> Self {
        let (places, trails, in_doubt) = Default::default();
        let earliest_plans = site.partitions.map(|_| Vec::new());
        Self { places, trails, last: None, present: 0, in_doubt, plan_count: 0, earliest_plans }
    }

    pub fn forget(&mut self) {
        self.places.clear();
        self.last = None;
        self.earliest_plans.iter_mut().for_each(Vec::clear);
    }

    /// Call it when the running jobs have changed.
    pub fn forget_forecasts(&mut self) {
        for trail in &mut self.trails[..self.places.len()] {
            while trail.steps.pop_if(|step| step.has_forecast).is_some() {}
        }
    }

    #[inline]
    pub fn note_plan(&mut self, island: PartitionId, start: SimTime) {
        let plans = &mut self.earliest_plans[island];
        while plans.pop_if(|(_, earlier)| *earlier >= start).is_some() {}
        plans.push((self.plan_count, start));
        self.plan_count += 1;
    }

    /// Begins a search, as far along its trail as the steps are sure to hold.
    #[inline(always)]
    pub(super) fn resume(&mut self, likeness: Likeness, island: PartitionId, now: SimTime) -> Progress {
        let unused = self.places.len();
        if self.last.replace(likeness) != Some(likeness) {
            self.present = self.places.get(&likeness).copied().unwrap_or_else(|| {
                self.places.insert(likeness, unused);
                self.trails.resize_with(self.trails.len().max(unused + 1), Trail::default);
                unused
            });
        }
        let trail = &mut self.trails[self.present];
        self.in_doubt.clear();
        if self.present == unused {
            trail.opening = now;
            trail.steps.clear();
        } else if !trail.steps.is_empty() {
            let news = self.earliest_plans[island].iter().rev().take_while(|&&(number, _)| number >= trail.plans_seen);
            let changed_from = news.last().map_or(SimTime::NEVER, |&(_, start)| start);
            while let Some(step) = trail.steps.pop_if(|step| step.horizon >= changed_from) {
                self.in_doubt.extend(step.clash.and(Some(step)));
            }
        }
        trail.plans_seen = self.plan_count;
        trail.steps.last().map_or(Progress { to: trail.opening, wished: false }, |step| step.progress)
    }

    /// If the slot ended in a clash before and offers what it did then, takes that step again and tells where it leads.
    #[inline]
    pub fn repeat_clash(&mut self, slot: &Range<SimTime>, nodes: &impl NodeBits, limit: Seconds) -> Option<SimTime> {
        while self.in_doubt.pop_if(|step| step.from < slot.start).is_some() {}
        let step = self.in_doubt.pop_if(|step| step.from == slot.start)?;
        let clash = step.clash.filter(|clash| {
            (clash.earliest_end..=clash.latest_end).contains(&slot.end) && clash.node_count == nodes.count()
        })?;
        self.push_forecast(slot, limit, step.progress.to, Some(clash));
        Some(step.progress.to)
    }

    #[inline(always)]
    pub fn record(&mut self, slot: &Range<SimTime>, nodes: &impl NodeBits, limit: Seconds, failure: Failure) {
        let trail = &mut self.trails[self.present];
        match failure {
            Failure::TooFewNodes if trail.steps.is_empty() => trail.opening = slot.end,
            Failure::TooFewNodes | Failure::NoStart(NoStart::TooEarly) => {
                // Only a plan that begins by the slot's end can move it: to its own end, or by joining the plan that
                // sets it. A slot with no end gets one from any plan in the job's way.
                let horizon = if slot.end < SimTime::NEVER { slot.end } else { slot.start + limit };
                let progress = Progress { to: slot.end, wished: false };
                trail.push(Step { from: slot.start, progress, horizon, has_forecast: false, clash: None });
            }
            Failure::NoStart(NoStart::NoFit) => self.push_forecast(slot, limit, slot.end, None),
            Failure::Clash(Forecast { start, holds_for_ends }) => {
                let (earliest_end, latest_end) = holds_for_ends.into_inner();
                let clash = Clash { node_count: nodes.count(), earliest_end, latest_end };
                self.push_forecast(slot, limit, start, Some(clash));
            }
        }
    }

    #[inline]
    fn push_forecast(&mut self, slot: &Range<SimTime>, limit: Seconds, to: SimTime, clash: Option<Clash>) {
        // A plan that begins after the job would end can only put off the slot's end, by joining the plan that sets it.
        let minds_later_end = clash.map_or(slot.end, |clash| clash.latest_end) < SimTime::NEVER;
        let horizon = (slot.start + limit).max(if minds_later_end { slot.end } else { slot.start });
        let progress = Progress { to, wished: clash.is_some() };
        self.trails[self.present].push(Step { from: slot.start, progress, horizon, has_forecast: true, clash });
    }

    /// Drops the present search's steps up to the first that still finds enough unplanned nodes to count towards
    /// `bf_max_job_test`, and tells whether there is one.
    #[inline]
    pub fn trim_to_first_that_counts(&mut self, mut counts_from: impl FnMut(SimTime) -> bool) -> bool {
        let trail = &mut self.trails[self.present];
        let spent = trail.steps.iter().take_while(|step| !counts_from(step.from)).count();
        if let Some(last) = trail.steps.drain(..spent).next_back() {
            trail.opening = last.progress.to;
        }
        !trail.steps.is_empty()
    }
}
