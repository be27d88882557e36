//! Association and QOS limits (resource_limits.html): which are in force for a job, and the counts behind them.

mod check;
mod scope;
mod tally;

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

pub use self::check::Stage;
use self::check::{Candidate, Check};
pub use self::scope::qos_order;
use self::scope::{Scope, ScopeKey};
use self::tally::{Tallies, Tally, TallyKey};
use super::fair_share::{Decay, Tick};
use crate::base::{IdVec, JobId, NodeSet, Seconds, SimTime, Slab};
use crate::model::{Counted, Exemption, LimitHolder, PastUsage, Reason, Site, TresCounts};
use crate::sched::slurm::state::{JobRecord, PendingId, Placed, RunningJob, SchedulingKey, ScopeId, Shape};

/// The first limit in a job's way, if any.
pub type Verdict = Option<(Stage, Reason)>;

pub struct Limits<'a> {
    site: &'a Site,
    /// Usage from before the run, until it has been taken in.
    past_usage: Option<&'a PastUsage>,
    scopes: IdVec<ScopeId, Scope>,
    scope_ids: FxHashMap<Option<ScopeKey>, ScopeId>,
    tallies: Tallies,
    /// Whether any limit is on minutes, which few sites need counted.
    pub counts_minutes: bool,
    /// Whether any scope so far has a limit on the nodes that its jobs hold together.
    counts_nodes: bool,
    /// Jobs that wait for a place under an accrue limit, oldest first, and those that hold one.
    awaiting_accrual: BTreeSet<(JobId, PendingId)>,
    accruing: BTreeSet<PendingId>,
    accrual_freed: bool,
    /// Rises whenever a tally changes.
    pub change_count: u64,
}

pub fn has_limits_on_minutes(site: &Site) -> bool {
    use crate::model::policy::limits::LimitKind::*;
    let (of_qos, of_associations) = (site.accounts.qos.iter(), site.accounts.associations.iter());
    let mut all = of_qos.flat_map(|qos| &qos.limits).chain(of_associations.flat_map(|known| &known.limits));
    site.policy.enforce.limits
        && all.any(|limit| {
            matches!(
                limit.kind,
                GrpWall | GrpTresMins | GrpTresRunMins | MaxTresRunMinsPerAccount | MaxTresRunMinsPerUser
            )
        })
}

impl<'a> Limits<'a> {
    pub fn new(site: &'a Site) -> Self {
        Self {
            site,
            past_usage: site.past_usage.as_ref(),
            scopes: IdVec::default(),
            scope_ids: FxHashMap::default(),
            tallies: Tallies::default(),
            counts_minutes: has_limits_on_minutes(site),
            counts_nodes: false,
            awaiting_accrual: BTreeSet::new(),
            accruing: BTreeSet::new(),
            accrual_freed: false,
            change_count: 0,
        }
    }

    pub fn scope(&mut self, key @ (.., exemption): ScopeKey) -> ScopeId {
        let key = Some(key).filter(|_| exemption != Exemption::AllLimits);
        self.scope_ids.get(&key).copied().unwrap_or_else(|| {
            let mut scope = key
                .filter(|_| self.site.policy.enforce.limits)
                .map(|key| Scope::new(self.site, key, &mut self.tallies))
                .unwrap_or_default();
            scope.to_start.retain(|check| exemption == Exemption::None || check.kind.counted() != Counted::Job);
            self.counts_nodes |= scope.tallies.iter().any(|&tally| self.tallies.all[tally].jobs_on_node.is_some());
            *self.scope_ids.entry(key).or_insert(self.scopes.push(scope))
        })
    }

    /// Takes in what was spent of each budget before the run, once its time has come.
    pub fn inherit(&mut self, now: SimTime) {
        let Some(past) = self.past_usage.take_if(|past| past.at <= now) else { return };
        for spending in &past.budgets {
            let (key, decays) = match spending.owner {
                LimitHolder::Association(id) => (TallyKey::Association(id), true),
                LimitHolder::Qos(id) => (TallyKey::Qos(id), !self.site.accounts.qos[id].flags.no_decay),
            };
            let id = self.tallies.id_for(self.site, key, decays);
            let tally = &mut self.tallies.all[id];
            tally.seconds_used.iter_mut().zip(&spending.tres_seconds).for_each(|(used, spent)| *used += spent);
            tally.wall_seconds_used += spending.wall_seconds;
        }
    }

    fn update(&mut self, scope: ScopeId, mut change: impl FnMut(&mut Tally)) {
        self.change_count += 1;
        for &id in &self.scopes[scope].tallies {
            let tally = &mut self.tallies.all[id];
            tally.changed_at = self.change_count;

            change(tally);
        }
    }

    /// Whether the scope's jobs get the verdicts that they did when `change_count` had this value.
    pub fn is_as_at(&self, scope: ScopeId, change_count: u64) -> bool {
        !self.counts_minutes
            && (change_count == self.change_count
                || self.scopes[scope].tallies.iter().all(|&tally| self.tallies.all[tally].changed_at <= change_count))
    }

    fn tally_of(&self, check: &Check) -> Option<&Tally> {
        Some(&self.tallies.all[check.tally?])
    }

    fn candidate<'c>(&self, key: &SchedulingKey, counts: &'c TresCounts) -> Candidate<'c> {
        let time_factor = self.scopes[key.scope].time_factor;
        Candidate { counts, limit: key.limit, time_factor, safe: self.site.policy.enforce.safe, grants: None }
    }

    /// Submit counts always refuse. Other limits do so under DenyOnLimit, if the job alone breaks them.
    pub fn admit(&self, key: &SchedulingKey, asked: &TresCounts, tasks: u32) -> Result<(), Reason> {
        let scope = &self.scopes[key.scope];
        let over =
            |check: &&Check| self.tally_of(check).is_some_and(|tally| tally.submitted + u64::from(tasks) > check.value);
        let alone = Candidate { safe: true, ..self.candidate(key, asked) };
        let denied = scope
            .to_start
            .iter()
            .filter(|check| scope.deny_on_limit && check.can_deny() && !check.passes(&alone, None));
        let counts = scope.to_submit.iter().filter(|_| self.site.policy.counts_submissions);
        denied.chain(counts.filter(over)).next().map_or(Ok(()), |check| Err(check.reason))
    }

    /// For a job that names no time limit, the longest that its limits allow.
    pub fn implied_time_limit(&self, scope: ScopeId, asked: &TresCounts) -> Seconds {
        let minutes = self.scopes[scope].to_start.iter().filter_map(|check| check.longest_minutes(asked)).min();
        minutes.map_or(Seconds::UNLIMITED, |minutes| {
            Seconds::MINUTE * minutes.clamp(1, Seconds::LONGEST.0 as u64 / 60) as i64
        })
    }

    /// The first limit that keeps the job from starting, judged before it has nodes.
    fn first_broken(&self, key: &SchedulingKey, shape: &Shape) -> Option<&Check> {
        let candidate = self.candidate(key, &shape.expected);
        self.scopes[key.scope].to_start.iter().find(|check| !check.passes(&candidate, self.tally_of(check)))
    }

    pub fn in_the_way(&self, key: &SchedulingKey, shape: &Shape) -> Verdict {
        self.first_broken(key, shape).map(|check| (check.stage(), check.reason))
    }

    /// Whether only past usage, which decay or a reset will clear, keeps the job from starting.
    pub fn waits_for_budget(&self, key: &SchedulingKey, shape: &Shape) -> bool {
        let (candidate, resets) =
            (self.candidate(key, &shape.expected), self.site.policy.priority.usage_reset.is_some());
        let will_clear = |check: &Check| self.tally_of(check).is_some_and(|tally| tally.decays || resets);
        self.first_broken(key, shape).is_some_and(will_clear)
            && self.scopes[key.scope].to_start.iter().all(|check| check.passes(&candidate, None))
    }

    /// The limit that forbids this very placement, if any.
    pub fn forbidding(&self, key: &SchedulingKey, shape: &Shape, placed: &Placed) -> Option<Reason> {
        let checks = Some(&self.scopes[key.scope].to_start).filter(|checks| !checks.is_empty())?;
        let counts = shape.as_limits_see(self.site, &placed.counts);
        let candidate = Candidate { grants: Some(&placed.allocation), ..self.candidate(key, &counts) };
        checks.iter().find(|check| !check.passes(&candidate, self.tally_of(check))).map(|check| check.reason)
    }

    /// Whether the limits on running jobs have room for one more of each of these scopes, all at once.
    pub fn allow_together(&self, scopes: &[ScopeId]) -> bool {
        let checks = scopes.iter().flat_map(|&scope| &self.scopes[scope].to_start);
        checks.filter(|check| check.counts_running_jobs()).all(|check| {
            check.tally.is_none_or(|tally| {
                let starting = scopes.iter().filter(|&&scope| self.scopes[scope].tallies.contains(&tally)).count();
                self.tallies.all[tally].running + starting as u64 <= check.value
            })
        })
    }

    /// Whether the jobs of `other` count towards the limit that gives those of `scope` this reason.
    pub fn counts_in(&self, scope: ScopeId, reason: Reason, other: ScopeId) -> bool {
        let checks = self.scopes[scope].to_start.iter().filter(|check| check.reason == reason);
        checks.filter_map(|check| check.tally).any(|tally| self.scopes[other].tallies.contains(&tally))
    }

    /// Those of `nodes` that already count towards one of the scope's limits on nodes, if it has any.
    pub fn nodes_in_use(&self, scope: ScopeId, nodes: &NodeSet) -> Option<NodeSet> {
        let mut counted = self.scopes[scope]
            .to_start
            .iter()
            .filter_map(|check| self.tally_of(check)?.jobs_on_node.as_ref())
            .peekable();
        counted.peek()?;
        Some(
            NodeSet::of(self.site.cluster.nodes.len(), counted.flat_map(|jobs_on| jobs_on.keys().copied()))
                .shared_with(nodes),
        )
    }

    /// Whether the scope's jobs may hold so many nodes beyond those that they have. Backfill counts every node of a
    /// plan as a further one.
    #[inline]
    pub fn allow_further_nodes(&self, scope: ScopeId, nodes: u32) -> bool {
        !self.counts_nodes
            || self.scopes[scope].to_start.iter().filter(|check| check.counts_held_nodes()).all(|check| {
                let in_use = self.tally_of(check).and_then(|tally| tally.jobs_on_node.as_ref());
                in_use.is_none_or(|in_use| in_use.len() as u64 + u64::from(nodes) <= check.value)
            })
    }

    /// Whether no limit can stop the job before nodes are chosen, whatever else starts.
    pub fn always_gets_to_choose(&self, key: &SchedulingKey, shape: &Shape) -> bool {
        let mut checks =
            self.scopes[key.scope].to_start.iter().take_while(|check| check.stage() == Stage::BeforeChoice);
        checks.all(|check| check.tally.is_none() && check.passes(&self.candidate(key, &shape.expected), None))
    }

    pub fn add_submitted(&mut self, scope: ScopeId, jobs: i64) {
        for &id in &self.scopes[scope].tallies {
            self.tallies.all[id].submitted = self.tallies.all[id].submitted.saturating_add_signed(jobs);
        }
    }

    pub fn job_started(&mut self, run: &RunningJob) {
        if run.scope != run.record.pending_scope() {
            self.add_submitted(run.record.pending_scope(), -1);
            self.add_submitted(run.scope, 1);
        }
        self.update(run.scope, |tally| tally.add(run));
        self.add_ahead(run, run.time_limit);
    }

    pub fn job_ended(&mut self, now: SimTime, run: &mut RunningJob, decay: Option<Decay>) {
        decay.inspect(|&decay| self.charge(now, run, decay));
        self.add_ahead(run, Seconds::ZERO - run.time_left());
        self.add_submitted(run.scope, -1);
        self.update(run.scope, |tally| tally.remove(run));
    }

    pub fn change_time_limit(&mut self, run: &mut RunningJob, limit: Seconds) {
        let left_before = run.time_left();
        run.time_limit = limit;
        self.add_ahead(run, run.time_left() - left_before);
    }

    fn add_ahead(&mut self, run: &RunningJob, span: Seconds) {
        if self.counts_minutes {
            let factor = self.site.accounts.qos[run.record.qos].usage_factor;
            self.update(run.scope, |tally| tally.add_ahead(run, span, factor));
        }
    }

    fn charge(&mut self, now: SimTime, run: &mut RunningJob, decay: Decay) {
        if self.counts_minutes {
            let (span, left_before) = (now - run.charged_until, run.time_left());
            run.charged_until = now;
            self.add_ahead(run, run.time_left() - left_before);
            let (decayed, factor) = (decay.charged(span), self.site.accounts.qos[run.record.qos].usage_factor);
            self.update(run.scope, |tally| {
                tally.add_used(run, factor * if tally.decays { decayed } else { span.0 as f64 })
            });
        }
    }

    pub fn tick<'r>(&mut self, now: SimTime, tick: &Tick, runs: impl Iterator<Item = &'r mut RunningJob>) {
        if self.counts_minutes {
            let kept = if tick.reset { 0.0 } else { tick.decay.over(tick.elapsed) };
            self.tallies
                .all
                .iter_mut()
                .filter(|tally| tally.decays || tick.reset)
                .for_each(|tally| tally.scale_used(kept));
            runs.for_each(|run| self.charge(now, run, tick.decay));
        }
    }

    pub fn can_end_jobs(&self) -> bool {
        self.counts_minutes && !self.site.policy.enforce.safe
    }

    pub fn budget_is_spent(&self, run: &RunningJob) -> bool {
        self.scopes[run.scope]
            .to_start
            .iter()
            .any(|check| self.tally_of(check).is_some_and(|tally| check.is_spent(tally, &run.counts)))
    }

    fn has_room_to_accrue(&self, scope: ScopeId) -> bool {
        self.scopes[scope]
            .to_accrue
            .iter()
            .all(|check| self.tally_of(check).is_none_or(|tally| tally.accruing < check.value))
    }

    /// Whether the job may gain age from now. If not, it waits for a place.
    pub fn try_to_accrue(&mut self, id: PendingId, record: &JobRecord) -> bool {
        let scope = record.pending_scope();
        if self.scopes[scope].to_accrue.is_empty() {
            return true;
        }
        let has_room = self.has_room_to_accrue(scope);
        let place = (record.array.unwrap_or(record.job), id);
        if has_room {
            self.awaiting_accrual.remove(&place);
            self.accruing.insert(id);
            self.update(scope, |tally| tally.accruing += 1);
        } else {
            self.awaiting_accrual.insert(place);
        }
        has_room
    }

    pub fn stop_accruing(&mut self, id: PendingId, record: &JobRecord) {
        if self.accruing.remove(&id) {
            self.update(record.pending_scope(), |tally| tally.accruing -= 1);
            self.accrual_freed = true;
        } else if !self.awaiting_accrual.is_empty() {
            self.awaiting_accrual.retain(|&(_, waiting)| waiting != id);
        }
    }

    /// Gives a place that has come free to the oldest job that can use it.
    pub fn next_to_accrue(&mut self, records: &Slab<PendingId, JobRecord>) -> Option<PendingId> {
        let waiting = self.accrual_freed.then(|| self.awaiting_accrual.iter().map(|&(_, id)| id))?;
        let id = waiting.into_iter().find(|&id| self.has_room_to_accrue(records[id].pending_scope()));
        self.accrual_freed = id.is_some();
        id.filter(|&id| self.try_to_accrue(id, &records[id]))
    }
}
