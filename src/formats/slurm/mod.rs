//! Reads a Slurm folder into settings, keeping Slurm's own keys and each line's origin.

mod conf;
mod dynamic_nodes;
pub mod history;
pub mod json;
pub mod keys;
pub mod lexer;
pub mod option_names;
mod record;
mod sacctmgr;
pub mod sacctmgr_commands;
pub mod scontrol;
pub mod scontrol_commands;
mod site_files;

use std::path::{Path, PathBuf};

pub use self::lexer::pairs;
pub use self::sacctmgr::QOS_FIX;
use crate::base::{Origin, Result};
use crate::io::commit::finish_interrupted_write;
use crate::io::text;
use crate::settings::Notes;
use crate::settings::toml_settings;
use crate::settings::tree::{Fields, Setting, Value};

/// What the site's submit plugin does, as a scenario's `[[submit_rule]]`.
pub const SUBMIT_RULES: &str = "submit-rules.toml";

pub const SUBMIT_SCRIPT: &str = "job_submit.lua";

/// The folder's `sacct.txt`, if it has one.
pub fn history_in(folder: &Path) -> Option<PathBuf> {
    // If this fails, `read_folder` says so.
    finish_interrupted_write(folder).ok();
    Some(folder.join("sacct.txt")).filter(|path| path.is_file())
}

pub fn read_folder(folder: &Path, notes: &mut Notes) -> Result<Setting> {
    let folder = if folder.is_file() { folder.parent().unwrap_or(folder) } else { folder };
    finish_interrupted_write(folder).map_err(|error| text::unreadable(&Origin::file(folder), &error))?;
    let present = |name: &str| Some(folder.join(name)).filter(|path| path.is_file());
    let saved = |name: &str| present(&format!("{name}.txt")).or(present(&format!("{name}.json")));
    history::warn_if_incomplete(folder, notes)?;
    let config = present("config.txt").map(|path| scontrol::config(&path, notes)).transpose()?.unwrap_or_default();
    let mut site = Setting::table("", Vec::new(), &Origin::file(folder));
    match present("slurm.conf") {
        Some(path) => site = conf::slurm_conf(&lexer::read(&path, notes)?)?,
        None if config.is_empty() && saved("nodes").or(saved("partitions")).is_none() => {
            let fix = "give --slurm a folder with slurm.conf, or with the config.txt, nodes.txt and partitions.txt \
                of gresim snapshot";
            return Err(Origin::file(&folder.join("slurm.conf")).problem("there is no such file", fix));
        }
        None => {
            scontrol::cluster_settings(&config).into_iter().for_each(|setting| site.put(setting));
            for name in ["config", "partitions"].into_iter().filter(|name| saved(name).is_none()) {
                let cause = format!("there is neither slurm.conf nor {name}.txt, so Slurm's defaults are used");
                notes.warn(site.origin.problem(cause, format!("export it with: scontrol -a show {name} > {name}.txt")));
            }
        }
    }
    if let Some(path) = saved("nodes") {
        let (records, keeps_states) = (scontrol::records(&path, "NodeName", notes)?, present("events.txt").is_none());
        match site.get("NodeName") {
            Some(_) => dynamic_nodes::add(&mut site, records, keeps_states),
            None => site.put(Setting::table("NodeName", scontrol::nodes(&records, keeps_states), &Origin::file(&path))),
        }
    }
    if let Some(path) = saved("partitions").filter(|_| site.get("partition").is_none()) {
        let records = scontrol::records(&path, "PartitionName", notes)?;
        let partitions = scontrol::partitions(&records, site.section("NodeName"), notes)?;
        site.put(Setting::table("partition", partitions, &Origin::file(&path)));
    }
    for key in ["gres", "topology"] {
        if let Some(path) = present(&format!("{key}.conf")) {
            let lines =
                lexer::read(&path, notes)?.into_iter().map(|line| Setting::table(key, line.pairs, &line.origin));
            site.put(Setting::new(key, Value::List(lines.collect()), &Origin::file(&path)));
        }
    }
    if let Some(path) = present("delays.txt") {
        site.put(site_files::delays(&path, notes)?);
    }
    if let Some(path) = present("groups.txt") {
        site.put(site_files::groups(&path, notes)?);
    }
    let plugins = site.get("JobSubmitPlugins").map(Setting::as_text).transpose()?.unwrap_or_default();
    if let Some(path) = present(SUBMIT_SCRIPT).filter(|_| plugins.to_lowercase().contains("lua")) {
        let whole = std::path::absolute(&path).unwrap_or_default();
        site.put(Setting::text("job_submit", &whole.to_string_lossy(), &Origin::file(&path)));
    }
    if let Some(path) = present("cgroup.conf") {
        let pairs = lexer::read(&path, notes)?.into_iter().flat_map(|line| line.pairs);
        pairs.filter(|pair| pair.is("ConstrainDevices")).for_each(|pair| site.put(pair));
    }
    match present("accounts.cfg") {
        Some(path) => {
            site.merge(sacctmgr::read_dump(&path, notes)?);
            site.put(Setting::text("AccountingStorageType", "accounting_storage/slurmdbd", &Origin::file(&path)));
        }
        None => notes.warn(Origin::file(folder).problem(
            "there is no accounts.cfg, so accounts are inferred from the trace, with equal shares and no limits",
            "export them with: sacctmgr dump CLUSTER file=accounts.cfg",
        )),
    }
    if let Some(path) = present("qos.txt") {
        site.put(sacctmgr::read_qos(&path, notes)?);
    }
    let database = ["account", "qos"].into_iter().filter_map(|section| site.get(section).cloned()).collect();
    notes.database = Some(Setting::table("", database, &site.origin).into());
    if let Some(path) = present(SUBMIT_RULES) {
        let rules = toml_settings::parse(&text::read(&path, &mut notes.files)?, &Origin::file(&path))?;
        let mut fields = Fields::of(&rules)?;
        fields.get("submit_rule").into_iter().for_each(|list| site.put(list.clone()));
        fields.finish()?;
    }
    for (theirs, ours) in
        [("SLURM_VERSION", "slurm_version"), ("BOOT_TIME", "controller_start"), (scontrol::AS_OF, "exported")]
    {
        config
            .iter()
            .filter(|setting| setting.is(theirs))
            .for_each(|setting| site.put(Setting { key: ours.into(), ..setting.clone() }));
    }
    let whole = std::path::absolute(Path::new(".").join(folder)).unwrap_or(folder.into());
    site.put(Setting::text("history", &whole.to_string_lossy(), &Origin::file(folder)));
    Ok(site)
}
