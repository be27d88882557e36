//! Draws a trace from groups of users. The shapes follow five public GPU traces; docs/workloads.md has the figures.
//!
//! Nothing about the cluster decides how many draws a user makes, so all policies and purchases meet the same work.

use super::cycle::{BUSIEST, activity, when_lively};
use super::draws::{Draws, Purpose, weighted};
use super::fitted;
use super::outbox::{Allowance, Offer, Outbox, Plan, Sender, Sent, WorkError};
use crate::base::{Id, JobId, Seconds, SimTime};
use crate::model::{FollowUp, Group, Homework, JobSize, Outcome, Rhythm, Work, member_name};

/// On Lonestar6, successive log run times of one user correlate at 0.7.
const SHARED_VARIANCE: f64 = 0.7;
const MEDIAN_TIME_TO_FAILURE: f64 = 41.0;
/// Tasks are numbered from 0, and Slurm's default MaxArraySize is 1001.
const LARGEST_ARRAY: u32 = 1000;
/// Homework is done this long before its deadline, on average.
const HOMEWORK_LEAD: Seconds = Seconds::DAY;

pub fn generate(groups: &[Group], duration: Seconds, seed: u64) -> Result<Plan, WorkError> {
    let (mut outbox, end) = (Outbox::default(), SimTime::default() + duration);
    for group in groups {
        let drawn = match &group.rhythm {
            Rhythm::Fitted(model) => fitted::draw(group, model, end, seed, &mut outbox),
            _ => draw_members(group, end, seed, &mut outbox),
        };
        drawn.ok_or_else(|| WorkError::TooManyJobs { group: Some(group.name.clone()) })?;
    }
    Ok(outbox.finish())
}

/// Roughly, and as if the group's appetite were always at its peak.
pub fn expected_jobs(group: &Group, duration: Seconds) -> f64 {
    let (week, people) = (Seconds::WEEK.0 as f64, f64::from(group.count));
    let run_time = group.median_run_time.min(group.time_limit.unwrap_or(Seconds::UNLIMITED));
    let turn = |think: Seconds| (think + run_time).0 as f64;
    let per_week = match &group.rhythm {
        Rhythm::Spells { work, pause, think } => {
            week / ((*work + *pause).0 as f64 + turn(*think)) * (1.0 + work.0 as f64 / turn(*think))
        }
        Rhythm::Sittings { per_week, jobs, .. } => per_week * jobs,
        Rhythm::Class { meetings, homework, .. } => {
            let sittings = homework
                .as_ref()
                .map_or(0.0, |homework| homework.due.len() as f64 * homework.sittings * group.jobs_per_batch());
            return people * (meetings.len() as f64 + sittings);
        }
        Rhythm::Poisson { per_week } => *per_week,
        Rhythm::Loop { think } => week / turn(*think),
        Rhythm::Fitted(model) => fitted::jobs_per_week(model) / people.max(1.0),
    };
    people * per_week * group.jobs_per_batch() * duration.0 as f64 / week
        * group.appetite.peak(SimTime::default() + duration).ceil()
}

/// A user who wants 2.3 times the stated work has three lines of it, and pursues 30% of the third's bursts.
fn draw_members(group: &Group, end: SimTime, seed: u64, outbox: &mut Outbox) -> Option<()> {
    let offers = outbox.offers(group);
    for member in 0..group.count {
        let mut sender = Sender { group, name: member_name(&group.name, member), submitted: 0 };
        let weight = group.appetite.of_member(member, group.count);
        let favourite = Draws::new(seed, &sender.name, Purpose::Habits).unit();
        let is_class = matches!(group.rhythm, Rhythm::Class { .. });
        for line in 0..if is_class { 1 } else { (weight * group.appetite.peak(end) - 1e-9).ceil() as u32 } {
            let key = if line == 0 { sender.name.clone() } else { format!("{}\n{line}", sender.name) };
            let draws = |purpose| Draws::new(seed, &key, purpose);
            let mut user = User {
                group,
                offers: &offers,
                end,
                streams: [Purpose::Arrivals, Purpose::Sizes, Purpose::RunTimes, Purpose::Flurries].map(draws).into(),
                appetite: draws(Purpose::Appetite),
                habits: draws(Purpose::Habits).branch(0),
                weight,
                line,
                favourite,
                bursts: 0,
                batch: Vec::new(),
                sender: &mut sender,
                outbox,
            };
            user.live(draws(Purpose::Homework))?;
        }
    }
    Some(())
}

struct Streams {
    arrivals: Draws,
    sizes: Draws,
    run_times: Draws,
    flurries: Draws,
}

impl From<[Draws; 4]> for Streams {
    fn from([arrivals, sizes, run_times, flurries]: [Draws; 4]) -> Self {
        Self { arrivals, sizes, run_times, flurries }
    }
}

/// Jobs of one burst have the same size and limit, and similar run times.
struct Burst<'a> {
    offer: &'a Offer<'a>,
    typical_run_time: f64,
    allowance: Allowance,
    /// One that is not is drawn all the same, so that the later ones stay as they are.
    is_pursued: bool,
}

/// How long a burst goes on.
#[derive(Clone, Copy)]
struct Stint {
    turns: u32,
    until: SimTime,
    think: Seconds,
    sleeps: bool,
}

struct User<'a, 'b> {
    group: &'a Group,
    offers: &'a [(&'a JobSize, Vec<Offer<'a>>)],
    end: SimTime,
    streams: Streams,
    appetite: Draws,
    habits: Draws,
    weight: f64,
    line: u32,
    /// The draw that picks their usual device.
    favourite: f64,
    bursts: u64,
    batch: Vec<Work>,
    sender: &'b mut Sender<'a>,
    outbox: &'b mut Outbox,
}

impl<'a> User<'a, '_> {
    /// `None` if the trace is full.
    fn live(&mut self, homework_draws: Draws) -> Option<()> {
        match self.group.rhythm {
            Rhythm::Spells { work, pause, think } => self.work_in_spells(work, pause, think),
            Rhythm::Sittings { per_week, jobs, think } => self.work_in_sittings(per_week, jobs, think),
            Rhythm::Class { ref meetings, arrive_within, attendance, ref homework } => {
                meetings.iter().try_for_each(|meeting| self.attend(meeting, arrive_within, attendance))?;
                homework.iter().try_for_each(|homework| self.do_homework(homework, homework_draws.branch(0)))
            }
            Rhythm::Poisson { per_week } => {
                let mut time = 0.0;
                loop {
                    time += self.streams.arrivals.exponential(Seconds::WEEK.0 as f64 / per_week);
                    if time >= self.end.0 as f64 {
                        return Some(());
                    }
                    let burst = self.burst(SimTime(time as i64))?;
                    self.submit_batch(SimTime(time as i64), &burst)?;
                }
            }
            Rhythm::Loop { think } => {
                let start = SimTime::default() + self.streams.arrivals.span_around(think);
                let burst = self.burst(start)?;
                self.work(start, &burst, Stint { turns: u32::MAX, until: self.end, think, sleeps: false }).map(drop)
            }
            Rhythm::Fitted(_) => Some(()),
        }
    }

    fn attend(&mut self, meeting: &std::ops::Range<SimTime>, arrive_within: Seconds, attendance: f64) -> Option<()> {
        let arrivals = &mut self.streams.arrivals;
        let time = meeting.start + Seconds((arrivals.unit() * arrivals.unit() * arrive_within.0 as f64) as i64);
        let (present, burst) = (arrivals.chance(attendance), self.burst(time)?);
        let left = (meeting.end - time).max(Seconds::MINUTE);
        let allowance = Allowance::Exactly(self.group.time_limit.unwrap_or(left.round_up_to_minutes()));
        if present && time < self.end {
            self.outbox.send(self.sender, time, (burst.offer, allowance), &[Work::fixed(left, Outcome::Completed)])?;
        }
        Some(())
    }

    fn do_homework(&mut self, homework: &Homework, mut draws: Draws) -> Option<()> {
        for &due in &homework.due {
            for _ in 1..draws.geometric(homework.sittings + 1.0) {
                let time = when_lively(due - draws.span_around(HOMEWORK_LEAD), draws.unit().sqrt()).min(due);
                let burst = Burst { is_pursued: true, ..self.burst(time)? };
                self.submit_batch(time, &burst)?;
            }
        }
        Some(())
    }

    fn work_in_spells(&mut self, work: Seconds, pause: Seconds, think: Seconds) -> Option<()> {
        // Starting some cycles early leaves users out of step with each other from the first day.
        let mut time = SimTime::default() - (work + pause) * 3;
        while time < self.end {
            let rested = time + self.streams.arrivals.span_around(pause);
            let start = self.when_awake(rested);
            let until = start + self.streams.arrivals.span_around(work);
            let burst = self.burst(start)?;
            time = self.work(start, &burst, Stint { turns: u32::MAX, until, think, sleeps: true })?;
        }
        Some(())
    }

    /// Sittings begin as a Poisson process thinned by the daily and weekly cycle.
    fn work_in_sittings(&mut self, per_week: f64, jobs: f64, think: Seconds) -> Option<()> {
        let mut clock = 0.0;
        loop {
            clock += self.streams.arrivals.exponential(Seconds::WEEK.0 as f64 / (per_week * BUSIEST));
            if clock >= self.end.0 as f64 {
                return Some(());
            }
            let time = SimTime(clock as i64);
            if self.streams.arrivals.chance(activity(time) / BUSIEST) {
                let (burst, turns) = (self.burst(time)?, self.streams.arrivals.geometric(jobs));
                self.work(time, &burst, Stint { turns, until: SimTime::NEVER, think, sleeps: false })?;
            }
        }
    }

    /// Tells when the user is next free.
    fn work(&mut self, start: SimTime, burst: &Burst, stint: Stint) -> Option<SimTime> {
        if !self.group.behaviour.waits_for_results {
            return self.work_by_the_clock(start, burst, stint);
        }
        // How many turns fit depends on the card, so such a burst draws from streams of its own.
        let Streams { arrivals, sizes, run_times, flurries } = &self.streams;
        let of_user = [arrivals, sizes, run_times, flurries].map(|stream| stream.branch(self.bursts)).into();
        let outer = std::mem::replace(&mut self.streams, of_user);
        self.work_by_results(start, burst, stint)?;
        self.streams = outer;
        Some(stint.until.max(start + Seconds(burst.typical_run_time as i64).clamp(Seconds::ONE, Seconds::YEAR)))
    }

    fn work_by_the_clock(&mut self, mut time: SimTime, burst: &Burst, stint: Stint) -> Option<SimTime> {
        for _ in 0..stint.turns {
            time = time + self.submit_batch(time, burst)?.0 + self.streams.arrivals.span_around(stint.think);
            if stint.sleeps {
                time = self.when_awake(time + Seconds::ONE);
            }
            if time >= stint.until.min(self.end) && stint.until < SimTime::NEVER {
                break;
            }
        }
        Some(time)
    }

    /// Plans as many turns as would fit if no job waited.
    fn work_by_results(&mut self, mut time: SimTime, burst: &Burst, stint: Stint) -> Option<()> {
        let (until, [fastest, _]) = (stint.until.min(self.end), burst.offer.time_factors(self.group));
        let mut last: Option<(Sent, FollowUp)> = None;
        for _ in 0..stint.turns {
            let (longest, sent) = self.submit_batch(time, burst)?;
            if let Some(((after, terms), jobs)) = last.take().zip(sent) {
                self.outbox.follow(after, jobs, terms);
            }
            let think = self.streams.arrivals.span_around(stint.think).max(Seconds::ONE);
            let liveliness = if stint.sleeps { self.streams.arrivals.unit().sqrt() } else { 0.0 };
            time = when_lively(time + longest.scaled(fastest) + think, liveliness);
            let unknown = JobId::at(0)..JobId::at(0);
            last =
                sent.map(|sent| (sent, FollowUp { after: unknown.clone(), jobs: unknown, think, liveliness, until }));
            if time >= until {
                break;
            }
        }
        Some(())
    }

    /// Someone who is due back at a quiet hour mostly waits for a busier one.
    fn when_awake(&mut self, mut time: SimTime) -> SimTime {
        while !self.streams.arrivals.chance(activity(time).powi(2)) {
            time = time + self.streams.arrivals.span_around(Seconds::HOUR * 2);
        }
        time
    }

    fn burst(&mut self, time: SimTime) -> Option<Burst<'a>> {
        let (group, run_times) = (self.group, &mut self.streams.run_times);
        let ((_, offers), fresh) = weighted(self.offers, |(size, _)| size.weight, self.streams.sizes.unit())?;
        let draw = if self.habits.chance(group.behaviour.habit) { self.favourite } else { fresh };
        let shared_spread = group.run_time_spread.unwrap_or(0.0) * SHARED_VARIANCE.sqrt();
        let typical_run_time = run_times.log_normal(group.median_run_time.0 as f64, shared_spread);
        let generous = Allowance::AtLeast(typical_run_time * (2.0 + 6.0 * run_times.unit()));
        let guess = if group.run_time_spread.is_some() { generous } else { Allowance::Exactly(Seconds::UNLIMITED) };
        self.bursts += 1;
        Some(Burst {
            offer: weighted(offers, |offer| offer.choice.weight, draw)?.0,
            typical_run_time,
            allowance: group.time_limit.map_or(guess, Allowance::Exactly),
            is_pursued: self.appetite.chance(self.weight * group.appetite.at(time) - f64::from(self.line)),
        })
    }

    /// Tells how long the longest job of the batch would run on the card for which run times are stated.
    fn submit_batch(&mut self, time: SimTime, burst: &Burst) -> Option<(Seconds, Option<Sent>)> {
        let (group, draws, limit) = (self.group, &mut self.streams.run_times, burst.allowance.limit(1.0));
        let most = if group.behaviour.array_throttle.is_some() { LARGEST_ARRAY } else { u32::MAX };
        let span = |seconds: f64| Seconds(seconds.round() as i64).clamp(Seconds::ONE, Seconds::YEAR);
        self.batch.clear();
        for _ in 0..self.streams.sizes.geometric(group.batch).min(most) {
            let seconds = match group.run_time_spread {
                Some(spread) => draws.log_normal(burst.typical_run_time, spread * (1.0 - SHARED_VARIANCE).sqrt()),
                None => draws.exponential(burst.typical_run_time / std::f64::consts::LN_2),
            };
            let (fate, until_failure) = (draws.unit(), draws.log_normal(MEDIAN_TIME_TO_FAILURE, 1.0));
            self.batch.push(match () {
                _ if fate < group.early_failures => Work::fixed(span(until_failure.min(seconds)), Outcome::Failed),
                _ if 1.0 - fate <= group.left_running && limit < Seconds::UNLIMITED => {
                    Work::fixed(limit, Outcome::Completed).left_idle_after(span(seconds))
                }
                _ => Work::fixed(span(seconds), Outcome::Completed),
            });
        }
        let longest = self.batch.iter().map(|work| work.run_time.min(limit)).max()?;
        let draws = &mut self.streams.flurries;
        if group.flurries > 0.0 && draws.chance(group.flurries) {
            for _ in 0..draws.geometric(group.flurry_size).min(most - self.batch.len() as u32) {
                self.batch.push(Work::fixed(
                    span(draws.log_normal(burst.typical_run_time * Group::TRIAL, 0.5)),
                    Outcome::Completed,
                ));
            }
        }
        if !burst.is_pursued || !(SimTime::default()..self.end).contains(&time) {
            return Some((longest, None));
        }
        let sent = self.outbox.send(self.sender, time, (burst.offer, burst.allowance), &self.batch)?;
        Some((longest, Some(sent)))
    }
}
