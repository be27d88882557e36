//! `gresim fit`.

use std::path::PathBuf;

use super::inputs::{Common, LoneTrace, OneFile, Reading, folder_for, has_ending};
use crate::base::{Origin, Result};
use crate::report::fit::FitReport;
use crate::store::write_text;
use crate::study::fit::Fitting;

pub const EXAMPLES: &str = "Example:
  gresim generate scenarios/lab.toml --out results/history.csv
  gresim fit results/history.csv --out results/model.toml
  gresim run results/model.toml --set demand=1.2 --set runs=2";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: OneFile,
    /// A .toml file, or a folder for model.toml [default: results/NAME-fit]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    common: Common,
}

pub fn fit(args: &Args) -> Result<String> {
    let file = args.input.path();
    let LoneTrace { trace, rows, period, files } = args.common.load_trace(&file, &args.reading.flags())?;
    let fitting = Fitting::of(&trace, period, args.common.seed.unwrap_or(1), &Origin::file(&file))?;
    let out = args.out.clone().unwrap_or_else(|| folder_for(&file, "-fit"));
    let path = if has_ending(&out, &["toml"]) { out } else { out.join("model.toml") };
    write_text(&path, &fitting.scenario, &files)?;
    let report = FitReport { fitting: &fitting, trace: &trace, rows: &rows, path: &path };
    Ok(if args.common.json { report.json() } else { report.text() })
}
