//! Caps that a user evidently had: a level that they never passed, and at which their jobs waited beside free nodes.

use std::ops::Range;

use serde::Serialize;

use super::{AT_ONCE, Pool, REAL_WAIT, Ran, levels, overlap, stretches};
use crate::model::{IdVec, PartitionId, Seconds, SimTime};

/// Fewer starts on the heels of the user's own jobs could be chance.
const LEAST_FOLLOWERS: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Measure {
    Gpus,
    Jobs,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cap {
    pub user: String,
    pub measure: Measure,
    pub most: u64,
    /// For how long the user was at it with more jobs waiting.
    pub seconds_at_cap: i64,
}

/// One user's jobs, in order of start.
pub(super) struct User<'a> {
    jobs: &'a [Ran],
    pools: &'a IdVec<PartitionId, Pool>,
    ends: Vec<SimTime>,
}

impl<'a> User<'a> {
    pub fn new(jobs: &'a [Ran], pools: &'a IdVec<PartitionId, Pool>) -> Self {
        let mut ends: Vec<_> = jobs.iter().map(|job| job.end).collect();
        ends.sort_unstable();
        Self { jobs, pools, ends }
    }

    /// Jobs that waited, and then started as soon as another of the user's ended, though there had been room before.
    pub fn followers(&self) -> impl Iterator<Item = &Ran> {
        self.jobs.iter().filter(|job| {
            let last_end = self.ends[..self.ends.partition_point(|&end| end <= job.start)].last();
            job.start - job.eligible >= REAL_WAIT
                && last_end.is_some_and(|&end| job.start - end <= AT_ONCE)
                && self.pools[job.partition].had_room(job)
        })
    }

    fn amount(&self, measure: Measure, job: &Ran) -> u64 {
        match measure {
            Measure::Jobs => 1,
            Measure::Gpus if self.pools[job.partition].has_devices => job.size,
            Measure::Gpus => 0,
        }
    }

    /// The most that the user ever held, and the stretches in which the smallest job that ever waited had no room under that.
    fn peak(&self, measure: Measure) -> (u64, Vec<Range<SimTime>>) {
        let held = levels(self.jobs.iter().map(|job| (job.start..job.end, self.amount(measure, job))));
        let peak = held.iter().map(|&(_, level)| level).max().unwrap_or(0);
        let least = self.followers().map(|job| self.amount(measure, job)).min().unwrap_or(1).max(1);
        (peak, stretches(&held, |level| level > 0 && level + least > peak))
    }

    /// One that accounts for most of the time in which the user had jobs waiting, and that no stated limit explains.
    pub fn cap(&self, name: &str) -> Option<Cap> {
        let waiting = stretches(&levels(self.jobs.iter().map(|job| (job.eligible..job.start, 1))), |level| level > 0);
        let time_waiting = overlap(&waiting, &(SimTime::LONG_AGO..SimTime::NEVER));
        let candidate =
            |measure| {
                let (most, at_peak) = self.peak(measure);
                let just_before = |job: &Ran| job.start - AT_ONCE - Seconds::ONE..job.start - AT_ONCE;
                let (limited, others): (Vec<&Ran>, Vec<_>) = self
                    .followers()
                    .filter(|job| overlap(&at_peak, &just_before(job)) > Seconds::ZERO)
                    .partition(|job| job.is_limited);
                let seconds_at_cap = at_peak.iter().map(|span| overlap(&waiting, span).0).sum::<i64>();
                (others.len() >= LEAST_FOLLOWERS.max(limited.len()) && 2 * seconds_at_cap > time_waiting.0)
                    .then(|| Cap { user: name.into(), measure, most, seconds_at_cap })
            };
        [Measure::Jobs, Measure::Gpus].into_iter().filter_map(candidate).max_by_key(|cap| cap.seconds_at_cap)
    }

    /// The waits of one-node jobs that no limit or cap can explain, since the user held less than at other times.
    pub fn unhindered_waits(&self) -> Vec<Ran> {
        let at_peaks = [Measure::Jobs, Measure::Gpus].map(|measure| self.peak(measure).1);
        let is_capped = self.followers().count() >= LEAST_FOLLOWERS && self.cap("").is_some();
        let is_free = |job: &&Ran| {
            !is_capped || at_peaks.iter().all(|at_peak| overlap(at_peak, &(job.eligible..job.start)) == Seconds::ZERO)
        };
        let waits =
            self.jobs.iter().filter(|job| job.nodes == 1 && !job.is_limited && job.start - job.eligible >= REAL_WAIT);
        waits.filter(is_free).copied().collect()
    }
}
