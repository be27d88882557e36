//! The time that each pending job has spent under each reason and cause.

use smallvec::SmallVec;

use super::groups::{GroupId, Groups};
use super::record::{Record, RecordId};
use crate::model::{Cause, Delay, Id, Reason, Seconds, SimTime};

/// What Slurm would show for a job, and what really keeps it waiting.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Stall {
    pub reason: Reason,
    pub cause: Cause,
}

impl Stall {
    fn of_obstacle(reason: Reason) -> Self {
        Self { reason, cause: Cause::of_obstacle(reason) }
    }
}

type Totals<K> = SmallVec<[(K, Seconds); 4]>;

fn add<K: PartialEq>(totals: &mut Totals<K>, key: K, span: Seconds) {
    match totals.iter_mut().find(|(known, _)| *known == key) {
        Some((_, total)) => *total += span,
        None if span != Seconds::ZERO => totals.push((key, span)),
        None => {}
    }
}

/// Time under each stall so far, and the stall that holds now.
#[derive(Clone, Default)]
pub struct Log {
    totals: Totals<Stall>,
    current: Option<(Stall, SimTime)>,
}

impl Log {
    pub fn current(&self) -> Option<Stall> {
        self.current.map(|(stall, _)| stall)
    }

    pub fn switch(&mut self, now: SimTime, stall: Option<Stall>) {
        if let Some((earlier, since)) = std::mem::replace(&mut self.current, stall.map(|stall| (stall, now))) {
            add(&mut self.totals, earlier, now - since);
        }
    }

    fn add_to(&self, totals: &mut Totals<Stall>, now: SimTime, sign: i64) {
        let running = self.current.map(|(stall, since)| (stall, now - since));
        self.totals.iter().copied().chain(running).for_each(|(stall, span)| add(totals, stall, span * sign));
    }
}

#[derive(Clone, Default)]
struct Waiter {
    /// Until it last became eligible.
    before: Totals<Stall>,
    /// While in a group, this lacks the group's log.
    log: Log,
    is_eligible: bool,
    group: Option<GroupId>,
}

impl Waiter {
    fn set_eligible(&mut self, now: SimTime, is_eligible: bool) {
        self.log.switch(now, None);
        if !(self.is_eligible && is_eligible) {
            std::mem::take(&mut self.log).add_to(&mut self.before, now, 1);
        }
        self.is_eligible = is_eligible;
    }
}

#[derive(Default)]
pub struct Logs {
    waiters: Vec<Waiter>,
    pub groups: Groups,
    /// Jobs near the head of the queue, each with its group's stall and its own.
    exceptions: Vec<(RecordId, Stall, Stall)>,
    exceptions_since: SimTime,
}

impl Logs {
    fn credit_exceptions(&mut self, now: SimTime) {
        let span = now - std::mem::replace(&mut self.exceptions_since, now);
        for &(job, shared, own) in self.exceptions.iter().filter(|_| span > Seconds::ZERO) {
            let totals = &mut self.waiters[job.index()].log.totals;
            add(totals, own, span);
            add(totals, shared, span * -1);
        }
    }

    pub fn clear_exceptions(&mut self, now: SimTime) {
        self.credit_exceptions(now);
        self.exceptions.clear();
    }

    /// Gives one job a stall other than its group's, until the next review.
    pub fn add_exception(&mut self, id: RecordId, own: Stall) {
        let shared = self.group_of(id).and_then(|group| self.groups.details[group].log.current());
        self.exceptions.extend(shared.filter(|&shared| shared != own).map(|shared| (id, shared, own)));
    }

    pub fn group_of(&self, id: RecordId) -> Option<GroupId> {
        self.waiters.get(id.index())?.group
    }

    pub fn cause_of(&self, id: RecordId) -> Option<Cause> {
        let waiter = self.waiters.get(id.index())?;
        let exception = self.exceptions.iter().find(|(job, ..)| *job == id).map(|&(.., own)| own);
        Some(exception.or(waiter.group.map_or(&waiter.log, |group| &self.groups.details[group].log).current())?.cause)
    }

    fn leave_group(&mut self, now: SimTime, id: RecordId) -> &mut Waiter {
        self.credit_exceptions(now);
        self.exceptions.retain(|(job, ..)| *job != id);
        self.waiters.resize_with(self.waiters.len().max(id.index() + 1), Waiter::default);
        let waiter = &mut self.waiters[id.index()];
        if let Some(group) = waiter.group.take() {
            self.groups.details[group].log.add_to(&mut waiter.log.totals, now, 1);
            self.groups.leave(group);
        }
        waiter
    }

    pub fn set_aside(&mut self, now: SimTime, id: RecordId, reason: Reason, is_eligible: bool) {
        let waiter = self.leave_group(now, id);
        waiter.set_eligible(now, is_eligible);
        waiter.log.switch(now, Some(Stall::of_obstacle(reason)));
    }

    /// The job has in truth been eligible `since` then, while it was kept for its begin time.
    pub fn backdate(&mut self, now: SimTime, id: RecordId, since: SimTime) {
        let waiter = self.leave_group(now, id);
        waiter.set_eligible(now, true);
        add(&mut waiter.before, Stall::of_obstacle(Reason::BeginTime), since - now);
        add(&mut waiter.log.totals, Stall { reason: Reason::Priority, cause: Cause::BeforeReplay }, now - since);
    }

    pub fn enqueue(&mut self, now: SimTime, id: RecordId, record: &Record) {
        self.leave_group(now, id).set_eligible(now, true);
        let group = self.groups.join(record.open_choices().map(|choice| choice.terms).collect());
        let waiter = &mut self.waiters[id.index()];
        waiter.group = Some(group);
        self.groups.details[group].log.add_to(&mut waiter.log.totals, now, -1);
    }

    pub fn forget(&mut self, now: SimTime, id: RecordId) {
        *self.leave_group(now, id) = Waiter::default();
    }

    /// The job's time so far by cause, and the reason that it has had longest.
    pub fn account_for(&mut self, now: SimTime, id: RecordId) -> (SmallVec<[Delay; 4]>, Option<Reason>) {
        self.credit_exceptions(now);
        let Some(waiter) = self.waiters.get(id.index()) else { return Default::default() };
        let (mut lately, mut causes, mut reasons) = (Totals::new(), Totals::new(), Totals::new());
        waiter.log.add_to(&mut lately, now, 1);
        waiter.group.inspect(|&group| self.groups.details[group].log.add_to(&mut lately, now, 1));
        for (totals, is_wait) in [(&waiter.before, false), (&lately, waiter.is_eligible)] {
            for &(Stall { reason, cause }, span) in totals {
                add(&mut causes, (cause, is_wait), span);
                add(&mut reasons, reason, span);
            }
        }
        let delays = causes.into_iter().map(|((cause, is_wait), length)| Delay { cause, length, is_wait });
        (delays.collect(), reasons.iter().max_by_key(|(_, total)| *total).map(|&(reason, _)| reason))
    }
}
