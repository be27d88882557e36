//! What each job is waiting for at the moment of a forecast.

use super::Forecaster;
use crate::base::{Id, IdVec, JobId, NodeId, SimTime};
use crate::model::{Cause, ChargedTo, Ledger, Reason, Trace};

pub struct WaitingFor {
    pub cause: Cause,
    /// A hold or a begin time, if the cause is one of those and it is known which.
    pub deferred_by: Option<Reason>,
    /// The job of the history that it depends on, or whose end makes room for it if all run to their limits.
    pub job: Option<JobId>,
    pub charged_to: Option<ChargedTo>,
}

pub(super) struct Obstacles<'a> {
    forecaster: &'a Forecaster<'a>,
    trace: &'a Trace,
    now: &'a Ledger,
    on_limits: &'a Ledger,
    /// If all run to their limits, the ends on each node, in order.
    ends: IdVec<NodeId, Vec<(SimTime, JobId)>>,
}

impl<'a> Obstacles<'a> {
    pub fn new(forecaster: &'a Forecaster<'a>, trace: &'a Trace, now: &'a Ledger, on_limits: &'a Ledger) -> Self {
        let mut ends = forecaster.site.cluster.nodes.map(|_| Vec::new());
        for attempt in on_limits.attempts.iter() {
            on_limits.holdings_of(attempt).iter().for_each(|held| ends[held.node].push((attempt.end, attempt.job)));
        }
        ends.iter_mut().for_each(|ends| ends.sort_unstable());
        Self { forecaster, trace, now, on_limits, ends }
    }

    /// The last job to leave its nodes before it starts on them.
    fn predecessor(&self, place: JobId) -> Option<JobId> {
        let attempt = self.on_limits.last_attempt(place)?;
        let last_on = |node: NodeId| {
            let earlier = &self.ends[node][..self.ends[node].partition_point(|&(end, _)| end <= attempt.start)];
            earlier.iter().rfind(|&&(_, job)| job != place)
        };
        Some(self.on_limits.holdings_of(attempt).iter().filter_map(|held| last_on(held.node)).max()?.1)
    }

    pub fn of(&self, place: JobId) -> WaitingFor {
        let (Forecaster { history, present, .. }, fate) = (self.forecaster, self.now.jobs[place]);
        let job = present.jobs.get(place.index()).copied();
        let stated = job.and_then(|job| history.queue.get(&job)?.obstacle);
        let delays = self.now.delays_of(place).iter().filter(|delay| delay.cause != Cause::BeforeReplay);
        let seen = delays.max_by_key(|delay| delay.length).map(|delay| delay.cause).filter(|_| fate.attempts == 0);
        let cause = stated
            .map(Cause::of_obstacle)
            .or(seen)
            .or(fate.reason.filter(|_| fate.attempts == 0).map(Cause::of_obstacle));
        let cause = cause.unwrap_or(Cause::NotReached);
        let other = match cause {
            Cause::Dependency => {
                let prerequisites = self.trace.jobs[place].ask.dependency().map(|dependency| &dependency.prerequisites);
                prerequisites.and_then(|all| Some(all.last()?.jobs.start))
            }
            Cause::Limit(_) | Cause::Deferred | Cause::Reservation | Cause::NodesDown | Cause::NotReached => None,
            _ => self.predecessor(place),
        };
        WaitingFor {
            cause,
            deferred_by: stated
                .or(fate.reason)
                .filter(|_| cause == Cause::Deferred && job.is_none_or(|job| !history.is_deferred(job))),
            job: other.and_then(|place| present.jobs.get(place.index()).copied()),
            charged_to: fate.charged_to,
        }
    }
}
