//! Flavor assignment: for each resource group, the flavor that a workload would take.

use smallvec::SmallVec;

use super::quota::Claim;
use super::quota_cache::{Contender, QuotaCache};
use crate::model::{Claims, FlavorId, PairId, Victims};

/// For each pod set and each group that it draws on, the flavors that suit its pods, in the order of search.
pub(super) type Choices = Vec<Vec<(FlavorId, Claims)>>;
/// A place in each group of [`Choices`].
pub(super) type Picks = SmallVec<[usize; 2]>;

/// The best first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Grade {
    Fit,
    Reclaim,
    Preempt,
    NoCandidates,
    NoFit,
}

#[derive(Clone, Copy)]
struct Verdict {
    grade: Grade,
    borrow_level: u32,
}

pub(super) struct Assignment {
    pub grade: Grade,
    pub borrow_level: u32,
    pub picks: Picks,
    /// Of all its pod sets. Empty if it cannot fit.
    pub claims: Claims,
    /// Where the search goes on if this comes to nothing. All zero once every flavor has been seen.
    pub resume: Picks,
}

impl Verdict {
    /// Lower is better. NoCandidates and NoFit come last under either preference, which then weighs grade and level.
    fn rank(self, who: &Contender) -> (Grade, u32, Grade, u32) {
        let first_level = if who.rules.prefers_preemption { self.borrow_level } else { 0 };
        (self.grade.max(Grade::Preempt), first_level, self.grade, self.borrow_level)
    }

    fn ends_search(self, who: &Contender) -> bool {
        self.grade <= Grade::Preempt
            && !(self.grade != Grade::Fit && who.rules.looks_on_if_preempting)
            && !(self.borrow_level > 0 && who.rules.looks_on_if_borrowing)
    }
}

impl QuotaCache<'_> {
    pub fn assign(&mut self, who: &Contender, choices: &Choices, from: &[usize]) -> Assignment {
        let mut all = Assignment {
            grade: Grade::Fit,
            borrow_level: 0,
            picks: Picks::new(),
            claims: Claims::new(),
            resume: Picks::new(),
        };
        for (group, flavors) in choices.iter().enumerate() {
            let (mut best, mut resume) = ((0, Verdict { grade: Grade::NoFit, borrow_level: 0 }), 0);
            for (place, (_, claims)) in flavors.iter().enumerate().skip(from.get(group).copied().unwrap_or(0)) {
                let verdict = self.judge_flavor(who, claims, &all.claims);
                if verdict.ends_search(who) {
                    (best, resume) = ((place, verdict), (place + 1) % flavors.len());
                    break;
                } else if verdict.grade != Grade::NoFit && verdict.rank(who) < best.1.rank(who) {
                    best = (place, verdict);
                }
            }
            (all.grade, all.borrow_level) = (all.grade.max(best.1.grade), all.borrow_level.max(best.1.borrow_level));
            all.picks.push(best.0);
            all.resume.push(resume);
            if all.grade == Grade::NoFit {
                all.claims.clear();
                break;
            }
            for &(pair, amount) in &flavors[best.0].1 {
                match all.claims.iter_mut().find(|(claimed, _)| *claimed == pair) {
                    Some((_, sum)) => *sum += amount,
                    None => all.claims.push((pair, amount)),
                }
            }
        }
        all
    }

    /// A flavor is as good as its worst resource. `earlier` is what other pod sets have claimed.
    fn judge_flavor(&mut self, who: &Contender, claims: &[Claim], earlier: &[Claim]) -> Verdict {
        let mut worst = Verdict { grade: Grade::Fit, borrow_level: 0 };
        for &(pair, amount) in claims {
            let before = earlier.iter().find(|(claimed, _)| *claimed == pair).map_or(0, |&(_, amount)| amount);
            let verdict = self.judge(who, (pair, before + amount), worst);
            if verdict.grade == Grade::NoFit {
                return verdict;
            }
            worst = if verdict.rank(who) > worst.rank(who) { verdict } else { worst };
        }
        worst
    }

    fn judge(&mut self, who: &Contender, claim @ (pair, amount): Claim, worst: Verdict) -> Verdict {
        let (quotas, queue, rules) = (&self.quotas, who.queue, who.rules);
        let verdict = |grade| Verdict { grade, borrow_level: quotas.borrow_level(queue, claim) };
        if amount <= quotas.available(queue, pair) {
            return verdict(Grade::Fit);
        }
        let may_preempt = amount <= quotas.nominal(queue, pair)
            || quotas.fits_below_root(queue, claim)
            || rules.borrowing_evicts_up_to.is_some()
            || (self.shares_fairly() && rules.reclaim != Victims::Never);
        if amount > quotas.potential(queue, pair) || !may_preempt {
            return verdict(Grade::NoFit);
        }
        let without_victims = verdict(Grade::NoCandidates);
        // Victims could only make this verdict better, and another resource's is as bad without them.
        let matters = without_victims.rank(who) > worst.rank(who);
        let victims = if matters && self.may_find_victims(who, claim) {
            self.victims(who, &[claim], &[pair], &mut |_| true)
        } else {
            Vec::new()
        };
        if victims.is_empty() {
            return without_victims;
        }
        victims.iter().for_each(|victim| self.set_aside(victim));
        let borrow_level = self.quotas.borrow_level(queue, claim);
        victims.iter().for_each(|victim| self.put_back(victim));
        let is_at_home = victims.iter().any(|victim| victim.queue == queue);
        Verdict { grade: if is_at_home { Grade::Preempt } else { Grade::Reclaim }, borrow_level }
    }

    pub fn contested(&self, who: &Contender, claims: &[Claim]) -> SmallVec<[PairId; 4]> {
        let short = claims.iter().filter(|&&(pair, amount)| amount > self.quotas.available(who.queue, pair));
        short.map(|&(pair, _)| pair).collect()
    }

    /// False only if the workload can neither be admitted nor evict anyone.
    pub fn has_hope(&self, who: &Contender, choices: &Choices) -> bool {
        let may_get = |&(pair, amount): &Claim| {
            amount <= self.quotas.available(who.queue, pair) || self.may_find_victims(who, (pair, amount))
        };
        choices.iter().all(|flavors| flavors.iter().any(|(_, claims)| claims.iter().all(may_get)))
    }

    pub fn has_quota_for(&self, who: &Contender, choices: &Choices) -> bool {
        choices.iter().all(|flavors| flavors.iter().any(|(_, claims)| self.quotas.fits(who.queue, claims)))
    }
}
