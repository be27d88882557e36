//! Gathers files and flags into one tree of settings.

use std::path::{Path, PathBuf};

use super::additions::Additions;
use super::implied::{add_recorded_nodes, add_swf_machine, has_nodes, infer_qos};
use super::input::Input;
use super::replay::ForecastFrom;
use super::resolve::resolve;
use super::{dividing, replay, site, time_zone, twin};
use crate::base::{Clock, Origin, ParseError, Result};
use crate::formats::traces::file::{Moment, Reading, TraceFile};
use crate::formats::{RowCounts, kueue, slurm, traces};
use crate::io::text;
use crate::model::{Period, Site, Trace};
use crate::settings::Notes;
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::check_format;

const FORMAT: i64 = 1;
const DEEPEST_EXTENSION: usize = 16;
const MOST_SCENARIO_FILES: usize = 256;

/// Later ones are laid over earlier ones, in this order.
#[derive(Default)]
pub struct Sources<'a> {
    pub slurm: Option<&'a Path>,
    /// The Slurm folder on whose site the trace was recorded, if that is not `slurm`.
    pub history: Option<&'a Path>,
    /// Files of manifests, or folders of them.
    pub kueue: &'a [PathBuf],
    pub scenario: Option<&'a Path>,
    /// Stands for a scenario file that has not been written.
    pub scenario_text: Option<&'a str>,
    pub trace: Option<&'a Path>,
    pub calibrations: &'a [PathBuf],
    /// Hardware, as the text of a scenario, for settings that define no node.
    pub machine: Option<&'a str>,
    /// Each `KEY=VALUE`, with the flag that gave it.
    pub overrides: Vec<(String, Origin)>,
    /// Whether to accept settings with no node, no work or an impossible MIG layout, in order to check them.
    pub is_lenient: bool,
    pub additions: Option<&'a Additions>,
    /// Reads a history as it stood at one moment, for a forecast.
    pub forecast: Option<ForecastFrom<'a>>,
}

pub fn load(sources: &Sources) -> Result<Input> {
    let mut notes = Notes { is_lenient: sources.is_lenient, ..Notes::default() };
    let mut tree = gather(sources, &mut notes)?;
    let moment = sources.forecast.map(|from| replay::moment(&mut tree, from, &mut notes)).transpose()?;
    let file = read_trace(&tree, moment, &mut notes)?;
    let is_alone = sources.slurm.or(sources.trace).is_none()
        && sources.kueue.len() + sources.calibrations.len() + sources.overrides.len() == 0;
    let sole_scenario = sources.scenario.filter(|_| is_alone).map(PathBuf::from);
    Ok(Input { sole_scenario, ..complete(tree, file, notes)? })
}

pub(super) fn read_trace(tree: &Setting, moment: Option<Moment>, notes: &mut Notes) -> Result<Option<TraceFile>> {
    if let Some(files) = tree.get("job_manifests").filter(|_| tree.get("trace").is_none()) {
        let paths = files.items().iter().map(|item| Ok(item.as_text()?.into())).collect::<Result<Vec<_>>>()?;
        return traces::read_manifests(&paths, notes).map(Some);
    }
    let path = tree.get("trace").map(Setting::as_text).transpose()?;
    let Some(path) = path.as_ref().map(Path::new) else { return Ok(None) };
    let reading = replay::reading(tree, path, notes)?;
    let reading = Reading { unstarted: reading.unstarted || moment.is_some(), moment, ..reading };
    let mut file = traces::read(path, &reading, notes)?;
    twin::check_against_own_site(tree, &mut file, notes);
    Ok(Some(file))
}

pub(super) fn complete(mut tree: Setting, mut file: Option<TraceFile>, mut notes: Notes) -> Result<Input> {
    let path = tree.get("trace").map(Setting::as_text).transpose()?;
    if let Some(file) = file.as_mut().filter(|file| !file.reservations.is_empty()) {
        tree.put(Setting::table("reservation", std::mem::take(&mut file.reservations), &tree.origin.clone()));
    }
    if let Some(path) = path.and_then(|path| std::path::absolute(path).ok()) {
        tree.put(Setting::text("trace", &path.to_string_lossy(), &Origin::file(&path)));
    }
    for key in ["mapping", "job_submit"] {
        if let Some(file) = tree.get(key).and_then(|path| Path::new(&path.as_text().ok()?).canonicalize().ok()) {
            tree.put(Setting::text(key, &file.to_string_lossy(), &Origin::file(&file)));
        }
    }
    if let Some(files) = paths_of(&tree, "calibration", |file| {
        let path = file.as_text()?;
        Ok(std::path::absolute(&path).unwrap_or(path.into()))
    })? {
        tree.put(files);
    }
    tree.entries_mut()
        .iter_mut()
        .filter(|section| section.is("partition") || section.is("users"))
        .for_each(Setting::spread_default);
    let has_no_past = |folder: String| Path::new(&folder).is_dir() && !slurm::history::is_in(Path::new(&folder));
    if file.as_ref().is_none_or(|file| file.twin.is_none())
        && tree.get("history").is_some_and(|history| history.as_text().is_ok_and(has_no_past))
    {
        tree.take("history");
    }
    kueue::add_qos(&mut tree);
    infer_qos(&mut tree, file.as_ref().map(|file| &file.trace), &mut notes);
    let resolved = toml_settings::write(&tree);
    dividing::apply(&mut tree, file.as_ref().map(|file| &file.trace))?;
    let is_pool =
        file.as_ref().and_then(|file| file.swf).map_or(Ok(false), |header| add_swf_machine(&mut tree, header))?;
    if let Some(file) = file.as_ref().filter(|_| !notes.is_lenient) {
        add_recorded_nodes(&mut tree, &file.trace, &mut notes);
    }
    let rows = file.as_ref().map(|file| file.rows.clone());
    let (mut scenario, recorded_shares) = resolve(&tree, file, &mut notes)?;
    scenario.site.is_processor_pool = is_pool;
    let dates = time_zone::dates(&tree)?;
    Ok(Input { scenario, resolved, sole_scenario: None, rows, notes, recorded_shares, dates, written: tree })
}

/// A trace alone, with the period that the settings ask for.
pub fn load_trace(sources: &Sources, notes: &mut Notes) -> Result<(Trace, RowCounts, Period)> {
    let mut tree = gather(sources, notes)?;
    let no_trace = || tree.origin.problem("this names no trace", "give the trace's own file");
    let path = PathBuf::from(tree.get("trace").ok_or_else(no_trace)?.as_text()?);
    // With no warm start, so that every job is read as it was submitted.
    let from = tree.take("from");
    let reading = Reading { prefers_presets: true, ..replay::reading(&tree, &path, notes)? };
    let mut file = traces::read(&path, &reading, notes)?;
    tree.entries_mut().extend(from);
    let mut top = Fields::of(&tree)?;
    traces::settle_parts(&mut file, &mut top, None)?;
    let period = replay::period(&mut top, file.trace.clock, Some(&file.trace))?;
    Ok((file.trace, file.rows, period))
}

/// Hardware and policy alone.
pub fn load_site(sources: &Sources, notes: &mut Notes) -> Result<Site> {
    let mut tree = gather(sources, notes)?;
    tree.entries_mut().iter_mut().filter(|section| section.is("partition")).for_each(Setting::spread_default);
    infer_qos(&mut tree, None, notes);
    site::resolve(&mut Fields::of(&tree)?, (Clock::default(), time_zone::dates(&tree)?), &[], false, notes)
}

/// The list of paths under `key`, each as `resolve` gives it.
fn paths_of(table: &Setting, key: &str, resolve: impl Fn(&Setting) -> Result<PathBuf>) -> Result<Option<Setting>> {
    let Some(list) = table.get(key) else { return Ok(None) };
    let path = |item: &Setting| Ok(Setting::text(key, &resolve(item)?.to_string_lossy(), &item.origin));
    Ok(Some(Setting::new(key, Value::List(list.items().iter().map(path).collect::<Result<_>>()?), &list.origin)))
}

pub(super) fn gather(sources: &Sources, notes: &mut Notes) -> Result<Setting> {
    let manifests = sources.kueue.first().map(PathBuf::as_path);
    let main = sources.scenario.or(sources.slurm).or(manifests).or(sources.trace).unwrap_or(Path::new("run"));
    let origin = Origin::file(main);
    let whole = main.canonicalize().unwrap_or(main.into());
    let file_name = whole.file_name().unwrap_or_default().to_string_lossy();
    let name = if main.is_dir() {
        &file_name
    } else {
        file_name.trim_end_matches(".gz").rsplit_once('.').map_or(&*file_name, |(stem, _)| stem)
    };
    let mut tree = Setting::table(
        "",
        vec![Setting::text("format", &FORMAT.to_string(), &origin), Setting::text("name", name, &origin)],
        &origin,
    );
    if let Some(folder) = sources.slurm {
        tree.merge(slurm::read_folder(folder, notes)?);
    }
    if let Some(folder) = sources.history {
        let whole = std::path::absolute(folder).unwrap_or(folder.into());
        tree.put(Setting::text("history", &whole.to_string_lossy(), &Origin::file(folder)));
    }
    if let Some(path) = sources.scenario {
        tree.merge(read_scenario(path, &mut Vec::new(), &mut 0, notes)?);
    }
    if let Some(text) = sources.scenario_text {
        tree.merge(toml_settings::parse(text, &origin)?);
    }
    if let Some(path) = manifests {
        // They take the place of a scenario's own objects, and leave its other settings for Kueue.
        let earlier = tree.entries_mut().iter_mut().filter(|section| section.is("kueue"));
        earlier.for_each(|section| {
            section.entries_mut().retain(|kind_of_object| {
                kind_of_object.is("Node") || !kueue::KINDS.iter().any(|kind| kind_of_object.is(kind))
            })
        });
        add_manifests(&mut tree, sources.kueue, &Origin::file(path), notes)?;
    }
    if let Some(path) = sources.trace {
        tree.put(Setting::text("trace", &path.to_string_lossy(), &Origin::named("--trace")));
    }
    if !sources.calibrations.is_empty() {
        let (flag, mut files) = (Origin::named("--calibration"), Vec::new());
        files.extend(tree.get("calibration").into_iter().flat_map(Setting::items).cloned());
        files.extend(
            sources.calibrations.iter().map(|path| Setting::text("calibration", &path.to_string_lossy(), &flag)),
        );
        tree.put(Setting::new("calibration", Value::List(files), &flag));
    }
    if let Some(machine) = sources.machine.filter(|_| !has_nodes(&tree)) {
        let mut base = toml_settings::parse(machine, &Origin::named("this machine"))?;
        base.origin = tree.origin.clone();
        base.merge(tree);
        tree = base;
    }
    for (assignment, origin) in &sources.overrides {
        assign(&mut tree, assignment, origin)?;
    }
    refuse_newer_format(&tree)?;
    // A Slurm folder's own sacct.txt is the trace, if nothing else gives any work.
    let folder =
        tree.get("history").filter(|_| ["trace", "users", "job_manifests"].iter().all(|key| tree.get(key).is_none()));
    if let Some(path) = folder.and_then(|folder| slurm::history_in(Path::new(&folder.as_text().ok()?))) {
        tree.put(Setting::text("trace", &path.to_string_lossy(), &Origin::file(&path)));
    }
    sources.additions.inspect(|additions| additions.add_to(&mut tree));
    Ok(tree)
}

pub(super) fn assign(tree: &mut Setting, assignment: &str, origin: &Origin) -> Result<()> {
    let no_value =
        || ParseError::not_a("of the form KEY=VALUE", assignment, "write it as PriorityDecayHalfLife=14-0").at(origin);
    let (keys, value) = tree.split_assignment(assignment).ok_or_else(no_value)?;
    let key = keys.join(".");
    if key.matches('.').count() > DEEPEST_EXTENSION {
        return Err(origin.problem("this key has too many parts", "check the key"));
    }
    if key.starts_with("partition.all.") && tree.section("partition").is_empty() {
        tree.put(Setting::table("partition", vec![site::partition_of_all(&tree.origin)], origin));
    }
    tree.set(&kueue::spell_out(tree, key.trim()), toml_settings::parse_value(value.trim(), origin)?, origin)
        .map_err(|fault| fault.at(origin))?;
    Ok(())
}

/// Their Jobs are the work, unless a trace is named.
fn add_manifests(tree: &mut Setting, paths: &[PathBuf], origin: &Origin, notes: &mut Notes) -> Result<()> {
    let manifests = kueue::Manifests::read(paths, notes)?;
    tree.put(manifests.settings(origin, notes)?);
    tree.put(Setting::text("policy", "kueue", origin));
    if let Some(pipe) = paths.iter().find(|path| manifests.has_timed_jobs() && !path.is_file() && !path.is_dir()) {
        return Err(Origin::file(pipe).problem("Jobs cannot be read from a pipe", "save them to a file"));
    }
    if manifests.has_timed_jobs() {
        let whole = |path| Setting::text("", &std::path::absolute(path).unwrap_or_default().to_string_lossy(), origin);
        tree.put(Setting::new("job_manifests", Value::List(paths.iter().map(whole).collect()), origin));
    }
    Ok(())
}

fn refuse_newer_format(settings: &Setting) -> Result<()> {
    settings.get("format").map_or(Ok(()), |version| version.parse(|text| check_format(text, FORMAT)))
}

/// The flag that takes a file which was given in place of a scenario.
fn flag_for(path: &Path) -> Option<&'static str> {
    let name = path.to_string_lossy().to_lowercase();
    match name.trim_end_matches(".gz").rsplit('.').next() {
        _ if kueue::is_manifest(path) => Some("--kueue"),
        _ if path.is_dir() => Some("--slurm, or --kueue,"),
        Some("conf") => Some("--slurm"),
        Some("csv" | "tsv" | "swf" | "parquet" | "json") => Some("--trace"),
        _ => None,
    }
}

/// A scenario file laid over what it extends and over its Slurm folder. Its paths start from its own folder.
fn read_scenario(path: &Path, open: &mut Vec<PathBuf>, files_read: &mut usize, notes: &mut Notes) -> Result<Setting> {
    if let Some(flag) = flag_for(path).filter(|_| open.is_empty()) {
        return Err(Origin::file(path).problem("this is not a scenario file", format!("put {flag} before it")));
    }
    let mut of_file = toml_settings::parse(&text::read(path, &mut notes.files)?, &Origin::file(path))?;
    refuse_newer_format(&of_file)?;
    let beside = |setting: &Setting| {
        let target = path.parent().unwrap_or(Path::new("")).join(setting.as_text()?);
        if target.exists() {
            Ok(target)
        } else {
            Err(setting.problem(format!("{} does not exist", target.display()), "give a path from this file's folder"))
        }
    };
    open.push(path.canonicalize().unwrap_or(path.into()));
    *files_read += 1;
    let mut tree = Setting::table("", Vec::new(), &of_file.origin);
    let extends = of_file.take("extends");
    for base in extends.iter().flat_map(Setting::items) {
        let target = beside(base)?;
        if target.canonicalize().is_ok_and(|target| open.contains(&target))
            || open.len() > DEEPEST_EXTENSION
            || *files_read > MOST_SCENARIO_FILES
        {
            return Err(base.problem(
                format!(
                    "scenarios extend each other in a circle, more than {DEEPEST_EXTENSION} deep, or more than \
                    {MOST_SCENARIO_FILES} times"
                ),
                "remove this",
            ));
        }
        tree.merge(read_scenario(&target, open, files_read, notes)?);
        tree.take("name");
    }
    open.pop();
    if let Some(folder) = of_file.take("slurm") {
        tree.merge(slurm::read_folder(&beside(&folder)?, notes)?);
    }
    if let Some(mut table) = of_file.take("kueue") {
        let files = if matches!(table.value, Value::Table(_)) { table.take("manifests") } else { Some(table.clone()) };
        let paths = files.iter().flat_map(Setting::items).map(beside).collect::<Result<Vec<_>>>()?;
        add_manifests(&mut tree, &paths, &table.origin, notes)?;
        if matches!(table.value, Value::Table(_)) {
            of_file.put(table);
        }
    }
    if let Some(trace) = of_file.take("trace") {
        of_file.put(Setting::text("trace", &beside(&trace)?.to_string_lossy(), &trace.origin));
    }
    if let Some(script) = of_file.take("job_submit") {
        let whole = std::path::absolute(beside(&script)?).unwrap_or_default();
        of_file.put(Setting::text("job_submit", &whole.to_string_lossy(), &script.origin));
    }
    if let Some(folder) = of_file.take("history") {
        let whole = std::path::absolute(path.with_file_name(folder.as_text()?)).unwrap_or_default();
        of_file.put(Setting::text("history", &whole.to_string_lossy(), &folder.origin));
    }
    if let Some(files) = paths_of(&of_file, "calibration", beside)? {
        of_file.put(files);
    }
    if let Some(file) = of_file.get("mapping").and_then(|mapping| beside(mapping).ok()) {
        of_file.put(Setting::text("mapping", &file.to_string_lossy(), &of_file.origin.clone()));
    }
    let groups = of_file.entries_mut().iter_mut().filter(|section| section.is("nodes"));
    for group in groups.filter(|section| !section.entries().is_empty()).flat_map(Setting::entries_mut) {
        if let Some(file) = group.get("mig_parted") {
            let whole = std::path::absolute(beside(file)?).unwrap_or_default();
            group.put(Setting::text("mig_parted", &whole.to_string_lossy(), &file.origin.clone()));
        }
    }
    tree.merge(of_file);
    Ok(tree)
}
