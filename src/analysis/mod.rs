//! From a Ledger to figures: waits, use of the hardware, and shares.

mod agreement;
mod causes;
mod cloud;
mod costs;
mod energy;
mod estimate;
mod evidence;
mod fairness;
mod gpu_hours;
mod groups;
mod hardware;
pub mod lints;
mod live;
mod maintenance;
mod promises;
mod quotas;
mod recorded;
mod recorded_jobs;
mod score;
mod shares;
mod speeds;
mod timeline;
mod usage;
mod waits;
mod weights;

use std::collections::BTreeMap;
use std::ops::Range;

use serde::Serialize;

pub use self::agreement::{Agreement, WaitPair};
pub use self::causes::{CauseFigures, WaitCauses, WithoutRules};
pub use self::costs::{Cost, Power};
pub use self::energy::Energy;
pub use self::estimate::Estimate;
pub use self::evidence::{Absence, Cap, Evidence, Measure};
pub use self::gpu_hours::GpuHours;
pub use self::groups::GroupFigures;
pub use self::hardware::HardwareUse;
pub use self::live::LiveFigures;
pub use self::maintenance::time_to_recover;
pub use self::promises::{Kept, Promised, leave_for_the_cloud};
pub use self::quotas::{KueueFigures, QueueFigures, QuotaUse};
pub use self::recorded::RecordedFigures;
pub use self::recorded_jobs::record_of;
pub use self::score::{Score, SizeScore};
pub use self::shares::AccountFigures;
pub use self::speeds::SpeedRow;
pub use self::timeline::{DeviceTimeline, Timeline};
pub use self::usage::{Hours, Usage};
pub use self::waits::{SizeFigures, Waits};
pub use self::weights::CostWeights;
use crate::base::SimTime;
use crate::model::{Attempt, Failure, Outcome, Reason, Run};

/// The figures of one run, as `summary.json` holds them.
#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    /// `total`, and a count for each outcome.
    pub jobs: BTreeMap<&'static str, u64>,
    /// What the figures below cover, on the trace's clock.
    pub period: CountedPeriod,
    pub wait_seconds: Waits,
    pub mean_wait_over_all_attempts: Option<f64>,
    /// This and `gpu_hours` are worked out only for a report.
    pub wait_causes: Option<WaitCauses>,
    pub gpu_hours: Option<GpuHours>,
    pub mean_bounded_slowdown: Option<f64>,
    pub hardware: HardwareUse,
    pub card_energy: Option<Energy>,
    /// These two are worked out for a report, and for a scenario that states its costs.
    pub power: Option<Power>,
    pub cost: Option<Cost>,
    /// Those that need more time than any limit allows.
    pub jobs_too_long: u64,
    pub jobs_ended_idle: u64,
    pub groups: Vec<GroupFigures>,
    /// `summary.json` has these over all runs.
    #[serde(skip)]
    pub promised: Promised,
    /// Jobs that failed for the devices that they were given, by cause.
    pub device_failures: BTreeMap<&'static str, u64>,
    /// Those with most billing first.
    pub accounts: Vec<AccountFigures>,
    pub sizes: Vec<SizeFigures>,
    /// Jobs that were rejected, left pending or given up, by reason.
    pub never_ran: BTreeMap<String, u64>,
    /// Steps that were refused, or that their job did not outlive.
    pub steps_not_started: usize,
    pub quirks: BTreeMap<&'static str, u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kueue: Option<KueueFigures>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct CountedPeriod {
    pub from: i64,
    pub until: i64,
}

impl Figures {
    /// Use of the hardware is measured within `window`. Waits are those of the jobs submitted within it.
    pub fn of(run: Run, window: &Range<SimTime>, in_detail: bool) -> Self {
        let mut counts = Outcome::NAMED.map(|(name, _)| (name, 0));
        let mut never_ran = rustc_hash::FxHashMap::<Reason, u64>::default();
        for fate in run.ledger.jobs.iter() {
            counts[fate.outcome as usize].1 += 1;
            if let Some(reason) = fate.reason.filter(|_| fate.never_ran()) {
                *never_ran.entry(reason).or_default() += 1;
            }
        }
        let jobs_too_long = never_ran.iter().filter(|(reason, _)| reason.is_time_limit()).map(|(_, jobs)| jobs).sum();
        let power = (in_detail || run.site.costs.are_stated).then(|| Power::of(run, window)).flatten();
        let was_idle = |attempt: &Attempt| {
            attempt.outcome == Outcome::Cancelled && run.trace.jobs[attempt.job].work.idle_from.is_some()
        };
        let mut by_name = BTreeMap::new();
        never_ran.into_iter().for_each(|(reason, jobs)| *by_name.entry(reason.to_string()).or_default() += jobs);
        let (mut failures, mut jobs_ended_idle) = (Vec::new(), 0);
        for (id, attempt) in run.ledger.attempts.entries() {
            failures.extend(attempt.failure.filter(|_| run.ledger.jobs[attempt.job].attempt == Some(id)));
            jobs_ended_idle += u64::from(was_idle(attempt));
        }
        let waits = waits::WaitFigures::of(run, window);
        let failed_by = |failure| failures.iter().filter(|&&other| other == failure).count() as u64;
        Self {
            jobs: counts.into_iter().chain([("total", run.ledger.jobs.len() as u64)]).collect(),
            period: CountedPeriod { from: window.start.0, until: window.end.0 },
            wait_causes: WaitCauses::of(run, window),
            gpu_hours: in_detail.then(|| GpuHours::of(run, window)).flatten(),
            wait_seconds: waits.all,
            mean_wait_over_all_attempts: waits.mean_over_all_attempts,
            mean_bounded_slowdown: waits.mean_bounded_slowdown,
            hardware: HardwareUse::of(run, window),
            card_energy: Energy::of(run, window),
            cost: power.as_ref().and_then(|power| Cost::of(run, window, power)),
            power,
            jobs_too_long,
            jobs_ended_idle,
            groups: Vec::new(),
            promised: Promised::default(),
            device_failures: Failure::ALL.map(|failure| (failure.name(), failed_by(failure))).into(),
            accounts: shares::by_account(run, window, waits.all),
            sizes: waits.sizes,
            never_ran: by_name,
            kueue: KueueFigures::of(run, window, in_detail),
            steps_not_started: run.ledger.steps.iter().filter(|step| step.tasks.is_empty()).count(),
            quirks: run.ledger.quirks.iter().map(|(quirk, &jobs)| (quirk.name(), jobs)).collect(),
        }
    }

    pub fn count(&self, outcome: Outcome) -> u64 {
        self.jobs[outcome.name()]
    }
}
