//! What to buy: the search, and then what a planner must know about its answer.

mod search;
mod space;

pub use self::search::Judged;
use self::search::Search;
use self::space::Space;
pub use self::space::{Basket, MEAN_DRAW};
use super::bench::{Bench, Variant};
use super::judge::{Judge, demand_at};
use crate::formats::{Input, Loaded};
use crate::model::{Card, Purchase};

/// Card speeds are doubted by this factor.
pub const DOUBT: f64 = 1.33;
const MOST_RIVALS: usize = 3;

pub struct Sizing {
    /// With one node of each offer.
    pub input: Input,
    pub winner: Option<Judged>,
    pub nearest_miss: Option<Judged>,
    /// Other purchases that were judged, the nearest misses first.
    pub rivals: Vec<Judged>,
    pub as_it_is: Judged,
    pub policy_only: Judged,
    pub all: Vec<Judged>,
    pub purchases: usize,
    /// The runs that it took to find the winner.
    pub search_runs: usize,
    /// For the winner and then each rival: whether it holds at low demand, and at high.
    pub holds: Vec<[bool; 2]>,
    /// The largest multiple of demand at which the winner holds, or else the nearest miss.
    pub headroom: Option<f64>,
    /// A cheaper rival, and the multiple of demand up to which it would do.
    pub cheaper_below: Option<(usize, f64)>,
    /// Card models on whose speed the answer turns: if slower the winner fails, or if faster this rival would do.
    pub turns_on_speed: Vec<(String, Option<usize>)>,
    /// For each offer in the winner, the promises that break with one such node down.
    pub one_down: Vec<(String, Vec<usize>)>,
    /// If nothing allowed keeps the promises, the cheapest that does among those just beyond the limits.
    pub beyond_limits: Option<Judged>,
}

fn with_speed(variant: &Variant, card: &Card, factor: f64) -> Variant {
    let rates = [
        ("tensor_tflops", &card.tensor_tflops),
        ("fp32_tflops", &card.fp32_tflops),
        ("fp64_tflops", &card.fp64_tflops),
        ("bandwidth_gb_s", &card.bandwidth_gb_s),
    ];
    variant.with(
        rates
            .into_iter()
            .filter_map(|(key, rate)| Some(format!("cards.{}.{key}={}", card.model, rate.as_ref()?.value * factor))),
    )
}

pub fn size(bench: &mut Bench, purchase: &Purchase, runs: u32, is_exhaustive: bool) -> Loaded<Sizing> {
    let input = bench.input(&Variant::default())?;
    let text = |path: &[&str]| input.written(path).0.filter(|text| !text.is_empty());
    let tracked = text(&["AccountingStorageTRES"]).into_iter().chain(["gres/gpu".into()]).collect::<Vec<_>>().join(",");
    let space = Space {
        purchase,
        scenario: &input.scenario,
        has_cap: text(&["qos", "normal", "MaxTRESPerUser"]).is_some(),
        tracked,
    };
    let judge = Judge { promises: &input.scenario.promises, runs, demand: input.demand() };
    let too_many = || {
        bench.bases[0]
            .origin("offer")
            .problem("the offers make over 200,000 purchases", "give a budget, or each offer a `most`")
    };
    let baskets = space.baskets().ok_or_else(too_many)?;
    let mut search = Search { bench, space: &space, judge: &judge, judged: Vec::new() };
    let winner = match () {
        _ if is_exhaustive => search.exhaustive(&baskets)?,
        _ if purchase.wants_best => search.roomiest(&baskets)?,
        _ => search.cheapest(&baskets)?,
    };
    let search_runs = search.bench.used.len();
    let nearest_miss = if winner.is_none() { search.nearest_miss(&baskets)? } else { None };
    let as_it_is = search.at_policy(&baskets[0], Vec::new(), 1.0)?;
    let policy_only = search.at_best_policy(&baskets[0], 1.0)?;
    let mut rivals = search.judged.clone();
    rivals.retain(|own| own.basket != baskets[0] && winner.as_ref().is_none_or(|winner| winner.basket != own.basket));
    rivals.sort_by(|a, b| {
        (a.keeps.cmp(&b.keeps))
            .then(a.shortfall.total_cmp(&b.shortfall))
            .then(a.basket.life_cost.total_cmp(&b.basket.life_cost))
    });
    rivals.truncate(MOST_RIVALS);
    if let Some(own) = nearest_miss.as_ref().filter(|own| own.basket != baskets[0]) {
        rivals.retain(|other| other.basket != own.basket);
        rivals.insert(0, own.clone());
    }
    let nearest = nearest_miss.as_ref();
    let mut beyond_limits: Option<Judged> = None;
    for offer in (0..purchase.offers.len()).filter(|_| winner.is_none()) {
        let judged =
            search.at_best_policy(&space.one_more(nearest.map_or(&baskets[0], |own| &own.basket), offer), 1.0)?;
        if judged.keeps
            && !space.allows(&judged.basket)
            && beyond_limits.as_ref().is_none_or(|best| judged.basket.life_cost < best.basket.life_cost)
        {
            beyond_limits = Some(judged);
        }
    }
    let Search { bench, judged: all, .. } = search;
    let headroom_of = |bench: &mut Bench, own: Option<&Judged>| -> Loaded<_> {
        let step = own.and_then(|own| Some(judge.headroom(bench, own.variant.as_ref()?, own.keeps))).transpose()?;
        Ok(step.flatten().map(demand_at))
    };
    let headroom = headroom_of(bench, winner.as_ref().or(nearest))?;
    let mut holds = Vec::new();
    for (own, variant) in winner.iter().chain(&rivals).filter_map(|own| Some((own, own.variant.as_ref()?))) {
        holds.push([
            own.keeps || judge.holds_at(bench, variant, purchase.low_demand)?,
            own.keeps && judge.holds_at(bench, variant, purchase.high_demand)?,
        ]);
    }
    let (mut cheaper_below, mut turns_on_speed, mut one_down) = (None, Vec::new(), Vec::new());
    if let Some((winner, variant)) = winner.as_ref().and_then(|own| Some((own, own.variant.as_ref()?))) {
        let cheaper = rivals.iter().position(|own| !own.keeps && own.basket.life_cost < winner.basket.life_cost);
        cheaper_below = cheaper.zip(headroom_of(bench, cheaper.map(|place| &rivals[place]))?);
        let (site, classes) = (&input.scenario.site, input.scenario.classes_used());
        let is_offered = |card: &Card| purchase.offers.iter().any(|offer| offer.models.contains(&card.model));
        for (_, card) in site
            .cluster
            .cards
            .entries()
            .filter(|&(id, card)| is_offered(card) && classes.iter().any(|class| class.reference != id))
        {
            if !judge.holds_at(bench, &with_speed(variant, card, 1.0 / DOUBT), 1.0)? {
                turns_on_speed.push((card.title.clone(), None));
            }
            if let Some(rival) = cheaper.and_then(|place| rivals[place].variant.as_ref())
                && judge.holds_at(bench, &with_speed(rival, card, DOUBT), 1.0)?
            {
                turns_on_speed.push((card.title.clone(), cheaper));
            }
        }
        let totals = space.totals(&winner.basket);
        for (place, offer) in purchase.offers.iter().enumerate().filter(|&(place, _)| totals[place] > 0) {
            let down = variant.with([format!("outage=[{{ nodes = '{}{}', from = '0s' }}]", offer.name, totals[place])]);
            let scores = bench.measure_one(&down, 0..runs.min(2))?;
            let is_broken = |&own: &usize| scores.mean(|score| score.kept[own]) < judge.promises[own].kept;
            one_down.push((offer.name.clone(), (0..judge.promises.len()).filter(is_broken).collect()));
        }
    }
    let purchases = baskets.len();
    Ok(Sizing {
        winner,
        nearest_miss,
        rivals,
        as_it_is,
        policy_only,
        all,
        purchases,
        search_runs,
        holds,
        headroom,
        cheaper_below,
        turns_on_speed,
        one_down,
        beyond_limits,
        input,
    })
}
