//! What the period cost, in power and in money, and who used it. docs/costs.md has the method.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::ops::Range;

use serde::Serialize;

use super::cloud::Cloud;
use super::energy::CardPower;
use super::hardware::{cards_in, hours_within};
use crate::base::{IdVec, JobId, NodeId, SimTime};
use crate::model::{Attempt, Holding, Outcome, Run, Server, Site};

#[derive(Clone, Debug, Serialize)]
pub struct Power {
    /// Of whole servers, without cooling.
    pub energy_kwh: f64,
    pub peak_kw: f64,
    /// With every server at full load.
    pub rated_kw: f64,
    pub rack_kw: Option<f64>,
    pub hours_over_rack_limit: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Cost {
    pub currency: String,
    /// The settings for which gresim's examples stand in.
    pub examples: Vec<&'static str>,
    pub purchase_price: f64,
    /// The period's part of the purchase, and its electricity with cooling.
    pub hardware: f64,
    pub electricity: f64,
    pub total: f64,
    pub useful_gpu_hours: f64,
    pub per_useful_gpu_hour: Option<f64>,
    /// Renting the GPU-hours that were allocated: what it would cost, and the price at which it would cost the same.
    pub in_the_cloud: Option<f64>,
    pub cloud_break_even: Option<f64>,
    pub accounts: BTreeMap<String, f64>,
}

/// What it costs by the hour to own and power what a job holds.
pub struct Rates<'a> {
    site: &'a Site,
    /// For one card, or on a node with none for one CPU.
    each: IdVec<NodeId, f64>,
}

impl<'a> Rates<'a> {
    /// `None` if some server's price is unknown.
    pub fn of(site: &'a Site) -> Option<Self> {
        let each = site.cluster.nodes.entries().map(|(id, node)| {
            let cards =
                Some(node.usual_devices().map(|device| device.card_share).sum::<f64>()).filter(|&cards| cards > 0.0);
            Some(site.costs.hourly(id)? / cards.unwrap_or(node.cpus().into()))
        });
        Some(Self { site, each: each.collect::<Option<_>>()? })
    }

    /// From the site's prices, or else the catalogue's examples. If a card has neither, all cards cost the same, and as
    /// much as a server's worth of CPUs.
    pub fn stated_or_even(site: &'a Site) -> Self {
        let even = || Self {
            site,
            each: site.cluster.nodes.map(|node| if node.devices.is_empty() { 1.0 / 64.0 } else { 1.0 }),
        };
        Self::of(site).unwrap_or_else(even)
    }

    pub fn on(&self, node: NodeId) -> f64 {
        self.each[node]
    }

    pub fn of_holding(&self, held: &Holding) -> f64 {
        let cluster = &self.site.cluster;
        let cards = || cards_in(cluster, std::slice::from_ref(held));
        self.each[held.node] * if cluster.nodes[held.node].devices.is_empty() { held.cpus.into() } else { cards() }
    }
}

impl Power {
    pub(super) fn of(run: Run, window: &Range<SimTime>) -> Option<Self> {
        let (mut cards, costs) = (CardPower::of(run)?, &run.site.costs);
        let at_rest =
            cards.kw_at_rest() + costs.servers.iter().map(|server| server.host_kw * Server::HOST_AT_REST).sum::<f64>();
        let of_host = |held: &Holding| {
            let cpus = f64::from(held.cpus) / f64::from(run.site.cluster.nodes[held.node].cpus());
            costs.servers[held.node].host_kw * (1.0 - Server::HOST_AT_REST) * cpus
        };
        let mut power = Self {
            energy_kwh: 0.0,
            peak_kw: at_rest,
            rated_kw: costs.rated_kw(),
            rack_kw: costs.rack_kw,
            hours_over_rack_limit: 0.0,
        };
        // In whole milliwatts, so that what is added is taken off again exactly.
        let (mut ends, mut extra, mut since) = (BinaryHeap::new(), 0_i64, SimTime::LONG_AGO);
        let mut change = |time: SimTime, by: i64| {
            let (kw, hours) = (at_rest + extra as f64 / 1e6, hours_within(window, since, time));
            power.energy_kwh += kw * hours;
            power.peak_kw = if hours > 0.0 { power.peak_kw.max(kw) } else { power.peak_kw };
            power.hours_over_rack_limit += if costs.rack_kw.is_some_and(|limit| kw > limit) { hours } else { 0.0 };
            (since, extra) = (time, extra + by);
        };
        for attempt in run.ledger.attempts.iter().map(Some).chain([None]) {
            let start = attempt.map_or(SimTime::NEVER, |attempt| attempt.start);
            while let Some(&Reverse((end, drawn))) =
                ends.peek().filter(|Reverse((end, _)): &&Reverse<(SimTime, i64)>| *end <= start)
            {
                ends.pop();
                change(end, -drawn);
            }
            let kw = attempt.map_or(0.0, |attempt| {
                cards.kw_of(attempt) + run.ledger.holdings_of(attempt).iter().map(of_host).sum::<f64>()
            });
            change(start, (kw * 1e6) as i64);
            ends.extend(attempt.map(|attempt| Reverse((attempt.end, (kw * 1e6) as i64))));
        }
        Some(power)
    }
}

/// A failed job gives nothing, a stopped one what it had checkpointed, and an abandoned one what came before.
fn useful_until(run: Run, attempt: &Attempt) -> SimTime {
    let walked_away =
        run.trace.jobs[attempt.job].work.active_for().map_or(attempt.end, |active| attempt.start + active);
    if attempt.outcome == Outcome::Failed {
        attempt.start
    } else {
        run.lost_from(attempt).unwrap_or(attempt.end).min(walked_away)
    }
}

impl Cost {
    pub(super) fn of(run: Run, window: &Range<SimTime>, power: &Power) -> Option<Self> {
        let (costs, rates) = (&run.site.costs, Rates::of(run.site)?);
        let purchase_price = costs.servers.iter().map(|server| server.price).sum::<Option<f64>>()?;
        let hardware = purchase_price * (window.end - window.start).hours() / costs.life.hours();
        let (electricity, mut used) = (costs.of_kwh(power.energy_kwh), BTreeMap::<&str, f64>::new());
        let (total, mut allocated, mut useful_gpu_hours) = (hardware + electricity, 0.0, 0.0);
        for attempt in run.ledger.attempts.iter() {
            let (holdings, hours) = (run.ledger.holdings_of(attempt), hours_within(window, attempt.start, attempt.end));
            let cards = cards_in(&run.site.cluster, holdings);
            allocated += cards * hours;
            useful_gpu_hours += cards * hours_within(window, attempt.start, useful_until(run, attempt));
            *used.entry(run.account_of(attempt.job)).or_default() +=
                hours * holdings.iter().map(|held| rates.of_holding(held)).sum::<f64>();
        }
        let all_used: f64 = used.values().sum();
        Some(Self {
            currency: costs.currency.clone(),
            examples: costs.examples.clone(),
            purchase_price,
            hardware,
            electricity,
            total,
            useful_gpu_hours,
            per_useful_gpu_hour: (useful_gpu_hours > 0.0).then(|| total / useful_gpu_hours),
            in_the_cloud: match costs.cloud[..] {
                [] => None,
                [(None, price)] => Some(price * allocated),
                _ => Some(Cloud::new(run).cost_of(JobId::each(&run.trace.submitted_within(window)))),
            },
            cloud_break_even: (allocated > 0.0).then(|| total / allocated),
            accounts: used
                .into_iter()
                .filter(|_| all_used > 0.0)
                .map(|(name, used)| (name.into(), total * used / all_used))
                .collect(),
        })
    }
}
