//! Calibration files, which `live calibrate` writes and any scenario can load.

use std::path::Path;

use serde::Serialize;

use super::settings::{Fields, Setting};
use super::site::card_named;
use super::values::{count, real};
use super::{Loaded, Notes, Origin, check_format, output, quoted, text, toml_settings};
use crate::model::{Basis, Bound, Card, CardId, Figure, IdVec, JobClass, MeasuredCard, Site, Speed, Timing};

const FORMAT: i64 = 1;
const FIRST_LINE: &str = "# A gresim calibration. Load it with --calibration, or with `calibration` in a scenario.\n";

#[derive(Serialize)]
pub struct CalibrationFile<'a> {
    format: i64,
    gresim: &'static str,
    measured_at: String,
    /// What was timed, if not the built-in kernels.
    command: Option<&'a str>,
    card: &'a [MeasuredCard],
}

impl<'a> CalibrationFile<'a> {
    pub fn new(card: &'a [MeasuredCard], command: Option<&'a str>) -> Self {
        let measured_at = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        Self { format: FORMAT, gresim: env!("CARGO_PKG_VERSION"), measured_at, command, card }
    }

    /// Checks, before anything is measured, that the path is free or holds an earlier calibration.
    pub fn claim(path: &Path) -> Loaded<()> {
        let is_ours = || text::read(path).is_ok_and(|text| text.lines().next() == FIRST_LINE.lines().next());
        if path.symlink_metadata().is_ok() && !is_ours() { Err(output::not_ours(path)) } else { output::try_out(path) }
    }

    pub fn write(&self, path: &Path) -> Loaded<()> {
        Self::claim(path)?;
        let text = toml::to_string(self).map_err(|error| output::unwritable(path, &error))?;
        output::replace(path, |file| std::io::Write::write_all(file, [FIRST_LINE, &text].concat().as_bytes()))
    }
}

/// Gives the catalogue's cards what the files in `setting` measured on them.
pub fn load(setting: &Setting, cards: &mut IdVec<CardId, Card>, notes: &mut Notes) -> Loaded<()> {
    let mut meanings = std::collections::BTreeMap::new();
    for path in setting.items() {
        let path = path.as_text()?;
        let file = toml_settings::parse(&text::read(Path::new(&path))?, &Origin::file(Path::new(&path)))?;
        notes.used(Path::new(&path));
        let mut fields = Fields::of(&file)?;
        fields.require("format", "1", |text| check_format(text, FORMAT))?;
        fields.ignore(&["gresim", "measured_at"]);
        let command = fields.text("command")?;
        let entries = fields.list("card")?;
        if entries.is_empty() {
            return Err(
                file.problem("this is no calibration: it has no [[card]]", "make one with: gresim live calibrate")
            );
        }
        fields.finish()?;
        for entry in entries {
            let measured = card(entry)?;
            for (timing, setting) in
                measured.timings.iter().zip(entry.get("timing").into_iter().flat_map(Setting::items))
            {
                let meaning = (timing.unit.to_lowercase(), command.clone());
                if *meanings.entry(timing.load.clone()).or_insert_with(|| meaning.clone()) != meaning {
                    let cause = format!("{} was timed before with another unit or command", quoted(&timing.load));
                    return Err(setting.problem(cause, "time the same command everywhere, or leave one file out"));
                }
            }
            match card_named(cards, &measured.model) {
                Ok(id) => adopt(&mut cards[id], measured),
                Err(_) => notes.warn(entry.problem(
                    format!("the catalogue has no {}, so its measurements are not used", quoted(&measured.model)),
                    "describe the card under [cards.NAME], as `gresim live inventory` does",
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

fn card(setting: &Setting) -> Loaded<MeasuredCard> {
    let mut fields = Fields::of(setting)?;
    let (text, watts) = (|text: &str| Ok(text.to_owned()), |text: &str| real(text, 0.0..=1e5));
    let card = MeasuredCard {
        name: fields.require("name", "\"NVIDIA H200 NVL\"", text)?,
        model: fields.require("model", "\"h200_nvl\"", text)?,
        uuid: fields.text("uuid")?.unwrap_or_default(),
        driver: fields.text("driver")?,
        power_limit_watts: fields.parse("power_limit_watts", watts)?,
        idle_watts: fields.parse("idle_watts", watts)?,
        timings: fields.list("timing")?.iter().map(timing).collect::<Loaded<_>>()?,
    };
    if card.idle_watts.zip(card.power_limit_watts).is_some_and(|(idle, limit)| idle > limit) {
        return Err(setting.problem("idle_watts is above power_limit_watts", "mend or remove one of the two"));
    }
    fields.finish().map(|()| card)
}

fn timing(setting: &Setting) -> Loaded<Timing> {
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
                    "calibrate that profile, and a card of the same model with MIG off",
                ));
            }
        }
    }
}
