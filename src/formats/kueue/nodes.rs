//! Nodes as Kubernetes sees them: labels, taints, and their devices under the GPU Operator's names.

use rustc_hash::FxHashMap;

use super::words::{amounts, labels, taints};
use crate::base::{DeviceSet, IdVec, NodeId, Result, quoted};
use crate::model::{
    AMD_GPU, Amount, BYTES_PER_MIB, CPU, Cluster, Device, GPU, GpuResource, HOSTNAME_LABEL, KubeNode, LARGEST_AMOUNT,
    MEMORY, MIG_PREFIX, MILLI, Node, PRODUCT_LABEL, SHARED_SUFFIX, amount_of, label, product_name,
};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{boolean, word};

const GROUP_LABEL: &str = "gresim/group";

/// How the GPU Operator names devices.
#[derive(Clone, Copy)]
struct Naming {
    /// The mixed strategy. Under the single one a MIG instance is an `nvidia.com/gpu`.
    names_profiles: bool,
    /// `renameByDefault`.
    marks_replicas: bool,
}

impl Naming {
    fn of(self, cluster: &Cluster, device: &Device) -> String {
        let kind = &cluster.gpu_types[device.gpu_type];
        let profile = kind.name.rsplit('_').next().unwrap_or_default().replace('+', ".");
        let base = if kind.is_slice && self.names_profiles { format!("{MIG_PREFIX}{profile}") } else { GPU.into() };
        base + if device.shares > 0 && self.marks_replicas { SHARED_SUFFIX } else { "" }
    }
}

fn gpu_resources(node: &Node, name_of: impl Fn(&Device) -> String) -> Vec<GpuResource> {
    let mut offers = Vec::<GpuResource>::new();
    for device in &node.devices {
        let name = name_of(device);
        match offers.iter_mut().find(|offer| offer.name == name) {
            Some(offer) if offer.types.contains(&device.gpu_type) => {}
            Some(offer) => offer.types.push(device.gpu_type),
            None => offers.push(GpuResource { name, types: vec![device.gpu_type], replicas: device.shares }),
        }
    }
    offers
}

fn of_object(cluster: &Cluster, node: &Node, object: &Setting) -> Result<KubeNode> {
    let mut allocatable = amounts(object.get("allocatable"))?;
    let namings = [(true, true), (true, false), (false, true), (false, false)];
    let gpus = gpu_resources(node, |device| {
        let names = namings
            .map(|(names_profiles, marks_replicas)| Naming { names_profiles, marks_replicas }.of(cluster, device));
        names
            .into_iter()
            .chain([AMD_GPU.into()])
            .find(|name| amount_of(&allocatable, name) > Some(0))
            .unwrap_or(GPU.into())
    });
    allocatable.retain(|(name, _)| gpus.iter().all(|resource| resource.name != *name));
    let (labels, taints) = (labels(object.get("labels"))?, taints(object.get("taints"))?);
    Ok(KubeNode { labels, taints, products: Vec::new(), allocatable, lists_everything: true, gpus })
}

fn of_scenario(cluster: &Cluster, node: &Node, group: Option<&Setting>, naming: Naming) -> Result<KubeNode> {
    let mut labels = labels(group.and_then(|group| group.get("labels")))?;
    labels.extend(group.map(|group| (GROUP_LABEL.into(), group.key.clone())));
    let types = node.layout.by_type.iter().map(|&(kind, _)| &cluster.gpu_types[kind]);
    let cards = types.clone().filter_map(|kind| Some(&cluster.cards[kind.card?]));
    let names = cards.flat_map(|card| card.aliases.iter().chain([&card.model])).chain(types.map(|kind| &kind.name));
    let products = names.filter(|_| label(&labels, PRODUCT_LABEL).is_none()).map(|name| product_name(name)).collect();
    Ok(KubeNode {
        labels,
        products,
        taints: taints(group.and_then(|group| group.get("taints")))?,
        allocatable: vec![
            (CPU.into(), Amount::from(node.cpus()) * MILLI),
            (MEMORY.into(), (node.memory.0 as Amount).min(LARGEST_AMOUNT / BYTES_PER_MIB) * BYTES_PER_MIB),
        ],
        lists_everything: false,
        gpus: gpu_resources(node, |device| naming.of(cluster, device)),
    })
}

/// It also makes each thread of the cluster a CPU of its own, as Kubernetes does.
pub(super) fn resolve(top: &Setting, fields: &mut Fields, cluster: &mut Cluster) -> Result<IdVec<NodeId, KubeNode>> {
    for node in cluster.nodes.iter_mut() {
        let threads = std::mem::replace(&mut node.cpus_per_core, 1);
        node.socket_cores.iter_mut().for_each(|cores| *cores *= threads);
        node.sharing.iter_mut().for_each(|sharing| sharing.one_device_at_a_time = false);
    }
    let strategy = fields.get("mig_strategy");
    let strategies = [("mixed", true), ("single", false), ("none", false)];
    let naming = Naming {
        names_profiles: strategy
            .map(|setting| setting.parse(|text| word(text, &strategies)))
            .transpose()?
            .unwrap_or(true),
        marks_replicas: fields.parse("renameByDefault", boolean)?.unwrap_or(false),
    };
    let objects: FxHashMap<_, _> = fields.section("Node")?.iter().map(|object| (object.key.as_str(), object)).collect();
    let one = |node: &Node| {
        let group = node
            .layouts
            .as_ref()
            .and_then(|layouts| top.section("nodes").iter().find(|group| group.key == layouts.group));
        let mut described = match objects.get(node.name.as_str()) {
            Some(object) => of_object(cluster, node, object)?,
            None => of_scenario(cluster, node, group, naming)?,
        };
        described.labels.insert(0, (HOSTNAME_LABEL.into(), node.name.clone()));
        let is_mixed = |devices: DeviceSet| {
            let types = || devices.iter().map(|index| node.devices[index].gpu_type);
            types().any(|kind| cluster.gpu_types[kind].is_slice && types().any(|other| other != kind))
        };
        match strategy
            .filter(|_| !naming.names_profiles && !described.lists_everything && node.device_sets().any(is_mixed))
        {
            Some(strategy) => Err(strategy.problem(
                format!(
                    "node {} has MIG instances beside other devices, which only the mixed strategy can offer",
                    quoted(&node.name)
                ),
                "use mixed, or give all its GPUs one profile",
            )),
            None => Ok(described),
        }
    };
    cluster.nodes.iter().map(one).collect()
}
