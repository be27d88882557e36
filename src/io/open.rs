//! Every input is opened here and noted, so that `run.json` and a study's fingerprint miss none.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use super::commit::finish_interrupted_write;
use super::hash::Stamp;
use super::input_file::InputFile;
use super::paths::folder_of;

static LAST_OPENED: Mutex<String> = Mutex::new(String::new());

/// Gives `tell` the file that memory is most likely to have run out on. It allocates nothing.
pub fn last_opened(tell: impl FnOnce(&str)) {
    tell(LAST_OPENED.try_lock().as_deref().map_or("", String::as_str));
}

pub fn open_input(path: &Path, files_read: &mut Vec<InputFile>) -> io::Result<File> {
    let name = path.display().to_string();
    LAST_OPENED.lock().into_iter().for_each(|mut last| last.clone_from(&name));
    finish_interrupted_write(folder_of(path))?;
    let file = File::open(path)?;
    let metadata = Some(file.metadata()?).filter(|metadata| metadata.is_file());
    if files_read.iter().all(|known| known.path != path) {
        files_read.push(InputFile {
            path: path.into(),
            stamp: metadata.as_ref().map(Stamp::of),
            is_private: metadata.is_some_and(|metadata| metadata.mode() & 0o044 == 0),
            sha256: Arc::default(),
        });
    }
    Ok(file)
}
