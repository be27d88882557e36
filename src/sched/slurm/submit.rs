//! Admission: what Slurm refuses at once, what it lets pend for ever, and the defaults that it fills in.

use std::borrow::Cow;
use std::rc::Rc;

use smallvec::SmallVec;

use super::record::{Choice, Record, Terms};
use super::shapes::ShapeId;
use super::{Slurm, rules};
use crate::model::{
    Accounts, AssociationId, Change, Clock, EnforcePartitionLimits, Exemption, Memory, PartitionId, QosId, Quirk,
    Reason, Request, Seconds, SimTime, Site,
};
use crate::sched::{Decision, Mode, Submission};

/// Who submits a job, once that is settled.
#[derive(Clone, Copy)]
struct Standing {
    association: Option<AssociationId>,
    qos: QosId,
}

/// Tries jobs one at a time on an idle site, and starts none.
pub struct DryRun<'a>(Slurm<'a>);

/// The request after submit rules, who it is charged to, and its shape in each partition.
type Filed<'s> = (Cow<'s, Request>, Standing, Rc<[ShapeId]>);

impl<'a> DryRun<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        Self(Slurm::new(site, clock, Mode::default()))
    }

    /// Why the job would be refused, or would wait for ever. Reservations are not looked at.
    pub fn obstacle(&mut self, submission: &Submission) -> Option<Reason> {
        let slurm = &mut self.0;
        let choices = slurm
            .file(submission)
            .and_then(|(request, standing, shapes)| slurm.choices(submission, &request, standing, &shapes));
        let in_the_way = |choice: &Choice| choice.barred.or_else(|| Some(slurm.limit_in_the_way(&choice.terms)?.1));
        match choices {
            Ok(choices) => choices.iter().map(in_the_way).reduce(Option::and).flatten(),
            Err(reason) => Some(reason),
        }
    }
}

impl<'a> Slurm<'a> {
    #[inline(never)]
    pub(super) fn submit(&mut self, submission: &Submission) {
        match self.admit(submission) {
            Ok(record) => {
                let filing = record.filing(record.choices[0].partition);
                self.decisions.extend(submission.tasks().map(|job| Decision::Accept { job, filing }));
                if record.choices.iter().any(|choice| self.shapes[choice.terms.shape].locked_out) {
                    self.decisions.extend(submission.tasks().map(|_| Decision::Quirk(Quirk::DefCpuPerGpuLockout)));
                }
                self.job_count += record.tasks;
                self.limits.add_submitted(record.pending_scope(), record.tasks.into());
                self.enrol(submission, record);
                self.timers.note_event(self.now);
                self.timers.request_pass();
            }
            Err(reason) => {
                self.conditions.note_refused(submission.task_count());
                self.decisions.extend(submission.tasks().map(|job| Decision::Reject { job, reason }));
            }
        }
    }

    fn admit(&mut self, submission: &Submission) -> Result<Record, Reason> {
        let (policy, ask, tasks) = (&self.site.policy, submission.ask, submission.task_count());
        let (request, standing, shapes) = self.file(submission)?;
        if ask.array().is_some_and(|task| {
            task.highest_index >= policy.max_array_size || (policy.counts_submissions && tasks > policy.max_array_tasks)
        }) {
            return Err(Reason::MaxArraySize);
        }
        if policy.counts_submissions && self.job_count + tasks > policy.max_job_count {
            return Err(Reason::MaxJobCount);
        }
        let mut choices = self.choices(submission, &request, standing, &shapes)?;
        self.add_reservations(submission, standing.association, &request, &mut choices)?;
        let conditions = ask.conditions.as_deref();
        let dependency = conditions.and_then(|conditions| conditions.dependency.clone());
        if dependency.as_ref().is_some_and(|dependency| !self.conditions.knows_all(dependency)) {
            return Err(Reason::InvalidDependency);
        }
        Ok(Record {
            job: submission.job,
            tasks,
            array: ask.array().map(|_| submission.job),
            user: ask.user,
            association: standing.association,
            qos: standing.qos,
            choices,
            submit: self.now,
            nice: request.nice,
            basic_priority: self.priorities.next_basic(request.nice),
            time_min: request.time_min.map(Seconds::round_up_to_minutes),
            may_requeue: request.requeue.unwrap_or(policy.requeue_by_default),
            requeues: 0,
            first_billing: conditions.and_then(|conditions| conditions.inheritance.as_ref()?.first_billing),
            held: request.hold.then_some(Reason::JobHeldUser),
            begin: conditions.and_then(|conditions| conditions.begin),
            deadline: conditions.and_then(|conditions| conditions.deadline),
            dependency: dependency.map(Box::new),
            inheritance: conditions.and_then(|conditions| conditions.inheritance.clone()),
            patience: ask.patience(),
            kill_if_never_satisfied: request.kill_on_invalid_dependency.unwrap_or(policy.kill_invalid_dependents),
            eligible: None,
            accrues_from: policy.priority.flags.accrue_always.then_some(self.now),
            entries: 0,
            last_preempted: SimTime::LONG_AGO,
        })
    }

    fn file<'s>(&mut self, submission: &Submission<'s>) -> Result<Filed<'s>, Reason>
    where
        'a: 's,
    {
        let rules::Edited { request, account } = rules::apply(&self.site.submit_rules, submission)?;
        let unchanged = matches!(request, Cow::Borrowed(_)).then_some(submission.ask.request);
        let shapes = self.shapes.resolve(unchanged, &request, submission.ask.user)?;
        let standing = self.standing(submission, account, &request, self.shapes[shapes[0]].partition)?;
        Ok((request, standing, shapes))
    }

    fn choices(
        &mut self,
        submission: &Submission,
        request: &Request,
        standing: Standing,
        shapes: &[ShapeId],
    ) -> Result<SmallVec<[Choice; 1]>, Reason> {
        let (policy, ask, tasks) = (&self.site.policy, submission.ask, submission.task_count());
        let mut choices = SmallVec::<[Choice; 1]>::new();
        let mut refusal = Reason::BadConstraints;
        for &shape in shapes {
            match self.choice(submission, request, standing, shape) {
                Ok(choice) => choices.push(choice),
                Err(reason) if policy.enforce_partition_limits == EnforcePartitionLimits::All => return Err(reason),
                Err(reason) => refusal = reason,
            }
        }
        if choices.is_empty() {
            return Err(refusal);
        }
        for Choice { terms, .. } in choices.iter().filter(|_| !ask.is_inherited()) {
            self.limits.admit(terms, &self.shapes[terms.shape].asked, tasks)?;
        }
        Ok(choices)
    }

    fn standing(
        &self,
        submission: &Submission,
        account: Option<&str>,
        request: &Request,
        partition: PartitionId,
    ) -> Result<Standing, Reason> {
        let (accounts, enforce) = (&self.site.accounts, self.site.policy.enforce);
        let association = self.directory.find(submission.user, account, Some(partition));
        let is_new = !submission.ask.is_inherited() && submission.ask.exemption() == Exemption::None;
        if association.is_none() && enforce.associations && is_new {
            return Err(Reason::InvalidAccount);
        }
        let own = association.map(|id| &accounts.associations[id]);
        let only_qos = own.and_then(|own| if let [only] = own.allowed_qos[..] { Some(only) } else { None });
        let default = own.and_then(|own| own.default_qos).or(only_qos).unwrap_or(Accounts::normal_qos());
        let named = request.qos.as_ref().map_or(Some(default), |name| accounts.qos_named(name));
        let qos = named.or((!is_new).then_some(default)).ok_or(Reason::InvalidQOS)?;
        if enforce.qos && is_new && own.is_some_and(|own| !own.allowed_qos.contains(&qos)) {
            return Err(Reason::InvalidQOS);
        }
        Ok(Standing { association, qos })
    }

    fn choice(
        &mut self,
        submission: &Submission,
        request: &Request,
        standing: Standing,
        shape: ShapeId,
    ) -> Result<Choice, Reason> {
        let id = self.shapes[shape].partition;
        let partition = &self.site.partitions[id];
        let exemption = submission.ask.exemption();
        let is_exempt = exemption != Exemption::None;
        if !partition.accepts_jobs && !is_exempt {
            return Err(Reason::PartitionInactive);
        }
        let needs_reservation =
            partition.requires_reservation || self.site.accounts.qos[standing.qos].flags.requires_reservation;
        let is_shut_out =
            (partition.root_only && submission.user != "root") || (needs_reservation && request.reservation.is_none());
        if is_shut_out && !is_exempt {
            return Err(Reason::AccessDenied);
        }
        let scope =
            self.limits.scope((submission.ask.user, standing.association, standing.qos, partition.qos, exemption));
        let implied = || self.limits.implied_time_limit(scope, &self.shapes[shape].asked).min(partition.max_time);
        let limit = submission.ask.time_limit.or(partition.default_time).unwrap_or_else(implied).round_up_to_minutes();
        let mut terms = Terms { shape, scope, limit, reservation: None };
        if request.time_min.is_some_and(|least| least <= partition.max_time) {
            terms.limit = limit.min(partition.max_time);
        }
        let broken = if is_exempt || submission.ask.is_inherited() {
            self.shapes[shape].too_large
        } else {
            self.broken_partition_limit(standing, &terms)
        };
        match broken {
            Some(reason) if self.site.policy.enforce_partition_limits != EnforcePartitionLimits::No => Err(reason),
            _ => Ok(Choice {
                terms,
                partition: id,
                barred: broken.or((!partition.starts_jobs && !is_exempt).then_some(Reason::PartitionDown)),
            }),
        }
    }

    fn broken_partition_limit(&self, standing: Standing, terms: &Terms) -> Option<Reason> {
        let (accounts, shape) = (&self.site.accounts, &self.shapes[terms.shape]);
        let (partition, qos, nodes) =
            (&self.site.partitions[shape.partition], &accounts.qos[standing.qos], shape.demand.nodes);
        let generations = if self.site.policy.version.has(Change::AccountListsCoverChildren) { usize::MAX } else { 1 };
        let lineage = standing.association.into_iter().flat_map(|id| accounts.lineage(id)).take(generations);
        let too_much_memory = match partition.defaults.max_memory {
            Some(Memory::PerNode(most)) => {
                most.0 > 0 && shape.expected.memory() > most.0.saturating_mul(shape.expected.nodes())
            }
            _ => false,
        };
        let limits = [
            (nodes.min > partition.max_nodes && !qos.flags.partition_max_nodes, Reason::PartitionNodeLimit),
            (nodes.max < partition.min_nodes && !qos.flags.partition_min_nodes, Reason::PartitionNodeLimit),
            (terms.limit > partition.max_time && !qos.flags.partition_time_limit, Reason::PartitionTimeLimit),
            (too_much_memory && shape.demand.memory != Memory::WHOLE_NODE, Reason::MaxMemPerLimit),
            (
                !partition.accounts.admits(lineage.map(|id| accounts.associations[id].account.as_str())),
                Reason::AccountNotAllowed,
            ),
            (!partition.allowed_qos.admits([qos.name.as_str()].into_iter()), Reason::QOSNotAllowed),
        ];
        shape.too_large.or(limits.into_iter().find_map(|(broken, reason)| broken.then_some(reason)))
    }
}
