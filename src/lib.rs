//! A discrete-event simulator of shared GPU clusters.
//!
//! gresim is used through its command line and the files that it writes, or from a program through [`simulate`]. No more
//! is public, so that the inside stays free to change. `docs/architecture.md` describes the modules, each of which uses only those before it.

mod base;
mod io;
mod model;
mod scenario;
mod settings;
mod store;

mod alloc;

mod sched;

mod workload;

mod engine;

mod analysis;

mod formats;

mod host;

mod study;

mod live;

mod report;

mod cli;

mod embedding;

pub use crate::cli::main;
#[doc(hidden)]
pub use crate::cli::memory::Refusing;
pub use crate::embedding::{Error, simulate};
