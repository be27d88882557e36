//! The choices that a reader will ask about, each with why it lost.

use super::search::{Among, Plan, Search};
use super::space::ServerCounts;
use super::trial::{Case, Judged};
use crate::base::Result;

pub enum Rival {
    /// Not even one server of this offer is within the limits.
    OverLimits(usize),
    /// It breaks a promise in a year in which the plan keeps them all.
    Fails(Box<Judged>),
    /// It does as well as the plan, for more.
    Dearer(Plan),
    /// It keeps the promises for less at first, but no plan that begins with it lasts as long.
    DeadEnd(Plan),
}

impl Rival {
    fn last_case(&self) -> Option<&Case> {
        match self {
            Self::OverLimits(_) => None,
            Self::Fails(judged) => Some(&judged.case),
            Self::Dearer(plan) | Self::DeadEnd(plan) => plan.years.last().map(|judged| &judged.case),
        }
    }
}

/// The best that can be done with only these baskets. `None` if that is the plan itself.
fn best_among(search: &mut Search, among: Among, plan: &Plan) -> Result<Option<Rival>> {
    let rival = search.plan(among)?;
    let year = rival.years.len();
    if year > 0 && year >= plan.years.len() {
        return Ok((rival.cost > plan.cost).then_some(Rival::Dearer(rival)));
    }
    // The largest may have been ruled out in an earlier year, without a run in this one.
    let allows = search.trials.space.limits_in(year);
    if let Some(counts_bought) =
        search.baskets.iter().rfind(|counts_bought| (among.baskets)(counts_bought) && allows(counts_bought))
    {
        search.judge(&Case { year, counts_bought: counts_bought.clone(), rents: false }, false)?;
    }
    Ok(search.nearest_in(year, among).filter(|judged| !judged.keeps).map(|judged| Rival::Fails(judged.into())))
}

pub fn all(search: &mut Search, plan: &Plan, may_rent: bool) -> Result<Vec<Rival>> {
    let (space, mut rivals) = (search.trials.space, Vec::new());
    let offers = || (0..space.purchase.servers.len()).filter(|&offer| space.purchase.servers[offer].most > 0);
    if let Some(first) = plan.years.first().map(|judged| &judged.case) {
        for counts_bought in offers()
            .filter_map(|offer| space.changed(&first.counts_bought, offer, -1))
            .filter(|counts_bought| !counts_bought.is_empty())
        {
            let judged = search.judge(&Case { year: 0, counts_bought, rents: false }, false)?;
            rivals.extend((!judged.keeps).then(|| Rival::Fails(judged.into())));
        }
        let is_cheaper_now = |judged: &&Judged| {
            judged.keeps
                && judged.case.year == 0
                && !judged.case.rents
                && judged.case.counts_bought.life_cost < first.counts_bought.life_cost
        };
        let cheapest_now = search
            .judged
            .iter()
            .filter(is_cheaper_now)
            .min_by(|a, b| a.case.counts_bought.life_cost.total_cmp(&b.case.counts_bought.life_cost));
        if let Some(start) =
            cheapest_now.map(|judged| judged.case.counts_bought.clone()).filter(|_| !space.purchase.wants_best)
        {
            let rival =
                search.plan(Among { baskets: &|counts_bought| start.is_within(counts_bought), may_rent: false })?;
            let lasts = rival.years.len() >= plan.years.len();
            rivals.extend((!rival.years.is_empty()).then_some(if lasts {
                Rival::Dearer(rival)
            } else {
                Rival::DeadEnd(rival)
            }));
        }
    }
    for offer in offers() {
        let is_only_it = |counts_bought: &ServerCounts| {
            counts_bought.bought.iter().enumerate().all(|(other, &count)| other == offer || count == 0)
        };
        if !search.baskets.iter().any(|counts_bought| counts_bought.bought[offer] > 0) {
            rivals.push(Rival::OverLimits(offer));
        } else if plan.years.last().is_none_or(|judged| !is_only_it(&judged.case.counts_bought)) {
            rivals.extend(best_among(search, Among { baskets: &is_only_it, may_rent: false }, plan)?);
        }
    }
    if let Some(last) = plan.years.last().filter(|_| may_rent) {
        if plan.years.iter().any(|judged| judged.case.rents) {
            rivals.extend(best_among(search, Among { baskets: &|_| true, may_rent: false }, plan)?);
        } else {
            let owns_less = |counts_bought: &ServerCounts| counts_bought.life_cost < last.case.counts_bought.life_cost;
            let rival = search.plan(Among { baskets: &owns_less, may_rent })?;
            rivals.extend((rival.years.len() >= plan.years.len()).then_some(Rival::Dearer(rival)));
        }
    }
    let mut distinct = Vec::<Rival>::new();
    for rival in rivals {
        if rival.last_case().is_none_or(|case| distinct.iter().all(|other| other.last_case() != Some(case))) {
            distinct.push(rival);
        }
    }
    Ok(distinct)
}
