//! A card's mean power, from its energy counter.
//!
//! NVML's own power is a mean over the last second on Ampere and later cards, except the GA100 (nvml.h). In a short
//! trial it would show mostly what came before. The counter has no such memory, but moves only in steps.

use std::ops::Range;
use std::time::SystemTime;

#[derive(Clone, Copy)]
struct Step {
    seen_at: SystemTime,
    joules: f64,
    sm_clock_mhz: Option<u32>,
}

#[derive(Default)]
pub struct EnergyLog {
    last_reading: Option<f64>,
    /// Each time that the counter was seen to have moved.
    steps: Vec<Step>,
}

impl EnergyLog {
    pub fn note(&mut self, seen_at: SystemTime, joules: f64, sm_clock_mhz: impl FnOnce() -> Option<u32>) {
        if self.last_reading.replace(joules).is_some_and(|last| last != joules) {
            self.steps.push(Step { seen_at, joules, sm_clock_mhz: sm_clock_mhz() });
        }
    }

    fn within(&self, period: &Range<SystemTime>) -> &[Step] {
        let [first, end] =
            [period.start, period.end].map(|time| self.steps.partition_point(|step| step.seen_at < time));
        self.steps.get(first..end).unwrap_or_default()
    }

    /// From the first step of each period to its last. `None` if the counter did not move twice in any of them.
    pub fn mean_watts(&self, periods: &[Range<SystemTime>]) -> Option<f64> {
        let (mut joules, mut seconds) = (0.0, 0.0);
        for period in periods {
            if let [first, .., last] = self.within(period) {
                joules += last.joules - first.joules;
                seconds += last.seen_at.duration_since(first.seen_at).unwrap_or_default().as_secs_f64();
            }
        }
        (seconds > 0.0 && joules >= 0.0).then(|| joules / seconds)
    }

    /// In the middle of the period.
    pub fn sm_clock_mhz(&self, period: &Range<SystemTime>) -> Option<u32> {
        let steps = self.within(period);
        steps.get(steps.len() / 2)?.sm_clock_mhz
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_light_load_after_a_heavy_one_has_its_own_watts() {
        let at = |milliseconds: u64| SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds);
        // 500 W for a second and then 150 W, on a counter that moves every 100 ms and is read every 10.
        let joules = |milliseconds: u64| {
            let seconds = (milliseconds / 100) as f64 / 10.0;
            500.0 * seconds.min(1.0) + 150.0 * (seconds - 1.0).max(0.0)
        };
        let mut log = EnergyLog::default();
        (0..2000).step_by(10).for_each(|milliseconds| log.note(at(milliseconds), joules(milliseconds), || None));
        let watts = |from, until| log.mean_watts(&[at(from)..at(until)]).map(f64::round);
        assert_eq!([watts(330, 640), watts(1030, 1340), watts(1030, 1090)], [Some(500.0), Some(150.0), None]);
    }
}
