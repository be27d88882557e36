//! Draws a group's jobs from a model that was fitted to a trace.
//!
//! Batches arrive at a rate that changes each hour. Weeks, batch sizes, job sizes and run times are
//! dealt like cards, not drawn afresh: a few of them hold most of the load, and every run should have its share.

use super::draws::{Draws, Purpose, weighted};
use super::outbox::{Allowance, Outbox, Sender};
use crate::base::{Seconds, SimTime, most_jobs};
use crate::model::{FittedModel, Group, Outcome, Work, member_name};

/// Slurm lets a job overrun its limit by some seconds, and a trace has that in its run times.
const OVERRUN: f64 = 60.0;

pub(super) struct Arrival {
    pub time: SimTime,
    user: usize,
    /// Standard normal, and like those of the user's job before. Their ranks give the size and the run time.
    tendencies: [f64; 2],
}

pub fn jobs_per_week(model: &FittedModel) -> f64 {
    let (jobs, batches) = model
        .batch_sizes
        .iter()
        .fold((0.0, 0.0), |(jobs, all), &(size, often)| (jobs + f64::from(size) * often, all + often));
    model.batches_by_day.iter().sum::<f64>() / (model.batches_by_day.len() / 7) as f64 * jobs / batches
}

/// Straight between the seconds at [`FittedModel::QUANTILES`].
pub fn run_time_at(seconds: &[f64], share: f64) -> f64 {
    let shares = &FittedModel::QUANTILES;
    let above = shares.partition_point(|&known| known < share).clamp(1, shares.len() - 1);
    let along = (share - shares[above - 1]) / (shares[above] - shares[above - 1]);
    seconds[above - 1] + (seconds[above] - seconds[above - 1]) * along
}

/// A day has its stated number of batches, and chance only spreads them over its hours.
fn batch_times(
    model: &FittedModel,
    appetite: impl Fn(SimTime) -> f64,
    end: SimTime,
    draws: &mut Draws,
) -> Option<Vec<f64>> {
    let (mut weeks, mut times): (Vec<_>, _) = ((0..model.batches_by_day.len() / 7).collect(), Vec::new());
    for today in 0..(end.0 as usize).div_ceil(Seconds::DAY.0 as usize) {
        if today % (7 * weeks.len()) == 0 {
            draws.shuffle(&mut weeks);
        }
        let (day, mut day_draws) = (weeks[today / 7 % weeks.len()] * 7 + today % 7, draws.branch(today as u64));
        let hours: [_; 24] = std::array::from_fn(|hour| {
            let covers =
                |&(first, hours): &(u32, f64)| (0.0..hours).contains(&((day * 24 + hour) as f64 - f64::from(first)));
            let liveliness = day_draws.log_normal(model.by_hour[hour], model.hour_spread);
            (hour, if model.silences.iter().any(covers) { 1e-9 } else { liveliness })
        });
        let midnight = SimTime::default() + Seconds::DAY * today as i64;
        let batches = (model.batches_by_day[day] * appetite(midnight + Seconds::HOUR * 12) + day_draws.unit()) as usize;
        (batches < most_jobs() - times.len()).then_some(())?;
        for _ in 0..batches {
            let (&(hour, _), within) = weighted(&hours, |(_, weight)| *weight, day_draws.unit())?;
            times.push(midnight.0 as f64 + 3600.0 * (hour as f64 + within));
        }
    }
    times.sort_by(f64::total_cmp);
    Some(times)
}

pub(super) fn arrivals(
    model: &FittedModel,
    (name, people): (&str, usize),
    appetite: impl Fn(SimTime) -> f64,
    end: SimTime,
    seed: u64,
) -> Option<Vec<Arrival>> {
    let times = batch_times(model, appetite, end, &mut Draws::new(seed, name, Purpose::Arrivals))?;
    let mut draws = Draws::new(seed, name, Purpose::Sizes);
    let mut places: Vec<_> = (0..times.len()).collect();
    draws.shuffle(&mut places);
    // With another head count than the trace had, its users are repeated or passed over evenly.
    let known = model.user_shares.len();
    let running_total =
        |total: &mut f64, user| Some(*total + model.user_shares[user * known / people]).inspect(|sum| *total = *sum);
    let totals: Vec<_> = (0..people).scan(0.0, running_total).collect();
    let mut tendencies: Vec<_> = (0..people).map(|_| [draws.normal(), draws.normal()]).collect();
    let (kept, fresh) = (model.likeness, (1.0 - model.likeness * model.likeness).sqrt());
    let (mut all, offset) = (Vec::new(), draws.unit());
    for (&(mut time), place) in times.iter().zip(places).filter(|_| people > 0) {
        let (&(size, _), _) =
            weighted(&model.batch_sizes, |batch_size| batch_size.1, (place as f64 + offset) / times.len() as f64)?;
        let draw = draws.unit() * totals[people - 1];
        let user = totals.partition_point(|&total| total <= draw).min(people - 1);
        for _ in 0..size {
            tendencies[user] = tendencies[user].map(|last| last * kept + draws.normal() * fresh);
            all.extend((time < end.0 as f64).then(|| Arrival {
                time: SimTime(time as i64),
                user,
                tendencies: tendencies[user],
            }));
            time += draws.exponential(model.batch_gap);
        }
        (all.len() < most_jobs()).then_some(())?;
    }
    Some(all)
}

pub fn draw(group: &Group, model: &FittedModel, end: SimTime, seed: u64, outbox: &mut Outbox) -> Option<()> {
    let offers = outbox.offers(group);
    let mut arrivals = arrivals(model, (&group.name, group.count as usize), |time| group.appetite.at(time), end, seed)?;
    let mut draws = Draws::new(seed, &group.name, Purpose::RunTimes);
    arrivals.sort_by(|a, b| a.tendencies[0].total_cmp(&b.tendencies[0]));
    let (all_weights, count) = (group.sizes.iter().map(|size| size.weight).sum::<f64>(), arrivals.len() as f64);
    let (mut jobs, mut weights, offset) = (Vec::new(), 0.0, draws.unit());
    for (size, offers) in &offers {
        weights += size.weight;
        let dealt = ((weights / all_weights * count + offset) as usize).min(arrivals.len());
        let of_batch = &mut arrivals[jobs.len()..dealt];
        of_batch.sort_by(|a, b| a.tendencies[1].total_cmp(&b.tendencies[1]));
        let (_, seconds) = model.run_times.iter().min_by_key(|(gpus, _)| gpus.abs_diff(size.gpus))?;
        for (rank, arrival) in of_batch.iter().enumerate() {
            let run_time = run_time_at(seconds, (rank as f64 + draws.unit()) / of_batch.len() as f64);
            jobs.push((arrival.time, arrival.user, offers, run_time));
        }
    }
    jobs.sort_by_key(|&(time, user, ..)| (time, user));
    let sender = |member| (Sender { group, name: member_name(&group.name, member), submitted: 0 }, draws.unit());
    let mut senders: Vec<_> = (0..group.count).map(sender).collect();
    for (time, user, offers, run_time) in jobs {
        let (sender, favourite) = &mut senders[user];
        let [habit, fresh, caution, fate] = [(); 4].map(|()| draws.unit());
        let draw = if habit < group.behaviour.habit { *favourite } else { fresh };
        let (offer, _) = weighted(offers, |offer| offer.choice.weight, draw)?;
        let too_short =
            model.time_limits.partition_point(|&(minutes, _)| f64::from(minutes) * 60.0 + OVERRUN < run_time);
        let recorded = weighted(&model.time_limits[too_short..], |weighted_limit| weighted_limit.1, caution);
        let limit = group.time_limit.or(recorded.map(|(&(minutes, _), _)| Seconds::MINUTE * minutes.into()));
        let allowance = limit.map_or(Allowance::AtLeast(run_time * (2.0 + 6.0 * caution)), Allowance::Exactly);
        let exit = if fate < group.early_failures { Outcome::Failed } else { Outcome::Completed };
        outbox.send(sender, time, (offer, allowance), &[Work::fixed(Seconds(run_time.round() as i64), exit)])?;
    }
    Some(())
}
