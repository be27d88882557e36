//! Settings and a trace that are read once, and from which a study makes any number of variants.

use super::input::Input;
use super::sources::{Sources, assign, complete, gather, read_trace};
use crate::base::{Origin, Result, printable};
use crate::formats::traces::file::TraceFile;
use crate::settings::Notes;
use crate::settings::toml_settings;
use crate::settings::tree::Setting;

/// A variant that changes one of these needs the trace read again.
const READING: [&str; 9] =
    ["trace", "clustername", "fields", "timezone", "from", "policy", "mapping", "map", "replay_unstarted"];

pub struct Base {
    pub(super) tree: Setting,
    file: Option<TraceFile>,
    pub notes: Notes,
}

impl Base {
    pub fn read(sources: &Sources) -> Result<Self> {
        let mut notes = Notes::default();
        let tree = gather(sources, &mut notes)?;
        Ok(Self { file: read_trace(&tree, None, &mut notes)?, tree, notes })
    }

    pub fn has(&self, key: &str) -> bool {
        self.tree.get(key).is_some()
    }

    pub fn has_at(&self, path: &[&str]) -> bool {
        path.iter().try_fold(&self.tree, |table, key| table.get(key)).is_some()
    }

    pub fn origin(&self, key: &str) -> &Origin {
        &self.tree.get(key).unwrap_or(&self.tree).origin
    }

    pub fn slurm_conf(&self) -> Option<&std::path::Path> {
        self.notes.files.iter().map(|file| file.path.as_path()).find(|path| path.ends_with("slurm.conf"))
    }

    /// Gives it these settings, where it has none of its own for them.
    pub fn fill_in(&mut self, scenario: &str) -> Result<()> {
        let defaults = toml_settings::parse(scenario, &self.tree.origin)?;
        let stated = std::mem::replace(&mut self.tree, defaults);
        self.tree.merge(stated);
        Ok(())
    }

    /// A trace gives seeds by being drawn again: whole users if they `shift`, or else the same days, shaken.
    pub fn draw_seeds(&mut self, shift: bool) -> Result<()> {
        if self.file.is_some() && !self.has("resample") {
            // A scenario's own duration is meant for its groups, as it is when `run` replays a trace on it.
            self.tree.entries_mut().retain(|entry| !entry.is("duration") || entry.origin.line_number() == 0);
            self.fill_in(&format!("resample.shift = {shift}"))
        } else {
            Ok(())
        }
    }

    /// Each of `settings` is `KEY=VALUE`.
    pub fn input(&self, settings: &[String]) -> Result<Input> {
        let (mut tree, mut notes) =
            (self.tree.clone(), Notes { database: self.notes.database.clone(), ..Notes::default() });
        for setting in settings {
            assign(&mut tree, setting, &Origin::named(&printable(setting)))?;
        }
        let root = |setting: &'_ String| setting.split(['=', '.']).next().unwrap_or_default().trim().to_lowercase();
        let reads_again = settings.iter().any(|setting| READING.contains(&root(setting).as_str()));
        let file = if reads_again { read_trace(&tree, None, &mut notes)? } else { self.file.clone() };
        complete(tree, file, notes)
    }

    pub fn settings_text(&self) -> String {
        toml_settings::write(&self.tree)
    }
}
