//! The order of one second: priority tick, outages, job ends, submissions, the main pass, backfill.

use super::observe::reasons::Reasons;
use super::observe::view::QueueView;
use super::observe::watch::Watch;
use super::rules::{Controller, admit, commands, lifecycle, pending_reason, periodic};
use super::state::{Change, Depth, Entry};
use crate::base::{Clock, Seconds, SimTime};
use crate::model::{Site, Snapshot, VersionChange};
use crate::sched::interface::{Decision, Event, Mode, Scheduler};

/// What the plain and the fast scheduler each do in their own way: keep the queue in order, and walk through it.
pub trait Passes: QueueView {
    fn note(&mut self, slurm: &mut Controller, change: &Change);

    /// Gives the entries the priorities of the last tick, if they lack them.
    fn update_priorities(&mut self, _slurm: &mut Controller) {}

    fn main_pass(&mut self, slurm: &mut Controller, depth: Depth);

    /// Called after a main pass, once the queue has lost the jobs that started.
    fn after_main_pass(&mut self, _slurm: &Controller) {}

    fn backfill(&mut self, slurm: &mut Controller);

    /// Whether main passes are sure to start nothing until the next event or tick.
    fn is_idle(&self, _slurm: &Controller) -> bool {
        false
    }

    fn shortcuts_taken(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }
}

pub struct Driver<'a, P> {
    slurm: Controller<'a>,
    passes: P,
    reasons: Option<Reasons<'a>>,
    watch: Option<Watch>,
}

impl<'a, P: Passes> Driver<'a, P> {
    pub fn new(site: &'a Site, clock: Clock, mode: Mode, passes: P) -> Self {
        let (reasons, watch) = (mode.reasons.then(|| Reasons::new(&site.cluster)), mode.watch.map(Watch::new));
        Self { slurm: Controller::new(site, clock), passes, reasons, watch }
    }

    /// Passes on what the rules have changed.
    fn report_changes(&mut self) {
        if self.slurm.changes.is_empty() {
            return;
        }
        let mut changes = std::mem::take(&mut self.slurm.changes);
        for change in changes.drain(..) {
            self.passes.note(&mut self.slurm, &change);
            self.reasons
                .iter_mut()
                .for_each(|reasons| reasons.note(self.slurm.now, &change, &mut self.slurm.decisions));
        }
        self.slurm.changes = changes;
    }

    fn settle_after_pass(&mut self) {
        lifecycle::settle_records(&mut self.slurm);
        self.report_changes();
    }

    fn main_pass(&mut self, depth: Depth) {
        if self.slurm.is_paused() && !self.slurm.site.policy.waits_by_partition {
            return;
        }
        self.passes.main_pass(&mut self.slurm, depth);
        self.settle_after_pass();
        self.passes.after_main_pass(&self.slurm);
    }

    /// From Slurm 23.11 on, the timer's pass comes at the beginning of a second, and before that at its end.
    fn timer_pass(&mut self, is_beginning: bool) {
        if self.slurm.site.policy.version.has(VersionChange::TimerPassFirst) == is_beginning
            && let Some(depth) = self.slurm.timers.take_timer_pass(self.slurm.now)
        {
            self.main_pass(depth);
        }
    }

    fn end_second(&mut self) {
        if self.slurm.timers.take_immediate_pass() {
            self.main_pass(Depth::Limited);
        }
        self.timer_pass(false);
        let backfills = !self.slurm.is_paused() && self.slurm.timers.take_backfill(self.slurm.now);
        if backfills {
            self.passes.backfill(&mut self.slurm);
            self.settle_after_pass();
        }
        lifecycle::switch_gangs(&mut self.slurm);
        if let Some(reasons) = &mut self.reasons {
            self.passes.update_priorities(&mut self.slurm);
            reasons.review(&self.slurm, &mut self.passes, backfills);
            self.watch.iter().for_each(|_| self.slurm.running.by_end.update());
            let sample = self.watch.as_mut().and_then(|watch| watch.look(&self.slurm, &mut self.passes, &reasons.logs));
            self.slurm.decisions.extend(sample.map(Decision::Watched));
        }
    }
}

impl<P: Passes> Scheduler for Driver<'_, P> {
    fn handle(&mut self, now: SimTime, event: Event, decisions: &mut Vec<Decision>) {
        let slurm = &mut self.slurm;
        slurm.now = now;
        match event {
            Event::SecondBegins => {
                periodic::begin_second(slurm);
                self.report_changes();
                self.timer_pass(true);
            }
            Event::Submitted(submission) => admit::submit(slurm, &submission),
            Event::Ended { job, outcome, killed } => lifecycle::ended(slurm, job, outcome, killed),
            Event::Command(jobs, command) => commands::apply(slurm, jobs, command),
            Event::NodeChanged { node, outage } => lifecycle::node_changed(slurm, node, outage),
            Event::LayoutChanged { node, devices } => {
                slurm.running.use_layout(node, devices);
                lifecycle::note_node_change(slurm);
            }
            Event::SecondEnds => self.end_second(),
            Event::RunEnds => {
                pending_reason::report_pending(slurm);
                slurm.decisions.push(Decision::ShortcutsTaken(self.passes.shortcuts_taken()));
            }
        }
        self.report_changes();
        std::mem::swap(decisions, &mut self.slurm.decisions);
    }

    fn next_wake(&self) -> SimTime {
        let slurm = &self.slurm;
        // With jobs in the queue and none running, it takes one more full pass to end the run.
        let may_sleep = self.passes.is_idle(slurm) && (slurm.queue_length == 0 || !slurm.running.jobs.is_empty());
        let for_nodes = slurm.power.next_check().min(slurm.gang.next_turn(slurm.site, &slurm.timers, slurm.now));
        slurm
            .timers
            .next_wake(!may_sleep, !slurm.is_paused())
            .min(slurm.next_alarm())
            .min(for_nodes)
            .max(slurm.now + Seconds::ONE)
    }

    fn is_settled(&self) -> bool {
        periodic::is_settled(&self.slurm)
    }

    fn snapshot(&mut self, now: SimTime) -> Option<Snapshot> {
        self.passes.update_priorities(&mut self.slurm);
        let row = |entry: &Entry| (self.slurm.pending[entry.record].job, entry.partition, entry.priority());
        let mut priorities: Vec<_> = (0..).map_while(|rank| self.passes.entry_at(&self.slurm, rank).map(row)).collect();
        priorities.sort_unstable();
        Some(Snapshot { time: now, shares: self.slurm.fair_share.rows(), priorities })
    }
}
