//! A scenario's own nodes on a site that has Slurm files. They must end up where the site's jobs can reach them.

use crate::base::{GpuTypeId, IdVec, ParseError, PartitionId, Result};
use crate::model::{Cluster, DeviceLayout, GpuType, Node, Partition};
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values;

/// Jobs ask for a card by the name that the site gives it, so new cards of that model get the same name.
pub(super) fn take_the_sites_type_names(cluster: &mut Cluster) {
    let mut is_the_sites = cluster.gpu_types.map(|_| false);
    let old_devices = cluster.nodes.iter().filter(|node| node.layouts.is_none()).flat_map(|node| &node.devices);
    old_devices.for_each(|device| is_the_sites[device.gpu_type] = true);
    let types = &cluster.gpu_types;
    let same_as = |id: GpuTypeId| {
        let is_alike = |other: &GpuType| {
            (other.card, other.is_slice, &other.profile) == (types[id].card, types[id].is_slice, &types[id].profile)
        };
        types
            .entries()
            .find(|&(other, kind)| is_the_sites[other] && !is_the_sites[id] && is_alike(kind))
            .map_or(id, |(other, _)| other)
    };
    let renamed: IdVec<GpuTypeId, _> = types.ids().map(same_as).collect();
    for node in cluster
        .nodes
        .iter_mut()
        .filter(|node| node.devices.iter().any(|device| renamed[device.gpu_type] != device.gpu_type))
    {
        node.devices.iter_mut().for_each(|device| device.gpu_type = renamed[device.gpu_type]);
        node.layout = DeviceLayout::of(&node.devices, node.socket_cores.len());
    }
}

/// The partitions with the same cards, or else those with any GPU, or for nodes without GPUs those without.
fn fitting(cluster: &Cluster, partitions: &IdVec<PartitionId, Partition>, new: &Node) -> Vec<PartitionId> {
    let having = |is_like: &dyn Fn(&Node) -> bool| -> Vec<_> {
        partitions.ids().filter(|&id| partitions[id].nodes.iter().any(|node| is_like(&cluster.nodes[node]))).collect()
    };
    let with_its_cards =
        having(&|node| node.devices.iter().any(|old| new.devices.iter().any(|device| device.gpu_type == old.gpu_type)));
    if with_its_cards.is_empty() {
        having(&|node| node.devices.is_empty() == new.devices.is_empty())
    } else {
        with_its_cards
    }
}

/// A group joins the `partition` that it names. On a site with nodes of its own, one that is in none joins the only one that fits.
pub(super) fn join_partitions(
    top: &Setting,
    cluster: &Cluster,
    partitions: &mut IdVec<PartitionId, Partition>,
    notes: &Notes,
) -> Result<()> {
    for group in top.section("nodes") {
        let members =
            cluster.nodes_where(|node| node.layouts.as_ref().is_some_and(|layouts| layouts.group == group.key));
        let Some(first) = members.iter().next() else { continue };
        let names = || partitions.iter().map(|partition| partition.name.as_str());
        let named = |name: &str| {
            partitions
                .id_where(|partition| partition.name == name)
                .ok_or_else(|| ParseError::unknown("partition", name, names()))
        };
        let joined: Vec<_> = match group.get("partition") {
            Some(list) => list.parse(|text| values::list(text).map(named).collect())?,
            None if top.get("NodeName").is_none()
                || partitions.iter().any(|partition| partition.nodes.contains(first)) =>
            {
                continue;
            }
            None => match fitting(cluster, partitions, &cluster.nodes[first])[..] {
                [only] => vec![only],
                _ if notes.is_lenient => continue,
                ref several => {
                    let could: Vec<_> = if several.is_empty() {
                        names().collect()
                    } else {
                        several.iter().map(|&id| partitions[id].name.as_str()).collect()
                    };
                    let cause = format!(
                        "these nodes are in no partition, so no job could use them. They could join: {}",
                        could.join(", ")
                    );
                    return Err(group
                        .problem(cause, format!("add partition = \"{}\" to them", could.first().unwrap_or(&"NAME"))));
                }
            },
        };
        joined.into_iter().for_each(|id| partitions[id].nodes.add_all(&members));
    }
    Ok(())
}
