//! What is free on one node, and what one job holds there.

use smallvec::SmallVec;

use super::demand::{Demand, Tenancy};
use super::occupants::{Occupants, Seat, Tenant};
use crate::base::{DeviceSet, NodeId, PartitionId};
use crate::model::{Holding, MiB, Node};

pub type SocketCores = SmallVec<[u32; 4]>;
pub type Allocation = SmallVec<[Grant; 1]>;

#[derive(Clone, Debug, PartialEq)]
pub struct Grant {
    pub node: NodeId,
    pub tasks: u32,
    pub cpus: u32,
    /// Only those that were idle, if it shares cores with other jobs.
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
    pub tenant: Option<Tenant>,
    pub seat: Option<Seat>,
    /// RestrictedCoresPerGPU: the CPUs of its GPUs that it does not use, and that no other job may.
    pub unused_cpus: u32,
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
            tenant: None,
            seat: None,
            unused_cpus: 0,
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
    /// `None` while no job here is a tenant or has a seat.
    pub(super) occupants: Option<Box<Occupants>>,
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
            occupants: self.occupants.clone(),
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
        self.occupants.clone_from(&other.occupants);
        self.jobs = other.jobs;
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
            occupants: None,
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
        if grant.seat.is_none() {
            self.free_cpus -= grant.cpus + grant.unused_cpus;
        }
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
        if grant.tenant.is_some() || grant.seat.is_some() {
            self.change_occupants(grant, |occupants| {
                occupants.tenants.extend(grant.tenant);
                occupants.seats.extend(grant.seat.map(|seat| (seat, grant.cpus)));
            });
        }
    }

    /// Keeps the idle CPUs in step with what the grant's partition occupies.
    #[inline(never)]
    fn change_occupants(&mut self, grant: &Grant, change: impl FnOnce(&mut Occupants)) {
        let occupants = self.occupants.get_or_insert_default();
        let occupied =
            |occupants: &Occupants| grant.seat.map_or(0, |seat| i64::from(occupants.occupied_by(seat.partition)));
        let mut idle = i64::from(self.free_cpus) - i64::from(occupants.overcommitted) + occupied(occupants);
        change(occupants);
        idle -= occupied(occupants);
        (self.free_cpus, occupants.overcommitted) = (idle.max(0) as u32, (-idle).max(0) as u32);
        self.occupants.take_if(|occupants| occupants.tenants.is_empty() && occupants.seats.is_empty());
    }

    /// Leaves a job no more than so many of the idle CPUs, and only these of the devices. For trials only.
    pub fn confine(&mut self, most_cpus: u32, devices: DeviceSet) {
        self.free_cpus = self.free_cpus.min(most_cpus);
        self.idle_devices = self.idle_devices.shared_with(devices);
    }

    pub fn free_cpus(&self) -> u32 {
        self.free_cpus
    }

    pub fn release(&mut self, grant: &Grant) {
        self.free_cores.iter_mut().zip(&grant.cores).for_each(|(free, cores)| *free += cores);
        if grant.seat.is_none() {
            self.free_cpus += grant.cpus + grant.unused_cpus;
        }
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
        if self.occupants.is_some() {
            self.change_occupants(grant, |Occupants { tenants, seats, .. }| {
                tenants.extract_if(.., |tenant| Some(*tenant) == grant.tenant).next();
                seats.extract_if(.., |&mut (seat, cpus)| (Some(seat), cpus) == (grant.seat, grant.cpus)).next();
            });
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

/// Whether another user has a job here, and either that job or this one wants the node to its own user.
pub fn is_kept_from_user(demand: &Demand, state: &NodeState) -> bool {
    let mut tenants = state.occupants.iter().flat_map(|occupants| &occupants.tenants);
    tenants
        .any(|&(user, is_exclusive)| Some(user) != demand.user && (is_exclusive || demand.tenancy == Tenancy::OnlyUser))
}
