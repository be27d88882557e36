//! How an admission ends: by eviction, by a timeout, by a lost node, or with the job.
//!
//! An evicted job's work stops at once. Its quota is free a second later, and its nodes once its pods have stopped.

use std::collections::BTreeSet;

use super::quota_cache::Victim;
use super::workload::{FreedQuota, Stage, Timer};
use super::{BATCH_PERIOD, Controller};
use crate::base::{JobId, NodeId, Seconds, SimTime};
use crate::model::{Admission, Cause, Eviction, OutageKind, Outcome, Reason};
use crate::sched::interface::Decision;

impl Controller<'_> {
    fn stop(&mut self, job: JobId, outcome: Outcome) {
        self.decisions.push(Decision::Stop { job, at: self.now, overdue_after: SimTime::NEVER, outcome });
    }

    /// Stops the job so that it can start over, and tells whether it was running.
    pub(super) fn interrupt(&mut self, job: JobId) -> bool {
        let Some(workload) = self.workloads.get_mut(&job) else { return false };
        let was_running = workload.admitted().is_some_and(|admitted| admitted.is_running());
        if was_running {
            (workload.eligible, workload.hung_for) = (self.now, Seconds::ZERO);
            self.stop(job, Outcome::Preempted);
        }
        was_running
    }

    /// Ends an admitted job for good, whether it is running or not.
    pub(super) fn end_early(&mut self, job: JobId, outcome: Outcome, reason: Reason) {
        if self
            .workloads
            .get(&job)
            .and_then(|workload| workload.admitted())
            .is_some_and(|admitted| admitted.is_running())
        {
            return self.stop(job, outcome);
        }
        self.hold_pods(job, self.now + BATCH_PERIOD, Cause::BackOff);
        self.abandoned.push((job, outcome, reason));
    }

    /// Its nodes are free once its pods have taken `stop_time` to go.
    fn remove_pods(&mut self, job: JobId, stop_time: Seconds) {
        self.end_wait_for_nodes(job);
        let Some(admitted) = self.workloads.get_mut(&job).and_then(|workload| workload.admitted_mut()) else { return };
        for pod in admitted.placed.drain(..) {
            if stop_time > Seconds::ZERO {
                self.stopping.push_back((self.now + stop_time, job, pod));
            } else {
                self.nodes.release(&pod);
                self.has_freed_nodes = true;
            }
        }
        if self.knows_topology && admitted.hosts.is_empty() {
            self.retry_topologies(self.now + stop_time);
        }
    }

    pub(super) fn release_stopped_pods(&mut self) {
        while let Some((.., pod)) = self.stopping.pop_front_if(|(gone_at, ..)| *gone_at <= self.now) {
            self.nodes.release(&pod);
            self.has_freed_nodes = true;
        }
    }

    /// The job does not run. It keeps its quota and waits for other nodes, unless a topology chose them.
    pub(super) fn lose_nodes(&mut self, job: JobId) {
        self.remove_pods(job, Seconds::ZERO);
        self.begin_wait_for_nodes(job);
        match self.admitted_mut(job).map(|admitted| admitted.hosts.is_empty()) {
            Some(true) => self.offer_pods(job),
            _ => self.evict(job, Eviction::NodeFailures, None),
        }
    }

    /// Pods that have not started leave a node that is closed in any way.
    pub(super) fn clear_node(&mut self, node: NodeId, outage: OutageKind) {
        let on_node = self.workloads.iter().filter_map(|(&job, workload)| {
            let admitted = workload.admitted().filter(|admitted| admitted.eviction.is_none())?;
            let mut nodes =
                admitted.placed.iter().map(|pod| pod.grant.node).chain(admitted.hosts.iter().map(|host| host.node));
            nodes.any(|used| used == node).then_some((job, admitted.is_running()))
        });
        for (job, is_running) in on_node.collect::<BTreeSet<_>>() {
            if !is_running {
                self.lose_nodes(job);
            } else if outage == OutageKind::Down {
                self.stop(job, Outcome::NodeFail);
            }
        }
        for (.., pod) in self.stopping.iter().filter(|(.., pod)| pod.grant.node == node) {
            self.nodes.release(pod);
        }
        self.stopping.retain(|(.., pod)| pod.grant.node != node);
    }

    pub(super) fn preempt(&mut self, by: JobId, victim: Victim) {
        self.quota_cache.count_eviction(by, victim.eviction_key.job);
        self.evict(victim.eviction_key.job, victim.why, Some(by));
    }

    fn evict(&mut self, job: JobId, why: Eviction, by: Option<JobId>) {
        self.interrupt(job);
        self.begin_release(job, why, by);
        self.note_cause(job, Cause::HandOver);
    }

    pub(super) fn begin_release(&mut self, job: JobId, why: Eviction, by: Option<JobId>) {
        self.remove_pods(job, self.objects.stop_time);
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let queue = self.kinds[workload.kind].route.queue();
        let Some((admitted, queue)) = workload.admitted_mut().zip(queue) else { return };
        (admitted.eviction_key, admitted.eviction) =
            (self.quota_cache.begin_eviction(queue, admitted.eviction_key), Some((why, by)));
        self.set_timer(self.now + BATCH_PERIOD, job, Timer::Release);
    }

    pub(super) fn time_out(&mut self, job: JobId) {
        let Some((rules, workload)) = self.objects.pods_ready.zip(self.workloads.get_mut(&job)) else { return };
        self.stragglers += usize::from(workload.timeouts == 0);
        self.timeouts_in_vain += 1;
        let back_off = (rules.first_back_off * (1 << workload.timeouts.min(20))).min(rules.longest_back_off);
        workload.timeouts += 1;
        workload.queued_at = if rules.keeps_place { workload.queued_at } else { self.now };
        if rules.most_requeues.is_some_and(|most| workload.timeouts > most) {
            return self.evict(job, Eviction::DeactivatedDueToRequeuingLimitExceeded, None);
        }
        self.evict(job, Eviction::PodsReadyTimeout, None);
        self.set_timer(self.now + back_off.max(BATCH_PERIOD), job, Timer::BackOff);
    }

    pub(super) fn release_evicted(&mut self, job: JobId) {
        let Some((why, _)) = self.admitted_mut(job).and_then(|admitted| admitted.eviction) else { return };
        self.end_admission(job, self.now);
        match why {
            Eviction::DeactivatedDueToRequeuingLimitExceeded => self.keep_outside(job, Reason::RequeueLimit),
            Eviction::DeactivatedDueToMaximumExecutionTimeExceeded => {}
            Eviction::PodsReadyTimeout => self.note_cause(job, Cause::BackOff),
            _ => self.enqueue(job),
        }
    }

    /// Kueue sees the quota as free at `seen_at`. Does nothing to a workload that is not admitted.
    pub(super) fn end_admission(&mut self, job: JobId, seen_at: SimTime) {
        self.remove_pods(job, Seconds::ZERO);
        let Some(workload) = self.workloads.get_mut(&job).filter(|workload| workload.admitted().is_some()) else {
            return;
        };
        let Stage::Admitted(admitted) = std::mem::replace(&mut workload.stage, Stage::BackingOff) else { return };
        workload.admitted_for += self.now - admitted.since();
        let Some(queue) = self.kinds[workload.kind].route.queue() else { return };
        let (claims, during) = (self.quota_cache.release(queue, &admitted.eviction_key), admitted.since()..self.now);
        self.decisions.push(Decision::Released(Admission {
            job,
            queue,
            during,
            claims: claims.clone(),
            eviction: admitted.eviction,
        }));
        let freed = FreedQuota { seen_at, queue, claims, hosts: admitted.hosts };
        if seen_at > self.now { self.freed_quota.push_back(freed) } else { self.give_back(&freed) }
    }

    pub(super) fn give_back(&mut self, freed: &FreedQuota) {
        self.quota_cache.quotas.give_back(freed.queue, &freed.claims);
        self.nodes.give_back_hosts(&freed.hosts);
        self.retry(freed.queue, self.now);
    }
}
