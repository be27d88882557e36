//! Settings as written, before any default is resolved: one tree for a scenario file, a Slurm folder and `--set`.

use rustc_hash::FxHashMap;

use super::spellings;
use crate::base::{InputError, Origin, ParseError, Parsed, Result, printable};

#[derive(Clone, Debug)]
pub struct Setting {
    pub key: String,
    pub value: Value,
    pub origin: Origin,
    /// Taken from a `DEFAULT` line of slurm.conf, so a later `DEFAULT` may replace it.
    pub inherited: bool,
}

#[derive(Clone, Debug)]
pub enum Value {
    Text(String),
    List(Vec<Setting>),
    Table(Vec<Setting>),
}

/// Tables whose keys are names that users choose.
const NAMED_SECTIONS: [&str; 19] = [
    "unix_groups",
    "gpus_per_node",
    "ClusterQueue",
    "Cohort",
    "LocalQueue",
    "ResourceFlavor",
    "offer",
    "layouts",
    "partition",
    "qos",
    "account",
    "user",
    "nodes",
    "users",
    "cards",
    "class",
    "reservation",
    "NodeName",
    "NodeSet",
];

impl Setting {
    pub fn text(key: &str, text: &str, origin: &Origin) -> Self {
        Self::new(key, Value::Text(text.into()), origin)
    }

    pub fn table(key: &str, entries: Vec<Self>, origin: &Origin) -> Self {
        Self::new(key, Value::Table(entries), origin)
    }

    pub fn new(key: &str, value: Value, origin: &Origin) -> Self {
        Self { key: key.into(), value, origin: origin.clone(), inherited: false }
    }

    pub fn is(&self, key: &str) -> bool {
        self.key.eq_ignore_ascii_case(key)
    }

    /// Empty for text.
    pub fn entries(&self) -> &[Self] {
        match &self.value {
            Value::Table(entries) | Value::List(entries) => entries,
            Value::Text(_) => &[],
        }
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> &[Self] {
        if let Value::List(items) = &self.value { items } else { std::slice::from_ref(self) }
    }

    /// Turns text into an empty table.
    pub fn entries_mut(&mut self) -> &mut Vec<Self> {
        if let Value::Text(_) = self.value {
            self.value = Value::Table(Vec::new());
        }
        match &mut self.value {
            Value::Table(entries) | Value::List(entries) => entries,
            Value::Text(_) => unreachable!("text was replaced above"),
        }
    }

    /// Keys ignore case, and the last of a repeated key wins.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entries().iter().rfind(|entry| entry.is(key))
    }

    pub fn take(&mut self, key: &str) -> Option<Self> {
        self.entries_mut().extract_if(.., |entry| entry.is(key)).last()
    }

    pub fn section(&self, key: &str) -> &[Self] {
        self.get(key).map_or(&[], Self::entries)
    }

    /// A list of plain values counts as one text with commas, as Slurm writes lists.
    pub fn as_text(&self) -> Result<String> {
        match &self.value {
            Value::Text(text) => Ok(text.clone()),
            Value::List(items) => Ok(items.iter().map(Self::as_text).collect::<Result<Vec<_>>>()?.join(",")),
            Value::Table(_) => Err(self.problem("it takes one value, not a table", "write key = value")),
        }
    }

    pub fn parse<T>(&self, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<T> {
        parse(&self.as_text()?).map_err(|fault| self.blame(fault))
    }

    pub fn blame(&self, fault: ParseError) -> InputError {
        if self.key.is_empty() { fault } else { fault.within(&printable(&self.key)) }.at(&self.origin)
    }

    pub fn problem(&self, cause: impl Into<String>, fix: impl Into<String>) -> InputError {
        self.blame(ParseError::new(cause, fix))
    }

    /// Lays `other` over this: tables merge key by key, and anything else is replaced.
    pub fn merge(&mut self, other: Self) {
        let holds_names = NAMED_SECTIONS.iter().any(|section| self.is(section));
        match (&mut self.value, other.value) {
            (Value::Table(entries), Value::Table(others)) => {
                let folded = |key: &str| if holds_names { key.to_owned() } else { spellings::identity(key) };
                let mut places: FxHashMap<_, _> =
                    entries.iter().enumerate().map(|(place, entry)| (folded(&entry.key), place)).collect();
                for entry in others {
                    let place = *places.entry(folded(&entry.key)).or_insert(entries.len());
                    match entries.get_mut(place) {
                        // Two MIG layouts cannot be added up.
                        Some(existing) if existing.is("mig") && !holds_names => *existing = entry,
                        Some(existing) => existing.merge(entry),
                        None => entries.push(entry),
                    }
                }
            }
            (_, value) => *self = Self { value, ..other },
        }
    }

    pub fn put(&mut self, entry: Self) {
        self.merge(Self::table(&self.key, vec![entry], &self.origin));
    }

    /// The entry for a key, under any of its spellings.
    pub fn get_any_spelling(&self, key: &str) -> Option<&Self> {
        let wanted = spellings::identity(key);
        self.entries().iter().rfind(|entry| spellings::identity(&entry.key) == wanted)
    }

    /// The keys and the value of `a.b.c=VALUE`. The name of a table that exists may hold `.` and `=`.
    pub fn split_assignment<'a>(&self, text: &'a str) -> Option<(Vec<&'a str>, &'a str)> {
        let leads_on = |entry: &&Self| {
            let start = text.split_at_checked(entry.key.len());
            matches!(entry.value, Value::Table(_))
                && start.is_some_and(|(name, rest)| entry.is(name) && rest.starts_with('.'))
        };
        match self.entries().iter().filter(leads_on).max_by_key(|entry| entry.key.len()) {
            Some(table) => {
                let (keys, value) = table.split_assignment(&text[table.key.len() + 1..])?;
                Some(([vec![&text[..table.key.len()]], keys].concat(), value))
            }
            None => text.split_once('=').map(|(keys, value)| (keys.split('.').collect(), value)),
        }
    }

    /// `--set KEY=VALUE`. Names may hold dots, so the longest that exists is matched first.
    pub fn set(&mut self, path: &str, value: Value, origin: &Origin) -> Parsed<()> {
        let holds_names = NAMED_SECTIONS.iter().any(|section| self.is(section));
        let (section, is_list) = (self.key.clone(), matches!(self.value, Value::List(_)));
        let entries = self.entries_mut();
        if !holds_names && !is_list {
            entries.retain(|entry| entry.is(path) || spellings::identity(&entry.key) != spellings::identity(path));
        }
        let label = |place: usize, entry: &Self| if is_list { place.to_string() } else { entry.key.clone() };
        let leads_to = |label: &str| {
            path.get(..label.len()).is_some_and(|start| start.eq_ignore_ascii_case(label))
                && matches!(path.as_bytes().get(label.len()), None | Some(b'.'))
        };
        let matching = entries
            .iter()
            .enumerate()
            .map(|(place, entry)| (label(place, entry), place))
            .filter(|(label, _)| leads_to(label));
        let (length, place) = match matching.max_by_key(|(label, _)| (label.len(), path.starts_with(label))) {
            Some((label, place)) => (label.len(), place),
            None if is_list => {
                return Err(ParseError::new(
                    format!("{section} is a list of {}", entries.len()),
                    "choose an item by its position, from 0",
                ));
            }
            None => {
                let split = if holds_names { path.rsplit_once('.') } else { path.split_once('.') };
                let key = split.filter(|_| section != "mig").map_or(path, |(key, _)| key);
                // Only `--set` itself may have made a section in which new names are still welcome.
                let is_open = entries.iter().all(|entry| entry.inherited)
                    && ["qos", "account", "cards"].contains(&section.as_str());
                let is_built_in =
                    ["DEFAULT", "normal", "root"].contains(&key) || ["cards", "class"].contains(&section.as_str());
                // A whole table under a new name is no slip of the pen.
                let is_whole = key == path && matches!(value, Value::Table(_));
                if holds_names && !is_open && !is_built_in && !is_whole {
                    return Err(ParseError::unknown(&section, key, entries.iter().map(|entry| entry.key.as_str())));
                }
                entries.push(Self { inherited: holds_names, ..Self::table(key, Vec::new(), origin) });
                (key.len(), entries.len() - 1)
            }
        };
        match path.get(length + 1..) {
            Some(rest) => entries[place].set(rest, value, origin),
            None => {
                entries[place] = Self::new(&path[..length], value, origin);
                Ok(())
            }
        }
    }

    /// Gives each entry of this section what its `DEFAULT` entry sets and it does not set itself.
    pub fn spread_default(&mut self) {
        let Some(default) = self.take("DEFAULT") else { return };
        for entry in self.entries_mut() {
            for setting in default.entries() {
                if entry.get(&setting.key).is_none_or(|existing| existing.inherited) {
                    entry.put(setting.clone());
                }
            }
        }
    }
}

/// Reads a table key by key, and then refuses the keys that nothing asked for.
pub struct Fields<'a> {
    pub table: &'a Setting,
    known: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    pub fn of(table: &'a Setting) -> Result<Self> {
        match table.value {
            Value::Table(_) => Ok(Self { table, known: Vec::new() }),
            _ => Err(table.problem("this must be a table", "write it as { key = value, ... }, or under a [heading]")),
        }
    }

    pub fn get(&mut self, key: &'static str) -> Option<&'a Setting> {
        self.known.push(key);
        self.table.get(key)
    }

    /// The last entry under any of several spellings.
    pub fn any(&mut self, keys: &[&'static str]) -> Option<&'a Setting> {
        self.known.extend(keys);
        self.table.entries().iter().rfind(|entry| keys.iter().any(|key| entry.is(key)))
    }

    /// The items of a list of tables. A lone table counts as a list of one.
    pub fn list(&mut self, key: &'static str) -> Result<&'a [Setting]> {
        match self.get(key) {
            Some(Setting { value: Value::List(items), .. }) => Ok(items),
            Some(table) => Fields::of(table).map(|_| std::slice::from_ref(table)),
            None => Ok(&[]),
        }
    }

    /// The entries of a table of names.
    pub fn section(&mut self, key: &'static str) -> Result<&'a [Setting]> {
        match self.get(key) {
            Some(other @ Setting { value: Value::Text(_) | Value::List(_), .. }) => {
                Err(other.problem("this must be a table", format!("write [{key}.NAME]")))
            }
            section => Ok(section.map_or(&[], Setting::entries)),
        }
    }

    pub fn parse<T>(&mut self, key: &'static str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.get(key).map(|setting| setting.parse(parse)).transpose()
    }

    pub fn parse_any<T>(&mut self, keys: &[&'static str], parse: impl FnOnce(&str) -> Parsed<T>) -> Result<Option<T>> {
        self.any(keys).map(|setting| setting.parse(parse)).transpose()
    }

    pub fn text(&mut self, key: &'static str) -> Result<Option<String>> {
        self.get(key).map(Setting::as_text).transpose()
    }

    /// Where a key is missing because it is misspelt, the message points at the misspelling.
    pub fn require<T>(&mut self, key: &'static str, example: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Result<T> {
        self.parse(key, parse)?.ok_or_else(|| {
            let is_misspelling =
                |entry: &&Setting| strsim::damerau_levenshtein(&entry.key.to_lowercase(), &key.to_lowercase()) <= 2;
            match self.unread().find(is_misspelling) {
                Some(entry) => ParseError::unknown_key(&entry.key, [key]).at(&entry.origin),
                None => self.table.problem(format!("`{key}` is missing"), format!("add {key} = {example}")),
            }
        })
    }

    pub fn ignore(&mut self, keys: &[&'static str]) {
        self.known.extend(keys);
    }

    pub fn unread(&self) -> impl Iterator<Item = &'a Setting> {
        self.table.entries().iter().filter(|entry| !self.known.iter().any(|key| entry.is(key)))
    }

    pub fn finish(self) -> Result<()> {
        self.finish_except(|_| false)
    }

    pub fn finish_except(self, mut is_excused: impl FnMut(&Setting) -> bool) -> Result<()> {
        match self.unread().find(|entry| !is_excused(entry)) {
            Some(entry) => Err(ParseError::unknown_key(&entry.key, self.known.iter().copied()).at(&entry.origin)),
            None => Ok(()),
        }
    }
}
