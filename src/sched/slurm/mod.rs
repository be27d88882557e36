//! Slurm's controller: admission, the queue, two schedulers on their own timers, priority, limits and preemption.
//!
//! Each module uses only those before it:
//!
//! - `state` is what Slurm keeps of jobs, nodes and timers.
//! - `rules` is what Slurm does with them. Start with `rules/main_pass.rs` and `rules/backfill.rs`.
//! - `observe` gives each wait its cause, and changes nothing.
//! - `driver` puts the steps of one second in order.
//! - `plain` runs the rules as they are written, for `--reference`.
//! - `fast` gets the same results with shortcuts, which `fast/gates.rs` lists.

pub mod driver;
mod fast;
pub mod observe;
pub mod plain;
pub mod rules;
pub mod state;

use self::driver::Driver;
pub use self::fast::gates::{Shortcut, Shortcuts, shortcuts_off};
use self::fast::scheduler::Fast;
use self::plain::Plain;
pub use self::rules::admit::DryRun;
use super::interface::{Mode, Scheduler};
use crate::base::Clock;
use crate::model::Site;

pub fn scheduler(site: &Site, clock: Clock, mode: Mode) -> Box<dyn Scheduler + '_> {
    if mode.reference {
        Box::new(Driver::new(site, clock, mode, Plain::new(site, clock)))
    } else {
        Box::new(Driver::new(site, clock, mode, Fast::new(site, clock, mode.without)))
    }
}
