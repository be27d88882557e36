//! Turns the tree of settings, and any trace, into a Scenario.

use std::sync::Arc;

use super::site::accounts::members_of;
use super::site::{self, Member};
use super::submissions;
use super::users::{people, rhythm};
use super::{calibration, classes, moving, needs, questions, replay, time_zone, unstated};
use crate::base::{Clock, ParseError, Result, Seconds};
use crate::formats::EXPORT;
use crate::formats::traces::file::TraceFile;
use crate::formats::{kueue, traces};
use crate::model::{GENERATED_EPOCH, Population, RecordedShares, Scenario, Workload, copy_name};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{boolean, count, positive_span};

/// A long history differs little from seed to seed, so it gets fewer runs unless the scenario states them.
const JOBS_IN_ALL_RUNS: usize = 1_500_000;

pub(super) fn resolve(
    tree: &Setting,
    mut file: Option<TraceFile>,
    notes: &mut Notes,
) -> Result<(Scenario, Vec<RecordedShares>)> {
    let mut top = Fields::of(tree)?;
    top.ignore(&["format", "trace", "job_manifests", "extends", "slurm"]);
    let name = top.text("name")?.unwrap_or_default();
    let seed = site::seed(&mut top)?;
    let usual_runs = file.as_ref().map_or(10, |file| (JOBS_IN_ALL_RUNS / file.trace.jobs.len().max(1)).clamp(3, 10));
    let runs = top.parse("runs", |text| count(text, 1..=10_000))?.unwrap_or(usual_runs as u32);
    let (stated_duration, demand) = (top.parse("duration", positive_span)?, rhythm::demand(&mut top)?);
    let duration = stated_duration.unwrap_or(Seconds::WEEK * 12);
    let mut members = people::members(top.section("users")?)?;
    let clock = file.as_ref().map_or(Clock { epoch: GENERATED_EPOCH, ..Clock::default() }, |file| file.trace.clock);
    let period = replay::period(&mut top, clock, file.as_ref().map(|file| &file.trace))?;
    if let Some(setting) = tree.get("resample").or(tree.get("move")).filter(|_| file.is_none()) {
        return Err(setting.problem("it applies only to a trace", "give --trace FILE; for groups of users, set demand"));
    }
    let stated = top
        .get("resample")
        .cloned()
        .or(tree.get("demand").map(|setting| Setting::table("resample", Vec::new(), &setting.origin)));
    let resampling = stated
        .zip(file.as_ref())
        .map(|(setting, file)| replay::resampling(&setting, demand, &file.trace, period))
        .transpose()?;
    let recorded: Vec<_> = file.iter().flat_map(|file| members_of(&file.trace)).collect();
    let copies = resampling.as_ref().map_or(1, |how| how.load.ceil() as u32);
    for copy in 0..copies {
        let copy_of = |member: &Member| Member {
            user: copy_name(&member.user, copy),
            account: member.account.clone(),
            is_certain: member.is_certain || copy > 0,
        };
        members.extend(recorded.iter().map(copy_of));
    }
    let is_recorded = file.as_ref().is_some_and(|file| file.trace.recording.is_some());
    let site = site::resolve(&mut top, (clock, time_zone::dates(tree)?), &members, is_recorded, notes);
    // A misspelt heading, such as [node.big], is the likelier cause of whatever is then found missing.
    let mut site = site.map_err(|problem| site::misspelt_section(tree).unwrap_or(problem))?;
    if let Some(file) = &mut file {
        traces::settle_parts(file, &mut top, Some(&site.cluster))?;
    }
    replay::tighten_limits(&mut top, file.as_mut())?;
    site::finish(top, notes)?;
    submissions::allow_groups(tree, &mut site, file.as_ref().map(|file| &file.trace), copies, notes)?;
    let (mut moved, makes_do) = (None, Fields::of(tree)?.parse("make_do", boolean)? == Some(true));
    let groups = people::groups(tree, &mut site, (period.warmup + duration).min(Seconds::LONGEST))?;
    kueue::set_slurm_aside(tree, &mut site, notes);
    let promises = questions::promises(&mut Fields::of(tree)?, &site, &groups)?;
    let recorded_shares = replay::add_past(tree, &mut site, file.as_mut(), notes)?;
    let script_for_new_jobs = site.submit_script.clone();
    let workload = match file {
        Some(mut file) => {
            for (name, origin) in file.trace.classes.iter().zip(&file.class_lines) {
                if let Err(ParseError { cause, fix, .. }) = classes::class_named(&site, name) {
                    notes.warn(origin.problem(format!("{cause}, so such jobs keep their run times"), fix));
                }
            }
            classes::claim_jobs(tree.section("class"), &site, &mut file.trace, notes)?;
            if let Some(users) = tree.get("users") {
                notes.warn(users.problem(
                    "the trace is replayed in place of these groups",
                    "leave the trace out to generate their jobs",
                ));
            }
            submissions::prepare(tree, &mut site, &mut file.trace, notes)?;
            unstated::fill_in(&mut file, &site, tree);
            moved = moving::apply(tree, &mut site, &mut file.trace, seed)?;
            if moved.is_none() && makes_do {
                needs::apply(tree, &mut site, &mut file.trace)?;
            }
            match resampling {
                None => Workload::Replay(Arc::new(file.trace)),
                Some(how) => {
                    let duration =
                        stated_duration.unwrap_or(how.source.end - how.source.start + how.shake + Seconds::ONE);
                    Workload::Generate { source: Population::Recorded(Arc::new(file.trace), how), duration, runs }
                }
            }
        }
        None if groups.is_empty() && !notes.is_lenient => {
            let jobs = if site.kueue.is_some() {
                " Jobs with the annotations gresim/submit and gresim/runtime, or"
            } else {
                ""
            };
            let fix = match tree.get("NodeName") {
                Some(_) => format!(
                    "give your job history with --trace FILE, or save it in the Slurm folder as sacct.txt. A \
                     scenario can have a [users] table instead. To export the history: {EXPORT}"
                ),
                None => format!("add{jobs} a [users] table, or give --trace FILE"),
            };
            return Err(tree.origin.problem("there is no work to simulate", fix));
        }
        None => Workload::Generate { source: Population::Groups(groups), duration, runs },
    };
    site.job_features = submissions::features(&site, &workload);
    let rents_peaks = Fields::of(tree)?.parse("rent_peaks", boolean)?.unwrap_or(false);
    if let Some(setting) =
        tree.get("rent_peaks").filter(|_| rents_peaks && (site.costs.cloud.is_empty() || promises.is_empty()))
    {
        return Err(setting
            .problem("it needs a promise and a cloud price", "add [promise], and cloud_per_gpu_hour under [costs]"));
    }
    let scenario =
        Scenario { name, site, workload, seed, period, moved, promises, rents_peaks, makes_do, script_for_new_jobs };
    if let Some(files) = tree.get("calibration") {
        calibration::warn_of_unused(files, &scenario.site, &scenario.classes_used(), notes);
    }
    Ok((scenario, recorded_shares))
}
