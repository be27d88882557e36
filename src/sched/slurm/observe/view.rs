//! What the observer asks of the scheduler.

use crate::base::NodeSet;
use crate::sched::slurm::rules::Controller;
use crate::sched::slurm::state::{Entry, ShapeId};

pub trait QueueView {
    /// The entry with `rank` entries ahead of it.
    fn entry_at(&mut self, slurm: &Controller, rank: usize) -> Option<&Entry>;

    /// Whether the shape could be placed on `nodes` now, with no preemption.
    fn fits(&mut self, slurm: &Controller, shape: ShapeId, nodes: &NodeSet) -> bool;

    /// Whether the observer may keep an answer until what it depends on has changed.
    fn keeps_causes(&mut self) -> bool;
}
