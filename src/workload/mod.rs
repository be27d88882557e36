//! Where jobs come from: a trace replayed in order, or one drawn from groups of users.

mod draws;
mod generate;
mod replay;

pub use generate::{TooManyJobs, generate};
pub use replay::Replay;
