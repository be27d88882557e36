//! The syntax of other programs' files: Slurm's, sbatch's options, Kueue's manifests, and traces.

pub mod cards;
pub mod hostlist;
pub mod job_submit;
pub mod kueue;
pub mod mig_parted;
pub mod sbatch;
pub mod slurm;
pub mod snapshot;
pub mod timetable;
pub mod traces;

pub use self::cards::catalogue::built_in_cards;
pub use self::sbatch::write_all_options;
pub use self::slurm::history::recorded_nodes;
pub use self::slurm::history_in;
pub use self::traces::EXPORT;
pub use self::traces::file::RowCounts;
