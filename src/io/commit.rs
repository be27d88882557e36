//! Replaces several files of a folder as one change.
//!
//! New files are first written in full under temporary names. Then, under the folder's lock, a list of the renames and
//! removals is saved, carried out and deleted. A process that is killed before the list is saved has changed nothing.
//! If it is killed after that, the next command that reads or writes the folder carries out the rest of the list.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::hash::sha256;
use super::paths::folder_of;

const LOCK: &str = ".gresim.lock";
const PENDING_STEPS: &str = ".gresim-commit.json";
const STAGED_PREFIX: &str = ".gresim-";
const STAGED_LETTERS: usize = 6;

/// A lock on a file that exists only while the lock is held, or after a kill.
pub struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    /// `None` if another process holds it and `waits` is false. On a file system without locks it always succeeds.
    pub fn take(path: &Path, waits: bool) -> io::Result<Option<Self>> {
        loop {
            let file = OpenOptions::new().write(true).create(true).truncate(false).open(path)?;
            if waits {
                file.lock().ok();
            } else if matches!(file.try_lock(), Err(fs::TryLockError::WouldBlock)) {
                return Ok(None);
            }
            // The holder before may have removed the file while this process waited for it.
            let inode = file.metadata()?.ino();
            if path.metadata().is_ok_and(|present| present.ino() == inode) {
                return Ok(Some(Self { path: path.into(), _file: file }));
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // One that stays does no harm.
        fs::remove_file(&self.path).ok();
    }
}

/// One file to replace, add or remove.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub name: String,
    /// The temporary name of what takes its place. `None` removes it.
    pub staged_as: Option<String>,
    /// The SHA-256 of what it holds before the step.
    pub earlier: Option<String>,
}

/// A folder that no other gresim is changing.
pub struct LockedFolder<'a> {
    path: &'a Path,
    _lock: Option<Lock>,
}

impl<'a> LockedFolder<'a> {
    /// Waits for the lock, and then finishes or undoes what a killed process left.
    pub fn new(path: &'a Path) -> io::Result<Self> {
        let folder = Self { path, _lock: Lock::take(&path.join(LOCK), true)? };
        if path.join(PENDING_STEPS).is_file() {
            let mut steps: Vec<Step> = serde_json::from_slice(&fs::read(path.join(PENDING_STEPS))?)?;
            steps.retain(|step| folder.is_still_due(step));
            folder.carry_out(&steps)?;
        }
        folder.remove_abandoned_files();
        Ok(folder)
    }

    /// Not if it was done before the kill, or if someone has changed the file since.
    fn is_still_due(&self, step: &Step) -> bool {
        let target = self.path.join(&step.name);
        let is_there = |name: &String| is_staged_name(name) && self.path.join(name).is_file();
        is_inside(self.path, &step.name)
            && step.staged_as.as_ref().is_none_or(is_there)
            && match target.symlink_metadata() {
                Ok(metadata) => metadata.is_file() && sha256(&target).is_ok_and(|hash| Some(hash) == step.earlier),
                Err(_) => step.staged_as.is_some(),
            }
    }

    /// A living process holds a lock on each file that it has staged.
    fn remove_abandoned_files(&self) {
        for entry in fs::read_dir(self.path).into_iter().flatten().flatten() {
            if is_staged_name(&entry.file_name().to_string_lossy())
                && entry.path().is_file()
                && OpenOptions::new().write(true).open(entry.path()).is_ok_and(|file| file.try_lock().is_ok())
            {
                // One that stays does no harm.
                fs::remove_file(entry.path()).ok();
            }
        }
    }

    /// An empty file under a temporary name, which vanishes unless it is committed.
    pub fn stage(&self, mode: u32) -> io::Result<NamedTempFile> {
        let create = |path: &Path| OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
        let file =
            tempfile::Builder::new().prefix(STAGED_PREFIX).rand_bytes(STAGED_LETTERS).make_in(self.path, create)?;
        // On a file system without locks, no file is ever taken for abandoned.
        file.as_file().try_lock().ok();
        Ok(file)
    }

    /// `staged` are the files that the steps name.
    pub fn commit(&self, steps: &[Step], mut staged: Vec<NamedTempFile>) -> io::Result<()> {
        // Whatever is likely to fail is done while nothing has changed yet.
        steps.iter().try_for_each(|step| fs::create_dir_all(folder_of(&self.path.join(&step.name))))?;
        let mut list = self.stage(0o666)?;
        list.write_all(&serde_json::to_vec(steps)?)?;
        list.as_file().sync_data()?;
        list.persist(self.path.join(PENDING_STEPS))?;
        staged.iter_mut().for_each(|file| file.disable_cleanup(true));
        self.carry_out(steps)
    }

    fn carry_out(&self, steps: &[Step]) -> io::Result<()> {
        for step in steps {
            let target = self.path.join(&step.name);
            match &step.staged_as {
                Some(staged) => fs::rename(self.path.join(staged), target)?,
                None => fs::remove_file(target)?,
            }
        }
        fs::remove_file(self.path.join(PENDING_STEPS))
    }
}

fn is_staged_name(name: &str) -> bool {
    let is_random = |rest: &str| rest.len() == STAGED_LETTERS && rest.bytes().all(|byte| byte.is_ascii_alphanumeric());
    name.strip_prefix(STAGED_PREFIX).is_some_and(is_random)
}

/// Names come from files in the folder, which may have come from someone else.
pub fn is_inside(folder: &Path, name: &str) -> bool {
    let name = Path::new(name);
    name.components().all(|part| matches!(part, Component::Normal(_)))
        && name.ancestors().skip(1).all(|above| above.as_os_str().is_empty() || !folder.join(above).is_symlink())
}

/// For a command that only reads the folder. It also waits for a write that is under way.
pub fn finish_interrupted_write(folder: &Path) -> io::Result<()> {
    if !folder.join(PENDING_STEPS).is_file() {
        return Ok(());
    }
    LockedFolder::new(folder).map(drop).map_err(|error| {
        io::Error::other(format!("gresim was stopped while it wrote this folder, and cannot finish that now: {error}"))
    })
}
