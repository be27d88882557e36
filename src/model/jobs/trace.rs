//! A list of jobs, independent of any site.

use std::borrow::Cow;
use std::hash::Hash;
use std::num::NonZeroU32;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::ask::Ask;
use super::recording::Recording;
use super::request::{Request, Step};
use crate::base::{
    AccountNameId, ClassNameId, Clock, Id, IdVec, JobId, RequestId, Seconds, SimTime, UserId, most_jobs,
};
use crate::model::ledger::rows::Outcome;

#[derive(Clone, Debug, Default)]
pub struct Trace {
    /// In order of submission. The tasks of an array are neighbours.
    pub jobs: IdVec<JobId, Job>,
    pub requests: IdVec<RequestId, Request>,
    pub users: IdVec<UserId, String>,
    pub accounts: IdVec<AccountNameId, String>,
    pub classes: IdVec<ClassNameId, String>,
    pub steps: Vec<(JobId, Step)>,
    /// In order of time. Each is for one job or all tasks of an array.
    pub commands: Vec<(SimTime, Range<JobId>, JobCommand)>,
    pub clock: Clock,
    pub recording: Option<Recording>,
    /// Ids and names end to end, since a million small strings would double the memory.
    labels: String,
}

#[derive(Clone, Debug)]
pub struct Job {
    pub label: Label,
    pub submit: SimTime,
    pub ask: Ask,
    pub work: Work,
}

/// What an administrator does to a job with scontrol.
#[derive(Clone, Copy, Debug)]
pub enum JobCommand {
    Hold,
    Release,
    SetTimeLimit(Seconds),
    /// By a negative amount to shorten it.
    AddTime(Seconds),
}

/// What the job does once it runs. No scheduler sees this.
#[derive(Clone, Copy, Debug)]
pub struct Work {
    pub run_time: Seconds,
    /// How it ends if nothing stops it.
    pub exit: Outcome,
    /// With one, `run_time` is what it would take on the class's reference card.
    pub class: Option<ClassNameId>,
    /// Seconds from its start, after which its user has walked away.
    pub idle_from: Option<NonZeroU32>,
    /// The seconds past its time limit for which Slurm is recorded to have let it run.
    pub overrun: u32,
}

impl Work {
    pub fn fixed(run_time: Seconds, exit: Outcome) -> Self {
        Self { run_time, exit, class: None, idle_from: None, overrun: 0 }
    }

    pub fn left_idle_after(self, active: Seconds) -> Self {
        Self { idle_from: NonZeroU32::new(active.0.clamp(1, u32::MAX.into()) as u32), ..self }
    }

    pub fn active_for(&self) -> Option<Seconds> {
        self.idle_from.map(|seconds| Seconds(seconds.get().into()))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label {
    start: u32,
    id_len: u16,
    name_len: u16,
}

impl Trace {
    /// A job without an id of its own is numbered from 1 in order of submission, as Slurm would.
    #[inline(always)]
    pub fn id_of(&self, job: JobId) -> Cow<'_, str> {
        match self.jobs[job].label {
            Label { id_len: 0, .. } => itoa::Buffer::new().format(job.index() + 1).to_owned().into(),
            label => self.labels[label.start as usize..][..label.id_len.into()].into(),
        }
    }

    /// For a forecast from a past moment, that moment. Nothing later may be used.
    pub fn known_until(&self) -> Option<SimTime> {
        self.recording.as_ref()?.cut_off.filter(|cut_off| cut_off.is_past).map(|cut_off| cut_off.at)
    }

    /// The jobs submitted within a period, at either of its ends included.
    pub fn submitted_within(&self, period: &Range<SimTime>) -> Range<JobId> {
        let first = self.jobs.partition_point(|job| job.submit < period.start);
        JobId::at(first)..JobId::at(self.jobs.partition_point(|job| job.submit <= period.end).max(first))
    }

    /// These of its jobs at these times, which must rise. They are numbered afresh, and keep their names.
    pub fn rearranged(&self, order: impl Iterator<Item = (JobId, SimTime)>) -> Self {
        let (mut jobs, mut new_ids) = (IdVec::default(), self.jobs.map(|_| None));
        for (id, submit) in order {
            let old = &self.jobs[id];
            let label = Label { start: old.label.start + u32::from(old.label.id_len), id_len: 0, ..old.label };
            let ask = old.ask.moved(submit - old.submit, |job| new_ids[job]);
            new_ids[id] = Some(jobs.push(Job { label, submit, ask, work: old.work }));
        }
        Self {
            jobs,
            requests: self.requests.clone(),
            users: self.users.clone(),
            accounts: self.accounts.clone(),
            classes: self.classes.clone(),
            steps: Vec::new(),
            commands: Vec::new(),
            clock: self.clock,
            recording: None,
            labels: self.labels.clone(),
        }
    }

    #[inline(always)]
    pub fn name_of(&self, job: JobId) -> &str {
        let label = self.jobs[job].label;
        &self.labels[label.start as usize + usize::from(label.id_len)..][..label.name_len.into()]
    }
}

/// Collects jobs in any order, storing each distinct request, user and account once.
#[derive(Default)]
pub struct TraceBuilder {
    trace: Trace,
    requests: FxHashMap<Request, RequestId>,
    users: FxHashMap<String, UserId>,
    accounts: FxHashMap<String, AccountNameId>,
    classes: FxHashMap<String, ClassNameId>,
}

fn intern<I: Id, T>(ids: &mut FxHashMap<T::Owned, I>, items: &mut IdVec<I, T::Owned>, item: &T) -> I
where
    T: ToOwned<Owned: Hash + Eq> + Hash + Eq + ?Sized,
{
    ids.get(item).copied().unwrap_or_else(|| *ids.entry(item.to_owned()).or_insert(items.push(item.to_owned())))
}

impl TraceBuilder {
    pub fn with_room_for(jobs: usize) -> Self {
        let mut builder = Self::default();
        builder.make_room_for(jobs);
        builder
    }

    pub fn make_room_for(&mut self, jobs: usize) {
        self.trace.jobs.reserve(jobs.min(most_jobs()));
    }

    pub fn request(&mut self, request: &Request) -> RequestId {
        intern(&mut self.requests, &mut self.trace.requests, request)
    }

    /// Under an id of its own, so that it can be changed later.
    pub fn separate_request(&mut self, request: Request) -> RequestId {
        self.trace.requests.push(request)
    }

    pub fn user(&mut self, name: &str) -> UserId {
        intern(&mut self.users, &mut self.trace.users, name)
    }

    pub fn account(&mut self, name: &str) -> AccountNameId {
        intern(&mut self.accounts, &mut self.trace.accounts, name)
    }

    pub fn class(&mut self, name: &str) -> ClassNameId {
        intern(&mut self.classes, &mut self.trace.classes, name)
    }

    /// `None` once the trace is full.
    #[inline(always)]
    pub fn push(&mut self, id: &str, name: &str, submit: SimTime, ask: Ask, work: Work) -> Option<Label> {
        let label = Label {
            start: self.trace.labels.len().try_into().ok().filter(|_| self.trace.jobs.len() < most_jobs())?,
            id_len: id.len().try_into().ok()?,
            name_len: name.len().try_into().ok()?,
        };
        self.trace.labels.push_str(id);
        self.trace.labels.push_str(name);
        self.trace.jobs.push(Job { label, submit, ask, work });
        Some(label)
    }

    /// Jobs submitted in the same second keep the order in which they were pushed.
    pub fn finish(mut self, clock: Clock) -> Trace {
        if !self.trace.jobs.is_sorted_by_key(|job| job.submit) {
            self.trace.jobs.sort_by_key(|job| job.submit);
        }
        Trace { clock, ..self.trace }
    }
}
