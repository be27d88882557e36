//! Names replaced by keyed hashes, so that one key gives one pseudonym in every file and every snapshot.

use std::fs::{self, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use ring::hmac;
use rustc_hash::FxHashSet;

use super::Rows;
use crate::formats::manifest::hex;
use crate::formats::table::fold;
use crate::formats::{Loaded, Origin};

const BETWEEN_FEATURES: [char; 9] = [',', '&', '|', '\u{a6}', '*', '[', ']', '(', ')'];

pub struct Pseudonyms {
    keyed: hmac::Key,
    /// Users and accounts, after whom partitions and QOS are often named.
    people: FxHashSet<String>,
}

fn create_key(path: &Path) -> io::Result<()> {
    let mut random = [0; 32];
    fs::File::open("/dev/urandom")?.read_exact(&mut random)?;
    path.parent().map(fs::create_dir_all).transpose()?;
    writeln!(OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?, "{}", hex(&random))
}

impl Pseudonyms {
    /// Makes the key file if there is none.
    pub fn with_key(path: &Path) -> Loaded<Self> {
        let problem = |cause: String| {
            Origin::file(path).problem(cause, "give --pseudonyms another key file, or the path for a new one")
        };
        let key = if path.exists() { Ok(()) } else { create_key(path) }.and_then(|()| fs::read(path));
        let key = key.map_err(|error| problem(format!("the key cannot be read or made: {error}")))?;
        let keyed = (!key.trim_ascii().is_empty()).then(|| hmac::Key::new(hmac::HMAC_SHA256, key.trim_ascii()));
        Ok(Self { keyed: keyed.ok_or_else(|| problem("the key is empty".into()))?, people: FxHashSet::default() })
    }

    pub fn note_people<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        self.people.extend(names.filter(|name| *name != "root").map(str::to_lowercase));
    }

    /// A short name counts only as a word of its own, since it turns up inside others by chance.
    fn names_someone(&self, name: &str) -> bool {
        let is_word = |person: &str| name.split(|letter: char| !letter.is_alphanumeric()).any(|word| word == person);
        self.people
            .iter()
            .any(|person| name.contains(person) && (person.len() > 3 || name == person || is_word(person)))
    }

    fn of(&self, kind: &str, name: &str) -> String {
        let hash = hmac::sign(&self.keyed, format!("{kind} {name}").as_bytes());
        format!("{kind}-{}", hex(&hash.as_ref()[..6]))
    }

    /// `key` is a column's title, or a key of scontrol.
    pub fn replace(&self, key: &str, value: &str) -> String {
        let kind = match fold(key).as_str() {
            "jobname" if !value.is_empty() => return self.of("job", value),
            "submitline" => {
                let option = |word: &str| {
                    word.split_once('=')
                        .map_or(word.into(), |(name, value)| format!("{name}={}", self.replace(name, value)))
                };
                return value.split(' ').map(option).collect::<Vec<_>>().join(" ");
            }
            "constraints" | "constraint" | "availablefeatures" | "activefeatures" => {
                let feature = |piece: &str| {
                    let name = piece.trim_end_matches(BETWEEN_FEATURES);
                    self.replace("name", name) + &piece[name.len()..]
                };
                return value.split_inclusive(BETWEEN_FEATURES).map(feature).collect();
            }
            "user" | "users" => "user",
            "account" | "accounts" | "parname" | "parentname" | "defacct" | "allowaccounts" | "denyaccounts" => {
                "account"
            }
            "groups" | "allowgroups" => "group",
            "reservation" | "reservationname" => "reservation",
            "partition" | "partitions" | "partitionname" | "alternate" | "qos" | "defqos" | "allowqos" | "denyqos"
            | "name" | "nodesets" | "preempt" => "name",
            _ => return value.into(),
        };
        let one = |item: &str| {
            let name = item.trim_start_matches([' ', '+', '-']);
            let is_kept = ["", "root", "ALL", "(null)", "N/A", "normal"].contains(&name)
                || (kind == "name" && !self.names_someone(&name.to_lowercase()));
            if is_kept {
                item.into()
            } else {
                format!("{}{}", &item[..item.len() - name.len()], self.of(kind, &name.to_lowercase()))
            }
        };
        value.split(',').map(one).collect::<Vec<String>>().join(",")
    }

    pub(super) fn replace_in(&self, table: &mut Rows) {
        // Under one title, sacctmgr lists the names of QOS and those of reservations.
        let are_reservations = table.column("timestart").is_some();
        for row in &mut table.rows {
            for (title, cell) in table.titles.iter().zip(row) {
                *cell = self.replace(if title == "Name" && are_reservations { "Reservation" } else { title }, cell);
            }
        }
    }
}
