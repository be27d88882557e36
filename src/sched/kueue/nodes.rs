//! kube-scheduler: it places pods one by one, each on the node with the best score.

use std::cell::Cell;
use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::pods::Shape;
use crate::alloc::{self, Demand, Grant, NodeState};
use crate::base::{DeviceSet, Id, IdVec, NodeId, NodeSet};
use crate::model::{
    Amount, CPU, Cause, Flavor, KubeNode, Kueue, MEMORY, PODS, Reason, Site, Together, amount_of, is_gpu_resource,
    label,
};

/// Amounts of resources that are only counted, by their place in [`counted_resources`].
type Counts = SmallVec<[(usize, Amount); 3]>;

const REMEMBERED_OPENINGS: usize = 16;
const UNLIMITED: Amount = Amount::MAX / 2;

struct PodPlacing {
    count: u32,
    counts: Counts,
    ways: Vec<Demand>,
    /// The count of [`Nodes::openings`] at which no node had room for it.
    found_none_at: Cell<Option<usize>>,
}

/// The pods of an admitted workload, with the nodes that each may take.
pub(super) struct Placing {
    /// Tells it from all others.
    pub serial: usize,
    pub knows_topology: bool,
    pods: Vec<PodPlacing>,
    /// Sets of nodes to try for all pods together, in place of the whole cluster.
    domains: Vec<NodeSet>,
}

pub(super) struct Placed {
    pub grant: Grant,
    counts: Counts,
}

pub(super) struct Nodes<'a> {
    site: &'a Site,
    objects: &'a Kueue,
    up: NodeSet,
    states: IdVec<NodeId, NodeState>,
    capacity: IdVec<NodeId, SmallVec<[Amount; 4]>>,
    free: IdVec<NodeId, SmallVec<[Amount; 4]>>,
    /// Counts the times that a node gained room. The last few of those nodes lie round a ring.
    openings: usize,
    last_opened: [NodeId; REMEMBERED_OPENINGS],
    takes_no_shortcut: bool,
}

/// CPU and memory first, since the score is made of them.
fn counted_resources(objects: &Kueue) -> Vec<&str> {
    let mut names = vec![CPU, MEMORY];
    for (name, _) in objects.nodes.iter().flat_map(|node| &node.allocatable) {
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

impl Placing {
    pub fn new(
        serial: usize,
        objects: &Kueue,
        shape: &Shape,
        flavors: &[&Flavor],
        together: Option<&Together>,
    ) -> Self {
        let tolerations = || shape.tolerations.iter().chain(flavors.iter().flat_map(|flavor| &flavor.tolerations));
        let names = counted_resources(objects);
        let pods = shape.pods.iter().map(|pod| {
            let is_open = |id: NodeId| {
                flavors.iter().all(|flavor| flavor.nodes.contains(id))
                    && objects.nodes[id].taints.iter().all(|taint| taint.is_tolerated(tolerations()))
                    && pod.requests.iter().all(|(name, _)| offers(&objects.nodes[id], name))
            };
            let mut ways = pod.ways.clone();
            ways.iter_mut().for_each(|way| way.allowed.retain(is_open));
            let amount = |name: &str| if name == PODS { Some(1) } else { amount_of(&pod.requests, name) };
            let counts = names.iter().enumerate().filter_map(|(place, name)| Some((place, amount(name)?))).collect();
            PodPlacing { count: pod.count, counts, ways, found_none_at: Cell::new(None) }
        });
        let knows_topology = flavors.iter().any(|flavor| flavor.knows_topology);
        let (together, node_count) = (together.filter(|_| knows_topology), objects.nodes.len());
        let mut by_value = BTreeMap::<_, Vec<_>>::new();
        for (id, node) in objects.nodes.entries() {
            together
                .and_then(|topology| label(&node.labels, &topology.label))
                .inspect(|&value| by_value.entry(value).or_default().push(id));
        }
        let anywhere = together.is_none_or(|topology| !topology.is_required).then(|| objects.nodes.ids().collect());
        let domains = by_value.into_values().chain(anywhere).map(|nodes| NodeSet::of(node_count, nodes)).collect();
        Self { serial, knows_topology, pods: pods.collect(), domains }
    }

    fn each_pod(&self) -> impl Iterator<Item = &PodPlacing> {
        self.pods.iter().flat_map(|pod| std::iter::repeat_n(pod, pod.count as usize))
    }

    pub fn may_use(&self, node: NodeId) -> bool {
        self.pods.iter().flat_map(|pod| &pod.ways).any(|way| way.allowed.contains(node))
    }
}

impl<'a> Nodes<'a> {
    pub fn new(site: &'a Site, objects: &'a Kueue, takes_no_shortcut: bool) -> Self {
        let names = counted_resources(objects);
        let capacity = objects
            .nodes
            .map(|node| names.iter().map(|name| amount_of(&node.allocatable, name).unwrap_or(UNLIMITED)).collect());
        let (up, states) = (site.cluster.nodes_where(|node| node.in_service), site.cluster.nodes.map(NodeState::empty));
        Self {
            site,
            objects,
            up,
            last_opened: [NodeId::at(0); REMEMBERED_OPENINGS],
            states,
            free: capacity.clone(),
            capacity,
            openings: 0,
            takes_no_shortcut,
        }
    }

    fn open(&mut self, node: NodeId) {
        self.last_opened[self.openings % REMEMBERED_OPENINGS] = node;
        self.openings += 1;
    }

    pub fn set_up(&mut self, node: NodeId, up: bool) {
        self.up.set(node, up && self.site.cluster.nodes[node].in_service);
        self.open(node);
    }

    pub fn use_layout(&mut self, node: NodeId, devices: DeviceSet) {
        self.states[node].use_layout(devices);
        self.open(node);
    }

    pub fn take(&mut self, Placed { grant, counts }: &Placed) {
        self.states[grant.node].take(grant);
        counts.iter().for_each(|&(place, amount)| self.free[grant.node][place] -= amount);
    }

    pub fn release(&mut self, Placed { grant, counts }: &Placed) {
        self.states[grant.node].release(grant);
        self.open(grant.node);
        counts.iter().for_each(|&(place, amount)| self.free[grant.node][place] += amount);
    }

    /// The parts of its CPU and of its memory that the pod would leave free, added up. `None` if a count is short.
    fn slack(&self, node: NodeId, counts: &Counts) -> Option<f64> {
        let (free, capacity) = (&self.free[node], &self.capacity[node]);
        let mut left = [free[0], free[1]];
        for &(place, amount) in counts {
            (amount <= free[place]).then_some(())?;
            left.get_mut(place).into_iter().for_each(|left| *left -= amount);
        }
        Some(left[0] as f64 / capacity[0].max(1) as f64 + left[1] as f64 / capacity[1].max(1) as f64)
    }

    fn place_pod(&self, pod: &PodPlacing, domain: &NodeSet, packs: bool) -> Option<Placed> {
        let (cluster, mut best) = (&self.site.cluster, None);
        // **Still full.** A node that had no room for the pod has none until it gains some.
        let failed_at = pod.found_none_at.get().filter(|then| self.openings - then <= REMEMBERED_OPENINGS);
        for way in &pod.ways {
            let consider = |id: NodeId| {
                let Some(slack) = self.slack(id, &pod.counts) else { return };
                let rank = (if packs { slack } else { -slack }, id);
                if best.is_none_or(|(other, _)| rank < other)
                    && self.up.contains(id)
                    && domain.contains(id)
                    && alloc::has_room(way, &cluster.nodes[id], &self.states[id])
                {
                    best = Some((rank, way));
                }
            };
            let has_a_device = |&id: &NodeId| way.gpus.is_none() || self.states[id].has_idle_device();
            match failed_at {
                Some(then) => {
                    let opened = (then..self.openings).map(|count| self.last_opened[count % REMEMBERED_OPENINGS]);
                    opened.filter(|&id| way.allowed.contains(id)).for_each(consider)
                }
                None => way.allowed.iter().filter(has_a_device).for_each(consider),
            }
        }
        let ((_, node), way) = best?;
        Some(Placed { grant: alloc::place_on(cluster, way, node, &self.states[node])?, counts: pod.counts.clone() })
    }

    /// Adds to `placed` the pods that find a node, and tells whether all now have one. Those that a topology places
    /// are packed, and get nodes all together or not at all.
    pub fn place(&mut self, placing: &Placing, placed: &mut SmallVec<[Placed; 1]>) -> bool {
        let (packs, before) = (placing.knows_topology || self.objects.packs_pods, placed.len());
        placing.domains.iter().any(|domain| {
            let is_complete = placing.each_pod().skip(before).all(|pod| {
                let Some(pod) = self.place_pod(pod, domain, packs) else {
                    if placing.domains.len() == 1 && !self.takes_no_shortcut {
                        pod.found_none_at.set(Some(self.openings));
                    }
                    return false;
                };
                self.take(&pod);
                placed.push(pod);
                true
            });
            if !is_complete && placing.knows_topology {
                placed.drain(before..).for_each(|pod| self.release(&pod));
            }
            is_complete
        })
    }

    pub fn have_room_for(&mut self, placing: &Placing) -> bool {
        let mut placed = SmallVec::new();
        let has_room = self.place(placing, &mut placed);
        placed.iter().for_each(|pod| self.release(pod));
        has_room
    }

    /// Why the next pod finds no node.
    pub fn shortage(&self, placing: &Placing, placed: usize) -> Cause {
        let ways = placing.each_pod().nth(placed).map_or(&[][..], |pod| &pod.ways);
        let cause = |way: &Demand| {
            let up = way.allowed.shared_with(&self.up);
            let cause = alloc::shortage(&self.site.cluster, way, &up, &self.states);
            (way.allowed.len() > 0).then_some(if up.len() == 0 { Cause::NodesDown } else { cause })
        };
        let causes = ways.iter().filter_map(cause);
        let telling = causes.max_by_key(|cause| !matches!(cause, Cause::NodesDown | Cause::NoFreeCard));
        telling.unwrap_or(Cause::Limit(Reason::Unschedulable))
    }
}
