//! What `scontrol show` prints for the configuration, nodes and partitions, as the settings of slurm.conf.

use std::path::Path;

use rustc_hash::FxHashSet;

use super::record::{Record, is_unset};
use super::{json, keys};
use crate::base::{Origin, Result};
use crate::formats::hostlist;
use crate::io::text;
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values;

/// A record runs from one `opener` to the next, on one line or on many.
pub fn records(path: &Path, opener: &str, notes: &mut Notes) -> Result<Vec<Record>> {
    let (text, file) = (text::read(path, &mut notes.files)?, Origin::file(path));
    if text.trim_start().starts_with('{') {
        return json::records(&text, opener, &file, notes);
    }
    let mut records = Vec::<Record>::new();
    for (number, line) in (1..).zip(text.lines()) {
        let pairs = line.split_whitespace().filter_map(|word| word.trim_matches('"').split_once('='));
        for (place, (key, value)) in pairs.enumerate().filter(|_| !line.starts_with('#')) {
            if place == 0 && key.eq_ignore_ascii_case(opener) {
                records.push(Record { pairs: Vec::new(), origin: file.line(number) });
            }
            records.last_mut().into_iter().for_each(|record| record.pairs.push((key.into(), value.into())));
        }
    }
    if records.is_empty() && !text.trim().is_empty() && !text.starts_with("No ") {
        let what = opener.trim_end_matches("Name").to_lowercase();
        return Err(file.line(1).problem(
            format!("no line here begins with {opener}="),
            format!("export it with: scontrol -a show {what}"),
        ));
    }
    Ok(records)
}

/// `JobDefaults=DefCpuPerGPU=4,DefMemPerGPU=8000`.
fn job_defaults<'a>(list: &'a str, origin: &'a Origin) -> impl Iterator<Item = Setting> {
    values::list(list).filter_map(|item| item.split_once('=')).map(|(key, value)| Setting::text(key, value, origin))
}

/// Every `Key = value` that is set, without its unit.
pub fn config(path: &Path, notes: &mut Notes) -> Result<Vec<Setting>> {
    let (file, mut settings) = (Origin::file(path), Vec::new());
    for (number, line) in (1..).zip(text::read(path, &mut notes.files)?.lines()) {
        let pair = line.split_once('=').or(line.strip_prefix("Configuration data as of").map(|time| (AS_OF, time)));
        let Some((key, value)) = pair.filter(|(_, value)| !is_unset(value.trim())) else { continue };
        let (key, value, origin) = (key.split('[').next().unwrap_or(key).trim(), value.trim(), file.line(number));
        let bare = [" sec", " min"].iter().find_map(|unit| value.strip_suffix(unit)).unwrap_or(value);
        match key {
            "JobDefaults" => settings.extend(job_defaults(value, &origin)),
            _ => settings.push(Setting::text(key, bare, &origin)),
        }
    }
    Ok(settings)
}

pub const AS_OF: &str = "AS_OF";

/// scontrol also prints the settings of plugins and the state of the controller, which slurm.conf cannot hold.
pub fn cluster_settings(config: &[Setting]) -> Vec<Setting> {
    config.iter().filter(|setting| keys::is_cluster_key(setting)).cloned().collect()
}

pub const NODE_KEYS: &str = "Sockets CoresPerSocket ThreadsPerCore RealMemory MemSpecLimit CoreSpecCount CpuSpecList \
    Weight Gres RestrictedCoresPerGPU Topology";

/// With `as_they_are`, a node that is down or drained now stays so.
pub fn nodes(records: &[Record], as_they_are: bool) -> Vec<Setting> {
    let node = |record: &Record| {
        let mut of_node = record.settings(NODE_KEYS);
        let state = record.get("State").unwrap_or_default().to_uppercase();
        let closed = if as_they_are { &["DOWN", "DRAIN", "FAIL", "FUTURE"][..] } else { &["FUTURE"] };
        let is_closed = state.split(['+', ',']).any(|word| closed.iter().any(|closed| word.starts_with(closed)));
        let others = [
            ("CPUs", record.get("CPUTot")),
            ("Features", record.get("AvailableFeatures").or(record.get("Features"))),
            ("State", is_closed.then_some("DOWN")),
        ];
        of_node.extend(others.into_iter().filter_map(|(key, value)| Some(Setting::text(key, value?, &record.origin))));
        Setting::table(record.get("NodeName").unwrap_or_default(), of_node, &record.origin)
    };
    let mut seen = FxHashSet::default();
    records.iter().map(node).filter(|node| seen.insert(node.key.clone())).collect()
}

pub const PARTITION_KEYS: &str = "AllowAccounts DenyAccounts AllowGroups AllowQos DenyQos Alternate Default QOS \
    DefaultTime MaxTime Exclusive ExclusiveUser GraceTime LLN MaxNodes MinNodes MaxCPUsPerNode MaxCPUsPerSocket \
    PriorityJobFactor PriorityTier RootOnly ReqResv OverSubscribe OverTimeLimit PreemptMode State \
    SelectTypeParameters DefMemPerCPU DefMemPerNode MaxMemPerCPU MaxMemPerNode TRESBillingWeights Topology \
    ExclusiveTopo SuspendTime";

pub fn partitions(records: &[Record], nodes: &[Setting], notes: &mut Notes) -> Result<Vec<Setting>> {
    let known: FxHashSet<_> = nodes.iter().flat_map(|line| hostlist::expand(&line.key).unwrap_or_default()).collect();
    let mut partitions = Vec::new();
    for record in records {
        let (mut of_partition, origin) = (record.settings(PARTITION_KEYS), &record.origin);
        of_partition.extend(job_defaults(record.get("JobDefaults").unwrap_or_default(), origin));
        let mut list = record.get("Nodes").unwrap_or_default().to_owned();
        let (present, absent): (Vec<_>, Vec<_>) = hostlist::expand(&list)
            .map_err(|fault| fault.at(origin))?
            .into_iter()
            .partition(|name| known.contains(name) || name == "ALL");
        if !absent.is_empty() {
            let cause = "partitions name nodes that no file describes, and these are left out";
            notes.warn(origin.problem(cause, "export all nodes with: scontrol -a show nodes > nodes.txt"));
            list = present.join(",");
        }
        of_partition.push(Setting::text("Nodes", &list, origin));
        partitions.push(Setting::table(record.get("PartitionName").unwrap_or_default(), of_partition, origin));
    }
    Ok(partitions)
}
