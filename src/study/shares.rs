//! For a site that sells shares: weights from cost, the price that breaks even, and how many can be sold.

use super::bench::{Bench, Scores, Variant};
use super::judge::{DEMAND_STEPS, Judge, demand_at};
use crate::analysis::CostWeights;
use crate::formats::{Fault, Input, Loaded};
use crate::model::{Accounts, GpuTypeId, Seconds, ShareScheme};

pub struct Pricing {
    pub input: Input,
    pub scheme: ShareScheme,
    pub weights: CostWeights,
    pub reference: GpuTypeId,
    pub sold: f64,
    pub now: Scores,
    pub keeps_promises: bool,
    /// The most that can be sold, if each brings as much work as those of today.
    pub most: Option<f64>,
    /// Each number of shares that was tried.
    pub curve: Vec<(f64, Scores)>,
    pub yearly_cost: f64,
    /// The whole cluster, in reference cards.
    pub capacity: f64,
}

pub fn price(bench: &mut Bench, runs: u32) -> Loaded<Pricing> {
    let (base, present) = (&bench.bases[0], Variant::default());
    let (input, scheme) = (bench.input(&present)?, base.share_scheme()?);
    let site = &input.scenario.site;
    let unpriced = || {
        base.origin("costs").problem(
            "a node has no price, or no node has a GPU",
            "give each group of nodes a price, or add [[costs.server]]",
        )
    };
    let (weights, types) = (CostWeights::by_price(site).ok_or_else(unpriced)?, &site.cluster.gpu_types);
    let reference = match &scheme.reference {
        Some(name) => types.id_where(|kind| kind.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
            Fault::unknown("GPU type", name, types.iter().map(|own| &*own.name)).at(base.origin("shares"))
        })?,
        None => weights.reference.ok_or_else(unpriced)?,
    };
    let top = site
        .accounts
        .associations
        .iter()
        .filter(|own| own.parent == Some(Accounts::root()) && own.user.as_deref() != Some("root"));
    let sold = scheme.sold.unwrap_or(top.filter_map(|own| own.shares).map(f64::from).sum::<f64>().max(1.0));
    let judge = Judge { promises: &input.scenario.promises, runs, demand: input.demand() };
    let now = bench.measure_one(&present, 0..runs)?;
    judge.require_tested(bench, &now)?;
    let keeps_promises = judge.shortfall(&now) == 0.0;
    let step = judge.headroom(bench, &present, keeps_promises)?;
    let mut curve = Vec::new();
    for multiple in [-8, -4, 0, 2, 4].map(|offset| demand_at(step.unwrap_or(0).min(DEMAND_STEPS - 4) + offset)) {
        curve.push((sold * multiple, bench.measure_one(&judge.at_demand(&present, multiple), 0..runs)?));
    }
    let hardware = site.costs.servers.iter().filter_map(|own| own.price).sum::<f64>() * Seconds::YEAR.hours()
        / site.costs.life.hours();
    let at_full_load = site.costs.of_kwh(site.costs.rated_kw() * Seconds::YEAR.hours());
    let yearly_cost = hardware + now.mean(|own| own.electricity.unwrap_or(at_full_load)) + scheme.other_costs_per_year;
    let capacity = site.cluster.usual_devices().map(|own| weights.costs[own.gpu_type]).sum::<f64>()
        / weights.costs[reference].max(1e-12);
    let most = step.map(|step| sold * demand_at(step));
    Ok(Pricing { scheme, weights, reference, sold, now, keeps_promises, most, curve, yearly_cost, capacity, input })
}
