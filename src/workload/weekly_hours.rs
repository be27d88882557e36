//! How many GPU-hours a week a group's rhythm brings, where no formula tells.

use std::sync::{LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::generate::{expected_jobs, generate};
use crate::base::Seconds;
use crate::model::{Appetite, DeviceChoice, GresRequest, GresScope, Group, Job, JobSize, Request, Resources, Rhythm};

const LENGTH: Seconds = Seconds(52 * Seconds::WEEK.0);
/// Enough for the sum of such skewed run times to be good to a few percent.
const JOBS_DRAWN: f64 = 150_000.0;

/// A study loads each scenario hundreds of times.
static KNOWN: LazyLock<Mutex<FxHashMap<String, f64>>> = LazyLock::new(Mutex::default);

/// For one person at the stated appetite, on the card for which run times are stated. It is found by drawing a year of work.
pub fn gpu_hours_per_week(group: &Group) -> f64 {
    let on_any_cluster = |size: &JobSize| {
        let gres = GresRequest { name: "gpu".into(), kind: None, per: GresScope::Job, count: size.gpus.into() };
        let request =
            Request { resources: Resources { gres: vec![gres], ..Resources::default() }, ..Request::default() };
        let choice = DeviceChoice {
            request,
            whole_gpus_of: None,
            weight: 1.0,
            max_time: Seconds::UNLIMITED,
            slowdown: [1.0; 2],
            stretch: 1.0,
        };
        JobSize { choices: vec![choice], ..size.clone() }
    };
    let appetite = Appetite {
        level: 1.0,
        growth_per_year: 0.0,
        out_of_term: 1.0,
        deadlines: Vec::new(),
        heavy: None,
        ..group.appetite.clone()
    };
    let mut sample = Group { appetite, sizes: group.sizes.iter().map(on_any_cluster).collect(), ..group.clone() };
    sample.behaviour.boosts.clear();
    let mut length = LENGTH;
    let jobs = expected_jobs(&sample, length).max(1e-9);
    match sample.rhythm {
        Rhythm::Fitted(_) => length = length.scaled((JOBS_DRAWN / jobs).clamp(0.1, 1.0)),
        _ => sample.count = (f64::from(sample.count.max(1)) * JOBS_DRAWN / jobs).clamp(1.0, 5000.0) as u32,
    }
    let measure = || {
        let trace = generate(std::slice::from_ref(&sample), length, 0).ok()?.trace;
        let hours = |job: &Job| {
            let run_time = job.work.run_time.min(job.ask.time_limit.unwrap_or(Seconds::UNLIMITED));
            run_time.hours() * trace.requests[job.ask.request].resources.gpus() as f64
        };
        Some(
            trace.jobs.iter().map(hours).sum::<f64>() / f64::from(sample.count.max(1)) * Seconds::WEEK.hours()
                / length.hours(),
        )
    };
    let mut known = KNOWN.lock().unwrap_or_else(PoisonError::into_inner);
    *known.entry(format!("{sample:?}")).or_insert_with(|| measure().unwrap_or(0.0))
}
