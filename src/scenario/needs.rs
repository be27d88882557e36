//! Under `make_do`, a replayed job is a need: so much GPU work and GPU memory, on so many GPUs. It is turned into a
//! request for whichever cards the site has, and runs at their speed.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::classes;
use super::gpu_targets::{self, Target, max_time, targets};
use crate::base::{CardId, ClassId, IdVec, JobId, NodeId, NodeListId, PartitionId, RequestId, Result, Seconds};
use crate::formats::cards::catalogue::card_named;
use crate::formats::cards::names::card_of_type;
use crate::formats::recorded_nodes;
use crate::model::{
    Cluster, Device, GresRequest, GresScope, JobClass, Memory, MiB, NodeRange, Recorded, RecordedTres, Request,
    Resources, Site, Trace,
};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::count;

/// The class of a job that has none.
const DEFAULT_CLASS: &str = "moved";
/// With no record of it, a job is taken to need this part of the memory of the card that it ran on.
pub const ASSUMED_PART_OF_MEMORY: f64 = 0.5;
/// Recorded use of a GPU is rounded to the nearest of these percentages.
const BUSY_LEVELS: [u8; 8] = [2, 5, 10, 20, 40, 60, 80, 100];

/// What sets a job's speed and where it fits.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Kind {
    class: ClassId,
    ran_on: CardId,
    gpu_memory: MiB,
    percent_busy: Option<u8>,
}

impl Kind {
    /// As its class says, but for the GPU memory and use that were recorded. `assumed_memory` stands in for a record of that.
    pub fn of(
        site: &Site,
        (class, ran_on): (ClassId, CardId),
        recorded: Option<&Recorded>,
        gpus: u32,
        assumed_memory: Option<MiB>,
    ) -> Self {
        let need = recorded
            .and_then(|recorded| recorded.gpu_memory)
            .map(|all| MiB(all.0 / u64::from(gpus)))
            .or(assumed_memory);
        let busy = recorded.and_then(|recorded| recorded.gpus_at_work).map(|at_work| (at_work * 100.0) as u32 / gpus);
        Self {
            class,
            ran_on,
            gpu_memory: need.map_or(site.classes[class].gpu_memory, |need| rounded_memory(&site.cluster, need)),
            percent_busy: busy
                .and_then(|busy| BUSY_LEVELS.into_iter().min_by_key(|&level| busy.abs_diff(level.into()))),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Size {
    gpus: u32,
    nodes: u32,
    cpus_per_gpu: Option<u32>,
    memory_per_gpu: Option<MiB>,
}

/// A request for the site's own cards.
#[derive(Clone, Copy)]
struct Fitted {
    request: RequestId,
    /// On the slowest card that it may get.
    slowdown: f64,
    /// Above 1 if the site has fewer GPUs than the job had.
    stretch: f64,
    longest: Seconds,
}

struct Past<'a> {
    site: &'a Site,
    trace: &'a Trace,
    node_lists: IdVec<NodeListId, Vec<NodeId>>,
    /// By partition, where jobs took whole nodes and the trace does not count their GPUs.
    gpus_per_node: FxHashMap<String, u32>,
    cards_of_types: FxHashMap<String, Option<CardId>>,
}

impl<'a> Past<'a> {
    fn record(&self, job: JobId) -> Option<(&'a Recorded, &'a RecordedTres)> {
        let recording = self.trace.recording.as_ref()?;
        Some((&recording.jobs[job], &recording.allocations[recording.jobs[job].held]))
    }

    fn request(&self, job: JobId) -> &'a Request {
        &self.trace.requests[self.trace.jobs[job].ask.request]
    }

    /// `None` for a job without GPUs.
    fn size(&self, job: JobId) -> Option<Size> {
        let (request, held) = (self.request(job), self.record(job).map(|(_, held)| held));
        let resources = &request.resources;
        let nodes = held
            .map(|held| held.nodes)
            .filter(|&nodes| nodes > 0)
            .or(resources.nodes.map(|nodes| nodes.min))
            .unwrap_or(1);
        let recorded: u64 =
            held.iter().flat_map(|held| &held.gres).filter(|gres| gres.name == "gpu").map(|gres| gres.count).sum();
        let default = self.site.default_partition.map(|id| &self.site.partitions[id].name);
        let of_whole_nodes = request.partitions.first().or(default).and_then(|name| self.gpus_per_node.get(name));
        let counts = [
            recorded,
            resources.gpus(),
            resources.gres.iter().any(GresRequest::is_shared).into(),
            of_whole_nodes.map_or(0, |&each| u64::from(each) * u64::from(nodes)),
        ];
        let gpus = counts.into_iter().find(|&gpus| gpus > 0)?.min(1 << 20) as u32;
        let asked_memory = resources.memory.first().and_then(|memory| match memory {
            Memory::PerGpu(each) => Some(each.times(gpus)),
            Memory::PerNode(each) => Some(each.times(nodes)),
            Memory::PerCpu(_) => None,
        });
        let memory = held.and_then(|held| held.memory).or(asked_memory).filter(|memory| memory.0 > 0);
        let asked_cpus = resources.cpus_per_task.map(|each| each.saturating_mul(resources.tasks.unwrap_or(nodes)));
        let cpus = held.and_then(|held| held.cpus).or(asked_cpus).map(|cpus| cpus / gpus).or(resources.cpus_per_gpu);
        Some(Size {
            gpus,
            nodes,
            cpus_per_gpu: cpus,
            memory_per_gpu: memory.map(|memory| MiB(memory.0 / u64::from(gpus))),
        })
    }

    /// By the nodes that it ran on, or by the GPU type that it held or asked for.
    fn card(&mut self, job: JobId) -> Option<CardId> {
        let (cluster, record) = (&self.site.cluster, self.record(job));
        let nodes = record.and_then(|(recorded, _)| recorded.nodes).map_or(&[][..], |list| &self.node_lists[list]);
        let mut on_nodes = nodes
            .iter()
            .flat_map(|&node| &cluster.nodes[node].devices)
            .map(|device| cluster.gpu_types[device.gpu_type].card);
        let first = on_nodes.next().flatten().filter(|&first| on_nodes.all(|other| other == Some(first)));
        first.or_else(|| {
            let held = record.into_iter().flat_map(|(_, held)| &held.gres).map(|gres| &gres.kind);
            let name = held.chain(self.request(job).resources.gres.iter().map(|gres| &gres.kind)).flatten().next()?;
            *self.cards_of_types.entry(name.clone()).or_insert_with(|| card_of_type(&cluster.cards, name))
        })
    }
}

/// Only whether a need fits on each of the site's devices matters, so needs that fit on the same ones count as one.
fn rounded_memory(cluster: &Cluster, need: MiB) -> MiB {
    let too_small = cluster.gpu_types.ids().filter_map(|id| cluster.gpu_memory(id)).filter(|&memory| memory < need);
    too_small.max().map_or(MiB(0), |largest| MiB(largest.0 + 1))
}

pub(super) fn class_of_kind(site: &mut Site, kind: Kind, is_default: bool) -> String {
    let (base, card) = (&site.classes[kind.class], &site.cluster.cards[kind.ran_on]);
    let busy = kind.percent_busy.map(|percent| f64::from(percent) / 100.0);
    let details = [
        Some(format!("on {}", card.title)).filter(|_| is_default || kind.ran_on != base.reference),
        (kind.gpu_memory != base.gpu_memory).then(|| format!("over {} GiB", kind.gpu_memory.0 / 1024)),
        busy.map(|busy| format!("{:.0}% busy", busy * 100.0)),
    ];
    let details: Vec<_> = details.into_iter().flatten().collect();
    if details.is_empty() {
        return base.name.clone();
    }
    let name = format!("{} {}", if is_default { "replayed" } else { &base.name }, details.join(", "));
    let class = JobClass {
        name: name.clone(),
        reference: kind.ran_on,
        gpu_memory: kind.gpu_memory,
        busy: busy.unwrap_or(base.busy),
        ..base.clone()
    };
    site.classes.push(class);
    name
}

/// The job may take any card of its partitions that serves it. It keeps its cores and memory, up to its GPUs' part of a node.
fn fit(
    site: &Site,
    old: &Request,
    also_in: &[String],
    size: Size,
    class: &JobClass,
) -> Option<(Request, [f64; 2], Seconds)> {
    let mut base = Request { reservation: None, resources: Resources::default(), ..old.clone() };
    base.partitions.retain(|name| site.partition_named(name).is_some());
    let default =
        site.default_partition.filter(|_| base.partitions.is_empty()).map(|id| site.partitions[id].name.clone());
    base.partitions.extend(default.into_iter().chain(also_in.iter().cloned()));
    let in_partition = |name: &String| targets(site, &Request { partitions: vec![name.clone()], ..Request::default() });
    let mut all: Vec<_> =
        base.partitions.iter().flat_map(in_partition).filter(|target| target.shared.is_none()).collect();
    if all.is_empty() {
        all = targets(site, &Request::default()).into_iter().filter(|target| target.shared.is_none()).collect();
    }
    let is_whole = |target: &Target| !site.cluster.gpu_types[target.gpu_type].is_slice;
    let mut able: Vec<_> =
        all.iter().copied().filter(|target| is_whole(target) && target.serves(site, Some(class), size.gpus)).collect();
    if able.is_empty() {
        // It will fail there, and be counted as work that cannot run.
        able.extend(all.iter().max_by_key(|target| site.cluster.gpu_memory(target.gpu_type)));
    }
    let gpus = size.gpus.min(able.iter().map(|target| target.total).max()?);
    able.retain(|target| target.total >= gpus);

    let partitions: BTreeSet<_> = able.iter().map(|target| target.partition).collect();
    let nodes =
        || partitions.iter().flat_map(|&id| site.partitions[id].nodes.iter()).map(|node| &site.cluster.nodes[node]);
    let serves = |device: &Device| able.iter().any(|target| target.gpu_type == device.gpu_type);
    let (usable, others): (Vec<_>, Vec<_>) =
        nodes().filter(|node| !node.devices.is_empty()).partition(|node| node.devices.iter().all(serves));
    let is_typed = able.len() == 1 || others.iter().any(|node| node.devices.iter().any(serves));
    let capacity = |target: &&Target| (f64::from(target.total) / target.slowdown(site, Some(class)) * 1000.0) as u64;
    let able = if is_typed { vec![*able.iter().max_by_key(capacity)?] } else { able.clone() };
    base.partitions = able.iter().map(|target| site.partitions[target.partition].name.clone()).collect();
    base.partitions.dedup();
    let fewest = *able.iter().min_by_key(|target| target.per_node)?;
    let mut request = gpu_targets::request(site, &base, &fewest, gpus, None);
    let resources = &mut request.resources;
    if !is_typed {
        resources.exclude = others.iter().map(|node| node.name.clone()).collect();
        resources.gres.iter_mut().for_each(|gres| gres.kind = None);
        if let Some(most) = resources.nodes.map(|nodes| nodes.max) {
            resources.gres =
                vec![GresRequest { name: "gpu".into(), kind: None, per: GresScope::Job, count: gpus.into() }];
            resources.nodes = Some(NodeRange { min: 1, max: most });
        }
    }
    let with_its_cards = || usable.iter().chain(&others).filter(|node| node.devices.iter().any(serves));
    let fair_cpus = with_its_cards().map(|node| node.cpus() / node.devices.len() as u32).min()?.max(1);
    let fair_memory = able.iter().map(|target| target.memory_each).min()?;
    resources.cpus_per_gpu = Some(size.cpus_per_gpu.unwrap_or(1).clamp(1, fair_cpus));
    resources.memory = vec![Memory::PerGpu(size.memory_per_gpu.unwrap_or(fair_memory).min(fair_memory).max(MiB(1)))];
    let slowdown = able.iter().map(|target| target.slowdown(site, Some(class))).fold(0.0, f64::max);
    let longest = able.iter().map(|target| max_time(site, Some(target.partition), &request)).min()?;
    Some((request, [slowdown, f64::from(size.gpus) / f64::from(gpus)], longest))
}

/// Partitions of a scenario's own nodes that no job names, so that new servers there receive work too.
fn unused_partitions(site: &Site, trace: &Trace) -> Vec<String> {
    let is_named = |id: PartitionId| {
        let is_it = |request: &Request| match &request.partitions[..] {
            [] => site.default_partition == Some(id),
            names => names.contains(&site.partitions[id].name),
        };
        trace.requests.iter().any(is_it)
    };
    let is_new =
        |id: PartitionId| site.partitions[id].nodes.iter().all(|node| site.cluster.nodes[node].layouts.is_some());
    site.partitions.ids().filter(|&id| is_new(id) && !is_named(id)).map(|id| site.partitions[id].name.clone()).collect()
}

/// A job keeps a request for slices or shards that the site still has.
fn has_its_part_of_a_card(site: &Site, request: &Request) -> bool {
    let is_offered = |gres: &GresRequest, device: &Device| {
        let gpu_type = &site.cluster.gpu_types[device.gpu_type];
        if gres.is_shared() {
            device.shares > 0
        } else {
            gpu_type.is_slice && gres.kind.as_ref() == Some(&gpu_type.name)
        }
    };
    request.resources.gres.iter().any(|gres| site.cluster.devices().any(|device| is_offered(gres, device)))
}

pub(super) fn apply(top: &Setting, site: &mut Site, trace: &mut Trace) -> Result<()> {
    let mut fields = Fields::of(top)?;
    let stated_card = fields.parse("run_times_on", |model| card_named(&site.cluster.cards, model))?;
    let per_node = |entry: &Setting| Ok((entry.key.clone(), entry.parse(|text| count(text, 0..=1024))?));
    let mut past = Past {
        site,
        trace,
        node_lists: trace
            .recording
            .as_ref()
            .map(|recording| recorded_nodes(recording, &site.cluster))
            .unwrap_or_default(),
        gpus_per_node: fields.section("gpus_per_node")?.iter().map(per_node).collect::<Result<_>>()?,
        cards_of_types: FxHashMap::default(),
    };
    let default_class = classes::class_named(site, DEFAULT_CLASS).map_err(|fault| fault.at(&top.origin))?;
    let (classes, stays) =
        (site.classes_of(trace), trace.requests.map(|request| has_its_part_of_a_card(site, request)));
    let states_its_card =
        site.classes.map(|class| top.get("class").and_then(|all| all.get(&class.name)?.get("run_times_on")).is_some());
    let mut needs = Vec::new();
    for (id, job) in trace.jobs.entries().filter(|(_, job)| !stays[job.ask.request] && !job.ask.is_inherited()) {
        let Some(size) = past.size(id).filter(|_| past.request(id).pods.is_none()) else { continue };
        let class = job.work.class.and_then(|name| classes[name]).unwrap_or(default_class);
        let unknown = || {
            let cause = format!(
                "the GPU model on which job {} ran is not known, so its speed on another cannot be worked out",
                trace.id_of(id)
            );
            top.get("trace")
                .unwrap_or(top)
                .origin
                .problem(cause, "name it at the top of the scenario, as in run_times_on = \"a100_40gb\"")
        };
        let of_class = states_its_card[class].then_some(site.classes[class].reference);
        let ran_on = of_class.or(stated_card).or_else(|| past.card(id)).ok_or_else(unknown)?;
        let recorded = past.record(id).map(|(recorded, _)| recorded);
        let assumed = site.cluster.cards[ran_on]
            .memory_gb
            .as_ref()
            .map(|gb| MiB((gb.value * 1024.0 * ASSUMED_PART_OF_MEMORY) as u64));
        let assumed = assumed.filter(|_| class == default_class && site.classes[class].gpu_memory.0 == 0);
        needs.push((id, Kind::of(site, (class, ran_on), recorded, size.gpus, assumed), size));
    }

    let (also_in, mut names, mut requests) =
        (unused_partitions(site, trace), FxHashMap::default(), FxHashMap::default());
    for (id, kind, size) in needs {
        let &mut (name, class) = names.entry(kind).or_insert_with(|| {
            let name = class_of_kind(site, kind, kind.class == default_class);
            let class = site.class_named(&name).unwrap_or(kind.class);
            (trace.classes.push(name), class)
        });
        let old = trace.jobs[id].ask.request;
        let fitted = *requests.entry((old, size, class)).or_insert_with(|| {
            let (request, [slowdown, stretch], longest) =
                fit(site, &trace.requests[old], &also_in, size, &site.classes[class])?;
            Some(Fitted { request: trace.requests.push(request), slowdown, stretch, longest })
        });
        let (Some(Fitted { request, slowdown, stretch, longest }), job) = (fitted, &mut trace.jobs[id]) else {
            continue;
        };
        let scaled =
            |limit: Seconds| limit.scaled(slowdown * stretch).max(Seconds::ONE).round_up_to_minutes().min(longest);
        (job.ask.request, job.ask.time_limit) = (request, job.ask.time_limit.map(scaled));
        (job.work.class, job.work.run_time) = (Some(name), job.work.run_time.scaled(stretch));
    }
    Ok(())
}
