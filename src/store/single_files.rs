//! Outputs that are files by themselves, and not a folder of results.

use std::path::Path;

use super::output_folder::{Contents, OutputFolder};
use crate::base::{Origin, Result};
use crate::formats::traces;
use crate::io::InputFile;
use crate::io::paths::folder_of;
use crate::model::Trace;

fn name_of(path: &Path) -> Result<&str> {
    let name = path.file_name().and_then(|name| name.to_str());
    name.ok_or_else(|| Origin::file(path).problem("this is not a file name in UTF-8", "give another --out"))
}

fn write_all(mut folder: OutputFolder, files: &[(String, String)]) -> Result<()> {
    files.iter().try_for_each(|(name, text)| folder.add_text(name, text))?;
    folder.commit(0)
}

/// Each is a name and a text.
pub fn write_texts(folder: &Path, files: &[(String, String)], inputs: &[InputFile]) -> Result<()> {
    write_all(OutputFolder::new(folder, Contents::SingleFiles, "", inputs), files)
}

pub fn write_text(path: &Path, text: &str, inputs: &[InputFile]) -> Result<()> {
    write_texts(folder_of(path), &[(name_of(path)?.into(), text.into())], inputs)
}

pub fn write_trace(path: &Path, trace: &Trace, inputs: &[InputFile]) -> Result<()> {
    let mut folder = OutputFolder::new(folder_of(path), Contents::SingleFiles, "", inputs);
    folder.add_table(name_of(path)?, |sheet| traces::write_rows(trace, sheet))?;
    folder.commit(0)
}

/// Files for the user to edit. None is written if any exists with other content.
pub fn write_starting_files(scenario: &Path, text: &str, beside_it: &[(String, String)]) -> Result<()> {
    let files = [&[(name_of(scenario)?.into(), text.into())], beside_it].concat();
    write_all(OutputFolder::new(folder_of(scenario), Contents::GivenAway, "", &[]), &files)
}

pub fn try_out_folder_of(path: &Path) -> Result<()> {
    OutputFolder::new(folder_of(path), Contents::GivenAway, "", &[]).try_out()
}

/// For measurements, which are only ever added to: `addition` goes at the end of the file, or else `new_file` makes it.
pub fn append_text(path: &Path, new_file: &str, addition: &str) -> Result<()> {
    // A link to the file stays a link.
    let path = &path.canonicalize().unwrap_or(path.into());
    OutputFolder::new(folder_of(path), Contents::GivenAway, "", &[]).append(name_of(path)?, new_file, addition)
}
