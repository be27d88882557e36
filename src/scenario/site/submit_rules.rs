//! A scenario's `[[submit_rule]]` entries, and its `job_submit.lua`.

use std::path::Path;

use super::accounts::qos_id;
use crate::base::{ParseError, Parsed, Result};
use crate::formats::job_submit;
use crate::model::{GpuFilter, JobFilter, Site, SubmitRule, SubmitScript};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, gres_count, names, slurm_minutes, word};

pub(super) fn rules(list: &[Setting], site: &Site) -> Result<Vec<SubmitRule>> {
    list.iter().map(|setting| rule(setting, site)).collect()
}

pub(super) fn script(top: &mut Fields, notes: &mut Notes) -> Result<Option<SubmitScript>> {
    let Some(path) = top.text("job_submit")? else { return Ok(None) };
    let plugins = top.table.get("JobSubmitPlugins").map(Setting::as_text).transpose()?.unwrap_or_default();
    if values::list(&plugins).all(|plugin| plugin.to_lowercase().ends_with("lua")) {
        top.ignore(&["JobSubmitPlugins"]);
    }
    job_submit::read(Path::new(&path), notes).map(Some)
}

fn one_of<'a>(what: &str, name: &str, known: impl Iterator<Item = &'a str> + Clone) -> Parsed<String> {
    known
        .clone()
        .find(|known| known.eq_ignore_ascii_case(name))
        .map(String::from)
        .ok_or_else(|| ParseError::unknown(what, name, known))
}

fn rule(setting: &Setting, site: &Site) -> Result<SubmitRule> {
    let mut fields = Fields::of(setting)?;
    let partition =
        |name: &str| one_of("partition", name, site.partitions.iter().map(|partition| partition.name.as_str()));
    let rule = SubmitRule {
        when: fields.get("when").map(filter).transpose()?.unwrap_or_default(),
        reject: fields.parse("reject", boolean)?.unwrap_or(false),
        gpu_type: fields.parse("gpu_type", |name| {
            one_of("GPU type", name, site.cluster.gpu_types.iter().map(|kind| kind.name.as_str()))
        })?,
        partitions: fields.parse("partition", |text| values::list(text).map(partition).collect())?.unwrap_or_default(),
        qos: fields.parse("qos", |name| qos_id(&site.accounts.qos, name).map(|_| name.into()))?,
        account: fields.parse("account", |name| {
            one_of("account", name, site.accounts.associations.iter().map(|known| known.account.as_str()))
        })?,
    };
    fields.finish()?;
    if !rule.reject && rule.partitions.is_empty() && [&rule.gpu_type, &rule.qos, &rule.account] == [&None; 3] {
        return Err(setting
            .problem("this rule does nothing", "add reject = true, or a gpu_type, partition, qos or account to give"));
    }
    Ok(rule)
}

fn filter(setting: &Setting) -> Result<JobFilter> {
    let mut fields = Fields::of(setting)?;
    let kinds = [
        ("none", GpuFilter::None),
        ("any", GpuFilter::Any),
        ("untyped", GpuFilter::Untyped),
        ("typed", GpuFilter::Typed),
        ("shared", GpuFilter::Shared),
    ];
    let filter = JobFilter {
        users: fields.parse("user", names)?.unwrap_or_default(),
        accounts: fields.parse("account", names)?.unwrap_or_default(),
        partitions: fields.parse("partition", names)?.unwrap_or_default(),
        qos: fields.parse("qos", names)?.unwrap_or_default(),
        gpus: fields.parse("gpus", |text| word(text, &kinds))?,
        gpu_types: fields.parse("gpu_type", names)?.unwrap_or_default(),
        min_gpus: fields.parse("min_gpus", gres_count)?,
        max_gpus: fields.parse("max_gpus", gres_count)?,
        min_time: fields.parse("min_time", slurm_minutes)?,
        max_time: fields.parse("max_time", slurm_minutes)?,
    };
    fields.finish().map(|()| filter)
}
