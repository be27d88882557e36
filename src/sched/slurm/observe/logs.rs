//! The time that each pending job has spent under each reason and cause.

use smallvec::SmallVec;

use super::groups::{GroupId, Groups};
use super::log::{Log, Totals, WaitState, add};
use crate::base::{Id, Seconds, SimTime};
use crate::model::{Cause, Delay, Reason};
use crate::sched::slurm::state::{Entry, PendingId};

#[derive(Clone, Default)]
struct JobLog {
    /// The job's time until it last became eligible.
    before: Totals<WaitState>,
    /// While in a group, this lacks the group's log.
    log: Log,
    is_eligible: bool,
    group: Option<GroupId>,
}

impl JobLog {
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
    jobs: Vec<JobLog>,
    pub groups: Groups,
    /// Jobs near the head of the queue, each with its group's state and its own.
    exceptions: Vec<(PendingId, WaitState, WaitState)>,
    exceptions_since: SimTime,
}

impl Logs {
    fn credit_exceptions(&mut self, now: SimTime) {
        let span = now - std::mem::replace(&mut self.exceptions_since, now);
        for &(job, shared, exception) in self.exceptions.iter().filter(|_| span > Seconds::ZERO) {
            let totals = &mut self.jobs[job.index()].log.totals;
            add(totals, exception, span);
            add(totals, shared, span * -1);
        }
    }

    pub fn clear_exceptions(&mut self, now: SimTime) {
        self.credit_exceptions(now);
        self.exceptions.clear();
    }

    /// Gives one job a state other than its group's, until the next review.
    pub fn add_exception(&mut self, id: PendingId, exception: WaitState) {
        let shared = self.group_of(id).and_then(|group| self.groups.details[group].log.current());
        self.exceptions.extend(shared.filter(|&shared| shared != exception).map(|shared| (id, shared, exception)));
    }

    pub fn group_of(&self, id: PendingId) -> Option<GroupId> {
        self.jobs.get(id.index())?.group
    }

    pub fn cause_of(&self, id: PendingId) -> Option<Cause> {
        let job = self.jobs.get(id.index())?;
        let exception = self.exceptions.iter().find(|(job, ..)| *job == id).map(|&(.., exception)| exception);
        Some(exception.or(job.group.map_or(&job.log, |group| &self.groups.details[group].log).current())?.cause)
    }

    fn leave_group(&mut self, now: SimTime, id: PendingId) -> &mut JobLog {
        self.credit_exceptions(now);
        self.exceptions.retain(|(job, ..)| *job != id);
        self.jobs.resize_with(self.jobs.len().max(id.index() + 1), JobLog::default);
        let job = &mut self.jobs[id.index()];
        if let Some(group) = job.group.take() {
            self.groups.details[group].log.add_to(&mut job.log.totals, now, 1);
            self.groups.leave(group);
        }
        job
    }

    pub fn set_aside(&mut self, now: SimTime, id: PendingId, reason: Reason, is_eligible: bool) {
        let job = self.leave_group(now, id);
        job.set_eligible(now, is_eligible);
        job.log.switch(now, Some(WaitState::of_obstacle(reason)));
    }

    /// The job has in truth been eligible `since` then, while it was kept for its begin time.
    pub fn backdate(&mut self, now: SimTime, id: PendingId, since: SimTime) {
        let job = self.leave_group(now, id);
        job.set_eligible(now, true);
        add(&mut job.before, WaitState::of_obstacle(Reason::BeginTime), since - now);
        add(&mut job.log.totals, WaitState { reason: Reason::Priority, cause: Cause::BeforeReplay }, now - since);
    }

    pub fn enqueue(&mut self, now: SimTime, id: PendingId, entries: &[Entry]) {
        self.leave_group(now, id).set_eligible(now, true);
        let group = self.groups.join(entries.iter().map(|entry| entry.key).collect());
        let job = &mut self.jobs[id.index()];
        job.group = Some(group);
        self.groups.details[group].log.add_to(&mut job.log.totals, now, -1);
    }

    pub fn forget(&mut self, now: SimTime, id: PendingId) {
        *self.leave_group(now, id) = JobLog::default();
    }

    /// The job's time so far by cause, and the reason that it has had longest.
    pub fn account_for(&mut self, now: SimTime, id: PendingId) -> (SmallVec<[Delay; 4]>, Option<Reason>) {
        self.credit_exceptions(now);
        let Some(job) = self.jobs.get(id.index()) else { return Default::default() };
        let (mut lately, mut causes, mut reasons) = (Totals::new(), Totals::new(), Totals::new());
        job.log.add_to(&mut lately, now, 1);
        job.group.inspect(|&group| self.groups.details[group].log.add_to(&mut lately, now, 1));
        for (totals, is_wait) in [(&job.before, false), (&lately, job.is_eligible)] {
            for &(WaitState { reason, cause }, span) in totals {
                add(&mut causes, (cause, is_wait), span);
                add(&mut reasons, reason, span);
            }
        }
        let delays = causes.into_iter().map(|((cause, is_wait), length)| Delay { cause, length, is_wait });
        (delays.collect(), reasons.iter().max_by_key(|(_, total)| *total).map(|&(reason, _)| reason))
    }
}
