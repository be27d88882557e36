//! What each job waits on, and for how long. An observer: it follows the state, not the passes, and changes no start.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Slurm;
use super::record::{Record, RecordId, Terms};
use super::slab::Slab;
use crate::model::{Id, Reason, Seconds, SimTime, define_id};

define_id!(GroupId);

type AllTerms = SmallVec<[Terms; 1]>;

/// Time under each reason so far, and the reason that holds now.
#[derive(Clone, Default)]
struct Log {
    totals: SmallVec<[(Reason, Seconds); 3]>,
    current: Option<(Reason, SimTime)>,
}

impl Log {
    fn add(&mut self, reason: Reason, span: Seconds) {
        match self.totals.iter_mut().find(|(known, _)| *known == reason) {
            Some((_, total)) => *total += span,
            None => self.totals.push((reason, span)),
        }
    }

    fn switch(&mut self, now: SimTime, reason: Option<Reason>) {
        if let Some((earlier, since)) = std::mem::replace(&mut self.current, reason.map(|reason| (reason, now))) {
            self.add(earlier, now - since);
        }
    }

    fn add_log(&mut self, now: SimTime, other: &Self, sign: i64) {
        let running = other.current.map(|(reason, since)| (reason, now - since));
        other.totals.iter().copied().chain(running).for_each(|(reason, span)| self.add(reason, span * sign));
    }
}

/// Queued jobs with the same terms are held up by the same thing, so one log serves them all.
struct Group {
    terms: AllTerms,
    members: u32,
    log: Log,
}

#[derive(Clone, Default)]
struct Waiter {
    /// While in a group, this lacks the group's log.
    log: Log,
    group: Option<GroupId>,
}

#[derive(Default)]
pub struct Reasons {
    waiters: Vec<Waiter>,
    groups: Slab<GroupId, Group>,
    group_of: FxHashMap<AllTerms, GroupId>,
    /// The first job in each partition that nothing holds up. It waits on Resources, where its group waits on Priority.
    heads: Vec<RecordId>,
    heads_since: SimTime,
    seen_revision: u64,
}

impl Reasons {
    fn credit_heads(&mut self, now: SimTime) {
        let span = now - std::mem::replace(&mut self.heads_since, now);
        for head in self.heads.iter().filter(|_| span > Seconds::ZERO) {
            self.waiters[head.index()].log.add(Reason::Resources, span);
            self.waiters[head.index()].log.add(Reason::Priority, span * -1);
        }
    }

    fn leave_group(&mut self, now: SimTime, id: RecordId) -> &mut Waiter {
        self.credit_heads(now);
        self.heads.retain(|&head| head != id);
        self.waiters.resize_with(self.waiters.len().max(id.index() + 1), Waiter::default);
        let waiter = &mut self.waiters[id.index()];
        if let Some(group) = waiter.group.take() {
            waiter.log.add_log(now, &self.groups[group].log, 1);
            self.groups[group].members -= 1;
            if self.groups[group].members == 0 {
                self.group_of.remove(&self.groups.remove(group).terms);
            }
        }
        waiter
    }

    pub fn set_aside(&mut self, now: SimTime, id: RecordId, reason: Reason) {
        self.leave_group(now, id).log.switch(now, Some(reason));
    }

    pub fn enqueue(&mut self, now: SimTime, id: RecordId, record: &Record) {
        self.leave_group(now, id).log.switch(now, None);
        let terms: AllTerms = record.open_choices().map(|choice| choice.terms).collect();
        let new_group =
            |terms: &AllTerms| self.groups.insert(Group { terms: terms.clone(), members: 0, log: Log::default() });
        let group = *self.group_of.entry(terms).or_insert_with_key(new_group);
        self.groups[group].members += 1;
        let waiter = &mut self.waiters[id.index()];
        waiter.group = Some(group);
        waiter.log.add_log(now, &self.groups[group].log, -1);
    }

    pub fn forget(&mut self, now: SimTime, id: RecordId) {
        *self.leave_group(now, id) = Waiter::default();
    }

    pub fn longest(&mut self, now: SimTime, id: RecordId) -> Option<Reason> {
        self.credit_heads(now);
        let waiter = &self.waiters[id.index()];
        let mut log = waiter.log.clone();
        waiter.group.inspect(|&group| log.add_log(now, &self.groups[group].log, 1));
        log.totals
            .iter()
            .filter(|(_, total)| *total > Seconds::ZERO)
            .max_by_key(|(_, total)| *total)
            .map(|&(reason, _)| reason)
    }
}

impl Slurm<'_> {
    /// What keeps a queued job from starting, other than busy nodes and the jobs ahead of it.
    pub(super) fn holdup(&self, terms: &Terms) -> Option<Reason> {
        let demand = &self.shapes[terms.shape].demand;
        let lacks_nodes = || {
            if self.site.reservations.is_empty() && demand.allowed.is_within(&self.occupancy.up) {
                return None;
            }
            let mut nodes = demand.allowed.shared_with(&self.occupancy.up);
            if self.apply_reservations(terms, self.now, terms.planned_limit(), &mut nodes).starts > self.now {
                return Some(Reason::Reservation);
            }
            let enough = nodes.len() >= demand.nodes.min
                && demand.required.as_ref().is_none_or(|required| required.is_within(&nodes));
            (!enough).then_some(Reason::ReqNodeNotAvail)
        };
        self.limit_in_the_way(terms).map(|(_, reason)| reason).or_else(lacks_nodes)
    }

    /// A limit stays a job's reason until a pass reaches the job again, which behind a blocked job only backfill does.
    pub(super) fn review_reasons(&mut self, after_backfill: bool) {
        let now = self.now;
        let Some(mut reasons) =
            self.reasons.take_if(|reasons| after_backfill || reasons.seen_revision != self.timers.revision)
        else {
            return;
        };
        reasons.seen_revision = self.timers.revision;
        reasons.credit_heads(now);
        let has_backfill = self.site.policy.backfill.interval.is_some();
        let mut headless = SmallVec::<[_; 8]>::new();
        for group in reasons.groups.values_mut() {
            let mut reason = None;
            for terms in &group.terms {
                let (holdup, partition) = (self.holdup(terms), self.shapes[terms.shape].partition);
                reason = if holdup.is_none() { Some(Reason::Priority) } else { reason.or(holdup) };
                if holdup.is_none() && !headless.contains(&partition) {
                    headless.push(partition);
                }
            }
            let current = group.log.current.map(|(current, _)| current);
            let lingers = matches!(current, Some(Reason::Limit(..)))
                && reason == Some(Reason::Priority)
                && !after_backfill
                && has_backfill;
            if current != reason && !lingers {
                group.log.switch(now, reason);
            }
        }
        reasons.heads.clear();
        for rank in 0.. {
            let Some(entry) = (!headless.is_empty()).then(|| self.queue.get(rank)).flatten() else { break };
            if headless.contains(&entry.partition) && self.holdup(&entry.terms).is_none() {
                // A job that names its nodes blocks only those, so the next job is a head as well.
                if self.shapes[entry.terms.shape].demand.required.is_none() {
                    headless.retain(|partition| *partition != entry.partition);
                }
                if let Some(group) = reasons.waiters[entry.record.index()].group {
                    reasons.groups[group].log.switch(now, Some(Reason::Priority));
                }
                if !reasons.heads.contains(&entry.record) {
                    reasons.heads.push(entry.record);
                }
            }
        }
        self.reasons = Some(reasons);
    }
}
