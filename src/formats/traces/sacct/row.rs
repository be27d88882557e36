//! One row of sacct: an attempt at a job, or a step of one.

use std::collections::BTreeSet;
use std::ops::Range;

use csv::StringRecord;
use rustc_hash::FxHashMap;

use super::columns::Columns;
use super::request::{self, Typed};
use crate::formats::dates::Dates;
use crate::formats::sbatch::{self, push_scheduling_options};
use crate::formats::traces::RowCounts;
use crate::formats::traces::collector::trace_is_full;
use crate::formats::values::{self, slurm_time};
use crate::formats::{Fault, Parsed};
use crate::model::*;

/// One run of one job, or its stay in the queue if it never ran.
#[derive(Clone)]
pub struct Attempt {
    /// Within [`Reader::labels`].
    pub id: Range<usize>,
    pub name: Range<usize>,
    /// The job's number, and its index if it is an array task.
    pub numbers: (Option<u64>, Option<u32>),
    /// Counts the rows, of which one can stand for many tasks.
    pub row: u32,
    pub submit: SimTime,
    /// Whether the row shows it as ended.
    pub is_over: bool,
    pub is_running: bool,
    pub ask: Ask,
    pub work: Work,
    pub recorded: Recorded,
}

pub struct Reader {
    pub columns: Columns,
    dates: Dates,
    pub builder: TraceBuilder,
    pub attempts: Vec<Attempt>,
    pub labels: String,
    pub rows: RowCounts,
    pub node_lists: IdVec<NodeListId, String>,
    pub typed: Vec<Typed>,
    /// Rows whose Elapsed is an hour more or less than from Start to End.
    pub clock_changes: u64,
    /// Things to warn of.
    pub oddities: BTreeSet<&'static str>,
    node_list_ids: FxHashMap<String, NodeListId>,
    requests: FxHashMap<String, (RequestId, Option<f32>)>,
    key: String,
}

#[derive(Clone, Copy)]
struct Cells<'a>(&'a StringRecord);

impl<'a> Cells<'a> {
    fn text(self, column: Option<usize>) -> &'a str {
        column.and_then(|column| self.0.get(column)).unwrap_or_default()
    }

    fn known(self, column: Option<usize>) -> Option<&'a str> {
        let blanks = ["", "Unknown", "None", "N/A", "INVALID", "Partition_Limit", "NaT", "NaN", "None assigned"];
        Some(self.text(column)).filter(|text| !blanks.iter().any(|word| word.eq_ignore_ascii_case(text)))
    }

    fn parse<T>(self, column: Option<usize>, field: &str, parse: impl FnOnce(&str) -> Parsed<T>) -> Parsed<Option<T>> {
        self.known(column).map(parse).transpose().map_err(|fault| fault.within(field))
    }
}

/// A data frame writes `3 days 00:00:00`.
fn span(text: &str) -> Parsed<Seconds> {
    match text.as_bytes().contains(&b' ').then(|| text.split_once(" day")).flatten() {
        Some((days, clock)) => slurm_time(&format!("{days}-{}", clock.trim_start_matches(['s', ',', ' ']))),
        None => slurm_time(text.strip_suffix(".0").unwrap_or(text)),
    }
}

fn outcome(state: &str, exit_code: Option<&str>) -> Outcome {
    // A narrow column cuts a long state short, so the first letters decide.
    let mut start = [0; 4];
    start.iter_mut().zip(state.bytes()).for_each(|(letter, own)| *letter = own.to_ascii_uppercase());
    match &start {
        b"FAIL" | b"OUT_" | b"BOOT" => Outcome::Failed,
        b"TIME" | b"DEAD" => Outcome::Timeout,
        b"CANC" | b"REVO" => Outcome::Cancelled,
        b"PREE" | b"REQU" => Outcome::Preempted,
        b"NODE" => Outcome::NodeFail,
        b"PEND" => Outcome::Pending,
        [0, ..] if exit_code.is_some_and(|code| code.bytes().any(|digit| (b'1'..=b'9').contains(&digit))) => {
            Outcome::Failed
        }
        _ => Outcome::Completed,
    }
}

impl Reader {
    pub fn new(columns: Columns, dates: Dates) -> Self {
        Self {
            columns,
            dates,
            builder: TraceBuilder::default(),
            attempts: Vec::new(),
            labels: String::new(),
            rows: RowCounts::default(),
            node_lists: IdVec::default(),
            typed: Vec::new(),
            clock_changes: 0,
            oddities: BTreeSet::new(),
            node_list_ids: FxHashMap::default(),
            requests: FxHashMap::default(),
            key: String::new(),
        }
    }

    pub fn begins_like_a_job(&self, row: &StringRecord) -> bool {
        self.columns.id != Some(0) || (row.len() > 1 && row[0].starts_with(|first: char| first.is_ascii_digit()))
    }

    fn label(&mut self, text: &str) -> Range<usize> {
        self.labels.push_str(text);
        self.labels.len() - text.len()..self.labels.len()
    }

    fn elapsed(&self, cells: Cells) -> Parsed<Option<Seconds>> {
        let in_seconds = cells.parse(self.columns.elapsed_seconds, "ElapsedRaw", values::seconds)?;
        in_seconds.map_or_else(|| cells.parse(self.columns.elapsed, "Elapsed", span), |span| Ok(Some(span)))
    }

    /// A row that is refused leaves no trace.
    pub fn add(&mut self, row: &StringRecord) -> Parsed<()> {
        let (columns, cells) = (self.columns, Cells(row));
        let id = cells.text(columns.id);
        // A spreadsheet turns the step 12.0 into 12, but a step still has no user, partition or limit.
        let of_jobs_only = [columns.user, columns.partition, columns.limit].into_iter().filter(Option::is_some);
        let lacks_them =
            of_jobs_only.clone().count() > 1 && of_jobs_only.clone().all(|column| cells.text(column).is_empty());
        if id.contains('.') || lacks_them {
            self.note_gpu_use(id.split('.').next().unwrap_or(id), cells);
            self.rows.leave_out("steps");
        } else if let Some(reason) = self.add_attempt(id, cells)? {
            self.rows.leave_out(reason);
        }
        if self.attempts.len() > Trace::most_jobs() { Err(trace_is_full()) } else { Ok(()) }
    }

    /// Tells why the row is left out, if it is.
    fn add_attempt(&mut self, id: &str, cells: Cells) -> Parsed<Option<&'static str>> {
        let (columns, dates) = (self.columns, self.dates);
        let time = |column, field, not_before: SimTime| {
            cells.parse(column, field, |text| dates.instant_after(text, not_before.0).map(SimTime))
        };
        let empty = || Fault::new("Submit is empty", "export the row again");
        let submit = time(columns.submit, "Submit", SimTime::LONG_AGO)?.ok_or_else(empty)?;
        let was_never_held = cells.text(columns.eligible) == cells.text(columns.submit);
        let eligible = if was_never_held { Some(submit) } else { time(columns.eligible, "Eligible", submit)? };
        let start = time(columns.start, "Start", eligible.unwrap_or(submit))?;
        let end = time(columns.end, "End", start.unwrap_or(submit))?;
        let (state, by_clock) = (cells.text(columns.state), start.zip(end).map(|(start, end)| end - start));
        let (exit, run_time) = (outcome(state, cells.known(columns.exit_code)), self.elapsed(cells)?.or(by_clock));
        let held = cells.known(columns.held);
        let never_started = exit == Outcome::Pending
            || cells.text(columns.node_list).starts_with("None assi")
            || (columns.held.is_some() && held.is_none() && run_time.is_none_or(|time| time.0 == 0))
            || (run_time == Some(Seconds::ZERO) && (state.is_empty() || exit != Outcome::Completed) && held.is_none())
            || (columns.start.is_some() && start.is_none());
        match run_time {
            _ if never_started && columns.eligible.is_some() && eligible.is_none() => return Ok(Some(NEVER_STARTED)),
            _ if never_started => {}
            None => return Ok(Some("still running, with no Elapsed")),
            Some(time) if !(Seconds::ZERO..=Seconds::LONGEST).contains(&time) => {
                return Ok(Some("that end before they start"));
            }
            Some(time) => self.clock_changes += u64::from(by_clock.is_some_and(|other| (other - time).0.abs() == 3600)),
        }
        let in_seconds = cells.parse(columns.limit_seconds, "the time limit", values::seconds)?;
        let time_limit =
            cells.parse(columns.limit, "Timelimit", span)?.or(in_seconds).filter(|&limit| limit > Seconds::ZERO);
        // In a short cell, looking for one of a list of characters is quicker than looking for a single one.
        let (job, index) = id.split_once(['_']).unwrap_or((id, ""));
        let tasks = index.starts_with('[').then(|| sbatch::array(&index.replace(['[', ']'], ""))).transpose();
        let tasks = match tasks {
            Err(_) if never_started => return Ok(Some(NEVER_STARTED)),
            tasks => tasks.map_err(|fault| fault.within("JobID"))?,
        };
        let (request, billing) = self.request(cells)?;

        let eligible = eligible.unwrap_or(submit).clamp(submit, submit + Seconds::LONGEST);
        let start = (!never_started).then_some(start.unwrap_or(eligible));
        let run_time = run_time.filter(|_| !never_started).unwrap_or_default();
        let nodes = cells.known(columns.node_list).map(|list| match self.node_list_ids.get(list) {
            Some(&id) => id,
            None => *self.node_list_ids.entry(list.into()).or_insert(self.node_lists.push(list.into())),
        });
        let is_over = end.is_some() && !never_started && !state.eq_ignore_ascii_case("RUNNING");
        let left_queue = end.filter(|_| exit != Outcome::Pending).unwrap_or(SimTime::NEVER);
        // A job that was suspended kept its nodes for longer than it ran.
        let held_for =
            by_clock.filter(|&span| span > run_time && span - run_time != Seconds::HOUR && is_over).unwrap_or(run_time);
        let end = start.map_or(left_queue, |start| start + held_for);
        if start.is_some_and(|start| start + Seconds::MINUTE < submit) {
            self.oddities.insert("some jobs start before they were submitted, and their recorded waits count as 0");
        }
        let is_known = ["COMP", "RUNN", "SUSP", "RESI"]
            .iter()
            .any(|word| state.get(..4).is_none_or(|own| own.eq_ignore_ascii_case(word)));
        if exit == Outcome::Completed && !is_known {
            self.oddities.insert("some jobs have a State that Slurm does not know, and count as completed");
        }
        let attempt = Attempt {
            id: self.label(id),
            name: self.label(cells.known(columns.name).unwrap_or(job)),
            numbers: (job.split(['+']).next().and_then(|job| job.parse().ok()), index.parse().ok()),
            row: self.rows.used as u32,
            submit,
            is_over,
            is_running: !never_started && !is_over && (columns.end.is_some() || state.eq_ignore_ascii_case("RUNNING")),
            ask: Ask {
                user: self.builder.user(cells.known(columns.user).unwrap_or("unknown")),
                account: cells.known(columns.account).map(|account| self.builder.account(account)),
                request,
                time_limit,
                conditions: None,
            },
            work: Work::fixed(run_time, if never_started { Outcome::Cancelled } else { exit }),
            recorded: Recorded { eligible, start, end, nodes, billing, gpus_at_work: None, gpu_memory: None },
        };
        self.rows.used += 1;
        let Some(tasks) = tasks else {
            self.attempts.push(attempt);
            self.note_gpu_use(id, cells);
            return Ok(None);
        };
        for index in tasks.indexes {
            let id = self.label(&format!("{job}_{index}"));
            self.attempts.push(Attempt { id, numbers: (attempt.numbers.0, Some(index)), ..attempt.clone() });
        }
        Ok(None)
    }

    /// With the billing that Slurm recorded for it.
    fn request(&mut self, cells: Cells) -> Parsed<(RequestId, Option<f32>)> {
        let columns = &self.columns;
        let asked_for = [
            columns.partition,
            columns.qos,
            columns.asked,
            columns.held,
            columns.gres,
            columns.gpus,
            columns.cpus,
            columns.memory,
            columns.nodes,
            columns.constraints,
            columns.reservation,
        ];
        self.key.clear();
        self.key.extend(asked_for.into_iter().flat_map(|column| [cells.text(column), "\n"]));
        let typed_from = self.key.len();
        push_scheduling_options(&mut self.key, cells.text(columns.submit_line));
        if let Some(&known) = self.requests.get(&self.key) {
            return Ok(known);
        }
        let (mut request, billing) = request::as_held(columns, &|column| cells.text(column))?;
        let id = match request::add_typed(&mut request, &self.key[typed_from..]) {
            Some(resources) => {
                let partition = cells.text(columns.partition).into();
                let id = self.builder.separate_request(request);
                self.typed.push(Typed { request: id, partition, resources });
                id
            }
            None => self.builder.request(&request),
        };
        self.requests.insert(self.key.clone(), (id, billing));
        Ok((id, billing))
    }

    /// Slurm keeps `gres/gpuutil` and `gres/gpumem` by step, and sacct prints steps straight after their job.
    fn note_gpu_use(&mut self, job: &str, cells: Cells) {
        let usage = cells.text(self.columns.usage);
        if !usage.contains("gres/gpu") {
            return;
        }
        let amount = |name: &str| values::list(usage).find_map(|item| item.strip_prefix(name));
        let elapsed = self.elapsed(cells).ok().flatten();
        let tasks = cells.text(self.columns.tasks).parse().ok().filter(|_| self.columns.usage_in_all.is_none());
        let Some(attempt) = self.attempts.last_mut().filter(|last| self.labels[last.id.clone()] == *job) else {
            return;
        };
        let (recorded, run_time) = (&mut attempt.recorded, attempt.work.run_time);
        if let Some(percent) = amount("gres/gpuutil=").and_then(|text| values::gres_count(text).ok()) {
            let part_of_run = elapsed.map_or(1.0, |step| (step.0 as f32 / run_time.0.max(1) as f32).min(1.0));
            *recorded.gpus_at_work.get_or_insert(0.0) +=
                percent as f32 / 100.0 * tasks.unwrap_or(1u32) as f32 * part_of_run;
        }
        let bytes = amount("gres/gpumem=").and_then(|text| values::gres_count(text).ok());
        recorded.gpu_memory = recorded.gpu_memory.max(bytes.map(|bytes| MiB(bytes >> 20).times(tasks.unwrap_or(1))));
    }
}

pub const NEVER_STARTED: &str = "that never started";
