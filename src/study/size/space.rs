//! The purchases that the budget and the power limit allow, and the policies to try on each.

use crate::model::{Lever, Purchase, Rhythm, Scenario};
use crate::study::bench::Variant;

const MOST_PURCHASES: usize = 200_000;
/// Servers are taken to draw this share of their peak over their life.
pub const MEAN_DRAW: f64 = 0.6;

#[derive(Clone, Debug, PartialEq)]
pub struct Basket {
    /// For each offer.
    pub bought: Vec<u32>,
    pub price: f64,
    /// Of the whole cluster.
    pub peak_kw: f64,
    /// The price, and the power of what is bought.
    pub life_cost: f64,
}

pub struct Space<'a> {
    pub purchase: &'a Purchase,
    /// With one node of each offer.
    pub scenario: &'a Scenario,
    /// Whether the scenario caps each user's GPUs, and the TRES that it tracks.
    pub has_cap: bool,
    pub tracked: String,
}

impl Basket {
    pub fn is_within(&self, other: &Self) -> bool {
        self.bought.iter().zip(&other.bought).all(|(own, other)| own <= other)
    }
}

impl Space<'_> {
    pub fn basket(&self, bought: Vec<u32>) -> Basket {
        let (costs, offers) = (&self.scenario.site.costs, || self.purchase.offers.iter().zip(&bought));
        let price: f64 = offers().map(|(offer, &count)| offer.price * f64::from(count)).sum();
        let added_kw: f64 = offers().map(|(offer, &count)| offer.peak_kw * f64::from(count)).sum();
        let present_kw =
            costs.rated_kw() + offers().map(|(offer, _)| offer.peak_kw * (f64::from(offer.owned) - 1.0)).sum::<f64>();
        let life_cost = price + costs.of_kwh(added_kw * MEAN_DRAW * costs.life.hours());
        Basket { price, peak_kw: (present_kw + added_kw).max(0.0), life_cost, bought }
    }

    pub fn one_more(&self, basket: &Basket, offer: usize) -> Basket {
        self.basket(basket.bought.iter().enumerate().map(|(place, count)| count + u32::from(place == offer)).collect())
    }

    pub fn allows(&self, basket: &Basket) -> bool {
        self.purchase.budget.is_none_or(|budget| basket.price <= budget)
            && self.scenario.site.costs.rack_kw.is_none_or(|limit| basket.peak_kw <= limit + 1e-9)
            && basket.bought.iter().zip(&self.purchase.offers).all(|(&count, offer)| count <= offer.most)
    }

    /// The cheapest first, which is to buy nothing. `None` if there are too many.
    pub fn baskets(&self) -> Option<Vec<Basket>> {
        let mut all = vec![self.basket(vec![0; self.purchase.offers.len()])];
        for offer in 0..self.purchase.offers.len() {
            let more = |basket: &Basket| Some(self.one_more(basket, offer)).filter(|more| self.allows(more));
            all = all
                .into_iter()
                .flat_map(|first| std::iter::successors(Some(first), more))
                .take(MOST_PURCHASES + 1)
                .collect();
        }
        all.sort_by(|a, b| a.life_cost.total_cmp(&b.life_cost).then_with(|| a.bought.cmp(&b.bought)));
        (all.len() <= MOST_PURCHASES).then_some(all)
    }

    /// With those that are owned.
    pub fn totals(&self, basket: &Basket) -> Vec<u32> {
        self.purchase.offers.iter().zip(&basket.bought).map(|(offer, bought)| offer.owned + bought).collect()
    }

    /// `None` if the cluster would have no GPU.
    pub fn hardware(&self, totals: &[u32]) -> Option<Variant> {
        let with_gpus = self.scenario.site.cluster.nodes.iter().filter(|node| !node.devices.is_empty()).count();
        let counts =
            self.purchase.offers.iter().zip(totals).map(|(offer, count)| format!("nodes.{}.count={count}", offer.name));
        (with_gpus > totals.len() || totals.iter().any(|&count| count > 0)).then(|| Variant::of(counts))
    }

    /// One lever is taken from each list, whose first leaves the scenario as it is.
    pub fn levers(&self, basket: &Basket) -> Vec<Vec<Lever>> {
        let totals = self.totals(basket);
        let present = || self.purchase.offers.iter().zip(&totals).filter(|&(_, &count)| count > 0);
        let lever = |label: String, settings: Vec<String>| Lever { label, settings };
        let mut lists: Vec<_> = present().map(|(offer, _)| offer.layouts.clone()).collect();
        if self.scenario.site.kueue.is_some() {
            // Reservations and caps are Slurm's.
            return lists;
        }
        let has_promise = |name: &str| self.scenario.promises.iter().any(|own| own.to == name);
        for course in self
            .scenario
            .groups()
            .iter()
            .filter(|own| matches!(own.rhythm, Rhythm::Class { .. }) && has_promise(&own.name))
        {
            let reserve = |nodes: &str| vec![format!("users.{}.reserve={nodes}", course.name)];
            let on = present()
                .flat_map(|(offer, &count)| [Some(format!("{}1", offer.name)), (count > 1).then(|| offer.name.clone())])
                .flatten();
            let on = on.map(|nodes| lever(format!("{nodes} reserved for {}", course.name), reserve(&nodes)));
            lists.push(
                [Lever::default(), lever(format!("no reservation for {}", course.name), reserve(""))]
                    .into_iter()
                    .chain(on)
                    .collect(),
            );
        }
        if self.scenario.groups().iter().map(|group| group.count).sum::<u32>() != 1 {
            let half = (present().map(|(offer, count)| offer.cards * count).sum::<u32>() / 2).max(1);
            let mut cap = vec![
                format!("qos.normal.MaxTRESPerUser=gres/gpu={half}"),
                format!("AccountingStorageTRES={}", self.tracked),
            ];
            cap.extend((!self.scenario.site.policy.enforce.limits).then(|| "AccountingStorageEnforce=limits".into()));
            let none =
                self.has_cap.then(|| lever("no cap for a user".into(), vec!["qos.normal.MaxTRESPerUser=".into()]));
            lists.push(
                [Lever::default()]
                    .into_iter()
                    .chain(none)
                    .chain([lever(format!("a cap of {half} GPUs for a user"), cap)])
                    .collect(),
            );
        }
        lists
    }
}
