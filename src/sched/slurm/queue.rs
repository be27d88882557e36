//! Runnable jobs in the order in which both schedulers take them.

use std::collections::VecDeque;
use std::ops::Range;

use super::piles::Piles;
use super::priority::Ageing;
use super::record::{RecordId, Terms};
use super::resort::resort;
use super::shapes::ShapeId;
use crate::model::{AssociationId, Id, IdVec, JobId, PartitionId, PreemptBy, QosId, Seconds, SimTime, Site};

/// About how many entries of a long queue are kept in order.
const FRONT: usize = 1024;

/// An entry's standing and arrival. Lower goes first, and no two are equal.
pub type Key = (u64, (SimTime, JobId, u16));

/// One job in one partition.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Lower goes first: a reservation, then a higher tier, then a higher priority.
    standing: u64,
    /// Then an earlier submission, a lower job id, and the order of the job's own list.
    arrival: (SimTime, JobId, u16),
    pub record: RecordId,
    pub partition: PartitionId,
    pub qos: QosId,
    pub terms: Terms,
    /// Its job is no array task and has no other entry, so nothing else in a pass can start or throttle it.
    pub is_lone: bool,
    /// It is lone, and no limit or threshold can keep backfill from looking for its nodes.
    pub is_always_tried: bool,
    /// The limit that backfill plans with: `--time-min` if there is one.
    pub backfill_limit: Seconds,
    /// The inputs of priority, kept here so that a tick need not visit the records.
    pub association: Option<AssociationId>,
    pub accrues_from: SimTime,
    pub steady_priority: f64,
}

impl Entry {
    pub fn first_job(&self) -> JobId {
        self.arrival.1
    }

    pub fn priority(&self) -> u32 {
        !(self.standing as u32)
    }

    pub fn with_priority(mut self, priority: u32) -> Self {
        self.set_priority(priority);
        self
    }

    pub fn set_priority(&mut self, priority: u32) {
        self.standing = u64::from(self.class()) << 32 | u64::from(!priority);
    }

    /// What goes before priority.
    pub fn class(&self) -> u32 {
        (self.standing >> 32) as u32
    }

    #[inline(always)]
    pub fn key(&self) -> Key {
        (self.standing, self.arrival)
    }

    /// At priority 0 until [`Self::with_priority`].
    pub fn new(site: &Site, id: RecordId, record: &super::Record, choice: usize, steady_priority: f64) -> Self {
        let super::record::Choice { terms, partition, .. } = record.choices[choice];
        let tier = site.partitions[partition].priority_tier;
        let no_reserve = site.accounts.qos[record.qos].flags.no_reserve && site.policy.preemption.by.is_some();
        let shortest = if no_reserve { Some(Seconds::MINUTE) } else { record.time_min };
        Self {
            backfill_limit: shortest.map_or(terms.planned_limit(), |shortest| shortest.min(terms.planned_limit())),
            standing: u64::from(terms.reservation.is_none()) << 48 | u64::from(!tier) << 32 | u64::from(u32::MAX),
            arrival: (record.submit, record.job, choice as u16),
            record: id,
            is_lone: record.array.is_none() && record.choices.len() == 1,
            is_always_tried: false,
            partition,
            qos: record.qos,
            terms,
            association: record.association,
            accrues_from: record.accrues_from.unwrap_or(SimTime::NEVER),
            steady_priority,
        }
    }
}

/// **Sorted front.** Passes seldom go deep, so only the best entries are kept in order. The rest, which all rank
/// behind them, are sorted when a pass reaches them.
pub struct Queue {
    front: VecDeque<Entry>,
    back: Piles,
    front_size: usize,
    /// How many entries each shape has, and the shapes that have any.
    of_shape: Vec<u32>,
    shapes: Vec<ShapeId>,
    in_partition: IdVec<PartitionId, u32>,
    with_reservation: usize,
    lone: usize,
    /// Under `preempt/qos`, the QOS that each may preempt.
    preempts: Option<IdVec<QosId, Vec<QosId>>>,
    needs_promotion: bool,
}

impl Queue {
    pub fn new(site: &Site, reference: bool) -> Self {
        let by_qos = site.policy.preemption.by == Some(PreemptBy::Qos);
        Self {
            front: VecDeque::new(),
            back: Piles::default(),
            front_size: if reference || by_qos { usize::MAX / 2 } else { FRONT },
            of_shape: Vec::new(),
            shapes: Vec::new(),
            in_partition: site.partitions.map(|_| 0),
            with_reservation: 0,
            lone: 0,
            preempts: by_qos.then(|| site.accounts.qos.map(|qos| qos.preempts.clone())),
            needs_promotion: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn has_reserved_jobs(&self) -> bool {
        self.with_reservation > 0
    }

    pub fn are_all_lone(&self) -> bool {
        self.lone == self.len()
    }

    pub fn len(&self) -> usize {
        self.front.len() + self.back.len()
    }

    /// How many entries each partition has.
    pub fn in_partitions(&self) -> impl Iterator<Item = (PartitionId, u32)> {
        self.in_partition.entries().map(|(partition, &entries)| (partition, entries))
    }

    /// How many entries in a row, from `rank`, pass the test, as far as they are in order.
    pub fn count_from(&self, rank: usize, test: impl Fn(&Entry) -> bool) -> usize {
        let from = if self.needs_promotion { self.front.len() } else { rank.min(self.front.len()) };
        self.front.range(from..).take_while(|entry| test(entry)).count()
    }

    /// How many entries in a row, from `rank`, are lone jobs with the terms of this lone one.
    pub fn count_like(&self, entry: &Entry, rank: usize) -> usize {
        if entry.is_lone { self.count_from(rank, |next| next.is_lone && next.terms == entry.terms) } else { 0 }
    }

    /// In no particular order. Call [`Self::settle`] first if their priorities matter.
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.front.iter().chain(self.back.iter())
    }

    pub fn settle(&mut self) {
        self.back.settle();
    }

    /// Refills [`Self::front`] from the back, if it has run low.
    pub fn fill_front(&mut self) {
        self.get(FRONT / 2);
    }

    /// So many of the first entries, which must be within [`Self::sorted_len`].
    pub fn front(&self, count: usize) -> impl Iterator<Item = &Entry> {
        self.front.range(..count)
    }

    /// The first entry of the sorted front among `ranks` that passes the test, with its rank.
    #[inline]
    pub fn find(&self, ranks: Range<usize>, test: impl Fn(&Entry) -> bool) -> Option<(usize, Entry)> {
        let end = ranks.end.min(self.front.len());
        let rank = ranks.start + self.front.range(ranks.start.min(end)..end).position(test)?;
        Some((rank, self.front[rank]))
    }

    /// How many entries are in order.
    pub fn sorted_len(&self) -> usize {
        self.front.len()
    }

    /// The shapes that some entry has, in no particular order.
    pub fn shapes(&self) -> impl Iterator<Item = ShapeId> {
        self.shapes.iter().copied()
    }

    pub fn shortest_at_back(&self) -> impl Iterator<Item = (ShapeId, Seconds)> {
        self.back.shortest()
    }

    #[inline(always)]
    pub fn get(&mut self, rank: usize) -> Option<Entry> {
        if self.needs_promotion || rank >= self.front.len() {
            self.sort_up_to(rank);
        }
        self.front.get(rank).copied()
    }

    #[inline(never)]
    fn sort_up_to(&mut self, rank: usize) {
        if self.needs_promotion {
            self.promote_preemptors();
        }
        while rank >= self.front.len() && !self.back.is_empty() {
            let last = self.back.key_at(self.front_size.max(self.front.len()) / 2);
            let mut next = self.back.take_up_to(last);
            next.sort_unstable_by_key(Entry::key);
            self.front.extend(next);
        }
    }

    pub fn insert(&mut self, entry: Entry) {
        self.in_partition[entry.partition] += 1;
        self.lone += usize::from(entry.is_lone);
        self.with_reservation += usize::from(entry.terms.reservation.is_some());
        let shape = entry.terms.shape;
        self.of_shape.resize(self.of_shape.len().max(shape.index() + 1), 0);
        self.shapes.extend((self.of_shape[shape.index()] == 0).then_some(shape));
        self.of_shape[shape.index()] += 1;
        if self.preempts.is_some() {
            self.front.push_back(entry);
            self.needs_promotion = true;
            return;
        }
        let rank = self.front.partition_point(|other| other.key() < entry.key());
        if rank == self.front.len() && !self.back.is_empty() {
            self.back.push(entry);
        } else {
            self.front.insert(rank, entry);
            self.trim_front();
        }
    }

    fn trim_front(&mut self) {
        if self.front.len() > 2 * self.front_size {
            self.keep_in_front(self.front_size);
        }
    }

    fn keep_in_front(&mut self, count: usize) {
        self.front.drain(count..).for_each(|entry| self.back.push(entry));
    }

    /// Removes one entry of the record, and returns it.
    pub fn remove(&mut self, record: RecordId) -> Option<Entry> {
        let entry = match self.front.iter().position(|entry| entry.record == record) {
            Some(rank) => self.front.remove(rank)?,
            None => self.back.remove(record)?,
        };
        self.in_partition[entry.partition] -= 1;
        self.lone -= usize::from(entry.is_lone);
        self.with_reservation -= usize::from(entry.terms.reservation.is_some());
        self.of_shape[entry.terms.shape.index()] -= 1;
        if self.of_shape[entry.terms.shape.index()] == 0 {
            self.shapes.retain(|&shape| shape != entry.terms.shape);
        }
        self.needs_promotion = self.preempts.is_some();
        Some(entry)
    }

    /// Tells whether the order may have changed.
    #[inline]
    pub fn reprioritise(&mut self, ageing: Ageing, mut share_of: impl FnMut(Option<AssociationId>) -> f64) -> bool {
        let (old_last, front) = (self.front.back().map(Entry::key), self.front.make_contiguous());
        for of_one_user in front.chunk_by_mut(|a, b| a.association == b.association) {
            let share = share_of(of_one_user[0].association);
            of_one_user.iter_mut().for_each(|entry| ageing.renew(entry, share));
        }
        let is_in_order = !resort(front, |entry, other| entry.key() < other.key());
        self.needs_promotion = self.preempts.is_some();
        if self.back.is_empty() {
            return !is_in_order;
        }
        self.back.reprioritise(ageing, share_of);
        if let Some((old_last, new_last)) = old_last.zip(self.front.back().map(Entry::key)) {
            self.divide_at(old_last.min(new_last));
        }
        true
    }

    /// Any edge between front and back keeps the order. Few entries cross one that stays about where it was.
    fn divide_at(&mut self, mut edge: Key) {
        // Of those that have overtaken it, only a front's worth are brought forward.
        if self.back.count_up_to(edge) > self.front_size {
            edge = self.back.key_at(self.front_size);
        }
        let mut overtakers = self.back.take_up_to(edge);
        self.keep_in_front(self.front.partition_point(|entry| entry.key() <= edge));
        if !overtakers.is_empty() {
            // Sorted first, so that the second sort only merges two runs.
            overtakers.sort_unstable_by_key(Entry::key);
            self.front.extend(overtakers);
            self.front.make_contiguous().sort_by_key(Entry::key);
        }
        self.trim_front();
    }

    /// An entry goes ahead of the first that it could preempt, whatever their priorities.
    fn promote_preemptors(&mut self) {
        self.needs_promotion = false;
        let Some(preempts) = &self.preempts else { return };
        self.front.make_contiguous().sort_by_key(Entry::key);
        let mut first_of = vec![usize::MAX; preempts.len()];
        for entry in std::mem::take(&mut self.front) {
            let rank =
                preempts[entry.qos].iter().map(|victim| first_of[victim.index()]).fold(self.front.len(), usize::min);
            self.front.insert(rank, entry);
            first_of.iter_mut().filter(|first| (rank..usize::MAX).contains(*first)).for_each(|first| *first += 1);
            first_of[entry.qos.index()] = first_of[entry.qos.index()].min(rank);
        }
    }
}
