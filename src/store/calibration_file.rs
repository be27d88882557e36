//! Adds what `live calibrate` measured to a calibration file.

use std::path::Path;

use serde::Serialize;

use super::single_files::{append_text, try_out_folder_of};
use crate::base::{Origin, Result};
use crate::io::paths;
use crate::model::MeasuredCard;
use crate::scenario::calibration::{FIRST_LINE, FORMAT, entries_of};
use crate::settings::Notes;
use crate::settings::toml_settings;

/// What one `live calibrate` measured.
#[derive(Serialize)]
pub struct CalibrationFile<'a> {
    format: i64,
    gresim: &'static str,
    measured_at: String,
    /// What was timed, if not the built-in kernels.
    command: Option<&'a str>,
    card: &'a [MeasuredCard],
}

/// Cards for the end of a file, each with what the top of a new file would say of it.
#[derive(Serialize)]
struct AddedCards<'a> {
    card: Vec<AddedCard<'a>>,
}

#[derive(Serialize)]
struct AddedCard<'a> {
    measured_at: &'a str,
    command: Option<&'a str>,
    #[serde(flatten)]
    card: &'a MeasuredCard,
}

impl<'a> CalibrationFile<'a> {
    pub fn new(card: &'a [MeasuredCard], command: Option<&'a str>) -> Self {
        let measured_at = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        Self { format: FORMAT, gresim: env!("CARGO_PKG_VERSION"), measured_at, command, card }
    }

    /// Checks, before anything is measured, that the path is free or holds a calibration that cards can be added to.
    pub fn claim(path: &Path) -> Result<()> {
        if path.symlink_metadata().is_ok() {
            let earlier = path.is_file().then(|| std::fs::read_to_string(path).ok()).flatten().unwrap_or_default();
            let with_a_card = toml_settings::parse(&format!("{earlier}\n[[card]]"), &Origin::file(path));
            if !earlier.contains("[[card]]") || with_a_card.is_err() {
                return Err(paths::would_be_lost(path, paths::NOT_OURS));
            }
            entries_of(path, &mut Notes::default())?;
        }
        try_out_folder_of(path)
    }

    /// Adds the cards to the end of the file, which keeps every byte that it has.
    pub fn write(&self, path: &Path) -> Result<()> {
        Self::claim(path)?;
        let added = |card| AddedCard { measured_at: &self.measured_at, command: self.command, card };
        let texts = toml::to_string(self).and_then(|new_file| {
            let addition = toml::to_string(&AddedCards { card: self.card.iter().map(added).collect() })?;
            Ok([format!("{FIRST_LINE}{new_file}"), format!("\n{addition}")])
        });
        let [new_file, addition] = texts.map_err(|error| paths::unwritable(path, &error))?;
        append_text(path, &new_file, &addition)
    }
}
