//! The choice of nodes under `topology/block` (topology.html).
//!
//! A job, or each `--segment` of it, lies within one block of the smallest size that could hold it, and within as few
//! blocks of the size below as could. At each size it takes the block with the least room that is enough, or else the
//! one with the most. Of two equals it takes the last.

use std::cmp::Reverse;

use rustc_hash::FxHashSet;

use super::demand::Demand;
use super::lack::Lack;
use super::offer::Offer;
use crate::model::Blocks;

/// `chosen` comes with the nodes of `--nodelist`, and `offers` are the others.
pub(super) fn choose(
    blocks: &Blocks,
    demand: &Demand,
    mut offers: Vec<Offer>,
    lack: Lack,
    chosen: &mut Vec<Offer>,
) -> bool {
    let size = demand.segment.filter(|&size| size < demand.nodes.min).unwrap_or(demand.nodes.min);
    let segments = i64::from(demand.nodes.min / size);
    if segments == 1 || !chosen.is_empty() {
        let is_all_named = segments > 1 && lack.is_met();
        return is_all_named || place_segment(blocks, size, &offers, Lack { wanted_nodes: lack.nodes, ..lack }, chosen);
    }
    let (size_in_nodes, part) = (i64::from(size), |all: i64| (all + segments - 1) / segments);
    let of_segment = Lack {
        nodes: size_in_nodes,
        wanted_nodes: size_in_nodes,
        allowed_nodes: size_in_nodes,
        tasks: part(lack.tasks),
        gpus: part(lack.gpus),
    };
    demand.nodes.min.is_multiple_of(size)
        && (0..segments).all(|_| {
            let mut segment = Vec::new();
            let fits = place_segment(blocks, size, &offers, of_segment, &mut segment);
            offers.retain(|offer| segment.iter().all(|taken| taken.node != offer.node));
            chosen.append(&mut segment);
            fits
        })
}

/// The offers of each block of so many base blocks that has any, in the blocks' order.
fn by_block(blocks: &Blocks, span: usize, offers: &[Offer]) -> Vec<Vec<Offer>> {
    let (block_of, mut sorted) = (|offer: &Offer| blocks.base_block_of[offer.node] / span, offers.to_vec());
    sorted.sort_by_key(block_of);
    sorted.chunk_by(|a, b| block_of(a) == block_of(b)).map(Vec::from).collect()
}

fn place_segment(blocks: &Blocks, size: u32, offers: &[Offer], lack: Lack, chosen: &mut Vec<Offer>) -> bool {
    let base_blocks = size.div_ceil(blocks.base_size) as usize;
    let level = blocks.spans.partition_point(|&span| span < base_blocks);
    let (span, inner_span) =
        (blocks.spans.get(level).copied().unwrap_or(usize::MAX), blocks.spans[level.saturating_sub(1)]);
    let block_of = |span: usize, offer: &Offer| blocks.base_block_of[offer.node] / span;
    let try_block = |of_block: Vec<Offer>| {
        let (mut lack, mut taken) = (lack, chosen.clone());
        let candidates = lack.take_lightest(of_block, &mut taken);
        fill(blocks, &[inner_span, 1], &candidates, &mut lack, &mut taken);
        let count = |span| taken.iter().map(|offer| block_of(span, offer)).collect::<FxHashSet<_>>().len();
        (lack.is_met() && count(span) == 1 && count(inner_span) <= base_blocks.div_ceil(inner_span)).then_some(taken)
    };
    let mut all = by_block(blocks, span, offers);
    all.reverse();
    all.sort_by_key(|of_block| (of_block.iter().map(|offer| offer.rank).min(), of_block.len()));
    // The nodes of `--nodelist` may be enough by themselves.
    let taken = [Vec::new()].into_iter().chain(all).find_map(try_block);
    taken.map(|taken| *chosen = taken).is_some()
}

/// Takes from one block of the first span after another, beginning with those that the job is already in.
fn fill(blocks: &Blocks, spans: &[usize], offers: &[Offer], lack: &mut Lack, chosen: &mut Vec<Offer>) {
    let Some((&span, smaller)) = spans.split_first() else { return lack.take_in_order(offers.iter(), chosen) };
    let (block_of, mut left) =
        (|offer: &Offer| blocks.base_block_of[offer.node] / span, by_block(blocks, span, offers));
    while !lack.is_done() {
        let merit = |of_block: &[Offer]| {
            let (suffices, nodes) = (lack.covered_by(of_block), of_block.len() as i64);
            let is_used = chosen.iter().any(|taken| block_of(taken) == block_of(&of_block[0]));
            (is_used, suffices, Reverse(if suffices { nodes } else { -nodes }))
        };
        let Some(best) = (0..left.len()).max_by_key(|&place| merit(&left[place])) else { return };
        fill(blocks, smaller, &left.remove(best), lack, chosen);
    }
}
