//! **Timelines.** What one node will have free after each of its jobs has ended, for jobs that may preempt the same
//! victims. A timeline is worked out only as far as it is asked for, and is kept until the node changes.

use crate::alloc::{Demand, NodeState, has_room};
use crate::base::{Id, IdVec, NodeId};
use crate::model::Cluster;
use crate::sched::slurm::rules::{Controller, order};
use crate::sched::slurm::state::{EndKey, RunningRef};

/// The partitions or QOS whose jobs one class of jobs may preempt, by index.
#[derive(Clone, Default, PartialEq)]
pub struct Victims(pub Vec<bool>);

impl Victims {
    fn include(&self, slurm: &Controller, job: &RunningRef) -> bool {
        job.is_ever_preemptable && !self.0.is_empty() && {
            let run = &slurm.running.jobs[job.id];
            let index =
                if order::preemptors_go_first(slurm.site) { run.record.qos.index() } else { run.partition.index() };
            self.0[index] && slurm.now >= run.preemptable_from
        }
    }
}

#[derive(Default)]
struct Timeline {
    /// The node with the victims gone, then after each further end. Those past `known` are only buffers.
    steps: Vec<(EndKey, NodeState)>,
    known: usize,
    /// How many of the node's jobs the known steps allow for.
    jobs_seen: usize,
}

pub struct Timelines {
    pub victims: Victims,
    nodes: IdVec<NodeId, Timeline>,
    seen_changes: usize,
}

impl Timelines {
    pub fn new(cluster: &Cluster, victims: Victims) -> Self {
        Self { victims, nodes: cluster.nodes.map(|_| Timeline::default()), seen_changes: 0 }
    }

    /// Forgets the timelines of the nodes that have changed. Call this before the other methods.
    pub fn catch_up(&mut self, slurm: &Controller) {
        let log = &slurm.running.changed_nodes;
        match log.since(std::mem::replace(&mut self.seen_changes, log.count())) {
            Some(changed) => changed.for_each(|node| self.nodes[node].known = 0),
            None => self.nodes.iter_mut().for_each(|timeline| timeline.known = 0),
        }
    }

    /// Works out one more step, unless all jobs that end by `last` are gone already.
    fn extend(&mut self, slurm: &Controller, node: NodeId, last: EndKey) -> bool {
        let (timeline, running, jobs) = (&mut self.nodes[node], &slurm.running, &slurm.running.on_node[node]);
        if timeline.steps.len() == timeline.known {
            timeline.steps.push((EndKey::NOW, running.states[node].clone()));
        }
        let (known, [(end, state), ..]) = timeline.steps.split_at_mut(timeline.known) else { return false };
        if let Some((_, before)) = known.last() {
            timeline.jobs_seen +=
                jobs[timeline.jobs_seen..].iter().take_while(|job| self.victims.include(slurm, job)).count();
            let Some(job) = jobs.get(timeline.jobs_seen).filter(|job| job.end <= last) else { return false };
            state.clone_from(before);
            state.release(running.grant(job));
            (*end, timeline.jobs_seen) = (job.end, timeline.jobs_seen + 1);
        } else {
            state.clone_from(&running.states[node]);
            jobs.iter()
                .filter(|job| self.victims.include(slurm, job))
                .for_each(|job| state.release(running.grant(job)));
            (*end, timeline.jobs_seen) = (EndKey::NOW, 0);
        }
        timeline.known += 1;
        true
    }

    pub fn now(&mut self, slurm: &Controller, node: NodeId) -> &NodeState {
        if self.nodes[node].known == 0 {
            self.extend(slurm, node, EndKey::NOW);
        }
        &self.nodes[node].steps[0].1
    }

    pub fn extend_to(&mut self, slurm: &Controller, node: NodeId, last: EndKey) {
        while self.nodes[node].steps[..self.nodes[node].known].last().is_none_or(|(end, _)| *end < last)
            && self.extend(slurm, node, last)
        {}
    }

    /// The node once all jobs up to `last` are gone. Call [`Self::extend_to`] first.
    pub fn after(&self, node: NodeId, last: EndKey) -> &NodeState {
        let steps = &self.nodes[node].steps[..self.nodes[node].known];
        &steps[steps.partition_point(|(end, _)| *end <= last) - 1].1
    }

    /// The last job that must end before the demand has room on the node.
    pub fn earliest_fit(&mut self, slurm: &Controller, node: NodeId, demand: &Demand) -> EndKey {
        let lacks_room = |(_, state): &(EndKey, NodeState)| !has_room(demand, &slurm.site.cluster.nodes[node], state);
        while self.nodes[node].steps[..self.nodes[node].known].last().is_none_or(lacks_room) {
            if !self.extend(slurm, node, EndKey::NEVER) {
                return EndKey::NEVER;
            }
        }
        let steps = &self.nodes[node].steps[..self.nodes[node].known];
        steps[steps[..steps.len() - 1].partition_point(lacks_room)].0
    }
}
