//! Draws a trace from groups of users. The shapes follow five public GPU traces; docs/scenarios.md has the figures.

use super::draws::{Draws, Purpose};
use crate::model::{
    Ask, Clock, GENERATED_EPOCH, Group, JobSize, Outcome, RequestId, Rhythm, Seconds, SimTime, Trace, TraceBuilder,
    Work, member_name,
};

/// Submissions on TACC's Lonestar6 relative to their mean, by hour of the day and from Monday to Sunday.
const BY_HOUR: [f64; 24] = [
    0.69, 0.48, 0.46, 0.32, 0.27, 0.31, 0.36, 0.57, 0.90, 1.17, 1.33, 1.79, 1.59, 1.68, 1.74, 1.68, 1.70, 1.16, 1.03,
    1.11, 0.76, 1.12, 0.89, 0.90,
];
const BY_DAY: [f64; 7] = [1.26, 1.32, 1.08, 1.00, 0.84, 0.62, 0.86];
const BUSIEST: f64 = 1.79 * 1.32;

/// The limits that people type, in minutes.
const ROUND_LIMITS: [i64; 11] = [10, 30, 60, 120, 240, 480, 720, 1440, 2880, 4320, 10_080];
/// On Lonestar6, successive log run times of one user correlate at 0.7.
const SHARED_VARIANCE: f64 = 0.7;
const MEDIAN_TIME_TO_FAILURE: f64 = 41.0;

#[derive(Debug)]
pub struct TooManyJobs {
    pub group: String,
}

pub fn generate(groups: &[Group], duration: Seconds, seed: u64) -> Result<Trace, TooManyJobs> {
    let mut builder = TraceBuilder::default();
    for group in groups {
        let sizes: Vec<_> = group.sizes.iter().map(|size| (size, builder.request(&size.request))).collect();
        for member in 0..group.count {
            let name = member_name(&group.name, member);
            let mut user = User {
                group,
                sizes: &sizes,
                end: SimTime::default() + duration,
                arrivals: Draws::new(seed, &name, Purpose::Arrivals),
                size_draws: Draws::new(seed, &name, Purpose::Sizes),
                run_times: Draws::new(seed, &name, Purpose::RunTimes),
                builder: &mut builder,
                submitted: 0,
                name,
            };
            user.live().ok_or_else(|| TooManyJobs { group: group.name.clone() })?;
        }
    }
    Ok(builder.finish(Clock { epoch: GENERATED_EPOCH, start: SimTime::default() }))
}

fn activity(time: SimTime) -> f64 {
    let hour = time.0.div_euclid(3600).rem_euclid(7 * 24) as usize;
    BY_HOUR[hour % 24] * BY_DAY[hour / 24]
}

/// Jobs of one burst have the same size and limit, and similar run times.
struct Burst {
    request: RequestId,
    typical_run_time: f64,
    time_limit: Seconds,
}

struct User<'a> {
    name: String,
    group: &'a Group,
    sizes: &'a [(&'a JobSize, RequestId)],
    end: SimTime,
    arrivals: Draws,
    size_draws: Draws,
    run_times: Draws,
    builder: &'a mut TraceBuilder,
    submitted: u32,
}

impl User<'_> {
    /// `None` if the trace is full.
    fn live(&mut self) -> Option<()> {
        match self.group.rhythm {
            Rhythm::Spells { work, pause, think } => self.work_in_spells(work, pause, think),
            Rhythm::Sittings { per_week, jobs, think } => self.work_in_sittings(per_week, jobs, think),
            Rhythm::Class { ref meetings, arrive_within, attendance } => meetings.iter().try_for_each(|meeting| {
                let late = Seconds((self.arrivals.unit() * self.arrivals.unit() * arrive_within.0 as f64) as i64);
                let (present, burst) = (self.arrivals.chance(attendance), self.burst()?);
                let left = (meeting.end - (meeting.start + late)).max(Seconds::MINUTE);
                let limit = self.group.time_limit.unwrap_or(left.round_up_to_minutes());
                let work = Work::fixed(left, Outcome::Completed);
                if present { self.submit(meeting.start + late, burst.request, limit, work) } else { Some(()) }
            }),
            Rhythm::Poisson { per_week } => {
                let mut time = 0.0;
                loop {
                    time += self.arrivals.exponential(Seconds::WEEK.0 as f64 / per_week);
                    if time >= self.end.0 as f64 {
                        return Some(());
                    }
                    let burst = self.burst()?;
                    self.submit_batch(SimTime(time as i64), &burst)?;
                }
            }
        }
    }

    fn work_in_spells(&mut self, work: Seconds, pause: Seconds, think: Seconds) -> Option<()> {
        // Starting some cycles early leaves users out of step with each other from the first day.
        let mut time = SimTime::default() - (work + pause) * 3;
        while time < self.end {
            let rested = time + self.arrivals.span_around(pause);
            time = self.when_awake(rested);
            let spell_end = time + self.arrivals.span_around(work);
            let burst = self.burst()?;
            loop {
                let longest = self.submit_batch(time, &burst)?;
                let back = time + longest + self.arrivals.span_around(think) + Seconds::ONE;
                time = self.when_awake(back);
                if time >= spell_end.min(self.end) {
                    break;
                }
            }
        }
        Some(())
    }

    /// Sittings begin as a Poisson process thinned by the daily and weekly cycle.
    fn work_in_sittings(&mut self, per_week: f64, jobs: f64, think: Seconds) -> Option<()> {
        let mut clock = 0.0;
        loop {
            clock += self.arrivals.exponential(Seconds::WEEK.0 as f64 / (per_week * BUSIEST));
            if clock >= self.end.0 as f64 {
                return Some(());
            }
            let mut time = SimTime(clock as i64);
            if self.arrivals.chance(activity(time) / BUSIEST) {
                let burst = self.burst()?;
                for _ in 0..self.arrivals.geometric(jobs) {
                    time = time + self.submit_batch(time, &burst)? + self.arrivals.span_around(think);
                }
            }
        }
    }

    /// Someone who is due back at a quiet hour mostly waits for a busier one.
    fn when_awake(&mut self, mut time: SimTime) -> SimTime {
        while !self.arrivals.chance(activity(time).powi(2)) {
            time = time + self.arrivals.span_around(Seconds::HOUR * 2);
        }
        time
    }

    fn burst(&mut self) -> Option<Burst> {
        let &(size, request) = self.size_draws.weighted(self.sizes, |(size, _)| size.weight)?;
        let shared_spread = self.group.run_time_spread.unwrap_or(0.0) * SHARED_VARIANCE.sqrt();
        let typical_run_time = self.run_times.log_normal(self.group.median_run_time.0 as f64, shared_spread);
        let generous = typical_run_time * (2.0 + 6.0 * self.run_times.unit());
        let round =
            ROUND_LIMITS.iter().map(|&minutes| Seconds::MINUTE * minutes).find(|limit| limit.0 as f64 >= generous);
        let guess = round.filter(|_| self.group.run_time_spread.is_some()).unwrap_or(Seconds::UNLIMITED);
        Some(Burst { request, typical_run_time, time_limit: self.group.time_limit.unwrap_or(guess).min(size.max_time) })
    }

    /// Tells how long the longest job of the batch runs.
    fn submit_batch(&mut self, time: SimTime, burst: &Burst) -> Option<Seconds> {
        let mut longest = Seconds::ZERO;
        for _ in 0..self.size_draws.geometric(self.group.batch) {
            let seconds = match self.group.run_time_spread {
                Some(spread) => {
                    self.run_times.log_normal(burst.typical_run_time, spread * (1.0 - SHARED_VARIANCE).sqrt())
                }
                None => self.run_times.exponential(burst.typical_run_time / std::f64::consts::LN_2),
            };
            let (fate, until_failure) = (self.run_times.unit(), self.run_times.log_normal(MEDIAN_TIME_TO_FAILURE, 1.0));
            let (seconds, exit) = match self.group {
                group if fate < group.early_failures => (until_failure.min(seconds), Outcome::Failed),
                group if 1.0 - fate <= group.left_running && burst.time_limit < Seconds::UNLIMITED => {
                    ((burst.time_limit + Seconds::HOUR).0 as f64, Outcome::Completed)
                }
                _ => (seconds, Outcome::Completed),
            };
            let run_time = Seconds(seconds.round() as i64).clamp(Seconds::ONE, Seconds::YEAR);
            self.submit(time, burst.request, burst.time_limit, Work::fixed(run_time, exit))?;
            longest = longest.max(run_time.min(burst.time_limit));
        }
        Some(longest)
    }

    fn submit(&mut self, time: SimTime, request: RequestId, limit: Seconds, work: Work) -> Option<()> {
        if (SimTime::default()..self.end).contains(&time) {
            self.submitted += 1;
            let (user, account) = (self.builder.user(&self.name), Some(self.builder.account(&self.group.account)));
            let ask = Ask { user, account, request, time_limit: Some(limit), conditions: None };
            let work = Work { class: self.group.class.as_ref().map(|name| self.builder.class(name)), ..work };
            self.builder.push("", &format!("{}.{}", self.name, self.submitted), time, ask, work)?;
        }
        Some(())
    }
}
