//! Heterogeneous jobs (heterogeneous_jobs.html). Only backfill starts them. It plans each component on nodes of its own,
//! no sooner than those before it, and starts them together once all are planned for now.

use super::controller::Controller;
use super::{lifecycle, start};
use crate::base::{JobId, NodeSet, SimTime};
use crate::model::{Counted, Reason};
use crate::sched::slurm::state::{Entry, Placed};

struct PlannedComponent {
    leader: JobId,
    entry: Entry,
    start: SimTime,
    nodes: NodeSet,
}

/// The components that this backfill pass has planned.
#[derive(Default)]
pub struct ComponentPlans(Vec<PlannedComponent>);

/// The first component's id, and how many components there are.
fn job_of(slurm: &Controller, entry: &Entry) -> Option<(JobId, usize)> {
    let record = &slurm.pending[entry.record];
    let component = record.component?;
    Some((component.siblings(record.job).start, component.count as usize))
}

impl ComponentPlans {
    pub fn clear(&mut self) {
        self.0.clear();
    }

    fn of(&self, leader: JobId) -> impl Iterator<Item = &PlannedComponent> + Clone {
        self.0.iter().filter(move |planned| planned.leader == leader)
    }

    /// When the search for this entry begins.
    pub fn earliest_start(&self, slurm: &Controller, entry: &Entry) -> SimTime {
        let Some((leader, _)) = entry.is_component.then(|| job_of(slurm, entry)).flatten() else { return slurm.now };
        let others = self.of(leader).filter(|planned| planned.entry.record != entry.record);
        others.map(|planned| planned.start).fold(slurm.now, SimTime::max)
    }

    /// Takes note of a component's plan. Returns whether that has started the whole job.
    pub fn add(&mut self, slurm: &mut Controller, entry: &Entry, start: SimTime, nodes: NodeSet) -> bool {
        let Some((leader, count)) = job_of(slurm, entry) else { return false };
        // A component in several partitions keeps its earliest plan.
        self.0.retain(|planned| planned.entry.record != entry.record || planned.start <= start);
        if self.0.iter().all(|planned| planned.entry.record != entry.record) {
            self.0.push(PlannedComponent { leader, entry: *entry, start, nodes });
        }
        let ready: Vec<_> = self.of(leader).filter(|planned| planned.start == slurm.now).collect();
        let Some(placements) = (ready.len() == count).then(|| place_all(slurm, &ready)).flatten() else { return false };
        for (planned, placed) in ready.into_iter().zip(placements) {
            lifecycle::start(slurm, &planned.entry, placed, planned.entry.key.limit);
        }
        true
    }
}

/// `None` if a component does not fit, or if together they would pass a limit or lack a licence.
fn place_all(slurm: &mut Controller, components: &[&PlannedComponent]) -> Option<Vec<Placed>> {
    let (mut placements, mut licenses) = (Vec::<Placed>::new(), slurm.licenses.clone());
    let scopes: Vec<_> = components.iter().map(|planned| planned.entry.key.scope).collect();
    if !slurm.limits.allow_together(&scopes) {
        return None;
    }
    for PlannedComponent { entry, nodes, .. } in components {
        let (placed, shape) = (start::place(slurm, entry, nodes)?, &slurm.shapes[entry.key.shape]);
        let mut together =
            Placed { allocation: placed.allocation.clone(), counts: placed.counts.clone(), billing: 0.0 };
        for earlier in &placements {
            together.allocation.extend(earlier.allocation.iter().cloned());
            together.counts.0.iter_mut().zip(&earlier.counts.0).for_each(|(sum, count)| *sum += count);
        }
        let is_shared = |reason| matches!(reason, Reason::Limit(_, kind, _) if kind.counted() != Counted::Job);
        if slurm.limits.forbidding(&entry.key, shape, &placed).is_some()
            || slurm.limits.forbidding(&entry.key, shape, &together).is_some_and(is_shared)
            || !licenses.are_free(&shape.demand.licenses)
        {
            return None;
        }
        licenses.take(&shape.demand.licenses);
        placements.push(placed);
    }
    Some(placements)
}
