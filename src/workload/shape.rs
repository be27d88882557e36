//! The figures by which two workloads are told apart: load, run times, sizes and burstiness.

use std::ops::Range;

use serde::Serialize;
use statrs::statistics::{Data, OrderStatistics, Statistics};

use crate::base::{JobId, Seconds, SimTime};
use crate::model::{GresScope, Job, Trace};

/// Over the jobs that ran, since one that was cancelled in the queue shows no run time.
#[derive(Clone, Debug, Serialize)]
pub struct Shape {
    pub jobs_per_day: f64,
    /// The mean number that would be in use.
    pub gpus_of_load: f64,
    /// At [`Self::QUANTILES`].
    pub run_time_seconds: [f64; 4],
    /// The share of jobs with each of [`Self::SIZES`].
    pub size_mix: [f64; 5],
    /// The standard deviation of the gap between submissions, over its mean. 1 for a Poisson process, as are the next.
    pub gap_cv: f64,
    /// The variance of the number of submissions, over its mean.
    pub hourly_dispersion: f64,
    pub daily_dispersion: f64,
}

/// Each with its GPUs. A share of a card counts as one.
pub(super) fn jobs_that_ran<'a>(trace: &'a Trace, period: &Range<SimTime>) -> Vec<(&'a Job, u32)> {
    let gpus = trace.requests.map(|request| {
        let shares = request.resources.gres.iter().any(|gres| gres.per == GresScope::Node && gres.is_shared());
        request.resources.gpus().clamp(shares.into(), 100_000) as u32
    });
    let jobs = JobId::each(&trace.submitted_within(period)).map(|job| &trace.jobs[job]);
    jobs.filter(|job| job.work.run_time > Seconds::ZERO).map(|job| (job, gpus[job.ask.request])).collect()
}

/// Of the whole bins within the period.
pub(super) fn dispersion(times: impl Iterator<Item = SimTime>, period: &Range<SimTime>, bin: Seconds) -> f64 {
    let mut counts = vec![0.0; ((period.end - period.start).0 / bin.0) as usize];
    for time in times {
        counts.get_mut(((time - period.start).0 / bin.0) as usize).into_iter().for_each(|count| *count += 1.0);
    }
    counts.iter().variance() / counts.iter().mean()
}

impl Shape {
    pub const QUANTILES: [f64; 4] = [0.1, 0.5, 0.9, 0.99];
    /// Each name, with the most GPUs that it stands for.
    pub const SIZES: [(&'static str, u32); 5] =
        [("no GPU", 0), ("1 GPU", 1), ("2-4 GPUs", 4), ("5-8 GPUs", 8), ("over 8 GPUs", u32::MAX)];

    pub fn of(trace: &Trace, period: &Range<SimTime>) -> Self {
        let (jobs, seconds) = (jobs_that_ran(trace, period), (period.end - period.start).0 as f64);
        let run_time = |job: &Job| job.work.run_time.min(job.ask.time_limit.unwrap_or(Seconds::UNLIMITED)).0 as f64;
        let mut run_times = Data::new(jobs.iter().map(|(job, _)| run_time(job)).collect::<Vec<_>>());
        let mut size_mix = [0.0; 5];
        for (_, gpus) in &jobs {
            size_mix[Self::SIZES.partition_point(|(_, most)| most < gpus)] += 1.0 / jobs.len() as f64;
        }
        let times = || jobs.iter().map(|(job, _)| job.submit);
        let gaps = || times().zip(times().skip(1)).map(|(one, next)| (next - one).0 as f64);
        Self {
            jobs_per_day: jobs.len() as f64 / seconds * Seconds::DAY.0 as f64,
            gpus_of_load: jobs.iter().map(|&(job, gpus)| run_time(job) * f64::from(gpus)).sum::<f64>() / seconds,
            run_time_seconds: Self::QUANTILES.map(|share| run_times.quantile(share)),
            size_mix,
            gap_cv: gaps().std_dev() / gaps().mean(),
            hourly_dispersion: dispersion(times(), period, Seconds::HOUR),
            daily_dispersion: dispersion(times(), period, Seconds::DAY),
        }
    }
}
