//! Opens an input, and notes that it was opened.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use super::hash::{Stamp, sha256};

/// A file as it was when gresim opened it.
#[derive(Clone, Debug)]
pub struct InputFile {
    pub path: PathBuf,
    /// `None` for a pipe.
    pub stamp: Option<Stamp>,
    /// Whether only its owner may read it.
    pub is_private: bool,
    pub sha256: Arc<OnceLock<Option<String>>>,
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

/// Under any path, through symbolic and hard links alike.
pub fn is_same_file(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| path.metadata().ok().map(|metadata| (metadata.dev(), metadata.ino()));
    identity(one).is_some_and(|found| Some(found) == identity(other))
}
