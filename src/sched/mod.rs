//! What to admit, place, evict or reject now.
//!
//! A scheduler is a state machine without a clock: it is told the time and what happened, answers with decisions,
//! and says when it next wants waking. It sees what a job asks for, never how long the job will run.

mod classic;
pub mod custom;
mod dependencies;
pub mod interface;
mod kueue;
mod quote;
mod resolve;
pub mod slurm;
pub mod usage;

use self::interface::{Mode, Scheduler};
pub use self::kueue::{Prospect, potentials, prospect};
pub use self::quote::{Quote, Quoter};
pub use self::slurm::{DryRun, Shortcut};
pub use self::usage::{count_recorded, total_tres};
use crate::base::Clock;
use crate::model::{SchedulerKind, Site};

pub fn for_site(site: &Site, clock: Clock, mode: Mode) -> Box<dyn Scheduler + '_> {
    match (&site.kueue, site.policy.scheduler) {
        (Some(objects), _) => Box::new(kueue::Controller::new(site, objects, mode)),
        (_, SchedulerKind::Slurm) => slurm::scheduler(site, clock, mode),
        _ if site.is_processor_pool && !mode.reference => Box::new(classic::on_pool(site, mode)),
        _ => Box::new(classic::on_nodes(site, mode)),
    }
}
