//! Turns what Slurm's commands print into the files of a snapshot, with nothing in them that a twin does not need.

mod accounts;
mod pseudonyms;

use rustc_hash::FxHashSet;

pub use self::accounts::dump;
pub use self::pseudonyms::Pseudonyms;
use super::sbatch::push_scheduling_options;
use super::table::fold;
use super::values;

/// For sacct, whose fields can hold bars and line breaks.
pub const DELIMITER: char = '\u{1f}';

/// Stands for a bar inside a cell, as in the constraint `a100|h100`, so that the file's own bars stay separators.
pub const BAR_IN_A_CELL: &str = "\u{a6}";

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

    pub fn values(&self, name: &str) -> impl Iterator<Item = &str> {
        let column = self.column(name);
        self.rows.iter().filter_map(move |row| Some(row.get(column?)?.trim())).filter(|cell| !cell.is_empty())
    }

    pub fn text(mut self, pseudonyms: Option<&Pseudonyms>) -> String {
        pseudonyms.inspect(|pseudonyms| pseudonyms.replace_in(&mut self));
        [self.titles].iter().chain(&self.rows).map(|row| row.join("|") + "\n").collect()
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
        let text = table.text(pseudonyms);
        self.text += if self.text.is_empty() { &text } else { text.split_once('\n').map_or("", |(_, rows)| rows) };
    }

    pub fn text(&self) -> &str {
        &self.text
    }
}

/// The records of `scontrol --oneliner show`, without what administrators write freely.
pub fn records(output: &str, pseudonyms: Option<&Pseudonyms>) -> String {
    const FREE_TEXT: [&str; 5] = ["OS", "Owner", "MCS_label", "NodeAddr", "NodeHostName"];
    let record = |line: &str| {
        let mut seen = FxHashSet::default();
        let pairs = line.split_whitespace().filter_map(|word| word.split_once('='));
        let pairs = pairs
            .take_while(|(key, _)| !["Reason", "Comment", "Extra"].contains(key))
            .filter(|(key, _)| !FREE_TEXT.contains(key) && seen.insert(*key));
        let words = pairs
            .map(|(key, value)| format!("{key}={}", pseudonyms.map_or(value.into(), |own| own.replace(key, value))));
        words.collect::<Vec<_>>().join(" ")
    };
    output.lines().map(record).filter(|line| !line.is_empty()).map(|line| line + "\n").collect()
}

/// Settings that can hold a password are always left out, and under pseudonyms so are hosts, addresses and user names.
pub fn config(output: &str, has_pseudonyms: bool) -> String {
    let personal = ["User", "Host", "Addr", "Mail", "SuspendExc", "Slurmctld("].into_iter().filter(|_| has_pseudonyms);
    let private: Vec<_> = ["Pass", "JobComp", "StorageParameters", "AuthAlt"].into_iter().chain(personal).collect();
    let is_private =
        |line: &&str| private.iter().any(|word| line.split('=').next().is_some_and(|key| key.contains(word)));
    output.lines().filter(|line| !is_private(line)).flat_map(|line| [line, "\n"]).collect()
}

/// The value of a key in `scontrol show config`.
pub fn configured<'a>(config: &'a str, key: &str) -> Option<&'a str> {
    config
        .lines()
        .filter_map(|line| line.split_once('='))
        .find(|(own, _)| own.trim() == key)
        .map(|(_, value)| value.trim())
}

/// Without its comments. `None` if it includes other files, which would be missing.
pub fn gres_conf(text: &str) -> Option<String> {
    let lines =
        text.lines().map(|line| line.split('#').next().unwrap_or_default().trim()).filter(|line| !line.is_empty());
    let stands_alone = !lines.clone().any(|line| line.to_lowercase().starts_with("include"));
    stands_alone.then(|| lines.flat_map(|line| [line, "\n"]).collect())
}
