//! The daily and weekly cycle of submissions, from a Monday at midnight.

use crate::base::{Seconds, SimTime};

/// Submissions on TACC's Lonestar6 relative to their mean, by hour of the day and from Monday to Sunday.
const BY_HOUR: [f64; 24] = [
    0.69, 0.48, 0.46, 0.32, 0.27, 0.31, 0.36, 0.57, 0.90, 1.17, 1.33, 1.79, 1.59, 1.68, 1.74, 1.68, 1.70, 1.16, 1.03,
    1.11, 0.76, 1.12, 0.89, 0.90,
];
const BY_DAY: [f64; 7] = [1.26, 1.32, 1.08, 1.00, 0.84, 0.62, 0.86];
pub const BUSIEST: f64 = 1.79 * 1.32;

pub fn activity(time: SimTime) -> f64 {
    let hour = time.0.div_euclid(3600).rem_euclid(7 * 24) as usize;
    BY_HOUR[hour % 24] * BY_DAY[hour / 24]
}

/// The same minute of the first hour with that much activity, which must be at most 1.
pub fn when_lively(mut time: SimTime, liveliness: f64) -> SimTime {
    while activity(time) < liveliness {
        time = time + Seconds::HOUR;
    }
    time
}
