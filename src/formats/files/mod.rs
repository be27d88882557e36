//! How gresim opens and writes files.
//!
//! Every input is opened by [`open_input`], which notes it, so that `run.json` and a study's fingerprint miss none.
//! Every output is written by an [`OutputFolder`], which replaces only what gresim wrote itself, and never an input.

mod commit;
mod hash;
mod input_file;
mod journal;
mod manifest;
mod output_folder;
mod single_files;

use std::path::Path;

pub use self::commit::finish_interrupted_write;
pub(super) use self::hash::hex;
pub use self::input_file::{InputFile, is_same_file, last_opened, open_input};
pub use self::journal::{Journal, fingerprint};
pub(super) use self::manifest::Manifest;
pub use self::output_folder::OutputFolder;
pub(super) use self::single_files::{append_text, try_out_folder_of};
pub use self::single_files::{write_starting_files, write_text, write_texts, write_trace};
use super::{Origin, Problem};

pub(super) fn unwritable(path: &Path, error: &dyn std::fmt::Display) -> Problem {
    Origin::file(path).problem(
        format!("cannot be written: {error}"),
        "check the path, its permissions and the free space, or give another --out",
    )
}

pub(super) fn would_be_lost(path: &Path, cause: &str) -> Problem {
    Origin::file(path).problem(cause, "move it away, or give another --out")
}

pub(super) const NOT_OURS: &str = "this file would be lost, and gresim did not write it";

/// The folder that holds a file. A bare name is in the working directory.
fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
