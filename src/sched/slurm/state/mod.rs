//! What Slurm keeps of jobs, nodes and timers.

pub mod change;
mod change_log;
pub mod conditions;
mod end_order;
pub mod entry;
pub mod record;
pub mod running;
pub mod shapes;
pub mod timers;

pub use self::change::Change;
pub use self::conditions::Conditions;
pub use self::end_order::{EndKey, RunningId, RunningRef, count_up_to};
pub use self::entry::{Entry, SortKey};
pub use self::record::{EndOfSwitchWait, JobRecord, PartitionOption, PendingId, SchedulingKey, ScopeId};
pub use self::running::{RunningJob, RunningJobs};
pub use self::shapes::{Placed, Shape, ShapeId, Shapes};
pub use self::timers::{Depth, Timers};
