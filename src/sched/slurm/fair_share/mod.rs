//! Usage and its decay (priority_multifactor.html), and the fair-share factors that follow from it.

mod classic;
mod fair_tree;

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::occupancy::Run;
use super::record::Record;
use crate::model::{
    Accounts, AssociationId, Clock, FairShareFormula, IdVec, JobId, PastUsage, Priority, Seconds, ShareRow, SimTime,
    Site,
};

type PerAssociation<T> = IdVec<AssociationId, T>;

/// Rates are summed in fixed point, so that a job's end takes away exactly what its start added.
const RATE_UNIT: f64 = (1u64 << 40) as f64;
/// Usage below this, some 600 half-lives on, becomes zero before it reaches the slow subnormal range.
const FORGOTTEN: f64 = 1e-180;

/// The account tree as fair-share sees it, where an account with `Fairshare=parent` is passed over.
struct ShareTree<'a> {
    accounts: &'a Accounts,
    parent: PerAssociation<Option<AssociationId>>,
    children: PerAssociation<Vec<AssociationId>>,
    /// Its shares over those of itself and its siblings.
    fraction: PerAssociation<f64>,
    /// Each run of neighbours with one true parent, the last first.
    broods: Vec<(AssociationId, Range<usize>)>,
}

impl<'a> ShareTree<'a> {
    fn new(accounts: &'a Accounts) -> Self {
        let all = &accounts.associations;
        let parent: PerAssociation<_> = all.ids().map(|id| accounts.share_parent(id)).collect();
        let mut children = all.map(|_| Vec::new());
        let mut level_shares = all.map(|_| 0.0);
        for (id, association) in all.entries().filter(|(_, known)| known.shares.is_some() || known.user.is_some()) {
            if let Some(parent) = parent[id] {
                children[parent].push(id);
                level_shares[parent] += f64::from(association.shares.unwrap_or(0));
            }
        }
        let fraction = |id| match (all[id].shares, parent[id]) {
            (Some(shares), Some(parent)) if shares > 0 => f64::from(shares) / level_shares[parent],
            (_, None) => 1.0,
            _ => 0.0,
        };
        let (mut broods, mut end) = (Vec::new(), all.len());
        for brood in all.chunk_by(|a, b| a.parent == b.parent).rev() {
            broods.extend(brood[0].parent.map(|parent| (parent, end - brood.len()..end)));
            end -= brood.len();
        }
        Self { accounts, fraction: all.ids().map(fraction).collect(), parent, children, broods }
    }

    /// Each association's usage with that of all below it.
    fn sum_up(&self, usage: &mut PerAssociation<f64>) {
        for (parent, brood) in &self.broods {
            usage[*parent] = (**usage)[brood.clone()].iter().rfold(usage[*parent], |sum, own| sum + own);
        }
    }
}

/// What a tick did to usage, for the minute limits to do likewise.
pub struct Tick {
    pub reset: bool,
    pub decay: Decay,
    pub elapsed: Seconds,
}

#[derive(Clone, Copy)]
pub struct Decay {
    per_second: f64,
}

impl Decay {
    pub fn over(self, span: Seconds) -> f64 {
        libm::pow(self.per_second, span.0 as f64)
    }

    /// Slurm decays all of a span's usage as if it had been run up at the span's start.
    pub fn charged(self, span: Seconds) -> f64 {
        span.0 as f64 * self.over(span)
    }
}

pub struct FairShare<'a> {
    settings: &'a Priority,
    tree: ShareTree<'a>,
    epoch: SimTime,
    past_usage: Option<&'a PastUsage>,
    decay: Decay,
    /// [`Decay::charged`] for each span up to a period.
    charged: Vec<f64>,
    last_tick: SimTime,
    /// Of each user, as of the last tick.
    usage: PerAssociation<f64>,
    /// Of jobs that have ended since.
    ended: PerAssociation<f64>,
    /// The users who have any.
    with_ended: Vec<AssociationId>,
    /// Of jobs that were running at the last tick and still are.
    steady_rate: PerAssociation<u128>,
    /// The same again, since a tick would spend most of its time converting them.
    steady_rate_as_real: PerAssociation<f64>,
    /// [`Decay::over`] one period.
    kept_each_period: f64,
    started_since_tick: FxHashMap<JobId, (AssociationId, u128, SimTime)>,
    ranking: fair_tree::Ranking,
    ranked: bool,
    classic: classic::Classic,
}

impl<'a> FairShare<'a> {
    pub fn new(site: &'a Site, clock: Clock) -> Self {
        let (settings, tree) = (&site.policy.priority, ShareTree::new(&site.accounts));
        let decay = Decay { per_second: settings.kept_each_second() };
        let zeros = site.accounts.associations.map(|_| 0.0);
        Self {
            settings,
            epoch: clock.epoch,
            past_usage: site.past_usage.as_ref().filter(|_| settings.multifactor),
            decay,
            charged: (0..=settings.calc_period.0.min(3600) + 1).map(|span| decay.charged(Seconds(span))).collect(),
            last_tick: clock.start,
            steady_rate: site.accounts.associations.map(|_| 0),
            steady_rate_as_real: zeros.clone(),
            kept_each_period: decay.over(settings.calc_period),
            started_since_tick: FxHashMap::default(),
            ranking: fair_tree::Ranking::new(&tree),
            ranked: false,
            classic: classic::Classic::new(&tree, settings),
            usage: zeros.clone(),
            ended: zeros,
            with_ended: Vec::new(),
            tree,
        }
    }

    pub fn last_tick(&self) -> SimTime {
        self.last_tick
    }

    /// Whether usage ever shrinks.
    pub fn forgets(&self) -> bool {
        self.settings.multifactor && (self.settings.half_life > Seconds::ZERO || self.settings.usage_reset.is_some())
    }

    #[inline(always)]
    fn charge(&self, rate: u128, span: Seconds) -> f64 {
        rate as f64 / RATE_UNIT * self.charged.get(span.0 as usize).copied().unwrap_or_else(|| self.decay.charged(span))
    }

    fn set_steady_rate(&mut self, association: AssociationId, rate: u128) {
        (self.steady_rate[association], self.steady_rate_as_real[association]) = (rate, rate as f64);
    }

    fn rate_of(&self, run: &Run) -> Option<(AssociationId, u128)> {
        Some((run.record.association.filter(|_| self.settings.multifactor)?, (run.rate.min(1e18) * RATE_UNIT) as u128))
    }

    pub fn job_started(&mut self, run: &Run) {
        if let Some((association, rate)) = self.rate_of(run) {
            self.started_since_tick.insert(run.record.job, (association, rate, run.start));
        }
    }

    /// Charges the job's last stretch at once. Tells how usage decays, if any is kept.
    pub fn job_ended(&mut self, now: SimTime, run: &Run) -> Option<Decay> {
        if let Some((association, rate)) = self.rate_of(run) {
            if self.started_since_tick.remove(&run.record.job).is_none() {
                self.set_steady_rate(association, self.steady_rate[association] - rate);
            }
            self.with_ended.push(association);
            self.ended[association] += self.charge(rate, now - run.start.max(self.last_tick));
        }
        self.settings.multifactor.then_some(self.decay)
    }

    pub fn tick(&mut self, now: SimTime) -> Tick {
        let elapsed = now - self.last_tick;
        let reset = self
            .settings
            .usage_reset
            .is_some_and(|every| every.period_at(now - self.epoch) != every.period_at(self.last_tick - self.epoch));
        if reset {
            self.usage.fill(0.0);
            self.ended.fill(0.0);
        }
        if self.settings.formula != FairShareFormula::FairTree {
            self.update_classic_accounts();
        }
        while let Some(user) = self.with_ended.pop() {
            self.usage[user] += std::mem::take(&mut self.ended[user]);
        }
        let kept = if elapsed == self.settings.calc_period { self.kept_each_period } else { self.decay.over(elapsed) };
        let per_unit = self.charge(1, elapsed);
        for (usage, rate) in self.usage.iter_mut().zip(self.steady_rate_as_real.iter()) {
            let decayed = *usage * kept;
            *usage = if decayed < FORGOTTEN { 0.0 } else { decayed } + rate * per_unit;
        }
        if !self.started_since_tick.is_empty() {
            self.charge_new_runs(now);
        }
        self.last_tick = now;
        self.ranked = false;
        Tick { reset, decay: self.decay, elapsed }
    }

    #[inline(never)]
    fn charge_new_runs(&mut self, now: SimTime) {
        let mut started: SmallVec<[_; 8]> = self.started_since_tick.drain().map(|(_, started)| started).collect();
        started.sort_unstable();
        for (association, rate, start) in started {
            self.usage[association] += self.charge(rate, now - start);
            self.set_steady_rate(association, self.steady_rate[association] + rate);
        }
    }

    /// Takes in usage from before the run, once its time has come.
    #[inline]
    pub fn inherit(&mut self, now: SimTime) {
        if let Some(past) = self.past_usage.take_if(|past| past.at <= now) {
            past.of_users.iter().for_each(|&(user, usage)| self.usage[user] += usage);
            self.ranked = false;
            if self.settings.formula != FairShareFormula::FairTree {
                self.update_classic_accounts();
            }
        }
    }

    #[inline(never)]
    fn update_classic_accounts(&mut self) {
        let usage = self.usage_now();
        self.classic.update_accounts(&self.tree, &usage);
    }

    fn usage_now(&self) -> PerAssociation<f64> {
        let mut usage = self.usage.iter().zip(self.ended.iter()).map(|(usage, ended)| usage + ended).collect();
        self.tree.sum_up(&mut usage);
        usage
    }

    /// **Ranks on demand.** Fair Tree depends only on usage at the last tick, so it is run when a factor is first needed,
    /// and an account's users are put in order when one of theirs is.
    #[inline(always)]
    pub fn factor(&mut self, user: AssociationId) -> f64 {
        if self.ranked { self.ranking.factor(&self.tree, user) } else { self.factor_while_unranked(user) }
    }

    fn factor_while_unranked(&mut self, user: AssociationId) -> f64 {
        if self.settings.formula != FairShareFormula::FairTree {
            return self.classic.remembered(user).unwrap_or_else(|| {
                let factor = self.classic_factor(user);
                self.classic.remember(user, factor)
            });
        }
        self.ranked = true;
        self.ranking.rank(&self.tree, &self.usage);
        self.ranking.factor(&self.tree, user)
    }

    /// Slurm's tick goes through the jobs by id, charging those that run and fixing the classic factor of those that
    /// wait. So a waiting user's factor misses the charges of later jobs. Call this just after [`Self::tick`].
    #[inline]
    pub fn fix_classic_factors<'r>(
        &mut self,
        tick: &Tick,
        runs: impl Iterator<Item = &'r Run>,
        pending: impl Iterator<Item = &'r Record>,
    ) {
        if self.settings.formula == FairShareFormula::FairTree {
            return;
        }
        let charged = |run: &Run| {
            let (association, rate) = self.rate_of(run)?;
            Some((run.record.job, association, Some(self.charge(rate, tick.elapsed.min(self.last_tick - run.start)))))
        };
        let mut jobs: Vec<_> = runs
            .filter_map(charged)
            .chain(pending.filter_map(|record| Some((record.job, record.association?, None))))
            .collect();
        jobs.sort_unstable_by_key(|&(job, ..)| job);
        let mut usage = self.usage_now();
        for (_, association, charge) in jobs.into_iter().rev() {
            match charge {
                Some(charge) => {
                    self.tree.accounts.lineage(association).for_each(|id| usage[id] = (usage[id] - charge).max(0.0))
                }
                None => _ = self.classic.remember(association, self.classic.factor(&self.tree, &usage, association)),
            }
        }
    }

    fn classic_factor(&self, user: AssociationId) -> f64 {
        self.classic.factor(&self.tree, &self.usage_now(), user)
    }

    pub fn rows(&mut self) -> PerAssociation<ShareRow> {
        let (accounts, usage) = (self.tree.accounts, self.usage_now());
        let row = |(id, association): (AssociationId, &crate::model::Association)| ShareRow {
            usage: usage[id],
            factor: association.user.as_ref().map(|_| match self.settings.formula {
                FairShareFormula::FairTree => self.factor(id),
                _ => self.classic.show(&self.tree, &usage, id),
            }),
        };
        accounts.associations.entries().map(row).collect()
    }
}
