//! Chooses, for each recorded allocation, a request that comes to it on the nodes where the job ran.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::alloc::{Demand, GpuCount, Tenancy};
use crate::base::{NodeId, NodeSet, PartitionId};
use crate::formats::traces::RowRequest;
use crate::model::{
    Avoided, Cluster, Exclusive, GresRequest, GresScope, Memory, MiB, NodeRange, RecordedTres, Resources, Site, Tres,
};
use crate::sched::{Quote, Quoter};

/// How near a request comes to the record, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    /// The job's nodes cannot give it as many GPUs as it held.
    None,
    /// Its cores or memory differ.
    SameGpus,
    /// Its cores may differ on a busier cluster, where its tasks are divided otherwise and rounded up to whole cores.
    WhenIdle,
    Exact,
    /// The job did not run on these nodes, so there is nothing to check.
    Unchecked,
}

/// Where a job is recorded to have run.
#[derive(Clone, Copy)]
pub enum RanOn<'a> {
    Nodes(&'a NodeSet),
    /// The recording has no node names.
    Unknown,
    OtherHardware,
}

pub struct Rebuilder<'a> {
    site: &'a Site,
    quoter: Quoter<'a>,
    /// The nodes that the history had, as against those that a what-if adds.
    own_nodes: NodeSet,
    in_service: NodeSet,
    has_recorded_gpus: bool,
    /// For each number of GPUs, the site's own nodes that have another number.
    other_sizes: FxHashMap<usize, Arc<Avoided>>,
}

/// Whether the job gets the same number of GPUs whatever else is running, and can end up on this many nodes.
fn has_fixed_gpus(demand: &Demand, nodes: u32) -> bool {
    let has_fixed_nodes = !demand.may_span() || demand.nodes.min == demand.nodes.max;
    let goes_by_node = match demand.gpus.as_ref().map(|gpus| gpus.count) {
        _ if demand.tenancy == Tenancy::WholeNode || demand.shares.is_some() || !demand.other_gpus.is_empty() => true,
        Some(GpuCount::PerNode(_)) => true,
        Some(GpuCount::PerTask(_)) => demand.tasks.is_none(),
        Some(GpuCount::PerJob(_)) | None => false,
    };
    let can_have_nodes = if has_fixed_nodes {
        nodes == demand.nodes.min
    } else {
        (demand.nodes.min..=demand.nodes.max).contains(&nodes)
    };
    demand.nodes_wanted == demand.nodes.min && can_have_nodes && (has_fixed_nodes || !goes_by_node)
}

/// Whether the job's CPUs add up alike however they are divided over these nodes.
fn has_fixed_cpus(demand: &Demand, cluster: &Cluster, nodes: &NodeSet) -> bool {
    let is_whole_cores = |cpus: u32| nodes.iter().all(|node| cpus.is_multiple_of(cluster.nodes[node].cpus_per_core));
    let (tasks_move, gpus_move) =
        (demand.tasks.is_some_and(|tasks| tasks > nodes.len()), demand.gpus_per_job().is_some());
    let gpus_follow_tasks = matches!(demand.gpus.as_ref().map(|gpus| gpus.count), Some(GpuCount::PerTask(_)));
    let is_fixed = match demand.cpus_per_gpu {
        _ if nodes.len() == 1 || demand.tenancy == Tenancy::WholeNode => true,
        Some(_) if tasks_move && !gpus_follow_tasks => false,
        Some(each) => !(gpus_move || tasks_move) || is_whole_cores(each),
        None => {
            !tasks_move || (is_whole_cores(demand.cpus_per_task) && demand.min_cpus_per_node <= demand.cpus_per_task)
        }
    };
    is_fixed && !demand.details.takes_all_local_cpus
}

/// Without what may have changed since the job ran: features, the sockets of GPUs, and other GRES.
fn relaxed(form: Resources) -> Resources {
    let gres = form.gres.into_iter().filter(|gres| gres.is_gpu() || gres.is_shared()).collect();
    Resources { gres, constraint: None, binding: None, nodelist: Vec::new(), exclude: Vec::new(), ..form }
}

impl<'a> Rebuilder<'a> {
    pub fn new(site: &'a Site, own_nodes: NodeSet, has_recorded_gpus: bool) -> Self {
        let in_service = site.cluster.nodes_where(|node| node.in_service);
        Self {
            site,
            quoter: Quoter::new(site),
            own_nodes,
            in_service,
            has_recorded_gpus,
            other_sizes: FxHashMap::default(),
        }
    }

    fn gives_whole_nodes(&self, partition: PartitionId) -> bool {
        self.site.policy.selection.whole_nodes || self.site.partitions[partition].exclusive == Some(Exclusive::Node)
    }

    /// The options that were typed, and then the same on as many nodes as the job held.
    fn typed_forms(&self, row: &RowRequest, held: &RecordedTres) -> Vec<Resources> {
        let names_its_types = |typed: &&Resources| {
            let is_typed = |kind: &String| {
                typed
                    .gres
                    .iter()
                    .any(|gres| gres.kind.as_ref().is_some_and(|type_name| type_name.eq_ignore_ascii_case(kind)))
            };
            row.asked.iter().flat_map(|asked| &asked.gres).filter_map(|gres| gres.kind.as_ref()).all(is_typed)
        };
        let Some(typed) = row.typed.as_ref().filter(names_its_types) else { return Vec::new() };
        vec![
            typed.clone(),
            Resources { nodes: Some(NodeRange::exactly(held.nodes)), use_min_nodes: false, ..typed.clone() },
        ]
    }

    fn untyped_forms<'r>(
        &self,
        row: &'r RowRequest,
        held: &'r RecordedTres,
        partition: PartitionId,
    ) -> impl Iterator<Item = Resources> + use<'r> {
        let (forms, is_automatic) = (row.forms(held), self.gives_whole_nodes(partition));
        let exclusive = (!is_automatic).then_some(Exclusive::Node);
        let on_whole_nodes = (is_automatic || forms.got_whole_nodes()).then(|| forms.on_whole_nodes(exclusive));
        on_whole_nodes.into_iter().flatten().chain(forms.as_held())
    }

    /// Without the names of nodes that the site no longer has.
    fn on_this_site(&self, mut form: Resources) -> Resources {
        let exists = |name: &String| self.site.cluster.node_named(name).is_some();
        form.nodelist.retain(exists);
        form.exclude.retain(exists);
        form
    }

    fn fit(
        &mut self,
        form: &Resources,
        row: &RowRequest,
        held: &RecordedTres,
        partition: PartitionId,
        nodes: &NodeSet,
    ) -> Fit {
        let least_nodes = row.asked.as_ref().map_or(1, |asked| asked.nodes.min(held.nodes));
        let demand = self.quoter.demand(partition, form);
        let Some(demand) =
            demand.filter(|demand| demand.nodes.min >= least_nodes && has_fixed_gpus(demand, held.nodes))
        else {
            return Fit::None;
        };
        let Some(Quote { cpus, memory, devices, shares, .. }) =
            self.quoter.on_nodes(partition, &demand, nodes, held.nodes)
        else {
            return Fit::None;
        };
        let held_shares = held.count_of("shard", None).saturating_add(held.count_of("mps", None));
        let has_its_gpus = match &demand.shares {
            Some(_) => held_shares == 0 || u64::from(shares) == held_shares,
            None if held.gpus() == 0 && held_shares > 0 => false,
            None => !self.has_recorded_gpus || u64::from(devices) == held.gpus(),
        };
        let has_its_memory = held
            .memory
            .is_none_or(|least| least.0 == 0 || (least.0..=least.0 + held.memory_rounding.0).contains(&memory.0));
        match () {
            _ if !has_its_gpus => Fit::None,
            _ if !has_its_memory || held.cpus.is_some_and(|held| u64::from(held) != cpus) => Fit::SameGpus,
            _ if nodes.len() == held.nodes && !has_fixed_cpus(&demand, &self.site.cluster, nodes) => Fit::WhenIdle,
            _ => Fit::Exact,
        }
    }

    /// The first form that fits best on these nodes.
    fn best_on(
        &mut self,
        row: &RowRequest,
        held: &RecordedTres,
        partition: PartitionId,
        nodes: &NodeSet,
    ) -> (Fit, Option<Resources>) {
        let typed = self.typed_forms(row, held).into_iter().map(|form| (form, Fit::WhenIdle));
        let forms =
            self.untyped_forms(row, held, partition).chain(self.untyped_forms(row, held, partition).map(relaxed));
        let as_asked = row.forms(held).as_asked().map(relaxed);
        let mut best = (Fit::None, None);
        for (form, least_fit) in typed.chain(forms.chain(as_asked).map(|form| (form, Fit::SameGpus))) {
            let form = self.on_this_site(form);
            let fit = self.fit(&form, row, held, partition, nodes);
            if fit > best.0 && fit >= least_fit {
                best = (fit, Some(form));
            }
            if fit == Fit::Exact {
                break;
            }
        }
        best
    }

    /// Keeps a job off those of its site's nodes and GPU types on which it would hold other amounts than it did.
    fn keep_to_its_kind(&mut self, form: &mut Resources, held: &RecordedTres, partition: PartitionId, nodes: &NodeSet) {
        let (site, cluster) = (self.site, &self.site.cluster);
        if !self.has_recorded_gpus {
            return;
        }
        if self.gives_whole_nodes(partition) || form.exclusive == Some(Exclusive::Node) {
            let size = |node: NodeId| cluster.nodes[node].usual_devices().count();
            let names =
                |nodes: &mut dyn Iterator<Item = NodeId>| nodes.map(|node| cluster.nodes[node].name.clone()).collect();
            match Vec::from_iter(nodes.iter().map(size).collect::<BTreeSet<_>>())[..] {
                [gpus] => {
                    let others = || names(&mut self.own_nodes.iter().filter(|&node| size(node) != gpus));
                    let avoided = self
                        .other_sizes
                        .entry(gpus)
                        .or_insert_with(|| Avoided { nodes: others(), ..Avoided::default() }.into());
                    form.avoided = Some(avoided.clone()).filter(|avoided| !avoided.nodes.is_empty());
                }
                _ if nodes.len() == held.nodes => form.nodelist = names(&mut nodes.iter()),
                _ => {}
            }
            return;
        }
        // An untyped request on a node of several types: it matters which it gets where they are billed or sized apart.
        let types: BTreeSet<_> =
            nodes.iter().flat_map(|node| &cluster.nodes[node].layout.by_type).map(|&(id, _)| id).collect();
        let weights = &site.partitions[partition].billing_weights;
        let differ = types.iter().any(|&id| cluster.gpu_types[id].is_slice)
            || weights.iter().any(|&(tres, _)| matches!(site.tres.0[tres], Tres::Gres { kind: Some(_), .. }));
        let is_untyped = form.gres.iter().any(|gres| gres.is_gpu() && gres.kind.is_none());
        let names = types.iter().map(|&id| &cluster.gpu_types[id].name);
        let (had, lacked): (Vec<_>, Vec<_>) = names.partition(|name| held.count_of("gpu", Some(name)) > 0);
        let typed: u64 = had.iter().map(|name| held.count_of("gpu", Some(name))).sum();
        if !(differ && is_untyped && typed == held.gpus()) {
            return;
        }
        if had.len() > 1 && held.nodes == 1 {
            let of_type = |name: &String| GresRequest {
                name: "gpu".into(),
                kind: Some(name.clone()),
                per: GresScope::Node,
                count: held.count_of("gpu", Some(name)),
            };
            let gres =
                form.gres.iter().filter(|gres| !gres.is_gpu()).cloned().chain(had.into_iter().map(of_type)).collect();
            *form = Resources { gres, tasks_per_gpu: None, ..form.clone() };
        } else if !lacked.is_empty() {
            form.avoided = Some(Avoided { nodes: Vec::new(), gpu_types: lacked.into_iter().cloned().collect() }.into());
        }
    }

    /// The sets of nodes to try for a job whose nodes have no names: some of each size, and then the whole partition.
    fn places_in(&self, partition: PartitionId, nodes_held: u32) -> Vec<NodeSet> {
        let (cluster, all) = (&self.site.cluster, &self.site.partitions[partition].nodes);
        let mut by_size = std::collections::BTreeMap::<_, Vec<_>>::new();
        for id in all.iter() {
            let node = &cluster.nodes[id];
            by_size.entry((node.cpus(), node.memory, node.devices.len())).or_default().push(id);
        }
        let enough = by_size.into_values().filter(|nodes| nodes.len() >= nodes_held as usize).take(16);
        let places: Vec<_> = enough.map(|nodes| NodeSet::of(cluster.nodes.len(), nodes)).collect();
        let whole = Some(all.clone()).filter(|all| !places.contains(all));
        places.into_iter().chain(whole).collect()
    }

    /// For hardware that the job never ran on: the first form that it can hold.
    pub fn on_other_hardware(
        &mut self,
        row: &RowRequest,
        held: &RecordedTres,
        partition: PartitionId,
    ) -> Option<Resources> {
        let (typed, nodes) = (self.typed_forms(row, held), &self.site.partitions[partition].nodes);
        let typed = typed.into_iter().map(|form| self.on_this_site(form)).collect::<Vec<_>>();
        let typed = typed.into_iter().find(|form| self.fit(form, row, held, partition, nodes) == Fit::Exact);
        // All of a node's memory is no stand-in for more than it has, unless the job had whole nodes.
        let is_honest = |form: &Resources| {
            form.memory != [Memory::WHOLE_NODE]
                || held.memory == Some(MiB(0))
                || form.exclusive == Some(Exclusive::Node)
        };
        // A type that the job named, or a site's own, is part of what it asked for.
        let types = |form: &Resources| form.gres.iter().any(|gres| gres.kind.is_some());
        let names_types = types(&row.forms(held).likeliest());
        let forms = self.untyped_forms(row, held, partition).chain(row.forms(held).as_asked());
        let mut forms = forms.filter(|form| is_honest(form) && types(form) == names_types);
        typed.or_else(|| {
            forms.find_map(|form| {
                Some(self.on_this_site(form)).filter(|form| self.quoter.in_partition(partition, form).is_some())
            })
        })
    }

    /// `None` if no form is better than the likeliest.
    pub fn rebuild(
        &mut self,
        row: &RowRequest,
        held: &RecordedTres,
        partition: PartitionId,
        ran_on: RanOn,
    ) -> (Fit, Option<Resources>) {
        let places = match ran_on {
            RanOn::Nodes(nodes) => vec![nodes.clone()],
            RanOn::Unknown => self.places_in(partition, held.nodes),
            RanOn::OtherHardware => return (Fit::Unchecked, self.on_other_hardware(row, held, partition)),
        };
        let mut best = (Fit::None, None);
        for nodes in &places {
            if let (fit, Some(mut form)) = self.best_on(row, held, partition, nodes)
                && fit > best.0
            {
                self.keep_to_its_kind(&mut form, held, partition, nodes);
                best = (fit, Some(form));
            }
            if best.0 == Fit::Exact {
                break;
            }
        }
        best
    }

    pub fn can_place(&mut self, partition: PartitionId, form: &Resources) -> bool {
        self.quoter.in_partition(partition, form).is_some()
    }

    pub fn can_place_in_service(&mut self, partition: PartitionId, form: &Resources) -> bool {
        let demand = self.quoter.demand(partition, form);
        demand.is_some_and(|demand| self.quoter.among(partition, &demand, &self.in_service).is_some())
    }
}
