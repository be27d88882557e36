//! The page for a purchase request.

use super::{Answer, Built, heading, method, promise_text, size_risks, unit_for};
use crate::formats::printable;
use crate::model::Purchase;
use crate::report::charts;
use crate::report::layout::Section;
use crate::report::plots::{self, Point};
use crate::report::tables::Table;
use crate::report::units::{amount, exactly, figure, percent, some_of, times_the_demand};
use crate::study::size::{Basket, Judged, MEAN_DRAW, Sizing};

pub struct Request<'a> {
    pub sizing: &'a Sizing,
    pub purchase: &'a Purchase,
}

impl Request<'_> {
    pub(super) fn name(&self, basket: &Basket) -> String {
        let bought = self.purchase.offers.iter().zip(&basket.bought).filter(|&(_, &count)| count > 0);
        let parts: Vec<_> = bought.map(|(offer, count)| format!("{count} {}", printable(&offer.name))).collect();
        if parts.is_empty() { "nothing".into() } else { parts.join(" + ") }
    }

    pub(super) fn money(&self, sum: f64) -> String {
        format!("{} {}", self.sizing.input.scenario.site.costs.currency, amount(exactly(sum.round())))
    }

    fn policy(judged: &Judged) -> Vec<String> {
        judged.policy.iter().map(|lever| lever.label.clone()).filter(|label| !label.is_empty()).collect()
    }

    fn broken(&self, judged: &Judged) -> String {
        let promises = self.sizing.input.scenario.promises.iter().enumerate();
        let broken = promises.filter(|(place, own)| judged.scores.mean(|score| score.kept[*place]) < own.kept);
        let each = broken.map(|(place, own)| {
            format!(
                "{} {} in place of {:.0}%",
                own.to,
                percent(judged.scores.estimate(|score| Some(score.kept[place]))),
                own.kept * 100.0
            )
        });
        some_of(each.collect::<Vec<_>>().into_iter(), 4)
    }

    fn headline(&self) -> Vec<String> {
        let (sizing, offers) = (self.sizing, &self.purchase.offers);
        let Some(winner) = &sizing.winner else {
            let cheapest = offers.iter().min_by(|a, b| a.price.total_cmp(&b.price)).filter(|_| sizing.purchases == 1);
            let mut sentences = vec![match (cheapest, self.purchase.budget) {
                (Some(offer), Some(budget)) if budget < offer.price => {
                    format!("The budget of {} is too small for any offer. The cheapest is {}, at {}.", self.money(budget), offer.name, self.money(offer.price))
                }
                (Some(_), _) => "The power limit, the budget or `most` rules out every offer, and what is owned does not keep the promises.".into(),
                (None, None) if sizing.input.scenario.site.costs.rack_kw.is_none() => "No number of these servers keeps every promise.".into(),
                _ => "No purchase within the budget and the power limit keeps every promise.".into(),
            }];
            sentences.extend(sizing.nearest_miss.as_ref().map(|own| {
                let holds = sizing
                    .headroom
                    .map(|most| format!(" It would hold up to {}.", times_the_demand(most)))
                    .unwrap_or_default();
                format!(
                    "The nearest miss is to buy {}, for {}: {}.{holds}",
                    self.name(&own.basket),
                    self.money(own.basket.price),
                    self.broken(own)
                )
            }));
            sentences.extend(sizing.beyond_limits.as_ref().map(|own| {
                format!(
                    "Beyond the limits, {} would keep them, for {} and {:.1} kW.",
                    self.name(&own.basket),
                    self.money(own.basket.price),
                    own.basket.peak_kw
                )
            }));
            if sizing.input.scenario.groups().is_empty() && sizing.input.scenario.moved.is_none() {
                sentences.push("A trace's jobs keep the partitions and GPU types that they asked for. [move] lets them use new ones.".into());
            }
            return sentences;
        };
        let why = if self.purchase.wants_best {
            "Nothing within the budget has more headroom."
        } else {
            "No cheaper choice keeps every promise."
        };
        let mut sentences = vec![match winner.basket.bought.iter().all(|&count| count == 0) {
            true => "Buy nothing. What is owned can keep every promise.".into(),
            false => format!("Buy {}, for {}. {why}", self.name(&winner.basket), self.money(winner.basket.price)),
        }];
        sentences.extend(
            Some(Self::policy(winner))
                .filter(|own| !own.is_empty())
                .map(|own| format!("Run it with these changes: {}.", own.join("; "))),
        );
        sentences.extend(sizing.headroom.map(|most| {
            let full = self.years_to_fill().map(|years| {
                format!(
                    " At {:.0}% growth it is full in year {:.0}.",
                    self.purchase.growth_per_year * 100.0,
                    years.floor() + 1.0
                )
            });
            format!(
                "The promises hold up to {} that you expect{}.{}",
                times_the_demand(most),
                if most >= 8.0 { ", or more" } else { "" },
                full.unwrap_or_default()
            )
        }));
        sentences
    }

    fn years_to_fill(&self) -> Option<f64> {
        let most =
            self.sizing.headroom.filter(|_| self.sizing.winner.is_some() && self.purchase.growth_per_year > 0.0)?;
        Some(libm::log(most) / libm::log(1.0 + self.purchase.growth_per_year))
    }

    fn rows(&self) -> Vec<(String, &Judged, Option<[bool; 2]>)> {
        let sizing = self.sizing;
        let judged = sizing
            .winner
            .iter()
            .chain(&sizing.rivals)
            .zip(&sizing.holds)
            .map(|(own, holds)| (format!("Buy {}", self.name(&own.basket)), own, Some(*holds)));
        let mut rows: Vec<_> = judged.collect();
        let is_nothing = |own: &Judged| own.basket == sizing.as_it_is.basket;
        match rows.first_mut().filter(|(_, own, _)| is_nothing(own)) {
            Some((name, ..)) => *name = "Only fix the policy".into(),
            None => rows.push(("Only fix the policy".into(), &sizing.policy_only, None)),
        }
        let same =
            rows.iter().find(|(_, own, _)| own.variant == sizing.as_it_is.variant).and_then(|(.., holds)| *holds);
        rows.push(("Buy nothing".into(), &sizing.as_it_is, same));
        rows
    }

    fn table(&self) -> Table {
        let promises = &self.sizing.input.scenario.promises;
        let row = |(name, own, holds): (String, &Judged, Option<[bool; 2]>)| {
            let kept = promises.iter().enumerate().map(|(place, promise)| {
                match own.scores.estimate(|score| Some(score.kept[place])) {
                    Some(kept) => {
                        format!("{}{}", percent(Some(kept)), if kept.mean < promise.kept { " !" } else { "" })
                    }
                    None => "no GPU !".into(),
                }
            });
            let demand = match (holds, own.keeps) {
                (Some([_, true]), _) => "high",
                (_, true) => "expected",
                (Some([true, _]), _) => "low",
                _ => "-",
            };
            let sums = [own.basket.price, own.basket.life_cost].map(|sum| amount(exactly(sum.round())));
            [name]
                .into_iter()
                .chain(sums)
                .chain([format!("{:.1}", own.basket.peak_kw)])
                .chain(kept)
                .chain([demand.into()])
                .collect()
        };
        let header = ["Option", "Price", "Over life", "kW"]
            .into_iter()
            .chain(promises.iter().map(|own| heading(&own.to)))
            .chain(["Holds at"]);
        Table { header: header.collect(), rows: self.rows().into_iter().map(row).collect() }
    }

    fn chart(&self) -> Built<Section> {
        let judged = self
            .sizing
            .winner
            .iter()
            .chain(&self.sizing.all)
            .chain([&self.sizing.policy_only])
            .filter(|own| own.variant.is_some());
        let (scale, unit) = unit_for(judged.clone().map(|own| own.scores.mean(|score| score.wait_p95)));
        let point = |own: &Judged| Point {
            at: (own.basket.life_cost / 1000.0, own.scores.mean(|score| score.wait_p95) / scale),
            kind: usize::from(!own.keeps),
            label: self.name(&own.basket),
        };
        let across = format!("cost over the life (thousand {})", self.sizing.input.scenario.site.costs.currency);
        let chart = plots::points(&judged.map(point).collect::<Vec<_>>(), [&across, &format!("p95 wait ({unit})")])?;
        let note = "Each purchase that was tried, at its best policy. A short wait can hide work that is slow or never runs, so the promises decide.";
        Ok(Section {
            legend: charts::legend(&["keeps every promise", "breaks one"]),
            ..Section::of_chart("Cost against wait", note.into(), chart)
        })
    }

    fn json(&self, own: &Judged) -> serde_json::Value {
        let counts = |owned: u32| -> serde_json::Map<_, _> {
            self.purchase
                .offers
                .iter()
                .zip(&own.basket.bought)
                .map(|(offer, count)| (offer.name.clone(), (count + offer.owned * owned).into()))
                .collect()
        };
        let promises = self.sizing.input.scenario.promises.iter().enumerate();
        let kept = promises.map(|(place, promise)| serde_json::json!({ "to": promise.to, "promised": promise.kept, "kept": own.scores.estimate(|score| Some(score.kept[place])) }));
        serde_json::json!({
            "buy": counts(0), "nodes": counts(1), "price": own.basket.price, "life_cost": own.basket.life_cost, "peak_kw": own.basket.peak_kw,
            "keeps_promises": own.keeps, "promises": kept.collect::<Vec<_>>(), "policy": Self::policy(own),
            "settings": own.variant.as_ref().map(|variant| &variant.settings),
            "wait_p95": own.scores.estimate(|score| Some(score.wait_p95)), "unable": own.scores.estimate(|score| Some(score.unable)),
        })
    }

    pub fn answer(&self, runs: usize) -> Built<Answer> {
        let (sizing, scenario) = (self.sizing, &self.sizing.input.scenario);
        let (costs, promises) =
            (&scenario.site.costs, scenario.promises.iter().map(promise_text).collect::<Vec<_>>().join("; "));
        let mut sections: Vec<_> = Section::of_table(
            "The options",
            format!("Each at its best policy. A ! marks a broken promise. They are: {promises}."),
            self.table(),
        )
        .into_iter()
        .collect();
        sections.push(self.chart()?);
        let mut assumptions = vec![format!(
            "A ! marks a broken promise. Low and high demand are {} and {} times the expected. Cost over life is the price, and {} years at {:.0}% of peak power.",
            self.purchase.low_demand,
            self.purchase.high_demand,
            (costs.life.hours() / 876.0).round() / 10.0,
            MEAN_DRAW * 100.0
        )];
        if let Some(winner) = sizing.winner.as_ref().filter(|_| !scenario.groups().is_empty()) {
            let each = scenario.groups().iter().enumerate().map(|(place, own)| {
                format!("{} {}", own.name, figure(exactly(winner.scores.mean(|score| score.group_card_hours[place]))))
            });
            assumptions.push(format!("GPU-hours for one person and week: {}.", some_of(each, 12)));
        }
        assumptions.extend(
            (!costs.examples.is_empty())
                .then(|| format!("These are gresim's examples, not quotes: {}.", costs.examples.join(", "))),
        );
        assumptions.extend(method(&sizing.input, runs));
        let figures = serde_json::json!({
            "winner": sizing.winner.as_ref().map(|own| self.json(own)), "headroom": sizing.headroom, "years_to_fill": self.years_to_fill(),
            "cloud_break_even": sizing.winner.as_ref().and_then(size_risks::cloud_break_even), "currency": costs.currency,
            "buy_nothing": self.json(&sizing.as_it_is), "policy_only": self.json(&sizing.policy_only),
            "options": sizing.all.iter().map(|own| self.json(own)).collect::<Vec<_>>(), "purchases": sizing.purchases, "search_runs": sizing.search_runs,
        });
        Ok(Answer {
            title: "What to buy",
            headline: self.headline(),
            sections,
            on_screen: 1,
            findings: size_risks::all(self),
            assumptions,
            figures,
            files: Vec::new(),
        })
    }
}
