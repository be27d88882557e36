//! The choice of victims without fair sharing.

use super::books::{Books, Contender, Victim};
use super::quota::{Claim, Quotas};
use crate::model::{Eviction, HolderId, PairId, Victims};

/// In the order in which they are taken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    /// The request fits a part of the tree that the candidate is outside of.
    Outranked,
    Elsewhere,
    AtHome,
}

struct Candidate {
    victim: Victim,
    standing: Standing,
    /// Where its line of cohorts meets the contender's.
    meets_at: HolderId,
}

impl Books<'_> {
    /// Empty if no eviction would make room.
    pub fn victims(&mut self, who: &Contender, claims: &[Claim], contested: &[PairId]) -> Vec<Victim> {
        if self.shares_fairly() {
            return self.victims_by_share(who, claims, contested);
        }
        let candidates = self.candidates(who, claims, contested);
        let has = |standing| candidates.iter().any(|candidate| candidate.standing == standing);
        let may_evict_to_borrow = who.rules.borrowing_evicts_up_to.is_some();
        let is_spent = contested.iter().any(|&pair| self.quotas.unused(who.queue, pair) <= 0);
        let attempts: &[bool] = match (has(Standing::Outranked), has(Standing::Elsewhere)) {
            (false, false) => &[true],
            _ if is_spent && !may_evict_to_borrow => &[true],
            (false, _) if !may_evict_to_borrow => &[false, true],
            _ => &[true, false],
        };
        let mut found = attempts.iter().map(|&borrows| self.attempt(who, claims, contested, &candidates, borrows));
        found.find(|victims| !victims.is_empty()).unwrap_or_default()
    }

    fn borrows_up_to(&self, queue: HolderId, meets_at: HolderId, contested: &[PairId]) -> bool {
        let mut below = self.objects.lineage(queue).take_while(|&holder| holder != meets_at);
        below.all(|holder| self.quotas.borrows_any(holder, contested))
    }

    fn candidates(&self, who: &Contender, claims: &[Claim], contested: &[PairId]) -> Vec<Candidate> {
        let own = self.candidates_in(who, who.queue, contested).map(|seat| Candidate {
            victim: Victim { queue: who.queue, seat, why: Eviction::InClusterQueue },
            standing: Standing::AtHome,
            meets_at: who.queue,
        });
        let mut all: Vec<_> = own.collect();
        let mut fits_so_far = false;
        for (level, holder) in self.objects.lineage(who.queue).enumerate() {
            let parent = self.objects.holders[holder].parent;
            let Some(meets_at) = parent.filter(|_| who.rules.reclaim != Victims::Never) else { break };
            let fits_here =
                |&claim: &Claim| self.quotas.climb(who.queue, claim).nth(level).is_some_and(|(_, fits)| fits);
            fits_so_far |= claims.iter().all(fits_here);
            let others = self.children[meets_at].iter().filter(|&&child| child != holder);
            let borrowers = others.flat_map(|&child| &self.queues_under[child]).copied();
            for queue in borrowers.filter(|&queue| self.borrows_up_to(queue, meets_at, contested)) {
                all.extend(self.candidates_in(who, queue, contested).map(|seat| {
                    let is_lower = seat.priority < who.turn.priority.0;
                    let is_exposed =
                        who.rules.borrowing_evicts_up_to.is_some_and(|most| is_lower && seat.priority <= most);
                    let (standing, why) = match (fits_so_far, is_exposed) {
                        (true, _) => (Standing::Outranked, Eviction::InCohortReclamation),
                        (_, true) => (Standing::Elsewhere, Eviction::InCohortReclaimWhileBorrowing),
                        _ => (Standing::Elsewhere, Eviction::InCohortReclamation),
                    };
                    Candidate { victim: Victim { queue, seat, why }, standing, meets_at }
                }));
            }
        }
        all.sort_unstable_by_key(|own| (own.victim.seat.is_staying, own.standing, own.victim.seat));
        all
    }

    fn attempt(
        &mut self,
        who: &Contender,
        claims: &[Claim],
        contested: &[PairId],
        candidates: &[Candidate],
        borrows: bool,
    ) -> Vec<Victim> {
        let fits =
            |quotas: &mut Quotas| quotas.fits(who.queue, claims) && (borrows || quotas.fits_nominal(who.queue, claims));
        let mut victims = Vec::new();
        for &Candidate { victim, standing, meets_at } in candidates {
            let is_protected =
                borrows && standing == Standing::Elsewhere && victim.why == Eviction::InCohortReclamation;
            if !is_protected && self.borrows_up_to(victim.queue, meets_at, contested) {
                self.set_aside(&victim);
                victims.push(victim);
                if fits(&mut self.quotas) {
                    break;
                }
            }
        }
        self.minimise(victims, fits)
    }
}
