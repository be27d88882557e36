//! The JSON schema of a scenario, built from the list of keys in `schema.toml`.

use serde_json::{Map, Value, json};

use crate::base::{Origin, Result};
use crate::formats::built_in_cards;
use crate::settings::toml_settings;
use crate::settings::tree::Setting;

/// Stands for any name that users choose.
const ANY_NAME: &str = "*";

/// A key is its description. A table has that under `about`, and is `open` if it also takes Slurm's or Kueue's keys.
fn schema_of(setting: &Setting, suggestions: &[(&str, Vec<String>)]) -> Result<Value> {
    let Some(about) = setting.get("about") else {
        let mut schema = json!({ "description": setting.as_text()? });
        suggestions
            .iter()
            .filter(|(key, _)| setting.is(key))
            .for_each(|(_, values)| schema["examples"] = json!(values));
        return Ok(schema);
    };
    let (mut properties, mut others) = (Map::new(), json!(setting.get("open").is_some()));
    for entry in setting.entries().iter().filter(|entry| !entry.is("about") && !entry.is("open")) {
        match entry.key.as_str() {
            ANY_NAME => others = schema_of(entry, suggestions)?,
            key => _ = properties.insert(key.into(), schema_of(entry, suggestions)?),
        }
    }
    let table = json!({ "properties": properties, "additionalProperties": others });
    let mut schema = table.clone();
    // Wherever gresim takes a table, a list of them is checked in the same way.
    (schema["description"], schema["items"]) = (about.as_text()?.into(), table);
    Ok(schema)
}

pub fn json() -> Result<String> {
    let built_in = |text| toml_settings::parse(text, &Origin::named("the built-in schema"));
    let presets =
        built_in(include_str!("users/presets.toml"))?.entries().iter().map(|preset| preset.key.clone()).collect();
    let cards: Vec<_> = built_in_cards()?.iter().map(|card| card.model.clone()).collect();
    let suggestions = [("preset", presets), ("model", cards.clone()), ("run_times_on", cards)];
    let mut schema = schema_of(&built_in(include_str!("schema.toml"))?, &suggestions)?;
    schema.as_object_mut().and_then(|keys| keys.remove("items"));
    schema["$schema"] = "http://json-schema.org/draft-07/schema#".into();
    (schema["title"], schema["type"]) = ("gresim scenario".into(), "object".into());
    schema["patternProperties"] = json!({ "^[A-Z]": { "description": "A key of slurm.conf, with Slurm's value" } });
    Ok(format!("{schema:#}"))
}
