//! How long a job will take, drawn from like jobs in the history that ran for longer than it has so far.
//!
//! The likest are its user's own, with the same request and limit. The fewer of those there are, the more often the draw
//! falls to a wider circle. A job that is still running counts as in Kaplan and Meier's estimate (1958): a draw that
//! falls on it is made again among the jobs that ran for longer.

use rustc_hash::FxHashMap;

use super::history::History;
use crate::base::{JobId, RequestId, Seconds, UserId};
use crate::workload::Draws;

/// A circle with this many jobs gets half of the draws that come to it.
const HALF_TRUSTED: f64 = 2.0;
/// Habits change, so only the latest jobs count.
const MOST_OF_A_USER: usize = 40;
const MOST_OF_THE_SITE: usize = 1000;
/// With no like job at all, so many are taken to run to their limits. The others end at any time before.
const SHARE_AT_THE_LIMIT: f64 = 0.3;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Circle {
    Request(UserId, RequestId, Seconds),
    LimitOfUser(UserId, Seconds),
    User(UserId),
    Limit(Seconds),
    Site,
}

#[derive(Clone, Copy)]
struct Sample {
    share_of_limit: f64,
    is_running: bool,
}

/// Each circle's samples are in rising order.
pub struct RunTimes(FxHashMap<Circle, Vec<Sample>>);

/// From the likest. A share of no limit says nothing of a job that has one.
fn circles(user: UserId, request: RequestId, limit: Seconds) -> impl Iterator<Item = Circle> {
    let has_limit = limit < Seconds::UNLIMITED;
    let all = [
        (Circle::Request(user, request, limit), true),
        (Circle::LimitOfUser(user, limit), true),
        (Circle::User(user), has_limit),
        (Circle::Limit(limit), true),
        (Circle::Site, has_limit),
    ];
    all.into_iter().filter_map(|(circle, applies)| applies.then_some(circle))
}

fn share_of(time: Seconds, limit: Seconds) -> f64 {
    (time.0 as f64 / limit.0 as f64).min(1.0)
}

impl RunTimes {
    /// A job that was cancelled in the queue counts as one that took no time.
    pub fn of(history: &History) -> Self {
        let mut samples = FxHashMap::<_, Vec<_>>::default();
        for (job, progress) in history.jobs.entries().rev().filter(|(_, progress)| !progress.is_waiting()) {
            let (ask, limit) = (&history.trace.jobs[job].ask, history.limits[job]);
            let ran = progress.start.map_or(Seconds::ZERO, |start| progress.end.unwrap_or(history.at) - start);
            for circle in circles(ask.user, ask.request, limit) {
                let most =
                    if matches!(circle, Circle::Limit(_) | Circle::Site) { MOST_OF_THE_SITE } else { MOST_OF_A_USER };
                let samples = samples.entry(circle).or_default();
                let sample = Sample { share_of_limit: share_of(ran, limit), is_running: progress.is_running() };
                samples.extend((samples.len() < most).then_some(sample));
            }
        }
        samples.values_mut().for_each(|samples| samples.sort_by(|a, b| a.share_of_limit.total_cmp(&b.share_of_limit)));
        Self(samples)
    }

    /// How many of the user's jobs had ended, up to the most that count.
    pub fn ended_of(&self, user: UserId) -> usize {
        let samples =
            [Circle::User(user), Circle::LimitOfUser(user, Seconds::UNLIMITED)].map(|circle| self.0.get(&circle));
        samples.into_iter().flatten().flatten().filter(|sample| !sample.is_running).count()
    }

    /// The whole run time of an unfinished job. `rank`, from 0 to 1, says how long it is among those that it could be.
    pub fn draw(&self, history: &History, job: JobId, mut rank: f64, draws: &mut Draws) -> Seconds {
        let (ask, limit) = (&history.trace.jobs[job].ask, history.limits[job]);
        let ran = history.jobs[job].start.map(|start| history.at - start);
        let mut passed = ran.map_or(-1.0, |ran| share_of(ran, limit));
        let share = loop {
            let longer = |circle| {
                let samples = &self.0.get(&circle)?[..];
                let longer = &samples[samples.partition_point(|sample| sample.share_of_limit <= passed)..];
                let count = longer.len() as f64;
                draws.chance(count / (count + HALF_TRUSTED)).then(|| longer[(rank * count) as usize])
            };
            match circles(ask.user, ask.request, limit).find_map(longer) {
                Some(Sample { share_of_limit, is_running: true }) => (passed, rank) = (share_of_limit, draws.unit()),
                Some(sample) => break sample.share_of_limit,
                None => break without_history(passed.max(0.0), limit, rank),
            }
        };
        Seconds((share * limit.0 as f64).round() as i64).min(Seconds::YEAR).max(ran.unwrap_or_default() + Seconds::ONE)
    }
}

/// A job with no limit is as likely as not to run as long again, or for an hour.
fn without_history(passed: f64, limit: Seconds, rank: f64) -> f64 {
    match limit {
        Seconds::UNLIMITED => passed + passed.max(share_of(Seconds::HOUR, limit)) * rank / (1.0 - rank),
        _ => passed + (1.0 - passed) * (rank / (1.0 - SHARE_AT_THE_LIMIT)).min(1.0),
    }
}
