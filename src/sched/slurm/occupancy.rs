//! The running jobs: by node, and in the order in which their limits fall due.

use super::limits::ScopeId;
use super::recent::Recent;
use super::record::Record;
use super::two_ended::TwoEnded;
use crate::alloc::{Allocation, Grant, NodeState};
use crate::model::{
    Cluster, DeviceSet, Id, IdVec, JobId, JobMap, NodeBits, NodeId, NodeSet, PartitionId, Seconds, SimTime, Slab,
    TresCounts, define_id,
};

define_id!(RunId);

/// More than come and go between two backfill passes, on any but a huge cluster.
const TURNS_REMEMBERED: usize = 256;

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
    /// The job's nodes as one word of a [`NodeSet`]. No bits if they do not lie within one.
    nodes: u64,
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
    pub by_turn: TwoEnded<Lease>,
    hidden: Vec<Lease>,
    on_node: IdVec<NodeId, Vec<Lease>>,
    pub changed_nodes: Recent<NodeId>,
    /// Those that have come into `by_turn` or left it.
    pub changed_turns: Recent<Turn>,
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
            by_turn: TwoEnded::default(),
            hidden: Vec::new(),
            on_node: cluster.nodes.map(|_| Vec::new()),
            changed_nodes: Recent::new(NodeId::at(0), cluster.nodes.len()),
            changed_turns: Recent::new(Turn::NOW, TURNS_REMEMBERED),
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
        let word = allocation.first().map_or(0, |grant| grant.node.index() / 64);
        let bits =
            allocation.iter().map(|grant| (grant.node.index() / 64 == word).then(|| 1 << (grant.node.index() % 64)));
        let lease = Lease { turn, run: id, place: word as u32, nodes: bits.sum::<Option<u64>>().unwrap_or(0) };
        for (position, grant) in allocation.iter().enumerate() {
            self.states[grant.node].take(grant);
            let on_node = &mut self.on_node[grant.node];
            on_node.insert(place_of(on_node, turn), Lease { place: position as u32, ..lease });
            self.changed_nodes.note(grant.node);
        }
        self.list(lease);
        self.run_of.insert(job, id);
        id
    }

    pub fn vacate(&mut self, job: JobId) -> Option<Box<Run>> {
        let run = self.runs.remove(self.run_of.remove(job)?);
        let turn = self.turn_of(&run);
        self.unlist(turn);
        for grant in &run.allocation {
            self.states[grant.node].release(grant);
            let on_node = &mut self.on_node[grant.node];
            on_node.remove(place_of(on_node, turn));
            self.completing.remove(grant.node);
            self.changed_nodes.note(grant.node);
        }
        Some(run)
    }

    fn list(&mut self, lease: Lease) {
        self.changed_turns.note(lease.turn);
        self.by_turn.insert(place_of(&self.by_turn, lease.turn), lease);
    }

    fn unlist(&mut self, turn: Turn) -> Lease {
        self.changed_turns.note(turn);
        self.by_turn.remove(place_of(&self.by_turn, turn))
    }

    pub fn use_layout(&mut self, node: NodeId, devices: DeviceSet) {
        self.states[node].use_layout(devices);
        self.changed_nodes.note(node);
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
        let lease = self.unlist(turn);
        self.hidden.push(lease);
    }

    pub fn show(&mut self, job: JobId) {
        if let Some(place) = self.hidden.iter().position(|lease| Some(&lease.run) == self.run_of.get(job)) {
            let lease = self.hidden.swap_remove(place);
            self.list(lease);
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
    pub fn touches(&self, lease: &Lease, nodes: &impl NodeBits) -> bool {
        lease.nodes & nodes.word(lease.place as usize) != 0
            || (lease.nodes == 0 && self.spans_and_touches(lease, nodes))
    }

    #[inline(always)]
    fn spans_and_touches(&self, lease: &Lease, nodes: &impl NodeBits) -> bool {
        std::hint::cold_path();
        let mut own = self.runs[lease.run].allocation.iter().map(|grant| grant.node.index());
        own.any(|node| nodes.word(node / 64) >> (node % 64) & 1 == 1)
    }
}

/// How many of the leases have an earlier turn.
#[inline(always)]
pub fn place_of(leases: &[Lease], turn: Turn) -> usize {
    leases.partition_point(|lease| lease.turn < turn)
}
