//! What turns a site's own Slurm files and database into those of another scenario. Nothing else in them changes.

use std::collections::BTreeSet;
use std::path::Path;

use super::names::{Names, word};
use super::nodes;
use crate::formats::slurm::keys::is_cluster_key;
use crate::formats::slurm::sacctmgr_commands::{Key, Owner, add_qos, modify};
use crate::model::{Node, Partition, Site};
use crate::scenario::Input;
use crate::scenario::site::node_names::retired_nodes;
use crate::settings::spellings::identity;
use crate::settings::tree::{Setting, Value};
use crate::settings::values;
use crate::store::patch::{self, Change};

/// From `before` to `after`.
pub struct Edits<'a> {
    before: &'a Input,
    after: &'a Input,
    /// To lines and rows that exist.
    pub changes: Vec<Change>,
    /// New lines for slurm.conf and gres.conf.
    added: [(&'static str, String); 2],
    /// Each with its undo.
    commands: Vec<[String; 2]>,
}

fn pairs(record: &Setting) -> String {
    let pair = |entry: &Setting| {
        let text = entry.as_text().ok()?.replace(|letter: char| letter.is_control() || "\"#\\".contains(letter), "_");
        Some(if text.contains([' ', '=']) {
            format!(" {}=\"{text}\"", entry.key)
        } else {
            format!(" {}={text}", entry.key)
        })
    };
    record.entries().iter().filter_map(pair).collect()
}

fn names_in(site: &Site, partition: &Partition) -> Vec<String> {
    partition.nodes.iter().map(|node| site.cluster.nodes[node].name.clone()).collect()
}

impl<'a> Edits<'a> {
    pub fn between(before: &'a Input, after: &'a Input) -> Self {
        let added = ["slurm.conf", "gres.conf"].map(|name| (name, String::new()));
        let mut edits = Self { before, after, changes: Vec::new(), added, commands: Vec::new() };
        edits.nodes();
        edits.partitions();
        edits.database();
        edits.operations();
        edits
    }

    /// The keys of a table that differ. One that is gone gets no value.
    fn keys(&mut self, path: &[&str], is_wanted: &dyn Fn(&Setting) -> bool) {
        let table = |input: &'a Input| path.iter().try_fold(&input.written, |table, key| table.get(key));
        let text = |input: &'a Input, key: &str| table(input)?.get_any_spelling(key)?.as_text().ok();
        let entries = [self.after, self.before].into_iter().filter_map(table).flat_map(Setting::entries);
        let mut seen = BTreeSet::new();
        for entry in entries.filter(|entry| is_wanted(entry) && !matches!(entry.value, Value::Table(_))) {
            let new = text(self.after, &entry.key);
            if new != text(self.before, &entry.key) && seen.insert(identity(&entry.key)) {
                self.changes.push(Change::at(&[path, &[&entry.key]].concat(), &new.unwrap_or_default()));
            }
        }
    }

    /// Lines of nodes, in slurm.conf or gres.conf, that lost nodes or are new.
    fn node_records(&mut self, section: &str, file: usize) {
        let nodes = |record: &Setting| {
            record.get("NodeName").and_then(|list| list.as_text().ok()).unwrap_or(record.key.clone())
        };
        let [old, new] = [self.before, self.after].map(|input| input.written.section(section));
        let same_line =
            |records: &'a [Setting], record: &Setting| records.iter().find(|other| other.origin == record.origin);
        for record in old
            .iter()
            .filter(|record| new.iter().all(|other| nodes(other) != nodes(record) || other.origin != record.origin))
        {
            self.changes.push(Change::of_nodes(&record.origin, &same_line(new, record).map(nodes).unwrap_or_default()));
        }
        for record in new.iter().filter(|record| same_line(old, record).is_none()) {
            let opening = if file == 0 { format!("NodeName={}", record.key) } else { String::new() };
            self.added[file].1 += format!("{opening}{}\n", pairs(record)).trim_start();
        }
    }

    fn nodes(&mut self) {
        self.keys(&[], &|entry| is_cluster_key(entry) && !entry.is("GresTypes"));
        self.node_records("NodeName", 0);
        self.node_records("gres", 1);
        let (names, site) = Names::of(&self.after.scenario.site);
        let is_new = |node: &&Node| node.layouts.is_some();
        for node in site.cluster.nodes.iter().filter(is_new) {
            // Without CPUs, the line would take them from an earlier NodeName=DEFAULT.
            let (line, gres) = nodes::lines(&site.cluster, node, &names);
            self.added[0].1 += &line.replacen(" Sockets=", &format!(" CPUs={} Sockets=", node.cpus()), 1);
            self.added[1].1 += &gres;
        }
        let [old, declared] =
            [self.before, self.after].map(|input| input.written(&["GresTypes"]).0.unwrap_or_default());
        let with_gpus = site.cluster.nodes.iter().filter(is_new).filter(|node| !node.devices.is_empty());
        let needed =
            with_gpus.flat_map(|node| node.sharing.map(|sharing| sharing.kind.name()).into_iter().chain(["gpu"]));
        let missing: BTreeSet<_> = needed.filter(|kind| values::list(&declared).all(|known| known != *kind)).collect();
        let types: Vec<_> = values::list(&declared).chain(missing).collect();
        self.changes.extend(
            (!values::list(&old).eq(types.iter().copied())).then(|| Change::at(&["GresTypes"], &types.join(","))),
        );
    }

    fn partitions(&mut self) {
        let (before, after) = (&self.before.scenario.site, &self.after.scenario.site);
        let (retired, (names, _)) = (retired_nodes(&self.after.written).unwrap_or_default(), Names::of(after));
        let is_the_sites = |name: &String| {
            before.cluster.node_named(name).is_some_and(|id| before.cluster.nodes[id].layouts.is_none())
        };
        for (partition, record) in after.partitions.iter().zip(self.after.written.section("partition")) {
            let members = names_in(after, partition);
            let Some(old) = before.partition_named(&partition.name).map(|id| &before.partitions[id]) else {
                let mut record = record.clone();
                record.put(Setting::text(
                    "Nodes",
                    &members.iter().map(|name| names.name(name)).collect::<Vec<_>>().join(","),
                    &record.origin.clone(),
                ));
                self.added[0].1 += &format!("PartitionName={}{}\n", word(&partition.name), pairs(&record));
                continue;
            };
            self.keys(&["partition", &partition.name], &|entry| !entry.is("Nodes"));
            let had: Vec<_> = names_in(before, old).into_iter().filter(is_the_sites).collect();
            let written = self.before.written(&["partition", &partition.name, "Nodes"]).0.unwrap_or_default();
            let gained: Vec<_> =
                members.iter().filter(|name| !had.contains(name)).map(|name| names.name(name)).collect();
            let groups = self.before.written.section("nodes");
            let nodes: Vec<_> = match had.iter().all(|name| members.contains(name) || retired.contains(name)) {
                true if gained.is_empty() || written.eq_ignore_ascii_case("ALL") => continue,
                true => written
                    .split(',')
                    .filter(|item| !item.is_empty() && groups.iter().all(|group| group.key != *item))
                    .map(String::from)
                    .chain(gained)
                    .collect(),
                false => members.iter().map(|name| names.name(name)).collect(),
            };
            self.changes.push(Change::at(&["partition", &partition.name, "Nodes"], &nodes.join(",")));
        }
    }

    fn database(&mut self) {
        let after = &self.after.written;
        for qos in after.section("qos") {
            let is_new = self.before.scenario.site.accounts.qos_named(&qos.key).is_none();
            let Some([add, delete]) = add_qos(&qos.key).filter(|_| is_new) else {
                self.keys(&["qos", &qos.key], &|_| true);
                continue;
            };
            let owner = Owner::Qos(&qos.key);
            let set = |entry: &Setting| {
                let key = Key::named(&entry.key, owner)?;
                modify(owner, None, key, &key.value(&entry.as_text().ok()?, "")?)
            };
            self.commands.push([
                [add].into_iter().chain(qos.entries().iter().filter_map(set)).collect::<Vec<_>>().join("\n"),
                delete,
            ]);
        }
        for account in after.section("account") {
            self.keys(&["account", &account.key], &|_| true);
            account
                .section("user")
                .iter()
                .for_each(|user| self.keys(&["account", &account.key, "user", &user.key], &|_| true));
        }
        self.commands.extend(self.changes.iter().filter_map(|change| change.commands(self.before)));
    }

    fn operations(&mut self) {
        let list = |names: Vec<String>| names.iter().map(|name| word(name)).collect::<Vec<_>>().join(",");
        let [was_retired, retired] =
            [self.before, self.after].map(|input| retired_nodes(&input.written).unwrap_or_default());
        let retired = list(retired.difference(&was_retired).cloned().collect());
        let update = |state| format!("scontrol update NodeName={retired} State={state}");
        self.commands.extend((!retired.is_empty()).then(|| [update("DRAIN Reason=retired"), update("RESUME")]));
        let (site, known) = (&self.after.scenario.site, self.before.scenario.site.operations.maintenance.len());
        for (number, window) in (1..).zip(&site.operations.maintenance).skip(known) {
            let is_all = window.nodes.len() as usize == site.cluster.nodes.len();
            let nodes = if is_all {
                "ALL".into()
            } else {
                list(window.nodes.iter().map(|node| site.cluster.nodes[node].name.clone()).collect())
            };
            let (name, minutes) = (
                format!("ReservationName=maintenance-{number}"),
                (window.first.end - window.first.start).round_up_to_minutes().0 / 60,
            );
            let start = "StartTime=\"${START:?set START to when it begins, as in 2027-03-01T08:00}\"";
            let create = format!(
                "scontrol create reservation {name} {start} Duration={minutes} Nodes={nodes} Users=root \
                 Flags=MAINT,IGNORE_JOBS"
            );
            self.commands.push([create, format!("scontrol delete {name}")]);
        }
    }

    /// A patch, if there is a `slurm_conf` in which every change can be placed. Otherwise the lines, and `false`.
    pub fn patch_or_lines(&self, slurm_conf: Option<&Path>) -> Option<(String, bool)> {
        let changed: String =
            self.changes.iter().filter(|change| change.is_in_slurm_conf()).map(|change| change.line() + "\n").collect();
        let [(_, nodes), (_, gres)] = &self.added;
        let patch = slurm_conf.and_then(|path| patch::unified(&self.changes, &self.added, self.before, path));
        let lines =
            || format!("# slurm.conf\n{nodes}{changed}{}{gres}", if gres.is_empty() { "" } else { "\n# gres.conf\n" });
        (!changed.is_empty() || !nodes.is_empty())
            .then(|| patch.map_or_else(|| (lines(), false), |patch| (patch, true)))
    }

    /// The script that applies the commands, and the one that undoes them.
    pub fn scripts(&self) -> Option<[String; 2]> {
        let script = |lines: Vec<&str>| format!("#!/bin/sh\nset -e\n{}\n", lines.join("\n"));
        let (apply, undo) = (
            self.commands.iter().map(|[apply, _]| apply.as_str()),
            self.commands.iter().rev().map(|[_, undo]| undo.as_str()),
        );
        (!self.commands.is_empty()).then(|| [script(apply.collect()), script(undo.collect())])
    }
}
