//! The running jobs: by node, and in the order in which their limits fall due.

use super::limits::ScopeId;
use super::record::Record;
use crate::alloc::{Allocation, Grant, NodeState};
use crate::model::{
    Cluster, DeviceSet, Id, IdVec, JobId, JobMap, NodeId, NodeSet, PartitionId, Seconds, SimTime, Slab, TresCounts,
    define_id,
};

define_id!(RunId);

pub struct Run {
    pub record: Record,
    pub partition: PartitionId,
    pub scope: ScopeId,
    pub priority: u32,
    pub allocation: Allocation,
    pub counts: TresCounts,
    /// Billing times the QOS's UsageFactor.
    pub rate: f64,
    pub start: SimTime,
    pub time_limit: Seconds,
    /// When its limit falls due, which is all that backfill knows of its end.
    pub due: SimTime,
    /// How far the minute limits have counted it.
    pub charged_until: SimTime,
    /// When it has been ordered to end, and whether it may then return.
    pub fate: Option<(SimTime, bool)>,
}

impl Run {
    /// Of its time limit, as far as the minute limits know.
    pub fn time_left(&self) -> Seconds {
        (self.start + self.time_limit - self.charged_until).max(Seconds::ZERO)
    }
}

/// Orders running jobs by due time, then job id, in one word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Turn(u64);

impl Turn {
    const JOB_BITS: u32 = 25;
    pub const NOW: Self = Self(0);
    pub const NEVER: Self = Self(u64::MAX);

    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }

    /// Rises with the turn. Those some 68 years on all have the last.
    pub fn second(self) -> i32 {
        (self.0 >> Self::JOB_BITS).min(i32::MAX as u64) as i32
    }

    /// The first turn with this [`Self::second`].
    pub fn first_of(second: i32) -> Self {
        Self((second as u64) << Self::JOB_BITS)
    }

    /// Whether no later turn has the same [`Self::second`].
    pub fn ends_its_second(self) -> bool {
        self == Self::NOW || (self.0.trailing_ones() >= Self::JOB_BITS && self.second() < i32::MAX)
    }
}

#[derive(Clone, Copy)]
pub struct Lease {
    pub turn: Turn,
    pub run: RunId,
    /// On one node's list, which of the job's grants this is. On the cluster's, which word `nodes` is.
    place: u32,
    /// The job's nodes as one word of a [`NodeSet`]. All bits if they do not lie within one.
    nodes: u64,
}

/// Those of a [`NodeSet`], with the bits that any has, by which most leases are passed over in one step.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    each: &'a [u64],
    in_any: u64,
}

impl<'a> Words<'a> {
    #[inline(always)]
    pub fn of(nodes: &'a NodeSet) -> Self {
        Self { each: nodes.words(), in_any: nodes.words().iter().fold(0, |any, word| any | word) }
    }
}

pub struct Occupancy {
    origin: SimTime,
    pub states: IdVec<NodeId, NodeState>,
    /// Neither down nor draining.
    pub up: NodeSet,
    /// Ending a job in this very second, and closed to new ones until it is gone.
    pub completing: NodeSet,
    pub runs: Slab<RunId, Box<Run>>,
    run_of: JobMap<RunId>,
    pub by_turn: Vec<Lease>,
    hidden: Vec<Lease>,
    on_node: IdVec<NodeId, Vec<Lease>>,
    /// The nodes of the latest changes, as a ring, and how many changes there have been.
    recent_changes: Vec<NodeId>,
    pub change_count: usize,
}

impl Occupancy {
    pub fn new(cluster: &Cluster, origin: SimTime) -> Self {
        Self {
            origin,
            states: cluster.nodes.map(NodeState::empty),
            up: cluster.nodes_where(|node| node.in_service),
            completing: cluster.no_nodes(),
            runs: Slab::default(),
            run_of: JobMap::default(),
            by_turn: Vec::new(),
            hidden: Vec::new(),
            on_node: cluster.nodes.map(|_| Vec::new()),
            recent_changes: vec![NodeId::at(0); cluster.nodes.len().next_power_of_two()],
            change_count: 0,
        }
    }

    /// The last turn of the second `time`.
    pub fn turn_at(&self, time: SimTime) -> Turn {
        let second = ((time - self.origin).0 + 2).clamp(1, 1 << 38) as u64;
        Turn((second << Turn::JOB_BITS) - 1)
    }

    pub fn due_at(&self, turn: Turn) -> SimTime {
        self.origin + Seconds((turn.0 >> Turn::JOB_BITS) as i64 - 1)
    }

    /// Whether some running job has reached its limit.
    pub fn has_overdue_job(&self, now: SimTime) -> bool {
        self.by_turn.first().is_some_and(|first| self.due_at(first.turn) <= now)
    }

    fn turn_of(&self, run: &Run) -> Turn {
        Turn(self.turn_at(run.due - Seconds::ONE).0 + 1 + run.record.job.index() as u64)
    }

    pub fn occupy(&mut self, run: Box<Run>) -> RunId {
        let (turn, job) = (self.turn_of(&run), run.record.job);
        let id = self.runs.insert(run);
        let allocation = &self.runs[id].allocation;
        let insert =
            |list: &mut Vec<Lease>, lease: Lease| list.insert(list.partition_point(|other| other.turn < turn), lease);
        let word = allocation.first().map_or(0, |grant| grant.node.index() / 64);
        let bits =
            allocation.iter().map(|grant| (grant.node.index() / 64 == word).then(|| 1 << (grant.node.index() % 64)));
        let lease = Lease { turn, run: id, place: word as u32, nodes: bits.sum::<Option<u64>>().unwrap_or(u64::MAX) };
        insert(&mut self.by_turn, lease);
        for (position, grant) in allocation.iter().enumerate() {
            self.states[grant.node].take(grant);
            insert(&mut self.on_node[grant.node], Lease { place: position as u32, ..lease });
            note_change(&mut self.recent_changes, &mut self.change_count, grant.node);
        }
        self.run_of.insert(job, id);
        id
    }

    pub fn vacate(&mut self, job: JobId) -> Option<Box<Run>> {
        let run = self.runs.remove(self.run_of.remove(job)?);
        let turn = self.turn_of(&run);
        let remove = |list: &mut Vec<Lease>| list.remove(list.partition_point(|other| other.turn < turn));
        remove(&mut self.by_turn);
        for grant in &run.allocation {
            self.states[grant.node].release(grant);
            remove(&mut self.on_node[grant.node]);
            self.completing.remove(grant.node);
            note_change(&mut self.recent_changes, &mut self.change_count, grant.node);
        }
        Some(run)
    }

    pub fn use_layout(&mut self, node: NodeId, devices: DeviceSet) {
        self.states[node].use_layout(devices);
        note_change(&mut self.recent_changes, &mut self.change_count, node);
    }

    /// The run keeps its id.
    pub fn bring_forward(&mut self, id: RunId, due: SimTime) {
        let completing = self.completing.clone();
        if let Some(mut run) = self.vacate(self.runs[id].record.job) {
            run.due = due.min(run.due);
            self.occupy(run);
        }
        self.completing = completing;
    }

    /// Takes a job off the cluster's list, but not off its nodes, until [`Self::show`].
    pub fn hide(&mut self, job: JobId) {
        let Some(turn) = self.run_of(job).map(|run| self.turn_of(run)) else { return };
        self.hidden.push(self.by_turn.remove(self.by_turn.partition_point(|other| other.turn < turn)));
    }

    pub fn show(&mut self, job: JobId) {
        for lease in self.hidden.extract_if(.., |lease| Some(&lease.run) == self.run_of.get(job)) {
            self.by_turn.insert(self.by_turn.partition_point(|other| other.turn < lease.turn), lease);
        }
    }

    pub fn run_of(&self, job: JobId) -> Option<&Run> {
        Some(&self.runs[*self.run_of.get(job)?])
    }

    pub fn runs_on(&self, node: NodeId) -> impl Iterator<Item = RunId> {
        self.on_node[node].iter().map(|lease| lease.run)
    }

    /// Soonest due first.
    pub fn leases_on(&self, node: NodeId) -> impl DoubleEndedIterator<Item = &Lease> {
        self.on_node[node].iter()
    }

    /// What the job of a lease from [`Self::leases_on`] holds on that node.
    pub fn grant(&self, lease: &Lease) -> &Grant {
        &self.runs[lease.run].allocation[lease.place as usize]
    }

    /// For a lease of `by_turn`.
    #[inline(always)]
    pub fn touches(&self, lease: &Lease, Words { each, in_any }: Words) -> bool {
        lease.nodes & in_any != 0
            && if lease.nodes == u64::MAX {
                self.spans_and_touches(lease, each)
            } else {
                lease.nodes & each[lease.place as usize] != 0
            }
    }

    #[cold]
    fn spans_and_touches(&self, lease: &Lease, words: &[u64]) -> bool {
        self.runs[lease.run]
            .allocation
            .iter()
            .any(|grant| words[grant.node.index() / 64] >> (grant.node.index() % 64) & 1 == 1)
    }

    /// The nodes that have changed since `change_count` had this value, if they are still remembered.
    pub fn changed_since(&self, count: usize) -> Option<impl Iterator<Item = NodeId>> {
        let ring = &self.recent_changes;
        (self.change_count - count <= ring.len())
            .then(|| (count..self.change_count).map(|change| ring[change & (ring.len() - 1)]))
    }
}

fn note_change(ring: &mut [NodeId], count: &mut usize, node: NodeId) {
    ring[*count & (ring.len() - 1)] = node;
    *count += 1;
}
