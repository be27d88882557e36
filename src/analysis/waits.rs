//! How long jobs waited, from eligible to start.

use std::ops::Range;

use polars::prelude::{ChunkQuantile, Int64Chunked, QuantileMethod};
use serde::Serialize;

use crate::base::{Id, JobId, Seconds, SimTime};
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
    pub fn total(&self) -> f64 {
        self.mean.unwrap_or(0.0) * self.jobs as f64
    }

    pub fn of(waits: impl IntoIterator<Item = Seconds>) -> Self {
        let seconds: Vec<i64> = waits.into_iter().map(|wait| wait.0).collect();
        let (jobs, total) = (seconds.len(), seconds.iter().map(|&wait| wait as f64).sum::<f64>());
        let max = seconds.iter().max().map(|&wait| wait as f64);
        let seconds = Int64Chunked::from_vec("wait".into(), seconds);
        let quantile = |share| seconds.quantile(share, QuantileMethod::Linear).ok().flatten();
        Self { jobs, mean: (jobs > 0).then(|| total / jobs as f64), p50: quantile(0.5), p95: quantile(0.95), max }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct SizeFigures {
    pub size: &'static str,
    pub wait_seconds: Waits,
}

/// Of the jobs submitted within `window`.
pub(super) fn last_attempts<'a>(run: Run<'a>, window: &Range<SimTime>) -> impl Iterator<Item = &'a Attempt> + use<'a> {
    JobId::each(&run.trace.submitted_within(window)).filter_map(move |job| run.ledger.last_attempt(job))
}

/// Of the jobs submitted within the window.
pub(super) struct WaitFigures {
    pub all: Waits,
    pub sizes: Vec<SizeFigures>,
    /// With the waits of attempts that were cut short.
    pub mean_over_all_attempts: Option<f64>,
    /// Feitelson's measure, in which a job counts as running for at least 10 seconds.
    pub mean_bounded_slowdown: Option<f64>,
}

impl WaitFigures {
    pub fn of(run: Run, window: &Range<SimTime>) -> Self {
        let (counted, sizes, mut of_size) =
            (run.trace.submitted_within(window), Sizes::new(run), [const { Vec::new() }; 8]);
        let (mut waits, mut total_slowdown) = (Vec::with_capacity(run.ledger.jobs.len()), 0.0);
        let mut has_repeats = false;
        for (job, fate) in JobId::each(&counted).map_while(|job| Some((job, run.ledger.jobs.get(job.index())?))) {
            run.ledger.prefetch_after(job);
            let Some(attempt) = fate.attempt.map(|id| &run.ledger.attempts[id]) else { continue };
            has_repeats |= fate.attempts > 1;
            let (wait, elapsed) = (attempt.wait(), attempt.elapsed().0 as f64);
            waits.push(wait);
            of_size[sizes.class_of(attempt)].push(wait);
            total_slowdown += ((wait.0 as f64 + elapsed) / elapsed.max(10.0)).max(1.0);
        }
        let is_counted =
            |attempt: &&Attempt| counted.contains(&attempt.job) && run.ledger.jobs[attempt.job].attempt.is_some();
        let total: f64 = match has_repeats {
            true => run.ledger.attempts.iter().filter(is_counted).map(|attempt| attempt.wait().0).sum::<i64>() as f64,
            false => waits.iter().map(|wait| wait.0 as f64).sum(),
        };
        let classes = sizes.names().into_iter().zip(of_size).filter(|(_, waits)| !waits.is_empty());
        Self {
            mean_over_all_attempts: (!waits.is_empty()).then(|| total / waits.len() as f64),
            mean_bounded_slowdown: (!waits.is_empty()).then(|| total_slowdown / waits.len() as f64),
            all: Waits::of(waits),
            sizes: classes.map(|(size, waits)| SizeFigures { size, wait_seconds: Waits::of(waits) }).collect(),
        }
    }
}

/// By GPUs, or by CPUs on a cluster that has none.
pub(super) struct Sizes<'a> {
    run: Run<'a>,
    has_gpus: bool,
}

impl<'a> Sizes<'a> {
    pub fn new(run: Run<'a>) -> Self {
        Self { run, has_gpus: run.site.cluster.devices().next().is_some() }
    }

    pub fn names(&self) -> [&'static str; 8] {
        match self.has_gpus {
            true => ["no GPU", "shards or MPS", "MIG slices", "1 GPU", "2 GPUs", "3-4 GPUs", "5-8 GPUs", "over 8 GPUs"],
            false => [
                "1 CPU",
                "2-4 CPUs",
                "5-16 CPUs",
                "17-64 CPUs",
                "65-256 CPUs",
                "257-1024 CPUs",
                "1025-4096 CPUs",
                "over 4096 CPUs",
            ],
        }
    }

    /// A place in [`Self::names`].
    #[inline(always)]
    pub fn class_of(&self, attempt: &Attempt) -> usize {
        let (cluster, holdings) = (&self.run.site.cluster, self.run.ledger.holdings_of(attempt));
        let doublings = |count: u32| count.next_power_of_two().ilog2() as usize;
        if !self.has_gpus {
            return doublings(holdings.iter().map(|held| held.cpus).sum()).div_ceil(2).min(7);
        }
        let first = holdings
            .first()
            .and_then(|held| Some((held.shares, &cluster.nodes[held.node].devices[held.devices.iter().next()?])));
        let class = match first {
            None => 0,
            Some((1.., _)) => 1,
            Some((_, device)) if cluster.gpu_types[device.gpu_type].is_slice => 2,
            Some(_) => 3 + doublings(holdings.iter().map(|held| held.devices.len()).sum()),
        };
        class.min(7)
    }
}
