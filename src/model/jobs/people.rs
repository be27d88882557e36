//! Groups of users, from which jobs are generated.

use std::ops::Range;

use super::fitted::FittedModel;
use super::request::Request;
use crate::base::{GpuTypeId, JobId, Seconds, SimTime};
use crate::model::policy::calendar::Weeks;

#[derive(Clone, Debug)]
pub struct Group {
    pub name: String,
    pub count: u32,
    pub account: String,
    pub class: Option<String>,
    pub rhythm: Rhythm,
    pub appetite: Appetite,
    pub behaviour: Behaviour,
    /// Whether its people would take a slice or a shard, if there were any.
    pub takes_part_of_a_card: bool,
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
    /// The share of batches that bring a flurry of short trials with them, and the mean number of those.
    pub flurries: f64,
    pub flurry_size: f64,
}

impl Group {
    /// A trial's run time, against that of its burst.
    pub const TRIAL: f64 = 0.05;

    pub fn jobs_per_batch(&self) -> f64 {
        self.batch + self.flurries * self.flurry_size
    }
}

/// How people deal with the cluster, whatever their work.
#[derive(Clone, Debug)]
pub struct Behaviour {
    pub waits_for_results: bool,
    /// After this long they cancel a job that has not started.
    pub patience: Option<Seconds>,
    /// The share of bursts in which a user takes their own favourite device.
    pub habit: f64,
    /// QOS that raise priority, each with its MaxWall. The shortest first.
    pub boosts: Vec<(String, Seconds)>,
    /// A batch goes in as one array, of which at most this many tasks run at once. Zero for any number.
    pub array_throttle: Option<u32>,
    pub if_too_long: IfTooLong,
    /// A service runs for its stated time on any card.
    pub is_service: bool,
}

/// What becomes of work that needs more than the longest time limit allowed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IfTooLong {
    TimeOut,
    /// It asks for the time that it needs, and so never runs.
    Unable,
    /// A chain of jobs, each of which first takes this long to load the last one's checkpoint.
    Chain(Seconds),
}

#[derive(Clone, Debug)]
pub struct JobSize {
    pub gpus: u32,
    pub weight: f64,
    pub choices: Vec<DeviceChoice>,
}

/// One way to ask for a job's GPUs.
#[derive(Clone, Debug)]
pub struct DeviceChoice {
    pub request: Request,
    /// Their type, if it asks for whole GPUs of one type.
    pub whole_gpus_of: Option<GpuTypeId>,
    pub weight: f64,
    /// The longest time limit with which it can start.
    pub max_time: Seconds,
    /// The run time alone on the fastest and the slowest device that it may get, against the stated one.
    pub slowdown: [f64; 2],
    /// Above 1 if the cluster has fewer GPUs than the work was meant for.
    pub stretch: f64,
}

#[derive(Clone, Debug)]
pub enum Rhythm {
    /// Spells of `work`, in which a user submits again some `think` time after the last job should have ended.
    Spells {
        work: Seconds,
        pause: Seconds,
        think: Seconds,
    },
    /// Short sittings in waking hours, with `jobs` submissions some `think` time apart.
    Sittings {
        per_week: f64,
        jobs: f64,
        think: Seconds,
    },
    /// Everyone opens one job within `arrive_within` of a class's start, and closes it at the end.
    Class {
        meetings: Vec<Range<SimTime>>,
        arrive_within: Seconds,
        attendance: f64,
        homework: Option<Homework>,
    },
    /// Independent arrivals at a steady rate: a control for queueing theory.
    Poisson {
        per_week: f64,
    },
    /// One job after another, day and night, with an exponential `think` time between.
    Loop {
        think: Seconds,
    },
    Fitted(Box<FittedModel>),
}

#[derive(Clone, Debug)]
pub struct Homework {
    pub due: Vec<SimTime>,
    /// The mean for each student and deadline.
    pub sittings: f64,
}

/// How much a group wants over the years, against its stated figures.
#[derive(Clone, Debug)]
pub struct Appetite {
    pub level: f64,
    pub growth_per_year: f64,
    pub terms: Weeks,
    pub out_of_term: f64,
    /// From the start of each year of 52 weeks.
    pub deadlines: Vec<Seconds>,
    /// Work rises steadily to this multiple over `rush_for` before each deadline.
    pub rush: f64,
    pub rush_for: Seconds,
    /// A share of the users, and the share of the work that they bring.
    pub heavy: Option<(f64, f64)>,
}

impl Appetite {
    pub fn at(&self, time: SimTime) -> f64 {
        let left = self.deadlines.iter().map(|deadline| (deadline.0 - time.0).rem_euclid(Weeks::YEAR.0)).min();
        let urgency = left.map_or(0.0, |left| (1.0 - left as f64 / self.rush_for.0 as f64).max(0.0));
        let season = if self.terms.contains(time) { 1.0 } else { self.out_of_term };
        self.level * self.growth_by(time) * season * (1.0 + (self.rush - 1.0) * urgency)
    }

    /// At no time before `end` is it higher.
    pub fn peak(&self, end: SimTime) -> f64 {
        let rush = if self.deadlines.is_empty() { 1.0 } else { self.rush };
        self.level * self.growth_by(end).max(1.0) * self.out_of_term.max(1.0) * rush
    }

    fn growth_by(&self, time: SimTime) -> f64 {
        libm::pow(1.0 + self.growth_per_year, time.0.max(0) as f64 / Seconds::YEAR.0 as f64)
    }

    /// The heavy users come first. The mean over all `count` members is 1.
    pub fn of_member(&self, member: u32, count: u32) -> f64 {
        let Some((users, work)) = self.heavy else { return 1.0 };
        let (all, heavy) = (f64::from(count), (f64::from(count) * users).round().max(1.0));
        match () {
            _ if heavy >= all * work => 1.0,
            _ if f64::from(member) < heavy => all * work / heavy,
            _ => all * (1.0 - work) / (all - heavy),
        }
    }
}

/// Jobs that their user submits only once earlier ones have left the cluster.
#[derive(Clone, Debug)]
pub struct FollowUp {
    pub after: Range<JobId>,
    pub jobs: Range<JobId>,
    pub think: Seconds,
    /// They wait for an hour of the week that is at least this lively. Zero for any.
    pub liveliness: f64,
    /// From then on they have turned to other things.
    pub until: SimTime,
}

pub fn member_name(group: &str, member: u32) -> String {
    format!("{group}-{:02}", member + 1)
}

/// A generated trace starts on this Monday at midnight: 5 January 2026.
pub const GENERATED_EPOCH: SimTime = SimTime(-1_767_571_200);
