//! Fair sharing: the order of admission and the choice of victims, by dominant resource share.

use std::cmp::Ordering;
use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use super::books::{Books, Contender, Seat, Victim};
use super::cycle::Entry;
use super::quota::{Claim, Quotas, Share};
use crate::model::{Eviction, HolderId, PairId, ShareTest, Victims};

/// For each queue, the candidates that are left.
type Candidates = FxHashMap<HolderId, VecDeque<Seat>>;

impl Books<'_> {
    /// The entry that wins the tournament under this holder. `entries` are in the order of their queues.
    pub fn nominee(&mut self, holder: HolderId, entries: &[Entry]) -> Option<usize> {
        if self.objects.holders[holder].queue.is_some() {
            return entries.binary_search_by_key(&holder, |entry| entry.who.queue).ok();
        }
        let mut best = None;
        for place in 0..self.children[holder].len() {
            let child = self.children[holder][place];
            let Some(nominee) = self.nominee(child, entries) else { continue };
            let Entry { who, claims, .. } = &entries[nominee];
            self.quotas.take(who.queue, claims);
            let borrows = claims.iter().any(|&(pair, _)| self.quotas.unused(child, pair) < 0);
            let rank = (borrows, self.quotas.share(child), who.turn);
            self.quotas.give_back(who.queue, claims);
            if best.is_none_or(|(other, _)| rank < other) {
                best = Some((rank, nominee));
            }
        }
        best.map(|(_, nominee)| nominee)
    }

    pub fn victims_by_share(&mut self, who: &Contender, claims: &[Claim], contested: &[PairId]) -> Vec<Victim> {
        let reclaims = who.rules.reclaim != Victims::Never;
        let queues = self.queues_under[if reclaims { self.roots[who.queue] } else { who.queue }].iter().copied();
        let queues = queues.filter(|&queue| queue == who.queue || self.quotas.borrows_any(queue, contested));
        let mut candidates: Candidates =
            queues.map(|queue| (queue, self.candidates_in(who, queue, contested).collect())).collect();
        // The request counts towards its queue's share throughout.
        let fits = |quotas: &mut Quotas| {
            quotas.give_back(who.queue, claims);
            let fits = quotas.fits(who.queue, claims);
            quotas.take(who.queue, claims);
            fits
        };
        self.quotas.take(who.queue, claims);
        let (mut victims, mut has_room) = (Vec::new(), false);
        for (round, &test) in self.objects.fair_sharing.iter().enumerate() {
            let mut passed_over = Candidates::default();
            while !has_room && let Some(queue) = self.richest(self.roots[who.queue], who, &candidates) {
                let Some(line) = candidates.get_mut(&queue) else { break };
                let victim = if round == 0 {
                    self.first_victim(who, (queue, line), contested, test, passed_over.entry(queue).or_default())
                } else {
                    let only =
                        line.drain(..).next().map(|seat| Victim { queue, seat, why: Eviction::InCohortFairSharing });
                    only.filter(|victim| self.evens_out(who, victim, test))
                };
                if let Some(victim) = victim {
                    self.set_aside(&victim);
                    victims.push(victim);
                    has_room = fits(&mut self.quotas);
                }
            }
            candidates = passed_over;
        }
        let victims = self.minimise(victims, fits);
        self.quotas.give_back(who.queue, claims);
        victims
    }

    fn first_victim(
        &mut self,
        who: &Contender,
        (queue, line): (HolderId, &mut VecDeque<Seat>),
        contested: &[PairId],
        test: ShareTest,
        passed_over: &mut VecDeque<Seat>,
    ) -> Option<Victim> {
        let why = match () {
            _ if queue == who.queue => Eviction::InClusterQueue,
            _ if !self.quotas.borrows_any(who.queue, contested) => Eviction::InCohortReclamation,
            _ => Eviction::InCohortFairSharing,
        };
        while let Some(seat) = line.pop_front() {
            let victim = Victim { queue, seat, why };
            if why != Eviction::InCohortFairSharing || self.evens_out(who, &victim, test) {
                return Some(victim);
            }
            passed_over.push_back(seat);
        }
        None
    }

    /// Compares the two children of the lowest cohort that holds both queues.
    fn evens_out(&mut self, who: &Contender, victim: &Victim, test: ShareTest) -> bool {
        let objects = self.objects;
        let side = |own: HolderId, other: HolderId| {
            let is_apart = |&holder: &HolderId| objects.lineage(other).all(|above| above != holder);
            objects.lineage(own).take_while(is_apart).last().unwrap_or(own)
        };
        let (ours, theirs) = (self.quotas.share(side(who.queue, victim.queue)), side(victim.queue, who.queue));
        if test == ShareTest::LessThanInitialShare {
            return ours < self.quotas.share(theirs);
        }
        self.set_aside(victim);
        let passes = ours <= self.quotas.share(theirs);
        self.put_back(victim);
        passes
    }

    /// Descends by the highest share to a queue that has candidates left.
    fn richest(&self, holder: HolderId, who: &Contender, candidates: &Candidates) -> Option<HolderId> {
        if self.objects.holders[holder].queue.is_some() {
            return candidates.get(&holder)?.front().map(|_| holder);
        }
        let rank = |&child: &HolderId| -> Option<(Share, bool, HolderId)> {
            let (queue, share) = (self.richest(child, who, candidates)?, self.quotas.share(child));
            let is_home = || self.objects.lineage(who.queue).any(|above| above == child);
            (!share.is_zero() || is_home()).then_some((share, queue != child, queue))
        };
        let next_of =
            |queue: HolderId| candidates[&queue].front().map(|seat| (seat.is_staying, queue == who.queue, *seat));
        let best = self.children[holder].iter().filter_map(rank).max_by(|a, b| {
            (a.0, a.1).partial_cmp(&(b.0, b.1)).unwrap_or(Ordering::Equal).then_with(|| next_of(b.2).cmp(&next_of(a.2)))
        });
        best.map(|(.., queue)| queue)
    }
}
