//! `gresim generate`.

use std::path::PathBuf;

use super::inputs::{Common, default_folder, trace_file, work_error};
use crate::base::{Origin, Result};
use crate::model::Workload;
use crate::report::{counted, duration};
use crate::scenario::Sources;
use crate::store::write_trace;
use crate::study::runs;
use crate::workload::Plan;

pub const EXAMPLES: &str = "Example:\n  gresim generate scenarios/lab.toml --seed 7 --out results/lab-trace.csv";

#[derive(clap::Args)]
pub struct Args {
    /// A scenario file with a [users] table, or with a trace and [resample]
    scenario: PathBuf,
    /// A .csv, .csv.gz or .parquet file, or a folder for trace.csv [default: results/NAME]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

pub fn generate(args: &Args) -> Result<String> {
    let mut input = args.common.load(Sources { scenario: Some(&args.scenario), ..Sources::default() }, &[])?;
    // A trace holds jobs as their users submit them.
    input.scenario.site.submit_script = None;
    let Workload::Generate { duration: period, .. } = input.scenario.workload else {
        return Err(Origin::file(&args.scenario)
            .problem("this scenario replays a trace", "add [resample], or remove `trace` and add a [users] table"));
    };
    let Plan { trace, follow_ups } = runs::plan_for(&input.scenario, 0).map_err(|error| work_error(&input, &error))?;
    let path = trace_file(args.out.clone().unwrap_or_else(|| default_folder(&input, "")));
    write_trace(&path, &trace, &input.notes.files)?;
    let (jobs, users, path) = (trace.jobs.len() as u64, trace.users.len() as u64, path.display().to_string());
    Ok(if args.common.json {
        serde_json::json!({ "format": 1, "trace": path, "jobs": jobs, "users": users, "seed": input.scenario.seed })
            .to_string()
    } else {
        format!(
            "Wrote {} of {} over {} to {path}{}",
            counted(jobs, "job"),
            counted(users, "user"),
            duration(period.0 as f64),
            if follow_ups.is_empty() {
                ""
            } else {
                "\nUsers who wait for their results submit in this trace as if no job ever had to queue."
            }
        )
    })
}
