//! What the engine needs of the place where jobs run.

use crate::base::{JobId, SimTime};
use crate::model::{Failure, Holding, Outcome};

pub struct End {
    pub job: JobId,
    /// How it exited by itself. `None` if it was killed.
    pub exit: Option<Outcome>,
    pub failure: Option<Failure>,
    /// The mean share of its devices' time that went to its kernels, if that is known.
    pub busy: Option<f32>,
}

/// Holds the work that jobs have left, which no scheduler sees.
pub trait World {
    fn start(&mut self, now: SimTime, job: JobId, holdings: &[Holding], kill_at: SimTime);

    /// Kills the job at `at`, unless it ends before.
    fn stop(&mut self, job: JobId, at: SimTime);

    /// Lets the job's work stand still from `now` until `until`, in place of any earlier such order.
    fn pause(&mut self, now: SimTime, job: JobId, until: SimTime);

    /// Lets time pass until `limit` or the first end of a job, and tells the time. `None` ends the run.
    fn advance(&mut self, limit: SimTime) -> Option<SimTime>;

    /// A job that has ended by `now`. Those of one second come in the order in which they started.
    fn next_end(&mut self, now: SimTime) -> Option<End>;
}
