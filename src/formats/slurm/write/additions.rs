//! New nodes for a site that has its own Slurm files. Nothing else in those files changes.

use std::collections::BTreeSet;
use std::path::Path;

use super::names::Names;
use super::nodes;
use crate::formats::patch::{self, Change};
use crate::formats::{Input, values};
use crate::model::Node;

/// Each file by its name: a patch if there is a `slurm_conf` to patch, and otherwise the lines to add.
pub fn additions(input: &Input, slurm_conf: Option<&Path>) -> Vec<(&'static str, String)> {
    let (names, site) = Names::of(&input.scenario.site);
    let is_new = |node: &&Node| node.layouts.is_some();
    let lines = |node: &Node| {
        // Without CPUs, the line would take them from an earlier NodeName=DEFAULT.
        let (line, gres) = nodes::lines(&site.cluster, node, &names);
        (line.replacen(" Sockets=", &format!(" CPUs={} Sockets=", node.cpus()), 1), gres)
    };
    let (node_lines, gres_lines): (String, String) = site.cluster.nodes.iter().filter(is_new).map(lines).unzip();
    if node_lines.is_empty() {
        return Vec::new();
    }
    let (groups, mut settings) = (input.written.section("nodes"), Vec::new());
    for partition in site.partitions.iter() {
        let written = input.written(&["partition", &partition.name, "Nodes"]).0.unwrap_or_default();
        let old = written.split(',').filter(|item| groups.iter().all(|group| group.key != *item)).map(String::from);
        let new: Vec<_> = partition
            .nodes
            .iter()
            .map(|id| &site.cluster.nodes[id])
            .filter(is_new)
            .map(|node| names.name(&node.name))
            .collect();
        if !new.is_empty() && !written.eq_ignore_ascii_case("ALL") {
            settings.push(format!(
                "partition.{}.Nodes={}",
                partition.name,
                old.chain(new).collect::<Vec<_>>().join(",")
            ));
        }
    }
    let declared = input.written(&["GresTypes"]).0.unwrap_or_default();
    let shared = site.cluster.nodes.iter().filter(is_new).filter_map(|node| Some(node.sharing?.kind.name()));
    let missing: BTreeSet<_> =
        shared.chain(["gpu"]).filter(|kind| values::list(&declared).all(|known| known != *kind)).collect();
    if !missing.is_empty() {
        settings.push(format!("GresTypes={}", values::list(&declared).chain(missing).collect::<Vec<_>>().join(",")));
    }
    let changes: Vec<_> = settings.iter().map(|setting| Change::of(setting, input)).collect();
    let added = [("slurm.conf", node_lines), ("gres.conf", gres_lines)];
    let as_lines = || {
        let changed: String = changes.iter().map(|change| change.line() + "\n").collect();
        ("settings.txt", format!("# slurm.conf\n{}{changed}\n# gres.conf\n{}", added[0].1, added[1].1))
    };
    let patch = slurm_conf.and_then(|path| patch::unified(&changes, &added, input, path));
    let mut files = vec![patch.map_or_else(as_lines, |patch| ("slurm.conf.patch", patch))];
    files.extend(
        super::files(input)
            .into_iter()
            .filter(|(name, _)| ["slurm/mig-parted.yaml", "slurm/reservations.sh"].contains(name)),
    );
    files
}
