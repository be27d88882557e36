//! The time axis of a chart: dates for a dated history, and otherwise the time since the start.

use super::units::{is_dated, time_unit};
use crate::base::{Seconds, SimTime};
use crate::io::Dates;

const HOUR: i64 = Seconds::HOUR.0;
const DAY: i64 = Seconds::DAY.0;
/// The distances between dated ticks.
const DATE_STEPS: [i64; 13] =
    [60, 300, 900, HOUR, 3 * HOUR, 6 * HOUR, 12 * HOUR, DAY, 2 * DAY, 7 * DAY, 14 * DAY, 28 * DAY, 91 * DAY];
const MOST_DATES: i64 = 7;

#[derive(Clone, Copy)]
pub struct TimeAxis {
    pub start: SimTime,
    /// The time that each value of the chart covers.
    pub bin: Seconds,
    pub dates: Dates,
}

impl TimeAxis {
    pub fn length(self, bins: usize) -> Seconds {
        self.bin * bins.max(1) as i64
    }

    pub fn title(self, bins: usize) -> String {
        match is_dated(self.start) {
            true => self.dates.write(self.start.0, "date (%Z), from %-d %B %Y"),
            false => format!("{} from the start", time_unit(self.length(bins).0 as f64).1),
        }
    }

    /// Each label, with its place as a share of the axis.
    pub fn ticks(self, bins: usize) -> Vec<(f64, String)> {
        let length = self.length(bins).0;
        if is_dated(self.start) { self.dated_ticks(length) } else { numbered_ticks(length as f64) }
    }

    fn dated_ticks(self, length: i64) -> Vec<(f64, String)> {
        let whole_years = (length / MOST_DATES / (365 * DAY) + 1) * 365 * DAY;
        let step = DATE_STEPS.into_iter().find(|step| length / step < MOST_DATES).unwrap_or(whole_years);
        let first = (-self.dates.time_of_day(self.start.0)).rem_euclid(step.min(DAY));
        // A change of the clocks moves midnight by an hour, so a day is named by its noon.
        let label = |offset: i64| match step {
            ..DAY => self.dates.write(self.start.0 + offset, "%-d %b %H:%M"),
            _ if length < 365 * DAY => self.dates.write(self.start.0 + offset + DAY / 2, "%-d %b"),
            _ => self.dates.write(self.start.0 + offset + DAY / 2, "%-d %b %Y"),
        };
        let ticks = (first..length).step_by(step as usize).map(|offset| (offset as f64 / length as f64, label(offset)));
        // A label at the very end would be cut off.
        ticks.filter(|(place, _)| *place <= 0.95).collect()
    }
}

fn numbered_ticks(seconds: f64) -> Vec<(f64, String)> {
    let length = seconds / time_unit(seconds).0;
    let mut steps = (-1..9).flat_map(|power| [1.0, 2.0, 5.0].map(|step| step * 10f64.powi(power)));
    let step = steps.find(|step| length / step <= 9.0).unwrap_or(length);
    let ticks = (0..10).map(|count| f64::from(count) * step).take_while(|&tick| tick <= length);
    ticks.map(|tick| (tick / length, ((tick * 10.0).round() / 10.0).to_string())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dates_fall_on_the_sites_midnights_across_a_change_of_the_clocks() {
        let dates = Dates::in_zone("Europe/Oslo").unwrap();
        let start = SimTime(dates.instant("2026-10-22T18:00:00").unwrap());
        let ticks = TimeAxis { start, bin: Seconds::HOUR, dates }.ticks(120);
        let labels: Vec<_> = ticks.iter().map(|(_, label)| label.as_str()).collect();
        assert_eq!(labels, ["23 Oct", "24 Oct", "25 Oct", "26 Oct", "27 Oct"]);
        assert_eq!(ticks[0].0, 6.0 / 120.0);
    }
}
