//! What to buy and when: the search, and then what a planner must know about its answer.

mod policies;
mod risks;
mod rivals;
mod search;
mod space;
mod trial;

use self::policies::Policies;
pub use self::risks::Risks;
pub use self::rivals::Rival;
pub use self::search::Plan;
use self::search::{Among, Search};
pub use self::space::{MEAN_DRAW, ServerCounts, Space};
use self::trial::Trials;
pub use self::trial::{Case, Judged};
use super::bench::Bench;
use super::judge::{Judge, demand_at, last_step_that};
use super::variant::Variant;
use crate::base::Result;
use crate::model::{Promise, Purchase};
use crate::scenario::{Base, Input};

/// A purchase misses as nearly as the best one does if it keeps each promise for this many points less.
const NEARLY: f64 = 0.02;
/// How many servers are added to the nearest miss, at most, to find what would be enough.
const MOST_BEYOND_LIMITS: i32 = 8;
const OWNING_ANY: Among = Among { baskets: &|_| true, may_rent: false };

pub struct Sizing {
    /// It has no year if nothing keeps the promises in the first.
    pub plan: Plan,
    /// If the plan ends early: its last cluster in the year after, and the purchase that comes nearest in that year.
    pub year_after: Option<Judged>,
    pub nearest_miss: Option<Judged>,
    /// A purchase beyond the limits that would keep the promises in that year.
    pub beyond_limits: Option<Judged>,
    pub rivals: Vec<Rival>,
    pub as_it_is: Judged,
    pub policy_only: Judged,
    pub risks: Risks,
    pub all: Vec<Judged>,
    /// That the limits allow.
    pub purchases: usize,
    /// The runs that it took to find the plan.
    pub search_runs: usize,
}

/// The cheapest of the plans that last as long as `cheapest`, at the highest demand at which any does.
fn roomiest(search: &mut Search, cheapest: Plan) -> Result<Plan> {
    let mut best = cheapest.clone();
    last_step_that(true, |step| {
        search.trials.demand = demand_at(step);
        search.forget();
        let plan = search.plan(OWNING_ANY)?;
        let lasts = plan.years.len() >= cheapest.years.len();
        best = if lasts { plan } else { best.clone() };
        Ok(lasts)
    })?;
    search.trials.demand = 1.0;
    search.forget();
    for year in &mut best.years {
        *year = search.trials.at_policy(&year.case, &year.policy, true)?;
    }
    Ok(if best.years.iter().all(|year| year.keeps) { best } else { cheapest })
}

/// Where nothing keeps the promises: the cheapest purchase that comes within a point or two of the best on each.
fn cheapest_near(search: &mut Search, base: (&Base, &Input), best: Judged) -> Result<Judged> {
    let (judge, space) = (search.trials.judge, search.trials.space);
    let lowered = |(place, promise): (usize, &Promise)| {
        let kept = best.scores.mean(|score| score.kept[place]);
        Promise { kept: if promise.is_kept_by(kept) { promise.kept } else { kept - NEARLY }, ..promise.clone() }
    };
    let promises: Vec<_> = judge.promises.iter().enumerate().map(lowered).collect();
    let first_year = Purchase { years: 1, ..space.purchase.clone() };
    let space = Space { purchase: &first_year, ..space };
    let trials = Trials {
        bench: search.trials.bench,
        space,
        policies: Policies::new(space, base.0, base.1),
        judge: Judge { promises: &promises, ..judge },
        demand: 1.0,
        is_exhaustive: false,
    };
    let found = Search::new(trials, search.baskets).plan(OWNING_ANY)?.years.pop().unwrap_or(best);
    Ok(Judged { keeps: false, shortfall: judge.shortfall(&found.scores), ..found })
}

fn just_beyond_limits(search: &mut Search, nearest: &Case) -> Result<Option<Judged>> {
    let (space, allows) = (search.trials.space, search.trials.space.limits_in(nearest.year));
    let mut larger: Vec<_> = (0..nearest.counts_bought.bought.len())
        .filter_map(|offer| space.changed(&nearest.counts_bought, offer, 1))
        .collect();
    larger.sort_by(|a, b| a.life_cost.total_cmp(&b.life_cost));
    for counts_bought in larger.into_iter().filter(|counts_bought| !allows(counts_bought)) {
        let judged = search.judge(&Case { counts_bought, ..nearest.clone() }, false)?;
        if judged.keeps {
            return Ok(Some(judged));
        }
    }
    Ok(None)
}

/// Where one more server is not enough: the fewest further ones of the offer of which `nearest` has most.
fn far_beyond_limits(search: &mut Search, nearest: &Case) -> Result<Option<Judged>> {
    let (space, bought) = (search.trials.space, &nearest.counts_bought.bought);
    let Some(offer) = (0..bought.len()).filter(|&offer| bought[offer] > 0).max_by_key(|&offer| bought[offer]) else {
        return Ok(None);
    };
    let (mut too_few, mut enough) = (1, None::<(i32, Judged)>);
    loop {
        let more = enough.as_ref().map_or(too_few * 2, |(more, _)| (too_few + more) / 2);
        let counts_bought = space.changed(&nearest.counts_bought, offer, more);
        let Some(counts_bought) = counts_bought.filter(|_| more > too_few && more <= MOST_BEYOND_LIMITS) else {
            return Ok(enough.map(|(_, judged)| judged));
        };
        match search.judge(&Case { counts_bought, ..nearest.clone() }, false)? {
            judged if judged.keeps => enough = Some((more, judged)),
            _ => too_few = more,
        }
    }
}

/// `input` is the scenario with one node of each offer.
pub fn size(bench: &mut Bench, input: &Input, purchase: &Purchase, runs: u32, is_exhaustive: bool) -> Result<Sizing> {
    let (base, space) = (&bench.bases[0], Space { purchase, scenario: &input.scenario });
    let judge = Judge { promises: &input.scenario.promises, runs, demand: input.demand() };
    let too_many = || {
        base.origin("nodes").problem("the offers make over 200,000 purchases", "give a budget, or each offer a `most`")
    };
    let baskets = space.baskets().ok_or_else(too_many)?;
    let trials =
        Trials { bench, space, policies: Policies::new(space, base, input), judge, demand: 1.0, is_exhaustive };
    let mut search = Search::new(trials, &baskets);

    let may_rent = !input.scenario.site.costs.cloud.is_empty() && !purchase.wants_best;
    let mut plan = search.plan(Among { may_rent, ..OWNING_ANY })?;
    let simulated = plan.years.first().or(search.judged.iter().max_by_key(|judged| judged.scores.0.len()));
    if simulated.is_some_and(|judged| !judged.scores.0.is_empty() && !judge.untested(&judged.scores).is_empty()) {
        let scores = search.trials.bench.measure_one(&Variant::default(), 0..runs)?;
        judge.refuse_untested(search.trials.bench, judge.untested(&scores).first())?;
    }
    if purchase.wants_best && !plan.years.is_empty() {
        plan = roomiest(&mut search, plan)?;
    }
    search.purpose = Some("judging the other choices");
    search.trials.bench.stage = "looking for the smallest change of settings".into();
    let search_runs = search.trials.bench.used.len();
    for year in 0..plan.years.len() {
        // A policy stays for as long as it serves.
        let case = plan.years[year].case.clone();
        let earlier = year
            .checked_sub(1)
            .map(|earlier| &plan.years[earlier])
            .filter(|earlier| earlier.case.counts_bought == case.counts_bought && !case.rents);
        plan.years[year] = match earlier
            .filter(|earlier| earlier.variant.is_some())
            .map(|earlier| earlier.policy.clone())
        {
            Some(policy) => Some(search.trials.at_policy(&case, &policy, true)?)
                .filter(|judged| judged.keeps)
                .unwrap_or(plan.years[year].clone()),
            None if year == 0 && !purchase.wants_best => search.trials.with_smallest_change(plan.years[0].clone())?,
            None => continue,
        };
    }

    let (mut year_after, mut nearest_miss, mut beyond_limits) = (None, None, None);
    if plan.years.len() < purchase.years {
        let year = plan.years.len();
        if let Some(last) = plan.years.last() {
            year_after = Some(search.judge(&Case { year, rents: false, ..last.case.clone() }, false)?);
        }
        nearest_miss = search.nearest_in(year, OWNING_ANY).filter(|judged| !judged.keeps);
        let nearest = nearest_miss
            .as_ref()
            .map_or(Case { year, counts_bought: space.nothing(), rents: false }, |judged| judged.case.clone());
        for start in year_after.iter().map(|judged| &judged.case).chain([&nearest]) {
            if beyond_limits.is_none() {
                beyond_limits = just_beyond_limits(&mut search, start)?;
            }
        }
        if year == 0 && beyond_limits.is_none() {
            beyond_limits = far_beyond_limits(&mut search, &nearest)?;
        }
        if year == 0 {
            nearest_miss = nearest_miss.map(|best| cheapest_near(&mut search, (base, input), best)).transpose()?;
        }
    }
    let mut rivals = rivals::all(&mut search, &plan, may_rent)?;
    let nothing = Case { year: 0, counts_bought: space.nothing(), rents: false };
    let as_it_is = search.trials.at_policy(&nothing, &search.trials.present_policy(&nothing), false)?;
    let mut policy_only = search.judge(&nothing, false)?;
    let failed =
        rivals.iter_mut().filter_map(|rival| if let Rival::Fails(judged) = rival { Some(&mut **judged) } else { None });
    failed
        .chain(&mut year_after)
        .chain(&mut nearest_miss)
        .chain([&mut policy_only])
        .try_for_each(|judged| search.trials.try_unreserved(judged))?;
    let risks = risks::of(&mut search.trials, &plan, nearest_miss.as_ref(), &rivals)?;
    let (all, purchases) = (search.judged, baskets.len());
    Ok(Sizing {
        plan,
        year_after,
        nearest_miss,
        beyond_limits,
        rivals,
        as_it_is,
        policy_only,
        risks,
        all,
        purchases,
        search_runs,
    })
}
