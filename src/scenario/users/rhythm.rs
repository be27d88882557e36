//! When a group's people submit: within the week, and over terms, deadlines and years.

use super::fitted;
use crate::base::{ParseError, Result, Seconds, SimTime};
use crate::formats::timetable;
use crate::model::{Appetite, Group, Homework, Rhythm, Timetable, Weeks};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, positive_span, real, share, span, word};
use crate::workload;

/// A group's own, or for all groups under `[calendar]`.
const CALENDAR_KEYS: [&str; 6] = ["terms", "out_of_term", "deadlines", "deadline_rush", "rush_for", "growth_per_year"];
const HIGHEST_APPETITE: f64 = 1000.0;

pub(super) fn calendar(top: &Setting) -> Result<&[Setting]> {
    let Some(calendar) = top.get("calendar") else { return Ok(&[]) };
    let mut fields = Fields::of(calendar)?;
    fields.ignore(&CALENDAR_KEYS);
    fields.finish().map(|()| calendar.entries())
}

pub fn demand(fields: &mut Fields) -> Result<f64> {
    Ok(fields.parse("demand", |text| real(text, 0.001..=100.0))?.unwrap_or(1.0))
}

pub(super) fn appetite(fields: &mut Fields, level: f64, duration: Seconds) -> Result<Appetite> {
    let (start, multiple) = (SimTime::default(), |least| move |text: &str| real(text, least..=100.0));
    let heavy_users = fields.parse("heavy_users", share)?.filter(|&users| users > 0.0);
    let heavy_share = fields.parse("heavy_share", share)?.unwrap_or(0.75);
    let within_a_year = |item: &str| match span(item)? {
        time if time > Weeks::YEAR => {
            Err(ParseError::not_a("within a year", item, "give at most \"52w\"; it repeats every year"))
        }
        time => Ok(time),
    };
    let appetite = Appetite {
        level: level * demand(fields)?,
        growth_per_year: fields.parse("growth_per_year", |text| real(text, -0.9..=3.0))?.unwrap_or(0.0),
        terms: fields.parse("terms", |text| timetable::weeks(text, start))?.unwrap_or(Weeks::all_from(start)),
        out_of_term: fields.parse("out_of_term", multiple(0.0))?.unwrap_or(0.7),
        deadlines: fields
            .parse("deadlines", |text| values::list(text).map(within_a_year).collect())?
            .unwrap_or_default(),
        rush: fields.parse("deadline_rush", multiple(1.0))?.unwrap_or(2.5),
        rush_for: fields.parse("rush_for", positive_span)?.unwrap_or(Seconds::WEEK * 3),
        heavy: heavy_users.map(|users| (users, heavy_share)),
    };
    if appetite.peak(start + duration) > HIGHEST_APPETITE {
        let cause = format!("its work would grow to over {HIGHEST_APPETITE} times what is stated");
        return Err(fields.table.problem(cause, "lower growth_per_year, demand or the duration"));
    }
    Ok(appetite)
}

pub(super) fn rhythm(fields: &mut Fields, group: &Group, duration: Seconds) -> Result<Rhythm> {
    #[derive(Clone, Copy)]
    enum Kind {
        Spells,
        Sittings,
        Class,
        Poisson,
        Loop,
        Fitted,
    }
    let kinds = [
        ("spells", Kind::Spells),
        ("sittings", Kind::Sittings),
        ("class", Kind::Class),
        ("poisson", Kind::Poisson),
        ("loop", Kind::Loop),
        ("fitted", Kind::Fitted),
    ];
    let rate = |text: &str| real(text, 1e-6..=1e7);
    // A weekly demand, if given, fixes the rate from the mean size of what each arrival brings.
    let per_week = |fields: &mut Fields, key, batches: f64| -> Result<f64> {
        let given = fields.require(key, "2", rate)?;
        let hours = fields.parse("gpu_hours_per_week", rate)?;
        Ok(hours.map_or(given, |hours| (hours / (batches * mean_gpu_hours_per_batch(group))).clamp(1e-6, 1e7)))
    };
    Ok(match fields.require("rhythm", "\"spells\"", |text| word(text, &kinds))? {
        Kind::Spells => Rhythm::Spells {
            work: fields.require("work", "\"2d\"", positive_span)?,
            pause: fields.require("pause", "\"1w\"", span)?,
            think: fields.parse("think", span)?.unwrap_or_default(),
        },
        Kind::Sittings => {
            let jobs = fields.parse("jobs_per_sitting", |text| real(text, 1.0..=1000.0))?.unwrap_or(1.0);
            Rhythm::Sittings {
                per_week: per_week(fields, "sittings_per_week", jobs)?,
                jobs,
                think: fields.parse("think", span)?.unwrap_or_default(),
            }
        }
        Kind::Class => {
            let in_term = |hours| {
                let timetable = Timetable { hours, weeks: group.appetite.terms };
                let mondays = (0..=duration.0 / Seconds::WEEK.0).map(|week| SimTime::default() + Seconds::WEEK * week);
                mondays.flat_map(|monday| timetable.in_week_of(monday).collect::<Vec<_>>()).collect::<Vec<_>>()
            };
            let sittings = fields.parse("homework_sittings", |text| real(text, 0.0..=100.0))?.unwrap_or(2.0);
            let due = fields.parse("homework_due", timetable::weekly_moments)?.map(in_term);
            Rhythm::Class {
                meetings: in_term(fields.require("meets", "\"Tue 10:00-12:00\"", timetable::weekly_hours)?),
                homework: due.map(|due| Homework { due: due.into_iter().map(|time| time.start).collect(), sittings }),
                arrive_within: fields.parse("arrive_within", span)?.unwrap_or_default(),
                attendance: fields.parse("attendance", |text| real(text, 0.0..=1.0))?.unwrap_or(1.0),
            }
        }
        Kind::Poisson => Rhythm::Poisson { per_week: per_week(fields, "jobs_per_week", 1.0)? },
        Kind::Loop => Rhythm::Loop { think: fields.require("think", "\"1h\"", span)? },
        Kind::Fitted => Rhythm::Fitted(Box::new(fitted::read(fields)?)),
    })
}

/// Sittings and Poisson arrivals get their rate from `gpu_hours_per_week` as they are read. This does it for the others.
pub(super) fn meet_weekly_hours(fields: &mut Fields, group: &mut Group) -> Result<()> {
    let Some(wanted) = fields.parse("gpu_hours_per_week", |text| real(text, 1e-6..=1e7))? else { return Ok(()) };
    let per_batch = mean_gpu_hours_per_batch(group).max(1e-9);
    match &mut group.rhythm {
        // Their rate was worked out from the hours, which is exact unless jobs are left running.
        Rhythm::Sittings { .. } | Rhythm::Poisson { .. } if group.left_running == 0.0 => {}
        // What a class leaves of the hours is homework.
        Rhythm::Class { meetings, attendance, homework, .. } => {
            let week = |time: SimTime| time.0 / Seconds::WEEK.0;
            let weeks: Vec<_> = meetings.chunk_by(|a, b| week(a.start) == week(b.start)).collect();
            let in_class: f64 = weeks
                .iter()
                .take(1)
                .flat_map(|meetings| *meetings)
                .map(|meeting| (meeting.end - meeting.start).hours())
                .sum();
            *attendance = attendance.min(wanted / in_class.max(1e-9));
            let due = homework
                .take()
                .map_or_else(|| weeks.iter().map(|meetings| meetings[0].start).collect(), |homework| homework.due);
            let sittings = (wanted - in_class * *attendance) / per_batch * weeks.len() as f64 / due.len().max(1) as f64;
            *homework = (sittings > 1e-9).then(|| Homework { due, sittings: sittings.min(1e4) });
        }
        Rhythm::Loop { think } => {
            let run_time = group.median_run_time.hours() * mean_over_median(group.run_time_spread);
            let lines = (wanted * run_time / (per_batch * Seconds::WEEK.hours())).ceil();
            let hours_between = lines * per_batch * Seconds::WEEK.hours() / wanted - run_time;
            (*think, group.appetite.level) =
                (Seconds::HOUR.scaled(hours_between.min(1e5)), group.appetite.level * lines);
        }
        Rhythm::Spells { .. } | Rhythm::Fitted(_) | Rhythm::Sittings { .. } | Rhythm::Poisson { .. } => {
            group.appetite.level *= wanted / workload::gpu_hours_per_week(group).max(1e-3)
        }
    }
    if group.appetite.level > HIGHEST_APPETITE {
        let cause = format!("gpu_hours_per_week is over {HIGHEST_APPETITE} times what its preset brings");
        return Err(fields.table.problem(cause, "give the hours of one person"));
    }
    Ok(())
}

fn mean_over_median(spread: Option<f64>) -> f64 {
    spread.map_or(1.0 / std::f64::consts::LN_2, |spread| libm::exp(spread * spread / 2.0))
}

/// Before time limits cut any job short.
fn mean_gpu_hours_per_batch(group: &Group) -> f64 {
    let weights: f64 = group.sizes.iter().map(|size| size.weight).sum();
    let gpus = group.sizes.iter().map(|size| f64::from(size.gpus) * size.weight).sum::<f64>() / weights;
    let whole_jobs = group.batch * (1.0 - group.early_failures) + group.flurries * group.flurry_size * Group::TRIAL;
    gpus * whole_jobs * group.median_run_time.hours() * mean_over_median(group.run_time_spread)
}
