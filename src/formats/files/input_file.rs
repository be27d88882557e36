//! Opens an input, and notes that it was opened.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use super::hash::{Stamp, sha256};
use super::{finish_interrupted_write, folder_of};
use crate::formats::Notes;

/// A file as it was when gresim opened it.
#[derive(Clone, Debug)]
pub struct InputFile {
    pub path: PathBuf,
    /// `None` for a pipe.
    stamp: Option<Stamp>,
    /// Whether only its owner may read it.
    pub(super) is_private: bool,
    sha256: Arc<OnceLock<Option<String>>>,
}

impl InputFile {
    /// `None` for a pipe, and for a file that changed between being opened and this being asked for the first time.
    pub fn sha256(&self) -> Option<&str> {
        let of_unchanged_file = || {
            let hash = self.stamp.and_then(|_| sha256(&self.path).ok())?;
            (self.stamp == Some(Stamp::of(&self.path.metadata().ok()?))).then_some(hash)
        };
        self.sha256.get_or_init(of_unchanged_file).as_deref()
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        self.stamp == other.stamp || self.sha256() == other.sha256()
    }

    pub fn absolute_path(&self) -> PathBuf {
        std::path::absolute(&self.path).unwrap_or(self.path.clone())
    }
}

static LAST_OPENED: Mutex<String> = Mutex::new(String::new());

/// Gives `tell` the file that memory is most likely to have run out on. It allocates nothing.
pub fn last_opened(tell: impl FnOnce(&str)) {
    tell(LAST_OPENED.try_lock().as_deref().map_or("", String::as_str));
}

pub fn open_input(path: &Path, notes: &mut Notes) -> io::Result<File> {
    let name = path.display().to_string();
    LAST_OPENED.lock().into_iter().for_each(|mut last| last.clone_from(&name));
    finish_interrupted_write(folder_of(path))?;
    let file = File::open(path)?;
    let metadata = Some(file.metadata()?).filter(|metadata| metadata.is_file());
    if notes.files.iter().all(|known| known.path != path) {
        notes.files.push(InputFile {
            path: path.into(),
            stamp: metadata.as_ref().map(Stamp::of),
            is_private: metadata.is_some_and(|metadata| metadata.mode() & 0o044 == 0),
            sha256: Arc::default(),
        });
    }
    Ok(file)
}

/// Under any path, through symbolic and hard links alike.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one).is_some_and(|found| Some(found) == identity(other))
}
