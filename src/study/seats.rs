//! How many of a group's people can have a job running at once, if the cluster holds nothing else.

use std::collections::BTreeMap;

use crate::base::{DeviceSet, NodeId};
use crate::model::{Device, Group, Site};
use crate::sched::Quoter;

/// By node, for the group's smallest job. Cores and memory limit it as well as GPUs.
pub fn seats(site: &Site, group: &Group) -> BTreeMap<NodeId, u32> {
    let (mut quoter, mut seats) = (Quoter::new(site), BTreeMap::new());
    for choice in group.sizes.iter().min_by_key(|size| size.gpus).into_iter().flat_map(|size| &size.choices) {
        let Some(quote) = quoter.of_request(&choice.request) else { continue };
        let wanted_type = choice.request.resources.gres.first().and_then(|gres| gres.kind.as_ref());
        let is_wanted =
            |device: &&Device| wanted_type.is_none_or(|name| *name == site.cluster.gpu_types[device.gpu_type].name);
        for id in site.partitions[quote.partition].nodes.iter() {
            let node = &site.cluster.nodes[id];
            let by_gpus = |devices: DeviceSet| {
                let devices = devices.iter().map(|index| &node.devices[index]).filter(is_wanted);
                match quote.shares {
                    0 => (devices.count() as u32).checked_div(quote.devices).unwrap_or(u32::MAX),
                    shares => devices.map(|device| device.shares / shares).sum(),
                }
            };
            let by_memory = node.memory.0.checked_div(quote.memory.0).filter(|_| site.policy.selection.tracks_memory);
            let by_host = (u64::from(node.cpus()) / quote.cpus.max(1)).min(by_memory.unwrap_or(u64::MAX)) as u32;
            let on_node: &mut u32 = seats.entry(id).or_default();
            *on_node = on_node.saturating_add(node.device_sets().map(by_gpus).max().unwrap_or(0)).min(by_host);
        }
    }
    seats.retain(|_, seats| *seats > 0);
    seats
}
