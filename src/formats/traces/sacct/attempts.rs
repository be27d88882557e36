//! From recorded attempts to a trace: each once, and those from before the replay as its warm start.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::FxHashMap;

use super::row::{Attempt, NEVER_STARTED, Reader};
use super::{neighbours, present};
use crate::base::size_limit::trace_is_full;
use crate::base::{Clock, Id, IdVec, JobId, NodeListId, Origin, Result, Seconds, SimTime, quoted};
use crate::formats::hostlist;
use crate::formats::traces::file::{Gaps, Reading, RowCounts, TraceFile};
use crate::model::{
    After, ArrayTask, Component, Conditions, Dependency, Exemption, Inheritance, Outcome, Prerequisite, Recorded,
    Recording,
};
use crate::settings::Notes;

const ALLOW_FOR_IT: &str = "check the export, or allow for this when you read the result";

/// Drops the rows that their neighbours show to be no job of this cluster's history, and warns of what else is odd.
fn check_rows(
    reader: &mut Reader,
    fates: &mut RowFates,
    reading: &Reading,
    heading: &Origin,
    notes: &mut Notes,
) -> Result<()> {
    let Reader { attempts, labels, timer, .. } = reader;
    let id = |attempt: &Attempt| &labels[attempt.id.clone()];
    let own_cluster = neighbours::own_cluster(&reader.clusters, reading.cluster.as_deref());
    if let Some(cluster_name) = own_cluster.map_err(|fault| fault.at(heading))? {
        fates.drop_where(attempts, Fate::OtherCluster, |attempt| ![cluster_name, u32::MAX].contains(&attempt.cluster));
    }
    if !neighbours::drop_repeats(attempts, labels) {
        let cause = "jobs that ran side by side share an id, as array tasks do in some exports, so no row is taken \
            for a repeat";
        notes.warn(heading.problem(cause, "if exports overlap here, remove the repeated rows first"));
    }
    let is_runaway = neighbours::runaway_test(attempts);
    if !attempts.is_empty() && attempts.iter().all(&is_runaway) {
        let cause =
            "every job seems to run far past its time limit; with no other job to go by, they are replayed as recorded";
        notes.warn(heading.problem(cause, "check for runaway jobs with: sacctmgr show runawayjobs"));
    } else if let Some(runaway) = attempts.iter().find(|attempt| is_runaway(attempt)) {
        let cause = format!(
            "runaway jobs, which seem to run far past their time limits, are left out, such as {}",
            quoted(id(runaway))
        );
        notes.warn(heading.problem(cause, "list and close them with: sacctmgr show runawayjobs"));
        fates.drop_where(attempts, Fate::Runaway, is_runaway);
    }
    neighbours::link_parts(attempts, labels, &reader.allocations);

    if timer.has_clock_change && reading.dates.zone.is_none() {
        let cause = "the clocks changed during this trace, so waits across that night are an hour out";
        notes.warn(heading.problem(cause, "give the site's zone, as in --timezone Europe/Oslo"));
    }
    let starts_early =
        |attempt: &Attempt| attempt.recorded.start.is_some_and(|start| start + Seconds::MINUTE < attempt.submit);
    let found = [
        (
            attempts.iter().any(starts_early),
            "some jobs start before they were submitted, and their recorded waits count as 0",
        ),
        (
            timer.has_wrong_elapsed,
            "in some rows Elapsed is not the time from Start to End, and the likelier of the two is used",
        ),
        (
            timer.has_unclear_elapsed,
            "an Elapsed such as 3:30 is read as minutes and seconds, though a spreadsheet means hours and minutes",
        ),
    ];
    let found = found.into_iter().filter_map(|(is_found, cause)| is_found.then_some(cause));
    let causes: BTreeSet<_> = found.chain(reader.oddities.iter().copied()).collect();
    causes.into_iter().for_each(|cause| notes.warn(heading.problem(cause, ALLOW_FOR_IT)));
    Ok(())
}

pub fn into_trace(mut reader: Reader, reading: &Reading, heading: &Origin, notes: &mut Notes) -> Result<TraceFile> {
    let rows = std::mem::take(&mut reader.rows);
    std::mem::take(&mut reader.odd_rows).judge(rows.used, heading, notes)?;
    let mut fates = RowFates { of_row: vec![Fate::Repeated; rows.used as usize], rows };
    check_rows(&mut reader, &mut fates, reading, heading, notes)?;
    let cut_off = present::settle_moment(&reader, heading)?;
    let Reader { columns, mut builder, mut attempts, labels, node_lists, allocations, row_requests, .. } = reader;
    let id = |attempt: &Attempt| &labels[attempt.id.clone()];
    let times = attempts.iter().flat_map(|attempt| [attempt.submit, attempt.recorded.end]);
    let ends = times.filter(|&time| time < SimTime::NEVER).max().unwrap_or_default();
    let first_submit = attempts.first().map_or(SimTime::NEVER, |first| first.submit);
    if reading.from.is_some_and(|from| first_submit < SimTime::NEVER && from + Seconds::YEAR * 20 < first_submit) {
        return Err(Origin::named("from")
            .problem("it is over 20 years before the first job", "write it as a date, such as 2026-03-01"));
    }
    let warm_start =
        reading.from.or_else(|| evident_beginning(&attempts)).filter(|&from| from > first_submit && cut_off.is_none());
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
        neighbours::allow_overrun(attempt);
        set_conditions(attempt, warm_start, ends, &node_lists);
        if attempt.is_running && cut_off.is_some() {
            attempt.recorded.end = SimTime::NEVER;
        }
        if !reading.has_begin_times
            && let Some(from) = warm_start.filter(|&from| attempt.submit < from)
        {
            attempt.submit = attempt.recorded.start.map_or(from, |start| start.min(from));
        }
    }
    if reading.has_begin_times {
        submit_parts_together(&mut attempts, &node_lists);
    }
    if !attempts.is_sorted_by_key(|attempt| attempt.submit) {
        attempts.sort_by_key(|attempt| attempt.submit);
    }
    join_arrays(&mut attempts);
    join_components(&mut attempts, &labels);
    chain_parts(&mut attempts);
    let queue = if cut_off.is_some() { present::queue(&attempts, &labels) } else { BTreeMap::new() };
    let billed_for = |(place, attempt): (usize, &Attempt)| Some((JobId::at(place), attempt.billed_for?));
    let billed_as_first = attempts.iter().enumerate().filter_map(billed_for).collect();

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
        allocations,
        warm_start,
        ends,
        has_eligible,
        has_starts: columns.start.is_some(),
        cut_off,
        queue,
    });
    Ok(TraceFile {
        trace,
        rows: fates.counts(),
        gaps: Gaps::Unknown,
        row_requests,
        billed_as_first,
        ..TraceFile::default()
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Used,
    Repeated,
    NeverStarted,
    Earlier,
    OtherCluster,
    Runaway,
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

    fn drop_where(&mut self, attempts: &mut Vec<Attempt>, fate: Fate, is_dropped: impl Fn(&Attempt) -> bool) {
        attempts.extract_if(.., |attempt| is_dropped(attempt)).for_each(|attempt| self.note(attempt.row, fate));
    }

    fn counts(mut self) -> RowCounts {
        for fate in self.of_row {
            self.rows.leave_out(match fate {
                Fate::Used => continue,
                Fate::Repeated => "repeated",
                Fate::NeverStarted => NEVER_STARTED,
                Fate::OtherCluster => "of other clusters",
                Fate::Runaway => "of runaway jobs",
                Fate::Earlier => "that ended before the replay and count only as past usage",
            });
            self.rows.used -= 1;
        }
        self.rows
    }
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
    // In a short trace, it takes a gap after the early jobs that dwarfs all the rest.
    let after_gap = |pair: &[Attempt]| {
        Some(pair[1].submit).filter(|&next| next - pair[0].submit > ((last - next) * 3).max(Seconds::WEEK))
    };
    is_evident
        .then_some(first_end)
        .or_else(|| attempts[..early.min(attempts.len() / 4 + 1)].windows(2).rev().find_map(after_gap))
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

/// The later part of a resized job never queued. It is submitted with the earlier part, and takes over its nodes.
fn submit_parts_together(attempts: &mut [Attempt], node_lists: &IdVec<NodeListId, String>) {
    let mut submitted = FxHashMap::default();
    for attempt in attempts.iter_mut().filter(|attempt| attempt.was_resized || attempt.continues.is_some()) {
        if let Some(&submit) = attempt.continues.and_then(|row| submitted.get(&row)) {
            let names = attempt.recorded.nodes.and_then(|list| hostlist::expand(&node_lists[list]).ok());
            (attempt.submit, attempt.ask.conditions) = (submit, None);
            let inheritance = attempt.ask.inheritance_mut();
            // Slurm checked the job against its limits once, and the two parts never count at the same time.
            (inheritance.running_on, inheritance.exemption) = (Some(names.unwrap_or_default()), Exemption::JobLimits);
        } else {
            attempt.continues = None;
        }
        submitted.insert(attempt.row, attempt.submit);
    }
}

/// Makes each later part that was submitted with its earlier part wait for the end of it.
fn chain_parts(attempts: &mut [Attempt]) {
    let mut parts = FxHashMap::<u32, (JobId, SimTime)>::default();
    for (place, attempt) in attempts.iter_mut().enumerate() {
        let earlier = attempt.continues.and_then(|row| parts.get(&row)).filter(|(_, submit)| *submit == attempt.submit);
        if let Some(&(earlier, _)) = earlier {
            let prerequisites = vec![Prerequisite { after: After::End, jobs: earlier..earlier.plus(1) }];
            attempt.ask.conditions.get_or_insert_default().dependency = Some(Dependency { any: false, prerequisites });
        }
        parts.extend(attempt.was_resized.then_some((attempt.row, (JobId::at(place), attempt.submit))));
    }
}

/// Neighbouring tasks of one array that ask for the same wait as one, as they did in Slurm.
fn join_arrays(attempts: &mut [Attempt]) {
    let terms = |Attempt { numbers, submit, ask, work, .. }: &Attempt| {
        let was_cut_short = matches!(work.exit, Outcome::Preempted | Outcome::NodeFail);
        (numbers.0, numbers.1.is_some(), *submit, ask.user, ask.account, ask.request, ask.time_limit, was_cut_short)
    };
    let alike = |a: &Attempt, b: &Attempt| {
        let is_whole = |task: &Attempt| task.continues.is_none() && task.billed_for.is_none();
        a.numbers.1.is_some()
            && is_whole(a)
            && is_whole(b)
            && terms(a) == terms(b)
            && a.ask.conditions == b.ask.conditions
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

/// The rows `12+0`, `12+1` and so on are one heterogeneous job, whose components start together.
fn join_components(attempts: &mut [Attempt], labels: &str) {
    let is_component = |attempt: &Attempt| {
        labels[attempt.id.clone()].trim_end_matches('+').contains('+') && attempt.continues.is_none()
    };
    let belong_together = |a: &Attempt, b: &Attempt| {
        (a.numbers, a.submit, a.ask.user) == (b.numbers, b.submit, b.ask.user)
            && a.ask.conditions == b.ask.conditions
            && is_component(a)
            && is_component(b)
    };
    for components in attempts.chunk_by_mut(belong_together).filter(|components| components.len() > 1) {
        let count = components.len() as u32;
        for (position, attempt) in (0..).zip(components) {
            attempt.ask.conditions.get_or_insert_default().component = Some(Component { position, count });
        }
    }
}
