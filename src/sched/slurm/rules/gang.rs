//! Gang scheduling (gang_scheduling.html): of the jobs that hold the same cores, which run and which are suspended.
//!
//! The jobs of a higher PriorityTier always run. Those of one tier take turns, each for SchedulerTimeSlice.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::alloc::Grant;
use crate::base::{JobId, NodeId, NodeSet, Seconds, SimTime};
use crate::model::Cluster;
use crate::model::Site;
use crate::sched::slurm::state::{RunningId, RunningJobs, Timers};

pub struct Gang {
    /// The nodes whose jobs hold more CPUs than there are.
    contended: NodeSet,
    suspended: Vec<JobId>,
    has_changed: bool,
}

impl Gang {
    pub fn new(cluster: &Cluster) -> Self {
        Self { contended: cluster.no_nodes(), suspended: Vec::new(), has_changed: false }
    }

    /// Call this when a job has started or ended on the node.
    pub fn note_change(&mut self, site: &Site, running: &RunningJobs, node: NodeId) {
        if site.policy.preemption.time_slice.is_some() {
            let held: u32 = running.on_node[node].iter().map(|job| running.grant(job).cpus).sum();
            self.has_changed |= self.contended.contains(node) || held > site.cluster.nodes[node].cpus();
            self.contended.set(node, held > site.cluster.nodes[node].cpus());
        }
    }

    /// The end of the present time slice, if any job waits for it.
    pub fn next_turn(&self, site: &Site, timers: &Timers, after: SimTime) -> SimTime {
        let slice = site.policy.preemption.time_slice.filter(|_| !self.suspended.is_empty());
        slice.map_or(SimTime::NEVER, |slice| (after + Seconds::ONE).ceil(timers.origin, slice))
    }

    /// The jobs that must be suspended or resumed now.
    pub fn switches(&mut self, site: &Site, running: &RunningJobs, timers: &Timers, now: SimTime) -> Vec<RunningId> {
        let is_new_slice = self.next_turn(site, timers, now - Seconds::ONE) == now;
        if !std::mem::take(&mut self.has_changed) && !is_new_slice {
            return Vec::new();
        }
        let on_contended = self.contended.iter().flat_map(|node| &running.on_node[node]).map(|job| job.id);
        let mut jobs: Vec<_> =
            on_contended.chain(self.suspended.drain(..).filter_map(|job| running.id_of(job))).collect();
        jobs.sort_by_key(|&id| {
            let run = &running.jobs[id];
            let waits_since = run.suspended_since.or((run.start == now).then_some(now));
            let goes_first =
                if is_new_slice { waits_since.is_some_and(|since| since < now) } else { waits_since.is_none() };
            // Slurm makes room for a preemptor by suspending the jobs with the lowest ids.
            (Reverse(site.partitions[run.partition].priority_tier), !goes_first, waits_since, Reverse(run.record.job))
        });
        jobs.dedup();
        let mut in_use = FxHashMap::<NodeId, u32>::default();
        jobs.retain(|&id| {
            let run = &running.jobs[id];
            let has_cores = |grant: &Grant| {
                in_use.get(&grant.node).unwrap_or(&0) + grant.cpus <= site.cluster.nodes[grant.node].cpus()
            };
            let may_run = run.allocation.iter().all(has_cores);
            if may_run {
                run.allocation.iter().for_each(|grant| *in_use.entry(grant.node).or_default() += grant.cpus);
            } else {
                self.suspended.push(run.record.job);
            }
            may_run == run.suspended_since.is_some()
        });
        jobs
    }
}
