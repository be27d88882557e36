//! What a program needs in order to run simulations of its own.

use std::path::Path;

use crate::analysis::RecordedFigures;
use crate::base::{Origin, Problem, printable};
use crate::cli::too_many_jobs;
use crate::engine::Options;
use crate::report::{Results, summary_json};
use crate::scenario::{Sources, load};
use crate::study::runs;

/// What is wrong with an input. It is displayed with its file, line, cause and fix.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Problem);

/// Runs a scenario file, and gives the JSON that `gresim run --no-report --json` would print. It writes no file.
///
/// Each of `settings` is a `KEY=VALUE`, as `--set` takes it. `docs/outputs.md` describes the result.
pub fn simulate(scenario: impl AsRef<Path>, settings: &[&str]) -> Result<String, Error> {
    let overrides = settings.iter().map(|&text| (text.into(), Origin::named(&printable(text)))).collect();
    let input = load(&Sources { scenario: Some(scenario.as_ref()), overrides, ..Sources::default() }).map_err(Error)?;
    let runs =
        runs::run(&input.scenario, Options::default(), &|| ()).map_err(|error| Error(too_many_jobs(&input, &error)))?;
    let results = Results::of(&input, &runs);
    let recorded = RecordedFigures::of(&input.scenario, results.first_run());
    summary_json(Results { recorded: recorded.as_ref(), ..results })
        .map_err(|error| Error(Origin::file(scenario.as_ref()).problem(format!("the summary failed: {error}"), "")))
}
