//! `gresim validate`.

use std::path::PathBuf;

use super::inputs::{Work, default_folder};
use super::results::Writer;
use crate::analysis::Figures;
use crate::base::{Origin, Result, SimTime};
use crate::formats::EXPORT;
use crate::model::{Recording, Run, Trace, Workload};
use crate::report::Results;
use crate::report::validate::{Validation, page};
use crate::scenario::{Additions, ForecastFrom, Input, Sources};
use crate::store::comparison;
use crate::study::forecast::backtest;
use crate::study::runs::Runs;
use crate::study::validate;

pub const EXAMPLES: &str = "Example:\n  gresim validate --slurm traces/site --trace traces/site/sacct.txt";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: Work,
    /// The folder for the results [default: results/NAME-validate]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// On how many days to test a forecast made at noon, or 0 for none [default: up to 62, and fewer for a long history]
    #[arg(long, value_name = "DAYS")]
    forecasts: Option<usize>,
    /// Write no pages
    #[arg(long)]
    no_report: bool,
    /// Run every scheduler pass in the plainest way. Slower, with the same result
    #[arg(long)]
    reference: bool,
}

fn recorded(input: &Input) -> Result<(&std::sync::Arc<Trace>, &Recording)> {
    let found = match &input.scenario.workload {
        Workload::Replay(trace) => {
            trace.recording.as_ref().filter(|recording| recording.has_starts).map(|recording| (trace, recording))
        }
        Workload::Generate { .. } => None,
    };
    let cause = "there are no recorded starts to compare with: that takes sacct's output with the field Start, or \
        Kueue's Workloads";
    found.ok_or_else(|| {
        input.written(&["trace"]).1.problem(
            cause,
            match input.scenario.site.kueue {
                Some(_) => "save them with: kubectl get workloads -A -o yaml".into(),
                None => format!("export with: {EXPORT}"),
            },
        )
    })
}

pub fn validate(args: &Args) -> Result<String> {
    let load = |additions| {
        let overrides = vec![("replay_unstarted=true".into(), Origin::named("validate"))];
        args.work.load_over(Sources { overrides, additions, ..Sources::default() })
    };
    let input = load(None)?;
    let (site, (trace, recording)) = (&input.scenario.site, recorded(&input)?);
    let out = args.out.clone().unwrap_or_else(|| default_folder(&input, "-validate"));
    let pages = if args.no_report { &[][..] } else { &["report.html"] };
    let mut writer =
        Writer::open(&out, &input, false, &[&["validation.json", "comparison.csv", "twin.toml"], pages].concat())?;

    let plain = validate::replay(&input, trace, recording, args.reference);
    let run = Run { site, trace, ledger: &plain.ledger };
    let evidence = plain.evidence(run, recording);
    let additions = evidence.as_ref().and_then(|evidence| Additions::of(evidence, site));
    let twin = additions.as_ref().map(|additions| load(Some(additions))).transpose()?;
    let adjusted = twin
        .as_ref()
        .map(|twin| recorded(twin).map(|(trace, recording)| validate::replay(twin, trace, recording, args.reference)))
        .transpose()?;
    let adjusted = adjusted.as_ref().map(|replay| &replay.agreement);

    let as_known_at = |time: SimTime| {
        let date = time.0.to_string();
        args.work.load_quietly(Sources { forecast: Some(ForecastFrom::Date(&date)), ..Sources::default() })
    };
    let days = if site.kueue.is_some() { Some(0) } else { args.forecasts };
    let forecasts = backtest(&input, (trace, recording), &plain.window, days, as_known_at)?;

    let (evidence, forecasts) = (evidence.as_ref(), forecasts.as_ref());
    let all = Validation { input: &input, run, recording, plain: &plain, evidence, adjusted, forecasts };
    let (json, text, folder) = (all.json(), all.text(), &mut writer.folder);
    folder.add_text("validation.json", &format!("{json}\n"))?;
    folder.add_text("twin.toml", &twin.as_ref().unwrap_or(&input).resolved)?;
    folder
        .add_table("comparison.csv", |sheet| comparison(run, recording, [Some(&plain.agreement), adjusted], sheet))?;
    for name in pages {
        let failed = |error| Origin::file(&out).problem(format!("the report failed: {error}"), "try --no-report");
        folder.add_text(name, &page(all).map_err(failed)?)?;
    }
    let figures = vec![Figures::of(run, &plain.window, true)];
    let runs = Runs { trace: trace.clone(), ledger: plain.ledger, window: plain.window, figures };
    writer.finish(Results::of(&input, &runs), true)?;
    let to_open = out.join(pages.first().unwrap_or(&"comparison.csv"));
    Ok(if args.work.common.json { json } else { format!("{text}\nOpen {}", to_open.display()) })
}
