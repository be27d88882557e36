//! Where a site's Slurm files and this machine disagree.

use std::collections::BTreeMap;

use super::binding::pair;
use super::machine::Machine;
use crate::base::{Id, NodeId, Origin, ParseError, Result, printable};
use crate::model::Cluster;

/// The node is the one named, the one with this machine's name, or the only one.
pub fn differences(machine: &Machine, cluster: &Cluster, name: Option<&str>) -> Result<(String, Vec<String>)> {
    let only = Some(NodeId::at(0)).filter(|_| name.is_none() && cluster.nodes.len() == 1);
    let name = name.unwrap_or(&machine.host);
    let missing = || ParseError::not_a("a node of slurm.conf", name, "say which node this is with --node NAME");
    let node =
        &cluster.nodes[cluster.node_named(name).or(only).ok_or_else(|| missing().at(&Origin::named("--slurm")))?];
    let (devices, gpus): (Vec<_>, Vec<_>) = (node.devices.iter().collect(), machine.gpus.iter().collect());
    let pairs = pair(cluster, &devices, &gpus);
    let (mut found, mut absent) = (Vec::new(), BTreeMap::<_, usize>::new());
    for (device, real) in devices.iter().zip(&pairs) {
        let kind = printable(&cluster.gpu_types[device.gpu_type].name);
        match real.map(|real| (gpus[real], device.minor_number.zip(gpus[real].minor_number))) {
            None => *absent.entry(kind).or_default() += 1,
            Some((gpu, Some((stated, detected)))) if stated != detected => found.push(format!(
                "gres.conf has gpu:{kind} at /dev/nvidia{stated}, but {} is /dev/nvidia{detected}.",
                gpu.uuid
            )),
            Some(_) => {}
        }
    }
    found.extend(absent.iter().map(|(kind, count)| {
        format!("The files have {count} of gpu:{kind} that this machine lacks, so Slurm would drain the node.")
    }));
    let unlisted = gpus.iter().enumerate().filter(|(place, _)| !pairs.contains(&Some(*place)));
    found.extend(
        unlisted.map(|(_, gpu)| format!("The files lack {} (gpu:{}), so no job gets it.", gpu.uuid, gpu.slurm_type())),
    );
    for (what, stated, real) in
        [("CPUs", node.cpus().into(), machine.cpus as u64), ("MiB of memory", node.memory.0, machine.memory_mib)]
    {
        if stated > real {
            found.push(format!("The files give jobs {stated} {what}, and this machine has {real}."));
        }
    }
    Ok((node.name.clone(), found))
}
