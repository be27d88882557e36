//! The job that `forecast --submit` asks about.

use super::input::Input;
use crate::base::{InputError, Origin, ParseError, Parsed, Result, Seconds, quoted};
use crate::formats::job_submit;
use crate::formats::sbatch::lists::When;
use crate::formats::sbatch::{DependencyKind, DependencySpec, JobOptions};
use crate::model::{After, Ask, Dependency, Exclusive, Outcome, Prerequisite, TraceBuilder, Work};
use crate::workload::future::{History, NewJob};

fn dependency(history: &History, spec: &DependencySpec, user: &str, name: Option<&str>) -> Parsed<Dependency> {
    let (trace, mut prerequisites) = (&history.trace, Vec::new());
    for (kind, id) in &spec.items {
        let is_named = |&job: &_| match kind {
            DependencyKind::Singleton => {
                Some(trace.name_of(job)) == name && trace.users[trace.jobs[job].ask.user] == user
            }
            _ => trace.id_of(job) == *id || trace.id_of(job).split(['_', '+']).next() == Some(id),
        };
        let after = match kind {
            DependencyKind::On(after) => *after,
            DependencyKind::CorrespondingTask => After::Success,
            DependencyKind::Singleton => After::Namesake,
        };
        let jobs: Vec<_> = history.jobs.ids().filter(is_named).collect();
        if jobs.is_empty() && after != After::Namesake {
            return Err(ParseError::new(format!("no job has the id {}", quoted(id)), "correct --dependency"));
        }
        prerequisites.extend(jobs.into_iter().map(|job| Prerequisite { after, jobs: job..job.plus(1) }));
    }
    Ok(Dependency { any: spec.any, prerequisites })
}

/// The job, and warnings about its options. The site learns whether some job now keeps a node to its user.
pub fn read(input: &mut Input, history: &History, line: &str, user: &str) -> Result<(NewJob, Vec<InputError>)> {
    let origin = Origin::named("--submit");
    let options =
        JobOptions::parse_line(line.trim().trim_start_matches("sbatch ")).map_err(|fault| fault.at(&origin))?;
    let begin = options.begin.as_ref().map(|when| match when {
        When::AfterSubmission(delay) => Ok(history.at + *delay),
        When::Date(text) => input.dates.instant(text).map(|unix| history.trace.clock.epoch + Seconds(unix)),
    });
    let dependency = options.dependency.as_ref().map(|spec| dependency(history, spec, user, options.name.as_deref()));
    // Where the files name no default account, the user's last one stands in.
    let trace = &history.trace;
    let last_account =
        history.jobs.ids().rev().map(|job| &trace.jobs[job].ask).find(|ask| trace.users[ask.user] == user);
    let last_account = last_account.filter(|_| input.written.get("account").is_none()).and_then(|ask| ask.account);
    let not_modelled = options.unmodelled.iter().chain(options.deadline.is_some().then_some(&"deadline"));
    let warnings =
        not_modelled.map(|option| format!("--{option} is not modelled, so the job may start later than forecast"));
    let warnings = warnings.chain(options.array.is_some().then(|| "the forecast is for the array's first task".into()));
    let warnings = warnings.map(|cause| origin.problem(cause, "allow for this when you read the result")).collect();
    input.scenario.site.job_features.exclusive_by_user |= options.request.resources.exclusive == Some(Exclusive::User);
    let job = NewJob {
        user: user.into(),
        account: options.account.or(last_account.map(|account| trace.accounts[account].clone())),
        request: options.request,
        time_limit: options.time_limit,
        begin: begin.transpose().map_err(|fault| fault.within("--begin").at(&origin))?,
        dependency: dependency.transpose().map_err(|fault| fault.at(&origin))?,
    };
    Ok((job, warnings))
}

/// As the site's `job_submit.lua` leaves it.
pub fn through_script(input: &Input, history: &History, job: &NewJob) -> Result<NewJob> {
    let Some(script) = &input.scenario.script_for_new_jobs else { return Ok(job.clone()) };
    let mut builder = TraceBuilder::default();
    let (user, account) = (builder.user(&job.user), job.account.as_ref().map(|name| builder.account(name)));
    let ask =
        Ask { user, account, request: builder.request(&job.request), time_limit: job.time_limit, conditions: None };
    builder.push("", "", history.at, ask, Work::fixed(Seconds::ZERO, Outcome::Completed));
    let mut trace = builder.finish(history.trace.clock);
    job_submit::apply(script, None, &input.scenario.site, &mut trace)?;
    let changed = trace.jobs.first().map(|changed| NewJob {
        account: changed.ask.account.map(|account| trace.accounts[account].clone()),
        request: trace.requests[changed.ask.request].clone(),
        time_limit: changed.ask.time_limit,
        ..job.clone()
    });
    Ok(changed.unwrap_or_else(|| job.clone()))
}
