//! Writes a file whole or not at all, and never over one that gresim did not write.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use flate2::{Compression, write::GzEncoder};
use tempfile::NamedTempFile;

use super::parquet::{self, write_parquet};
use super::sheet::{Sheet, write_csv};
use super::table::Source;
use super::{Loaded, Origin, Problem, text, traces};
use crate::model::Trace;

const STAGED_PREFIX: &str = ".gresim-";
const STAGED_LETTERS: usize = 6;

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
pub(super) fn stage(target: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Loaded<NamedTempFile> {
    let staged = || {
        let folder = target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut builder = tempfile::Builder::new();
        let mut file =
            builder.prefix(STAGED_PREFIX).rand_bytes(STAGED_LETTERS).make_in(folder, |path| File::create_new(path))?;
        // Some network file systems have no locks, and nothing is cleared away there.
        file.as_file().try_lock().ok();
        write(file.as_file_mut())?;
        file.as_file().sync_data().map(|()| file)
    };
    staged().map_err(|error| unwritable(target, &error))
}

/// Removes what a killed process left half-written. A living one holds a lock on its files.
pub(super) fn clear_leftovers(folder: &Path) {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let is_staged = |name: &str| name.strip_prefix(STAGED_PREFIX).is_some_and(|rest| rest.len() == STAGED_LETTERS);
    for entry in entries.filter(|entry| is_staged(&entry.file_name().to_string_lossy()) && entry.path().is_file()) {
        if File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok()) {
            // One that stays does no harm.
            fs::remove_file(entry.path()).ok();
        }
    }
}

pub(super) fn write_table(
    name: &str,
    file: &mut File,
    fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>,
) -> io::Result<()> {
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

/// Each is a name and a text.
pub fn write_man_pages(folder: &Path, pages: &[(String, String)]) -> Loaded<()> {
    const HEADING: &str = ".\\\" Written by gresim.\n";
    pages.iter().try_for_each(|(name, text)| replace_own_text(&folder.join(name), HEADING, &format!("{HEADING}{text}")))
}

/// Writes none of the files if any exists with other content.
pub fn write_new(files: &[(PathBuf, &str)]) -> Loaded<()> {
    let differs = |(path, text): &&(PathBuf, &str)| fs::read(path).ok().is_none_or(|own| own != text.as_bytes());
    if let Some((path, _)) = files.iter().filter(|(path, _)| path.symlink_metadata().is_ok()).find(differs) {
        return Err(
            Origin::file(path).problem("this file exists, and would be lost", "move it away, or give another --out")
        );
    }
    files.iter().try_for_each(|(path, text)| replace(path, |file| file.write_all(text.as_bytes())))
}

pub(super) fn replace(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> Loaded<()> {
    stage(path, write)?.persist(path).map(drop).map_err(|error| unwritable(path, &error))
}

/// Finds out, before work that cannot be repeated cheaply, whether a file could be written there.
pub(super) fn try_out(path: &Path) -> Loaded<()> {
    stage(path, |_| Ok(())).map(drop)
}
