//! Kubernetes' Node objects, with the devices that the GPU Operator's labels and resources describe.

use super::hardware::Hardware;
use crate::base::{DeviceSet, Result};
use crate::formats::cards::names::candidates;
use crate::formats::kueue::words::{amounts, labels};
use crate::io::Notes;
use crate::model::{
    Amount, BYTES_PER_MIB, CPU, Device, DeviceLayout, LARGEST_AMOUNT, Labels, MEMORY, MIG_PREFIX, MILLI, MiB, Node,
    PRODUCT_LABEL, SHARED_SUFFIX, ShareKind, Sharing, amount_of, is_gpu_resource, label, product_name,
};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::boolean;

const MOST_CPUS: Amount = 1 << 24;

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
        let kind = if label(&labels, "nvidia.com/gpu.sharing-strategy") == Some("mps") {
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

/// One of the devices behind `count` of a resource, and how many there are.
fn device(resource: &str, count: Amount, labels: &Labels, hardware: &mut Hardware) -> (Device, Amount) {
    let base = resource.trim_end_matches(SHARED_SUFFIX);
    let about = |what: &str| label(labels, &format!("{base}.{what}"));
    let product = about("product").or(label(labels, PRODUCT_LABEL)).unwrap_or_default();
    // Under the single strategy only the product label names the profile.
    let named = base
        .strip_prefix(MIG_PREFIX)
        .or(product.trim_end_matches("-SHARED").split_once("-MIG-").map(|(_, profile)| profile));
    let profile = named.map(|profile| profile.replace("gb.", "gb+"));
    let cards = &hardware.cluster.cards;
    let card = candidates(cards, &product_name(product), profile.as_deref()).cards.first().copied();
    let number = |what| about(what).and_then(|text| text.parse::<Amount>().ok()).filter(|&number| number > 0);
    let replicas = number("replicas").or(number("count").map(|devices| count / devices));
    let replicas = replicas.filter(|&each| each > 0 && each <= 100_000 && count % each == 0).unwrap_or(1);
    let slices = |name: &String| name.split('g').next()?.parse::<u32>().ok();
    let all_slices = card.map_or(7, |card| cards[card].compute_slices().max(1));
    let card_share = profile.as_ref().map_or(1.0, |name| f64::from(slices(name).unwrap_or(1)) / f64::from(all_slices));
    let name = profile.clone().or(card.map(|card| cards[card].model.clone())).unwrap_or(product_name(product));
    let device = Device {
        gpu_type: hardware.gpu_type(&name, card, profile.as_deref()),
        card_share: card_share.min(1.0),
        sockets: 0,
        links: Vec::new(),
        shares: if replicas > 1 || resource != base { replicas as u32 } else { 0 },
        minor_number: None,
    };
    (device, count / replicas)
}
