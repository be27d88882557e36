//! Changes to settings as a patch for the site's own slurm.conf, and as lines and commands to paste.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::base::{Origin, printable};
use crate::formats::slurm::sacctmgr_commands::{Key, Owner, modify};
use crate::scenario::Input;
use crate::settings::toml_settings;
use crate::settings::tree::Setting;

/// One of Slurm's keys with its new value.
pub struct Change {
    /// The keys that lead to it, such as `partition` and `gpu`. Empty for a key of the cluster.
    pub owner: Vec<String>,
    pub key: String,
    new: String,
    /// Where its record is written, if that is a line of nodes or of gres.conf. With no value, the record is removed.
    record: Option<Origin>,
}

impl Change {
    /// Of a `KEY=VALUE`, as `--set` takes it.
    pub fn of(setting: &str, present: &Input) -> Self {
        let (keys, new) = present.written.split_assignment(setting).unwrap_or((vec![setting], ""));
        let mut owner: Vec<String> = keys.into_iter().map(|key| key.trim().into()).collect();
        let (key, origin) = (owner.pop().unwrap_or_default(), &present.written.origin);
        let unquoted =
            toml_settings::parse_value(new.trim(), origin).and_then(|value| Setting::new("", value, origin).as_text());
        owner.first_mut().into_iter().for_each(|section| section.make_ascii_lowercase());
        Self { owner, key, new: unquoted.unwrap_or(new.into()), record: None }
    }

    pub(super) fn at(path: &[&str], new: &str) -> Self {
        let mut owner: Vec<String> = path.iter().map(|&key| key.into()).collect();
        Self { key: owner.pop().unwrap_or_default(), owner, new: new.into(), record: None }
    }

    /// The record is then for only these nodes.
    pub(super) fn of_nodes(record: &Origin, nodes: &str) -> Self {
        Self { record: Some(record.clone()), ..Self::at(&["NodeName"], nodes) }
    }

    fn partition(&self) -> Option<&str> {
        match &self.owner[..] {
            [section, name] if section == "partition" => Some(name),
            _ => None,
        }
    }

    pub fn is_in_slurm_conf(&self) -> bool {
        self.owner.is_empty() || self.partition().is_some()
    }

    fn pair(&self) -> String {
        if self.owner.is_empty() {
            format!("{}={}", self.key, self.new)
        } else {
            format!("{}=\"{}\"", self.key, self.new)
        }
    }

    pub fn line(&self) -> String {
        let of_partition = |name: &str| {
            let quote = if name.contains([' ', '#']) { "\"" } else { "" };
            format!("PartitionName={quote}{name}{quote} ... {}", self.pair())
        };
        printable(&self.partition().map_or_else(|| self.pair(), of_partition))
    }

    fn row_in_database(&self) -> Option<Owner<'_>> {
        match &self.owner.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["qos", name] => Some(Owner::Qos(name)),
            ["account", name] => Some(Owner::Account(name)),
            ["account", account, section, user] if section.eq_ignore_ascii_case("user") => {
                let (name, partition) = user.split_once(':').map_or((*user, None), |(name, rest)| (name, Some(rest)));
                Some(Owner::User { name, account, partition })
            }
            _ => None,
        }
    }

    /// Its row as the site's own files have it, or else as the scenario does. What a scenario or `--set` lays over a
    /// Slurm folder is not in the database, and an undo must not put it there.
    fn present_row<'a>(&self, present: &'a Input) -> Option<&'a Setting> {
        let top = present.notes.database.as_deref().unwrap_or(&present.written);
        self.owner.iter().try_fold(top, |table, key| table.get(key))
    }

    /// Whether it is for a QOS, which all clusters of a database share.
    pub fn is_of_qos(&self) -> bool {
        matches!(self.row_in_database(), Some(Owner::Qos(_)))
    }

    /// For a QOS, an account or a user in one: the command that sets it, and the one that puts it back.
    /// `None` also if the site's files lack that row, so that its present value is not known.
    pub fn commands(&self, present: &Input) -> Option<[String; 2]> {
        let (owner, row) = (self.row_in_database()?, self.present_row(present));
        (row.is_some() || present.notes.database.is_none()).then_some(())?;
        let (key, cluster) = (Key::named(&self.key, owner)?, present.written(&["ClusterName"]).0);
        let old = row.and_then(|row| row.get_any_spelling(&self.key)?.as_text().ok()).unwrap_or_default();
        let command = |wanted, present| modify(owner, cluster.as_deref(), key, &key.value(wanted, present)?);
        Some([command(&self.new, &old)?, command(&old, &self.new)?])
    }

    /// Whether it is for a row that the Slurm folder does not show.
    pub fn lacks_its_row(&self, present: &Input) -> bool {
        self.row_in_database().is_some() && present.notes.database.is_some() && self.present_row(present).is_none()
    }
}

/// Where `KEY=VALUE` stands in a line, outside its comment.
fn find_pair(line: &str, key: &str) -> Option<Range<usize>> {
    let code = line.split('#').next()?.to_ascii_lowercase();
    code.match_indices(&key.to_ascii_lowercase()).find_map(|(start, _)| {
        let value = code[start + key.len()..].trim_start().strip_prefix('=')?.trim_start_matches([' ', '\t']);
        let length = match value.strip_prefix('"') {
            Some(quoted) => quoted.find('"')? + 2,
            None => value.find(|letter: char| letter.is_whitespace() || letter == '\\').unwrap_or(value.len()),
        };
        code[..start]
            .chars()
            .next_back()
            .is_none_or(char::is_whitespace)
            .then(|| start..code.len() - value.len() + length)
    })
}

fn apply(change: &Change, lines: &mut Vec<String>, first: Option<usize>) -> Option<()> {
    let Some(first) = first else {
        append(lines, &change.pair());
        return Some(());
    };
    let continues = |line: &String| line.trim_end().ends_with('\\');
    let record = first..=first + lines.get(first..)?.iter().take_while(|line| continues(line)).count();
    let find = |key| record.clone().find_map(|place| Some((place, find_pair(lines.get(place)?, key)?)));
    match find(&change.key) {
        Some(_) if change.record.is_some() && change.new.is_empty() => {
            lines[record].iter_mut().for_each(|line| line.insert(0, '#'))
        }
        // A value that runs on over the next line cannot be replaced in place.
        Some((place, old)) if lines[place][old.end..].starts_with('\\') => return None,
        Some((place, old)) => lines[place].replace_range(old, &change.pair()),
        None => {
            let (place, name) = find("PartitionName")?;
            lines[place].insert_str(name.end, &format!(" {}", change.pair()));
        }
    }
    Some(())
}

/// By path: the text as it is, and its lines as they are to be.
type Files = BTreeMap<PathBuf, (String, Vec<String>)>;

/// A file that does not exist is empty.
fn lines_of<'a>(files: &'a mut Files, path: &Path) -> Option<&'a mut Vec<String>> {
    let bytes = if path.exists() { std::fs::read(path).ok()? } else { Vec::new() };
    let text = String::from_utf8_lossy(&bytes);
    Some(
        &mut files
            .entry(path.into())
            .or_insert_with(|| (text.to_string(), text.split_inclusive('\n').map(String::from).collect()))
            .1,
    )
}

fn append(lines: &mut Vec<String>, text: &str) {
    let ending = if lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
    lines.last_mut().filter(|line| !line.ends_with('\n')).into_iter().for_each(|line| *line += ending);
    lines.extend(text.lines().map(|line| format!("{line}{ending}")));
}

/// For `patch -p1` in the folder of `slurm_conf`. `None` if a change cannot be placed in its files.
/// `added` has lines for the end of a file, each with the file's name.
pub fn unified(changes: &[Change], added: &[(&str, String)], present: &Input, slurm_conf: &Path) -> Option<String> {
    let (folder, mut files) = (slurm_conf.parent()?, Files::new());
    let is_slurms = |origin: &&Origin| {
        let path = Path::new(origin.source());
        origin.line_number() > 0
            && path.starts_with(folder)
            && path.extension().is_none_or(|ending| ending != "toml" && ending != "cfg")
    };
    for change in changes.iter().filter(|change| change.is_in_slurm_conf()) {
        let origin = match change.partition() {
            _ if change.record.is_some() => Some(change.record.as_ref().filter(is_slurms)?),
            Some(name) => Some(Some(present.written(&["partition", name]).1).filter(is_slurms)?),
            None => {
                let (old, origin) = present.written(&[&change.key]);
                old.and(Some(origin).filter(is_slurms))
            }
        };
        let path = origin.map_or(slurm_conf, |origin| Path::new(origin.source()));
        apply(change, lines_of(&mut files, path)?, origin.map(|origin| origin.line_number() as usize - 1))?;
    }
    for (name, text) in added.iter().filter(|(_, text)| !text.is_empty()) {
        append(lines_of(&mut files, &slurm_conf.with_file_name(name))?, text);
    }
    let diff = |(path, (old, lines)): (&PathBuf, &(String, Vec<String>))| {
        let (name, new) = (path.strip_prefix(folder).ok()?.display(), lines.concat());
        // patch takes a name to end at its first blank, unless a tab ends it.
        let end = if name.to_string().contains(' ') { "\t" } else { "" };
        let (diff, names) =
            (similar::TextDiff::from_lines(old, &new), ["a", "b"].map(|side| format!("{side}/{name}{end}")));
        // A line that is not UTF-8 cannot be quoted, so the context shrinks until it has none.
        let mut texts = (0..=3)
            .rev()
            .map(|lines| diff.unified_diff().context_radius(lines).header(&names[0], &names[1]).to_string());
        texts.find(|text| !text.contains(char::REPLACEMENT_CHARACTER))
    };
    files.iter().map(diff).collect()
}
