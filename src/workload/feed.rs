//! Hands out a trace's jobs as their time comes, or as their users get the results that they were waiting for.
//!
//! A run numbers jobs in the order in which they come. Where users wait, that differs from the order of the plan.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::cycle;
use crate::base::{Id, IdVec, JobId, Seconds, SimTime};
use crate::model::{Ask, FollowUp, Trace};

pub struct Feed<'a> {
    trace: &'a Trace,
    /// The next that waits for no result.
    next: JobId,
    reactions: Option<Reactions<'a>>,
    /// The next of either kind, with its time.
    first: Option<(SimTime, JobId)>,
}

struct Reactions<'a> {
    follow_ups: &'a [FollowUp],
    /// For each follow-up, how many jobs it still waits for.
    awaited: Vec<u32>,
    planned: IdVec<JobId, Planned>,
    due: BinaryHeap<Reverse<(SimTime, JobId)>>,
    submissions: IdVec<JobId, (JobId, SimTime)>,
}

#[derive(Clone, Copy, Default)]
struct Planned {
    is_follow_up: bool,
    awaited_by: Option<u32>,
    id_in_run: Option<JobId>,
}

impl<'a> Reactions<'a> {
    fn new(trace: &Trace, follow_ups: &'a [FollowUp]) -> Self {
        let mut planned = trace.jobs.map(|_| Planned::default());
        for (place, follow_up) in (0..).zip(follow_ups) {
            JobId::each(&follow_up.jobs).for_each(|job| planned[job].is_follow_up = true);
            JobId::each(&follow_up.after).for_each(|job| planned[job].awaited_by = Some(place));
        }
        let awaited = follow_ups.iter().map(|follow_up| JobId::each(&follow_up.after).count() as u32).collect();
        Self { follow_ups, awaited, planned, due: BinaryHeap::new(), submissions: IdVec::default() }
    }
}

impl<'a> Feed<'a> {
    pub fn new(trace: &'a Trace, follow_ups: &'a [FollowUp]) -> Self {
        let reactions = (!follow_ups.is_empty()).then(|| Reactions::new(trace, follow_ups));
        let mut feed = Self { trace, next: JobId::at(0), reactions, first: None };
        feed.find_first();
        feed
    }

    #[inline]
    fn find_first(&mut self) {
        let unconditional = self.trace.jobs.get(self.next.index()).map(|job| (job.submit, self.next));
        self.first = match self.reactions.as_ref().and_then(|reactions| reactions.due.peek()) {
            Some(&Reverse(due)) => Some(unconditional.map_or(due, |other| other.min(due))),
            None => unconditional,
        }
    }

    pub fn next_time(&self) -> Option<SimTime> {
        self.first.map(|(time, _)| time)
    }

    /// The next submission of the plan, if it is due: one job, or all tasks of an array.
    #[inline(always)]
    pub fn take_due(&mut self, now: SimTime) -> Option<Range<JobId>> {
        self.first.filter(|&(time, _)| time <= now).map(|(_, first)| self.take(first, now))
    }

    #[inline]
    fn take(&mut self, first: JobId, now: SimTime) -> Range<JobId> {
        let jobs = first..first.plus(self.trace.jobs[first].ask.array().map_or(1, |task| task.task_count));
        if first == self.next {
            self.next = jobs.end;
        }
        if let Some(reactions) = &mut self.reactions {
            if reactions.planned[first].is_follow_up {
                reactions.due.pop();
            }
            for job in JobId::each(&jobs) {
                reactions.planned[job].id_in_run = Some(reactions.submissions.push((job, now)));
            }
            while reactions.planned.get(self.next.index()).is_some_and(|job| job.is_follow_up) {
                self.next = self.next.plus(1);
            }
        }
        self.find_first();
        jobs
    }

    /// With the run's own ids in its dependency.
    #[inline]
    pub fn ask_of(&self, planned: JobId) -> Cow<'a, Ask> {
        let ask = &self.trace.jobs[planned].ask;
        match self.reactions.as_ref().filter(|_| ask.dependency().is_some()) {
            Some(reactions) => Cow::Owned(ask.moved(Seconds::ZERO, |job| reactions.planned[job].id_in_run)),
            None => Cow::Borrowed(ask),
        }
    }

    pub fn in_plan(&self, job: JobId) -> JobId {
        self.reactions.as_ref().map_or(job, |reactions| reactions.submissions[job].0)
    }

    pub fn in_run(&self, planned: JobId) -> JobId {
        self.reactions.as_ref().and_then(|reactions| reactions.planned[planned].id_in_run).unwrap_or(planned)
    }

    /// The job has ended for good, or was refused or cancelled.
    pub fn note_gone(&mut self, job: JobId, now: SimTime) {
        let Some(reactions) = &mut self.reactions else { return };
        let Some(place) = reactions.planned[reactions.submissions[job].0].awaited_by else { return };
        let (follow_up, awaited) = (&reactions.follow_ups[place as usize], &mut reactions.awaited[place as usize]);
        *awaited -= 1;
        let time = cycle::when_lively(now + follow_up.think, follow_up.liveliness);
        if *awaited == 0 && time < follow_up.until {
            let leads = |job: &JobId| self.trace.jobs[*job].ask.array().is_none_or(|task| task.position == 0);
            reactions.due.extend(JobId::each(&follow_up.jobs).filter(leads).map(|job| Reverse((time, job))));
            self.find_first();
        }
    }

    /// Empty if nobody waits for results.
    pub fn into_submissions(self) -> Vec<(JobId, SimTime)> {
        self.reactions.map(|reactions| reactions.submissions.to_vec()).unwrap_or_default()
    }
}
