//! Slurm's JSON, from `scontrol --json` or its REST service, as the records that `scontrol show` would print.

use serde_json::Value;

use super::scontrol::Record;
use crate::formats::{Loaded, Origin};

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
    AvailableFeatures=/features Gres=/gres State=/state";
const PARTITION: &str = "PartitionName=/name Nodes=/nodes/configured AllowAccounts=/accounts/allowed DenyAccounts=/accounts/deny \
    AllowGroups=/groups/allowed AllowQos=/qos/allowed DenyQos=/qos/deny QoS=/qos/assigned TRESBillingWeights=/tres/billing_weights \
    DefMemPerCPU=/defaults/partition_memory_per_cpu DefMemPerNode=/defaults/partition_memory_per_node DefaultTime=/defaults/time \
    JobDefaults=/defaults/job GraceTime=/grace_time MaxCPUsPerNode=/maximums/cpus_per_node MaxNodes=/maximums/nodes \
    MaxMemPerCPU=/maximums/partition_memory_per_cpu MaxMemPerNode=/maximums/partition_memory_per_node MaxTime=/maximums/time \
    OverTimeLimit=/maximums/over_time_limit MinNodes=/minimums/nodes PriorityJobFactor=/priority/job_factor \
    PriorityTier=/priority/tier State=/partition/state";

/// `opener` is `NodeName` or `PartitionName`.
pub fn records(text: &str, opener: &str, file: &Origin) -> Loaded<Vec<Record>> {
    let (list, keys) = if opener == "NodeName" { ("nodes", NODE) } else { ("partitions", PARTITION) };
    let fix = format!("export it with: scontrol --json show {list}");
    let json: Value = serde_json::from_str(text)
        .map_err(|error| file.line(error.line() as u64).problem(format!("this is not valid JSON: {error}"), &fix))?;
    let items = json[list].as_array().ok_or_else(|| file.problem(format!("this JSON has no list of {list}"), &fix))?;
    let record = |item: &Value| {
        let places = keys.split_whitespace().filter_map(|entry| entry.split_once('='));
        let mut pairs: Vec<_> =
            places.filter_map(|(key, place)| Some((key.to_owned(), words(item.pointer(place)?)))).collect();
        let exclusive = item.pointer("/maximums/oversubscribe/jobs").is_some_and(|jobs| *jobs == 0);
        pairs.extend(exclusive.then(|| ("OverSubscribe".into(), "EXCLUSIVE".into())));
        pairs.extend(words(&item["flags"]).contains("DEFAULT").then(|| ("Default".into(), "YES".into())));
        Record { pairs, origin: file.clone() }
    };
    Ok(items.iter().map(record).collect())
}
