//! Names for nodes and sets of nodes.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::base::{NodeId, NodeSet, ParseError, Parsed, Result};
use crate::formats::hostlist;
use crate::model::Cluster;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::count;

/// Group `big` has nodes big1, big2 and so on.
pub(super) fn node_names(group: &Setting) -> Result<impl Iterator<Item = String>> {
    let nodes = Fields::of(group)?.parse("count", |text| count(text, 0..=hostlist::MOST_NAMES as u32))?.unwrap_or(1);
    Ok((1..=nodes).map(|number| format!("{}{number}", group.key)))
}

/// The nodes that a list of host names and group names stands for.
pub fn nodes_named(top: &Setting, cluster: &Cluster, text: &str) -> Parsed<NodeSet> {
    NodeNames::of(top, cluster).map_err(|problem| problem.fault)?.nodes(cluster, text)
}

pub fn retired_nodes(top: &Setting) -> Result<BTreeSet<String>> {
    Ok(top.get("retire").map(|list| list.parse(hostlist::expand)).transpose()?.into_iter().flatten().collect())
}

/// Names for sets of nodes: a scenario's node groups, and slurm.conf's NodeSet.
pub struct NodeNames(FxHashMap<String, NodeSet>);

impl NodeNames {
    pub fn of(top: &Setting, cluster: &Cluster) -> Result<Self> {
        let mut names = Self(FxHashMap::default());
        // The site's files still name them.
        names.0.extend(retired_nodes(top)?.into_iter().map(|name| (name, cluster.no_nodes())));
        for group in top.section("nodes") {
            let members = node_names(group)?.filter_map(|name| cluster.node_named(&name));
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

    /// The nodes of a set, or the node, of this name. Empty if there is neither.
    pub fn known_as(&self, cluster: &Cluster, name: &str) -> Vec<NodeId> {
        self.0.get(name).map_or_else(|| cluster.node_named(name).into_iter().collect(), |set| set.iter().collect())
    }

    pub fn nodes(&self, cluster: &Cluster, text: &str) -> Parsed<NodeSet> {
        let mut nodes = cluster.no_nodes();
        for name in hostlist::expand(text)? {
            match (self.0.get(&name), cluster.node_named(&name)) {
                (Some(set), _) => nodes.add_all(set),
                (_, Some(node)) => nodes.insert(node),
                _ if name.eq_ignore_ascii_case("ALL") => nodes = cluster.nodes_where(|_| true),
                _ => {
                    let mut sets: Vec<_> = self.0.keys().map(String::as_str).collect();
                    sets.sort_unstable();
                    return Err(ParseError::unknown(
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
