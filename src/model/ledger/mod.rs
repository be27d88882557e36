//! What happened in a run.

pub mod cause;
pub mod live;
pub mod reason;
pub mod rows;
