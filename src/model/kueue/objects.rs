//! Kueue's objects: flavors, queues, cohorts and their quotas.

use std::ops::Range;

use smallvec::SmallVec;

use super::kubernetes::{
    Amount, GpuResource, KubeNode, LabelTest, Labels, Taint, Toleration, amount_of, is_gpu_resource, label,
};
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
    LocalQueueId,
);

pub const NAMESPACE_LABEL: &str = "kubernetes.io/metadata.name";

#[derive(Clone, Debug, Default)]
pub struct Kueue {
    pub flavors: IdVec<FlavorId, Flavor>,
    pub resources: IdVec<ResourceId, String>,
    pub pairs: IdVec<PairId, Pair>,
    /// Every parent before its children.
    pub holders: IdVec<HolderId, Holder>,
    pub local_queues: IdVec<LocalQueueId, LocalQueue>,
    /// Those that have a Namespace object, with its labels.
    pub namespaces: Vec<(String, Labels)>,
    /// `managedJobsNamespaceSelector`. Jobs of other namespaces go straight to the nodes.
    pub managed_namespaces: Vec<LabelTest>,
    pub manages_jobs_without_queue: bool,
    pub admission_fair_sharing: Option<AdmissionFairSharing>,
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
    /// The node labels of its Topology, the widest first. With any, admission also finds the nodes.
    pub levels: Option<Vec<String>>,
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
    /// Admission fair sharing: the LocalQueue that has used least goes first.
    pub orders_by_usage: bool,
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
    pub weight: f64,
    /// Under admission fair sharing, the user under which its jobs are reported.
    pub association: Option<AssociationId>,
}

#[derive(Clone, Debug)]
pub struct AdmissionFairSharing {
    pub half_life: Seconds,
    pub sampling_interval: Seconds,
    /// For one CPU, one byte or one device. A resource that is not listed has a weight of 1.
    pub resource_weights: Vec<(String, f64)>,
}

/// Where a job goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Route {
    /// With the LocalQueue, where its usage decides the order.
    Queue(HolderId, Option<LocalQueueId>),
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
    /// Whether kube-scheduler evicts pods of a lower class for it.
    pub preempts_pods: bool,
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
    DeactivatedDueToRequeuingLimitExceeded,
    DeactivatedDueToMaximumExecutionTimeExceeded,
    /// A node that a topology had given it went down.
    NodeFailures,
    /// kube-scheduler took a pod's node. The workload keeps its quota.
    PreemptionByScheduler,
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

    /// What a node has of a resource, with each replica of a device as one.
    pub fn allocatable(&self, cluster: &Cluster, id: NodeId, name: &str) -> Option<Amount> {
        let (node, offers) = (&self.nodes[id], self.nodes[id].gpus.iter().filter(|resource| resource.name == name));
        let devices = |resource: &GpuResource| {
            let alike = cluster.nodes[id].usual_devices().filter(|device| resource.types.contains(&device.gpu_type));
            alike.count() as Amount * Amount::from(resource.replicas.max(1))
        };
        amount_of(&node.allocatable, name).or_else(|| is_gpu_resource(name).then(|| offers.map(devices).sum()))
    }

    /// All that a flavor's nodes have of a resource. `None` for one that nodes do not count.
    pub fn installed(&self, cluster: &Cluster, pair: PairId) -> Option<Amount> {
        let on = |id: NodeId| self.allocatable(cluster, id, self.resource_of(pair));
        let is_counted = self.nodes.ids().any(|id| on(id).is_some());
        is_counted.then(|| self.flavor_of(pair).nodes.iter().filter_map(on).fold(0, Amount::saturating_add))
    }

    /// The part of a card that one unit of a GPU resource is.
    pub fn cards_in_one(&self, cluster: &Cluster, pair: PairId) -> f64 {
        let offers = |node: NodeId| {
            Some((node, self.nodes[node].gpus.iter().find(|resource| resource.name == self.resource_of(pair))?))
        };
        let Some((node, offer)) = self.flavor_of(pair).nodes.iter().find_map(offers) else { return 1.0 };
        let device = cluster.nodes[node].devices.iter().find(|device| offer.types.contains(&device.gpu_type));
        device.map_or(1.0, |device| device.card_share) / f64::from(offer.replicas.max(1))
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

    /// A namespace without an object passes every test but those of its name.
    pub fn passes_namespace(&self, namespace: &str, tests: &[LabelTest]) -> bool {
        let known = self.namespaces.iter().find(|(name, _)| name == namespace).map(|(_, labels)| labels);
        let labels = known.into_iter().flatten().cloned().chain([(NAMESPACE_LABEL.into(), namespace.into())]).collect();
        tests.iter().all(|test| (known.is_none() && test.key != NAMESPACE_LABEL) || test.passes(&labels))
    }

    pub fn route_by_name(&self, name: &str) -> Option<Route> {
        let find = |wanted: &dyn Fn(&LocalQueue) -> bool| {
            Some(self.local_queues.iter().find(|local_queue| wanted(local_queue))?.route)
        };
        match name.split_once('/') {
            Some((space, _)) if !self.passes_namespace(space, &self.managed_namespaces) => Some(Route::Unmanaged),
            // A LocalQueue named `default` takes the jobs of its namespace that name none.
            Some((space, "")) => find(&|local_queue| local_queue.namespace == space && local_queue.name == "default")
                .or(Some(if self.manages_jobs_without_queue {
                    Route::Stuck(Reason::NoLocalQueue, None)
                } else {
                    Route::Unmanaged
                })),
            Some((space, name)) => find(&|local_queue| local_queue.namespace == space && local_queue.name == name)
                .or(Some(Route::Stuck(Reason::NoLocalQueue, None))),
            None => find(&|local_queue| local_queue.name.eq_ignore_ascii_case(name))
                .or_else(|| find(&|local_queue| local_queue.namespace.eq_ignore_ascii_case(name)))
                .or_else(|| {
                    let (id, _, rules) = self.queues().find(|(_, holder, _)| holder.name.eq_ignore_ascii_case(name))?;
                    Some(rules.route(id, None, rules.has_namespace_selector))
                }),
        }
    }
}

impl Flavor {
    pub fn undefined(name: String, node_count: usize) -> Self {
        let (labels, taints, tolerations) = Default::default();
        Self { name, labels, taints, tolerations, levels: None, exists: false, nodes: NodeSet::none(node_count) }
    }
}

impl QueueRules {
    pub fn route(&self, id: HolderId, from: Option<LocalQueueId>, admits_namespace: bool) -> Route {
        match (self.is_active, admits_namespace) {
            (false, _) => Route::Stuck(Reason::QueueInactive, Some(id)),
            (_, false) => Route::Stuck(Reason::NamespaceMismatch, Some(id)),
            _ => Route::Queue(id, from.filter(|_| self.orders_by_usage)),
        }
    }
}

impl Route {
    pub fn queue(self) -> Option<HolderId> {
        match self {
            Self::Queue(queue, _) => Some(queue),
            Self::Unmanaged => None,
            Self::Stuck(_, queue) => queue,
        }
    }

    pub fn local_queue(self) -> Option<LocalQueueId> {
        if let Self::Queue(_, local_queue) = self { local_queue } else { None }
    }
}
