//! What is free on one node, and what one job holds there.

use smallvec::SmallVec;

use crate::base::{DeviceSet, NodeId, PartitionId, UserId};
use crate::model::{Holding, MiB, Node};

pub type SocketCores = SmallVec<[u32; 4]>;
pub type Allocation = SmallVec<[Grant; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub node: NodeId,
    pub tasks: u32,
    pub cpus: u32,
    pub cores: SocketCores,
    pub memory: MiB,
    /// False if `memory` is only what the job asked for.
    pub holds_memory: bool,
    /// Held whole.
    pub devices: DeviceSet,
    /// Units on each device that the job shares.
    pub shares: Vec<(usize, u32)>,
    /// Amounts of the node's counted resources, by position.
    pub counted: Vec<(usize, u64)>,
    pub capped_by: Option<PartitionId>,
    pub sole_user: Option<UserId>,
}

impl Grant {
    /// All that a node has, its devices both whole and in shares. For counting only.
    pub fn everything(id: NodeId, node: &Node) -> Self {
        Self {
            node: id,
            tasks: 0,
            cpus: node.cpus(),
            cores: SmallVec::from_slice(&node.socket_cores),
            memory: node.memory,
            holds_memory: false,
            devices: node.layout.all,
            shares: node.devices.iter().map(|device| device.shares).enumerate().collect(),
            counted: node.counted.iter().map(|gres| gres.count).enumerate().collect(),
            capped_by: None,
            sole_user: None,
        }
    }

    pub fn holding(&self) -> Holding {
        Holding {
            node: self.node,
            tasks: self.tasks,
            cpus: self.cpus,
            memory: self.memory,
            devices: self.devices.with(self.shares.iter().map(|&(device, _)| device).collect()),
            shares: self.shares.iter().map(|&(_, units)| units).sum(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct NodeState {
    pub(super) free_cores: SocketCores,
    pub(super) free_cpus: u32,
    pub(super) free_memory: MiB,
    /// Neither held whole nor shared.
    pub(super) idle_devices: DeviceSet,
    pub(super) jobs: u32,
    pub(super) sole_user: Option<UserId>,
    /// Empty on a node without shards or MPS.
    pub(super) shares_used: Vec<u32>,
    pub(super) counted_free: Vec<u64>,
    pub(super) capped_cpus: Vec<(PartitionId, u32)>,
}

impl Clone for NodeState {
    fn clone(&self) -> Self {
        Self {
            free_cores: SmallVec::from_slice(&self.free_cores),
            shares_used: self.shares_used.clone(),
            counted_free: self.counted_free.clone(),
            capped_cpus: self.capped_cpus.clone(),
            ..*self
        }
    }

    fn clone_from(&mut self, other: &Self) {
        self.free_cores.clear();
        self.free_cores.extend(other.free_cores.iter().copied());
        self.shares_used.clone_from(&other.shares_used);
        self.counted_free.clone_from(&other.counted_free);
        self.capped_cpus.clone_from(&other.capped_cpus);
        (self.free_cpus, self.free_memory, self.idle_devices) =
            (other.free_cpus, other.free_memory, other.idle_devices);
        (self.jobs, self.sole_user) = (other.jobs, other.sole_user);
    }
}

impl NodeState {
    pub fn empty(node: &Node) -> Self {
        Self {
            free_cores: SmallVec::from_slice(&node.socket_cores),
            free_cpus: node.cpus(),
            free_memory: node.memory,
            idle_devices: node.layout.all,
            jobs: 0,
            sole_user: None,
            shares_used: vec![0; if node.sharing.is_some() { node.devices.len() } else { 0 }],
            counted_free: node.counted.iter().map(|gres| gres.count).collect(),
            capped_cpus: Vec::new(),
        }
    }

    /// Switches these devices on, and all others off. No job may be running.
    pub fn use_layout(&mut self, devices: DeviceSet) {
        debug_assert!(!self.is_busy(), "a node is rebuilt under a job");
        self.idle_devices = devices;
    }

    pub fn is_busy(&self) -> bool {
        self.jobs > 0
    }

    pub fn has_idle_device(&self) -> bool {
        !self.idle_devices.is_empty()
    }

    pub fn take(&mut self, grant: &Grant) {
        debug_assert!(grant.devices.without(self.idle_devices).is_empty(), "a device is held twice");
        self.free_cores.iter_mut().zip(&grant.cores).for_each(|(free, cores)| *free -= cores);
        self.free_cpus -= grant.cpus;
        if grant.holds_memory {
            self.free_memory.0 -= grant.memory.0;
        }
        self.idle_devices = self.idle_devices.without(grant.devices);
        for &(device, units) in &grant.shares {
            self.shares_used[device] += units;
            self.idle_devices = self.idle_devices.without(DeviceSet::single(device));
        }
        grant.counted.iter().for_each(|&(gres, amount)| self.counted_free[gres] -= amount);
        if let Some(partition) = grant.capped_by {
            *self.capped_cpus_mut(partition) += grant.cpus;
        }
        self.jobs += 1;
        self.sole_user = grant.sole_user;
    }

    pub fn release(&mut self, grant: &Grant) {
        self.free_cores.iter_mut().zip(&grant.cores).for_each(|(free, cores)| *free += cores);
        self.free_cpus += grant.cpus;
        if grant.holds_memory {
            self.free_memory.0 += grant.memory.0;
        }
        self.idle_devices = self.idle_devices.with(grant.devices);
        for &(device, units) in &grant.shares {
            self.shares_used[device] -= units;
            if self.shares_used[device] == 0 {
                self.idle_devices = self.idle_devices.with(DeviceSet::single(device));
            }
        }
        grant.counted.iter().for_each(|&(gres, amount)| self.counted_free[gres] += amount);
        if let Some(partition) = grant.capped_by {
            *self.capped_cpus_mut(partition) -= grant.cpus;
        }
        self.jobs -= 1;
        if self.jobs == 0 {
            self.sole_user = None;
        }
    }

    pub(super) fn cpus_used_by(&self, partition: PartitionId) -> u32 {
        self.capped_cpus.iter().find(|(known, _)| *known == partition).map_or(0, |&(_, cpus)| cpus)
    }

    fn capped_cpus_mut(&mut self, partition: PartitionId) -> &mut u32 {
        let position = self.capped_cpus.iter().position(|(known, _)| *known == partition).unwrap_or_else(|| {
            self.capped_cpus.push((partition, 0));
            self.capped_cpus.len() - 1
        });
        &mut self.capped_cpus[position].1
    }
}
