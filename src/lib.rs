//! A discrete-event simulator of shared GPU clusters.
//!
//! gresim is used through its command line and the files that it writes, or from a program through [`simulate`]. No more
//! is public, so that the inside stays free to change. `docs/architecture.md` describes the modules, each of which uses only those before it.

mod model;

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

#[doc(hidden)]
pub use cli::Refusing;
pub use cli::main;
pub use embedding::{Error, simulate};
