//! All that slurmctld holds in memory. The other rules are functions of it.

use super::completion::Completions;
use super::fair_share::FairShare;
use super::gang::Gang;
use super::licenses::Licenses;
use super::limits::{Limits, Verdict};
use super::power::Power;
use super::priority::Priorities;
use super::reservations::Reservations;
use crate::alloc::{Demand, Placer};
use crate::base::{Clock, JobId, SimTime, Slab};
use crate::model::{Directory, Reason, Site};
use crate::sched::interface::Decision;
use crate::sched::slurm::state::{
    Change, Conditions, JobRecord, PendingId, RunningJobs, SchedulingKey, Shapes, Timers,
};

pub struct Controller<'a> {
    pub site: &'a Site,
    pub now: SimTime,
    pub timers: Timers,
    pub shapes: Shapes<'a>,
    pub pending: Slab<PendingId, JobRecord>,
    pub conditions: Conditions,
    pub running: RunningJobs,
    /// Pending and running jobs, for MaxJobCount.
    pub job_count: u32,
    /// How many entries the queue has.
    pub queue_length: usize,
    pub directory: Directory<'a>,
    pub priorities: Priorities<'a>,
    pub fair_share: FairShare<'a>,
    pub limits: Limits<'a>,
    pub reservations: Reservations<'a>,
    pub licenses: Licenses,
    pub completions: Completions,
    pub power: Power,
    pub gang: Gang,
    /// The components of a heterogeneous job whose last has yet to be submitted.
    pub components: Vec<(JobId, Result<JobRecord, Reason>)>,
    pub placer: Placer<'a>,
    /// What has happened since the driver last emptied these two.
    pub changes: Vec<Change>,
    pub decisions: Vec<Decision>,
}

impl<'a> Controller<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        Self {
            site,
            now: clock.start,
            timers: Timers::new(site, clock),
            shapes: Shapes::new(site),
            pending: Slab::default(),
            conditions: Conditions::default(),
            running: RunningJobs::new(&site.cluster, clock.start),
            job_count: 0,
            queue_length: 0,
            directory: Directory::new(&site.accounts),
            priorities: Priorities::new(site),
            fair_share: FairShare::new(site, clock),
            limits: Limits::new(site),
            reservations: Reservations::new(site, clock.start),
            licenses: Licenses::new(site),
            completions: Completions::default(),
            power: Power::new(&site.cluster, clock.start),
            gang: Gang::new(&site.cluster),
            components: Vec::new(),
            placer: Placer::new(&site.cluster),
            changes: Vec::new(),
            decisions: Vec::new(),
        }
    }

    /// CompleteWait.
    pub fn is_paused(&self) -> bool {
        self.completions.pausing(self.now).next().is_some()
    }

    pub fn demand(&self, key: &SchedulingKey) -> &Demand {
        &self.shapes[key.shape].demand
    }

    /// The first association or QOS limit that keeps the job from starting now.
    pub fn limit_in_the_way(&self, key: &SchedulingKey) -> Verdict {
        self.limits.in_the_way(key, &self.shapes[key.shape])
    }

    pub fn has_licenses_for(&self, key: &SchedulingKey) -> bool {
        self.site.licenses.is_empty() || self.licenses.are_free(&self.demand(key).licenses)
    }

    /// The next time at which a job's wait, an Epilog or a node's closure ends.
    pub fn next_alarm(&self) -> SimTime {
        self.conditions.next_wake().min(self.running.next_reopening()).min(self.completions.next_change(self.now))
    }

    /// Whether the record has a task to start, part-way through a pass.
    pub fn offers_task(&self, id: PendingId) -> bool {
        let record = &self.pending[id];
        record.tasks > 0 && !self.conditions.is_throttled(record)
    }
}
