//! Calibration files, which `live calibrate` writes and any scenario can load.

use std::path::Path;

use crate::base::{CardId, IdVec, Origin, Result, quoted};
use crate::engine::Speed;
use crate::formats::cards::catalogue::card_named;
use crate::io::text;
use crate::model::{Basis, Bound, Card, Figure, JobClass, MeasuredCard, Site, Timing};
use crate::settings::Notes;
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{check_format, count, real};

pub const FORMAT: i64 = 1;
pub const FIRST_LINE: &str =
    "# A gresim calibration. Load it with --calibration, or with `calibration` in a scenario.\n";

/// One `[[card]]` of a file.
pub struct Entry {
    card: MeasuredCard,
    command: Option<String>,
    setting: Setting,
}

impl Entry {
    /// What a timing of a class measures. The built-in kernels are always the same.
    fn command_for(&self, timing: &Timing) -> Option<&String> {
        self.command.as_ref().filter(|_| timing.load.starts_with(Timing::CLASS_PREFIX))
    }
}

/// The cards of one file. A timing gives way to a later one of the same trial, or of its class under another command.
pub fn entries_of(path: &Path, notes: &mut Notes) -> Result<Vec<Entry>> {
    let file = toml_settings::parse(&text::read(path, &mut notes.files)?, &Origin::file(path))?;
    let mut fields = Fields::of(&file)?;
    fields.require("format", "1", |text| check_format(text, FORMAT))?;
    fields.ignore(&["gresim", "measured_at"]);
    let (command_of_file, settings) = (fields.text("command")?, fields.list("card")?);
    if settings.is_empty() {
        return Err(
            file.problem("this is not a calibration file: it has no [[card]]", "make one with: gresim live calibrate")
        );
    }
    fields.finish()?;
    let mut entries = Vec::<Entry>::new();
    for setting in settings {
        let command = Fields::of(setting)?.text("command")?.or(command_of_file.clone());
        let later = Entry { card: card(setting)?, command, setting: setting.clone() };
        for earlier in &mut entries {
            let is_same_card = !earlier.card.uuid.is_empty() && earlier.card.uuid == later.card.uuid;
            for new in &later.card.timings {
                let has_other_command = earlier.command_for(new) != later.command_for(new);
                let is_same_trial =
                    |old: &Timing| is_same_card && (&old.profile, old.copies) == (&new.profile, new.copies);
                let is_outdated = |old: &mut Timing| old.load == new.load && (has_other_command || is_same_trial(old));
                if earlier.card.timings.extract_if(.., is_outdated).count() > 0 && !is_same_card {
                    let cause =
                        format!("{} was timed later with another command, so this is not used", quoted(&new.load));
                    notes.warn(earlier.setting.problem(cause, "calibrate this GPU again, with the later command"));
                }
            }
        }
        entries.push(later);
    }
    Ok(entries)
}

/// Gives the catalogue's cards what the files in `setting` measured on them.
pub fn load(setting: &Setting, cards: &mut IdVec<CardId, Card>, notes: &mut Notes) -> Result<()> {
    let mut meanings = std::collections::BTreeMap::new();
    for path in setting.items() {
        for entry in entries_of(Path::new(&path.as_text()?), notes)? {
            for timing in &entry.card.timings {
                let meaning = (timing.unit.to_lowercase(), entry.command_for(timing).cloned());
                if *meanings.entry(timing.load.clone()).or_insert_with(|| meaning.clone()) != meaning {
                    let cause = format!("{} was timed before with another unit or command", quoted(&timing.load));
                    return Err(entry
                        .setting
                        .problem(cause, "time the same command everywhere, or leave one file out"));
                }
            }
            match card_named(cards, &entry.card.model) {
                Ok(id) => adopt(&mut cards[id], entry.card),
                Err(_) => notes.warn(entry.setting.problem(
                    format!("the catalogue has no {}, so its measurements are not used", quoted(&entry.card.model)),
                    "describe the GPU under [cards.NAME], as `gresim live inventory` does",
                )),
            }
        }
    }
    Ok(())
}

fn adopt(card: &mut Card, measured: MeasuredCard) {
    for (figure, watts) in
        [(&mut card.idle_watts, measured.idle_watts), (&mut card.max_watts, measured.power_limit_watts)]
    {
        if let Some(value) = watts {
            *figure = Some(Figure { value, basis: Basis::Measured, source: format!("read from {}", measured.name) });
        }
    }
    card.measured.push(measured);
}

fn card(setting: &Setting) -> Result<MeasuredCard> {
    let mut fields = Fields::of(setting)?;
    fields.ignore(&["measured_at", "command"]);
    let (text, watts) = (|text: &str| Ok(text.to_owned()), |text: &str| real(text, 0.0..=1e5));
    let card = MeasuredCard {
        name: fields.require("name", "\"NVIDIA H200 NVL\"", text)?,
        model: fields.require("model", "\"h200_nvl\"", text)?,
        uuid: fields.text("uuid")?.unwrap_or_default(),
        driver: fields.text("driver")?,
        power_limit_watts: fields.parse("power_limit_watts", watts)?,
        idle_watts: fields.parse("idle_watts", watts)?,
        timings: fields.list("timing")?.iter().map(timing).collect::<Result<_>>()?,
    };
    if card.idle_watts.zip(card.power_limit_watts).is_some_and(|(idle, limit)| idle > limit) {
        return Err(setting.problem("idle_watts is above power_limit_watts", "correct or remove one of the two"));
    }
    fields.finish().map(|()| card)
}

fn timing(setting: &Setting) -> Result<Timing> {
    let mut fields = Fields::of(setting)?;
    let amount = |text: &str| real(text, 0.0..=1e9);
    let timing = Timing {
        load: fields.require("load", "\"fp32\"", |text| Ok(text.to_lowercase()))?,
        profile: fields.text("profile")?,
        copies: fields.parse("copies", |text| count(text, 1..=4))?.unwrap_or(1),
        rate: fields.require("rate", "50.0", |text| real(text, 1e-9..=1e9))?,
        unit: fields.require("unit", "\"TFLOPS\"", |text| Ok(text.to_owned()))?,
        spread: fields.parse("spread", amount)?,
        samples: fields.parse("samples", |text| count(text, 1..=u32::MAX))?.unwrap_or(1),
        watts: fields.parse("watts", amount)?,
        sm_clock_mhz: fields.parse("sm_clock_mhz", |text| count(text, 0..=100_000))?,
        start_seconds: fields.parse("start_seconds", amount)?,
        launch_microseconds: fields.parse("launch_microseconds", amount)?,
    };
    fields.finish().map(|()| timing)
}

/// Warns of measurements that change nothing, because the other side of their ratio is missing.
pub fn warn_of_unused(setting: &Setting, site: &Site, used: &[&JobClass], notes: &mut Notes) {
    let cluster = &site.cluster;
    if used.is_empty() {
        let fix = "set run_times_on, or give jobs a class";
        return notes.warn(setting.problem("no job has a class, so no run time follows the measurements", fix));
    }
    let is_known = |load: &str| match load.strip_prefix(Timing::CLASS_PREFIX) {
        Some(class) => site.class_named(class).is_some(),
        None => Bound::NAMED.iter().any(|(name, _)| *name == load),
    };
    let timings = cluster.cards.iter().flat_map(|card| &card.measured).flat_map(|card| &card.timings);
    for timing in timings.filter(|timing| !is_known(&timing.load)) {
        let cause = format!("{} names no kernel or class, so its timings are not used", quoted(&timing.load));
        notes.warn(setting.problem(cause, "add a [class.NAME] table of that name"));
    }
    for (id, kind) in cluster.gpu_types.entries() {
        let Some(card) = kind.card.map(|card| &cluster.cards[card]).filter(|card| !card.measured.is_empty()) else {
            continue;
        };
        let slices_timed = card.measured.iter().flat_map(|one| &one.timings).any(|timing| timing.profile.is_some());
        for class in used.iter().filter(|class| class.limited_by != Bound::Host) {
            let (speed, reference) = (Speed::of(cluster, class, id), &cluster.cards[class.reference]);
            if speed.card.is_some_and(|ratio| ratio.basis != Basis::Measured) {
                notes.warn(setting.problem(
                    format!(
                        "no load was timed on both the {} and the {}, so their ratio is not measured",
                        card.title, reference.title
                    ),
                    format!("calibrate both, or state run times with run_times_on = \"{}\"", card.model),
                ));
            }
            if slices_timed && speed.slice.is_some_and(|ratio| ratio.basis != Basis::Measured) {
                notes.warn(setting.problem(
                    format!(
                        "{} was not timed beside a whole {}, so their ratio is not measured",
                        kind.name, card.title
                    ),
                    "calibrate that profile, and a GPU of the same model with MIG off",
                ));
            }
        }
    }
}
