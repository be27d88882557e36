//! Jobs that have long been waiting although, by the site's files, there is room for them.
//!
//! Something that the files do not show must be in their way: either the idle nodes are out of service, or a rule or
//! dependency holds these users' jobs. A forecast that overlooked this would start them all at once.

use rustc_hash::FxHashSet;

use super::forecaster::{Forecaster, OnLimits};
use crate::base::{Id, JobId, NodeSet, Seconds, SimTime, UserId};
use crate::engine::{self, Options};
use crate::model::{Ledger, Outage, OutageKind, Site};
use crate::workload::future::Chances;

/// A job that has waited for less may only have been unlucky with the schedulers' timers.
const LEAST_WAIT: Seconds = Seconds(600);
/// Each round takes out what the last one found, and sees whether further jobs then start.
const MOST_ROUNDS: usize = 4;

pub(super) struct Overdue {
    pub count: usize,
    /// The middle one of their waits so far.
    pub waited: Seconds,
    /// With these out of service, none of them starts.
    pub nodes: NodeSet,
    /// Nor does any with these users' long-waiting jobs held.
    pub users: FxHashSet<UserId>,
}

struct WithUsersHeld<'a>(&'a Forecaster<'a>, &'a FxHashSet<UserId>);

impl Chances for WithUsersHeld<'_> {
    fn run_time(&mut self, _: JobId) -> Option<Seconds> {
        None
    }

    fn release(&mut self, job: JobId) -> Option<SimTime> {
        let is_held = self.1.contains(&self.0.history.trace.jobs[job].ask.user) && self.0.has_waited_long(job);
        is_held.then_some(SimTime::NEVER).or(OnLimits(self.0.history).release(job))
    }
}

impl Forecaster<'_> {
    pub(super) fn has_waited_long(&self, job: JobId) -> bool {
        let least = LEAST_WAIT.max(self.pass_time() * 2);
        self.history.jobs[job].eligible.is_some_and(|eligible| eligible + least < self.history.at)
    }

    /// The places of the long-waiting jobs that start in a run of the present moment.
    fn overdue_in(&self, ledger: &Ledger) -> Vec<JobId> {
        let is_overdue =
            |&place: &JobId| ledger.jobs[place].attempts > 0 && self.has_waited_long(self.present.jobs[place.index()]);
        JobId::each(&self.present.waiting).filter(is_overdue).collect()
    }

    pub(super) fn with_nodes_out(&self, mut site: Site, nodes: &NodeSet, until: SimTime) -> Site {
        site.outages.push(Outage { nodes: nodes.clone(), during: self.history.at..until, kind: OutageKind::Drain });
        site
    }

    /// `now` is a run of the present moment.
    pub(super) fn overdue(&self, now: &Ledger) -> Option<Overdue> {
        let (history, first) = (self.history, self.overdue_in(now));
        let job_at = |place: &JobId| self.present.jobs[place.index()];
        let mut waits: Vec<_> =
            first.iter().filter_map(|place| Some(history.at - history.jobs[job_at(place)].eligible?)).collect();
        waits.sort_unstable();
        let waited = *waits.get(waits.len() / 2)?;
        let options = Options { stop_at: Some(history.at + self.pass_time()), ..Options::default() };
        let (mut nodes, mut users) = (self.site.cluster.no_nodes(), FxHashSet::default());

        let (trace, mut ledger) = (self.present.trace(&mut OnLimits(history), None, &[]), now.clone());
        for _ in 0..MOST_ROUNDS {
            let attempts: Vec<_> =
                self.overdue_in(&ledger).into_iter().filter_map(|place| ledger.last_attempt(place)).collect();
            if attempts.is_empty() {
                break;
            }
            attempts.iter().flat_map(|attempt| ledger.holdings_of(attempt)).for_each(|held| nodes.insert(held.node));
            ledger = engine::simulate(&self.with_nodes_out(self.site.clone(), &nodes, SimTime::NEVER), &trace, options);
        }
        let mut places = first.clone();
        for _ in 0..MOST_ROUNDS {
            if places.is_empty() {
                break;
            }
            users.extend(places.iter().map(|place| history.trace.jobs[job_at(place)].ask.user));
            let trace = self.present.trace(&mut WithUsersHeld(self, &users), None, &[]);
            places = self.overdue_in(&engine::simulate(&self.site, &trace, options));
        }
        Some(Overdue { count: first.len(), waited, nodes, users })
    }
}
