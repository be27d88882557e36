//! `gresim check`.

use super::inputs::Work;
use super::output::print;
use crate::analysis::lints::Load;
use crate::base::{Origin, Result};
use crate::engine::{self, Options, SimulatedWorld};
use crate::model::{Run, Workload};
use crate::report::check::Check;
use crate::report::counted;
use crate::scenario::Sources;

pub const EXAMPLES: &str = "Examples:
  gresim check scenarios/lab.toml
  gresim check --slurm traces/site --trace traces/site/sacct.txt
  gresim check --kueue traces/kueue";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: Work,
    /// Exit with 1 if there is any finding
    #[arg(long)]
    strict: bool,
}

pub fn check(args: &Args) -> Result<String> {
    let input = args.work.load_over(Sources { is_lenient: true, ..Sources::default() })?;
    let site = &input.scenario.site;
    let load = match &input.scenario.workload {
        Workload::Replay(trace) if !site.cluster.nodes.is_empty() && site.kueue.is_none() => {
            let ledger = engine::run(site, trace, &mut SimulatedWorld::new(site, trace), Options::default());
            Some(Load::of(Run { site, trace, ledger: &ledger }))
        }
        _ => None,
    };
    let check = Check::of(&input, load.as_ref());
    let text = if args.work.common.json { check.json() } else { check.text() };
    if args.strict && !check.findings.is_empty() {
        let cause = format!("the check has {}", counted(check.findings.len() as u64, "finding"));
        return print(&text)
            .and(Err(Origin::named("--strict").problem(cause, "apply the fix that each finding gives")));
    }
    Ok(text)
}
