//! The page for a purchase request.

mod json;
mod reasons;
mod risks;
mod tables;

use super::{Answer, method};
use crate::analysis::{Estimate, Score, SpeedRow};
use crate::base::printable;
use crate::model::{Promise, Purchase, Servers};
use crate::report::costs::examples_used;
use crate::report::layout::{Built, Section};
use crate::report::promises::{MANY_UNABLE, possessive};
use crate::report::units::{amount, counted, exactly, figure, share, some_of, thousands};
use crate::scenario::Input;
use crate::study::size::{Case, Judged, MEAN_DRAW, ServerCounts, Sizing, Space};

const WEEKS_IN_YEAR: f64 = 365.0 / 7.0;

pub struct Request<'a> {
    pub input: &'a Input,
    pub purchase: &'a Purchase,
    pub sizing: &'a Sizing,
}

fn listed(items: impl IntoIterator<Item = String>) -> String {
    some_of(items.into_iter().collect::<Vec<_>>().into_iter(), 8)
}

fn whole(number: f64) -> String {
    amount(exactly(number.round()))
}

fn cards_of(servers: &Servers) -> String {
    if servers.cards.is_empty() {
        "no GPU".into()
    } else {
        listed(servers.cards.iter().map(|(title, count)| format!("{count} {}", printable(title))))
            + if servers.gpus() > 1 { " GPUs" } else { " GPU" }
    }
}

impl Request<'_> {
    fn space(&self) -> Space<'_> {
        Space { purchase: self.purchase, scenario: &self.input.scenario }
    }

    fn promises(&self) -> &[Promise] {
        &self.input.scenario.promises
    }

    fn money(&self, sum: f64) -> String {
        format!("{} {}", self.input.scenario.site.costs.currency, whole(sum))
    }

    fn bought<'a>(&'a self, counts_bought: &'a ServerCounts) -> impl Iterator<Item = (&'a Servers, u32)> {
        self.purchase.servers.iter().zip(counts_bought.bought.iter().copied()).filter(|&(_, count)| count > 0)
    }

    /// `2 x rtx8 + 1 x h200x4`.
    fn name(&self, counts_bought: &ServerCounts) -> String {
        let parts: Vec<_> = self
            .bought(counts_bought)
            .map(|(servers, count)| format!("{count} x {}", printable(&servers.name)))
            .collect();
        if parts.is_empty() { "nothing".into() } else { parts.join(" + ") }
    }

    fn in_words(&self, counts_bought: &ServerCounts) -> String {
        listed(self.bought(counts_bought).map(|(servers, count)| {
            let each = if count > 1 { " each" } else { "" };
            format!(
                "{} with {}{each} (quote \"{}\")",
                counted(count.into(), "server"),
                cards_of(servers),
                printable(&servers.name)
            )
        }))
    }

    /// What each of these years adds to the one before.
    fn additions(&self, years: &[Judged]) -> Vec<ServerCounts> {
        let before =
            [self.space().nothing()].into_iter().chain(years.iter().map(|judged| judged.case.counts_bought.clone()));
        let added = |(judged, before): (&Judged, ServerCounts)| {
            self.space().counts_bought(
                judged.case.counts_bought.bought.iter().zip(before.bought).map(|(now, before)| now - before).collect(),
            )
        };
        years.iter().zip(before).map(added).collect()
    }

    /// Each promise, with the share of it that was kept.
    fn kept(&self, judged: &Judged) -> Vec<(&Promise, Estimate)> {
        let kept =
            |(place, promise)| Some((promise, judged.scores.estimate(|score| Some(score.kept[place]))?.of_share()));
        self.promises().iter().enumerate().filter_map(kept).collect()
    }

    /// The place of the promise with least to spare.
    fn closest(&self, judged: &Judged) -> Option<usize> {
        let spare: Vec<_> = self.kept(judged).iter().map(|(promise, kept)| kept.mean - promise.kept).collect();
        (0..spare.len()).min_by(|&a, &b| spare[a].total_cmp(&spare[b]))
    }

    fn changes(judged: &Judged) -> Vec<String> {
        judged.levers.iter().map(|lever| printable(&lever.label)).collect()
    }

    /// The cloud price below which the work on the bought servers would be cheaper to rent. What is owned plays no part.
    fn cloud_break_even(&self, judged: &Judged) -> Option<Estimate> {
        let Case { year, counts_bought, .. } = &judged.case;
        let yearly_cost = counts_bought.price / self.space().life_years();
        let on_bought = |score: &Score, (servers, count): (&Servers, u32)| {
            let part = f64::from(count) / f64::from(count + servers.owned_in(*year));
            score.card_hours_by_nodes.get(&servers.name).map_or(0.0, |hours| hours * part)
        };
        judged.scores.estimate(|score| {
            let hours: f64 = self.bought(counts_bought).map(|bought| on_bought(score, bought)).sum();
            Some((yearly_cost + counts_bought.yearly_power) / hours).filter(|price| price.is_finite())
        })
    }

    fn limits(&self) -> String {
        let budget =
            self.purchase.budget_by(self.purchase.years).map(|all| format!("the budget of {}", self.money(all)));
        let power = self.input.scenario.site.costs.rack_kw.map(|limit| format!("the power limit of {limit} kW"));
        let limits = listed(budget.into_iter().chain(power));
        if limits.is_empty() { "of these servers".into() } else { format!("within {limits}") }
    }

    fn beyond_limits(&self) -> Option<String> {
        let Case { year, counts_bought, .. } = &self.sizing.beyond_limits.as_ref()?.case;
        let (name, price, kw) =
            (self.name(counts_bought), self.money(counts_bought.price), self.space().peak_kw(*year, counts_bought));
        Some(format!(
            "If the limits can be raised, {name} would keep the promises, for {price} in all and a peak of {kw:.1} kW."
        ))
    }

    fn no_plan(&self) -> Vec<String> {
        let offers = self.purchase.servers.iter().filter(|servers| servers.most > 0);
        let (cheapest, allows) = (offers.min_by(|a, b| a.price.total_cmp(&b.price)), self.space().limits_in(0));
        let can_buy = (0..self.purchase.servers.len())
            .filter_map(|offer| self.space().changed(&self.space().nothing(), offer, 1))
            .any(|counts_bought| allows(&counts_bought));
        let mut sentences = vec![match cheapest.zip(self.purchase.budget_by(0)) {
            Some((offer, budget)) if budget < offer.price => {
                format!(
                    "The budget of {} is too small for any offer. The cheapest is {}, at {}.",
                    self.money(budget),
                    printable(&offer.name),
                    self.money(offer.price)
                )
            }
            _ if !can_buy => "The power limit, the budget or `most` rules out every offer, and what you own does not \
                keep the promises."
                .into(),
            _ => format!("No purchase {} keeps every promise.", self.limits()),
        }];
        sentences.extend(self.sizing.nearest_miss.as_ref().map(|judged| {
            let holds = self
                .sizing
                .risks
                .headroom
                .filter(|&most| most < 1.0)
                .map(|most| format!(" It is enough for only {} of your demand.", share(most)));
            let (name, price) = (self.name(&judged.case.counts_bought), self.money(judged.case.counts_bought.price));
            let name =
                if judged.case.counts_bought.is_empty() { name } else { self.in_words(&judged.case.counts_bought) };
            format!(
                "The nearest miss is to buy {name}, for {price}. {}{}",
                self.why_it_fails(judged),
                holds.unwrap_or_default()
            )
        }));
        sentences.extend(self.beyond_limits());
        sentences
    }

    fn what_to_buy(&self, years: &[Judged]) -> String {
        let (additions, first) = (self.additions(years), &years[0]);
        let now = if self.purchase.years > 1 { " now" } else { "" };
        let mut text = match () {
            _ if !additions[0].is_empty() => {
                format!("Buy {}{now}, for {}.", self.in_words(&additions[0]), self.money(additions[0].price))
            }
            _ if first.case.rents => format!("Buy nothing{now}."),
            _ => format!("Buy nothing{now}. What you own keeps every promise."),
        };
        for (year, added) in additions.iter().enumerate().skip(1).filter(|(_, added)| !added.is_empty()) {
            text += &format!(" Add {} in year {}, for {}.", self.in_words(added), year + 1, self.money(added.price));
        }
        if let Some(renting) = years.iter().find(|judged| judged.case.rents) {
            let what =
                if renting.variant.is_some() { "for the jobs that would break their promise" } else { "for all jobs" };
            let when =
                if self.purchase.years > 1 { format!("in year {}", renting.case.year + 1) } else { "a year".into() };
            text += &format!(
                " Rent cloud GPUs {what}, for about {} {when}.",
                self.money((renting.rent / 100.0).round() * 100.0)
            );
        }
        text
    }

    fn headline(&self) -> Vec<String> {
        let (years, purchase) = (&self.sizing.plan.years, self.purchase);
        let Some(first) = years.first() else { return self.no_plan() };
        let promises = match self.promises().len() {
            1 => "the promise".into(),
            2 => "both promises".into(),
            count => format!("all {count} promises"),
        };
        let growth = Some(purchase.growth_per_year)
            .filter(|&growth| growth > 0.0)
            .map(|growth| format!(" while demand grows by {} a year", share(growth)));
        let lasting = if purchase.years > 1 {
            format!(" for {}{}", counted(years.len() as u64, "year"), growth.unwrap_or_default())
        } else {
            String::new()
        };
        let mut sentences = vec![self.what_to_buy(years)];
        sentences.push(match purchase.wants_best {
            true => format!(
                "It keeps {promises}{lasting}, and nothing that we tried {} has more room to spare.",
                self.limits()
            ),
            false => format!("It is the cheapest way that we found to keep {promises}{lasting}."),
        });
        let borderline: Vec<_> = years
            .iter()
            .filter(|judged| judged.shortfall > 0.0)
            .map(|judged| (judged.case.year + 1).to_string())
            .collect();
        sentences.extend((!borderline.is_empty()).then(|| {
            format!(
                "In year {} a promise is too close to call, even after many runs. If it must surely hold, buy \
                one more server by then.",
                listed(borderline)
            )
        }));
        if let Some(after) = &self.sizing.year_after {
            let (year, beyond) = (after.case.year + 1, self.beyond_limits().unwrap_or_default());
            sentences.push(
                format!(
                    "No purchase {} keeps them in year {year} of {}. {} {beyond}",
                    self.limits(),
                    purchase.years,
                    self.why_it_fails(after)
                )
                .trim_end()
                .into(),
            );
        }
        sentences.extend(
            (!first.levers.is_empty())
                .then(|| format!("The plan needs these settings: {}.", Self::changes(first).join("; "))),
        );
        sentences
    }

    fn key_figures(&self) -> Vec<(String, String)> {
        let (plan, costs) = (&self.sizing.plan, &self.input.scenario.site.costs);
        let (Some(first), Some(last)) = (plan.years.first(), plan.years.last()) else { return Vec::new() };
        let peak = plan
            .years
            .iter()
            .map(|judged| self.space().peak_kw(judged.case.year, &judged.case.counts_bought))
            .fold(0.0, f64::max);
        let budget =
            self.purchase.budget_by(0).map(|budget| format!(", of a budget of {}", whole(budget))).unwrap_or_default();
        let what = if plan.years.iter().any(|judged| judged.case.rents) {
            "servers, their electricity and rent"
        } else {
            "servers and their electricity"
        };
        let mut figures = vec![
            (self.money(first.case.counts_bought.price), format!("to spend now{budget}")),
            (
                self.money((plan.cost / 1000.0).round() * 1000.0),
                format!("in all, for the new {what} over {} years", (self.space().life_years() * 10.0).round() / 10.0),
            ),
            (
                format!("{peak:.1} kW"),
                format!(
                    "peak power{}",
                    costs.rack_kw.map(|limit| format!(", of a limit of {limit} kW")).unwrap_or_default()
                ),
            ),
        ];
        figures.push(match self.purchase.years {
            1 => (self.space().gpus(0, &last.case.counts_bought).to_string(), "GPUs in the cluster".into()),
            years => (format!("{} of {years} years", plan.years.len()), "with every promise kept".into()),
        });
        figures
    }

    /// Their waits are those of the few jobs that ran, so nothing else on the page would show it.
    fn work_left_out(&self, judged: &Judged) -> Option<String> {
        let groups = self.input.scenario.groups().iter().enumerate();
        let unable = groups.map(|(place, group)| (group, judged.scores.mean(|score| score.group_unable[place])));
        let mut parts: Vec<_> = unable
            .filter(|&(_, part)| part >= MANY_UNABLE)
            .map(|(group, part)| format!("{} of {} jobs", share(part), possessive(&group.name)))
            .collect();
        let of_all = judged.scores.mean(|score| score.unable / score.jobs.max(1.0));
        parts.extend((parts.is_empty() && of_all >= 0.01).then(|| format!("{} of all jobs", share(of_all))));
        (!parts.is_empty() && !judged.case.rents)
            .then(|| format!("Some work cannot run on this cluster: {}.", listed(parts)))
    }

    fn assumptions(&self, runs: usize) -> Vec<String> {
        let (scenario, purchases) = (&self.input.scenario, thousands(self.sizing.purchases as u64));
        let mut assumptions = vec![format!(
            "We considered {purchases} purchases. No cheaper one kept the promises, even with the best settings that \
             we found. We skipped a purchase if a larger one of the same servers had already failed. The cost is the \
             price of the servers, plus electricity at {:.0}% of their peak power. Money that is already spent does \
             not count.",
            MEAN_DRAW * 100.0
        )];
        assumptions.extend(
            (self.purchase.years > 1)
                .then(|| "Later purchases are at today's prices. A course keeps its size while demand grows.".into()),
        );
        let rows = SpeedRow::all(scenario);
        if scenario.groups().is_empty() && rows.iter().any(|row| row.class.starts_with("replayed")) {
            assumptions.push(
                "The trace does not say what its jobs compute, so we assume a mix of work. Where it \
                does not give a job's GPU memory, we assume half of the old GPU's. Add a [class] if you know more."
                    .into(),
            );
        }
        // Every offer has a price, and that of an owned server plays no part.
        let examples = scenario.site.costs.examples.iter().copied().filter(|&key| key != "price");
        assumptions.extend(examples_used(&examples.collect::<Vec<_>>()));
        assumptions.extend(method(self.input, runs));
        assumptions
    }

    pub fn answer(&self, runs: usize) -> Built<Answer> {
        let shown = self.sizing.plan.years.first().or(self.sizing.nearest_miss.as_ref());
        let plan = self.plan_section();
        let on_screen = usize::from(plan.is_some());
        let sections = [
            plan,
            self.bill_section(),
            Section::of_text("Why not the others?", self.reasons()),
            Section::of_text("What would change this answer?", self.risks()),
            shown.and_then(|judged| self.promises_section(judged)),
            shown.and_then(|judged| self.people_section(judged)),
            self.capacity_section()?,
            self.speeds_section(),
        ];
        Ok(Answer {
            title: "What to buy",
            headline: self.headline(),
            key_figures: self.key_figures(),
            sections: sections.into_iter().flatten().collect(),
            on_screen,
            findings: shown.and_then(|judged| self.work_left_out(judged)).into_iter().collect(),
            assumptions: self.assumptions(runs),
            figures: self.json(),
            files: Vec::new(),
        })
    }

    fn per_gpu_hour(&self, price: f64) -> String {
        format!("{} {}", self.input.scenario.site.costs.currency, figure(exactly(price)))
    }
}
