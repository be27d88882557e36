//! Trackable resources: what weights and limits count.

use smallvec::SmallVec;

use crate::base::{Id, IdVec, TresId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Tres {
    Cpu,
    Memory,
    Node,
    Billing,
    /// `gres/gpu` and `gres/gpu:TYPE` are separate, and count the same cards.
    Gres {
        name: String,
        kind: Option<String>,
    },
    /// In lower case.
    License(String),
}

/// The TRES that some weight or limit names. No other can change a result.
#[derive(Clone, Debug)]
pub struct TresTable(pub IdVec<TresId, Tres>);

impl Default for TresTable {
    fn default() -> Self {
        Self(vec![Tres::Cpu, Tres::Memory, Tres::Node, Tres::Billing].into())
    }
}

impl TresTable {
    pub fn intern(&mut self, tres: Tres) -> TresId {
        self.0.id_where(|known| *known == tres).unwrap_or_else(|| self.0.push(tres))
    }
}

/// A count for each entry of the [`TresTable`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TresCounts(pub SmallVec<[u64; 8]>);

impl TresCounts {
    pub fn of(&self, tres: TresId) -> u64 {
        self.0[tres.index()]
    }

    pub fn cpus(&self) -> u64 {
        self.0[0]
    }

    pub fn memory(&self) -> u64 {
        self.0[1]
    }

    pub fn set_cpus_and_memory(&mut self, cpus: u64, memory: u64) {
        self.0[..2].copy_from_slice(&[cpus, memory]);
    }

    pub fn nodes(&self) -> u64 {
        self.0[2]
    }

    pub fn set_billing(&mut self, billing: u64) {
        self.0[3] = billing;
    }
}

/// A weight for each unit of some TRES. Memory is per MiB.
pub type TresWeights = Vec<(TresId, f64)>;
