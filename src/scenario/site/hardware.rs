//! Collects nodes from every source into a Cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::node_names::{NodeNames, retired_nodes};
use super::{new_nodes, node_cards};
use crate::base::{CardId, GpuTypeId, Origin, ParseError, Parsed, Result};
use crate::formats::hostlist;
use crate::model::{Cluster, GpuType, Node, natural_order};
use crate::settings::Notes;
use crate::settings::tree::Fields;
use crate::settings::values::word;

const MOST_DEVICES: usize = 1_000_000;

/// Nodes as they are collected, in any order.
#[derive(Default)]
pub struct Hardware {
    pub cluster: Cluster,
    nodes: Vec<(Node, Origin)>,
    devices: usize,
    /// Nodes that are alike come in long runs, so the cards of the last are kept.
    last_cards: Option<(node_cards::Clues, BTreeMap<String, CardId>)>,
}

impl Hardware {
    pub fn cards_of(
        &mut self,
        clues: node_cards::Clues,
        origin: &Origin,
        notes: &mut Notes,
    ) -> BTreeMap<String, CardId> {
        self.last_cards.take_if(|(last, _)| *last != clues);
        let find = || (clues.clone(), clues.cards(&self.cluster.cards, origin, notes));
        self.last_cards.get_or_insert_with(find).1.clone()
    }

    pub fn gpu_type(&mut self, name: &str, card: Option<CardId>, profile: Option<&str>) -> GpuTypeId {
        let known = card.zip(profile).and_then(|(card, profile)| self.cluster.cards[card].profile(profile)).cloned();
        let wanted = GpuType { name: name.into(), card, is_slice: profile.is_some(), profile: known };
        let types = &mut self.cluster.gpu_types;
        types.id_where(|known| *known == wanted).unwrap_or_else(|| types.push(wanted))
    }

    pub fn add(&mut self, node: Node, origin: &Origin) -> Result<()> {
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

    pub fn finish(mut self, top: &mut Fields, notes: &Notes) -> Result<(Cluster, NodeNames)> {
        self.nodes.sort_by(|(a, _), (b, _)| natural_order(&a.name, &b.name));
        if let Some([_, (node, origin)]) = self.nodes.windows(2).find(|pair| pair[0].0.name == pair[1].0.name) {
            return Err(origin.problem(format!("node {} is defined twice", node.name), "give each node one definition"));
        }
        if let Some(setting) = top.get("retire") {
            let retired = retired_nodes(top.table)?;
            let names = || self.nodes.iter().map(|(node, _)| node.name.as_str());
            let known: BTreeSet<_> = names().collect();
            if let Some(name) = retired.iter().find(|name| !known.contains(name.as_str())) {
                return Err(setting.blame(ParseError::unknown("node", name, names())));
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
            let in_service = Fields::of(record)?.parse("State", is_in_service)?.unwrap_or(false);
            nodes.iter().for_each(|node| self.cluster.nodes[node].in_service &= in_service);
        }
        Ok((self.cluster, names))
    }
}

pub(super) fn is_in_service(state: &str) -> Parsed<bool> {
    let usable = ["unknown", "idle", "cloud", "up"].map(|state| (state, true));
    let closed = ["down", "drain", "drained", "fail", "failing", "future"].map(|state| (state, false));
    word(state, &[usable.as_slice(), &closed].concat())
}
