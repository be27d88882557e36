//! Where the hours of the installed cards went. Each card-second is counted once, under the first heading that fits.

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;
use statrs::statistics::{Data, Median};

use super::hardware::{hours_within, layouts_in_force, parts};
use crate::base::{Id, IdVec, NodeId, Seconds, SimTime};
use crate::model::{Attempt, Cause, Holding, Run, Site};

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct GpuHours {
    pub capacity: f64,
    pub busy: f64,
    pub allocated_idle: f64,
    /// Allocated to jobs whose use of their devices was neither modelled nor recorded.
    pub allocated_unknown: f64,
    pub down: f64,
    pub reserved: f64,
    /// Part of `reserved`: idle before a reservation, while a job waited that would have run into it.
    pub draining: f64,
    /// Unallocated on a node with too few cores or too little memory left for a usual GPU job.
    pub stranded: f64,
    pub free: f64,
    /// Of the allocated hours, those of jobs with a recorded `gres/gpumem`, and those of them that held at most a
    /// quarter of their cards' memory.
    pub with_recorded_memory: f64,
    pub within_a_quarter_of_memory: f64,
}

/// When a node is out of service, and when it is reserved.
pub(super) fn closures(site: &Site, node: NodeId, window: &Range<SimTime>) -> [Vec<Range<SimTime>>; 2] {
    let outages = site.outages.iter().filter(|outage| outage.nodes.contains(node)).map(|outage| outage.during.clone());
    let for_good = (!site.cluster.nodes[node].in_service).then(|| window.clone());
    let fixed = site
        .reservations
        .iter()
        .filter(|reservation| reservation.nodes.contains(node) && reservation.floats_ahead.is_none());
    let occurrences = fixed.flat_map(|reservation| {
        let all = std::iter::successors(reservation.occurrence(window.start, window.start), |last| {
            reservation.occurrence(last.end, last.end)
        });
        all.take_while(|next| next.start < window.end)
    });
    [outages.chain(for_good).collect(), occurrences.collect()]
}

/// For each node, when jobs that it could have served waited because their limits would have run into a reservation.
fn drains(Run { site, trace, ledger }: Run) -> IdVec<NodeId, Vec<Range<SimTime>>> {
    // By partition, reservation and its start: since when jobs were held back.
    let mut held_back = BTreeMap::new();
    for (job, fate) in
        ledger.jobs.entries().filter(|_| !site.reservations.is_empty() && !ledger.delay_ranges.is_empty())
    {
        let ask = &trace.jobs[job].ask;
        let has_met_one = ledger.delays_of(job).iter().any(|delay| delay.cause == Cause::Reservation);
        let Some((charged_to, eligible)) = fate.charged_to.zip(ledger.eligible(job)).filter(|_| has_met_one) else {
            continue;
        };
        let (partition, start) = (
            &site.partitions[charged_to.partition],
            ledger.last_attempt(job).map_or(ledger.span.end, |attempt| attempt.start),
        );
        let limit = ask.time_limit.or(partition.default_time).unwrap_or(partition.max_time).min(Seconds::YEAR);
        let wants_gpus = trace.requests[ask.request].resources.gpus() > 0;
        for (id, reservation) in
            site.reservations.entries().filter(|(_, reservation)| wants_gpus && reservation.floats_ahead.is_none())
        {
            let all = std::iter::successors(reservation.occurrence(eligible, eligible), |last| {
                reservation.occurrence(last.end, last.end)
            });
            for next in all.take_while(|next| next.start <= start).filter(|next| next.start > eligible) {
                let since = held_back.entry((charged_to.partition, id, next.start)).or_insert(next.start);
                *since = eligible.max(next.start - limit).min(*since);
            }
        }
    }
    let mut drains = site.cluster.nodes.map(|_| Vec::new());
    for ((partition, reservation, end), start) in held_back {
        let nodes =
            site.reservations[reservation].nodes.iter().filter(|&node| site.partitions[partition].nodes.contains(node));
        nodes.for_each(|node| drains[node].push(start..end));
    }
    drains
}

/// CPUs, MiB, devices, cards, outages, reservations and drains.
type Levels = [f64; 7];

impl GpuHours {
    pub(super) fn of(run: Run, window: &Range<SimTime>) -> Option<Self> {
        let cluster = &run.site.cluster;
        cluster.devices().next()?;
        let (mut hours, mut on_node) = (Self::default(), cluster.nodes.map(|_| Vec::new()));
        for attempt in
            run.ledger.attempts.iter().filter(|attempt| attempt.start < window.end && attempt.end > window.start)
        {
            hours.add_allocated(run, attempt, hours_within(window, attempt.start, attempt.end));
            run.ledger.holdings_of(attempt).iter().for_each(|held| on_node[held.node].push((attempt, held)));
        }
        let mut given = cluster.nodes.map(|_| Vec::new());
        run.ledger.closures.iter().for_each(|closure| {
            given[closure.node].push((closure.during.clone(), [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0]))
        });
        for (id, drains) in drains(run).entries() {
            given[id].extend(drains.iter().map(|during| (during.clone(), [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0])));
        }
        for (id, turns) in layouts_in_force(run).entries() {
            // A layout with fewer devices than the usual one is as if the rest were taken.
            let sizes: Vec<_> = cluster.nodes[id].device_sets().map(|set| f64::from(set.len())).collect();
            given[id].extend(
                turns
                    .iter()
                    .map(|(during, part)| (during.clone(), [0.0, 0.0, sizes[0] - sizes[*part], 0.0, 0.0, 0.0, 0.0])),
            );
        }
        for (node, holdings) in on_node.entries().filter(|&(node, _)| !cluster.nodes[node].devices.is_empty()) {
            hours.add_unallocated(run.site, node, holdings, &given[node], window);
        }
        Some(hours)
    }

    fn add_allocated(&mut self, run: Run, attempt: &Attempt, hours: f64) {
        let cluster = &run.site.cluster;
        let held = || run.ledger.holdings_of(attempt).iter().flat_map(|held| parts(cluster, held));
        let (devices, cards) = held()
            .fold((0.0, 0.0), |(devices, cards), (device, part)| (devices + part, cards + device.card_share * part));
        // NVML gives no figure for a MIG instance, and Slurm then records 0.
        let recorded = run.trace.recording.as_ref().and_then(|recording| recording.jobs.get(attempt.job.index()));
        let recorded = recorded.filter(|_| held().all(|(device, _)| !cluster.gpu_types[device.gpu_type].is_slice));
        let at_work = recorded
            .and_then(|recorded| recorded.gpus_at_work)
            .or(attempt.busy.map(|busy| busy * held().count() as f32));
        match at_work.filter(|_| devices > 0.0).map(|at_work| (f64::from(at_work) / devices).min(1.0)) {
            Some(busy) => {
                self.busy += cards * hours * busy;
                self.allocated_idle += cards * hours * (1.0 - busy);
            }
            None => self.allocated_unknown += cards * hours,
        }
        let installed: Option<u64> = held().map(|(device, _)| Some(cluster.gpu_memory(device.gpu_type)?.0)).sum();
        if let Some((used, installed)) = recorded.and_then(|recorded| recorded.gpu_memory).zip(installed) {
            self.with_recorded_memory += cards * hours;
            self.within_a_quarter_of_memory += if used.0 <= installed / 4 { cards * hours } else { 0.0 };
        }
    }

    fn add_unallocated(
        &mut self,
        site: &Site,
        id: NodeId,
        holdings: &[(&Attempt, &Holding)],
        given: &[(Range<SimTime>, Levels)],
        window: &Range<SimTime>,
    ) {
        let node = &site.cluster.nodes[id];
        let mut changes: Vec<(SimTime, Levels)> = Vec::new();
        let mut add = |during: Range<SimTime>, levels: Levels| {
            changes.extend([(during.start, levels), (during.end, levels.map(|level| -level))]);
        };
        let (mut cpus_each, mut memory_each) = (Vec::new(), Vec::new());
        for (attempt, held) in holdings {
            let (devices, cards) = parts(&site.cluster, held).fold((0.0, 0.0), |(devices, cards), (device, part)| {
                (devices + part, cards + device.card_share * part)
            });
            let memory = if site.policy.selection.tracks_memory { held.memory.0 as f64 } else { 0.0 };
            add(attempt.start..attempt.end, [held.cpus.into(), memory, devices, cards, 0.0, 0.0, 0.0]);
            if devices > 0.0 {
                cpus_each.push(f64::from(held.cpus) / devices);
                memory_each.push(memory / devices);
            }
        }
        given.iter().for_each(|(during, levels)| add(during.clone(), *levels));
        let [outages, reservations] = closures(site, id, window);
        outages.into_iter().for_each(|during| add(during, [0.0, 0.0, 0.0, 0.0, 1.0, 0.0, 0.0]));
        reservations.into_iter().for_each(|during| add(during, [0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0]));
        changes.push((window.end, Levels::default()));
        let mut order: Vec<_> = changes.iter().zip(0u32..).map(|(&(time, _), place)| (time, place)).collect();
        order.sort_by_key(|&(time, _)| time);

        let (all_devices, all_cards) =
            (node.usual_devices().count() as f64, node.usual_devices().map(|device| device.card_share).sum::<f64>());
        let (all_cpus, all_memory) = (f64::from(node.cpus()), node.memory.0 as f64);
        // The median job here, but never more than an even share, so that an empty node strands nothing.
        let usual = |each: Vec<f64>, all: f64| {
            if each.is_empty() { 1.0 } else { Data::new(each).median() }.min(all / all_devices)
        };
        let (usual_cpus, usual_memory) = (usual(cpus_each, all_cpus), usual(memory_each, all_memory));
        let (mut since, mut levels) = (window.start, Levels::default());
        for (time, change) in order.into_iter().map(|(_, place)| changes[place as usize]) {
            let [cpus, memory, devices, cards, outages, reservations, drains] = levels;
            let idle = (all_cards - cards).max(0.0) * hours_within(window, since, time);
            let room = ((all_cpus - cpus) / usual_cpus).min(if usual_memory > 0.0 {
                (all_memory - memory) / usual_memory
            } else {
                all_devices
            });
            let served = if node.sharing.is_some() { room } else { (room + 1e-6).floor() };
            let usable = (served / (all_devices - devices).max(1e-9)).clamp(0.0, 1.0);
            match () {
                _ if outages > 0.5 => self.down += idle,
                _ if reservations > 0.5 => self.reserved += idle,
                _ if drains > 0.5 => (self.reserved, self.draining) = (self.reserved + idle, self.draining + idle),
                _ => (self.free, self.stranded) = (self.free + idle * usable, self.stranded + idle * (1.0 - usable)),
            }
            levels.iter_mut().zip(change).for_each(|(level, change)| *level += change);
            since = time;
        }
        self.capacity += all_cards * (window.end - window.start).hours();
    }
}
