//! The main pass of `rules/main_pass.rs`, over the part of the queue that can matter.

use rustc_hash::FxHashMap;

use super::fit_cache::{FitCache, FitId};
use super::gates::{Gates, Shortcut};
use super::queue::{Queue, Queued};
use crate::base::{NodeSet, PartitionId};
use crate::sched::slurm::rules::{Attempt, Controller, MainPass, Select, Unaided, start};
use crate::sched::slurm::state::{Depth, Entry, ShapeId};

#[derive(Default)]
pub struct FastMainPass {
    /// For each partition, the last shape that was tried on empty nodes, those nodes, and whether it fitted.
    last_trials: FxHashMap<PartitionId, (ShapeId, NodeSet, bool)>,
}

impl FastMainPass {
    /// Returns whether the pass saw every job that could start.
    pub fn run(
        &mut self,
        slurm: &mut Controller,
        queue: &mut Queue,
        fits: &mut FitCache,
        gates: &Gates,
        depth: Depth,
    ) -> bool {
        // **All blocked.** A job in a blocked partition only counts towards the depth, so the pass may end once none
        // else is left. A job in a reservation is not blocked with its partition.
        let may_end_early = queue.in_reservations == 0;
        let (mut pass, mut left_in, mut left_unblocked) =
            (MainPass::new(slurm, depth), queue.in_partition.clone(), slurm.queue_length);
        for rank in 0..slurm.queue_length {
            if gates.take_if(Shortcut::AllBlocked, || may_end_early && left_unblocked == 0) {
                break;
            }
            let Some(Queued { entry, fit, .. }) = queue.get(slurm.site, rank) else { break };
            let was_blocked = pass.blocked_partitions[entry.partition];
            if was_blocked && may_end_early && depth == Depth::Full {
                continue;
            }
            let mut select =
                CachedSelect { fit: *fit, fits, gates, last_trials: &mut self.last_trials, last_run: None };
            if pass.consider(slurm, entry, &mut select).is_break() {
                return false;
            }
            if !was_blocked {
                let gone = if pass.blocked_partitions[entry.partition] { left_in[entry.partition] } else { 1 };
                left_in[entry.partition] -= gone;
                left_unblocked -= gone as usize;
            }
        }
        true
    }
}

struct CachedSelect<'a> {
    fit: FitId,
    fits: &'a mut FitCache,
    gates: &'a Gates,
    last_trials: &'a mut FxHashMap<PartitionId, (ShapeId, NodeSet, bool)>,
    /// The neighbouring nodes with room among which the entry's last task was placed.
    last_run: Option<NodeSet>,
}

impl Select for CachedSelect<'_> {
    /// **No room.** A job that finds too few nodes with room, even with all its victims gone, need not be tried.
    ///
    /// **Same run.** Best fit takes from the smallest run of neighbouring nodes with room. A start only makes that run
    /// smaller, so an array's next task goes there too while any of it is left.
    fn try_to_start(&mut self, slurm: &mut Controller, entry: &Entry, nodes: &NodeSet) -> Attempt {
        let (shape, fit) = (&slurm.shapes[entry.key.shape], self.fits.id_without_preemption(entry.key.shape));
        let mut lacks_room = |fit| !self.fits.with_room_now(slurm, fit).shares_at_least(nodes, shape.demand.nodes.min);
        if self.gates.take_if(Shortcut::NoRoom, || lacks_room(fit) && (self.fit == fit || lacks_room(self.fit))) {
            return Attempt::Busy;
        }
        // Only nodes with room make an offer. Where all would offer the same, only the chosen ones need to.
        let mut with_room = self.fits.with_room_now(slurm, fit).shared_with(nodes);
        with_room.remove_all(&slurm.running.completing);
        let is_simple = shape.demand.tasks.is_none() && slurm.limits.nodes_in_use(entry.key.scope, nodes).is_none();
        if is_simple && self.gates.choose_without_trial(&mut slurm.placer, &shape.demand, &with_room) {
            with_room = NodeSet::of(slurm.site.cluster.nodes.len(), slurm.placer.chosen());
        } else if let Some(run) = &self.last_run
            && self.gates.take_if(Shortcut::SameRun, || run.meets(&with_room))
        {
            with_room.keep_only(run);
        }
        let keeps_to_run = is_simple
            && slurm.pending[entry.record].tasks > 1
            && slurm.placer.takes_one_node_by_best_fit(&shape.demand);
        let started = (!shape.locked_out).then(|| start::start_on(slurm, entry, &with_room, entry.key.limit)).flatten();
        let chosen = slurm.placer.chosen().next().filter(|_| keeps_to_run && started == Some(Attempt::Started));
        self.last_run = chosen.map(|node| with_room.run_around(node));
        started.unwrap_or_else(|| Unaided.try_to_start(slurm, entry, nodes))
    }

    /// Pass after pass, the same job is first in its partition and finds the same nodes open.
    fn could_fit(&mut self, slurm: &mut Controller, shape: ShapeId, nodes: &NodeSet) -> bool {
        let partition = slurm.shapes[shape].partition;
        match self.last_trials.get(&partition) {
            Some((last_shape, last_nodes, fitted)) if (*last_shape, last_nodes) == (shape, nodes) => *fitted,
            _ => {
                let fits = Unaided.could_fit(slurm, shape, nodes);
                self.last_trials.insert(partition, (shape, nodes.clone(), fits));
                fits
            }
        }
    }
}
