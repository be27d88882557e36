//! kube-scheduler: it places pods one by one, each on the node with the best score.

use smallvec::SmallVec;

use super::placing::{Counts, Host, Placing, PodPlacing, counted_resources};
use super::topology::Topologies;
use crate::alloc::{self, Demand, Grant, NodeState};
use crate::base::{DeviceSet, Id, IdVec, NodeId, NodeSet};
use crate::model::{Amount, Cause, Kueue, Reason, Site, amount_of};

const REMEMBERED_OPENINGS: usize = 16;
const UNLIMITED: Amount = Amount::MAX / 2;

pub(super) struct Placed {
    /// A place in [`Placing::pods`].
    pub pod: usize,
    pub grant: Grant,
    counts: Counts,
    scored: [Amount; 2],
    /// Whether a topology has counted it already.
    has_host: bool,
}

pub(super) type PlacedPods = SmallVec<[Placed; 1]>;

/// The resources of one node that are only counted.
struct Room {
    free: SmallVec<[Amount; 4]>,
    /// Of CPU and memory.
    capacity: [Amount; 2],
    percent_per_unit: [f64; 2],
    scored: [Amount; 2],
}

pub(super) struct Nodes<'a> {
    site: &'a Site,
    objects: &'a Kueue,
    up: NodeSet,
    states: IdVec<NodeId, NodeState>,
    rooms: IdVec<NodeId, Room>,
    topologies: Option<Topologies<'a>>,
    /// Counts the times that a node gained room. The last few of those nodes lie round a ring.
    openings: usize,
    last_opened: [NodeId; REMEMBERED_OPENINGS],
    takes_no_shortcut: bool,
}

impl Room {
    /// The two scores of Kubernetes 1.34 that depend on use, each from 0 to 100: for the CPU and memory that would be
    /// left, or with `packs` used, and for how evenly the two would be used. `None` if a count is short.
    fn score(&self, pod: &PodPlacing, packs: bool) -> Option<i64> {
        pod.counts.iter().all(|&(place, amount)| amount <= self.free[place]).then_some(())?;
        // Multiplying is quicker than dividing, and the crumb keeps a whole result from being rounded down.
        let percent = |place: usize, amount: Amount| amount as f64 * self.percent_per_unit[place] + 1e-9;
        let by_use = |place: usize| {
            let used = (self.scored[place] + pod.scored[place]).min(self.capacity[place]);
            percent(place, if packs { used } else { self.capacity[place] - used }) as i64
        };
        let used = |place: usize| percent(place, self.capacity[place] - self.free[place] + pod.asked[place]);
        let balance = (100.0 - (used(0) - used(1)).abs() / 2.0 + 1e-9) as i64;
        Some((by_use(0) + by_use(1)) / 2 + if pod.asked == [0, 0] { 0 } else { balance })
    }
}

/// The place in `placing` of each pod that has no node yet.
pub(super) fn lacking(placing: &Placing, placed: &[Placed]) -> impl Iterator<Item = usize> + use<> {
    let mut counts = SmallVec::<[u32; 4]>::from_iter(placing.pods.iter().map(|pod| pod.count));
    placed.iter().for_each(|placed| counts[placed.pod] -= 1);
    counts.into_iter().enumerate().flat_map(|(place, count)| std::iter::repeat_n(place, count as usize))
}

impl<'a> Nodes<'a> {
    pub fn new(site: &'a Site, objects: &'a Kueue, takes_no_shortcut: bool) -> Self {
        let names = counted_resources(objects);
        let rooms = objects.nodes.map(|node| {
            let free: SmallVec<[Amount; 4]> =
                names.iter().map(|name| amount_of(&node.allocatable, name).unwrap_or(UNLIMITED)).collect();
            let capacity = [free[0].max(1), free[1].max(1)];
            Room { capacity, percent_per_unit: capacity.map(|all| 100.0 / all as f64), free, scored: [0, 0] }
        });
        Self {
            site,
            objects,
            up: site.cluster.nodes_where(|node| node.in_service),
            states: site.cluster.nodes.map(NodeState::empty),
            rooms,
            topologies: Topologies::new(&site.cluster, objects),
            openings: 0,
            last_opened: [NodeId::at(0); REMEMBERED_OPENINGS],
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

    /// `pods` is 1 or -1.
    fn count(&mut self, placed: &Placed, pods: Amount) {
        let room = &mut self.rooms[placed.grant.node];
        placed.counts.iter().for_each(|&(place, amount)| room.free[place] -= amount * pods);
        room.scored = [0, 1].map(|place| room.scored[place] + placed.scored[place] * pods);
        if let Some(topologies) = self.topologies.as_mut().filter(|_| !placed.has_host) {
            topologies.count_pods(placed.grant.node, &placed.counts, pods);
        }
    }

    pub fn take(&mut self, placed: &Placed) {
        self.states[placed.grant.node].take(&placed.grant);
        self.count(placed, 1);
    }

    pub fn release(&mut self, placed: &Placed) {
        self.states[placed.grant.node].release(&placed.grant);
        self.open(placed.grant.node);
        self.count(placed, -1);
    }

    pub fn take_hosts(&mut self, hosts: &[Host]) {
        self.topologies.iter_mut().for_each(|topologies| topologies.take(hosts));
    }

    pub fn give_back_hosts(&mut self, hosts: &[Host]) {
        self.topologies.iter_mut().for_each(|topologies| topologies.give_back(hosts));
    }

    /// The nodes that a topology would give, once the `leaving` ones are free. Empty for pods without a topology.
    pub fn find_hosts<'h>(
        &mut self,
        placing: &Placing,
        leaving: impl Iterator<Item = &'h [Host]> + Clone,
    ) -> Option<Vec<Host>> {
        let Some(topologies) = &mut self.topologies else { return Some(Vec::new()) };
        leaving.clone().for_each(|hosts| topologies.give_back(hosts));
        let found = topologies.find(placing, &self.up);
        leaving.for_each(|hosts| topologies.take(hosts));
        found
    }

    pub fn find_hosts_if_empty(&mut self, placing: &Placing) -> Option<Vec<Host>> {
        self.topologies
            .as_mut()
            .map_or(Some(Vec::new()), |topologies| topologies.find_on_empty_nodes(placing, &self.up))
    }

    /// Of equal nodes it takes the first, where kube-scheduler draws one.
    fn best_node<'p>(&self, pod: &'p PodPlacing, among: Option<&[NodeId]>) -> Option<(NodeId, &'p Demand)> {
        let mut best = None;
        for way in &pod.ways {
            let consider = |id: NodeId| {
                let Some(score) = self.rooms[id].score(pod, self.objects.packs_pods) else { return };
                if best.is_none_or(|(other, _)| (-score, id) < other)
                    && self.up.contains(id)
                    && alloc::has_room(way, &self.site.cluster.nodes[id], &self.states[id])
                {
                    best = Some(((-score, id), way));
                }
            };
            let has_a_device = |&id: &NodeId| way.gpus.is_none() || self.states[id].has_idle_device();
            match among {
                Some(nodes) => nodes.iter().copied().filter(|&id| way.allowed.contains(id)).for_each(consider),
                None => way.allowed.iter().filter(has_a_device).for_each(consider),
            }
        }
        best.map(|((_, node), way)| (node, way))
    }

    pub fn fits_on(&self, pod: &PodPlacing, node: NodeId) -> bool {
        self.best_node(pod, Some(&[node])).is_some()
    }

    /// Takes the best node for one pod, among the given ones or all.
    pub fn place_pod(&mut self, placing: &Placing, place: usize, among: Option<&[NodeId]>) -> Option<Placed> {
        let pod = &placing.pods[place];
        let (node, way) = self.best_node(pod, among)?;
        let grant = alloc::place_on(&self.site.cluster, way, node, &self.states[node])?;
        let placed = Placed {
            pod: place,
            grant,
            counts: pod.counts.clone(),
            scored: pod.scored,
            has_host: pod.topology.is_some(),
        };
        self.take(&placed);
        Some(placed)
    }

    /// Adds to `placed` the pods that find a node, and tells whether all now have one.
    pub fn place(&mut self, placing: &Placing, placed: &mut PlacedPods) -> bool {
        let mut failed = None;
        for place in lacking(placing, placed) {
            if failed == Some(place) {
                continue;
            }
            // **Still full.** A node that had no room for the pod has none until it gains some.
            let pod = &placing.pods[place];
            let failed_at = pod.found_none_at.get().filter(|then| self.openings - then <= REMEMBERED_OPENINGS);
            let opened =
                failed_at.map(|then| (then..self.openings).map(|count| self.last_opened[count % REMEMBERED_OPENINGS]));
            let opened = opened.map(SmallVec::<[_; REMEMBERED_OPENINGS]>::from_iter);
            match self.place_pod(placing, place, opened.as_deref()) {
                Some(pod) => placed.push(pod),
                None => {
                    pod.found_none_at.set((!self.takes_no_shortcut).then_some(self.openings));
                    failed = Some(place);
                }
            }
        }
        failed.is_none()
    }

    pub fn have_room_for(&mut self, placing: &Placing) -> bool {
        if placing.knows_topology() {
            return self.find_hosts(placing, std::iter::empty()).is_some();
        }
        let mut placed = SmallVec::new();
        let has_room = self.place(placing, &mut placed);
        placed.iter().for_each(|pod| self.release(pod));
        has_room
    }

    /// Why the next pod finds no node.
    pub fn shortage(&self, placing: &Placing, placed: &[Placed]) -> Cause {
        let ways = lacking(placing, placed).next().map_or(&[][..], |place| &placing.pods[place].ways);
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
