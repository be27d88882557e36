//! A scenario's cluster as a Slurm folder, with the mistakes that `check` looks for mended.

mod accounts;
mod edits;
mod names;
mod nodes;
mod topology;

use std::collections::{BTreeMap, BTreeSet};

pub use self::edits::Edits;
use self::names::{Names, word};
use crate::analysis::CostWeights;
use crate::base::{PartitionId, Seconds};
use crate::formats::mig_parted;
use crate::formats::slurm::SUBMIT_RULES;
use crate::formats::slurm::keys::is_cluster_key;
use crate::io::Dates;
use crate::model::{GENERATED_EPOCH, Memory, Partition, Reservation, Site, member_name};
use crate::scenario::Input;
use crate::settings::tree::Setting;
use crate::settings::values::{self, write_slurm_time};

const HEADING: &str =
    "# Written by gresim size. Beyond the scenario, it has billing weights from cost, defaults that leave no GPU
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
/// slurm.conf(5).
const LONGEST_CLUSTER_NAME: usize = 40;
const LONGEST_JOB: Seconds = Seconds(7 * 86_400);

struct Folder<'a> {
    input: &'a Input,
    /// With its GPU types under the names that are written.
    site: Site,
    names: Names,
    weights: CostWeights,
}

fn node_lines(site: &Site, names: &Names) -> (String, String) {
    site.cluster.nodes.iter().map(|node| nodes::lines(&site.cluster, node, names)).unzip()
}

/// The text of gres.conf, and the lines that slurm.conf needs beside it.
pub fn gres_conf(site: &Site) -> (String, String) {
    let (names, site) = Names::of(site);
    let (nodes, gres) = node_lines(&site, &names);
    (format!("# Written by gresim convert.\n{gres}"), nodes)
}

fn longest_job(partition: &Partition) -> Seconds {
    if partition.max_time == Seconds::UNLIMITED { LONGEST_JOB } else { partition.max_time }
}

impl Folder<'_> {
    fn cluster_name(&self) -> String {
        let stated = self.input.written(&["ClusterName"]).0;
        // The database uses the name in those of its tables.
        stated
            .map(|name| self.names.name(&name))
            .unwrap_or(
                self.input
                    .scenario
                    .name
                    .replace(|character: char| !character.is_ascii_alphanumeric(), "_")
                    .chars()
                    .take(LONGEST_CLUSTER_NAME)
                    .collect(),
            )
            .to_lowercase()
    }

    fn partition_line(&self, id: PartitionId) -> String {
        let Self { input, site, names, weights } = self;
        let (partition, nodes) =
            (&site.partitions[id], || site.partitions[id].nodes.iter().map(|node| &site.cluster.nodes[node]));
        let cpus_per_gpu = nodes().filter_map(|node| node.cpus().checked_div(node.devices.len() as u32)).min();
        let memory_per_cpu = nodes().map(|node| nodes::real_memory(node).0 / u64::from(node.cpus())).min().unwrap_or(1);
        let stated_memory = if let Some(Memory::PerCpu(each)) = partition.defaults.memory { each.0 } else { u64::MAX };
        let mended = [
            ("Nodes", Some(nodes().map(|node| names.name(&node.name)).collect::<Vec<_>>().join(","))),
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
                .chain(mended.iter().map(|(key, _)| *key))
                .any(|key| entry.is(key))
        };
        let written = input
            .written
            .section("partition")
            .iter()
            .filter(|section| section.key == partition.name)
            .flat_map(Setting::entries);
        let kept = written
            .filter(|entry| !is_ours(entry))
            .filter_map(|entry| Some(format!(" {}={}", entry.key, names.value(&entry.as_text().ok()?))));
        let pairs = mended.iter().filter_map(|(key, value)| Some(format!(" {key}={}", value.as_ref()?)));
        format!("PartitionName={}{}", names.name(&partition.name), pairs.chain(kept).collect::<String>())
    }

    fn cluster_lines(&self) -> String {
        let Self { input, site, names, weights } = self;
        let text = |key| names.value(&input.written(&[key]).0.unwrap_or_default());
        let kept = input
            .written
            .entries()
            .iter()
            .filter(|entry| is_cluster_key(entry) && !entry.key.to_lowercase().starts_with("defmem"));
        let mut keys: BTreeMap<_, _> = kept
            .filter_map(|entry| {
                Some((entry.key.to_lowercase(), (entry.key.as_str(), names.value(&entry.as_text().ok()?))))
            })
            .collect();
        let longest = site.partitions.iter().map(longest_job).fold(site.policy.backfill.window, Seconds::max);
        let parameters = text("SchedulerParameters");
        let others =
            values::list(&parameters).filter(|parameter| !parameter.starts_with("bf_window")).map(String::from);
        let kinds: BTreeSet<_> =
            site.cluster.nodes.iter().filter_map(|node| Some(node.sharing?.kind.name())).chain(["gpu"]).collect();
        let mut set = |key: &'static str, value: String| keys.insert(key.to_lowercase(), (key, value));
        set("ClusterName", self.cluster_name());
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

    /// The weekly reservations of courses. `None` if there are none.
    fn reservation_script(&self) -> Option<String> {
        let (site, groups, name) = (&self.site, self.input.scenario.groups(), |name: &str| self.names.name(name));
        let command = |reservation: &Reservation| {
            let course = groups.iter().find(|group| {
                reservation.only_in.is_some() && reservation.users.admits([&*member_name(&group.name, 0)].into_iter())
            })?;
            let nodes: Vec<_> = reservation.nodes.iter().map(|node| name(&site.cluster.nodes[node].name)).collect();
            let start = Dates::default()
                .write((reservation.first.start - GENERATED_EPOCH).0, "$(date -d 'next %a' +%%F)T%H:%M:%S");
            Some(format!(
                "scontrol create reservation ReservationName={} Nodes={} Accounts={} StartTime={start} Duration={} \
                 Flags=WEEKLY,MAGNETIC,IGNORE_JOBS\n",
                name(&reservation.name),
                nodes.join(","),
                name(&course.account),
                (reservation.first.end - reservation.first.start).0 / 60
            ))
        };
        let commands: String = site.reservations.iter().filter_map(command).collect();
        (!commands.is_empty()).then(|| format!("#!/bin/sh\nset -e\n{commands}"))
    }
}

/// Each file, by its name in the folder.
pub fn files(input: &Input) -> Vec<(&'static str, String)> {
    let (names, site) = Names::of(&input.scenario.site);
    let weights = CostWeights::by_price(&input.scenario.site).unwrap_or_else(|| CostWeights::of(&input.scenario.site));
    let folder = Folder { input, site, names, weights };
    let (site, cluster) = (&folder.site, &folder.site.cluster);
    let (nodes, gres) = node_lines(site, &folder.names);
    let used: Vec<_> = site.partitions.ids().filter(|&id| site.partitions[id].nodes.len() > 0).collect();
    let default = site.default_partition.filter(|id| used.contains(id)).or(used.first().copied());
    let partition =
        |&id: &PartitionId| folder.partition_line(id) + if Some(id) == default { " Default=YES\n" } else { "\n" };
    let partitions: String = used.iter().map(partition).collect();
    let groups = input.scenario.groups();
    let gpus_only = cluster.nodes.iter().all(|node| !node.devices.is_empty())
        && groups.iter().flat_map(|group| &group.sizes).all(|size| size.gpus > 0);
    let typed_only = cluster.gpu_types.iter().any(|kind| kind.is_slice);
    let rules = [(gpus_only, "none"), (typed_only, "untyped")].into_iter().filter(|(is_on, _)| *is_on);
    let rules: String =
        rules.map(|(_, gpus)| format!("\n[[submit_rule]]\nwhen = {{ gpus = \"{gpus}\" }}\nreject = true\n")).collect();
    let mut files = vec![
        ("slurm/slurm.conf", format!("{HEADING}\n{}\n{nodes}\n{partitions}", folder.cluster_lines())),
        ("slurm/gres.conf", gres),
        ("slurm/accounts.cfg", folder.accounts_dump()),
        ("slurm/qos.txt", folder.qos_table()),
        ("slurm/qos.sh", folder.qos_script()),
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
    files.extend(topology::text(cluster, &folder.names).map(|text| ("slurm/topology.conf", text)));
    files.extend(folder.reservation_script().map(|text| ("slurm/reservations.sh", text)));
    files
}
