//! The choice of victims without fair sharing, after Kueue's `preemption/classical`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::quota::{Claim, Quotas};
use super::quota_cache::{Contender, EvictionKey, HasNodes, QuotaCache, Victim};
use crate::model::{Eviction, HolderId, PairId, Victims};

/// In the order in which they are taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum VictimClass {
    /// The request fits a part of the tree that the candidate is outside of.
    Outranked,
    Elsewhere,
    AtHome,
}

/// The next of one queue. The least is evicted first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    is_staying: bool,
    standing: VictimClass,
    eviction_key: EvictionKey,
    queue: HolderId,
    /// Where its line of cohorts meets the contender's.
    meets_at: HolderId,
}

impl Candidate {
    fn reason(&self, who: &Contender) -> Eviction {
        let is_exposed = |most| self.eviction_key.priority < who.turn.priority.0 && self.eviction_key.priority <= most;
        match self.standing {
            VictimClass::AtHome => Eviction::InClusterQueue,
            VictimClass::Elsewhere if who.rules.borrowing_evicts_up_to.is_some_and(is_exposed) => {
                Eviction::InCohortReclaimWhileBorrowing
            }
            _ => Eviction::InCohortReclamation,
        }
    }
}

impl QuotaCache<'_> {
    /// Empty if no eviction would make room.
    pub fn victims(
        &mut self,
        who: &Contender,
        claims: &[Claim],
        contested: &[PairId],
        has_nodes: HasNodes,
    ) -> Vec<Victim> {
        if self.shares_fairly() {
            return self.victims_by_share(who, claims, contested, has_nodes);
        }
        let firsts = self.first_candidates(who, claims, contested);
        let has = |standing| firsts.iter().any(|candidate| candidate.standing == standing);
        let may_evict_to_borrow = who.rules.borrowing_evicts_up_to.is_some();
        let is_spent = contested.iter().any(|&pair| self.quotas.unused(who.queue, pair) <= 0);
        // For each attempt, whether the request may end up borrowing.
        let attempts: &[bool] = match (has(VictimClass::Outranked), has(VictimClass::Elsewhere)) {
            (false, false) => &[true],
            _ if is_spent && !may_evict_to_borrow => &[true],
            (false, _) if !may_evict_to_borrow => &[false, true],
            _ => &[true, false],
        };
        let mut found =
            attempts.iter().map(|&borrows| self.attempt(who, claims, contested, &firsts, borrows, has_nodes));
        found.find(|victims| !victims.is_empty()).unwrap_or_default()
    }

    fn borrows_up_to(&self, queue: HolderId, meets_at: HolderId, contested: &[PairId]) -> bool {
        let mut below = self.objects.lineage(queue).take_while(|&holder| holder != meets_at);
        below.all(|holder| self.quotas.borrows_any(holder, contested))
    }

    fn first_candidates(&self, who: &Contender, claims: &[Claim], contested: &[PairId]) -> Vec<Candidate> {
        let first = |queue, standing, meets_at| {
            let eviction_key = self.candidate_in(who, queue, contested, None)?;
            Some(Candidate { is_staying: eviction_key.is_staying, standing, eviction_key, queue, meets_at })
        };
        let (mut all, mut standing) =
            (Vec::from_iter(first(who.queue, VictimClass::AtHome, who.queue)), VictimClass::Elsewhere);
        for (level, holder) in self.objects.lineage(who.queue).enumerate() {
            let parent = self.objects.holders[holder].parent;
            let Some(meets_at) = parent.filter(|_| who.rules.reclaim != Victims::Never) else { break };
            if claims.iter().all(|&claim| self.quotas.climb(who.queue, claim).nth(level).is_some_and(|(_, fits)| fits))
            {
                standing = VictimClass::Outranked;
            }
            let others = self.children[meets_at]
                .iter()
                .filter(|&&child| child != holder && self.quotas.borrows_any(child, contested));
            let queues = others.flat_map(|&child| &self.queues_under[child]).copied();
            let borrowers = queues.filter(|&queue| self.borrows_up_to(queue, meets_at, contested));
            all.extend(borrowers.filter_map(|queue| first(queue, standing, meets_at)));
        }
        all
    }

    fn attempt(
        &mut self,
        who: &Contender,
        claims: &[Claim],
        contested: &[PairId],
        firsts: &[Candidate],
        borrows: bool,
        has_nodes: HasNodes,
    ) -> Vec<Victim> {
        let mut fits = |quotas: &mut Quotas, victims: &[Victim]| {
            quotas.fits(who.queue, claims) && (borrows || quotas.fits_nominal(who.queue, claims)) && has_nodes(victims)
        };
        let (mut candidates, mut victims): (BinaryHeap<_>, _) =
            (firsts.iter().copied().map(Reverse).collect(), Vec::new());
        while let Some(Reverse(candidate @ Candidate { queue, eviction_key, .. })) = candidates.pop() {
            let victim = Victim { queue, eviction_key, why: candidate.reason(who) };
            let is_protected =
                borrows && candidate.standing == VictimClass::Elsewhere && victim.why == Eviction::InCohortReclamation;
            // Those behind it in its queue would be passed over too, since priorities rise and usage only falls.
            let ends_queue = is_protected && eviction_key.is_staying && !self.evicts_by_usage[queue];
            if ends_queue || !self.borrows_up_to(queue, candidate.meets_at, contested) {
                continue;
            } else if !is_protected {
                self.set_aside(&victim);
                victims.push(victim);
                if fits(&mut self.quotas, &victims) {
                    break;
                }
            }
            let next = self.candidate_in(who, queue, contested, Some(eviction_key));
            candidates.extend(next.map(|eviction_key| {
                Reverse(Candidate { is_staying: eviction_key.is_staying, eviction_key, ..candidate })
            }));
        }
        self.minimise(victims, fits)
    }
}
