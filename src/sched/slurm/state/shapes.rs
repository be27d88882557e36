//! Requests as they resolve in each partition. Jobs that need the same thing share a shape, and all that is known of it.

use std::borrow::Cow;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::alloc::{Allocation, Demand, Grant, Tenancy};
use crate::base::{Id, IdVec, NodeSet, PartitionId, RequestId, TresId, UserId, define_id};
use crate::model::{Memory, Node, Quirk, Reason, Request, Resources, Site, Tres, TresCounts, VersionChange};
use crate::sched::resolve::{self, EmptyCluster};
use crate::sched::usage;

define_id!(ShapeId);

pub struct Shape {
    pub partition: PartitionId,
    pub demand: Demand,
    /// ReqTRES, which admission and priority use.
    pub asked: TresCounts,
    /// What a trial placement takes, which limits are checked against before there is a real one.
    pub expected: TresCounts,
    /// Limits see only the GRES types that were requested, or all under `--exclusive`. These are the others.
    unseen: Vec<TresId>,
    /// Why it can never start here, though Slurm accepts it.
    pub too_large: Option<Reason>,
    /// [`Quirk::DefCpuPerGpuLockout`]: it always finds the nodes busy.
    pub locked_out: bool,
}

impl Shape {
    /// Whether the shape would fit on `nodes` if they were empty.
    pub fn could_fit(&self, empty: &mut EmptyCluster, nodes: &NodeSet) -> bool {
        self.demand.allowed.is_within(nodes)
            || (nodes.has_at_least(self.demand.nodes.min) && empty.trial(&self.demand, nodes).is_some())
    }

    pub fn as_limits_see<'c>(&self, site: &Site, counts: &'c TresCounts) -> Cow<'c, TresCounts> {
        if self.unseen.iter().all(|&tres| counts.of(tres) == 0) {
            return Cow::Borrowed(counts);
        }
        let mut seen = counts.clone();
        self.unseen.iter().for_each(|tres| seen.0[tres.index()] = 0);
        seen.set_billing(usage::billing(site, &site.partitions[self.partition], &seen) as u64);
        Cow::Owned(seen)
    }
}

/// A placement, with what it counts as.
pub struct Placed {
    pub allocation: Allocation,
    pub counts: TresCounts,
    pub billing: f64,
}

impl Placed {
    pub fn new(site: &Site, shape: &Shape, allocation: Allocation) -> Self {
        let partition = &site.partitions[shape.partition];
        let (counts, billing) = usage::count_with_licenses(site, partition, &allocation, &shape.demand.licenses);
        Self { allocation, counts, billing }
    }
}

/// A request's shape in each partition that could ever hold it, or why Slurm refuses it.
pub type Resolution = Result<Rc<[ShapeId]>, Reason>;

pub struct Shapes<'a> {
    site: &'a Site,
    shapes: IdVec<ShapeId, Shape>,
    by_demand: FxHashMap<(PartitionId, Demand, bool, bool), Option<ShapeId>>,
    by_request: FxHashMap<(RequestId, Option<UserId>), Resolution>,
    by_edited_request: FxHashMap<(Request, Option<UserId>), Resolution>,
    empty: EmptyCluster<'a>,
}

impl std::ops::Index<ShapeId> for Shapes<'_> {
    type Output = Shape;

    fn index(&self, id: ShapeId) -> &Shape {
        &self.shapes[id]
    }
}

impl<'a> Shapes<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self {
            site,
            shapes: IdVec::default(),
            by_demand: FxHashMap::default(),
            by_request: FxHashMap::default(),
            by_edited_request: FxHashMap::default(),
            empty: EmptyCluster::new(&site.cluster),
        }
    }

    /// `id` is `None` for a request that a submit rule has changed.
    pub fn resolve(&mut self, id: Option<RequestId>, request: &Request, user: UserId) -> Resolution {
        let owner = resolve::owner(self.site, &request.resources, user);
        let known = match id {
            Some(id) => self.by_request.get(&(id, owner)),
            None => self.by_edited_request.get(&(request.clone(), owner)),
        };
        known.cloned().unwrap_or_else(|| {
            let resolution = self.resolve_anew(request, user);
            match id {
                Some(id) => self.by_request.insert((id, owner), resolution.clone()),
                None => self.by_edited_request.insert((request.clone(), owner), resolution.clone()),
            };
            resolution
        })
    }

    pub fn could_fit(&mut self, id: ShapeId, nodes: &NodeSet) -> bool {
        self.shapes[id].could_fit(&mut self.empty, nodes)
    }

    fn resolve_anew(&mut self, request: &Request, user: UserId) -> Resolution {
        let (site, resources) = (self.site, &request.resources);
        let mut partitions = Vec::new();
        for name in &request.partitions {
            let partition = site.partition_named(name).ok_or(Reason::InvalidPartition)?;
            partitions.extend(Some(partition).filter(|partition| !partitions.contains(partition)));
        }
        if partitions.is_empty() {
            partitions.push(site.default_partition.ok_or(Reason::InvalidPartition)?);
        }
        partitions.sort_by_key(|&partition| std::cmp::Reverse(site.partitions[partition].priority_tier));
        let mut first_default = None;
        let mut shapes = Vec::new();
        for partition in partitions {
            let partition_default = site.partitions[partition].defaults.cpus_per_gpu;
            first_default = first_default.or(partition_default);
            let mut defaults = site.partitions[partition].defaults;
            defaults.cpus_per_gpu =
                if site.policy.version.has(VersionChange::Quirks) { partition_default } else { first_default };
            let demand = resolve::demand(site, partition, resources, user, defaults)?;
            let by_default = demand.cpus_per_gpu.is_some() && resources.cpus_per_gpu.is_none();
            let locked_out = by_default
                && partition_default < first_default
                && site.policy.quirks.contains(&Quirk::DefCpuPerGpuLockout);
            let plain = resources.cpus_per_gpu.is_none() && resources.memory.is_empty();
            let key = (partition, demand, locked_out, plain);
            shapes.extend(self.by_demand.get(&key).copied().unwrap_or_else(|| {
                let shape = self
                    .new_shape(partition, key.1.clone(), resources, locked_out)
                    .map(|shape| self.shapes.push(shape));
                *self.by_demand.entry(key).or_insert(shape)
            }));
        }
        if shapes.is_empty() { Err(Reason::BadConstraints) } else { Ok(shapes.into()) }
    }

    /// `None` if the partition's nodes could not hold it even when empty.
    fn new_shape(&mut self, id: PartitionId, demand: Demand, resources: &Resources, locked_out: bool) -> Option<Shape> {
        let (site, partition) = (self.site, &self.site.partitions[id]);
        let all_cpus = |node: &Node| u64::from(node.cpus() + node.system_cpus);
        let partition_cpus: u64 = partition.nodes.iter().map(|node| all_cpus(&site.cluster.nodes[node])).sum();
        let tasks = demand.tasks.map_or(u64::from(demand.nodes.min) * u64::from(demand.least_tasks()), u64::from);
        let asked_cpus = tasks * u64::from(demand.cpus_per_task);
        let too_large = match () {
            _ if demand.nodes.min > partition.nodes.len() => Some(Reason::PartitionNodeLimit),
            _ if asked_cpus > partition_cpus => Some(Reason::PartitionConfig),
            _ => None,
        };
        // A job with a range of nodes may start on the fewest.
        let smallest = Demand { nodes_wanted: demand.nodes.min, ..demand.clone() };
        let trial =
            if too_large.is_some() { Default::default() } else { self.empty.trial(&smallest, &demand.allowed)? };
        let is_named = |name: &str, kind: &str| {
            let mut of_name = resources.gres.iter().filter(|gres| gres.name == name);
            of_name.any(|gres| gres.kind.as_ref().is_some_and(|asked| asked.eq_ignore_ascii_case(kind)))
        };
        let is_unseen =
            |&id: &TresId| matches!(&site.tres.0[id], Tres::Gres { name, kind: Some(kind) } if !is_named(name, kind));
        let unseen = site.tres.0.ids().filter(|_| demand.tenancy != Tenancy::WholeNode).filter(is_unseen).collect();
        let (asked, expected) = Default::default();

        let mut shape = Shape { partition: id, demand, asked, expected, unseen, too_large, locked_out };
        shape.expected = shape
            .as_limits_see(site, &usage::count_with_licenses(site, partition, &trial, &shape.demand.licenses).0)
            .into_owned();
        shape.asked = as_asked(site, &shape, resources, asked_cpus, &trial);
        Some(shape)
    }
}

/// ReqTRES knows nothing of whole cores or DefCpuPerGPU.
fn as_asked(site: &Site, shape: &Shape, resources: &Resources, mut cpus: u64, trial: &[Grant]) -> TresCounts {
    let version = site.policy.version;
    let mut asked = shape.expected.clone();
    if resources.cpus_per_gpu.is_some() && version.has(VersionChange::RequestCountsCpusPerGpu) {
        cpus = asked.cpus();
    }
    let memory = match shape.demand.memory {
        Memory::PerCpu(each) => each.0.saturating_mul(cpus),
        Memory::PerGpu(_) if resources.memory.is_empty() && !version.has(VersionChange::RequestCountsMemPerGpu) => {
            match site.partitions[shape.partition].defaults.memory {
                Some(Memory::PerCpu(each)) => each.0.saturating_mul(cpus),
                _ => trial.iter().map(|grant| site.cluster.nodes[grant.node].memory.0).sum(),
            }
        }
        _ => asked.memory(),
    };
    asked.set_cpus_and_memory(cpus, memory);
    asked.set_billing(usage::billing(site, &site.partitions[shape.partition], &asked) as u64);
    asked
}
