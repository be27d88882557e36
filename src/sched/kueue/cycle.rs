//! The admission cycle: one head from each queue of a tree of cohorts, again and again until nothing changes.

use rustc_hash::FxHashMap;

use super::Controller;
use super::entry::Entry;
use super::flavors::{Grade, Picks};
use super::line::{Front, KindId};
use super::placing::Host;
use super::quota::Claim;
use super::quota_cache::{Contender, Victim};
use super::workload::Workload;
use crate::base::JobId;
use crate::model::{Claims, HolderId, Victims};

/// What the entries so far have done.
#[derive(Default)]
struct Cycle {
    /// They last only until its end.
    bookings: Vec<(HolderId, Claims)>,
    booked_hosts: Vec<Host>,
    victims: Vec<(JobId, Victim)>,
    has_moved_on: bool,
    has_advanced_a_search: bool,
    has_changed_quota: bool,
}

/// Where the flavor searches of skipped heads go on.
type Resumes = FxHashMap<JobId, Picks>;

fn hosts_of<'w>(workloads: &'w FxHashMap<JobId, Workload>, victim: &Victim) -> &'w [Host] {
    workloads[&victim.eviction_key.job].admitted().map_or(&[], |admitted| &admitted.hosts)
}

impl<'a> Controller<'a> {
    pub(super) fn contender(&self, queue: HolderId, front: &Front) -> Option<Contender<'a>> {
        Some(Contender { queue, rules: self.objects.holders[queue].queue.as_ref()?, turn: front.turn })
    }

    pub(super) fn run_cycles(&mut self, root: HolderId) {
        let (mut resumes, mut searches_in_vain, mut hopeful) = (Resumes::default(), 0, 0);
        let mut entries = Vec::new();
        // A head that bookings keep out would go round its flavors for ever. Once round is enough.
        while !self.is_admission_blocked() && searches_in_vain <= self.objects.flavors.len() {
            // **No hope.** Heads that can neither start nor evict do nothing but get parked, in whatever order.
            if !self.mode.reference && !self.knows_topology && !self.find_hope(root, &mut hopeful) {
                return self.occupied[root].iter().for_each(|&queue| self.lines[queue].park_all());
            }
            let cycle = self.run_cycle(root, &mut resumes, &mut entries);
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
                who.is_some_and(|who| self.quota_cache.has_hope(&who, self.kinds.least_choices(front.kind)))
            })
        };
        (*hopeful..queues.len()).chain(0..*hopeful).find(has_hope).map(|place| *hopeful = place).is_some()
    }

    pub(super) fn head_of(&self, queue: HolderId) -> Option<Front> {
        self.lines[queue].head_by(|kind| self.quota_cache.usage_rank(self.kinds[kind].route.local_queue()))
    }

    /// The flavors that a head would take as this kind, and whom it would evict.
    fn entry(&mut self, who: Contender<'a>, head: Front, kind: KindId, from: &[usize]) -> Entry<'a> {
        let mut assignment = self.quota_cache.assign(&who, &self.kinds[kind].choices, from);
        let placing = (self.knows_topology && assignment.grade != Grade::NoFit)
            .then(|| self.kinds.placing(kind, &assignment.picks));
        let (claims, mut victims) = (&assignment.claims, Vec::new());
        if let Some(placing) = placing.filter(|placing| placing.knows_topology()) {
            let mut has_nodes = |victims: &[Victim]| {
                self.nodes
                    .find_hosts(&placing, victims.iter().map(|victim| hosts_of(&self.workloads, victim)))
                    .is_some()
            };
            if assignment.grade != Grade::Fit || !has_nodes(&[]) {
                // To make room on nodes, whoever uses any of its resources may go.
                let contested: Vec<_> = claims.iter().map(|&(pair, _)| pair).collect();
                victims = self.quota_cache.victims(&who, claims, &contested, &mut has_nodes);
                assignment.grade = Grade::Preempt;
                if victims.is_empty() && self.nodes.find_hosts_if_empty(&placing).is_none() {
                    (assignment.grade, assignment.claims) = (Grade::NoFit, Claims::new());
                }
            }
        } else {
            let contested = self.quota_cache.contested(&who, claims);
            let may_get =
                |claim: &Claim| !contested.contains(&claim.0) || self.quota_cache.may_find_victims(&who, *claim);
            if !contested.is_empty() && claims.iter().all(may_get) {
                victims = self.quota_cache.victims(&who, claims, &contested, &mut |_| true);
            }
        }
        Entry { who, kind, rank: None, head, assignment, victims }
    }

    fn nominate(&mut self, queue: HolderId, head: Front, resumes: &Resumes) -> Option<Entry<'a>> {
        let (who, from) = (self.contender(queue, &head)?, resumes.get(&head.turn.job).map_or(&[][..], |from| from));
        let mut entry = self.entry(who, head, head.kind, from);
        // Partial admission halves its way to the fewest pods that it must leave out.
        let mut left_out = 1..if entry.is_open() { 0 } else { self.kinds[head.kind].spare_pods() + 1 };
        while !left_out.is_empty() {
            let middle = left_out.start + (left_out.end - left_out.start) / 2;
            let smaller = self.kinds.with_fewer_pods(head.kind, middle, &self.quota_cache.quotas);
            match self.entry(who, head, smaller, from) {
                found if found.is_open() => (entry, left_out.end) = (found, middle),
                _ => left_out.start = middle + 1,
            }
        }
        entry.rank =
            self.quota_cache.shares_fairly().then(|| self.quota_cache.rank_at(queue, &who, &entry.assignment.claims));
        Some(entry)
    }

    /// **Same answer.** `kept` has the entries of the last cycle, which hold until a job is admitted or evicted.
    fn run_cycle(&mut self, root: HolderId, resumes: &mut Resumes, kept: &mut Vec<Entry<'a>>) -> Cycle {
        let mut entries = Vec::new();
        for place in 0..self.occupied[root].len() {
            let queue = self.occupied[root][place];
            let Some(head) = self.head_of(queue) else { continue };
            let same = kept
                .iter()
                .position(|entry| entry.head.turn == head.turn)
                .filter(|_| !resumes.contains_key(&head.turn.job));
            entries.extend(same.map(|place| kept.swap_remove(place)).or_else(|| self.nominate(queue, head, resumes)));
        }
        kept.clear();
        let mut cycle = Cycle::default();
        // A head that cannot fit has no claims, so it books nothing and its place is of no account.
        for entry in entries.extract_if(.., |entry| entry.assignment.grade == Grade::NoFit).collect::<Vec<_>>() {
            self.take_entry(&entry, &mut cycle, resumes);
        }
        if !self.quota_cache.shares_fairly() {
            entries.sort_unstable_by_key(|entry| std::cmp::Reverse((entry.assignment.borrow_level, entry.who.turn)));
        }
        while let Some(last) = entries.len().checked_sub(1) {
            // **Only bookings left.** They bind only heads that could start or evict.
            let order_matters =
                self.quota_cache.shares_fairly() && (self.mode.reference || entries.iter().any(Entry::is_open));
            let next = if order_matters { self.quota_cache.nominee(root, &entries) } else { None };
            let entry = entries.remove(next.unwrap_or(last));
            let is_whole_search = !resumes.contains_key(&entry.head.turn.job);
            self.take_entry(&entry, &mut cycle, resumes);
            kept.extend((is_whole_search && !self.mode.reference).then_some(entry));
        }
        cycle.bookings.iter().for_each(|(queue, claims)| self.quota_cache.quotas.give_back(*queue, claims));
        self.nodes.give_back_hosts(&cycle.booked_hosts);
        for &(by, victim) in cycle.victims.iter().filter(|(_, victim)| victim.eviction_key.is_staying) {
            self.preempt(by, victim);
            (cycle.has_moved_on, cycle.has_changed_quota) = (true, true);
        }
        kept.retain(|_| !cycle.has_changed_quota);
        cycle
    }

    fn take_entry(&mut self, entry: &Entry, cycle: &mut Cycle, resumes: &mut Resumes) {
        let Entry { who, kind, head, assignment, victims, .. } = entry;
        let (queue, job, claims) = (who.queue, who.turn.job, &assignment.claims);
        resumes.remove(&job);
        let can_go = entry.is_open() && !self.is_admission_blocked() && self.fits_beside(entry, cycle);
        match can_go.then(|| self.hosts_beside(entry, cycle)).flatten() {
            Some(hosts) if victims.is_empty() => {
                self.lines[queue].remove(head.kind, head.turn);
                self.admit(job, *kind, &assignment.picks, claims.clone(), hosts);
                (cycle.has_moved_on, cycle.has_changed_quota) = (true, true);
            }
            Some(hosts) => {
                self.book(queue, claims.clone(), hosts, cycle);
                cycle.victims.extend(victims.iter().map(|&victim| (job, victim)));
                self.lines[queue].pin(*head);
            }
            None => {
                if !entry.is_open() && assignment.grade != Grade::NoFit && who.rules.reclaim != Victims::Any {
                    self.book_for_waiting_head(entry, cycle);
                }
                if assignment.resume.iter().any(|&place| place > 0) {
                    resumes.insert(job, assignment.resume.clone());
                    cycle.has_advanced_a_search = true;
                } else if !entry.is_open() {
                    cycle.has_moved_on |= self.lines[queue].park(head.kind);
                }
            }
        }
    }

    /// A head that can neither start nor evict keeps the other heads of its cycle from what it could not take back.
    fn book_for_waiting_head(&mut self, Entry { who, kind, assignment, .. }: &Entry, cycle: &mut Cycle) {
        let booking = |&claim| self.quota_cache.quotas.booking(who.queue, claim, assignment.borrow_level > 0);
        let claims = assignment.claims.iter().map(booking).collect();
        let placing = self.knows_topology.then(|| self.kinds.placing(*kind, &assignment.picks));
        let hosts = placing.and_then(|placing| self.nodes.find_hosts_if_empty(&placing));
        self.book(who.queue, claims, hosts.unwrap_or_default(), cycle);
    }

    fn book(&mut self, queue: HolderId, claims: Claims, hosts: Vec<Host>, cycle: &mut Cycle) {
        self.quota_cache.quotas.take(queue, &claims);
        self.nodes.take_hosts(&hosts);
        cycle.bookings.push((queue, claims));
        cycle.booked_hosts.extend(hosts);
    }

    /// Whether it still fits after the entries before it, without a victim of theirs for its own.
    fn fits_beside(&mut self, Entry { who, assignment, victims, .. }: &Entry, cycle: &Cycle) -> bool {
        let claims = &assignment.claims;
        let earlier = || cycle.victims.iter().map(|(_, victim)| victim);
        if victims.iter().any(|victim| earlier().any(|other| other.eviction_key == victim.eviction_key)) {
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

    /// The nodes that its topology gives it after the entries before it. Empty without a topology.
    fn hosts_beside(&mut self, Entry { kind, assignment, victims, .. }: &Entry, cycle: &Cycle) -> Option<Vec<Host>> {
        if !self.knows_topology {
            return Some(Vec::new());
        }
        let leaving =
            victims.iter().chain(cycle.victims.iter().map(|(_, victim)| victim).filter(|_| !victims.is_empty()));
        let placing = self.kinds.placing(*kind, &assignment.picks);
        self.nodes.find_hosts(&placing, leaving.map(|victim| hosts_of(&self.workloads, victim)))
    }
}
