//! How much of the hardware was used. Installed cards, schedulable devices, job allocations and step allocations are
//! kept apart, so that no card counts twice.

use std::ops::Range;

use serde::Serialize;

use crate::model::{Cluster, Device, GpuTypeId, Holding, IdVec, Outcome, Run, Seconds, SimTime};

#[derive(Clone, Debug, Serialize)]
pub struct HardwareUse {
    pub nodes: usize,
    pub cpus: u64,
    pub installed_cards: u64,
    /// A MIG instance is one. Shards are parts of a device, and are not counted.
    pub schedulable_devices: usize,
    /// The period that the figures below cover.
    pub hours: f64,
    pub cpu_share_allocated: Option<f64>,
    pub card_share_allocated: Option<f64>,
    pub card_hours_allocated: f64,
    /// Part of `card_hours_allocated`, never added to it. So are the two that follow.
    pub card_hours_in_steps: f64,
    pub card_hours_lost_to_preemption: f64,
    pub card_hours_lost_to_node_failure: f64,
    pub types: Vec<TypeUse>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TypeUse {
    #[serde(rename = "type")]
    pub name: String,
    pub devices: usize,
    /// The installed cards that those devices stand for.
    pub cards: f64,
    pub card_hours_allocated: f64,
    pub share_allocated: Option<f64>,
}

/// The distinct type names, and each type's place among them.
pub(super) fn type_names(cluster: &Cluster) -> (Vec<&str>, IdVec<GpuTypeId, usize>) {
    let mut names = Vec::new();
    let places = cluster.gpu_types.iter().map(|kind| {
        let name = if kind.name.is_empty() { "gpu" } else { &kind.name };
        names.iter().position(|known| *known == name).unwrap_or_else(|| {
            names.push(name);
            names.len() - 1
        })
    });
    let places = places.collect();
    (names, places)
}

/// Each device of a holding, with the part of it that is held.
pub(super) fn parts<'a>(cluster: &'a Cluster, held: &Holding) -> impl Iterator<Item = (&'a Device, f64)> + use<'a> {
    let node = &cluster.nodes[held.node];
    let devices = held.devices.iter().map(|index| &node.devices[index]);
    let part = cluster.part_held(held);
    devices.map(move |device| (device, part))
}

pub(super) fn hours_within(window: &Range<SimTime>, start: SimTime, end: SimTime) -> f64 {
    (end.min(window.end) - start.max(window.start)).max(Seconds::ZERO).hours()
}

impl HardwareUse {
    pub(super) fn of(run: Run, window: &Range<SimTime>) -> Self {
        let (cluster, hours) = (&run.site.cluster, (window.end - window.start).hours());
        let (names, place_of) = type_names(cluster);
        let mut types: Vec<_> = names.iter().map(|&name| TypeUse { name: name.into(), ..TypeUse::default() }).collect();
        for device in cluster.devices() {
            types[place_of[device.gpu_type]].devices += 1;
            types[place_of[device.gpu_type]].cards += device.card_share;
        }
        let (mut cpu_hours, mut by_outcome) = (0.0, [0.0; Outcome::NAMED.len()]);
        for attempt in run.ledger.attempts.iter() {
            let held_for = hours_within(window, attempt.start, attempt.end);
            for held in run.ledger.holdings_of(attempt) {
                cpu_hours += f64::from(held.cpus) * held_for;
                for (device, part) in parts(cluster, held) {
                    types[place_of[device.gpu_type]].card_hours_allocated += device.card_share * part * held_for;
                    by_outcome[attempt.outcome as usize] += device.card_share * part * held_for;
                }
            }
        }
        let share = |used: f64, capacity: f64| (capacity * hours > 0.0).then(|| used / (capacity * hours));
        types.iter_mut().for_each(|kind| kind.share_allocated = share(kind.card_hours_allocated, kind.cards));
        let (cards, card_hours) = (types.iter().map(|kind| kind.cards).sum::<f64>(), by_outcome.iter().sum());
        let cpus = cluster.nodes.iter().map(|node| u64::from(node.cpus())).sum();
        Self {
            nodes: cluster.nodes.len(),
            cpus,
            installed_cards: cards.round() as u64,
            schedulable_devices: cluster.devices().count(),
            hours,
            cpu_share_allocated: share(cpu_hours, cpus as f64),
            card_share_allocated: share(card_hours, cards),
            card_hours_allocated: card_hours,
            card_hours_in_steps: step_card_hours(run, window),
            card_hours_lost_to_preemption: by_outcome[Outcome::Preempted as usize],
            card_hours_lost_to_node_failure: by_outcome[Outcome::NodeFail as usize],
            types,
        }
    }
}

/// A device that overlapping steps share counts once.
fn step_card_hours(run: Run, window: &Range<SimTime>) -> f64 {
    let mut loans = Vec::new();
    for step in &run.ledger.steps {
        let job = run.trace.steps[step.step].0;
        let devices =
            step.tasks.iter().flat_map(|task| task.step_devices.iter().map(|device| (job, task.node, device)));
        loans.extend(devices.map(|device| (device, step.during.start, step.during.end)));
    }
    loans.sort_unstable();
    let mut hours = 0.0;
    for same_device in loans.chunk_by(|a, b| a.0 == b.0) {
        let ((job, node, index), mut counted_until) = (same_device[0].0, SimTime::LONG_AGO);
        let holdings = run.ledger.last_attempt(job).map_or(&[][..], |attempt| run.ledger.holdings_of(attempt));
        let part = holdings
            .iter()
            .find(|held| held.node == node)
            .and_then(|held| parts(&run.site.cluster, held).next())
            .map_or(1.0, |(_, part)| part);
        for &(_, start, end) in same_device {
            hours += run.site.cluster.nodes[node].devices[index].card_share
                * part
                * hours_within(window, start.max(counted_until), end);
            counted_until = counted_until.max(end);
        }
    }
    hours
}
