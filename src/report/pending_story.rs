//! What `explain` says of a job that is still waiting.

use serde_json::json;

use super::explain::Explanation;
use super::forecast::Answer;
use super::terminal::wrapped;
use super::units::{moment, span};
use crate::base::JobId;

pub struct PendingStory<'a> {
    /// In the history of `answer`.
    pub job: JobId,
    /// `None` if sacct's export does not have the job as eligible.
    pub so_far: Option<Explanation<'a>>,
    pub answer: Answer<'a>,
}

impl PendingStory<'_> {
    pub fn text(&self) -> String {
        let (history, trace) = (self.answer.history, &self.answer.history.trace);
        let (job, when) = (&trace.jobs[self.job], |time| moment(self.answer.input, time));
        let opening = || {
            wrapped(vec![format!(
                "Recorded: job {} ({}) was submitted at {}, and was still pending {} later.",
                trace.id_of(self.job),
                trace.users[job.ask.user],
                when(job.submit),
                span(history.at - job.submit)
            )])
        };
        let so_far = self.so_far.as_ref().map_or_else(opening, Explanation::text);
        let forecast = [vec!["Forecast:".into()], self.answer.sentences(), self.answer.notes()].concat();
        format!("{so_far}\n{}", wrapped(vec![forecast.join(" ")]))
    }

    pub fn json(&self) -> String {
        let trace = &self.answer.history.trace;
        let (job, id, name) = (&trace.jobs[self.job], trace.id_of(self.job), trace.name_of(self.job));
        let user = &trace.users[job.ask.user];
        let plain = || json!({ "format": 1, "id": id, "name": name, "user": user, "outcome": "pending", "submit": job.submit.0 });
        let mut all = self.so_far.as_ref().map_or_else(plain, Explanation::as_value);
        all["forecast"] = json!(self.answer.forecast.jobs.first().map(|job| self.answer.job_json(job)));
        format!("{all:#}")
    }
}
