//! Settings that a trace implies where no file gives them: its machine, its nodes and partitions, and its QOS.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Result, Seconds, SimTime};
use crate::formats::traces::file::SwfHeader;
use crate::formats::{hostlist, slurm};
use crate::model::{GresRequest, GresScope, RecordedTres, Resources, Trace};
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values;

const CPUS: &str = "CPUs";
const MEMORY: &str = "RealMemory";

pub fn has_nodes(tree: &Setting) -> bool {
    tree.get("nodes").or(tree.get("NodeName")).or(tree.get("kueue").and_then(|kueue| kueue.get("Node"))).is_some()
}

/// What the jobs on one node held: of CPUs, memory, and each GRES with and without its type.
#[derive(Default)]
struct SeenNode<'a> {
    changes: BTreeMap<String, Vec<(SimTime, i64)>>,
    features: BTreeSet<&'a str>,
}

/// On each of its nodes, taken to be alike. `asked` has the GPUs of a site that does not track them.
fn held_on_each(held: &RecordedTres, asked: &Resources) -> Vec<(String, u64)> {
    let each = |total: u64| total.div_ceil(held.nodes.into());
    let memory = held.memory.map(|least| (MEMORY.into(), each(least.0 + held.memory_rounding.0)));
    let mut amounts: Vec<_> = [(CPUS.into(), each(held.cpus.unwrap_or(1).into()))].into_iter().chain(memory).collect();
    let in_all =
        |gres: &GresRequest| gres.count.saturating_mul(if gres.per == GresScope::Job { 1 } else { held.nodes.into() });
    let untracked =
        asked.gres.iter().filter(|_| held.gres.is_empty()).map(|gres| (&gres.name, &gres.kind, in_all(gres)));
    for (name, kind, count) in held.gres.iter().map(|gres| (&gres.name, &gres.kind, gres.count)).chain(untracked) {
        // GPUs of several types on several nodes may lie in any way, so such a job tells of no node's type.
        let is_clear = held.nodes == 1 || held.gres.iter().filter(|gres| gres.name == *name).count() <= 1;
        amounts.push((name.clone(), each(count)));
        amounts.extend(
            kind.as_ref().filter(|_| name == "gpu" && is_clear).map(|kind| (format!("gpu:{kind}"), each(count))),
        );
    }
    amounts
}

impl SeenNode<'_> {
    /// Each key of its NodeName line.
    fn keys(self) -> [(&'static str, String); 4] {
        let peak = |mut changes: Vec<(SimTime, i64)>| {
            changes.sort_unstable();
            changes.into_iter().fold((0, 0), |(now, most), (_, change)| (now + change, (now + change).max(most))).1
        };
        let mut peaks: BTreeMap<_, i64> =
            self.changes.into_iter().map(|(name, changes)| (name, peak(changes))).collect();
        let [cpus, memory] = [CPUS, MEMORY].map(|key| peaks.remove(key).unwrap_or(0).clamp(1, 1 << 24).to_string());
        let types: Vec<_> = peaks.keys().filter(|name| name.starts_with("gpu:")).cloned().collect();
        if let Some((first, all)) = types.first().and_then(|first| Some((first, peaks.remove("gpu")?))) {
            let typed: i64 = types.iter().map(|name| peaks[name]).sum();
            peaks.entry(first.clone()).and_modify(|count| *count += (all - typed).max(0));
        }
        let has_gpus = peaks.keys().any(|name| name.starts_with("gpu"));
        peaks.extend(
            (!has_gpus && (peaks.contains_key("shard") || peaks.contains_key("mps"))).then(|| ("gpu".into(), 1)),
        );
        let gres: Vec<_> =
            peaks.iter().filter(|(_, count)| **count > 0).map(|(name, count)| format!("{name}:{count}")).collect();
        [
            (CPUS, cpus),
            (MEMORY, memory),
            ("Gres", gres.join(",")),
            ("Features", Vec::from_iter(self.features).join(",")),
        ]
    }
}

/// With sacct's output alone, each node is taken to have the most that its jobs ever held at once.
pub fn add_recorded_nodes(tree: &mut Setting, trace: &Trace, notes: &mut Notes) {
    let Some(recording) = trace.recording.as_ref().filter(|_| !has_nodes(tree) && tree.get("partition").is_none())
    else {
        return;
    };
    let lists = recording.node_lists.map(|list| hostlist::expand(list).unwrap_or_default());
    let (mut nodes, mut partitions) = (BTreeMap::<&str, SeenNode>::new(), BTreeMap::<&str, BTreeSet<&str>>::new());
    for (job, recorded) in trace.jobs.iter().zip(recording.jobs.iter()) {
        let (request, Some((start, list))) = (&trace.requests[job.ask.request], recorded.start.zip(recorded.nodes))
        else {
            continue;
        };
        let held = held_on_each(&recording.allocations[recorded.held], &request.resources);
        for name in &lists[list] {
            let node = nodes.entry(name).or_default();
            for (what, amount) in &held {
                let (amount, end) = ((*amount).min(1 << 32) as i64, recorded.end.max(start + Seconds::ONE));
                node.changes.entry(what.clone()).or_default().extend([(start, amount), (end, -amount)]);
            }
            node.features.extend(
                request
                    .resources
                    .constraint
                    .iter()
                    .flat_map(|constraint| constraint.alternatives.iter().flatten())
                    .map(String::as_str),
            );
            partitions.entry(request.partitions.first().map_or("all", String::as_str)).or_default().insert(name);
        }
    }
    if nodes.is_empty() {
        return;
    }
    let origin = tree.get("trace").unwrap_or(tree).origin.clone();
    let table = |name: &str, keys: &[(&str, String)]| {
        let entries =
            keys.iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| Setting::text(key, text, &origin));
        Setting::table(name, entries.collect(), &origin)
    };
    let cause = format!(
        "no hardware is given, so each of its {} nodes is assumed to have the most that jobs ever held on it at once",
        nodes.len()
    );
    notes.warn(
        origin.problem(
            cause,
            "for the real nodes, priorities and limits, add --slurm with the folder of gresim snapshot",
        ),
    );
    let partition = |(name, nodes): (&str, BTreeSet<&str>)| {
        table(
            name,
            &[("Nodes", Vec::from_iter(nodes).join(",")), ("Default", if name == "all" { "YES" } else { "" }.into())],
        )
    };
    let mut implied = Setting::table(
        "",
        vec![
            Setting::table(
                "NodeName",
                nodes.into_iter().map(|(name, node)| table(name, &node.keys())).collect(),
                &origin,
            ),
            Setting::table("partition", partitions.into_iter().map(partition).collect(), &origin),
        ],
        &tree.origin,
    );
    implied.merge(table("", &[("SelectType", "select/cons_tres".into()), ("SelectTypeParameters", "CR_CPU".into())]));
    implied.merge(tree.clone());
    *tree = implied;
}

/// With no hardware given, a log runs under EASY on the machine that its header describes. Tells whether that is a plain pool.
pub fn add_swf_machine(tree: &mut Setting, header: SwfHeader) -> Result<bool> {
    if has_nodes(tree) {
        return Ok(false);
    }
    let origin = tree.origin.clone();
    let no_size = || {
        origin.line(1).problem("the header does not give the machine's size", "add a line such as `; MaxProcs: 128`")
    };
    let cores = header.processors.ok_or_else(no_size)?.to_string();
    let is_plain = tree.entries().iter().all(|entry| {
        [
            "format",
            "name",
            "trace",
            "policy",
            "seed",
            "slurm_version",
            "from",
            "until",
            "warmup",
            "resample",
            "runs",
            "demand",
            "honest_limits",
        ]
        .iter()
        .any(|key| entry.is(key))
    });
    let node = [("Sockets", "1"), ("CoresPerSocket", &cores)].map(|(key, value)| Setting::text(key, value, &origin));
    tree.put(Setting::table("NodeName", vec![Setting::table("machine", node.into(), &origin)], &origin));
    for (key, value) in [
        ("policy", "easy"),
        ("SelectType", "select/cons_tres"),
        ("SelectTypeParameters", "CR_CPU"),
        ("MaxJobCount", "UNLIMITED"),
    ] {
        if tree.get(key).is_none() {
            tree.put(Setting::text(key, value, &origin));
        }
    }
    Ok(is_plain)
}

/// Where no file defines any QOS, each that the settings or the trace name is taken to exist, with no limits.
pub fn infer_qos(tree: &mut Setting, trace: Option<&Trace>, notes: &mut Notes) {
    if tree.section("qos").iter().any(|qos| !qos.inherited) || tree.get("kueue").is_some() {
        return;
    }
    let accounts = tree.section("account").iter().flat_map(|account| account.section("user").iter().chain([account]));
    let lists =
        accounts.chain(tree.section("partition")).flat_map(|owner| ["QOS", "DefaultQOS"].map(|key| owner.get(key)));
    let lists = lists.flatten().filter_map(|list| list.as_text().ok());
    let asked = trace.iter().flat_map(|trace| trace.requests.iter()).filter_map(|request| request.qos.clone());
    let mut names = BTreeSet::new();
    for list in lists.chain(asked) {
        names.extend(values::list(&list).map(|name| name.trim_start_matches(['+', '-']).to_lowercase()));
    }
    names.retain(|name| {
        !["normal", "n/a"].contains(&name.as_str()) && tree.get("qos").and_then(|all| all.get(name)).is_none()
    });
    if !names.is_empty() {
        let origin = tree.origin.clone();
        let cause = "no QOS is defined, so those that are named have no limits and no priority";
        notes.warn(origin.problem(cause, slurm::QOS_FIX));
        tree.put(Setting::table(
            "qos",
            names.iter().map(|name| Setting::table(name, Vec::new(), &origin)).collect(),
            &origin,
        ));
    }
}
