//! The jobs of a recording that count in a period.

use crate::model::{Job, Recorded, Recording, Scenario, Trace, Workload};

/// `None` unless the run replays recorded starts, with the jobs as they were.
pub fn record_of<'a>(scenario: &Scenario, trace: &'a Trace) -> Option<&'a Recording> {
    let is_as_it_was =
        matches!(scenario.workload, Workload::Replay(_)) && scenario.moved.is_none() && !scenario.makes_do;
    trace.recording.as_ref().filter(|recording| recording.has_starts && is_as_it_was)
}

pub fn is_in_period(scenario: &Scenario, job: &Job) -> bool {
    scenario.period.from.is_none_or(|from| job.submit >= from)
        && scenario.period.until.is_none_or(|until| job.submit <= until)
}

pub(super) fn recorded_jobs<'a>(
    scenario: &Scenario,
    trace: &'a Trace,
    recording: &'a Recording,
) -> impl Iterator<Item = (&'a Job, &'a Recorded)> {
    trace.jobs.iter().zip(recording.jobs.iter()).filter(|(job, _)| is_in_period(scenario, job))
}
