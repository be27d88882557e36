//! What all studies share: their flags, their progress, and the folder that they write.

use std::path::PathBuf;

use super::meter::Meter;
use crate::base::{Origin, Result};
use crate::cli::inputs::{Work, default_folder};
use crate::cli::output::complain;
use crate::report::layout::Built;
use crate::report::studies::{self, Answer};
use crate::scenario::{Base, Input};
use crate::sched::interface::Mode;
use crate::store::{Journal, OutputFolder};
use crate::study::bench::{Bench, Method, Progress};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Executor {
    Local,
    Slurm,
}

#[derive(clap::Args)]
pub struct Study {
    #[command(flatten)]
    pub work: Work,
    /// The folder for the results. If the study is stopped, the same command resumes it [default: results/NAME-COMMAND, or results/NAME for size and tune]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// How many runs each option gets, each with its own seed. Options that are close get more, but `compare` keeps to a number that you give
    /// [default: the scenario's runs, or else 3 to 10 by the length of the history]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub runs: Option<u32>,
    /// Where the runs are made. `slurm` submits each batch as a job array, and needs the folder to be shared
    #[arg(long, value_enum, default_value = "local")]
    executor: Executor,
    /// Options for those job arrays, as in --sbatch="-p cpu -c 4 -t 30"
    #[arg(long, value_name = "OPTIONS", allow_hyphen_values = true)]
    sbatch: Option<String>,
    /// Write no report.html
    #[arg(long)]
    no_report: bool,
    /// Run every scheduler pass in the plainest way. Slower, with the same result
    #[arg(long)]
    reference: bool,
    /// The batch of which this process is one task
    #[arg(long, hide = true)]
    task: Option<PathBuf>,
}

pub struct Plan<'a> {
    pub command: &'static str,
    pub bases: &'a [Base],
    pub method: Method,
    /// The files that it may write, beside those of every study.
    pub files: &'a [&'static str],
    /// Roughly, for each seed. `None` for a search, which cannot know.
    pub expected_runs: Option<usize>,
}

/// What a study works with.
pub struct Desk<'a> {
    pub bench: Bench<'a>,
    pub input: &'a Input,
    pub runs: u32,
    pub folder: OutputFolder,
}

impl Study {
    pub fn carry_out(&self, plan: Plan, study: impl FnOnce(&mut Desk) -> Result<Built<Answer>>) -> Result<String> {
        let method = Method { mode: Mode { reference: self.reference, ..Mode::default() }, ..plan.method };
        let inputs = plan.bases.iter().map(|base| base.input(&[])).collect::<Result<Vec<_>>>()?;
        let (input, name) = (&inputs[0], &inputs[0].scenario.name);
        let suffix =
            if ["size", "tune"].contains(&plan.command) { String::new() } else { format!("-{}", plan.command) };
        let (out, runs) = (
            self.out.clone().unwrap_or_else(|| default_folder(input, &suffix)),
            self.runs.unwrap_or(input.scenario.runs()),
        );
        if let Some(batch) = &self.task {
            let task = std::env::var("SLURM_ARRAY_TASK_ID").ok().and_then(|text| text.parse().ok()).unwrap_or(0);
            return Bench::new(plan.bases, method, Journal::of_task(&out), None, &|_| ())
                .serve(batch, task)
                .map(|runs| format!("{runs} runs"));
        }
        let mut warnings: Vec<_> = plan
            .bases
            .iter()
            .map(|base| &base.notes)
            .chain(inputs.iter().map(|input| &input.notes))
            .flat_map(|notes| &notes.warnings)
            .collect();
        warnings.sort();
        warnings.dedup();
        warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
        let notes = plan.bases.iter().map(|base| &base.notes).chain(inputs.iter().map(|input| &input.notes));
        let files: Vec<_> = notes.flat_map(|notes| notes.files.clone()).collect();
        let folder = OutputFolder::open(
            &out,
            plan.command,
            &[&["summary.json", "runs.csv", "runs.parquet", "report.html"], plan.files].concat(),
            &files,
        )?;
        folder.try_out()?;
        let unquoted = || Origin::named("--sbatch").problem("a quote is never closed", "add the closing quote");
        let sbatch = shlex::split(self.sbatch.as_deref().unwrap_or_default()).ok_or_else(unquoted)?;
        let meter = Meter::new(plan.expected_runs.map(|each| each * runs as usize));
        let progress = |progress: Progress| meter.show(&progress);
        let sbatch = (self.executor == Executor::Slurm).then_some(sbatch);
        let mut bench = Bench::new(plan.bases, method, Journal::of_study(&out)?, sbatch, &progress);
        if let kept @ 1.. = bench.resume() {
            complain(&format!("Resuming: {kept} runs were finished before."));
        }
        let mut desk = Desk { bench, input, runs, folder };
        let answer = study(&mut desk);
        meter.finish();
        let unwritten = |error| Origin::file(&out).problem(format!("the report failed: {error}"), "try --no-report");
        let (answer, Desk { bench, mut folder, .. }) = (answer?.map_err(unwritten)?, desk);
        let names: Vec<_> = inputs.iter().map(|input| input.scenario.name.clone()).collect();
        let (text, json) = (answer.text(), answer.json(plan.command, name, bench.used.len()));
        folder.add_text("summary.json", &format!("{json}\n"))?;
        ["runs.csv", "runs.parquet"]
            .into_iter()
            .try_for_each(|file| folder.add_table(file, |sheet| studies::every_run(&bench, &names, sheet)))?;
        answer.files.iter().try_for_each(|(file, content)| folder.add_text(file, content))?;
        if !self.no_report {
            let warnings =
                warnings.iter().map(|warning| format!("{}: {}", warning.origin, warning.fault.cause)).collect();
            folder.add_text("report.html", &answer.page(name, warnings).map_err(unwritten)?)?;
        }
        folder.set_inputs(bench.files_read());
        folder.commit(input.scenario.seed)?;
        bench.finish();
        let to_open = out.join(if self.no_report { "summary.json" } else { "report.html" });
        Ok(if self.work.common.json { json } else { format!("{text}\nOpen {}", to_open.display()) })
    }
}
