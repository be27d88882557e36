//! **Piles.** The back of a long queue lies in piles of one association, QOS and tier. No entry of a pile can beat one
//! with the pile's greatest age and greatest steady part. So a tick works out only that bound, and a pile's entries get
//! their priorities when it comes near the front.

use rustc_hash::FxHashMap;

use super::priority::Ageing;
use super::queue::{Entry, Key};
use super::record::RecordId;
use super::shapes::ShapeId;
use crate::model::{AssociationId, QosId, Seconds, SimTime};

struct Pile {
    entries: Vec<Entry>,
    /// So many of the first have yet to get the last tick's priority, of which this is the fair-share term.
    stale: usize,
    share: f64,
    /// No entry accrues from earlier, has a greater steady part, or stands lower.
    oldest: SimTime,
    steadiest: f64,
    best: u64,
}

impl Pile {
    const EMPTY: Self =
        Self { entries: Vec::new(), stale: 0, share: 0.0, oldest: SimTime::NEVER, steadiest: f64::MIN, best: u64::MAX };

    #[inline]
    fn allow_for(&mut self, entry: &Entry) {
        (self.oldest, self.steadiest) =
            (self.oldest.min(entry.accrues_from), self.steadiest.max(entry.steady_priority));
        self.best = self.best.min(entry.key().0);
    }

    fn settle(&mut self, ageing: Ageing) {
        self.entries[..std::mem::take(&mut self.stale)].iter_mut().for_each(|entry| ageing.renew(entry, self.share));
    }

    /// Leaves its bounds tight.
    fn give_up_to(&mut self, last: Key, taken: &mut Vec<Entry>) {
        let mut entries = std::mem::replace(self, Self::EMPTY).entries;
        for place in (0..entries.len()).rev() {
            if entries[place].key() <= last {
                taken.push(entries.swap_remove(place));
            } else {
                self.allow_for(&entries[place]);
            }
        }
        self.entries = entries;
    }
}

#[derive(Default)]
pub struct Piles {
    piles: Vec<Pile>,
    place_of: FxHashMap<(Option<AssociationId>, QosId, u32), usize>,
    len: usize,
    ageing: Ageing,
    /// For each shape here, a time limit that no entry is below.
    shortest: FxHashMap<ShapeId, Seconds>,
}

impl Piles {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Their priorities are those of the last tick only after [`Self::settle`].
    pub fn iter(&self) -> impl Iterator<Item = &Entry> {
        self.piles.iter().flat_map(|pile| &pile.entries)
    }

    pub fn settle(&mut self) {
        self.piles.iter_mut().for_each(|pile| pile.settle(self.ageing));
    }

    pub fn shortest(&self) -> impl Iterator<Item = (ShapeId, Seconds)> {
        self.shortest.iter().map(|(&shape, &limit)| (shape, limit))
    }

    pub fn push(&mut self, entry: Entry) {
        let shortest = self.shortest.entry(entry.terms.shape).or_insert(Seconds::UNLIMITED);
        *shortest = entry.backfill_limit.min(*shortest);
        let place = *self.place_of.entry((entry.association, entry.qos, entry.class())).or_insert_with(|| {
            self.piles.push(Pile::EMPTY);
            self.piles.len() - 1
        });
        self.piles[place].allow_for(&entry);
        self.piles[place].entries.push(entry);
        self.len += 1;
    }

    pub fn remove(&mut self, record: RecordId) -> Option<Entry> {
        let entry = self.piles.iter_mut().find_map(|pile| {
            let place = pile.entries.iter().rposition(|entry| entry.record == record)?;
            pile.settle(self.ageing);
            Some(pile.entries.swap_remove(place))
        })?;
        self.note_gone(1);
        Some(entry)
    }

    fn note_gone(&mut self, entries: usize) {
        self.len -= entries;
        if self.len == 0 {
            *self = Self::default();
        }
    }

    pub fn reprioritise(&mut self, ageing: Ageing, mut share_of: impl FnMut(Option<AssociationId>) -> f64) {
        self.ageing = ageing;
        for pile in &mut self.piles {
            let Some(&any) = pile.entries.first() else { continue };
            (pile.stale, pile.share) = (pile.entries.len(), share_of(any.association));
            let bound = any.with_priority(ageing.priority(pile.oldest, pile.share, pile.steadiest)).key().0;
            if ageing.only_increases {
                pile.settle(ageing);
                pile.best = pile.best.min(bound);
            } else {
                pile.best = bound;
            }
        }
    }

    pub fn count_up_to(&mut self, last: Key) -> usize {
        let near = self.piles.iter_mut().filter(|pile| pile.best <= last.0);
        near.map(|pile| {
            pile.settle(self.ageing);
            pile.entries.iter().filter(|entry| entry.key() <= last).count()
        })
        .sum()
    }

    /// In no particular order.
    pub fn take_up_to(&mut self, last: Key) -> Vec<Entry> {
        let mut taken = Vec::new();
        for pile in self.piles.iter_mut().filter(|pile| pile.best <= last.0) {
            pile.settle(self.ageing);
            pile.give_up_to(last, &mut taken);
        }
        self.note_gone(taken.len());
        taken
    }

    /// The key of the entry with `count - 1` ahead of it, or of the last. There must be one.
    pub fn key_at(&mut self, count: usize) -> Key {
        let mut by_best: Vec<_> = self.piles.iter_mut().collect();
        by_best.sort_unstable_by_key(|pile| pile.best);
        let (count, mut keys, mut last) = (count.min(self.len), Vec::new(), None::<Key>);
        for pile in by_best {
            if last.is_some_and(|last| last.0 < pile.best) {
                break;
            }
            pile.settle(self.ageing);
            keys.extend(pile.entries.iter().map(Entry::key).filter(|&key| last.is_none_or(|last| key < last)));
            if keys.len() >= if last.is_some() { 2 * count } else { count } {
                last = Some(*keys.select_nth_unstable(count - 1).1);
                keys.truncate(count);
            }
        }
        *keys.select_nth_unstable(count - 1).1
    }
}
