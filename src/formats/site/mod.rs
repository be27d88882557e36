//! Resolves settings into a Site: defaults, inheritance and checks, with a file and line for every complaint.

mod accounts;
mod calendar;
mod card_names;
mod catalogue;
mod costs;
pub mod keys;
mod kube_nodes;
mod layouts;
mod limits;
mod new_nodes;
mod node_cards;
mod node_groups;
mod operations;
pub mod option_names;
mod partitions;
mod policy;
mod slurm_devices;
mod slurm_nodes;
mod submit_rules;

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

pub use self::accounts::Member;
pub use self::card_names::{card_of_type, hardware_words};
pub use self::catalogue::{built_in_cards, card_named};
pub use self::costs::money;
pub use self::partitions::partition_of_all;
pub use self::policy::slurm_version;
use super::settings::{Fields, Setting};
use super::{Dates, Fault, Loaded, Notes, Origin, Parsed, calibration, classes, hostlist, kueue};
use crate::model::{CardId, Clock, Cluster, GpuType, GpuTypeId, Node, NodeSet, Site, natural_order};

const MOST_DEVICES: usize = 1_000_000;

/// `members` are the users that a workload brings, who get associations if the settings give them none.
pub fn resolve(
    top: &mut Fields,
    (clock, dates): (Clock, Dates),
    members: &[Member],
    notes: &mut Notes,
) -> Loaded<Site> {
    let mut tres = limits::TresNames::new(top)?;
    let mut hardware = Hardware::default();
    hardware.cluster.cards = catalogue::cards(top.get("cards"))?;
    if let Some(files) = top.get("calibration") {
        calibration::load(files, &mut hardware.cluster.cards, notes)?;
    }
    node_groups::add(top.section("nodes")?, clock.monday_of(clock.start), &mut hardware, notes)?;
    slurm_nodes::add(top, &mut hardware, notes)?;
    kube_nodes::add(top.table.get("kueue").map_or(&[], |own| own.section("Node")), &mut hardware, notes)?;
    let (mut cluster, names) = hardware.finish(top, notes)?;
    let network = top.parse("network_gbps", node_groups::network)?;
    cluster.nodes.iter_mut().for_each(|node| node.network_gbps = node.network_gbps.or(network));
    let mut policy = policy::policy(top, &mut tres, notes)?;
    let qos = accounts::qos_table(top.section("qos")?, &mut tres, notes)?;
    let context = partitions::Context { cluster: &cluster, names: &names, policy: &policy, qos: &qos };
    let (mut partitions, default_partition) = partitions::partitions(top, &context, &mut tres, notes)?;
    new_nodes::join_partitions(top.table, &cluster, &mut partitions, notes)?;
    let mut added = Vec::new();
    let mut accounts = accounts::accounts(top.section("account")?, qos, &partitions, members, &mut tres, &mut added)?;
    if let Some((first, trace)) = added.first().zip(top.table.get("trace")) {
        let cause = format!(
            "{} of its users are not in the accounts that they used, such as {}, and are added with one share",
            added.len(),
            super::quoted(first)
        );
        notes.warn(trace.origin.problem(cause, "if they have left, there is nothing to do"));
    }
    accounts::add_caps(top.list("cap")?, &mut accounts, &mut policy.enforce, &mut tres)?;
    let mut site = Site {
        classes: classes::classes(top, &cluster)?,
        costs: costs::costs(top, &cluster, &names, notes)?,
        operations: Default::default(),
        cluster,
        policy,
        tres: tres.finish(notes),
        partitions,
        default_partition,
        accounts,
        submit_rules: Vec::new(),
        reservations: Default::default(),
        outages: Vec::new(),
        kueue: None,
        past_usage: None,
        is_processor_pool: false,
    };
    limits::settle_relative(&mut site);
    site.submit_rules = submit_rules::rules(top.list("submit_rule")?, &site)?;
    site.reservations = calendar::reservations(top.section("reservation")?, &site, &names, (clock, dates), notes)?;
    site.outages = calendar::outages(top.list("outage")?, &site.cluster, &names, (clock, dates))?;
    let seed = seed(top)?;
    operations::add(top, &mut site, &names, (clock, dates), seed)?;
    kueue::resolve(top, &mut site, notes)?;
    ["gres", "qos", "account"]
        .iter()
        .filter_map(|key| top.table.get(key))
        .for_each(|table| keys::list_all(table, notes));
    Ok(site)
}

pub fn seed(top: &mut Fields) -> Loaded<u64> {
    let wrong = |text: &str| Fault::not_a("a seed", text, "write a whole number, 0 or more");
    Ok(top.parse("seed", |text| text.parse().map_err(|_| wrong(text)))?.unwrap_or(1))
}

/// Checks the top-level keys that nothing has read.
pub fn finish(top: Fields, notes: &mut Notes) -> Loaded<()> {
    keys::finish(top, keys::CLUSTER, notes)
}

/// A top-level table that gresim does not know.
pub fn misspelt_section(top: &Setting) -> Option<super::Problem> {
    let known = [
        "nodes",
        "users",
        "cards",
        "class",
        "partition",
        "qos",
        "account",
        "reservation",
        "outage",
        "maintenance",
        "failures",
        "costs",
        "calendar",
        "kueue",
        "purchase",
        "offer",
        "promise",
        "shares",
        "resample",
        "move",
        "map",
        "cap",
        "submit_rule",
        "quirks",
        "NodeName",
        "NodeSet",
        "DownNodes",
        "gres",
        "divide",
        "gpus_per_node",
    ];
    let is_unknown = |entry: &&Setting| {
        matches!(entry.value, super::settings::Value::Table(_)) && !known.iter().any(|key| entry.is(key))
    };
    top.entries().iter().find(is_unknown).map(|entry| Fault::unknown("key", &entry.key, known).at(&entry.origin))
}

/// The nodes that a list of host names and group names stands for.
pub fn nodes_named(top: &Setting, cluster: &Cluster, text: &str) -> Parsed<NodeSet> {
    NodeNames::of(top, cluster).map_err(|problem| problem.fault)?.nodes(cluster, text)
}

pub fn retired_nodes(top: &Setting) -> Loaded<BTreeSet<String>> {
    Ok(top.get("retire").map(|list| list.parse(hostlist::expand)).transpose()?.into_iter().flatten().collect())
}

/// Nodes as they are collected, in any order.
#[derive(Default)]
struct Hardware {
    cluster: Cluster,
    nodes: Vec<(Node, Origin)>,
    devices: usize,
    /// Nodes that are alike come in long runs, so the cards of the last are kept.
    last_cards: Option<(node_cards::Clues, BTreeMap<String, CardId>)>,
}

impl Hardware {
    fn cards_of(&mut self, clues: node_cards::Clues, origin: &Origin, notes: &mut Notes) -> BTreeMap<String, CardId> {
        self.last_cards.take_if(|(last, _)| *last != clues);
        let find = || (clues.clone(), clues.cards(&self.cluster.cards, origin, notes));
        self.last_cards.get_or_insert_with(find).1.clone()
    }

    fn gpu_type(&mut self, name: &str, card: Option<CardId>, profile: Option<&str>) -> GpuTypeId {
        let known = card.zip(profile).and_then(|(card, profile)| self.cluster.cards[card].profile(profile)).cloned();
        let wanted = GpuType { name: name.into(), card, is_slice: profile.is_some(), profile: known };
        let types = &mut self.cluster.gpu_types;
        types.id_where(|known| *known == wanted).unwrap_or_else(|| types.push(wanted))
    }

    fn add(&mut self, node: Node, origin: &Origin) -> Loaded<()> {
        self.devices += node.devices.len();
        self.nodes.push((node, origin.clone()));
        if self.nodes.len() > hostlist::MOST_NAMES || self.devices > MOST_DEVICES {
            return Err(origin.problem(
                format!("the cluster has more than {} nodes, or {MOST_DEVICES} devices", hostlist::MOST_NAMES),
                "simulate a part of it",
            ));
        }
        Ok(())
    }

    fn finish(mut self, top: &mut Fields, notes: &Notes) -> Loaded<(Cluster, NodeNames)> {
        self.nodes.sort_by(|(a, _), (b, _)| natural_order(&a.name, &b.name));
        if let Some([_, (node, origin)]) = self.nodes.windows(2).find(|pair| pair[0].0.name == pair[1].0.name) {
            return Err(origin.problem(format!("node {} is defined twice", node.name), "give each node one definition"));
        }
        if let Some(setting) = top.get("retire") {
            let retired = retired_nodes(top.table)?;
            let names = || self.nodes.iter().map(|(node, _)| node.name.as_str());
            let known: BTreeSet<_> = names().collect();
            if let Some(name) = retired.iter().find(|name| !known.contains(name.as_str())) {
                return Err(setting.blame(Fault::unknown("node", name, names())));
            }
            self.nodes.retain(|(node, _)| !retired.contains(&node.name));
        }
        if self.nodes.is_empty() && !notes.is_lenient {
            let fix = match top.table.get("kueue") {
                Some(_) => {
                    "add the output of `kubectl get nodes -o yaml` to the manifests, or a scenario with [nodes.NAME]"
                }
                None => "add a [nodes.NAME] table, NodeName lines in slurm.conf, or `scontrol show nodes` as nodes.txt",
            };
            return Err(top.table.origin.problem("no node is defined", fix));
        }
        self.cluster.nodes = self.nodes.into_iter().map(|(node, _)| node).collect();
        new_nodes::take_the_sites_type_names(&mut self.cluster);
        top.ignore(&["NodeSet", "divide"]);
        let names = NodeNames::of(top.table, &self.cluster)?;
        for record in top.section("DownNodes")? {
            let nodes = names.nodes(&self.cluster, &record.key).map_err(|fault| record.blame(fault))?;
            let in_service = Fields::of(record)?.parse("State", slurm_nodes::is_in_service)?.unwrap_or(false);
            nodes.iter().for_each(|node| self.cluster.nodes[node].in_service &= in_service);
        }
        Ok((self.cluster, names))
    }
}

/// Names for sets of nodes: a scenario's node groups, and slurm.conf's NodeSet.
struct NodeNames(FxHashMap<String, NodeSet>);

impl NodeNames {
    fn of(top: &Setting, cluster: &Cluster) -> Loaded<Self> {
        let mut names = Self(FxHashMap::default());
        // The site's files still name them.
        names.0.extend(retired_nodes(top)?.into_iter().map(|name| (name, cluster.no_nodes())));
        for group in top.section("nodes") {
            let members = node_groups::node_names(group)?.filter_map(|name| cluster.node_named(&name));
            names.0.insert(group.key.clone(), NodeSet::of(cluster.nodes.len(), members));
        }
        for set in top.section("NodeSet") {
            let mut fields = Fields::of(set)?;
            let feature = fields.text("Feature")?;
            let mut nodes =
                cluster.nodes_where(|node| feature.as_ref().is_some_and(|feature| node.features.contains(feature)));
            fields.parse("Nodes", |text| names.nodes(cluster, text))?.inspect(|listed| nodes.add_all(listed));
            fields.finish()?;
            names.0.insert(set.key.clone(), nodes);
        }
        Ok(names)
    }

    fn nodes(&self, cluster: &Cluster, text: &str) -> Parsed<NodeSet> {
        let mut nodes = cluster.no_nodes();
        for name in hostlist::expand(text)? {
            match (self.0.get(&name), cluster.node_named(&name)) {
                (Some(set), _) => nodes.add_all(set),
                (_, Some(node)) => nodes.insert(node),
                _ if name.eq_ignore_ascii_case("ALL") => nodes = cluster.nodes_where(|_| true),
                _ => {
                    let mut sets: Vec<_> = self.0.keys().map(String::as_str).collect();
                    sets.sort_unstable();
                    return Err(Fault::unknown(
                        "node",
                        &name,
                        sets.into_iter().chain(cluster.nodes.iter().map(|node| node.name.as_str())),
                    ));
                }
            }
        }
        Ok(nodes)
    }
}
