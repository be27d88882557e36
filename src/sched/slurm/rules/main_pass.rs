//! The main scheduler (sched_config.html). It takes the queue in order, and does not look ahead.
//!
//! For each job, or each task of an array in turn:
//!
//! 1. Skip it if its partition has had `partition_job_depth` jobs.
//! 2. End the pass after `sched_max_job_start` starts, or after `default_queue_depth` jobs. The pass that comes every
//!    `sched_interval` has no such depth.
//! 3. Skip it if a job ahead has blocked its partition or reservation.
//! 4. Skip it if it lacks a licence, or under `bf_licenses` end the pass. Skip it if a limit holds it, and under
//!    `assoc_limit_stop` let it block those behind it. A heterogeneous job is left to backfill, and always blocks.
//! 5. Start it, or preempt for it, on nodes that are neither reserved for others nor closed by a job ahead.
//! 6. If it only lacks free nodes, it blocks its partition, and closes that partition's nodes to all behind it.

use std::ops::ControlFlow;

use super::controller::Controller;
use super::limits::Stage;
use super::start::{self, Attempt};
use crate::base::{IdVec, NodeSet, PartitionId, ReservationId};
use crate::sched::slurm::state::{Depth, Entry, ShapeId};

pub fn run(slurm: &mut Controller, queue: &[Entry], depth: Depth) {
    let mut pass = MainPass::new(slurm, depth);
    _ = queue.iter().try_for_each(|entry| pass.consider(slurm, entry, &mut Unaided));
}

pub struct MainPass {
    depth: Depth,
    seen: u32,
    started: u32,
    seen_in_partition: IdVec<PartitionId, u32>,
    open_nodes: NodeSet,
    pub blocked_partitions: IdVec<PartitionId, bool>,
    blocked_reservations: Vec<ReservationId>,
}

impl MainPass {
    pub fn new(slurm: &Controller, depth: Depth) -> Self {
        let mut open_nodes = slurm.running.up.clone();
        slurm
            .completions
            .pausing(slurm.now)
            .for_each(|partition| open_nodes.remove_all(&slurm.site.partitions[partition].nodes));
        Self {
            depth,
            seen: 0,
            started: 0,
            seen_in_partition: slurm.site.partitions.map(|_| 0),
            open_nodes,
            blocked_partitions: slurm.site.partitions.map(|_| false),
            blocked_reservations: Vec::new(),
        }
    }

    /// Takes one entry through all the steps. Breaks if the pass is over.
    pub fn consider(&mut self, slurm: &mut Controller, entry: &Entry, select: &mut impl Select) -> ControlFlow<()> {
        let settings = &slurm.site.policy.main;
        while entry.is_single_entry || slurm.offers_task(entry.record) {
            // Step 1.
            self.seen_in_partition[entry.partition] += 1;
            if settings.partition_depth.is_some_and(|most| self.seen_in_partition[entry.partition] > most) {
                break;
            }
            // Step 2.
            let is_too_deep = self.depth == Depth::Limited && self.seen > settings.queue_depth;
            if is_too_deep || settings.max_starts.is_some_and(|most| self.started >= most) {
                return ControlFlow::Break(());
            }
            self.seen += 1;
            // Step 3.
            let is_blocked = match entry.key.reservation {
                Some(reservation) => self.blocked_reservations.contains(&reservation),
                None => self.blocked_partitions[entry.partition],
            };
            let lacks_license = !is_blocked && !slurm.has_licenses_for(&entry.key);
            if lacks_license && slurm.site.policy.backfill.plans_licenses {
                return ControlFlow::Break(());
            } else if is_blocked || lacks_license || !self.start_or_block(slurm, entry, select) {
                break;
            }
            self.started += 1;
            if entry.is_single_entry {
                break;
            }
        }
        ControlFlow::Continue(())
    }

    /// Steps 4 to 6. Returns whether the job started.
    fn start_or_block(&mut self, slurm: &mut Controller, entry: &Entry, select: &mut impl Select) -> bool {
        let (site, key) = (slurm.site, &entry.key);
        let (limits_block, needed) = (site.policy.main.limits_block, slurm.demand(key).nodes.min);
        let must_block = match slurm.limit_in_the_way(key) {
            _ if entry.is_component => true,
            _ if start::is_under_usage_threshold(slurm, entry.qos, entry.association) => false,
            Some((Stage::BeforeChoice, _)) => limits_block,
            _ if !site.partitions[entry.partition].nodes.shares_at_least(&self.open_nodes, needed) => true,
            Some((Stage::AfterChoice, _)) => limits_block,
            None => {
                let mut nodes = slurm.demand(key).allowed.shared_with(&self.open_nodes);
                if !slurm.reservations.keep_open_now(slurm.now, key, key.planned_limit(), &mut nodes) {
                    return false;
                }
                match select.try_to_start(slurm, entry, &nodes) {
                    Attempt::Started => return true,
                    Attempt::Held => limits_block,
                    Attempt::Busy if select.could_fit(slurm, key.shape, &nodes) => true,
                    Attempt::Busy => {
                        // A job that finds too few nodes in its reservation closes them all.
                        key.reservation.inspect(|&id| self.open_nodes.remove_all(&site.reservations[id].nodes));
                        false
                    }
                }
            }
        };
        if must_block && start::may_keep_nodes(slurm, entry) {
            self.block(slurm, entry);
        }
        false
    }

    /// A job in a reservation blocks only that reservation, and one with `--nodelist` closes only those nodes.
    fn block(&mut self, slurm: &Controller, entry: &Entry) {
        let demand = slurm.demand(&entry.key);
        match (entry.key.reservation, &demand.required) {
            (Some(reservation), _) => self.blocked_reservations.push(reservation),
            (None, Some(required)) if required.len() >= demand.nodes.min => self.open_nodes.remove_all(required),
            (None, _) => {
                self.blocked_partitions[entry.partition] = true;
                self.open_nodes.remove_all(&slurm.site.partitions[entry.partition].nodes);
            }
        }
    }
}

/// The two questions that the main pass asks about nodes. A cache may know an answer in advance.
pub trait Select {
    fn try_to_start(&mut self, slurm: &mut Controller, entry: &Entry, nodes: &NodeSet) -> Attempt {
        start::try_to_start(slurm, entry, nodes, entry.key.limit)
    }

    /// Whether the shape would fit on `nodes` if they were empty.
    fn could_fit(&mut self, slurm: &mut Controller, shape: ShapeId, nodes: &NodeSet) -> bool {
        slurm.shapes.could_fit(shape, nodes)
    }
}

/// Works out every answer afresh.
pub struct Unaided;

impl Select for Unaided {}
