//! **Other islands.** Plans on nodes that no hopeful could use matter only by counting towards the pass's limits, and
//! reaching a limit only prevents starts. So they are put off, and made only while they could have ended the pass
//! before a job that is about to start. They are then made as if the jobs that started after them had not.

use std::collections::VecDeque;
use std::ops::Range;

use super::{Pass, Tried};
use crate::model::{IdVec, JobId, PartitionId, Site};
use crate::sched::slurm::Slurm;
use crate::sched::slurm::limits::Verdict;

#[derive(Default)]
pub(super) struct PutOff {
    /// The ranks of those since the last start.
    recent: Vec<Range<usize>>,
    /// For each island. Those with the fewest nodes come first: their plans are cheapest, and soonest full.
    earlier: Vec<VecDeque<Postponed>>,
    place_of: IdVec<PartitionId, usize>,
    /// Summed over `earlier`.
    most_tests: u32,
    /// The rank of each job that the pass has started.
    pub starts: Vec<(usize, JobId)>,
    /// A start can change what an array or a job in several partitions has left to plan, and can preempt.
    cannot_wait: bool,
    /// The whole queue could reach neither limit, so no plan will be wanted.
    pub is_for_good: bool,
}

impl PutOff {
    pub fn new(site: &Site) -> Self {
        let mut by_size: Vec<_> = site.partitions.ids().collect();
        by_size.sort_by_key(|&id| site.partitions[id].nodes.len());
        let mut place_of = site.partitions.map(|_| 0);
        by_size.iter().enumerate().for_each(|(place, &id)| place_of[id] = place);
        let earlier = by_size.iter().map(|_| VecDeque::new()).collect();
        Self { earlier, place_of: site.islands().map(|&island| place_of[island]), ..Self::default() }
    }

    #[inline]
    pub fn add(&mut self, ranks: Range<usize>) {
        if !self.is_for_good {
            self.recent.push(ranks);
        }
    }

    /// The rank and verdict of the next entry to catch up with.
    #[inline]
    fn take_next(&mut self) -> Option<(usize, Option<Verdict>)> {
        let on_island = self.earlier.iter_mut().find(|on_island| !on_island.is_empty())?;
        let first = on_island.front_mut()?;
        let next = (first.ranks.next()?, first.held);
        self.most_tests -= first.most_tests;
        on_island.pop_front_if(|first| first.ranks.is_empty());
        Some(next)
    }

    pub fn clear(&mut self) {
        self.recent.clear();
        self.earlier.iter_mut().for_each(VecDeque::clear);
        self.starts.clear();
        (self.most_tests, self.cannot_wait) = (0, false);
    }
}

/// One entry, or several like ones in a row.
struct Postponed {
    ranks: Range<usize>,
    /// The limit that was in their way at their turn. `None` until a start could change that.
    held: Option<Verdict>,
    /// Of each entry. Each may lead to a plan.
    most_tests: u32,
}

impl Slurm<'_> {
    /// Whether a full pass is known to get as far as this one has. Call it before each start.
    pub(super) fn is_surely_reached(&mut self, pass: &mut Pass) -> bool {
        let put_off = &mut pass.put_off;
        for mut ranks in put_off.recent.drain(..) {
            while !ranks.is_empty()
                && let Some(entry) = self.queue.get(ranks.start)
            {
                let most_tests = self.most_tests_of(&entry);
                let count = ranks.len().min(1 + self.queue.count_like(&entry, ranks.start + 1));
                let postponed = Postponed { ranks: ranks.start..ranks.start + count, held: None, most_tests };
                put_off.earlier[put_off.place_of[entry.partition]].push_back(postponed);
                put_off.most_tests += most_tests * count as u32;
                put_off.cannot_wait |= !entry.is_lone || self.site.policy.preemption.by.is_some();
                ranks.start += count;
            }
        }
        if put_off.cannot_wait || !self.limits_are_out_of_reach(pass) {
            return false;
        }
        for on_island in &mut pass.put_off.earlier {
            for postponed in on_island.iter_mut().rev().take_while(|postponed| postponed.held.is_none()) {
                postponed.held = self.queue.get(postponed.ranks.start).map(|entry| self.limit_in_the_way(&entry.terms));
            }
        }
        true
    }

    fn limits_are_out_of_reach(&self, pass: &Pass) -> bool {
        let (settings, most_tests) = (&self.site.policy.backfill, pass.put_off.most_tests);
        most_tests == 0 || (pass.tested + most_tests < settings.max_tests && self.table_has_room_for(most_tests))
    }

    /// Makes as many of the plans that were put off as it takes to know. Tells whether the pass goes on.
    pub(super) fn catch_up(&mut self, pass: &mut Pass) -> bool {
        let (mut shown, mut goes_on, rank) = (pass.put_off.starts.len(), true, pass.rank);
        let must_finish = pass.put_off.cannot_wait;
        (pass.is_catching_up, pass.last_passed) = (true, None);
        while goes_on && (must_finish || !self.limits_are_out_of_reach(pass)) {
            if rank >= pass.reach.end() {
                goes_on = false;
                break;
            }
            let Some((own_rank, held)) = pass.put_off.take_next() else { break };
            self.show_starts_before(own_rank, &mut shown, pass);
            pass.rank = own_rank;
            let entry = self.queue.get(own_rank);
            goes_on = entry.is_some_and(|entry| self.try_tasks(&entry, held, pass) != Some(Tried::EndOfPass));
        }
        self.show_starts_before(usize::MAX, &mut shown, pass);
        (pass.is_catching_up, pass.last_passed, pass.rank, pass.put_off.cannot_wait) = (false, None, rank, false);
        goes_on && !self.plan.overflowed(self.site.policy.backfill.max_slots)
    }

    /// Hides the pass's other starts. So many of the first are `shown` now.
    #[inline]
    fn show_starts_before(&mut self, rank: usize, shown: &mut usize, pass: &mut Pass) {
        let starts = &pass.put_off.starts;
        let wanted = starts.partition_point(|&(started, _)| started < rank);
        if wanted != *shown {
            starts[..wanted].iter().skip(*shown).for_each(|&(_, job)| self.occupancy.show(job));
            starts[..*shown].iter().skip(wanted).for_each(|&(_, job)| self.occupancy.hide(job));
            self.note_running_jobs();
            (*shown, pass.last_passed) = (wanted, None);
        }
    }
}
