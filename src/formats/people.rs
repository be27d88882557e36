//! A scenario's `[users]` table: groups of people, each a preset with any of its figures overridden.

use std::ops::Range;

use chrono::{NaiveTime, Timelike, Weekday};

use super::settings::{Fields, Setting, Value};
use super::site::{self, Member};
use super::values::{self, count, real, span, word};
use super::{Fault, Loaded, Origin, Parsed, classes, group_requests, toml_settings};
use crate::model::{Access, Group, Reservation, Rhythm, Seconds, SimTime, Site, member_name};

const MOST_USERS: u32 = 100_000;

fn head_count(fields: &mut Fields) -> Loaded<(u32, String)> {
    Ok((
        fields.require("count", "10", |text| count(text, 0..=MOST_USERS))?,
        fields.text("account")?.unwrap_or(fields.table.key.clone()),
    ))
}

pub fn members(section: &[Setting]) -> Loaded<Vec<Member>> {
    let mut members = Vec::new();
    for group in section {
        let (people, account) = head_count(&mut Fields::of(group)?)?;
        members.extend((0..people).map(|member| Member {
            user: member_name(&group.key, member),
            account: Some(account.clone()),
            is_certain: true,
        }));
        if members.len() > MOST_USERS as usize {
            return Err(group.problem(format!("the scenario has more than {MOST_USERS} users"), "lower the counts"));
        }
    }
    Ok(members)
}

/// A course that reserves nodes adds its reservations to the site.
pub fn groups(top: &Setting, site: &mut Site, duration: Seconds) -> Loaded<Vec<Group>> {
    let presets = toml_settings::parse(include_str!("presets.toml"), &Origin::named("the built-in presets"))?;
    let group = |own: &Setting| {
        let unknown =
            |name: &str| Fault::unknown("preset", name, presets.entries().iter().map(|preset| preset.key.as_str()));
        let preset = Fields::of(own)?.require("preset", "\"fine-tuning\"", |name| {
            presets.get(&name.replace('_', "-")).ok_or_else(|| unknown(name))
        })?;
        let inherited = preset.entries().iter().filter(|entry| own.get(&entry.key).is_none());
        let inherited = inherited.map(|entry| Setting { origin: own.origin.clone(), inherited: true, ..entry.clone() });
        group(
            &Setting::table(&own.key, inherited.chain(own.entries().iter().cloned()).collect(), &own.origin),
            top,
            site,
            duration,
        )
    };
    top.section("users").iter().map(group).collect()
}

fn group(setting: &Setting, top: &Setting, site: &mut Site, duration: Seconds) -> Loaded<Group> {
    let mut fields = Fields::of(setting)?;
    fields.ignore(&["preset"]);
    let (count, account) = head_count(&mut fields)?;
    let share = |text: &str| real(text, 0.0..=1.0);
    let spread =
        |text: &str| if text.eq_ignore_ascii_case("exponential") { Ok(None) } else { real(text, 0.0..=5.0).map(Some) };
    let class = fields.parse("class", |name| match name.eq_ignore_ascii_case("none") {
        true => Ok(None),
        false => classes::class_named(site, name).map(Some),
    })?;
    // A preset's class needs to know on which card the run times are meant.
    let is_wanted = top.get("run_times_on").is_some() || setting.get("class").is_some_and(|class| !class.inherited);
    let class = class.flatten().filter(|_| is_wanted).map(|class| &site.classes[class]);
    let mut group = Group {
        class: class.map(|class| class.name.clone()),
        name: setting.key.clone(),
        count,
        account,
        rhythm: Rhythm::Poisson { per_week: 0.0 },
        sizes: group_requests::sizes(&mut fields, site, class)?,
        median_run_time: fields.parse("run_time", at_least_a_second)?.unwrap_or(Seconds::HOUR),
        run_time_spread: fields.parse("run_time_spread", spread)?.unwrap_or(Some(1.0)),
        time_limit: fields.parse("time_limit", at_least_a_second)?,
        left_running: fields.parse("left_running", share)?.unwrap_or(0.0),
        early_failures: fields.parse("early_failures", share)?.unwrap_or(0.0),
        batch: fields.parse("batch", |text| real(text, 1.0..=1000.0))?.unwrap_or(1.0),
    };
    group.rhythm = rhythm(&mut fields, &group, duration)?;
    if let Rhythm::Class { .. } = group.rhythm
        && let Some(nodes) = fields.parse("reserve", |text| site::nodes_named(top, &site.cluster, text))?
    {
        for first in fields.parse("meets", weekly_meetings)?.unwrap_or_default() {
            site.reservations.push(Reservation {
                name: format!("{}-{}", group.name, site.reservations.len() + 1),
                nodes: nodes.clone(),
                first,
                repeats_every: Some(Seconds::WEEK),
                users: Access::Only((0..count).map(|member| member_name(&group.name, member)).collect()),
                accounts: Access::All,
                flexible: false,
                magnetic: true,
                floats_ahead: None,
            });
        }
    }
    fields.finish_except(|entry| entry.inherited).map(|()| group)
}

fn at_least_a_second(text: &str) -> Parsed<Seconds> {
    Some(span(text)?)
        .filter(|&span| span >= Seconds::ONE)
        .ok_or_else(|| Fault::not_a("long enough", text, "give at least \"1s\""))
}

fn rhythm(fields: &mut Fields, group: &Group, duration: Seconds) -> Loaded<Rhythm> {
    #[derive(Clone, Copy)]
    enum Kind {
        Spells,
        Sittings,
        Class,
        Poisson,
    }
    let kinds =
        [("spells", Kind::Spells), ("sittings", Kind::Sittings), ("class", Kind::Class), ("poisson", Kind::Poisson)];
    let rate = |text: &str| real(text, 1e-6..=1e7);
    // A weekly demand, if given, fixes the rate from the mean size of what each arrival brings.
    let per_week = |fields: &mut Fields, key, batches: f64| -> Loaded<f64> {
        let given = fields.require(key, "2", rate)?;
        let hours = fields.parse("gpu_hours_per_week", rate)?;
        Ok(hours.map_or(given, |hours| (hours / (batches * mean_gpu_hours_per_batch(group))).clamp(1e-6, 1e7)))
    };
    Ok(match fields.require("rhythm", "\"spells\"", |text| word(text, &kinds))? {
        Kind::Spells => Rhythm::Spells {
            work: fields.require("work", "\"2d\"", at_least_a_second)?,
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
            let weekly = fields.require("meets", "\"Tue 10:00-12:00\"", weekly_meetings)?;
            let in_week = |week| {
                weekly
                    .iter()
                    .map(move |meeting| meeting.start + Seconds::WEEK * week..meeting.end + Seconds::WEEK * week)
            };
            Rhythm::Class {
                meetings: (0..=duration.0 / Seconds::WEEK.0).flat_map(in_week).collect(),
                arrive_within: fields.parse("arrive_within", span)?.unwrap_or_default(),
                attendance: fields.parse("attendance", |text| real(text, 0.0..=1.0))?.unwrap_or(1.0),
            }
        }
        Kind::Poisson => Rhythm::Poisson { per_week: per_week(fields, "jobs_per_week", 1.0)? },
    })
}

/// Before time limits cut any job short.
fn mean_gpu_hours_per_batch(group: &Group) -> f64 {
    let weights: f64 = group.sizes.iter().map(|size| size.weight).sum();
    let gpus = group.sizes.iter().map(|size| f64::from(size.gpus) * size.weight).sum::<f64>() / weights;
    let mean_over_median =
        group.run_time_spread.map_or(1.0 / std::f64::consts::LN_2, |spread| libm::exp(spread * spread / 2.0));
    gpus * group.batch * group.median_run_time.hours() * mean_over_median * (1.0 - group.early_failures)
}

/// `Tue 10:00-12:00, Thu 14:00-16:00`, as times in the first week.
fn weekly_meetings(text: &str) -> Parsed<Vec<Range<SimTime>>> {
    let meeting = |item: &str| {
        let (day, hours) = item.split_once(' ')?;
        let midnight = SimTime::default() + Seconds::DAY * day.parse::<Weekday>().ok()?.num_days_from_monday().into();
        let at = |clock: &str| {
            Some(
                midnight
                    + Seconds(
                        NaiveTime::parse_from_str(clock.trim(), "%H:%M").ok()?.num_seconds_from_midnight().into(),
                    ),
            )
        };
        let (from, until) = hours.split_once(['-', '–'])?;
        Some(at(from)?..at(until)?).filter(|meeting| !meeting.is_empty())
    };
    let fix = "write a day and rising times, such as \"Tue 10:00-12:00\"";
    values::list(text).map(|item| meeting(item).ok_or_else(|| Fault::not_a("a weekly meeting", item, fix))).collect()
}

/// `gpus = 2`, or a table of counts and how often each is asked for.
pub(super) fn gpu_counts(setting: Option<&Setting>) -> Loaded<Vec<(u32, f64)>> {
    let gpus = |text: &str| count(text, 0..=100_000);
    match setting {
        None => Ok(vec![(1, 1.0)]),
        Some(table @ Setting { value: Value::Table(entries), .. }) if !entries.is_empty() => {
            let entry = |entry: &Setting| {
                Ok((gpus(&entry.key).map_err(|fault| table.blame(fault))?, entry.parse(|text| real(text, 1e-9..=1e9))?))
            };
            entries.iter().map(entry).collect()
        }
        Some(setting) => setting.parse(|text| text.split(',').map(|item| Ok((gpus(item)?, 1.0))).collect()),
    }
}
