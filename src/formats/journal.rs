//! The runs that a study has finished, kept in its folder until it is done, so that it can go on after a kill.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use super::output::unwritable;
use super::{Loaded, Origin, text};

const FOLDER: &str = "unfinished";
const PREFIX: &str = "gresim-";

pub struct Journal {
    folder: PathBuf,
    /// Begins each line. Those of other inputs are passed over.
    fingerprint: String,
    own: Option<File>,
}

impl Journal {
    pub fn new(out: &Path, fingerprint: String) -> Self {
        Self { folder: out.join(FOLDER), fingerprint, own: None }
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
        let whole = |line: &str| Some(line.strip_prefix(&self.fingerprint)?.strip_suffix('\n')?.to_owned());
        texts.flat_map(|text| text.split_inclusive('\n').filter_map(whole).collect::<Vec<_>>()).collect()
    }

    fn new_file(&self, ending: &str) -> Loaded<(File, PathBuf)> {
        let made = fs::create_dir_all(&self.folder)
            .and_then(|()| tempfile::Builder::new().prefix(PREFIX).suffix(ending).tempfile_in(&self.folder));
        made.and_then(|file| Ok(file.keep()?)).map_err(|error| unwritable(&self.folder, &error))
    }

    pub fn add(&mut self, entry: &str) -> Loaded<()> {
        let file = self.own.take().map_or_else(|| self.new_file(".runs").map(|(file, _)| file), Ok)?;
        let line = format!("{}{entry}\n", self.fingerprint);
        self.own.insert(file).write_all(line.as_bytes()).map_err(|error| unwritable(&self.folder, &error))
    }

    /// Work for the tasks of a job array, one to a line.
    pub fn post(&self, lines: &[String]) -> Loaded<PathBuf> {
        let (mut file, path) = self.new_file(".batch")?;
        write!(file, "{}\n{}", self.fingerprint, lines.join("\n")).map_err(|error| unwritable(&path, &error))?;
        Ok(path)
    }

    pub fn posted(&self, batch: &Path, task: usize) -> Loaded<String> {
        let text = text::read(batch)?;
        let own = text.lines().nth(task + 1).filter(|_| text.lines().next() == Some(&self.fingerprint));
        own.map(String::from).ok_or_else(|| {
            Origin::file(batch)
                .problem("the study's inputs have changed, or it has no such task", "run the study again")
        })
    }

    pub fn clear(&self) {
        // What is left does no harm.
        self.files().for_each(|path| _ = fs::remove_file(path));
        fs::remove_dir(&self.folder).ok();
    }
}
