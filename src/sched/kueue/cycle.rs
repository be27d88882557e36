//! The admission cycle: one head from each queue of a tree of cohorts, again and again until nothing changes.

use rustc_hash::FxHashMap;

use super::Controller;
use super::entry::Entry;
use super::flavors::{Grade, Picks};
use super::line::Front;
use super::quota::Claim;
use super::quota_cache::{Contender, Victim};
use super::workload::Stage;
use crate::base::JobId;
use crate::model::{Claims, HolderId, Victims};

/// What the entries so far have done.
#[derive(Default)]
struct Cycle {
    /// They last only until its end.
    bookings: Vec<(HolderId, Claims)>,
    victims: Vec<(JobId, Victim)>,
    has_moved_on: bool,
    has_advanced_a_search: bool,
}

/// Where the flavor searches of skipped heads go on.
type Resumes = FxHashMap<JobId, Picks>;

impl<'a> Controller<'a> {
    pub(super) fn contender(&self, queue: HolderId, front: &Front) -> Option<Contender<'a>> {
        Some(Contender { queue, rules: self.objects.holders[queue].queue.as_ref()?, turn: front.turn })
    }

    pub(super) fn run_cycles(&mut self, root: HolderId) {
        let (mut resumes, mut searches_in_vain, mut hopeful) = (Resumes::default(), 0, 0);
        // A head that bookings keep out would go round its flavors for ever. Once round is enough.
        while !self.is_admission_blocked() && searches_in_vain <= self.objects.flavors.len() {
            // **No hope.** Heads that can neither start nor evict do nothing but get parked, in whatever order.
            if !self.mode.reference && !self.find_hope(root, &mut hopeful) {
                return self.occupied[root].iter().for_each(|&queue| self.lines[queue].park_all());
            }
            let cycle = self.run_cycle(root, &mut resumes);
            if !cycle.has_moved_on && !cycle.has_advanced_a_search {
                return;
            }
            searches_in_vain = if cycle.has_moved_on { 0 } else { searches_in_vain + 1 };
        }
    }

    /// Looks first at the queue in place `hopeful`, and leaves there the one that it finds.
    fn find_hope(&self, root: HolderId, hopeful: &mut usize) -> bool {
        let queues = &self.occupied[root];
        let has_hope = |&place: &usize| {
            self.lines[queues[place]].in_reach().any(|front| {
                let who = self.contender(queues[place], front);
                who.is_some_and(|who| self.quota_cache.has_hope(&who, &self.kinds[front.kind].choices))
            })
        };
        (*hopeful..queues.len()).chain(0..*hopeful).find(has_hope).map(|place| *hopeful = place).is_some()
    }

    fn nominate(&mut self, queue: HolderId, resumes: &Resumes) -> Option<Entry<'a>> {
        let head = self.lines[queue].head()?;
        let (who, choices) = (self.contender(queue, &head)?, &self.kinds[head.kind].choices);
        let assignment = self.quota_cache.assign(&who, choices, resumes.get(&head.turn.job).map_or(&[], |from| from));
        let picked = choices.iter().zip(&assignment.picks).filter(|_| assignment.grade != Grade::NoFit);
        let claims: Claims = picked.flat_map(|(flavors, &pick)| &flavors[pick].1).copied().collect();
        let contested = self.quota_cache.contested(&who, &claims);
        let may_get = |claim: &Claim| !contested.contains(&claim.0) || self.quota_cache.may_find_victims(&who, *claim);
        let searches = !contested.is_empty() && claims.iter().all(may_get);
        let victims = if searches { self.quota_cache.victims(&who, &claims, &contested) } else { Vec::new() };
        let rank = self.quota_cache.shares_fairly().then(|| self.quota_cache.rank_at(queue, &who, &claims));
        Some(Entry { who, claims, rank, head, assignment, victims })
    }

    fn run_cycle(&mut self, root: HolderId, resumes: &mut Resumes) -> Cycle {
        let queues = 0..self.occupied[root].len();
        let mut entries: Vec<_> =
            queues.filter_map(|place| self.nominate(self.occupied[root][place], resumes)).collect();
        let mut cycle = Cycle::default();
        // A head that cannot fit has no claims, so it books nothing and its place is of no account.
        let goes_first = |entry: &mut Entry| {
            entry.assignment.grade == Grade::NoFit || self.workloads[&entry.who.turn.job].is_owed_room()
        };
        for entry in entries.extract_if(.., goes_first).collect::<Vec<_>>() {
            self.take_entry(&entry, &mut cycle, resumes);
        }
        if !self.quota_cache.shares_fairly() {
            entries.sort_unstable_by_key(|entry| std::cmp::Reverse((entry.assignment.borrow_level, entry.who.turn)));
        }
        while let Some(last) = entries.len().checked_sub(1) {
            // **Only bookings left.** They bind only heads that could start or evict.
            let is_open = |entry: &Entry| entry.assignment.grade == Grade::Fit || !entry.victims.is_empty();
            let order_matters =
                self.quota_cache.shares_fairly() && (self.mode.reference || entries.iter().any(is_open));
            let next = if order_matters { self.quota_cache.nominee(root, &entries) } else { None };
            self.take_entry(&entries.remove(next.unwrap_or(last)), &mut cycle, resumes);
        }
        cycle.bookings.iter().for_each(|(queue, claims)| self.quota_cache.quotas.give_back(*queue, claims));
        for &(by, victim) in cycle.victims.iter().filter(|(_, victim)| victim.seat.is_staying) {
            self.evict(by, victim);
            cycle.has_moved_on = true;
        }
        cycle
    }

    fn take_entry(&mut self, entry: &Entry, cycle: &mut Cycle, resumes: &mut Resumes) {
        let Entry { who, claims, head, assignment, victims, .. } = entry;
        let (queue, job) = (who.queue, who.turn.job);
        let was_resumed = resumes.remove(&job).is_some();
        if assignment.grade != Grade::Fit && victims.is_empty() {
            if who.rules.reclaim != Victims::Any {
                let booking = |&claim| self.quota_cache.quotas.booking(queue, claim, assignment.borrow_level > 0);
                self.book(queue, claims.iter().map(booking).collect(), cycle);
            }
            // A search that began at a later flavor starts over before the workload is parked.
            cycle.has_advanced_a_search |= was_resumed;
            cycle.has_moved_on |= !was_resumed && self.lines[queue].park(head.kind);
            return;
        }
        let can_go = !self.is_admission_blocked() && self.fits_beside(entry, cycle);
        if !can_go || !self.has_nodes_for(entry) {
            let has_more_flavors = assignment.resume.iter().any(|&place| place > 0);
            resumes.extend(has_more_flavors.then(|| (job, assignment.resume.clone())));
            cycle.has_advanced_a_search |= has_more_flavors;
            cycle.has_moved_on |= can_go && !has_more_flavors && self.lines[queue].park(head.kind);
        } else if victims.is_empty() {
            self.lines[queue].remove(head.kind, head.turn);
            self.admit(job, &assignment.picks, claims.clone());
            cycle.has_moved_on = true;
        } else {
            self.book(queue, claims.clone(), cycle);
            cycle.victims.extend(victims.iter().map(|&victim| (job, victim)));
            self.lines[queue].pin(*head);
            let rounds = u8::from(victims.iter().any(|victim| victim.seat.is_staying));
            self.workloads
                .entry(job)
                .and_modify(|workload| workload.eviction_rounds = workload.eviction_rounds.saturating_add(rounds));
        }
    }

    fn book(&mut self, queue: HolderId, claims: Claims, cycle: &mut Cycle) {
        self.quota_cache.quotas.take(queue, &claims);
        cycle.bookings.push((queue, claims));
    }

    /// Whether it still fits after the entries before it, without a victim of theirs for its own.
    fn fits_beside(&mut self, Entry { who, claims, victims, .. }: &Entry, cycle: &Cycle) -> bool {
        let earlier = || cycle.victims.iter().map(|(_, victim)| victim);
        if victims.iter().any(|victim| earlier().any(|other| other.seat == victim.seat)) {
            return false;
        }
        let leaving = || victims.iter().chain(earlier());
        leaving().for_each(|victim| self.quota_cache.set_aside(victim));
        let fits = self.quota_cache.quotas.fits(who.queue, claims);
        leaving().for_each(|victim| self.quota_cache.put_back(victim));
        if !fits || !victims.is_empty() || cycle.victims.is_empty() {
            return fits;
        }
        // One that evicts nobody starts at once, so it cannot count on quota that victims still hold.
        cycle.bookings.iter().for_each(|(queue, booked)| self.quota_cache.quotas.give_back(*queue, booked));
        let fits_now = self.quota_cache.quotas.fits(who.queue, claims);
        cycle.bookings.iter().for_each(|(queue, booked)| self.quota_cache.quotas.take(*queue, booked));
        fits_now
    }

    /// Only topology-aware admission looks at nodes.
    fn has_nodes_for(&mut self, Entry { head, assignment, victims, .. }: &Entry) -> bool {
        if !self.knows_topology {
            return true;
        }
        let placing = self.kinds.placing(head.kind, &assignment.picks);
        let held = |victim: &Victim| match &self.workloads[&victim.seat.job].stage {
            Stage::Admitted(admitted_workload) => &admitted_workload.placed[..],
            _ => &[],
        };
        let leaving = || victims.iter().flat_map(held);
        leaving().for_each(|pod| self.nodes.release(pod));
        let has_room = !placing.knows_topology || self.nodes.have_room_for(&placing);
        leaving().for_each(|pod| self.nodes.take(pod));
        has_room
    }
}
