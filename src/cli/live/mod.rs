//! `gresim live`.

mod calibrate;
mod devices;
mod inventory;
mod run;

use std::ffi::OsString;
use std::process::ExitCode;

use super::output::{complain, finish, print};
use crate::live::{self};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List this machine's GPUs and MIG instances, with matching scenario, slurm.conf and gres.conf lines
    #[command(after_help = inventory::EXAMPLES)]
    Inventory(inventory::Args),
    /// Run jobs as real processes on this machine's GPUs, and compare the result with a simulation
    #[command(after_help = run::EXAMPLES)]
    Run(Box<run::Args>),
    /// Time built-in kernels or your own command: alone, two and four to a GPU, and on each MIG instance
    #[command(after_help = calibrate::EXAMPLES)]
    Calibrate(calibrate::Args),
    // gresim starts itself with these two, which are no part of its interface.
    #[command(hide = true)]
    Shepherd { mark: String, command: Vec<OsString> },
    #[command(hide = true)]
    Load { task: String },
}

pub fn dispatch(command: Command) -> ExitCode {
    let in_child = match command {
        Command::Inventory(args) => return finish(inventory::inventory(&args)),
        Command::Run(args) => return finish(run::run(&args)),
        Command::Calibrate(args) => return finish(calibrate::calibrate(&args)),
        Command::Shepherd { mark, command } => {
            live::supervisor::watch(&mark, &command).map_err(|error| error.to_string())
        }
        Command::Load { task } => live::load::perform(&task).map(|text| text.is_none_or(|text| print(&text).is_ok())),
    };
    match in_child.inspect_err(|error| complain(&format!("error: {error}"))) {
        Ok(true) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}
