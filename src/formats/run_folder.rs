//! A folder of results. Earlier ones stay whole until every new file has been written.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use tempfile::NamedTempFile;

use super::manifest::{MANIFEST, Manifest, Mark, is_same_file};
use super::output::{self, not_ours, stage, unwritable, write_table};
use super::sheet::Sheet;
use super::{Loaded, Origin};

pub struct RunFolder {
    path: PathBuf,
    command: &'static str,
    inputs: Vec<PathBuf>,
    earlier: Manifest,
    /// Of the files that are there, by name, time of last change and size, so that each is hashed once.
    found: RefCell<BTreeMap<(String, SystemTime, u64), Option<Mark>>>,
    staged: Vec<(&'static str, NamedTempFile)>,
}

impl RunFolder {
    /// Checks, before any work is done, that none of `names` would replace anything but gresim's own results.
    pub fn open(path: &Path, command: &'static str, names: &[&str], inputs: &[PathBuf]) -> Loaded<Self> {
        if path.exists() && !path.is_dir() {
            return Err(not_ours(path));
        }
        let earlier = Manifest::find(path)?.unwrap_or_default();
        let (found, staged) = Default::default();
        let folder = Self { path: path.into(), command, inputs: inputs.into(), earlier, found, staged };
        names.iter().chain(&[MANIFEST]).try_for_each(|name| folder.claim(name).map(drop))?;
        Ok(folder)
    }

    fn is_input(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| is_same_file(input, &self.path.join(name)))
    }

    fn present_mark(&self, name: &str) -> Option<Mark> {
        let path = self.path.join(name);
        let key = path.metadata().and_then(|own| Ok((name.into(), own.modified()?, own.len()))).ok()?;
        self.found.borrow_mut().entry(key).or_insert_with(|| Mark::of(&path, self.command).ok()).clone()
    }

    /// The mark that a file still fits.
    fn mark_of(&self, name: &str) -> Option<&Mark> {
        let (marks, present) = (self.earlier.marks.get(name)?, self.present_mark(name)?);
        marks.iter().find(|mark| mark.has_content_of(&present))
    }

    fn claim(&self, name: &str) -> Loaded<PathBuf> {
        let target = self.path.join(name);
        // A run's own scenario may be edited and run again, since what replaces it has the edits.
        let is_repeated = name == "scenario.toml" && self.is_input(name);
        if target.symlink_metadata().is_err() {
            Ok(target)
        } else if !target.is_file() || !self.earlier.files.iter().any(|ours| ours == name) {
            Err(not_ours(&target))
        } else if self.earlier.marks.contains_key(name) && self.mark_of(name).is_none() && !is_repeated {
            let cause = "this file has been changed since gresim wrote it, and would be lost";
            Err(Origin::file(&target).problem(cause, "move it away, or give another --out"))
        } else {
            Ok(target)
        }
    }

    pub fn add_text(&mut self, name: &'static str, text: &str) -> Loaded<()> {
        self.add_copy(name, text.as_bytes())
    }

    pub fn add_copy(&mut self, name: &'static str, mut content: impl Read) -> Loaded<()> {
        self.staged.push((name, stage(&self.claim(name)?, |file| io::copy(&mut content, file).map(drop))?));
        Ok(())
    }

    /// As CSV or Parquet, by the name's ending.
    pub fn add_table(&mut self, name: &'static str, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> Loaded<()> {
        self.staged.push((name, stage(&self.claim(name)?, |file| write_table(name, file, fill))?));
        Ok(())
    }

    pub fn try_out(&self) -> Loaded<()> {
        output::try_out(&self.path.join(MANIFEST))
    }

    fn stage_manifest(&self, manifest: &Manifest) -> Loaded<NamedTempFile> {
        stage(&self.path.join(MANIFEST), |file| writeln!(file, "{}", serde_json::to_string_pretty(manifest)?))
    }

    /// Puts the new files in place. Of the earlier ones it removes only this command's, unchanged and not read.
    pub fn commit(mut self, seed: u64) -> Loaded<()> {
        let is_inside = |name: &&String| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        let present = self
            .earlier
            .files
            .iter()
            .filter(is_inside)
            .filter(|name| *name != MANIFEST && self.path.join(name).is_file());
        let old: BTreeMap<_, _> = present.map(|name| (name.clone(), self.mark_of(name).cloned())).collect();
        let mut new = BTreeMap::new();
        for (name, file) in &self.staged {
            let mark =
                Mark::of(file.path(), self.command).map_err(|error| unwritable(&self.path.join(name), &error))?;
            new.insert(name.to_string(), mark);
        }
        let is_stale = |name: &String| {
            let is_its_own = match &old[name] {
                Some(mark) => mark.by == self.command,
                // A manifest without marks does not say whose its files are. The tables beside jobs.csv are a run's.
                None => {
                    !self.earlier.marks.contains_key(name) && name.ends_with(".csv") && old.contains_key("jobs.csv")
                }
            };
            is_its_own && !new.contains_key(name) && !self.is_input(name)
        };
        let stale: Vec<_> = old.keys().filter(|name| is_stale(name)).cloned().collect();
        let kept = old.keys().filter(|name| !new.contains_key(*name) && !stale.contains(name));

        let mut manifest = Manifest::new(seed, &self.inputs);
        manifest.files = self.staged.iter().map(|(name, _)| name.to_string()).chain(kept.clone().cloned()).collect();
        manifest.files.push(MANIFEST.into());
        manifest.marks = kept.filter_map(|name| Some((name.clone(), self.earlier.marks.get(name)?.clone()))).collect();
        manifest.marks.extend(new.iter().map(|(name, mark)| (name.clone(), vec![mark.clone()])));
        let last = self.stage_manifest(&manifest)?;
        // Until the last, a manifest that knows both sets stands in, so that a kill half-way leaves no file unclaimed.
        manifest.files.extend(stale.iter().cloned());
        for name in old.keys().filter(|name| new.contains_key(*name) || stale.contains(name)) {
            manifest.marks.entry(name.clone()).or_default().extend(self.present_mark(name));
        }
        let first = self.stage_manifest(&manifest)?;

        let put = |name: &str, file: NamedTempFile| {
            file.persist(self.path.join(name)).map(drop).map_err(|error| unwritable(&self.path.join(name), &error))
        };
        put(MANIFEST, first)?;
        self.staged.drain(..).try_for_each(|(name, file)| put(name, file))?;
        // One may be gone already.
        stale.iter().for_each(|name| _ = fs::remove_file(self.path.join(name)));
        put(MANIFEST, last)?;
        output::clear_leftovers(&self.path);
        Ok(())
    }
}
