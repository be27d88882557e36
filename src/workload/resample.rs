//! A site's own history at another load or length, from whole users (Zakay and Feitelson, 2014).
//!
//! A user's history moves by whole weeks, which keeps its cycles and the order of its jobs, and wraps round at the end.

use rustc_hash::FxHashMap;

use super::draws::{Draws, Purpose};
use super::outbox::WorkError;
use crate::base::{IdVec, JobId, Seconds, UserId, most_jobs};
use crate::model::{Resampling, Trace, copy_name};

struct Double {
    user: UserId,
    number: u32,
    /// The share of its days that it keeps.
    part: f64,
}

/// Everyone once for each whole unit of load, and then users at random until the rest is made up.
fn copies(trace: &Trace, jobs: &IdVec<UserId, Vec<JobId>>, load: f64, seed: u64) -> Vec<Double> {
    let sizes = trace.requests.map(|request| request.resources.gpus() as f64);
    let has_gpus = sizes.iter().any(|&gpus| gpus > 0.0);
    let weight = |&job: &JobId| {
        let job = &trace.jobs[job];
        let tasks = || f64::from(trace.requests[job.ask.request].resources.tasks.unwrap_or(1));
        1.0 + job.work.run_time.0 as f64 * if has_gpus { sizes[job.ask.request] } else { tasks() }
    };
    let work = jobs.map(|of_user| of_user.iter().map(weight).sum::<f64>());
    let mut users: Vec<_> = jobs.ids().filter(|&user| work[user] > 0.0).collect();
    let whole = (0..load as u32).flat_map(|number| users.iter().map(move |&user| Double { user, number, part: 1.0 }));
    let mut copies: Vec<_> = whole.collect();
    Draws::new(seed, "", Purpose::Resampling).shuffle(&mut users);
    let mut left = load.fract() * work.iter().sum::<f64>();
    for user in users {
        copies.extend((left > 0.0).then(|| Double { user, number: load as u32, part: left / work[user] }));
        left -= work[user];
    }
    copies
}

pub fn resample(trace: &Trace, how: &Resampling, duration: Seconds, seed: u64) -> Result<Trace, WorkError> {
    let (origin, recorded) = (how.source.start, how.source.end - how.source.start + Seconds::ONE);
    let mut jobs = trace.users.map(|_| Vec::new());
    JobId::each(&trace.submitted_within(&how.source)).for_each(|job| jobs[trace.jobs[job].ask.user].push(job));
    // A history that is not whole weeks is rounded up with its own last days of the same weekday, or to whole days.
    let step = if recorded >= Seconds::WEEK { Seconds::WEEK } else { Seconds::DAY };
    let cycle = (origin + recorded).ceil(origin, step) - origin;
    let (mut placed, mut names) = (Vec::new(), trace.users.clone());
    for Double { user, number, part } in copies(trace, &jobs, how.load, seed) {
        let name = copy_name(&trace.users[user], number);
        let mut draws = Draws::new(seed, &name, Purpose::Resampling);
        let steps = (draws.unit() * (cycle.0 / step.0) as f64) as i64;
        let shift = if how.shifts || number > 0 { step * steps } else { Seconds::ZERO };
        let id = if number == 0 { user } else { names.push(name) };
        let mut days = FxHashMap::default();
        for &job in &jobs[user] {
            let offset = trace.jobs[job].submit - origin;
            let again =
                Some(offset + step).filter(|&again| step == Seconds::WEEK && (recorded..cycle).contains(&again));
            for offset in [Some(offset), again].into_iter().flatten() {
                let first = (offset + shift).0 % cycle.0;
                for time in (first..(duration - how.shake).0.max(duration.0.min(recorded.0))).step_by(cycle.0 as usize)
                {
                    let day = time / Seconds::DAY.0;
                    let &mut (is_kept, shaken) = days.entry(day).or_insert_with(|| {
                        let mut day_draws = draws.branch(day as u64);
                        (day_draws.chance(part), how.shake.scaled(day_draws.unit()))
                    });
                    placed.extend(is_kept.then_some((origin + Seconds(time) + shaken, id, day, job)));
                }
            }
            if placed.len() > most_jobs() {
                return Err(WorkError::TooManyJobs { group: None });
            }
        }
    }
    // The user and the day keep the tasks of an array together.
    placed.sort_unstable();
    let mut drawn = trace.rearranged(placed.iter().map(|&(time, .., job)| (job, time)));
    for (job, &(_, user, ..)) in drawn.jobs.iter_mut().zip(&placed) {
        job.ask.user = user;
    }
    drawn.users = names;
    drawn.clock.start = drawn.clock.start.min(origin);
    Ok(drawn)
}
