//! A scheduler of the user's own, in the place of Slurm's two passes. Slurm's other rules stay: what is refused,
//! dependencies, priorities, limits, reservations, placement and time limits.

use super::interface::{self, Mode};
use super::slurm::driver::{Driver, Passes};
use super::slurm::observe::view::QueueView;
use super::slurm::plain::Plain;
use super::slurm::rules::{Attempt, Controller, start};
use super::slurm::state::{Change, Depth, Entry, ShapeId};
use crate::alloc::devices_needed;
use crate::base::{Clock, Id, NodeSet};
use crate::model::Site;

/// Decides which waiting jobs to start.
pub trait Scheduler {
    /// Called whenever Slurm would run its main pass: soon after each submission and each end, and every `sched_interval`.
    fn pass(&mut self, cluster: &mut Cluster);
}

/// A job in the queue, in one of the partitions that it asked for. The tasks of an array wait as one job.
#[derive(Clone, Copy, Debug)]
pub struct WaitingJob {
    /// When it was submitted, in seconds on the trace's clock.
    pub submit: i64,
    /// Its time limit in seconds. A scheduler never learns how long a job will really run.
    pub time_limit: i64,
    /// The priority that Slurm gives it.
    pub priority: u32,
    /// The least number of nodes that it needs.
    pub nodes: u32,
    /// The CPUs that it asked for.
    pub cpus: u64,
    /// The least number of GPUs that it needs.
    pub gpus: u32,
    /// Jobs of one user have the same number.
    pub user: usize,
    /// The partition's place among those of the site.
    pub partition: usize,
    place: usize,
    pass: u64,
}

/// A job that holds nodes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RunningJob {
    /// When it started, in seconds on the trace's clock.
    pub start: i64,
    /// When its time limit falls due.
    pub due: i64,
    /// How many nodes it is on.
    pub nodes: u32,
    /// The CPUs that it holds.
    pub cpus: u64,
    /// The GPUs that it holds whole.
    pub gpus: u32,
    /// As [`WaitingJob::user`].
    pub user: usize,
    /// As [`WaitingJob::partition`].
    pub partition: usize,
}

/// The cluster as a [`Scheduler`] sees it during one pass.
pub struct Cluster<'p, 'site> {
    slurm: &'p mut Controller<'site>,
    queue: &'p [Entry],
    pass: u64,
}

impl Cluster<'_, '_> {
    /// Seconds on the trace's clock.
    pub fn now(&self) -> i64 {
        self.slurm.now.0
    }

    /// The jobs that may start, in the order in which Slurm would try them.
    pub fn waiting(&self) -> Vec<WaitingJob> {
        let waiting = |(place, entry): (usize, &Entry)| {
            let shape = &self.slurm.shapes[entry.key.shape];
            WaitingJob {
                submit: self.slurm.pending[entry.record].submit.0,
                time_limit: entry.key.planned_limit().0,
                priority: entry.priority(),
                nodes: shape.demand.nodes.min,
                cpus: shape.asked.cpus(),
                gpus: if shape.demand.gpus.is_some() { devices_needed(&shape.demand) } else { 0 },
                user: entry.user.index(),
                partition: entry.partition.index(),
                place,
                pass: self.pass,
            }
        };
        self.queue.iter().enumerate().filter(|(_, entry)| self.slurm.offers_task(entry.record)).map(waiting).collect()
    }

    /// The jobs that run now, in no particular order.
    pub fn running(&self) -> Vec<RunningJob> {
        let jobs = self.slurm.running.jobs.entries().map(|(_, run)| RunningJob {
            start: run.start.0,
            due: run.due.0,
            nodes: run.allocation.len() as u32,
            cpus: run.counts.cpus(),
            gpus: run.allocation.iter().map(|grant| grant.devices.len()).sum(),
            user: run.record.user.index(),
            partition: run.partition.index(),
        });
        jobs.collect()
    }

    /// Starts the job, or an array's next task, if it fits and no limit or reservation forbids it. Returns whether it
    /// started. Where the site has preemption, a job that does not fit evicts others, and can start in a later pass.
    ///
    /// A job must come from this pass's [`Self::waiting`]. Any other does not start.
    pub fn try_to_start(&mut self, job: &WaitingJob) -> bool {
        let slurm = &mut *self.slurm;
        let Some(entry) = self.queue.get(job.place).filter(|_| job.pass == self.pass) else { return false };
        let mut nodes = slurm.demand(&entry.key).allowed.shared_with(&slurm.running.up);
        slurm.offers_task(entry.record)
            && slurm.limit_in_the_way(&entry.key).is_none()
            && slurm.reservations.keep_open_now(slurm.now, &entry.key, entry.key.planned_limit(), &mut nodes)
            && start::try_to_start(slurm, entry, &nodes, entry.key.limit) == Attempt::Started
    }
}

struct Custom<'a> {
    scheduler: &'a mut dyn Scheduler,
    /// It keeps the queue in order.
    plain: Plain<'a>,
    passes: u64,
}

pub fn with_slurms_rules<'a>(
    site: &'a Site,
    clock: Clock,
    scheduler: &'a mut dyn Scheduler,
) -> Box<dyn interface::Scheduler + 'a> {
    Box::new(Driver::new(site, clock, Mode::default(), Custom { scheduler, plain: Plain::new(site, clock), passes: 0 }))
}

impl Passes for Custom<'_> {
    fn note(&mut self, slurm: &mut Controller, change: &Change) {
        self.plain.note(slurm, change);
    }

    fn main_pass(&mut self, slurm: &mut Controller, _: Depth) {
        self.passes += 1;
        self.scheduler.pass(&mut Cluster { queue: self.plain.in_order(slurm.site), slurm, pass: self.passes });
    }

    fn backfill(&mut self, _: &mut Controller) {}
}

impl QueueView for Custom<'_> {
    fn entry_at(&mut self, slurm: &Controller, rank: usize) -> Option<&Entry> {
        self.plain.entry_at(slurm, rank)
    }

    fn fits(&mut self, slurm: &Controller, shape: ShapeId, nodes: &NodeSet) -> bool {
        self.plain.fits(slurm, shape, nodes)
    }

    fn keeps_causes(&mut self) -> bool {
        false
    }
}
