//! Plays the futures of a forecast, and gives each job's range of starts in them.

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use statrs::statistics::{Data, OrderStatistics};

use super::forecaster::{Basis, Forecaster, HORIZON, Start, first_starts};
use super::overdue::Overdue;
use crate::base::{Id, JobId, Seconds, SimTime, UserId};
use crate::engine::{self, Options};
use crate::model::{Ledger, Site};
use crate::workload::future::{Arrivals, Chances, NewJob, RunTimes};
use crate::workload::{Draws, Purpose};

const LEAST_FUTURES: usize = 10;
const MOST_FUTURES: usize = 100;
/// A large site gets fewer futures, so that all together start about this many jobs.
const MOST_STARTS: usize = 200_000;
const LONGEST_ARRIVALS: Seconds = Seconds(14 * 86_400);
/// Where the usual wait is long, the schedulers' timers are lengthened to this share of it, up to five minutes.
const TIMER_SHARE: f64 = 0.005;
const LONGEST_TIMER: Seconds = Seconds(300);
/// A user's jobs tend to be long or short together. This share of them take the same rank among their like jobs.
const SHARE_ALIKE: f64 = 0.9;
/// The chance that a rule which the files do not show holds the jobs of one user who is overdue.
const CHANCE_OF_A_HOLD: f64 = 0.8;
/// Where the queue's priorities were not read, a user's may be off by about this share of the fair-share weight.
const PRIORITY_ERROR: f64 = 0.15;
/// A record without Eligible hides holds and dependencies, so a wait may be longer or shorter by about this factor.
const FACTOR_WITHOUT_ELIGIBLE: f64 = 1.9;
const LEAST_JOBS_OF_A_USER: usize = 3;

pub(super) struct Futures<'a> {
    forecaster: &'a Forecaster<'a>,
    site: Site,
    new_job: Option<&'a NewJob>,
    asked: &'a [JobId],
    /// Those of them that can start at all.
    awaited: Vec<JobId>,
    run_times: RunTimes,
    arrivals: Arrivals,
    arrivals_for: Seconds,
    overdue: Option<Overdue>,
}

struct Future<'a> {
    futures: &'a Futures<'a>,
    draws: Draws,
    users: FxHashMap<UserId, UserDraws>,
    holds_overdue_users: bool,
}

/// What is drawn once for all of a user's jobs. A rank is from 0 to 1.
#[derive(Clone, Copy)]
struct UserDraws {
    run_time_rank: f64,
    hold_rank: f64,
    /// In standard deviations.
    priority_error: f64,
}

/// What has lasted for `age` is as likely as not to last as long again (Gott, 1993).
fn time_left(age: Seconds, rank: f64) -> Seconds {
    age.scaled(rank / (1.0 - rank)).min(Seconds::WEEK * 4)
}

/// `edge` is the wait at one end of a range. Its own distance from `middle` and `factor` add up as independent errors.
fn widened(edge: f64, middle: f64, factor: f64) -> f64 {
    if edge <= 0.0 || middle <= 0.0 {
        return edge;
    }
    middle * libm::exp(libm::hypot(libm::log(edge / middle), libm::log(factor)).copysign(factor - 1.0))
}

impl Future<'_> {
    fn of_user(&mut self, job: JobId) -> UserDraws {
        let (user, draws) = (self.futures.forecaster.history.trace.jobs[job].ask.user, &mut self.draws);
        let draw =
            || UserDraws { run_time_rank: draws.unit(), hold_rank: draws.unit(), priority_error: draws.normal() };
        *self.users.entry(user).or_insert_with(draw)
    }
}

impl Chances for Future<'_> {
    fn run_time(&mut self, job: JobId) -> Option<Seconds> {
        let rank = if self.draws.chance(SHARE_ALIKE) { self.of_user(job).run_time_rank } else { self.draws.unit() };
        Some(self.futures.run_times.draw(self.futures.forecaster.history, job, rank, &mut self.draws))
    }

    fn release(&mut self, job: JobId) -> Option<SimTime> {
        let (forecaster, overdue) = (self.futures.forecaster, self.futures.overdue.as_ref());
        let (history, known) = (forecaster.history, &forecaster.history.trace.jobs[job]);
        let is_held = self.holds_overdue_users
            && overdue.is_some_and(|overdue| overdue.users.contains(&known.ask.user))
            && forecaster.has_waited_long(job);
        (is_held || history.is_deferred(job))
            .then(|| history.at + time_left(history.at - known.submit, self.of_user(job).hold_rank))
    }

    fn nice(&mut self, job: JobId) -> i32 {
        let Forecaster { history, site, .. } = self.futures.forecaster;
        let has_priorities = history.trace.recording.is_none() || !history.queue.is_empty();
        let usual_error = if has_priorities { 0.0 } else { PRIORITY_ERROR * site.policy.priority.weights.fair_share };
        (self.of_user(job).priority_error * usual_error) as i32
    }
}

impl<'a> Futures<'a> {
    /// `on_limits` has the starts of the `asked` jobs, and `now` is a run of the present moment.
    pub fn new(
        forecaster: &'a Forecaster<'a>,
        new_job: Option<&'a NewJob>,
        asked: &'a [JobId],
        on_limits: &[Option<SimTime>],
        now: &Ledger,
    ) -> Self {
        let (history, arrivals) = (forecaster.history, Arrivals::of(forecaster.history));
        let is_deferred =
            |place: &JobId| forecaster.present.jobs.get(place.index()).is_some_and(|&job| history.is_deferred(job));
        // A job may wait for ever on limits only because another has none.
        let lacks_room = |&place: &JobId| now.jobs[place].reason == Some(crate::model::Reason::Resources);
        let can_start =
            |(place, start): &(&JobId, &Option<SimTime>)| start.is_some() || is_deferred(place) || lacks_room(place);
        let awaited = asked.iter().zip(on_limits).filter(can_start).map(|(&place, _)| place).collect();

        let mut waits: Vec<_> = on_limits.iter().flatten().map(|&start| start - history.at).collect();
        waits.sort_unstable();
        let timer =
            waits.get(waits.len() / 2).map_or(Seconds::ZERO, |wait| wait.scaled(TIMER_SHARE)).min(LONGEST_TIMER);
        let mut site = forecaster.site.clone();
        for interval in site.policy.backfill.interval.iter_mut().chain(&mut site.policy.main.interval) {
            *interval = timer.max(*interval);
        }
        let affordable = Seconds::DAY.scaled((MOST_STARTS / LEAST_FUTURES) as f64 / arrivals.jobs_a_day().max(1.0));
        let (arrivals_for, run_times) = (affordable.min(LONGEST_ARRIVALS), RunTimes::of(history));
        Self {
            forecaster,
            site,
            new_job,
            asked,
            awaited,
            run_times,
            arrivals,
            arrivals_for,
            overdue: forecaster.overdue(now),
        }
    }

    /// The starts of the asked jobs, and how many jobs started in all.
    fn play_one(&self, number: usize) -> (Vec<Option<SimTime>>, usize) {
        let (forecaster, at) = (self.forecaster, self.forecaster.history.at);
        let mut draws = Draws::new(forecaster.seed, "", Purpose::Forecast).branch(number as u64);
        let arrivals = self.arrivals.draw(forecaster.history, self.arrivals_for, &mut draws);
        // One user's jobs are likelier to be held than several users' are.
        let holds_overdue_users =
            self.overdue.as_ref().is_some_and(|overdue| draws.chance(CHANCE_OF_A_HOLD / overdue.users.len() as f64));
        let with_outage = self.overdue.as_ref().filter(|_| !holds_overdue_users).map(|overdue| {
            forecaster.with_nodes_out(
                self.site.clone(),
                &overdue.nodes,
                at + time_left(overdue.waited, draws.unit()) + Seconds::ONE,
            )
        });
        let mut future = Future { futures: self, draws, users: FxHashMap::default(), holds_overdue_users };
        let trace = forecaster.present.trace(&mut future, self.new_job, &arrivals);
        let options =
            Options { stop_at: Some(at + HORIZON), awaited: &self.awaited, run: number as u32, ..Options::default() };
        let ledger = engine::simulate(with_outage.as_ref().unwrap_or(&self.site), &trace, options);
        (first_starts(&ledger, self.asked), ledger.attempts.len())
    }

    /// With `count`, exactly so many futures are played.
    pub fn play(self, count: Option<usize>) -> (Vec<Start>, Basis) {
        let play = |numbers: std::ops::Range<usize>| {
            numbers.into_par_iter().with_max_len(1).map(|number| self.play_one(number)).collect::<Vec<_>>()
        };
        let mut futures = if self.awaited.is_empty() { Vec::new() } else { play(0..LEAST_FUTURES) };
        if let started @ 1.. = futures.iter().map(|(_, started)| started).sum::<usize>() {
            futures
                .extend(play(LEAST_FUTURES..count.unwrap_or(MOST_STARTS * LEAST_FUTURES / started).min(MOST_FUTURES)));
        }
        let history = self.forecaster.history;
        let hides_holds = history.trace.recording.as_ref().is_some_and(|recording| !recording.has_eligible);
        let start_of = |place: usize| {
            let waits =
                futures.iter().map(|(starts, _)| (starts[place].unwrap_or(SimTime::NEVER) - history.at).0 as f64);
            let mut waits = Data::new(waits.collect::<Vec<_>>());
            let [mut low, middle, mut high] = [0.1, 0.5, 0.9].map(|share| waits.quantile(share));
            if hides_holds && middle <= HORIZON.0 as f64 {
                low = widened(low, middle, 1.0 / FACTOR_WITHOUT_ELIGIBLE);
                high = widened(high, middle, FACTOR_WITHOUT_ELIGIBLE);
            }
            let [p10, p50, p90] = [low, middle, high]
                .map(|wait| (wait <= HORIZON.0 as f64).then(|| history.at + Seconds(wait.round() as i64)));
            Start { p10, p50, p90, on_limits: None }
        };
        let is_unknown =
            |&&job: &&JobId| self.run_times.ended_of(history.trace.jobs[job].ask.user) < LEAST_JOBS_OF_A_USER;
        let basis = Basis {
            futures: futures.len(),
            arrivals_for: self.arrivals_for,
            jobs_ended: history.jobs.iter().filter(|job| job.start.and(job.end).is_some()).count(),
            of_unknown_users: self.forecaster.present.jobs.iter().filter(is_unknown).count(),
            overdue: self.overdue.as_ref().map_or(0, |overdue| overdue.count),
        };
        ((0..self.asked.len()).map(start_of).collect(), basis)
    }
}
