//! The settings that say how a trace is read and which part of a run counts, and the past that a run starts from.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use super::time_zone::{dates, history_folder};
use super::twin;
use crate::base::{Clock, JobId, Origin, Result, Seconds, SimTime};
use crate::formats::slurm::history;
use crate::formats::traces::Mapping;
use crate::formats::traces::file::{Moment, Reading, TraceFile};
use crate::io::{Dates, is_same_file};
use crate::model::{Exemption, Limit, Period, RecordedShares, Resampling, Site, Trace};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, span};
use crate::workload;

fn instant(tree: &Setting, key: &str, dates: Dates) -> Result<Option<SimTime>> {
    tree.get(key).map(|setting| setting.parse(|text| dates.instant(text).map(SimTime))).transpose()
}

pub fn reading(tree: &Setting, trace: &Path, notes: &mut Notes) -> Result<Reading> {
    let (mut top, dates) = (Fields::of(tree)?, dates(tree)?);
    let is_its_own = |folder: &PathBuf| is_same_file(&folder.join("sacct.txt"), trace);
    if let (Ok(Some(from)), Ok(Some(until))) = (instant(tree, "from", dates), instant(tree, "until", dates))
        && until < from
    {
        return Err(tree.get("until").unwrap_or(tree).problem("it lies before `from`", "swap the two"));
    }
    let of_snapshot = history_folder(tree)?.filter(is_its_own).map(|folder| history::snapshot_start(&folder, notes));
    // sacct takes a width after a field's name, as in JobName%40.
    let fields = |text: &str| {
        Ok(text
            .split([',', '|', ' '])
            .filter_map(|field| field.split('%').next())
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect())
    };
    Ok(Reading {
        fields: top.parse("fields", fields)?,
        dates,
        cluster: top.text("ClusterName")?,
        from: instant(tree, "from", dates)?.or(of_snapshot.transpose()?.flatten()),
        // It only sets the phase of timers, so a site's own time format is no reason to stop.
        boot: instant(tree, "controller_start", dates).ok().flatten(),
        unstarted: top.parse("replay_unstarted", boolean)?.unwrap_or(false),
        has_begin_times: top.text("policy")?.is_none_or(|policy| policy.eq_ignore_ascii_case("slurm")),
        mapping: Mapping::stated(tree, notes)?,
        prefers_presets: false,
        moment: None,
    })
}

#[derive(Clone, Copy)]
pub enum ForecastFrom<'a> {
    /// The snapshot's queue, or else the end of the history.
    Now,
    /// As `--at` gives it.
    Date(&'a str),
}

/// A forecast counts no period and draws its own futures, so the settings for those are taken out.
pub fn moment(tree: &mut Setting, from: ForecastFrom, notes: &mut Notes) -> Result<Moment> {
    ["from", "until", "resample"].into_iter().for_each(|key| _ = tree.take(key));
    if let ForecastFrom::Date(text) = from {
        let unix = dates(tree)?.instant(text).map_err(|fault| fault.at(&Origin::named("--at")))?;
        return Ok(Moment::Past(SimTime(unix)));
    }
    let trace = tree.get("trace").map(Setting::as_text).transpose()?.unwrap_or_default();
    let folder = history_folder(tree)?.filter(|folder| is_same_file(&folder.join("sacct.txt"), Path::new(&trace)));
    let queue = folder.map(|folder| history::queue(&folder, notes)).transpose()?.flatten();
    Ok(queue.map_or(Moment::Latest, |(taken, path)| Moment::OfQueue(taken, path)))
}

/// `honest_limits`: no job of a trace asks for more than this multiple of the time that it takes.
pub fn tighten_limits(top: &mut Fields, file: Option<&mut TraceFile>) -> Result<()> {
    let Some(setting) = top.get("honest_limits") else { return Ok(()) };
    let factor = setting.parse(|text| values::real(text, 1.0..=1000.0))?;
    let file =
        file.ok_or_else(|| setting.problem("it applies only to a trace", "for a group of users, set time_limit"))?;
    for job in file.trace.jobs.iter_mut() {
        let honest = (job.work.run_time.scaled(factor) + Seconds::ONE).round_up_to_minutes();
        job.ask.time_limit = job.ask.time_limit.map(|limit| limit.min(honest));
    }
    Ok(())
}

/// A scenario's `[resample]`, at this multiple of its load.
pub fn resampling(setting: &Setting, demand: f64, trace: &Trace, period: Period) -> Result<Resampling> {
    let mut fields = Fields::of(setting)?;
    let busy = workload::busy_period(trace).unwrap_or(trace.clock.start..trace.clock.start);
    let mut resampling = Resampling {
        source: period.from.map_or(busy.start, |from| from.max(busy.start))
            ..period.until.map_or(busy.end, |until| until.min(busy.end)),
        load: demand * fields.parse("load", |text| values::real(text, 0.001..=100.0))?.unwrap_or(1.0),
        shifts: fields.parse("shift", boolean)?.unwrap_or(true),
        shake: fields.parse("shake", span)?.unwrap_or((Seconds::MINUTE * 15).min((busy.end - busy.start).scaled(0.01))),
    };
    if resampling.source.end < resampling.source.start || resampling.load > 100.0 {
        return Err(setting.problem(
            "it leaves no job to draw from, or asks for over 100 times the load",
            "check from, until and load",
        ));
    }
    let (source, halves) = (&mut resampling.source, [("first", true), ("second", false)]);
    let middle = source.start + (source.end - source.start).scaled(0.5);
    match fields.parse("half", |text| values::word(text, &halves))? {
        Some(true) => source.end = middle,
        Some(false) => source.start = middle,
        None => {}
    }
    fields.finish().map(|()| resampling)
}

pub fn period(top: &mut Fields, clock: Clock, trace: Option<&Trace>) -> Result<Period> {
    top.ignore(&["fields", "timezone", "replay_unstarted", "history", "controller_start", "exported", "exempt_jobs"]);
    top.ignore(&["mapping", "map", "fractions_as_shards", "fractions_as_slices_of", "move", "calendar"]);
    top.ignore(&["purchase", "offer", "promise", "shares", "make_do", "gpus_per_node", "rent_peaks", "try_layouts"]);
    let dates = dates(top.table)?;
    let time = |text: &str| match values::whole(text, 0..=1 << 33) {
        Ok(on_the_traces_clock) => Ok(SimTime(on_the_traces_clock)),
        Err(_) => dates.instant(text).map(|unix| clock.epoch + Seconds(unix)),
    };
    let warm_start = trace.and_then(|trace| trace.recording.as_ref()?.warm_start);
    let period = Period {
        from: top.parse("from", time)?.or(warm_start),
        warmup: top.parse("warmup", span)?.unwrap_or_default(),
        until: top.parse("until", time)?,
    };
    let blamed = ["until", "warmup", "from"].into_iter().find_map(|key| top.table.get(key));
    match (trace, blamed) {
        (Some(trace), Some(setting)) if trace.submitted_within(&period.of_replay(trace, SimTime::NEVER)).is_empty() => {
            Err(setting.problem(
                "no job was submitted in the period that is left to count",
                "check from, until and warmup against the trace",
            ))
        }
        (None, _) => match top.table.get("from").or(top.table.get("until")) {
            Some(setting) => {
                Err(setting.problem("it applies only to a trace", "for generated work, set duration and warmup"))
            }
            None => Ok(period),
        },
        _ => Ok(period),
    }
}

/// Gives the site its recorded reservations, outages and usage. Tells what `sshare` showed.
pub fn add_past(
    tree: &Setting,
    site: &mut Site,
    mut file: Option<&mut TraceFile>,
    notes: &mut Notes,
) -> Result<Vec<RecordedShares>> {
    let (folder, dates) = (history_folder(tree)?, dates(tree)?);
    if let Some(setting) = tree.get("history").filter(|_| folder.as_ref().is_some_and(|folder| !folder.is_dir())) {
        notes.warn(setting.problem(
            "this folder is gone, and with it past usage, reservations, outages and the settings that \
                    the jobs ran under",
            "correct the path",
        ));
    }
    if let Some(file) = file.as_deref_mut().filter(|file| file.trace.recording.is_some()) {
        if let Some(folder) = &folder {
            history::add_outages(folder, site, &file.trace, dates, notes)?;
            history::add_reservations(folder, site, &file.trace, dates, notes)?;
        }
        twin::apply(file, site, &tree.get("trace").unwrap_or(tree).origin, notes);
    }
    if let Some((setting, file)) = tree.get("exempt_jobs").zip(file.as_deref_mut()) {
        exempt(setting, &mut file.trace)?;
    }
    let trace = file.map(|file| &file.trace);
    let mut shares = folder
        .as_ref()
        .map(|folder| history::shares(folder, site, trace, dates, notes))
        .transpose()?
        .unwrap_or_default();
    if let Some((trace, recording)) = trace.and_then(|trace| Some((trace, trace.recording.as_ref()?))) {
        // A table with no time was most likely saved along with the configuration.
        let plausible = trace.clock.start..recording.ends + Seconds::WEEK;
        let exported = instant(tree, "exported", dates).ok().flatten().filter(|time| plausible.contains(time));
        shares.iter_mut().for_each(|table| table.time = table.time.or(exported));
    }
    if let Some(until) = trace.and_then(Trace::known_until) {
        shares.retain(|table| table.time.is_some_and(|time| time <= until));
    }
    site.past_usage = workload::past_usage(site, trace, &shares);
    if trace.is_some_and(|trace| trace.recording.is_some()) && has_lasting_budget(site) {
        let cause = "some budgets (GrpTRESMins, GrpWall) never decay, and start with only what this export shows to \
            have been spent";
        let origin = folder.map_or(tree.origin.clone(), |folder| Origin::file(&folder));
        notes.warn(origin.problem(cause, "export the jobs since usage was last reset, and give --from"));
    }
    Ok(shares)
}

fn has_lasting_budget(Site { accounts, policy, .. }: &Site) -> bool {
    let has_budget = |limits: &[Limit]| limits.iter().any(|limit| limit.kind.is_budget());
    let nothing_decays = policy.priority.half_life == Seconds::ZERO;
    policy.enforce.limits
        && (accounts.qos.iter().any(|qos| has_budget(&qos.limits) && (nothing_decays || qos.flags.no_decay))
            || (nothing_decays && accounts.associations.iter().any(|association| has_budget(&association.limits))))
}

fn exempt(setting: &Setting, trace: &mut Trace) -> Result<()> {
    let text = setting.as_text()?;
    let ids: FxHashSet<_> = values::list(&text).collect();
    let named: Vec<JobId> = trace.jobs.ids().filter(|&job| ids.contains(&*trace.id_of(job))).collect();
    if named.is_empty() && !ids.is_empty() {
        return Err(setting.problem("the trace has no job with any of these ids", "correct them, or remove this"));
    }
    for job in named {
        trace.jobs[job].ask.inheritance_mut().exemption = Exemption::AllLimits;
    }
    Ok(())
}
