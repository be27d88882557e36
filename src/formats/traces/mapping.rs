//! Which column of a table holds what, as a preset, a file or `--map` says.

use std::path::Path;

use csv::StringRecord;

use crate::base::{Origin, ParseError, Parsed, Result, quoted};
use crate::io::sheet::unguard;
use crate::io::table::{Header, Source, fold};
use crate::io::text;
use crate::settings::Notes;
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{check_format, is_unknown, real};

pub const FIELDS: [&str; 18] = [
    "id",
    "name",
    "user",
    "account",
    "partition",
    "qos",
    "submit",
    "start",
    "end",
    "run_time",
    "time_limit",
    "gpus",
    "gpu_fraction",
    "gpu_type",
    "nodes",
    "cpus",
    "memory",
    "outcome",
];

#[derive(Clone, Default)]
pub struct Rule {
    title: Option<String>,
    column: Option<usize>,
    /// What a bare number is multiplied by.
    pub times: f64,
    values: Vec<(String, String)>,
    /// For a cell that `values` lacks, or for every row if there is no column.
    otherwise: Option<String>,
}

/// A rule for each of [`FIELDS`].
#[derive(Clone)]
pub struct Mapping(pub [Rule; FIELDS.len()]);

impl Rule {
    fn of(setting: &Setting) -> Result<Self> {
        if let Value::Text(title) = &setting.value {
            return Ok(Self { title: Some(title.clone()), times: 1.0, ..Self::default() });
        }
        let mut fields = Fields::of(setting)?;
        let rule = Self {
            title: fields.text("column")?,
            column: None,
            times: fields.parse("times", |text| real(text, 1e-12..=1e12))?.unwrap_or(1.0),
            values: fields
                .section("values")?
                .iter()
                .map(|entry| Ok((entry.key.clone(), entry.as_text()?)))
                .collect::<Result<_>>()?,
            otherwise: fields.parse_any(&["otherwise", "value"], |text| Ok(text.to_owned()))?,
        };
        fields.finish().map(|()| rule)
    }

    /// `None` for a cell that is empty or says that nothing is known.
    pub fn text<'a>(&'a self, row: &'a StringRecord) -> Option<&'a str> {
        let cell = self.column.and_then(|column| row.get(column)).map_or("", unguard);
        let listed = self.values.iter().find(|(known, _)| known.eq_ignore_ascii_case(cell)).map(|(_, meaning)| meaning);
        Some(listed.or(self.otherwise.as_ref()).map_or(cell, String::as_str)).filter(|text| !is_unknown(text))
    }

    pub fn parse<T>(&self, row: &StringRecord, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
        self.text(row).map(parse).transpose().map_err(|fault| fault.within(self.title.as_deref().unwrap_or("value")))
    }
}

fn presets() -> Result<Setting> {
    toml_settings::parse(include_str!("mappings.toml"), &Origin::named("the built-in mappings"))
}

impl Mapping {
    fn of(table: &Setting) -> Result<Self> {
        let (mut fields, mut rules) = (Fields::of(table)?, FIELDS.map(|_| Rule::default()));
        fields.parse("format", |text| check_format(text, 1))?;
        for (rule, field) in rules.iter_mut().zip(FIELDS) {
            *rule = fields.get(field).map(Rule::of).transpose()?.unwrap_or_default();
        }
        fields.finish()?;
        let has = |field| table.get(field).is_some();
        if !has("submit") || !(has("run_time") || has("start") && has("end")) {
            let fix = "name their columns, as in --map submit=queued_at --map run_time=seconds";
            return Err(table.origin.problem("a mapping needs submit, and run_time or both start and end", fix));
        }
        Ok(Self(rules))
    }

    /// The scenario's `map`, laid over the preset or file that its `mapping` names.
    pub fn stated(top: &Setting, notes: &mut Notes) -> Result<Option<Self>> {
        let (presets, of_scenario) = (presets()?, top.get("map"));
        let base = top.get("mapping").map(|setting| match (presets.get(&setting.as_text()?), setting.as_text()?) {
            (Some(preset), _) => Ok(preset.clone()),
            (None, name) if Path::new(&name).is_file() => {
                toml_settings::parse(&text::read(Path::new(&name), &mut notes.files)?, &Origin::file(Path::new(&name)))
            }
            (None, name) => {
                let known = presets.entries().iter().map(|preset| preset.key.as_str());
                Err(setting.blame(ParseError::unknown("preset or file", &name, known)))
            }
        });
        let Some(mut table) = base.transpose()?.or(of_scenario.cloned()) else { return Ok(None) };
        of_scenario.into_iter().flat_map(Setting::entries).for_each(|entry| table.entries_mut().push(entry.clone()));
        Self::of(&table).map(Some)
    }

    /// The first preset whose columns the table has.
    pub fn recognised(source: &Source) -> Result<Option<Self>> {
        let all = presets()?.entries().iter().map(Self::of).collect::<Result<Vec<_>>>()?;
        Ok(all.into_iter().find(|mapping| source.find_header(|header| mapping.missing(header).is_none()).is_some()))
    }

    fn place(header: &Header, title: &str) -> Option<usize> {
        let alike = || header.column(&[&fold(title)]).filter(|_| !fold(title).is_empty());
        header.titles.iter().position(|known| known == title).or_else(alike)
    }

    fn titles(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|rule| rule.title.as_deref())
    }

    fn missing(&self, header: &Header) -> Option<&str> {
        self.titles().find(|title| Self::place(header, title).is_none())
    }

    /// Finds each column in the table.
    pub fn bind(&mut self, source: &Source) -> Result<Header> {
        let has_some = |header: &Header| self.titles().any(|title| Self::place(header, title).is_some());
        let header =
            source.find_header(|header| self.missing(header).is_none()).or_else(|| source.find_header(has_some));
        let cause = || format!("no row here names the column {}", quoted(self.titles().next().unwrap_or_default()));
        let header =
            header.ok_or_else(|| source.origin.line(1).problem(cause(), "check the mapping against the header"))?;
        if let Some(title) = self.missing(&header) {
            let fault = ParseError::unknown("column", title, header.titles.iter().map(String::as_str));
            return Err(fault.at(&source.origin.line(header.line)));
        }
        self.0
            .iter_mut()
            .for_each(|rule| rule.column = rule.title.as_ref().and_then(|title| Self::place(&header, title)));
        Ok(header)
    }
}
