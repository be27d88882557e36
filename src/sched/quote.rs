//! What a request would get and be billed on an empty cluster.

use super::resolve::{self, EmptyCluster};
use super::usage;
use crate::alloc::Demand;
use crate::base::{Id, NodeSet, PartitionId, UserId};
use crate::model::{MiB, NodeRange, Request, Resources, Site};

#[derive(Clone, Debug)]
pub struct Quote {
    pub partition: PartitionId,
    pub nodes: u32,
    pub cpus: u64,
    pub memory: MiB,
    /// Held whole.
    pub devices: u32,
    pub shares: u32,
    pub billing: f64,
}

pub struct Quoter<'a> {
    site: &'a Site,
    empty: EmptyCluster<'a>,
}

impl<'a> Quoter<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self { site, empty: EmptyCluster::new(&site.cluster) }
    }

    /// In the first partition on its list that could hold it.
    pub fn of_request(&mut self, request: &Request) -> Option<Quote> {
        let site = self.site;
        let named = request.partitions.iter().filter_map(|name| site.partition_named(name));
        let mut partitions = named.chain(site.default_partition.filter(|_| request.partitions.is_empty()));
        partitions.find_map(|partition| self.in_partition(partition, &request.resources))
    }

    /// With the partition's defaults. `None` if Slurm would refuse it.
    pub fn demand(&self, id: PartitionId, resources: &Resources) -> Option<Demand> {
        resolve::demand(self.site, id, resources, UserId::at(0), self.site.partitions[id].defaults).ok()
    }

    /// On `count` of `nodes`, as if a busier cluster had left it just those.
    pub fn on_nodes(&mut self, id: PartitionId, demand: &Demand, nodes: &NodeSet, count: u32) -> Option<Quote> {
        let forced = Demand { nodes: NodeRange::exactly(count), ..demand.clone() };
        self.among(id, &forced, nodes)
    }

    pub fn in_partition(&mut self, id: PartitionId, resources: &Resources) -> Option<Quote> {
        let demand = self.demand(id, resources)?;
        self.among(id, &demand, &demand.allowed)
    }

    /// On those of `nodes` that it may use.
    pub fn among(&mut self, id: PartitionId, demand: &Demand, nodes: &NodeSet) -> Option<Quote> {
        let (partition, grants) =
            (&self.site.partitions[id], self.empty.trial(demand, &nodes.shared_with(&demand.allowed))?);
        Some(Quote {
            partition: id,
            nodes: grants.len() as u32,
            cpus: grants.iter().map(|grant| u64::from(grant.cpus)).sum(),
            memory: MiB(grants.iter().map(|grant| grant.memory.0).sum()),
            devices: grants.iter().map(|grant| grant.devices.len()).sum(),
            shares: grants.iter().map(|grant| grant.holding().shares).sum(),
            billing: usage::count(self.site, partition, &grants).1,
        })
    }
}
