//! kube-scheduler's own preemption: a pod that finds no node evicts pods of a lower PriorityClass.
//!
//! A job that loses a pod keeps its quota and its other nodes. It starts over once the pod has been replaced.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Controller;
use super::nodes::{Nodes, Placed, lacking};
use super::placing::PodPlacing;
use crate::base::{JobId, NodeId, Seconds, SimTime};
use crate::model::{Admission, Cause, Claims, Eviction, Outcome, Reason};
use crate::sched::interface::Decision;

/// The Job controller replaces a lost pod after this long, and after twice as long each further time.
const FIRST_BACK_OFF: Seconds = Seconds(10);
const LONGEST_BACK_OFF: Seconds = Seconds(600);

/// The least is the first to be spared.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct LowerPod {
    priority: Reverse<i32>,
    admitted: SimTime,
    job: JobId,
    /// Among the job's placed pods.
    place: usize,
}

/// Takes all of `lower` off the node, and puts back each that leaves room. `None` if the pod cannot fit there.
fn victims_on(
    nodes: &mut Nodes,
    pod: &PodPlacing,
    node: NodeId,
    lower: &[(LowerPod, &Placed)],
) -> Option<Vec<LowerPod>> {
    lower.iter().for_each(|(_, placed)| nodes.release(placed));
    let (could_fit, mut victims) = (nodes.fits_on(pod, node), Vec::new());
    for &(victim, placed) in lower {
        nodes.take(placed);
        if could_fit && !nodes.fits_on(pod, node) {
            nodes.release(placed);
            victims.push((victim, placed));
        }
    }
    victims.iter().for_each(|(_, placed)| nodes.take(placed));
    could_fit.then(|| victims.into_iter().map(|(victim, _)| victim).collect())
}

impl Controller<'_> {
    /// The node whose highest victim is lowest, then with the fewest and lowest victims, then with the newest.
    fn node_to_clear(&mut self, pod: &PodPlacing, priority: i32) -> Option<(NodeId, Vec<LowerPod>)> {
        let mut by_node = BTreeMap::<_, Vec<_>>::new();
        for (&job, workload) in &self.workloads {
            let its_priority = self.kinds[workload.kind].pod_priority;
            let Some(admitted) = workload.admitted().filter(|_| its_priority < priority) else { continue };
            for (place, placed) in
                admitted.placed.iter().enumerate().filter(|(_, placed)| pod.may_use(placed.grant.node))
            {
                let lower = LowerPod { priority: Reverse(its_priority), admitted: admitted.since(), job, place };
                by_node.entry(placed.grant.node).or_default().push((lower, placed));
            }
        }
        let choices = by_node.into_iter().filter_map(|(node, mut lower)| {
            lower.sort_unstable_by_key(|&(pod, _)| pod);
            Some((node, victims_on(&mut self.nodes, pod, node, &lower)?))
        });
        choices.min_by_key(|(_, victims)| {
            let sum: i64 = victims.iter().map(|victim| i64::from(victim.priority.0) - i64::from(i32::MIN)).sum();
            victims.first().map(|highest| (highest.priority.0, sum, Reverse(highest.admitted)))
        })
    }

    /// Tells whether any of the job's pods got a node in this way.
    pub(super) fn preempt_pods(&mut self, job: JobId) -> bool {
        let kind = &self.kinds[self.workloads[&job].kind];
        let priority = kind.pod_priority;
        let may_preempt = kind.preempts_pods && self.kinds.lowest_pod_priority < priority;
        let Some(admitted) = self.workloads[&job].admitted().filter(|_| may_preempt) else { return false };
        let (placing, mut has_preempted) = (admitted.placing.clone(), false);
        for place in lacking(&placing, &admitted.placed).collect::<Vec<_>>() {
            let mut placed = self.nodes.place_pod(&placing, place, None);
            if placed.is_none() {
                let Some((node, mut victims)) = self.node_to_clear(&placing.pods[place], priority) else { break };
                victims.sort_unstable_by_key(|victim| Reverse(victim.place));
                victims.into_iter().for_each(|victim| self.lose_pod(victim, job));
                (placed, has_preempted) = (self.nodes.place_pod(&placing, place, Some(&[node])), true);
            }
            self.admitted_mut(job).into_iter().zip(placed).for_each(|(admitted, placed)| admitted.placed.push(placed));
        }
        has_preempted
    }

    fn lose_pod(&mut self, LowerPod { job, place, admitted: since, .. }: LowerPod, by: JobId) {
        let Some(workload) = self.workloads.get_mut(&job) else { return };
        workload.lost_pods += 1;
        let (kind, lost_pods) = (&self.kinds[workload.kind], workload.lost_pods);
        let (has_failed, queue) = (kind.backoff_limit.is_some_and(|most| lost_pods > most), kind.route.queue());
        let Some(admitted) = workload.admitted_mut() else { return };
        self.nodes.release(&admitted.placed.remove(place));
        self.has_freed_nodes = true;
        let eviction = Some((Eviction::PreemptionByScheduler, Some(by)));
        let row = |queue| Admission { job, queue, during: since..self.now, claims: Claims::new(), eviction };
        self.decisions.extend(queue.map(row).map(Decision::Released));
        if has_failed {
            return self.end_early(job, Outcome::Failed, Reason::Unschedulable);
        }
        if self.interrupt(job) {
            self.begin_wait_for_nodes(job);
        }
        let back_off = (FIRST_BACK_OFF * (1 << (lost_pods - 1).min(10))).min(LONGEST_BACK_OFF);
        self.hold_pods(job, self.now + back_off, Cause::BackOff);
    }
}
