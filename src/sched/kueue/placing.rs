//! The pods of a workload once it has its flavors: what each needs of a node, and which nodes it may take.

use std::cell::Cell;

use smallvec::SmallVec;

use super::pods::{Pod, SetShape};
use crate::alloc::Demand;
use crate::base::{NodeId, NodeSet};
use crate::model::{
    Amount, BYTES_PER_MIB, CPU, FlavorId, KubeNode, Kueue, MEMORY, PODS, Taint, TopologyRequest, amount_of,
    is_gpu_resource,
};

/// Amounts of resources that are only counted, by their place in [`counted_resources`].
pub(super) type Counts = SmallVec<[(usize, Amount); 3]>;

/// When it scores free room, kube-scheduler takes a pod that asks for no CPU or no memory to need this much.
const LEAST_SCORED: [Amount; 2] = [100, 200 * BYTES_PER_MIB];

#[derive(Clone)]
pub(super) struct PodPlacing {
    pub count: u32,
    pub counts: Counts,
    /// CPU and memory as asked for, and as scored.
    pub asked: [Amount; 2],
    pub scored: [Amount; 2],
    pub ways: Vec<Demand>,
    /// The flavor whose topology finds its nodes.
    pub topology: Option<(FlavorId, TopologyRequest)>,
    /// How many nodes had gained room when it last found none.
    pub found_none_at: Cell<Option<usize>>,
}

pub(super) struct Placing {
    /// Tells it from all others.
    pub serial: usize,
    pub pods: Vec<PodPlacing>,
}

/// A node that a topology has given to some of a workload's pods.
#[derive(Clone)]
pub(super) struct Host {
    /// A place in [`Placing::pods`].
    pub pod: usize,
    pub node: NodeId,
    pub count: u32,
    /// Of each.
    pub counts: Counts,
}

/// CPU and memory first, since the score is made of them. Only a topology counts GPUs by name.
pub(super) fn counted_resources(objects: &Kueue) -> Vec<&str> {
    let has_topology = objects.flavors.iter().any(|flavor| flavor.levels.is_some());
    let gpus = objects.nodes.iter().flat_map(|node| &node.gpus).filter(|_| has_topology).map(|gpus| &gpus.name);
    let mut names = vec![CPU, MEMORY];
    for name in objects.nodes.iter().flat_map(|node| &node.allocatable).map(|(name, _)| name).chain(gpus) {
        names.extend((!names.contains(&name.as_str())).then_some(name.as_str()));
    }
    names
}

/// A scenario's node lists only its GPUs, and is taken to have any other resource.
fn offers(node: &KubeNode, resource: &str) -> bool {
    let must_be_listed = is_gpu_resource(resource) || (node.lists_everything && resource.contains('/'));
    !must_be_listed
        || node.gpus.iter().any(|gpu| gpu.name == resource)
        || amount_of(&node.allocatable, resource).is_some()
}

/// GKE and AKS let a pod tolerate a taint that is named after a device that it asks for (ExtendedResourceToleration).
fn is_for_its_device(taint: &Taint, pod: &Pod) -> bool {
    taint.effect == "NoSchedule" && taint.key.contains('/') && amount_of(&pod.requests, &taint.key).is_some()
}

impl PodPlacing {
    pub fn new(objects: &Kueue, set: &SetShape, pod: &Pod, flavor_ids: &[FlavorId]) -> Self {
        let flavors = || flavor_ids.iter().map(|&id| &objects.flavors[id]);
        let tolerations = || set.tolerations.iter().chain(flavors().flat_map(|flavor| &flavor.tolerations));
        let is_open = |id: NodeId| {
            flavors().all(|flavor| flavor.nodes.contains(id))
                && objects.nodes[id]
                    .taints
                    .iter()
                    .all(|taint| taint.is_tolerated(tolerations()) || is_for_its_device(taint, pod))
                && pod.requests.iter().all(|(name, _)| offers(&objects.nodes[id], name))
        };
        let mut ways = pod.ways.clone();
        ways.iter_mut().for_each(|way| way.allowed.retain(is_open));
        let amount = |name: &str| if name == PODS { Some(1) } else { amount_of(&pod.requests, name) };
        let names = counted_resources(objects);
        let with_topology = flavor_ids.iter().find(|&&id| objects.flavors[id].levels.is_some());
        Self {
            count: pod.count,
            counts: names.iter().enumerate().filter_map(|(place, name)| Some((place, amount(name)?))).collect(),
            asked: [CPU, MEMORY].map(|name| amount(name).unwrap_or(0)),
            scored: [0, 1].map(|place| amount(names[place]).unwrap_or(LEAST_SCORED[place])),
            ways,
            topology: with_topology.map(|&id| (id, set.topology.clone().unwrap_or(TopologyRequest::Unconstrained))),
            found_none_at: Cell::new(None),
        }
    }

    pub fn may_use(&self, node: NodeId) -> bool {
        self.ways.iter().any(|way| way.allowed.contains(node))
    }
}

impl Placing {
    pub fn knows_topology(&self) -> bool {
        self.pods.iter().any(|pod| pod.topology.is_some())
    }

    pub fn may_use(&self, node: NodeId) -> bool {
        self.pods.iter().any(|pod| pod.may_use(node))
    }

    /// The same pods, each bound to the node that its topology gave it.
    pub fn on_hosts(&self, serial: usize, hosts: &[Host], node_count: usize) -> Self {
        let bound = |host: &Host| {
            let pod = &self.pods[host.pod];
            let on_it = |way: &Demand| Demand { allowed: NodeSet::of(node_count, [host.node]), ..way.clone() };
            let ways = pod.ways.iter().filter(|way| way.allowed.contains(host.node)).map(on_it).collect();
            PodPlacing { count: host.count, ways, found_none_at: Cell::new(None), ..pod.clone() }
        };
        let others = self.pods.iter().filter(|pod| pod.topology.is_none()).cloned();
        Self { serial, pods: hosts.iter().map(bound).chain(others).collect() }
    }
}
