//! Quota arithmetic over the tree of cohorts: what is kept back, lent, borrowed and available.

use smallvec::SmallVec;

use crate::base::{Id, IdVec};
use crate::model::{Amount, HolderId, Kueue, PairId};

pub(super) type Claim = (PairId, Amount);

/// One holder's figures for one pair.
#[derive(Clone, Copy, Default)]
struct Cell {
    /// Its own, and what its children lend.
    quota: Amount,
    /// Never lent.
    kept: Amount,
    /// For a cohort, what its children use beyond what they keep.
    used: Amount,
    /// The most that it could ever hold.
    potential: Amount,
    borrowing_limit: Option<Amount>,
}

impl Cell {
    fn kept_unused(&self) -> Amount {
        (self.kept - self.used).max(0)
    }

    fn used_of_parent(&self) -> Amount {
        (self.used - self.kept).max(0)
    }
}

/// A dominant resource share. A borrower without weight ranks above all others.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(super) struct Share {
    is_weightless: bool,
    per_weight: f64,
}

impl Share {
    pub fn is_zero(self) -> bool {
        self.per_weight == 0.0
    }
}

pub(super) struct Quotas<'a> {
    objects: &'a Kueue,
    parents: IdVec<HolderId, Option<HolderId>>,
    /// Zero for a queue, and one more than its tallest child for a cohort.
    heights: IdVec<HolderId, u32>,
    cells: Vec<Cell>,
    /// For each holder and resource, all that its parent could lend.
    lendable: IdVec<HolderId, Vec<Amount>>,
    /// Each is forgotten when its holder's usage changes.
    shares: IdVec<HolderId, std::cell::Cell<Option<Share>>>,
}

impl<'a> Quotas<'a> {
    pub fn new(objects: &'a Kueue) -> Self {
        let holders = &objects.holders;
        let mut all = Self {
            objects,
            parents: holders.map(|holder| holder.parent),
            heights: holders.map(|_| 0),
            cells: vec![Cell::default(); holders.len() * objects.pairs.len()],
            shares: holders.map(|_| None.into()),
            lendable: holders.map(|_| vec![0; objects.resources.len()]),
        };
        for (id, holder) in holders.entries().rev() {
            for quota in &holder.quotas {
                let cell = all.cell_mut(id, quota.pair);
                cell.quota += quota.nominal;
                cell.kept = quota.lending_limit.map_or(0, |limit| (cell.quota - limit).max(0));
                cell.borrowing_limit = quota.borrowing_limit;
            }
            let Some(parent) = holder.parent else { continue };
            all.heights[parent] = all.heights[parent].max(all.heights[id] + 1);
            for pair in objects.pairs.ids() {
                all.cell_mut(parent, pair).quota += all.cell(id, pair).quota - all.cell(id, pair).kept;
            }
        }
        for (id, pair) in holders.ids().flat_map(|id| objects.pairs.ids().map(move |pair| (id, pair))) {
            let above = all.parents[id].map(|parent| all.potential(parent, pair));
            all.lendable[id][objects.pairs[pair].resource.index()] += above.unwrap_or(0);
            let cell = all.cell_mut(id, pair);
            let most = cell.borrowing_limit.map_or(Amount::MAX, |limit| cell.quota + limit);
            cell.potential = above.map_or(cell.quota, |above| most.min(cell.kept + above));
        }
        all
    }

    fn cell(&self, holder: HolderId, pair: PairId) -> &Cell {
        &self.cells[holder.index() * self.objects.pairs.len() + pair.index()]
    }

    fn cell_mut(&mut self, holder: HolderId, pair: PairId) -> &mut Cell {
        &mut self.cells[holder.index() * self.objects.pairs.len() + pair.index()]
    }

    pub fn nominal(&self, queue: HolderId, pair: PairId) -> Amount {
        self.cell(queue, pair).quota
    }

    pub fn potential(&self, holder: HolderId, pair: PairId) -> Amount {
        self.cell(holder, pair).potential
    }

    /// Negative if it is borrowing.
    pub fn unused(&self, holder: HolderId, pair: PairId) -> Amount {
        self.cell(holder, pair).quota - self.cell(holder, pair).used
    }

    pub fn available(&self, holder: HolderId, pair: PairId) -> Amount {
        let cell = self.cell(holder, pair);
        let Some(parent) = self.parents[holder] else { return cell.quota - cell.used };
        let allowed = |limit| cell.quota - cell.kept - cell.used_of_parent() + limit;
        cell.kept_unused() + self.available(parent, pair).min(cell.borrowing_limit.map_or(Amount::MAX, allowed))
    }

    pub fn fits(&self, queue: HolderId, claims: &[Claim]) -> bool {
        claims.iter().all(|&(pair, amount)| amount <= self.available(queue, pair))
    }

    pub fn fits_nominal(&self, queue: HolderId, claims: &[Claim]) -> bool {
        claims.iter().all(|&(pair, amount)| amount <= self.unused(queue, pair))
    }

    pub fn borrows_any(&self, holder: HolderId, pairs: &[PairId]) -> bool {
        pairs.iter().any(|&pair| self.unused(holder, pair) < 0)
    }

    pub fn take(&mut self, queue: HolderId, claims: &[Claim]) {
        claims.iter().for_each(|&(pair, amount)| self.change(queue, pair, amount));
    }

    pub fn give_back(&mut self, queue: HolderId, claims: &[Claim]) {
        claims.iter().for_each(|&(pair, amount)| self.change(queue, pair, -amount));
    }

    fn change(&mut self, queue: HolderId, pair: PairId, mut by: Amount) {
        let mut next = Some(queue);
        while let Some(holder) = next.filter(|_| by != 0) {
            let cell = self.cell_mut(holder, pair);
            let before = cell.used_of_parent();
            cell.used += by;
            (by, next) = (cell.used_of_parent() - before, self.parents[holder]);
            self.shares[holder].set(None);
        }
    }

    /// From the queue to its root, each holder with how much of the claim would reach it.
    fn spill(&self, queue: HolderId, (pair, amount): Claim) -> impl Iterator<Item = (HolderId, Amount)> {
        let step = move |&(holder, left): &(HolderId, Amount)| {
            Some((self.parents[holder]?, (left - self.cell(holder, pair).kept_unused()).max(0)))
        };
        std::iter::successors(Some((queue, amount)), step)
    }

    /// From the queue to its root, each holder with whether the claim fits within its own quota.
    pub fn climb(&self, queue: HolderId, claim: Claim) -> impl Iterator<Item = (HolderId, bool)> {
        self.spill(queue, claim).map(move |(holder, left)| (holder, left <= self.unused(holder, claim.0)))
    }

    pub fn fits_below_root(&self, queue: HolderId, claim: Claim) -> bool {
        self.climb(queue, claim).any(|(holder, fits)| fits && self.parents[holder].is_some())
    }

    /// How far away the claim must borrow from.
    pub fn borrow_level(&self, queue: HolderId, claim: Claim) -> u32 {
        let lender = self.climb(queue, claim).find(|&(holder, fits)| fits || self.parents[holder].is_none());
        lender.map_or(0, |(holder, _)| self.heights[holder])
    }

    /// What a head that can neither start nor evict keeps from the other heads of its cycle.
    pub fn booking(&self, queue: HolderId, (pair, amount): Claim, borrows: bool) -> Claim {
        let limit = if borrows { self.cell(queue, pair).borrowing_limit } else { Some(0) };
        (pair, limit.map_or(amount, |limit| amount.min(self.unused(queue, pair) + limit).max(0)))
    }

    /// From the queue up, each holder with the share that it would have with the claim.
    pub fn shares_with(&self, queue: HolderId, (pair, amount): Claim) -> impl Iterator<Item = (HolderId, Share)> {
        self.spill(queue, (pair, amount))
            .map(move |(holder, more)| (holder, self.work_out_share(holder, Some((pair, more)))))
    }

    pub fn share(&self, holder: HolderId) -> Share {
        let share = self.shares[holder].get().unwrap_or_else(|| self.work_out_share(holder, None));
        self.shares[holder].set(Some(share));
        share
    }

    fn work_out_share(&self, holder: HolderId, more: Option<Claim>) -> Share {
        let mut borrowed = SmallVec::<[Amount; 8]>::from_elem(0, self.objects.resources.len());
        let (borrowed, cells) = (&mut borrowed[..], &self.cells[holder.index() * self.objects.pairs.len()..]);
        for ((id, pair), cell) in self.objects.pairs.entries().zip(cells) {
            let more = more.filter(|&(pair, _)| pair == id).map_or(0, |(_, amount)| amount);
            borrowed[pair.resource.index()] += (more + cell.used - cell.quota).max(0);
        }
        let parts = borrowed.iter().zip(&self.lendable[holder]).filter(|&(&amount, &all)| amount > 0 && all > 0);
        let largest = parts.map(|(&amount, &all)| 1000.0 * amount as f64 / all as f64).fold(0.0, f64::max);
        match self.objects.holders[holder].weight {
            0.0 => Share { is_weightless: largest > 0.0, per_weight: largest },
            weight => Share { is_weightless: false, per_weight: largest / weight },
        }
    }
}

/// The most that each holder could ever hold of each pair.
pub fn potentials(objects: &Kueue) -> impl Fn(HolderId, PairId) -> Amount {
    let quotas = Quotas::new(objects);
    move |holder, pair| quotas.potential(holder, pair)
}
