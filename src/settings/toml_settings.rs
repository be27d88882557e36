//! Settings to and from TOML.

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::tree::{Setting, Value};
use crate::base::{Origin, Result};

pub fn parse(text: &str, file: &Origin) -> Result<Setting> {
    let line_starts: Vec<_> = std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect();
    let origin_of = |offset: usize| file.line(line_starts.partition_point(|&start| start <= offset) as u64);
    let table = DeTable::parse(text).map_err(|error| {
        let fix = "correct this line. Text, times and sizes need quotes, as in \"26w\". A number has no commas, as \
            in 350_000";
        origin_of(error.span().map_or(0, |span| span.start))
            .problem(format!("this is not valid TOML: {}", error.message()), fix)
    })?;
    Ok(Setting::table("", entries(table.get_ref(), &origin_of), file))
}

fn entries(table: &DeTable, origin_of: &impl Fn(usize) -> Origin) -> Vec<Setting> {
    table.iter().map(|(key, value)| setting(key.get_ref(), key.span().start, value, origin_of)).collect()
}

fn setting(key: &str, offset: usize, value: &Spanned<DeValue>, origin_of: &impl Fn(usize) -> Origin) -> Setting {
    let value = match value.get_ref() {
        DeValue::String(text) => Value::Text(text.to_string()),
        DeValue::Integer(number) => {
            let decimal = i64::from_str_radix(number.as_str(), number.radix()).map(|number| number.to_string());
            Value::Text(decimal.unwrap_or_else(|_| number.as_str().into()))
        }
        DeValue::Float(number) => Value::Text(number.as_str().into()),
        DeValue::Boolean(truth) => Value::Text(truth.to_string()),
        DeValue::Datetime(time) => Value::Text(time.to_string()),
        DeValue::Array(items) => {
            Value::List(items.iter().map(|item| setting(key, item.span().start, item, origin_of)).collect())
        }
        DeValue::Table(table) => Value::Table(entries(table, origin_of)),
    };
    Setting::new(key, value, &origin_of(offset))
}

/// The value of a `--set`: TOML if it opens with a bracket, brace or quote, and else the text as it stands.
pub fn parse_value(text: &str, origin: &Origin) -> Result<Value> {
    if !text.starts_with(['[', '{', '"', '\'']) {
        return Ok(Value::Text(text.into()));
    }
    let mut table = parse(&format!("value = {text}"), origin)?;
    Ok(table.take("value").map_or(table.value, |setting| setting.value))
}

pub fn write(settings: &Setting) -> String {
    table_of(settings.entries()).to_string()
}

fn table_of(entries: &[Setting]) -> toml::Table {
    entries.iter().map(|entry| (entry.key.clone(), value_of(&entry.value))).collect()
}

fn value_of(value: &Value) -> toml::Value {
    match value {
        Value::Text(text) => text
            .parse::<i64>()
            .ok()
            .filter(|number| number.to_string() == *text)
            .map_or_else(|| text.as_str().into(), Into::into),
        Value::List(items) => toml::Value::Array(items.iter().map(|item| value_of(&item.value)).collect()),
        Value::Table(entries) => table_of(entries).into(),
    }
}
