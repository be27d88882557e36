//! The commands of scontrol(1) that a job list can come with. `@NAME` is a job, and `@90` the time at that offset.

use super::lexer::pairs;
use crate::base::{Origin, ParseError, Parsed, Seconds, SimTime};
use crate::model::JobCommand;
use crate::settings::tree::Setting;
use crate::settings::values::seconds;
use crate::settings::values::slurm_minutes;

pub enum ScontrolCommand {
    /// The jobs by name or id.
    OnJobs(Vec<String>, JobCommand),
    /// With its times as spans from the start of the run.
    CreateReservation(Setting),
}

pub fn parse(arguments: &str, now: SimTime, origin: &Origin) -> Parsed<ScontrolCommand> {
    let unknown = || {
        let fix = "use hold JOB, release JOB, update JobId=JOB TimeLimit=TIME, or create reservation";
        ParseError::not_a("a command that gresim can simulate", arguments, fix)
    };
    let (verb, rest) = arguments.split_once(char::is_whitespace).ok_or_else(unknown)?;
    let jobs = |list: &str| {
        list.split([',', ' ']).filter(|name| !name.is_empty()).map(|name| name.trim_start_matches('@').into()).collect()
    };
    let without_noun = |noun: &str| match rest.trim().split_once(char::is_whitespace) {
        Some((first, pairs)) if first.eq_ignore_ascii_case(noun) => pairs,
        _ => rest,
    };
    match verb.to_lowercase().as_str() {
        "hold" | "uhold" => Ok(ScontrolCommand::OnJobs(jobs(rest), JobCommand::Hold)),
        "release" => Ok(ScontrolCommand::OnJobs(jobs(rest), JobCommand::Release)),
        "update" => {
            let text = without_noun("job").replace("+=", "=+").replace("-=", "=-");
            let fields = Setting::table("", pairs(&text, origin)?, origin);
            let value = |key| fields.get(key).and_then(|setting| setting.as_text().ok()).ok_or_else(unknown);
            let (job, limit) = (value("JobId").or_else(|_| value("Job"))?, value("TimeLimit")?);
            let command = match (limit.strip_prefix('+'), limit.strip_prefix('-')) {
                _ if fields.entries().len() > 2 => return Err(unknown()),
                (Some(more), _) => JobCommand::AddTime(slurm_minutes(more)?),
                (_, Some(less)) => JobCommand::AddTime(Seconds::ZERO - slurm_minutes(less)?),
                _ => JobCommand::SetTimeLimit(slurm_minutes(&limit)?),
            };
            Ok(ScontrolCommand::OnJobs(jobs(&job), command))
        }
        "create" if rest.to_lowercase().contains("starttime=") => {
            let mut reservation = Setting::table("", pairs(without_noun("reservation"), origin)?, origin);
            reservation.put(Setting::text("created", "now", origin));
            for key in ["StartTime", "EndTime", "created"] {
                let text = reservation.get(key).and_then(|setting| setting.as_text().ok()).unwrap_or_default();
                let offset = if text.eq_ignore_ascii_case("now") {
                    Some(Seconds(now.0))
                } else {
                    text.strip_prefix('@').map(seconds).transpose()?
                };
                offset.inspect(|offset| reservation.put(Setting::text(key, &format!("{}s", offset.0), origin)));
            }
            Ok(ScontrolCommand::CreateReservation(reservation))
        }
        _ => Err(unknown()),
    }
}
