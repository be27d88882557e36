//! What each variant of a study was loaded from, so that a run is used again only if none of that has changed.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::variant::Variant;
use crate::base::{Origin, Result};
use crate::io::InputFile;
use crate::scenario::{Base, Input};
use crate::store::fingerprint;

pub struct Fingerprints<'a> {
    bases: &'a [Base],
    /// Each base's settings, and whatever else changes a run's score.
    settings: Vec<String>,
    seen: Mutex<Seen>,
}

#[derive(Default)]
struct Seen {
    /// Each as it was when it was first opened.
    files: BTreeMap<PathBuf, InputFile>,
    /// Each variant's fingerprint and files. One that reads a pipe has no fingerprint.
    variants: BTreeMap<Variant, (Option<String>, Vec<InputFile>)>,
}

impl<'a> Fingerprints<'a> {
    pub fn new(bases: &'a [Base], method: &str) -> Self {
        Self {
            bases,
            settings: bases.iter().map(|base| base.settings_text() + method).collect(),
            seen: Mutex::default(),
        }
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The variant's input, that of its earlier period if it has one, and its fingerprint.
    pub fn load(&self, variant: &Variant) -> Result<(Input, Option<Input>, Option<String>)> {
        let base = &self.bases[variant.base];
        let input = base.input(&variant.settings)?;
        let earlier = variant.after.as_ref().map(|settings| base.input(settings)).transpose()?;
        let notes = [&base.notes, &input.notes].into_iter().chain(earlier.as_ref().map(|earlier| &earlier.notes));
        let (mut seen, mut files) = (self.seen(), Vec::new());
        for file in notes.flat_map(|notes| &notes.files) {
            let first = seen.files.entry(file.absolute_path()).or_insert_with(|| file.clone());
            if !first.has_content_of(file) {
                let cause = "this input was changed while the study ran";
                return Err(Origin::file(&file.path).problem(cause, "run the study again"));
            }
            files.push(first.clone());
        }
        let fingerprint = fingerprint(&self.settings[variant.base], &files);
        seen.variants.insert(variant.clone(), (fingerprint.clone(), files));
        Ok((input, earlier, fingerprint))
    }

    pub fn of(&self, variant: &Variant) -> Result<Option<String>> {
        let known = self.seen().variants.get(variant).map(|(fingerprint, _)| fingerprint.clone());
        known.map_or_else(|| self.load(variant).map(|(.., fingerprint)| fingerprint), Ok)
    }

    /// Each file of the bases and of these variants, once.
    pub fn files_of<'b>(&self, variants: impl Iterator<Item = &'b Variant>) -> Vec<InputFile> {
        let seen = self.seen();
        let of_variants = variants.filter_map(|variant| seen.variants.get(variant)).flat_map(|(_, files)| files);
        let all = self.bases.iter().flat_map(|base| &base.notes.files).chain(of_variants);
        let mut paths = rustc_hash::FxHashSet::default();
        all.filter(|file| paths.insert(file.absolute_path())).cloned().collect()
    }
}
