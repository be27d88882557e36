//! Which of the offers a job takes (cons_tres.html).

use std::cmp::Reverse;

use super::demand::{Demand, Strategy};
use super::lack::Lack;
use super::offer::Offer;
use super::{blocks, tree};
use crate::base::{Id, NodeSet};
use crate::model::{Cluster, Topology};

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
        (Strategy::Blocks, _) => {
            if let Some(Topology::Blocks(blocks)) = &cluster.topology {
                return blocks::choose(blocks, demand, others.copied().collect(), lack, chosen);
            }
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
        (Strategy::Tree, _) => {
            if let Some(Topology::Tree(tree)) = &cluster.topology {
                return tree::choose(tree, demand, others.copied().collect(), lack, chosen);
            }
        }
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
