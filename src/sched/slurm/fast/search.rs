//! Steps 3 to 6 of backfill for one job, as in [`Planner::search`], with the caches of this folder.

use std::ops::ControlFlow;

use super::failed_slots::{FailedSlotCache, SearchClass};
use super::fit_cache::{FitCache, FitId};
use super::gates::{Gates, Shortcut};
use super::lanes::{self, LanedPlan, Lanes};
use super::reserved_slots::ReservedSlots;
use super::will_run::{CachedWillRun, NoStart};
use crate::base::{Clock, Id, NodeSet, PartitionId};
use crate::model::Site;
use crate::sched::slurm::rules::backfill::unplanned_nodes;
use crate::sched::slurm::rules::{Controller, Planner, Test, TestResult, WillRun};

pub struct Search<'a> {
    pub planner: Planner<'a>,
    lanes: Vec<Lanes>,
    failed_slots: FailedSlotCache,
    reserved_slots: ReservedSlots,
    /// While this is false, a job that could start ends the pass and sets `would_start`.
    pub may_start: bool,
    pub would_start: bool,
    /// If the last search came to nothing, its class and whether it counted as a test. A like one fares the same.
    last_in_vain: Option<(SearchClass, bool)>,
    /// Buffers.
    usable: NodeSet,
    nodes: NodeSet,
    with_room: NodeSet,
}

impl<'a> Search<'a> {
    pub fn new(site: &'a Site, clock: Clock, gates: &Gates) -> Self {
        let words = if gates.allows(Shortcut::Lanes) { site.cluster.nodes.len().div_ceil(lanes::WORD) } else { 0 };
        Self {
            planner: Planner::new(site, clock),
            lanes: vec![Lanes::default(); words],
            failed_slots: FailedSlotCache::new(site),
            reserved_slots: ReservedSlots::default(),
            may_start: true,
            would_start: false,
            last_in_vain: None,
            usable: site.cluster.no_nodes(),
            nodes: site.cluster.no_nodes(),
            with_room: site.cluster.no_nodes(),
        }
    }

    pub fn plan(&self) -> LanedPlan<'_> {
        LanedPlan { space: &self.planner.space, words: &self.lanes }
    }

    pub fn begin(&mut self, slurm: &Controller, gates: &Gates) {
        self.planner.begin(slurm);
        self.lanes.iter_mut().for_each(Lanes::clear);
        self.failed_slots.forget();
        self.last_in_vain = None;
        self.update_lanes(0, gates);
    }

    fn update_lanes(&mut self, plans_before: usize, gates: &Gates) {
        let space = &self.planner.space;
        for &(node, _) in space.history[plans_before..].iter().take_while(|_| gates.take(Shortcut::Lanes)) {
            self.lanes[node.index() / lanes::WORD].set(node, &space.planned[node]);
        }
    }

    #[inline]
    pub fn test_job(
        &mut self,
        slurm: &mut Controller,
        test: &mut Test,
        (fit, island): (FitId, PartitionId),
        fits: &mut FitCache,
        gates: &Gates,
    ) -> TestResult {
        let &mut Test { entry, only_counts, may_be_planned, .. } = test;
        let class = SearchClass {
            fit,
            limit: entry.backfill_limit,
            reservation: entry.key.reservation,
            must_end_within: entry.key.must_end_within,
            only_counts,
            may_be_planned,
        };
        if let Some((_, counted)) = self.last_in_vain.filter(|(last, _)| *last == class) {
            test.counts_as_tested = counted;
            return TestResult::Skipped;
        }
        let (plans_before, changes_before) = (self.planner.space.history.len(), slurm.running.changed_nodes.count());
        self.last_in_vain = None;
        let result = if gates.take(Shortcut::Timelines) {
            self.search(slurm, test, (class, island), fits, gates)
        } else if self.may_start {
            self.planner.search(slurm, test)
        } else {
            self.would_start = true;
            TestResult::EndOfPass
        };
        if let Some((_, slots)) = self.planner.space.history.get(plans_before) {
            self.failed_slots.note_plan(island, self.planner.space.time_of(slots.start));
            self.update_lanes(plans_before, gates);
        }
        if result == TestResult::Started {
            self.failed_slots.note_start();
        } else if changes_before != slurm.running.changed_nodes.count() {
            // A victim's grace time has brought its end forward.
            self.failed_slots.forget();
        }
        result
    }

    #[inline(never)]
    fn search(
        &mut self,
        slurm: &mut Controller,
        test: &mut Test,
        (class, island): (SearchClass, PartitionId),
        fits: &mut FitCache,
        gates: &Gates,
    ) -> TestResult {
        let (entry, now) = (test.entry, slurm.now);
        // A search that finds the table full ends the pass at a step that an earlier search went on from.
        let keeps_steps = gates.allows(Shortcut::FailedSlots)
            && self.planner.space.parts() < slurm.site.policy.backfill.max_plan_parts;
        let (mut from, resumed) = self.failed_slots.resume(class, island, keeps_steps).unwrap_or((now, 0));
        gates.take_if(Shortcut::FailedSlots, || resumed > 0);
        self.usable.clone_from(&slurm.demand(&entry.key).allowed);
        slurm.running.keep_usable(slurm.demand(&entry.key), &mut self.usable);
        self.reserved_slots.begin(slurm.site, &self.usable, gates);
        let mut tried_to_start = false;
        loop {
            self.nodes.clone_from(&self.usable);
            let plan = LanedPlan { space: &self.planner.space, words: &self.lanes };
            let reserved = self.reserved_slots.unreserved_nodes(slurm, entry, from, &mut self.nodes);
            let Some(slot) = unplanned_nodes(slurm, &plan, entry, reserved, &mut self.nodes) else { break };
            let has_enough_nodes = slurm.demand(&entry.key).has_enough_nodes(&self.nodes);
            test.counts_as_tested |= has_enough_nodes;
            let found = if !has_enough_nodes {
                Err(NoStart::TooEarly)
            } else if test.only_counts {
                break;
            } else if let Some(later) = self.failed_slots.repeat(&slot, &self.nodes, entry.backfill_limit) {
                from = later;
                continue;
            } else {
                slurm.running.by_end.update();
                let (earliest, timelines, class) = fits.earliest(slurm, class.fit);
                let question = WillRun { slurm, entry, nodes: &self.nodes, slot: slot.clone() };
                CachedWillRun { question, earliest, timelines, class, gates }
                    .earliest_start(&mut self.planner.placer, &mut self.with_room)
            };
            tried_to_start |= found == Ok(now);
            from = match found {
                Ok(_) if tried_to_start && test.may_start && !self.may_start => {
                    (self.would_start, test.counts_as_tested) = (true, false);
                    return TestResult::EndOfPass;
                }
                Ok(start) => match self.planner.start_or_plan(slurm, test, &self.nodes, slot.start, start) {
                    ControlFlow::Break(TestResult::Skipped) => break,
                    ControlFlow::Break(result) => return result,
                    ControlFlow::Continue(later) => later,
                },
                Err(_) if test.may_be_planned => slot.end,
                Err(_) => break,
            };
            let placed_among = (found != Err(NoStart::TooEarly)).then(|| self.nodes.len());
            self.failed_slots.record(&slot, from, entry.backfill_limit, placed_among, has_enough_nodes);
        }
        // The steps that were not taken again may have lost their nodes since.
        test.counts_as_tested = test.counts_as_tested
            || self.failed_slots.any_has_enough_nodes(resumed, |from| {
                self.nodes.clone_from(&self.usable);
                let reserved = self.reserved_slots.unreserved_nodes(slurm, entry, from, &mut self.nodes);
                unplanned_nodes(
                    slurm,
                    &LanedPlan { space: &self.planner.space, words: &self.lanes },
                    entry,
                    reserved,
                    &mut self.nodes,
                );
                slurm.demand(&entry.key).has_enough_nodes(&self.nodes)
            });
        self.last_in_vain = (keeps_steps && !tried_to_start).then_some((class, test.counts_as_tested));
        TestResult::Skipped
    }
}
