//! Finds the cheapest purchase that keeps the promises, or the one with most headroom.
//!
//! It takes more hardware never to do harm, so a purchase that fails rules out all that it contains.

use super::space::{Basket, Space};
use crate::formats::Loaded;
use crate::model::{Lever, Promise};
use crate::study::bench::{Bench, FRESH, Scores, Variant};
use crate::study::judge::{DEMAND_STEPS, Judge, demand_at};

/// Of the purchases still open, this many are weighed as the next to try.
const MOST_WEIGHED: usize = 200;
/// Policies are told apart on this many seeds.
const SCREENING_RUNS: u32 = 2;
/// Less of a gain than this in the promises kept may be chance.
const LEAST_GAIN: f64 = 0.005;
const NEARLY: f64 = 0.02;

/// A purchase at a policy.
#[derive(Clone)]
pub struct Judged {
    pub basket: Basket,
    pub policy: Vec<Lever>,
    /// `None` if it has no GPU.
    pub variant: Option<Variant>,
    pub scores: Scores,
    pub keeps: bool,
    pub shortfall: f64,
}

pub struct Search<'a, 'b> {
    pub bench: &'a mut Bench<'b>,
    pub space: &'a Space<'a>,
    pub judge: &'a Judge<'a>,
    pub judged: Vec<Judged>,
}

impl Search<'_, '_> {
    pub fn at_policy(&mut self, basket: &Basket, policy: Vec<Lever>, demand: f64) -> Loaded<Judged> {
        let variant = self.space.hardware(&self.space.totals(basket)).map(|hardware| hardware.with_levers(&policy));
        let raced = variant
            .as_ref()
            .map(|own| self.judge.race(self.bench, &self.judge.at_demand(own, demand), 0, self.judge.runs));
        let (keeps, scores) = raced.transpose()?.unwrap_or_default();
        self.judge.require_tested(self.bench, &scores)?;
        let shortfall = if variant.is_some() { self.judge.shortfall(&scores) } else { f64::INFINITY };
        Ok(Judged { basket: basket.clone(), policy, variant, scores, keeps, shortfall })
    }

    /// Changes one lever at a time, from the scenario's own policy or the best so far, until the promises hold or nothing helps.
    pub fn at_best_policy(&mut self, basket: &Basket, demand: f64) -> Loaded<Judged> {
        let lists = self.space.levers(basket);
        let mut best = self.at_policy(basket, lists.iter().map(|list| list[0].clone()).collect(), demand)?;
        let Some(hardware) = self.space.hardware(&self.space.totals(basket)) else { return Ok(best) };
        let known =
            self.judged.iter().min_by(|a, b| a.shortfall.total_cmp(&b.shortfall)).map_or(&[][..], |own| &own.policy);
        let mut policies = vec![
            lists
                .iter()
                .map(|list| list.iter().rfind(|own| known.contains(own)).unwrap_or(&list[0]).clone())
                .collect::<Vec<_>>(),
        ];
        let (mut unhelpful, mut turns) = (0, (0..lists.len()).cycle().take(lists.len() * 2));
        while !best.keeps {
            policies.insert(0, best.policy.clone());
            let variants: Vec<_> =
                policies.iter().map(|own| self.judge.at_demand(&hardware.with_levers(own), demand)).collect();
            // One seed shows a policy that is far off, and a purchase that no policy will save.
            let runs = if best.shortfall > 0.3 { 1 } else { SCREENING_RUNS.min(self.judge.runs) };
            let shortfalls: Vec<_> =
                self.bench.measure(&variants, 0..runs)?.iter().map(|own| self.judge.shortfall(own)).collect();
            let mut better: Vec<_> = (1..policies.len())
                .filter(|&own| shortfalls[own] + LEAST_GAIN < shortfalls[0] || shortfalls[own] == 0.0)
                .collect();
            better.retain(|&own| policies[own] != best.policy);
            better.sort_by(|&a, &b| shortfalls[a].total_cmp(&shortfalls[b]));
            unhelpful += 1;
            for place in better.into_iter().take(2) {
                let tried = self.at_policy(basket, policies[place].clone(), demand)?;
                if tried.keeps || tried.shortfall + LEAST_GAIN < best.shortfall {
                    (best, unhelpful) = (tried, usize::from(policies.len() > 2));
                    break;
                }
            }
            let Some(turn) = turns.next().filter(|_| unhelpful <= lists.len()) else { break };
            let with =
                |lever: &Lever| [&best.policy[..turn], std::slice::from_ref(lever), &best.policy[turn + 1..]].concat();
            policies = lists[turn].iter().map(with).collect();
        }
        Ok(best)
    }

    /// One that holds by luck is judged again, on fresh seeds.
    fn confirm(&mut self, mut judged: Judged) -> Loaded<Judged> {
        if let Some(variant) = judged.variant.as_ref().filter(|_| judged.keeps) {
            judged.scores = self.bench.measure_one(variant, FRESH..FRESH + self.judge.runs)?;
            if self.judge.verdict(&judged.scores).is_none() {
                judged.scores = self.bench.measure_one(variant, FRESH..FRESH + self.judge.runs * 3)?;
            }
            judged.shortfall = self.judge.shortfall(&judged.scores);
            judged.keeps = judged.shortfall == 0.0;
        }
        Ok(judged)
    }

    pub fn note(&mut self, judged: Judged) -> Judged {
        self.judged.retain(|own| own.basket != judged.basket);
        self.judged.push(judged.clone());
        judged
    }

    /// `baskets` are in order of cost. Each try is the one that settles most of the rest, whichever way it goes.
    pub fn cheapest(&mut self, baskets: &[Basket]) -> Loaded<Option<Judged>> {
        loop {
            let best = self
                .judged
                .iter()
                .filter(|own| own.keeps)
                .min_by(|a, b| a.basket.life_cost.total_cmp(&b.basket.life_cost))
                .cloned();
            let cheaper = baskets.iter().take_while(|own| best.as_ref().is_none_or(|best| **own != best.basket));
            let open: Vec<_> = cheaper
                .filter(|own| !self.judged.iter().any(|other| !other.keeps && own.is_within(&other.basket)))
                .collect();
            // Passes are cheap, since the first policy often does, and failures are dear. So it errs on the large side.
            let settles = |&place: &usize| {
                (open.len() - place).min(3 * open.iter().filter(|own| own.is_within(open[place])).count())
            };
            let weighed = (0..open.len()).rev().step_by(open.len().div_ceil(MOST_WEIGHED).max(1));
            let judged = match (weighed.max_by_key(|place| (settles(place), *place)), best) {
                (Some(place), _) => self.at_best_policy(open[place], 1.0)?,
                (None, Some(best)) => self.confirm(best)?,
                (None, None) => return Ok(None),
            };
            let judged = self.note(judged);
            if open.is_empty() && judged.keeps {
                return Ok(Some(judged));
            }
        }
    }

    /// Where nothing keeps the promises: the cheapest purchase that comes within a point or two of the best on each.
    pub fn nearest_miss(&mut self, baskets: &[Basket]) -> Loaded<Option<Judged>> {
        let tried = self.judged.iter().filter(|own| own.variant.is_some());
        let Some(best) = tried.min_by(|a, b| a.shortfall.total_cmp(&b.shortfall)) else { return Ok(None) };
        let lowered = |(place, promise): (usize, &Promise)| {
            let kept = best.scores.mean(|own| own.kept[place]);
            Promise { kept: if kept < promise.kept { kept - NEARLY } else { promise.kept }, ..promise.clone() }
        };
        let promises: Vec<_> = self.judge.promises.iter().enumerate().map(lowered).collect();
        let (judge, best) = (Judge { promises: &promises, ..*self.judge }, best.clone());
        let mut search = Search { bench: self.bench, space: self.space, judge: &judge, judged: Vec::new() };
        let found = search.cheapest(baskets)?.map(|own| Judged {
            keeps: false,
            shortfall: self.judge.shortfall(&own.scores),
            ..own
        });
        Ok(Some(self.note(found.filter(|own| own.shortfall > 0.0).unwrap_or(best))))
    }

    /// Among those to which nothing can be added.
    pub fn roomiest(&mut self, baskets: &[Basket]) -> Loaded<Option<Judged>> {
        let space = self.space;
        let is_full = |own: &&Basket| (0..own.bought.len()).all(|offer| !space.allows(&space.one_more(own, offer)));
        let mut best: Option<(i32, Judged)> = None;
        for basket in baskets.iter().filter(is_full) {
            let mut judged = self.at_best_policy(basket, 1.0)?;
            self.note(judged.clone());
            while judged.keeps {
                let to_beat = best.as_ref().map_or(0, |(step, _)| step + 1);
                if to_beat > DEMAND_STEPS {
                    break;
                }
                judged = self.at_best_policy(basket, demand_at(to_beat))?;
                let Some(variant) = judged.variant.clone().filter(|_| judged.keeps) else { break };
                let step = self.judge.headroom(self.bench, &variant, true)?.unwrap_or(0);
                best = Some((step.max(to_beat), judged.clone()));
                judged.keeps &= step >= to_beat;
            }
        }
        // A server that adds no headroom is not worth buying.
        while let Some((step, roomiest)) = best.take() {
            let mut smaller = None;
            for basket in baskets
                .iter()
                .filter(|own| (0..own.bought.len()).any(|offer| space.one_more(own, offer) == roomiest.basket))
            {
                if smaller.is_none() {
                    smaller = Some(self.at_best_policy(basket, demand_at(step))?).filter(|own| own.keeps);
                }
            }
            let is_least = smaller.is_none();
            best = Some((step, smaller.unwrap_or(roomiest)));
            if is_least {
                break;
            }
        }
        let confirmed = best.map(|(_, judged)| self.confirm(judged)).transpose()?;
        Ok(confirmed.map(|own| self.note(own)).filter(|own| own.keeps))
    }

    /// Every purchase at every policy, with all the runs: a check on the search.
    pub fn exhaustive(&mut self, baskets: &[Basket]) -> Loaded<Option<Judged>> {
        for basket in baskets {
            let extended = |policies: Vec<Vec<Lever>>, list: &Vec<Lever>| {
                policies
                    .iter()
                    .flat_map(|own| list.iter().map(move |lever| [&own[..], std::slice::from_ref(lever)].concat()))
                    .collect()
            };
            let policies = self.space.levers(basket).iter().fold(vec![Vec::new()], extended);
            let Some(hardware) = self.space.hardware(&self.space.totals(basket)) else { continue };
            let variants: Vec<_> = policies.iter().map(|policy| hardware.with_levers(policy)).collect();
            let all = self.bench.measure(&variants, 0..self.judge.runs)?.into_iter().zip(policies).zip(variants).map(
                |((scores, policy), variant)| {
                    let shortfall = self.judge.shortfall(&scores);
                    Judged {
                        basket: basket.clone(),
                        policy,
                        variant: Some(variant),
                        scores,
                        keeps: shortfall == 0.0,
                        shortfall,
                    }
                },
            );
            self.judged.extend(all.min_by(|a, b| a.shortfall.total_cmp(&b.shortfall)));
        }
        Ok(self.judged.iter().find(|own| own.keeps).cloned())
    }
}
