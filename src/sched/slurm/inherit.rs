//! A warm start: jobs that the recording has running or queued when the replay begins.

use super::Slurm;
use super::record::RecordId;
use super::shapes::Placed;
use crate::model::NodeSet;

impl Slurm<'_> {
    /// For a record whose begin time has come. Tells whether it has started.
    pub(super) fn inherit(&mut self, id: RecordId) -> bool {
        let record = &mut self.records[id];
        let Some(inheritance) = &mut record.inheritance else { return false };
        let running_on = inheritance.running_on.take();
        if let Some(since) = inheritance.queued_since.take() {
            record.eligible = Some(since);
            if record.accrues_from.is_none() && self.limits.try_to_accrue(id, record) {
                record.accrues_from = Some(since);
            }
            self.reasons.iter_mut().for_each(|reasons| reasons.logs.backdate(self.now, id, since));
        }
        let Some(names) = running_on else { return false };
        let cluster = &self.site.cluster;
        let recorded = NodeSet::of(cluster.nodes.len(), names.iter().filter_map(|name| cluster.node_named(name)));
        // On hardware that has changed, the job takes other nodes, or else joins the queue.
        for nodes in [recorded, self.occupancy.up.clone()] {
            for choice in 0..self.records[id].choices.len() {
                while self.records[id].tasks > 0 && self.start_on(id, choice, &nodes) {}
            }
        }
        self.records[id].tasks == 0
    }

    fn start_on(&mut self, id: RecordId, choice: usize, nodes: &NodeSet) -> bool {
        let (record, states) = (&self.records[id], &self.occupancy.states);
        let shape = &self.shapes[record.choices[choice].terms.shape];
        let entry = self.priorities.entry(id, record, choice, shape, &mut self.fair_share);
        let placed = self.placer.place(&shape.demand, &nodes.shared_with(&shape.demand.allowed), |node| &states[node]);
        let placed = placed.map(|allocation| Placed::new(self.site, entry.partition, allocation));
        placed.map(|placed| self.start(&entry, placed, entry.terms.limit)).is_some()
    }
}
