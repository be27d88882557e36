//! Changes to settings as a patch for the site's own slurm.conf, and as lines and commands to paste.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use crate::formats::{Input, Origin, printable};

/// One of Slurm's keys, with the partition or QOS that it belongs to.
pub struct Change {
    pub owner: Option<(String, String)>,
    pub key: String,
    pub old: Option<String>,
    pub new: String,
}

impl Change {
    /// Of a `KEY=VALUE`, as `--set` takes it.
    pub fn of(setting: &str, present: &Input) -> Self {
        let (path, new) = setting.split_once('=').unwrap_or((setting, ""));
        let (owner, key) = path.rsplit_once('.').map_or((None, path), |(owner, key)| (owner.split_once('.'), key));
        let path: Vec<_> = match owner.map(|(section, name)| (section, name, name.split_once(".user."))) {
            Some((section, _, Some((account, user)))) => vec![section, account, "user", user, key],
            Some((section, name, None)) => vec![section, name, key],
            None => vec![key],
        };
        let owner = owner.map(|(section, name)| (section.into(), name.into()));
        Self { owner, key: key.into(), old: present.written(&path).0, new: new.into() }
    }

    fn partition(&self) -> Option<&str> {
        self.owner.as_ref().filter(|(section, _)| section == "partition").map(|(_, name)| name.as_str())
    }

    pub fn is_in_slurm_conf(&self) -> bool {
        self.owner.is_none() || self.partition().is_some()
    }

    fn pair(&self) -> String {
        if self.owner.is_some() {
            format!("{}=\"{}\"", self.key, self.new)
        } else {
            format!("{}={}", self.key, self.new)
        }
    }

    pub fn line(&self) -> String {
        printable(
            &self.partition().map_or_else(|| self.pair(), |name| format!("PartitionName={name} ... {}", self.pair())),
        )
    }

    /// For a QOS, an account or a user in one: the command that sets it, and the one that puts it back.
    pub fn commands(&self) -> Option<[String; 2]> {
        let target = match self.owner.as_ref().map(|(section, name)| (section.to_lowercase(), name))? {
            (section, name) if section == "account" && name.contains(".user.") => {
                let (account, user) = name.split_once(".user.")?;
                vec!["user".into(), user.into(), "where".into(), format!("account={account}")]
            }
            (section, name) if section == "account" || section == "qos" => vec![section, name.clone()],
            _ => return None,
        };
        // sacctmgr keeps the TRES that a list does not name, and clears whatever is set to -1.
        let towards = |wanted: &str, present: &str| {
            let name = |item: &'_ str| item.split('=').next().unwrap_or_default().to_lowercase();
            let dropped = present
                .split(',')
                .filter(|item| item.contains('=') && wanted.split(',').all(|own| name(own) != name(item)));
            let kept = wanted.split(',').filter(|item| !item.is_empty()).map(String::from);
            let items: Vec<_> = kept.chain(dropped.map(|item| name(item) + "=-1")).collect();
            let pair = format!("{}={}", self.key, if items.is_empty() { "-1".into() } else { items.join(",") });
            let words =
                ["sacctmgr", "-i", "modify"].into_iter().chain(target.iter().map(String::as_str)).chain(["set", &pair]);
            shlex::try_join(words).ok()
        };
        let old = self.old.as_deref().unwrap_or_default();
        Some([towards(&self.new, old)?, towards(old, &self.new)?])
    }
}

/// Where `KEY=VALUE` stands in a line, outside its comment.
fn find_pair(line: &str, key: &str) -> Option<Range<usize>> {
    let code = line.split('#').next()?.to_ascii_lowercase();
    code.match_indices(&key.to_ascii_lowercase()).find_map(|(start, _)| {
        let value = code[start + key.len()..].trim_start().strip_prefix('=')?.trim_start_matches([' ', '\t']);
        let length = match value.strip_prefix('"') {
            Some(quoted) => quoted.find('"')? + 2,
            None => value.find(|own: char| own.is_whitespace() || own == '\\').unwrap_or(value.len()),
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
        let ending = if lines.first().is_some_and(|line| line.ends_with("\r\n")) { "\r\n" } else { "\n" };
        lines.last_mut().filter(|line| !line.ends_with('\n')).into_iter().for_each(|line| *line += ending);
        lines.push(change.pair() + ending);
        return Some(());
    };
    let continues = |line: &String| line.trim_end().ends_with('\\');
    let record = first..=first + lines.get(first..)?.iter().take_while(|line| continues(line)).count();
    let find = |key| record.clone().find_map(|place| Some((place, find_pair(lines.get(place)?, key)?)));
    match find(&change.key) {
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

/// For `patch -p1` in the folder of `slurm_conf`. `None` if a change cannot be placed in its files.
pub fn unified(changes: &[Change], present: &Input, slurm_conf: &Path) -> Option<String> {
    let (folder, mut files) = (slurm_conf.parent()?, BTreeMap::<PathBuf, (String, Vec<String>)>::new());
    let is_slurms = |origin: &&Origin| {
        let path = Path::new(origin.source());
        origin.line_number() > 0
            && path.starts_with(folder)
            && path.extension().is_none_or(|ending| ending != "toml" && ending != "cfg")
    };
    for change in changes.iter().filter(|change| change.is_in_slurm_conf()) {
        let origin = match change.partition() {
            Some(name) => Some(Some(present.written(&["partition", name]).1).filter(is_slurms)?),
            None => change.old.as_ref().and(Some(present.written(&[&change.key]).1).filter(is_slurms)),
        };
        let path = origin.map_or(slurm_conf, |origin| Path::new(origin.source()));
        let text = String::from_utf8_lossy(&std::fs::read(path).ok()?).into_owned();
        let (_, lines) = files
            .entry(path.into())
            .or_insert_with(|| (text.clone(), text.split_inclusive('\n').map(String::from).collect()));
        apply(change, lines, origin.map(|origin| origin.line_number() as usize - 1))?;
    }
    let diff = |(path, (old, lines)): (&PathBuf, &(String, Vec<String>))| {
        let (name, new) = (path.strip_prefix(folder).ok()?.display(), lines.concat());
        let (diff, names) = (similar::TextDiff::from_lines(old, &new), [format!("a/{name}"), format!("b/{name}")]);
        // A line that is not UTF-8 cannot be quoted, so the context shrinks until it has none.
        let mut texts = (0..=3)
            .rev()
            .map(|lines| diff.unified_diff().context_radius(lines).header(&names[0], &names[1]).to_string());
        texts.find(|text| !text.contains(char::REPLACEMENT_CHARACTER))
    };
    files.iter().map(diff).collect()
}
