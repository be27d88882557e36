//! One limit, tested against one job.

use super::tally::{Tally, TallyId};
use crate::alloc::Grant;
use crate::base::{Id, Seconds, TresId};
use crate::model::{Limit, LimitKind, LimitOwner, Reason, Site, TresCounts, TresKind};

/// Job counts and wall time are checked before nodes are chosen, and TRES after.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    BeforeChoice,
    AfterChoice,
}

pub(super) struct Check {
    pub kind: LimitKind,
    tres: TresId,
    is_on_nodes: bool,
    pub value: u64,
    pub tally: Option<TallyId>,
    pub reason: Reason,
}

#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub counts: &'a TresCounts,
    pub limit: Seconds,
    pub time_factor: f64,
    pub safe: bool,
    /// `None` until it is placed.
    pub grants: Option<&'a [Grant]>,
}

fn minutes(seconds: f64) -> u64 {
    (seconds / 60.0) as u64
}

impl Check {
    pub fn new(site: &Site, owner: LimitOwner, limit: &Limit, tally: Option<TallyId>) -> Self {
        let tres = limit.tres.unwrap_or(TresId::at(0));
        let kind = TresKind::from(&site.tres.0[tres]);
        let reason = Reason::Limit(owner, limit.kind, kind);
        Self { kind: limit.kind, tres, is_on_nodes: kind == TresKind::Node, value: limit.value, tally, reason }
    }

    pub fn stage(&self) -> Stage {
        if self.kind.is_on_tres() { Stage::AfterChoice } else { Stage::BeforeChoice }
    }

    pub fn counts_running_jobs(&self) -> bool {
        matches!(self.kind, LimitKind::GrpJobs | LimitKind::MaxJobs | LimitKind::MaxJobsPerAccount)
    }

    pub fn counts_held_nodes(&self) -> bool {
        self.is_on_nodes
            && matches!(self.kind, LimitKind::GrpTres | LimitKind::MaxTresPerAccount | LimitKind::MaxTresPerUser)
    }

    /// DenyOnLimit covers TRES, minutes and wall time, but not counts of jobs.
    pub fn can_deny(&self) -> bool {
        self.kind.is_on_tres() || matches!(self.kind, LimitKind::MaxWall | LimitKind::GrpWall)
    }

    /// Without a tally, whether the job would pass if it were alone.
    #[inline(always)]
    pub fn passes(&self, job: &Candidate, tally: Option<&Tally>) -> bool {
        use crate::model::policy::limits::LimitKind::*;
        let count = job.counts.of(self.tres);
        // A TRES that the job does not request is not checked: so an untyped request escapes a typed limit.
        if count == 0 && self.kind.is_on_tres() && self.kind != MinTresPerJob {
            return true;
        }
        let limit_minutes = || minutes(job.limit.0 as f64 * job.time_factor);
        let count_minutes = || count.saturating_mul(limit_minutes());
        let ahead = || tally.map_or(0, |tally| minutes(tally.seconds_ahead[self.tres.index()]));
        match self.kind {
            GrpJobs | MaxJobs | MaxJobsPerAccount => tally.map_or(0, |tally| tally.running) < self.value,
            MaxWall => limit_minutes() <= self.value,
            GrpWall => {
                let used = tally.map_or(0, |tally| minutes(tally.wall_seconds_used));
                used < self.value && (!job.safe || used + limit_minutes() <= self.value)
            }
            GrpTresMins => {
                let used = tally.map_or(0, |tally| minutes(tally.seconds_used[self.tres.index()]));
                used < self.value
                    && (!job.safe || used.saturating_add(ahead()).saturating_add(count_minutes()) <= self.value)
            }
            GrpTres | MaxTresPerAccount | MaxTresPerUser => {
                let with_job = match tally {
                    Some(tally) if self.is_on_nodes => Self::nodes_held_with(job, tally),
                    Some(tally) => tally.held[self.tres.index()].saturating_add(count),
                    None => count,
                };
                with_job <= self.value
            }
            GrpTresRunMins | MaxTresRunMinsPerAccount | MaxTresRunMinsPerUser => {
                ahead().saturating_add(count_minutes()) <= self.value
            }
            MaxTresMinsPerJob => count_minutes() <= self.value,
            MaxTresPerJob => count <= self.value,
            MaxTresPerNode => count / job.counts.nodes().max(1) <= self.value,
            MinTresPerJob => count >= self.value,
            GrpSubmitJobs
            | MaxSubmitJobs
            | MaxSubmitJobsPerAccount
            | GrpJobsAccrue
            | MaxJobsAccrue
            | MaxJobsAccruePerAccount => true,
        }
    }

    /// A node counts once, however many of the group's jobs share it.
    fn nodes_held_with(job: &Candidate, tally: &Tally) -> u64 {
        let count = job.counts.nodes();
        match (&tally.jobs_on_node, job.grants) {
            (None, _) => count,
            (Some(in_use), None) => count.max(in_use.len() as u64),
            (Some(in_use), Some(grants)) => {
                (in_use.len() + grants.iter().filter(|grant| !in_use.contains_key(&grant.node)).count()) as u64
            }
        }
    }

    /// Whether this is a budget that a running job with these counts draws on, and that is used up.
    pub fn is_spent(&self, tally: &Tally, counts: &TresCounts) -> bool {
        match self.kind {
            LimitKind::GrpWall => minutes(tally.wall_seconds_used) >= self.value,
            LimitKind::GrpTresMins => {
                counts.of(self.tres) > 0 && minutes(tally.seconds_used[self.tres.index()]) >= self.value
            }
            _ => false,
        }
    }

    pub fn longest_minutes(&self, counts: &TresCounts) -> Option<u64> {
        use crate::model::policy::limits::LimitKind::*;
        match self.kind {
            MaxWall | GrpWall => Some(self.value),
            GrpTresMins | GrpTresRunMins | MaxTresMinsPerJob => self.value.checked_div(counts.of(self.tres)),
            _ => None,
        }
    }
}
