//! Where jobs come from: a trace, groups of users, a model fitted to a trace, or a trace's users drawn again.

mod cycle;
mod draws;
mod feed;
mod fit;
mod fitted;
pub mod future;
mod generate;
mod outbox;
mod past;
mod resample;
mod shape;
mod weekly_hours;

pub use self::draws::{Draws, Purpose};
pub use self::feed::Feed;
pub use self::fit::{Fit, busy_period};
pub use self::generate::{expected_jobs, generate};
pub use self::outbox::{Plan, WorkError};
pub use self::past::past_usage;
pub use self::resample::resample;
pub use self::shape::Shape;
pub use self::weekly_hours::gpu_hours_per_week;
