//! What a live run leaves behind besides its Ledger.

use std::collections::BTreeMap;

use serde::Serialize;

use super::rows::Ledger;
use crate::base::{JobId, SimTime};

#[derive(Serialize)]
pub struct LiveRecord {
    /// Seconds of the trace for each second on the wall.
    pub speed_up: f64,
    pub wall_seconds: f64,
    /// What the built-in load took to start and end, on the wall: the mean of `overheads`.
    pub start_seconds: f64,
    pub driver: Option<String>,
    /// `None` if it ran to its end.
    pub stopped_because: Option<String>,
    #[serde(skip)]
    pub devices: Vec<LiveDevice>,
    #[serde(skip)]
    pub samples: Vec<Sample>,
    /// In seconds on the wall, for each job that reported its own.
    #[serde(skip)]
    pub overheads: BTreeMap<JobId, f64>,
    /// The same jobs in simulation.
    #[serde(skip)]
    pub simulated: Ledger,
}

/// The real device behind one of the scenario's.
#[derive(Clone, Serialize)]
pub struct LiveDevice {
    pub node: String,
    pub index: usize,
    pub uuid: String,
    pub name: String,
    pub card_uuid: String,
}

#[derive(Clone, Copy)]
pub struct Sample {
    pub time: SimTime,
    pub wall_seconds: f64,
    /// Its place in the record's devices.
    pub device: usize,
    pub reading: Reading,
}

/// `None` is unknown.
#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub memory_used_mib: Option<u64>,
    pub utilisation_percent: Option<u32>,
    pub card_watts: Option<f64>,
    /// Since the driver was loaded.
    pub card_joules: Option<f64>,
}
