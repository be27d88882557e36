//! Association and QOS limits (resource_limits.html): which are in force for a job, and the counts behind them.

mod check;
mod scope;

use std::cell::Cell;
use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

pub use self::check::Stage;
use self::check::{Candidate, Check};
pub use self::scope::qos_order;
use self::scope::{Scope, ScopeKey, TallyKey};
use super::Slurm;
use super::fair_share::{Decay, Tick};
use super::occupancy::Run;
use super::queue::Entry;
use super::record::{Record, RecordId, Terms};
use super::shapes::{Placed, Shape};
use super::tally::Tally;
use crate::model::{
    Id, IdVec, JobId, Limit, LimitKind, NodeSet, PastUsage, Reason, Seconds, SimTime, Site, Slab, TresCounts, define_id,
};

define_id!(
    /// The limits in force for one user, association, QOS and partition QOS.
    ScopeId,
    TallyId,
);

/// A set of tallies, which may seem to hold more than were added.
#[derive(Clone, Copy, Default)]
pub struct Tallies([u64; 2]);

impl Tallies {
    fn add(&mut self, tally: TallyId) {
        self.0[tally.index() / 64 % 2] |= 1 << (tally.index() % 64);
    }

    pub fn meets(self, other: Self) -> bool {
        (self.0[0] & other.0[0]) | (self.0[1] & other.0[1]) != 0
    }
}

/// The first limit in a job's way, if any.
pub type Verdict = Option<(Stage, Reason)>;

pub struct Limits<'a> {
    site: &'a Site,
    /// Until it has been taken in.
    past_usage: Option<&'a PastUsage>,
    scopes: IdVec<ScopeId, Scope>,
    scope_ids: FxHashMap<Option<ScopeKey>, ScopeId>,
    tallies: IdVec<TallyId, Tally>,
    tally_ids: FxHashMap<TallyKey, TallyId>,
    /// Whether any limit is on minutes, which few sites need counted.
    pub counts_minutes: bool,
    /// Jobs that wait for a place under an accrue limit, oldest first, and those that hold one.
    awaiting_accrual: BTreeSet<(JobId, RecordId)>,
    accruing: BTreeSet<RecordId>,
    accrual_freed: bool,
    /// The jobs of a batch are asked about one after another. Any change to a tally clears this.
    last_verdict: Cell<Option<(Terms, Verdict)>>,
    pub change_count: u64,
    /// Since the last review of reasons.
    pub changed: Tallies,
}

impl<'a> Limits<'a> {
    pub fn new(site: &'a Site) -> Self {
        let accounts = &site.accounts;
        let mut all = accounts
            .qos
            .iter()
            .flat_map(|qos| &qos.limits)
            .chain(accounts.associations.iter().flat_map(|known| &known.limits));
        let is_on_minutes = |limit: &Limit| {
            use LimitKind::*;
            matches!(
                limit.kind,
                GrpWall | GrpTresMins | GrpTresRunMins | MaxTresRunMinsPerAccount | MaxTresRunMinsPerUser
            )
        };
        Self {
            site,
            past_usage: site.past_usage.as_ref(),
            scopes: IdVec::default(),
            scope_ids: FxHashMap::default(),
            tallies: IdVec::default(),
            tally_ids: FxHashMap::default(),
            counts_minutes: site.policy.enforce.limits && all.any(is_on_minutes),
            awaiting_accrual: BTreeSet::new(),
            accruing: BTreeSet::new(),
            accrual_freed: false,
            last_verdict: Cell::new(None),
            change_count: 0,
            changed: Tallies::default(),
        }
    }

    fn update(&mut self, scope: ScopeId, mut change: impl FnMut(&mut Tally)) {
        self.last_verdict.set(None);
        self.change_count += 1;
        for &id in &self.scopes[scope].tallies {
            let tally = &mut self.tallies[id];
            tally.changed_at = self.change_count;
            self.changed.add(id);
            change(tally);
        }
    }

    /// Whether the scope's jobs get the verdicts that they did when `change_count` had this value.
    #[inline]
    pub fn is_as_at(&self, scope: ScopeId, change_count: u64) -> bool {
        !self.counts_minutes
            && (change_count == self.change_count
                || self.scopes[scope].tallies.iter().all(|&tally| self.tallies[tally].changed_at <= change_count))
    }

    /// The tallies from which alone the scope's verdicts follow, unless time or the choice of nodes has a say.
    pub fn deciding_tallies(&self, scope: ScopeId) -> Option<Tallies> {
        let scope = &self.scopes[scope];
        let counts_nodes = |check| self.tally_of(check).is_some_and(|tally| tally.jobs_on_node.is_some());
        (!self.counts_minutes && !scope.to_start.iter().any(counts_nodes)).then_some(scope.to_start_tallies)
    }

    fn tally_of(&self, check: &Check) -> Option<&Tally> {
        Some(&self.tallies[check.tally?])
    }

    fn candidate<'c>(&self, terms: &Terms, counts: &'c TresCounts) -> Candidate<'c> {
        let time_factor = self.scopes[terms.scope].time_factor;
        Candidate { counts, limit: terms.limit, time_factor, safe: self.site.policy.enforce.safe, grants: None }
    }

    /// Submit counts always refuse. Other limits do so under DenyOnLimit, if the job alone breaks them.
    pub fn admit(&self, terms: &Terms, asked: &TresCounts, tasks: u32) -> Result<(), Reason> {
        let scope = &self.scopes[terms.scope];
        let over =
            |check: &&Check| self.tally_of(check).is_some_and(|tally| tally.submitted + u64::from(tasks) > check.value);
        let alone = Candidate { safe: true, ..self.candidate(terms, asked) };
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
    #[inline(always)]
    fn first_broken(&self, terms: &Terms, shape: &Shape) -> Option<&Check> {
        let candidate = self.candidate(terms, &shape.expected);
        let checks = self.scopes[terms.scope].to_start.as_slice();
        let mut passed = 0;
        while checks.get(passed)?.passes(&candidate, self.tally_of(&checks[passed])) {
            passed += 1;
        }
        Some(&checks[passed])
    }

    /// The limit that forbids this very placement, if any.
    pub fn forbidding(&self, terms: &Terms, shape: &Shape, placed: &Placed) -> Option<Reason> {
        let checks = Some(&self.scopes[terms.scope].to_start).filter(|checks| !checks.is_empty())?;
        let counts = shape.as_limits_see(self.site, &placed.counts);
        let candidate = Candidate { grants: Some(&placed.allocation), ..self.candidate(terms, &counts) };
        checks.iter().find(|check| !check.passes(&candidate, self.tally_of(check))).map(|check| check.reason)
    }

    /// Whether the jobs of `other` count towards the limit that gives those of `scope` this reason.
    pub fn counts_in(&self, scope: ScopeId, reason: Reason, other: ScopeId) -> bool {
        let checks = self.scopes[scope].to_start.iter().filter(|check| check.reason == reason);
        checks.filter_map(|check| check.tally).any(|tally| self.scopes[other].tallies.contains(&tally))
    }

    /// Those of `nodes` that already count towards one of the scope's limits on nodes, if it has any.
    #[inline]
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

    /// Whether no limit can stop the job before nodes are chosen, whatever else starts.
    pub fn always_gets_to_choose(&self, terms: &Terms, shape: &Shape) -> bool {
        let checks = self.scopes[terms.scope].to_start.iter();
        checks
            .take_while(|check| check.stage() == Stage::BeforeChoice)
            .all(|check| check.tally.is_none() && check.passes(&self.candidate(terms, &shape.expected), None))
    }

    pub fn add_submitted(&mut self, scope: ScopeId, jobs: i64) {
        for &id in &self.scopes[scope].tallies {
            self.tallies[id].submitted = self.tallies[id].submitted.saturating_add_signed(jobs);
        }
    }

    pub fn job_started(&mut self, run: &Run) {
        if run.scope != run.record.pending_scope() {
            self.add_submitted(run.record.pending_scope(), -1);
            self.add_submitted(run.scope, 1);
        }
        self.update(run.scope, |tally| tally.add(run));
        self.add_ahead(run, run.time_limit);
    }

    pub fn job_ended(&mut self, now: SimTime, run: &mut Run, decay: Option<Decay>) {
        decay.inspect(|&decay| self.charge(now, run, decay));
        self.add_ahead(run, Seconds::ZERO - run.time_left());
        self.add_submitted(run.scope, -1);
        self.update(run.scope, |tally| tally.remove(run));
    }

    fn add_ahead(&mut self, run: &Run, span: Seconds) {
        if self.counts_minutes {
            let factor = self.site.accounts.qos[run.record.qos].usage_factor;
            self.update(run.scope, |tally| tally.add_ahead(run, span, factor));
        }
    }

    fn charge(&mut self, now: SimTime, run: &mut Run, decay: Decay) {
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

    pub fn tick<'r>(&mut self, now: SimTime, tick: &Tick, runs: impl Iterator<Item = &'r mut Run>) {
        if self.counts_minutes {
            self.last_verdict.set(None);
            let kept = if tick.reset { 0.0 } else { tick.decay.over(tick.elapsed) };
            self.tallies.iter_mut().filter(|tally| tally.decays || tick.reset).for_each(|tally| tally.scale_used(kept));
            runs.for_each(|run| self.charge(now, run, tick.decay));
        }
    }

    pub fn can_end_jobs(&self) -> bool {
        self.counts_minutes && !self.site.policy.enforce.safe
    }

    pub fn budget_is_spent(&self, run: &Run) -> bool {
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
    pub fn try_to_accrue(&mut self, id: RecordId, record: &Record) -> bool {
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

    pub fn stop_accruing(&mut self, id: RecordId, record: &Record) {
        if self.accruing.remove(&id) {
            self.update(record.pending_scope(), |tally| tally.accruing -= 1);
            self.accrual_freed = true;
        } else if !self.awaiting_accrual.is_empty() {
            self.awaiting_accrual.retain(|&(_, waiting)| waiting != id);
        }
    }

    /// Gives a place that has come free to the oldest job that can use it.
    #[inline]
    pub fn next_to_accrue(&mut self, records: &Slab<RecordId, Record>) -> Option<RecordId> {
        let waiting = self.accrual_freed.then(|| self.awaiting_accrual.iter().map(|&(_, id)| id))?;
        let id = waiting.into_iter().find(|&id| self.has_room_to_accrue(records[id].pending_scope()));
        self.accrual_freed = id.is_some();
        id.filter(|&id| self.try_to_accrue(id, &records[id]))
    }
}

impl Slurm<'_> {
    #[inline(always)]
    pub(super) fn limit_in_the_way(&self, terms: &Terms) -> Verdict {
        match self.limits.last_verdict.get() {
            Some((last, verdict)) if last == *terms => verdict,
            _ => self.find_limit_in_the_way(terms),
        }
    }

    #[inline(never)]
    fn find_limit_in_the_way(&self, terms: &Terms) -> Verdict {
        let verdict =
            self.limits.first_broken(terms, &self.shapes[terms.shape]).map(|check| (check.stage(), check.reason));
        self.limits.last_verdict.set(Some((*terms, verdict)));
        verdict
    }

    /// Whether only past usage, which decay or a reset will clear, keeps the entry from starting.
    pub(super) fn waits_for_budget(&self, entry: &Entry) -> bool {
        let (limits, shape) = (&self.limits, &self.shapes[entry.terms.shape]);
        let candidate = limits.candidate(&entry.terms, &shape.expected);
        let resets = self.site.policy.priority.usage_reset.is_some();
        let will_clear = |check: &Check| limits.tally_of(check).is_some_and(|tally| tally.decays || resets);
        limits.first_broken(&entry.terms, shape).is_some_and(will_clear)
            && limits.scopes[entry.terms.scope].to_start.iter().all(|check| check.passes(&candidate, None))
    }
}
