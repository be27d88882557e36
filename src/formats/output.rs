//! Writes results whole or not at all, and never over a file that gresim did not write.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Component, Path, PathBuf};

use flate2::{Compression, write::GzEncoder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;

use super::parquet::{self, write_parquet};
use super::sheet::{Sheet, write_csv};
use super::table::Source;
use super::{Loaded, Origin, Problem, check_format, text, traces};
use crate::model::Trace;

const MANIFEST: &str = "run.json";
const FORMAT: i64 = 1;

/// What it takes to repeat a run, beside its `scenario.toml`, and which files in the folder are gresim's.
#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
pub struct Manifest {
    format: i64,
    gresim: String,
    seed: u64,
    inputs: Vec<InputFile>,
    files: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct InputFile {
    path: String,
    /// Unknown for a pipe.
    sha256: Option<String>,
}

impl Manifest {
    pub fn new(seed: u64, inputs: &[PathBuf]) -> Self {
        let input = |path: &PathBuf| InputFile {
            path: std::path::absolute(path).unwrap_or(path.clone()).display().to_string(),
            sha256: path.is_file().then(|| sha256(path).ok()).flatten(),
        };
        Self {
            format: FORMAT,
            gresim: env!("CARGO_PKG_VERSION").into(),
            seed,
            inputs: inputs.iter().map(input).collect(),
            files: Vec::new(),
        }
    }

    pub fn read(folder: &Path) -> Loaded<Self> {
        let path = folder.join(MANIFEST);
        let manifest = fs::read(&path).ok().and_then(|bytes| serde_json::from_slice::<Self>(&bytes).ok());
        let not_a_run =
            || Origin::file(folder).problem("this is not the folder of a run", "give the --out folder of gresim run");
        let manifest = manifest.filter(|manifest| !manifest.gresim.is_empty()).ok_or_else(not_a_run)?;
        check_format(&manifest.format.max(1).to_string(), FORMAT).map_err(|fault| fault.at(&Origin::file(&path)))?;
        Ok(manifest)
    }

    /// An input that is gone is missed only if `scenario.toml` still needs it.
    pub fn check_inputs(&self) -> Loaded<()> {
        let has_changed = |input: &&InputFile| {
            sha256(Path::new(&input.path)).ok().zip(input.sha256.as_ref()).is_some_and(|(now, then)| now != *then)
        };
        match self.inputs.iter().filter(|input| Path::new(&input.path).is_file()).find(has_changed) {
            Some(input) => {
                Err(Origin::named(&input.path)
                    .problem("this input has changed since the run", "put it back, or run again"))
            }
            None => Ok(()),
        }
    }
}

fn sha256(path: &Path) -> io::Result<String> {
    let (mut file, mut hash, mut block) = (File::open(path)?, Sha256::new(), vec![0; 1 << 16]);
    while let count @ 1.. = file.read(&mut block)? {
        hash.update(&block[..count]);
    }
    Ok(hash.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}

pub(super) fn unwritable(path: &Path, error: &dyn std::fmt::Display) -> Problem {
    Origin::file(path).problem(
        format!("cannot be written: {error}"),
        "check the path, its permissions and the free space, or give another --out",
    )
}

pub(super) fn not_ours(path: &Path) -> Problem {
    Origin::file(path).problem("this file exists, and gresim did not write it", "move it away, or give another --out")
}

/// Writes beside `target`, under a temporary name that vanishes unless it is persisted.
fn stage(target: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Loaded<NamedTempFile> {
    let staged = || {
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = tempfile::Builder::new().prefix(".gresim-").make_in(folder, |path| File::create_new(path))?;
        write(file.as_file_mut())?;
        file.as_file().sync_data().map(|()| file)
    };
    staged().map_err(|error| unwritable(target, &error))
}

/// A run's folder. Earlier results stay whole until every new file has been written.
pub struct RunFolder {
    path: PathBuf,
    earlier_files: Vec<String>,
    staged: Vec<(&'static str, NamedTempFile)>,
}

impl RunFolder {
    /// Checks, before any work is done, that none of `names` would replace a stranger's file.
    pub fn open(path: &Path, names: &[&str]) -> Loaded<Self> {
        let manifest_path = path.join(MANIFEST);
        let earlier = fs::read(&manifest_path).ok().and_then(|bytes| serde_json::from_slice::<Manifest>(&bytes).ok());
        let earlier = earlier.filter(|manifest| !manifest.gresim.is_empty()).unwrap_or_default();
        check_format(&earlier.format.max(1).to_string(), FORMAT)
            .map_err(|fault| fault.at(&Origin::file(&manifest_path)))?;
        if path.exists() && !path.is_dir() {
            return Err(not_ours(path));
        }
        let folder = Self { path: path.into(), earlier_files: earlier.files, staged: Vec::new() };
        names.iter().chain(&[MANIFEST]).try_for_each(|name| folder.claim(name).map(drop))?;
        Ok(folder)
    }

    fn claim(&self, name: &str) -> Loaded<PathBuf> {
        let target = self.path.join(name);
        let is_ours = target.is_file() && self.earlier_files.iter().any(|ours| ours == name);
        if target.symlink_metadata().is_ok() && !is_ours { Err(not_ours(&target)) } else { Ok(target) }
    }

    pub fn add_text(&mut self, name: &'static str, text: &str) -> Loaded<()> {
        self.staged.push((name, stage(&self.claim(name)?, |file| file.write_all(text.as_bytes()))?));
        Ok(())
    }

    pub fn add_copy(&mut self, name: &'static str, mut content: impl Read) -> Loaded<()> {
        self.staged.push((name, stage(&self.claim(name)?, |file| io::copy(&mut content, file).map(drop))?));
        Ok(())
    }

    pub fn try_out(&self) -> Loaded<()> {
        try_out(&self.path.join(MANIFEST))
    }

    /// As CSV or Parquet, by the name's ending.
    pub fn add_table(&mut self, name: &'static str, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> Loaded<()> {
        self.staged.push((name, stage(&self.claim(name)?, |file| write_table(name, file, fill))?));
        Ok(())
    }

    /// Puts the new files in place, and removes those of the earlier run that they do not replace.
    pub fn commit(mut self, mut manifest: Manifest) -> Loaded<()> {
        manifest.files = self.staged.iter().map(|(name, _)| *name).chain([MANIFEST]).map(String::from).collect();
        let text = serde_json::to_string_pretty(&manifest).map_err(|error| unwritable(&self.path, &error))?;
        self.add_text(MANIFEST, &(text + "\n"))?;
        let is_plain_name =
            |name: &&String| Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        for stale in self.earlier_files.iter().filter(is_plain_name).filter(|name| !manifest.files.contains(name)) {
            // It may be gone already.
            fs::remove_file(self.path.join(stale)).ok();
        }
        // The manifest goes first, so that a kill half-way leaves no file unclaimed.
        self.staged.into_iter().rev().try_for_each(|(name, file)| {
            file.persist(self.path.join(name)).map(drop).map_err(|error| unwritable(&self.path.join(name), &error))
        })
    }
}

fn write_table(name: &str, file: &mut File, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    match name.rsplit('.').next() {
        Some("parquet") => write_parquet(file, fill),
        Some("gz") => {
            let mut compressed = GzEncoder::new(file, Compression::default());
            write_csv(&mut compressed, fill)?;
            compressed.try_finish()
        }
        _ => write_csv(file, fill),
    }
}

/// Replaces only a file with exactly the columns that gresim writes.
pub fn write_trace(path: &Path, trace: &Trace) -> Loaded<()> {
    if path.symlink_metadata().is_ok() {
        let earlier =
            if parquet::is_parquet(path) { parquet::as_table(path) } else { Source::open(path, text::LARGEST_TRACE) };
        earlier
            .ok()
            .filter(|source| source.head.starts_with(traces::COLUMNS[..traces::FIRST_COLUMNS].join(",").as_bytes()))
            .ok_or_else(|| not_ours(path))?;
    }
    replace(path, |file| write_table(&path.to_string_lossy(), file, |sheet| traces::write_rows(trace, sheet)))
}

/// A text file may be replaced only if it begins as gresim's own do.
pub(super) fn replace_own_text(path: &Path, heading: &str, content: &str) -> Loaded<()> {
    let is_ours = || path.is_file() && text::read(path).is_ok_and(|earlier| earlier.starts_with(heading));
    if path.symlink_metadata().is_ok() && !is_ours() {
        return Err(not_ours(path));
    }
    replace(path, |file| file.write_all(content.as_bytes()))
}

pub(super) fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Loaded<()> {
    stage(path, write)?.persist(path).map(drop).map_err(|error| unwritable(path, &error))
}

/// Finds out, before work that cannot be repeated cheaply, whether a file could be written there.
pub(super) fn try_out(path: &Path) -> Loaded<()> {
    stage(path, |_| Ok(())).map(drop)
}
