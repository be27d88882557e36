//! When a job could start, as Slurm estimates it. Slurm removes running jobs in growing batches, in the order of their
//! time limits, until the job fits. So the estimate can be later than the job needs.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::controller::Controller;
use super::preempt;
use crate::alloc::Placer;
use crate::base::{NodeSet, Seconds, SimTime};
use crate::model::VersionChange;
use crate::sched::slurm::state::{EndKey, Entry, RunningRef, count_up_to};

/// The first batch takes jobs that end within this of each other.
pub const FIRST_WINDOW: Seconds = Seconds(30);

/// The question whether a job can start on some of `nodes` within `slot`.
pub struct WillRun<'a> {
    pub slurm: &'a Controller<'a>,
    pub entry: &'a Entry,
    pub nodes: &'a NodeSet,
    pub slot: Range<SimTime>,
}

impl WillRun<'_> {
    /// Returns the start, and leaves the chosen nodes in `placer`.
    pub fn earliest_start(&self, placer: &mut Placer) -> Option<SimTime> {
        let Range { start: gone_by_start, .. } = self.ends_in_slot();
        if self.fits(placer, gone_by_start, false) || self.fits(placer, gone_by_start, true) {
            return Some(self.slot.start);
        }
        let last_of_batch = self.batches().find(|&last| self.fits(placer, last, true))?;
        self.start_after(last_of_batch, placer)
    }

    /// Jobs up to the first key count as gone from the beginning. Batches take those after it, up to the second.
    #[inline]
    pub fn ends_in_slot(&self) -> Range<EndKey> {
        let Self { slurm, slot, .. } = self;
        if !slurm.site.policy.version.has(VersionChange::ForecastWithinSlot) {
            return EndKey::NOW..EndKey::NEVER;
        }
        let first = if slot.start > slurm.now { slurm.running.end_key_at(slot.start) } else { EndKey::NOW };
        first..slurm.running.end_key_at(slot.end)
    }

    /// Whether the job fits once all jobs up to `released` are gone, and with `preempting` all that it may preempt.
    fn fits(&self, placer: &mut Placer, released: EndKey, preempting: bool) -> bool {
        let (running, mut states) = (&self.slurm.running, FxHashMap::default());
        let is_gone = |job: &&RunningRef| {
            job.end <= released || (preempting && preempt::may_preempt(self.slurm, self.entry, job))
        };
        for node in self.nodes.iter() {
            for job in running.on_node[node].iter().filter(is_gone) {
                states.entry(node).or_insert_with(|| running.states[node].clone()).release(running.grant(job));
            }
        }
        let start = running.due_at(released).max(self.slot.start);
        self.slurm.reservations.confine(
            running,
            self.slurm.now,
            &self.entry.key,
            start..start + self.entry.backfill_limit,
            |job| is_gone(&job),
            &mut states,
        );
        let state_of = |node| states.get(&node).unwrap_or(&running.states[node]);
        placer.choose(self.slurm.demand(&self.entry.key), self.nodes, state_of, self.preferred_nodes(released).as_ref())
    }

    /// Under `bf_busy_nodes`, a start that must wait goes to nodes that are busy now.
    #[inline]
    pub fn preferred_nodes(&self, released: EndKey) -> Option<NodeSet> {
        (self.slurm.site.policy.backfill.prefer_busy_nodes && released > EndKey::NOW).then(|| {
            let mut busy = self.nodes.clone();
            busy.retain(|node| self.slurm.running.states[node].is_busy());
            busy
        })
    }

    /// Whether a batch removes this job. The cluster's other jobs are not removed, but they can lengthen a batch.
    #[inline(always)]
    pub fn is_awaited(&self, job: &RunningRef) -> bool {
        self.nodes.contains(job.node) && !preempt::may_preempt(self.slurm, self.entry, job)
    }

    /// The instant from which windows count, given the first job that is removed.
    #[inline]
    pub fn origin_of_windows(&self, first: &RunningRef) -> SimTime {
        (self.slurm.running.due_at(first.end) + Seconds::ONE).ceil(self.slurm.timers.epoch, FIRST_WINDOW)
    }

    /// The last job of each batch in turn. The window doubles from one batch to the next, or grows by `bf_window_linear`.
    pub fn batches(&self) -> impl Iterator<Item = EndKey> {
        let (running, ends) = (&self.slurm.running, self.ends_in_slot());
        let jobs = running.by_end.jobs();
        let mut rest = &jobs[count_up_to(jobs, ends.start)..count_up_to(jobs, ends.end)];
        let mut horizon = None;
        std::iter::from_fn(move || {
            rest = &rest[rest.iter().position(|job| self.is_awaited(job))?..];
            let (origin, window) = horizon.unwrap_or_else(|| (self.origin_of_windows(&rest[0]), FIRST_WINDOW));
            let last = self.end_of_batch(rest, origin + window, EndKey::NEVER)?;
            rest = &rest[count_up_to(rest, last)..];
            let reached = rest.first().map_or(Seconds::ZERO, |next| running.due_at(next.end) - origin);
            let window = match self.slurm.site.policy.backfill.linear_window {
                Some(step) => window + step * (((reached - window).0 + step.0 - 1) / step.0).max(1),
                None => std::iter::successors(Some(window * 2), |&window| Some(window * 2))
                    .find(|&window| window >= reached)?,
            };
            horizon = Some((origin, window));
            Some(last)
        })
    }

    /// A batch ends with the first removed job whose successor in the list is due after the window, or else with the
    /// last that is removed by `up_to`.
    #[inline(always)]
    pub fn end_of_batch(&self, jobs: &[RunningRef], window_end: SimTime, up_to: EndKey) -> Option<EndKey> {
        let in_window = count_up_to(jobs, self.slurm.running.end_key_at(window_end).min(up_to));
        let last_in_window = jobs[..in_window].chunk_by(|a, b| a.id == b.id).next_back().map_or(0, <[_]>::len);
        let (earlier, later) = jobs.split_at(in_window - last_in_window);
        let first_later = later.iter().take_while(|job| job.end <= up_to).find(|job| self.is_awaited(job));
        Some(first_later.or_else(|| earlier.iter().rfind(|job| self.is_awaited(job)))?.end)
    }

    /// The start of a job that fits on the placer's chosen nodes after this batch. `None` if that is after the slot.
    #[inline(always)]
    pub fn start_after(&self, last_of_batch: EndKey, placer: &Placer) -> Option<SimTime> {
        let Self { slurm, entry, slot, .. } = self;
        let is_awaited = |job: &&RunningRef| job.end <= last_of_batch && !preempt::may_preempt(slurm, entry, job);
        let last_on_nodes =
            placer.chosen().filter_map(|node| Some(slurm.running.on_node[node].iter().rfind(is_awaited)?.end));
        let last = match slurm.site.policy.version.has(VersionChange::StartFromChosenNodes) {
            true => last_on_nodes.max().unwrap_or(last_of_batch),
            false => last_of_batch,
        };
        Some(self.expected_end(last).max(slot.start)).filter(|&start| start <= slot.end)
    }

    /// A job past its time limit is expected to be killed after OverTimeLimit and KillWait.
    fn expected_end(&self, end: EndKey) -> SimTime {
        let Controller { site, now, ref running, .. } = *self.slurm;
        let due = running.due_at(end);
        if due > now {
            return due;
        }
        let run = &running.jobs[running.by_end.jobs()[count_up_to(running.by_end.jobs(), end) - 1].id];
        let overrun = match site.partitions[run.partition].over_time_limit {
            Seconds::UNLIMITED => due - run.start,
            allowed => allowed + site.policy.kill_wait,
        };
        (due + overrun).max(now + Seconds::ONE)
    }
}
