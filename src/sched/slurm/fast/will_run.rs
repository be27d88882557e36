//! The question of `rules/will_run.rs`, answered from the fit cache. No trial is made before enough nodes have room,
//! and a trial reads the nodes' timelines in place of copying their states.

use super::earliest_fit::EarliestFitByNode;
use super::gates::{Gates, Shortcut};
use super::timeline::Timelines;
use crate::alloc::Placer;
use crate::base::{NodeSet, SimTime};
use crate::sched::slurm::rules::{FIRST_WINDOW, WillRun};
use crate::sched::slurm::state::{EndKey, count_up_to};

/// Why a job cannot start within a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoStart {
    /// Too few nodes have room by the slot's end. Further plans and starts cannot change that.
    TooEarly,
    NoFit,
}

pub struct CachedWillRun<'a> {
    pub question: WillRun<'a>,
    pub earliest: &'a EarliestFitByNode,
    pub timelines: &'a mut [Timelines],
    pub class: usize,
    pub gates: &'a Gates,
}

impl CachedWillRun<'_> {
    /// Returns the start, and leaves the chosen nodes in `placer`. `with_room` is a buffer.
    #[inline]
    pub fn earliest_start(&mut self, placer: &mut Placer, with_room: &mut NodeSet) -> Result<SimTime, NoStart> {
        let WillRun { slurm, entry, ref slot, .. } = self.question;
        if !self.has_enough_room(slurm.running.end_key_at(slot.end), with_room) {
            return Err(NoStart::TooEarly);
        }
        let mut wanted = self.earliest.first_with(slurm.demand(&entry.key).nodes.min, with_room);
        let (slot_start, gone_by_start) = (slot.start, self.question.ends_in_slot().start);
        let classes = [0, self.class].into_iter().skip(usize::from(self.class == 0));
        if wanted <= gone_by_start
            && classes.into_iter().any(|class| self.fits(placer, gone_by_start, class, with_room))
        {
            return Ok(slot_start);
        }
        loop {
            let last = match self.gates.take(Shortcut::StraightToBatch) {
                true => self.first_batch_to_reach(wanted),
                false => self.question.batches().find(|&last| last >= wanted),
            };
            let last = last.ok_or(NoStart::NoFit)?;
            if self.fits(placer, last, self.class, with_room) {
                return self.question.start_after(last, placer).ok_or(NoStart::NoFit);
            }
            wanted = last.next();
        }
    }

    /// Leaves in `with_room` the nodes that have room once the victims and the jobs up to `released` are gone.
    #[inline(always)]
    fn has_enough_room(&self, released: EndKey, with_room: &mut NodeSet) -> bool {
        with_room.clone_from(self.question.nodes);
        self.earliest.keep_by(released, with_room);
        with_room.has_at_least(self.question.slurm.demand(&self.question.entry.key).nodes.min)
    }

    /// Whether the job fits once the jobs up to `released`, and the victims of `class`, are gone.
    #[inline(always)]
    fn fits(&mut self, placer: &mut Placer, released: EndKey, class: usize, with_room: &mut NodeSet) -> bool {
        if !self.has_enough_room(released, with_room) {
            return false;
        }
        let (slurm, preferred) = (self.question.slurm, self.question.preferred_nodes(released));
        let demand = slurm.demand(&self.question.entry.key);
        if class == self.class && preferred.is_none() && self.gates.choose_without_trial(placer, demand, with_room) {
            return true;
        }
        self.fits_by_trial(placer, released, class, with_room, preferred.as_ref())
    }

    #[inline(never)]
    fn fits_by_trial(
        &mut self,
        placer: &mut Placer,
        released: EndKey,
        class: usize,
        with_room: &NodeSet,
        preferred: Option<&NodeSet>,
    ) -> bool {
        let (slurm, timelines) = (self.question.slurm, &mut self.timelines[class]);
        timelines.catch_up(slurm);
        with_room.iter().for_each(|node| timelines.extend_to(slurm, node, released));
        let timelines = &*timelines;
        placer.choose(
            slurm.demand(&self.question.entry.key),
            with_room,
            |node| timelines.after(node, released),
            preferred,
        )
    }

    /// **Straight to the batch.** Where windows double, a batch's end follows from its window alone, and a window that
    /// is passed over would have given the batch before. So the first batch to reach `wanted` has the least window that
    /// goes past the last removed job before `wanted`. Returns the last job of that batch.
    fn first_batch_to_reach(&self, wanted: EndKey) -> Option<EndKey> {
        let (question, ends, running) = (&self.question, self.question.ends_in_slot(), &self.question.slurm.running);
        let (jobs, wanted) = (running.by_end.jobs(), wanted.max(ends.start.next()));
        let (earlier, rest) = jobs.split_at(jobs.partition_point(|job| job.end < wanted));
        let before = earlier.iter().rposition(|job| job.end <= ends.start || question.is_awaited(job));
        let window_end = match before.filter(|&before| jobs[before].end > ends.start) {
            None => question.origin_of_windows(rest.iter().find(|job| question.is_awaited(job))?) + FIRST_WINDOW,
            Some(before) => {
                let in_slot = &jobs[count_up_to(&jobs[..before], ends.start)..];
                let origin = question.origin_of_windows(in_slot.iter().find(|job| question.is_awaited(job))?);
                let successor = jobs[before..].iter().find(|job| job.id != jobs[before].id)?;
                let needed = (running.due_at(successor.end) - origin).0.max(1) as u64;
                origin + FIRST_WINDOW * needed.div_ceil(FIRST_WINDOW.0 as u64).next_power_of_two() as i64
            }
        };
        question.end_of_batch(rest, window_end, ends.end)
    }
}
