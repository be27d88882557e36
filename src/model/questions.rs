//! What a planner asks for: promises to users, servers on offer, and shares to sell.

use super::Seconds;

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
}

#[derive(Clone, Debug)]
pub struct Purchase {
    pub offers: Vec<ServerOffer>,
    pub budget: Option<f64>,
    /// Multiples of the expected demand.
    pub low_demand: f64,
    pub high_demand: f64,
    pub growth_per_year: f64,
    /// The most headroom within the budget, in place of the least cost.
    pub wants_best: bool,
}

#[derive(Clone, Debug)]
pub struct ServerOffer {
    /// Of its group of nodes.
    pub name: String,
    pub price: f64,
    pub peak_kw: f64,
    pub cards: u32,
    /// Each card model in it.
    pub models: Vec<String>,
    pub owned: u32,
    /// That may be bought.
    pub most: u32,
    /// The first is the scenario's own.
    pub layouts: Vec<Lever>,
}

/// One choice in a search: its name, and the settings that make it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Lever {
    pub label: String,
    pub settings: Vec<String>,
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
