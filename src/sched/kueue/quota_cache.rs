//! Who holds quota, and who may evict whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;

use rustc_hash::{FxHashMap, FxHashSet};

use super::line::Turn;
use super::quota::{Claim, Quotas};
use crate::base::{IdVec, JobId, SimTime};
use crate::model::{Claims, Eviction, HolderId, Kueue, PairId, QueueRules, Victims};

/// A workload's place among those that hold a queue's quota. The first is the first to be evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Seat {
    /// False once it is being evicted.
    pub is_staying: bool,
    pub priority: i32,
    pub admitted: Reverse<SimTime>,
    pub job: JobId,
}

pub(super) struct Tenant {
    pub queued_at: SimTime,
    pub claims: Claims,
}

/// A workload at the head of its queue.
#[derive(Clone, Copy)]
pub(super) struct Contender<'a> {
    pub queue: HolderId,
    pub rules: &'a QueueRules,
    pub turn: Turn,
}

#[derive(Clone, Copy)]
pub(super) struct Victim {
    pub queue: HolderId,
    pub seat: Seat,
    pub why: Eviction,
}

pub(super) struct QuotaCache<'a> {
    pub objects: &'a Kueue,
    pub quotas: Quotas<'a>,
    pub tenants: IdVec<HolderId, BTreeMap<Seat, Tenant>>,
    pub children: IdVec<HolderId, Vec<HolderId>>,
    /// The queues at or under each holder.
    pub queues_under: IdVec<HolderId, Vec<HolderId>>,
    pub roots: IdVec<HolderId, HolderId>,
    /// Each job's victims since a job last came or finished.
    recent_victims: FxHashMap<JobId, Vec<JobId>>,
    pub takes_no_shortcut: bool,
}

impl Contender<'_> {
    fn outranks(&self, policy: Victims, seat: &Seat, tenant: &Tenant) -> bool {
        let Turn { priority: Reverse(priority), queued_at, .. } = self.turn;
        let is_newer = tenant.queued_at > queued_at;
        match policy {
            Victims::Never => false,
            Victims::LowerPriority => seat.priority < priority,
            Victims::LowerOrNewerEqualPriority => seat.priority < priority || (seat.priority == priority && is_newer),
            Victims::Any => true,
        }
    }
}

impl<'a> QuotaCache<'a> {
    pub fn new(objects: &'a Kueue, takes_no_shortcut: bool) -> Self {
        let holders = &objects.holders;
        let (mut children, mut queues_under) = (holders.map(|_| Vec::new()), holders.map(|_| Vec::new()));
        for (id, holder) in holders.entries() {
            holder.parent.inspect(|&parent| children[parent].push(id));
            objects.lineage(id).filter(|_| holder.queue.is_some()).for_each(|above| queues_under[above].push(id));
        }
        Self {
            objects,
            quotas: Quotas::new(objects),
            tenants: holders.map(|_| BTreeMap::new()),
            children,
            queues_under,
            roots: holders.ids().map(|id| objects.root_of(id)).collect(),
            recent_victims: FxHashMap::default(),
            takes_no_shortcut,
        }
    }

    pub fn shares_fairly(&self) -> bool {
        !self.objects.fair_sharing.is_empty()
    }

    pub fn admit(&mut self, queue: HolderId, seat: Seat, tenant: Tenant) {
        self.quotas.take(queue, &tenant.claims);
        self.tenants[queue].insert(seat, tenant);
    }

    pub fn release(&mut self, queue: HolderId, seat: &Seat) -> Claims {
        let claims = self.tenants[queue].remove(seat).map(|tenant| tenant.claims).unwrap_or_default();
        self.quotas.give_back(queue, &claims);
        claims
    }

    /// Gives the victim's new seat.
    pub fn begin_eviction(&mut self, by: JobId, Victim { queue, seat, .. }: Victim) -> Seat {
        let leaving = Seat { is_staying: false, ..seat };
        if let Some(tenant) = self.tenants[queue].remove(&seat) {
            self.tenants[queue].insert(leaving, tenant);
        }
        self.recent_victims.entry(by).or_default().push(seat.job);
        leaving
    }

    pub fn forget_evictions(&mut self) {
        if !self.recent_victims.is_empty() {
            self.recent_victims = FxHashMap::default();
        }
    }

    /// For a trial. [`Self::put_back`] undoes it.
    pub fn set_aside(&mut self, victim: &Victim) {
        self.quotas.give_back(victim.queue, &self.tenants[victim.queue][&victim.seat].claims);
    }

    pub fn put_back(&mut self, victim: &Victim) {
        self.quotas.take(victim.queue, &self.tenants[victim.queue][&victim.seat].claims);
    }

    /// Kueue's rules can send two workloads after each other without end, which a simulation must not follow.
    fn would_go_round(&self, by: JobId, victim: JobId) -> bool {
        let victims_of = |job| self.recent_victims.get(&job).into_iter().flatten().copied();
        let (mut to_visit, mut reached): (Vec<_>, FxHashSet<_>) = (victims_of(victim).collect(), FxHashSet::default());
        while let Some(job) = to_visit.pop() {
            to_visit.extend(reached.insert(job).then(|| victims_of(job)).into_iter().flatten());
        }
        reached.contains(&by) || victims_of(by).any(|earlier| earlier == victim)
    }

    /// A queue's next workload, in the order of eviction, that uses a contested pair and that the policy allows.
    pub fn candidate_in(
        &self,
        who: &Contender,
        queue: HolderId,
        contested: &[PairId],
        after: Option<Seat>,
    ) -> Option<Seat> {
        let policy = Some(if queue == who.queue { who.rules.within } else { who.rules.reclaim })
            .filter(|&policy| policy != Victims::Never)?;
        let highest = i64::from(who.turn.priority.0) - i64::from(policy == Victims::LowerPriority);
        let later = self.tenants[queue].range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded));
        let mut in_reach = later
            .take_while(|(seat, _)| policy == Victims::Any || !seat.is_staying || i64::from(seat.priority) <= highest);
        let found = in_reach.find(|(seat, tenant)| {
            who.outranks(policy, seat, tenant)
                && tenant.claims.iter().any(|(pair, _)| contested.contains(pair))
                && !(seat.is_staying && self.would_go_round(who.turn.job, seat.job))
        });
        found.map(|(&seat, _)| seat)
    }

    /// **No victims.** False only if no search could make room for this claim, alone or as part of a request.
    pub fn may_find_victims(&self, who: &Contender, claim @ (pair, _): Claim) -> bool {
        let (rules, objects) = (who.rules, self.objects);
        if self.takes_no_shortcut || self.candidate_in(who, who.queue, &[pair], None).is_some() {
            return true;
        } else if rules.reclaim == Victims::Never || self.roots[who.queue] == who.queue {
            return false;
        } else if !self.shares_fairly() {
            return rules.borrowing_evicts_up_to.is_some() || self.quotas.fits_below_root(who.queue, claim);
        }
        // Beyond its own quota it needs a first victim at home, or on a side whose share is at least its own.
        let is_outdone = |(holder, ours)| {
            let mut others = objects.holders[holder].parent.iter().flat_map(|&parent| &self.children[parent]);
            others.any(|&other| other != holder && ours <= self.quotas.share(other))
        };
        let lowest = self.tenants[who.queue].first_key_value();
        self.quotas.fits_nominal(who.queue, &[claim])
            || lowest.is_some_and(|(seat, tenant)| {
                !seat.is_staying
                    || who.outranks(rules.within, seat, tenant)
                    || rules.within == Victims::LowerOrNewerEqualPriority
            })
            || self.quotas.shares_with(who.queue, claim).any(is_outdone)
    }

    /// Puts back, from the last but one, each victim that is not needed. All are in their places again afterwards.
    pub fn minimise(&mut self, mut victims: Vec<Victim>, fits: impl Fn(&mut Quotas) -> bool) -> Vec<Victim> {
        let has_room = fits(&mut self.quotas);
        for place in (0..victims.len().saturating_sub(1)).rev().filter(|_| has_room) {
            self.put_back(&victims[place]);
            if fits(&mut self.quotas) {
                victims.remove(place);
            } else {
                self.set_aside(&victims[place]);
            }
        }
        victims.iter().for_each(|victim| self.put_back(victim));
        if has_room { victims } else { Vec::new() }
    }
}
