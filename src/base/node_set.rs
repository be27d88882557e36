//! Sets of nodes, and of one node's devices, as bits.

use std::ops::Range;

use super::ids::{Id, NodeId};

const FEW: usize = 2;

/// Every set that meets another must have been made for the same number of nodes.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct NodeSet(Words);

/// A small cluster's sets need no allocation, and their operations no loop.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Words {
    Few([u64; FEW]),
    Many(Box<[u64]>),
}

type Pairs<'a> = std::iter::Zip<std::slice::Iter<'a, u64>, std::slice::Iter<'a, u64>>;

impl Default for NodeSet {
    fn default() -> Self {
        Self::none(0)
    }
}

impl Clone for NodeSet {
    #[inline(always)]
    fn clone(&self) -> Self {
        if let Words::Few(words) = self.0 { Self(Words::Few(words)) } else { self.clone_many() }
    }

    #[inline(always)]
    fn clone_from(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Words::Few(ours), Words::Few(theirs)) => *ours = *theirs,
            _ => self.clone_from_many(other),
        }
    }
}

impl NodeSet {
    #[inline(never)]
    fn clone_many(&self) -> Self {
        Self(self.0.clone())
    }

    #[inline(never)]
    fn clone_from_many(&mut self, other: &Self) {
        match (&mut self.0, &other.0) {
            (Words::Many(ours), Words::Many(theirs)) => ours.clone_from(theirs),
            _ => *self = other.clone(),
        }
    }

    #[inline]
    pub fn none(node_count: usize) -> Self {
        let words = node_count.div_ceil(64);
        Self(if words <= FEW { Words::Few([0; FEW]) } else { Words::Many(vec![0; words].into()) })
    }

    #[inline(always)]
    fn combine(&mut self, other: &Self, rule: impl Fn(u64, u64) -> u64) {
        match (&mut self.0, &other.0) {
            (Words::Few(ours), Words::Few(theirs)) => {
                *ours = std::array::from_fn(|word| rule(ours[word], theirs[word]))
            }
            _ => self.words_mut().iter_mut().zip(other.words()).for_each(|(ours, theirs)| *ours = rule(*ours, *theirs)),
        }
    }

    /// Compiled apart for a small cluster, where `look` then needs no loop.
    #[inline(always)]
    fn beside<T>(&self, other: &Self, look: impl Fn(Pairs) -> T) -> T {
        match (&self.0, &other.0) {
            (Words::Few(ours), Words::Few(theirs)) => look(ours.iter().zip(theirs.iter())),
            _ => look(self.words().iter().zip(other.words().iter())),
        }
    }

    #[inline]
    pub fn of(node_count: usize, nodes: impl IntoIterator<Item = NodeId>) -> Self {
        let mut set = Self::none(node_count);
        nodes.into_iter().for_each(|node| set.insert(node));
        set
    }

    #[inline]
    pub fn insert(&mut self, node: NodeId) {
        self.words_mut()[node.index() / 64] |= 1 << (node.index() % 64);
    }

    #[inline]
    pub fn remove(&mut self, node: NodeId) {
        self.words_mut()[node.index() / 64] &= !(1 << (node.index() % 64));
    }

    #[inline]
    pub fn set(&mut self, node: NodeId, member: bool) {
        let (word, bit) = (&mut self.words_mut()[node.index() / 64], node.index() % 64);
        *word = *word & !(1 << bit) | u64::from(member) << bit;
    }

    pub fn clear(&mut self) {
        match &mut self.0 {
            Words::Few(words) => *words = [0; FEW],
            Words::Many(words) => words.fill(0),
        }
    }

    #[inline]
    pub fn contains(&self, node: NodeId) -> bool {
        self.words()[node.index() / 64] >> (node.index() % 64) & 1 == 1
    }

    #[inline]
    pub fn len(&self) -> u32 {
        self.beside(self, |pairs| pairs.map(|(word, _)| word.count_ones()).sum())
    }

    /// Quicker than counting them all.
    #[inline(always)]
    pub fn has_at_least(&self, count: u32) -> bool {
        self.shares_at_least(self, count)
    }

    pub fn add_all(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours | theirs);
    }

    #[inline]
    pub fn keep_only(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours & theirs);
    }

    #[inline]
    pub fn remove_all(&mut self, other: &Self) {
        self.combine(other, |ours, theirs| ours & !theirs);
    }

    #[inline(always)]
    pub fn shared_with(&self, other: &Self) -> Self {
        let mut shared = self.clone();
        shared.keep_only(other);
        shared
    }

    #[inline(always)]
    pub fn shares_at_least(&self, other: &Self, count: u32) -> bool {
        if count == 1 { self.meets(other) } else { self.count_shared(other) >= count }
    }

    fn count_shared(&self, other: &Self) -> u32 {
        self.beside(other, |pairs| pairs.map(|(ours, theirs)| (ours & theirs).count_ones()).sum())
    }

    #[inline(always)]
    pub fn meets(&self, other: &Self) -> bool {
        self.beside(other, |mut pairs| pairs.any(|(ours, theirs)| ours & theirs != 0))
    }

    #[inline(always)]
    pub fn is_within(&self, other: &Self) -> bool {
        self.beside(other, |mut pairs| pairs.all(|(ours, theirs)| ours & !theirs == 0))
    }

    /// In node order.
    #[inline]
    pub fn iter(&self) -> Members<'_> {
        let (&bits, later_words) = self.words().split_first().unwrap_or((&0, &[]));
        Members { later_words, place: 0, bits }
    }

    /// Replaces each word that has members, given its place.
    #[inline(always)]
    pub fn narrow(&mut self, mut keep: impl FnMut(usize, u64) -> u64) {
        for (place, word) in self.words_mut().iter_mut().enumerate().filter(|(_, word)| **word != 0) {
            *word = keep(place, *word);
        }
    }

    pub fn retain(&mut self, mut keep: impl FnMut(NodeId) -> bool) {
        self.narrow(|place, bits| Members::of_word(place, bits).bits_where(&mut keep));
    }

    /// The indexes of each run of neighbouring members, in order.
    pub fn runs(&self) -> impl Iterator<Item = Range<usize>> {
        let (words, mut next) = (self.words(), 0);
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
            Some(start..next)
        })
    }

    /// The run of neighbouring members that has this one.
    pub fn run_around(&self, node: NodeId) -> Self {
        let run = self.runs().find(|run| run.contains(&node.index())).unwrap_or_default();
        let mut members = self.clone();
        members.clear();
        run.for_each(|index| members.insert(NodeId::at(index)));
        members
    }

    /// Node `64 * i + j` is bit `j` of word `i`.
    #[inline]
    pub fn words(&self) -> &[u64] {
        match &self.0 {
            Words::Few(words) => words,
            Words::Many(words) => words,
        }
    }

    #[inline]
    pub fn words_mut(&mut self) -> &mut [u64] {
        match &mut self.0 {
            Words::Few(words) => words,
            Words::Many(words) => words,
        }
    }
}

#[derive(Clone)]
pub struct Members<'a> {
    later_words: &'a [u64],
    place: usize,
    bits: u64,
}

impl Members<'_> {
    pub fn of_word(place: usize, bits: u64) -> Self {
        Self { later_words: &[], place, bits }
    }

    /// For the members of one word, the bits of those that pass the test.
    #[inline(always)]
    pub fn bits_where(self, mut test: impl FnMut(NodeId) -> bool) -> u64 {
        self.fold(0, |passed, node| passed | u64::from(test(node)) << (node.index() % 64))
    }
}

impl Iterator for Members<'_> {
    type Item = NodeId;

    #[inline]
    fn next(&mut self) -> Option<NodeId> {
        while self.bits == 0 {
            self.bits = *self.later_words.split_off_first()?;
            self.place += 1;
        }
        let bit = self.bits.trailing_zeros() as usize;
        self.bits &= self.bits - 1;
        Some(NodeId::at(self.place * 64 + bit))
    }
}

/// Devices of one node, by Slurm's index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct DeviceSet(u128);

impl DeviceSet {
    pub const CAPACITY: usize = 128;
    pub const NONE: Self = Self(0);

    pub fn single(index: usize) -> Self {
        Self(1 << index)
    }

    pub fn len(self) -> u32 {
        self.0.count_ones()
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn contains(self, index: usize) -> bool {
        self.0 >> index & 1 == 1
    }

    pub fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn shared_with(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }

    pub fn lowest(self, count: u32) -> Self {
        self.iter().take(count as usize).collect()
    }

    /// Lowest index first.
    pub fn iter(self) -> impl Iterator<Item = usize> + Clone {
        let mut bits = self.0;
        std::iter::from_fn(move || {
            let index = (bits != 0).then(|| bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(index)
        })
    }
}

impl FromIterator<usize> for DeviceSet {
    fn from_iter<Indexes: IntoIterator<Item = usize>>(indexes: Indexes) -> Self {
        indexes.into_iter().map(Self::single).fold(Self::NONE, Self::with)
    }
}
