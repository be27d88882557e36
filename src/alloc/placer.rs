//! The search for a placement: which offers are shown to the chooser, and in what order.

use super::choose::choose;
use super::demand::{Demand, Strategy};
use super::equals;
use super::grant::grants;
use super::node_state::{Allocation, Grant, NodeState};
use super::offer::{Cores, Offer, offer, offers_are_equal};
use crate::base::{NodeId, NodeSet};
use crate::model::Cluster;

/// Keeps its buffers between calls, since a long run places jobs many millions of times.
pub struct Placer<'a> {
    cluster: &'a Cluster,
    /// The distinct node weights, rising.
    weights: Vec<u32>,
    has_affinity: bool,
    /// These count as heavier than all other nodes.
    pub last_resort: Option<NodeSet>,
    offers: Vec<Offer>,
    chosen: Vec<Offer>,
    chosen_nodes: Vec<NodeId>,
}

impl<'a> Placer<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let mut weights: Vec<_> = cluster.nodes.iter().map(|node| node.weight).collect();
        weights.sort_unstable();
        weights.dedup();
        let has_affinity = cluster.nodes.iter().any(|node| !node.layout.by_socket.is_empty());
        Self {
            cluster,
            weights,
            has_affinity,
            last_resort: None,
            offers: Vec::new(),
            chosen: Vec::new(),
            chosen_nodes: Vec::new(),
        }
    }

    pub fn cluster(&self) -> &'a Cluster {
        self.cluster
    }

    /// Places the job on some of `nodes`, which must all be allowed to it.
    pub fn place<'s>(
        &mut self,
        demand: &Demand,
        nodes: &NodeSet,
        state_of: impl Fn(NodeId) -> &'s NodeState + Copy,
    ) -> Option<Allocation> {
        self.choose(demand, nodes, state_of, None).then(|| grants(self.cluster, demand, &self.chosen, state_of))
    }

    /// Only chooses nodes, which [`Self::chosen`] then lists. With `busy`, those nodes are preferred.
    pub fn choose<'s>(
        &mut self,
        demand: &Demand,
        nodes: &NodeSet,
        state_of: impl Fn(NodeId) -> &'s NodeState + Copy,
        busy: Option<&NodeSet>,
    ) -> bool {
        let found = if demand.alike.is_empty() {
            self.choose_lightest(demand, nodes, state_of, busy)
        } else {
            demand.alike.iter().any(|alike| self.choose_lightest(demand, &nodes.shared_with(alike), state_of, busy))
        };
        self.chosen_nodes.clear();
        self.chosen_nodes.extend(self.chosen.iter().map(|offer| offer.node));
        found
    }

    /// Chooses among `nodes`, which all have room, if their states cannot matter. Otherwise [`Self::choose`] must.
    /// The job must name no node.
    #[inline(always)]
    pub fn choose_without_states(&mut self, demand: &Demand, nodes: &NodeSet) -> bool {
        if self.has_affinity {
            return false;
        }
        self.chosen_nodes.clear();
        if self.is_plain_best_fit(demand) && demand.nodes_wanted == demand.nodes.min && offers_are_equal(demand) {
            return equals::best_fit(nodes, demand.nodes.min as usize, &mut self.chosen_nodes);
        }
        let has_no_choice = demand.nodes.min == 1 && !demand.may_span() && nodes.len() == 1;
        self.chosen_nodes.extend(nodes.iter().take(has_no_choice.into()));
        has_no_choice
    }

    /// Whether any one node with room would serve the job, and all rank alike.
    pub fn takes_one_node_by_best_fit(&self, demand: &Demand) -> bool {
        let is_one_node = demand.nodes_wanted == 1 && !demand.may_span() && demand.required.is_none();
        is_one_node && !self.has_affinity && self.is_plain_best_fit(demand) && demand.core_sharing.is_none()
    }

    #[inline(always)]
    fn is_plain_best_fit(&self, demand: &Demand) -> bool {
        demand.alike.is_empty() && self.weights.len() == 1 && demand.strategy == Strategy::BestFit
    }

    pub fn chosen(&self) -> impl Iterator<Item = NodeId> + Clone {
        self.chosen_nodes.iter().copied()
    }

    /// Tries the nodes of lowest Weight alone, then adds heavier ones a weight at a time.
    fn choose_lightest<'s>(
        &mut self,
        demand: &Demand,
        nodes: &NodeSet,
        state_of: impl Fn(NodeId) -> &'s NodeState + Copy,
        busy: Option<&NodeSet>,
    ) -> bool {
        if nodes.len() < demand.nodes.min {
            return false;
        }
        if self.weights.len() > 1 || self.last_resort.is_some() {
            let mut weights: Vec<_> = nodes.iter().map(|node| self.weight_of(node)).collect();
            weights.sort_unstable();
            weights.dedup();
            weights.pop();
            for heaviest in weights {
                if self.choose_among(demand, nodes, heaviest, state_of, busy)
                    && self.chosen.len() >= demand.nodes_wanted as usize
                {
                    return true;
                }
            }
        }
        self.choose_among(demand, nodes, u64::MAX, state_of, busy)
    }

    #[inline(always)]
    fn weight_of(&self, node: NodeId) -> u64 {
        let is_last_resort = self.last_resort.as_ref().is_some_and(|nodes| nodes.contains(node));
        u64::from(is_last_resort) << 32 | u64::from(self.cluster.nodes[node].weight)
    }

    /// Tries with GPU-local cores only, then with any idle ones, then with those of other jobs, and then without the poorest nodes.
    fn choose_among<'s>(
        &mut self,
        demand: &Demand,
        nodes: &NodeSet,
        heaviest: u64,
        state_of: impl Fn(NodeId) -> &'s NodeState,
        busy: Option<&NodeSet>,
    ) -> bool {
        let cluster = self.cluster;
        let rounds = [
            (Cores::Local, self.has_affinity),
            (Cores::Idle, true),
            (Cores::Overlapping, demand.core_sharing.is_some()),
        ];
        for (cores, _) in rounds.into_iter().filter(|&(_, applies)| applies) {
            self.offers.clear();
            for node in nodes.iter() {
                let weight = self.weight_of(node);
                if weight <= heaviest
                    && let Some(mut offer) = offer(demand, node, &cluster.nodes[node], state_of(node), cores)
                {
                    offer.rank.weight = weight;
                    self.offers.push(offer);
                    // All lighter nodes have been tried, so the first offer is the one that first fit takes.
                    if demand.strategy == Strategy::FirstFit && demand.required.is_none() {
                        break;
                    }
                }
            }
            if choose(cluster, demand, &self.offers, busy, &mut self.chosen) {
                return true;
            }
        }
        // Dropping nodes helps only a job that ran into its maximum node count.
        let is_required = |offer: &Offer| demand.required.as_ref().is_some_and(|nodes| nodes.contains(offer.node));
        while self.offers.len() > demand.nodes.max as usize {
            let optional = self.offers.iter().filter(|offer| !is_required(offer));
            let Some(poorest) = optional.map(|offer| offer.wealth).min() else { break };
            let mut spare = self.offers.len() - demand.nodes.min as usize;
            self.offers.retain(|offer| {
                let dropped = offer.wealth == poorest && spare > 0 && !is_required(offer);
                spare -= usize::from(dropped);
                !dropped
            });
            if choose(cluster, demand, &self.offers, busy, &mut self.chosen) {
                return true;
            }
        }
        false
    }
}

/// What a job of one node would get on this one.
pub fn place_on(cluster: &Cluster, demand: &Demand, node: NodeId, state: &NodeState) -> Option<Grant> {
    grants(cluster, demand, &[offer(demand, node, &cluster.nodes[node], state, Cores::Overlapping)?], |_| state).pop()
}
