//! A scenario's cluster as a Slurm folder, with the mistakes that `check` looks for mended.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::SUBMIT_RULES;
use crate::analysis::CostWeights;
use crate::formats::settings::Setting;
use crate::formats::site::keys::is_cluster_key;
use crate::formats::values::{self, write_slurm_time};
use crate::formats::{Dates, Input, Loaded, mig_parted, output};
use crate::model::*;

const HEADING: &str =
    "# Written by gresim size. Beyond the scenario, it has billing weights from cost, defaults that leave no card
# stranded, a backfill window that covers the longest job, and limits that refuse at once. Add your hosts and paths.";
const PLUGIN: &str = r#"-- Written by gresim size. submit-rules.toml tells gresim the same.
local gpus_only, typed_only = GPUS_ONLY, TYPED_ONLY

function slurm_job_submit(job, partitions, uid)
  local asked = table.concat({job.tres_per_node or "", job.tres_per_job or "", job.tres_per_task or "", job.tres_per_socket or "", ""}, ",")
  if gpus_only and not (asked:find("gpu") or asked:find("shard") or asked:find("mps")) then
    slurm.log_user("These nodes are for GPU jobs. Ask for one with --gres.")
    return slurm.ERROR
  elseif typed_only and (asked:find("gpu,") or asked:find("gpu[:=]%d+,")) then
    slurm.log_user("Some GPUs here are MIG slices. Name a type, as in --gres=gpu:TYPE:1.")
    return slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
"#;
const LONGEST_JOB: Seconds = Seconds(7 * 86_400);

/// Users' text as one word of Slurm's files.
fn word(text: &str) -> String {
    text.replace(|own: char| !own.is_alphanumeric() && !"-_.,/=+:".contains(own), "_")
}

fn name(text: &str) -> String {
    word(text).replace([',', '=', ':', '/'], "_")
}

/// Gives the lines that slurm.conf needs beside it.
pub fn write_gres_conf(path: &Path, cluster: &Cluster) -> Loaded<String> {
    const HEADING: &str = "# Written by gresim convert.";
    let (nodes, gres): (String, String) = cluster.nodes.iter().map(|node| node_lines(cluster, node)).unzip();
    output::replace_own_text(path, HEADING, &format!("{HEADING}\n{gres}")).map(|()| nodes)
}

/// Lines for slurm.conf and for gres.conf.
fn node_lines(cluster: &Cluster, node: &Node) -> (String, String) {
    let (host, devices) = (name(&node.name), node.usual_devices().collect::<Vec<_>>());
    let (mut gres, mut gres_conf, mut first) = (BTreeMap::<String, u64>::new(), String::new(), 0);
    let has_slices = devices.iter().any(|device| cluster.gpu_types[device.gpu_type].is_slice);
    for alike in devices.chunk_by(|a, b| (a.gpu_type, a.shares) == (b.gpu_type, b.shares)) {
        let (kind, count) = (name(&cluster.gpu_types[alike[0].gpu_type].name), alike.len());
        let files = if count == 1 {
            format!("/dev/nvidia{first}")
        } else {
            format!("/dev/nvidia[{first}-{}]", first + count - 1)
        };
        *gres.entry(format!("gpu:{kind}").trim_end_matches(':').into()).or_default() += count as u64;
        gres_conf +=
            &format!("NodeName={host} Name=gpu{}{kind} File={files}\n", if kind.is_empty() { "" } else { " Type=" });
        if let Some(sharing) = node.sharing.filter(|_| alike[0].shares > 0) {
            let units = u64::from(alike[0].shares) * count as u64;
            *gres.entry(sharing.kind.name().into()).or_default() += units;
            gres_conf += &format!("NodeName={host} Name={} Count={units} File={files}\n", sharing.kind.name());
        }
        first += count;
    }
    let gres: Vec<_> = gres.iter().map(|(kind, count)| format!("{kind}:{count}")).collect();
    let lists = [("Gres", gres), ("Features", node.features.clone())].into_iter().filter(|(_, list)| !list.is_empty());
    let lists: String = lists.map(|(key, list)| format!(" {key}={}", word(&list.join(",")))).collect();
    let (sockets, cores) = (node.socket_cores.len(), node.socket_cores.iter().min().unwrap_or(&1));
    let line = format!(
        "NodeName={host} Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={} RealMemory={}{lists}\n",
        node.cpus_per_core, node.memory.0
    );
    // The files of a MIG instance change whenever it is made, so only AutoDetect can keep up with them.
    (line, if has_slices { format!("NodeName={host} AutoDetect=nvml\n") } else { gres_conf })
}

fn longest_job(partition: &Partition) -> Seconds {
    if partition.max_time == Seconds::UNLIMITED { LONGEST_JOB } else { partition.max_time }
}

fn partition_line(input: &Input, id: PartitionId, weights: &CostWeights) -> String {
    let site = &input.scenario.site;
    let (partition, nodes) =
        (&site.partitions[id], || site.partitions[id].nodes.iter().map(|node| &site.cluster.nodes[node]));
    let cpus_per_gpu = nodes().filter_map(|node| node.cpus().checked_div(node.devices.len() as u32)).min();
    let memory_per_cpu = nodes().map(|node| node.memory.0 / u64::from(node.cpus())).min().unwrap_or(1);
    let stated_memory = if let Some(Memory::PerCpu(each)) = partition.defaults.memory { each.0 } else { u64::MAX };
    let own = [
        ("Nodes", Some(nodes().map(|node| name(&node.name)).collect::<Vec<_>>().join(","))),
        ("MaxTime", Some(write_slurm_time(longest_job(partition)))),
        (
            "DefaultTime",
            Some(write_slurm_time(partition.default_time.unwrap_or(Seconds::HOUR * 4).min(longest_job(partition)))),
        ),
        (
            "DefCpuPerGPU",
            cpus_per_gpu.map(|most| most.min(partition.defaults.cpus_per_gpu.unwrap_or(most)).max(1).to_string()),
        ),
        ("DefMemPerCPU", Some(memory_per_cpu.min(stated_memory).max(1).to_string())),
        ("TRESBillingWeights", weights.line(site, id).map(|line| format!("\"{line}\""))),
    ];
    let is_ours = |entry: &Setting| {
        ["DefMemPerGPU", "DefMemPerNode", "Default"]
            .into_iter()
            .chain(own.iter().map(|(key, _)| *key))
            .any(|key| entry.is(key))
    };
    let written =
        input.written.section("partition").iter().filter(|own| own.key == partition.name).flat_map(Setting::entries);
    let kept = written
        .filter(|entry| !is_ours(entry))
        .filter_map(|entry| Some(format!(" {}={}", entry.key, word(&entry.as_text().ok()?))));
    let pairs = own.iter().filter_map(|(key, value)| Some(format!(" {key}={}", value.as_ref()?)));
    format!("PartitionName={}{}", name(&partition.name), pairs.chain(kept).collect::<String>())
}

fn cluster_lines(input: &Input, weights: &CostWeights) -> String {
    let (site, text) = (&input.scenario.site, |key| input.written(&[key]).0.unwrap_or_default());
    let kept = input
        .written
        .entries()
        .iter()
        .filter(|entry| is_cluster_key(entry) && !entry.key.to_lowercase().starts_with("defmem"));
    let mut keys: BTreeMap<_, _> =
        kept.filter_map(|own| Some((own.key.to_lowercase(), (own.key.as_str(), own.as_text().ok()?)))).collect();
    let longest = site.partitions.iter().map(longest_job).fold(site.policy.backfill.window, Seconds::max);
    let parameters = text("SchedulerParameters");
    let others = values::list(&parameters).filter(|own| !own.starts_with("bf_window")).map(String::from);
    let kinds: BTreeSet<_> =
        site.cluster.nodes.iter().filter_map(|node| Some(node.sharing?.kind.name())).chain(["gpu"]).collect();
    let mut set = |key: &'static str, value: String| keys.insert(key.to_lowercase(), (key, value));
    set("ClusterName", name(&input.scenario.name).to_lowercase());
    set("GresTypes", kinds.into_iter().collect::<Vec<_>>().join(","));
    set("SelectType", "select/cons_tres".into());
    set(
        "SchedulerParameters",
        others.chain([format!("bf_window={}", (longest.0 / 60).min(43_200))]).collect::<Vec<_>>().join(","),
    );
    set("AccountingStorageType", "accounting_storage/slurmdbd".into());
    set("AccountingStorageTRES", weights.tracked(site, &text("AccountingStorageTRES")));
    set("AccountingStorageEnforce", if site.policy.enforce.qos { "limits,qos" } else { "limits" }.into());
    set("EnforcePartLimits", "ALL".into());
    set("JobSubmitPlugins", "lua".into());
    if !site.policy.priority.multifactor || site.policy.priority.weights.fair_share == 0.0 {
        set("PriorityType", "priority/multifactor".into());
        set("PriorityWeightFairshare", "10000".into());
        set("PriorityWeightAge", "1000".into());
    }
    keys.values()
        .filter(|(_, value)| !value.is_empty())
        .map(|(key, value)| format!("{key}={}\n", word(value)))
        .collect()
}

/// A cap on GPUs would count a slice as a card, or miss shards. Where there are any, it becomes one on billing.
fn pairs_of<'a>(table: &'a Setting, site: &Site, weights: &CostWeights) -> Vec<(&'a str, String)> {
    let is_divided = site.cluster.gpu_types.iter().any(|kind| kind.is_slice)
        || site.cluster.nodes.iter().any(|node| node.sharing.is_some());
    let item =
        |item: &str| match item.to_lowercase().strip_prefix("gres/gpu=").and_then(|cards| cards.parse::<f64>().ok()) {
            Some(cards) if is_divided => Some(format!("billing={}", (cards * weights.dearest()).ceil())),
            _ => (!item.to_lowercase().starts_with("gres/shard") || is_divided).then(|| item.to_owned()),
        };
    let pair = |entry: &'a Setting| {
        let (text, is_cap) = (entry.as_text().ok()?, !entry.key.to_lowercase().starts_with("min"));
        Some((
            entry.key.as_str(),
            word(&if is_cap { values::list(&text).filter_map(item).collect::<Vec<_>>().join(",") } else { text }),
        ))
    };
    table.entries().iter().filter(|entry| !entry.is("Parent")).filter_map(pair).collect()
}

fn qos_table(input: &Input, weights: &CostWeights) -> String {
    let (site, tables) = (&input.scenario.site, input.written.section("qos"));
    let row = |qos: &Qos| {
        let own = tables.iter().filter(|own| own.is(&qos.name)).flat_map(|own| pairs_of(own, site, weights));
        let mut row: BTreeMap<_, _> =
            own.map(|(key, value)| (if key.eq_ignore_ascii_case("flags") { "Flags" } else { key }, value)).collect();
        let flags = row.entry("Flags").or_default();
        *flags = values::list(flags)
            .chain((!qos.flags.deny_on_limit).then_some("DenyOnLimit"))
            .collect::<Vec<_>>()
            .join(",");
        row.entry("Priority").or_insert("0".into());
        (name(&qos.name), row)
    };
    let rows: Vec<_> = site.accounts.qos.iter().map(row).collect();
    let keys: BTreeSet<_> = rows.iter().flat_map(|(_, row)| row.keys().copied()).collect();
    let line = |first: &str, cell: &dyn Fn(&str) -> String| {
        keys.iter().fold(first.to_owned(), |line, key| line + "|" + &cell(key)) + "\n"
    };
    line("Name", &|key| key.into())
        + &rows
            .iter()
            .map(|(name, row)| line(name, &|key| row.get(key).cloned().unwrap_or_default()))
            .collect::<String>()
}

/// Generated users are left out.
fn accounts_dump(input: &Input, weights: &CostWeights) -> String {
    let site = &input.scenario.site;
    let pairs = |table: Option<&Setting>| -> String {
        table
            .into_iter()
            .flat_map(|own| pairs_of(own, site, weights))
            .map(|(key, value)| format!(":{key}='{value}'"))
            .collect()
    };
    let table = |account: &str| input.written.section("account").iter().find(|own| own.is(account));
    let mut dump = format!("Cluster - '{}'{}\n", name(&input.scenario.name).to_lowercase(), pairs(table("root")));
    for own in site.accounts.associations.iter().filter(|own| own.user.is_none()) {
        if let Some(parent) = own.parent.map(|id| &site.accounts.associations[id].account) {
            dump += &format!(
                "Parent - '{}'\nAccount - '{}'{}\n",
                name(parent),
                name(&own.account),
                pairs(table(&own.account))
            );
        }
        for user in
            table(&own.account).iter().flat_map(|own| own.section("user")).filter(|user| !user.key.contains(':'))
        {
            dump += &format!("Parent - '{}'\nUser - '{}'{}\n", name(&own.account), name(&user.key), pairs(Some(user)));
        }
    }
    dump
}

/// The weekly reservations of courses. `None` if there are none.
fn reservation_script(input: &Input) -> Option<String> {
    let (site, groups) = (&input.scenario.site, input.scenario.groups());
    let command = |own: &Reservation| {
        let course = groups
            .iter()
            .find(|group| own.only_in.is_some() && own.users.admits([&*member_name(&group.name, 0)].into_iter()))?;
        let nodes: Vec<_> = own.nodes.iter().map(|node| name(&site.cluster.nodes[node].name)).collect();
        let start = Dates::default().write((own.first.start - GENERATED_EPOCH).0, "$(date -d 'next %a' +%%F)T%H:%M:%S");
        Some(format!(
            "scontrol create reservation ReservationName={} Nodes={} Accounts={} StartTime={start} Duration={} Flags=WEEKLY,MAGNETIC,IGNORE_JOBS\n",
            name(&own.name),
            nodes.join(","),
            name(&course.account),
            (own.first.end - own.first.start).0 / 60
        ))
    };
    let commands: String = site.reservations.iter().filter_map(command).collect();
    (!commands.is_empty()).then(|| format!("#!/bin/sh\n{commands}"))
}

/// Each file, by its name in the folder.
pub fn files(input: &Input) -> Vec<(&'static str, String)> {
    let (site, cluster) = (&input.scenario.site, &input.scenario.site.cluster);
    let weights = CostWeights::by_price(site).unwrap_or_else(|| CostWeights::of(site));
    let (nodes, gres): (String, String) = cluster.nodes.iter().map(|node| node_lines(cluster, node)).unzip();
    let used: Vec<_> = site.partitions.ids().filter(|&id| site.partitions[id].nodes.len() > 0).collect();
    let default = site.default_partition.filter(|id| used.contains(id)).or(used.first().copied());
    let partition = |&id: &PartitionId| {
        partition_line(input, id, &weights) + if Some(id) == default { " Default=YES\n" } else { "\n" }
    };
    let partitions: String = used.iter().map(partition).collect();
    let groups = input.scenario.groups();
    let gpus_only = cluster.nodes.iter().all(|node| !node.devices.is_empty())
        && groups.iter().flat_map(|own| &own.sizes).all(|size| size.gpus > 0);
    let typed_only = cluster.gpu_types.iter().any(|kind| kind.is_slice);
    let rules = [(gpus_only, "none"), (typed_only, "untyped")].into_iter().filter(|(is_on, _)| *is_on);
    let rules: String =
        rules.map(|(_, gpus)| format!("\n[[submit_rule]]\nwhen = {{ gpus = \"{gpus}\" }}\nreject = true\n")).collect();
    let mut files = vec![
        ("slurm/slurm.conf", format!("{HEADING}\n{}\n{nodes}\n{partitions}", cluster_lines(input, &weights))),
        ("slurm/gres.conf", gres),
        ("slurm/accounts.cfg", accounts_dump(input, &weights)),
        ("slurm/qos.txt", qos_table(input, &weights)),
        (
            "slurm/job_submit.lua",
            PLUGIN.replace("GPUS_ONLY", &gpus_only.to_string()).replace("TYPED_ONLY", &typed_only.to_string()),
        ),
        (
            "slurm/submit-rules.toml",
            format!("# What job_submit.lua does, for gresim, which reads {SUBMIT_RULES} in a Slurm folder.\n{rules}"),
        ),
    ];
    files.extend(mig_parted::text_of(cluster).map(|text| ("slurm/mig-parted.yaml", text)));
    files.extend(reservation_script(input).map(|text| ("slurm/reservations.sh", text)));
    files
}
