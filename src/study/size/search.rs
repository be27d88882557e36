//! Finds the plan that keeps the promises for most years, and among those costs least.
//!
//! A plan is one basket for each year, each containing the last. The search takes whatever has not been ruled out to keep
//! the promises, finds the cheapest plan under that hope, and judges its first doubtful year. It ends when none is left.
//!
//! It assumes that more of the same cards never do harm, and that more demand never helps. Another card model can do
//! harm, as people then spread onto slower cards, so a failure rules out only baskets with the same models.

use std::collections::BTreeMap;

use super::policies::Policy;
use super::space::ServerCounts;
use super::trial::{Case, Judged, Trials};
use crate::base::Result;

/// Of the baskets still open, this many are weighed as the next to try.
const MOST_WEIGHED: usize = 200;
/// Among more baskets than this, neighbours differ so little that even a close failure rules out the smaller ones.
const MANY_BASKETS: usize = 60;

#[derive(Clone, Default)]
pub struct Plan {
    /// One for each year in which the promises are kept, from the first.
    pub years: Vec<Judged>,
    /// Prices, electricity and rent, over the life.
    pub cost: f64,
}

/// What is known of a basket in a year.
#[derive(Clone, Copy)]
struct Hope {
    may_keep: bool,
    /// For a year. Infinite if renting would not keep the promises either.
    least_rent: f64,
}

/// Which plans a search may choose from.
#[derive(Clone, Copy)]
pub struct Among<'a> {
    pub baskets: &'a dyn Fn(&ServerCounts) -> bool,
    pub may_rent: bool,
}

pub struct Search<'a, 'b> {
    pub trials: Trials<'a, 'b>,
    /// The cheapest first.
    pub baskets: &'a [ServerCounts],
    /// For each basket, the places of those with one server fewer.
    smaller: Vec<Vec<usize>>,
    /// By year and basket.
    hopes: Vec<Vec<Hope>>,
    /// In the order in which they were judged.
    pub judged: Vec<Judged>,
    /// Shown to whoever waits, once the plan itself has been found.
    pub purpose: Option<&'static str>,
}

impl<'a, 'b> Search<'a, 'b> {
    pub fn new(trials: Trials<'a, 'b>, baskets: &'a [ServerCounts]) -> Self {
        let places: BTreeMap<_, _> =
            baskets.iter().enumerate().map(|(place, counts_bought)| (&counts_bought.bought, place)).collect();
        let one_fewer = |counts_bought: &ServerCounts, offer| {
            places.get(&trials.space.changed(counts_bought, offer, -1)?.bought).copied()
        };
        let smaller = baskets
            .iter()
            .map(|counts_bought| {
                (0..counts_bought.bought.len()).filter_map(|offer| one_fewer(counts_bought, offer)).collect()
            })
            .collect();
        let mut search = Self { trials, baskets, smaller, hopes: Vec::new(), judged: Vec::new(), purpose: None };
        search.forget();
        search
    }

    /// For when the demand or the promises have changed.
    pub fn forget(&mut self) {
        let space = self.trials.space;
        let in_year = |year| {
            let hope =
                |is_allowed| Hope { may_keep: is_allowed, least_rent: if is_allowed { 0.0 } else { f64::INFINITY } };
            self.baskets.iter().map(space.limits_in(year)).map(hope).collect()
        };
        (self.hopes, self.judged) = ((0..space.purchase.years).map(in_year).collect(), Vec::new());
    }

    fn announce(&mut self, step: &str) {
        self.trials.bench.stage = self.purpose.unwrap_or(step).into();
    }

    fn known(&self, case: &Case) -> Option<&Judged> {
        self.judged.iter().find(|judged| judged.case == *case)
    }

    fn case(&self, year: usize, place: usize, rents: bool) -> Case {
        Case { year, counts_bought: self.baskets[place].clone(), rents }
    }

    fn learn(&mut self, judged: &Judged) {
        let (space, Case { year, counts_bought, rents }) = (self.trials.space, &judged.case);
        let tells_of_others =
            !self.trials.is_exhaustive && (judged.is_clear || judged.keeps || self.baskets.len() > MANY_BASKETS);
        let (models, rent) =
            (space.models(*year, counts_bought), if judged.keeps { judged.rent } else { f64::INFINITY });
        for later in *year..self.hopes.len() {
            for (other, hope) in self.baskets.iter().zip(&mut self.hopes[later]) {
                if (later, other) == (*year, counts_bought) && *rents {
                    hope.least_rent = if hope.least_rent.is_finite() { rent } else { hope.least_rent };
                } else if (later, other) == (*year, counts_bought)
                    || (tells_of_others && other.is_within(counts_bought) && space.models(later, other) == models)
                {
                    hope.may_keep &= judged.keeps || *rents;
                    hope.least_rent = hope.least_rent.max(if *rents { rent } else { 0.0 });
                }
            }
        }
    }

    /// Policies that have served, or come nearest: on this basket, and lately on any.
    fn hints(&self, case: &Case) -> Vec<Policy> {
        let on_basket = self.judged.iter().rfind(|judged| judged.case.counts_bought == case.counts_bought);
        on_basket
            .into_iter()
            .chain(self.judged.iter().rfind(|judged| judged.keeps))
            .map(|judged| judged.policy.clone())
            .collect()
    }

    pub fn judge(&mut self, case: &Case, is_final: bool) -> Result<Judged> {
        let has_its_runs = |judged: &&Judged| !is_final || !judged.keeps || judged.is_final;
        if let Some(known) = self.known(case).filter(has_its_runs) {
            return Ok(known.clone());
        }
        let mut judged = self.trials.at_best_policy(case, &self.hints(case), is_final)?;
        // Among many baskets a close failure costs one server in dozens, and there are too many to settle each.
        let must_be_sure = if judged.keeps { is_final } else { self.baskets.len() <= MANY_BASKETS };
        if must_be_sure {
            judged = Judged { is_final: true, ..self.trials.settle(judged)? };
        }
        self.learn(&judged);
        self.judged.retain(|other| other.case != *case);
        self.judged.push(judged.clone());
        Ok(judged)
    }

    /// The basket whose verdict settles most of the `open` ones, whichever way it goes.
    fn most_telling(&self, year: usize, open: &[usize]) -> Option<usize> {
        let space = self.trials.space;
        let models: Vec<_> = open.iter().map(|&place| space.models(year, &self.baskets[place])).collect();
        // A success is cheap, since the first policy often does, and a failure is dear. So it errs on the large side.
        let settles = |rank: usize| {
            let is_ruled_out = |&other: &usize| {
                self.baskets[open[other]].is_within(&self.baskets[open[rank]]) && models[other] == models[rank]
            };
            (open.len() - rank).min(3 * (0..=rank).filter(is_ruled_out).count())
        };
        let weighed = (0..open.len()).rev().step_by(open.len().div_ceil(MOST_WEIGHED).max(1));
        weighed.max_by_key(|&rank| (settles(rank), rank)).map(|rank| open[rank])
    }

    /// Finds what would be cheapest if that year lasted for the whole life. What fails on the way spares `plan` from
    /// walking up through every small basket. Tells whether anything keeps the promises.
    fn survey(&mut self, year: usize, among: Among) -> Result<bool> {
        let (life, mut least) = (self.trials.space.life_years(), f64::INFINITY);
        self.announce(&format!("looking for what year {} needs", year + 1));
        for rents in [false, true].into_iter().filter(|&rents| among.may_rent || !rents) {
            loop {
                let of_year =
                    self.judged.iter().filter(|judged| judged.case.year == year && judged.case.rents == rents);
                let (done, allows): (Vec<_>, _) = (of_year.collect(), self.trials.space.limits_in(year));
                let kept = done.iter().filter(|judged| {
                    judged.keeps && (among.baskets)(&judged.case.counts_bought) && allows(&judged.case.counts_bought)
                });
                least =
                    kept.map(|judged| judged.case.counts_bought.life_cost + judged.rent * life).fold(least, f64::min);
                let is_open = |&place: &usize| {
                    let (counts_bought, hope) = (&self.baskets[place], self.hopes[year][place]);
                    let cost = counts_bought.life_cost + if rents { hope.least_rent * life } else { 0.0 };
                    let could_win = cost < least || (self.trials.is_exhaustive && cost.is_finite());
                    (rents || hope.may_keep)
                        && could_win
                        && (among.baskets)(counts_bought)
                        && done.iter().all(|judged| judged.case.counts_bought != *counts_bought)
                };
                let open: Vec<_> = (0..self.baskets.len()).filter(is_open).collect();
                let next = if rents { open.get(open.len() / 2).copied() } else { self.most_telling(year, &open) };
                let Some(place) = next else { break };
                self.judge(&self.case(year, place, rents), false)?;
            }
        }
        Ok(least.is_finite())
    }

    /// The cheapest of the longest plans within `years` that are not ruled out, and its cost.
    fn hoped_for(&self, years: usize, among: Among) -> (Vec<Case>, f64) {
        let (life, count) = (self.trials.space.life_years(), self.baskets.len());
        let length = life / self.hopes.len() as f64;
        // For each year and basket: the least running cost up to then, and the basket of the year before.
        let mut table: Vec<Vec<(f64, usize)>> = Vec::new();
        for hopes in &self.hopes[..years] {
            let mut before: Vec<(f64, usize)> = Vec::with_capacity(count);
            for place in 0..count {
                let unchanged = (table.last().map_or(0.0, |costs| costs[place].0), place);
                let options = self.smaller[place].iter().map(|&smaller| before[smaller]).chain([unchanged]);
                before.push(options.min_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or(unchanged));
            }
            let cost = |((counts_bought, hope), (before, from)): ((&ServerCounts, &Hope), (f64, usize))| match () {
                _ if !(among.baskets)(counts_bought) || !(hope.may_keep || among.may_rent) => (f64::INFINITY, from),
                _ => (
                    before + (counts_bought.yearly_power + if hope.may_keep { 0.0 } else { hope.least_rent }) * length,
                    from,
                ),
            };
            let costs: Vec<_> = self.baskets.iter().zip(hopes).zip(before).map(cost).collect();
            if costs.iter().all(|(cost, _)| cost.is_infinite()) {
                break;
            }
            table.push(costs);
        }
        let Some(last) = table.last() else { return (Vec::new(), 0.0) };
        let rest_of_life = life - length * table.len() as f64;
        let total =
            |place: usize| last[place].0 + self.baskets[place].price + self.baskets[place].yearly_power * rest_of_life;
        let end = (0..count).min_by(|&a, &b| total(a).total_cmp(&total(b))).unwrap_or(0);
        let (mut cases, mut place) = (Vec::new(), end);
        for (year, costs) in table.iter().enumerate().rev() {
            cases.insert(0, self.case(year, place, !self.hopes[year][place].may_keep));
            place = costs[place].1;
        }
        (cases, total(end))
    }

    pub fn plan(&mut self, among: Among) -> Result<Plan> {
        loop {
            let mut years = 0;
            while years < self.hopes.len() && self.survey(years, among)? {
                years += 1;
            }
            self.announce("checking the best plan on all seeds");
            let (cases, cost) = self.hoped_for(years, among);
            let mut judged = Vec::new();
            for case in &cases {
                let year = self.judge(case, true)?;
                if !year.keeps {
                    break;
                }
                judged.push(year);
            }
            let (again, cost_now) = self.hoped_for(years, among);
            if judged.len() == cases.len() && again == cases && cost_now == cost {
                return Ok(Plan { years: judged, cost });
            }
        }
    }

    /// The basket that came nearest to keeping the promises in that year, without renting.
    pub fn nearest_in(&self, year: usize, among: Among) -> Option<Judged> {
        let is_candidate = |judged: &&Judged| {
            let Case { year: judged_year, counts_bought, rents } = &judged.case;
            *judged_year == year
                && !rents
                && judged.variant.is_some()
                && (among.baskets)(counts_bought)
                && self.trials.space.limits_in(year)(counts_bought)
        };
        let nearness = |judged: &Judged| (judged.shortfall, -judged.case.counts_bought.life_cost);
        self.judged
            .iter()
            .filter(is_candidate)
            .min_by(|a, b| nearness(a).partial_cmp(&nearness(b)).unwrap_or(std::cmp::Ordering::Equal))
            .cloned()
    }
}
