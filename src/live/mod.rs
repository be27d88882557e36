//! Real GPUs: what this machine has, a World with a wall clock and child processes, and calibration.
//!
//! Nothing here places a job or ranks one. Nothing here changes a card's settings: NVML is only ever asked.

mod binding;
mod calibrate;
mod differences;
mod energy;
mod launcher;
mod lines;
pub mod load;
mod machine;
mod nvml;
mod play;
mod processes;
mod sampler;
mod signals;
pub mod supervisor;
mod watchdog;
mod world;

pub use self::calibrate::{Subject, calibrate};
pub use self::differences::differences;
pub use self::lines::Lines;
pub use self::machine::Machine;
pub use self::nvml::Gpu;
pub use self::play::{Played, Rehearsal};
use crate::base::{InputError, Origin};

fn machine_problem(cause: impl Into<String>, fix: impl Into<String>) -> InputError {
    Origin::named("this machine").problem(cause, fix)
}
