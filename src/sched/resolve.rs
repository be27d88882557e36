//! From what a job asks for to what it needs in one partition: scopes, defaults and refusals (sbatch(1), gres.html).

use crate::alloc::{
    Allocation, CoreSharing, CountedDemand, Demand, GpuCount, GpuDemand, GpuTypes, NodeState, Placer, ShareDemand,
    Strategy, Tenancy, VersionDetails,
};
use crate::base::{IdVec, NodeId, NodeSet, PartitionId, UserId};
use crate::model::{
    Binding, Cluster, Exclusive, GresRequest, GresScope, JobDefaults, Memory, MiB, NodeRange, OverSubscribe, Quirk,
    Reason, Resources, ShareKind, Site, Topology, VersionChange,
};

/// `defaults` is an argument because a job that lists several partitions may not get this one's own.
pub fn demand(
    site: &Site,
    partition_id: PartitionId,
    resources: &Resources,
    user: UserId,
    defaults: JobDefaults,
) -> Result<Demand, Reason> {
    let (cluster, policy, partition) = (&site.cluster, &site.policy, &site.partitions[partition_id]);
    refuse_conflicts(resources)?;
    let required = (!resources.nodelist.is_empty()).then(|| named_nodes(cluster, &resources.nodelist)).transpose()?;
    let Layout { nodes, tasks, tasks_per_node, mut gpus } =
        layout(cluster, resources, required.as_ref().map_or(0, NodeSet::len))?;
    let (mut allowed, alike) = with_features(cluster, resources, &partition.nodes)?;
    allowed.remove_all(&named_nodes(cluster, &resources.exclude)?);
    if let Some(avoided) = &resources.avoided {
        avoided.nodes.iter().filter_map(|name| cluster.node_named(name)).for_each(|node| allowed.set(node, false));
        for untyped in gpus.iter_mut().filter(|gpus| gpus.types.0.is_empty() && !avoided.gpu_types.is_empty()) {
            let others = cluster.gpu_types.ids().filter(|&id| !avoided.gpu_types.contains(&cluster.gpu_types[id].name));
            untyped.types = GpuTypes(others.collect());
        }
    }

    let first_gpus = gpus.pop();
    let has_gpus = first_gpus.is_some();
    let default_cpus_per_gpu = defaults.cpus_per_gpu.filter(|_| resources.cpus_per_task.is_none());
    let cpus_per_gpu = resources.cpus_per_gpu.or(default_cpus_per_gpu).filter(|&cpus| has_gpus && cpus > 0);
    let default_memory = defaults.memory_per_gpu.filter(|_| has_gpus).map(Memory::PerGpu).or(defaults.memory);
    let binding = resources.binding.or(policy.selection.enforce_binding.then_some(Binding::Enforce));
    let serial = nodes.min == 1 && tasks.unwrap_or(1) == 1 && resources.cpus_per_task.unwrap_or(1) == 1;
    let selection = partition.selection;
    let most_leaves = resources.switches.map(|switches| switches.most_leaves);
    let is_by_tree =
        matches!(&cluster.topology, Some(Topology::Tree(tree)) if !tree.is_optional || most_leaves.is_some());
    let mut demand = Demand {
        allowed,
        alike,
        nodes,
        nodes_wanted: if resources.nodes.is_some() && !resources.use_min_nodes { nodes.max } else { nodes.min },
        tasks,
        tasks_per_node,
        cpus_per_task: resources.cpus_per_task.unwrap_or(1).max(1),
        cpus_per_gpu,
        min_cpus_per_node: resources.min_cpus_per_node.unwrap_or(0),
        memory: resources.memory.first().copied().or(default_memory).unwrap_or(Memory::WHOLE_NODE),
        holds_memory: selection.tracks_memory,
        gpus: first_gpus,
        other_gpus: gpus.into_iter().map(|gpus| (gpus.types, per_node(gpus.count, tasks_per_node))).collect(),
        shares: None,
        counted: Vec::new(),
        tenancy: match (partition.exclusive, resources.exclusive) {
            _ if policy.selection.whole_nodes => Tenancy::WholeNode,
            (Some(Exclusive::Node), _) | (_, Some(Exclusive::Node)) => Tenancy::WholeNode,
            (None, None) => Tenancy::Shared,
            _ => Tenancy::OnlyUser,
        },
        user: owner(site, resources, user),
        core_sharing: core_sharing(site, partition_id, resources),
        whole_cores_per_task: selection.one_task_per_core,
        whole_sockets: selection.whole_sockets,
        most_leaves: most_leaves.filter(|_| is_by_tree),
        segment: resources.segment,
        licenses: licenses(site, resources)?,
        binding,
        cpu_cap: partition.max_cpus_per_node.map(|cap| (partition_id, cap)),
        strategy: match () {
            _ if nodes.max == 1 && policy.version.has(VersionChange::FirstFitForOneNode) => Strategy::FirstFit,
            _ if matches!(cluster.topology, Some(Topology::Blocks(_))) => Strategy::Blocks,
            _ if resources.spread => Strategy::Spread,
            _ if selection.least_loaded => Strategy::LeastLoaded,
            _ if policy.selection.pack_serial_at_end && serial => Strategy::FromTheEnd,
            _ if is_by_tree => Strategy::Tree,
            _ => Strategy::BestFit,
        },
        details: VersionDetails {
            offer_cut_to_cpus_per_gpu: policy.version.has(VersionChange::OfferCutToCpusPerGpu),
            gpus_follow_core_share: policy.version.has(VersionChange::GpusFollowCoreShare),
            gpus_fill_chosen_nodes: policy.version.has(VersionChange::GpusFillChosenNodes),
            takes_all_local_cpus: policy.quirks.contains(&Quirk::BindingOverAllocation)
                && binding == Some(Binding::Enforce)
                && has_gpus
                && tasks.or(tasks_per_node).or(cpus_per_gpu).is_none(),
        },
        required,
    };
    add_other_gres(site, resources, &mut demand)?;
    if let Some(Memory::PerCpu(most)) = defaults.max_memory {
        raise_cpus_for_memory(&mut demand, most);
    }
    Ok(demand)
}

fn core_sharing(site: &Site, id: PartitionId, resources: &Resources) -> Option<CoreSharing> {
    let partition = &site.partitions[id];
    let jobs_per_core = match partition.oversubscribe {
        _ if resources.exclusive == Some(Exclusive::Node) || site.policy.selection.whole_nodes => 1,
        OverSubscribe::Yes(jobs) if resources.oversubscribe => jobs,
        OverSubscribe::Force(jobs) => jobs,
        OverSubscribe::Yes(_) | OverSubscribe::No => 1,
    };
    let victims = site.partitions.entries().filter(|(_, other)| {
        other.preempt_flags.is_suspended
            && other.priority_tier < partition.priority_tier
            && other.nodes.meets(&partition.nodes)
    });
    let suspends: Vec<_> = victims.map(|(id, _)| id).collect();
    let takes_part =
        partition.oversubscribe != OverSubscribe::No || partition.preempt_flags.is_suspended || !suspends.is_empty();
    takes_part.then_some(CoreSharing { partition: id, jobs_per_core, suspends })
}

fn licenses(site: &Site, resources: &Resources) -> Result<Vec<(usize, u32)>, Reason> {
    let find = |(name, count): &(String, u32)| {
        let place = site.licenses.iter().position(|license| license.name == *name && license.count >= *count);
        Ok((place.ok_or(Reason::InvalidLicense)?, *count))
    };
    resources.licenses.iter().map(find).filter(|found| found.is_ok() || !resources.got_licenses).collect()
}

fn refuse_conflicts(resources: &Resources) -> Result<(), Reason> {
    let asks_gpus = resources.gres.iter().any(GresRequest::is_gpu) || resources.tasks_per_gpu.is_some();
    let same_option = |a: &GresRequest, b: &GresRequest| (&a.name, &a.kind, a.per) == (&b.name, &b.kind, b.per);
    let asks_twice =
        resources.gres.iter().enumerate().any(|(place, a)| resources.gres[..place].iter().any(|b| same_option(a, b)));
    if asks_twice
        || resources.memory.len() > 1
        || (resources.cpus_per_gpu.is_some() && resources.cpus_per_task.is_some())
    {
        return Err(Reason::InconsistentOptions);
    }
    let shared = resources.gres.iter().filter(|gres| ShareKind::named(&gres.name).is_some()).count();
    let memory_per_gpu = matches!(resources.memory.first(), Some(Memory::PerGpu(_)));
    if shared + usize::from(asks_gpus) > 1 || (memory_per_gpu && !asks_gpus) {
        return Err(Reason::InvalidGres);
    }
    Ok(())
}

fn named_nodes(cluster: &Cluster, names: &[String]) -> Result<NodeSet, Reason> {
    let nodes: Option<Vec<_>> = names.iter().map(|name| cluster.node_named(name)).collect();
    Ok(NodeSet::of(cluster.nodes.len(), nodes.ok_or(Reason::InvalidNodeName)?))
}

/// The nodes that meet `--constraint`, and the sets that they must come from if all are to be alike.
fn with_features(cluster: &Cluster, resources: &Resources, nodes: &NodeSet) -> Result<(NodeSet, Vec<NodeSet>), Reason> {
    let Some(constraint) = &resources.constraint else { return Ok((nodes.clone(), Vec::new())) };
    let exists = |feature| cluster.nodes.iter().any(|node| node.features.contains(feature));
    if !constraint.alternatives.iter().flatten().all(exists) {
        return Err(Reason::InvalidFeature);
    }
    let meeting =
        |features: &Vec<String>| cluster.nodes_where(|node| features.iter().all(|name| node.features.contains(name)));
    let sets: Vec<_> = constraint.alternatives.iter().map(|features| meeting(features).shared_with(nodes)).collect();
    let mut any = cluster.no_nodes();
    sets.iter().for_each(|set| any.add_all(set));
    Ok((any, if constraint.all_alike { sets } else { Vec::new() }))
}

fn gpu_types(cluster: &Cluster, kind: Option<&str>) -> Result<GpuTypes, Reason> {
    let Some(kind) = kind else { return Ok(GpuTypes::default()) };
    let types =
        GpuTypes(cluster.gpu_types.ids().filter(|&id| cluster.gpu_types[id].name.eq_ignore_ascii_case(kind)).collect());
    if types.0.is_empty() { Err(Reason::BadConstraints) } else { Ok(types) }
}

fn small(count: u64) -> u32 {
    // Beyond any cluster, and still safe to add to.
    count.min(1 << 28) as u32
}

fn per_node(count: GpuCount, tasks_per_node: Option<u32>) -> u32 {
    match count {
        GpuCount::PerJob(count) | GpuCount::PerNode(count) => count,
        GpuCount::PerTask(each) => small(u64::from(each) * u64::from(tasks_per_node.unwrap_or(1))),
    }
}

struct Layout {
    nodes: NodeRange,
    tasks: Option<u32>,
    tasks_per_node: Option<u32>,
    /// The most general request last.
    gpus: Vec<GpuDemand>,
}

/// Settles node and task counts. Where GPU scopes are combined, the larger must be a multiple of the smaller,
/// and their ratio fixes the count between them.
fn layout(cluster: &Cluster, resources: &Resources, required_nodes: u32) -> Result<Layout, Reason> {
    let (mut nodes, mut tasks, mut tasks_per_node) = (resources.nodes, resources.tasks, resources.tasks_per_node);
    let mut requests: Vec<_> = resources.gres.iter().filter(|gres| gres.is_gpu() && gres.count > 0).cloned().collect();
    if let (Some(each), Some(tasks), true) = (resources.tasks_per_gpu, tasks, requests.is_empty()) {
        let count = ratio(tasks, each)?.into();
        requests.push(GresRequest { name: "gpu".into(), kind: None, per: GresScope::Job, count });
    }
    let mut kinds: Vec<_> = requests.iter().map(|gres| gres.kind.as_deref()).collect();
    kinds.sort_by(|a, b| b.cmp(a));
    kinds.dedup();
    let mut gpus = Vec::new();
    for kind in kinds {
        let at = |scope| {
            let mut counts = requests.iter().filter(|gres| gres.kind.as_deref() == kind && gres.per == scope);
            counts.next_back().map(|gres| small(gres.count))
        };
        let by_socket = at(GresScope::Socket).map(|each| {
            resources
                .sockets_per_node
                .map(|sockets| small(u64::from(each) * u64::from(sockets)))
                .ok_or(Reason::InvalidGres)
        });
        let count = match (at(GresScope::Job), at(GresScope::Node).or(by_socket.transpose()?), at(GresScope::Task)) {
            (job, Some(node), task) => {
                if let Some(job) = job {
                    fix_nodes(&mut nodes, ratio(job, node)?)?;
                }
                if let Some(task) = task {
                    fix(&mut tasks_per_node, ratio(node, task)?)?;
                }
                if let Some(each) = resources.tasks_per_gpu {
                    fix(&mut tasks_per_node, node.saturating_mul(each))?;
                }
                GpuCount::PerNode(node)
            }
            (Some(job), None, Some(task)) => fix(&mut tasks, ratio(job, task)?).map(|()| GpuCount::PerTask(task))?,
            (Some(job), None, None) => {
                if let Some(each) = resources.tasks_per_gpu {
                    fix(&mut tasks, job.saturating_mul(each))?;
                }
                GpuCount::PerJob(job)
            }
            (None, None, task) => {
                let has_task_count =
                    tasks.or(tasks_per_node).is_some() || nodes.is_some_and(|nodes| nodes.min == nodes.max);
                GpuCount::PerTask(task.filter(|_| has_task_count).ok_or(Reason::InvalidGres)?)
            }
        };
        gpus.push(GpuDemand { types: gpu_types(cluster, kind)?, count });
    }

    let gpus_per_job =
        gpus.iter().find_map(|gpus| if let GpuCount::PerJob(count) = gpus.count { Some(count) } else { None });
    let for_tasks = tasks.zip(tasks_per_node).map_or(1, |(tasks, each)| tasks.div_ceil(each.max(1)));
    let mut nodes = nodes.unwrap_or(NodeRange { min: for_tasks, max: u32::MAX });
    if for_tasks.max(required_nodes) > nodes.max {
        return Err(Reason::InconsistentOptions);
    }
    // sbatch cuts the node count to the task count, with a warning.
    nodes.max = nodes.max.min(tasks.unwrap_or(u32::MAX)).max(1);
    nodes.min = nodes.min.max(for_tasks).min(nodes.max).max(required_nodes).max(1);
    nodes.max = nodes.max.min(gpus_per_job.unwrap_or(u32::MAX));
    if nodes.min > nodes.max {
        return Err(Reason::InvalidGres);
    }
    match tasks {
        Some(tasks) if nodes.max == 1 => tasks_per_node = Some(tasks),
        Some(tasks) if tasks == nodes.min && tasks == nodes.max => tasks_per_node = Some(1),
        _ => {}
    }
    // With no task count, `--gpus-per-task` gets one task on each node.
    if tasks.is_none() && gpus.iter().any(|gpus| matches!(gpus.count, GpuCount::PerTask(_))) {
        tasks_per_node = tasks_per_node.or(Some(1));
    }
    Ok(Layout { nodes, tasks, tasks_per_node, gpus })
}

fn ratio(larger: u32, smaller: u32) -> Result<u32, Reason> {
    if smaller > 0 && larger.is_multiple_of(smaller) { Ok(larger / smaller) } else { Err(Reason::InvalidGres) }
}

fn fix(count: &mut Option<u32>, implied: u32) -> Result<(), Reason> {
    if *count.get_or_insert(implied) == implied { Ok(()) } else { Err(Reason::InvalidGres) }
}

fn fix_nodes(nodes: &mut Option<NodeRange>, implied: u32) -> Result<(), Reason> {
    let agrees = nodes.is_none_or(|nodes| (nodes.min..=nodes.max).contains(&implied));
    *nodes = Some(NodeRange::exactly(implied));
    if agrees { Ok(()) } else { Err(Reason::InvalidGres) }
}

fn add_other_gres(site: &Site, resources: &Resources, demand: &mut Demand) -> Result<(), Reason> {
    let (cluster, selection) = (&site.cluster, site.policy.selection);
    for gres in resources.gres.iter().filter(|gres| !gres.is_gpu() && gres.count > 0) {
        if let Some(kind) = ShareKind::named(&gres.name) {
            demand.shares = Some(ShareDemand {
                kind,
                types: gpu_types(cluster, gres.kind.as_deref())?,
                per_node: small(gres.count),
                may_span_devices: selection.shares_may_span,
                least_loaded: selection.least_loaded_shares,
            });
        } else if cluster.nodes.iter().flat_map(|node| &node.counted).any(|known| known.name == gres.name) {
            demand.counted.push(CountedDemand {
                name: gres.name.clone(),
                kind: gres.kind.clone(),
                per_node: gres.count,
            });
        } else {
            return Err(Reason::InvalidGres);
        }
    }
    Ok(())
}

/// MaxMemPerCPU raises the CPU count where other limits would refuse the job.
fn raise_cpus_for_memory(demand: &mut Demand, most: MiB) {
    let cpus_to_hold = |memory: MiB| small(memory.0.div_ceil(most.0.max(1)));
    match demand.memory {
        Memory::PerCpu(each) if each > most => {
            let factor = cpus_to_hold(each);
            demand.cpus_per_task = small(u64::from(demand.cpus_per_task) * u64::from(factor));
            demand.memory = Memory::PerCpu(MiB(each.0.div_ceil(factor.into())));
        }
        Memory::PerNode(memory) => demand.min_cpus_per_node = demand.min_cpus_per_node.max(cpus_to_hold(memory)),
        _ => {}
    }
}

/// The cluster with nothing running, on which a request is tried at submission.
pub struct EmptyCluster<'a> {
    pub states: IdVec<NodeId, NodeState>,
    placer: Placer<'a>,
}

impl<'a> EmptyCluster<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { states: cluster.nodes.map(NodeState::empty), placer: Placer::new(cluster) }
    }

    /// The smallest placement on `nodes`, if there is one.
    pub fn trial(&mut self, demand: &Demand, nodes: &NodeSet) -> Option<Allocation> {
        let mut lenient = Demand { nodes_wanted: demand.nodes.min, most_leaves: None, ..demand.clone() };
        // Slurm tests shares against a node's total, so it accepts a request that no one device can serve.
        lenient.shares.iter_mut().for_each(|shares| shares.may_span_devices = true);
        let states = &self.states;
        self.placer.place(&lenient, nodes, |node| &states[node]).or_else(|| {
            let shares = lenient.shares.take()?;
            let cluster = self.placer.cluster();
            let total = |node: NodeId| -> u64 {
                let node = &cluster.nodes[node];
                let devices = shares.types.on(node).iter().map(|device| u64::from(node.devices[device].shares));
                if node.sharing.is_some_and(|sharing| sharing.kind == shares.kind) { devices.sum() } else { 0 }
            };
            let roomy = NodeSet::of(states.len(), nodes.iter().filter(|&node| total(node) >= shares.per_node.into()));
            self.placer.place(&lenient, &roomy, |node| &states[node])
        })
    }
}

/// The user, if the demand that these resources resolve to can depend on who asks.
pub fn owner(site: &Site, resources: &Resources, user: UserId) -> Option<UserId> {
    let by_user = |exclusive| exclusive == Some(Exclusive::User);
    (site.job_features.exclusive_by_user
        || by_user(resources.exclusive)
        || site.partitions.iter().any(|partition| by_user(partition.exclusive)))
    .then_some(user)
}
