//! The work of a forecast: the jobs that are there at one moment, how long they may take, and what may come after.

mod arrivals;
mod history;
mod present;
mod run_times;

pub use self::arrivals::Arrivals;
pub use self::history::History;
pub use self::present::{Chances, NewJob, Present};
pub use self::run_times::RunTimes;
