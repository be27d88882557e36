//! The GPUs that a site offers, and the request with which a user asks for some.

use crate::base::{DeviceSet, GpuTypeId, ParseError, Parsed, PartitionId, Seconds};
use crate::engine::Speed;
use crate::model::{
    Accounts, Device, GresRequest, GresScope, JobClass, Memory, MiB, Node, NodeRange, Request, ShareKind, Site,
};

/// A GPU type, or its shards, in one partition.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Target {
    pub partition: PartitionId,
    pub gpu_type: GpuTypeId,
    pub shared: Option<ShareKind>,
    /// On its best-equipped node.
    pub per_node: u32,
    pub total: u32,
    /// A fair part of that node's memory for each.
    pub memory_each: MiB,
}

impl Target {
    pub fn serves(&self, site: &Site, class: Option<&JobClass>, gpus: u32) -> bool {
        class.is_none_or(|class| class.failure_on(&site.cluster, self.gpu_type, self.shared, gpus).is_none())
    }

    /// The run time alone on it, against the stated one.
    pub fn slowdown(&self, site: &Site, class: Option<&JobClass>) -> f64 {
        class.map_or(1.0, |class| Speed::of(&site.cluster, class, self.gpu_type).pace.alone())
    }
}

pub(super) fn max_time(site: &Site, partition: Option<PartitionId>, request: &Request) -> Seconds {
    let own_qos = request.qos.as_ref().and_then(|name| site.accounts.qos_named(name)).unwrap_or(Accounts::normal_qos());
    let partition = partition.map(|partition| &site.partitions[partition]);
    let both_qos = [Some(own_qos), partition.and_then(|partition| partition.qos)];
    let walls = both_qos.into_iter().filter_map(|qos| site.accounts.qos[qos?].max_wall());
    // A job that asks for most of the time between two windows of maintenance would hardly ever start.
    let gaps = site
        .operations
        .maintenance
        .iter()
        .filter_map(|window| Some(window.every? - (window.first.end - window.first.start)));
    walls
        .chain(gaps.map(|gap| gap.scaled(0.5).round_up_to_minutes()))
        .fold(partition.map_or(Seconds::UNLIMITED, |partition| partition.max_time), Seconds::min)
}

/// Each type in the partitions that the group names, or else in the default partition or the first that has it.
pub(super) fn targets(site: &Site, base: &Request) -> Vec<Target> {
    let mut partitions: Vec<_> = base.partitions.iter().filter_map(|name| site.partition_named(name)).collect();
    if partitions.is_empty() {
        partitions.extend(site.default_partition.into_iter().chain(site.partitions.ids()));
    }
    let mut targets: Vec<Target> = Vec::new();
    for (partition, gpu_type) in
        partitions.iter().flat_map(|&partition| site.cluster.gpu_types.ids().map(move |kind| (partition, kind)))
    {
        for shared in [None, Some(ShareKind::Shard), Some(ShareKind::Mps)] {
            let units = |node: &Node, device: &Device| match shared {
                None => 1,
                Some(_) => device.shares * u32::from(node.sharing.map(|sharing| sharing.kind) == shared),
            };
            let in_set = |node: &Node, set: DeviceSet, wanted: &dyn Fn(&Device) -> bool| {
                set.iter()
                    .map(|index| &node.devices[index])
                    .filter(|device| wanted(device))
                    .map(|device| units(node, device))
                    .sum::<u32>()
            };
            // In the layout that has most of them: those of this type, and those of all types.
            let in_best_layout = |node: &Node| {
                let counts =
                    |set| (in_set(node, set, &|device| device.gpu_type == gpu_type), in_set(node, set, &|_| true));
                node.device_sets().map(counts).max().unwrap_or_default()
            };
            let on = |node: &Node| in_best_layout(node).0;
            let nodes = || site.partitions[partition].nodes.iter().map(|node| &site.cluster.nodes[node]);
            let is_new = !targets.iter().any(|known| (known.gpu_type, known.shared) == (gpu_type, shared));
            if let Some(best) = nodes().max_by_key(|node| on(node)).filter(|best| is_new && on(best) > 0) {
                let memory_each = MiB(best.memory.0 / u64::from(in_best_layout(best).1));
                let total = nodes().fold(0, |total, node| on(node).saturating_add(total)).min(1 << 24);
                targets.push(Target { partition, gpu_type, shared, per_node: on(best), total, memory_each });
            }
        }
    }
    targets
}

pub(super) fn pick(site: &Site, targets: &[Target], name: &str) -> Parsed<Vec<Target>> {
    let kind = |target: &Target| &site.cluster.gpu_types[target.gpu_type];
    let those = |wanted: &dyn Fn(&Target) -> bool| {
        Some(targets.iter().copied().filter(wanted).collect::<Vec<_>>()).filter(|found| !found.is_empty())
    };
    let slices = || those(&|target| target.shared.is_none() && kind(target).is_slice);
    let cards = || those(&|target| target.shared.is_none() && !kind(target).is_slice).or_else(slices);
    let fp64 = |target: &Target| {
        kind(target)
            .card
            .and_then(|card| site.cluster.cards[card].fp64_tflops.as_ref())
            .map_or(0.0, |figure| figure.value)
    };
    let found = match name.to_lowercase().as_str() {
        "card" => cards(),
        "slice" => slices(),
        "smallest" => those(&|target| target.shared == Some(ShareKind::Shard)).or_else(slices).or_else(cards),
        "fp64" => cards().map(|cards| {
            let best = cards.iter().map(fp64).fold(0.0, f64::max);
            cards.into_iter().filter(|target| fp64(target) >= best / 4.0).collect()
        }),
        name => those(&|target| {
            target.shared.map_or(kind(target).name.eq_ignore_ascii_case(name), |shared| shared.name() == name)
        }),
    };
    let known = targets.iter().map(|target| target.shared.map_or(kind(target).name.as_str(), |shared| shared.name()));
    found.ok_or_else(|| {
        let mut known: Vec<_> = known.collect();
        known.dedup();
        ParseError::new(
            format!("no partition offers `{name}`"),
            if known.is_empty() { "give a node `cards`".into() } else { format!("use one of: {}", known.join(", ")) },
        )
    })
}

pub(super) fn request(site: &Site, base: &Request, target: &Target, gpus: u32, shares: Option<u32>) -> Request {
    let (partition, mut request) = (&site.partitions[target.partition], base.clone());
    let nodes = if target.shared.is_some() { 1 } else { gpus.div_ceil(target.per_node) };
    let count =
        target.shared.map_or(gpus / nodes, |kind| shares.unwrap_or(if kind == ShareKind::Mps { 25 } else { 1 }));
    let kind = Some(site.cluster.gpu_types[target.gpu_type].name.clone())
        .filter(|name| !name.is_empty() && target.shared.is_none());
    let name = target.shared.map_or("gpu", ShareKind::name).into();
    if request.partitions.is_empty() {
        request.partitions.push(partition.name.clone());
    }
    request.resources.nodes = request.resources.nodes.or((nodes > 1).then(|| NodeRange::exactly(nodes)));
    let is_even = target.shared.is_some() || gpus.is_multiple_of(nodes);
    let (per, in_all) = if is_even { (GresScope::Node, count) } else { (GresScope::Job, gpus) };
    request.resources.gres.push(GresRequest { name, kind, per, count: in_all.into() });
    // With no default a job would take all of a node's memory, which people soon learn to avoid.
    let has_default =
        partition.defaults.memory.is_some() || (partition.defaults.memory_per_gpu.is_some() && target.shared.is_none());
    if request.resources.memory.is_empty() && !has_default {
        request.resources.memory.push(Memory::PerNode(target.memory_each.times(count).max(MiB(1))));
    }
    request
}
