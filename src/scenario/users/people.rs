//! A scenario's `[users]` table: groups of people, each a preset with any of its figures overridden.

use super::{balance, group_requests, rhythm};
use crate::base::{Origin, ParseError, Result, Seconds, SimTime, most_jobs};
use crate::formats::timetable;
use crate::model::{Access, Behaviour, Group, IfTooLong, Reservation, Rhythm, Site, member_name};
use crate::scenario::classes;
use crate::scenario::site::{Member, node_names};
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{boolean, count, positive_span, real, share, span, word};
use crate::workload::expected_jobs;

/// A class's reservation goes on for this long. From Slurm 25.11, a MAGNETIC one takes only jobs whose time limits end within it.
const AFTER_CLASS: Seconds = Seconds(600);
/// To load a checkpoint. Assumed.
const RESTART_TIME: Seconds = Seconds(300);
const MOST_USERS: u32 = 100_000;

fn head_count(fields: &mut Fields) -> Result<(u32, String)> {
    Ok((
        fields.require("count", "10", |text| count(text, 0..=MOST_USERS))?,
        fields.text("account")?.unwrap_or(fields.table.key.clone()),
    ))
}

pub fn members(section: &[Setting]) -> Result<Vec<Member>> {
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
pub fn groups(top: &Setting, site: &mut Site, duration: Seconds) -> Result<Vec<Group>> {
    let presets = toml_settings::parse(include_str!("presets.toml"), &Origin::named("the built-in presets"))?;
    let calendar = rhythm::calendar(top)?;
    let group = |of_group: &Setting| {
        let unknown = |name: &str| {
            ParseError::unknown("preset", name, presets.entries().iter().map(|preset| preset.key.as_str()))
        };
        let preset = Fields::of(of_group)?.require("preset", "\"fine-tuning\"", |name| {
            presets.get(&name.replace('_', "-")).ok_or_else(|| unknown(name))
        })?;
        let inherited =
            preset.entries().iter().map(|entry| Setting { origin: of_group.origin.clone(), ..entry.clone() });
        let inherited = inherited.chain(calendar.iter().cloned()).filter(|entry| of_group.get(&entry.key).is_none());
        let inherited = inherited.map(|entry| Setting { inherited: true, ..entry });
        group(
            &Setting::table(
                &of_group.key,
                inherited.chain(of_group.entries().iter().cloned()).collect(),
                &of_group.origin,
            ),
            top,
            site,
            duration,
        )
    };
    let mut groups = top.section("users").iter().map(group).collect::<Result<Vec<_>>>()?;
    if makes_do(top)? {
        let has_no_preference = |group: &Setting| group.get("speed_matters").or(group.get("price_matters")).is_none();
        let free: Vec<_> = top.section("users").iter().map(has_no_preference).collect();
        balance::balance(&mut groups, &free, &site.cluster);
    }
    Ok(groups)
}

fn makes_do(top: &Setting) -> Result<bool> {
    Ok(Fields::of(top)?.parse("make_do", boolean)?.unwrap_or(false))
}

fn group(setting: &Setting, top: &Setting, site: &mut Site, duration: Seconds) -> Result<Group> {
    let mut fields = Fields::of(setting)?;
    fields.ignore(&["preset"]);
    let (count, account) = head_count(&mut fields)?;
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
        appetite: rhythm::appetite(&mut fields, rhythm::demand(&mut Fields::of(top)?)?, duration)?,
        behaviour: behaviour(&mut fields, site, &account)?,
        account,
        rhythm: Rhythm::Poisson { per_week: 0.0 },
        takes_part_of_a_card: group_requests::takes_part_of_a_card(&mut fields, site)?,
        sizes: group_requests::sizes(&mut fields, site, class, makes_do(top)?)?,
        median_run_time: fields.parse("run_time", positive_span)?.unwrap_or(Seconds::HOUR),
        run_time_spread: fields.parse("run_time_spread", spread)?.unwrap_or(Some(1.0)),
        time_limit: fields.parse("time_limit", positive_span)?,
        left_running: fields.parse("left_running", share)?.unwrap_or(0.0),
        early_failures: fields.parse("early_failures", share)?.unwrap_or(0.0),
        batch: fields.parse("batch", |text| real(text, 1.0..=1000.0))?.unwrap_or(1.0),
        flurries: fields.parse("flurries", share)?.unwrap_or(0.0),
        flurry_size: fields.parse("flurry_size", |text| real(text, 1.0..=1000.0))?.unwrap_or(12.0),
    };
    if group.run_time_spread.is_none() && !site.operations.maintenance.is_empty() {
        // They would ask for no limit, and Slurm starts no such job before maintenance. One in a billion runs longer.
        group.time_limit.get_or_insert((group.median_run_time * 30).min(Seconds::LONGEST));
    }
    group.rhythm = rhythm::rhythm(&mut fields, &group, duration)?;
    rhythm::meet_weekly_hours(&mut fields, &mut group)?;
    if expected_jobs(&group, duration) > most_jobs() as f64 {
        let cause = format!("it would take the trace past {} jobs", most_jobs());
        return Err(setting.problem(cause, "shorten the duration, or lower the group's count or rate"));
    }
    if let Rhythm::Class { .. } = group.rhythm
        && let Some(nodes) = fields.parse("reserve", |text| node_names::nodes_named(top, &site.cluster, text))?
        && nodes.len() > 0
    {
        for hours in fields.parse("meets", timetable::weekly_hours)?.unwrap_or_default() {
            let (name, start) = (format!("{}-{}", group.name, site.reservations.len() + 1), SimTime::default());
            site.reservations.push(Reservation {
                repeats_every: Some(Seconds::WEEK),
                only_in: Some(group.appetite.terms),
                users: Access::Only((0..count).map(|member| member_name(&group.name, member)).collect()),
                magnetic: true,
                is_maintenance: false,
                overlaps: true,
                ..Reservation::closed(name, nodes.clone(), start + hours.start..start + hours.end + AFTER_CLASS)
            });
        }
    }
    fields.finish_except(|entry| entry.inherited).map(|()| group)
}

fn behaviour(fields: &mut Fields, site: &Site, account: &str) -> Result<Behaviour> {
    let restart = fields.parse("restart_time", span)?.unwrap_or(RESTART_TIME);
    let ways = [("chain", IfTooLong::Chain(restart)), ("unable", IfTooLong::Unable), ("timeout", IfTooLong::TimeOut)];
    let throttle = fields.parse("array_throttle", |text| count(text, 0..=100_000))?.unwrap_or(0);
    Ok(Behaviour {
        waits_for_results: fields.parse("waits_for_results", boolean)?.unwrap_or(false),
        patience: fields.parse("patience", positive_span)?,
        habit: fields.parse("habit", share)?.unwrap_or(0.0),
        boosts: group_requests::boosts(fields, site, account)?,
        array_throttle: fields.parse("array", boolean)?.unwrap_or(false).then_some(throttle),
        if_too_long: fields.parse("if_too_long", |text| word(text, &ways))?.unwrap_or(IfTooLong::TimeOut),
        is_service: fields.parse("service", boolean)?.unwrap_or(false),
    })
}
