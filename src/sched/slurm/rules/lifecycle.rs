//! A job's way through the controller: into the queue, onto nodes, and out again or back.

use smallvec::SmallVec;

use super::completion::Completing;
use super::controller::Controller;
use super::preempt;
use crate::alloc::Grant;
use crate::base::{JobId, NodeId, NodeSet, Seconds, SimTime};
use crate::model::{OutageKind, Outcome, Quirk, Reason, VersionChange};
use crate::sched::dependencies::Phase;
use crate::sched::interface::{Decision, Launch, Submission};
use crate::sched::slurm::state::{Change, Entry, JobRecord, PendingId, Placed, RunningId, RunningJob};

/// Takes in an admitted job. Array tasks that depend on different jobs (`aftercorr`) each get a record.
pub fn enrol(slurm: &mut Controller, submission: &Submission, record: JobRecord) {
    if let Some((array, free_places)) = record.array.zip(submission.ask.array().and_then(|task| task.throttle)) {
        slurm.conditions.add_throttle(array, free_places);
    }
    if record.dependency.is_none()
        || submission.task_dependencies.iter().all(|&of_task| of_task == record.dependency.as_deref())
    {
        add_record(slurm, record);
    } else {
        for (job, dependency) in submission.tasks().zip(submission.task_dependencies) {
            add_record(
                slurm,
                JobRecord { job, tasks: 1, dependency: dependency.cloned().map(Box::new), ..record.clone() },
            );
        }
    }
    settle_records(slurm);
}

fn add_record(slurm: &mut Controller, record: JobRecord) {
    let (past_deadline, end_of_switch_wait) =
        (record.last_start().map(|last| last + Seconds::ONE), record.without_switches.as_ref().map(|(time, _)| *time));
    let alarms = [past_deadline, record.withdrawn_at(), record.gives_up_at(), end_of_switch_wait];
    let id = slurm.pending.insert(record);
    slurm.conditions.track(id, &slurm.pending[id]);
    for time in alarms.into_iter().flatten().filter(|&time| time > slurm.now) {
        slurm.conditions.set_alarm(time, id);
    }
}

/// Brings the queue into line with every dirty record. Never called during a pass.
pub fn settle_records(slurm: &mut Controller) {
    if slurm.conditions.dirty.is_empty() {
        return;
    }
    let mut next = 0;
    while let Some(&id) = slurm.conditions.dirty.get(next) {
        next += 1;
        if slurm.pending.get(id).is_some() {
            settle(slurm, id);
        }
    }
    slurm.conditions.dirty.clear();
    while let Some(id) = slurm.limits.next_to_accrue(&slurm.pending) {
        slurm.pending[id].accrues_from = Some(slurm.now);
        slurm.changes.push(Change::AccrualBegan(id, slurm.pending[id].entries));
    }
}

fn settle(slurm: &mut Controller, id: PendingId) {
    let now = slurm.now;
    let record = &mut slurm.pending[id];
    if record.tasks == 0 {
        return drop_record(slurm, id);
    }
    let obstacle = slurm.conditions.obstacle(now, id, record);
    if record.last_start().is_some_and(|last| last < now) {
        return cancel(slurm, id, Reason::DeadLine);
    }
    if record.withdrawn_at().is_some_and(|time| time <= now) {
        return cancel(slurm, id, Reason::Withdrawn);
    }
    if record.gives_up_at().is_some_and(|time| time <= now) {
        return cancel(slurm, id, Reason::GaveUp);
    }
    if obstacle == Some(Reason::DependencyNeverSatisfied) && record.kill_if_never_satisfied {
        return cancel(slurm, id, Reason::DependencyNeverSatisfied);
    }
    record.eligible = obstacle.is_none().then(|| record.eligible.unwrap_or(now));
    if obstacle.is_none() && inherit(slurm, id) {
        return;
    }
    stop_waiting_for_switches(slurm, id);
    let record = &slurm.pending[id];
    let barred = record.options[0].barred.filter(|_| record.open_options().next().is_none());
    match obstacle.or(barred) {
        Some(reason) => {
            dequeue(slurm, id);
            slurm.changes.push(Change::SetAside { job: id, reason, is_eligible: obstacle.is_none() });
        }
        None if record.entries == 0 => enqueue(slurm, id),
        None => {}
    }
}

fn stop_waiting_for_switches(slurm: &mut Controller, id: PendingId) {
    let record = &mut slurm.pending[id];
    let Some((_, shapes)) = record.without_switches.take_if(|(time, _)| *time <= slurm.now) else { return };
    for option in &mut record.options {
        let in_partition = shapes.iter().find(|&&shape| slurm.shapes[shape].partition == option.partition);
        option.key.shape = in_partition.copied().unwrap_or(option.key.shape);
    }
    dequeue(slurm, id);
}

/// A warm start: takes over a job that the recording has running or queued when the replay begins. Returns whether
/// the job has started.
fn inherit(slurm: &mut Controller, id: PendingId) -> bool {
    let record = &mut slurm.pending[id];
    let Some(inheritance) = &mut record.inheritance else { return false };
    let (running_on, priority) = (inheritance.running_on.take(), inheritance.priority.take());
    if let Some(since) = inheritance.queued_since.take() {
        record.eligible = Some(since);
        if record.accrues_from.is_none() && slurm.limits.try_to_accrue(id, record) {
            record.accrues_from = Some(since);
        }
        slurm.changes.push(Change::Backdated(id, since));
    }
    priority.inspect(|&priority| take_over_priority(slurm, id, priority));
    let Some(names) = running_on else { return false };
    let cluster = &slurm.site.cluster;
    let recorded = NodeSet::of(cluster.nodes.len(), names.iter().filter_map(|name| cluster.node_named(name)));
    // On hardware that has changed, the job takes other nodes, or else joins the queue.
    for nodes in [recorded, slurm.running.up.clone()] {
        for option in 0..slurm.pending[id].options.len() {
            while slurm.pending[id].tasks > 0 && start_on(slurm, id, option, &nodes) {}
        }
    }
    slurm.pending[id].tasks == 0
}

/// Whatever part of a recorded priority the model does not explain stays with the job, as a nice value would.
fn take_over_priority(slurm: &mut Controller, id: PendingId, recorded: u32) {
    let record = &mut slurm.pending[id];
    record.basic_priority = recorded;
    let priority_in =
        |option| slurm.priorities.entry(id, record, option, &slurm.shapes, &mut slurm.fair_share).priority();
    let computed = (0..record.options.len()).map(priority_in).max().unwrap_or(recorded);
    let nice = i64::from(record.nice) + i64::from(computed) - i64::from(recorded);
    record.nice = nice.clamp(i32::MIN.into(), i32::MAX.into()) as i32;
    slurm.priorities.note_basic(recorded);
}

fn start_on(slurm: &mut Controller, id: PendingId, option: usize, nodes: &NodeSet) -> bool {
    let (record, states) = (&slurm.pending[id], &slurm.running.states);
    let shape = &slurm.shapes[record.options[option].key.shape];
    let entry = slurm.priorities.entry(id, record, option, &slurm.shapes, &mut slurm.fair_share);
    let allocation = slurm.placer.place(&shape.demand, &nodes.shared_with(&shape.demand.allowed), |node| &states[node]);
    let Some(allocation) = allocation.filter(|_| slurm.has_licenses_for(&entry.key)) else { return false };
    // The recording shows that its nodes were on.
    slurm.power.asleep.iter_mut().for_each(|asleep| allocation.iter().for_each(|grant| asleep.remove(grant.node)));
    let placed = Placed::new(slurm.site, shape, allocation);
    start(slurm, &entry, placed, entry.key.limit);
    true
}

fn enqueue(slurm: &mut Controller, id: PendingId) {
    let record = &mut slurm.pending[id];
    if record.accrues_from.is_none() && slurm.limits.try_to_accrue(id, record) {
        record.accrues_from = Some(slurm.now);
    }
    let open = (0..record.options.len()).filter(|&option| record.options[option].barred.is_none());
    let entries: SmallVec<_> =
        open.map(|option| slurm.priorities.entry(id, record, option, &slurm.shapes, &mut slurm.fair_share)).collect();
    record.entries = entries.len() as u32;
    slurm.queue_length += entries.len();
    slurm.changes.push(Change::Queued(id, entries));
    slurm.timers.note_quiet_event(slurm.now);
}

pub fn dequeue(slurm: &mut Controller, id: PendingId) {
    let entries = std::mem::take(&mut slurm.pending[id].entries);
    slurm.queue_length -= entries as usize;
    slurm.changes.push(Change::Dequeued(id, entries));
}

fn drop_record(slurm: &mut Controller, id: PendingId) {
    dequeue(slurm, id);
    let record = slurm.pending.remove(id);
    slurm.limits.stop_accruing(id, &record);
    slurm.changes.push(Change::Dropped(id));
}

fn cancel(slurm: &mut Controller, id: PendingId, reason: Reason) {
    let record = &slurm.pending[id];
    slurm.changes.push(Change::WaitEnded { job: id, tasks: record.tasks(), launch: None, boot: Seconds::ZERO });
    for job in record.jobs() {
        slurm.conditions.note_phase(slurm.now, job, Phase::Failed);
        slurm.decisions.push(Decision::Cancel { job, reason });
    }
    slurm.job_count -= record.tasks;
    slurm.limits.add_submitted(record.pending_scope(), -i64::from(record.tasks));
    drop_record(slurm, id);
    slurm.timers.note_event(slurm.now);
}

/// Starts the entry's next task with this time limit. The queue is not touched until the pass is over.
pub fn start(slurm: &mut Controller, entry: &Entry, placed: Placed, limit: Seconds) {
    let Placed { allocation, mut counts, mut billing } = placed;
    let (site, now) = (slurm.site, slurm.now);
    let partition = &site.partitions[entry.partition];
    let pending = &mut slurm.pending[entry.record];
    let mut record = JobRecord { tasks: 1, entries: 0, ..pending.clone() };
    pending.job = pending.job.plus(1);
    pending.tasks -= 1;
    slurm.conditions.dirty.push(entry.record);
    slurm.conditions.note_phase(now, record.job, Phase::Running);
    record.array.inspect(|&array| slurm.conditions.note_array_task(array, true));

    slurm.licenses.take(&slurm.shapes[entry.key.shape].demand.licenses);
    // Slurm notices that a job's nodes have booted when it next checks time limits.
    let booted =
        allocation.iter().map(|grant| slurm.power.wake(&site.cluster, grant.node, now)).fold(now, SimTime::max);
    let boot = if booted > now { slurm.timers.limit_check_from(booted) - now } else { Seconds::ZERO };
    let limit_at = now + boot + limit + partition.over_time_limit;
    let reserved_until =
        slurm.reservations.end_for(now, &entry.key).map_or(SimTime::NEVER, |end| end + site.policy.reservation_overrun);
    if slurm.shapes[entry.key.shape].demand.details.takes_all_local_cpus
        && allocation.iter().any(|grant| !site.cluster.nodes[grant.node].layout.by_socket.is_empty())
    {
        slurm.decisions.push(Decision::Quirk(Quirk::BindingOverAllocation));
    }
    if !site.policy.version.has(VersionChange::BillingAfreshOnRequeue) {
        billing = *record.first_billing.get_or_insert(billing);
        counts.set_billing(billing as u64);
    }
    let eligible = record.eligible.unwrap_or(now);
    // A job that waited only for the next pass has no reason in Slurm either.
    let waited = now - record.submit > site.policy.main.batch_delay || record.requeues > 0;
    let launch = waited.then_some(slurm.decisions.len());
    slurm.changes.push(Change::WaitEnded { job: entry.record, tasks: record.tasks(), launch, boot });
    slurm.decisions.push(Decision::Start(Launch {
        job: record.job,
        charged_to: record.charged_to(entry.partition),
        holdings: allocation.iter().map(Grant::holding).collect(),
        billing,
        eligible,
        waited_on: None,
        boot,
        prolog: allocation.first().map_or(Seconds::ZERO, |first| site.cluster.nodes[first.node].delays.prolog),
        limit_at,
        kill_at: slurm.timers.limit_check_from(limit_at.min(reserved_until)),
    }));
    let time_limit = if limit == Seconds::UNLIMITED { Seconds::YEAR } else { limit };
    let run = RunningJob {
        rate: billing * site.accounts.qos[record.qos].usage_factor,
        partition: entry.partition,
        scope: entry.key.scope,
        shape: entry.key.shape,
        reservation: entry.key.reservation,
        priority: entry.priority(),
        start: now,
        time_limit,
        due: now + boot + time_limit,
        limit_at,
        reserved_until,
        suspended_since: None,
        charged_until: now,
        preemptable_from: preempt::preemptable_from(site, entry, now),
        ordered_end: None,
        allocation,
        counts,
        record,
    };
    slurm.fair_share.job_started(&run);
    slurm.limits.job_started(&run);
    let id = slurm.running.add(Box::new(run));
    for grant in &slurm.running.jobs[id].allocation {
        slurm.gang.note_change(site, &slurm.running, grant.node);
    }
    slurm.timers.note_event(now);
}

/// Moves a running job's time limit, unless the job has been ordered to end.
pub fn move_limit(slurm: &mut Controller, id: RunningId, later: Seconds) {
    let run = &mut slurm.running.jobs[id];
    if run.ordered_end.is_none() {
        run.limit_at = run.limit_at + later;
        let (job, due) = (run.record.job, run.due + later);
        let limit_at = if run.suspended_since.is_some() { SimTime::NEVER } else { run.limit_at };
        let kill_at = slurm.timers.limit_check_from(limit_at.min(run.reserved_until).max(slurm.now + Seconds::ONE));
        slurm.decisions.push(Decision::NewLimit { job, limit_at, kill_at });
        slurm.running.set_due(id, due);
    }
}

/// Suspends and resumes jobs as gang scheduling requires. The time that a job is suspended is added to its limit.
pub fn switch_gangs(slurm: &mut Controller) {
    for id in slurm.gang.switches(slurm.site, &slurm.running, &slurm.timers, slurm.now) {
        let run = &mut slurm.running.jobs[id];
        let (job, since) = (run.record.job, run.suspended_since);
        run.suspended_since = since.is_none().then_some(slurm.now);
        slurm.decisions.push(if since.is_none() { Decision::Suspend { job } } else { Decision::Resume { job } });
        move_limit(slurm, id, since.map_or(Seconds::ZERO, |since| slurm.now - since));
        slurm.timers.note_event(slurm.now);
    }
}

/// Orders a running job ended, with all components if it is heterogeneous. If `may_return`, it is then requeued where
/// it allows that.
pub fn stop(slurm: &mut Controller, id: RunningId, at: SimTime, outcome: Outcome, may_return: bool) {
    let record = &slurm.running.jobs[id].record;
    let jobs = record.component.map_or(record.job..record.job.plus(1), |component| component.siblings(record.job));
    for job in JobId::each(&jobs) {
        slurm.running.id_of(job).into_iter().for_each(|id| stop_one(slurm, id, at, outcome, may_return));
    }
}

fn stop_one(slurm: &mut Controller, id: RunningId, at: SimTime, outcome: Outcome, may_return: bool) {
    let run = &mut slurm.running.jobs[id];
    if run.ordered_end.is_none_or(|(earlier, _)| at < earlier) {
        run.ordered_end = Some((at, may_return));
        // The end of a grace time acts as a time limit.
        let overdue_after = if outcome == Outcome::Preempted { run.due } else { SimTime::NEVER };
        slurm.decisions.push(Decision::Stop { job: run.record.job, at, overdue_after, outcome });
        if at <= slurm.now {
            run.allocation.iter().for_each(|grant| slurm.running.completing.insert(grant.node));
        }
    }
}

pub fn ended(slurm: &mut Controller, job: JobId, outcome: Outcome, killed: bool) {
    let (policy, now) = (&slurm.site.policy, slurm.now);
    let Some(mut run) = slurm.running.remove(job) else { return };
    let charge = slurm.fair_share.job_ended(now, &run);
    slurm.limits.job_ended(now, &mut run, charge);
    run.record.array.inspect(|&array| slurm.conditions.note_array_task(array, false));
    let evicted = matches!(outcome, Outcome::Preempted | Outcome::NodeFail)
        && run.ordered_end.is_some_and(|(_, may_return)| may_return);
    let is_requeued = evicted && run.record.may_requeue;
    run_epilogs(slurm, &run, (!is_requeued).then_some(Phase::after(outcome)));
    if is_requeued {
        requeue(slurm, run.record, outcome);
    } else {
        slurm.job_count -= 1;
    }
    stop_jobs_over_budget(slurm);
    settle_records(slurm);
    slurm.timers.note_event(now);
    if killed || policy.has_epilog { slurm.timers.demand_pass() } else { slurm.timers.request_pass() }
}

/// Closes each node of a job that has ended for as long as its Epilog takes.
fn run_epilogs(slurm: &mut Controller, run: &RunningJob, phase: Option<Phase>) {
    let (site, now, mut until) = (slurm.site, slurm.now, slurm.now);
    for &Grant { node, .. } in &run.allocation {
        let done = now + site.cluster.nodes[node].delays.epilog;
        until = until.max(done);
        if done > now {
            slurm.running.close_until(node, done);
        }
        if !slurm.running.states[node].is_busy() {
            slurm.power.note_idle(&site.cluster, node, done);
        }
        slurm.gang.note_change(site, &slurm.running, node);
    }
    let wait = site.policy.complete_wait;
    let pauses_until = if wait > Seconds::ZERO { until.min(now + wait + Seconds::ONE) } else { now };
    let job =
        Completing { job: run.record.job, phase, shape: run.shape, partition: run.partition, until, pauses_until };
    if until > now { slurm.completions.add(job) } else { complete(slurm, &job) }
}

pub fn complete(slurm: &mut Controller, job: &Completing) {
    slurm.licenses.give_back(&slurm.shapes[job.shape].demand.licenses);
    job.phase.inspect(|&phase| slurm.conditions.note_phase(slurm.now, job.job, phase));
}

/// A requeued job keeps its id, loses its age, and sits out the life of its credential.
fn requeue(slurm: &mut Controller, record: JobRecord, outcome: Outcome) {
    let (policy, now) = (&slurm.site.policy, slurm.now);
    let requeues = record.requeues + 1;
    slurm.conditions.note_phase(now, record.job, Phase::Pending);
    slurm.limits.add_submitted(record.pending_scope(), 1);
    slurm.decisions.push(Decision::Requeue { job: record.job });
    add_record(
        slurm,
        JobRecord {
            submit: now,
            begin: Some(now + policy.requeue_delay),
            held: (outcome == Outcome::NodeFail && requeues > policy.max_batch_requeue).then_some(Reason::JobHeldAdmin),
            patience: None,
            eligible: None,
            accrues_from: policy.priority.flags.accrue_always.then_some(now),
            requeues,
            ..record
        },
    );
}

/// Without `safe`, a spent budget ends running jobs at the next check of limits.
pub fn stop_jobs_over_budget(slurm: &mut Controller) {
    if slurm.limits.can_end_jobs() {
        let runs = slurm.running.jobs.entries().filter(|(_, run)| slurm.limits.budget_is_spent(run));
        for id in runs.map(|(id, _)| id).collect::<Vec<_>>() {
            stop(slurm, id, slurm.timers.limit_check_from(slurm.now), Outcome::Timeout, false);
        }
    }
}

/// A node that goes down ends its jobs. One that drains lets them finish.
pub fn node_changed(slurm: &mut Controller, node: NodeId, outage: Option<OutageKind>) {
    slurm.running.up.set(node, outage.is_none() && slurm.site.cluster.nodes[node].in_service);
    if outage == Some(OutageKind::Down) {
        for job in slurm.running.on_node[node].clone() {
            stop(slurm, job.id, slurm.now, Outcome::NodeFail, true);
        }
    }
    note_node_change(slurm);
}

pub fn note_node_change(slurm: &mut Controller) {
    slurm.changes.push(Change::NodeChanged);
    slurm.timers.note_event(slurm.now);
    slurm.timers.request_pass();
}
