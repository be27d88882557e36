//! What both passes do with a job whose turn has come.

use rustc_hash::FxHashMap;

use super::controller::Controller;
use super::{lifecycle, preempt};
use crate::base::{AssociationId, NodeSet, QosId, Seconds};
use crate::model::{Outcome, PreemptMode};
use crate::sched::slurm::state::{Entry, Placed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Attempt {
    Started,
    /// A limit forbids the placement that was found.
    Held,
    /// The nodes have no room now. Jobs may have been preempted to make some.
    Busy,
}

/// Starts the job with this time limit on some of `nodes`, or else preempts for it.
pub fn try_to_start(slurm: &mut Controller, entry: &Entry, nodes: &NodeSet, limit: Seconds) -> Attempt {
    if slurm.shapes[entry.key.shape].locked_out || !slurm.has_licenses_for(&entry.key) {
        return Attempt::Busy;
    }
    let mut nodes = nodes.clone();
    nodes.remove_all(&slurm.running.completing);
    slurm.running.keep_usable(slurm.demand(&entry.key), &mut nodes);
    start_on(slurm, entry, &nodes, limit).unwrap_or_else(|| preempt_for(slurm, entry, &nodes))
}

/// `None` if the job does not fit on `nodes` as they are.
pub fn start_on(slurm: &mut Controller, entry: &Entry, nodes: &NodeSet, limit: Seconds) -> Option<Attempt> {
    let placed = place(slurm, entry, nodes)?;
    if slurm.limits.forbidding(&entry.key, &slurm.shapes[entry.key.shape], &placed).is_some() {
        return Some(Attempt::Held);
    }
    lifecycle::start(slurm, entry, placed, limit);
    Some(Attempt::Started)
}

pub fn place(slurm: &mut Controller, entry: &Entry, nodes: &NodeSet) -> Option<Placed> {
    let mut confined = FxHashMap::default();
    slurm.reservations.confine(
        &slurm.running,
        slurm.now,
        &entry.key,
        slurm.now..slurm.now + entry.backfill_limit,
        |_| false,
        &mut confined,
    );
    slurm.placer.last_resort = last_resort(slurm, entry);
    // Under a limit on nodes, those that the group already uses cost it nothing, and are tried first.
    let (shape, in_use) = (&slurm.shapes[entry.key.shape], slurm.limits.nodes_in_use(entry.key.scope, nodes));
    let state_of =
        |node| if confined.is_empty() { None } else { confined.get(&node) }.unwrap_or(&slurm.running.states[node]);
    let place_on = |nodes| slurm.placer.place(&shape.demand, nodes, state_of);
    let allocation = in_use.iter().chain([nodes]).find_map(place_on);
    slurm.placer.last_resort = None;
    Some(Placed::new(slurm.site, shape, allocation?))
}

/// The nodes that are off, and for a job in a FLEX reservation those outside it.
fn last_resort(slurm: &Controller, entry: &Entry) -> Option<NodeSet> {
    let reservation = entry.key.reservation.map(|id| &slurm.site.reservations[id]);
    let Some(flexible) = reservation.filter(|reservation| reservation.flexible) else {
        return slurm.power.asleep.clone();
    };
    let mut outside = slurm.site.cluster.nodes_where(|_| true);
    outside.remove_all(&flexible.nodes);
    Some(outside)
}

/// The preemptor owns nothing afterwards: it starts in a later pass, if no job gets there first.
fn preempt_for(slurm: &mut Controller, entry: &Entry, nodes: &NodeSet) -> Attempt {
    let Some((victims, allocation)) = preempt::choose_victims(slurm, entry, nodes) else { return Attempt::Busy };
    let placed = Placed::new(slurm.site, &slurm.shapes[entry.key.shape], allocation);
    if slurm.limits.forbidding(&entry.key, &slurm.shapes[entry.key.shape], &placed).is_some() {
        return Attempt::Held;
    }
    let (now, record) = (slurm.now, &mut slurm.pending[entry.record]);
    if now < record.last_preempted + slurm.site.policy.preemption.pause {
        return Attempt::Busy;
    }
    record.last_preempted = now;
    for id in victims {
        let victim = &slurm.running.jobs[id];
        let (mode, grace) = preempt::mode_and_grace(slurm.site, victim.partition, victim.record.qos);
        let at = if grace == Seconds::ZERO || (victim.ordered_end.is_some() && victim.due <= now) {
            now
        } else {
            let due = victim.due.min(now + grace);
            slurm.running.set_due(id, due);
            slurm.timers.limit_check_from(due.max(now + Seconds::ONE))
        };
        lifecycle::stop(slurm, id, at, Outcome::Preempted, mode == PreemptMode::Requeue);
    }
    slurm.timers.note_event(now);
    Attempt::Busy
}

/// A job under `bf_min_prio_reserve`, its QOS's MinPrioThreshold or `bf_min_age_reserve` neither blocks its partition
/// nor has nodes planned for it.
#[inline(always)]
pub fn may_keep_nodes(slurm: &Controller, entry: &Entry) -> bool {
    let backfill = &slurm.site.policy.backfill;
    let least_priority = match slurm.site.accounts.qos[entry.qos].min_priority_to_reserve {
        0 => backfill.min_priority_to_reserve,
        of_qos => of_qos,
    };
    let age = || slurm.pending[entry.record].eligible.map_or(Seconds::ZERO, |eligible| slurm.now - eligible);
    entry.priority() >= least_priority
        && (backfill.min_age_to_reserve == Seconds::ZERO || age() >= backfill.min_age_to_reserve)
}

/// UsageThreshold, in a QOS with `EnforceUsageThreshold`.
#[inline(always)]
pub fn is_under_usage_threshold(slurm: &mut Controller, qos: QosId, association: Option<AssociationId>) -> bool {
    let qos = &slurm.site.accounts.qos[qos];
    let threshold = qos.usage_threshold.filter(|_| qos.flags.enforce_usage_threshold && slurm.site.policy.enforce.qos);
    threshold.zip(association).is_some_and(|(threshold, association)| slurm.fair_share.factor(association) < threshold)
}
