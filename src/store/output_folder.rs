//! A folder that a command writes to. Its earlier files stay whole until every new one has been written.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use super::manifest::{Manifest, Mark};
use crate::base::{Origin, Result};
use crate::io::commit::{LockedFolder, Step, is_inside};
use crate::io::hash::Stamp;
use crate::io::parquet::write_parquet;
use crate::io::paths::{NOT_OURS, folder_of, unwritable, would_be_lost};
use crate::io::sheet::write_csv;
use crate::io::{InputFile, Sheet, is_same_file};

/// Copying a folder gives its files times that are about this far apart.
const TIME_TO_COPY: Duration = Duration::from_secs(2);

/// What the files are, which decides how gresim keeps track of them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Contents {
    /// All results of a command, listed in `run.json`. They take the place of all its earlier ones.
    Results,
    /// Files among the user's other files, listed in a hidden file. gresim may write them again.
    SingleFiles,
    /// Files that are the user's from now on. They are not listed, so gresim never replaces them.
    GivenAway,
}

struct NewFile {
    name: String,
    staged: NamedTempFile,
    mark: Mark,
}

pub struct OutputFolder {
    path: PathBuf,
    contents: Contents,
    command: &'static str,
    inputs: Vec<InputFile>,
    is_private: bool,
    keeps_the_rest: bool,
    /// Of the files that are there, so that each is hashed once.
    marks_found: RefCell<BTreeMap<Stamp, Option<Mark>>>,
    new_files: Vec<NewFile>,
}

impl OutputFolder {
    /// For a command's results. It checks, before any work is done, that each of `names` may be written.
    pub fn open(path: &Path, command: &'static str, names: &[&str], inputs: &[InputFile]) -> Result<Self> {
        let folder = Self::new(path, Contents::Results, command, inputs);
        if path.is_dir() {
            let _locked = folder.lock()?;
            let manifest = folder.manifest()?;
            names.iter().try_for_each(|name| folder.check_replaceable(name, &manifest))?;
        } else if path.exists() {
            return Err(would_be_lost(path, NOT_OURS));
        }
        // An input may be changed while the work goes on.
        inputs.iter().for_each(|input| _ = input.sha256());
        Ok(folder)
    }

    pub(super) fn new(path: &Path, contents: Contents, command: &'static str, inputs: &[InputFile]) -> Self {
        let (marks_found, new_files) = Default::default();
        Self {
            path: path.into(),
            contents,
            command,
            inputs: inputs.into(),
            is_private: false,
            keeps_the_rest: false,
            marks_found,
            new_files,
        }
    }

    /// Only the owner can read what is written. That is also so if it is true of any input.
    pub fn private(self) -> Self {
        Self { is_private: true, ..self }
    }

    /// The command's earlier files stay, where no new one takes their place.
    pub fn keep_the_rest(&mut self) {
        self.keeps_the_rest = true;
    }

    fn permitted_modes(&self) -> u32 {
        if self.is_private || self.inputs.iter().any(|input| input.is_private) { 0o700 } else { 0o777 }
    }

    /// For inputs that were opened as the work went on.
    pub fn set_inputs(&mut self, inputs: Vec<InputFile>) {
        self.inputs = inputs;
    }

    fn lock(&self) -> Result<LockedFolder<'_>> {
        let locked = fs::create_dir_all(folder_of(&self.path))
            .and_then(|()| DirBuilder::new().recursive(true).mode(self.permitted_modes()).create(&self.path))
            .and_then(|()| LockedFolder::new(&self.path));
        locked.map_err(|error| unwritable(&self.path, &error))
    }

    /// Finds out, before work that cannot be repeated cheaply, whether files can be written here.
    pub fn try_out(&self) -> Result<()> {
        self.lock().map(drop)
    }

    fn manifest_name(&self) -> Option<&'static str> {
        match self.contents {
            Contents::Results => Some(Manifest::OF_RESULTS),
            Contents::SingleFiles => Some(".gresim.json"),
            Contents::GivenAway => None,
        }
    }

    fn manifest(&self) -> Result<Manifest> {
        match self.manifest_name().map(|name| self.path.join(name)).filter(|path| path.symlink_metadata().is_ok()) {
            Some(path) => Manifest::read(&path)?.ok_or_else(|| would_be_lost(&path, NOT_OURS)),
            None => Ok(Manifest::default()),
        }
    }

    fn is_input(&self, name: &str) -> bool {
        self.inputs.iter().any(|input| is_same_file(&input.path, &self.path.join(name)))
    }

    /// `None` unless it is a plain file that can be read.
    fn present_mark(&self, name: &str) -> Option<Mark> {
        let path = self.path.join(name);
        let stamp = Stamp::of(&path.symlink_metadata().ok().filter(|metadata| metadata.is_file())?);
        self.marks_found.borrow_mut().entry(stamp).or_insert_with(|| Mark::of(&path, self.command).ok()).clone()
    }

    fn present_hash(&self, name: &str) -> Option<String> {
        self.present_mark(name)?.sha256
    }

    /// The file's mark, if it holds exactly what gresim wrote.
    fn mark_if_unchanged(&self, name: &str, manifest: &Manifest) -> Option<Mark> {
        let present = manifest.lists(name).then(|| self.present_mark(name))??;
        // Where an earlier release kept no hash, an edit shows in the file being newer than the manifest.
        let modified = |name: &str| self.path.join(name).metadata().and_then(|metadata| metadata.modified()).ok();
        let is_no_newer = |margin| modified(name) <= modified(Manifest::OF_RESULTS).map(|time| time + margin);
        let Some(marks) = manifest.marks.get(name) else {
            let by = if name.ends_with(".csv") && manifest.lists("jobs.csv") { "run" } else { "" };
            return is_no_newer(TIME_TO_COPY).then(|| Mark { by: by.into(), ..present });
        };
        let fits = |mark: &&Mark| match mark.sha256 {
            Some(_) => mark.sha256 == present.sha256,
            None => mark.bytes == present.bytes && is_no_newer(Duration::ZERO),
        };
        marks.iter().find(fits).map(|mark| Mark { by: mark.by.clone(), ..present.clone() })
    }

    fn check_replaceable(&self, name: &str, manifest: &Manifest) -> Result<()> {
        let target = self.path.join(name);
        if target.symlink_metadata().is_err() {
            Ok(())
        } else if self.is_input(name) {
            Err(Origin::file(&target).problem("this is one of the files that are being read", "give another --out"))
        } else if !manifest.lists(name) {
            Err(would_be_lost(&target, NOT_OURS))
        } else if self.mark_if_unchanged(name, manifest).is_none() {
            Err(would_be_lost(
                &target,
                "this file has been changed since gresim wrote it, and the changes would be lost",
            ))
        } else {
            Ok(())
        }
    }

    fn empty_file(&self, name: &str, locked: &LockedFolder) -> io::Result<NamedTempFile> {
        locked.stage(self.permitted_modes() & if name.ends_with(".sh") { 0o777 } else { 0o666 })
    }

    fn add(&mut self, name: &str, write: impl FnOnce(&mut File) -> io::Result<()>) -> Result<()> {
        let empty = self.empty_file(name, &self.lock()?);
        let written = empty.and_then(|mut staged| {
            write(staged.as_file_mut())?;
            staged.as_file().sync_data()?;
            Ok(NewFile { name: name.into(), mark: Mark::of(staged.path(), self.command)?, staged })
        });
        self.new_files.push(written.map_err(|error| unwritable(&self.path.join(name), &error))?);
        Ok(())
    }

    pub fn add_text(&mut self, name: &str, text: &str) -> Result<()> {
        self.add_copy(name, text.as_bytes())
    }

    pub fn add_copy(&mut self, name: &str, mut content: impl Read) -> Result<()> {
        self.add(name, |file| io::copy(&mut content, file).map(drop))
    }

    /// Makes a file or adds to its end, at once. The lock is held throughout, so that no other addition is lost.
    pub(super) fn append(&self, name: &str, new_file: &str, addition: &str) -> Result<()> {
        let (path, locked) = (self.path.join(name), self.lock()?);
        let extend = || {
            let mut staged = self.empty_file(name, &locked)?;
            if path.exists() {
                io::copy(&mut File::open(&path)?.chain(addition.as_bytes()), &mut staged)?;
            } else {
                staged.write_all(new_file.as_bytes())?;
            }
            staged.as_file().sync_data()?;
            locked.commit(&[self.step_for(name, &staged)?], vec![staged])
        };
        extend().map_err(|error| unwritable(&path, &error))
    }

    /// As CSV, gzipped CSV or Parquet, by the name's ending.
    pub fn add_table(&mut self, name: &str, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> Result<()> {
        self.add(name, |file| match name.to_lowercase().rsplit('.').next() {
            Some("parquet") => write_parquet(file, fill),
            Some("gz") => {
                let mut compressed = GzEncoder::new(file, Compression::default());
                write_csv(&mut compressed, fill)?;
                compressed.try_finish()
            }
            _ => write_csv(file, fill),
        })
    }

    /// `run`, `size` and `tune` share a default folder, and names such as `report.html`. What another command left under
    /// such a name is kept, as `report-size.html`, until that command writes here again.
    fn copy_if_anothers(&self, name: &str, manifest: &Manifest, locked: &LockedFolder) -> io::Result<Option<NewFile>> {
        let anothers =
            self.mark_if_unchanged(name, manifest).filter(|mark| !["", self.command].contains(&mark.by.as_str()));
        let Some((mark, (stem, ending))) = anothers.zip(name.rsplit_once('.')) else { return Ok(None) };
        let mut staged = self.empty_file(name, locked)?;
        io::copy(&mut File::open(self.path.join(name))?, &mut staged)?;
        staged.as_file().sync_data()?;
        let command = mark.by.replace(|character: char| !character.is_ascii_alphabetic(), "_");
        Ok(Some(NewFile { name: format!("{stem}-{command}.{ending}"), staged, mark }))
    }

    /// The step that puts a staged file in its place. It keeps any permissions that the user gave the earlier file.
    fn step_for(&self, name: &str, staged: &NamedTempFile) -> io::Result<Step> {
        let mode = self.path.join(name).metadata().or_else(|_| staged.as_file().metadata())?.mode();
        // Some file systems have no permissions.
        staged.as_file().set_permissions(Permissions::from_mode(mode & self.permitted_modes())).ok();
        let staged_as = staged.path().file_name().map(|name| name.to_string_lossy().into_owned());
        Ok(Step { name: name.into(), staged_as, earlier: self.present_hash(name) })
    }

    /// Puts all new files in place, or none. Of the earlier ones it removes only this command's, unchanged and not read.
    pub fn commit(mut self, seed: u64) -> Result<()> {
        let mut new_files = std::mem::take(&mut self.new_files);
        let locked = self.lock()?;
        let earlier = self.manifest()?;
        let displaced =
            new_files.iter().filter_map(|file| self.copy_if_anothers(&file.name, &earlier, &locked).transpose());
        let displaced = displaced.collect::<io::Result<Vec<_>>>().map_err(|error| unwritable(&self.path, &error))?;
        new_files.extend(displaced);
        for file in &new_files {
            if self.present_hash(&file.name) != file.mark.sha256 || self.is_input(&file.name) {
                self.check_replaceable(&file.name, &earlier)?;
            }
        }
        let mut manifest =
            earlier.next(self.command, if self.contents == Contents::Results { &self.inputs } else { &[] });
        manifest.seed = seed;
        manifest.marks = new_files.iter().map(|file| (file.name.clone(), vec![file.mark.clone()])).collect();
        let mut steps = Vec::new();
        let is_there = |name: &&String| is_inside(&self.path, name) && self.path.join(name).is_file();
        for name in earlier.files.iter().filter(is_there).filter(|name| Some(name.as_str()) != self.manifest_name()) {
            if manifest.marks.contains_key(name) {
                continue;
            }
            let unchanged = (self.contents == Contents::Results).then(|| self.mark_if_unchanged(name, &earlier));
            match unchanged.flatten() {
                Some(mark) if mark.by == self.command && !self.is_input(name) && !self.keeps_the_rest => {
                    steps.push(Step { name: name.clone(), staged_as: None, earlier: mark.sha256 });
                }
                Some(mark) => _ = manifest.marks.insert(name.clone(), vec![mark]),
                // A mark with no hash is dropped, since the new manifest would make the edited file look older.
                None => {
                    let hashed = earlier.marks.get(name).into_iter().flatten().rfind(|mark| mark.sha256.is_some());
                    manifest.marks.extend(hashed.map(|mark| (name.clone(), vec![mark.clone()])));
                }
            }
        }
        manifest.files = manifest.marks.keys().cloned().chain(self.manifest_name().map(String::from)).collect();
        let put_in_place = || {
            let mut staged: Vec<_> = new_files.into_iter().map(|file| (file.name, file.staged)).collect();
            if let Some(name) = self.manifest_name() {
                let mut file = self.empty_file(name, &locked)?;
                writeln!(file, "{}", serde_json::to_string_pretty(&manifest)?)?;
                file.as_file().sync_data()?;
                staged.push((name.into(), file));
            }
            for (name, file) in &staged {
                steps.push(self.step_for(name, file)?);
            }
            locked.commit(&steps, staged.into_iter().map(|(_, file)| file).collect())
        };
        put_in_place().map_err(|error| unwritable(&self.path, &error))
    }
}
