//! **Encores.** In a long queue, one pass mostly repeats the last on the islands where no job has started or ended.
//! A search depends only on the job's likeness, its island's nodes and the plans made there before it, the slots that
//! its limit reaches from now, and the batches of its forecasts, which other islands' jobs can change. While all of
//! those are as they were, its outcome is taken from the last pass.

use super::search::Likeness;
use crate::model::{IdVec, NodeId, NodeSet, PartitionId, SimTime, Site};
use crate::sched::slurm::batches::Consulted;
use crate::sched::slurm::occupancy::Occupancy;
use crate::sched::slurm::plan::Slots;

/// What a search was asked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Cue {
    pub likeness: Likeness,
    /// The slot in which the job would end if it started now.
    pub last_slot: u32,
}

#[derive(Clone, Default)]
pub struct Outcome {
    /// Towards `bf_max_job_test`.
    pub counted: bool,
    /// Whether it asked for a slot in the table.
    pub wished: bool,
    pub planned: Option<Slots>,
}

struct Act {
    cue: Cue,
    outcome: Outcome,
    /// How many of the script's nodes and batches belong to this search and those before.
    nodes_end: usize,
    batches_end: usize,
}

/// One island's searches in order.
#[derive(Default)]
struct Script {
    acts: Vec<Act>,
    nodes: Vec<NodeId>,
    batches: Vec<Consulted>,
    /// How many acts this pass has been through. `None` once it has done something that no act tells.
    place: Option<usize>,
}

impl Script {
    fn keep(&mut self, acts: usize) {
        self.acts.truncate(acts);
        self.nodes.truncate(self.acts.last().map_or(0, |last| last.nodes_end));
        self.batches.truncate(self.acts.last().map_or(0, |last| last.batches_end));
        self.place = self.place.filter(|&place| place <= acts);
    }

    fn discard(&mut self) {
        self.keep(0);
        self.place = None;
    }
}

pub struct Encores {
    scripts: IdVec<PartitionId, Script>,
    island_of: IdVec<NodeId, Option<PartitionId>>,
    /// The plan's span and the nodes that were up, for which the scripts hold. `None` while none is kept.
    stage: Option<([SimTime; 2], NodeSet)>,
    /// How many of the occupancy's changes they allow for.
    nodes_seen: usize,
    turns_seen: usize,
}

impl Encores {
    pub fn new(site: &Site) -> Self {
        let (islands, mut island_of) = (site.islands(), site.cluster.nodes.map(|_| None));
        for (id, partition) in site.partitions.entries() {
            partition.nodes.iter().for_each(|node| island_of[node] = Some(islands[id]));
        }
        let scripts = site.partitions.map(|_| Script::default());
        Self { scripts, island_of, stage: None, nodes_seen: 0, turns_seen: 0 }
    }

    /// Begins a pass whose plan has this span. With `None`, the pass neither follows scripts nor leaves any.
    pub fn begin(&mut self, span: Option<[SimTime; 2]>, occupancy: &Occupancy) {
        let stage = span.map(|span| (span, occupancy.up.clone()));
        if stage != self.stage {
            self.scripts.iter_mut().for_each(Script::discard);
            self.stage = stage;
        }
        if self.stage.is_some() {
            self.note_running_jobs(occupancy);
            self.scripts.iter_mut().for_each(|script| script.place = Some(0));
        }
    }

    /// Drops the acts that no longer hold. Call it whenever the running jobs have changed.
    pub fn note_running_jobs(&mut self, occupancy: &Occupancy) {
        if self.stage.is_none() {
            return;
        }
        let (changed_nodes, changed_turns) = (&occupancy.changed_nodes, &occupancy.changed_turns);
        let nodes = changed_nodes.since(std::mem::replace(&mut self.nodes_seen, changed_nodes.count()));
        let turns = changed_turns.since(std::mem::replace(&mut self.turns_seen, changed_turns.count()));
        let Some((nodes, turns)) = nodes.zip(turns) else { return self.scripts.iter_mut().for_each(Script::discard) };
        nodes.filter_map(|node| self.island_of[node]).for_each(|own| self.scripts[own].discard());
        let changed: Vec<_> = turns.collect();
        for script in self.scripts.iter_mut().filter(|_| !changed.is_empty()) {
            if let Some(first) = script.batches.iter_mut().position(|batch| !batch.outlasts(&changed, occupancy)) {
                script.keep(script.acts.partition_point(|act| act.batches_end <= first));
            }
        }
    }

    pub fn is_following(&self, island: PartitionId) -> bool {
        self.scripts[island].place.is_some()
    }

    /// For the rest of the pass.
    pub fn leave_script(&mut self, island: PartitionId) {
        self.scripts[island].place = None;
    }

    /// The outcome of the island's next search, if it is known, with the nodes of its plan left in `nodes`.
    #[inline]
    pub(super) fn repeat(&mut self, island: PartitionId, cue: Cue, nodes: &mut Vec<NodeId>) -> Option<Outcome> {
        let script = &mut self.scripts[island];
        let place = script.place.as_mut()?;
        let before = script.acts[..*place].last();
        // A job that was passed over left the plan as it was, so a like one fares the same.
        if let Some(before) = before.filter(|before| before.outcome.planned.is_none() && before.cue == cue) {
            return Some(before.outcome.clone());
        }
        let act = script.acts.get(*place).filter(|act| act.cue == cue)?;
        nodes.clear();
        nodes.extend(script.nodes[before.map_or(0, |before| before.nodes_end)..act.nodes_end].iter().copied());
        *place += 1;
        Some(act.outcome.clone())
    }

    /// Puts a search that was just made in the place of the rest of the script.
    #[inline]
    pub(super) fn record(
        &mut self,
        island: PartitionId,
        (cue, outcome): (Cue, Outcome),
        chosen: impl Iterator<Item = NodeId>,
        batches: &mut Vec<Consulted>,
    ) {
        let script = &mut self.scripts[island];
        let Some(place) = script.place else { return };
        if place < script.acts.len() {
            script.keep(place);
        }
        if outcome.planned.is_some() {
            chosen.for_each(|node| script.nodes.push(node));
        }
        script.batches.append(batches);
        script.acts.push(Act { cue, outcome, nodes_end: script.nodes.len(), batches_end: script.batches.len() });
        script.place = Some(place + 1);
    }
}
