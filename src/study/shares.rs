//! For a site that sells shares: weights from cost, the price that breaks even, and how many can be sold.

use super::bench::{Bench, Scores};
use super::judge::{DEMAND_STEPS, Judge, demand_at};
use super::runs::counted;
use super::variant::Variant;
use crate::analysis::CostWeights;
use crate::base::{GpuTypeId, ParseError, Result, Seconds};
use crate::model::{Accounts, ShareScheme};
use crate::scenario::Input;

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
    /// Between these the runs cannot tell whether the promises hold.
    pub range: [f64; 2],
    /// Of the runs, and whether runs of half that length gave the same answer.
    pub length: Seconds,
    pub is_steady: bool,
    /// Each number of shares that was tried.
    pub curve: Vec<(f64, Scores)>,
    pub yearly_cost: f64,
    /// The whole cluster, in reference cards.
    pub capacity: f64,
}

/// The first length of run that is tried, the longest, and the most jobs that one run may have before it is doubled.
const QUARTER: Seconds = Seconds(13 * Seconds::WEEK.0);
const LONGEST_RUN: Seconds = Seconds(8 * QUARTER.0);
const MOST_JOBS: f64 = 500_000.0;
/// The range reaches this many steps of demand to each side at most.
const WIDEST_RANGE: i32 = 6;

struct Steady {
    variant: Variant,
    length: Seconds,
    step: Option<i32>,
    range: [i32; 2],
    is_steady: bool,
}

/// A queue that grows slowly looks short in a short run. So runs are doubled in length until the answer stays within a step.
fn steady(bench: &mut Bench, judge: &Judge, input: &Input) -> Result<Steady> {
    let (stated, mut length) = (counted(&input.scenario), QUARTER);
    while length < stated.end - stated.start && length < LONGEST_RUN {
        length = length * 2;
    }
    let lasting = |length: Seconds| Variant::of([format!("duration={}w", length.0 / Seconds::WEEK.0)]);
    bench.stage = format!("runs of {} weeks", length.0 / Seconds::WEEK.0);
    let first = judge.race(bench, &lasting(length), 2, judge.runs)?;
    let untested = judge.untested(&first);
    judge.refuse_untested(bench, untested.first().filter(|_| untested.len() == judge.promises.len()))?;
    let mut step = judge.headroom(bench, &lasting(length), judge.shortfall(&first) == 0.0)?;
    let (mut jobs, mut is_steady) = (first.mean(|score| score.jobs), false);
    while let Some(before) = step.filter(|_| !is_steady && length < LONGEST_RUN && jobs < MOST_JOBS) {
        (length, jobs) = (length * 2, jobs * 2.0);
        bench.stage = format!("runs of {} weeks", length.0 / Seconds::WEEK.0);
        let mut holds = |step: i32| judge.holds(bench, &judge.at_demand(&lasting(length), demand_at(step)));
        let mut now = before;
        while now >= -DEMAND_STEPS && !holds(now)? {
            now -= 1;
        }
        while now >= before && now < DEMAND_STEPS && holds(now + 1)? {
            now += 1;
        }
        (step, is_steady) = ((now >= -DEMAND_STEPS).then_some(now), (now - before).abs() <= 1);
    }
    let (variant, middle) = (lasting(length), step.unwrap_or(0));
    let mut verdict = |step: i32| {
        Result::Ok(judge.verdict(&judge.race(bench, &judge.at_demand(&variant, demand_at(step)), 2, judge.runs)?))
    };
    let mut range = [middle; 2];
    while step.is_some() && range[0] > middle - WIDEST_RANGE && verdict(range[0])? != Some(true) {
        range[0] -= 1;
    }
    while step.is_some() && range[1] < (middle + WIDEST_RANGE).min(DEMAND_STEPS) && verdict(range[1])? != Some(false) {
        range[1] += 1;
    }
    Ok(Steady { variant, length, step, range, is_steady })
}

pub fn price(bench: &mut Bench, runs: u32) -> Result<Pricing> {
    let base = &bench.bases[0];
    let (input, scheme) = (bench.input(&Variant::default())?, base.share_scheme()?);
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
            ParseError::unknown("GPU type", name, types.iter().map(|gpu_type| &*gpu_type.name))
                .at(base.origin("shares"))
        })?,
        None => weights.reference.ok_or_else(unpriced)?,
    };
    let top = site.accounts.associations.iter().filter(|association| {
        association.parent == Some(Accounts::root()) && association.user.as_deref() != Some("root")
    });
    let sold =
        scheme.sold.unwrap_or(top.filter_map(|association| association.shares).map(f64::from).sum::<f64>().max(1.0));
    let judge = Judge { promises: &input.scenario.promises, runs, demand: input.demand() };
    let Steady { variant: present, length, step, range, is_steady } = steady(bench, &judge, &input)?;
    let now = bench.measure_one(&present, 0..runs)?;
    let keeps_promises = step.is_some_and(|step| step >= 0);
    let mut curve = Vec::new();
    for multiple in [-4, -2, 0, 1, 2].map(|offset| demand_at(step.unwrap_or(0).min(DEMAND_STEPS - 2) + offset)) {
        curve.push((sold * multiple, bench.measure_one(&judge.at_demand(&present, multiple), 0..runs)?));
    }
    let hardware = site.costs.servers.iter().filter_map(|server| server.price).sum::<f64>() * Seconds::YEAR.hours()
        / site.costs.life.hours();
    let at_full_load = site.costs.of_kwh(site.costs.rated_kw() * Seconds::YEAR.hours());
    let yearly_cost =
        hardware + now.mean(|score| score.electricity.unwrap_or(at_full_load)) + scheme.other_costs_per_year;
    let capacity = site.cluster.usual_devices().map(|device| weights.costs[device.gpu_type]).sum::<f64>()
        / weights.costs[reference].max(1e-12);
    let most = step.map(|step| sold * demand_at(step));
    let range = range.map(|step| sold * demand_at(step));
    Ok(Pricing {
        scheme,
        weights,
        reference,
        sold,
        now,
        keeps_promises,
        most,
        range,
        length,
        is_steady,
        curve,
        yearly_cost,
        capacity,
        input,
    })
}
