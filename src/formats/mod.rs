//! Files to model and back: scenario TOML, Slurm folders, traces and run folders.

mod calibration;
mod classes;
mod group_requests;
mod hostlist;
pub mod live_results;
mod output;
mod parquet;
mod people;
mod problem;
pub mod results;
mod sbatch;
mod scenario;
mod settings;
mod sheet;
mod site;
mod slurm;
mod table;
mod text;
mod toml_settings;
mod traces;
mod values;

use std::path::{Path, PathBuf};

pub use self::calibration::CalibrationFile;
pub use self::output::{Manifest, RunFolder, write_trace};
pub use self::problem::{Fault, Loaded, Origin, Parsed, Problem, printable, quoted};
pub use self::scenario::{Input, Sources, load, load_site};
pub use self::site::{built_in_cards, slurm_version};
pub use self::traces::RowCounts;

/// What reading leaves behind besides the model.
#[derive(Debug, Default)]
pub struct Notes {
    pub warnings: Vec<Problem>,
    pub files: Vec<PathBuf>,
}

impl Notes {
    /// A setting that many nodes or partitions repeat is warned of once.
    fn warn(&mut self, warning: Problem) {
        if self.warnings.iter().all(|earlier| earlier.fault != warning.fault) {
            self.warnings.push(warning);
        }
    }

    fn used(&mut self, path: &Path) {
        if !self.files.iter().any(|known| known == path) {
            self.files.push(path.into());
        }
    }
}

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
