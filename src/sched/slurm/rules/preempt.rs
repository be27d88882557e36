//! Whom a job may preempt, and the smallest set of victims that Slurm finds (preempt.html).

use std::cmp::{Ordering, Reverse};

use rustc_hash::FxHashMap;

use super::controller::Controller;
use super::limits::qos_order;
use crate::alloc::{Allocation, has_room};
use crate::base::{NodeSet, PartitionId, QosId, Seconds, SimTime};
use crate::model::{PreemptBy, PreemptMode, Site};
use crate::sched::slurm::state::{Entry, RunningId, RunningRef};

/// The PreemptMode and GraceTime of a job that runs in this partition and QOS.
pub fn mode_and_grace(site: &Site, partition: PartitionId, qos: QosId) -> (PreemptMode, Seconds) {
    let (partition, qos) = (&site.partitions[partition], &site.accounts.qos[qos]);
    match site.policy.preemption.by {
        None => (PreemptMode::Off, Seconds::ZERO),
        Some(PreemptBy::Qos) => (qos.preempt_mode.unwrap_or(site.policy.preemption.mode), qos.grace_time),
        Some(PreemptBy::PartitionTier) => (partition.preempt_mode, partition.grace_time),
    }
}

/// When a job that starts now can first be preempted, given PreemptExemptTime and `min_exempt_priority`.
pub fn preemptable_from(site: &Site, entry: &Entry, now: SimTime) -> SimTime {
    let (settings, (mode, _)) = (&site.policy.preemption, mode_and_grace(site, entry.partition, entry.qos));
    if mode == PreemptMode::Off || entry.priority() > settings.exempt_above_priority {
        return SimTime::NEVER;
    }
    let mut levels = qos_order(site, entry.qos, site.partitions[entry.partition].qos);
    now + levels.find_map(|qos| site.accounts.qos[qos].preempt_exempt_time).unwrap_or(settings.exempt_time)
}

/// Whether a job in the first partition and QOS outranks one in the second. `priority` compares the first with the second.
pub fn outranks(
    site: &Site,
    (partition, qos): (PartitionId, QosId),
    (victim_partition, victim_qos): (PartitionId, QosId),
    priority: Ordering,
) -> bool {
    let (everywhere, partition, of_qos) =
        (site.policy.preemption.flags, &site.partitions[partition], &site.accounts.qos[qos]);
    match site.policy.preemption.by {
        None => false,
        Some(PreemptBy::PartitionTier) => {
            let needs_priority = everywhere.by_priority || partition.preempt_flags.by_priority;
            partition.priority_tier > site.partitions[victim_partition].priority_tier
                && (!needs_priority || priority.is_ge())
        }
        Some(PreemptBy::Qos) if qos == victim_qos => {
            (everywhere.within || of_qos.preempt_flags.within) && priority.is_gt()
        }
        Some(PreemptBy::Qos) => {
            let needs_priority = everywhere.by_priority || of_qos.preempt_flags.by_priority;
            of_qos.preempts.contains(&victim_qos) && (!needs_priority || priority.is_gt())
        }
    }
}

#[inline]
pub fn may_preempt(slurm: &Controller, entry: &Entry, job: &RunningRef) -> bool {
    job.is_ever_preemptable && {
        let victim = &slurm.running.jobs[job.id];
        let (filed_under, priority) = ((victim.partition, victim.record.qos), entry.priority().cmp(&victim.priority));
        slurm.now >= victim.preemptable_from
            && outranks(slurm.site, (entry.partition, entry.qos), filed_under, priority)
    }
}

/// The jobs on `nodes` that the entry may preempt, in the order in which Slurm first tries them.
fn candidates(slurm: &Controller, entry: &Entry, nodes: &NodeSet) -> Vec<RunningId> {
    let (site, settings) = (slurm.site, &slurm.site.policy.preemption);
    let on_nodes = nodes.iter().take_while(|_| settings.by.is_some()).flat_map(|node| &slurm.running.on_node[node]);
    let mut candidates: Vec<_> = on_nodes.filter(|job| may_preempt(slurm, entry, job)).map(|job| job.id).collect();
    candidates.sort_by_cached_key(|&id| {
        let run = &slurm.running.jobs[id];
        let rank = match settings.by {
            _ if settings.youngest_first => -run.start.0,
            Some(PreemptBy::Qos) => site.accounts.qos[run.record.qos].priority.min(0xffff).into(),
            _ => site.partitions[run.partition].priority_tier.into(),
        };
        (rank, if settings.youngest_first { 0 } else { run.allocation.len() }, run.record.job)
    });
    candidates.dedup();
    candidates
}

/// The victims, and the placement that their end allows, for a job that does not fit on `nodes` as they are.
///
/// Slurm removes candidates until the job fits. It then moves the last of them to the front and tries again, as often
/// as `preempt_reorder_count` says, since that last one was surely needed.
pub fn choose_victims(slurm: &mut Controller, entry: &Entry, nodes: &NodeSet) -> Option<(Vec<RunningId>, Allocation)> {
    let (settings, mut candidates) = (slurm.site.policy.preemption, candidates(slurm, entry, nodes));
    for reorderings in (0..).take_while(|_| settings.by.is_some()) {
        let (last, allocation) = remove_until_it_fits(slurm, entry, nodes, &candidates)?;
        let overlap = |&id: &RunningId| {
            let held = slurm.running.jobs[id].allocation.iter();
            held.filter(|held| allocation.iter().any(|grant| grant.node == held.node)).count()
        };
        if reorderings > settings.reorder_count || candidates.len() <= reorderings as usize + 1 {
            let victims = candidates[..=last].iter().copied().filter(|id| overlap(id) > 0).collect();
            return Some((victims, allocation));
        }
        candidates[..=last].rotate_right(1);
        if !settings.strict_order {
            candidates[1..=last].sort_by_cached_key(|id| Reverse(overlap(id)));
        }
    }
    None
}

/// Returns the place of the last candidate that had to go, and the placement.
fn remove_until_it_fits(
    slurm: &mut Controller,
    entry: &Entry,
    nodes: &NodeSet,
    candidates: &[RunningId],
) -> Option<(usize, Allocation)> {
    candidates.first()?;
    let (cluster, running, demand) = (&slurm.site.cluster, &slurm.running, &slurm.shapes[entry.key.shape].demand);
    let (mut freed, mut with_room) = (FxHashMap::default(), nodes.clone());
    slurm.reservations.confine(
        running,
        slurm.now,
        &entry.key,
        slurm.now..slurm.now + entry.backfill_limit,
        |_| false,
        &mut freed,
    );
    with_room.retain(|node| has_room(demand, &cluster.nodes[node], &running.states[node]));
    candidates.iter().enumerate().find_map(|(place, &id)| {
        let mut gave_room = false;
        for grant in running.jobs[id].allocation.iter().filter(|grant| nodes.contains(grant.node)) {
            let state = freed.entry(grant.node).or_insert_with(|| running.states[grant.node].clone());
            state.release(grant);
            if has_room(demand, &cluster.nodes[grant.node], state) {
                with_room.insert(grant.node);
                gave_room = true;
            }
        }
        let state_of = |node| freed.get(&node).unwrap_or(&running.states[node]);
        Some((place, gave_room.then(|| slurm.placer.place(demand, &with_room, state_of))??))
    })
}
