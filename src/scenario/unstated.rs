//! Memory and cores for the jobs of a trace that does not state them: each takes its GPUs' part of a node.

use crate::base::{IdVec, PartitionId, RequestId};
use crate::formats::traces::file::{Gaps, TraceFile};
use crate::model::{Cluster, Device, Exclusive, GresRequest, Memory, MiB, Node, Request, Site, Trace};
use crate::settings::tree::Setting;

/// The least CPUs and MiB that one unit stands for, over the nodes that could run a job.
#[derive(Clone, Copy)]
struct Part {
    cpus: f64,
    memory: f64,
}

/// The part of a node that one of its devices, or one shard of it, stands for. `None` if the node has no such device.
fn part_of_node(cluster: &Cluster, node: &Node, gres: &GresRequest) -> Option<f64> {
    let cards: f64 = node.usual_devices().map(|device| device.card_share).sum();
    let is_of_type = |device: &&Device| {
        gres.kind.as_ref().is_none_or(|kind| cluster.gpu_types[device.gpu_type].name.eq_ignore_ascii_case(kind))
    };
    let units = |device: &Device| if gres.is_gpu() { 1 } else { device.shares };
    let devices = node.devices.iter().filter(is_of_type).filter(|device| units(device) > 0);
    devices.map(|device| device.card_share / f64::from(units(device)) / cards).reduce(f64::min)
}

/// For one of the GPUs or shards in `gres`, or with none for one CPU.
fn least_part(site: &Site, partitions: &[PartitionId], gres: Option<&GresRequest>) -> Option<Part> {
    let partitions = partitions.iter().map(|&id| &site.partitions[id]);
    let nodes =
        partitions.flat_map(|partition| partition.nodes.iter().map(move |node| (partition, &site.cluster.nodes[node])));
    let parts = nodes.filter_map(|(partition, node)| {
        let share = gres.map_or(Some(1.0 / f64::from(node.cpus())), |gres| part_of_node(&site.cluster, node, gres))?;
        let cores = f64::from(node.cpus().min(partition.max_cpus_per_node.unwrap_or(u32::MAX)) / node.cpus_per_core);
        let cpus = (cores * share + 1e-9).floor() * f64::from(node.cpus_per_core);
        Some(Part { cpus, memory: node.memory.0 as f64 * share + 1e-6 })
    });
    parts.reduce(|a, b| Part { cpus: a.cpus.min(b.cpus), memory: a.memory.min(b.memory) })
}

/// What the record of a request's jobs states. Such a request comes to those amounts, even if it names none.
#[derive(Clone, Copy, Default)]
struct InRecord {
    cpus: bool,
    memory: bool,
}

fn amounts_in_record(trace: &Trace) -> IdVec<RequestId, InRecord> {
    let mut stated = trace.requests.map(|_| InRecord::default());
    if let Some(recording) = &trace.recording {
        for (job, recorded) in recording.jobs.entries() {
            let (held, of_request) = (&recording.allocations[recorded.held], &mut stated[trace.jobs[job].ask.request]);
            of_request.cpus |= held.cpus.is_some();
            of_request.memory |= held.memory.is_some();
        }
    }
    stated
}

pub(super) fn fill_in(file: &mut TraceFile, site: &Site, tree: &Setting) {
    // To a job that names no memory, real Slurm gives all of a node's. Kueue gives none.
    let is_as_in_slurm = file.gaps == Gaps::NotAskedFor && tree.get("NodeName").is_some();
    if is_as_in_slurm || site.kueue.is_some() || site.policy.selection.whole_nodes {
        return;
    }
    let mut parts = rustc_hash::FxHashMap::default();
    let in_record = amounts_in_record(&file.trace);
    for (Request { partitions, resources, .. }, in_record) in file.trace.requests.iter_mut().zip(in_record.iter()) {
        let named = partitions.iter().filter_map(|name| site.partition_named(name));
        let partitions: Vec<_> = named.chain(site.default_partition.filter(|_| partitions.is_empty())).collect();
        let gres = resources.gres.iter().find(|gres| gres.is_gpu() || gres.is_shared()).cloned();
        let has_gpus = gres.as_ref().is_some_and(GresRequest::is_gpu);
        let defaults = || partitions.iter().map(|&id| site.partitions[id].defaults);
        let has_memory_default = defaults()
            .any(|of_partition| of_partition.memory.is_some() || (has_gpus && of_partition.memory_per_gpu.is_some()));
        let lacks_memory = resources.memory.is_empty() && !has_memory_default && !in_record.memory;
        let states_cpus = [
            resources.tasks,
            resources.tasks_per_node,
            resources.tasks_per_gpu,
            resources.cpus_per_task,
            resources.cpus_per_gpu,
            resources.min_cpus_per_node,
        ];
        // Among sbatch's options, a job that has its memory and names no cores has asked for one.
        let lacks_cpus = states_cpus.iter().all(Option::is_none)
            && !in_record.cpus
            && defaults().all(|of_partition| {
                of_partition.cpus_per_gpu.is_none() && !matches!(of_partition.memory, Some(Memory::PerCpu(_)))
            })
            && (lacks_memory || file.gaps == Gaps::Unknown);
        let is_whole_node = resources.exclusive == Some(Exclusive::Node)
            || partitions.iter().all(|&id| site.partitions[id].exclusive == Some(Exclusive::Node));
        if is_whole_node || !(lacks_memory || lacks_cpus) {
            continue;
        }
        let key = (partitions.clone(), gres.clone().map(|gres| (gres.name, gres.kind)));
        let Some(part) = *parts.entry(key).or_insert_with(|| least_part(site, &partitions, gres.as_ref())) else {
            continue;
        };
        let shares = gres.filter(GresRequest::is_shared).map(|gres| gres.count as f64);
        if lacks_memory && site.policy.selection.tracks_memory {
            let amount = MiB(((part.memory * shares.unwrap_or(1.0)) as u64).max(1));
            resources.memory.push(match shares {
                Some(_) => Memory::PerNode(amount),
                None if has_gpus => Memory::PerGpu(amount),
                None => Memory::PerCpu(amount),
            });
        }
        match shares {
            Some(shares) if lacks_cpus => resources.cpus_per_task = Some(((part.cpus * shares) as u32).max(1)),
            None if lacks_cpus && has_gpus => resources.cpus_per_gpu = Some(part.cpus as u32).filter(|&cpus| cpus > 0),
            _ => {}
        }
    }
}
