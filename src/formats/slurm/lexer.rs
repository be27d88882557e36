//! The lines of slurm.conf, gres.conf and cgroup.conf: comments, continuations, quotes and includes (slurm.conf(5)).

use std::path::{Component, Path, PathBuf};

use crate::base::{Origin, ParseError, Parsed, Result};
use crate::io::text;
use crate::settings::Notes;
use crate::settings::tree::Setting;

const DEEPEST_INCLUDE: usize = 16;
const MOST_INCLUDES: usize = 10_000;

pub struct Line {
    pub pairs: Vec<Setting>,
    pub origin: Origin,
}

struct Lexer<'a> {
    folder: &'a Path,
    notes: &'a mut Notes,
    open_files: Vec<PathBuf>,
    files_read: usize,
    cluster_name: String,
    lines: Vec<Line>,
}

pub fn read(path: &Path, notes: &mut Notes) -> Result<Vec<Line>> {
    let folder = path.parent().unwrap_or(Path::new(""));
    let mut lexer =
        Lexer { folder, notes, open_files: Vec::new(), files_read: 0, cluster_name: String::new(), lines: Vec::new() };
    lexer.read(path)?;
    Ok(lexer.lines)
}

impl Lexer<'_> {
    fn read(&mut self, path: &Path) -> Result<()> {
        let (text, file) = (text::read(path, &mut self.notes.files)?, Origin::file(path));
        self.open_files.push(path.into());
        self.files_read += 1;
        let mut physical = (1..).zip(text.lines());
        while let Some((number, first)) = physical.next() {
            let mut line = String::new();
            let mut continues = append(&mut line, first);
            while continues && let Some((_, next)) = physical.next() {
                continues = append(&mut line, next);
            }
            let (line, origin) = (line.trim(), file.line(number));
            match line.split_once(char::is_whitespace) {
                Some((word, target)) if word.eq_ignore_ascii_case("include") => self.include(target.trim(), &origin)?,
                _ if line.is_empty() => {}
                _ => {
                    let pairs = pairs(line, &origin).map_err(|fault| fault.at(&origin))?;
                    if let Some(name) = pairs.iter().find(|pair| pair.is("ClusterName")) {
                        self.cluster_name = name.as_text()?.to_lowercase();
                    }
                    self.lines.push(Line { pairs, origin });
                }
            }
        }
        self.open_files.pop();
        Ok(())
    }

    /// A folder is usually a copy, so a file is sought in it before its path as written is followed: under the whole
    /// path, and then under ever shorter ends of it, down to its name.
    fn include(&mut self, target: &str, origin: &Origin) -> Result<()> {
        let written = PathBuf::from(target.trim_matches('"').replace("%c", &self.cluster_name));
        let parts: Vec<_> = written.components().filter(|part| *part != Component::RootDir).collect();
        let in_folder = (0..parts.len()).map(|first| self.folder.join(PathBuf::from_iter(&parts[first..])));
        let beside_includer = self.open_files.last().map(|includer| includer.with_file_name("").join(&written));
        let places: Vec<_> = in_folder.chain(beside_includer).collect();
        let missing = || {
            origin
                .problem(format!("the included file {} is missing", written.display()), "copy it into the Slurm folder")
        };
        let found = places.into_iter().find(|path| path.is_file());
        let path = found.or_else(|| self.renamed(&written, origin)).ok_or_else(missing)?;
        if self.open_files.contains(&path) || self.open_files.len() > DEEPEST_INCLUDE || self.files_read > MOST_INCLUDES
        {
            let cause = format!(
                "files include each other in a circle, more than {DEEPEST_INCLUDE} deep, or over {MOST_INCLUDES} times"
            );
            return Err(origin.problem(cause, "remove this Include"));
        }
        self.read(&path)
    }

    /// The file with the shortest name that begins as the missing one's does.
    fn renamed(&mut self, missing: &Path, origin: &Origin) -> Option<PathBuf> {
        let stem = missing.file_stem()?.to_str()?;
        let all = std::fs::read_dir(Path::new(".").join(self.folder))
            .ok()?
            .flatten()
            .filter_map(|entry| entry.file_name().into_string().ok());
        let like_it = all.filter(|name| name.starts_with(stem) && Path::new(name).extension() == missing.extension());
        let name = like_it
            .filter(|name| self.notes.files.iter().all(|known| known.path != self.folder.join(name)))
            .min_by_key(|name| (name.len(), name.clone()))?;
        let cause = format!("the included file {} is missing, and {name} is read in its place", missing.display());
        self.notes.warn(origin.problem(cause, "check that it is the right one, and correct the Include"));
        Some(self.folder.join(name))
    }
}

/// Adds a physical line without its comment and escapes, and tells whether the next one continues it.
fn append(line: &mut String, physical: &str) -> bool {
    let mut characters = physical.chars();
    while let Some(character) = characters.next() {
        let rest = characters.as_str();
        match character {
            '#' => break,
            '\\' if rest.trim().is_empty()
                || (rest.starts_with(char::is_whitespace) && rest.trim_start().starts_with('#')) =>
            {
                return true;
            }
            '\\' => line.extend(characters.next()),
            _ => line.push(character),
        }
    }
    false
}

/// `Key=Value` pairs, where a value is a run of non-blanks or a quoted string.
pub fn pairs(mut line: &str, origin: &Origin) -> Parsed<Vec<Setting>> {
    let mut pairs = Vec::new();
    while !line.is_empty() {
        let is_key = |key: &str| !key.is_empty() && !key.contains(char::is_whitespace);
        let (key, rest) = line.split_once('=').filter(|(key, _)| is_key(key.trim())).ok_or_else(|| {
            ParseError::not_a(
                "of the form Key=Value",
                line,
                "write Key=Value, with no space inside a value unless it is in quotes",
            )
        })?;
        let (value, rest) = match rest.trim_start().strip_prefix('"') {
            Some(quoted) => quoted
                .split_once('"')
                .ok_or_else(|| ParseError::new(format!("{key}: a quote is never closed"), "add the closing \""))?,
            None => rest.trim_start().split_once(char::is_whitespace).unwrap_or((rest.trim_start(), "")),
        };
        pairs.push(Setting::text(key.trim(), value, origin));
        line = rest.trim_start();
    }
    Ok(pairs)
}
