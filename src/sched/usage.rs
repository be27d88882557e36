//! What an allocation counts as: its TRES and its billing (tres.html).

use crate::alloc::Grant;
use crate::base::{NodeId, PartitionId};
use crate::model::{BillingRule, Partition, RecordedTres, Site, Tres, TresCounts};

/// The count of every TRES in `grants`, and their billing.
pub fn count(site: &Site, partition: &Partition, grants: &[Grant]) -> (TresCounts, f64) {
    count_with_licenses(site, partition, grants, &[])
}

pub fn count_with_licenses(
    site: &Site,
    partition: &Partition,
    grants: &[Grant],
    licenses: &[(usize, u32)],
) -> (TresCounts, f64) {
    let mut counts = TresCounts(smallvec::smallvec![0; site.tres.0.len()]);
    add_licenses(site, licenses, &mut counts);
    for grant in grants {
        let totals = counts.0.iter_mut().zip(site.tres.0.iter());
        totals.for_each(|(total, tres)| *total = total.saturating_add(amount(site, grant, tres)));
    }
    let billing = billing(site, partition, &counts);
    counts.set_billing(billing as u64);
    (counts, billing)
}

fn add_licenses(site: &Site, licenses: &[(usize, u32)], counts: &mut TresCounts) {
    for &(license, count) in licenses {
        let is_it = |tres: &Tres| matches!(tres, Tres::License(name) if *name == site.licenses[license].name);
        site.tres.0.iter().position(is_it).inspect(|&place| counts.0[place] += u64::from(count));
    }
}

fn all_licenses(site: &Site) -> Vec<(usize, u32)> {
    site.licenses.iter().map(|license| license.count).enumerate().collect()
}

#[inline(always)]
fn amount(site: &Site, grant: &Grant, tres: &Tres) -> u64 {
    let node = &site.cluster.nodes[grant.node];
    match tres {
        Tres::Cpu => grant.cpus.into(),
        Tres::Memory => grant.memory.0,
        Tres::Node => 1,
        Tres::Billing | Tres::License(_) => 0,
        Tres::Gres { name, kind } => {
            let is_kind =
                |found: &str| kind.as_ref().is_none_or(|kind| kind == found || kind.eq_ignore_ascii_case(found));
            let device_is_kind = |device: usize| is_kind(&site.cluster.gpu_types[node.devices[device].gpu_type].name);
            if name == "gpu" && kind.is_none() {
                grant.devices.len().into()
            } else if name == "gpu" {
                grant.devices.iter().filter(|&device| device_is_kind(device)).count() as u64
            } else if node.sharing.is_some_and(|sharing| sharing.kind.name() == name) {
                grant
                    .shares
                    .iter()
                    .filter(|(device, _)| device_is_kind(*device))
                    .map(|&(_, units)| u64::from(units))
                    .sum()
            } else {
                let is_it =
                    |position: usize| node.counted[position].name == *name && is_kind(&node.counted[position].kind);
                grant.counted.iter().filter(|(position, _)| is_it(*position)).map(|(_, amount)| amount).sum()
            }
        }
    }
}

/// With its fraction, which fair-share keeps.
pub fn billing(site: &Site, partition: &Partition, counts: &TresCounts) -> f64 {
    if partition.billing_weights.is_empty() {
        return counts.cpus() as f64;
    }
    let (mut largest, mut sum) = (0.0, 0.0);
    for &(tres, weight) in &partition.billing_weights {
        let term = counts.of(tres) as f64 * weight;
        match (site.policy.priority.billing, &site.tres.0[tres]) {
            (_, Tres::Billing) => {}
            (BillingRule::Sum, _) | (_, Tres::License(_)) | (BillingRule::MaxTresGres, Tres::Gres { .. }) => {
                sum += term
            }
            _ => largest = term.max(largest),
        }
    }
    sum + largest
}

/// Every TRES that the partition's nodes have.
pub fn capacity(site: &Site, partition: &Partition) -> TresCounts {
    let everything: Vec<_> = partition.nodes.iter().map(|id| Grant::everything(id, &site.cluster.nodes[id])).collect();
    count_with_licenses(site, partition, &everything, &all_licenses(site)).0
}

/// Every TRES of one partition, or of the whole cluster. A node is billed by the partition that bills it most.
pub fn total_tres(site: &Site, only: Option<PartitionId>) -> TresCounts {
    let mut totals = TresCounts(smallvec::smallvec![0; site.tres.0.len()]);
    let mut all_billing = 0.0;
    let is_counted = |node: NodeId| only.is_none_or(|partition| site.partitions[partition].nodes.contains(node));
    for (id, node) in site.cluster.nodes.entries().filter(|&(id, _)| is_counted(id)) {
        let everything = Grant::everything(id, node);
        let counts = TresCounts(site.tres.0.iter().map(|tres| amount(site, &everything, tres)).collect());
        totals.0.iter_mut().zip(&counts.0).for_each(|(total, count)| *total = total.saturating_add(*count));
        let partitions = site.partitions.entries().filter(|&(partition, _)| only.is_none_or(|only| only == partition));
        let with_node = partitions.filter(|(_, partition)| partition.nodes.contains(id));
        all_billing += with_node.map(|(_, partition)| billing(site, partition, &counts)).fold(0.0, f64::max);
    }
    add_licenses(site, &all_licenses(site), &mut totals);
    totals.set_billing(all_billing as u64);
    totals
}

/// The site's TRES of an allocation that sacct recorded, and what this partition bills for it.
pub fn count_recorded(site: &Site, partition: Option<PartitionId>, held: &RecordedTres) -> (TresCounts, f64) {
    let amount = |tres: &Tres| match tres {
        Tres::Cpu => held.cpus.unwrap_or(held.nodes).into(),
        Tres::Memory => held.memory.unwrap_or_default().0,
        Tres::Node => held.nodes.into(),
        Tres::Billing => 0,
        Tres::Gres { name, kind } => held.count_of(name, kind.as_deref()),
        Tres::License(name) => {
            held.licenses.iter().filter(|(held, _)| held == name).map(|&(_, count)| u64::from(count)).sum()
        }
    };
    let mut counts = TresCounts(site.tres.0.iter().map(amount).collect());
    let billing = partition.map_or(counts.cpus() as f64, |id| billing(site, &site.partitions[id], &counts));
    counts.set_billing(billing as u64);
    (counts, billing)
}
