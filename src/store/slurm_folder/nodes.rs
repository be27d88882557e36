//! A node's lines in slurm.conf and gres.conf.

use std::collections::BTreeMap;

use super::names::{Names, has_slices};
use crate::model::{Cluster, MiB, Node};

/// A kernel reports about 2% less memory than is installed, and Slurm drains a node that has less than its RealMemory.
const REAL_MEMORY_PERCENT: u64 = 97;

/// A scenario states the memory that was bought. A node that came from slurm.conf has a RealMemory that works already.
pub fn real_memory(node: &Node) -> MiB {
    if node.layouts.is_some() { MiB((node.memory.0 * REAL_MEMORY_PERCENT / 100).max(1)) } else { node.memory }
}

/// The N of each usual device's `/dev/nvidiaN`. The slices of one card have the same.
fn card_numbers(node: &Node) -> Vec<usize> {
    let Some(layouts) = &node.layouts else {
        let numbered = node.usual_devices().enumerate();
        return numbered.map(|(index, device)| device.minor_number.map_or(index, |number| number as usize)).collect();
    };
    let cards = layouts.all.iter().take(1).flat_map(|usual| &usual.cards).enumerate();
    let devices =
        |instances: &[(String, u32)]| instances.iter().map(|(_, count)| *count as usize).sum::<usize>().max(1);
    cards.flat_map(|(number, (_, instances))| std::iter::repeat_n(number, devices(instances))).collect()
}

/// Lines for slurm.conf and for gres.conf.
pub fn lines(cluster: &Cluster, node: &Node, names: &Names) -> (String, String) {
    let (host, devices) = (names.name(&node.name), node.usual_devices().zip(card_numbers(node)).collect::<Vec<_>>());
    // The files of a MIG instance change whenever it is made, so only AutoDetect can keep up with them.
    let is_detected = has_slices(cluster, node);
    let shares_slices =
        devices.iter().any(|(device, _)| device.shares > 0 && cluster.gpu_types[device.gpu_type].is_slice);
    let mut gres = BTreeMap::<String, u64>::new();
    let mut gres_conf = if is_detected { format!("NodeName={host} AutoDetect=nvml\n") } else { String::new() };
    for alike in
        devices.chunk_by(|(a, first), (b, next)| (a.gpu_type, a.shares, first + 1) == (b.gpu_type, b.shares, *next))
    {
        let ((device, first), count) = (alike[0], alike.len());
        let files = if count == 1 {
            format!("/dev/nvidia{first}")
        } else {
            format!("/dev/nvidia[{first}-{}]", first + count - 1)
        };
        let gpu_type = &cluster.gpu_types[device.gpu_type].name;
        *gres.entry(format!("gpu:{gpu_type}").trim_end_matches(':').into()).or_default() += count as u64;
        if !is_detected {
            let key = if gpu_type.is_empty() { "" } else { " Type=" };
            gres_conf += &format!("NodeName={host} Name=gpu{key}{gpu_type} File={files}\n");
        }
        if let Some(sharing) = node.sharing.filter(|_| device.shares > 0) {
            let (name, units) = (sharing.kind.name(), u64::from(device.shares) * count as u64);
            *gres.entry(name.into()).or_default() += units;
            // With no line for them, Slurm spreads the units evenly over all of a node's devices.
            gres_conf
                .extend((!shares_slices).then(|| format!("NodeName={host} Name={name} Count={units} File={files}\n")));
        }
    }
    let gres: Vec<_> = gres.iter().map(|(name, count)| format!("{name}:{count}")).collect();
    let features = node.features.iter().map(|feature| names.name(feature)).collect();
    let lists = [("Gres", gres), ("Features", features)].into_iter().filter(|(_, list)| !list.is_empty());
    let lists: String = lists.map(|(key, list)| format!(" {key}={}", list.join(","))).collect();
    let (sockets, cores) = (node.socket_cores.len(), node.socket_cores.iter().min().unwrap_or(&1));
    let (threads, memory) = (node.cpus_per_core, real_memory(node).0);
    let weight = if node.weight == 1 { String::new() } else { format!(" Weight={}", node.weight) };
    let line = format!(
        "NodeName={host} Sockets={sockets} CoresPerSocket={cores} ThreadsPerCore={threads} \
         RealMemory={memory}{weight}{lists}\n"
    );
    (line, gres_conf)
}
