//! Judges one purchase in one year, at the best policy that can be found for it.

use std::collections::BTreeSet;

use super::policies::{self, Policies, Policy, Seating};
use super::space::{ServerCounts, Space};
use crate::base::Result;
use crate::model::Lever;
use crate::study::bench::{Bench, Scores};
use crate::study::judge::Judge;
use crate::study::variant::Variant;

/// A call that is still close after the scenario's runs gets up to this many times as many.
const CLOSE_CALL: u32 = 2;
/// The best policy of a purchase then gets this many times as many, if it is this near to a promise.
const CLOSER_CALLS: [(u32, f64); 3] = [(4, 0.08), (8, 0.04), (16, 0.025)];
/// A share that is known to within a point needs no more runs.
const PRECISE_ENOUGH: f64 = 0.01;
/// With no more policies than this, all are tried.
const FEW_POLICIES: usize = 12;
/// Otherwise the search moves from policy to better policy this often at most, and gives this many all their runs each time.
const MOST_MOVES: usize = 3;
const FINALISTS: usize = 2;
/// Less of a gain than this in the promises kept may be chance.
const LEAST_GAIN: f64 = 0.01;
/// All work can be rented if no more than this share of the jobs cannot.
const FEW_UNRENTABLE: f64 = 0.01;

/// A purchase in a year.
#[derive(Clone, PartialEq)]
pub struct Case {
    pub year: usize,
    pub counts_bought: ServerCounts,
    /// Whether jobs that would break their promise go to the cloud.
    pub rents: bool,
}

#[derive(Clone)]
pub struct Judged {
    pub case: Case,
    pub(super) policy: Policy,
    pub levers: Vec<Lever>,
    /// `None` if it has no GPU.
    pub variant: Option<Variant>,
    pub scores: Scores,
    pub keeps: bool,
    /// Whether more runs would hardly change that.
    pub is_clear: bool,
    /// Whether it has had all the runs that it will get.
    pub(super) is_final: bool,
    pub shortfall: f64,
    pub unseated: Vec<Seating>,
    /// For a failure that is to be explained: its runs without the reservations for classes.
    pub unreserved: Scores,
    /// For a year.
    pub rent: f64,
}

impl Judged {
    fn badness(&self) -> (f64, f64) {
        (self.shortfall, self.rent)
    }
}

pub struct Trials<'a, 'b> {
    pub bench: &'a mut Bench<'b>,
    pub space: Space<'a>,
    pub policies: Policies<'a>,
    pub judge: Judge<'a>,
    /// On top of each year's own.
    pub demand: f64,
    pub is_exhaustive: bool,
}

impl Trials<'_, '_> {
    fn in_its_year(&self, case: &Case, variant: &Variant) -> Variant {
        let variant = variant.with(case.rents.then(|| "rent_peaks=true".into()));
        self.judge.at_demand(&variant, self.demand * self.space.purchase.demand_in(case.year))
    }

    fn variant(&mut self, case: &Case, hardware: &Variant, policy: &Policy) -> Result<(Variant, Vec<Lever>)> {
        let levers = self.policies.levers(hardware, self.space.gpus(case.year, &case.counts_bought), policy)?;
        Ok((self.in_its_year(case, &hardware.with_levers(&levers)), levers))
    }

    /// With no GPU, all work is rented or none is done. The work is that of a run with one server of each offer.
    fn without_gpus(&mut self, case: &Case) -> Result<Judged> {
        let variant = self.in_its_year(case, &Variant::default());
        let scores = self.bench.measure_one(&variant, 0..if case.rents { self.judge.runs } else { 0 })?;
        let keeps = case.rents
            && self.judge.shortfall(&scores) == 0.0
            && scores.mean(|score| score.share_unrentable) <= FEW_UNRENTABLE;
        Ok(Judged {
            case: case.clone(),
            policy: Vec::new(),
            levers: Vec::new(),
            variant: None,
            rent: scores.mean(|score| score.rent_for_all),
            scores: if keeps { scores } else { Scores::default() },
            keeps,
            is_clear: true,
            is_final: true,
            shortfall: if keeps { 0.0 } else { f64::INFINITY },
            unseated: Vec::new(),
            unreserved: Scores::default(),
        })
    }

    /// With `least` to `most` runs.
    fn run(&mut self, case: &Case, policy: &Policy, [least, most]: [u32; 2]) -> Result<Judged> {
        let Some(hardware) = self.space.hardware(case.year, &case.counts_bought) else {
            return self.without_gpus(case);
        };
        let (variant, levers) = self.variant(case, &hardware, policy)?;
        let scores = self.judge.race(self.bench, &variant, least, most)?;
        let shortfall = self.judge.shortfall(&scores);
        Ok(Judged {
            case: case.clone(),
            policy: policy.clone(),
            levers,
            variant: Some(variant),
            keeps: shortfall == 0.0,
            is_clear: self.judge.verdict(&scores).is_some(),
            is_final: false,
            shortfall,
            unseated: if case.rents { Vec::new() } else { self.policies.unseated(&hardware, policy)? },
            rent: scores.mean(|score| score.rent),
            unreserved: Scores::default(),
            scores,
        })
    }

    /// A clear failure needs few runs. A success gets all of the scenario's if it `is_final`, as a rent does.
    pub fn at_policy(&mut self, case: &Case, policy: &Policy, is_final: bool) -> Result<Judged> {
        let (runs, most) = (self.judge.runs, self.judge.runs * CLOSE_CALL);
        let judged = self.run(case, policy, [if self.is_exhaustive { runs } else { 1 }, most])?;
        let needs_more = judged.keeps && (is_final || case.rents) && judged.scores.0.len() < runs as usize;
        if needs_more { self.run(case, policy, [runs, most]) } else { Ok(judged) }
    }

    /// Capacity or policy? A failure is run again without the reservations for classes.
    pub fn try_unreserved(&mut self, judged: &mut Judged) -> Result<()> {
        let settings = self.policies.lifting_reservations(&judged.policy);
        if let Some(variant) = judged.variant.as_ref().filter(|_| !judged.keeps && !settings.is_empty()) {
            judged.unreserved = self.bench.measure_one(&variant.with(settings), 0..judged.scores.0.len() as u32)?;
        }
        Ok(())
    }

    /// More runs for a call that would otherwise turn on the seed. If even the most cannot tell, the smaller purchase wins the tie.
    pub fn settle(&mut self, mut judged: Judged) -> Result<Judged> {
        for (times, within) in CLOSER_CALLS {
            let runs = self.judge.runs * times;
            let (distance, margin) = self.judge.distance(&judged.scores);
            if !judged.is_clear && distance < within && margin > PRECISE_ENOUGH && judged.scores.0.len() < runs as usize
            {
                judged = self.run(&judged.case, &judged.policy, [runs; 2])?;
            }
        }
        let has_had_all =
            CLOSER_CALLS.iter().all(|(times, _)| judged.scores.0.len() >= (self.judge.runs * times) as usize);
        judged.keeps |= has_had_all && self.judge.keeps_or_ties(&judged.scores);
        Ok(judged)
    }

    pub fn present_policy(&self, case: &Case) -> Policy {
        vec![0; self.policies.choices(case.year, &case.counts_bought).len()]
    }

    /// Leaves out the policies with too few seats for a course.
    fn seated(&mut self, case: &Case, hardware: &Variant, policies: Vec<Policy>) -> Result<Vec<Policy>> {
        let mut seated = Vec::new();
        for policy in policies {
            if !seated.contains(&policy)
                && (case.rents || self.is_exhaustive || self.policies.unseated(hardware, &policy)?.is_empty())
            {
                seated.push(policy);
            }
        }
        Ok(seated)
    }

    /// The first that keeps the promises, or with renting the one that rents least. Otherwise the nearest miss.
    fn best_among(
        &mut self,
        case: &Case,
        policies: &[Policy],
        is_final: bool,
        mut best: Option<Judged>,
    ) -> Result<Option<Judged>> {
        for policy in policies {
            let judged = self.at_policy(case, policy, is_final)?;
            best = best.filter(|best| best.badness() <= judged.badness()).or(Some(judged));
            if best.as_ref().is_some_and(|best| best.badness() == (0.0, 0.0)) {
                break;
            }
        }
        Ok(best)
    }

    /// Ranks policies on one seed, and those near the best on two.
    fn screen(&mut self, case: &Case, hardware: &Variant, mut policies: Vec<Policy>) -> Result<Vec<Policy>> {
        for runs in 1..=self.judge.runs.min(2) {
            let variants = policies
                .iter()
                .map(|policy| Ok(self.variant(case, hardware, policy)?.0))
                .collect::<Result<Vec<_>>>()?;
            let scores = self.bench.measure(&variants, 0..runs)?;
            let mut ranked: Vec<_> = scores
                .iter()
                .map(|scores| (self.judge.shortfall(scores), scores.mean(|score| score.rent)))
                .zip(policies)
                .collect();
            ranked.sort_by(|(a, _), (b, _)| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
            let is_hopeless = scores.iter().all(|scores| self.judge.verdict(scores) == Some(false));
            policies = ranked
                .into_iter()
                .map(|(_, policy)| policy)
                .take(if is_hopeless { 1 } else { FINALISTS * 2 })
                .collect();
            if is_hopeless {
                break;
            }
        }
        policies.truncate(FINALISTS);
        Ok(policies)
    }

    /// From the present policy, those that served elsewhere and the roomiest, it changes one choice at a time while that helps.
    fn climb(
        &mut self,
        case: &Case,
        hardware: &Variant,
        starts: Vec<Policy>,
        is_final: bool,
    ) -> Result<Option<Judged>> {
        let choices = self.policies.choices(case.year, &case.counts_bought);
        let (mut best, mut next, mut tried) = (None::<Judged>, self.seated(case, hardware, starts)?, BTreeSet::new());
        if !case.rents {
            best = self.best_among(case, &next[..next.len().min(1)], is_final, None)?;
        }
        for moves in 0..=MOST_MOVES {
            if next.is_empty() || best.as_ref().is_some_and(|best| best.badness() == (0.0, 0.0)) {
                break;
            }
            tried.extend(next.iter().cloned());
            let (before, finalists) = (best.as_ref().map(Judged::badness), self.screen(case, hardware, next)?);
            best = self.best_among(case, &finalists, is_final, best)?;
            let Some(found) = &best else { break };
            let has_gained = before
                .is_none_or(|(shortfall, rent)| found.shortfall + LEAST_GAIN < shortfall || found.rent < rent * 0.95);
            if moves > 0 && !has_gained {
                break;
            }
            next = policies::neighbours(&found.policy, &choices);
            next.retain(|policy| !tried.contains(policy));
            next = self.seated(case, hardware, next)?;
        }
        Ok(best)
    }

    /// `hints` are policies that served other purchases.
    pub fn at_best_policy(&mut self, case: &Case, hints: &[Policy], is_final: bool) -> Result<Judged> {
        let Some(hardware) = self.space.hardware(case.year, &case.counts_bought) else {
            return self.without_gpus(case);
        };
        let choices = self.policies.choices(case.year, &case.counts_bought);
        let [roomiest, reserved] = self.policies.roomiest(&choices);
        let found = if self.is_exhaustive
            || choices.iter().fold(1, |all: usize, &each| all.saturating_mul(each)) <= FEW_POLICIES
        {
            let mut all = self.seated(case, &hardware, policies::all(&choices))?;
            // Whole nodes are slow to simulate when overloaded. The winner gets them back, if it can do with them.
            all.retain(|policy| {
                self.is_exhaustive || case.counts_bought.is_empty() || policies::shares_where_it_can(policy, &choices)
            });
            self.best_among(case, &all, is_final, None)?
        } else {
            let fitted = |hint: &Policy| {
                hint.iter().zip(&choices).map(|(&choice, &choices)| if choice < choices { choice } else { 0 }).collect()
            };
            let starts = hints.iter().filter(|hint| !hint.is_empty()).map(fitted).chain([
                self.present_policy(case),
                roomiest.clone(),
                reserved,
            ]);
            self.climb(case, &hardware, starts.collect(), is_final)?
        };
        found.map_or_else(|| self.at_policy(case, &roomiest, is_final), Ok)
    }

    /// Takes back the changes that the promises do not need, and prefers earlier layouts, which isolate better.
    pub fn with_smallest_change(&mut self, mut judged: Judged) -> Result<Judged> {
        let case = judged.case.clone();
        let Some(hardware) = self.space.hardware(case.year, &case.counts_bought).filter(|_| !case.rents) else {
            return Ok(judged);
        };
        loop {
            let mut smaller =
                policies::neighbours(&judged.policy, &self.policies.choices(case.year, &case.counts_bought));
            smaller.push(self.present_policy(&case));
            smaller.retain(|policy| policies::size_of_change(policy) < policies::size_of_change(&judged.policy));
            smaller.sort_by_key(policies::size_of_change);
            let smaller = self.seated(&case, &hardware, smaller)?;
            let found = self.best_among(&case, &smaller, true, None)?;
            match found.map(|other| self.settle(other)).transpose()?.filter(|other| other.keeps) {
                Some(other) => judged = other,
                None => return Ok(judged),
            }
        }
    }
}
