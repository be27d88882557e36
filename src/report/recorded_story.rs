//! What the record says of one job.

use std::cmp::Reverse;

use serde_json::{Value, json};

use super::units::{moment, some_of, span};
use crate::base::{JobId, Seconds};
use crate::formats::hostlist::host_names;
use crate::model::{Recorded, Recording, Trace};
use crate::scenario::Input;

const MOST_NAMED: usize = 3;

pub struct RecordedStory<'a> {
    pub input: &'a Input,
    pub trace: &'a Trace,
    pub recording: &'a Recording,
    pub job: JobId,
}

impl RecordedStory<'_> {
    pub fn record(&self) -> &Recorded {
        &self.recording.jobs[self.job]
    }

    /// The jobs that ran on its nodes while it waited, first those whose ends made room for it.
    fn holders(&self) -> Vec<JobId> {
        let (Recorded { eligible, start: Some(start), nodes: Some(list), .. }, recording) =
            (*self.record(), self.recording)
        else {
            return Vec::new();
        };
        let nodes: rustc_hash::FxHashSet<_> = host_names(&recording.node_lists[list]).into_iter().collect();
        let meets = recording.node_lists.map(|other| host_names(other).iter().any(|node| nodes.contains(node)));
        let was_there = |other: &Recorded| {
            other.start.is_some_and(|began| began.max(eligible) < other.end.min(start))
                && other.nodes.is_some_and(|list| meets[list])
        };
        let mut holders: Vec<_> =
            recording.jobs.entries().filter(|(_, other)| was_there(other)).map(|(job, _)| job).collect();
        holders.sort_by_key(|&job| Reverse(Some(recording.jobs[job].end).filter(|&end| end <= start)));
        holders
    }

    /// Until it started, left the queue, or the record ends.
    fn time_in_queue(&self) -> Seconds {
        let record = self.record();
        (record.start.unwrap_or(record.end).min(self.recording.ends) - record.eligible).max(Seconds::ZERO)
    }

    pub fn sentences(&self) -> Vec<String> {
        let (record, trace, when) = (self.record(), self.trace, |time| moment(self.input, time));
        let named = |job: JobId| format!("{} ({})", trace.id_of(job), trace.users[trace.jobs[job].ask.user]);
        let (who, queued) = (named(self.job), span(self.time_in_queue()));
        let Some(start) = record.start else {
            return vec![match record.is_pending() {
                true => format!(
                    "Recorded: job {who} was still pending when the record ends, at {}. It had waited {queued}.",
                    when(self.recording.ends)
                ),
                false => format!(
                    "Recorded: job {who} left the queue at {}, after {queued}, without starting.",
                    when(record.end)
                ),
            }];
        };
        let nodes = record.nodes.map(|list| format!(" on {}", self.recording.node_lists[list])).unwrap_or_default();
        let ending = match record.end <= self.recording.ends {
            true => format!("ran for {}", span(record.end - start)),
            false => "was still running when the record ends".into(),
        };
        let mut sentences =
            vec![format!("Recorded: job {who} waited {queued}. It started at {}{nodes}, and {ending}.", when(start))];
        let holders = self.holders();
        let jobs = if holders.len() > 1 { "jobs" } else { "job" };
        sentences.extend((!holders.is_empty()).then(|| {
            format!(
                "While it waited, its nodes ran {jobs} {}.",
                some_of(holders.iter().map(|&job| named(job)), MOST_NAMED)
            )
        }));
        sentences
    }

    /// Opens the simulated story. The record does not say why a job waited, so the causes come from there.
    pub fn comparison(&self, simulated_wait: Option<Seconds>) -> &'static str {
        let is_close = |(real, simulated): (Seconds, Seconds)| (real - simulated).0.abs() <= (real.0 / 4).max(60);
        match (self.record().wait(), simulated_wait) {
            (None, None) => "The rest is simulated.",
            (real, simulated) if real.zip(simulated).is_some_and(is_close) => {
                "The rest is simulated. The simulation agrees with the record on this job's wait."
            }
            _ => {
                "The rest is simulated. The simulation differs from the record for this job, so its causes may not \
                 be the real ones."
            }
        }
    }

    pub fn json(&self) -> Value {
        let record = self.record();
        let holders: Vec<_> = self.holders().into_iter().take(100).map(|job| self.trace.id_of(job)).collect();
        json!({
            "is_pending": record.is_pending(),
            "eligible": record.eligible.0,
            "start": record.start.map(|time| time.0),
            "wait_seconds": record.wait().map(|wait| wait.0),
            "nodes": record.nodes.map(|list| &self.recording.node_lists[list]),
            "in_the_way": holders,
        })
    }
}
