//! Where a file lies, and why it cannot be written.

use std::path::Path;

use crate::base::{InputError, Origin};

pub fn unwritable(path: &Path, error: &dyn std::fmt::Display) -> InputError {
    Origin::file(path).problem(
        format!("cannot be written: {error}"),
        "check the path, its permissions and the free space, or give another --out",
    )
}

pub fn would_be_lost(path: &Path, cause: &str) -> InputError {
    Origin::file(path).problem(cause, "move it away, or give another --out")
}

pub const NOT_OURS: &str = "this file would be lost, and gresim did not write it";

/// The folder that holds a file. A bare name is in the working directory.
pub fn folder_of(file: &Path) -> &Path {
    file.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
