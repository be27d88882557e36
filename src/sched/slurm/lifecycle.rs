//! A job's way through the controller: into the queue, onto nodes, and out again or back.

use super::Slurm;
use super::conditions::Phase;
use super::occupancy::{Run, RunId};
use super::queue::Entry;
use super::record::{Record, RecordId};
use super::shapes::Placed;
use crate::model::{Change, JobId, Outcome, Quirk, Reason, Seconds, SimTime};
use crate::sched::{Decision, Launch};

impl Slurm<'_> {
    /// Brings the queue into line with every record that was stirred. Never called during a pass.
    #[inline(always)]
    pub(super) fn settle_records(&mut self) {
        if !self.conditions.stirred.is_empty() {
            self.settle_stirred();
        }
    }

    fn settle_stirred(&mut self) {
        let mut next = 0;
        while let Some(&id) = self.conditions.stirred.get(next) {
            next += 1;
            if self.records.get(id).is_some() {
                self.settle(id);
            }
        }
        self.conditions.stirred.clear();
        while let Some(id) = self.limits.next_to_accrue(&self.records) {
            self.begin_accrual(id);
        }
    }

    fn settle(&mut self, id: RecordId) {
        let now = self.now;
        let record = &mut self.records[id];
        if record.tasks == 0 {
            return self.drop_record(id);
        }
        let obstacle = self.conditions.obstacle(now, id, record);
        if record.last_start().is_some_and(|last| last < now) {
            return self.cancel(id, Reason::DeadLine);
        }
        if record.withdrawn_at().is_some_and(|time| time <= now) {
            return self.cancel(id, Reason::Withdrawn);
        }
        if record.gives_up_at().is_some_and(|time| time <= now) {
            return self.cancel(id, Reason::GaveUp);
        }
        if obstacle == Some(Reason::DependencyNeverSatisfied) && record.kill_if_never_satisfied {
            return self.cancel(id, Reason::DependencyNeverSatisfied);
        }
        record.eligible = obstacle.is_none().then(|| record.eligible.unwrap_or(now));
        if obstacle.is_none() && self.inherit(id) {
            return;
        }
        let record = &self.records[id];
        let barred = record.choices[0].barred.filter(|_| record.open_choices().next().is_none());
        match obstacle.or(barred) {
            Some(reason) => {
                self.dequeue(id);
                self.reasons.iter_mut().for_each(|reasons| reasons.logs.set_aside(now, id, reason, obstacle.is_none()));
            }
            None if record.entries == 0 => self.enqueue(id),
            None => {}
        }
    }

    fn enqueue(&mut self, id: RecordId) {
        self.update_priorities();
        let record = &mut self.records[id];
        if record.accrues_from.is_none() && self.limits.try_to_accrue(id, record) {
            record.accrues_from = Some(self.now);
        }
        for choice in (0..record.choices.len()).filter(|&choice| record.choices[choice].barred.is_none()) {
            let shape = &self.shapes[record.choices[choice].terms.shape];
            let mut entry = self.priorities.entry(id, record, choice, shape, &mut self.fair_share);
            entry.is_always_tried = entry.is_lone
                && self.site.accounts.qos[entry.qos].usage_threshold.is_none()
                && self.limits.always_gets_to_choose(&entry.terms, shape);
            self.queue.insert(entry);
        }
        record.entries = record.open_choices().count() as u32;
        self.reasons.iter_mut().for_each(|reasons| reasons.logs.enqueue(self.now, id, record));
        self.timers.note_quiet_event(self.now);
    }

    fn dequeue(&mut self, id: RecordId) {
        for _ in 0..std::mem::take(&mut self.records[id].entries) {
            self.queue.remove(id);
        }
    }

    /// A place under an accrue limit has come free. The job's priority stays as it is until the next tick.
    fn begin_accrual(&mut self, id: RecordId) {
        self.records[id].accrues_from = Some(self.now);
        let entries: Vec<_> = (0..self.records[id].entries).filter_map(|_| self.queue.remove(id)).collect();
        for mut entry in entries {
            entry.accrues_from = self.now;
            self.queue.insert(entry);
        }
    }

    fn drop_record(&mut self, id: RecordId) {
        self.dequeue(id);
        let record = self.records.remove(id);
        self.limits.stop_accruing(id, &record);
        self.reasons.iter_mut().for_each(|reasons| reasons.logs.forget(self.now, id));
    }

    fn cancel(&mut self, id: RecordId, reason: Reason) {
        self.report_delays(id, self.records[id].tasks);
        let record = &self.records[id];
        for job in record.jobs() {
            self.conditions.note_phase(self.now, job, Phase::Failed);
            self.decisions.push(Decision::Cancel { job, reason });
        }
        self.job_count -= record.tasks;
        self.limits.add_submitted(record.pending_scope(), -i64::from(record.tasks));
        self.drop_record(id);
        self.timers.note_event(self.now);
    }

    /// Whether the record has a task to start, part-way through a pass.
    pub(super) fn offers_task(&self, id: RecordId) -> bool {
        let record = &self.records[id];
        record.tasks > 0 && !self.conditions.is_throttled(record)
    }

    /// Starts the entry's next task with this time limit. The queue is not touched until the pass is over.
    pub(super) fn start(&mut self, entry: &Entry, placed: Placed, limit: Seconds) {
        let Placed { allocation, mut counts, mut billing } = placed;
        let (site, now) = (self.site, self.now);
        let partition = &site.partitions[entry.partition];
        let longest = self.report_delays(entry.record, 1);
        let pending = &mut self.records[entry.record];
        let mut record = Record { tasks: 1, entries: 0, ..pending.clone() };
        pending.job = pending.job.plus(1);
        pending.tasks -= 1;
        self.conditions.stirred.push(entry.record);
        self.conditions.note_phase(now, record.job, Phase::Running);
        record.array.inspect(|&array| self.conditions.note_array_task(array, true));

        let mut limit_at = now + limit + partition.over_time_limit;
        if let Some(reserved_until) = self.reserved_until(&entry.terms) {
            limit_at = limit_at.min(reserved_until + site.policy.reservation_overrun);
        }
        if self.shapes[entry.terms.shape].demand.manner.takes_all_local_cpus
            && allocation.iter().any(|grant| !site.cluster.nodes[grant.node].layout.by_socket.is_empty())
        {
            self.decisions.push(Decision::Quirk(Quirk::BindingOverAllocation));
        }
        if !site.policy.version.has(Change::BillingAfreshOnRequeue) {
            billing = *record.first_billing.get_or_insert(billing);
            counts.set_billing(billing as u64);
        }
        let eligible = record.eligible.unwrap_or(now);
        // A job that waited only for the next pass has no reason in Slurm either.
        let waited = now - record.submit > site.policy.main.batch_delay || record.requeues > 0;
        self.decisions.push(Decision::Start(Launch {
            job: record.job,
            filing: record.filing(entry.partition),
            holdings: match &allocation[..] {
                [only] => [only.holding()].into(),
                grants => grants.iter().map(|grant| grant.holding()).collect(),
            },
            billing,
            eligible,
            waited_on: longest.filter(|_| waited),
            limit_at,
            kill_at: self.timers.limit_check_from(limit_at),
        }));
        let time_limit = if limit == Seconds::UNLIMITED { Seconds::YEAR } else { limit };
        let run = Run {
            rate: billing * site.accounts.qos[record.qos].usage_factor,
            partition: entry.partition,
            scope: entry.terms.scope,
            priority: entry.priority(),
            start: now,
            time_limit,
            due: now + time_limit,
            charged_until: now,
            fate: None,
            allocation,
            counts,
            record,
        };
        let run = match self.spare_runs.pop() {
            Some(mut spare) => {
                *spare = run;
                spare
            }
            None => Box::new(run),
        };
        self.fair_share.job_started(&run);
        self.limits.job_started(&run);
        self.occupancy.occupy(run);
        self.timers.note_event(now);
    }

    /// Orders a running job ended. If `may_return`, it is then requeued where it allows that.
    pub(super) fn stop(&mut self, id: RunId, at: SimTime, outcome: Outcome, may_return: bool) {
        let run = &mut self.occupancy.runs[id];
        if run.fate.is_none_or(|(earlier, _)| at < earlier) {
            run.fate = Some((at, may_return));
            // The end of a grace time acts as a time limit.
            let overdue_after = if outcome == Outcome::Preempted { run.due } else { SimTime::NEVER };
            self.decisions.push(Decision::Stop { job: run.record.job, at, overdue_after, outcome });
            if at <= self.now {
                run.allocation.iter().for_each(|grant| self.occupancy.completing.insert(grant.node));
            }
        }
    }

    #[inline(never)]
    pub(super) fn ended(&mut self, job: JobId, outcome: Outcome, killed: bool) {
        let (policy, now) = (&self.site.policy, self.now);
        let Some(mut run) = self.occupancy.vacate(job) else { return };
        let charge = self.fair_share.job_ended(now, &run);
        self.limits.job_ended(now, &mut run, charge);
        run.record.array.inspect(|&array| self.conditions.note_array_task(array, false));
        let evicted = matches!(outcome, Outcome::Preempted | Outcome::NodeFail)
            && run.fate.is_some_and(|(_, may_return)| may_return);
        if evicted && run.record.may_requeue {
            self.requeue(run.record, outcome);
        } else {
            self.job_count -= 1;
            self.spare_runs.push(run);
            self.conditions.note_phase(
                now,
                job,
                if outcome == Outcome::Completed { Phase::Succeeded } else { Phase::Failed },
            );
        }
        self.stop_jobs_over_budget();
        self.settle_records();
        self.timers.note_event(now);
        if killed || policy.has_epilog { self.timers.demand_pass() } else { self.timers.request_pass() }
    }

    /// It keeps its id, loses its age, and sits out the life of its credential.
    fn requeue(&mut self, record: Record, outcome: Outcome) {
        let (policy, now) = (&self.site.policy, self.now);
        let requeues = record.requeues + 1;
        self.conditions.note_phase(now, record.job, Phase::Pending);
        self.limits.add_submitted(record.pending_scope(), 1);
        self.decisions.push(Decision::Requeue { job: record.job });
        self.add_record(Record {
            submit: now,
            begin: Some(now + policy.requeue_delay),
            held: (outcome == Outcome::NodeFail && requeues > policy.max_batch_requeue).then_some(Reason::JobHeldAdmin),
            patience: None,
            eligible: None,
            accrues_from: policy.priority.flags.accrue_always.then_some(now),
            requeues,
            ..record
        });
    }

    /// Without `safe`, a spent budget ends running jobs at the next check of limits.
    #[inline]
    pub(super) fn stop_jobs_over_budget(&mut self) {
        if self.limits.can_end_jobs() {
            let runs = self.occupancy.runs.entries().filter(|(_, run)| self.limits.budget_is_spent(run));
            for id in runs.map(|(id, _)| id).collect::<Vec<_>>() {
                self.stop(id, self.timers.limit_check_from(self.now), Outcome::Timeout, false);
            }
        }
    }

    #[cold]
    pub(super) fn report_pending(&mut self) {
        let ids: Vec<_> = self.records.entries().map(|(id, _)| id).collect();
        for id in ids {
            self.report_delays(id, self.records[id].tasks);
            let record = &mut self.records[id];
            let obstacle = self.conditions.obstacle(self.now, id, record);
            let record = &self.records[id];
            let queued =
                record.open_choices().next().map(|choice| self.holdup(&choice.terms).unwrap_or(Reason::Resources));
            let (qos, association) = (record.qos, record.association);
            let too_low = self.is_under_usage_threshold(qos, association).then_some(Reason::QOSUsageThreshold);
            let record = &self.records[id];
            let reason = obstacle.or(too_low).or(queued).or(record.choices[0].barred).unwrap_or(Reason::Priority);
            self.decisions.extend(record.jobs().map(|job| Decision::StillPending {
                job,
                eligible: record.eligible,
                reason,
            }));
        }
    }
}
