//! Turns what Slurm's commands print into the files of a snapshot, with nothing in them that a twin does not need.

mod accounts;
mod fields;
mod pseudonyms;
mod queue;
mod vocabulary;

use std::collections::BTreeSet;
use std::path::Path;

use rustc_hash::FxHashSet;

pub use self::accounts::dump;
use self::fields::Field;
pub use self::fields::Part;
pub use self::pseudonyms::Pseudonyms;
pub use self::queue::queue;
use super::hostlist;
use super::sbatch::constraint::BAR_IN_A_CELL;
use super::sbatch::push_scheduling_options;
use super::slurm::lexer;
use crate::base::Result;
use crate::io::table::fold;
use crate::settings::Notes;
use crate::settings::values;

fn shown(field: Field, value: &str, pseudonyms: Option<&Pseudonyms>) -> String {
    pseudonyms.map_or_else(|| value.into(), |pseudonyms| pseudonyms.replace(field, value))
}

/// For sacct, whose fields can hold bars and line breaks.
pub const DELIMITER: char = '\u{1f}';

/// A table as Slurm's `-P` prints it.
#[derive(Default)]
pub struct Rows {
    titles: Vec<String>,
    rows: Vec<Vec<String>>,
}

impl Rows {
    pub fn parse(text: &str) -> Self {
        let mut lines = text.lines();
        let header = lines.next().unwrap_or_default();
        let separator = if header.contains(DELIMITER) { DELIMITER } else { '|' };
        let (titles, mut rows) =
            (header.split(separator).map(String::from).collect::<Vec<_>>(), Vec::<Vec<String>>::new());
        for line in lines {
            let mut cells = line.split(separator).map(|cell| cell.replace('|', BAR_IN_A_CELL));
            match rows.last_mut().filter(|row| row.len() < titles.len()) {
                Some(broken) => {
                    broken.last_mut().into_iter().zip(cells.next()).for_each(|(cell, rest)| cell.extend([" ", &rest]));
                    broken.extend(cells);
                }
                None => rows.extend((!line.is_empty()).then(|| cells.collect())),
            }
        }
        Self { titles, rows }
    }

    fn column(&self, name: &str) -> Option<usize> {
        self.titles.iter().position(|title| fold(title) == name)
    }

    /// Empty for a column that it lacks.
    fn cell<'a>(&self, row: &'a [String], name: &str) -> &'a str {
        self.column(name).and_then(|column| row.get(column)).map_or("", |cell| cell.trim())
    }

    /// The cell of `wanted` in the first row whose `column` holds `value`.
    pub fn look_up(&self, column: &str, value: &str, wanted: &str) -> Option<&str> {
        self.rows.iter().find(|row| self.cell(row, column) == value).map(|row| self.cell(row, wanted))
    }

    /// Only the columns that this part of a snapshot keeps.
    fn kept(&self, part: Part, pseudonyms: Option<&Pseudonyms>) -> Self {
        let fields: Vec<_> = self.titles.iter().map(|title| part.field(title)).collect();
        let row = |row: &Vec<String>| {
            row.iter().zip(&fields).filter_map(|(cell, field)| Some(shown((*field)?, cell, pseudonyms))).collect()
        };
        let titles = self.titles.iter().zip(&fields).filter_map(|(title, field)| field.map(|_| title.clone()));
        Self { titles: titles.collect(), rows: self.rows.iter().map(row).collect() }
    }

    /// Empty if Slurm printed no table.
    pub fn text(&self, part: Part, pseudonyms: Option<&Pseudonyms>) -> String {
        let Self { titles, rows } = self.kept(part, pseudonyms);
        [&titles].into_iter().chain(&rows).filter(|_| !titles.is_empty()).map(|row| row.join("|") + "\n").collect()
    }
}

/// sacct's output for neighbouring periods, in which each attempt appears once.
#[derive(Default)]
pub struct History {
    text: String,
    seen: FxHashSet<String>,
    pub jobs: u64,
    pub people: FxHashSet<String>,
}

impl History {
    /// Steps are kept only for the GPU use that they record, and command lines only for their scheduling options.
    pub fn add(&mut self, output: &str, pseudonyms: Option<&Pseudonyms>) {
        let mut table = Rows::parse(output);
        let [line, state, usage, name] =
            ["submitline", "state", "tresusageintot", "jobname"].map(|name| table.column(name));
        let mut is_new = true;
        for mut row in std::mem::take(&mut table.rows) {
            let is_step = table.cell(&row, "jobid").contains('.');
            if !is_step {
                is_new = self.seen.insert(["jobid", "submit", "start"].map(|name| table.cell(&row, name)).join("|"));
                self.jobs += u64::from(is_new);
                self.people.insert(table.cell(&row, "user").into());
            }
            let mut edit = |column: Option<usize>, change: &dyn Fn(&str) -> String| {
                column.and_then(|column| row.get_mut(column)).into_iter().for_each(|cell| *cell = change(cell));
            };
            edit(line, &|text| {
                let mut kept = String::from("sbatch");
                push_scheduling_options(&mut kept, text);
                if is_step { String::new() } else { kept }
            });
            edit(name.filter(|_| is_step), &|_| "step".into());
            // It can go on "by 1234", which is a user's number.
            edit(state, &|text| text.split(' ').next().unwrap_or_default().into());
            edit(usage, &|text| {
                values::list(text).filter(|item| item.starts_with("gres/gpu")).collect::<Vec<_>>().join(",")
            });
            if is_new && (!is_step || !table.cell(&row, "tresusageintot").is_empty()) {
                table.rows.push(row);
            }
        }
        let text = table.text(Part::Jobs, pseudonyms);
        self.text += if self.text.is_empty() { &text } else { text.split_once('\n').map_or("", |(_, rows)| rows) };
    }

    pub fn into_text(self) -> String {
        self.text
    }
}

/// The pairs of each record that `scontrol --oneliner show` printed, up to what administrators write freely.
fn pairs_by_record<'a>(output: &'a str, opener: &'a str) -> impl Iterator<Item = Vec<(&'a str, &'a str)>> {
    let pairs = |line: &'a str| {
        let (mut seen, mut is_in_free_text) = (FxHashSet::default(), false);
        let is_slurms = |(key, _): &(&'a str, &'a str)| {
            is_in_free_text |= ["Reason", "Comment", "Extra"].contains(key);
            // Slurm prints a node's topology after its comment.
            (!is_in_free_text || *key == "Topology") && seen.insert(*key)
        };
        line.split_whitespace().filter_map(|word| word.split_once('=')).filter(is_slurms).collect()
    };
    output.lines().filter(move |line| line.starts_with(opener)).map(pairs)
}

pub fn node_names(output: &str) -> Vec<String> {
    pairs_by_record(output, "NodeName=").filter_map(|pairs| Some(pairs.first()?.1.into())).collect()
}

fn line_of<'a>(part: Part, pairs: impl Iterator<Item = (&'a str, &'a str)>, pseudonyms: Option<&Pseudonyms>) -> String {
    let words = pairs.filter_map(|(key, value)| Some(format!("{key}={}", shown(part.field(key)?, value, pseudonyms))));
    words.collect::<Vec<_>>().join(" ") + "\n"
}

/// Nodes, partitions or reservations. Each record begins with `opener`.
pub fn records(output: &str, part: Part, opener: &str, pseudonyms: Option<&Pseudonyms>) -> String {
    pairs_by_record(output, opener).map(|pairs| line_of(part, pairs.into_iter(), pseudonyms)).collect()
}

/// What `scontrol show topology` prints, as a topology.conf.
pub fn topology(output: &str, pseudonyms: Option<&Pseudonyms>) -> String {
    let (mut text, mut sizes) = (String::new(), BTreeSet::new());
    let names =
        |list: &str| shown(Field::Names("switch"), &hostlist::expand(list).unwrap_or_default().join(","), pseudonyms);
    for pairs in pairs_by_record(output, "") {
        let get = |key: &str| pairs.iter().find(|(known, _)| *known == key).map(|&(_, value)| value);
        sizes.extend(get("BlockSize").and_then(|size| size.parse::<u32>().ok()));
        let Some(&(kind @ ("SwitchName" | "BlockName"), name)) = pairs.first() else { continue };
        text += &match (get("Switches"), get("Nodes")) {
            (Some(switches), _) => format!("{kind}={} Switches={}\n", names(name), names(switches)),
            (None, Some(nodes)) => format!("{kind}={} Nodes={}\n", names(name), shown(Field::Nodes, nodes, pseudonyms)),
            (None, None) => format!("{kind}={}\n", names(name)),
        };
    }
    let sizes: Vec<_> = sizes.iter().map(u32::to_string).collect();
    if sizes.is_empty() { text } else { format!("{text}BlockSizes={}\n", sizes.join(",")) }
}

/// The groups that partitions name in AllowGroups.
pub fn allowed_groups(partitions: &str) -> BTreeSet<&str> {
    let lists = pairs_by_record(partitions, "PartitionName=").flatten().filter(|(key, _)| *key == "AllowGroups");
    lists.flat_map(|(_, list)| values::list(list)).filter(|&name| name != "ALL").collect()
}

/// What `getent group` prints, with only the names.
pub fn groups(output: &str, pseudonyms: Option<&Pseudonyms>) -> String {
    let line = |line: &str| {
        let (name, members) = (line.split(':').next()?, line.split(':').nth(3)?);
        Some(format!(
            "{}:::{}\n",
            shown(Field::Names("group"), name, pseudonyms),
            shown(Field::Names("user"), members, pseudonyms)
        ))
    };
    output.lines().filter_map(line).collect()
}

/// From `scontrol show config`.
pub fn config(output: &str, pseudonyms: Option<&Pseudonyms>) -> String {
    const AS_OF: &str = "Configuration data as of";
    let kept = |line: &str| {
        if let Some(time) = line.strip_prefix(AS_OF) {
            return Some(format!("{AS_OF}{}\n", shown(Field::Words, time, pseudonyms)));
        }
        let (key, value) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim()))?;
        // The rest of AuthInfo says how to reach the site's authentication.
        let value =
            if key == "AuthInfo" { values::list(value).find(|item| item.starts_with("cred_expire="))? } else { value };
        Some(format!("{key:23} = {}\n", shown(Part::Config.field(key)?, value, pseudonyms)))
    };
    output.lines().filter_map(kept).collect()
}

/// The last value of a key in `scontrol show config` or `sacctmgr show config`, where slurmdbd's settings come last.
pub fn configured<'a>(config: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = config.lines().filter_map(|line| line.split_once('='));
    pairs.rfind(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
}

/// With the files that it includes, and without comments.
pub fn gres_conf(path: &Path, pseudonyms: Option<&Pseudonyms>) -> Result<String> {
    let line = |line: lexer::Line| {
        let values = line.pairs.iter().map(|pair| pair.as_text()).collect::<Result<Vec<_>>>()?;
        let pairs = line.pairs.iter().zip(&values).map(|(pair, value)| (pair.key.as_str(), value.as_str()));
        Ok(line_of(Part::GresConf, pairs, pseudonyms))
    };
    lexer::read(path, &mut Notes::default())?.into_iter().map(line).collect()
}
