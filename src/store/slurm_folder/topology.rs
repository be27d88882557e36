//! The network of a scenario as a topology.conf.

use std::collections::{BTreeMap, BTreeSet};

use super::names::Names;
use crate::base::{IdVec, NodeId};
use crate::model::{Blocks, Cluster, Topology, Tree};

pub(super) fn text(cluster: &Cluster, names: &Names) -> Option<String> {
    let members = |place_of: &IdVec<NodeId, usize>| {
        let mut members = BTreeMap::<usize, Vec<String>>::new();
        place_of.entries().for_each(|(node, &place)| {
            members.entry(place).or_default().push(names.name(&cluster.nodes[node].name));
        });
        members
    };
    Some(match cluster.topology.as_ref()? {
        Topology::Tree(tree) => switch_lines(tree, &members(&tree.leaf_of)),
        Topology::Blocks(blocks) => block_lines(blocks, &members(&blocks.base_block_of)),
    })
}

/// Only the switches that have a node below them, since Slurm refuses any other.
fn switch_lines(tree: &Tree, leaves: &BTreeMap<usize, Vec<String>>) -> String {
    let used: BTreeSet<_> = leaves.keys().flat_map(|&leaf| tree.switches[leaf].upwards.iter().copied()).collect();
    let is_above = |upper: usize, lower: usize| upper != lower && tree.switches[lower].upwards.contains(&upper);
    let line = |&switch: &usize| {
        let is_child = |&&lower: &&usize| {
            is_above(switch, lower)
                && !tree.switches[lower].upwards.iter().any(|&between| between != lower && is_above(switch, between))
        };
        let (key, members) = match leaves.get(&switch) {
            Some(nodes) => ("Nodes", nodes.clone()),
            None => ("Switches", used.iter().filter(is_child).map(|child| format!("switch{child}")).collect()),
        };
        format!("SwitchName=switch{switch} {key}={}\n", members.join(","))
    };
    used.iter().map(line).collect()
}

fn block_lines(blocks: &Blocks, members: &BTreeMap<usize, Vec<String>>) -> String {
    let lines = members.iter().map(|(block, nodes)| format!("BlockName=block{block} Nodes={}\n", nodes.join(",")));
    let sizes: Vec<_> = blocks.spans.iter().map(|span| (span * blocks.base_size as usize).to_string()).collect();
    lines.chain([format!("BlockSizes={}\n", sizes.join(","))]).collect()
}
