//! The backfill pass of `rules/backfill.rs`, for as long as it can lead to a start.
//!
//! **Other islands.** Plans on nodes that no candidate could use matter only by counting towards the limits of the
//! pass, and reaching a limit only prevents starts. So they are put off until a job is about to start, and are made
//! then only if the queue is long enough to reach a limit.

use std::ops::ControlFlow;

use super::candidates::{Sources, StartCandidates};
use super::depth_bound::TestDepthBound;
use super::fit_cache::FitCache;
use super::gates::{Gates, Shortcut};
use super::queue::{MOST_KINDS_TESTED, Queue, Queued};
use super::search::Search;
use crate::base::Clock;
use crate::model::Site;
use crate::sched::slurm::rules::limits::Verdict;
use crate::sched::slurm::rules::{BackfillPass, Controller, TestResult};
use crate::sched::slurm::state::SchedulingKey;

pub struct FastBackfill<'a> {
    pub search: Search<'a>,
    candidates: StartCandidates,
    /// The ranks of the entries that have been put off.
    put_off: Vec<usize>,
    depth: TestDepthBound,
    /// The last job whose limits were looked at, and what they said. Any start clears it.
    last_verdict: Option<(SchedulingKey, Verdict)>,
}

/// What every step of a pass works with.
pub struct Context<'c, 'a> {
    pub slurm: &'c mut Controller<'a>,
    pub queue: &'c mut Queue,
    pub fits: &'c mut FitCache,
    pub gates: &'c Gates,
}

impl<'a> FastBackfill<'a> {
    pub fn new(site: &'a Site, clock: Clock, gates: &Gates) -> Self {
        Self {
            search: Search::new(site, clock, gates),
            candidates: StartCandidates::new(site),
            put_off: Vec::new(),
            depth: TestDepthBound::default(),
            last_verdict: None,
        }
    }

    pub fn run(&mut self, context: &mut Context) {
        context.queue.fill_front(context.slurm.site);
        if !self.walk_queue(context, context.gates.allows(Shortcut::OtherIslands)) {
            self.walk_queue(context, false);
        }
    }

    /// Returns false, having started nothing, if the order in which plans were made may have mattered.
    fn walk_queue(&mut self, context: &mut Context, mut puts_off: bool) -> bool {
        let (gates, settings) = (context.gates, &context.slurm.site.policy.backfill);
        self.search.begin(context.slurm, gates);
        self.candidates.begin();
        self.put_off.clear();
        self.depth.forget();
        self.last_verdict = None;
        let Context { slurm, queue, fits, .. } = context;
        let is_long = slurm.queue_length > settings.max_tests as usize && queue.kinds.len() <= MOST_KINDS_TESTED;
        let sources = &mut Sources { slurm, queue, fits, plan: self.search.plan(), end: usize::MAX };
        if gates.take_if(Shortcut::OutOfReach, || is_long && self.candidates.any_from(sources, 0)) {
            self.depth.survey(slurm, queue, fits);
        }
        let (mut pass, mut rank) = (BackfillPass::default(), 0);
        self.search.may_start = !puts_off;
        while let Some(queued) = context.queue.get(context.slurm.site, rank) {
            let island = self.candidates.islands[queued.entry.partition];
            let Context { slurm, queue, fits, .. } = context;
            let sources = &mut Sources { slurm, queue, fits, plan: self.search.plan(), end: self.depth.end() };
            if gates.allows(Shortcut::OnlyStarts) && !self.candidates.any_on(sources, island, rank) {
                if gates.take_if(Shortcut::OnlyStarts, || !self.candidates.any_from(sources, rank)) {
                    break;
                } else if gates.take_if(Shortcut::OtherIslands, || puts_off) {
                    self.put_off.push(rank);
                    rank += 1;
                    continue;
                }
            }
            let plans_before = self.search.planner.space.history.len();
            if self.consider(context, &mut pass, rank).is_continue() {
                rank += 1;
            } else if !std::mem::take(&mut self.search.would_start) {
                break;
            } else {
                // The entry is tried again below, which an array that has had tasks planned cannot be.
                if self.search.planner.space.history.len() > plans_before {
                    return false;
                }
                puts_off = self.queue_cannot_reach_limits(context);
                self.search.may_start = true;
                let mut ranks = std::mem::take(&mut self.put_off);
                let goes_on = puts_off
                    || ranks.drain(..).all(|earlier| {
                        self.consider(context, &mut pass, earlier).is_continue() && rank < self.depth.end()
                    });
                self.put_off = ranks;
                if self.search.planner.space.parts() >= settings.max_plan_parts {
                    return false;
                } else if !goes_on {
                    break;
                }
            }
        }
        true
    }

    #[inline]
    fn consider(
        &mut self,
        Context { slurm, queue, fits, gates }: &mut Context,
        pass: &mut BackfillPass,
        rank: usize,
    ) -> ControlFlow<()> {
        let Some(Queued { entry, fit, .. }) = queue.get(slurm.site, rank) else { return ControlFlow::Break(()) };
        let island = self.candidates.islands[entry.partition];
        let verdict = self.last_verdict.filter(|(key, _)| *key == entry.key).map(|(_, verdict)| verdict);
        let verdict = verdict.unwrap_or_else(|| slurm.limit_in_the_way(&entry.key));
        self.last_verdict = Some((entry.key, verdict));
        pass.consider(slurm, entry, verdict, |slurm, test| {
            let (now, plans_before) = (slurm.now, self.search.planner.space.history.len());
            let result = self.search.test_job(slurm, test, (*fit, island), fits, gates);
            let space = &self.search.planner.space;
            for (node, slots) in &space.history[plans_before..] {
                self.candidates.remove_planned_node(island, *node, space.time_of(slots.start) - now);
            }
            if result == TestResult::Started {
                self.candidates.note_start(island);
                self.last_verdict = None;
            }
            if test.counts_as_tested {
                self.depth.note_test(rank);
            }
            result
        })
    }

    /// Whether the whole queue could reach neither `bf_max_job_test` nor `bf_node_space_size`. Each test can lead to a
    /// plan, which cuts the table twice.
    fn queue_cannot_reach_limits(&self, Context { slurm, queue, .. }: &Context) -> bool {
        let settings = &slurm.site.policy.backfill;
        let most = settings.max_tests.min(settings.max_plan_parts.saturating_sub(self.search.planner.space.parts()) / 2)
            as usize;
        slurm.queue_length < most
            && queue.iter().map(|queued| slurm.pending[queued.entry.record].tasks as usize).sum::<usize>() < most
    }
}
