//! **Sorted front.** Passes seldom go deep, so only the best entries are kept in order. The rest, which all rank behind
//! them, are sorted when a pass reaches them.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::fit_cache::FitId;
use super::gates::{Gates, Shortcut};
use crate::base::{IdVec, PartitionId, Seconds};
use crate::model::Site;
use crate::sched::slurm::rules::{Controller, order};
use crate::sched::slurm::state::{Entry, PendingId, ShapeId, SortKey};

/// About how many entries of a long queue are kept in order.
const FRONT: usize = 1024;

/// With more shapes than this in the queue, a look at each costs more than it saves.
pub const MOST_KINDS_TESTED: usize = 512;

#[derive(Clone, Copy)]
pub struct Queued {
    pub entry: Entry,
    pub fit: FitId,
    /// The entry is a single job that no limit or threshold can keep backfill from testing.
    pub is_always_tested: bool,
}

fn sort_key(queued: &Queued) -> SortKey {
    queued.entry.sort_key
}

/// The queued entries that share one [`FitId`].
pub struct Kind {
    entries: u32,
    /// No entry has a shorter limit for backfill.
    pub shortest: Seconds,
    pub shape: ShapeId,
}

pub struct Queue {
    front: VecDeque<Queued>,
    back: Vec<Queued>,
    front_size: usize,
    /// Under `preempt/qos`, the place in `front` of each rank. It is emptied by any change.
    places: Option<Vec<usize>>,
    pub kinds: FxHashMap<FitId, Kind>,
    pub in_partition: IdVec<PartitionId, u32>,
    pub in_reservations: u32,
}

impl Queue {
    pub fn new(site: &Site, gates: &Gates) -> Self {
        let places = order::preemptors_go_first(site).then(Vec::new);
        Self {
            front: VecDeque::new(),
            back: Vec::new(),
            front_size: if places.is_none() && gates.allows(Shortcut::SortedFront) { FRONT } else { usize::MAX / 2 },
            places,
            kinds: FxHashMap::default(),
            in_partition: site.partitions.map(|_| 0),
            in_reservations: 0,
        }
    }

    /// The entries that are in order, by their sort keys.
    pub fn sorted(&self) -> impl Iterator<Item = &Queued> {
        self.front.iter()
    }

    /// In no particular order.
    pub fn iter(&self) -> impl Iterator<Item = &Queued> {
        self.front.iter().chain(&self.back)
    }

    /// Whether the entry of this rank lies in the part that has not been sorted.
    fn is_unsorted(&self, rank: usize) -> bool {
        rank >= self.front.len() && !self.back.is_empty()
    }

    pub fn first_unsorted(&self) -> Option<usize> {
        (!self.back.is_empty()).then_some(self.front.len())
    }

    /// The first entry of these ranks, as far as they are in order, that passes the test.
    #[inline]
    pub fn find_sorted(
        &mut self,
        site: &Site,
        ranks: Range<usize>,
        test: impl Fn(&Queued) -> bool,
    ) -> Option<(usize, &Queued)> {
        let end = ranks.end.min(self.front.len());
        let rank = ranks.start.min(end);
        let found = match self.places {
            Some(_) => (rank..end).find(|&rank| self.get(site, rank).is_some_and(&test))?,
            None => rank + self.front.range(rank..end).position(test)?,
        };
        Some((found, self.get(site, found)?))
    }

    #[inline(always)]
    pub fn get(&mut self, site: &Site, rank: usize) -> Option<&Queued> {
        while self.is_unsorted(rank) {
            self.extend_front();
        }
        let Some(places) = &mut self.places else { return self.front.get(rank) };
        if places.is_empty() {
            *places = order::with_preemptors_first(site, self.front.iter().map(|queued| &queued.entry));
        }
        self.front.get(*places.get(rank)?)
    }

    pub fn fill_front(&mut self, site: &Site) {
        self.get(site, FRONT / 2);
    }

    #[inline(never)]
    fn extend_front(&mut self) {
        let kept = self.back.len().saturating_sub(self.front_size.max(self.front.len()));
        self.back.select_nth_unstable_by_key(kept, |queued| Reverse(sort_key(queued)));
        self.back[kept..].sort_unstable_by_key(sort_key);
        self.front.extend(self.back.drain(kept..));
    }

    pub fn insert(&mut self, queued: Queued) {
        let entry = &queued.entry;
        self.in_partition[entry.partition] += 1;
        self.in_reservations += u32::from(entry.key.reservation.is_some());
        let new_kind = Kind { entries: 0, shortest: entry.backfill_limit, shape: entry.key.shape };
        let kind = self.kinds.entry(queued.fit).or_insert(new_kind);
        (kind.entries, kind.shortest) = (kind.entries + 1, kind.shortest.min(entry.backfill_limit));
        match self.front.partition_point(|other| sort_key(other) < entry.sort_key) {
            rank if self.is_unsorted(rank) => self.back.push(queued),
            rank => self.front.insert(rank, queued),
        }
        self.after_change();
    }

    /// Removes one entry of the job, and returns it.
    pub fn remove(&mut self, job: PendingId) -> Option<Queued> {
        let is_of_job = |queued: &Queued| queued.entry.record == job;
        let queued = match self.front.iter().position(is_of_job) {
            Some(rank) => self.front.remove(rank)?,
            None => self.back.swap_remove(self.back.iter().rposition(is_of_job)?),
        };
        self.in_partition[queued.entry.partition] -= 1;
        self.in_reservations -= u32::from(queued.entry.key.reservation.is_some());
        let kind = self.kinds.get_mut(&queued.fit)?;
        kind.entries -= 1;
        if kind.entries == 0 {
            self.kinds.remove(&queued.fit);
        }
        self.after_change();
        Some(queued)
    }

    pub fn reprioritise(&mut self, slurm: &mut Controller, gates: &Gates) {
        let old_last = self.front.back().map(sort_key);
        let entries = self.front.iter_mut().chain(&mut self.back).map(|queued| &mut queued.entry);
        slurm.priorities.renew(entries, &mut slurm.fair_share);
        // Any edge between front and back keeps the order. Few entries cross one that stays where it was.
        if let Some(edge) = old_last.filter(|_| gates.take_if(Shortcut::SortedFront, || !self.back.is_empty())) {
            let mut front = Vec::from(std::mem::take(&mut self.front));
            let fallen_behind: Vec<_> = front.extract_if(.., |queued| sort_key(queued) > edge).collect();
            for place in (0..self.back.len()).rev() {
                if sort_key(&self.back[place]) <= edge {
                    front.push(self.back.swap_remove(place));
                }
            }
            self.back.extend(fallen_behind);
            self.front = front.into();
        }
        self.front.make_contiguous().sort_by_key(sort_key);
        self.after_change();
    }

    fn after_change(&mut self) {
        self.places.iter_mut().for_each(Vec::clear);
        if self.front.len() > 2 * self.front_size {
            self.back.extend(self.front.drain(self.front_size..));
        }
    }
}
