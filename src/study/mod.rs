//! Many runs to one answer. A generated workload is run on several seeds in parallel, so that its figures carry intervals.

pub mod bench;
pub mod compare;
pub mod explain;
mod fingerprints;
pub mod fit;
pub mod forecast;
mod judge;
pub mod layouts;
mod rules;
pub mod runs;
mod seats;
pub mod shares;
pub mod size;
pub mod sweep;
pub mod tune;
mod tune_levers;
pub mod validate;
pub mod variant;
