//! The flags that every command shares.

use std::path::PathBuf;

use clap::Args;

use crate::formats::{self, Input, Loaded, Origin, Problem, Sources};
use crate::model::Trace;
use crate::workload::TooManyJobs;

#[derive(Args)]
pub struct Common {
    /// Change a setting, such as PriorityDecayHalfLife=14-0 or partition.gpu.MaxTime=1-0
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    set: Vec<String>,
    /// The seed of a generated workload [default: the scenario's, or 1]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// How many threads to use [default: all]. It never changes a result
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Print the result as one JSON object
    #[arg(long)]
    pub json: bool,
}

fn assignment(text: &str) -> Result<String, &'static str> {
    if text.contains('=') { Ok(text.into()) } else { Err("write it as KEY=VALUE") }
}

impl Common {
    /// Loads the input and prints its warnings. `flags` are settings that have a flag of their own.
    pub fn load(&self, mut sources: Sources, flags: &[(&str, Option<String>)]) -> Loaded<Input> {
        if let Some(threads) = self.threads {
            // It fails only if the pool is running already, and the number of threads changes no result.
            rayon::ThreadPoolBuilder::new().num_threads(threads.into()).build_global().ok();
        }
        let origin = |flag: &str| Origin::named(&formats::printable(flag));
        sources.overrides.extend(self.set.iter().map(|text| (text.clone(), origin(&format!("--set {text}")))));
        for (key, value) in flags.iter().chain(&[("seed", self.seed.map(|seed| seed.to_string()))]) {
            sources.overrides.extend(
                value.iter().map(|value| (format!("{key}={value}"), origin(&format!("--{}", key.replace('_', "-"))))),
            );
        }
        let input = formats::load(&sources)?;
        input.notes.warnings.iter().for_each(|warning| super::complain(&format!("warning: {warning}")));
        Ok(input)
    }
}

/// `results/NAME`, where a name cannot lead out of that folder.
pub fn default_folder(input: &Input) -> PathBuf {
    let name =
        input.scenario.name.replace(|character: char| !character.is_alphanumeric() && !"-_.".contains(character), "_");
    PathBuf::from("results").join(Some(name.trim_matches('.')).filter(|name| !name.is_empty()).unwrap_or("run"))
}

pub fn too_many_jobs(input: &Input, error: &TooManyJobs) -> Problem {
    let origin = input.notes.files.first().map_or(Origin::named("the scenario"), |path| Origin::file(path));
    let cause = format!("users.{} takes the trace past {} jobs", formats::printable(&error.group), Trace::MOST_JOBS);
    origin.problem(cause, "shorten the duration, or lower the group's count or rate")
}
