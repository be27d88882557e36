//! TRESBillingWeights: what typical requests are billed, and L1, L2, L4 and L5.

use std::collections::BTreeSet;

use serde::Serialize;

use super::Linter;
use super::finding::{Place, at};
use crate::base::{GpuTypeId, PartitionId};
use crate::model::{BillingRule, GresRequest, GresScope, Node, Partition, Resources, Site, Tres};
use crate::sched::Quoter;

#[derive(Serialize)]
pub struct Bill {
    pub partition: String,
    /// As sbatch's options.
    pub request: String,
    pub cpus: u64,
    pub memory_mib: u64,
    /// Before Slurm truncates it.
    pub billing: f64,
}

/// One core, one device of each type, all those of a node, and one shard, each with the partition's defaults.
fn bills_in(site: &Site, id: PartitionId, quoter: &mut Quoter) -> Vec<Bill> {
    let partition = &site.partitions[id];
    let nodes = || partition.nodes.iter().map(|node| &site.cluster.nodes[node]);
    let mut wanted = vec![];
    for kind in site.gpu_types_in(partition) {
        let gpu_type = &site.cluster.gpu_types[kind];
        let name = Some(gpu_type.name.clone()).filter(|name| !name.is_empty());
        let on_nodes = nodes().flat_map(|node| &node.layout.by_type).filter(|(gpu_type, _)| *gpu_type == kind);
        let most = on_nodes.map(|(_, devices)| devices.len()).max().filter(|&most| most > 1 && !gpu_type.is_slice);
        wanted.extend([1].into_iter().chain(most).map(|count| ("gpu", name.clone(), count)));
    }
    wanted.extend(nodes().filter_map(|node| Some((node.sharing?.kind.name(), None, 1))).collect::<BTreeSet<_>>());
    let with_gres = wanted.into_iter().map(|(name, kind, count): (&str, Option<String>, u32)| {
        let request =
            format!("--gres={name}:{}{count}", kind.as_ref().map_or(String::new(), |kind| format!("{kind}:")));
        let gres = vec![GresRequest { name: name.into(), kind, per: GresScope::Node, count: count.into() }];
        (request, Resources { gres, ..Resources::default() })
    });
    let bill = |(request, resources)| {
        let quote = quoter.in_partition(id, &resources)?;
        Some(Bill {
            partition: partition.name.clone(),
            request,
            cpus: quote.cpus,
            memory_mib: quote.memory.0,
            billing: quote.billing,
        })
    };
    [("--ntasks=1".into(), Resources::default())].into_iter().chain(with_gres).filter_map(bill).collect()
}

pub fn typical_bills(site: &Site) -> Vec<Bill> {
    let mut quoter = Quoter::new(site);
    site.partitions.ids().flat_map(|id| bills_in(site, id, &mut quoter)).collect()
}

struct Weights<'a>(&'a Site, &'a Partition);

impl Weights<'_> {
    fn of(&self, wanted: &Tres) -> f64 {
        let Self(site, partition) = self;
        partition
            .billing_weights
            .iter()
            .find(|&&(tres, _)| site.tres.0[tres] == *wanted)
            .map_or(0.0, |&(_, weight)| weight)
    }

    fn of_gres(&self, name: &str, kind: Option<&str>) -> f64 {
        self.of(&Tres::Gres { name: name.into(), kind: kind.map(str::to_lowercase) })
    }

    fn typed(&self, kind: GpuTypeId) -> f64 {
        self.of_gres("gpu", Some(&self.0.cluster.gpu_types[kind].name))
    }

    fn of_device(&self, kind: GpuTypeId) -> f64 {
        let (typed, untyped) = (self.typed(kind), self.of_gres("gpu", None));
        if self.0.policy.priority.billing == BillingRule::MaxTres { typed.max(untyped) } else { typed + untyped }
    }
}

impl<'a> Linter<'a> {
    pub(super) fn billing(&mut self) {
        let mut quoter = Quoter::new(self.site);
        for (id, partition) in self.site.partitions.entries() {
            self.gpus_count_for_little(id, partition);
            self.memory_weight_per_mib(id, partition);
            self.types_and_shares(id, partition);
            if let Some(Bill { request, billing, .. }) =
                bills_in(self.site, id, &mut quoter).into_iter().find(|bill| bill.billing > 0.0 && bill.billing < 1.0)
            {
                let message = format!(
                    "in {}, {request} bills {billing:.3}: sacct and limits on billing see 0, while fair-share keeps \
                     the fraction",
                    partition.name
                );
                let fix = format!("multiply every weight, in all partitions, by {} or more", (1.0 / billing).ceil());
                self.add("L5", weights_of(partition), message, fix, |jobs| {
                    jobs.partition == id && jobs.bills_under_one
                });
            }
        }
    }

    fn gpus_count_for_little(&mut self, id: PartitionId, partition: &'a Partition) {
        let (weights, name) = (Weights(self.site, partition), &partition.name);
        let whole_cards =
            |node: &Node| node.devices.iter().map(|device| weights.of_device(device.gpu_type)).sum::<f64>();
        let others = |node: &Node| {
            let (cpus, memory) =
                (f64::from(node.cpus()) * weights.of(&Tres::Cpu), node.memory.0 as f64 * weights.of(&Tres::Memory));
            if self.site.policy.priority.billing == BillingRule::Sum { cpus + memory } else { cpus.max(memory) }
        };
        // A type without a weight beside others that have one is L4.
        let any_weighted = self.gpu_nodes_of(partition).any(|node| whole_cards(node) > 0.0);
        let nodes = self.gpu_nodes_of(partition).filter(|node| whole_cards(node) > 0.0 || !any_weighted);
        let Some(node) = nodes.max_by(|a, b| (others(a) / whole_cards(a)).total_cmp(&(others(b) / whole_cards(b))))
        else {
            return;
        };
        let others = others(node);
        let message = match whole_cards(node) {
            0.0 => format!(
                "{name} has GPUs and no GPU billing weight, so fair-share charges a job the same with or without them"
            ),
            gpus if gpus * 2.0 < others => format!(
                "in {name}, the GPUs of {} together bill {gpus:.0}, and its cores and memory bill {others:.0}, so \
                 fair-share follows cores and memory",
                node.name
            ),
            _ => return,
        };
        let each = (others.max(node.cpus().into()) / node.devices.len() as f64).ceil();
        let fix = format!(
            "weight GPUs by their cost in TRESBillingWeights. At GRES/gpu={each}, a GPU would only bill as much as \
             its part of the cores and memory, so go well above that"
        );
        self.add("L1", weights_of(partition), message, fix, |jobs| jobs.partition == id);
    }

    fn memory_weight_per_mib(&mut self, id: PartitionId, partition: &Partition) {
        let text =
            (self.written)(&["partition", &partition.name, "TRESBillingWeights"]).unwrap_or_default().to_lowercase();
        let Some(weight) = text.split(',').find_map(|item| item.trim().strip_prefix("mem=")?.parse::<f64>().ok())
        else {
            return;
        };
        // A weight that is meant per MiB is tiny. No site values a GiB above eight cores.
        if weight * 1024.0 > 8.0 * Weights(self.site, partition).of(&Tres::Cpu).max(1.0) {
            let message = format!(
                "Mem={weight} in {} is per MiB, so 8 GiB bills {}, not {}",
                partition.name,
                weight * 8192.0,
                weight * 8.0
            );
            self.add("L2", weights_of(partition), message, format!("write Mem={weight}G"), |jobs| jobs.partition == id);
        }
    }

    fn types_and_shares(&mut self, id: PartitionId, partition: &'a Partition) {
        let (site, name) = (self.site, &partition.name);
        let (weights, types, all) = (Weights(site, partition), site.gpu_types_in(partition), &site.cluster.gpu_types);
        let untyped = weights.of_gres("gpu", None);
        if types.iter().all(|&kind| weights.of_device(kind) == 0.0) {
            return;
        }
        for &kind in &types {
            let (type_name, weight, typed) = (&all[kind].name, weights.of_device(kind), weights.typed(kind));
            // The card may be in another partition. The slice is held against its own model, or else against any.
            let cards = site.partitions.iter().flat_map(|home| {
                let whole = site.gpu_types_in(home).into_iter().filter(|&other| !all[other].is_slice);
                whole.map(move |other| (all[other].card == all[kind].card, Weights(site, home).of_device(other)))
            });
            let whole = cards
                .filter(|&(_, whole)| whole > 0.0)
                .max_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)))
                .map(|(_, whole)| whole);
            let is_part = all[kind].is_slice && !type_name.contains("7g.");
            let (message, fix) = match () {
                _ if weight == 0.0 => (
                    format!("GPU type {type_name} has no billing weight in {name}, so those GPUs cost no fair-share"),
                    format!("add GRES/gpu:{type_name}=WEIGHT"),
                ),
                _ if typed > 0.0 && weight > typed && untyped < weight => (
                    format!(
                        "in {name}, GRES/gpu={untyped} and GRES/gpu:{type_name}={typed} add up, so one such GPU \
                         bills {weight}"
                    ),
                    "weight each type, and drop GRES/gpu".into(),
                ),
                _ if is_part && whole.is_some_and(|whole| weight >= whole) => (
                    format!(
                        "in {name}, the slice {type_name} bills {weight}, like a whole GPU, so nobody gains by \
                         asking for it"
                    ),
                    "weight each type, and give a slice its GPU's weight over the number that fit on one".into(),
                ),
                _ => continue,
            };
            self.add("L4", weights_of(partition), message, fix, |jobs| {
                jobs.partition == id && jobs.gpu_type == Some(kind)
            });
        }
        for shares in
            self.nodes_of(partition).filter_map(|node| Some(node.sharing?.kind.name())).collect::<BTreeSet<_>>()
        {
            let is_weighted = |&(tres, weight): &(_, f64)| {
                weight > 0.0 && matches!(&site.tres.0[tres], Tres::Gres { name, .. } if name == shares)
            };
            if !partition.billing_weights.iter().any(is_weighted) {
                let message = format!(
                    "{name} weights GPUs but not gres/{shares}, so a job can fill a GPU that way and pay nothing for it"
                );
                let fix = format!("add GRES/{shares}, at a GPU's weight over its count");
                self.add("L4", weights_of(partition), message, fix, |jobs| jobs.partition == id && jobs.has_shares);
            }
        }
    }
}

fn weights_of(partition: &Partition) -> Place {
    at(&["partition", &partition.name, "TRESBillingWeights"])
}
