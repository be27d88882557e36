//! How a cluster is run from day to day: MIG layouts that change, maintenance, failures and idle jobs.

use std::ops::Range;

use super::calendar::{OutageKind, Timetable};
use crate::base::{CardId, DeviceSet, NodeId, NodeSet, Seconds, SimTime};

#[derive(Clone, Debug, Default)]
pub struct Operations {
    pub maintenance: Vec<Maintenance>,
    pub failures: Option<Failures>,
    /// For jobs whose class says nothing of it.
    pub checkpoint_every: Option<Seconds>,
    pub end_idle_after: Option<Seconds>,
}

#[derive(Clone, Debug)]
pub struct Maintenance {
    pub nodes: NodeSet,
    pub first: Range<SimTime>,
    pub every: Option<Seconds>,
    pub kind: OutageKind,
}

/// Each node fails by itself, at exponential intervals.
#[derive(Clone, Debug)]
pub struct Failures {
    pub nodes: NodeSet,
    pub mean_uptime: Seconds,
    pub mean_repair: Seconds,
    pub seed: u64,
}

/// The ways in which a group's nodes have their cards divided. The devices of all exist from the start.
#[derive(Clone, Debug)]
pub struct Layouts {
    pub group: String,
    /// The usual one first.
    pub all: Vec<Layout>,
    pub rebuild_time: Seconds,
    /// Jobs that are still running then are ended.
    pub longest_drain: Seconds,
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub name: String,
    pub devices: DeviceSet,
    /// `None` for the usual one.
    pub during: Option<Timetable>,
    /// By their index on the node, each with its profiles and their counts.
    pub cards: Vec<(CardId, Vec<(String, u32)>)>,
}

impl Layouts {
    /// The first whose time it is.
    pub fn wanted_at(&self, time: SimTime) -> usize {
        self.all
            .iter()
            .position(|layout| layout.during.as_ref().is_some_and(|timetable| timetable.contains(time)))
            .unwrap_or(0)
    }

    pub fn next_boundary(&self, after: SimTime) -> SimTime {
        let boundaries = self.all.iter().filter_map(|layout| Some(layout.during.as_ref()?.next_boundary(after)));
        boundaries.min().unwrap_or(SimTime::NEVER)
    }
}

/// A time in which a node took no new job, for a cause that only the run decided.
#[derive(Clone, Debug, PartialEq)]
pub struct Closure {
    pub node: NodeId,
    pub during: Range<SimTime>,
    pub purpose: ClosedFor,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClosedFor {
    Repair,
    Maintenance,
    NewLayout,
}
