//! The requests that a group's people type, worked out from the hardware so that a preset needs only a head count.

use super::people::gpu_counts;
use super::sbatch::JobOptions;
use super::settings::Fields;
use super::values::{self, count};
use super::{Fault, Loaded, Parsed};
use crate::model::*;

/// A GPU type, or its shards, in one partition.
#[derive(Clone, Copy, PartialEq)]
struct Target {
    partition: PartitionId,
    gpu_type: GpuTypeId,
    shared: Option<ShareKind>,
    /// On its best-equipped node.
    per_node: u32,
    total: u32,
    /// A fair part of that node's memory for each.
    memory_each: MiB,
}

pub(super) fn sizes(fields: &mut Fields, site: &Site, class: Option<&JobClass>) -> Loaded<Vec<JobSize>> {
    let mut options = fields.parse("options", JobOptions::parse_line)?.unwrap_or_default();
    let partition = |name: &str| {
        let unknown =
            || Fault::unknown("partition", name, site.partitions.iter().map(|partition| partition.name.as_str()));
        site.partition_named(name).map(|_| name.to_owned()).ok_or_else(unknown)
    };
    options.request.partitions.extend(
        fields
            .parse("partition", |text| values::list(text).map(partition).collect::<Parsed<Vec<_>>>())?
            .into_iter()
            .flatten(),
    );
    let unknown_qos = |name: &str| Fault::unknown("QOS", name, site.accounts.qos.iter().map(|qos| qos.name.as_str()));
    let qos = fields.parse("qos", |name| site.accounts.qos_named(name).ok_or_else(|| unknown_qos(name)))?;
    options.request.qos = qos.map(|qos| site.accounts.qos[qos].name.clone()).or(options.request.qos);
    let (base, counts) = (options.request, gpu_counts(fields.get("gpus"))?);
    let shares = fields.parse("shards", |text| count(text, 1..=100_000))?;
    let all = targets(site, &base);
    let serves = |target: &Target, gpus: u32| {
        class.is_none_or(|class| class.failure_on(&site.cluster, target.gpu_type, target.shared, gpus).is_none())
    };
    // People avoid the devices on which their work fails, as long as they have another choice.
    let serving: Vec<_> = all.iter().copied().filter(|target| serves(target, 1)).collect();
    let pick = |name: &str| pick(site, &serving, name).or_else(|_| pick(site, &all, name));
    let wanted = fields.parse("device", |text| values::list(text).map(pick).collect::<Parsed<Vec<_>>>())?;
    let chosen = wanted.map_or_else(|| pick("card").unwrap_or_default(), |picks| picks.concat());

    let mut sizes = Vec::new();
    for &(gpus, weight) in &counts {
        if gpus == 0 || !base.resources.gres.is_empty() {
            let partition =
                base.partitions.first().and_then(|name| site.partition_named(name)).or(site.default_partition);
            sizes.push(JobSize { max_time: max_time(site, partition, &base), request: base.clone(), gpus, weight });
            continue;
        }
        let mut chosen = chosen.clone();
        if chosen.iter().any(|target| serves(target, gpus)) {
            chosen.retain(|target| serves(target, gpus));
        }
        // Nobody asks for more than the cluster has. A job stays on one node where a type allows that.
        let gpus = gpus.min(chosen.iter().map(|target| target.total).max().unwrap_or(0));
        let on_one_node = chosen.iter().any(|target| target.per_node >= gpus);
        let able = || chosen.iter().filter(|target| gpus <= if on_one_node { target.per_node } else { target.total });
        let devices: u32 = able().map(|target| target.total).sum();
        for target in able() {
            let request = request(site, &base, target, gpus, shares);
            let weight = weight * f64::from(target.total) / f64::from(devices);
            sizes.push(JobSize { max_time: max_time(site, Some(target.partition), &request), request, gpus, weight });
        }
    }
    if sizes.is_empty() {
        return Err(fields
            .table
            .problem("no partition has a GPU that this group could use", "add cards to a node, or set gpus = 0"));
    }
    Ok(sizes)
}

fn max_time(site: &Site, partition: Option<PartitionId>, request: &Request) -> Seconds {
    let own_qos = request.qos.as_ref().and_then(|name| site.accounts.qos_named(name)).unwrap_or(Accounts::normal_qos());
    let partition = partition.map(|partition| &site.partitions[partition]);
    let limits = [Some(own_qos), partition.and_then(|partition| partition.qos)]
        .into_iter()
        .flatten()
        .flat_map(|qos| &site.accounts.qos[qos].limits);
    let walls =
        limits.filter(|limit| limit.kind == LimitKind::MaxWall).map(|limit| Seconds::MINUTE * limit.value as i64);
    walls.fold(partition.map_or(Seconds::UNLIMITED, |partition| partition.max_time), Seconds::min)
}

/// Each type in the partitions that the group names, or else in the default partition or the first that has it.
fn targets(site: &Site, base: &Request) -> Vec<Target> {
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
            let on = |node: &Node| {
                node.devices
                    .iter()
                    .filter(|device| device.gpu_type == gpu_type)
                    .map(|device| units(node, device))
                    .sum::<u32>()
            };
            let nodes = || site.partitions[partition].nodes.iter().map(|node| &site.cluster.nodes[node]);
            let is_new = !targets.iter().any(|known| (known.gpu_type, known.shared) == (gpu_type, shared));
            if let Some(best) = nodes().max_by_key(|node| on(node)).filter(|best| is_new && on(best) > 0) {
                let memory_each =
                    MiB(best.memory.0 / best.devices.iter().map(|device| u64::from(units(best, device))).sum::<u64>());
                let total = nodes().fold(0, |total, node| on(node).saturating_add(total)).min(1 << 24);
                targets.push(Target { partition, gpu_type, shared, per_node: on(best), total, memory_each });
            }
        }
    }
    targets
}

fn pick(site: &Site, targets: &[Target], name: &str) -> Parsed<Vec<Target>> {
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
        Fault::new(
            format!("no partition offers `{name}`"),
            if known.is_empty() { "add cards to a node".into() } else { format!("use one of: {}", known.join(", ")) },
        )
    })
}

fn request(site: &Site, base: &Request, target: &Target, gpus: u32, shares: Option<u32>) -> Request {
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
    request.resources.gres.push(GresRequest { name, kind, per: GresScope::Node, count: count.into() });
    // With no default a job would take all of a node's memory, which people soon learn to avoid.
    let has_default =
        partition.defaults.memory.is_some() || (partition.defaults.memory_per_gpu.is_some() && target.shared.is_none());
    if request.resources.memory.is_empty() && !has_default {
        request.resources.memory.push(Memory::PerNode(target.memory_each.times(count).max(MiB(1))));
    }
    request
}
