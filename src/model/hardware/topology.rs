//! The network, as topology.conf describes it.

use crate::base::{IdVec, NodeId};

#[derive(Clone, Debug)]
pub enum Topology {
    Tree(Tree),
    Blocks(Blocks),
}

/// `topology/tree`.
#[derive(Clone, Debug)]
pub struct Tree {
    /// In the order of topology.conf.
    pub switches: Vec<Switch>,
    pub leaf_of: IdVec<NodeId, usize>,
    /// `TopologyParam=TopoOptional`: only jobs with `--switches` are placed by the tree.
    pub is_optional: bool,
}

#[derive(Clone, Debug)]
pub struct Switch {
    /// 0 for a leaf.
    pub level: u32,
    /// The switch itself and all above it, the lowest first.
    pub upwards: Vec<usize>,
}

impl Tree {
    /// Half the number of hops between two leaves, if they are connected.
    pub fn distance(&self, from: usize, to: usize) -> Option<u32> {
        let shared = self.switches[from].upwards.iter().find(|above| self.switches[to].upwards.contains(above))?;
        Some(self.switches[*shared].level)
    }
}

/// `topology/block`.
#[derive(Clone, Debug)]
pub struct Blocks {
    pub base_block_of: IdVec<NodeId, usize>,
    /// The nodes of a base block.
    pub base_size: u32,
    /// For each of BlockSizes, how many neighbouring base blocks make one such block. The first is 1.
    pub spans: Vec<usize>,
}
