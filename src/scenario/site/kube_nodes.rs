//! Kubernetes' Node objects, with the devices that the GPU Operator's labels and resources describe.

use super::hardware::Hardware;
use super::node_cards::share_out_cards;
use crate::base::{DeviceSet, Result};
use crate::formats::cards::names::candidates;
use crate::formats::kueue::words::{amounts, labels};
use crate::model::{
    Amount, BYTES_PER_MIB, CPU, Cluster, Device, DeviceLayout, LARGEST_AMOUNT, Labels, MEMORY, MIG_PREFIX, MILLI, MiB,
    Node, PRODUCT_LABEL, Requests, SHARED_SUFFIX, ShareKind, Sharing, amount_of, is_gpu_resource, label, product_name,
};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::boolean;

const MOST_CPUS: Amount = 1 << 24;
const GKE_PRODUCT: &str = "cloud.google.com/gke-accelerator";
const GKE_PROFILE: &str = "cloud.google.com/gke-gpu-partition-size";
const GKE_SHARING: &str = "cloud.google.com/gke-gpu-sharing-strategy";
const GKE_REPLICAS: &str = "cloud.google.com/gke-max-shared-clients-per-gpu";

pub(super) fn add(objects: &[Setting], hardware: &mut Hardware, notes: &mut Notes) -> Result<()> {
    for object in objects {
        let mut fields = Fields::of(object)?;
        fields.ignore(&["taints"]);
        let (labels, allocatable) = (labels(fields.get("labels"))?, amounts(fields.get("allocatable"))?);
        let no_cpu = || {
            object.problem("this Node gives no cpu", "add status.allocatable, as `kubectl get nodes -o yaml` prints it")
        };
        let cpus = (amount_of(&allocatable, CPU).ok_or_else(no_cpu)? / MILLI).clamp(1, MOST_CPUS) as u32;
        let memory = MiB((amount_of(&allocatable, MEMORY).unwrap_or(LARGEST_AMOUNT) / BYTES_PER_MIB) as u64);
        let in_service = !fields.parse("unschedulable", boolean)?.unwrap_or(false);
        let mut node = Node { name: object.key.clone(), in_service, ..Node::plain(vec![cpus], memory) };
        fields.finish()?;
        for (name, count) in allocatable.iter().filter(|(name, count)| is_gpu_resource(name) && *count > 0) {
            let (device, copies) = device(name, *count, &labels, hardware);
            if node.devices.len() as Amount + copies > DeviceSet::CAPACITY as Amount {
                let cause = format!(
                    "a node has over {} devices, so they are only counted, and left out of the figures",
                    DeviceSet::CAPACITY
                );
                notes.warn(object.origin.problem(cause, "spread them over more nodes"));
            } else {
                node.devices.extend(std::iter::repeat_n(device, copies as usize));
            }
        }
        share_out_mig_cards(&mut node.devices, &labels, &allocatable, &hardware.cluster);
        let strategy = label(&labels, "nvidia.com/gpu.sharing-strategy").or(label(&labels, GKE_SHARING));
        let kind = if strategy.is_some_and(|strategy| strategy.eq_ignore_ascii_case("mps")) {
            ShareKind::Mps
        } else {
            ShareKind::Shard
        };
        node.sharing = node
            .devices
            .iter()
            .any(|device| device.shares > 0)
            .then_some(Sharing { kind, one_device_at_a_time: false });
        node.layout = DeviceLayout::of(&node.devices, 1);
        hardware.add(node, &object.origin)?;
    }
    Ok(())
}

/// The slices together are the fewest cards that hold them. Under the mixed strategy, a label may count more.
fn share_out_mig_cards(devices: &mut [Device], labels: &Labels, allocatable: &Requests, cluster: &Cluster) {
    share_out_cards(devices, cluster);
    let is_mixed = allocatable.iter().any(|(name, _)| name.starts_with(MIG_PREFIX));
    let stated = label(labels, "nvidia.com/gpu.count").and_then(|count| count.parse::<u8>().ok()).filter(|_| is_mixed);
    let (mut slices, whole): (Vec<_>, Vec<_>) =
        devices.iter_mut().partition(|device| cluster.gpu_types[device.gpu_type].is_slice);
    let fewest: f64 = slices.iter().map(|slice| slice.card_share).sum();
    let cards = stated.map_or(fewest, |all| (f64::from(all) - whole.len() as f64).max(fewest).min(slices.len() as f64));
    slices.iter_mut().for_each(|slice| slice.card_share = (slice.card_share * cards / fewest).min(1.0));
}

/// One of the devices behind `count` of a resource, and how many there are.
fn device(resource: &str, count: Amount, labels: &Labels, hardware: &mut Hardware) -> (Device, Amount) {
    let base = resource.trim_end_matches(SHARED_SUFFIX);
    let about = |what: &str| label(labels, &format!("{base}.{what}"));
    let product = about("product")
        .or(about("product-name"))
        .or(label(labels, PRODUCT_LABEL))
        .or(label(labels, GKE_PRODUCT))
        .unwrap_or_default();
    // Under the single strategy only the product label names the profile.
    let named = base
        .strip_prefix(MIG_PREFIX)
        .or(product.trim_end_matches("-SHARED").split_once("-MIG-").map(|(_, profile)| profile))
        .or(label(labels, GKE_PROFILE));
    let profile = named.map(|profile| profile.replace("gb.", "gb+"));
    let cards = &hardware.cluster.cards;
    let card = candidates(cards, &product_name(product), profile.as_deref()).cards.first().copied();
    let number = |what| about(what).and_then(|text| text.parse::<Amount>().ok()).filter(|&number| number > 0);
    let of_gke = label(labels, GKE_SHARING).and(label(labels, GKE_REPLICAS)).and_then(|text| text.parse().ok());
    let replicas = of_gke.or(number("replicas")).or(number("count").map(|devices| count / devices));
    let replicas = replicas.filter(|&each| each > 0 && each <= 100_000 && count % each == 0).unwrap_or(1);
    let name = profile.clone().or(card.map(|card| cards[card].model.clone())).unwrap_or(product_name(product));
    let device = Device {
        gpu_type: hardware.gpu_type(&name, card, profile.as_deref()),
        card_share: 1.0,
        sockets: 0,
        links: Vec::new(),
        shares: if replicas > 1 || resource != base { replicas as u32 } else { 0 },
        minor_number: None,
    };
    (device, count / replicas)
}
