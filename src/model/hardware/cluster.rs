//! The hardware: nodes and their identified devices.

use std::sync::Arc;

use super::card::{Card, MigProfile};
use super::holding::Holding;
use super::topology::Topology;
use super::units::{MiB, ShareKind};
use crate::base::{CardId, DeviceSet, GpuTypeId, Id, IdVec, NodeId, NodeSet, Seconds};
use crate::model::policy::operations::Layouts;

#[derive(Clone, Debug, Default)]
pub struct Cluster {
    pub cards: IdVec<CardId, Card>,
    pub gpu_types: IdVec<GpuTypeId, GpuType>,
    pub nodes: IdVec<NodeId, Node>,
    pub topology: Option<Topology>,
}

/// A GPU type as Slurm knows it, on one card model: the same MIG profile on two models makes two.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuType {
    /// Empty for untyped GPUs.
    pub name: String,
    /// Unknown for a type that the catalogue lacks.
    pub card: Option<CardId>,
    pub is_slice: bool,
    pub profile: Option<MigProfile>,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// Cores that jobs may use.
    pub socket_cores: Vec<u32>,
    pub cpus_per_core: u32,
    /// The CPUs of CoreSpecCount or CpuSpecList, which no job may use.
    pub system_cpus: u32,
    /// RestrictedCoresPerGPU, in CPUs: only the job that holds a GPU may use these.
    pub cpus_kept_per_gpu: u32,
    /// Memory that jobs may use.
    pub memory: MiB,
    pub weight: u32,
    pub features: Vec<String>,
    /// False if it is configured as down or drained, and so never takes a job.
    pub in_service: bool,
    /// By Slurm's index.
    pub devices: Vec<Device>,
    pub sharing: Option<Sharing>,
    /// Generic resources that have a count but no identity.
    pub counted: Vec<CountedGres>,
    pub layout: DeviceLayout,
    /// Known only for a scenario's own groups of nodes.
    pub layouts: Option<Arc<Layouts>>,
    pub network_gbps: Option<f64>,
    pub delays: NodeDelays,
    /// SuspendTime: it is powered down when it has been idle for this long.
    pub powers_down_after: Option<Seconds>,
}

/// How long the site's own programs take on a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct NodeDelays {
    pub prolog: Seconds,
    pub epilog: Seconds,
    /// From ResumeProgram's start until the node is back.
    pub resume: Seconds,
}

/// A whole card or a MIG instance.
#[derive(Clone, Debug)]
pub struct Device {
    pub gpu_type: GpuTypeId,
    /// The part of an installed card that it stands for. The devices on one card add up to 1.
    pub card_share: f64,
    /// The sockets that it is near, as bits. Zero if it has no affinity.
    pub sockets: u64,
    /// Links to each device of the node. Empty if unknown.
    pub links: Vec<u8>,
    /// Shards or MPS units.
    pub shares: u32,
    /// The N of `/dev/nvidiaN`, if gres.conf names its file.
    pub minor_number: Option<u32>,
}

#[derive(Clone, Copy, Debug)]
pub struct Sharing {
    pub kind: ShareKind,
    /// gres.conf's `one_sharing`: only one device of the node is shared at a time.
    pub one_device_at_a_time: bool,
}

#[derive(Clone, Debug)]
pub struct CountedGres {
    pub name: String,
    pub kind: String,
    pub count: u64,
    pub consumable: bool,
}

/// A node's devices as sets, so that fitting a job needs no walk over them.
#[derive(Clone, Debug, Default)]
pub struct DeviceLayout {
    pub all: DeviceSet,
    pub by_type: Vec<(GpuTypeId, DeviceSet)>,
    /// Empty if no device has an affinity.
    pub by_socket: Vec<DeviceSet>,
    pub has_links: bool,
}

impl DeviceLayout {
    pub fn of(devices: &[Device], sockets: usize) -> Self {
        let those = |wanted: &dyn Fn(&Device) -> bool| (0..devices.len()).filter(|&i| wanted(&devices[i])).collect();
        let mut types: Vec<_> = devices.iter().map(|device| device.gpu_type).collect();
        types.sort();
        types.dedup();
        let bound_sockets = if devices.iter().any(|device| device.sockets != 0) { sockets } else { 0 };
        Self {
            all: those(&|_| true),
            by_type: types.into_iter().map(|kind| (kind, those(&|device| device.gpu_type == kind))).collect(),
            by_socket: (0..bound_sockets).map(|socket| those(&|device| device.sockets >> socket & 1 == 1)).collect(),
            has_links: devices.iter().any(|device| !device.links.is_empty()),
        }
    }
}

impl Node {
    pub const MOST_SOCKETS: u32 = 64;

    /// In service, with one thread to a core and no device.
    pub fn plain(socket_cores: Vec<u32>, memory: MiB) -> Self {
        Self {
            name: String::new(),
            socket_cores,
            cpus_per_core: 1,
            system_cpus: 0,
            cpus_kept_per_gpu: 0,
            memory,
            weight: 1,
            features: Vec::new(),
            in_service: true,
            devices: Vec::new(),
            sharing: None,
            counted: Vec::new(),
            layout: DeviceLayout::default(),
            layouts: None,
            network_gbps: None,
            delays: NodeDelays::default(),
            powers_down_after: None,
        }
    }

    pub fn cpus(&self) -> u32 {
        self.socket_cores.iter().sum::<u32>() * self.cpus_per_core
    }

    /// Its layouts, if it has more than one.
    pub fn schedule(&self) -> Option<&Layouts> {
        self.layouts.as_deref().filter(|layouts| layouts.all.len() > 1)
    }

    /// The sets of devices that can be on together, the usual one first.
    pub fn device_sets(&self) -> impl Iterator<Item = DeviceSet> {
        let scheduled = self.schedule().into_iter().flat_map(|layouts| &layouts.all).map(|layout| layout.devices);
        scheduled.chain(self.schedule().is_none().then_some(self.layout.all))
    }

    /// Those of its usual layout, in which each card counts once.
    pub fn usual_devices(&self) -> impl Iterator<Item = &Device> {
        self.device_sets().take(1).flat_map(|set| set.iter()).map(|index| &self.devices[index])
    }
}

impl Cluster {
    pub fn no_nodes(&self) -> NodeSet {
        NodeSet::none(self.nodes.len())
    }

    pub fn nodes_where(&self, wanted: impl Fn(&Node) -> bool) -> NodeSet {
        NodeSet::of(self.nodes.len(), self.nodes.ids().filter(|&id| wanted(&self.nodes[id])))
    }

    pub fn node_named(&self, name: &str) -> Option<NodeId> {
        let found = self.nodes.binary_search_by(|node| natural_order(&node.name, name));
        found.ok().map(Id::at)
    }

    pub fn devices(&self) -> impl Iterator<Item = &Device> {
        self.nodes.iter().flat_map(|node| &node.devices)
    }

    pub fn usual_devices(&self) -> impl Iterator<Item = &Device> {
        self.nodes.iter().flat_map(Node::usual_devices)
    }

    /// A card's "GB" are GiB to within a percent, unless the catalogue gives its usable memory.
    pub fn gpu_memory(&self, gpu_type: GpuTypeId) -> Option<MiB> {
        let kind = &self.gpu_types[gpu_type];
        let card = &self.cards[kind.card?];
        let by_slots = |profile: &MigProfile| f64::from(profile.slots) / f64::from(card.memory_slots());
        let whole = card.memory_gb.as_ref().map(|figure| figure.value);
        let gib = match &kind.profile {
            Some(profile) => profile.usable_gib.or_else(|| Some(whole? * by_slots(profile))),
            None => card.usable_memory.map(|usable| usable.0 as f64 / 1024.0).or(whole).filter(|_| !kind.is_slice),
        };
        gib.map(|gib| MiB((gib * 1024.0) as u64))
    }

    /// `None` if the devices are held whole.
    pub fn sharing_of(&self, held: &Holding) -> Option<ShareKind> {
        self.nodes[held.node].sharing.filter(|_| held.shares > 0).map(|sharing| sharing.kind)
    }

    /// How much of each of its devices a holding has.
    pub fn part_held(&self, held: &Holding) -> f64 {
        let units = |index: usize| f64::from(self.nodes[held.node].devices[index].shares);
        if held.shares == 0 { 1.0 } else { f64::from(held.shares) / held.devices.iter().map(units).sum::<f64>() }
    }
}

/// Slurm's order of nodes: n2 before n10.
pub fn natural_order(a: &str, b: &str) -> std::cmp::Ordering {
    fn pieces(name: &str) -> impl Iterator<Item = (usize, &[u8])> {
        name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|piece| {
            let digits = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
            if piece[0].is_ascii_digit() { (digits.len(), digits) } else { (usize::MAX, piece) }
        })
    }
    pieces(a).cmp(pieces(b)).then_with(|| a.cmp(b))
}
