//! One row of sacct: an attempt at a job, or a step of one.

use std::collections::BTreeSet;
use std::ops::Range;

use csv::StringRecord;
use rustc_hash::FxHashMap;

use super::columns::{Cells, Columns};
use super::queue_row::{QueueRow, before_its_start};
use super::request::{self, RowRequest};
use super::times::Timer;
use crate::base::size_limit::trace_is_full;
use crate::base::{AllocationId, IdVec, NodeListId, ParseError, Parsed, Seconds, SimTime, most_jobs, quoted};
use crate::formats::sbatch::{self, push_scheduling_options};
use crate::formats::traces::file::{Moment, RowCounts};
use crate::formats::traces::odd_rows::{OddRow, OddRows};
use crate::io::Dates;
use crate::model::{Ask, MiB, Outcome, Recorded, RecordedTres, TraceBuilder, Work};
use crate::settings::values;

pub const NEVER_STARTED: &str = "that never started";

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
    /// Its State is RESIZING: the job goes on in its next row.
    pub was_resized: bool,
    /// The row of the job's earlier part, if it was resized.
    pub continues: Option<u32>,
    /// What Slurm still billed it for, if it was requeued.
    pub billed_for: Option<AllocationId>,
    /// Its number in [`Reader::clusters`], or `u32::MAX` if the row names none.
    pub cluster: u32,
    pub ask: Ask,
    pub work: Work,
    pub recorded: Recorded,
    /// For a waiting job in a snapshot's queue.
    pub queued: Option<Box<QueueRow>>,
}

pub struct Reader {
    pub columns: Columns,
    pub dates: Dates,
    pub moment: Option<Moment>,
    /// The latest time in any row, even one that lies after `moment`.
    pub latest: SimTime,
    /// Whether the rows now being added are those of a snapshot's queue.
    pub is_queue: bool,
    has_fixed_widths: bool,
    pub timer: Timer,
    pub builder: TraceBuilder,
    pub attempts: Vec<Attempt>,
    pub labels: String,
    pub rows: RowCounts,
    pub odd_rows: OddRows,
    pub node_lists: IdVec<NodeListId, String>,
    pub allocations: IdVec<AllocationId, RecordedTres>,
    pub row_requests: IdVec<AllocationId, RowRequest>,
    /// Each name in the Cluster field, in lower case, with its number.
    pub clusters: FxHashMap<String, u32>,
    /// Things to warn of.
    pub oddities: BTreeSet<&'static str>,
    node_list_ids: FxHashMap<String, NodeListId>,
    allocation_ids: FxHashMap<String, AllocationId>,
    key: String,
}

fn outcome(state: &str, exit_code: Option<&str>) -> Outcome {
    // A narrow column cuts a long state short, so the first letters decide.
    let mut start = [0; 4];
    start.iter_mut().zip(state.bytes()).for_each(|(letter, byte)| *letter = byte.to_ascii_uppercase());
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
    pub fn new(columns: Columns, dates: Dates, has_fixed_widths: bool, moment: Option<Moment>) -> Self {
        Self {
            moment,
            latest: SimTime::LONG_AGO,
            is_queue: false,
            columns,
            dates,
            has_fixed_widths,
            timer: Timer::new(columns, dates),
            builder: TraceBuilder::default(),
            attempts: Vec::new(),
            labels: String::new(),
            rows: RowCounts::default(),
            odd_rows: OddRows::default(),
            node_lists: IdVec::default(),
            allocations: IdVec::default(),
            row_requests: IdVec::default(),
            clusters: FxHashMap::default(),
            oddities: BTreeSet::new(),
            node_list_ids: FxHashMap::default(),
            allocation_ids: FxHashMap::default(),
            key: String::new(),
        }
    }

    pub fn leave_out(&mut self, line: u64, row: OddRow) {
        self.odd_rows.add(line, row, &mut self.rows);
    }

    pub fn check_room(&self) -> Parsed<()> {
        if self.attempts.len() > most_jobs() { Err(trace_is_full()) } else { Ok(()) }
    }

    pub fn begins_like_a_job(&self, row: &StringRecord) -> bool {
        self.columns.id != Some(0) || (row.len() > 1 && row[0].starts_with(|first: char| first.is_ascii_digit()))
    }

    fn label(&mut self, text: &str) -> Range<usize> {
        self.labels.push_str(text);
        self.labels.len() - text.len()..self.labels.len()
    }

    /// A row that is refused leaves no trace.
    pub fn add(&mut self, row: &StringRecord) -> Result<(), OddRow> {
        let (columns, cells) = (self.columns, Cells(row));
        let id = cells.text(columns.id);
        // A spreadsheet turns the step 12.0 into 12, but a step still has no user, partition or limit.
        let of_jobs_only = [columns.user, columns.partition, columns.limit].into_iter().filter(Option::is_some);
        let lacks_them =
            of_jobs_only.clone().count() > 1 && of_jobs_only.clone().all(|column| cells.text(column).is_empty());
        if id.contains('.') || lacks_them {
            self.note_gpu_use(id.split('.').next().unwrap_or(id), cells);
            self.rows.leave_out("steps");
        } else if let Some(reason) = self.add_attempt(id, self.user(cells)?, cells)? {
            self.rows.leave_out(reason);
        }
        Ok(())
    }

    /// The user's name, once it is sure that sacct has cut nothing short that tells jobs apart. It marks a cut with `+`.
    fn user<'a>(&self, cells: Cells<'a>) -> Result<&'a str, OddRow> {
        let Columns { user, uid, account, partition, qos, asked, held, reservation, cluster, .. } = self.columns;
        // A table that was made from fixed widths still has the cuts, at sacct's usual widths.
        let is_cut = |text: &str| text.ends_with('+') && (self.has_fixed_widths || (9..=10).contains(&text.len()));
        let user = if is_cut(cells.text(user)) { uid.or(user) } else { user };
        let fields = [user, account, partition, qos, asked, held, reservation, cluster];
        let Some(cut) = fields.into_iter().map(|column| cells.text(column)).find(|text| is_cut(text)) else {
            return Ok(cells.known(user).unwrap_or("unknown"));
        };
        let cause = format!("{} was cut short to fit its column, and could stand for several values", quoted(cut));
        let fault = ParseError::new(cause, "export it with sacct -P, which cuts nothing");
        Err(OddRow { reason: "with a field that was cut short", fault })
    }

    /// Tells why the row is left out, if it is.
    fn add_attempt(&mut self, id: &str, user: &str, cells: Cells) -> Parsed<Option<&'static str>> {
        let (columns, dates) = (self.columns, self.dates);
        let time = |column, field, not_before: SimTime| {
            cells.parse(column, field, |text| dates.instant_after(text, not_before.0).map(SimTime))
        };
        let empty = || ParseError::new("Submit is empty", "export the row again");
        let mut submit = time(columns.submit, "Submit", SimTime::LONG_AGO)?.ok_or_else(empty)?;
        let was_never_held = cells.text(columns.eligible) == cells.text(columns.submit);
        let eligible = if was_never_held { Some(submit) } else { time(columns.eligible, "Eligible", submit)? };
        // Slurm stores 0 for a time that it does not have, and some exports print that as 1 January 1970.
        let is_real = |time: &SimTime, beside: SimTime| time.0 > Seconds::DAY.0 || beside.0 < Seconds::YEAR.0;
        let start = time(columns.start, "Start", eligible.unwrap_or(submit))?.filter(|start| is_real(start, submit));
        let end = time(columns.end, "End", start.unwrap_or(submit))?.filter(|end| is_real(end, submit));
        submit = start.filter(|&start| !is_real(&submit, start)).unwrap_or(submit);
        let until = if let Some(Moment::Past(time)) = self.moment { time } else { SimTime::NEVER };
        self.latest = self.latest.max(start.unwrap_or(submit));
        if submit > until {
            return Ok(Some("submitted after the moment of the forecast"));
        }
        let state = cells.text(columns.state);
        let is_state = |word: &str| state.get(..4).is_some_and(|prefix| prefix.eq_ignore_ascii_case(word));
        let (exit, says_running) =
            (outcome(state, cells.known(columns.exit_code)), is_state("RUNN") || is_state("SUSP"));
        // The End of a running job is only a forecast, which stands in where there is no Elapsed.
        let has_elapsed = columns.elapsed.or(columns.elapsed_seconds).is_some();
        let duration = self.timer.duration(cells, start.zip(end).filter(|_| !says_running || !has_elapsed))?;
        let (run_time, held) = (duration.as_ref().map(|duration| duration.ran), cells.known(columns.held));
        let never_started = exit == Outcome::Pending
            || cells.text(columns.node_list).starts_with("None assi")
            || (columns.held.is_some() && held.is_none() && run_time.is_none_or(|time| time.0 == 0))
            || (run_time == Some(Seconds::ZERO) && (state.is_empty() || exit != Outcome::Completed) && held.is_none())
            || (columns.start.is_some() && start.is_none());
        let is_deferred = never_started && columns.eligible.is_some() && eligible.is_none();
        match run_time {
            _ if is_deferred && self.moment.is_none() => return Ok(Some(NEVER_STARTED)),
            _ if never_started => {}
            None => return Ok(Some("still running, with no Elapsed")),
            Some(time) if !(Seconds::ZERO..=Seconds::LONGEST).contains(&time) => {
                return Ok(Some("that end before they start"));
            }
            Some(_) => {}
        }
        let run_time = run_time.filter(|_| !never_started).unwrap_or_default();
        let time_limit = self.timer.time_limit(cells, run_time)?;
        // In a short cell, looking for one of a list of characters is quicker than looking for a single one.
        let (job, index) = id.split_once(['_']).unwrap_or((id, ""));
        let tasks = index.starts_with('[').then(|| sbatch::array(&index.replace(['[', ']'], ""))).transpose();
        let tasks = match tasks {
            Err(_) if never_started => return Ok(Some(NEVER_STARTED)),
            tasks => tasks.map_err(|fault| fault.within("JobID"))?,
        };
        let eligible = eligible.unwrap_or(submit).clamp(submit, submit + Seconds::LONGEST);
        let start = (!never_started).then_some(start.unwrap_or(eligible));
        let held = match start.is_some_and(|start| start > until) {
            true => self.allocation(Cells(&before_its_start(&columns, cells)))?,
            false => self.allocation(cells)?,
        };
        let eligible = if is_deferred { SimTime::NEVER } else { eligible };
        let nodes = cells.known(columns.node_list).filter(|list| !list.ends_with('+')).map(|list| {
            match self.node_list_ids.get(list) {
                Some(&id) => id,
                None => *self.node_list_ids.entry(list.into()).or_insert(self.node_lists.push(list.into())),
            }
        });
        let is_over = end.is_some() && !never_started && !says_running;
        let left_queue = end.filter(|_| exit != Outcome::Pending).unwrap_or(SimTime::NEVER);
        let end = start.zip(duration).map_or(left_queue, |(start, duration)| start + duration.held_its_nodes);
        let is_known = state.len() < 4 || says_running || is_state("COMP") || is_state("RESI");
        if exit == Outcome::Completed && !is_known {
            self.oddities.insert("some jobs have a State that Slurm does not know, and count as completed");
        }
        self.latest = self.latest.max(if end < SimTime::NEVER { end } else { submit });
        let mut attempt = Attempt {
            id: self.label(id),
            name: self.label(cells.known(columns.name).unwrap_or(job)),
            numbers: (job.split(['+']).next().and_then(|job| job.parse().ok()), index.parse().ok()),
            row: self.rows.used as u32,
            submit,
            is_over,
            is_running: !never_started && !is_over && (columns.end.is_some() || says_running),
            was_resized: is_state("RESI"),
            continues: None,
            billed_for: None,
            cluster: self.cluster(cells),
            ask: Ask {
                user: self.builder.user(user),
                account: cells.known(columns.account).map(|account| self.builder.account(account)),
                request: self.row_requests[held].likeliest,
                time_limit,
                conditions: None,
            },
            work: Work::fixed(run_time, if never_started { Outcome::Cancelled } else { exit }),
            recorded: Recorded { eligible, start, end, nodes, held, gpus_at_work: None, gpu_memory: None },
            queued: (self.is_queue && never_started)
                .then(|| QueueRow::of(&columns, cells, tasks.as_ref()))
                .transpose()?,
        };
        cut_off(&mut attempt, until);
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

    fn cluster(&mut self, cells: Cells) -> u32 {
        let Some(name) = cells.known(self.columns.cluster) else { return u32::MAX };
        let next = self.clusters.len() as u32;
        self.clusters.get(name).copied().unwrap_or_else(|| *self.clusters.entry(name.to_lowercase()).or_insert(next))
    }

    fn allocation(&mut self, cells: Cells) -> Parsed<AllocationId> {
        let columns = &self.columns;
        let asked_for = [
            columns.partition,
            columns.qos,
            columns.asked,
            columns.held,
            columns.asked_gres,
            columns.held_gres,
            columns.gpus,
            columns.cpus,
            columns.memory,
            columns.nodes,
            columns.constraints,
            columns.reservation,
        ];
        self.key.clear();
        self.key.extend(asked_for.into_iter().flat_map(|column| [cells.text(column), "\n"]));
        let is_waiting_in_queue = self.is_queue && cells.known(columns.held).is_none();
        self.key.extend(is_waiting_in_queue.then_some("queued"));
        let typed_from = self.key.len();
        push_scheduling_options(&mut self.key, cells.text(columns.submit_line));
        if let Some(&known) = self.allocation_ids.get(&self.key) {
            return Ok(known);
        }
        let (request, held) =
            request::read(columns, cells, &self.key[typed_from..], is_waiting_in_queue, &mut self.builder)?;
        self.row_requests.push(request);
        Ok(*self.allocation_ids.entry(self.key.clone()).or_insert(self.allocations.push(held)))
    }

    /// Slurm keeps `gres/gpuutil` and `gres/gpumem` by step, and sacct prints steps straight after their job.
    fn note_gpu_use(&mut self, job: &str, cells: Cells) {
        let usage = cells.text(self.columns.usage);
        if !usage.contains("gres/gpu") {
            return;
        }
        let amount = |name: &str| values::list(usage).find_map(|item| item.strip_prefix(name));
        let elapsed = self.timer.elapsed(cells).ok().flatten();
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

/// Takes back all that happened to the job after `until`.
#[inline]
fn cut_off(attempt: &mut Attempt, until: SimTime) {
    let recorded = &mut attempt.recorded;
    if until == SimTime::NEVER || (recorded.end <= until && !attempt.is_running) {
        return;
    }
    recorded.start = recorded.start.filter(|&start| start <= until);
    (attempt.is_over, attempt.is_running, attempt.was_resized) = (false, recorded.start.is_some(), false);
    match recorded.start {
        Some(start) => (recorded.end, attempt.work) = (until, Work::fixed(until - start, Outcome::Completed)),
        None => {
            recorded.eligible = if recorded.eligible > until { SimTime::NEVER } else { recorded.eligible };
            (recorded.end, recorded.nodes) = (SimTime::NEVER, None);
            attempt.work = Work::fixed(Seconds::ZERO, Outcome::Cancelled);
        }
    }
}
