//! The purchases that the budget and the power limit allow in each year, and what they cost. Years count from 0.

use std::collections::BTreeSet;

use crate::base::Seconds;
use crate::model::{Node, Purchase, Scenario, Servers};
use crate::study::variant::Variant;

const MOST_PURCHASES: usize = 200_000;
/// Servers are taken to draw this share of their peak over their life.
pub const MEAN_DRAW: f64 = 0.6;

/// All that has been bought by some year.
#[derive(Clone, Debug, PartialEq)]
pub struct ServerCounts {
    /// For each of the purchase's `servers`.
    pub bought: Vec<u32>,
    pub price: f64,
    /// The peak that it adds, and what its electricity costs in a year.
    pub added_kw: f64,
    pub yearly_power: f64,
    /// The price, and electricity for the whole life.
    pub life_cost: f64,
}

impl ServerCounts {
    pub fn is_within(&self, other: &Self) -> bool {
        self.bought.iter().zip(&other.bought).all(|(count, other)| count <= other)
    }

    pub fn is_empty(&self) -> bool {
        self.bought.iter().all(|&count| count == 0)
    }
}

#[derive(Clone, Copy)]
pub struct Space<'a> {
    pub purchase: &'a Purchase,
    /// With one node of each offer.
    pub scenario: &'a Scenario,
}

impl<'a> Space<'a> {
    pub fn life_years(&self) -> f64 {
        self.scenario.site.costs.life.hours() / Seconds::YEAR.hours()
    }

    fn sum(&self, counts: &[u32], figure: fn(&Servers) -> f64) -> f64 {
        self.purchase.servers.iter().zip(counts).map(|(servers, &count)| figure(servers) * f64::from(count)).sum()
    }

    pub fn counts_bought(&self, bought: Vec<u32>) -> ServerCounts {
        let (price, added_kw) =
            (self.sum(&bought, |servers| servers.price), self.sum(&bought, |servers| servers.peak_kw));
        let yearly_power = self.scenario.site.costs.of_kwh(added_kw * MEAN_DRAW * Seconds::YEAR.hours());
        ServerCounts { price, added_kw, yearly_power, life_cost: price + yearly_power * self.life_years(), bought }
    }

    pub fn nothing(&self) -> ServerCounts {
        self.counts_bought(vec![0; self.purchase.servers.len()])
    }

    /// With `change` more of one offer. `None` if that would be fewer than none, or more than its `most`.
    pub fn changed(&self, counts_bought: &ServerCounts, offer: usize, change: i32) -> Option<ServerCounts> {
        let mut bought = counts_bought.bought.clone();
        bought[offer] =
            bought[offer].checked_add_signed(change).filter(|&count| count <= self.purchase.servers[offer].most)?;
        Some(self.counts_bought(bought))
    }

    /// With those that are owned.
    pub fn totals(&self, year: usize, counts_bought: &ServerCounts) -> Vec<u32> {
        self.purchase
            .servers
            .iter()
            .zip(&counts_bought.bought)
            .map(|(servers, bought)| servers.owned_in(year) + bought)
            .collect()
    }

    /// The nodes that are neither on offer nor due to retire, each with its peak power.
    pub fn lasting_nodes(&self) -> impl Iterator<Item = (&'a Node, f64)> + use<'a> {
        let (site, planned) = (&self.scenario.site, &self.purchase.servers);
        let is_planned = |node: &Node| {
            node.layouts.as_ref().is_some_and(|layouts| planned.iter().any(|servers| servers.name == layouts.group))
        };
        site.cluster
            .nodes
            .entries()
            .filter(move |(_, node)| !is_planned(node))
            .map(|(id, node)| (node, site.costs.servers[id].peak_kw()))
    }

    /// Of the whole cluster.
    pub fn peak_kw(&self, year: usize, counts_bought: &ServerCounts) -> f64 {
        self.lasting_nodes().map(|(_, kw)| kw).sum::<f64>()
            + self.sum(&self.totals(year, counts_bought), |servers| servers.peak_kw)
    }

    pub fn gpus(&self, year: usize, counts_bought: &ServerCounts) -> u32 {
        let lasting: f64 =
            self.lasting_nodes().flat_map(|(node, _)| node.usual_devices()).map(|device| device.card_share).sum();
        (lasting + self.sum(&self.totals(year, counts_bought), |servers| servers.gpus().into())).round() as u32
    }

    /// Tells whether a basket is within the budget and the power limit in that year. Buying nothing always is.
    pub fn limits_in(&self, year: usize) -> impl Fn(&ServerCounts) -> bool + use<> {
        let spare_kw = self.scenario.site.costs.rack_kw.map(|limit| limit - self.peak_kw(year, &self.nothing()));
        let budget = self.purchase.budget_by(year);
        move |counts_bought| {
            counts_bought.is_empty()
                || (budget.is_none_or(|budget| counts_bought.price <= budget)
                    && spare_kw.is_none_or(|spare| counts_bought.added_kw <= spare + 1e-9))
        }
    }

    /// All that the last year allows, the cheapest first. `None` if there are too many.
    pub fn baskets(&self) -> Option<Vec<ServerCounts>> {
        let (mut all, allows) = (vec![self.nothing()], self.limits_in(self.purchase.years - 1));
        for offer in 0..self.purchase.servers.len() {
            let more = |counts_bought: &ServerCounts| self.changed(counts_bought, offer, 1).filter(&allows);
            all = all
                .into_iter()
                .flat_map(|first| std::iter::successors(Some(first), more))
                .take(MOST_PURCHASES + 1)
                .collect();
        }
        all.sort_by(|a, b| a.life_cost.total_cmp(&b.life_cost).then_with(|| a.bought.cmp(&b.bought)));
        (all.len() <= MOST_PURCHASES).then_some(all)
    }

    /// The card models among the servers that a plan changes.
    pub fn models(&self, year: usize, counts_bought: &ServerCounts) -> BTreeSet<&'a str> {
        let present = self
            .purchase
            .servers
            .iter()
            .zip(&counts_bought.bought)
            .filter(|&(servers, bought)| servers.owned_in(year) + bought > 0);
        present.flat_map(|(servers, _)| &servers.cards).map(|(title, _)| title.as_str()).collect()
    }

    /// `None` if the cluster would have no GPU.
    pub fn hardware(&self, year: usize, counts_bought: &ServerCounts) -> Option<Variant> {
        let counts = self.purchase.servers.iter().zip(self.totals(year, counts_bought));
        (self.gpus(year, counts_bought) > 0)
            .then(|| Variant::of(counts.map(|(servers, count)| format!("nodes.{}.count={count}", servers.name))))
    }
}
