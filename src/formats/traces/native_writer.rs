//! Writes any trace as gresim's own table. Steps and what a recording says of outcomes are left out.

use std::io;

use super::native::{COLUMNS, FORMAT};
use crate::base::{JobId, Seconds};
use crate::formats::sbatch;
use crate::io::{Cell, Sheet};
use crate::model::{After, Dependency, Job, Trace};

fn dependency(trace: &Trace, dependency: &Dependency) -> Option<String> {
    let parts = dependency.prerequisites.iter().flat_map(|prerequisite| {
        let (kind, delay) = match prerequisite.after {
            After::Start(delay) => ("after", format!("+{}", delay.0 / 60)),
            After::End | After::Namesake => ("afterany", String::new()),
            After::Success => ("afterok", String::new()),
            After::Failure => ("afternotok", String::new()),
        };
        JobId::each(&prerequisite.jobs).map(move |job| format!("{kind}:{}{delay}", trace.id_of(job)))
    });
    let text = parts.collect::<Vec<_>>().join(if dependency.any { "?" } else { "," });
    Some(format!("--dependency={}", shlex::try_quote(&text).ok().filter(|_| !text.is_empty())?))
}

fn with_conditions(trace: &Trace, job: &Job, options: &str) -> Option<String> {
    let conditions = job.ask.conditions.as_ref()?;
    let times = [("begin", conditions.begin), ("deadline", conditions.deadline)];
    let later = times.into_iter().filter_map(|(name, time)| Some((name, time.filter(|&time| time > job.submit)?)));
    let times = later.map(|(name, time)| format!("--{name}=now+{}", (time - job.submit).0));
    let words = Some(options.to_owned()).filter(|text| !text.is_empty()).into_iter().chain(times);
    Some(
        words
            .chain(conditions.dependency.as_ref().and_then(|needed| dependency(trace, needed)))
            .collect::<Vec<_>>()
            .join(" "),
    )
}

pub fn write_rows(trace: &Trace, sheet: &mut dyn Sheet) -> io::Result<()> {
    sheet.header(&COLUMNS)?;
    let requests = trace.requests.map(|request| {
        (request.partitions.join(","), sbatch::write_gres(request), sbatch::write_other_options(request))
    });
    let seconds =
        |span: Option<Seconds>| Cell::Whole(span.filter(|&span| span != Seconds::UNLIMITED).map(|span| span.0));
    for (id, job) in trace.jobs.entries() {
        let (partition, gres, options) = &requests[job.ask.request];
        let task = job.ask.array().map(|task| {
            let throttle = task.throttle.map(|most| format!("%{most}")).unwrap_or_default();
            format!("{} of {}{throttle}", task.index, task.task_count)
        });
        sheet.row(&[
            Cell::number(FORMAT),
            Cell::text(trace.id_of(id)),
            Cell::text(trace.name_of(id)),
            Cell::text(&trace.users[job.ask.user]),
            Cell::text(job.ask.account.map_or("", |account| &trace.accounts[account])),
            Cell::number(job.submit.0),
            Cell::number(job.work.run_time.0),
            seconds(job.ask.time_limit),
            Cell::text(job.work.exit.name()),
            Cell::text(partition),
            Cell::text(trace.requests[job.ask.request].qos.as_deref().unwrap_or_default()),
            Cell::text(gres),
            Cell::text(with_conditions(trace, job, options).as_ref().unwrap_or(options)),
            Cell::text(job.work.class.map_or("", |class| &trace.classes[class])),
            Cell::text(task.as_deref().unwrap_or_default()),
            seconds(job.ask.patience()),
            seconds(job.work.active_for()),
        ])?;
    }
    Ok(())
}
