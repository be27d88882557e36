//! **One word.** Most partitions lie within one word of a [`NodeSet`]. Code that is written for any [`NodeBits`] is also
//! compiled for that word alone, which then stays in a register.

use std::borrow::Cow;
use std::ops::Range;

use super::{Id, Members, NodeId, NodeSet};

/// A set of nodes, as some of the words of a [`NodeSet`].
pub trait NodeBits: Clone {
    /// The place of the first of [`Self::words`].
    fn first_word(&self) -> usize;
    fn words(&self) -> &[u64];
    fn words_mut(&mut self) -> &mut [u64];
    fn as_set(&self, node_count: usize) -> Cow<'_, NodeSet>;

    #[inline(always)]
    fn word(&self, place: usize) -> u64 {
        self.words().get(place.wrapping_sub(self.first_word())).copied().unwrap_or(0)
    }

    /// Replaces each word that has members, given its place.
    #[inline(always)]
    fn narrow(&mut self, mut keep: impl FnMut(usize, u64) -> u64) {
        let first = self.first_word();
        for (place, word) in self.words_mut().iter_mut().enumerate().filter(|(_, word)| **word != 0) {
            *word = keep(first + place, *word);
        }
    }

    #[inline(always)]
    fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        self.narrow(|place, bits| NodeWord { place, bits }.those(&mut keep));
    }

    #[inline(always)]
    fn members(&self) -> Members<'_> {
        Members::of(self.first_word(), self.words())
    }

    #[inline(always)]
    fn count(&self) -> u32 {
        self.words().iter().map(|word| word.count_ones()).sum()
    }

    #[inline(always)]
    fn has_at_least(&self, count: u32) -> bool {
        if count == 1 { self.words().iter().any(|&word| word != 0) } else { self.count() >= count }
    }

    /// Its member, if it has just one.
    #[inline(always)]
    fn sole_member(&self) -> Option<NodeId> {
        let mut members = self.members();
        members.next().filter(|_| members.next().is_none())
    }

    /// The indexes of each run of neighbouring members, in order.
    #[inline(always)]
    fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (words, offset, mut next) = (self.words(), self.first_word() * 64, 0);
        let first_from = move |from: usize, flip: u64| {
            let (mut place, mut bits) = (from / 64, (words.get(from / 64)? ^ flip) & (u64::MAX << (from % 64)));
            while bits == 0 {
                place += 1;
                bits = words.get(place)? ^ flip;
            }
            Some(place * 64 + bits.trailing_zeros() as usize)
        };
        std::iter::from_fn(move || {
            let start = first_from(next, 0)?;
            next = first_from(start, u64::MAX).unwrap_or(words.len() * 64);
            Some(offset + start..offset + next)
        })
    }
}

#[derive(Clone, Copy)]
pub struct NodeWord {
    pub place: usize,
    pub bits: u64,
}

impl NodeWord {
    /// `None` unless the members of `nodes` lie within one word.
    pub fn of(nodes: &NodeSet) -> Option<Self> {
        let mut used = nodes.words().iter().enumerate().filter(|(_, bits)| **bits != 0);
        used.next().filter(|_| used.next().is_none()).map(|(place, &bits)| Self { place, bits })
    }

    /// The bits of the members that pass the test.
    #[inline(always)]
    pub fn those(self, mut test: impl FnMut(NodeId) -> bool) -> u64 {
        self.members().fold(0, |passed, node| passed | u64::from(test(node)) << (node.index() % 64))
    }
}

impl NodeBits for NodeWord {
    fn first_word(&self) -> usize {
        self.place
    }

    fn words(&self) -> &[u64] {
        std::slice::from_ref(&self.bits)
    }

    fn words_mut(&mut self) -> &mut [u64] {
        std::slice::from_mut(&mut self.bits)
    }

    #[inline(always)]
    fn as_set(&self, node_count: usize) -> Cow<'_, NodeSet> {
        let mut set = NodeSet::none(node_count);
        set.words_mut()[self.place] = self.bits;
        Cow::Owned(set)
    }

    #[inline(always)]
    fn word(&self, place: usize) -> u64 {
        std::hint::select_unpredictable(place == self.place, self.bits, 0)
    }
}
