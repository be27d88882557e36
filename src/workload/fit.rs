//! Fits a model to a trace. The model holds counts and quantiles, and no name.

use std::collections::BTreeMap;
use std::ops::Range;

use rayon::prelude::*;
use statrs::statistics::{Data, OrderStatistics, Statistics};

use super::fitted::{arrivals, run_time_at};
use super::shape::{dispersion, jobs_that_ran};
use crate::base::{Id, Seconds, SimTime};
use crate::model::{FittedModel, Job, Outcome, Trace};

/// One user's jobs with no longer gap between them are a batch.
const WITHIN_BATCH: Seconds = Seconds(10);
const MOST_TIME_LIMITS: usize = 24;
/// A silence is at least this many mean gaps long.
const SILENT_GAPS: f64 = 20.0;
const MOST_SILENCES: usize = 60;
/// A day at either end with under this share of the mean day's jobs lies outside the export.
const THIN_DAY: f64 = 0.15;
/// At most this share of the jobs is left out at each end.
const MOST_STRAGGLERS: f64 = 0.02;

pub struct Fit {
    pub model: FittedModel,
    /// Each number of GPUs, with the jobs that asked for it.
    pub sizes: Vec<(u32, f64)>,
    pub failures: f64,
    /// Of the jobs with one GPU, those that asked for part of a card.
    pub slice_share: f64,
}

/// From the first submission to the last, less the stragglers: an export has a few jobs from long before it begins.
pub fn busy_period(trace: &Trace) -> Option<Range<SimTime>> {
    let times: Vec<_> = trace.jobs.iter().map(|job| job.submit).collect();
    let (all, first, last) = (times.len() as f64, *times.first()?, *times.last()?);
    let is_thin = |jobs: usize, span: Seconds| {
        span >= Seconds::DAY && (jobs as f64 / span.0 as f64) < THIN_DAY * all / (last - first).0 as f64
    };
    // The cut that gains most time for the jobs that it costs.
    let gain = |jobs: usize, span: Seconds| span.0 as f64 * THIN_DAY * all - jobs as f64 * (last - first).0 as f64;
    let best_cut = |span_of: &dyn Fn(usize) -> Seconds| {
        let cuts = (0..=(all * MOST_STRAGGLERS) as usize).filter(|&jobs| is_thin(jobs, span_of(jobs)));
        cuts.max_by(|&a, &b| gain(a, span_of(a)).total_cmp(&gain(b, span_of(b)))).map_or(Seconds::ZERO, span_of)
    };
    Some(first + best_cut(&|jobs| times[jobs] - first)..last - best_cut(&|jobs| last - times[times.len() - 1 - jobs]))
}

fn tally(values: impl Iterator<Item = u32>) -> Vec<(u32, f64)> {
    let mut counts = BTreeMap::new();
    values.for_each(|value| *counts.entry(value).or_insert(0.0) += 1.0);
    counts.into_iter().collect()
}

struct Batch {
    start: SimTime,
    last: SimTime,
    user: usize,
    jobs: u32,
}

fn batches(jobs: &[(&Job, u32)], users: usize) -> Vec<Batch> {
    let (mut batches, mut open) = (Vec::<Batch>::new(), vec![None::<usize>; users]);
    for (job, _) in jobs {
        let user = job.ask.user.index();
        match open[user].filter(|&batch| job.submit - batches[batch].last <= WITHIN_BATCH) {
            Some(batch) => (batches[batch].last, batches[batch].jobs) = (job.submit, batches[batch].jobs + 1),
            None => {
                open[user] = Some(batches.len());
                batches.push(Batch { start: job.submit, last: job.submit, user, jobs: 1 });
            }
        }
    }
    batches
}

/// Days that the trace covers only in part, or that round it up to whole weeks, are made up from the same weekday.
fn batches_by_day(batches: &[Batch], period: &Range<SimTime>, monday: SimTime) -> Vec<f64> {
    let day_of = |time: SimTime| ((time - monday).0 / Seconds::DAY.0) as usize;
    let mut days = vec![0.0; (day_of(period.end) + 1).next_multiple_of(7)];
    batches.iter().for_each(|batch| days[day_of(batch.start)] += 1.0);
    let known = day_of(period.start + Seconds::DAY - Seconds::ONE)..day_of(period.end);
    for day in (0..days.len()).filter(|day| !known.contains(day)) {
        let nearest = known.clone().min_by_key(|other| (other % 7 != day % 7, other.abs_diff(day)));
        days[day] = nearest.map_or(1.0, |nearest| days[nearest]);
    }
    let per_day = batches.len() as f64 / (period.end - period.start).0 as f64 * Seconds::DAY.0 as f64;
    let mean = days.iter().mean();
    days.iter().map(|count| if mean > 0.0 { count * per_day / mean } else { per_day }).collect()
}

/// Their upper half is then scaled, so that the curve has the mean of the run times themselves.
fn quantiles(run_times: Vec<f64>) -> Vec<f64> {
    const STEPS: usize = 20_000;
    let (mean, mut data) = (run_times.iter().mean(), Data::new(run_times));
    let seconds = FittedModel::QUANTILES.map(|share| data.quantile(share));
    let mean_of = |curve: &[f64]| (0..STEPS).map(|step| run_time_at(curve, (step as f64 + 0.5) / STEPS as f64)).mean();
    let above = seconds.map(|value| (value - data.median()).max(0.0));
    let change = Some((mean - mean_of(&seconds)) / mean_of(&above)).filter(|change| change.is_finite()).unwrap_or(0.0);
    seconds.iter().zip(above).map(|(value, above)| value + above * change.max(-1.0)).collect()
}

/// The correlation of the logarithms of one user's successive run times.
fn likeness(jobs: &[(&Job, u32)], users: usize) -> f64 {
    let (mut last, mut pairs) = (vec![None; users], (Vec::new(), Vec::new()));
    for (job, _) in jobs {
        let log_run_time = libm::log(job.work.run_time.0 as f64);
        pairs.extend(last[job.ask.user.index()].replace(log_run_time).map(|before| (before, log_run_time)));
    }
    let correlation = pairs.0.iter().covariance(pairs.1.iter()) / (pairs.0.iter().std_dev() * pairs.1.iter().std_dev());
    if correlation.is_finite() { correlation.clamp(0.0, 0.99) } else { 0.0 }
}

/// The longest gaps that chance would not explain, in whole hours.
fn silences(jobs: &[(&Job, u32)], monday: SimTime) -> Vec<(u32, f64)> {
    let hour_of = |place: usize| (jobs[place].0.submit - monday).hours();
    let usual = (hour_of(jobs.len() - 1) - hour_of(0)) / jobs.len() as f64;
    let gaps = (1..jobs.len())
        .map(|next| (hour_of(next - 1) as u32 + 1, hour_of(next).floor() - hour_of(next - 1).floor() - 1.0));
    let mut silences: Vec<_> = gaps.filter(|&(_, hours)| hours >= (usual * SILENT_GAPS).max(1.0)).collect();
    silences.sort_by(|a, b| b.1.total_cmp(&a.1));
    silences.truncate(MOST_SILENCES);
    silences.sort_by_key(|&(first, _)| first);
    silences
}

/// Sets the spread of hourly rates by bisection, so that drawn traces have this hourly dispersion.
fn match_dispersion(model: &mut FittedModel, wanted: f64) {
    let period = SimTime::default()..SimTime::default() + Seconds::DAY * model.batches_by_day.len() as i64;
    let mut step = 1.5;
    for _ in 0..6 {
        let trial = FittedModel { hour_spread: model.hour_spread + step, ..model.clone() };
        let drawn = (0..4).into_par_iter().filter_map(|seed| arrivals(&trial, ("", 1), |_| 1.0, period.end, seed));
        let seen: Vec<_> =
            drawn.map(|all| dispersion(all.iter().map(|arrival| arrival.time), &period, Seconds::HOUR)).collect();
        model.hour_spread += if seen.mean() <= wanted { step } else { 0.0 };
        step /= 2.0;
    }
}

impl Fit {
    /// `None` if no job ran in the period.
    pub fn of(trace: &Trace, period: &Range<SimTime>) -> Option<Self> {
        let jobs = Some(jobs_that_ran(trace, period)).filter(|jobs| !jobs.is_empty())?;
        let (batches, all) = (batches(&jobs, trace.users.len()), jobs.len() as f64);
        let monday = trace.clock.monday_of(period.start);
        let (mut by_hour, mut user_shares) = (vec![0.0; 24], vec![0.0_f64; trace.users.len()]);
        for batch in &batches {
            by_hour[((batch.start - monday).0 / 3600 % 24) as usize] += 24.0 / batches.len() as f64;
            user_shares[batch.user] += 1.0;
        }
        user_shares.retain(|&share| share > 0.0);
        user_shares.sort_by(|a, b| b.total_cmp(a));
        let batches_by_day = batches_by_day(&batches, period, monday);

        let limits = jobs.iter().filter_map(|(job, _)| job.ask.time_limit.filter(|&limit| limit <= Seconds::YEAR));
        let mut time_limits = tally(limits.map(|limit| (limit.round_up_to_minutes().0 / 60).max(1) as u32));
        let longest = time_limits.pop();
        time_limits.sort_by(|a, b| b.1.total_cmp(&a.1));
        time_limits.truncate(MOST_TIME_LIMITS - 1);
        time_limits.sort_by_key(|&(minutes, _)| minutes);
        time_limits.extend(longest);
        let mut run_times = BTreeMap::<u32, Vec<f64>>::new();
        jobs.iter().for_each(|(job, gpus)| run_times.entry(*gpus).or_default().push(job.work.run_time.0 as f64));
        let is_part = |job: &Job| trace.requests[job.ask.request].resources.gres.iter().any(|gres| gres.is_shared());
        let parts = jobs.iter().filter(|(job, _)| is_part(job)).count() as f64;
        let in_batches = batches.iter().map(|batch| (batch.last - batch.start).0 as f64).sum::<f64>();
        let mut fit = Self {
            sizes: tally(jobs.iter().map(|&(_, gpus)| gpus)),
            failures: jobs.iter().filter(|(job, _)| job.work.exit == Outcome::Failed).count() as f64 / all,
            slice_share: run_times.get(&1).map_or(0.0, |singles| (parts / singles.len() as f64).min(1.0)),
            model: FittedModel {
                hour_spread: 0.0,
                silences: silences(&jobs, monday),
                batches_by_day,
                by_hour,
                batch_sizes: tally(batches.iter().map(|batch| batch.jobs)),
                batch_gap: in_batches / (all - batches.len() as f64).max(1.0),
                user_shares,
                likeness: likeness(&jobs, trace.users.len()),
                run_times: run_times.into_iter().map(|(gpus, seconds)| (gpus, quantiles(seconds))).collect(),
                time_limits,
            },
        };
        match_dispersion(&mut fit.model, dispersion(jobs.iter().map(|(job, _)| job.submit), period, Seconds::HOUR));
        Some(fit)
    }
}
