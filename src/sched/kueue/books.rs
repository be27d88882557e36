//! Who holds quota, and who may evict whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::line::Turn;
use super::quota::{Claim, Quotas};
use crate::model::{Claims, Eviction, HolderId, IdVec, JobId, Kueue, PairId, QueueRules, SimTime, Victims};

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

pub(super) struct Books<'a> {
    pub objects: &'a Kueue,
    pub quotas: Quotas<'a>,
    pub tenants: IdVec<HolderId, BTreeMap<Seat, Tenant>>,
    pub children: IdVec<HolderId, Vec<HolderId>>,
    /// The queues at or under each holder.
    pub queues_under: IdVec<HolderId, Vec<HolderId>>,
    pub roots: IdVec<HolderId, HolderId>,
    /// Each job's victims since a job last came or finished.
    recent_victims: FxHashMap<JobId, Vec<JobId>>,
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

impl<'a> Books<'a> {
    pub fn new(objects: &'a Kueue) -> Self {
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
        if self.recent_victims.is_empty() {
            return false;
        }
        let victims_of = |job| self.recent_victims.get(&job).into_iter().flatten().copied();
        let (mut reached, mut next) = (vec![victim], 0);
        while let Some(&job) = reached.get(next) {
            for further in victims_of(job) {
                reached.extend((!reached.contains(&further)).then_some(further));
            }
            next += 1;
        }
        reached.contains(&by) || victims_of(by).any(|earlier| earlier == victim)
    }

    /// Those of a queue that use a contested pair and that the contender's policy allows, in the order of eviction.
    pub fn candidates_in(&self, who: &Contender, queue: HolderId, contested: &[PairId]) -> impl Iterator<Item = Seat> {
        let policy = if queue == who.queue { who.rules.within } else { who.rules.reclaim };
        let is_in_reach = move |seat: &Seat| match policy {
            Victims::Never => false,
            Victims::LowerPriority => !seat.is_staying || seat.priority < who.turn.priority.0,
            Victims::LowerOrNewerEqualPriority => !seat.is_staying || seat.priority <= who.turn.priority.0,
            Victims::Any => true,
        };
        let allowed = self.tenants[queue].iter().take_while(move |(seat, _)| is_in_reach(seat));
        let allowed = allowed.filter(move |(seat, tenant)| {
            who.outranks(policy, seat, tenant)
                && tenant.claims.iter().any(|(pair, _)| contested.contains(pair))
                && !(seat.is_staying && self.would_go_round(who.turn.job, seat.job))
        });
        allowed.map(|(&seat, _)| seat)
    }

    /// False only if no search could find the victims to make room for this claim.
    pub fn may_find_victims(&self, who: &Contender, claim @ (pair, _): Claim) -> bool {
        let rules = who.rules;
        let may_reclaim = rules.reclaim != Victims::Never
            && self.roots[who.queue] != who.queue
            && (self.shares_fairly()
                || rules.borrowing_evicts_up_to.is_some()
                || self.quotas.fits_below_root(who.queue, claim));
        may_reclaim || self.candidates_in(who, who.queue, &[pair]).next().is_some()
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
