//! The runs that a study has finished, kept in its folder until it is done, so that it can go on after a kill.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use ring::digest::{SHA256, digest};

use crate::base::{Origin, Result};
use crate::io::commit::Lock;
use crate::io::hash::hex;
use crate::io::paths::unwritable;
use crate::io::{InputFile, text};

const FOLDER: &str = "unfinished";
const PREFIX: &str = "gresim-";

/// It changes with the settings, with any of the files, and with the build of gresim. `None` if a file cannot be hashed.
pub fn fingerprint(settings: &str, files: &[InputFile]) -> Option<String> {
    let program = std::env::current_exe().and_then(fs::metadata).ok();
    let build = program.map(|program| (program.len(), program.modified().ok()));
    let hashes: Vec<_> = files.iter().map(InputFile::sha256).collect::<Option<_>>()?;
    Some(hex(&digest(&SHA256, format!("{build:?} {hashes:?} {settings}").as_bytes()).as_ref()[..12]))
}

pub struct Journal {
    folder: PathBuf,
    /// The file that this process adds to.
    file: Option<File>,
    lock: Option<Lock>,
}

impl Journal {
    /// For a task of a job array, which adds to the journal of the study that submitted it.
    pub fn of_task(out: &Path) -> Self {
        Self { folder: out.join(FOLDER), file: None, lock: None }
    }

    pub fn of_study(out: &Path) -> Result<Self> {
        let lock = Lock::take(&out.join(".gresim-study.lock"), false).map_err(|error| unwritable(out, &error))?;
        let in_use = || {
            Origin::file(out).problem("another study is running in this folder", "wait for it, or give another --out")
        };
        Ok(Self { lock: Some(lock.ok_or_else(in_use)?), ..Self::of_task(out) })
    }

    fn files(&self) -> impl Iterator<Item = PathBuf> + use<> {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)).map(|entry| entry.path())
    }

    /// Each process writes a file of its own, so a line that was cut short is always the last.
    pub fn entries(&self) -> Vec<String> {
        let texts = self
            .files()
            .filter(|path| path.extension().is_some_and(|ending| ending == "runs"))
            .flat_map(fs::read_to_string);
        let whole = |line: &str| line.strip_suffix('\n').map(String::from);
        texts.flat_map(|text| text.split_inclusive('\n').filter_map(whole).collect::<Vec<_>>()).collect()
    }

    fn new_file(&self, ending: &str) -> Result<(File, PathBuf)> {
        let made = fs::create_dir_all(&self.folder)
            .and_then(|()| tempfile::Builder::new().prefix(PREFIX).suffix(ending).tempfile_in(&self.folder));
        made.and_then(|file| Ok(file.keep()?)).map_err(|error| unwritable(&self.folder, &error))
    }

    pub fn add(&mut self, entry: &str) -> Result<()> {
        let file = self.file.take().map_or_else(|| self.new_file(".runs").map(|(file, _)| file), Ok)?;
        let line = format!("{entry}\n");
        self.file.insert(file).write_all(line.as_bytes()).map_err(|error| unwritable(&self.folder, &error))
    }

    /// Work for the tasks of a job array, one to a line.
    pub fn post(&self, lines: &[String]) -> Result<PathBuf> {
        let (mut file, path) = self.new_file(".batch")?;
        file.write_all(lines.join("\n").as_bytes()).map_err(|error| unwritable(&path, &error))?;
        Ok(path)
    }

    pub fn posted(batch: &Path, task: usize) -> Result<String> {
        let line = text::read(batch, &mut Vec::new())?.lines().nth(task).map(String::from);
        line.ok_or_else(|| Origin::file(batch).problem("the batch has no such task", "run the study again"))
    }

    pub fn clear(&mut self) {
        // What is left does no harm.
        self.files().for_each(|path| _ = fs::remove_file(path));
        fs::remove_dir(&self.folder).ok();
        self.lock = None;
    }
}
