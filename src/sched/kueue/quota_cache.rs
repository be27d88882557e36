//! Who holds quota, and who may evict whom.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Bound;

use rustc_hash::FxHashMap;

use super::line::Turn;
use super::local_usage::LocalUsage;
use super::quota::{Claim, Quotas};
use crate::base::{IdVec, JobId, SimTime};
use crate::model::{Claims, Eviction, HolderId, Kueue, LocalQueueId, PairId, QueueRules, Route, Victims};

/// Kueue has no rule against workloads that evict each other in a circle. In recordings, such a circle broke by chance
/// within three seconds. Here there is no chance, so a job may evict the same job only this often in a row.
const MOST_REPEATS: u8 = 3;

/// Whether a workload's pods would have nodes once these victims have left. Only a topology asks that.
pub(super) type HasNodes<'a> = &'a mut dyn FnMut(&[Victim]) -> bool;

/// A workload's place among those that hold a queue's quota. The first is the first to be evicted.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct EvictionKey {
    /// False once it is being evicted.
    pub is_staying: bool,
    pub priority: i32,
    pub admitted: Reverse<SimTime>,
    pub job: JobId,
}

pub(super) struct Tenant {
    pub queued_at: SimTime,
    /// Under admission fair sharing.
    pub local_queue: Option<LocalQueueId>,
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
    pub eviction_key: EvictionKey,
    pub why: Eviction,
}

pub(super) struct QuotaCache<'a> {
    pub objects: &'a Kueue,
    pub quotas: Quotas<'a>,
    pub tenants: IdVec<HolderId, BTreeMap<EvictionKey, Tenant>>,
    pub children: IdVec<HolderId, Vec<HolderId>>,
    /// The queues at or under each holder.
    pub queues_under: IdVec<HolderId, Vec<HolderId>>,
    /// Whether a queue's victims come first from the LocalQueue that has used most. Kueue tells LocalQueues apart here
    /// by name alone, without their namespace.
    pub evicts_by_usage: IdVec<HolderId, bool>,
    pub roots: IdVec<HolderId, HolderId>,
    pub local_usage: Option<LocalUsage<'a>>,
    /// How often one job has evicted another since a job last came or finished.
    repeats: FxHashMap<[JobId; 2], u8>,
    pub takes_no_shortcut: bool,
}

impl Contender<'_> {
    fn outranks(&self, policy: Victims, eviction_key: &EvictionKey, tenant: &Tenant) -> bool {
        let Turn { priority: Reverse(priority), queued_at, .. } = self.turn;
        let is_newer = tenant.queued_at > queued_at;
        match policy {
            Victims::Never => false,
            Victims::LowerPriority => eviction_key.priority < priority,
            Victims::LowerOrNewerEqualPriority => {
                eviction_key.priority < priority || (eviction_key.priority == priority && is_newer)
            }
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
        let has_two_names = |queue: HolderId| {
            let all = objects
                .local_queues
                .iter()
                .filter(|local| matches!(local.route, Route::Queue(to, Some(_)) if to == queue));
            let mut names = all.map(|local| &local.name);
            names.next().is_some_and(|first| names.any(|name| name != first))
        };
        Self {
            objects,
            evicts_by_usage: holders.ids().map(has_two_names).collect(),
            quotas: Quotas::new(objects),
            tenants: holders.map(|_| BTreeMap::new()),
            children,
            queues_under,
            roots: holders.ids().map(|id| objects.root_of(id)).collect(),
            local_usage: LocalUsage::new(objects),
            repeats: FxHashMap::default(),

            takes_no_shortcut,
        }
    }

    pub fn shares_fairly(&self) -> bool {
        !self.objects.fair_sharing.is_empty()
    }

    pub fn admit(&mut self, queue: HolderId, eviction_key: EvictionKey, tenant: Tenant) {
        self.quotas.take(queue, &tenant.claims);
        self.local_usage.iter_mut().zip(tenant.local_queue).for_each(|(usage, from)| usage.admit(from, &tenant.claims));
        self.tenants[queue].insert(eviction_key, tenant);
    }

    /// Its claims still count as used, until they are given back.
    pub fn release(&mut self, queue: HolderId, eviction_key: &EvictionKey) -> Claims {
        let Some(Tenant { claims, local_queue, .. }) = self.tenants[queue].remove(eviction_key) else {
            return Claims::new();
        };
        self.local_usage.iter_mut().zip(local_queue).for_each(|(usage, from)| usage.release(from, &claims));
        claims
    }

    /// Gives its new key.
    pub fn begin_eviction(&mut self, queue: HolderId, eviction_key: EvictionKey) -> EvictionKey {
        let leaving = EvictionKey { is_staying: false, ..eviction_key };
        if let Some(tenant) = self.tenants[queue].remove(&eviction_key) {
            self.tenants[queue].insert(leaving, tenant);
        }
        leaving
    }

    pub fn count_eviction(&mut self, by: JobId, victim: JobId) {
        *self.repeats.entry([by, victim]).or_default() += 1;
    }

    pub fn forget_evictions(&mut self) {
        if !self.repeats.is_empty() {
            self.repeats = FxHashMap::default();
        }
    }

    pub fn usage_rank(&self, local_queue: Option<LocalQueueId>) -> u64 {
        self.local_usage.as_ref().map_or(0, |usage| usage.rank(local_queue))
    }

    /// For a trial. [`Self::put_back`] undoes it.
    pub fn set_aside(&mut self, victim: &Victim) {
        self.quotas.give_back(victim.queue, &self.tenants[victim.queue][&victim.eviction_key].claims);
    }

    pub fn put_back(&mut self, victim: &Victim) {
        self.quotas.take(victim.queue, &self.tenants[victim.queue][&victim.eviction_key].claims);
    }

    /// A queue's next workload, in the order of eviction, that uses a contested pair and that the policy allows.
    pub fn candidate_in(
        &self,
        who: &Contender,
        queue: HolderId,
        contested: &[PairId],
        after: Option<EvictionKey>,
    ) -> Option<EvictionKey> {
        let policy = Some(if queue == who.queue { who.rules.within } else { who.rules.reclaim })
            .filter(|&policy| policy != Victims::Never)?;
        let is_allowed = |&(eviction_key, tenant): &(&EvictionKey, &Tenant)| {
            who.outranks(policy, eviction_key, tenant)
                && tenant.claims.iter().any(|(pair, _)| contested.contains(pair))
                && (!eviction_key.is_staying
                    || self.repeats.get(&[who.turn.job, eviction_key.job]) < Some(&MOST_REPEATS))
        };
        let tenants = &self.tenants[queue];
        if self.evicts_by_usage[queue] {
            let order = |eviction_key: &EvictionKey| {
                (eviction_key.is_staying, Reverse(self.usage_rank(tenants[eviction_key].local_queue)), *eviction_key)
            };
            let passed = after.as_ref().map(order);
            let allowed = tenants.iter().filter(is_allowed).map(|(eviction_key, _)| order(eviction_key));
            return allowed.filter(|&place| Some(place) > passed).min().map(|(.., eviction_key)| eviction_key);
        }
        let highest = i64::from(who.turn.priority.0) - i64::from(policy == Victims::LowerPriority);
        let is_in_reach = |eviction_key: &EvictionKey| {
            policy == Victims::Any || !eviction_key.is_staying || i64::from(eviction_key.priority) <= highest
        };
        let first = tenants.first_key_value().filter(|(eviction_key, _)| is_in_reach(eviction_key))?;
        if after.is_none() && is_allowed(&first) {
            return Some(*first.0);
        }
        let later = tenants.range((Bound::Excluded(after.unwrap_or(*first.0)), Bound::Unbounded));
        later
            .take_while(|(eviction_key, _)| is_in_reach(eviction_key))
            .find(is_allowed)
            .map(|(&eviction_key, _)| eviction_key)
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
            || lowest.is_some_and(|(eviction_key, tenant)| {
                !eviction_key.is_staying
                    || who.outranks(rules.within, eviction_key, tenant)
                    || rules.within == Victims::LowerOrNewerEqualPriority
            })
            || self.quotas.shares_with(who.queue, claim).any(is_outdone)
    }

    /// Puts back, from the last but one, each victim that is not needed. All are in their places again afterwards.
    pub fn minimise(
        &mut self,
        mut victims: Vec<Victim>,
        mut fits: impl FnMut(&mut Quotas, &[Victim]) -> bool,
    ) -> Vec<Victim> {
        let has_room = fits(&mut self.quotas, &victims);
        for place in (0..victims.len().saturating_sub(1)).rev().filter(|_| has_room) {
            let victim = victims.remove(place);
            self.put_back(&victim);
            if !fits(&mut self.quotas, &victims) {
                self.set_aside(&victim);
                victims.insert(place, victim);
            }
        }
        victims.iter().for_each(|victim| self.put_back(victim));
        if has_room { victims } else { Vec::new() }
    }
}
