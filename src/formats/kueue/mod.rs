//! Kueue's manifests: read into the `kueue` table of the settings, and resolved from there.

mod config;
pub mod jobs;
mod manifests;
mod nodes;
mod openshift;
mod pod_template;
mod queues;
mod quotas;
pub mod words;
mod workloads;

use std::path::Path;

pub use self::manifests::{Manifests, is_manifest};
use super::slurm::keys::{self, unsupported};
use crate::base::{IdVec, ParseError, Result};
use crate::model::{
    Accounts, Association, CPU, Kueue, MILLI, PriorityClass, Quota, Reason, Route, SchedulerKind, Site, is_gpu_resource,
};
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{boolean, whole, word};
use crate::settings::{Notes, SupportLevel};

/// The tables of `[kueue]` that hold objects by name.
pub const KINDS: [&str; 9] = [
    "ClusterQueue",
    "Cohort",
    "LocalQueue",
    "ResourceFlavor",
    "Topology",
    "WorkloadPriorityClass",
    "PriorityClass",
    "Namespace",
    "Node",
];

/// Slurm's keys that still shape a job's pods, or the hardware.
const STILL_READ: &str = "Default DefaultTime DefCpuPerGPU DefMemPer* MaxMemPer* MaxTime Nodes Gres CPUs RealMemory \
    Sockets CoresPerSocket ThreadsPerCore";

/// A key of `--set` in full: `kueue.` may be left out, and flavors and resources may be named in place of positions.
pub fn spell_out(tree: &Setting, key: &str) -> String {
    let short = key.strip_prefix("kueue.").unwrap_or(key);
    let after = |text: &'_ str, name: &str| Some(text.strip_prefix(name)?.strip_prefix('.')?.to_owned());
    let Some((kind, rest)) =
        short.split_once('.').filter(|(kind, _)| KINDS.iter().any(|known| known.eq_ignore_ascii_case(kind)))
    else {
        let is_of_configuration = short.starts_with("admissionFairSharing.");
        return if is_of_configuration { format!("kueue.{short}") } else { key.into() };
    };
    let named = |list: &Setting, text: &str| {
        let items = list.items().iter().enumerate();
        let found = items.filter_map(|(place, item)| Some((after(text, &item.get("name")?.as_text().ok()?)?, place)));
        found.min_by_key(|(rest, _)| rest.len())
    };
    let in_full = |object: &Setting| {
        let rest = after(rest, &object.key)?;
        object.section("resourceGroups").iter().enumerate().find_map(|(group, entry)| {
            let (rest, flavor) = named(entry.get("flavors")?, &rest)?;
            let (rest, resource) = named(entry.get("flavors")?.items()[flavor].get("resources")?, &rest)?;
            Some(format!("{}.resourceGroups.{group}.flavors.{flavor}.resources.{resource}.{rest}", object.key))
        })
    };
    let mut objects = tree.get("kueue").into_iter().flat_map(|kueue| kueue.section(kind));
    format!("kueue.{kind}.{}", objects.find_map(in_full).unwrap_or(rest.into()))
}

/// Each priority class is a QOS, so that traces and groups of users can name it.
pub fn add_qos(tree: &mut Setting) {
    let Some(kueue) = tree.get("kueue") else { return };
    let classes = ["WorkloadPriorityClass", "PriorityClass"].iter().flat_map(|kind| kueue.section(kind));
    let names: Vec<_> = classes.map(|class| Setting::table(&class.key, Vec::new(), &class.origin)).collect();
    if let Some(origin) = names.first().map(|first| first.origin.clone()) {
        tree.put(Setting::table("qos", names, &origin));
    }
}

fn priority_classes(fields: &mut Fields, site: &Site) -> Result<Vec<PriorityClass>> {
    let mut classes = Vec::new();
    for (kind, is_for_pods) in [("WorkloadPriorityClass", false), ("PriorityClass", true)] {
        for setting in fields.section(kind)? {
            let mut fields = Fields::of(setting)?;
            fields.ignore(&["description"]);
            let value = fields.require("value", "100", |text| whole(text, i32::MIN.into()..=i32::MAX.into()))? as i32;
            let is_default = is_for_pods && fields.parse("globalDefault", boolean)?.unwrap_or(false);
            let policies = [("PreemptLowerPriority", true), ("Never", false)];
            let preempts_pods =
                is_for_pods && fields.parse("preemptionPolicy", |text| word(text, &policies))?.unwrap_or(true);
            fields.finish()?;
            let qos = site.accounts.qos_named(&setting.key).unwrap_or(Accounts::normal_qos());
            classes.push(PriorityClass {
                name: setting.key.clone(),
                value,
                is_for_pods,
                is_default,
                preempts_pods,
                qos,
            });
        }
    }
    let built_in = [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];
    let qos = Accounts::normal_qos();
    classes.extend(built_in.map(|(name, value)| PriorityClass {
        name: name.into(),
        value,
        is_for_pods: true,
        is_default: false,
        preempts_pods: true,
        qos,
    }));
    Ok(classes)
}

/// Each ClusterQueue becomes an account, whose promised share is that of its nominal quota. Under admission fair
/// sharing, each of its LocalQueues becomes a user of it.
fn add_accounts(objects: &mut Kueue, site: &mut Site) {
    let worth = |quota: &Quota| match (objects.rations_gpus, objects.resource_of(quota.pair)) {
        (true, name) if is_gpu_resource(name) => {
            quota.nominal as f64 * objects.cards_in_one(&site.cluster, quota.pair) * MILLI as f64
        }
        (false, CPU) => quota.nominal as f64,
        _ => 0.0,
    };
    let shares = objects.holders.map(|holder| holder.quotas.iter().map(worth).sum::<f64>().round() as u32);
    let associations = &mut site.accounts.associations;
    for (holder, &shares) in objects.holders.iter_mut().zip(shares.iter()) {
        let Some(rules) = &mut holder.queue else { continue };
        let (account, parent, root) =
            (holder.name.clone(), Some(Accounts::root()), associations[Accounts::root()].clone());
        let association = Association { account, parent, shares: Some(shares), limits: Vec::new(), ..root };
        rules.association = Some(associations.push(association));
    }
    for local_queue in objects.local_queues.iter_mut() {
        let Route::Queue(queue, Some(_)) = local_queue.route else { continue };
        let Some(parent) = objects.holders[queue].queue.as_ref().and_then(|rules| rules.association) else { continue };
        let user = Some(format!("{}/{}", local_queue.namespace, local_queue.name));
        let shares = Some((local_queue.weight * MILLI as f64).round() as u32);
        let association = Association { user, parent: Some(parent), shares, ..associations[parent].clone() };
        local_queue.association = Some(associations.push(association));
    }
}

/// Gives the site its Kueue objects, if its policy is Kueue.
pub fn resolve(top: &mut Fields, site: &mut Site, notes: &mut Notes) -> Result<()> {
    let setting = top.get("kueue");
    if site.policy.scheduler != SchedulerKind::Kueue {
        return Ok(());
    }
    let no_queues = || {
        let origin = &top.table.get("policy").unwrap_or(top.table).origin;
        origin.problem("Kueue needs its queues", "give --kueue PATH, or kueue = \"FILE.yaml\" in the scenario")
    };
    let table = setting.ok_or_else(no_queues)?;
    let mut fields = Fields::of(table)?;
    let mut objects = config::read(&mut fields, notes)?;
    objects.nodes = nodes::resolve(top.table, &mut fields, &mut site.cluster)?;
    objects.priority_classes = priority_classes(&mut fields, site)?;
    queues::read(&mut fields, &mut objects, notes)?;
    if fields.parse("quotas_follow_nodes", boolean)?.unwrap_or(false) {
        quotas::scale_to_nodes(&mut objects, &site.cluster);
    }
    objects.rations_gpus = objects.resources.iter().any(|name| is_gpu_resource(name));
    for route in fields.section("queue_of")? {
        let name = route.as_text()?;
        if objects.route_by_name(&name).is_none_or(|route| route == Route::Stuck(Reason::NoLocalQueue, None)) {
            let known = objects.local_queues.iter().map(|local_queue| local_queue.name.as_str());
            return Err(route.blame(ParseError::unknown("LocalQueue", &name, known)));
        }
        objects.routes.push((route.key.clone(), name));
    }
    fields.finish()?;
    list_fields(table, 0, notes);
    add_accounts(&mut objects, site);
    site.kueue = Some(objects);
    Ok(())
}

/// Objects lie two tables deep, and labels are no fields.
fn list_fields(table: &Setting, depth: usize, notes: &mut Notes) {
    const NOT_FIELDS: [&str; 10] = [
        "resourceWeights",
        "Node",
        "Namespace",
        "queue_of",
        "nodeLabels",
        "matchLabels",
        "outputs",
        "name",
        "description",
        "levels",
    ];
    let holds_objects = depth == 1 && KINDS.iter().any(|kind| table.is(kind));
    for entry in table.entries().iter().filter(|entry| holds_objects || !NOT_FIELDS.iter().any(|key| entry.is(key))) {
        let is_unsupported =
            |key: &String| notes.keys.get(key).is_some_and(|listed| listed.standing == SupportLevel::Unsupported);
        match entry.value {
            _ if !holds_objects && is_unsupported(&entry.key.to_lowercase()) => {}
            Value::Text(_) if !entry.key.is_empty() => notes.list(entry, SupportLevel::Modelled, None),
            _ => list_fields(entry, depth + 1, notes),
        }
    }
}

/// Slurm's priorities, limits and reservations have no counterpart under Kueue.
pub fn set_slurm_aside(tree: &Setting, site: &mut Site, notes: &mut Notes) {
    if site.kueue.is_none() {
        return;
    }
    for listed in notes
        .keys
        .values_mut()
        .filter(|listed| listed.key.starts_with(char::is_uppercase) && !is_manifest(Path::new(listed.origin.source())))
    {
        if !keys::lists(STILL_READ, &Setting::text(&listed.key, "", &listed.origin)) {
            (listed.standing, listed.effect) = (SupportLevel::Irrelevant, None);
        }
    }
    if tree.get("partition").is_none() {
        notes.keys.retain(|key, _| !["default", "nodes"].contains(&key.as_str()));
    }
    let reserving = tree.section("users").iter().filter_map(|group| group.get("reserve"));
    let mut reserving = reserving.filter(|setting| setting.as_text().is_ok_and(|nodes| !nodes.is_empty()));
    if let Some(setting) = tree.get("reservation").or(reserving.next()) {
        unsupported(
            setting,
            "a reservation under Kueue",
            "its nodes stay open to all; quota that can be reclaimed does its work",
            notes,
        );
    }
    site.reservations = IdVec::default();
}
