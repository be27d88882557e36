//! Workloads that come from a trace: a model of it that holds no names, or its own users drawn again.

use crate::base::{Seconds, SimTime};

#[derive(Clone, Debug)]
pub struct FittedModel {
    /// Batches submitted on each day, in whole weeks from a Monday.
    pub batches_by_day: Vec<f64>,
    /// Long stretches with no submission: the first hour, counted from that Monday, and how many.
    pub silences: Vec<(u32, f64)>,
    /// The mean is 1.
    pub by_hour: Vec<f64>,
    /// The standard deviation of the logarithm of an hour's rate, beyond what its day and hour explain.
    pub hour_spread: f64,
    /// Each size with how often it comes, the smallest first.
    pub batch_sizes: Vec<(u32, f64)>,
    /// The mean, in seconds, between jobs of one batch.
    pub batch_gap: f64,
    /// Each user's share of the batches.
    pub user_shares: Vec<f64>,
    /// How one user's successive jobs correlate, in size and in run time.
    pub likeness: f64,
    /// For each number of GPUs, the seconds at [`Self::QUANTILES`].
    pub run_times: Vec<(u32, Vec<f64>)>,
    /// In minutes, each with how often it was asked for. Empty if the trace has none.
    pub time_limits: Vec<(u32, f64)>,
}

impl FittedModel {
    /// Dense in the tail, which holds most of the load.
    pub const QUANTILES: [f64; 29] = [
        0.0, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.65, 0.7, 0.75, 0.8, 0.84, 0.88, 0.9, 0.92, 0.94, 0.96,
        0.97, 0.98, 0.99, 0.994, 0.997, 0.999, 0.9996, 0.9999, 1.0,
    ];
}

#[derive(Clone, Debug)]
pub struct Resampling {
    /// The part of the trace to draw from.
    pub source: std::ops::Range<SimTime>,
    /// Against the trace's own.
    pub load: f64,
    /// Whether each user's history is turned round by a random number of whole weeks.
    pub shifts: bool,
    /// Each user's day moves by up to this much.
    pub shake: Seconds,
}

/// The first copy keeps the name.
pub fn copy_name(user: &str, copy: u32) -> String {
    if copy == 0 { user.into() } else { format!("{user}~{}", copy + 1) }
}

/// Recorded jobs that were given another type of GPU.
#[derive(Clone, Debug)]
pub struct Move {
    pub jobs: u64,
    pub from: String,
    pub to: String,
    pub class: String,
    /// Their run time there against the recorded one, for jobs of that class.
    pub slowdown: f64,
}
