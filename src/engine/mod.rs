//! The life of a job, from submission to its row in the Ledger, over a World that supplies time and job ends.

mod availability;
mod device_sharing;
mod fabric;
mod holdings;
mod sharing;
mod simulated;
mod speed;
mod steps;
mod world;

use std::ops::Range;

use self::availability::NodeAvailability;
pub use self::device_sharing::DeviceSharing;
use self::holdings::Holdings;
pub use self::simulated::SimulatedWorld;
pub use self::speed::{Ratio, Speed};
pub use self::world::{End, World};
use crate::base::{AttemptId, Id, JobId, JobMap, Seconds, SimTime};
use crate::model::{Attempt, FollowUp, JobCommand, JobFate, Ledger, Outcome, Reason, Site, Trace};
use crate::sched;
use crate::sched::interface::{Decision, Event, Launch, Mode, Scheduler, Submission};
use crate::workload::Feed;

#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    pub mode: Mode,
    /// With any, the trace is only a plan, and the Ledger's `submissions` say what came of it.
    pub follow_ups: &'a [FollowUp],
    /// Which of a scenario's runs this is. Nodes fail at other times in each.
    pub run: u32,
    /// When to note shares and priorities, in rising order.
    pub snapshots_at: &'a [SimTime],
    /// The run is cut off after this second.
    pub stop_at: Option<SimTime>,
    /// If there are any, the run is also cut off once all of these have started or left the queue.
    pub awaited: &'a [JobId],
    /// Told now and then how many jobs have been submitted.
    pub progress: Option<&'a (dyn Fn(usize) + Sync)>,
}

const PROGRESS_EVERY: usize = 4096;

struct Running {
    attempt: AttemptId,
    limit_at: SimTime,
    kill_at: SimTime,
    outcome_if_killed: Outcome,
}

struct Engine<'a, W> {
    trace: &'a Trace,
    options: Options<'a>,
    world: &'a mut W,
    scheduler: Box<dyn Scheduler + 'a>,
    feed: Feed<'a>,
    availability: NodeAvailability<'a>,
    running: JobMap<Running>,
    /// The jobs whose nodes are booting, each with the time at which it starts.
    configuring: Vec<(SimTime, Launch)>,
    commands: &'a [(SimTime, Range<JobId>, JobCommand)],
    holdings: Holdings,
    decisions: Vec<Decision>,
    ledger: Ledger,
    now: SimTime,
}

pub fn simulate(site: &Site, trace: &Trace, options: Options) -> Ledger {
    run(site, trace, &mut SimulatedWorld::new(site, trace), options)
}

pub fn run(site: &Site, trace: &Trace, world: &mut impl World, options: Options) -> Ledger {
    run_with(site, trace, world, sched::for_site(site, trace.clock, options.mode), options)
}

pub fn run_with<'a>(
    site: &'a Site,
    trace: &'a Trace,
    world: &'a mut impl World,
    scheduler: Box<dyn Scheduler + 'a>,
    options: Options<'a>,
) -> Ledger {
    let engine = Engine {
        trace,
        options,
        world,
        scheduler,
        feed: Feed::new(trace, options.follow_ups),
        availability: NodeAvailability::new(site, trace, options.run),
        running: JobMap::default(),
        configuring: Vec::new(),
        commands: &trace.commands,
        holdings: Holdings::default(),
        decisions: Vec::new(),
        ledger: empty_ledger(trace),
        now: trace.clock.start - Seconds::ONE,
    };
    let mut ledger = engine.run();
    ledger.steps = steps::play(site, trace, &ledger);
    ledger
}

impl<W: World> Engine<'_, W> {
    fn run(mut self) -> Ledger {
        let (last, submissions_first) =
            (self.options.stop_at.unwrap_or(SimTime(i64::MAX)), self.scheduler.submissions_first());
        while let Some(limit) = self.next_known_time().filter(|_| self.now < last) {
            let Some(now) = self.world.advance(limit.min(last)) else { break };
            self.now = now;
            self.play_second(submissions_first);
            if !self.options.awaited.is_empty() && self.none_is_awaited() {
                break;
            }
        }
        self.tell(Event::RunEnds);
        for running in self.running.values() {
            self.ledger.attempts[running.attempt].end = self.now;
            self.ledger.span.end = self.now;
        }
        Ledger { submissions: self.feed.into_submissions(), holdings: self.holdings.rows, ..self.ledger }
    }

    fn none_is_awaited(&mut self) -> bool {
        let has_left = |job: &&JobId| {
            self.ledger.jobs.get(job.index()).is_some_and(|fate| fate.attempts > 0 || fate.outcome != Outcome::Pending)
        };
        self.options.awaited = &self.options.awaited[self.options.awaited.iter().take_while(has_left).count()..];
        self.options.awaited.is_empty()
    }

    /// The next time at which something other than a job's end happens. `None` when the run is over.
    fn next_known_time(&self) -> Option<SimTime> {
        let (next_submit, next_snapshot) = (self.feed.next_time(), self.options.snapshots_at.first().copied());
        let next_command = self.commands.first().map(|(time, ..)| *time);
        let next_other =
            self.configuring.iter().map(|(start, _)| *start).chain(next_command).chain(next_snapshot).min();
        let next_outage = self.availability.next_time();
        let is_over = next_submit.or(next_other).is_none()
            && self.running.is_empty()
            && self.scheduler.is_settled()
            && (next_outage.is_none() || self.ledger.jobs.iter().all(|fate| fate.outcome != Outcome::Pending));
        let [submit, other, outage] = [next_submit, next_other, next_outage].map(|time| time.unwrap_or(SimTime::NEVER));
        let next = self.scheduler.next_wake().min(submit).min(other).min(outage);
        (!is_over && (next < SimTime::NEVER || !self.running.is_empty())).then(|| next.max(self.now + Seconds::ONE))
    }

    fn play_second(&mut self, submissions_first: bool) {
        self.tell(Event::SecondBegins);
        self.change_nodes();
        let now = self.now;
        self.finish_configuring(|start, _| start <= now);
        if submissions_first {
            self.submit_jobs();
        }
        self.end_jobs();
        self.submit_jobs();
        while let Some(((_, jobs, command), later)) = self.commands.split_first().filter(|((time, ..), _)| *time <= now)
        {
            self.commands = later;
            self.tell(Event::Command(jobs.clone(), *command));
        }
        self.tell(Event::SecondEnds);
        while self.end_jobs() {
            self.tell(Event::SecondEnds);
        }
        while let Some((_, later)) = self.options.snapshots_at.split_first().filter(|(time, _)| **time <= self.now) {
            self.ledger.snapshots.extend(self.scheduler.snapshot(self.now));
            self.options.snapshots_at = later;
        }
    }

    fn change_nodes(&mut self) {
        if self.availability.next_time().is_some_and(|time| time <= self.now) {
            let is_idle = self.running.is_empty() && self.configuring.is_empty() && self.feed.next_time().is_none();
            let events = self.availability.changes(self.now, is_idle.then_some(self.ledger.span.end), &mut self.ledger);
            events.into_iter().for_each(|event| self.tell(event));
        }
    }

    #[inline(always)]
    fn submit_jobs(&mut self) {
        while let Some(jobs) = self.feed.take_due(self.now) {
            self.submit(jobs);
        }
    }

    fn submit(&mut self, jobs: Range<JobId>) {
        let trace = self.trace;
        trace.jobs.prefetch_after(jobs.start);
        for _ in JobId::each(&jobs) {
            self.ledger.jobs.push(JobFate::PENDING);
            if let Some(progress) =
                self.options.progress.filter(|_| self.ledger.jobs.len().is_multiple_of(PROGRESS_EVERY))
            {
                progress(self.ledger.jobs.len());
            }
        }
        let ask = &*self.feed.ask_of(jobs.start);
        let mut task_dependencies = Vec::new();
        if ask.array().is_some() && ask.dependency().is_some() {
            task_dependencies.extend(JobId::each(&jobs).map(|job| trace.jobs[job].ask.dependency()));
        }
        self.ledger.span.end = self.now;
        let submission = Submission::of(trace, self.feed.in_run(jobs.start), ask);
        self.tell(Event::Submitted(Submission { task_dependencies: &task_dependencies, ..submission }));
    }

    /// Tells whether there were any.
    #[inline(always)]
    fn end_jobs(&mut self) -> bool {
        let mut any = false;
        while let Some(end) = self.world.next_end(self.now) {
            any |= self.end(end);
        }
        any
    }

    /// Tells whether the job was running.
    fn end(&mut self, End { job, exit, failure, busy }: End) -> bool {
        let job = self.feed.in_run(job);
        let Some(running) = self.running.remove(job) else { return false };
        let outcome = match exit {
            None => running.outcome_if_killed,
            Some(_) if self.now > running.limit_at => Outcome::Timeout,
            Some(outcome) => outcome,
        };
        let attempt = &mut self.ledger.attempts[running.attempt];
        (attempt.end, attempt.outcome, attempt.failure, attempt.busy) = (self.now, outcome, failure, busy);
        self.ledger.jobs[job].outcome = outcome;
        self.ledger.span.end = self.now;
        let held = attempt.holdings.start as usize..attempt.holdings.end as usize;
        self.availability.note_job(self.now, &self.holdings.rows[held], false);
        self.tell(Event::Ended { job, outcome, killed: exit.is_none() });
        if self.ledger.jobs[job].attempt == Some(running.attempt) {
            self.feed.note_gone(job, self.now);
        }
        true
    }

    #[inline(always)]
    fn tell(&mut self, event: Event) {
        self.scheduler.handle(self.now, event, &mut self.decisions);
        if !self.decisions.is_empty() {
            self.carry_out_decisions();
        }
    }

    #[inline(never)]
    fn carry_out_decisions(&mut self) {
        let mut decisions = std::mem::take(&mut self.decisions);
        decisions.iter().for_each(|decision| self.carry_out(decision));
        decisions.clear();
        self.decisions = decisions;
    }

    fn carry_out(&mut self, decision: &Decision) {
        let jobs = &mut self.ledger.jobs;
        match *decision {
            Decision::Accept { job, charged_to } => jobs[job].charged_to = Some(charged_to),
            Decision::Reject { job, reason } => {
                (jobs[job].outcome, jobs[job].reason) = (Outcome::Rejected, Some(reason));
                self.feed.note_gone(job, self.now);
            }
            Decision::Cancel { job, reason } => self.end_in_queue(job, Outcome::Cancelled, reason),
            Decision::Abandon { job, outcome, reason } => self.end_in_queue(job, outcome, reason),
            Decision::StillPending { job, eligible, reason } => {
                jobs[job].reason = Some(reason);
                self.ledger.still_eligible.extend(eligible.map(|since| (job, since)));
            }
            Decision::Requeue { job } => jobs[job] = JobFate { outcome: Outcome::Pending, attempt: None, ..jobs[job] },
            Decision::Quirk(quirk) => *self.ledger.quirks.entry(quirk).or_default() += 1,
            Decision::Delayed { job, ref delays } => {
                let Ledger { delays: all, delay_ranges: ranges, .. } = &mut self.ledger;
                while ranges.len() <= job.index() {
                    ranges.push(0..0);
                }
                ranges[job] = all.len() as u32..(all.len() + delays.len()) as u32;
                all.extend_from_slice(delays);
            }
            Decision::Released(ref admission) => self.ledger.admissions.push(admission.clone()),
            Decision::Watched(ref sample) => self.ledger.watch_samples.push(sample.clone()),
            Decision::ShortcutsTaken(ref taken) => self.ledger.shortcuts_taken.clone_from(taken),
            Decision::Start(ref launch) => {
                self.availability.note_job(self.now, &launch.holdings, true);
                match launch.boot {
                    Seconds::ZERO => self.start(launch),
                    boot => self.configuring.push((self.now + boot, launch.clone())),
                }
            }
            Decision::NewLimit { job, limit_at, kill_at } => {
                if let Some((_, launch)) = self.configuring.iter_mut().find(|(_, launch)| launch.job == job) {
                    (launch.limit_at, launch.kill_at) = (limit_at, kill_at);
                } else if let Some(running) = self.running.get_mut(job) {
                    (running.limit_at, running.kill_at) = (limit_at, kill_at);
                    self.world.stop(self.feed.in_plan(job), kill_at);
                }
            }
            Decision::Suspend { job } => {
                self.finish_configuring(|_, configuring| configuring == job);
                self.world.pause(self.now, self.feed.in_plan(job), self.now + Seconds::UNLIMITED);
            }
            Decision::Resume { job } => self.world.pause(self.now, self.feed.in_plan(job), self.now),
            Decision::Stop { job, at, overdue_after, outcome } => {
                self.finish_configuring(|_, configuring| configuring == job);
                if let Some(running) = self.running.get_mut(job).filter(|running| at <= running.kill_at) {
                    (running.kill_at, running.outcome_if_killed) = (at, outcome);
                    running.limit_at = running.limit_at.min(overdue_after);
                    self.world.stop(self.feed.in_plan(job), at);
                }
            }
        }
    }

    fn end_in_queue(&mut self, job: JobId, outcome: Outcome, reason: Reason) {
        (self.ledger.jobs[job].outcome, self.ledger.jobs[job].reason) = (outcome, Some(reason));
        self.ledger.cancellations.insert(job, self.now);
        self.feed.note_gone(job, self.now);
    }

    fn start(&mut self, launch: &Launch) {
        let (&Launch { job, ref holdings, limit_at, kill_at, .. }, now) = (launch, self.now);
        let overrun = Seconds(self.trace.jobs[self.feed.in_plan(job)].work.overrun.into());
        let (limit_at, kill_at) =
            (limit_at + overrun, if overrun > Seconds::ZERO { kill_at.max(limit_at + overrun) } else { kill_at });
        let attempt = begin_attempt(&mut self.ledger, &mut self.holdings, now, launch);
        self.running.insert(job, Running { attempt, limit_at, kill_at, outcome_if_killed: Outcome::Timeout });
        self.world.start(now, self.feed.in_plan(job), holdings, kill_at);
        if launch.prolog > Seconds::ZERO {
            self.world.pause(now, self.feed.in_plan(job), now + launch.prolog);
        }
    }

    /// Starts those of the jobs with booting nodes whose start and id pass the test.
    #[inline(always)]
    fn finish_configuring(&mut self, test: impl Fn(SimTime, JobId) -> bool) {
        while let Some(place) = self.configuring.iter().position(|(start, launch)| test(*start, launch.job)) {
            let (_, launch) = self.configuring.remove(place);
            self.start(&launch);
        }
    }
}

fn empty_ledger(trace: &Trace) -> Ledger {
    let first_submit = trace.jobs.first().map_or(trace.clock.start, |job| job.submit);
    Ledger {
        jobs: Vec::with_capacity(trace.jobs.len()).into(),
        attempts: Vec::with_capacity(trace.jobs.len()).into(),
        span: first_submit..first_submit,
        ..Ledger::default()
    }
}

#[inline(always)]
fn begin_attempt(ledger: &mut Ledger, holdings: &mut Holdings, now: SimTime, launch: &Launch) -> AttemptId {
    let (&Launch { job, charged_to, billing, eligible, waited_on, .. }, outcome) = (launch, Outcome::Running);
    let holdings = holdings.store(&launch.holdings);
    let attempt =
        Attempt { job, eligible, start: now, end: now, outcome, billing, holdings, failure: None, busy: None };
    let (attempt, attempts) = (ledger.attempts.push(attempt), ledger.jobs[job].attempts + 1);
    ledger.attempts.prefetch_after(attempt);
    ledger.jobs[job] =
        JobFate { outcome, reason: waited_on, charged_to: Some(charged_to), attempt: Some(attempt), attempts };
    attempt
}
