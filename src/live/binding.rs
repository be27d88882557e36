//! Pairs the devices that settings describe with real ones.

use super::machine_problem;
use super::nvml::Gpu;
use crate::base::{IdVec, NodeId, Result, printable};
use crate::model::{Cluster, Device, GpuType};

/// For each device of each node, its place among the real ones.
pub type Binding = IdVec<NodeId, Vec<usize>>;

/// A type fits by Slurm's rule, as a part of the detected name, or by naming exactly that model of the catalogue.
fn fits(cluster: &Cluster, kind: &GpuType, gpu: &Gpu) -> bool {
    let name = kind.name.to_lowercase();
    let is_same_model = kind.card.is_some_and(|card| cluster.cards[card].model == gpu.model);
    let is_same_cut = gpu.profile().map_or(!kind.is_slice, |profile| name.ends_with(&profile.to_lowercase()));
    let names_a_card = name != gpu.profile().unwrap_or_default();
    is_same_cut && (is_same_model || ((names_a_card || name.is_empty()) && gpu.slurm_type().contains(&name)))
}

/// Gives each device its own file if that fits, or else the first real one that does. Longer type names choose first.
pub fn pair(cluster: &Cluster, devices: &[&Device], gpus: &[&Gpu]) -> Vec<Option<usize>> {
    let mut order: Vec<_> = (0..devices.len()).collect();
    order.sort_by_key(|&place| std::cmp::Reverse(cluster.gpu_types[devices[place].gpu_type].name.len()));
    let (mut pairs, mut taken) = (vec![None; devices.len()], vec![false; gpus.len()]);
    for by_file in [true, false] {
        for &place in &order {
            let (device, kind) = (devices[place], &cluster.gpu_types[devices[place].gpu_type]);
            let has_its_file = |gpu: &Gpu| device.minor_number.is_some() && gpu.minor_number == device.minor_number;
            let serves = |&real: &usize| {
                !taken[real] && (!by_file || has_its_file(gpus[real])) && fits(cluster, kind, gpus[real])
            };
            if pairs[place].is_none()
                && let Some(real) = (0..gpus.len()).find(serves)
            {
                (pairs[place], taken[real]) = (Some(real), true);
            }
        }
    }
    pairs
}

/// One card never stands in for another model, so that no result carries the wrong name.
pub fn bind(cluster: &Cluster, gpus: &[&Gpu]) -> Result<Binding> {
    let devices: Vec<_> = cluster.devices().collect();
    let pairs = pair(cluster, &devices, gpus);
    if let Some(short) = pairs.iter().position(Option::is_none).map(|place| devices[place].gpu_type) {
        let alike = || devices.iter().zip(&pairs).filter(|(device, _)| device.gpu_type == short);
        let (name, free) =
            (printable(&cluster.gpu_types[short].name), alike().filter(|(_, real)| real.is_some()).count());
        return Err(machine_problem(
            format!("the scenario needs {} of gpu:{name}, and gresim may use {free} here", alike().count()),
            "leave [nodes] out to use this machine's devices, or take the lines from `gresim live inventory`",
        ));
    }
    let mut reals = pairs.into_iter().flatten();
    Ok(cluster.nodes.map(|node| reals.by_ref().take(node.devices.len()).collect()))
}
