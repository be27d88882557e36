//! Topology-aware admission: Kueue's own count of the room on each node, and its choice of domains.
//!
//! A domain is all nodes that share their labels down to some level, such as a rack. Kueue counts a workload's nodes
//! as taken for as long as it holds quota, wherever its pods are.

use std::ops::Range;

use smallvec::SmallVec;

use super::placing::{Counts, Host, Placing, PodPlacing, counted_resources};
use crate::base::{IdVec, NodeId, NodeSet};
use crate::model::{Amount, Cluster, Flavor, FlavorId, Kueue, TopologyRequest, label};

type Amounts = IdVec<NodeId, SmallVec<[Amount; 4]>>;
/// A run of a [`Tree`]'s nodes.
type Domain = Range<usize>;

const UNLIMITED: Amount = Amount::MAX / 2;

#[derive(Default)]
struct Tree {
    /// In the order of their labels, so that each domain is a run of them.
    nodes: Vec<NodeId>,
    /// The domains of each level, and last the single nodes.
    levels: Vec<Vec<Domain>>,
}

/// A tree, and how many of one kind of pod fit in it.
struct Search<'a> {
    tree: &'a Tree,
    /// For each place among its nodes, the pods that fit on those before it.
    fit_before: Vec<u64>,
    /// An unconstrained request takes the fullest domains first, and any other the emptiest.
    fills_gaps: bool,
}

pub(super) struct Topologies<'a> {
    objects: &'a Kueue,
    trees: IdVec<FlavorId, Tree>,
    capacity: Amounts,
    free: Amounts,
}

impl Tree {
    /// A node that lacks the label of some level is not in it.
    fn of(objects: &Kueue, flavor: &Flavor) -> Self {
        let Some(keys) = &flavor.levels else { return Self::default() };
        let path =
            |id: NodeId| keys.iter().map(|key| label(&objects.nodes[id].labels, key)).collect::<Option<Vec<_>>>();
        let mut nodes: Vec<_> = flavor.nodes.iter().filter_map(|id| Some((path(id)?, id))).collect();
        nodes.sort_unstable();
        let domains = |depth: usize| {
            let mut end = 0;
            let runs = nodes.chunk_by(|a, b| depth <= keys.len() && a.0[..depth] == b.0[..depth]);
            runs.map(|run| {
                end += run.len();
                end - run.len()..end
            })
            .collect()
        };
        Self { levels: (1..=keys.len() + 1).map(domains).collect(), nodes: nodes.iter().map(|&(_, id)| id).collect() }
    }
}

impl Search<'_> {
    fn room(&self, domain: &Domain) -> u64 {
        self.fit_before[domain.end] - self.fit_before[domain.start]
    }

    fn tightest<'d>(&self, domains: &'d [Domain], pods: u64) -> Option<&'d Domain> {
        domains.iter().filter(|domain| self.room(domain) >= pods).min_by_key(|domain| self.room(domain))
    }

    /// Fills one domain after another, and gives each with its pods. The last is the tightest that holds the rest.
    fn spread(&self, mut domains: Vec<Domain>, pods: u64) -> Option<Vec<(Domain, u64)>> {
        domains.retain(|domain| self.room(domain) > 0);
        let rank = |domain: &Domain| if self.fills_gaps { self.room(domain) } else { u64::MAX - self.room(domain) };
        domains.sort_by_key(|domain| (rank(domain), domain.start));
        let (mut taken, mut left) = (Vec::new(), pods);
        for (place, domain) in domains.iter().enumerate() {
            if self.room(domain) >= left {
                taken.push((self.tightest(&domains[place..], left)?.clone(), left));
                return Some(taken);
            }
            taken.push((domain.clone(), self.room(domain)));
            left -= self.room(domain);
        }
        None
    }

    /// Each node with its pods. `level` is the one that is asked for.
    fn assign(&self, request: &TopologyRequest, level: usize, pods: u64) -> Option<Vec<(NodeId, u64)>> {
        let levels = &self.tree.levels;
        let widest = if matches!(request, TopologyRequest::Preferred(_)) { 0 } else { level };
        let in_one = |level: usize| Some((level, vec![(self.tightest(&levels[level], pods)?.clone(), pods)]));
        let (level, mut taken) = match (widest..=level).rev().find_map(in_one) {
            Some(found) => found,
            None if matches!(request, TopologyRequest::Required(_)) => return None,
            None => (widest, self.spread(levels[widest].clone(), pods)?),
        };
        for lower in &levels[level + 1..] {
            let within = |(parent, _): &(Domain, u64)| {
                let [from, to] =
                    [parent.start, parent.end].map(|edge| lower.partition_point(|child| child.start < edge));
                &lower[from..to]
            };
            taken = self.spread(taken.iter().flat_map(within).cloned().collect(), pods)?;
        }
        Some(taken.into_iter().map(|(node, pods)| (self.tree.nodes[node.start], pods)).collect())
    }
}

impl<'a> Topologies<'a> {
    /// `None` if no flavor has a topology.
    pub fn new(cluster: &Cluster, objects: &'a Kueue) -> Option<Self> {
        objects.flavors.iter().find(|flavor| flavor.levels.is_some())?;
        let names = counted_resources(objects);
        let of_node =
            |id| names.iter().map(|name| objects.allocatable(cluster, id, name).unwrap_or(UNLIMITED)).collect();
        let capacity: Amounts = objects.nodes.ids().map(of_node).collect();
        Some(Self {
            objects,
            trees: objects.flavors.map(|flavor| Tree::of(objects, flavor)),
            free: capacity.clone(),
            capacity,
        })
    }

    /// `pods` is negative for those that leave.
    pub fn count_pods(&mut self, node: NodeId, counts: &Counts, pods: Amount) {
        counts.iter().for_each(|&(place, amount)| self.free[node][place] -= amount * pods);
    }

    pub fn take(&mut self, hosts: &[Host]) {
        hosts.iter().for_each(|host| self.count_pods(host.node, &host.counts, host.count.into()));
    }

    pub fn give_back(&mut self, hosts: &[Host]) {
        hosts.iter().for_each(|host| self.count_pods(host.node, &host.counts, -Amount::from(host.count)));
    }

    fn nodes_for(&self, pod: &PodPlacing, up: &NodeSet) -> Option<Vec<(NodeId, u64)>> {
        let Some((flavor, request)) = &pod.topology else { return Some(Vec::new()) };
        let (tree, keys) = (&self.trees[*flavor], self.objects.flavors[*flavor].levels.as_ref()?);
        let level =
            request.level().map_or(keys.len().checked_sub(1), |key| keys.iter().position(|known| known == key))?;
        let mut fit_before = vec![0];
        for (place, &node) in tree.nodes.iter().enumerate() {
            let by_resource = pod.counts.iter().map(|&(place, amount)| self.free[node][place].max(0) / amount.max(1));
            let fit = by_resource.fold(u32::MAX.into(), Amount::min) as u64;
            fit_before.push(fit_before[place] + if up.contains(node) && pod.may_use(node) { fit } else { 0 });
        }
        Search { tree, fit_before, fills_gaps: *request == TopologyRequest::Unconstrained }.assign(
            request,
            level,
            pod.count.into(),
        )
    }

    /// For all pods that a topology places. Nothing is taken.
    pub fn find(&mut self, placing: &Placing, up: &NodeSet) -> Option<Vec<Host>> {
        let mut hosts = Vec::new();
        let all_fit = placing.pods.iter().enumerate().all(|(place, pod)| {
            let (Some(nodes), before) = (self.nodes_for(pod, up), hosts.len()) else { return false };
            let host = |(node, count): (NodeId, u64)| Host {
                pod: place,
                node,
                count: count as u32,
                counts: pod.counts.clone(),
            };
            hosts.extend(nodes.into_iter().map(host));
            self.take(&hosts[before..]);
            true
        });
        self.give_back(&hosts);
        all_fit.then_some(hosts)
    }

    pub fn find_on_empty_nodes(&mut self, placing: &Placing, up: &NodeSet) -> Option<Vec<Host>> {
        std::mem::swap(&mut self.free, &mut self.capacity);
        let hosts = self.find(placing, up);
        std::mem::swap(&mut self.free, &mut self.capacity);
        hosts
    }
}
