//! What Slurm keeps of jobs, nodes and timers.

pub mod change;
pub mod change_log;
pub mod conditions;
pub mod entry;
pub mod record;
pub mod running;
pub mod shapes;
pub mod timers;
