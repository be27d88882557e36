//! Slurm's JSON, from `scontrol --json` or its REST service, as the records that `scontrol show` would print.

use serde_json::Value;

use super::record::Record;
use crate::base::{Origin, Result};
use crate::settings::Notes;

/// Plain, or as `{set, infinite, number}`. Empty if it is not set.
pub fn number(value: &Value) -> String {
    match value {
        Value::Number(number) => number.to_string(),
        _ if value["infinite"] == true => "UNLIMITED".into(),
        _ if value["set"] == true => number(&value["number"]),
        _ => String::new(),
    }
}

/// Text, a number, or a list of them with commas.
pub fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => items.iter().map(words).collect::<Vec<_>>().join(","),
        other => number(other),
    }
}

/// scontrol's keys, each with its place in a JSON record.
const NODE: &str = "NodeName=/name CPUTot=/cpus Sockets=/sockets CoresPerSocket=/cores ThreadsPerCore=/threads \
    RealMemory=/real_memory MemSpecLimit=/specialized_memory CoreSpecCount=/specialized_cores Weight=/weight \
    AvailableFeatures=/features Gres=/gres State=/state Partitions=/partitions";
const PARTITION: &str = "PartitionName=/name Nodes=/nodes/configured AllowAccounts=/accounts/allowed \
    DenyAccounts=/accounts/deny AllowGroups=/groups/allowed AllowQos=/qos/allowed DenyQos=/qos/deny \
    QoS=/qos/assigned TRESBillingWeights=/tres/billing_weights DefMemPerCPU=/defaults/partition_memory_per_cpu \
    DefMemPerNode=/defaults/partition_memory_per_node DefaultTime=/defaults/time JobDefaults=/defaults/job \
    GraceTime=/grace_time MaxCPUsPerNode=/maximums/cpus_per_node MaxNodes=/maximums/nodes \
    MaxMemPerCPU=/maximums/partition_memory_per_cpu MaxMemPerNode=/maximums/partition_memory_per_node \
    MaxTime=/maximums/time OverTimeLimit=/maximums/over_time_limit MinNodes=/minimums/nodes \
    PriorityJobFactor=/priority/job_factor PriorityTier=/priority/tier State=/partition/state Alternate=/alternate \
    Exclusive=/partition/exclusive";

/// The settings of a partition that JSON spells in another way than slurm.conf.
fn partition_flags(partition: &Value) -> Vec<(String, String)> {
    let text = |place: &str| partition.pointer(place).map(words).unwrap_or_default();
    // From 26.05 `partition/oversubscribe` stands in for the older fields, which are still printed, always as 0.
    let oversubscribe = match (text("/partition/oversubscribe"), text("/maximums/oversubscribe/jobs").as_str()) {
        (stated, _) if !stated.is_empty() || !text("/partition/exclusive").is_empty() => stated,
        (_, "0") => "EXCLUSIVE".into(),
        (_, jobs) if text("/maximums/oversubscribe/flags").contains("force") => format!("FORCE:{jobs}"),
        _ => String::new(),
    };
    let preempt_mode = text("/preempt_mode").replace("CLUSTER_GLOBAL", "").replace("DISABLED", "OFF");
    let flags = [("DEFAULT", "Default"), ("ROOT_ONLY", "RootOnly"), ("REQ_RESV", "ReqResv"), ("LLN", "LLN")];
    let set = flags.into_iter().filter(|(flag, _)| text("/flags").split(',').any(|listed| listed == *flag));
    let pairs = [("OverSubscribe", oversubscribe), ("PreemptMode", preempt_mode)].into_iter();
    pairs.chain(set.map(|(_, key)| (key, "YES".into()))).map(|(key, value)| (key.into(), value)).collect()
}

/// `opener` is `NodeName` or `PartitionName`.
pub fn records(text: &str, opener: &str, file: &Origin, notes: &mut Notes) -> Result<Vec<Record>> {
    let (list, keys) = if opener == "NodeName" { ("nodes", NODE) } else { ("partitions", PARTITION) };
    let fix = format!("export it with: scontrol --json show {list}");
    let json: Value = serde_json::from_str(text)
        .map_err(|error| file.line(error.line() as u64).problem(format!("this is not valid JSON: {error}"), &fix))?;
    let items = json[list].as_array().ok_or_else(|| file.problem(format!("this JSON has no list of {list}"), &fix))?;
    if list == "partitions" && items.iter().any(|partition| partition["preempt_mode"].is_null()) {
        let cause = "JSON from before Slurm 26.05 does not give a partition's PreemptMode, and may not mark the \
            default partition";
        notes.warn(file.problem(cause, "export them as text, with: scontrol -a show partitions > partitions.txt"));
    }
    let record = |item: &Value| {
        let places = keys.split_whitespace().filter_map(|entry| entry.split_once('='));
        let mut pairs: Vec<_> =
            places.filter_map(|(key, place)| Some((key.to_owned(), words(item.pointer(place)?)))).collect();
        pairs.extend((list == "partitions").then(|| partition_flags(item)).into_iter().flatten());
        Record { pairs, origin: file.clone() }
    };
    Ok(items.iter().map(record).collect())
}
