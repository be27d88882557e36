//! Groups of users, from which jobs are generated.

use std::ops::Range;

use super::{Request, Seconds, SimTime};

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub count: u32,
    pub account: String,
    pub class: Option<String>,
    pub rhythm: Rhythm,
    /// Each burst of work picks one.
    pub sizes: Vec<JobSize>,
    pub median_run_time: Seconds,
    /// The standard deviation of the logarithm of the run time. `None` for exponential run times.
    pub run_time_spread: Option<f64>,
    /// `None` lets users ask for a generous round figure.
    pub time_limit: Option<Seconds>,
    /// The share of jobs that are left running until their limit.
    pub left_running: f64,
    /// The share of jobs that fail within minutes.
    pub early_failures: f64,
    /// The mean number of jobs submitted together.
    pub batch: f64,
}

#[derive(Clone, Debug)]
pub struct JobSize {
    pub request: Request,
    pub gpus: u32,
    pub weight: f64,
    /// The longest time limit with which it can start.
    pub max_time: Seconds,
}

#[derive(Clone, Debug)]
pub enum Rhythm {
    /// Spells of `work`, in which a user submits again some `think` time after the last job should have ended.
    Spells { work: Seconds, pause: Seconds, think: Seconds },
    /// Short sittings in waking hours, with `jobs` submissions some `think` time apart.
    Sittings { per_week: f64, jobs: f64, think: Seconds },
    /// Everyone opens one job within `arrive_within` of a class's start, and closes it at the end.
    Class { meetings: Vec<Range<SimTime>>, arrive_within: Seconds, attendance: f64 },
    /// Independent arrivals at a steady rate: a control for queueing theory.
    Poisson { per_week: f64 },
}

pub fn member_name(group: &str, member: u32) -> String {
    format!("{group}-{:02}", member + 1)
}

/// A generated trace starts on this Monday at midnight: 5 January 2026.
pub const GENERATED_EPOCH: SimTime = SimTime(-1_767_571_200);
