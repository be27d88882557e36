//! Admission: what Slurm refuses at once, what it lets pend for ever, and the defaults that it fills in.

use std::borrow::Cow;
use std::rc::Rc;

use smallvec::SmallVec;

use super::controller::Controller;
use super::{job_submit, lifecycle};
use crate::base::{AssociationId, Clock, JobId, PartitionId, QosId, Seconds, SimTime};
use crate::model::{
    Accounts, Component, EnforcePartitionLimits, Exemption, Memory, Quirk, Reason, Request, Site, VersionChange,
};
use crate::sched::dependencies::Phase;
use crate::sched::interface::{Decision, Submission};
use crate::sched::slurm::state::{EndOfSwitchWait, JobRecord, PartitionOption, SchedulingKey, ShapeId};

/// What a job is charged to, once defaults and submit rules have been applied.
#[derive(Clone, Copy)]
struct AccountAndQos {
    association: Option<AssociationId>,
    qos: QosId,
}

/// Tries jobs one at a time on an idle site, and starts none.
pub struct DryRun<'a>(Controller<'a>);

/// The request after submit rules, who it is charged to, and its shape in each partition.
type Filed<'s> = (Cow<'s, Request>, AccountAndQos, Rc<[ShapeId]>);

impl<'a> DryRun<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        Self(Controller::new(site, clock))
    }

    /// Why the job would be refused, or would wait for ever. Reservations are not looked at.
    pub fn obstacle(&mut self, submission: &Submission) -> Option<Reason> {
        let slurm = &mut self.0;
        let options = file(slurm, submission)
            .and_then(|(request, charged, shapes)| partition_options(slurm, submission, &request, charged, &shapes));
        let in_the_way =
            |option: &PartitionOption| option.barred.or_else(|| Some(slurm.limit_in_the_way(&option.key)?.1));
        match options {
            Ok(options) => options.iter().map(in_the_way).reduce(Option::and).flatten(),
            Err(reason) => Some(reason),
        }
    }
}

pub fn submit(slurm: &mut Controller, submission: &Submission) {
    let record = admit(slurm, submission);
    let Some(Component { position, count }) = submission.ask.component() else {
        return accept_or_refuse(slurm, submission, submission.job, record);
    };
    // A heterogeneous job is taken in whole or not at all.
    slurm.components.push((submission.job, record));
    if position + 1 == count {
        let refusal = slurm.components.iter().find_map(|(_, record)| record.as_ref().err().copied());
        for (job, record) in std::mem::take(&mut slurm.components) {
            accept_or_refuse(slurm, submission, job, refusal.map_or(record, Err));
        }
    }
}

fn accept_or_refuse(slurm: &mut Controller, submission: &Submission, first: JobId, record: Result<JobRecord, Reason>) {
    let tasks = || JobId::each(&(first..first.plus(submission.task_count())));
    let phase = if record.is_ok() { Phase::Pending } else { Phase::Refused };
    slurm.conditions.dependencies.add_jobs(submission.task_count(), phase);
    match record {
        Ok(record) => {
            let charged_to = record.charged_to(record.options[0].partition);
            slurm.decisions.extend(tasks().map(|job| Decision::Accept { job, charged_to }));
            if record.options.iter().any(|option| slurm.shapes[option.key.shape].locked_out) {
                slurm.decisions.extend(tasks().map(|_| Decision::Quirk(Quirk::DefCpuPerGpuLockout)));
            }
            slurm.job_count += record.tasks;
            slurm.limits.add_submitted(record.pending_scope(), record.tasks.into());
            lifecycle::enrol(slurm, submission, record);
            slurm.timers.note_event(slurm.now);
            slurm.timers.request_pass();
        }
        Err(reason) => slurm.decisions.extend(tasks().map(|job| Decision::Reject { job, reason })),
    }
}

fn admit(slurm: &mut Controller, submission: &Submission) -> Result<JobRecord, Reason> {
    let (policy, ask, tasks) = (&slurm.site.policy, submission.ask, submission.task_count());
    let (request, charged, shapes) = file(slurm, submission)?;
    if ask.array().is_some_and(|task| {
        task.highest_index >= policy.max_array_size || (policy.counts_submissions && tasks > policy.max_array_tasks)
    }) {
        return Err(Reason::MaxArraySize);
    }
    // Only backfill can start a heterogeneous job.
    if ask.component().is_some() && policy.backfill.interval.is_none() {
        return Err(Reason::InconsistentOptions);
    }
    if policy.counts_submissions && slurm.job_count + tasks > policy.max_job_count {
        return Err(Reason::MaxJobCount);
    }
    let mut options = partition_options(slurm, submission, &request, charged, &shapes)?;
    slurm.reservations.bind(slurm.now, (submission.user, charged.association), &request, &mut options)?;
    let conditions = ask.conditions.as_deref();
    let inheritance = conditions.and_then(|conditions| conditions.inheritance.as_ref());
    let dependency = conditions.and_then(|conditions| conditions.dependency.clone());
    if dependency.as_ref().is_some_and(|dependency| !slurm.conditions.dependencies.knows_all(dependency)) {
        return Err(Reason::InvalidDependency);
    }
    Ok(JobRecord {
        job: submission.job,
        tasks,
        array: ask
            .array()
            .map(|_| inheritance.and_then(|inherited| inherited.first_of_array).unwrap_or(submission.job)),
        component: ask.component(),
        without_switches: without_switches(slurm, submission, &request)?,
        user: ask.user,
        association: charged.association,
        qos: charged.qos,
        options,
        submit: slurm.now,
        nice: request.nice,
        basic_priority: slurm.priorities.next_basic(request.nice),
        time_min: request.time_min.map(Seconds::round_up_to_minutes),
        may_requeue: request.requeue.unwrap_or(policy.requeue_by_default),
        requeues: 0,
        first_billing: inheritance.and_then(|inherited| inherited.first_billing),
        held: request.hold.then_some(Reason::JobHeldUser),
        begin: conditions.and_then(|conditions| conditions.begin),
        deadline: conditions.and_then(|conditions| conditions.deadline),
        dependency: dependency.map(Box::new),
        inheritance: inheritance.cloned(),
        patience: ask.patience(),
        kill_if_never_satisfied: request.kill_on_invalid_dependency.unwrap_or(policy.kill_invalid_dependents),
        eligible: None,
        accrues_from: policy.priority.flags.accrue_always.then_some(slurm.now),
        entries: 0,
        last_preempted: SimTime::LONG_AGO,
    })
}

fn without_switches(
    slurm: &mut Controller,
    submission: &Submission,
    request: &Request,
) -> Result<Option<EndOfSwitchWait>, Reason> {
    let Some(switches) = request.resources.switches else { return Ok(None) };
    let (longest, mut request) = (slurm.site.policy.longest_switch_wait, request.clone());
    request.resources.switches = None;
    let shapes = slurm.shapes.resolve(None, &request, submission.ask.user)?;
    Ok(Some((slurm.now + switches.longest_wait.unwrap_or(longest).min(longest), shapes)))
}

fn file<'s, 'site: 's>(slurm: &mut Controller<'site>, submission: &Submission<'s>) -> Result<Filed<'s>, Reason> {
    let job_submit::Edited { request, account } = job_submit::apply(&slurm.site.submit_rules, submission)?;
    let unchanged = matches!(request, Cow::Borrowed(_)).then_some(submission.ask.request);
    let shapes = slurm.shapes.resolve(unchanged, &request, submission.ask.user)?;
    let charged = account_and_qos(slurm, submission, account, &request, slurm.shapes[shapes[0]].partition)?;
    Ok((request, charged, shapes))
}

fn partition_options(
    slurm: &mut Controller,
    submission: &Submission,
    request: &Request,
    charged: AccountAndQos,
    shapes: &[ShapeId],
) -> Result<SmallVec<[PartitionOption; 1]>, Reason> {
    let (policy, ask, tasks) = (&slurm.site.policy, submission.ask, submission.task_count());
    let mut options = SmallVec::<[PartitionOption; 1]>::new();
    let mut refusal = Reason::BadConstraints;
    for &shape in shapes {
        match partition_option(slurm, submission, request, charged, shape) {
            Ok(option) => options.push(option),
            Err(reason) if policy.enforce_partition_limits == EnforcePartitionLimits::All => return Err(reason),
            Err(reason) => refusal = reason,
        }
    }
    if options.is_empty() {
        return Err(refusal);
    }
    for PartitionOption { key, .. } in options.iter().filter(|_| !ask.is_inherited()) {
        slurm.limits.admit(key, &slurm.shapes[key.shape].asked, tasks)?;
    }
    Ok(options)
}

fn account_and_qos(
    slurm: &Controller,
    submission: &Submission,
    account: Option<&str>,
    request: &Request,
    partition: PartitionId,
) -> Result<AccountAndQos, Reason> {
    let (accounts, enforce) = (&slurm.site.accounts, slurm.site.policy.enforce);
    let association = slurm.directory.find(submission.user, account, Some(partition));
    let is_new = !submission.ask.is_inherited() && submission.ask.exemption() == Exemption::None;
    if association.is_none() && enforce.associations && is_new {
        return Err(Reason::InvalidAccount);
    }
    let found = association.map(|id| &accounts.associations[id]);
    let only_qos = found.and_then(|found| if let [only] = found.allowed_qos[..] { Some(only) } else { None });
    let default = found.and_then(|found| found.default_qos).or(only_qos).unwrap_or(Accounts::normal_qos());
    let named = request.qos.as_ref().map_or(Some(default), |name| accounts.qos_named(name));
    let qos = named.or((!is_new).then_some(default)).ok_or(Reason::InvalidQOS)?;
    if enforce.qos && is_new && found.is_some_and(|found| !found.allowed_qos.contains(&qos)) {
        return Err(Reason::InvalidQOS);
    }
    Ok(AccountAndQos { association, qos })
}

fn partition_option(
    slurm: &mut Controller,
    submission: &Submission,
    request: &Request,
    charged: AccountAndQos,
    shape: ShapeId,
) -> Result<PartitionOption, Reason> {
    let id = slurm.shapes[shape].partition;
    let partition = &slurm.site.partitions[id];
    let exemption = submission.ask.exemption();
    let is_exempt = exemption != Exemption::None;
    if !partition.accepts_jobs && !is_exempt {
        return Err(Reason::PartitionInactive);
    }
    let needs_reservation =
        partition.requires_reservation || slurm.site.accounts.qos[charged.qos].flags.requires_reservation;
    let is_welcome =
        submission.user == "root" || (!partition.root_only && partition.users.admits([submission.user].into_iter()));
    let is_shut_out = !is_welcome || (needs_reservation && request.reservation.is_none());
    if is_shut_out && !is_exempt {
        return Err(Reason::AccessDenied);
    }
    let scope = slurm.limits.scope((submission.ask.user, charged.association, charged.qos, partition.qos, exemption));
    let implied = || slurm.limits.implied_time_limit(scope, &slurm.shapes[shape].asked).min(partition.max_time);
    let limit = submission.ask.time_limit.or(partition.default_time).unwrap_or_else(implied).round_up_to_minutes();
    let mut key = SchedulingKey { shape, scope, limit, reservation: None, must_end_within: false };
    if request.time_min.is_some_and(|least| least <= partition.max_time) {
        key.limit = limit.min(partition.max_time);
    }
    let broken = if is_exempt || submission.ask.is_inherited() {
        slurm.shapes[shape].too_large
    } else {
        broken_partition_limit(slurm, charged, &key)
    };
    match broken {
        Some(reason) if slurm.site.policy.enforce_partition_limits != EnforcePartitionLimits::No => Err(reason),
        _ => Ok(PartitionOption {
            key,
            partition: id,
            barred: broken.or((!partition.starts_jobs && !is_exempt).then_some(Reason::PartitionDown)),
        }),
    }
}

fn broken_partition_limit(slurm: &Controller, charged: AccountAndQos, key: &SchedulingKey) -> Option<Reason> {
    let (accounts, shape) = (&slurm.site.accounts, &slurm.shapes[key.shape]);
    let (partition, qos, nodes) =
        (&slurm.site.partitions[shape.partition], &accounts.qos[charged.qos], shape.demand.nodes);
    let generations =
        if slurm.site.policy.version.has(VersionChange::AccountListsCoverChildren) { usize::MAX } else { 1 };
    let lineage = charged.association.into_iter().flat_map(|id| accounts.lineage(id)).take(generations);
    let too_much_memory = match partition.defaults.max_memory {
        Some(Memory::PerNode(most)) => {
            most.0 > 0 && shape.expected.memory() > most.0.saturating_mul(shape.expected.nodes())
        }
        _ => false,
    };
    let limits = [
        (nodes.min > partition.max_nodes && !qos.flags.partition_max_nodes, Reason::PartitionNodeLimit),
        (nodes.max < partition.min_nodes && !qos.flags.partition_min_nodes, Reason::PartitionNodeLimit),
        (key.limit > partition.max_time && !qos.flags.partition_time_limit, Reason::PartitionTimeLimit),
        (too_much_memory && shape.demand.memory != Memory::WHOLE_NODE, Reason::MaxMemPerLimit),
        (
            !partition.accounts.admits(lineage.map(|id| accounts.associations[id].account.as_str())),
            Reason::AccountNotAllowed,
        ),
        (!partition.allowed_qos.admits([qos.name.as_str()].into_iter()), Reason::QOSNotAllowed),
    ];
    shape.too_large.or(limits.into_iter().find_map(|(broken, reason)| broken.then_some(reason)))
}
