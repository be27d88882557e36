//! The pending workloads of one ClusterQueue.
//!
//! Kueue parks a head that does not fit together with all workloads like it (SchedulingEquivalenceHashing, on by
//! default from v0.18), so only the first of each kind is ever looked at.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::base::{JobId, SimTime, define_id};
use crate::model::QueueRules;

/// The least goes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    pub priority: Reverse<i32>,
    pub queued_at: SimTime,
    pub job: JobId,
}

/// The first workload of a kind.
#[derive(Clone, Copy)]
pub(super) struct Front {
    pub turn: Turn,
    pub kind: KindId,
    is_parked: bool,
}

#[derive(Default)]
pub(super) struct Line {
    is_strict: bool,
    orders_by_usage: bool,
    /// In order.
    fronts: Vec<Front>,
    /// All fronts before this one are parked.
    first_open: usize,
    turns: FxHashMap<KindId, BTreeSet<Turn>>,
    /// It stays at the head while its victims leave.
    pinned: Option<Front>,
}

impl Line {
    pub fn new(rules: &QueueRules) -> Self {
        Self { is_strict: rules.is_strict, orders_by_usage: rules.orders_by_usage, ..Self::default() }
    }

    pub fn fronts(&self) -> &[Front] {
        &self.fronts
    }

    pub fn pinned(&self) -> Option<JobId> {
        self.pinned.map(|front| front.turn.job)
    }

    pub fn head(&self) -> Option<Front> {
        let pinned = self.pinned.filter(|_| !self.is_strict);
        pinned.or(self.fronts.get(self.first_open).copied())
    }

    /// Under admission fair sharing, the least `usage` of a kind's LocalQueue comes before all else.
    pub fn head_by(&self, usage: impl Fn(KindId) -> u64) -> Option<Front> {
        if !self.orders_by_usage {
            return self.head();
        }
        let is_behind = |front: &Front| self.is_strict || self.pinned() != Some(front.turn.job);
        self.in_reach().min_by_key(|front| (usage(front.kind), is_behind(front), front.turn)).copied()
    }

    /// Whether time alone can bring another to its head.
    pub fn may_change_head(&self) -> bool {
        self.is_strict && self.orders_by_usage && self.fronts.len() > 1
    }

    /// Those that can come to the head before anything is admitted.
    pub fn in_reach(&self) -> impl Iterator<Item = &Front> {
        let open = self.fronts[self.first_open..].iter().filter(|front| !front.is_parked);
        self.pinned.iter().chain(open.take(if self.is_strict && !self.orders_by_usage { 1 } else { usize::MAX }))
    }

    pub fn push(&mut self, kind: KindId, turn: Turn) {
        self.edit(kind, |turns| turns.insert(turn));
    }

    pub fn remove(&mut self, kind: KindId, turn: Turn) {
        self.pinned.take_if(|pinned| pinned.turn == turn);
        self.edit(kind, |turns| turns.remove(&turn));
    }

    fn edit(&mut self, kind: KindId, change: impl FnOnce(&mut BTreeSet<Turn>) -> bool) {
        let turns = self.turns.entry(kind).or_default();
        let before = turns.first().copied();
        change(turns);
        let after = turns.first().copied();
        if before == after {
            return;
        }
        let old = before.map(|turn| self.place_of(turn));
        let is_parked = old.is_some_and(|place| self.fronts.remove(place).is_parked);
        let new = after.map(|turn| (self.place_of(turn), Front { turn, kind, is_parked }));
        new.inspect(|&(place, front)| self.fronts.insert(place, front));
        self.find_first_open(old.into_iter().chain(new.map(|(place, _)| place)).fold(self.first_open, usize::min));
    }

    fn place_of(&self, turn: Turn) -> usize {
        self.fronts.partition_point(|front| front.turn < turn)
    }

    fn find_first_open(&mut self, from: usize) {
        self.first_open = from + self.fronts[from..].iter().take_while(|front| front.is_parked).count();
    }

    pub fn pin(&mut self, head: Front) {
        self.pinned = Some(head);
    }

    /// Tells whether that brings another to the head, which under StrictFIFO it never does.
    pub fn park(&mut self, kind: KindId) -> bool {
        self.pinned.take_if(|pinned| pinned.kind == kind || self.is_strict);
        if !self.is_strict {
            let of_kind = self.fronts[self.first_open..].iter_mut().find(|front| front.kind == kind);
            of_kind.into_iter().for_each(|front| front.is_parked = true);
            self.find_first_open(self.first_open);
        }
        !self.is_strict
    }

    pub fn park_all(&mut self) {
        self.pinned = None;
        if !self.is_strict {
            self.fronts[self.first_open..].iter_mut().for_each(|front| front.is_parked = true);
            self.first_open = self.fronts.len();
        }
    }

    pub fn unpark_all(&mut self) {
        self.fronts.iter_mut().for_each(|front| front.is_parked = false);
        self.first_open = 0;
    }
}

define_id!(KindId);
