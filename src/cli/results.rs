//! The files that every run writes, simulated or live.

use std::path::Path;

use super::output::as_word;
use crate::analysis::{RecordedFigures, Usage};
use crate::base::{JobId, Origin, Result, Seconds};
use crate::io::is_same_file;
use crate::model::Attempt;
use crate::report::{self, Results};
use crate::scenario::Input;
use crate::store::{OutputFolder, results};

pub struct Writer<'a> {
    pub folder: OutputFolder,
    out: &'a Path,
    page: Option<&'static str>,
    /// False if the folder's own `scenario.toml` is what runs. It then stays as it is.
    writes_scenario: bool,
}

impl<'a> Writer<'a> {
    /// `others` are the files that the caller will add.
    pub fn open(out: &'a Path, input: &Input, with_page: bool, others: &[&'static str]) -> Result<Self> {
        let page = with_page.then_some("report.html");
        let writes_scenario =
            !input.sole_scenario.as_ref().is_some_and(|path| is_same_file(path, &out.join("scenario.toml")));
        let names = [
            &["jobs.csv", "summary.json"][..],
            if writes_scenario { &["scenario.toml"] } else { &[] },
            if with_page { &["report.html", "causes.csv", "usage.csv"] } else { &[] },
            others,
        ]
        .concat();
        Ok(Self { folder: OutputFolder::open(out, "run", &names, &input.notes.files)?, out, page, writes_scenario })
    }

    /// Gives the text to print.
    pub fn finish(self, results: Results, as_json: bool) -> Result<String> {
        let (Self { mut folder, out, page, writes_scenario }, input, run) = (self, results.input, results.first_run());
        let recorded = RecordedFigures::of(&input.scenario, run).filter(|_| results.live.is_none());
        let results = Results { recorded: recorded.as_ref(), ..results };
        let unwritten = |error: &dyn std::fmt::Display| {
            Origin::file(out).problem(format!("the report failed: {error}"), "try --no-report")
        };
        let json = report::summary_json(results).map_err(|error| unwritten(&error))?;
        folder.add_text("summary.json", &format!("{json}\n"))?;
        if writes_scenario {
            folder.add_text("scenario.toml", &input.resolved)?;
        }
        folder.add_table("jobs.csv", |sheet| results::jobs(run, sheet))?;
        if !run.trace.steps.is_empty() {
            folder.add_table("steps.csv", |sheet| results::steps(run, sheet))?;
        }
        if !run.ledger.delay_ranges.is_empty() {
            folder.add_table("causes.csv", |sheet| results::causes(run, sheet))?;
        }
        if let Some(objects) = run.site.kueue.as_ref().filter(|_| page.is_some()) {
            folder.add_table("admissions.csv", |sheet| results::admissions(run, objects, sheet))?;
        }
        if let Some(name) = page {
            let simulated = || Usage::simulated(run, &results.runs.window);
            folder.add_table("usage.csv", |sheet| match &recorded {
                Some(recorded) => results::usage(&recorded.usage, sheet),
                None => results::usage(&simulated(), sheet),
            })?;
            folder.add_text(name, &report::page(results).map_err(|error| unwritten(&error))?)?;
        }
        folder.commit(input.scenario.seed)?;
        let to_open = out.join(page.unwrap_or("jobs.csv"));
        let counted = JobId::each(&run.trace.submitted_within(&results.runs.window));
        let is_longest = |attempt: &&Attempt| Some(attempt.wait().0 as f64) == results.runs.first().wait_seconds.max;
        let longest = counted.rev().filter_map(|job| run.ledger.last_attempt(job)).find(is_longest);
        let longest = longest
            .filter(|attempt| attempt.wait() > Seconds::MINUTE && results.live.is_none())
            .map(|attempt| attempt.job);
        let hint = recorded.as_ref().map_or(longest, |recorded| recorded.longest_wait).map(|job| {
            format!(
                "For the story of the longest {}wait: gresim explain {} {}\n",
                if recorded.is_some() { "recorded " } else { "" },
                as_word(&out.to_string_lossy()),
                as_word(&run.trace.id_of(job))
            )
        });
        Ok(if as_json {
            json
        } else {
            format!("{}\n{}Open {}", report::summary(results), hint.unwrap_or_default(), to_open.display())
        })
    }
}
