//! **Other islands.** Plans on nodes that no hopeful could use matter only by counting towards the pass's limits, and
//! reaching a limit only prevents starts. So they are put off, and made only while they could have ended the pass
//! before a job that is about to start. They are then made as if the jobs that started after them had not.

use std::collections::VecDeque;

use super::{Pass, Tried};
use crate::model::JobId;
use crate::sched::slurm::Slurm;
use crate::sched::slurm::limits::Verdict;

#[derive(Default)]
pub(super) struct PutOff {
    /// The ranks of those since the last start.
    pub recent: Vec<usize>,
    earlier: VecDeque<Postponed>,
    /// Summed over `earlier`.
    most_tests: u32,
    most_plans: u32,
    /// The rank of each job that the pass has started.
    pub starts: Vec<(usize, JobId)>,
    /// A start can change what an array or a job in several partitions has left to plan, and can preempt.
    cannot_wait: bool,
}

impl PutOff {
    pub fn clear(&mut self) {
        self.recent.clear();
        self.earlier.clear();
        self.starts.clear();
        (self.most_tests, self.most_plans, self.cannot_wait) = (0, 0, false);
    }
}

struct Postponed {
    rank: usize,
    /// The limit that was in its way at its turn.
    held: Verdict,
    most_tests: u32,
    most_plans: u32,
}

impl Slurm<'_> {
    /// Whether a full pass is known to get as far as this one has. Call it before each start.
    pub(super) fn is_surely_reached(&mut self, pass: &mut Pass) -> bool {
        let put_off = &mut pass.put_off;
        for rank in put_off.recent.drain(..) {
            let Some(entry) = self.queue.get(rank) else { break };
            let (held, most_tests) =
                (self.limit_in_the_way(&entry.terms), if entry.is_lone { 1 } else { self.records[entry.record].tasks });
            let most_plans = if held.is_some() && !self.site.policy.main.limits_block { 0 } else { most_tests };
            (put_off.most_tests, put_off.most_plans) =
                (put_off.most_tests + most_tests, put_off.most_plans + most_plans);
            put_off.earlier.push_back(Postponed { rank, held, most_tests, most_plans });
            put_off.cannot_wait |= !entry.is_lone || self.site.policy.preemption.by.is_some();
        }
        !put_off.cannot_wait && self.limits_are_out_of_reach(pass)
    }

    fn limits_are_out_of_reach(&self, pass: &Pass) -> bool {
        let (settings, put_off) = (&self.site.policy.backfill, &pass.put_off);
        put_off.earlier.is_empty()
            || (pass.tested + put_off.most_tests < settings.max_tests
                && !self.plan.has_slots(settings.max_slots.saturating_sub(2 * put_off.most_plans)))
    }

    /// Makes as many of the plans that were put off as it takes to know. Tells whether the pass goes on.
    pub(super) fn catch_up(&mut self, pass: &mut Pass) -> bool {
        let starts = pass.put_off.starts.clone();
        starts.iter().for_each(|&(_, job)| self.occupancy.hide(job));
        let (mut hidden, mut goes_on, rank) = (starts.as_slice(), true, pass.rank);
        let must_finish = pass.put_off.cannot_wait;
        (pass.is_catching_up, pass.last_passed) = (true, None);
        if !hidden.is_empty() {
            self.note_running_jobs();
        }
        while goes_on && (must_finish || !self.limits_are_out_of_reach(pass)) {
            if rank >= pass.reach.end() {
                goes_on = false;
                break;
            }
            let Some(next) = pass.put_off.earlier.pop_front() else { break };
            pass.put_off.most_tests -= next.most_tests;
            pass.put_off.most_plans -= next.most_plans;
            while let Some((&(_, job), later)) = hidden.split_first().filter(|((started, _), _)| *started < next.rank) {
                self.occupancy.show(job);
                self.note_running_jobs();
                (hidden, pass.last_passed) = (later, None);
            }
            pass.rank = next.rank;
            let entry = self.queue.get(next.rank);
            goes_on =
                entry.is_some_and(|entry| self.try_tasks(&entry, Some(next.held), pass) != Some(Tried::EndOfPass));
        }
        hidden.iter().for_each(|&(_, job)| self.occupancy.show(job));
        if !hidden.is_empty() {
            self.note_running_jobs();
        }
        (pass.is_catching_up, pass.last_passed, pass.rank, pass.put_off.cannot_wait) = (false, None, rank, false);
        goes_on && !self.plan.overflowed(self.site.policy.backfill.max_slots)
    }
}
