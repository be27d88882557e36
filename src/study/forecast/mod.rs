//! When will the waiting jobs start? One run has every job go to its limit, and many others draw what is not known.

mod backtest;
mod changes;
mod forecaster;
mod futures;
mod obstacles;
mod overdue;

use std::sync::Arc;

pub use self::backtest::{Backtest, backtest};
pub use self::changes::{Change, changes};
pub use self::forecaster::{Basis, Forecaster, Start};
use self::forecaster::{HORIZON, OnLimits, first_starts};
use self::futures::Futures;
pub use self::obstacles::WaitingFor;
use super::runs::first_trace;
use crate::base::{Id, JobId, SimTime};
use crate::engine::{self, Options};
use crate::formats::hostlist::host_names;
use crate::model::{Ledger, Outcome, Reason, Trace, Workload};
use crate::scenario::Input;
use crate::sched::interface::Mode;
use crate::workload::WorkError;
use crate::workload::future::{History, NewJob};

pub struct JobForecast {
    /// In the history. `None` for a job that is not yet submitted.
    pub job: Option<JobId>,
    pub waiting_for: WaitingFor,
    pub start: Start,
    /// Why it never starts, or is refused.
    pub never: Option<Reason>,
    pub is_refused: bool,
}

pub struct Forecast {
    pub jobs: Vec<JobForecast>,
    pub basis: Basis,
}

/// The history of a record that was loaded for a forecast, or else that of a simulation up to `at`, which is the last
/// submission unless it is given.
pub fn history(input: &Input, at: Option<SimTime>) -> Result<History, WorkError> {
    let (site, shares) = (&input.scenario.site, &input.recorded_shares);
    if let Workload::Replay(trace) = &input.scenario.workload
        && let Some(history) = History::recorded(site, trace, shares, host_names)
    {
        return Ok(history);
    }
    let trace: Arc<Trace> = first_trace(&input.scenario)?;
    let at = at.or(trace.jobs.last().map(|last| last.submit)).unwrap_or(trace.clock.start);
    let ledger = engine::simulate(site, &trace, Options { stop_at: Some(at), ..Options::default() });
    Ok(History::simulated(site, &trace, &ledger, at))
}

impl Forecaster<'_> {
    pub fn of_waiting_jobs(&self) -> Forecast {
        self.forecast(None, &JobId::each(&self.present.waiting).collect::<Vec<_>>(), None)
    }

    /// Of one waiting job of the history.
    pub fn of_job(&self, job: JobId) -> Forecast {
        let place = self.present.jobs.iter().position(|&known| known == job).map(JobId::at);
        self.forecast(None, place.as_slice(), None)
    }

    pub fn of_new_job(&self, job: &NewJob) -> Forecast {
        self.forecast(Some(job), &[self.present.waiting.end], None)
    }

    /// `asked` are places in the present's trace, in order. With `futures`, exactly so many are played.
    fn forecast(&self, new_job: Option<&NewJob>, asked: &[JobId], futures: Option<usize>) -> Forecast {
        if asked.is_empty() {
            return Forecast { jobs: Vec::new(), basis: Basis::default() };
        }
        let trace = self.present.trace(&mut OnLimits(self.history), new_job, &[]);
        let options = Options { stop_at: Some(self.history.at + HORIZON), awaited: asked, ..Options::default() };
        let (on_limits, now) =
            rayon::join(|| engine::simulate(&self.site, &trace, options), || self.watch_the_moment(&trace));
        let starts_on_limits = first_starts(&on_limits, asked);
        let futures = Futures::new(self, new_job, asked, &starts_on_limits, &now).play(futures);
        let obstacles = obstacles::Obstacles::new(self, &trace, &now, &on_limits);
        let job_forecast = |((&place, &start_on_limits), start): ((&JobId, &Option<SimTime>), &Start)| {
            let (job, fate) = (self.present.jobs.get(place.index()).copied(), on_limits.jobs[place]);
            let stated = job.and_then(|job| self.history.queue.get(&job)?.obstacle);
            JobForecast {
                job,
                waiting_for: obstacles.of(place),
                start: Start { on_limits: start_on_limits, ..*start },
                never: stated.or(fate.reason).filter(|_| start.p10.or(start_on_limits).is_none()),
                is_refused: fate.outcome == Outcome::Rejected,
            }
        };
        Forecast {
            jobs: asked.iter().zip(&starts_on_limits).zip(&futures.0).map(job_forecast).collect(),
            basis: futures.1,
        }
    }

    /// A run, with the causes of its waits, that ends once both schedulers have seen the present queue.
    fn watch_the_moment(&self, trace: &Trace) -> Ledger {
        let mode = Mode { reasons: true, ..Mode::default() };
        engine::simulate(
            &self.site,
            trace,
            Options { stop_at: Some(self.history.at + self.pass_time()), mode, ..Options::default() },
        )
    }
}
