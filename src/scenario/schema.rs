//! The JSON schema of a scenario, built from the list of keys in `schema.toml`.

use serde_json::{Map, Value, json};

use crate::base::{InputError, Origin, Result};
use crate::formats::built_in_cards;
use crate::formats::slurm::keys;
use crate::formats::slurm::scontrol::PARTITION_KEYS;
use crate::settings::spellings::LIMITS;
use crate::settings::toml_settings;
use crate::settings::tree::Setting;

/// Stands for any name that users choose.
const ANY_NAME: &str = "*";
const TOP: &str = "at the top of the scenario, above the first [table]";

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

/// The tables at and under `table` that take this key, as their headers are written.
fn tables_with(key: &str, table: &Setting, path: &str, found: &mut Vec<String>) {
    if table.entries().iter().any(|entry| entry.is(key) && !entry.is("about") && !entry.is("open")) {
        found.push(if path.is_empty() { TOP.into() } else { format!("under [{}]", &path[1..]) });
    }
    for inner in table.entries().iter().filter(|entry| entry.get("about").is_some()) {
        tables_with(key, inner, &format!("{path}.{}", inner.key.replace(ANY_NAME, "NAME")), found);
    }
}

/// Tells where an unknown key of a scenario belongs, if some other table takes it.
pub fn with_right_place(error: InputError) -> InputError {
    let is_in_a_scenario = error.origin.source().ends_with(".toml") || error.origin.source().starts_with("--set");
    let Some(key) = error.fault.stray_key.as_deref().filter(|_| is_in_a_scenario) else { return error };
    let mut places = places_of_slurm_key(&Setting::text(key, "", &error.origin));
    if let Ok(schema) = toml_settings::parse(include_str!("schema.toml"), &error.origin) {
        tables_with(key, &schema, "", &mut places);
    }
    if places.is_empty() {
        return error;
    }
    let fix = format!("write it {}. If it is meant for this place, {}", places.join(", or "), error.fault.fix);
    error.origin.problem(format!("the key `{key}` does not belong here"), fix)
}

/// Where a key of slurm.conf or sacctmgr belongs.
fn places_of_slurm_key(key: &Setting) -> Vec<String> {
    let limit = LIMITS.iter().find(|(_, _, spellings)| spellings.iter().any(|spelling| key.is(spelling)));
    let is_account_limit = limit.is_some_and(|&(_, on_association, _)| on_association);
    let places = [
        (keys::is_cluster_key(key), TOP),
        (keys::lists(PARTITION_KEYS, key), "under [partition.NAME]"),
        (is_account_limit || keys::lists("Fairshare DefaultQOS Parent", key), "under [account.NAME]"),
        (limit.is_some() || keys::lists("Priority Preempt UsageFactor Flags", key), "under [qos.NAME]"),
    ];
    places.into_iter().filter(|&(takes_it, _)| takes_it).map(|(_, place)| place.into()).collect()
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
