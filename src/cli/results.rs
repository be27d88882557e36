//! The files that every run writes, simulated or live.

use std::path::Path;

use crate::formats::{Loaded, Manifest, Origin, RunFolder, results};
use crate::report::{self, Results};

pub struct Writer<'a> {
    pub folder: RunFolder,
    out: &'a Path,
    page: Option<&'static str>,
}

impl<'a> Writer<'a> {
    /// `others` are the files that the caller will add.
    pub fn open(out: &'a Path, with_page: bool, others: &[&'static str]) -> Loaded<Self> {
        let page = with_page.then_some("report.html");
        let names = [&["jobs.csv", "summary.json", "scenario.toml"], page.as_slice(), others].concat();
        Ok(Self { folder: RunFolder::open(out, &names)?, out, page })
    }

    /// Gives the text to print.
    pub fn finish(self, results: Results, as_json: bool) -> Loaded<String> {
        let (Self { mut folder, out, page }, input, run) = (self, results.input, results.first_run());
        let unwritten = |error: &dyn std::fmt::Display| {
            Origin::file(out).problem(format!("the report failed: {error}"), "try --no-report")
        };
        let json = report::summary_json(results).map_err(|error| unwritten(&error))?;
        folder.add_text("summary.json", &format!("{json}\n"))?;
        folder.add_text("scenario.toml", &input.resolved)?;
        folder.add_table("jobs.csv", |sheet| results::jobs(run, sheet))?;
        if !run.trace.steps.is_empty() {
            folder.add_table("steps.csv", |sheet| results::steps(run, sheet))?;
        }
        if let Some(name) = page {
            folder.add_text(name, &report::page(results).map_err(|error| unwritten(&error))?)?;
        }
        folder.commit(Manifest::new(input.scenario.seed, &input.notes.files))?;
        let to_open = out.join(page.unwrap_or("jobs.csv"));
        Ok(if as_json { json } else { format!("{}\nOpen {}", report::summary(results), to_open.display()) })
    }
}
