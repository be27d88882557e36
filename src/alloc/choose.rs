//! Which of the offers a job takes (cons_tres.html).

use std::cmp::Reverse;

use super::demand::{Demand, Strategy};
use super::offer::Offer;
use crate::base::{Id, NodeSet};
use crate::model::Cluster;

/// What the job still lacks, as nodes are taken.
#[derive(Clone, Copy)]
struct Lack {
    nodes: i64,
    wanted_nodes: i64,
    allowed_nodes: i64,
    tasks: i64,
    gpus: i64,
}

impl Lack {
    fn of(demand: &Demand) -> Self {
        let gpus = demand.gpus_per_job();
        Self {
            nodes: demand.nodes.min.into(),
            wanted_nodes: if gpus.is_some() { demand.nodes.min } else { demand.nodes_wanted }.into(),
            allowed_nodes: demand.nodes.max.into(),
            tasks: demand.tasks.unwrap_or(0).into(),
            gpus: gpus.unwrap_or(0).into(),
        }
    }

    fn take(&mut self, offer: &Offer, chosen: &mut Vec<Offer>) {
        self.nodes -= 1;
        self.wanted_nodes -= 1;
        self.allowed_nodes -= 1;
        self.tasks -= i64::from(offer.tasks);
        self.gpus -= i64::from(offer.gpus);
        chosen.push(*offer);
    }

    fn is_met(&self) -> bool {
        self.nodes <= 0 && self.tasks <= 0 && self.gpus <= 0
    }

    fn is_done(&self) -> bool {
        self.allowed_nodes <= 0 || (self.is_met() && self.wanted_nodes <= 0)
    }

    fn covered_by(&self, offers: &[Offer]) -> bool {
        let sum = |part: fn(&Offer) -> u32| offers.iter().map(|offer| i64::from(part(offer))).sum::<i64>();
        offers.len() as i64 >= self.nodes
            && (self.tasks <= 0 || sum(|offer| offer.tasks) >= self.tasks)
            && (self.gpus <= 0 || sum(|offer| offer.gpus) >= self.gpus)
    }

    /// Takes offers in order, passing over one that would be the last allowed and yet too small.
    fn take_in_order<'a>(&mut self, offers: impl Iterator<Item = &'a Offer>, chosen: &mut Vec<Offer>) {
        for offer in offers {
            if self.is_done() {
                return;
            }
            if self.allowed_nodes > 1 || i64::from(offer.tasks) >= self.tasks {
                self.take(offer, chosen);
            }
        }
    }
}

/// Fills `chosen`, in the order taken, from `offers`, which are in node order. With `busy`, those nodes are preferred.
pub(super) fn choose(
    cluster: &Cluster,
    demand: &Demand,
    offers: &[Offer],
    busy: Option<&NodeSet>,
    chosen: &mut Vec<Offer>,
) -> bool {
    chosen.clear();
    let mut lack = Lack::of(demand);
    let is_required = |offer: &Offer| demand.required.as_ref().is_some_and(|required| required.contains(offer.node));
    if let Some(required) = &demand.required {
        offers.iter().filter(|offer| is_required(offer)).for_each(|offer| lack.take(offer, chosen));
        if chosen.len() < required.len() as usize {
            return false;
        }
    }
    let others = offers.iter().filter(|offer| !is_required(offer));
    let mut take_by = |key: &dyn Fn(&Offer) -> u64, lack: &mut Lack| {
        let mut sorted: Vec<_> = others.clone().collect();
        sorted.sort_by_key(|offer| (offer.rank, key(offer)));
        lack.take_in_order(sorted.into_iter(), chosen);
    };
    match (demand.strategy, busy) {
        (Strategy::FirstFit, _) => {
            lack.take_in_order(others.clone().min_by_key(|offer| offer.rank.weight).into_iter(), chosen);
        }
        (Strategy::Spread, _) => {
            if demand.tasks.is_some() {
                lack.wanted_nodes = lack.allowed_nodes;
            }
            take_by(&|_| 0, &mut lack);
        }
        (_, Some(busy)) => take_by(&|offer| u64::from(!busy.contains(offer.node)), &mut lack),
        (Strategy::LeastLoaded, _) => {
            let load = |offer: &Offer| {
                u64::MAX - (u64::from(offer.free_cpus) << 32) / u64::from(cluster.nodes[offer.node].cpus())
            };
            take_by(&load, &mut lack);
        }
        (Strategy::FromTheEnd, _) => take_by(&|offer| u64::MAX - offer.node.index() as u64, &mut lack),
        (Strategy::BestFit, _) => best_fit(offers, &is_required, &mut lack, chosen),
    }

    lack.is_met()
}

/// Takes from *runs* of neighbouring nodes with equal rank: the smallest run that suffices, or else the largest.
fn best_fit(offers: &[Offer], is_required: &impl Fn(&Offer) -> bool, lack: &mut Lack, chosen: &mut Vec<Offer>) {
    let runs = offers.chunk_by(|a, b| {
        a.node.index() + 1 == b.node.index() && (a.rank == b.rank || is_required(a) || is_required(b))
    });
    let mut spent_runs = smallvec::SmallVec::<[usize; 8]>::new();
    while !lack.is_done() {
        let merit = |run: &[Offer]| {
            let open = || run.iter().filter(|offer| !is_required(offer));
            let cpus: i64 = open().map(|offer| i64::from(offer.cpus)).sum();
            let suffices = lack.covered_by(run);
            Some((
                Reverse(run.iter().any(is_required)),
                open().next()?.rank,
                !suffices,
                if suffices { cpus } else { -cpus },
            ))
        };
        let unspent = runs.clone().enumerate().filter(|(position, _)| !spent_runs.contains(position));
        let rated = unspent.filter_map(|(position, run)| Some((merit(run)?, position, run)));
        let Some((_, position, run)) = rated.min_by_key(|&(merit, ..)| merit) else { return };
        spent_runs.push(position);
        if let Some(anchor) = run.iter().position(is_required) {
            let outwards = run[anchor..].iter().chain(run[..anchor].iter().rev());
            lack.take_in_order(outwards.filter(|offer| !is_required(offer)), chosen);
            continue;
        }
        let sufficient =
            run.iter().filter(|offer| lack.wanted_nodes <= 1 && lack.covered_by(std::slice::from_ref(offer)));
        match sufficient.min_by_key(|offer| offer.cpus) {
            Some(smallest) => lack.take(smallest, chosen),
            None => lack.take_in_order(run.iter(), chosen),
        }
    }
}
