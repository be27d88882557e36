//! Runs a scenario on each of its seeds.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;

use super::rules;
use crate::analysis::{AccountFigures, Estimate, Figures, GroupFigures, Promised, leave_for_the_cloud};
use crate::base::{Seconds, SimTime};
use crate::engine::{self, Options, SimulatedWorld};
use crate::formats::job_submit;
use crate::model::{Ledger, Population, Run, Scenario, Site, Trace, Workload};
use crate::sched::custom;
use crate::sched::interface::Mode;
use crate::workload::{Plan, WorkError, generate, resample};

/// The period that a study's figures cover.
pub fn counted(scenario: &Scenario) -> Range<SimTime> {
    match &scenario.workload {
        Workload::Generate { source, duration, .. } => {
            let start = source.origin() + scenario.period.warmup;
            start..start + *duration
        }
        Workload::Replay(trace) => scenario.period.of_replay(trace, SimTime::NEVER),
    }
}

pub struct Runs {
    /// Of the first run, which is the one kept in full.
    pub trace: Arc<Trace>,
    pub ledger: Ledger,
    /// The period that figures of use cover: after any warm-up, and before the final drain.
    pub window: Range<SimTime>,
    /// One for each seed, the first run's first.
    pub figures: Vec<Figures>,
}

/// The jobs of one of a scenario's runs.
pub fn plan_for(scenario: &Scenario, run: u32) -> Result<Plan, WorkError> {
    // A large stride keeps the runs of seed 1 apart from those of seed 2.
    let seed = scenario.seed.wrapping_add(u64::from(run) << 40);
    let length = |duration| (scenario.period.warmup + duration).min(Seconds::LONGEST);
    let mut plan = match &scenario.workload {
        Workload::Replay(trace) => Plan { trace: trace.clone(), follow_ups: Vec::new() },
        Workload::Generate { source: Population::Groups(groups), duration, .. } => {
            generate(groups, length(*duration), seed)?
        }
        Workload::Generate { source: Population::Recorded(trace, how), duration, .. } => {
            Plan { trace: Arc::new(resample(trace, how, length(*duration), seed)?), follow_ups: Vec::new() }
        }
    };
    if let Some(script) = &scenario.site.submit_script {
        job_submit::apply(script, None, &scenario.site, Arc::make_mut(&mut plan.trace)).map_err(WorkError::Script)?;
    }
    if scenario.rents_peaks {
        leave_for_the_cloud(scenario, Arc::make_mut(&mut plan.trace));
    }
    Ok(plan)
}

/// With the jobs as they came, which on this site gives the same Ledger again with nobody waiting for results.
fn play(
    site: &Site,
    Plan { trace, follow_ups }: Plan,
    options: Options,
    custom: Option<&mut dyn custom::Scheduler>,
) -> (Arc<Trace>, Ledger) {
    let options = Options { follow_ups: &follow_ups, ..options };
    let mut ledger = match custom {
        Some(scheduler) => {
            let scheduler = custom::with_slurms_rules(site, trace.clock, scheduler);
            engine::run_with(site, &trace, &mut SimulatedWorld::new(site, &trace), scheduler, options)
        }
        None => engine::simulate(site, &trace, options),
    };
    let as_they_came = std::mem::take(&mut ledger.submissions).into_iter();
    (if follow_ups.is_empty() { trace } else { Arc::new(trace.rearranged(as_they_came)) }, ledger)
}

/// The jobs of the first run, as they came.
pub fn first_trace(scenario: &Scenario) -> Result<Arc<Trace>, WorkError> {
    let plan = plan_for(scenario, 0)?;
    Ok(if plan.follow_ups.is_empty() { plan.trace } else { play(&scenario.site, plan, Options::default(), None).0 })
}

/// One run, with the period that its figures cover.
pub fn simulate(scenario: &Scenario, options: Options) -> Result<(Arc<Trace>, Ledger, Range<SimTime>), WorkError> {
    simulate_with(scenario, options, None)
}

/// As [`simulate`], perhaps with a scheduler of the user's own.
pub fn simulate_with(
    scenario: &Scenario,
    options: Options,
    custom: Option<&mut dyn custom::Scheduler>,
) -> Result<(Arc<Trace>, Ledger, Range<SimTime>), WorkError> {
    let (trace, ledger) = play(&scenario.site, plan_for(scenario, options.run)?, options, custom);
    let window = match &scenario.workload {
        Workload::Replay(_) => scenario.period.of_replay(&trace, ledger.span.end),
        // As for its replay, a short trace is mostly drain.
        Workload::Generate { source: Population::Recorded(..), duration, .. } if *duration < Seconds::DAY => {
            let period = counted(scenario);
            period.start..period.end.max(ledger.span.end)
        }
        Workload::Generate { .. } => counted(scenario),
    };
    Ok((trace, ledger, window))
}

/// `finished` is told of each run as it ends.
pub fn run(scenario: &Scenario, options: Options, finished: &(dyn Fn() + Sync)) -> Result<Runs, WorkError> {
    let (site, in_detail) = (&scenario.site, options.mode.reasons);
    let one = |run: u32, options: Options| {
        let (trace, ledger, window) = simulate(scenario, Options { run, ..options })?;
        let run = Run { site, trace: &trace, ledger: &ledger };
        let groups = GroupFigures::all(scenario.groups(), run, &window);
        let promised = Promised::of(scenario, run, &window);
        let mut figures = Figures { groups, promised, ..Figures::of(run, &window, in_detail) };
        figures.wait_causes.iter_mut().for_each(|causes| rules::settle(causes, run, &window, options.mode));
        finished();
        Ok(Runs { trace, ledger, window, figures: vec![figures] })
    };
    let count @ 2.. = scenario.runs() else { return one(0, options) };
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
        self.estimate(|figures| {
            figures.accounts.iter().find(|of_account| of_account.account == account).and_then(&figure)
        })
    }
}
