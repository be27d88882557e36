//! A workload from its admission until it runs: finding nodes for its pods.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::rc::Rc;

use smallvec::SmallVec;

use super::flavors::Picks;
use super::line::{KindId, Turn};
use super::nodes::Placed;
use super::placing::Host;
use super::quota_cache::{EvictionKey, Tenant};
use super::workload::{AdmittedWorkload, Stage, Timer};
use super::{BATCH_PERIOD, Controller};
use crate::base::{JobId, Seconds, SimTime};
use crate::model::{Cause, ChargedTo, Claims, Holding, MiB, Partition, Route};
use crate::sched::dependencies::Phase;
use crate::sched::interface::{Decision, Launch};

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
    pub(super) fn admitted_mut(&mut self, job: JobId) -> Option<&mut AdmittedWorkload> {
        self.workloads.get_mut(&job)?.admitted_mut()
    }

    /// With partial admission, `admitted_as` has fewer pods than the workload's own kind.
    pub(super) fn admit(&mut self, job: JobId, admitted_as: KindId, picks: &Picks, claims: Claims, hosts: Vec<Host>) {
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let (mut placing, has_hosts) = (self.kinds.placing(admitted_as, picks), !hosts.is_empty());
        if has_hosts {
            self.nodes.take_hosts(&hosts);
            placing = Rc::new(placing.on_hosts(self.kinds.next_serial(), &hosts, self.objects.nodes.len()));
        }
        let kind = &self.kinds[workload.kind];
        let eviction_key = EvictionKey { is_staying: true, priority: kind.priority, admitted: Reverse(self.now), job };
        if let Route::Queue(queue, local_queue) = kind.route {
            self.quota_cache.admit(queue, eviction_key, Tenant { queued_at: workload.queued_at, local_queue, claims });
        }
        let has_others_waiting = self.unscheduled.contains_key(&placing.serial);
        let (placed, held_until) = (SmallVec::new(), self.now);
        let admitted = AdmittedWorkload {
            eviction_key,
            placing,
            hosts,
            placed,
            needs_nodes_since: None,
            held_until,
            eviction: None,
        };
        workload.stage = Stage::Admitted(Box::new(admitted));
        if has_hosts {
            self.begin_wait_for_nodes(job);
            self.hold_pods(job, self.now + BATCH_PERIOD, Cause::HandOver);
        } else if (has_others_waiting && !self.has_freed_nodes) || !self.try_to_start(job) {
            self.begin_wait_for_nodes(job);
            self.offer_pods(job);
        }
    }

    /// When the time of its present admission is up. A manifest's limits count from the admission, and others from `start`.
    pub(super) fn deadline(&self, job: JobId, start: SimTime) -> SimTime {
        let (workload, kind) = (&self.workloads[&job], &self.kinds[self.workloads[&job].kind]);
        let since = workload.admitted().filter(|_| kind.is_manifest()).map_or(start, AdmittedWorkload::since);
        since
            + kind
                .max_exec_time
                .map_or(workload.time_limit, |most| workload.time_limit.min(most - workload.admitted_for))
    }

    /// Sets the timers that end its wait for nodes.
    pub(super) fn begin_wait_for_nodes(&mut self, job: JobId) {
        let now = self.now;
        let Some(admitted) = self.admitted_mut(job).filter(|admitted| admitted.needs_nodes_since.is_none()) else {
            return;
        };
        admitted.needs_nodes_since = Some(now);
        let kind = &self.kinds[self.workloads[&job].kind];
        let is_managed = kind.route != Route::Unmanaged;
        let timeout = self.objects.pods_ready.filter(|_| is_managed).map(|rules| now + rules.timeout);
        let deadline = kind.is_manifest().then(|| self.deadline(job, now));
        self.not_ready += usize::from(is_managed);
        timeout.inspect(|&time| self.set_timer(time, job, Timer::PodsReady));
        if let Some(time) = deadline.filter(|&time| time <= timeout.unwrap_or(now + Seconds::LONGEST)) {
            self.set_timer(time.max(now + Seconds::ONE), job, Timer::Deadline);
        }
    }

    pub(super) fn end_wait_for_nodes(&mut self, job: JobId) {
        let Some(since) = self.admitted(job).and_then(|admitted| admitted.needs_nodes_since) else {
            return;
        };
        self.withdraw_pods(job);
        self.not_ready -= usize::from(self.kinds[self.workloads[&job].kind].route != Route::Unmanaged);
        self.workloads.entry(job).and_modify(|workload| workload.hung_for += self.now - since);
        self.admitted_mut(job).into_iter().for_each(|admitted| admitted.needs_nodes_since = None);
    }

    /// The serial of its placing, and its place in kube-scheduler's queue.
    fn turn_of_pods(&self, job: JobId) -> Option<(usize, Turn)> {
        let workload = self.workloads.get(&job)?;
        let (admitted, priority) = (workload.admitted()?, Reverse(self.kinds[workload.kind].pod_priority));
        Some((admitted.placing.serial, Turn { priority, queued_at: admitted.since(), job }))
    }

    pub(super) fn offer_pods(&mut self, job: JobId) {
        let is_due =
            |admitted: &AdmittedWorkload| admitted.needs_nodes_since.is_some() && admitted.held_until <= self.now;
        if let Some((serial, turn)) =
            self.turn_of_pods(job).filter(|_| self.workloads[&job].admitted().is_some_and(is_due))
        {
            self.unscheduled.entry(serial).or_default().insert(turn);
            self.note_wait_for_nodes(job);
        }
    }

    fn withdraw_pods(&mut self, job: JobId) {
        let Some((serial, turn)) = self.turn_of_pods(job) else { return };
        if self.unscheduled.get_mut(&serial).is_some_and(|line| line.remove(&turn) && line.is_empty()) {
            self.unscheduled.remove(&serial);
        }
    }

    pub(super) fn hold_pods(&mut self, job: JobId, until: SimTime, cause: Cause) {
        self.withdraw_pods(job);
        self.admitted_mut(job).into_iter().for_each(|admitted| admitted.held_until = until);
        self.set_timer(until, job, Timer::OfferPods);
        self.note_cause(job, cause);
    }

    /// Where one workload's pod finds no node, those of the same placing behind it find none either.
    pub(super) fn place_waiting_pods(&mut self) {
        let first_of = |(&serial, line): (&usize, &BTreeSet<Turn>)| Some(Reverse((*line.first()?, serial)));
        let mut firsts: BinaryHeap<_> = self.unscheduled.iter().filter_map(first_of).collect();
        while let Some(Reverse((turn, serial))) = firsts.pop() {
            let is_offered = |all: &Self| all.unscheduled.get(&serial).is_some_and(|line| line.contains(&turn));
            if is_offered(self) {
                self.try_to_start(turn.job);
            }
            if !is_offered(self) {
                firsts.extend(self.unscheduled.get_key_value(&serial).and_then(first_of));
            }
        }
    }

    /// A job starts once all its pods have nodes. Until then those that have one hold it.
    fn try_to_start(&mut self, job: JobId) -> bool {
        let place = |all: &mut Self| {
            let admitted = all.workloads.get_mut(&job).and_then(|workload| workload.admitted_mut());
            admitted.is_some_and(|admitted| all.nodes.place(&admitted.placing, &mut admitted.placed))
        };
        if !place(self) {
            if !self.preempt_pods(job) {
                return false;
            } else if self.objects.stop_time > Seconds::ZERO {
                self.hold_pods(job, self.now + self.objects.stop_time, Cause::VictimsLeaving);
                return false;
            } else if !place(self) {
                return false;
            }
        }
        self.start(job);
        true
    }

    fn start(&mut self, job: JobId) {
        self.end_wait_for_nodes(job);
        let due = self.deadline(job, self.now).max(self.now);
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        let holdings = workload.admitted().map(|admitted| holdings(&admitted.placed)).unwrap_or_default();
        self.stragglers -= usize::from(std::mem::take(&mut workload.timeouts) > 0);
        (workload.has_started, self.timeouts_in_vain) = (true, 0);
        let charged_to = self.kinds[workload.kind].charged_to;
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
            // The Job controller hears of an end a second late, and by then a job that ends at its deadline has failed.
            limit_at: if self.kinds[workload.kind].is_manifest() { due - BATCH_PERIOD } else { due },
            kill_at: due + self.objects.stop_time,
        }));
        // Its quota is free while its pods are still stopping.
        if self.objects.stop_time > Seconds::ZERO && self.kinds[workload.kind].max_exec_time.is_some() {
            self.set_timer(due, job, Timer::Deadline);
        }
        self.report_delays(job);
        self.to_review.extend(self.dependencies.set_phase(self.now, job, Phase::Running));
    }
}
