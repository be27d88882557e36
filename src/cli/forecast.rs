//! `gresim forecast`.

use std::path::PathBuf;

use super::inputs::{Work, work_error};
use super::output::complain;
use crate::base::{Origin, ParseError, Result, Seconds, SimTime, quoted};
use crate::report::forecast::{Answer, Submitted};
use crate::scenario::{ForecastFrom, Input, Sources, new_job};
use crate::store::OutputFolder;
use crate::study::forecast::{self, Forecaster};
use crate::workload::future::History;

pub const EXAMPLES: &str = "Examples:
  gresim forecast --slurm scenarios/twin-site
  gresim forecast --slurm scenarios/twin-site --user ann --submit \"-p gpu --gres=gpu:2 -t 8:00:00\"
  gresim forecast --slurm scenarios/twin-site --at 2026-12-29T12:00";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    work: Work,
    /// Forecast from this earlier moment, with only what was known then [default: when the queue or history was exported]
    #[arg(long, value_name = "DATE")]
    at: Option<String>,
    /// Ask about a job that is not yet submitted, given as sbatch's options
    #[arg(long, value_name = "OPTIONS", requires = "user", allow_hyphen_values = true)]
    submit: Option<String>,
    /// Who submits that job. Without --submit, only this user's waiting jobs are shown
    #[arg(long, value_name = "NAME")]
    user: Option<String>,
    /// Also write forecast.csv and forecast.json to this folder
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

/// A number is a time on the trace's own clock.
fn history_at(input: &Input, at: Option<&str>) -> Result<History> {
    let time = |text: &str| match text.trim().parse::<u32>() {
        Ok(seconds) => Ok(SimTime(seconds.into())),
        Err(_) => input.dates.instant(text).map(|unix| input.scenario.epoch() + Seconds(unix)),
    };
    let at = at.map(time).transpose().map_err(|fault| fault.at(&Origin::named("--at")))?;
    forecast::history(input, at).map_err(|error| work_error(input, &error))
}

fn check_user(input: &Input, history: &History, user: &str) -> Result<()> {
    let of_accounts =
        input.scenario.site.accounts.associations.iter().filter_map(|association| association.user.as_ref());
    if of_accounts.chain(history.trace.users.iter()).any(|known| known == user) {
        return Ok(());
    }
    let cause = format!("{} is in neither the site's accounts nor its history", quoted(user));
    let fix = "check the spelling. In a snapshot with pseudonyms, give the pseudonym";
    match input.scenario.site.policy.enforce.associations {
        true => Err(ParseError::new(cause, fix).at(&Origin::named("--user"))),
        false => {
            complain(&format!("warning: {}", Origin::named("--user").problem(cause, fix)));
            Ok(())
        }
    }
}

fn show(args: &Args, answer: Answer) -> Result<String> {
    if let Some(out) = &args.out {
        let mut folder =
            OutputFolder::open(out, "forecast", &["forecast.csv", "forecast.json"], &answer.input.notes.files)?;
        folder.add_table("forecast.csv", |sheet| answer.write_rows(sheet))?;
        folder.add_text("forecast.json", &format!("{}\n", answer.json()))?;
        folder.commit(answer.input.scenario.seed)?;
    }
    Ok(if args.work.common.json { answer.json() } else { answer.text() })
}

pub fn forecast(args: &Args) -> Result<String> {
    let from = args.at.as_deref().map_or(ForecastFrom::Now, ForecastFrom::Date);
    let mut input = args.work.load_over(Sources { forecast: Some(from), ..Sources::default() })?;
    let history = history_at(&input, args.at.as_deref())?;
    args.user.as_ref().map(|user| check_user(&input, &history, user)).transpose()?;
    let Some((options, user)) = args.submit.as_ref().zip(args.user.as_ref()) else {
        let mut forecast = Forecaster::new(&input, &history).of_waiting_jobs();
        let user_of = |job| &history.trace.users[history.trace.jobs[job].ask.user];
        forecast.jobs.retain(|job| args.user.is_none() || job.job.map(user_of) == args.user.as_ref());
        return show(args, Answer { input: &input, history: &history, forecast: &forecast, submitted: None });
    };
    let (job, warnings) = new_job::read(&mut input, &history, options, user)?;
    warnings.iter().for_each(|warning| complain(&format!("warning: {warning}")));
    let (forecaster, as_submitted) =
        (Forecaster::new(&input, &history), |job: &_| new_job::through_script(&input, &history, job));
    let forecast = forecaster.of_new_job(&as_submitted(&job)?);
    let start = forecast.jobs.first().map(|job| job.start).unwrap_or_default();
    let (changes, changes_tried) = forecast::changes(&forecaster, &job, start, |job| as_submitted(job).ok());
    let submitted = Some(Submitted { job: &job, changes: &changes, changes_tried });
    show(args, Answer { input: &input, history: &history, forecast: &forecast, submitted })
}
