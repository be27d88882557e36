//! From recorded attempts to a trace: each once, and those from before the replay as its warm start.

use std::cmp::Reverse;

use super::row::{Attempt, NEVER_STARTED, Reader};
use crate::formats::traces::collector::trace_is_full;
use crate::formats::traces::{Reading, RowCounts, TraceFile};
use crate::formats::{Loaded, Notes, Origin, hostlist};
use crate::model::*;

pub fn into_trace(reader: Reader, reading: &Reading, heading: &Origin, notes: &mut Notes) -> Loaded<TraceFile> {
    let Reader { columns, mut builder, mut attempts, labels, rows, node_lists, typed, clock_changes, oddities, .. } =
        reader;
    let id = |attempt: &Attempt| &labels[attempt.id.clone()];
    if clock_changes > 0 && reading.dates.zone.is_none() {
        let cause = "the clocks changed during this trace, so waits across that night are an hour out";
        notes.warn(heading.problem(cause, "give the site's zone, as in --timezone Europe/Oslo"));
    }
    if attempts.iter().any(|attempt| id(attempt).contains('+')) {
        let cause = "heterogeneous jobs are not modelled: their parts start apart, and so sooner than in Slurm";
        notes.warn(heading.problem(cause, "allow for this when you read the result"));
    }
    oddities.into_iter().for_each(|cause| {
        notes.warn(heading.problem(cause, "check the export, or allow for this when you read the result"))
    });
    let mut fates = RowFates { of_row: vec![Fate::Repeated; rows.used as usize], rows };
    if !drop_repeats(&mut attempts, &labels) {
        let cause = "jobs that ran side by side share an id, as array tasks do in some exports, so no row is taken for a repeat";
        notes.warn(heading.problem(cause, "if exports overlap here, remove the repeated rows first"));
    }
    let times = attempts.iter().flat_map(|attempt| [attempt.submit, attempt.recorded.end]);
    let ends = times.filter(|&time| time < SimTime::NEVER).max().unwrap_or_default();
    let first_submit = attempts.first().map_or(SimTime::NEVER, |first| first.submit);
    if reading.from.is_some_and(|from| first_submit < SimTime::NEVER && from + Seconds::YEAR * 20 < first_submit) {
        return Err(Origin::named("from")
            .problem("it is over 20 years before the first job", "write it as a date, such as 2026-03-01"));
    }
    let warm_start = reading.from.or_else(|| evident_beginning(&attempts)).filter(|&from| from > first_submit);
    let mut earlier = Vec::new();
    attempts.retain(|Attempt { row, ask, recorded, .. }| {
        let is_earlier = warm_start.is_some_and(|from| recorded.end < from);
        let fate = match recorded.start {
            None if is_earlier || !reading.unstarted => Fate::NeverStarted,
            Some(_) if is_earlier => Fate::Earlier,
            _ => Fate::Used,
        };
        earlier.extend((is_earlier && recorded.start.is_some()).then(|| (ask.clone(), *recorded)));
        fates.note(*row, fate);
        fate == Fate::Used
    });
    for attempt in &mut attempts {
        fates.rows.still_running += u64::from(attempt.is_running);
        set_conditions(attempt, warm_start, ends, &node_lists);
        if !reading.has_begin_times
            && let Some(from) = warm_start.filter(|&from| attempt.submit < from)
        {
            attempt.submit = attempt.recorded.start.map_or(from, |start| start.min(from));
        }
    }
    if !attempts.is_sorted_by_key(|attempt| attempt.submit) {
        attempts.sort_by_key(|attempt| attempt.submit);
    }
    join_arrays(&mut attempts);

    let start = attempts.first().map_or(SimTime::default(), |first| first.submit);
    let (mut jobs, mut name) = (Vec::with_capacity(attempts.len()), String::new());
    builder.make_room_for(attempts.len());
    for attempt in attempts {
        jobs.push(attempt.recorded);
        name.clear();
        name.push_str(&labels[attempt.name.clone()]);
        attempt.numbers.1.inspect(|&index| name.extend(["_", itoa::Buffer::new().format(index)]));
        builder
            .push(id(&attempt), &name, attempt.submit, attempt.ask, attempt.work)
            .ok_or_else(|| trace_is_full().at(heading))?;
    }
    let mut trace = builder.finish(Clock { epoch: SimTime::default(), start });
    let has_eligible = columns.eligible.is_some();
    trace.recording = Some(Recording {
        jobs: jobs.into(),
        earlier,
        node_lists,
        warm_start,
        ends,
        has_eligible,
        has_starts: columns.start.is_some(),
    });
    Ok(TraceFile { trace, rows: fates.counts(), typed, ..TraceFile::default() })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Used,
    Repeated,
    NeverStarted,
    Earlier,
}

/// What became of each row that made an attempt. It is used if any of its tasks is.
struct RowFates {
    rows: RowCounts,
    of_row: Vec<Fate>,
}

impl RowFates {
    fn note(&mut self, row: u32, fate: Fate) {
        if self.of_row[row as usize] != Fate::Used {
            self.of_row[row as usize] = fate;
        }
    }

    fn counts(mut self) -> RowCounts {
        for fate in self.of_row {
            self.rows.leave_out(match fate {
                Fate::Used => continue,
                Fate::Repeated => "repeated",
                Fate::NeverStarted => NEVER_STARTED,
                Fate::Earlier => "that ended before the replay and count only as past usage",
            });
            self.rows.used -= 1;
        }
        self.rows
    }
}

/// Overlapping exports show one attempt several times, each further on. The furthest is kept.
/// Tells whether ids tell attempts apart, without which none is dropped.
fn drop_repeats(attempts: &mut Vec<Attempt>, labels: &str) -> bool {
    let id = |attempt: &Attempt| &labels[attempt.id.clone()];
    let progress = |Attempt { recorded, work, .. }: &Attempt| {
        (
            recorded.start.unwrap_or(SimTime::NEVER),
            Reverse(work.run_time),
            work.exit == Outcome::Completed,
            recorded.end,
        )
    };
    let order = |a: &Attempt, b: &Attempt| {
        (a.submit, a.numbers).cmp(&(b.submit, b.numbers)).then_with(|| (id(a), progress(a)).cmp(&(id(b), progress(b))))
    };
    attempts.sort_by(order);
    let is_same = |later: &Attempt, kept: &Attempt| {
        later.submit == kept.submit
            && later.recorded.start.is_none_or(|start| Some(start) == kept.recorded.start)
            && id(later) == id(kept)
    };
    let ends_twice =
        |[a, b]: &[Attempt; 2]| is_same(b, a) && a.is_over && b.is_over && a.recorded.end != b.recorded.end;
    // A spoilt row or two is no reason to count overlapping exports twice.
    let are_distinct = attempts.array_windows().filter(|pair| ends_twice(pair)).count() * 20 <= attempts.len();
    attempts.dedup_by(|later, kept| are_distinct && is_same(later, kept));
    are_distinct
}

/// sacct's `-S` keeps only jobs that had not ended by then. So in a long trace a few early jobs, none of which ends for
/// far longer than is usual, were running or queued when the export began.
fn evident_beginning(attempts: &[Attempt]) -> Option<SimTime> {
    let (first, last) = (attempts.first()?.submit, attempts.last()?.submit);
    let first_end = attempts.iter().map(|attempt| attempt.recorded.end).min()?;
    let early = attempts.partition_point(|attempt| attempt.submit < first_end);
    let usual_gap = (last - first).0 / attempts.len() as i64;
    let is_evident =
        attempts.len() >= 200 && early * 4 <= attempts.len() && (first_end - first).0 > (100 * usual_gap).max(6 * 3600);
    is_evident.then_some(first_end)
}

fn set_conditions(
    attempt: &mut Attempt,
    warm_start: Option<SimTime>,
    export_ends: SimTime,
    node_lists: &IdVec<NodeListId, String>,
) {
    let Recorded { eligible, start, end, nodes, .. } = attempt.recorded;
    // Holds, dependencies and begin times all show only as a later Eligible.
    let (mut begin, mut inheritance) = (eligible, Inheritance::default());
    if let Some(from) = warm_start.filter(|&from| start.map_or(eligible, |start| start.min(eligible)) < from) {
        begin = start.map_or(from, |start| start.clamp(attempt.submit, from));
        inheritance.queued_since = Some(eligible.min(begin));
        let names = || nodes.and_then(|list| hostlist::expand(&node_lists[list]).ok()).unwrap_or_default();
        inheritance.running_on = start.filter(|&start| start < from).map(|_| names());
    }
    // A job that never started takes up its place in the queue, but brings no work.
    inheritance.withdrawn_at = start.is_none().then_some(end.min(export_ends + Seconds::ONE));
    let inheritance = (inheritance != Inheritance::default()).then(|| Box::new(inheritance));
    let begin = Some(begin).filter(|&begin| begin > attempt.submit);
    attempt.ask.conditions = (begin.is_some() || inheritance.is_some())
        .then(|| Box::new(Conditions { begin, inheritance, ..Conditions::default() }));
}

/// Neighbouring tasks of one array that ask for the same wait as one, as they did in Slurm.
fn join_arrays(attempts: &mut [Attempt]) {
    let terms = |Attempt { numbers, submit, ask, work, .. }: &Attempt| {
        let was_cut_short = matches!(work.exit, Outcome::Preempted | Outcome::NodeFail);
        (numbers.0, numbers.1.is_some(), *submit, ask.user, ask.account, ask.request, ask.time_limit, was_cut_short)
    };
    let alike = |a: &Attempt, b: &Attempt| {
        a.numbers.1.is_some() && terms(a) == terms(b) && a.ask.conditions == b.ask.conditions
    };
    for tasks in attempts.chunk_by_mut(alike) {
        let task_count = tasks.len() as u32;
        for (position, task) in (0..).zip(tasks) {
            if let Some(index) = task.numbers.1 {
                // Slurm accepted the array, so its size is not checked again.
                task.ask.conditions.get_or_insert_default().array =
                    Some(ArrayTask { index, position, task_count, highest_index: 0, throttle: None });
            }
        }
    }
}
