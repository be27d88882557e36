//! Many runs to one answer. A generated workload is run on several seeds in parallel, so that its figures carry intervals.

pub mod explain;
pub mod validate;

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use crate::analysis::{AccountFigures, Estimate, Figures};
use crate::engine::{self, Options, SimulatedWorld};
use crate::model::{Ledger, Scenario, Seconds, SimTime, Trace, Workload};
use crate::sched::Mode;
use crate::workload::{TooManyJobs, generate};

pub struct Runs {
    /// Of the first run, which is the one kept in full.
    pub trace: Arc<Trace>,
    pub ledger: Ledger,
    /// The period that figures of use cover: after any warm-up, and before the final drain.
    pub window: Range<SimTime>,
    /// One for each seed, the first run's first.
    pub figures: Vec<Figures>,
}

/// The trace of one of a scenario's runs.
pub fn trace_for(scenario: &Scenario, run: u32) -> Result<Arc<Trace>, TooManyJobs> {
    match &scenario.workload {
        Workload::Replay(trace) => Ok(trace.clone()),
        // A large stride keeps the runs of seed 1 apart from those of seed 2.
        Workload::Generate { groups, duration, .. } => generate(
            groups,
            (scenario.period.warmup + *duration).min(Seconds::LONGEST),
            scenario.seed.wrapping_add(u64::from(run) << 40),
        )
        .map(Arc::new),
    }
}

/// `finished` is told of each run as it ends.
pub fn run(scenario: &Scenario, options: Options, finished: &(dyn Fn() + Sync)) -> Result<Runs, TooManyJobs> {
    let (site, in_detail) = (&scenario.site, options.mode.reasons);
    let one = |run: u32, options: Options| {
        let trace = trace_for(scenario, run)?;
        let ledger = engine::run(site, &trace, &mut SimulatedWorld::new(site, &trace), options);
        let window = match scenario.workload {
            Workload::Replay(_) => scenario.period.of_replay(&trace, ledger.span.end),
            Workload::Generate { duration, .. } => {
                let start = SimTime::default() + scenario.period.warmup;
                start..start + duration
            }
        };
        let figures = vec![Figures::of(crate::model::Run { site, trace: &trace, ledger: &ledger }, &window, in_detail)];
        finished();
        Ok(Runs { trace, ledger, window, figures })
    };
    let Workload::Generate { runs: count @ 2.., .. } = scenario.workload else { return one(0, options) };
    let unobserved = Options { mode: Mode { reasons: false, ..options.mode }, ..Options::default() };
    let others =
        || (1..count).into_par_iter().map(|run| Ok(one(run, unobserved)?.figures)).collect::<Result<Vec<_>, _>>();
    let (first, others) = rayon::join(|| one(0, options), others);
    let mut runs = first?;
    runs.figures.extend(others?.into_iter().flatten());
    Ok(runs)
}

impl Runs {
    pub fn first(&self) -> &Figures {
        &self.figures[0]
    }

    pub fn estimate(&self, figure: impl Fn(&Figures) -> Option<f64>) -> Option<Estimate> {
        Estimate::of(self.figures.iter().map(figure))
    }

    pub fn estimate_for(&self, account: &str, figure: impl Fn(&AccountFigures) -> Option<f64>) -> Option<Estimate> {
        self.estimate(|figures| figures.accounts.iter().find(|own| own.account == account).and_then(&figure))
    }
}
