//! How much of the hardware was used. Installed cards, schedulable devices, job allocations and step allocations are
//! kept apart, so that no card counts twice.

use std::ops::Range;

use serde::Serialize;

use crate::base::{GpuTypeId, IdVec, NodeId, Seconds, SimTime};
use crate::model::{ClosedFor, Cluster, Device, Holding, Outcome, Run};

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
    /// Unallocated while a node drained for a new MIG layout, and was rebuilt; and the work of jobs that were ended for it.
    pub card_hours_lost_to_layout_changes: f64,
    pub layout_changes: usize,
    pub types: Vec<TypeUse>,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct TypeUse {
    #[serde(rename = "type")]
    pub name: String,
    pub devices: usize,
    /// The installed cards that those devices stand for, as a mean over the period.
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

/// The installed cards that these holdings stand for.
pub(super) fn cards_in(cluster: &Cluster, holdings: &[Holding]) -> f64 {
    holdings.iter().flat_map(|held| parts(cluster, held)).map(|(device, part)| device.card_share * part).sum()
}

pub(super) fn hours_within(window: &Range<SimTime>, start: SimTime, end: SimTime) -> f64 {
    (end.min(window.end) - start.max(window.start)).max(Seconds::ZERO).hours()
}

/// For each node whose layout changes, when it had which.
pub(super) fn layouts_in_force(run: Run) -> IdVec<NodeId, Vec<(Range<SimTime>, usize)>> {
    let mut turns = run.site.cluster.nodes.map(|_| Vec::<(Range<SimTime>, usize)>::new());
    for &(time, node, layout) in &run.ledger.layouts {
        let from = turns[node].last_mut().map_or(SimTime::LONG_AGO, |(before, _)| {
            before.end = time;
            time
        });
        turns[node].push((from..SimTime::NEVER, layout));
    }
    turns
}

impl HardwareUse {
    pub(super) fn of(run: Run, window: &Range<SimTime>) -> Self {
        let (cluster, hours) = (&run.site.cluster, (window.end - window.start).hours());
        let (names, place_of) = type_names(cluster);
        let mut types: Vec<_> = names.iter().map(|&name| TypeUse { name: name.into(), ..TypeUse::default() }).collect();
        for (node, turns) in cluster.nodes.iter().zip(layouts_in_force(run).iter()) {
            for (layout, devices) in node.device_sets().enumerate() {
                let of_layout = turns.iter().filter(|(_, other)| *other == layout);
                let on_for: f64 = of_layout.map(|(during, _)| hours_within(window, during.start, during.end)).sum();
                let presence = if turns.is_empty() || hours == 0.0 { f64::from(layout == 0) } else { on_for / hours };
                for device in devices.iter().map(|index| &node.devices[index]) {
                    types[place_of[device.gpu_type]].devices += 1;
                    types[place_of[device.gpu_type]].cards += device.card_share * presence;
                }
            }
        }
        let (mut relayouts, mut lost_to_layouts) = (cluster.nodes.map(|_| Vec::new()), 0.0);
        for closure in run.ledger.closures.iter().filter(|closure| closure.purpose == ClosedFor::NewLayout) {
            let cards: f64 = cluster.nodes[closure.node].usual_devices().map(|device| device.card_share).sum();
            lost_to_layouts += cards * hours_within(window, closure.during.start, closure.during.end);
            relayouts[closure.node].push(&closure.during);
        }
        let (mut cpu_hours, mut card_hours, mut lost) = (0.0, 0.0, [0.0; Outcome::NAMED.len()]);
        for attempt in run.ledger.attempts.iter() {
            let held_for = hours_within(window, attempt.start, attempt.end);
            let lost_for = run.lost_from(attempt).map_or(0.0, |from| hours_within(window, from, attempt.end));
            for held in run.ledger.holdings_of(attempt) {
                cpu_hours += f64::from(held.cpus) * held_for;
                if held.devices.is_empty() {
                    continue;
                }
                let later =
                    &relayouts[held.node][relayouts[held.node].partition_point(|drain| drain.end <= attempt.start)..];
                let drains = later.iter().take_while(|drain| drain.start < attempt.end);
                let in_drains: f64 =
                    drains.map(|drain| hours_within(window, drain.start, drain.end.min(attempt.end))).sum();
                let was_evicted = attempt.outcome == Outcome::NodeFail
                    && later.iter().take_while(|drain| drain.start < attempt.end).any(|drain| drain.end >= attempt.end);
                let (lost_for, evicted_for) = if was_evicted { (0.0, lost_for) } else { (lost_for, 0.0) };
                for (device, part) in parts(cluster, held) {
                    types[place_of[device.gpu_type]].card_hours_allocated += device.card_share * part * held_for;
                    card_hours += device.card_share * part * held_for;
                    lost[attempt.outcome as usize] += device.card_share * part * lost_for;
                    lost_to_layouts -= device.card_share * part * (in_drains - evicted_for);
                }
            }
        }
        let share = |used: f64, capacity: f64| (capacity * hours > 0.0).then(|| used / (capacity * hours));
        types.iter_mut().for_each(|kind| kind.share_allocated = share(kind.card_hours_allocated, kind.cards));
        let cards: f64 = types.iter().map(|kind| kind.cards).sum();
        let cpus = cluster.nodes.iter().map(|node| u64::from(node.cpus())).sum();
        Self {
            nodes: cluster.nodes.len(),
            cpus,
            installed_cards: cards.round() as u64,
            schedulable_devices: cluster.usual_devices().count(),
            hours,
            cpu_share_allocated: share(cpu_hours, cpus as f64),
            card_share_allocated: share(card_hours, cards),
            card_hours_allocated: card_hours,
            card_hours_in_steps: step_card_hours(run, window),
            card_hours_lost_to_preemption: lost[Outcome::Preempted as usize],
            card_hours_lost_to_node_failure: lost[Outcome::NodeFail as usize],
            card_hours_lost_to_layout_changes: lost_to_layouts.max(0.0),
            layout_changes: run
                .ledger
                .layouts
                .iter()
                .filter(|(time, ..)| *time > run.trace.clock.start && window.contains(time))
                .count(),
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
