//! `gresim live calibrate`.

use std::path::PathBuf;
use std::time::Duration;

use super::devices::Devices;
use crate::base::{Origin, Result, printable};
use crate::cli::inputs::as_file_name;
use crate::cli::output::{complain, print};
use crate::live::load::Kernel;
use crate::live::{self, Subject};
use crate::report;
use crate::settings::values;
use crate::store::CalibrationFile;

pub const EXAMPLES: &str = "Examples:
  gresim live calibrate --devices 0 --kernels fp64 --samples 3
  gresim live calibrate --devices 0 --class fine-tuning --command 'sleep 0.1'";

#[derive(clap::Args)]
pub struct Args {
    /// The built-in kernels to time [default: all]
    #[arg(long, value_name = "LIST", value_delimiter = ',', ignore_case = true, conflicts_with = "command")]
    kernels: Vec<Kernel>,
    /// Time this shell command in their place. It should do a fixed amount of work on the one device that it sees
    #[arg(long, value_name = "TEXT", requires = "class")]
    command: Option<String>,
    /// The job class that the command stands for
    #[arg(long, value_name = "NAME", requires = "command", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    class: Option<String>,
    /// How many samples make each timing
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..=1000))]
    samples: u32,
    /// The length of one sample of a kernel
    #[arg(long, value_name = "SECONDS", default_value_t = 0.4, value_parser = |text: &str| values::for_flag(text, 0.01..=600.0))]
    sample_seconds: f64,
    #[command(flatten)]
    devices: Devices,
    /// A .toml file, or a folder for it [default: results/calibration.toml, or results/calibration-CLASS.toml]
    #[arg(long, value_name = "PATH")]
    out: Option<PathBuf>,
    /// Print the result as one JSON object
    #[arg(long)]
    json: bool,
}

pub fn calibrate(args: &Args) -> Result<String> {
    let machine = args.devices.survey()?;
    let suffix = args.class.as_ref().map(|class| format!("-{}", as_file_name(class))).unwrap_or_default();
    let out = args.out.clone().unwrap_or("results".into());
    let is_file = out.extension().is_some_and(|ending| ending == "toml");
    let path = if is_file { out } else { out.join(format!("calibration{suffix}.toml")) };
    CalibrationFile::claim(&path)?;
    let kernels = Kernel::ALL.into_iter().filter(|kernel| args.kernels.is_empty() || args.kernels.contains(kernel));
    let subjects = match args.class.as_deref().zip(args.command.as_deref()) {
        Some((class, text)) => vec![Subject::Command { class, text }],
        None => kernels.map(Subject::Kernel).collect(),
    };
    let begins = |trial: &str| complain(&format!("Timing {}", printable(trial)));
    let calibration =
        live::calibrate(&machine, &subjects, args.samples, Duration::from_secs_f64(args.sample_seconds), begins)?;
    calibration.failures.iter().for_each(|failure| complain(&format!("warning: {}", printable(failure))));
    let incomplete =
        |cause: String| Origin::named("the calibration").problem(cause, "fix what the warnings name, and run it again");
    if calibration.cards.is_empty() {
        return Err(incomplete("nothing could be timed, and no file was written".into()));
    }
    let file = CalibrationFile::new(&calibration.cards, args.command.as_deref());
    let shortfall = calibration.halt.or(calibration.is_flawed.then(|| "a load failed".into()));
    // Part of a calibration never takes the place of an earlier one.
    let path = if shortfall.is_some() && path.exists() { path.with_extension("partial.toml") } else { path };
    file.write(&path)?;
    let text = match args.json {
        true => format!("{:#}", serde_json::json!(file)),
        false => format!(
            "{}\nTo use it: gresim run SCENARIO --calibration {}",
            report::live::calibration(&calibration.cards),
            path.display()
        ),
    };
    match shortfall {
        Some(why) => print(&text).and(Err(incomplete(format!("{why}; {} has the timings so far", path.display())))),
        None => Ok(text),
    }
}
