//! Everything that one simulation needs.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::hardware::class::JobClass;
use super::hardware::cluster::Cluster;
use super::hardware::costs::Costs;
use super::jobs::fitted::{Move, Resampling};
use super::jobs::people::{GENERATED_EPOCH, Group};
use super::jobs::recording::{PastUsage, Recording};
use super::jobs::trace::{Job, Trace};
use super::kueue::objects::Kueue;
use super::ledger::rows::{Attempt, Ledger, Outcome};
use super::policy::accounts::Accounts;
use super::policy::calendar::{Outage, Reservation};
use super::policy::operations::Operations;
use super::policy::partition::Partition;
use super::policy::settings::Policy;
use super::policy::submit_rule::{SubmitRule, SubmitScript};
use super::policy::tres::TresTable;
use super::questions::Promise;
use crate::base::{ClassId, ClassNameId, GpuTypeId, IdVec, JobId, PartitionId, ReservationId, Seconds, SimTime};

#[derive(Clone, Debug)]
pub struct Scenario {
    pub name: String,
    pub site: Site,
    pub workload: Workload,
    pub seed: u64,
    pub period: Period,
    pub moved: Option<Move>,
    pub promises: Vec<Promise>,
    /// Whether jobs that would break their promise go to the cloud.
    pub rents_peaks: bool,
    /// Whether requests were fitted to the cards that the site has.
    pub makes_do: bool,
    /// The site's `job_submit.lua`, even where the workload has been through it already.
    pub script_for_new_jobs: Option<SubmitScript>,
}

/// The part of a run that its statistics cover, as far as the settings fix it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub from: Option<SimTime>,
    /// Simulated after `from`, and not counted.
    pub warmup: Seconds,
    pub until: Option<SimTime>,
}

impl Period {
    /// A trace with less than a day of submissions is mostly drain, so it is counted to its `last_end`.
    pub fn of_replay(self, trace: &Trace, last_end: SimTime) -> std::ops::Range<SimTime> {
        let submit = |job: Option<&Job>| job.map_or(trace.clock.start, |job| job.submit);
        let (first, last) = (submit(trace.jobs.first()), submit(trace.jobs.last()));
        let start = self.from.unwrap_or(first).max(first) + self.warmup;
        let end = self.until.unwrap_or(if last - start >= Seconds::DAY { last } else { last_end });
        start..end.min(last_end).max(start)
    }
}

/// Hardware, policy and accounts.
#[derive(Clone, Debug)]
pub struct Site {
    pub cluster: Cluster,
    pub policy: Policy,
    pub tres: TresTable,
    pub partitions: IdVec<PartitionId, Partition>,
    pub default_partition: Option<PartitionId>,
    pub accounts: Accounts,
    pub submit_rules: Vec<SubmitRule>,
    pub submit_script: Option<SubmitScript>,
    pub licenses: Vec<License>,
    pub job_features: JobFeatures,
    pub reservations: IdVec<ReservationId, Reservation>,
    pub outages: Vec<Outage>,
    pub operations: Operations,
    pub costs: Costs,
    pub classes: IdVec<ClassId, JobClass>,
    pub kueue: Option<Kueue>,
    pub past_usage: Option<PastUsage>,
    /// One node, always up, whose jobs ask only for a number of processors: the machine of an SWF log.
    pub is_processor_pool: bool,
}

#[derive(Clone, Debug)]
pub struct License {
    /// In lower case.
    pub name: String,
    pub count: u32,
}

/// What some job of the work asks for, and that changes how all the others must be scheduled.
#[derive(Clone, Copy, Debug, Default)]
pub struct JobFeatures {
    pub exclusive_by_user: bool,
    pub heterogeneous: bool,
}

#[derive(Clone, Debug)]
pub enum Workload {
    Replay(Arc<Trace>),
    /// Drawn afresh for each of `runs` seeds.
    Generate {
        source: Population,
        duration: Seconds,
        runs: u32,
    },
}

#[derive(Clone, Debug)]
pub enum Population {
    Groups(Vec<Group>),
    Recorded(Arc<Trace>, Resampling),
}

impl Population {
    /// When its users begin to submit.
    pub fn origin(&self) -> SimTime {
        match self {
            Self::Groups(_) => SimTime::default(),
            Self::Recorded(_, resampling) => resampling.source.start,
        }
    }
}

impl Scenario {
    /// Empty for a trace.
    pub fn groups(&self) -> &[Group] {
        if let Workload::Generate { source: Population::Groups(groups), .. } = &self.workload { groups } else { &[] }
    }

    /// If it replays a record of what really happened.
    pub fn recording(&self) -> Option<&Recording> {
        if let Workload::Replay(trace) = &self.workload { trace.recording.as_ref() } else { None }
    }

    /// The Unix epoch, on the clock of its jobs.
    pub fn epoch(&self) -> SimTime {
        match &self.workload {
            Workload::Replay(trace) | Workload::Generate { source: Population::Recorded(trace, _), .. } => {
                trace.clock.epoch
            }
            Workload::Generate { .. } => GENERATED_EPOCH,
        }
    }

    pub fn runs(&self) -> u32 {
        if let Workload::Generate { runs, .. } = self.workload { runs } else { 1 }
    }

    pub fn classes_used(&self) -> Vec<&JobClass> {
        let names: Vec<_> = match &self.workload {
            Workload::Replay(trace) | Workload::Generate { source: Population::Recorded(trace, _), .. } => {
                let mut used = trace.classes.map(|_| false);
                trace
                    .jobs
                    .iter()
                    .take_while(|_| !trace.classes.is_empty())
                    .filter_map(|job| job.work.class)
                    .for_each(|class| used[class] = true);
                trace.classes.entries().filter(|&(id, _)| used[id]).map(|(_, name)| name).collect()
            }
            Workload::Generate { .. } => self.groups().iter().filter_map(|group| group.class.as_ref()).collect(),
        };
        let ids: BTreeSet<_> = names.iter().filter_map(|name| self.site.class_named(name)).collect();
        ids.into_iter().map(|id| &self.site.classes[id]).collect()
    }
}

impl Site {
    pub fn partition_named(&self, name: &str) -> Option<PartitionId> {
        self.partitions.id_where(|partition| partition.name == name)
    }

    /// Partitions that share nodes, even through others, have the same island.
    pub fn islands(&self) -> IdVec<PartitionId, PartitionId> {
        let mut islands: IdVec<PartitionId, PartitionId> = self.partitions.ids().collect();
        for (id, partition) in self.partitions.entries() {
            for (other, _) in
                self.partitions.entries().filter(|&(other, known)| other < id && known.nodes.meets(&partition.nodes))
            {
                let (kept, merged) = (islands[other], islands[id]);
                if kept != merged {
                    islands.iter_mut().filter(|island| **island == merged).for_each(|island| *island = kept);
                }
            }
        }
        islands
    }

    pub fn gpu_types_in(&self, partition: &Partition) -> BTreeSet<GpuTypeId> {
        partition
            .nodes
            .iter()
            .flat_map(|node| &self.cluster.nodes[node].layout.by_type)
            .map(|&(kind, _)| kind)
            .collect()
    }

    pub fn class_named(&self, name: &str) -> Option<ClassId> {
        // From the end, so that a scenario's own class comes before a built-in one of nearly the same name.
        self.classes.ids().rfind(|&id| self.classes[id].name.eq_ignore_ascii_case(name))
    }

    pub fn checkpoint_every(&self, class: Option<ClassId>) -> Option<Seconds> {
        class.and_then(|class| self.classes[class].checkpoint_every).or(self.operations.checkpoint_every)
    }

    pub fn classes_of(&self, trace: &Trace) -> IdVec<ClassNameId, Option<ClassId>> {
        trace.classes.map(|name| self.class_named(name))
    }
}

/// A finished simulation, with all that is needed to read its Ledger.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    pub site: &'a Site,
    pub trace: &'a Trace,
    pub ledger: &'a Ledger,
}

impl<'a> Run<'a> {
    /// From when the work of an attempt was lost, if it was cut short: its last checkpoint, or else its start.
    pub fn lost_from(&self, attempt: &Attempt) -> Option<SimTime> {
        matches!(attempt.outcome, Outcome::Preempted | Outcome::NodeFail).then(|| {
            let class = self.trace.jobs[attempt.job].work.class;
            let every = self.site.checkpoint_every(class.and_then(|id| self.site.class_named(&self.trace.classes[id])));
            every.map_or(attempt.start, |every| attempt.end.floor(attempt.start, every))
        })
    }

    /// The account that a job was charged to, or else the one that it named. Empty if neither.
    #[inline]
    pub fn account_of(&self, job: JobId) -> &'a str {
        let charged = self.ledger.jobs[job].charged_to.and_then(|charged_to| charged_to.association);
        let named = || self.trace.jobs[job].ask.account.map_or("", |account| self.trace.accounts[account].as_str());
        charged.map_or_else(named, |association| &self.site.accounts.associations[association].account)
    }
}
