//! Billing weights that follow what each GPU costs to buy and to power. A slice or a shard is its part of a card.

use std::collections::BTreeSet;

use super::costs::Rates;
use crate::base::{GpuTypeId, IdVec, PartitionId};
use crate::model::{Partition, Site, Tres};

/// A card's weight is at least this, and this many times the CPUs that it has beside it.
const LEAST_CARD_WEIGHT: f64 = 100.0;
const CARD_OVER_ITS_CPUS: f64 = 4.0;

#[derive(Clone, Debug)]
pub struct CostWeights {
    /// For one device, by the hour. Zero for a type that no node has.
    pub costs: IdVec<GpuTypeId, f64>,
    /// The commonest whole card, whose weight is held fixed.
    pub reference: Option<GpuTypeId>,
    pub weights: IdVec<GpuTypeId, f64>,
}

fn tres_of(site: &Site, kind: GpuTypeId) -> String {
    format!("gres/gpu:{}", site.cluster.gpu_types[kind].name.to_lowercase()).trim_end_matches(':').into()
}

fn weight_in(site: &Site, partition: &Partition, wanted: impl Fn(&Tres) -> bool) -> f64 {
    partition.billing_weights.iter().filter(|&&(tres, _)| wanted(&site.tres.0[tres])).map(|(_, weight)| weight).sum()
}

/// For a GiB. No site values one above eight cores, so such a weight has lost its `G`, and gets it back.
fn memory_weight(site: &Site, partition: &Partition) -> f64 {
    let per_mib = weight_in(site, partition, |tres| *tres == Tres::Memory);
    if per_mib * 1024.0 > 8.0 * weight_in(site, partition, |tres| *tres == Tres::Cpu).max(1.0) {
        per_mib
    } else {
        per_mib * 1024.0
    }
}

/// To three digits.
fn tidy(weight: f64) -> f64 {
    format!("{weight:.2e}").parse().unwrap_or(weight)
}

impl CostWeights {
    /// If some card has no price, not even an example, all cards cost the same.
    pub fn of(site: &Site) -> Self {
        Self::at(site, &Rates::stated_or_even(site))
    }

    /// With our examples for prices that are not given. `None` if there is none for some card.
    pub fn by_price(site: &Site) -> Option<Self> {
        Some(Self::at(site, &Rates::of(site)?))
    }

    fn at(site: &Site, rates: &Rates) -> Self {
        let cluster = &site.cluster;
        let mut totals = cluster.gpu_types.map(|_| [0.0; 4]);
        for (id, node) in cluster.nodes.entries() {
            for device in &node.devices {
                let [devices, cost, cpus, gib] = &mut totals[device.gpu_type];
                // A slice is not billed for the part of its card that was left unused.
                let most_on_a_card =
                    cluster.gpu_types[device.gpu_type].profile.as_ref().map_or(1, |profile| profile.max_count.max(1));
                (*devices, *cost) =
                    (*devices + 1.0, *cost + rates.on(id) * device.card_share.min(1.0 / f64::from(most_on_a_card)));
                *cpus += f64::from(node.cpus()) / node.devices.len() as f64;
                *gib += node.memory.0 as f64 / 1024.0 / node.devices.len() as f64;
            }
        }
        let costs = totals.map(|[devices, cost, ..]| cost / f64::max(*devices, 1.0));
        let reference = costs
            .ids()
            .rev()
            .filter(|&id| costs[id] > 0.0)
            .max_by_key(|&id| (!cluster.gpu_types[id].is_slice, totals[id][0] as u64));
        let scale = reference.map_or(0.0, |kind| {
            let homes = || site.partitions.iter().filter(|partition| site.gpu_types_in(partition).contains(&kind));
            let most = |wanted: &dyn Fn(&Tres) -> bool| homes().map(|partition| weight_in(site, partition, wanted)).fold(0.0, f64::max);
            let is_its = |tres: &Tres| matches!(tres, Tres::Gres { name, kind: kind_name } if name == "gpu" && kind_name.as_ref().is_none_or(|type_name| type_name.eq_ignore_ascii_case(&cluster.gpu_types[kind].name)));
            let for_memory = homes().map(|home| memory_weight(site, home)).fold(0.0, f64::max) * totals[kind][3];
            let beside = (most(&|tres| *tres == Tres::Cpu).max(1.0) * totals[kind][2] + for_memory) / totals[kind][0];
            let present = Some(most(&is_its)).filter(|&present| present >= beside.max(10.0));
            present.unwrap_or((beside * CARD_OVER_ITS_CPUS / LEAST_CARD_WEIGHT).ceil() * LEAST_CARD_WEIGHT) / costs[kind]
        });
        Self { weights: costs.map(|cost| tidy(cost * scale)), costs, reference }
    }

    pub fn dearest(&self) -> f64 {
        self.weights.iter().copied().fold(0.0, f64::max)
    }

    /// TRESBillingWeights for a partition with GPUs. Its weight for CPUs stays, or else is 1 if it had no weights at all.
    pub fn line(&self, site: &Site, id: PartitionId) -> Option<String> {
        let (partition, types) = (&site.partitions[id], site.gpu_types_in(&site.partitions[id]));
        let cpu = if partition.billing_weights.is_empty() {
            1.0
        } else {
            weight_in(site, partition, |tres| *tres == Tres::Cpu)
        };
        let memory = memory_weight(site, partition);
        let mut items = BTreeSet::new();
        for &kind in &types {
            let is_alone = types.len() == 1 && !site.cluster.gpu_types[kind].is_slice;
            let tres = if is_alone { "gres/gpu".into() } else { tres_of(site, kind) }.replacen("gres", "GRES", 1);
            if !items.iter().any(|item: &String| item.starts_with(&format!("{tres}="))) {
                items.insert(format!("{tres}={}", self.weights[kind]));
            }
        }
        let nodes = partition.nodes.iter().map(|node| &site.cluster.nodes[node]);
        let mut shared =
            nodes.filter_map(|node| Some((node.sharing?.kind, node.devices.iter().find(|device| device.shares > 0)?)));
        items.extend(shared.next().map(|(way, device)| {
            format!("GRES/{}={}", way.name(), tidy(self.weights[device.gpu_type] / f64::from(device.shares)))
        }));
        let others = [(cpu, format!("CPU={cpu}")), (memory, format!("Mem={}G", tidy(memory)))];
        let others = others.into_iter().filter(|(weight, _)| *weight > 0.0).map(|(_, item)| item);
        (!types.is_empty()).then(|| others.chain(items).collect::<Vec<_>>().join(","))
    }

    /// AccountingStorageTRES: what it has at `present`, and all that the weights name.
    pub fn tracked(&self, site: &Site, present: &str) -> String {
        let lines =
            site.partitions.ids().filter_map(|id| self.line(site, id)).collect::<Vec<_>>().join(",").to_lowercase();
        let named =
            lines.split(',').filter_map(|item| Some(item.split_once('=')?.0)).filter(|tres| tres.starts_with("gres/"));
        let mut all: Vec<_> = present.split(',').map(str::trim).filter(|item| !item.is_empty()).collect();
        for tres in ["gres/gpu"].into_iter().chain(named) {
            if !all.iter().any(|known| known.eq_ignore_ascii_case(tres)) {
                all.push(tres);
            }
        }
        all.join(",")
    }
}
