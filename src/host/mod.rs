//! Runs the site's own Slurm commands. All of them only read, and any user may run them.

mod array;
mod commands;
mod private_data;
mod snapshot;

pub use self::array::run_array;
pub use self::commands::Export;
pub use self::snapshot::{FILES, Snapshot, refresh_queue, take};
