//! Devices in use and jobs waiting, as means over equal stretches of a run.

use std::ops::Range;

use super::hardware::{parts, type_names};
use crate::model::{Run, Seconds, SimTime};

const MOST_BINS: i64 = 400;

pub struct Timeline {
    pub bin: Seconds,
    /// For each GPU type in the order of the figures, devices in use. A shard counts as its part of a device.
    pub devices: Vec<Vec<f64>>,
    pub cpus: Vec<f64>,
    pub queue: Vec<f64>,
}

/// Adds up levels that hold over spans, at a fixed cost for each span however many bins it covers.
#[derive(Clone)]
struct Bins {
    /// What each bin has beyond the level that held at its start.
    partial: Vec<f64>,
    steps: Vec<f64>,
    window: Range<SimTime>,
    bin: Seconds,
}

impl Bins {
    fn add(&mut self, start: SimTime, end: SimTime, level: f64) {
        for (time, change) in [(start, level), (end, -level)] {
            let offset = (time.clamp(self.window.start, self.window.end) - self.window.start).0;
            let (bin, into) = ((offset / self.bin.0) as usize, offset % self.bin.0);
            self.partial[bin] += change * (self.bin.0 - into) as f64 / self.bin.0 as f64;
            self.steps[bin + 1] += change;
        }
    }

    fn means(self) -> Vec<f64> {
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
        let least = (window.end - window.start).0 / MOST_BINS + 1;
        let round =
            [1, 5, 15, 60, 300, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200].into_iter().find(|&bin| bin >= least);
        let bin = Seconds(round.unwrap_or((least as u64).next_multiple_of(86_400) as i64));
        let room = vec![0.0; MOST_BINS as usize + 2];
        let empty = Bins { partial: room.clone(), steps: room, window: window.clone(), bin };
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
        ledger
            .jobs
            .iter()
            .filter(|fate| fate.attempt.is_none())
            .filter_map(|fate| fate.eligible)
            .for_each(|since| queue.add(since, window.end, 1.0));
        Self { bin, devices: devices.into_iter().map(Bins::means).collect(), cpus: cpus.means(), queue: queue.means() }
    }
}
