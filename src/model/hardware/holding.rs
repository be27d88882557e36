//! What a job holds on one node.

use std::hash::{Hash, Hasher};

use super::units::MiB;
use crate::base::{DeviceSet, NodeId};

/// What an attempt held on one node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub node: NodeId,
    pub tasks: u32,
    pub cpus: u32,
    pub memory: MiB,
    pub devices: DeviceSet,
    /// Shards or MPS units on `devices`. Zero if they were held whole.
    pub shares: u32,
}

/// Of what mostly tells one from another, since every start needs a hash.
impl Hash for Holding {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.node, self.memory.0 << 24 ^ u64::from(self.cpus), self.devices).hash(state);
    }
}
