//! A workload from its admission until it gives its quota back: finding nodes, starting, and eviction.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use smallvec::SmallVec;

use super::Controller;
use super::flavors::Picks;
use super::line::Turn;
use super::nodes::Placed;
use super::quota_cache::{Seat, Tenant, Victim};
use super::workload::{AdmittedWorkload, Stage, Timer};
use crate::base::{JobId, NodeId, Seconds, SimTime};
use crate::model::{
    Admission, Cause, ChargedTo, Claims, Eviction, Holding, MiB, OutageKind, Outcome, Partition, Reason, Route,
};
use crate::sched::dependencies::Phase;
use crate::sched::interface::{Decision, Launch};

impl AdmittedWorkload {
    fn turn(&self) -> Turn {
        Turn { priority: Reverse(self.seat.priority), queued_at: self.seat.admitted.0, job: self.seat.job }
    }
}

/// One for each node.
fn holdings(pods: &[Placed]) -> SmallVec<[Holding; 1]> {
    let mut all: SmallVec<[Holding; 1]> = pods.iter().map(|pod| pod.grant.holding()).collect();
    all.sort_unstable_by_key(|held| held.node);
    all.dedup_by(|other, kept| {
        if kept.node == other.node {
            (kept.tasks, kept.cpus, kept.shares) = (kept.tasks + 1, kept.cpus + other.cpus, kept.shares + other.shares);
            (kept.memory, kept.devices) = (MiB(kept.memory.0 + other.memory.0), kept.devices.with(other.devices));
        }
        kept.node == other.node
    });
    all
}

impl Controller<'_> {
    fn stay_mut(&mut self, job: JobId) -> Option<&mut AdmittedWorkload> {
        if let Stage::Admitted(admitted_workload) = &mut self.workloads.get_mut(&job)?.stage {
            Some(admitted_workload)
        } else {
            None
        }
    }

    pub(super) fn admit(&mut self, job: JobId, picks: &Picks, claims: Claims) {
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let (placing, kind) = (self.kinds.placing(workload.kind, picks), &self.kinds[workload.kind]);
        let seat = Seat { is_staying: true, priority: kind.priority, admitted: Reverse(self.now), job };
        if let Some(queue) = kind.route.queue() {
            self.quota_cache.admit(queue, seat, Tenant { queued_at: workload.queued_at, claims });
        }
        let has_others_waiting = self.unscheduled.contains_key(&placing.serial);
        let admitted_workload =
            AdmittedWorkload { seat, placing, placed: SmallVec::new(), hangs_since: Some(self.now), eviction: None };
        (workload.stage, workload.eviction_rounds) = (Stage::Admitted(Box::new(admitted_workload)), 0);
        if (has_others_waiting && !self.has_freed_nodes) || !self.try_to_start(job) {
            self.hang(job);
        }
    }

    fn hang(&mut self, job: JobId) {
        let now = self.now;
        let Some(admitted_workload) = self.stay_mut(job) else { return };
        admitted_workload.hangs_since = Some(now);
        let (serial, turn) = (admitted_workload.placing.serial, admitted_workload.turn());
        self.unscheduled.entry(serial).or_default().insert(turn);
        let is_managed = self.kinds[self.workloads[&job].kind].route != Route::Unmanaged;
        if let Some(rules) = self.objects.pods_ready.filter(|_| is_managed) {
            self.set_timer(now + rules.timeout, job, Timer::PodsReady);
        }
        self.note_hanging(job);
    }

    fn stop_hanging(&mut self, job: JobId) {
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let Stage::Admitted(admitted_workload) = &mut workload.stage else { return };
        let Some(since) = admitted_workload.hangs_since.take() else { return };
        workload.hung_for += self.now - since;
        if self
            .unscheduled
            .get_mut(&admitted_workload.placing.serial)
            .is_some_and(|line| line.remove(&admitted_workload.turn()) && line.is_empty())
        {
            self.unscheduled.remove(&admitted_workload.placing.serial);
        }
    }

    /// Where one workload's pod finds no node, those of the same placing behind it find none either.
    pub(super) fn place_hanging(&mut self) {
        let first_of = |(&serial, line): (&usize, &BTreeSet<Turn>)| Some(Reverse((*line.first()?, serial)));
        let mut firsts: BinaryHeap<_> = self.unscheduled.iter().filter_map(first_of).collect();
        while let Some(Reverse((turn, serial))) = firsts.pop() {
            if self.try_to_start(turn.job) {
                firsts.extend(self.unscheduled.get_key_value(&serial).and_then(first_of));
            }
        }
    }

    /// A job starts once all its pods have nodes. Until then those that have one hold it.
    fn try_to_start(&mut self, job: JobId) -> bool {
        let Some(Stage::Admitted(admitted_workload)) = self.workloads.get_mut(&job).map(|workload| &mut workload.stage)
        else {
            return false;
        };
        if !self.nodes.place(&admitted_workload.placing, &mut admitted_workload.placed) {
            return false;
        }
        let holdings = holdings(&admitted_workload.placed);
        self.stop_hanging(job);
        let Some(workload) = self.workloads.get_mut(&job) else { return false };
        self.stragglers -= usize::from(std::mem::take(&mut workload.timeouts) > 0);
        (workload.has_started, self.timeouts_in_vain) = (true, 0);
        let (charged_to, due) = (self.kinds[workload.kind].charged_to, self.now + workload.time_limit);
        let (partitions, node) = (&self.site.partitions, holdings.first().map(|held| held.node));
        let has_node = |partition: &Partition| node.is_some_and(|node| partition.nodes.contains(node));
        let elsewhere = (!has_node(&partitions[charged_to.partition])).then(|| partitions.id_where(has_node)).flatten();
        self.decisions.push(Decision::Start(Launch {
            boot: Seconds::ZERO,
            prolog: Seconds::ZERO,
            job,
            charged_to: ChargedTo { partition: elsewhere.unwrap_or(charged_to.partition), ..charged_to },
            billing: self.objects.billing(&self.site.cluster, &holdings),
            holdings,
            eligible: workload.eligible,
            waited_on: (self.now > workload.eligible).then(|| workload.waited_on(self.now)),
            limit_at: due,
            kill_at: due,
        }));
        self.report_delays(job);
        self.to_review.extend(self.dependencies.set_phase(self.now, job, Phase::Running));
        true
    }

    fn release_nodes(&mut self, job: JobId) {
        self.stop_hanging(job);
        let placed = self
            .stay_mut(job)
            .map(|admitted_workload| std::mem::take(&mut admitted_workload.placed))
            .unwrap_or_default();
        placed.iter().for_each(|pod| self.nodes.release(pod));
        self.has_freed_nodes |= !placed.is_empty();
    }

    pub(super) fn lose_nodes(&mut self, job: JobId) {
        self.release_nodes(job);
        self.hang(job);
    }

    /// Pods that have not started leave a node that is closed in any way.
    pub(super) fn clear_node(&mut self, node: NodeId, outage: OutageKind) {
        let on_node = self.workloads.iter().filter_map(|(&job, workload)| match &workload.stage {
            Stage::Admitted(admitted_workload) if admitted_workload.placed.iter().any(|pod| pod.grant.node == node) => {
                Some((job, admitted_workload.hangs_since))
            }
            _ => None,
        });
        for (job, hangs_since) in on_node.collect::<BTreeSet<_>>() {
            if hangs_since.is_some() {
                self.lose_nodes(job);
            } else if outage == OutageKind::Down {
                let (at, overdue_after) = (self.now, SimTime::NEVER);
                self.decisions.push(Decision::Stop { job, at, overdue_after, outcome: Outcome::NodeFail });
            }
        }
    }

    /// Does nothing to a workload that is not admitted.
    pub(super) fn end_stay(&mut self, job: JobId) {
        self.release_nodes(job);
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let Stage::Admitted(admitted_workload) = std::mem::replace(&mut workload.stage, Stage::BackingOff) else {
            return;
        };
        let Some(queue) = self.kinds[workload.kind].route.queue() else { return };
        let (claims, during) =
            (self.quota_cache.release(queue, &admitted_workload.seat), admitted_workload.seat.admitted.0..self.now);
        self.decisions.push(Decision::Released(Admission {
            job,
            queue,
            during,
            claims,
            eviction: admitted_workload.eviction,
        }));
        self.stir(queue, true);
    }

    pub(super) fn evict(&mut self, by: JobId, victim: Victim) {
        let (job, seat) = (victim.seat.job, self.quota_cache.begin_eviction(by, victim));
        let Some(admitted_workload) = self.stay_mut(job) else { return };
        (admitted_workload.seat, admitted_workload.eviction) = (seat, Some((victim.why, Some(by))));
        if admitted_workload.hangs_since.is_some() {
            self.end_stay(job);
            self.enqueue(job);
        } else {
            let (at, overdue_after) = (self.now + self.objects.stop_time, SimTime::NEVER);
            self.decisions.push(Decision::Stop { job, at, overdue_after, outcome: Outcome::Preempted });
        }
    }

    pub(super) fn time_out(&mut self, job: JobId) {
        let Some(rules) = self.objects.pods_ready else { return };
        let Some(admitted_workload) =
            self.stay_mut(job).filter(|admitted_workload| admitted_workload.hangs_since.is_some())
        else {
            return;
        };
        admitted_workload.eviction = Some((Eviction::PodsReadyTimeout, None));
        self.end_stay(job);
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        self.stragglers += usize::from(workload.timeouts == 0);
        self.timeouts_in_vain += 1;
        let back_off = (rules.first_back_off * (1 << workload.timeouts.min(20))).min(rules.longest_back_off);
        workload.timeouts += 1;
        workload.queued_at = if rules.keeps_place { workload.queued_at } else { self.now };
        if rules.most_requeues.is_some_and(|most| workload.timeouts > most) {
            return self.keep_outside(job, Reason::RequeueLimit);
        }
        self.set_timer(self.now + back_off, job, Timer::BackOff);
        self.note_cause(job, Cause::BackOff);
    }
}
