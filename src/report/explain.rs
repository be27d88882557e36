//! One job's story in plain words, and as JSON.

use serde::Serialize;
use serde_json::json;

use super::causes::label;
use super::quotas;
use super::recorded_story::RecordedStory;
use super::terminal::{hanging, wrapped};
use super::units::{counted, moment, some_of, span};
use crate::analysis::lints::limits_met;
use crate::analysis::record_of;
use crate::base::{JobId, Seconds, SimTime};
use crate::formats::write_all_options;
use crate::model::{Attempt, Cause, Counted, Outcome, PriorityByFactor, Reason, Run, WatchSample};
use crate::scenario::Input;
use crate::study::explain::{Remedy, Story};

/// A longer story is told by cause.
const MOST_STRETCHES: usize = 10;
const MOST_NAMED: usize = 3;
const MOST_LISTED: usize = 100;

pub struct Explanation<'a> {
    pub input: &'a Input,
    pub run: Run<'a>,
    pub job: JobId,
    pub story: &'a Story,
}

#[derive(Clone, Copy)]
struct Stretch<'a> {
    seen: &'a WatchSample,
    length: Seconds,
}

#[derive(Serialize)]
struct Change {
    options: Vec<String>,
    in_place_of: Vec<String>,
    start: i64,
    gets_less: bool,
}

impl<'a> Explanation<'a> {
    fn recorded(&self) -> Option<RecordedStory<'a>> {
        let (input, trace) = (self.input, self.run.trace);
        Some(RecordedStory { input, trace, recording: record_of(&input.scenario, trace)?, job: self.job })
    }

    /// With its value and its owner, in brackets.
    fn limit_in_full(&self, reason: Reason) -> String {
        let limits = self.run.ledger.jobs[self.job]
            .charged_to
            .map(|charged_to| limits_met(self.run.site, charged_to, reason))
            .unwrap_or_default();
        if limits.is_empty() { String::new() } else { format!(" ({})", limits.join("; ")) }
    }

    /// When it left the queue for good.
    fn left_queue(&self) -> SimTime {
        let ledger = self.run.ledger;
        let waited = ledger
            .delays_of(self.job)
            .iter()
            .fold(self.run.trace.jobs[self.job].submit, |time, delay| time + delay.length);
        ledger.last_attempt(self.job).map_or(waited, |attempt| attempt.start)
    }

    fn stretches(&self) -> Vec<Stretch<'a>> {
        let ledger = self.run.ledger;
        let starts: Vec<_> =
            ledger.attempts.iter().filter(|attempt| attempt.job == self.job).map(|attempt| attempt.start).collect();
        let stretch = |(place, seen): (usize, &'a WatchSample)| {
            let next = ledger.watch_samples.get(place + 1).map_or(self.left_queue(), |next| next.time);
            let end = starts.iter().copied().filter(|&start| start >= seen.time).fold(next, SimTime::min);
            Stretch { seen, length: end - seen.time }
        };
        ledger.watch_samples.iter().enumerate().map(stretch).filter(|stretch| stretch.length > Seconds::ZERO).collect()
    }

    fn jobs(&self, jobs: &[JobId]) -> String {
        let trace = self.run.trace;
        let names = jobs.iter().map(|&job| format!("{} ({})", trace.id_of(job), trace.users[trace.jobs[job].ask.user]));
        format!("job{} {}", if jobs.len() > 1 { "s" } else { "" }, some_of(names, MOST_NAMED))
    }

    fn tell(&self, WatchSample { cause, in_the_way, time, .. }: &WatchSample) -> String {
        let (site, others) = (self.run.site, self.jobs(in_the_way));
        let naming = |plain: &str, with_jobs: String| {
            if in_the_way.is_empty() { plain.into() } else { format!("{plain} {with_jobs}") }
        };
        if let Some((plain, lead)) = quotas::telling(*cause).filter(|_| site.kueue.is_some()) {
            return naming(plain, format!("{lead} {others}."));
        }
        match cause {
            Cause::Limit(Reason::JobArrayTaskLimit) => naming(
                "Its array had as many tasks running as it allows (JobArrayTaskLimit).",
                format!("They were {others}."),
            ),
            Cause::Limit(limit @ Reason::Limit(_, kind, _)) if kind.counted() != Counted::Job => naming(
                &format!("It would have gone over the limit {limit}{}.", self.limit_in_full(*limit)),
                format!("Counted against that: {others}."),
            ),
            Cause::Limit(limit) => {
                format!("Its request by itself breaks the rule {limit}{}.", self.limit_in_full(*limit))
            }
            Cause::Dependency => naming("Its dependency was not met.", format!("It needed {others}.")),
            Cause::Deferred if self.run.trace.jobs[self.job].ask.is_inherited() => {
                "This was before the replay began, and is as recorded.".into()
            }
            Cause::Deferred if self.run.trace.recording.is_some() => {
                "It was held, or had a dependency or a begin time: sacct does not say which.".into()
            }
            Cause::Deferred => "It was held, or its begin time had not come.".into(),
            Cause::Reservation => {
                let limit = self.story.as_submitted.time_limit.unwrap_or(Seconds::YEAR);
                let near = site.reservations.iter().filter(|reservation| {
                    reservation.occurrence(*time, *time).is_some_and(|next| next.start < *time + limit)
                });
                let names: Vec<_> = near.map(|reservation| reservation.name.clone()).collect();
                format!(
                    "A reservation kept it from free nodes, or its own had not begun{}{}.",
                    if names.is_empty() { "" } else { ": " },
                    some_of(names.into_iter(), MOST_NAMED)
                )
            }
            Cause::NodesNotReady => "Nodes had room for it, but were running an Epilog, or powering up or down.".into(),
            Cause::NodesDown => "The nodes that it needs were down or draining.".into(),
            Cause::Priority => naming(
                "Nothing was free for it, and it was not first in line (Priority).",
                format!("Ahead of it: {others}."),
            ),
            Cause::NoFreeCard => naming(
                "It was first in line, and too few GPUs of its type were free (Resources).",
                format!("They were held by {others}."),
            ),
            Cause::NoFreeCores => naming(
                "It was first in line, and too few cores or too little memory were free (Resources).",
                format!("They were held by {others}."),
            ),
            Cause::StrandedByCores => naming(
                "GPUs were free, but their nodes had too few free cores.",
                format!("Those were held by {others}."),
            ),
            Cause::StrandedByMemory => naming(
                "GPUs were free, but their nodes had too little free memory.",
                format!("That was held by {others}."),
            ),
            Cause::Fragmentation => naming(
                "Enough GPUs were free, but not together as it needs them.",
                format!("The nodes were shared with {others}."),
            ),
            Cause::BackfillReservation => naming(
                "It would have fitted, but backfill kept that room for a job ahead, which it would have delayed.",
                format!("Ahead of it: {others}."),
            ),
            Cause::NotReached => {
                naming("It would have fitted, but no scheduler pass had reached it.", format!("Ahead of it: {others}."))
            }
            Cause::BeforeReplay => "It was in the recorded queue.".into(),
            other => label(*other),
        }
    }

    fn evictor(&self, attempt: &Attempt) -> Option<String> {
        let mut admissions = self.run.ledger.admissions.iter();
        let (why, by) =
            admissions.find(|admission| admission.job == self.job && admission.during.end >= attempt.end)?.eviction?;
        (attempt.outcome == Outcome::Preempted).then_some(format!(" for {}, by the rule {why:?}", self.jobs(&[by?])))
    }

    fn change(&self, Remedy { variant, start }: &Remedy) -> Change {
        let [old, new] =
            [&self.story.as_submitted, variant].map(|form| write_all_options(&form.request, form.time_limit));
        let only_in = |these: &[String], others: &[String]| {
            these.iter().filter(|option| !others.contains(option)).cloned().collect()
        };
        Change {
            options: only_in(&new, &old),
            in_place_of: only_in(&old, &new),
            start: start.0,
            gets_less: variant.gets_less,
        }
    }

    /// At the sighting that began its longest stretch in the queue.
    fn priority(&self) -> Option<(SimTime, &'a PriorityByFactor)> {
        let queued = self.stretches().into_iter().filter(|stretch| stretch.seen.priority.is_some());
        let seen = queued.max_by_key(|stretch| stretch.length)?.seen;
        Some((seen.time, seen.priority.as_ref()?))
    }

    fn opening(&self) -> String {
        let (Run { trace, ledger, .. }, job) = (self.run, self.job);
        let options = write_all_options(&self.story.as_submitted.request, self.story.as_submitted.time_limit);
        let who = format!(
            "Job {} ({}{}{}{})",
            trace.id_of(job),
            Some(trace.name_of(job))
                .filter(|name| *name != trace.id_of(job))
                .map_or("user ".into(), |name| format!("{name} of ")),
            trace.users[trace.jobs[job].ask.user],
            if options.is_empty() { "" } else { ", " },
            options.join(" ")
        );
        let (fate, delays) = (ledger.jobs[job], ledger.delays_of(job));
        let reason = fate.reason.map_or(String::new(), |reason| format!(" ({reason})"));
        let before = delays.iter().filter(|delay| !delay.is_wait).fold(Seconds::ZERO, |sum, delay| sum + delay.length);
        let before = if before > Seconds::ZERO {
            format!(" Before that it was not eligible for {}.", span(before))
        } else {
            String::new()
        };
        let earlier = ledger.attempts.entries().filter(|&(id, attempt)| attempt.job == job && Some(id) != fate.attempt);
        let before = match earlier.fold(Seconds::ZERO, |sum, (_, attempt)| sum + attempt.wait()) {
            Seconds::ZERO => before,
            waited => format!("{before} Its earlier attempts had waited {}.", span(waited)),
        };
        match (ledger.last_attempt(job), delays.iter().filter(|delay| delay.is_wait).max_by_key(|delay| delay.length)) {
            (Some(attempt), Some(most)) => format!(
                "{who} waited {}. The main cause, for {}: {}.{before}",
                span(attempt.wait()),
                span(most.length),
                label(most.cause)
            ),
            (Some(_), None) => format!("{who} started as soon as it was eligible.{before}"),
            (None, _) if fate.outcome == Outcome::Rejected => format!("{who} was refused at submission{reason}."),
            (None, _) if fate.outcome == Outcome::Cancelled => {
                format!("{who} was cancelled before it started{reason}.")
            }
            (None, _) => format!("{who} never started{reason}."),
        }
    }

    pub fn text(&self) -> String {
        let (Run { site, ledger, .. }, input, mut stretches) = (self.run, self.input, self.stretches());
        let (recorded, mut lines) = (self.recorded(), Vec::new());
        if let Some(story) = &recorded {
            lines.extend(story.sentences());
            lines.push(story.comparison(ledger.last_attempt(self.job).map(Attempt::wait)).into());
        }
        // The replay has to do something with a pending job. That is no part of its story.
        let is_pending = recorded.is_some_and(|story| story.record().is_pending());
        lines.extend((!is_pending).then(|| self.opening()));
        let row = |time, length: String, text: &str| {
            let start = format!("  {}  {length:>11}  ", moment(input, time));
            hanging(&start, &" ".repeat(start.len()), text)
        };
        if stretches.len() > MOST_STRETCHES {
            lines.push(format!(
                "The cause changed {} times. Each row has the total for one cause, and when it first applied:",
                stretches.len() - 1
            ));
            let all = std::mem::take(&mut stretches);
            for stretch in &all {
                match stretches.iter_mut().find(|first| first.seen.cause == stretch.seen.cause) {
                    Some(first) => first.length += stretch.length,
                    None => stretches.push(*stretch),
                }
            }
        }
        let mut timeline: Vec<_> = stretches
            .iter()
            .map(|stretch| (stretch.seen.time, span(stretch.length), self.tell(stretch.seen)))
            .collect();
        if stretches.is_empty() {
            lines.extend(
                ledger
                    .delays_of(self.job)
                    .iter()
                    .map(|delay| format!("  {:>11}  {}", span(delay.length), label(delay.cause))),
            );
        }
        let attempts: Vec<_> = ledger.attempts.iter().filter(|attempt| attempt.job == self.job).collect();
        if is_pending {
            lines.extend(timeline.into_iter().map(|(time, length, text)| row(time, length, &text)));
            lines.extend(
                attempts.first().map(|attempt| {
                    format!("In the simulation there is room for it at {}.", moment(input, attempt.start))
                }),
            );
            return wrapped(lines);
        }
        for attempt in &attempts {
            let nodes = ledger.holdings_of(attempt).iter().map(|held| {
                let devices: Vec<_> = held.devices.iter().map(|index| index.to_string()).collect();
                format!(
                    "{}{}{}",
                    site.cluster.nodes[held.node].name,
                    if devices.is_empty() { "" } else { ":" },
                    devices.join(",")
                )
            });
            let text = format!(
                "It started on {}, ran for {}, and ended as {}{}.",
                some_of(nodes, MOST_NAMED),
                span(attempt.elapsed()),
                attempt.outcome.name(),
                self.evictor(attempt).unwrap_or_default()
            );
            timeline.push((attempt.start, String::new(), text));
        }
        timeline.sort_by_key(|&(time, ..)| time);
        lines.extend(timeline.into_iter().map(|(time, length, text)| row(time, length, &text)));
        lines.extend(self.priority().map(|(time, (priority, factors))| {
            let parts: Vec<_> = factors
                .iter()
                .filter(|(_, part)| part.abs() >= 1.0)
                .map(|(name, part)| format!("{name} {}", part.trunc()))
                .collect();
            match parts.is_empty() {
                true => "No factor gave it any priority, so its place followed the order of submission.".into(),
                false => format!("At {} its priority was {priority}: {}.", moment(input, time), parts.join(", ")),
            }
        }));
        for (place, remedy) in self.story.remedies.iter().enumerate() {
            let Change { options, in_place_of, gets_less, .. } = self.change(remedy);
            let what = match (options.join(" "), in_place_of.join(" ")) {
                (new, old) if new.is_empty() => format!("ithout {old}"),
                (new, old) if old.is_empty() => format!("ith {new}"),
                (new, old) => format!("ith {new} in place of {old}"),
            };
            let sooner =
                attempts.last().map_or(String::new(), |last| format!(", {} sooner", span(last.start - remedy.start)));
            let proviso = if gets_less { ", if it can run with that" } else { "" };
            lines.push(format!(
                "{}{what}, it starts at {}{sooner}{proviso}. A second simulation confirms this.",
                if place == 0 { "W" } else { "Or w" },
                moment(input, remedy.start)
            ));
        }
        let waited = attempts.last().is_none_or(|last| last.wait() > Seconds::ZERO);
        if self.story.remedies.is_empty() && self.story.changes_tried > 0 && waited {
            lines.push(format!(
                "No single change to its request would have started it much sooner. We tried {}.",
                counted(self.story.changes_tried as u64, "kind")
            ));
        }
        wrapped(lines)
    }

    pub fn json(&self) -> String {
        format!("{:#}", self.as_value())
    }

    pub(super) fn as_value(&self) -> serde_json::Value {
        let (Run { trace, ledger, .. }, job) = (self.run, self.job);
        let limit = |cause: Cause| cause.limit().map(|limit| limit.to_string());
        let stretches = self.stretches().into_iter().map(|Stretch { seen, length }| {
            let others: Vec<_> = seen.in_the_way.iter().take(MOST_LISTED).map(|&other| trace.id_of(other)).collect();
            json!({ "from": seen.time.0, "seconds": length.0, "cause": seen.cause.name(), "limit": limit(seen.cause), "in_the_way": others, "text": self.tell(seen) })
        });
        let causes = ledger.delays_of(job).iter().map(|delay| {
            json!({ "cause": delay.cause.name(), "limit": limit(delay.cause), "seconds": delay.length.0, "is_wait": delay.is_wait })
        });
        let priority = self.priority().map(|(time, (priority, factors))| {
            json!({ "at": time.0, "total": priority, "factors": factors.iter().copied().collect::<std::collections::BTreeMap<_, _>>() })
        });
        let (fate, attempt) = (ledger.jobs[job], ledger.last_attempt(job));
        json!({
            "format": 1,
            "id": trace.id_of(job),
            "name": trace.name_of(job),
            "user": trace.users[trace.jobs[job].ask.user],
            "outcome": if self.recorded().is_some_and(|story| story.record().is_pending()) { Outcome::Pending } else { fate.outcome }.name(),
            "recorded": self.recorded().map(|story| story.json()),
            "reason": fate.reason.map(|reason| reason.to_string()),
            "submit": trace.jobs[job].submit.0,
            "eligible": ledger.eligible(job).map(|time| time.0),
            "start": attempt.map(|attempt| attempt.start.0),
            "wait_seconds": attempt.map(|attempt| attempt.wait().0),
            "causes": causes.collect::<Vec<_>>(),
            "stretches": stretches.collect::<Vec<_>>(),
            "priority": priority,
            "changes": self.story.remedies.iter().map(|remedy| self.change(remedy)).collect::<Vec<_>>(),
            "remedies_not_tried_because": null,
        })
    }
}
