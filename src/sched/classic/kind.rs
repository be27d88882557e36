//! Jobs that ask for the same resources, and jobs that run.

use std::rc::Rc;

use super::line::Line;
use crate::alloc::{Allocation, Demand};
use crate::base::{JobId, PartitionId, SimTime, define_id};
use crate::model::Holding;

define_id!(
    /// Jobs that ask for the same resources, whatever their time limits.
    KindId
);

pub struct Kind {
    pub partition: PartitionId,
    pub demand: Demand,
    /// No placement takes fewer.
    pub least_cpus: u32,
    pub line: Line,
    /// Kept only in a pool of processors.
    pub usual_placement: Option<Rc<Placement>>,
}

pub struct Running {
    pub due: SimTime,
    pub job: JobId,
    pub placement: Rc<Placement>,
}

pub(super) struct Placement {
    pub grants: Allocation,
    pub holdings: Vec<Holding>,
    pub cpus: u32,
    pub billing: f64,
}
