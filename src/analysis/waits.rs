//! How long jobs waited, from eligible to start.

use polars::prelude::{ChunkAgg, ChunkQuantile, Float64Chunked, QuantileMethod};
use serde::Serialize;

use crate::model::{Attempt, Run};

/// In seconds. The figures are `None` if no job started.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Waits {
    pub jobs: usize,
    pub mean: Option<f64>,
    pub p50: Option<f64>,
    pub p95: Option<f64>,
    pub max: Option<f64>,
}

impl Waits {
    pub fn of(seconds: Vec<f64>) -> Self {
        let waits = Float64Chunked::from_vec("wait".into(), seconds);
        let quantile = |share| waits.quantile(share, QuantileMethod::Linear).ok().flatten();
        Self { jobs: waits.len(), mean: waits.mean(), p50: quantile(0.5), p95: quantile(0.95), max: waits.max() }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SizeFigures {
    pub size: &'static str,
    pub wait_seconds: Waits,
}

pub(super) fn last_attempts(run: Run<'_>) -> impl Iterator<Item = &Attempt> {
    run.ledger.jobs.iter().filter_map(move |fate| Some(&run.ledger.attempts[fate.attempt?]))
}

/// Feitelson's measure, in which a job counts as running for at least 10 seconds.
pub(super) fn mean_bounded_slowdown(run: Run) -> Option<f64> {
    let slowdown = |attempt: &Attempt| {
        ((attempt.wait() + attempt.elapsed()).0 as f64 / attempt.elapsed().0.max(10) as f64).max(1.0)
    };
    Float64Chunked::from_vec("slowdown".into(), last_attempts(run).map(slowdown).collect()).mean()
}

/// By GPUs, or by CPUs on a cluster that has none.
pub(super) fn by_size(run: Run) -> Vec<SizeFigures> {
    const BY_GPUS: [&str; 8] =
        ["no GPU", "shards or MPS", "MIG slices", "1 GPU", "2 GPUs", "3-4 GPUs", "5-8 GPUs", "over 8 GPUs"];
    const BY_CPUS: [&str; 8] = [
        "1 CPU",
        "2-4 CPUs",
        "5-16 CPUs",
        "17-64 CPUs",
        "65-256 CPUs",
        "257-1024 CPUs",
        "1025-4096 CPUs",
        "over 4096 CPUs",
    ];
    let cluster = &run.site.cluster;
    let has_gpus = cluster.devices().next().is_some();
    let mut waits = [const { Vec::new() }; 8];
    for attempt in last_attempts(run) {
        let holdings = run.ledger.holdings_of(attempt);
        let doublings = |count: u32| count.next_power_of_two().ilog2() as usize;
        let first = holdings
            .first()
            .and_then(|held| Some((held.shares, &cluster.nodes[held.node].devices[held.devices.iter().next()?])));
        let class = match first {
            _ if !has_gpus => doublings(holdings.iter().map(|held| held.cpus).sum()).div_ceil(2),
            None => 0,
            Some((1.., _)) => 1,
            Some((_, device)) if cluster.gpu_types[device.gpu_type].is_slice => 2,
            Some(_) => 3 + doublings(holdings.iter().map(|held| held.devices.len()).sum()),
        };
        waits[class.min(7)].push(attempt.wait().0 as f64);
    }
    let classes =
        if has_gpus { BY_GPUS } else { BY_CPUS }.into_iter().zip(waits).filter(|(_, waits)| !waits.is_empty());
    classes.map(|(size, waits)| SizeFigures { size, wait_seconds: Waits::of(waits) }).collect()
}
