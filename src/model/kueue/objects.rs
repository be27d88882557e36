//! Kueue's objects: flavors, queues, cohorts and their quotas.

use std::ops::Range;

use smallvec::SmallVec;

use super::kubernetes::{Amount, GpuResource, KubeNode, Labels, Taint, Toleration, amount_of, is_gpu_resource, label};
use crate::base::{AssociationId, IdVec, JobId, NodeId, NodeSet, QosId, Seconds, SimTime, define_id};
use crate::model::hardware::cluster::Cluster;
use crate::model::hardware::holding::Holding;
use crate::model::ledger::reason::Reason;

define_id!(
    FlavorId,
    ResourceId,
    /// One resource of one flavor. All quota is counted by these.
    PairId,
    /// What holds quota: a cohort or a ClusterQueue.
    HolderId,
);

#[derive(Clone, Debug, Default)]
pub struct Kueue {
    pub flavors: IdVec<FlavorId, Flavor>,
    pub resources: IdVec<ResourceId, String>,
    pub pairs: IdVec<PairId, Pair>,
    /// Every parent before its children.
    pub holders: IdVec<HolderId, Holder>,
    pub local_queues: Vec<LocalQueue>,
    /// Accounts, each with its LocalQueue.
    pub routes: Labels,
    pub priority_classes: Vec<PriorityClass>,
    pub nodes: IdVec<NodeId, KubeNode>,
    /// Empty if fair sharing is off.
    pub fair_sharing: Vec<ShareTest>,
    pub pods_ready: Option<PodsReady>,
    /// How long an evicted workload's pods take to stop.
    pub stop_time: Seconds,
    /// Whether kube-scheduler takes the fullest node, where by default it takes the emptiest.
    pub packs_pods: bool,
    /// Whether any quota is for GPUs.
    pub rations_gpus: bool,
    pub excluded_prefixes: Vec<String>,
    pub transformations: Vec<Transformation>,
}

#[derive(Clone, Debug)]
pub struct Flavor {
    pub name: String,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub tolerations: Vec<Toleration>,
    /// Whether admission also finds the nodes.
    pub knows_topology: bool,
    /// False if no object defines it, or its topology.
    pub exists: bool,
    /// Those with its labels.
    pub nodes: NodeSet,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub flavor: FlavorId,
    pub resource: ResourceId,
}

#[derive(Clone, Debug)]
pub struct Holder {
    pub name: String,
    pub parent: Option<HolderId>,
    pub weight: f64,
    pub quotas: Vec<Quota>,
    /// `None` for a cohort.
    pub queue: Option<QueueRules>,
}

#[derive(Clone, Copy, Debug)]
pub struct Quota {
    pub pair: PairId,
    pub nominal: Amount,
    pub borrowing_limit: Option<Amount>,
    pub lending_limit: Option<Amount>,
}

#[derive(Clone, Debug, Default)]
pub struct QueueRules {
    pub groups: Vec<ResourceGroup>,
    pub is_strict: bool,
    /// False if it is held, or names a flavor or topology that does not exist.
    pub is_active: bool,
    pub has_namespace_selector: bool,
    pub looks_on_if_borrowing: bool,
    pub looks_on_if_preempting: bool,
    pub prefers_preemption: bool,
    pub within: Victims,
    pub reclaim: Victims,
    /// With borrowWithinCohort, the highest priority that it may evict in order to borrow.
    pub borrowing_evicts_up_to: Option<i32>,
    /// The account under which its jobs are reported.
    pub association: Option<AssociationId>,
}

#[derive(Clone, Debug)]
pub struct ResourceGroup {
    pub resources: Vec<ResourceId>,
    /// In the order of search, each with its pair for each of `resources`.
    pub flavors: Vec<(FlavorId, Vec<PairId>)>,
}

/// Whom a preemption policy allows as victims.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Victims {
    #[default]
    Never,
    LowerPriority,
    LowerOrNewerEqualPriority,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ShareTest {
    LessThanOrEqualToFinalShare,
    LessThanInitialShare,
}

#[derive(Clone, Debug)]
pub struct LocalQueue {
    pub namespace: String,
    pub name: String,
    pub route: Route,
}

/// Where a job goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    Queue(HolderId),
    /// It names no queue, so its pods go straight to kube-scheduler.
    Unmanaged,
    /// It stays pending for good.
    Stuck(Reason, Option<HolderId>),
}

#[derive(Clone, Debug)]
pub struct PriorityClass {
    pub name: String,
    pub value: i32,
    /// A pod's PriorityClass, and not a WorkloadPriorityClass.
    pub is_for_pods: bool,
    pub is_default: bool,
    pub qos: QosId,
}

/// `waitForPodsReady`.
#[derive(Clone, Copy, Debug)]
pub struct PodsReady {
    pub timeout: Seconds,
    pub blocks_admission: bool,
    pub first_back_off: Seconds,
    pub longest_back_off: Seconds,
    pub most_requeues: Option<u32>,
    pub keeps_place: bool,
}

/// A request that counts against the quota of other resources.
#[derive(Clone, Debug)]
pub struct Transformation {
    pub input: String,
    pub keeps_input: bool,
    /// For each unit of the input.
    pub outputs: Vec<(String, f64)>,
}

pub type Claims = SmallVec<[(PairId, Amount); 4]>;

/// A time in which a job held quota.
#[derive(Clone, Debug, PartialEq)]
pub struct Admission {
    pub job: JobId,
    pub queue: HolderId,
    pub during: Range<SimTime>,
    pub claims: Claims,
    /// With the job that it made room for.
    pub eviction: Option<(Eviction, Option<JobId>)>,
}

/// A variant's name is Kueue's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Eviction {
    InClusterQueue,
    InCohortReclamation,
    InCohortReclaimWhileBorrowing,
    InCohortFairSharing,
    PodsReadyTimeout,
}

impl Kueue {
    /// The key of `routes` for accounts that have no queue of their own.
    pub const OTHER_ACCOUNTS: &str = "DEFAULT";

    pub fn queues(&self) -> impl Iterator<Item = (HolderId, &Holder, &QueueRules)> {
        self.holders.entries().filter_map(|(id, holder)| Some((id, holder, holder.queue.as_ref()?)))
    }

    /// The holder itself, then its cohorts up to the root.
    pub fn lineage(&self, holder: HolderId) -> impl Iterator<Item = HolderId> {
        std::iter::successors(Some(holder), |&id| self.holders[id].parent)
    }

    pub fn root_of(&self, holder: HolderId) -> HolderId {
        self.lineage(holder).last().unwrap_or(holder)
    }

    /// All that a flavor's nodes have of a resource. `None` for one that nodes do not count.
    pub fn installed(&self, cluster: &Cluster, pair: PairId) -> Option<Amount> {
        let name = self.resource_of(pair);
        let on = |id: NodeId| {
            let (node, offers) = (&self.nodes[id], self.nodes[id].gpus.iter().filter(|resource| resource.name == name));
            let devices = |resource: &GpuResource| {
                let alike =
                    cluster.nodes[id].usual_devices().filter(|device| resource.types.contains(&device.gpu_type));
                alike.count() as Amount * Amount::from(resource.replicas.max(1))
            };
            amount_of(&node.allocatable, name).unwrap_or_else(|| offers.map(devices).sum())
        };
        let is_counted =
            is_gpu_resource(name) || self.nodes.iter().any(|node| amount_of(&node.allocatable, name).is_some());
        is_counted.then(|| self.flavor_of(pair).nodes.iter().map(on).fold(0, Amount::saturating_add))
    }

    pub fn resource_of(&self, pair: PairId) -> &str {
        &self.resources[self.pairs[pair].resource]
    }

    pub fn flavor_of(&self, pair: PairId) -> &Flavor {
        &self.flavors[self.pairs[pair].flavor]
    }

    /// Kueue bills nothing. Shares are reported in cards, or in CPUs where no queue has quota for GPUs.
    pub fn billing(&self, cluster: &Cluster, holdings: &[Holding]) -> f64 {
        let cards = |held: &Holding| {
            let devices = held.devices.iter().map(|index| cluster.nodes[held.node].devices[index].card_share);
            devices.sum::<f64>() * cluster.part_held(held)
        };
        holdings.iter().map(|held| if self.rations_gpus { cards(held) } else { held.cpus.into() }).sum()
    }

    /// An account is `NAMESPACE/NAME` of a LocalQueue, or else a LocalQueue's name, its namespace or a ClusterQueue.
    pub fn route(&self, account: Option<&str>) -> Route {
        let mapped = |account| label(&self.routes, account);
        let of_account = account.and_then(|account| self.route_by_name(mapped(account).unwrap_or(account)));
        let lone = || Some(self.local_queues.first().filter(|_| self.local_queues.len() == 1)?.route);
        of_account
            .or_else(|| self.route_by_name(mapped(Self::OTHER_ACCOUNTS)?))
            .or_else(|| Some(self.local_queues.iter().find(|local_queue| local_queue.name == "default")?.route))
            .or_else(lone)
            .unwrap_or(Route::Stuck(Reason::NoLocalQueue, None))
    }

    pub fn route_by_name(&self, name: &str) -> Option<Route> {
        let find = |wanted: &dyn Fn(&LocalQueue) -> bool| {
            Some(self.local_queues.iter().find(|local_queue| wanted(local_queue))?.route)
        };
        match name.split_once('/') {
            // A LocalQueue named `default` takes the jobs of its namespace that name none.
            Some((space, "")) => find(&|local_queue| local_queue.namespace == space && local_queue.name == "default")
                .or(Some(Route::Unmanaged)),
            Some((space, name)) => find(&|local_queue| local_queue.namespace == space && local_queue.name == name)
                .or(Some(Route::Stuck(Reason::NoLocalQueue, None))),
            None => find(&|local_queue| local_queue.name.eq_ignore_ascii_case(name))
                .or_else(|| find(&|local_queue| local_queue.namespace.eq_ignore_ascii_case(name)))
                .or_else(|| {
                    let (id, _, rules) = self.queues().find(|(_, holder, _)| holder.name.eq_ignore_ascii_case(name))?;
                    Some(rules.route(id, rules.has_namespace_selector))
                }),
        }
    }
}

impl Flavor {
    pub fn undefined(name: String, node_count: usize) -> Self {
        let (labels, taints, tolerations) = Default::default();
        Self {
            name,
            labels,
            taints,
            tolerations,
            knows_topology: false,
            exists: false,
            nodes: NodeSet::none(node_count),
        }
    }
}

impl QueueRules {
    pub fn route(&self, id: HolderId, admits_namespace: bool) -> Route {
        match (self.is_active, admits_namespace) {
            (false, _) => Route::Stuck(Reason::QueueInactive, Some(id)),
            (_, false) => Route::Stuck(Reason::NamespaceMismatch, Some(id)),
            _ => Route::Queue(id),
        }
    }
}

impl Route {
    pub fn queue(self) -> Option<HolderId> {
        match self {
            Self::Queue(queue) => Some(queue),
            Self::Unmanaged => None,
            Self::Stuck(_, queue) => queue,
        }
    }
}
