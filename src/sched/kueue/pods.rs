//! The pods of a job: as its manifest gives them, or one for each node that Slurm would give its request.

use std::collections::BTreeSet;

use crate::alloc::{Demand, GpuCount, GpuDemand, GpuTypes, Grant, ShareDemand, Tenancy};
use crate::base::{GpuTypeId, Id, NodeId, NodeSet, PartitionId, UserId};
use crate::model::{
    AMD_GPU, Amount, BYTES_PER_MIB, CPU, Exclusive, GPU, GpuResource, Kueue, LabelTest, MEMORY, MILLI, Memory, MiB,
    PodSet, Reason, Request, Requests, ShareKind, Site, Toleration, TopologyRequest, add_request, amount_of,
    is_gpu_resource,
};
use crate::sched::resolve::{self, EmptyCluster};

/// Of cores or devices, and still safe to add to.
const BEYOND_ANY_NODE: Amount = 1 << 25;

#[derive(Clone)]
pub(super) struct Pod {
    pub count: u32,
    pub requests: Requests,
    /// What it takes on each sort of node. No node is in two.
    pub ways: Vec<Demand>,
}

/// Pods that get their flavors together.
#[derive(Clone, Default)]
pub(super) struct SetShape {
    pub pods: Vec<Pod>,
    pub node_terms: Vec<Vec<LabelTest>>,
    pub tolerations: Vec<Toleration>,
    pub topology: Option<TopologyRequest>,
    /// With partial admission, the fewest pods that it accepts.
    pub min_count: Option<u32>,
}

#[derive(Clone)]
pub(super) struct Shape {
    pub sets: Vec<SetShape>,
    pub partition: PartitionId,
    /// Resources that only a default gave it. A queue need not cover them.
    pub unasked: Vec<&'static str>,
    /// Whether it names a type or nodes, for which a manifest would have a node selector.
    pub is_choosy: bool,
    pub is_manifest: bool,
}

impl Shape {
    /// How many pods partial admission may leave out. Kueue lets only one pod set have a minimum.
    pub fn spare_pods(&self) -> u32 {
        self.sets
            .iter()
            .find_map(|set| Some(set.pods.first()?.count.saturating_sub(set.min_count?.max(1))))
            .unwrap_or(0)
    }

    pub fn with_fewer_pods(&self, left_out: u32) -> Self {
        let mut smaller = self.clone();
        smaller
            .sets
            .iter_mut()
            .find(|set| set.min_count.is_some())
            .into_iter()
            .for_each(|set| set.pods[0].count -= left_out);
        smaller.sets.iter_mut().for_each(|set| set.min_count = None);
        smaller
    }
}

pub(super) fn shape(
    site: &Site,
    objects: &Kueue,
    empty: &mut EmptyCluster,
    request: &Request,
) -> Result<Shape, Reason> {
    match &request.pods {
        Some(pods) => Ok(Shape {
            sets: pods.sets.iter().map(|set| of_manifest(site, objects, set)).collect(),
            partition: site.default_partition.unwrap_or(PartitionId::at(0)),
            unasked: Vec::new(),
            is_choosy: false,
            is_manifest: true,
        }),
        None => of_request(site, objects, empty, request),
    }
}

/// Whole cores and MiB. The rest is counted beside them.
fn plain_demand(nodes: NodeSet, requests: &Requests) -> Demand {
    let whole = |resource, unit| amount_of(requests, resource).unwrap_or(0) / unit;
    Demand::of_one_task(nodes, whole(CPU, MILLI).min(BEYOND_ANY_NODE) as u32, MiB(whole(MEMORY, BYTES_PER_MIB) as u64))
}

fn add_devices(demand: &mut Demand, types: &[GpuTypeId], count: u32, shared: Option<ShareKind>) {
    let types = GpuTypes(types.into());
    match (shared, &demand.gpus) {
        // The device plugin hands out replicas from the least used cards.
        (Some(kind), _) => {
            demand.shares =
                Some(ShareDemand { kind, types, per_node: count, may_span_devices: true, least_loaded: true })
        }
        (_, None) => demand.gpus = Some(GpuDemand { types, count: GpuCount::PerNode(count) }),
        _ => demand.other_gpus.push((types, count)),
    }
}

fn of_manifest(site: &Site, objects: &Kueue, pods: &PodSet) -> SetShape {
    let (cluster, mut ways) = (&site.cluster, Vec::<Demand>::new());
    for (id, node) in objects.nodes.entries() {
        if !pods.node_terms.is_empty() && !pods.node_terms.iter().any(|term| term.iter().all(|test| node.passes(test)))
        {
            continue;
        }
        let mut demand = plain_demand(cluster.no_nodes(), &pods.requests);
        for offer in &node.gpus {
            let shared = cluster.nodes[id].sharing.filter(|_| offer.replicas > 0).map(|sharing| sharing.kind);
            amount_of(&pods.requests, &offer.name)
                .inspect(|&count| add_devices(&mut demand, &offer.types, count.min(BEYOND_ANY_NODE) as u32, shared));
        }
        let devices = |demand: &Demand| (demand.gpus.clone(), demand.other_gpus.clone(), demand.shares.clone());
        let place = ways.iter().position(|way| devices(way) == devices(&demand)).unwrap_or(ways.len());
        ways.extend((place == ways.len()).then_some(demand));
        ways[place].allowed.insert(id);
    }
    SetShape {
        pods: vec![Pod { count: pods.count, requests: pods.requests.clone(), ways }],
        node_terms: pods.node_terms.clone(),
        tolerations: pods.tolerations.clone(),
        topology: pods.topology.clone(),
        min_count: pods.min_count,
    }
}

fn of_request(site: &Site, objects: &Kueue, empty: &mut EmptyCluster, request: &Request) -> Result<Shape, Reason> {
    let (resources, mut refusal) = (&request.resources, Reason::InvalidPartition);
    // Kubernetes has no partitions, so one that the scenario does not define selects nothing.
    let named: Vec<_> = request.partitions.iter().filter_map(|name| site.partition_named(name)).collect();
    let (mut first, mut allowed) = (None, site.cluster.no_nodes());
    for partition in named.iter().copied().chain(site.default_partition.filter(|_| named.is_empty())) {
        let defaults = site.partitions[partition].defaults;
        let has_memory =
            !resources.memory.is_empty() || defaults.memory.or(defaults.memory_per_gpu.map(Memory::PerGpu)).is_some();
        let mut demand = resolve::demand(site, partition, resources, UserId::at(0), defaults)?;
        demand.memory = if has_memory { demand.memory } else { Memory::PerCpu(MiB(0)) };
        demand.tenancy =
            if resources.exclusive == Some(Exclusive::Node) { Tenancy::WholeNode } else { Tenancy::Shared };
        (demand.holds_memory, demand.cpu_cap, demand.details.takes_all_local_cpus) = (true, None, false);
        prefer_plain_gpus(objects, &mut demand);
        refusal = Reason::BadConstraints;
        if let Some(grants) = empty.trial(&demand, &demand.allowed) {
            allowed.add_all(demand.required.as_ref().unwrap_or(&demand.allowed));
            first.get_or_insert((partition, grants));
        }
    }
    let (partition, grants) = first.ok_or(refusal)?;
    let names_a_type = resources.gres.iter().any(|gres| gres.kind.is_some());
    let mut pods = Vec::<Pod>::new();
    for grant in &grants {
        let pod = pod_like(site, objects, grant, &allowed, names_a_type);
        match pods.iter_mut().find(|known| known.requests == pod.requests) {
            Some(known) => known.count += 1,
            None => pods.push(pod),
        }
    }
    let asks_cpus = resources.cpus_per_task.or(resources.cpus_per_gpu).or(resources.min_cpus_per_node).is_some();
    let has_gpus = pods.iter().flat_map(|pod| &pod.requests).any(|(name, _)| is_gpu_resource(name));
    // Whoever wrote it as a manifest would add this.
    let tolerations = Vec::from_iter(has_gpus.then(|| Toleration { key: Some(GPU.into()), ..Toleration::default() }));
    Ok(Shape {
        sets: vec![SetShape { pods, tolerations, ..SetShape::default() }],
        partition,
        unasked: [(CPU, asks_cpus), (MEMORY, !resources.memory.is_empty())]
            .into_iter()
            .filter_map(|(resource, is_asked)| (!is_asked).then_some(resource))
            .collect(),
        is_choosy: names_a_type || allowed.len() as usize != site.cluster.nodes.len(),
        is_manifest: false,
    })
}

/// A request with no type is for `nvidia.com/gpu`, where any of its nodes has that, and else for a whole card.
fn prefer_plain_gpus(objects: &Kueue, demand: &mut Demand) {
    let offers = || demand.allowed.iter().flat_map(|node| &objects.nodes[node].gpus);
    let plain = |offer: &&GpuResource| [GPU, AMD_GPU].contains(&offer.name.as_str()) && offer.replicas == 0;
    let has_plain = offers().any(|offer| plain(&offer));
    let serving = offers().filter(|offer| plain(offer) || (!has_plain && offer.name.starts_with(GPU)));
    let types: BTreeSet<_> = serving.flat_map(|offer| offer.types.iter().copied()).collect();
    demand.gpus.iter_mut().filter(|gpus| gpus.types.0.is_empty()).for_each(|gpus| gpus.types.0.extend(types.clone()));
}

/// A whole card on a node that offers only replicas counts as all of its replicas.
fn pod_like(site: &Site, objects: &Kueue, grant: &Grant, allowed: &NodeSet, keeps_type: bool) -> Pod {
    let (node, offers) = (&site.cluster.nodes[grant.node], &objects.nodes[grant.node].gpus);
    let mut requests = vec![(CPU.into(), Amount::from(grant.cpus) * MILLI)];
    requests.extend((grant.memory.0 > 0).then(|| (MEMORY.into(), grant.memory.0 as Amount * BYTES_PER_MIB)));
    let mut demand = plain_demand(allowed.clone(), &requests);
    for offer in offers {
        let is_offered = |device: usize| offer.types.contains(&node.devices[device].gpu_type);
        let whole = grant.devices.iter().filter(|&device| is_offered(device)).count() as u32;
        let units = grant.shares.iter().filter(|&&(device, _)| is_offered(device)).map(|&(_, units)| units).sum();
        let held = grant.holding().devices.iter().filter(|&device| is_offered(device));
        let alike = allowed.iter().flat_map(|id| &objects.nodes[id].gpus);
        let alike = alike.filter(|other| (&other.name, other.replicas) == (&offer.name, offer.replicas));
        let types: BTreeSet<_> = match keeps_type {
            true => held.map(|device| node.devices[device].gpu_type).collect(),
            false => alike.flat_map(|other| other.types.iter().copied()).collect(),
        };
        let shared = node.sharing.filter(|_| units > 0).map(|sharing| sharing.kind);
        if whole + units > 0 {
            add_devices(&mut demand, &Vec::from_iter(types), if units > 0 { units } else { whole }, shared);
            add_request(&mut requests, &offer.name, Amount::from(whole * offer.replicas.max(1) + units));
        }
    }
    let wanted = demand.gpus.iter().map(|gpus| &gpus.types).chain(demand.shares.iter().map(|shares| &shares.types));
    let has_types = |id: NodeId| wanted.clone().all(|types| !types.on(&site.cluster.nodes[id]).is_empty());
    demand.allowed = NodeSet::of(site.cluster.nodes.len(), allowed.iter().filter(|&id| has_types(id)));
    Pod { count: 1, requests, ways: vec![demand] }
}
