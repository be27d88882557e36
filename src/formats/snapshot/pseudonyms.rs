//! Names replaced by keyed hashes, so that one key gives one pseudonym in every file and every snapshot.

use std::cell::RefCell;
use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::hmac;
use rustc_hash::FxHashMap;

use super::fields::{Field, Part};
use super::vocabulary;
use crate::base::{CardId, IdVec, Origin, Result};
use crate::formats::cards::catalogue::built_in_cards;
use crate::formats::cards::names::hardware_words;
use crate::formats::hostlist;
use crate::formats::sbatch::constraint::BAR_IN_A_CELL;
use crate::io::hash::hex;
use crate::model::{Card, natural_order};

/// What Slurm prints in place of names.
const NO_NAME: [&str; 6] = ["", "ALL", "(null)", "N/A", "None assigned", "NONE"];

pub struct Pseudonyms {
    keyed: hmac::Key,
    cards: IdVec<CardId, Card>,
    /// Each node's place in Slurm's order, from 1.
    node_numbers: FxHashMap<String, usize>,
    /// GPU types and features, which come again in every row.
    hardware_names: RefCell<FxHashMap<String, String>>,
}

/// Replaces each run of characters that `is_part`, and keeps what lies between.
fn replace_parts(text: &str, is_part: impl Fn(char) -> bool, mut replace: impl FnMut(&str) -> String) -> String {
    let (mut replaced, mut rest) = (String::new(), text);
    while let Some(start) = rest.find(&is_part) {
        let (between, part) = rest.split_at(start);
        let (part, after) = part.split_at(part.find(|character| !is_part(character)).unwrap_or(part.len()));
        replaced.extend([between, &replace(part)]);
        rest = after;
    }
    replaced + rest
}

/// Such as `8`, `0.25G` or the `0-1` of a list of sockets.
fn is_amount(text: &str) -> bool {
    let digits = text.strip_suffix(|unit| "KMGTPkmgtp".contains(unit)).unwrap_or(text);
    digits.parse::<f64>().is_ok()
        || (!digits.is_empty() && digits.chars().all(|digit| digit.is_ascii_digit() || digit == '-'))
}

fn create_key(path: &Path) -> io::Result<()> {
    let mut random = [0; 32];
    fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
    path.parent().map(fs::create_dir_all).transpose()?;
    writeln!(OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?, "{}", hex(&random))
}

impl Pseudonyms {
    /// Makes the key file if there is none.
    pub fn with_key(path: &Path) -> Result<Self> {
        let problem = |cause: String| {
            Origin::file(path).problem(cause, "give --pseudonyms another key file, or the path for a new one")
        };
        let key = if path.exists() { Ok(()) } else { create_key(path) }.and_then(|()| fs::read(path));
        let key = key.map_err(|error| problem(format!("the key cannot be read or made: {error}")))?;
        let keyed = (!key.trim_ascii().is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, key.trim_ascii()));
        let keyed = keyed.ok_or_else(|| problem("the key is empty".into()))?;
        Ok(Self {
            keyed,
            cards: built_in_cards()?,
            node_numbers: FxHashMap::default(),
            hardware_names: RefCell::default(),
        })
    }

    /// Slurm prefers nodes in the order of their names, so the present ones are numbered in that order.
    pub fn number_nodes(&mut self, mut names: Vec<String>) {
        names.sort_by(|a, b| natural_order(a, b));
        names.dedup();
        self.node_numbers = names.into_iter().zip(1..).collect();
    }

    fn hash(&self, kind: &str, name: &str) -> hmac::Tag {
        hmac::sign(&self.keyed, format!("{kind} {name}").as_bytes())
    }

    /// Slurm ignores case in some places and not in others, so names that differ only in case get pseudonyms that do.
    fn name(&self, kind: &str, joint: &str, name: &str) -> String {
        let lowered = name.to_lowercase();
        let pseudonym = format!("{kind}{joint}{}", hex(&self.hash(kind, &lowered).as_ref()[..6]));
        if lowered == name {
            return pseudonym;
        }
        let choices = self.hash("case", name);
        let cased = |(place, (letter, choice)): (usize, (char, &u8))| {
            if place == 0 || choice % 2 == 1 { letter.to_ascii_uppercase() } else { letter }
        };
        pseudonym.chars().zip(choices.as_ref()).enumerate().map(cased).collect()
    }

    /// For a word inside a longer name or setting.
    fn word(&self, word: &str) -> String {
        self.name("word", "", word)
    }

    fn names(&self, kind: &str, list: &str) -> String {
        let one = |item: &str| {
            // sshare indents accounts, and a list of QOS may have signs.
            let name = item.trim_start_matches(' ').trim_start_matches(|sign| kind == "qos" && "+-".contains(sign));
            let is_built_in = matches!((kind, name), ("user" | "account", "root") | ("qos", "normal"));
            if is_built_in || NO_NAME.contains(&name) {
                item.into()
            } else {
                format!("{}{}", &item[..item.len() - name.len()], self.name(kind, "-", name))
            }
        };
        list.split(',').map(one).collect::<Vec<String>>().join(",")
    }

    /// A node that no longer exists has no number, and gets a hash.
    fn nodes(&self, list: &str) -> String {
        let Ok(names) = hostlist::expand(list) else { return self.name("node", "-", list) };
        let width = self.node_numbers.len().to_string().len().max(4);
        let numbered: Vec<_> = names.iter().map(|name| (name, self.node_numbers.get(name).copied())).collect();
        let part = |run: &[(&String, Option<usize>)]| match run[0] {
            (name, None) => self.name("node", "-", name),
            _ => hostlist::compress("node", &run.iter().filter_map(|(_, number)| *number).collect::<Vec<_>>(), width),
        };
        numbered.chunk_by(|a, b| a.1.is_some() && b.1.is_some()).map(part).collect::<Vec<_>>().join(",")
    }

    /// A GPU type or a feature keeps the words that say which card it is, since speeds and costs follow from that.
    fn hardware(&self, name: &str) -> String {
        let replace =
            || {
                let is_hardware = hardware_words(&self.cards, name);
                replace_parts(name, char::is_alphanumeric, |word| {
                    if is_hardware(word) { word.into() } else { self.word(word) }
                })
            };
        self.hardware_names.borrow_mut().entry(name.into()).or_insert_with(replace).clone()
    }

    fn features(&self, expression: &str) -> String {
        let is_part = |character: char| !",&|[]()".contains(character) && !BAR_IN_A_CELL.contains(character);
        replace_parts(expression, is_part, |part| match part.split_once('*').filter(|(_, count)| is_amount(count)) {
            Some((feature, count)) => format!("{}*{count}", self.hardware(feature)),
            None => self.hardware(part),
        })
    }

    pub fn replace(&self, field: Field, value: &str) -> String {
        match field {
            _ if NO_NAME.contains(&value) => value.into(),
            Field::Words => replace_parts(value, char::is_alphabetic, |word| {
                if vocabulary::is_slurms(word) { word.into() } else { self.word(word) }
            }),
            Field::FreeText if ["default", "none"].contains(&value) => value.into(),
            Field::FreeText => self.word(value),
            Field::Names(kind) => self.names(kind, value),
            Field::JobName => format!("job-{}", hex(&self.hash("job", value).as_ref()[..6])),
            Field::Nodes => self.nodes(value),
            Field::Features => self.features(value),
            Field::Resources => replace_parts(
                value,
                |character| !",:=/() ".contains(character),
                |part| if is_amount(part) || vocabulary::is_resource(part) { part.into() } else { self.hardware(part) },
            ),
            Field::SubmitLine => {
                let option = |word: &str| match word.split_once('=') {
                    Some((name, value)) => {
                        format!("{name}={}", self.replace(Part::Options.field(name).unwrap_or(Field::Words), value))
                    }
                    None => word.into(),
                };
                value.split(' ').map(option).collect::<Vec<_>>().join(" ")
            }
        }
    }
}
