//! A scenario's `[divide]`: some of a site's own nodes get MIG slices or shards. It is done by editing the site's
//! settings as an admin would, so that the patch and the simulation cannot differ.

use super::site::{self, node_names};
use super::time_zone;
use crate::base::{Clock, GpuTypeId, NodeId, NodeSet, Origin, ParseError, Result};
use crate::formats::cards::names::detected_name;
use crate::formats::hostlist;
use crate::model::{Card, Device, GENERATED_EPOCH, GpuType, MigProfile, Partition, Site, Trace, Tres};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{self, count};

struct Divider<'a> {
    tree: &'a mut Setting,
    site: &'a Site,
    /// Of the entry of `[divide]`.
    origin: Origin,
    names: Vec<String>,
    nodes: NodeSet,
}

fn text_of(table: &Setting, key: &str) -> Option<String> {
    table.get(key)?.as_text().ok()
}

impl Divider<'_> {
    fn text(&self, key: &str, text: &str) -> Setting {
        Setting::text(key, text, &self.origin)
    }

    fn section(&mut self, key: &str) -> &mut Vec<Setting> {
        let place = self.tree.entries().iter().rposition(|table| table.is(key)).unwrap_or_else(|| {
            self.tree.entries_mut().push(Setting::new(key, Value::List(Vec::new()), &self.origin));
            self.tree.entries().len() - 1
        });
        self.tree.entries_mut()[place].entries_mut()
    }

    /// The names in a host list that are to be divided, and the others.
    fn split(&self, list: &str) -> (String, String) {
        let (ours, others): (Vec<_>, Vec<_>) =
            hostlist::expand(list).unwrap_or_default().into_iter().partition(|name| self.names.contains(name));
        (ours.join(","), others.join(","))
    }

    fn add_to_list(&mut self, key: &str, item: &str) {
        let present = text_of(self.tree, key).unwrap_or_default();
        if !values::list(&present).any(|known| known.eq_ignore_ascii_case(item)) {
            let list = self.text(key, format!("{present},{item}").trim_start_matches(','));
            self.tree.put(list);
        }
    }

    /// Takes the nodes out of their NodeName lines, and gives them new ones.
    fn set_gres(&mut self, gres: impl Fn(&str) -> String) {
        let mut records = Vec::new();
        for record in std::mem::take(self.section("NodeName")) {
            let (ours, others) = self.split(&record.key);
            if ours.is_empty() {
                records.push(record);
                continue;
            }
            let mut divided = Setting::table(&ours, record.entries().to_vec(), &self.origin);
            divided.put(self.text("Gres", &gres(&text_of(&record, "Gres").unwrap_or_default())));
            records
                .extend((!others.is_empty()).then_some(Setting { key: others, ..record }).into_iter().chain([divided]));
        }
        *self.section("NodeName") = records;
    }

    fn add_gres_line(&mut self, pairs: &[(&str, &str)]) {
        let pairs = [self.text("NodeName", &self.names.join(","))]
            .into_iter()
            .chain(pairs.iter().map(|(key, text)| self.text(key, text)));
        let line = Setting::table("gres", pairs.collect(), &self.origin);
        self.section("gres").push(line);
    }

    fn homes(&self) -> Vec<&Partition> {
        self.site.partitions.iter().filter(|partition| partition.nodes.meets(&self.nodes)).collect()
    }

    /// What the partition bills for one of these cards.
    fn card_weight(&self, partition: &Partition, gpu_type: &str) -> f64 {
        let is_its = |tres: &Tres| matches!(tres, Tres::Gres { name, kind } if name == "gpu" && kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(gpu_type)));
        partition
            .billing_weights
            .iter()
            .filter(|(tres, _)| is_its(&self.site.tres.0[*tres]))
            .map(|(_, weight)| weight)
            .sum()
    }

    fn with_shards(&mut self, gpu_type: &GpuType, cards: u32, each: u32) -> String {
        let all = (cards * each).to_string();
        self.set_gres(|present| format!("{present},shard:{all}"));
        self.add_gres_line(&[("Name", "shard"), ("Count", &all)]);
        self.add_to_list("GresTypes", "shard");
        self.add_to_list("AccountingStorageTRES", "gres/shard");
        let weights: Vec<_> = self
            .homes()
            .iter()
            .map(|home| (home.name.clone(), self.card_weight(home, &gpu_type.name) / f64::from(each)))
            .collect();
        for (name, weight) in weights.into_iter().filter(|&(_, weight)| weight > 0.0) {
            let origin = self.origin.clone();
            for partition in self.section("partition").iter_mut().filter(|partition| partition.key == name) {
                let present = text_of(partition, "TRESBillingWeights").unwrap_or_default();
                if !present.to_lowercase().contains("gres/shard") {
                    partition.put(Setting::text(
                        "TRESBillingWeights",
                        &format!("{present},GRES/shard={weight}"),
                        &origin,
                    ));
                }
            }
        }
        "shard".into()
    }

    /// The slices get a partition of their own, since a job that asks for any GPU could otherwise be given one.
    fn with_mig(&mut self, gpu_type: &GpuType, card: &Card, cards: u32, profile: &MigProfile) -> Result<String> {
        let slice =
            GpuType { name: profile.name.clone(), card: gpu_type.card, is_slice: true, profile: Some(profile.clone()) };
        let (name, each) = (detected_name(self.site, &slice, card), profile.max_count);
        self.set_gres(|present| {
            let others = values::list(present)
                .filter(|gres| !["gpu", "shard", "mps"].contains(&gres.split(':').next().unwrap_or_default()));
            [format!("gpu:{name}:{}", cards * each)]
                .into_iter()
                .chain(others.map(String::from))
                .collect::<Vec<_>>()
                .join(",")
        });
        let mut lines = Vec::new();
        for mut line in std::mem::take(self.section("gres")) {
            let is_of_gpus = text_of(&line, "Name")
                .is_some_and(|name| ["gpu", "shard", "mps"].contains(&name.to_lowercase().as_str()));
            match text_of(&line, "NodeName").map(|list| self.split(&list)) {
                None if is_of_gpus => {
                    return Err(line
                        .origin
                        .problem("this line is for all nodes, so it would hide the new slices", "give it a NodeName"));
                }
                Some((ours, others)) if is_of_gpus && !ours.is_empty() => {
                    line.put(self.text("NodeName", &others));
                    lines.extend((!others.is_empty()).then_some(line));
                }
                _ => lines.push(line),
            }
        }
        *self.section("gres") = lines;
        self.add_gres_line(&[("AutoDetect", "nvml")]);

        let (cluster, mut new) = (&self.site.cluster, None);
        for home in
            self.site.partitions.iter().filter(|partition| partition.nodes.meets(&self.nodes)).collect::<Vec<_>>()
        {
            let left: Vec<_> = home
                .nodes
                .iter()
                .filter(|&node| !self.nodes.contains(node))
                .map(|node| cluster.nodes[node].name.as_str())
                .collect();
            let (left, weight) =
                (self.text("Nodes", &left.join(",")), self.card_weight(home, &gpu_type.name) / f64::from(each));
            let (nodes, origin) = (self.text("Nodes", &self.names.join(",")), self.origin.clone());
            let Some(old) = self.section("partition").iter_mut().find(|partition| partition.key == home.name) else {
                continue;
            };
            new.get_or_insert_with(|| partition_of_slices(old, nodes, (each, weight), &origin));
            old.put(left);
        }
        let is_new = |new: &Setting| self.site.partition_named(&new.key).is_none();
        let new = new.filter(is_new).ok_or_else(|| {
            self.origin.problem(
                "the slices need a new partition beside the one that these nodes are in",
                "put the nodes in a partition, and divide all in one line",
            )
        })?;
        self.section("partition").push(new);
        Ok(name)
    }
}

/// Like `old`, with a slice's part of what that gives and bills for a card.
fn partition_of_slices(old: &Setting, nodes: Setting, (slices, weight): (u32, f64), origin: &Origin) -> Setting {
    let kept = old.entries().iter().filter(|entry| !entry.is("Default")).cloned();
    let mut new = Setting::table(&format!("{}_mig", old.key), kept.collect(), origin);
    new.put(nodes);
    for key in ["DefCpuPerGPU", "DefMemPerGPU"] {
        let amount = text_of(old, key).and_then(|text| text.parse::<u32>().ok());
        amount
            .into_iter()
            .for_each(|amount| new.put(Setting::text(key, &(amount / slices).max(1).to_string(), origin)));
    }
    if let Some(weights) = text_of(old, "TRESBillingWeights").filter(|_| weight > 0.0) {
        let others = values::list(&weights).filter(|item| !item.to_lowercase().starts_with("gres/")).map(String::from);
        let weights: Vec<_> = others.chain([format!("GRES/gpu={}", (weight * 1000.0).round() / 1000.0)]).collect();
        new.put(Setting::text("TRESBillingWeights", &weights.join(","), origin));
    }
    new
}

fn divide(tree: &mut Setting, entry: &Setting, trace: Option<&Trace>) -> Result<()> {
    let calendar = (
        trace.map_or(Clock { epoch: GENERATED_EPOCH, ..Clock::default() }, |trace| trace.clock),
        time_zone::dates(tree)?,
    );
    let site = site::resolve(&mut Fields::of(tree)?, calendar, &[], false, &mut Notes::default())?;
    let (cluster, nodes) =
        (&site.cluster, node_names::nodes_named(tree, &site.cluster, &entry.key).map_err(|fault| entry.blame(fault))?);
    let devices = |node: NodeId| &cluster.nodes[node].devices;
    let first = nodes.iter().next().and_then(|node| Some((devices(node).first()?.gpu_type, devices(node).len())));
    let are_alike = |&(kind, cards): &(GpuTypeId, usize)| {
        let is_whole =
            |device: &Device| device.gpu_type == kind && device.shares == 0 && !cluster.gpu_types[kind].is_slice;
        nodes.iter().all(|node| {
            cluster.nodes[node].layouts.is_none() && devices(node).len() == cards && devices(node).iter().all(is_whole)
        })
    };
    let unlike = || {
        entry.problem(
            "only identical nodes of the Slurm folder, with whole GPUs, can be divided",
            "name one kind of node. For a scenario's own nodes, change their `cards`",
        )
    };
    let (kind, cards) = first.filter(are_alike).ok_or_else(unlike)?;
    let (gpu_type, cards) = (&cluster.gpu_types[kind], cards as u32);
    let unknown = || {
        entry.problem(
            format!("gresim does not know which GPU model the type `{}` is", gpu_type.name),
            "say which it is under [cards]",
        )
    };
    let card = &cluster.cards[gpu_type.card.ok_or_else(unknown)?];
    let names = nodes.iter().map(|node| cluster.nodes[node].name.clone()).collect();
    let mut divider = Divider { tree, site: &site, origin: entry.origin.clone(), names, nodes };
    let homes: Vec<_> = divider.homes().iter().map(|home| home.name.clone()).collect();
    let in_homes = cluster.nodes.ids().filter(|&node| divider.homes().iter().any(|home| home.nodes.contains(node)));
    let share =
        f64::from(cards * divider.nodes.len()) / in_homes.map(|node| devices(node).len()).sum::<usize>().max(1) as f64;
    let layout = entry.as_text()?;
    let target = match layout.split_once(':') {
        Some(("shards", each)) => {
            divider.with_shards(gpu_type, cards, count(each, 2..=1000).map_err(|fault| entry.blame(fault))?)
        }
        Some(("mig", profile)) => {
            let unknown = || {
                entry.blame(ParseError::unknown(
                    "MIG profile",
                    profile,
                    card.mig.iter().map(|known| known.name.as_str()),
                ))
            };
            divider.with_mig(gpu_type, card, cards, card.profile(profile).ok_or_else(unknown)?)?
        }
        _ => return Err(entry.blame(ParseError::not_a("a layout", &layout, "write mig:1g.24gb or shards:4"))),
    };
    // Of the jobs that fit, as many move as these nodes used to carry, unless the scenario says otherwise.
    if trace.is_some() {
        let defaults =
            [("to", target), ("share", format!("{:.2}%", share.min(1.0) * 100.0)), ("partitions", homes.join(","))];
        let mut moving =
            Setting::table("move", defaults.iter().map(|(key, text)| divider.text(key, text)).collect(), &entry.origin);
        tree.take("move").into_iter().for_each(|stated| moving.merge(stated));
        tree.put(moving);
        if tree.get("run_times_on").is_none() {
            tree.put(Setting::text("run_times_on", &card.model, &entry.origin));
        }
    }
    Ok(())
}

pub(super) fn apply(tree: &mut Setting, trace: Option<&Trace>) -> Result<()> {
    match Fields::of(tree)?.section("divide")?.to_vec()[..] {
        [] => Ok(()),
        [ref only] => divide(tree, only, trace),
        [_, ref second, ..] => Err(second.problem(
            "only one set of nodes can be divided at a time",
            "name them in one list, as in \"gpu[01-04]\" = \"shards:4\"",
        )),
    }
}
