//! All that gresim writes: run folders, their tables, and files for Slurm and Kueue.
//!
//! Every output goes through an [`OutputFolder`], which replaces only what gresim wrote itself, and never an input.

mod calibration_file;
mod earlier_run;
pub mod examples;
mod journal;
pub mod kueue_patches;
pub mod live_results;
mod manifest;
mod output_folder;
pub mod patch;
pub mod results;
mod single_files;
pub mod slurm_folder;
mod validation;

pub use self::calibration_file::CalibrationFile;
pub use self::earlier_run::{EarlierRun, StoredDelay, StoredJob};
pub use self::journal::{Journal, fingerprint};
pub use self::output_folder::OutputFolder;
pub use self::single_files::{write_starting_files, write_text, write_texts, write_trace};
pub use self::validation::comparison;
