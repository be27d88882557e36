//! A workload outside its admissions: submission, dependencies, timers, and its end.

use std::cmp::Reverse;

use super::line::Turn;
use super::workload::{Stage, Timer, Workload};
use super::{BATCH_PERIOD, Controller};
use crate::base::{JobId, Seconds, SimTime};
use crate::model::{Cause, Claims, Eviction, Outcome, Reason, Route};
use crate::sched::dependencies::{DependencyStatus, Phase};
use crate::sched::interface::{Decision, Submission};

impl Workload {
    pub(super) fn turn(&self, job: JobId, priority: i32) -> Turn {
        Turn { priority: Reverse(priority), queued_at: self.queued_at, job }
    }

    pub(super) fn is_eligible(&self) -> bool {
        self.eligible < SimTime::NEVER
    }

    /// The longer of its two waits.
    pub(super) fn waited_on(&self, now: SimTime) -> Reason {
        if self.hung_for * 2 > now - self.eligible { Reason::Unschedulable } else { Reason::Quota }
    }
}

impl Controller<'_> {
    pub(super) fn set_timer(&mut self, at: SimTime, job: JobId, timer: Timer) {
        self.timers.push(Reverse((at, job, timer)));
    }

    pub(super) fn submit(&mut self, submission: &Submission) {
        self.note_progress();
        let (ask, found) = (submission.ask, self.kinds.of(submission, &self.quota_cache.quotas));
        let conditions = ask.conditions.as_deref();
        for (place, job) in submission.tasks().enumerate() {
            self.dependencies.add_jobs(1, Phase::Pending);
            let kind = match found {
                Ok(kind) => kind,
                Err(reason) => {
                    self.decisions.push(Decision::Reject { job, reason });
                    self.to_review.extend(self.dependencies.set_phase(self.now, job, Phase::Failed));
                    continue;
                }
            };
            let charged_to = self.kinds[kind].charged_to;
            let partition = &self.site.partitions[charged_to.partition];
            let usual_limit =
                submission.request.pods.is_none().then(|| partition.default_time.unwrap_or(partition.max_time));
            let is_held = submission.request.hold;
            let dependency = submission.task_dependencies.get(place).copied().unwrap_or(ask.dependency());
            let workload = Workload {
                kind,
                stage: Stage::Outside(if is_held { Reason::JobHeldUser } else { Reason::BeginTime }),
                time_limit: ask.time_limit.or(usual_limit).unwrap_or(Seconds::UNLIMITED),
                queued_at: self.now,
                eligible: SimTime::NEVER,
                hung_for: Seconds::ZERO,
                timeouts: 0,
                lost_pods: 0,
                admitted_for: Seconds::ZERO,
                has_started: false,
                dependency: dependency.cloned().map(Box::new),
                begin: conditions.and_then(|conditions| conditions.begin).unwrap_or(self.now),
                throttle: ask.array().and_then(|task| Some((submission.job, task.throttle?))),
            };
            self.workloads.insert(job, workload);
            self.decisions.push(Decision::Accept { job, charged_to });
            self.to_review.push(job);
            self.note_cause(job, Cause::Deferred);
            ask.patience().inspect(|&patience| self.set_timer(self.now + patience, job, Timer::Patience));
            let withdrawn_at = conditions.and_then(|conditions| conditions.inheritance.as_ref()?.withdrawn_at);
            withdrawn_at.inspect(|&time| self.set_timer(time, job, Timer::Withdrawal));
        }
    }

    pub(super) fn create_if_ready(&mut self, job: JobId) {
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        if !matches!(workload.stage, Stage::Outside(Reason::BeginTime | Reason::Dependency)) {
            return;
        }
        let status = workload.dependency.as_ref().map(|dependency| self.dependencies.status(dependency, job));
        let obstacle =
            match status.unwrap_or(DependencyStatus::MetAt(self.now)).max(DependencyStatus::MetAt(workload.begin)) {
                DependencyStatus::Never => Reason::DependencyNeverSatisfied,
                DependencyStatus::Open => Reason::Dependency,
                DependencyStatus::MetAt(time) if time > self.now => {
                    self.set_timer(time, job, Timer::Begin);
                    Reason::BeginTime
                }
                _ if workload.throttle.is_some_and(|(array, most)| !self.throttles.enter_array(array, most, job)) => {
                    Reason::JobArrayTaskLimit
                }
                _ => return self.create(job),
            };
        self.keep_outside(job, obstacle);
    }

    pub(super) fn keep_outside(&mut self, job: JobId, obstacle: Reason) {
        self.workloads.entry(job).and_modify(|workload| workload.stage = Stage::Outside(obstacle));
        self.note_cause(job, Cause::of_obstacle(obstacle));
    }

    fn create(&mut self, job: JobId) {
        self.workloads.entry(job).and_modify(|workload| (workload.queued_at, workload.eligible) = (self.now, self.now));
        self.enqueue(job);
    }

    pub(super) fn enqueue(&mut self, job: JobId) {
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let kind = &self.kinds[workload.kind];
        match kind.route {
            Route::Stuck(reason, _) => self.keep_outside(job, reason),
            Route::Unmanaged => {
                let kind = workload.kind;
                self.admit(job, kind, &Default::default(), Claims::new(), Vec::new())
            }
            Route::Queue(queue, _) => {
                workload.stage = Stage::Pending;
                self.lines[queue].push(workload.kind, workload.turn(job, kind.priority));
                let occupied = &mut self.occupied[self.quota_cache.roots[queue]];
                if let Err(place) = occupied.binary_search(&queue) {
                    occupied.insert(place, queue);
                }
                self.request_cycle(queue, false);
                self.note_in_line(job);
            }
        }
    }

    pub(super) fn fire_timers(&mut self) {
        while let Some(&Reverse((time, job, timer))) =
            self.timers.peek().filter(|Reverse((time, ..))| *time <= self.now)
        {
            self.timers.pop();
            let Some(workload) = self.workloads.get(&job) else { continue };
            let timeout = self.objects.pods_ready.map_or(Seconds::ZERO, |rules| rules.timeout);
            match (timer, &workload.stage) {
                (Timer::Begin, _) => self.to_review.push(job),
                (Timer::BackOff, Stage::BackingOff) => self.enqueue(job),
                (Timer::Release, _) => self.release_evicted(job),
                (Timer::OfferPods, _) => {
                    self.offer_pods(job);
                    self.has_freed_nodes = true;
                }
                (Timer::Deadline, Stage::Admitted(admitted))
                    if admitted.needs_nodes_since.is_some() && self.deadline(job, time) <= time =>
                {
                    self.abandon(job, Outcome::Timeout, Reason::Unschedulable)
                }
                (Timer::Deadline, Stage::Admitted(admitted))
                    if admitted.is_running() && self.has_spent_its_time(job) =>
                {
                    self.begin_release(job, Eviction::DeactivatedDueToMaximumExecutionTimeExceeded, None)
                }
                (Timer::PodsReady, Stage::Admitted(admitted)) if admitted.needs_nodes_since == Some(time - timeout) => {
                    // Nodes that came free in this very second are in time.
                    if self.has_freed_nodes {
                        self.place_waiting_pods();
                    }
                    if self.admitted_mut(job).is_some_and(|admitted| admitted.needs_nodes_since == Some(time - timeout))
                    {
                        self.time_out(job);
                    }
                }
                (Timer::Patience, _) if !workload.has_started => self.withdraw(job, Reason::GaveUp),
                (Timer::Withdrawal, _) if !workload.has_started => self.withdraw(job, Reason::Withdrawn),
                _ => {}
            }
        }
    }

    fn withdraw(&mut self, job: JobId, reason: Reason) {
        let workload = &self.workloads[&job];
        let kind = &self.kinds[workload.kind];
        if let (Stage::Pending, Some(queue)) = (&workload.stage, kind.route.queue()) {
            self.lines[queue].remove(workload.kind, workload.turn(job, kind.priority));
            self.request_cycle(queue, false);
        }
        self.decisions.push(Decision::Cancel { job, reason });
        self.report_delays(job);
        self.forget(job, Outcome::Cancelled);
    }

    /// Ends a job that holds quota and does not run.
    pub(super) fn abandon(&mut self, job: JobId, outcome: Outcome, reason: Reason) {
        if self.workloads.contains_key(&job) {
            self.decisions.push(Decision::Abandon { job, outcome, reason });
            self.report_delays(job);
            self.forget(job, outcome);
        }
    }

    /// Whether it has held quota for its `max-exec-time-seconds`.
    fn has_spent_its_time(&self, job: JobId) -> bool {
        let Some((workload, admitted)) =
            self.workloads.get(&job).and_then(|workload| Some((workload, workload.admitted()?)))
        else {
            return false;
        };
        self.kinds[workload.kind]
            .max_exec_time
            .is_some_and(|most| workload.admitted_for + (self.now - admitted.since()) >= most)
    }

    fn forget(&mut self, job: JobId, outcome: Outcome) {
        if outcome == Outcome::Timeout && self.has_spent_its_time(job) {
            let eviction = Some((Eviction::DeactivatedDueToMaximumExecutionTimeExceeded, None));
            self.admitted_mut(job).into_iter().for_each(|admitted| admitted.eviction = eviction);
        }
        self.end_admission(job, self.now + BATCH_PERIOD);
        self.note_progress();
        self.to_review.extend(self.dependencies.set_phase(self.now, job, Phase::after(outcome)));
        let Some(workload) = self.workloads.remove(&job) else { return };
        self.stragglers -= usize::from(workload.timeouts > 0);
        let array = workload.throttle.filter(|_| workload.is_eligible()).map(|(array, _)| array);
        let next = array.and_then(|array| self.throttles.leave_array(array, |task| self.workloads.contains_key(&task)));
        next.inspect(|&task| self.create(task));
    }

    /// Kueue saves no progress: a job that was evicted or lost a node starts over.
    pub(super) fn end(&mut self, job: JobId, outcome: Outcome, killed: bool) {
        if !killed || !matches!(outcome, Outcome::Preempted | Outcome::NodeFail) {
            return self.forget(job, outcome);
        }
        self.decisions.push(Decision::Requeue { job });
        if let Some(workload) = self.workloads.get_mut(&job).filter(|_| outcome == Outcome::NodeFail) {
            (workload.eligible, workload.hung_for) = (self.now, Seconds::ZERO);
            self.lose_nodes(job);
        }
    }

    pub(super) fn close(&mut self) {
        let mut jobs: Vec<_> = self.workloads.keys().copied().collect();
        jobs.sort_unstable();
        for job in jobs {
            let workload = &self.workloads[&job];
            let reason = match &workload.stage {
                Stage::Outside(reason) => Some(*reason),
                Stage::Pending if workload.timeouts == 0 => {
                    let (kind, placings) = (workload.kind, self.kinds.every_placing(workload.kind));
                    let has_room = placings.iter().any(|placing| self.nodes.have_room_for(placing));
                    self.kinds[kind].obstacle.or(Some(if has_room { Reason::Quota } else { Reason::Unschedulable }))
                }
                Stage::Admitted(admitted) if admitted.is_running() => None,
                _ => Some(Reason::Unschedulable),
            };
            if let Some(reason) = reason {
                let eligible = workload.is_eligible().then_some(workload.eligible);
                self.decisions.push(Decision::StillPending { job, eligible, reason });
                self.report_delays(job);
            }
            self.end_admission(job, self.now);
        }
    }
}
