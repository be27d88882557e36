//! Usage and its decay (priority_multifactor.html), and the fair-share factors that follow from it.

mod classic;
mod fair_tree;
mod tree;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use self::tree::{PerAssociation, ShareTree};
use crate::base::{AssociationId, Clock, JobId, Seconds, SimTime};
use crate::model::{Association, FairShareFormula, PastUsage, Priority, ShareRow, Site};
use crate::sched::slurm::state::{JobRecord, RunningJob};

/// Rates are summed in fixed point, so that a job's end takes away exactly what its start added.
const RATE_UNIT: f64 = (1u64 << 40) as f64;
/// Usage below this, some 600 half-lives on, becomes zero before it reaches the slow subnormal range.
const FORGOTTEN: f64 = 1e-180;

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
    last_tick: SimTime,
    /// Each user's usage, as of the last tick.
    usage: PerAssociation<f64>,
    /// The usage of jobs that have ended since.
    ended: PerAssociation<f64>,
    /// The users who have any of that.
    with_ended: Vec<AssociationId>,
    /// The billing rate of jobs that were running at the last tick and still are.
    steady_rate: PerAssociation<u128>,
    /// The same again, since a tick would spend most of its time converting them.
    steady_rate_as_real: PerAssociation<f64>,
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
            last_tick: clock.start,
            steady_rate: site.accounts.associations.map(|_| 0),
            steady_rate_as_real: zeros.clone(),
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

    fn charge(&self, rate: u128, span: Seconds) -> f64 {
        rate as f64 / RATE_UNIT * self.decay.charged(span)
    }

    fn set_steady_rate(&mut self, association: AssociationId, rate: u128) {
        (self.steady_rate[association], self.steady_rate_as_real[association]) = (rate, rate as f64);
    }

    fn rate_of(&self, run: &RunningJob) -> Option<(AssociationId, u128)> {
        Some((run.record.association.filter(|_| self.settings.multifactor)?, (run.rate.min(1e18) * RATE_UNIT) as u128))
    }

    pub fn job_started(&mut self, run: &RunningJob) {
        if let Some((association, rate)) = self.rate_of(run) {
            self.started_since_tick.insert(run.record.job, (association, rate, run.start));
        }
    }

    /// Charges the job's last stretch at once. Tells how usage decays, if any is kept.
    pub fn job_ended(&mut self, now: SimTime, run: &RunningJob) -> Option<Decay> {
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
        let kept = self.decay.over(elapsed);
        let per_unit = 1.0 / RATE_UNIT * (elapsed.0 as f64 * kept);
        for (usage, rate) in self.usage.iter_mut().zip(self.steady_rate_as_real.iter()) {
            let decayed = *usage * kept;
            *usage = if decayed < FORGOTTEN { 0.0 } else { decayed } + rate * per_unit;
        }
        self.charge_new_runs(now);
        self.last_tick = now;
        self.ranked = false;
        Tick { reset, decay: self.decay, elapsed }
    }

    fn charge_new_runs(&mut self, now: SimTime) {
        let mut started: SmallVec<[_; 8]> = self.started_since_tick.drain().map(|(_, started)| started).collect();
        started.sort_unstable();
        for (association, rate, start) in started {
            self.usage[association] += self.charge(rate, now - start);
            self.set_steady_rate(association, self.steady_rate[association] + rate);
        }
    }

    /// Takes in usage from before the run, once its time has come.
    pub fn inherit(&mut self, now: SimTime) {
        if let Some(past) = self.past_usage.take_if(|past| past.at <= now) {
            past.of_users.iter().for_each(|&(user, usage)| self.usage[user] += usage);
            match self.settings.formula {
                FairShareFormula::FairTree => self.rank(),
                _ => self.update_classic_accounts(),
            }
        }
    }

    fn update_classic_accounts(&mut self) {
        let usage = self.usage_now();
        self.classic.update_accounts(&self.tree, &usage);
    }

    fn usage_now(&self) -> PerAssociation<f64> {
        let mut usage = self.usage.iter().zip(self.ended.iter()).map(|(usage, ended)| usage + ended).collect();
        self.tree.sum_up(&mut usage);
        usage
    }

    fn rank(&mut self) {
        self.ranking.rank(&self.tree, &self.usage);
        self.ranked = true;
    }

    /// The user's fair-share factor. It is fixed when it is first needed after a tick.
    pub fn factor(&mut self, user: AssociationId) -> f64 {
        if self.settings.formula != FairShareFormula::FairTree {
            return self.classic.remember(user, self.factor_of_queued_user(user));
        } else if !self.ranked {
            self.rank();
        }
        self.ranking.factors[user]
    }

    /// As [`Self::factor`], for a user whose factor has been needed since the last tick.
    pub fn factor_of_queued_user(&self, user: AssociationId) -> f64 {
        match self.settings.formula {
            FairShareFormula::FairTree => self.ranking.factors[user],
            _ => self
                .classic
                .remembered(user)
                .unwrap_or_else(|| self.classic.factor(&self.tree, &self.usage_now(), user)),
        }
    }

    /// Slurm's tick goes through the jobs by id, charging those that run and fixing the classic factor of those that
    /// wait. So a waiting user's factor misses the charges of later jobs. Call this just after [`Self::tick`].
    pub fn fix_classic_factors<'r>(
        &mut self,
        tick: &Tick,
        runs: impl Iterator<Item = &'r RunningJob>,
        pending: impl Iterator<Item = &'r JobRecord>,
    ) {
        if self.settings.formula == FairShareFormula::FairTree {
            return;
        }
        let charged = |run: &RunningJob| {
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

    pub fn rows(&mut self) -> PerAssociation<ShareRow> {
        let (accounts, usage) = (self.tree.accounts, self.usage_now());
        let row = |(id, association): (AssociationId, &Association)| ShareRow {
            usage: usage[id],
            factor: association.user.as_ref().map(|_| match self.settings.formula {
                FairShareFormula::FairTree => self.factor(id),
                _ => self.classic.show(&self.tree, &usage, id),
            }),
        };
        accounts.associations.entries().map(row).collect()
    }
}
