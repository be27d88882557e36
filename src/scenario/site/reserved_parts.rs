//! Reservations of so many nodes, cores or GPUs: NodeCnt, CoreCnt and TRES.

use crate::base::Result;
use crate::base::{DeviceSet, NodeSet, ParseError, Parsed};
use crate::formats::slurm::keys;
use crate::model::{Cluster, ReservedPart};
use crate::settings::Notes;
use crate::settings::tree::Fields;
use crate::settings::values;
use crate::settings::values::count;

#[derive(Default)]
pub(super) struct Amounts {
    pub nodes: Option<u32>,
    /// One total, or a count for each node.
    cores: Vec<u32>,
    cpus: u32,
    gpus: u32,
    gpu_type: Option<String>,
}

impl Amounts {
    pub fn of(fields: &mut Fields, notes: &mut Notes) -> Result<Self> {
        let positive = |text: &str| count(text, 1..=1 << 26);
        let cores = fields.parse("CoreCnt", |text| values::list(text).map(positive).collect())?;
        let mut amounts =
            Self { nodes: fields.parse("NodeCnt", positive)?, cores: cores.unwrap_or_default(), ..Self::default() };
        let Some(setting) = fields.get("TRES") else { return Ok(amounts) };
        for item in values::list(&setting.as_text()?.to_lowercase()) {
            let (name, amount) = item.rsplit_once(['=', ':']).unwrap_or((item, "1"));
            let amount = || positive(amount).map_err(|fault| setting.blame(fault));
            match name.split_once(':').map_or((name, None), |(name, kind)| (name, Some(kind.into()))) {
                ("node", None) => amounts.nodes = Some(amount()?),
                ("cpu", None) => amounts.cpus = amount()?,
                ("gres/gpu", gpu_type) => (amounts.gpus, amounts.gpu_type) = (amount()?, gpu_type),
                _ => keys::unsupported(setting, &format!("{name} in a reservation"), "other jobs may take it", notes),
            }
        }
        Ok(amounts)
    }

    pub fn is_partial(&self) -> bool {
        !self.cores.is_empty() || self.cpus > 0 || self.gpus > 0
    }

    /// Spreads the amounts evenly over `nodes`, or else fills one after another. `taken` is what other reservations have.
    /// Empty if that comes to all of the nodes.
    pub fn parts(
        &self,
        cluster: &Cluster,
        nodes: &NodeSet,
        is_spread: bool,
        taken: &[ReservedPart],
    ) -> Parsed<Vec<ReservedPart>> {
        let (mut cores, mut cpus, mut gpus) =
            (self.cores.iter().fold(0u32, |sum, &cores| sum.saturating_add(cores)), self.cpus, self.gpus);
        let mut parts = Vec::new();
        for (place, id) in (0..).zip(nodes.iter()) {
            let (node, others) = (&cluster.nodes[id], taken.iter().filter(|part| part.node == id));
            let share = |left: u32| if is_spread { left.div_ceil(nodes.len() - place) } else { left };
            let free_cores =
                node.cpus().saturating_sub(others.clone().map(|part| part.cpus).sum()) / node.cpus_per_core;
            let listed = (self.cores.len() > 1).then(|| self.cores.get(place as usize).copied().unwrap_or(0));
            let cores_here =
                listed.unwrap_or(share(cores).max(share(cpus).div_ceil(node.cpus_per_core))).min(free_cores);
            let is_of_type = |&device: &usize| {
                let name = &cluster.gpu_types[node.devices[device].gpu_type].name;
                self.gpu_type.as_ref().is_none_or(|wanted| wanted.eq_ignore_ascii_case(name))
            };
            let free: DeviceSet = others
                .fold(node.layout.all, |free, part| free.without(part.devices))
                .iter()
                .filter(is_of_type)
                .collect();
            let part =
                ReservedPart { node: id, cpus: cores_here * node.cpus_per_core, devices: free.lowest(share(gpus)) };
            (cores, cpus, gpus) =
                (cores.saturating_sub(cores_here), cpus.saturating_sub(part.cpus), gpus - part.devices.len());
            parts.extend((part.cpus > 0 || !part.devices.is_empty()).then_some(part));
        }
        if (cores, cpus, gpus) != (0, 0, 0) {
            return Err(ParseError::new(
                "its nodes do not have that many cores or GPUs left to reserve",
                "ask for fewer, or add nodes",
            ));
        }
        let is_whole = parts.len() == nodes.len() as usize
            && parts.iter().all(|part| part.cpus == cluster.nodes[part.node].cpus());
        Ok(if is_whole { Vec::new() } else { parts })
    }
}
