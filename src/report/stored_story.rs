//! One job's story from the tables of a run's folder alone, for a run that cannot be repeated.

use serde_json::json;

use super::causes::label;
use super::terminal::wrapped;
use super::units::{moment_in, some_of, span};
use crate::base::{JobId, Seconds, SimTime, printable};
use crate::io::Dates;
use crate::model::Cause;
use crate::store::{EarlierRun, StoredDelay, StoredJob};

const MOST_NAMED: usize = 3;

pub struct StoredStory<'a> {
    pub run: &'a EarlierRun,
    pub job: JobId,
    /// `None` if the run did not work them out.
    pub delays: Option<Vec<StoredDelay>>,
    pub dates: Dates,
    pub why_not_repeated: String,
}

fn describe(delay: &StoredDelay) -> String {
    delay.limit.clone().or_else(|| Cause::named(&delay.cause).map(label)).unwrap_or(delay.cause.clone())
}

impl StoredStory<'_> {
    fn row(&self) -> &StoredJob {
        &self.run.jobs[self.job]
    }

    /// From when it was eligible until it started.
    fn waiting(&self) -> Option<(SimTime, SimTime)> {
        Some((self.row().eligible.unwrap_or(self.row().submit), self.row().start?))
    }

    fn opening(&self) -> String {
        let job = self.row();
        let who = format!("Job {} ({} of {}, in partition {})", job.id, job.name, job.user, job.partition);
        let reason = if job.reason.is_empty() { String::new() } else { format!(" ({})", job.reason) };
        let longest = self.delays.iter().flatten().filter(|delay| delay.is_wait).max_by_key(|delay| delay.length);
        match (self.waiting().map(|(from, until)| until - from), longest, job.outcome.as_str()) {
            (Some(Seconds::ZERO), ..) => format!("{who} started as soon as it was eligible."),
            (Some(wait), Some(longest), _) => {
                format!(
                    "{who} waited {}. The main cause, for {}: {}.",
                    span(wait),
                    span(longest.length),
                    describe(longest)
                )
            }
            (Some(wait), None, _) => format!("{who} waited {}{reason}.", span(wait)),
            (None, _, "rejected") => format!("{who} was refused at submission{reason}."),
            (None, _, "cancelled") => format!("{who} was cancelled before it started{reason}."),
            (None, ..) => format!("{who} never started{reason}."),
        }
    }

    /// The jobs that ran on its nodes while it waited, first those whose ends made room for it.
    fn earlier_holders(&self) -> Vec<&StoredJob> {
        let Some((from, until)) = self.waiting() else { return Vec::new() };
        let nodes: rustc_hash::FxHashSet<_> = self.row().nodes.split(',').collect();
        let overlap = |other: &StoredJob| Some(other.end?.min(until) - other.start?.max(from));
        let was_in_the_way = |other: &&StoredJob| {
            overlap(other) > Some(Seconds::ZERO) && other.nodes.split(',').any(|node| nodes.contains(node))
        };
        let mut holders: Vec<_> = self.run.jobs.iter().filter(was_in_the_way).collect();
        holders.sort_by_key(|other| std::cmp::Reverse(other.end.filter(|&end| end <= until)));
        holders
    }

    pub fn text(&self) -> String {
        let (job, moment) = (self.row(), |time| moment_in(self.dates, time));
        let mut lines = vec![self.opening(), format!("It was submitted at {}.", moment(job.submit))];
        for delay in self.delays.iter().flatten() {
            let before = if delay.is_wait { "" } else { ", before it was eligible" };
            lines.push(format!("  {:>11}  {}{before}", span(delay.length), printable(&describe(delay))));
        }
        if let Some((start, end)) = job.start.zip(job.end) {
            let places = if job.gpus.is_empty() { job.nodes.split(',') } else { job.gpus.split(';') };
            let places = some_of(places.map(String::from).collect::<Vec<_>>().into_iter(), MOST_NAMED);
            let (start, length, outcome) = (moment(start), span(end - start), &job.outcome);
            lines.push(format!("It started at {start} on {places}, ran for {length}, and ended as {outcome}."));
        }
        let holders: Vec<_> =
            self.earlier_holders().iter().map(|other| format!("{} ({})", other.id, other.user)).collect();
        if !holders.is_empty() {
            let jobs = if holders.len() > 1 { "jobs" } else { "job" };
            lines.push(format!("While it waited, its nodes ran {jobs} {}.", some_of(holders.into_iter(), MOST_NAMED)));
        }
        lines.extend(self.delays.is_none().then(|| "The folder has no causes.csv to say what it waited on.".into()));
        lines.push(format!(
            "This is the simulated story, from the stored files. gresim could not try remedies, because the run \
             cannot be repeated: {}.",
            self.why_not_repeated
        ));
        wrapped(lines)
    }

    /// With the keys of a repeated run's story.
    pub fn json(&self) -> String {
        let causes = self.delays.iter().flatten().map(|delay| {
            json!({ "cause": delay.cause, "limit": delay.limit, "seconds": delay.length.0, "is_wait": delay.is_wait })
        });
        let job = self.row();
        let all = json!({
            "format": 1,
            "id": job.id,
            "name": job.name,
            "user": job.user,
            "outcome": job.outcome,
            "recorded": null,
            "reason": Some(&job.reason).filter(|reason| !reason.is_empty()),
            "submit": job.submit.0,
            "eligible": job.eligible.map(|time| time.0),
            "start": job.start.map(|time| time.0),
            "wait_seconds": self.waiting().map(|(from, until)| (until - from).0),
            "causes": causes.collect::<Vec<_>>(),
            "stretches": [],
            "priority": null,
            "changes": [],
            "remedies_not_tried_because": self.why_not_repeated,
        });
        format!("{all:#}")
    }
}
