//! Where jobs come from: a trace replayed in order, or one drawn from groups of users.

mod draws;
mod generate;
mod past;
mod replay;

pub use self::past::past_usage;
pub use generate::{TooManyJobs, generate};
pub use replay::Replay;
