//! The running and the waiting jobs as a trace. A running job is played again from its start, so that it has its nodes,
//! its limits and its usage. A waiting one joins the queue at the moment of the forecast, with its age.

use std::ops::Range;

use rustc_hash::{FxHashMap, FxHashSet};

use super::history::History;
use crate::base::{Clock, Id, JobId, RequestId, Seconds, SimTime};
use crate::model::{
    After, ArrayTask, Ask, Conditions, Dependency, Inheritance, Job, Outcome, Prerequisite, Request, Site, Trace,
    TraceBuilder, Work,
};

/// A job that is not yet submitted. It is submitted behind the waiting ones.
#[derive(Clone, PartialEq)]
pub struct NewJob {
    pub user: String,
    pub account: Option<String>,
    pub request: Request,
    pub time_limit: Option<Seconds>,
    pub begin: Option<SimTime>,
    /// On jobs of the history.
    pub dependency: Option<Dependency>,
}

/// What one future makes of all that is not known. The jobs are those of the history.
pub trait Chances {
    /// Of an unfinished job, from its start. `None` if it runs until its time limit ends it.
    fn run_time(&mut self, job: JobId) -> Option<Seconds>;

    /// When something that the history does not show lets go of a waiting job. [`SimTime::NEVER`] holds it.
    fn release(&mut self, job: JobId) -> Option<SimTime>;

    /// Added to the job's own nice value.
    fn nice(&mut self, _job: JobId) -> i32 {
        0
    }
}

pub struct Present<'a> {
    history: &'a History,
    /// The history's unfinished jobs, in the order of every trace made here: the running ones first.
    pub jobs: Vec<JobId>,
    /// The places of the waiting ones.
    pub waiting: Range<JobId>,
    places: FxHashMap<JobId, JobId>,
    /// For each throttled array, its first place and how many tasks may run.
    throttles: FxHashMap<JobId, (JobId, u32)>,
    /// The jobs that others need to succeed, and that therefore end in time.
    must_succeed: FxHashSet<JobId>,
    clock: Clock,
}

/// The trace under construction, with each request of the history copied once.
struct Draft<'a> {
    history: &'a History,
    builder: TraceBuilder,
    requests: FxHashMap<(RequestId, bool, i32), RequestId>,
}

impl Draft<'_> {
    fn add(&mut self, like: JobId, submit: SimTime, conditions: Conditions, work: Work, nice: i32) {
        let (trace, builder) = (&self.history.trace, &mut self.builder);
        let (ask, hold) = (&trace.jobs[like].ask, conditions.begin == Some(SimTime::NEVER));
        let request = *self.requests.entry((ask.request, hold, nice)).or_insert_with(|| {
            let request = &trace.requests[ask.request];
            builder.separate_request(Request { hold, nice: request.nice.saturating_add(nice), ..request.clone() })
        });
        let conditions = Conditions { begin: conditions.begin.filter(|_| !hold), ..conditions };
        let account = ask.account.map(|account| builder.account(&trace.accounts[account]));
        let (user, time_limit) = (builder.user(&trace.users[ask.user]), ask.time_limit);
        builder.push(
            "",
            "",
            submit,
            Ask { user, account, request, time_limit, conditions: Some(conditions.into()) },
            work,
        );
    }
}

impl<'a> Present<'a> {
    pub fn of(history: &'a History, site: &Site) -> Self {
        let mut jobs: Vec<_> = history.jobs.ids().filter(|&job| history.jobs[job].is_running()).collect();
        jobs.sort_by_key(|&job| history.jobs[job].start);
        let running = jobs.len();
        jobs.extend(history.jobs.ids().filter(|&job| history.jobs[job].is_waiting()));
        let places: FxHashMap<_, _> = jobs.iter().enumerate().map(|(place, &job)| (job, JobId::at(place))).collect();

        let stated =
            history.queue.iter().filter_map(|(job, queued)| Some((*history.arrays.get(job)?, queued.throttle?)));
        let (stated, mut throttles, mut running_tasks) =
            (stated.collect::<FxHashMap<_, _>>(), FxHashMap::default(), FxHashMap::<_, u32>::default());
        for (place, job) in jobs.iter().enumerate() {
            let Some((array, &most)) = history.arrays.get(job).and_then(|array| stated.get_key_value(array)) else {
                continue;
            };
            let tasks = running_tasks.entry(array).or_default();
            *tasks += u32::from(place < running);
            // A throttle may have been lowered after its tasks started.
            throttles.entry(*array).or_insert((JobId::at(place), most)).1 = most.max(*tasks);
        }
        let prerequisites =
            history.queue.values().flat_map(|queued| &queued.dependency).flat_map(|on| &on.prerequisites);
        let needed: FxHashSet<_> =
            prerequisites.filter(|named| named.after == After::Success).map(|named| &named.jobs).collect();
        // The controller's timers keep their phase.
        let earliest = jobs.first().and_then(|&job| history.jobs[job].start).unwrap_or(history.at);
        let start = (earliest - Seconds::ONE).floor(history.trace.clock.start, site.policy.priority.calc_period);
        Self {
            history,
            waiting: JobId::at(running)..JobId::at(jobs.len()),
            jobs,
            places,
            throttles,
            must_succeed: needed.into_iter().flat_map(JobId::each).collect(),
            clock: Clock { start, ..history.trace.clock },
        }
    }

    /// In the places of this trace, and without the jobs that have ended or come later.
    fn dependency(&self, dependency: &Dependency, before: JobId) -> Dependency {
        let mut prerequisites = Vec::new();
        for Prerequisite { after, jobs } in &dependency.prerequisites {
            let places: Vec<_> =
                JobId::each(jobs).filter_map(|job| self.places.get(&job).filter(|&&place| place < before)).collect();
            let neighbours = places.chunk_by(|a, b| a.plus(1) == **b);
            prerequisites.extend(
                neighbours.map(|run| Prerequisite { after: *after, jobs: *run[0]..run[0].plus(run.len() as u32) }),
            );
        }
        Dependency { prerequisites, ..*dependency }
    }

    fn conditions(&self, place: JobId, job: JobId, chances: &mut impl Chances) -> Conditions {
        let (history, progress, ask) = (self.history, self.history.jobs[job], &self.history.trace.jobs[job].ask);
        let (queued, array) = (history.queue.get(&job), history.arrays.get(&job));
        let throttle = array.and_then(|array| self.throttles.get(array));
        let inheritance = Inheritance {
            queued_since: Some(progress.eligible.unwrap_or(history.at)).filter(|&since| since <= history.at),
            running_on: progress.start.map(|_| history.nodes.get(&job).cloned().unwrap_or_default()),
            exemption: ask.exemption(),
            priority: queued
                .filter(|_| progress.eligible.is_some_and(|since| since <= history.at))
                .and_then(|queued| queued.priority),
            first_of_array: throttle.map(|&(first, _)| first),
            ..Inheritance::default()
        };
        let task = ArrayTask {
            index: 0,
            position: 0,
            task_count: 1,
            highest_index: 0,
            throttle: throttle.map(|&(_, most)| most),
        };
        let begin = match queued.and_then(|queued| queued.obstacle) {
            _ if progress.is_running() => None,
            Some(_) => Some(SimTime::NEVER),
            None => progress.eligible.filter(|&eligible| eligible > history.at).or_else(|| chances.release(job)),
        };
        let all_wait = |jobs: Range<JobId>| {
            JobId::each(&jobs).all(|job| history.jobs.get(job.index()).is_some_and(|job| job.is_waiting()))
        };
        Conditions {
            array: array.map(|_| task),
            component: ask.component().filter(|component| all_wait(component.siblings(job))),
            begin,
            dependency: queued.and_then(|queued| queued.dependency.as_ref()).map(|on| self.dependency(on, place)),
            inheritance: Some(inheritance.into()),
            ..Conditions::default()
        }
    }

    fn work(&self, job: JobId, chances: &mut impl Chances) -> Work {
        let (limit, ran) = (
            self.history.limits[job].min(Seconds::LONGEST),
            self.history.jobs[job].start.map(|start| self.history.at - start),
        );
        // A job that is past its limit already is let run until the moment of the forecast.
        let overrun = ran.map_or(Seconds::ZERO, |ran| ran + Seconds::ONE - limit).max(Seconds::ZERO);
        let to_the_limit = if self.must_succeed.contains(&job) { limit + overrun } else { Seconds::LONGEST };
        Work {
            overrun: overrun.0 as u32,
            ..Work::fixed(chances.run_time(job).unwrap_or(to_the_limit), Outcome::Completed)
        }
    }

    /// The new job, if there is one, has the place `waiting.end`. Each of `arrivals` is like a job of the history.
    pub fn trace(&self, chances: &mut impl Chances, new_job: Option<&NewJob>, arrivals: &[(SimTime, JobId)]) -> Trace {
        let history = self.history;
        let builder = TraceBuilder::with_room_for(self.jobs.len() + arrivals.len() + 1);
        let mut draft = Draft { history, builder, requests: FxHashMap::default() };
        for (place, &job) in self.jobs.iter().enumerate() {
            let conditions = self.conditions(JobId::at(place), job, chances);
            draft.add(
                job,
                history.jobs[job].start.unwrap_or(history.at),
                conditions,
                self.work(job, chances),
                chances.nice(job),
            );
        }
        if let Some(job) = new_job {
            let (builder, dependency) =
                (&mut draft.builder, job.dependency.as_ref().map(|on| self.dependency(on, self.waiting.end)));
            let ask = Ask {
                user: builder.user(&job.user),
                account: job.account.as_ref().map(|name| builder.account(name)),
                request: builder.separate_request(job.request.clone()),
                time_limit: job.time_limit,
                conditions: Some(Conditions { begin: job.begin, dependency, ..Conditions::default() }.into()),
            };
            builder.push("", "", history.at, ask, Work::fixed(Seconds::LONGEST, Outcome::Completed));
        }
        for &(submit, like) in arrivals {
            let (progress, ask) = (history.jobs[like], &history.trace.jobs[like].ask);
            let run_time =
                progress.end.zip(progress.start).map(|(end, start)| end - start).or_else(|| chances.run_time(like));
            let work = Work::fixed(run_time.unwrap_or(Seconds::LONGEST), Outcome::Completed);
            let task =
                ask.array().map(|task| ArrayTask { index: 0, position: 0, task_count: 1, highest_index: 0, ..task });
            let inheritance = Some(Inheritance { exemption: ask.exemption(), ..Inheritance::default() }.into());
            draft.add(
                like,
                submit,
                Conditions { array: task, inheritance, ..Conditions::default() },
                work,
                chances.nice(like),
            );
        }
        let mut trace = draft.builder.finish(self.clock);
        join_tasks(&mut (*trace.jobs)[self.waiting.start.index()..]);
        trace
    }
}

/// Neighbouring tasks that ask for the same wait as one, as they do in Slurm.
fn join_tasks(jobs: &mut [Job]) {
    let terms = |Job { submit, ask, .. }: &Job| (*submit, ask.user, ask.account, ask.request, ask.time_limit);
    let alike =
        |a: &Job, b: &Job| a.ask.array().is_some() && terms(a) == terms(b) && a.ask.conditions == b.ask.conditions;
    for tasks in jobs.chunk_by_mut(alike) {
        let task_count = tasks.len() as u32;
        for (position, job) in (0..).zip(tasks) {
            if let Some(task) = job.ask.conditions.as_mut().and_then(|conditions| conditions.array.as_mut()) {
                (task.position, task.task_count) = (position, task_count);
            }
        }
    }
}
