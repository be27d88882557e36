//! A purchase's part of `summary.json`.

use serde_json::{Map, Value, json};

use super::Request;
use crate::report::json::promise_json;
use crate::study::size::{Case, Judged};

impl Request<'_> {
    fn by_offer(&self, counts: &[u32]) -> Map<String, Value> {
        let offered = self.purchase.servers.iter().zip(counts).filter(|(servers, _)| servers.is_offered);
        offered.map(|(servers, &count)| (servers.name.clone(), count.into())).collect()
    }

    fn option(&self, judged: &Judged) -> Value {
        let (Case { year, counts_bought, rents }, space) = (&judged.case, self.space());
        let promises: Vec<_> = self
            .promises()
            .iter()
            .enumerate()
            .map(|(place, promise)| promise_json(promise, judged.scores.estimate(|score| Some(score.kept[place]))))
            .collect();
        json!({
            "year": year + 1,
            "buy": self.by_offer(&counts_bought.bought),
            "nodes": self.by_offer(&space.totals(*year, counts_bought)),
            "price": counts_bought.price,
            "life_cost": counts_bought.life_cost + judged.rent * space.life_years(),
            "peak_kw": space.peak_kw(*year, counts_bought),
            "rents_peaks": rents,
            "rent_per_year": judged.rent,
            "keeps_promises": judged.keeps,
            "promises": promises,
            "policy": Self::changes(judged),
            "settings": judged.variant.as_ref().map(|variant| &variant.settings),
            "wait_p95": judged.scores.estimate(|score| Some(score.wait_p95)),
            "unable": judged.scores.estimate(|score| Some(score.unable)),
        })
    }

    /// A year after the first that fails was not run, since it can only be worse.
    fn plan(&self) -> Vec<Value> {
        let (judged, nothing) = (self.years_judged(), self.space().nothing());
        let additions = self.additions(&judged);
        let year = |year: usize| {
            let mut entry = judged
                .get(year)
                .map_or(json!({ "year": year + 1, "keeps_promises": false }), |judged| self.option(judged));
            let added = additions.get(year).unwrap_or(&nothing);
            (entry["buy"], entry["price"]) = (self.by_offer(&added.bought).into(), added.price.into());
            entry.as_object_mut().map(|entry| entry.remove("life_cost"));
            entry
        };
        (0..self.purchase.years).map(year).collect()
    }

    pub(super) fn json(&self) -> Value {
        let (sizing, winner, growth) = (self.sizing, self.sizing.plan.years.first(), self.purchase.growth_per_year);
        let years_to_fill = sizing
            .risks
            .headroom
            .filter(|_| winner.is_some() && growth > 0.0)
            .map(|most| libm::log(most) / libm::log(1.0 + growth));
        json!({
            "winner": winner.map(|judged| self.option(judged)),
            "plan": self.plan(),
            "plan_cost": winner.map(|_| sizing.plan.cost),
            "nearest_miss": sizing.nearest_miss.as_ref().map(|judged| self.option(judged)),
            "headroom": sizing.risks.headroom,
            "years_to_fill": years_to_fill,
            "cloud_break_even": winner.and_then(|judged| self.cloud_break_even(judged)),
            "currency": self.input.scenario.site.costs.currency,
            "buy_nothing": self.option(&sizing.as_it_is),
            "policy_only": self.option(&sizing.policy_only),
            "options": sizing.all.iter().map(|judged| self.option(judged)).collect::<Vec<_>>(),
            "purchases": sizing.purchases,
            "search_runs": sizing.search_runs,
        })
    }
}
