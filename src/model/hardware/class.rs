//! Kinds of job: what limits them, what they need of a device, and where they cannot run.

use std::sync::Arc;

use super::cluster::Cluster;
use super::units::{MiB, ShareKind};
use crate::base::{CardId, GpuTypeId, IdVec, Seconds};

/// What sets the speed of a job's kernels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    Tensor,
    Fp32,
    Fp64,
    Bandwidth,
    /// Any card is fast enough.
    Host,
}

impl Bound {
    pub const NAMED: [(&'static str, Self); 5] = [
        ("tensor", Self::Tensor),
        ("fp32", Self::Fp32),
        ("fp64", Self::Fp64),
        ("bandwidth", Self::Bandwidth),
        ("host", Self::Host),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

#[derive(Clone, Debug)]
pub struct JobClass {
    pub name: String,
    pub limited_by: Bound,
    /// The card on which a job of this class takes its stated run time, whole and alone.
    pub reference: CardId,
    /// What others have measured for such work.
    pub published: Option<Arc<PublishedSpeeds>>,
    /// Where in their ranges the speeds of other cards than the reference are taken.
    pub card_speeds: SpeedEnd,
    /// On each device that it holds.
    pub gpu_memory: MiB,
    /// The share of its run time, on the reference card, in which its kernels run.
    pub busy: f64,
    /// The share of a whole card that its kernels can fill.
    pub fills: f64,
    /// Whether the GPUs of one job work together through NCCL.
    pub uses_nccl: bool,
    /// What each of those GPUs sends to the others, for each second of stated run time.
    pub exchange_gb_s: f64,
    pub checkpoint_every: Option<Seconds>,
    pub not_on: Vec<Unsuitable>,
    /// What a live run starts for it, in place of the built-in load.
    pub command: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum SpeedEnd {
    Low,
    #[default]
    Typical,
    High,
}

impl SpeedEnd {
    pub const NAMED: [(&'static str, Self); 3] = [("low", Self::Low), ("typical", Self::Typical), ("high", Self::High)];
}

#[derive(Debug)]
pub struct PublishedSpeeds {
    pub sources: String,
    pub by_card: IdVec<CardId, Option<PublishedSpeed>>,
}

/// A whole job's speed, against one card that is the same for all.
#[derive(Clone, Copy, Debug)]
pub struct PublishedSpeed {
    /// The same for the forms of one GPU, which the measurements do not tell apart.
    pub family: usize,
    pub low: f64,
    pub median: f64,
    pub high: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Unsuitable {
    Card(CardId),
    GpuType(GpuTypeId),
    Slices,
    Shared(ShareKind),
}

/// Why a job failed on the devices that it was given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Failure {
    OutOfGpuMemory,
    NcclOnMig,
    UnsuitableDevice,
    SlowNetwork,
}

impl Failure {
    pub const ALL: [Self; 4] = [Self::OutOfGpuMemory, Self::NcclOnMig, Self::UnsuitableDevice, Self::SlowNetwork];

    pub fn name(self) -> &'static str {
        match self {
            Self::OutOfGpuMemory => "out_of_gpu_memory",
            Self::NcclOnMig => "nccl_on_mig",
            Self::UnsuitableDevice => "unsuitable_device",
            Self::SlowNetwork => "slow_network",
        }
    }
}

impl JobClass {
    /// Why a job that holds `devices` devices, one of them of this type, would fail even with no neighbour.
    pub fn failure_on(
        &self,
        cluster: &Cluster,
        gpu_type: GpuTypeId,
        shared: Option<ShareKind>,
        devices: u32,
    ) -> Option<Failure> {
        let kind = &cluster.gpu_types[gpu_type];
        let rules_it_out = |unsuitable: &Unsuitable| match *unsuitable {
            Unsuitable::Card(card) => kind.card == Some(card),
            Unsuitable::GpuType(other) => other == gpu_type,
            Unsuitable::Slices => kind.is_slice,
            Unsuitable::Shared(way) => shared == Some(way),
        };
        if self.not_on.iter().any(rules_it_out) {
            Some(Failure::UnsuitableDevice)
        } else if kind.is_slice && devices > 1 && self.uses_nccl {
            Some(Failure::NcclOnMig)
        } else {
            cluster.gpu_memory(gpu_type).filter(|&memory| memory < self.gpu_memory).map(|_| Failure::OutOfGpuMemory)
        }
    }
}
