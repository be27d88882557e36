//! Fair sharing (KEP-1714): the order of admission and the choice of victims, by dominant resource share.

use std::cmp::Reverse;

use super::entry::{Entry, Rank};
use super::quota::{Claim, Quotas, Share};
use super::quota_cache::{Contender, EvictionKey, HasNodes, QuotaCache, Victim};
use crate::base::IdVec;
use crate::model::{Eviction, HolderId, PairId, ShareTest, Victims};

/// Each queue's next candidate.
type Candidates = IdVec<HolderId, Option<EvictionKey>>;

impl QuotaCache<'_> {
    pub fn rank_at(&mut self, side: HolderId, who: &Contender, claims: &[Claim]) -> Rank {
        self.quotas.take(who.queue, claims);
        let borrows = claims.iter().any(|&(pair, _)| self.quotas.unused(side, pair) < 0);
        let rank = (borrows, self.quotas.share(side), who.turn);
        self.quotas.give_back(who.queue, claims);
        rank
    }

    /// The entry that wins the tournament under this cohort. `entries` are in the order of their queues.
    pub fn nominee(&mut self, cohort: HolderId, entries: &[Entry]) -> Option<usize> {
        let mut best = None;
        for place in 0..self.children[cohort].len() {
            let child = self.children[cohort][place];
            let judged = match self.objects.holders[child].queue {
                Some(_) => entries
                    .binary_search_by_key(&child, |entry| entry.who.queue)
                    .ok()
                    .and_then(|place| Some((entries[place].rank?, place))),
                None => self
                    .nominee(child, entries)
                    .map(|place| (self.rank_at(child, &entries[place].who, &entries[place].assignment.claims), place)),
            };
            best = judged.filter(|(rank, _)| best.is_none_or(|(other, _)| *rank < other)).or(best);
        }
        best.map(|(_, nominee)| nominee)
    }

    pub fn victims_by_share(
        &mut self,
        who: &Contender,
        claims: &[Claim],
        contested: &[PairId],
        has_nodes: HasNodes,
    ) -> Vec<Victim> {
        let (root, mut candidates) = (self.roots[who.queue], self.objects.holders.map(|_| None));
        let queues = &self.queues_under[if who.rules.reclaim == Victims::Never { who.queue } else { root }];
        for &queue in queues.iter().filter(|&&queue| queue == who.queue || self.quotas.borrows_any(queue, contested)) {
            candidates[queue] = self.candidate_in(who, queue, contested, None);
        }
        // The request counts towards its queue's share throughout.
        let mut fits = |quotas: &mut Quotas, victims: &[Victim]| {
            quotas.give_back(who.queue, claims);
            let fits = quotas.fits(who.queue, claims);
            quotas.take(who.queue, claims);
            fits && has_nodes(victims)
        };
        self.quotas.take(who.queue, claims);
        let (mut victims, mut has_room) = (Vec::new(), false);
        for (round, &test) in self.objects.fair_sharing.iter().enumerate() {
            let mut passed_over: Candidates = candidates.map(|_| None);
            while !has_room && let Some((queue, eviction_key)) = self.richest(root, who, &candidates) {
                if let Some(cohort) = self.outdone_cohort(who, queue, contested, round) {
                    for &queue in &self.queues_under[cohort] {
                        passed_over[queue] = passed_over[queue].or(candidates[queue].take());
                    }
                    continue;
                }
                let victim = match round {
                    0 => self.first_victim(who, (queue, eviction_key), contested, test, &mut passed_over[queue]),
                    _ => Some(Victim { queue, eviction_key, why: Eviction::InCohortFairSharing })
                        .filter(|victim| self.evens_out(who, victim, test)),
                };
                // The second strategy tests one candidate of each queue.
                candidates[queue] = victim
                    .filter(|_| round == 0)
                    .and_then(|last| self.candidate_in(who, queue, contested, Some(last.eviction_key)));
                if let Some(victim) = victim {
                    self.set_aside(&victim);
                    victims.push(victim);
                    has_room = fits(&mut self.quotas, &victims);
                }
            }
            candidates = passed_over;
        }
        let victims = self.minimise(victims, fits);
        self.quotas.give_back(who.queue, claims);
        victims
    }

    /// **All poorer.** If the richest side left in a cohort has a lower share than ours, no candidate there passes a test.
    fn outdone_cohort(
        &self,
        who: &Contender,
        richest: HolderId,
        contested: &[PairId],
        round: usize,
    ) -> Option<HolderId> {
        let is_tested = richest != who.queue && (round > 0 || self.quotas.borrows_any(who.queue, contested));
        let [ours, theirs] = (is_tested && !self.takes_no_shortcut).then(|| self.sides(who.queue, richest))?;
        self.objects.holders[theirs].parent.filter(|_| self.quotas.share(ours) > self.quotas.share(theirs))
    }

    /// From `first` on. The first that fails the test is left in `passed_over`.
    fn first_victim(
        &mut self,
        who: &Contender,
        (queue, first): (HolderId, EvictionKey),
        contested: &[PairId],
        test: ShareTest,
        passed_over: &mut Option<EvictionKey>,
    ) -> Option<Victim> {
        let why = match () {
            _ if queue == who.queue => Eviction::InClusterQueue,
            _ if !self.quotas.borrows_any(who.queue, contested) => Eviction::InCohortReclamation,
            _ => Eviction::InCohortFairSharing,
        };
        let mut victim = Victim { queue, eviction_key: first, why };
        while why == Eviction::InCohortFairSharing && !self.evens_out(who, &victim, test) {
            passed_over.get_or_insert(victim.eviction_key);
            // Those that hold the same would fail the test too.
            let (tenants, failed) = (&self.tenants[queue], &self.tenants[queue][&victim.eviction_key].claims);
            let next = |&eviction_key: &EvictionKey| self.candidate_in(who, queue, contested, Some(eviction_key));
            victim.eviction_key = std::iter::successors(next(&victim.eviction_key), next)
                .find(|eviction_key| tenants[eviction_key].claims != *failed)?;
        }
        Some(victim)
    }

    /// The two children of the lowest cohort that holds both queues.
    fn sides(&self, ours: HolderId, theirs: HolderId) -> [HolderId; 2] {
        [(ours, theirs), (theirs, ours)].map(|(one, other)| {
            let is_apart = |&holder: &HolderId| self.objects.lineage(other).all(|above| above != holder);
            self.objects.lineage(one).take_while(is_apart).last().unwrap_or(one)
        })
    }

    fn evens_out(&mut self, who: &Contender, victim: &Victim, test: ShareTest) -> bool {
        let sides = self.sides(who.queue, victim.queue);
        let [ours, theirs] = sides.map(|side| self.quotas.share(side));
        if test == ShareTest::LessThanInitialShare {
            return ours < theirs;
        }
        self.set_aside(victim);
        let passes = ours <= self.quotas.share(sides[1]);
        self.put_back(victim);
        passes
    }

    /// Descends by the highest share to a queue that has a candidate left. A cohort wins a tie with a queue.
    fn richest(&self, holder: HolderId, who: &Contender, candidates: &Candidates) -> Option<(HolderId, EvictionKey)> {
        if self.objects.holders[holder].queue.is_some() {
            return Some((holder, candidates[holder]?));
        }
        let mut best = None::<(Share, _, _)>;
        for &child in &self.children[holder] {
            let is_queue = self.children[child].is_empty();
            if is_queue && candidates[child].is_none() {
                continue;
            }
            let share = self.quotas.share(child);
            let is_home = || self.objects.lineage(who.queue).any(|above| above == child);
            if best.is_some_and(|(highest, ..)| share < highest) || (share.is_zero() && !is_home()) {
                continue;
            }
            let found = if is_queue {
                candidates[child].map(|eviction_key| (child, eviction_key))
            } else {
                self.richest(child, who, candidates)
            };
            let Some((queue, eviction_key)) = found else { continue };
            let on_a_tie = (!is_queue, Reverse((eviction_key.is_staying, queue == who.queue, eviction_key)));
            if best.is_none_or(|(highest, other, _)| share > highest || on_a_tie >= other) {
                best = Some((share, on_a_tie, (queue, eviction_key)));
            }
        }
        best.map(|(.., candidate)| candidate)
    }
}
