//! Files to model and back: scenario TOML, Slurm folders, Kueue manifests, traces and run folders.

mod base;
mod calibration;
mod card_layouts;
mod classes;
mod dates;
mod dividing;
mod earlier_run;
pub mod examples;
mod files;
pub mod fitted;
mod gpu_targets;
mod group_requests;
mod hostlist;
mod implied;
mod input;
pub mod kueue;
pub mod live_results;
pub mod mig_parted;
mod moving;
mod needs;
mod notes;
mod parquet;
mod people;
mod problem;
mod published;
mod purchase;
mod questions;
mod replay;
mod resolve;
pub mod results;
mod rhythm;
mod sbatch;
mod scenario;
pub mod schema;
mod settings;
mod sheet;
mod site;
mod slurm;
pub mod snapshot;
mod spellings;
mod table;
mod text;
mod timetable;
mod toml_settings;
mod traces;
mod twin;
mod unstated;
mod validation;
mod values;
mod yaml;

pub use self::base::Base;
pub use self::calibration::CalibrationFile;
pub use self::dates::Dates;
pub use self::earlier_run::{EarlierRun, StoredDelay, StoredJob};
pub use self::files::{
    InputFile, Journal, OutputFolder, fingerprint, is_same_file, last_opened, write_starting_files, write_text,
    write_texts, write_trace,
};
pub use self::input::Input;
pub use self::notes::{Notes, Standing};
pub use self::problem::{Fault, Loaded, Origin, Parsed, Problem, printable, quoted};
pub use self::sbatch::write_all_options;
pub use self::scenario::{Sources, load, load_site, load_trace};
pub use self::sheet::{Cell, Sheet};
pub use self::site::{built_in_cards, slurm_version};
pub use self::slurm::{history_in, patch, write as slurm_folder};
pub use self::text::decode;
pub use self::traces::{EXPORT, RowCounts};
pub use self::validation::{Additions, comparison, recorded_nodes};

/// For a flag's value.
pub fn number(text: &str, range: std::ops::RangeInclusive<f64>) -> Result<f64, String> {
    values::real(text, range).map_err(|fault| fault.fix)
}

fn check_format(text: &str, newest: i64) -> Parsed<()> {
    match values::whole(text, 1..=9999)? {
        version if version > newest => Err(Fault::new(
            format!("format {version} is from a newer gresim; this one reads up to {newest}"),
            "upgrade gresim",
        )),
        _ => Ok(()),
    }
}

/// The names in one of Slurm's host lists. Empty if it is none.
pub fn host_names(list: &str) -> Vec<String> {
    hostlist::expand(list).unwrap_or_default()
}
