//! How good a site's forecasts would have been: one is made at noon of each day, and set beside what then happened.

use std::ops::Range;

use rayon::prelude::*;
use rustc_hash::FxHashMap;
use serde::Serialize;
use statrs::statistics::{Data, Median};

use super::{Forecaster, Start, history};
use crate::base::{Result, Seconds, SimTime};
use crate::io::Dates;
use crate::model::{Recording, Trace};
use crate::scenario::Input;

/// Unless the number of days is given, so many jobs are read over all of them, since each forecast reads the history anew.
const JOBS_IN_ALL: usize = 1_200_000;
const MOST_DAYS: usize = 62;

#[derive(Clone, Serialize)]
pub struct Backtest {
    /// Those on which a job was waiting at noon.
    pub days: usize,
    /// A job that was waiting on several days counts on each.
    pub starts: usize,
    pub share_in_range: f64,
    pub share_before_range: f64,
    pub share_after_range: f64,
    /// Of `p50`. `None` if most of the jobs were forecast never to start.
    pub median_error_seconds: Option<f64>,
    pub median_error_on_limits_seconds: Option<f64>,
}

/// Evenly spread, if there are more than `most`.
fn noons(recording: &Recording, trace: &Trace, dates: Dates, period: &Range<SimTime>, most: usize) -> Vec<SimTime> {
    let days = (period.start.0..period.end.min(recording.ends).0 + Seconds::DAY.0).step_by(Seconds::DAY.0 as usize);
    let noons = days.filter_map(|time| dates.instant(&dates.write(time, "%Y-%m-%dT12:00:00")).ok().map(SimTime));
    let has_queue = |&noon: &SimTime| {
        let mut jobs = trace.jobs.iter().zip(recording.jobs.iter());
        period.contains(&noon) && jobs.any(|(job, recorded)| job.submit <= noon && recorded.start > Some(noon))
    };
    let noons: Vec<_> = noons.filter(has_queue).collect();
    (0..most.min(noons.len())).map(|place| noons[place * noons.len() / most.min(noons.len())]).collect()
}

/// `load` reads the same input as it stood at a moment. `None` if no job was waiting at any noon.
pub fn backtest(
    input: &Input,
    (trace, recording): (&Trace, &Recording),
    period: &Range<SimTime>,
    days: Option<usize>,
    load: impl Fn(SimTime) -> Result<Input> + Sync,
) -> Result<Option<Backtest>> {
    let most = days.unwrap_or((JOBS_IN_ALL / recording.all().count().max(1)).clamp(2, MOST_DAYS));
    let mut starts = FxHashMap::<_, Vec<_>>::default();
    for (job, recorded) in recording.jobs.entries().filter(|_| most > 0) {
        starts.entry(trace.id_of(job)).or_default().extend(recorded.start);
    }
    let of_noon = |&noon: &SimTime| -> Result<Vec<(Start, SimTime)>> {
        let then = load(noon)?;
        let Ok(history) = history(&then, None) else { return Ok(Vec::new()) };
        let forecast = Forecaster::new(&then, &history).of_waiting_jobs();
        let real_start =
            |job| starts.get(&history.trace.id_of(job))?.iter().copied().filter(|&start| start > noon).min();
        Ok(forecast.jobs.iter().filter_map(|job| Some((job.start, real_start(job.job?)?))).collect())
    };
    let noons = noons(recording, trace, input.dates, period, most);
    let pairs = noons.par_iter().with_max_len(1).map(of_noon).collect::<Result<Vec<_>>>()?.concat();
    let or_never = |time: Option<SimTime>| time.unwrap_or(SimTime::NEVER);
    let share = |test: &dyn Fn(Start, SimTime) -> bool| {
        pairs.iter().filter(|&&(start, real)| test(start, real)).count() as f64 / pairs.len() as f64
    };
    let median_error = |figure: fn(Start) -> Option<SimTime>| {
        let errors = pairs.iter().map(|&(start, real)| (or_never(figure(start)) - real).0.abs() as f64);
        Some(Data::new(errors.collect::<Vec<_>>()).median()).filter(|&error| error < Seconds::LONGEST.0 as f64)
    };
    Ok((!pairs.is_empty()).then(|| Backtest {
        days: noons.len(),
        starts: pairs.len(),
        share_in_range: share(&|start, real| (or_never(start.p10)..=or_never(start.p90)).contains(&real)),
        share_before_range: share(&|start, real| real < or_never(start.p10)),
        share_after_range: share(&|start, real| real > or_never(start.p90)),
        median_error_seconds: median_error(|start| start.p50),
        median_error_on_limits_seconds: median_error(|start| start.on_limits),
    }))
}
