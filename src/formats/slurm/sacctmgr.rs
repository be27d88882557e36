//! What `sacctmgr dump` and `sacctmgr -P show qos` print.

use std::path::Path;

use rustc_hash::FxHashMap;

use crate::base::{self, Origin, ParseError, Parsed, Result};
use crate::io::table::Source;
use crate::io::text;
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values;

/// sacctmgr's usual columns lack several limits, so the snapshot's command names its own.
pub const QOS_FIX: &str = "export all with the `sacctmgr -P show qos` command that gresim snapshot --print shows";

pub fn read_dump(path: &Path, notes: &mut Notes) -> Result<Setting> {
    let file = Origin::file(path);
    let mut accounts = vec![Setting::table("root", Vec::new(), &file)];
    let mut places = FxHashMap::from_iter([("root".to_owned(), 0)]);
    let mut qos = Setting::table("qos", Vec::new(), &file);
    let mut parent = 0;
    text::for_each_line(text::open(path, text::LARGEST_SETTINGS_FILE, &mut notes.files)?, &file, |number, line| {
        if line.starts_with('#') {
            return Ok(());
        }
        let origin = file.line(number);
        let fix = "each line is Cluster, Parent, Account, User or QOS, then ` - 'name'`, as sacctmgr dump writes it";
        if ["add ", "create ", "modify ", "remove ", "delete "].iter().any(|verb| line.to_lowercase().starts_with(verb))
        {
            let fix = "export the result of these commands with: sacctmgr dump CLUSTER file=accounts.cfg";
            return Err(ParseError::new("this file holds commands for sacctmgr, not its dump", fix));
        }
        let (kind, rest) =
            line.split_once('-').ok_or_else(|| ParseError::not_a("a line of a sacctmgr dump", line, fix))?;
        let (name, mut fields) = fields(rest.trim(), &origin)?;
        match kind.trim().to_lowercase().as_str() {
            "cluster" => accounts[0].merge(Setting::table("root", fields, &origin)),
            "parent" => {
                let unknown = || {
                    ParseError::unknown("parent account", &name, accounts.iter().map(|account| account.key.as_str()))
                };
                parent = *places.get(&name.to_lowercase()).ok_or_else(unknown)?;
            }
            "account" => {
                fields.push(Setting::text("Parent", &accounts[parent].key, &origin));
                if places.insert(name.to_lowercase(), accounts.len()).is_some() {
                    return Err(ParseError::new(
                        format!("account {name} is defined twice"),
                        "keep one of the two lines",
                    ));
                }
                accounts.push(Setting::table(&name, fields, &origin));
            }
            "user" => {
                let partition =
                    fields.extract_if(.., |field| field.is("Partition")).last().and_then(|field| field.as_text().ok());
                let key = partition.map_or(name.clone(), |partition| format!("{name}:{partition}"));
                let entries = accounts[parent].entries_mut();
                let users = entries.iter().position(|entry| entry.is("user")).unwrap_or_else(|| {
                    entries.push(Setting::table("user", Vec::new(), &origin));
                    entries.len() - 1
                });
                entries[users].entries_mut().push(Setting::table(&key, fields, &origin));
            }
            "qos" => qos.put(Setting::table(&name, fields, &origin)),
            _ => return Err(ParseError::not_a("a line of a sacctmgr dump", line, fix)),
        }
        Ok(())
    })?;
    if accounts.len() == 1 && accounts[0].entries().is_empty() {
        return Err(file.problem(
            "it defines no account or user",
            "export it again with: sacctmgr dump CLUSTER file=accounts.cfg",
        ));
    }
    Ok(Setting::table("", vec![Setting::table("account", accounts, &file), qos], &file))
}

/// The name, and the `Key=Value` fields after it. Typed TRES hold an unquoted colon, so a colon inside a TRES list
/// starts a new field only after a complete `name=count`.
fn fields(text: &str, origin: &Origin) -> Parsed<(String, Vec<Setting>)> {
    let mut quote = None;
    let is_separator = |character: char| {
        quote = match (quote, character) {
            (None, '\'' | '"') => Some(character),
            (Some(open), _) if open == character => None,
            _ => quote,
        };
        quote.is_none() && character == ':'
    };
    let unquote = |text: &str| text.trim().trim_matches(['\'', '"']).to_owned();
    let mut pieces = text.split(is_separator);
    let name = unquote(pieces.next().unwrap_or_default());
    let mut fields: Vec<(&str, String)> = Vec::new();
    for piece in pieces.filter(|piece| !piece.trim().is_empty()) {
        let is_unfinished =
            |value: &str| value.rsplit(',').next().is_some_and(|last| last.contains('/') && !last.contains('='));
        match (fields.last_mut(), piece.split_once('=')) {
            (Some((key, value)), pair)
                if pair.is_none() || (key.to_uppercase().contains("TRES") && is_unfinished(value)) =>
            {
                value.extend([":", piece]);
            }
            (_, Some((key, value))) => fields.push((key.trim(), value.into())),
            (_, None) => return Err(ParseError::not_a("of the form Key=Value", piece, "write fields as :Key=Value")),
        }
    }
    let mut settings = Vec::<Setting>::new();
    for (key, value) in fields {
        let (key, value) = match key.strip_suffix(['+', '-']) {
            Some(list) => {
                let earlier = settings.iter().rfind(|known| known.is(list)).and_then(|known| known.as_text().ok());
                (list, changed_list(list, earlier.as_deref(), &key[list.len()..], &unquote(&value)))
            }
            None => (key, unquote(&value)),
        };
        settings.push(Setting::text(key, &value, origin));
    }
    Ok((name, settings))
}

/// A list after `KEY+=` or `KEY-=`. A list of QOS keeps its signs, because it changes what the association inherits.
fn changed_list(key: &str, earlier: Option<&str>, sign: &str, changes: &str) -> String {
    let mut items: Vec<_> = values::list(earlier.unwrap_or_default()).map(String::from).collect();
    for change in values::list(changes) {
        match sign {
            _ if key.to_lowercase().starts_with("qos") => items.push(format!("{sign}{change}")),
            "+" => items.push(change.into()),
            _ => items.retain(|item| !item.eq_ignore_ascii_case(change)),
        }
    }
    items.join(",")
}

pub fn read_qos(path: &Path, notes: &mut Notes) -> Result<Setting> {
    let source = Source::open(path, text::LARGEST_SETTINGS_FILE, &mut notes.files)?;
    let file = source.origin.clone();
    let mut section = Setting::table("qos", Vec::new(), &file);
    if source.head.trim_ascii().is_empty() {
        return Ok(section);
    }
    let no_header = || file.line(1).problem("there is no header with a Name column", QOS_FIX);
    let header = source.find_header(|header| header.column(&["name"]).is_some()).ok_or_else(no_header)?;
    source.for_each_row(&header, |line, row| {
        if row.iter().skip(header.titles.len()).any(|cell| !cell.is_empty()) {
            return Err(ParseError::new("this row has more cells than the header", QOS_FIX));
        }
        if let Some(cell) = row.iter().find(|cell| cell.ends_with('+') && header.separator().is_none()) {
            let cause = format!("{} was cut short to fit its column", base::quoted(cell));
            return Err(ParseError::new(cause, QOS_FIX));
        }
        let cells = header.titles.iter().zip(row).filter(|(title, cell)| !cell.is_empty() && !title.is_empty());
        let cells = cells.map(|(title, cell)| Setting::text(&title.replace([' ', '_'], ""), cell, &file.line(line)));
        let mut qos = Setting::table("", cells.collect(), &file.line(line));
        let name = qos
            .take("Name")
            .and_then(|name| name.as_text().ok())
            .ok_or_else(|| ParseError::new("this QOS has no name", "fill in its Name"))?;
        if !name.starts_with('#') {
            section.entries_mut().push(Setting { key: name, ..qos });
        }
        Ok(())
    })?;
    drop_absent_victims(&mut section, notes);
    Ok(section)
}

/// An extract can name a QOS that it does not hold. No job can have that one, so none is preempted for it.
fn drop_absent_victims(section: &mut Setting, notes: &mut Notes) {
    let names: Vec<_> = section.entries().iter().map(|qos| qos.key.to_lowercase()).chain(["normal".into()]).collect();
    for victims in section.entries_mut().iter_mut().flat_map(Setting::entries_mut).filter(|entry| entry.is("Preempt")) {
        let text = victims.as_text().unwrap_or_default();
        let (present, absent): (Vec<_>, Vec<_>) =
            values::list(&text).partition(|name| names.contains(&name.to_lowercase()));
        if let Some(name) = absent.first() {
            notes.warn(victims.problem(format!("the QOS {name} is not in this file"), QOS_FIX));
            *victims = Setting::text(&victims.key, &present.join(","), &victims.origin);
        }
    }
}
