//! The running jobs: by node, and in the order in which their time limits fall due.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::change_log::ChangeLog;
use super::end_order::{EndKey, EndOrder, RunningId, RunningRef, count_up_to};
use super::record::{JobRecord, ScopeId};
use super::shapes::ShapeId;
use crate::alloc::{Allocation, Demand, Grant, NodeState, is_kept_from_user};
use crate::base::{
    DeviceSet, Id, IdVec, JobId, JobMap, NodeId, NodeSet, PartitionId, ReservationId, Seconds, SimTime, Slab,
};
use crate::model::{Cluster, TresCounts};

pub struct RunningJob {
    pub record: JobRecord,
    pub partition: PartitionId,
    pub scope: ScopeId,
    pub shape: ShapeId,
    pub reservation: Option<ReservationId>,
    pub priority: u32,
    pub allocation: Allocation,
    pub counts: TresCounts,
    /// Billing times the QOS's UsageFactor.
    pub rate: f64,
    pub start: SimTime,
    pub time_limit: Seconds,
    /// When the time limit falls due, which is all that backfill knows of the job's end.
    pub due: SimTime,
    /// The end of its limit with OverTimeLimit, and of its reservation with ResvOverRun.
    pub limit_at: SimTime,
    pub reserved_until: SimTime,
    pub suspended_since: Option<SimTime>,
    /// When PreemptExemptTime is over. Never, for a job that nothing may preempt.
    pub preemptable_from: SimTime,
    /// How far the limits on minutes have counted the job.
    pub charged_until: SimTime,
    /// When the job has been ordered to end, and whether it may then be requeued.
    pub ordered_end: Option<(SimTime, bool)>,
}

impl RunningJob {
    /// What is left of the time limit, as far as the limits on minutes know.
    pub fn time_left(&self) -> Seconds {
        (self.start + self.time_limit - self.charged_until).max(Seconds::ZERO)
    }
}

pub struct RunningJobs {
    origin: SimTime,
    pub states: IdVec<NodeId, NodeState>,
    /// The nodes that are neither down nor draining.
    pub up: NodeSet,
    /// The nodes that take no new job for the moment: they are ending one, running its Epilog, or powering down.
    pub completing: NodeSet,
    closed_until: IdVec<NodeId, Option<SimTime>>,
    reopenings: BinaryHeap<Reverse<(SimTime, NodeId)>>,
    pub with_idle_device: NodeSet,
    pub jobs: Slab<RunningId, Box<RunningJob>>,
    ids: JobMap<RunningId>,
    pub by_end: EndOrder,
    /// The soonest due comes first.
    pub on_node: IdVec<NodeId, Vec<RunningRef>>,
    /// The nodes whose jobs or devices have changed, or where a job has become preemptable.
    pub changed_nodes: ChangeLog,
    exemptions: BinaryHeap<Reverse<(SimTime, NodeId)>>,
}

impl RunningJobs {
    pub fn new(cluster: &Cluster, origin: SimTime) -> Self {
        Self {
            origin,
            states: cluster.nodes.map(NodeState::empty),
            up: cluster.nodes_where(|node| node.in_service),
            completing: cluster.no_nodes(),
            closed_until: cluster.nodes.map(|_| None),
            reopenings: BinaryHeap::new(),
            with_idle_device: cluster.nodes_where(|node| !node.devices.is_empty()),
            jobs: Slab::default(),
            ids: JobMap::default(),
            by_end: EndOrder::default(),
            on_node: cluster.nodes.map(|_| Vec::new()),
            changed_nodes: ChangeLog::new(cluster.nodes.len()),
            exemptions: BinaryHeap::new(),
        }
    }

    /// The last key of the second `time`.
    pub fn end_key_at(&self, time: SimTime) -> EndKey {
        let second = ((time - self.origin).0 + 2).clamp(1, 1 << 38) as u64;
        EndKey((second << EndKey::JOB_BITS) - 1)
    }

    pub fn due_at(&self, end: EndKey) -> SimTime {
        self.origin + Seconds((end.0 >> EndKey::JOB_BITS) as i64 - 1)
    }

    fn end_key_of(&self, run: &RunningJob) -> EndKey {
        EndKey(self.end_key_at(run.due - Seconds::ONE).0 + 1 + run.record.job.index() as u64)
    }

    pub fn add(&mut self, run: Box<RunningJob>) -> RunningId {
        let (end, id) = (self.end_key_of(&run), self.jobs.insert(run));
        let run = &self.jobs[id];
        let is_ever_preemptable = run.preemptable_from < SimTime::NEVER;
        for (grant, held) in (0..).zip(&run.allocation) {
            let listed = RunningRef { end, id, node: held.node, grant, is_ever_preemptable };
            self.by_end.add(listed);
            let on_node = &mut self.on_node[held.node];
            on_node.insert(count_up_to(on_node, end), listed);
            self.states[held.node].take(held);
            self.with_idle_device.set(held.node, self.states[held.node].has_idle_device());
            self.changed_nodes.note(held.node);
            if is_ever_preemptable && run.preemptable_from > run.start {
                self.exemptions.push(Reverse((run.preemptable_from, held.node)));
            }
        }
        self.ids.insert(run.record.job, id);
        id
    }

    pub fn remove(&mut self, job: JobId) -> Option<Box<RunningJob>> {
        let run = self.jobs.remove(self.ids.remove(job)?);
        let end = self.end_key_of(&run);
        self.by_end.remove(end);
        for grant in &run.allocation {
            let on_node = &mut self.on_node[grant.node];
            on_node.remove(count_up_to(on_node, end) - 1);
            self.states[grant.node].release(grant);
            self.completing.set(grant.node, self.closed_until[grant.node].is_some());
            self.note_change(grant.node);
        }
        Some(run)
    }

    /// Leaves in `nodes` those that Slurm looks at for a job: they are up, and `--exclusive=user` does not keep its
    /// user off them. It neither plans nor preempts on any other.
    #[inline]
    pub fn keep_usable(&self, demand: &Demand, nodes: &mut NodeSet) {
        nodes.keep_only(&self.up);
        if demand.user.is_some() {
            nodes.retain(|node| !is_kept_from_user(demand, &self.states[node]));
        }
    }

    pub fn close_until(&mut self, node: NodeId, time: SimTime) {
        self.completing.insert(node);
        self.closed_until[node] = self.closed_until[node].max(Some(time));
        self.reopenings.push(Reverse((time, node)));
    }

    pub fn next_reopening(&self) -> SimTime {
        self.reopenings.peek().map_or(SimTime::NEVER, |Reverse((time, _))| *time)
    }

    /// Returns whether any node's time had come.
    pub fn reopen(&mut self, now: SimTime) -> bool {
        let any = self.next_reopening() <= now;
        while let Some(&Reverse((_, node))) = self.reopenings.peek().filter(|Reverse((time, _))| *time <= now) {
            self.reopenings.pop();
            if self.closed_until[node].take_if(|until| *until <= now).is_some() {
                self.completing.remove(node);
            }
        }
        any
    }

    pub fn id_of(&self, job: JobId) -> Option<RunningId> {
        self.ids.get(job).copied()
    }

    pub fn end_exemptions(&mut self, now: SimTime) {
        while let Some(&Reverse((_, node))) = self.exemptions.peek().filter(|Reverse((end, _))| *end <= now) {
            self.exemptions.pop();
            self.changed_nodes.note(node);
        }
    }

    pub fn use_layout(&mut self, node: NodeId, devices: DeviceSet) {
        self.states[node].use_layout(devices);
        self.note_change(node);
    }

    fn note_change(&mut self, node: NodeId) {
        self.with_idle_device.set(node, self.states[node].has_idle_device());
        self.changed_nodes.note(node);
    }

    /// Moves the job's due time. The job keeps its id.
    pub fn set_due(&mut self, id: RunningId, due: SimTime) {
        let completing = self.completing.clone();
        if let Some(mut run) = self.remove(self.jobs[id].record.job) {
            run.due = due;
            self.add(run);
        }
        self.completing = completing;
    }

    pub fn get(&self, job: JobId) -> Option<&RunningJob> {
        Some(&self.jobs[*self.ids.get(job)?])
    }

    /// What the job holds on that node.
    pub fn grant(&self, job: &RunningRef) -> &Grant {
        &self.jobs[job.id].allocation[job.grant as usize]
    }
}
