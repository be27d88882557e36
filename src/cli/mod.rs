//! The command line: load, run, write, and an exit code.

mod check;
mod convert;
mod explain;
mod fit;
mod forecast;
mod generate;
mod init;
mod inputs;
mod live;
mod manuals;
pub mod memory;
mod output;
mod results;
mod run;
mod snapshot;
mod studies;
mod validate;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

pub use self::inputs::work_error;
use self::output::{complain, finish};
use crate::scenario::schema;

const SCHEMA_EXAMPLES: &str = "Example:
  gresim schema

Save that as gresim.schema.json, and begin a scenario with the line: #:schema ./gresim.schema.json";

/// Simulates shared GPU clusters: Slurm and Kueue, fair-share, MIG and shards
#[derive(Parser)]
#[command(
    name = "gresim",
    version,
    after_help = "Where to start:
  What should we buy?              gresim init purchase, then gresim size purchase.toml
  What should our Slurm site set?  gresim snapshot --out my-site, then gresim tune --slurm my-site
  No cluster at hand?              gresim init twin writes a made-up one to practise on

`gresim COMMAND --help` has examples. Their files are in gresim's repository."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Write an example scenario for you to edit
    #[command(after_help = init::EXAMPLES)]
    Init(init::Args),
    /// Simulate a cluster: does it cope, and if not, why?
    #[command(after_help = run::EXAMPLES)]
    Run(run::Args),
    /// On a login node, save your site's Slurm settings and job history. It only reads
    #[command(after_help = snapshot::EXAMPLES)]
    Snapshot(snapshot::Args),
    /// Look for mistakes in the settings, and show how gresim reads them
    #[command(after_help = check::EXAMPLES)]
    Check(check::Args),
    /// Replay your job history, and say how well the simulation matches it
    #[command(after_help = validate::EXAMPLES)]
    Validate(validate::Args),
    /// Say why one job of a run waited, and what would have started it sooner
    #[command(after_help = explain::EXAMPLES)]
    Explain(explain::Args),
    /// Say when the waiting jobs, or one that is not yet submitted, are likely to start
    #[command(after_help = forecast::EXAMPLES)]
    Forecast(forecast::Args),
    #[command(flatten)]
    Study(studies::Command),
    /// Write the jobs that a scenario's users would submit, as a trace
    #[command(after_help = generate::EXAMPLES)]
    Generate(generate::Args),
    /// Fit a workload model to a trace. The model has no names in it
    #[command(after_help = fit::EXAMPLES)]
    Fit(fit::Args),
    /// Convert a table of jobs to a trace, or a scenario's GPUs to mig-parted or gres.conf
    #[command(after_help = convert::EXAMPLES)]
    Convert(convert::Args),
    /// Use this machine's real GPUs: list them, run jobs on them, or measure them
    #[command(subcommand)]
    Live(live::Command),
    /// Print a script that completes commands and flags in a shell
    #[command(after_help = manuals::COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
    /// Write man pages
    #[command(after_help = manuals::MAN_EXAMPLES)]
    Man {
        /// A folder for all pages [default: print the first]
        #[arg(long, value_name = "DIR")]
        out: Option<PathBuf>,
    },
    /// Print the JSON schema of a scenario, for editors
    #[command(after_help = SCHEMA_EXAMPLES)]
    Schema,
}

/// Runs the command in the process's arguments. The exit code is 0 when done, 1 for wrong input and 2 for wrong usage.
pub fn main() -> ExitCode {
    // polars panics on some damaged Parquet files, and the reader makes an error of that. So a panic is shown only if
    // it comes all the way here.
    static LAST_PANIC: std::sync::Mutex<String> = std::sync::Mutex::new(String::new());
    std::panic::set_hook(Box::new(|panic| {
        LAST_PANIC.lock().into_iter().for_each(|mut last| *last = panic.to_string())
    }));
    std::panic::catch_unwind(dispatch).unwrap_or_else(|_| {
        let panic = LAST_PANIC.lock().map(|last| last.clone()).unwrap_or_default();
        complain(&format!("error: gresim {panic}\n  fix: this is a fault in gresim, so please report it"));
        ExitCode::from(101)
    })
}

fn dispatch() -> ExitCode {
    match Cli::parse().command {
        Command::Init(args) => finish(init::init(&args)),
        Command::Completions { shell } => finish(manuals::completions(Cli::command(), shell)),
        Command::Man { out } => finish(manuals::man(Cli::command(), out)),
        Command::Schema => finish(schema::json()),
        Command::Run(args) => finish(run::run(&args)),
        Command::Snapshot(args) => finish(snapshot::snapshot(&args)),
        Command::Check(args) => finish(check::check(&args)),
        Command::Validate(args) => finish(validate::validate(&args)),
        Command::Explain(args) => finish(explain::explain(&args)),
        Command::Forecast(args) => finish(forecast::forecast(&args)),
        Command::Generate(args) => finish(generate::generate(&args)),
        Command::Fit(args) => finish(fit::fit(&args)),
        Command::Convert(args) => finish(convert::convert(&args)),
        Command::Study(command) => finish(studies::dispatch(&command)),
        Command::Live(command) => live::dispatch(command),
    }
}
