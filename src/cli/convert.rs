//! `gresim convert`.

use std::path::PathBuf;

use super::inputs::{Common, LoneTrace, OneFile, Reading, folder_for, has_ending, trace_file};
use super::output::complain;
use crate::base::{JobId, Origin, Result, SimTime};
use crate::formats::mig_parted;
use crate::report::{self, counted};
use crate::scenario::Sources;
use crate::store::{slurm_folder, write_text, write_trace};

pub const EXAMPLES: &str = "Examples:
  gresim convert traces/site/sacct.txt --out results/site.csv
  gresim convert traces/pods.csv --map submit=created --map run_time=seconds --map gpus=cards --shards 4
  gresim convert scenarios/lab.toml --out results/mig-parted.yaml
  gresim convert scenarios/lab.toml --out results/gres.conf

Fields: id, name, user, account, partition, qos, submit, start, end, run_time, time_limit, gpus, gpu_fraction, gpu_type,
nodes, cpus, memory and outcome.";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: OneFile,
    /// A .csv, .csv.gz or .parquet file, or a folder for trace.csv. For a scenario, a .yaml or .conf file [default: results/NAME]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Requests for part of a GPU become shards, of this many to a GPU [default: 8]
    #[arg(long, value_name = "N")]
    shards: Option<String>,
    /// Requests for part of a GPU become the smallest MIG slice of this GPU model that covers them
    #[arg(long, value_name = "CARD", conflicts_with = "shards")]
    slices: Option<String>,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    common: Common,
}

pub fn convert(args: &Args) -> Result<String> {
    let file = args.input.path();
    let out = args.out.clone().unwrap_or_else(|| folder_for(&file, ""));
    if has_ending(&out, &["yaml", "yml"]) {
        let input = args.common.load(Sources { scenario: Some(&file), ..Sources::default() }, &[])?;
        let no_groups =
            || Origin::file(&file).problem("it has no GPUs to lay out", "add a [nodes.NAME] table with `cards`");
        let yaml = mig_parted::text_of(&input.scenario.site.cluster).ok_or_else(no_groups)?;
        write_text(&out, &yaml, &input.notes.files)?;
        return Ok(match args.common.json {
            true => serde_json::json!({ "format": 1, "mig_parted": out.display().to_string() }).to_string(),
            false => format!("Wrote {}. Apply it at every boot, before slurmd.", out.display()),
        });
    }
    if has_ending(&out, &["conf"]) {
        let input = args.common.load(Sources { scenario: Some(&file), ..Sources::default() }, &[])?;
        let (gres_conf, nodes) = slurm_folder::gres_conf(&input.scenario.site);
        write_text(&out, &gres_conf, &input.notes.files)?;
        return Ok(match args.common.json {
            true => serde_json::json!({ "format": 1, "gres_conf": out.display().to_string(), "slurm_conf": nodes })
                .to_string(),
            false => format!("Wrote {}. Its lines for slurm.conf are:\n{}", out.display(), nodes.trim_end()),
        });
    }
    let parts = [("fractions_as_shards", args.shards.clone()), ("fractions_as_slices_of", args.slices.clone())];
    let LoneTrace { mut trace, rows, period, files } =
        args.common.load_trace(&file, &[&parts[..], &args.reading.flags()].concat())?;
    if !trace.commands.is_empty() || trace.jobs.iter().any(|job| job.ask.component().is_some()) {
        complain(
            "warning: gresim's own table has no scontrol commands, and each component of a heterogeneous job becomes \
             a job of its own",
        );
    }
    if !trace.steps.is_empty() {
        complain("warning: gresim's own table has no steps, so they are left out");
    }
    if period.from.or(period.until).is_some() {
        let kept =
            trace.submitted_within(&(period.from.unwrap_or(SimTime::LONG_AGO)..period.until.unwrap_or(SimTime::NEVER)));
        trace = trace.rearranged(JobId::each(&kept).map(|job| (job, trace.jobs[job].submit)));
    }
    let path = trace_file(out);
    write_trace(&path, &trace, &files)?;
    let (jobs, path) = (trace.jobs.len() as u64, path.display().to_string());
    Ok(match args.common.json {
        true => serde_json::json!({ "format": 1, "trace": path, "jobs": jobs, "trace_rows": rows }).to_string(),
        false => format!(
            "{}Wrote {} to {path}",
            report::rows_used(&rows).map(|text| text + "\n").unwrap_or_default(),
            counted(jobs, "job")
        ),
    })
}
