//! A discrete-event simulator of shared GPU clusters.
//!
//! Most people use gresim through its command line. A program can [load](Scenario::load) a scenario, [`run`] it and
//! read typed jobs and figures, or [`run_with`] a [`Scheduler`] of its own on the same jobs.
//!
//! ```
//! let path = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/cluster.toml");
//! let scenario = gresim::Scenario::load(path, &["duration=1w"])?;
//! let ledger = gresim::run(&scenario, gresim::Options::default())?;
//! assert!(ledger.jobs.iter().any(|job| job.outcome == gresim::Outcome::Completed));
//! # Ok::<(), gresim::Error>(())
//! ```
//!
//! `docs/extending.md` has a whole scheduler, and `docs/architecture.md` describes the private modules.

mod alloc;
mod analysis;
mod base;
mod cli;
mod engine;
mod formats;
mod host;
mod io;
mod library;
mod live;
mod model;
mod report;
mod scenario;
mod sched;
mod settings;
mod store;
mod study;
mod workload;

pub use crate::cli::main;
#[doc(hidden)]
pub use crate::cli::memory::Refusing;
pub use crate::library::{Error, Figures, Job, Ledger, Options, Scenario, run, run_with, simulate};
pub use crate::model::Outcome;
pub use crate::sched::custom::{Cluster, RunningJob, Scheduler, WaitingJob};

/// Runs the program in the manual as a test.
#[cfg(doctest)]
#[doc = include_str!("../docs/extending.md")]
struct Extending;
