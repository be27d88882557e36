//! What a planner asks for: promises to users, servers on offer, and shares to sell.

use super::jobs::people::Group;
use crate::base::Seconds;

#[derive(Clone, Debug)]
pub struct Promise {
    /// A group of users, an account, or `all`.
    pub to: String,
    pub kind: PromiseKind,
    pub within: Seconds,
    /// The share of jobs, or of classes, for which it must hold.
    pub kept: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PromiseKind {
    Start,
    /// Every seat of a class.
    AllStart,
    Result,
}

impl Promise {
    pub const EVERYONE: &str = "all";

    /// The place of the group of users that it names, if it names one.
    pub fn group_among(&self, groups: &[Group]) -> Option<usize> {
        groups.iter().position(|group| group.name == self.to)
    }

    /// Whether it is made to a job. `named_group` is what `group_among` gives.
    pub fn covers(&self, named_group: Option<usize>, group_of_user: Option<usize>, account: &str) -> bool {
        match named_group {
            Some(_) => named_group == group_of_user,
            None => self.to == Self::EVERYONE || self.to == account,
        }
    }

    /// By how much a share of jobs misses it. Zero if it is kept.
    pub fn shortfall(&self, share: f64) -> f64 {
        (self.kept - 1e-9 - share).max(0.0)
    }

    /// Whether a mean over runs, with this margin, misses it by so little that chance could be the cause.
    pub fn ties_with(&self, share: f64, margin: Option<f64>) -> bool {
        const MOST_MISSED_IN_A_TIE: f64 = 0.015;
        !self.is_kept_by(share) && self.shortfall(share) <= margin.unwrap_or(0.0).min(MOST_MISSED_IN_A_TIE)
    }

    pub fn is_kept_by(&self, share: f64) -> bool {
        self.shortfall(share) == 0.0
    }
}

#[derive(Clone, Debug)]
pub struct Purchase {
    /// Those that can be bought or that retire, in an order that does not depend on their names.
    pub servers: Vec<Servers>,
    /// What is granted in each year, from the first. Empty if there is no limit.
    pub budgets: Vec<f64>,
    /// That are planned. One stands for the whole life, if nothing changes in it.
    pub years: usize,
    /// Multiples of the expected demand.
    pub low_demand: f64,
    pub high_demand: f64,
    pub growth_per_year: f64,
    /// The most headroom within the budget, in place of the least cost.
    pub wants_best: bool,
}

impl Purchase {
    /// Years count from 0. What is not spent is carried over.
    pub fn budget_by(&self, year: usize) -> Option<f64> {
        (!self.budgets.is_empty()).then(|| self.budgets.iter().take(year + 1).sum())
    }

    pub fn demand_in(&self, year: usize) -> f64 {
        (libm::pow(1.0 + self.growth_per_year, year as f64) * 1000.0).round() / 1000.0
    }
}

/// A group of alike nodes whose number a plan changes.
#[derive(Clone, Debug)]
pub struct Servers {
    pub name: String,
    pub is_offered: bool,
    pub price: f64,
    pub peak_kw: f64,
    /// Each card model in one, by its title, and how many.
    pub cards: Vec<(String, u32)>,
    pub owned: u32,
    /// The whole years for which the owned ones still serve.
    pub years_left: usize,
    /// That may be bought.
    pub most: u32,
    /// The first leaves the cards as the scenario has them.
    pub layouts: Vec<CardLayout>,
}

impl Servers {
    pub fn owned_in(&self, year: usize) -> u32 {
        if year < self.years_left { self.owned } else { 0 }
    }

    pub fn gpus(&self) -> u32 {
        self.cards.iter().map(|(_, count)| count).sum()
    }
}

/// One way to divide the cards of a group of nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct CardLayout {
    pub lever: Lever,
    pub division: Division,
    /// How many jobs the cards of one node then hold.
    pub parts: u32,
}

/// In the order of how well jobs are kept apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Division {
    #[default]
    Whole,
    Mig,
    Shards,
}

/// One choice in a search: its name, and the settings that make it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lever {
    /// Only for people to read.
    pub label: String,
    pub settings: Vec<String>,
}

impl Lever {
    pub fn sets(&self, key: &str) -> bool {
        self.settings.iter().any(|setting| setting.split_once('=').is_some_and(|(set, _)| set == key))
    }
}

#[derive(Clone, Debug)]
pub struct ShareScheme {
    /// The GPU type whose weight is 1.
    pub reference: Option<String>,
    /// For the work that the scenario describes.
    pub sold: Option<f64>,
    /// The share of quarters that go unused, and so unpaid.
    pub unused_quarters: f64,
    /// Staff, space and the like.
    pub other_costs_per_year: f64,
}
