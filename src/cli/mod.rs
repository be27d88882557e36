//! The command line: load, run, write, and an exit code.

mod generate;
mod inputs;
mod live;
mod results;
mod run;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::formats::{Loaded, Origin};

/// Simulates shared GPU clusters: Slurm's scheduling and fair-share, MIG and shards
#[derive(Parser)]
#[command(name = "gresim", version, after_help = "Start with: gresim run scenarios/lab.toml")]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Simulate a scenario, or replay a trace on a site's own Slurm files
    #[command(after_help = run::EXAMPLES)]
    Run(run::Args),
    /// Write the trace that a scenario's groups of users would submit
    #[command(after_help = generate::EXAMPLES)]
    Generate(generate::Args),
    /// Use this machine's real GPUs: list them, run jobs on them, or measure them
    #[command(subcommand)]
    Live(live::Command),
}

/// Runs the command in the process's arguments. The exit code is 0 when done, 1 for wrong input and 2 for wrong usage.
pub fn main() -> ExitCode {
    match Cli::parse().command {
        Command::Run(args) => finish(run::run(&args)),
        Command::Generate(args) => finish(generate::generate(&args)),
        Command::Live(command) => live::dispatch(command),
    }
}

fn finish(result: Loaded<String>) -> ExitCode {
    match result.and_then(|text| print(&text)) {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => {
            complain(&format!("error: {problem}"));
            ExitCode::from(1)
        }
    }
}

/// A reader that has gone away, as `head` does, is no error.
fn print(text: &str) -> Loaded<()> {
    match writeln!(std::io::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Origin::named("standard output").problem(format!("cannot be written: {error}"), "send it elsewhere"))
        }
        _ => Ok(()),
    }
}

fn complain(text: &str) {
    // There is nowhere left to report a failure to.
    writeln!(std::io::stderr(), "{text}").ok();
}
