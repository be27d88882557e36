//! Devices in use and jobs waiting, as means over equal stretches of a run.

use std::ops::Range;

use super::gpu_hours::closures;
use super::hardware::{parts, type_names};
use crate::base::{IdVec, NodeId, Seconds, SimTime};
use crate::model::Run;

pub(super) const MOST_BINS: i64 = 400;
const MOST_DEVICE_ROWS: usize = 1024;

pub struct Timeline {
    pub bin: Seconds,
    /// For each GPU type in the order of the figures, devices in use. A shard counts as its part of a device.
    pub devices: Vec<Vec<f64>>,
    pub cpus: Vec<f64>,
    pub queue: Vec<f64>,
}

/// Adds up levels that hold over spans, at a fixed cost for each span however many bins it covers.
#[derive(Clone)]
pub(super) struct Bins {
    /// What each bin has beyond the level that held at its start.
    partial: Vec<f64>,
    steps: Vec<f64>,
    window: Range<SimTime>,
    pub bin: Seconds,
}

impl Bins {
    /// At most `most` bins of a round length.
    pub fn over(window: &Range<SimTime>, most: i64) -> Self {
        let least = (window.end - window.start).0 / most + 1;
        let round =
            [1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200].into_iter().find(|&bin| bin >= least);
        let bin = Seconds(round.unwrap_or((least as u64).next_multiple_of(86_400) as i64));
        let room = vec![0.0; most as usize + 2];
        Self { partial: room.clone(), steps: room, window: window.clone(), bin }
    }

    pub fn add(&mut self, start: SimTime, end: SimTime, level: f64) {
        for (time, change) in [(start, level), (end, -level)] {
            let offset = (time.clamp(self.window.start, self.window.end) - self.window.start).0;
            let (bin, into) = ((offset / self.bin.0) as usize, offset % self.bin.0);
            self.partial[bin] += change * (self.bin.0 - into) as f64 / self.bin.0 as f64;
            self.steps[bin + 1] += change;
        }
    }

    pub fn means(self) -> Vec<f64> {
        let (length, mut level) = ((self.window.end - self.window.start).0, 0.0);
        let mean = |bin: usize| {
            level += self.steps[bin];
            let covered = (length - bin as i64 * self.bin.0).min(self.bin.0);
            ((level + self.partial[bin]) * self.bin.0 as f64 / covered as f64).max(0.0)
        };
        (0..((length + self.bin.0 - 1) / self.bin.0) as usize).map(mean).collect()
    }
}

impl Timeline {
    pub fn of(run: Run, window: &Range<SimTime>) -> Self {
        let (cluster, ledger) = (&run.site.cluster, run.ledger);
        let empty = Bins::over(window, MOST_BINS);
        let bin = empty.bin;
        let (names, place_of) = type_names(cluster);
        let (mut devices, mut cpus, mut queue) = (vec![empty.clone(); names.len()], empty.clone(), empty);
        for attempt in ledger.attempts.iter() {
            queue.add(attempt.eligible, attempt.start, 1.0);
            for held in ledger.holdings_of(attempt) {
                cpus.add(attempt.start, attempt.end, held.cpus.into());
                parts(cluster, held).for_each(|(device, part)| {
                    devices[place_of[device.gpu_type]].add(attempt.start, attempt.end, part)
                });
            }
        }
        ledger.still_eligible.values().for_each(|&since| queue.add(since, window.end, 1.0));
        Self { bin, devices: devices.into_iter().map(Bins::means).collect(), cpus: cpus.means(), queue: queue.means() }
    }
}

/// Each device through the run. On a large cluster a row stands for several neighbours.
pub struct DeviceTimeline {
    pub bin: Seconds,
    pub devices_per_row: usize,
    pub rows: Vec<DeviceRow>,
}

pub struct DeviceRow {
    /// Of its first device.
    pub node: NodeId,
    pub index: usize,
    /// For each bin, the share of the time that it was allocated, out of service, and reserved.
    pub shares: [Vec<f64>; 3],
}

impl DeviceTimeline {
    pub fn of(run: Run, window: &Range<SimTime>) -> Self {
        let cluster = &run.site.cluster;
        let devices: Vec<_> = cluster
            .nodes
            .entries()
            .flat_map(|(id, node)| (0..node.devices.len()).map(move |index| (id, index)))
            .collect();
        let devices_per_row = devices.len().div_ceil(MOST_DEVICE_ROWS).max(1);
        let empty = Bins::over(window, if devices.len() > 256 { MOST_BINS / 2 } else { MOST_BINS });
        let mut rows: Vec<_> =
            devices.chunks(devices_per_row).map(|row| (row, [(); 3].map(|()| empty.clone()))).collect();
        let first_place: IdVec<NodeId, _> =
            cluster.nodes.ids().map(|id| devices.partition_point(|&(node, _)| node < id)).collect();
        let mut add = |node: NodeId, index: usize, series: usize, during: &Range<SimTime>, part: f64| {
            let (row, bins) = &mut rows[(first_place[node] + index) / devices_per_row];
            bins[series].add(during.start, during.end, part / row.len() as f64);
        };
        for attempt in run.ledger.attempts.iter() {
            for held in run.ledger.holdings_of(attempt) {
                let part = cluster.part_held(held);
                held.devices.iter().for_each(|index| add(held.node, index, 0, &(attempt.start..attempt.end), part));
            }
        }
        for (id, node) in cluster.nodes.entries().filter(|(_, node)| !node.devices.is_empty()) {
            for (series, periods) in (1..).zip(closures(run.site, id, window)) {
                periods
                    .iter()
                    .for_each(|during| (0..node.devices.len()).for_each(|index| add(id, index, series, during, 1.0)));
            }
        }
        for closure in &run.ledger.closures {
            (0..cluster.nodes[closure.node].devices.len())
                .for_each(|index| add(closure.node, index, 1, &closure.during, 1.0));
        }
        let row = |(row, bins): (&[(NodeId, usize)], [Bins; 3])| DeviceRow {
            node: row[0].0,
            index: row[0].1,
            shares: bins.map(Bins::means),
        };
        Self { bin: empty.bin, devices_per_row, rows: rows.into_iter().map(row).collect() }
    }
}
