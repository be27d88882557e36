//! What Kubernetes knows of pods and nodes: resources, labels and taints.

use std::cmp::Ordering;

use crate::base::{GpuTypeId, Seconds};

/// Thousandths of a CPU, or whole units of any other resource, as Kueue counts.
pub type Amount = i64;
/// Larger amounts count as this, so that no sum over queues can overflow.
pub const LARGEST_AMOUNT: Amount = 1 << 50;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const PODS: &str = "pods";
pub const GPU: &str = "nvidia.com/gpu";
pub const AMD_GPU: &str = "amd.com/gpu";
pub const MIG_PREFIX: &str = "nvidia.com/mig-";
pub const SHARED_SUFFIX: &str = ".shared";
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";
pub const PRODUCT_LABEL: &str = "nvidia.com/gpu.product";
pub const MILLI: Amount = 1000;
pub const BYTES_PER_MIB: Amount = 1 << 20;

pub type Labels = Vec<(String, String)>;
pub type Requests = Vec<(String, Amount)>;

pub fn is_gpu_resource(name: &str) -> bool {
    name.trim_end_matches(SHARED_SUFFIX) == GPU || name == AMD_GPU || name.starts_with(MIG_PREFIX)
}

pub fn amount_of(requests: &Requests, resource: &str) -> Option<Amount> {
    requests.iter().find(|(name, _)| name == resource).map(|&(_, amount)| amount)
}

pub fn add_request(requests: &mut Requests, resource: &str, amount: Amount) {
    let place = requests.iter().position(|(name, _)| name == resource).unwrap_or(requests.len());
    requests.extend((place == requests.len()).then(|| (resource.into(), 0)));
    requests[place].1 = requests[place].1.saturating_add(amount).min(2 * LARGEST_AMOUNT);
}

pub fn label<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    labels.iter().rfind(|(label, _)| label == key).map(|(_, value)| value.as_str())
}

/// The pods of a Job or a Workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Pods {
    pub sets: Vec<PodSet>,
    /// The pods' own PriorityClass.
    pub priority_class: Option<String>,
    /// As a Workload states it, whatever classes exist.
    pub priority: Option<i32>,
    /// The most that it may hold quota, over all its admissions.
    pub max_exec_time: Option<Seconds>,
    /// How many of its pods may be lost before it fails. `None` for any number.
    pub backoff_limit: Option<u32>,
}

/// Pods that are all alike, such as the workers of a training job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodSet {
    pub count: u32,
    /// With this it accepts partial admission.
    pub min_count: Option<u32>,
    pub requests: Requests,
    /// A node must pass every test of one of these. Empty for any node.
    pub node_terms: Vec<Vec<LabelTest>>,
    pub tolerations: Vec<Toleration>,
    pub topology: Option<TopologyRequest>,
}

/// Each names a level of a Topology by its node label.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopologyRequest {
    Required(String),
    Preferred(String),
    Unconstrained,
}

impl TopologyRequest {
    pub fn level(&self) -> Option<&String> {
        match self {
            Self::Required(level) | Self::Preferred(level) => Some(level),
            Self::Unconstrained => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LabelTest {
    pub key: String,
    /// `None` for any value.
    pub values: Option<Vec<String>>,
    pub is_negated: bool,
    /// `Gt` or `Lt`: how the label's number must compare with the value.
    pub order: Option<Ordering>,
}

impl LabelTest {
    pub fn equals((key, value): &(String, String)) -> Self {
        Self { key: key.clone(), values: Some(vec![value.clone()]), is_negated: false, order: None }
    }

    pub fn passes(&self, labels: &Labels) -> bool {
        let agrees = |found: &str, value: &str| match (self.order, found.parse::<i64>(), value.parse::<i64>()) {
            (Some(order), Ok(found), Ok(value)) => found.cmp(&value) == order,
            (order, ..) => order.is_none() && found == value,
        };
        let is_listed =
            |found: &str| self.values.as_ref().is_none_or(|values| values.iter().any(|value| agrees(found, value)));
        label(labels, &self.key).is_some_and(is_listed) != self.is_negated
    }
}

/// Only those that keep pods away: NoSchedule and NoExecute.
#[derive(Clone, Debug)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// A part that is `None` matches anything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<String>,
    pub value: Option<String>,
    pub effect: Option<String>,
}

impl Taint {
    pub fn is_tolerated<'a>(&self, mut by: impl Iterator<Item = &'a Toleration>) -> bool {
        let agrees = |part: &Option<String>, of_taint: &String| part.as_ref().is_none_or(|part| part == of_taint);
        by.any(|toleration| {
            agrees(&toleration.key, &self.key)
                && agrees(&toleration.value, &self.value)
                && agrees(&toleration.effect, &self.effect)
        })
    }
}

#[derive(Clone, Debug, Default)]
pub struct KubeNode {
    pub labels: Labels,
    /// For a node with no product label: the names of its cards, as [`product_name`] writes them.
    pub products: Vec<String>,
    pub taints: Vec<Taint>,
    /// Without what `gpus` offers.
    pub allocatable: Requests,
    /// Whether a resource with a domain in its name is absent unless it is listed.
    pub lists_everything: bool,
    pub gpus: Vec<GpuResource>,
}

/// The devices that the GPU Operator offers under one name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GpuResource {
    pub name: String,
    pub types: Vec<GpuTypeId>,
    /// Of each device. Zero if they are not shared.
    pub replicas: u32,
}

/// `NVIDIA-H200-NVL-SHARED` is `h200_nvl`.
pub fn product_name(label: &str) -> String {
    let plain = label.to_lowercase().replace(['-', ' '], "_");
    let card = plain.trim_end_matches("_shared").split("_mig_").next().unwrap_or_default();
    card.trim_start_matches("nvidia_").trim_start_matches("tesla_").into()
}

impl KubeNode {
    pub fn passes(&self, test: &LabelTest) -> bool {
        if test.key != PRODUCT_LABEL || self.products.is_empty() {
            return test.passes(&self.labels);
        }
        let is_named = |values: &Vec<String>| values.iter().any(|value| self.products.contains(&product_name(value)));
        test.values.as_ref().is_none_or(is_named) != test.is_negated
    }
}
