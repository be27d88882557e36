//! The output of sacct(1). A job is replayed with what it held, for as long as it ran.

use csv::StringRecord;
use rustc_hash::FxHashMap;

use super::collector::trace_is_full;
use super::{RowCounts, TraceFile};
use crate::formats::sbatch::{constraint, gres_list};
use crate::formats::table::{Header, Source};
use crate::formats::values::{self, gres_count, instant, slurm_time};
use crate::formats::{Fault, Loaded, Notes, Parsed};
use crate::model::*;

pub const EXPORT: &str = "sacct -a -X -P -S START -E END -o \
    JobID,JobName,User,Account,Partition,QOS,Submit,Eligible,Start,End,Timelimit,State,ReqTRES,AllocTRES,Constraints";

pub fn is_header(header: &Header) -> bool {
    header.column(&["jobid", "jobidraw"]).is_some() && header.names.len() > 1
}

macro_rules! columns {
    ($($field:ident: $names:expr),+ $(,)?) => {
        struct Columns { $($field: Option<usize>),+ }

        impl Columns {
            fn of(header: &Header) -> Self {
                Self { $($field: header.column(&$names)),+ }
            }
        }
    };
}

columns! {
    id: ["jobid", "jobidraw"], name: ["jobname"], user: ["user", "uid"], account: ["account"], partition: ["partition"],
    qos: ["qos"], submit: ["submit"], eligible: ["eligible"], start: ["start"], end: ["end"], elapsed: ["elapsed"],
    elapsed_seconds: ["elapsedraw"], limit: ["timelimit"], limit_minutes: ["timelimitraw", "timelimitr"], state: ["state"],
    exit_code: ["exitcode"], asked: ["reqtres"], held: ["alloctres"], gres: ["reqgres", "allocgres"],
    cpus: ["alloccpus", "ncpus", "reqcpus"], memory: ["reqmem"], nodes: ["nnodes", "allocnodes", "reqnodes"],
    node_list: ["nodelist"], constraints: ["constraints"],
}

/// One run of one job.
struct Attempt {
    id: String,
    name: String,
    submit: SimTime,
    start: SimTime,
    ask: Ask,
    work: Work,
}

struct Reader {
    columns: Columns,
    builder: TraceBuilder,
    requests: FxHashMap<String, RequestId>,
    key: String,
}

pub fn read(source: Source, header: &Header, notes: &mut Notes) -> Loaded<TraceFile> {
    let (columns, heading) = (Columns::of(header), source.origin.line(header.line));
    let run_time = columns.elapsed.or(columns.elapsed_seconds).or(columns.start.and(columns.end));
    let size = [columns.held, columns.asked, columns.cpus, columns.nodes, columns.gres].into_iter().flatten().next();
    for (column, field) in [(columns.submit, "Submit"), (run_time, "Start and End, or Elapsed"), (size, "AllocTRES")] {
        column.ok_or_else(|| {
            heading.problem(format!("a replay needs the field {field}"), format!("export with: {EXPORT}"))
        })?;
    }
    for (column, cause) in [
        (columns.user, "there is no User field, so all jobs count as one user's"),
        (columns.limit.or(columns.limit_minutes), "there is no Timelimit field, so jobs get their partition's default"),
        (columns.held.or(columns.asked).or(columns.gres), "there is no AllocTRES field, so no job asks for a GPU"),
    ] {
        column.is_none().then(|| notes.warn(heading.problem(cause, format!("export with: {EXPORT}"))));
    }
    let free_text: Vec<_> = (0..header.names.len())
        .filter(|&column| {
            ["jobname", "constraints", "comment", "submitline", "workdir"].contains(&header.names[column].as_str())
        })
        .collect();
    let width = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let mut reader =
        Reader { columns, builder: TraceBuilder::default(), requests: FxHashMap::default(), key: String::new() };
    let (mut rows, mut attempts) = (RowCounts::default(), Vec::new());
    source.for_each_row(header, |_, row| {
        let wrong_width = || {
            Fault::new(
                format!("this row has {} fields, and the header {width}", row.len()),
                "export it again, with only the fields that are needed",
            )
        };
        let read = match header.separator() {
            _ if row.len() < width => Err(wrong_width()),
            // sacct escapes nothing, so a free-text field can hold the separator.
            Some(separator) if row.len() > header.names.len() => {
                let mut readings = free_text
                    .iter()
                    .map(|&column| reader.attempt(&rejoin(row, column, row.len() - header.names.len(), separator)));
                readings.find(Result::is_ok).unwrap_or_else(|| Err(wrong_width()))
            }
            _ if row.iter().skip(width).any(|cell| !cell.is_empty()) => Err(wrong_width()),
            _ => reader.attempt(row),
        };
        read?.map_or_else(|reason| rows.leave_out(reason), |attempt| attempts.push(attempt));
        if attempts.len() > Trace::MOST_JOBS { Err(trace_is_full()) } else { Ok(()) }
    })?;

    attempts.sort_by_cached_key(|attempt| {
        (attempt.submit, id_numbers(&attempt.id), attempt.start, std::cmp::Reverse(attempt.work.run_time))
    });
    attempts.dedup_by(|later, kept| {
        let is_same = (&later.id, later.submit, later.start) == (&kept.id, kept.submit, kept.start);
        is_same.then(|| rows.leave_out("repeated")).is_some()
    });
    if attempts.iter().any(|attempt| attempt.id.contains('+')) {
        let cause = "heterogeneous jobs are not modelled: their parts start apart, and so sooner than in Slurm";
        notes.warn(heading.problem(cause, "allow for this when you read the result"));
    }
    join_arrays(&mut attempts);
    let start = attempts.first().map_or(SimTime::default(), |first| first.submit);
    rows.used = attempts.len() as u64;
    for Attempt { id, name, submit, ask, work, .. } in attempts {
        reader.builder.push(&id, &name, submit, ask, work).ok_or_else(|| trace_is_full().at(&heading))?;
    }
    Ok(TraceFile {
        trace: reader.builder.finish(Clock { epoch: SimTime::default(), start }),
        rows,
        ..TraceFile::default()
    })
}

fn rejoin(row: &StringRecord, column: usize, extra: usize, separator: char) -> StringRecord {
    let cells: Vec<_> = row.iter().collect();
    let joined = cells[column..=column + extra].join(&separator.to_string());
    cells[..column]
        .iter()
        .copied()
        .chain([joined.as_str()])
        .chain(cells[column + extra + 1..].iter().copied())
        .collect()
}

/// The job's number, and its index if it is an array task.
fn id_numbers(id: &str) -> (Option<u64>, Option<u32>) {
    let (job, index) = id.split_once('_').unwrap_or((id, ""));
    (job.split('+').next().and_then(|job| job.parse().ok()), index.parse().ok())
}

/// Neighbouring tasks of one array that ask for the same wait as one, as they did in Slurm.
fn join_arrays(attempts: &mut [Attempt]) {
    let terms = |attempt: &Attempt| {
        let ((job, index), ask) = (id_numbers(&attempt.id), &attempt.ask);
        (
            job,
            index.is_some(),
            attempt.submit,
            ask.user,
            ask.account,
            ask.request,
            ask.time_limit,
            ask.conditions.clone(),
        )
    };
    for tasks in attempts.chunk_by_mut(|a, b| a.id.contains('_') && terms(a) == terms(b)) {
        let task_count = tasks.len() as u32;
        for (position, task) in (0..).zip(tasks) {
            if let (_, Some(index)) = id_numbers(&task.id) {
                task.name = format!("{}_{index}", task.name);
                // Slurm accepted the array, so its size is not checked again.
                task.ask.conditions.get_or_insert_default().array =
                    Some(ArrayTask { index, position, task_count, highest_index: 0, throttle: None });
            }
        }
    }
}

impl Reader {
    /// The inner error is the reason why the row is left out.
    fn attempt(&mut self, row: &StringRecord) -> Parsed<Result<Attempt, &'static str>> {
        let columns = &self.columns;
        let cell = |column: Option<usize>| column.and_then(|column| row.get(column)).unwrap_or_default();
        let known = |column| {
            Some(cell(column)).filter(|text| {
                !["", "Unknown", "None", "N/A", "INVALID", "Partition_Limit"]
                    .iter()
                    .any(|word| word.eq_ignore_ascii_case(text))
            })
        };
        let time = |column, field| {
            known(column).map(|text| instant(text).map(SimTime).map_err(|fault| fault.within(field))).transpose()
        };
        let id = cell(columns.id);
        if id.contains('.') {
            return Ok(Err("steps"));
        }
        let submit =
            time(columns.submit, "Submit")?.ok_or_else(|| Fault::new("Submit is empty", "export the row again"))?;
        let (eligible, start, end) =
            (time(columns.eligible, "Eligible")?, time(columns.start, "Start")?, time(columns.end, "End")?);
        let state = cell(columns.state).split([' ', '+']).next().unwrap_or_default().to_uppercase();
        let elapsed = match known(columns.elapsed_seconds) {
            Some(seconds) => Some(values::seconds(seconds).map_err(|fault| fault.within("ElapsedRaw"))?),
            None => known(columns.elapsed).map(slurm_time).transpose().map_err(|fault| fault.within("Elapsed"))?,
        };
        let run_time = elapsed.or(start.zip(end).map(|(start, end)| end - start));
        let held_nothing = cell(columns.node_list) == "None assigned"
            || (columns.held.is_some() && cell(columns.held).is_empty() && run_time.is_none_or(|time| time.0 == 0));
        let ran_for_no_time = run_time == Some(Seconds::ZERO) && state != "COMPLETED" && known(columns.held).is_none();
        if state == "PENDING" || held_nothing || ran_for_no_time || (columns.start.is_some() && start.is_none()) {
            return Ok(Err("that never started"));
        }
        let Some(run_time) = run_time else { return Ok(Err("still running, with no Elapsed")) };
        if !(Seconds::ZERO..=Seconds::LONGEST).contains(&run_time) {
            return Ok(Err("that end before they start"));
        }
        let exit = match state.as_str() {
            "FAILED" | "OUT_OF_MEMORY" | "OUT_OF_ME" | "BOOT_FAIL" => Outcome::Failed,
            "TIMEOUT" | "DEADLINE" => Outcome::Timeout,
            "CANCELLED" | "REVOKED" => Outcome::Cancelled,
            "PREEMPTED" | "REQUEUED" => Outcome::Preempted,
            "NODE_FAIL" => Outcome::NodeFail,
            "" if known(columns.exit_code).is_some_and(|code| code != "0:0") => Outcome::Failed,
            _ => Outcome::Completed,
        };
        let time_limit = known(columns.limit)
            .or(known(columns.limit_minutes))
            .map(slurm_time)
            .transpose()
            .map_err(|fault| fault.within("Timelimit"))?;
        let asked_for = [
            columns.partition,
            columns.qos,
            columns.asked,
            columns.held,
            columns.gres,
            columns.cpus,
            columns.memory,
            columns.nodes,
            columns.constraints,
        ];
        self.key.clear();
        self.key.extend(asked_for.into_iter().flat_map(|column| [cell(column), "\n"]));
        if !self.requests.contains_key(&self.key) {
            self.requests.insert(self.key.clone(), self.builder.request(&request(columns, &cell)?));
        }
        let begin =
            eligible.filter(|&eligible| eligible > submit).map(|eligible| eligible.min(submit + Seconds::LONGEST));
        let ask = Ask {
            user: self.builder.user(known(columns.user).unwrap_or("unknown")),
            account: known(columns.account).map(|account| self.builder.account(account)),
            request: self.requests[&self.key],
            time_limit: time_limit.filter(|&limit| limit > Seconds::ZERO),
            // Holds, dependencies and begin times all show only as a later Eligible.
            conditions: begin.map(|_| Box::new(Conditions { begin, ..Conditions::default() })),
        };
        let name = known(columns.name).unwrap_or(id.split('_').next().unwrap_or(id)).into();
        Ok(Ok(Attempt {
            id: id.into(),
            name,
            submit,
            start: start.unwrap_or(submit),
            ask,
            work: Work::fixed(run_time, exit),
        }))
    }
}

fn tres_list(text: &str) -> Parsed<Vec<(String, &str)>> {
    let entry = |item| str::split_once(item, '=').map(|(name, amount)| (name.to_lowercase(), amount));
    values::list(text)
        .map(|item| {
            entry(item).ok_or_else(|| Fault::not_a("a list of TRES", text, "it should read like cpu=4,mem=16G,node=1"))
        })
        .collect()
}

/// Totals come from AllocTRES. GPU types come from ReqTRES where there is one, so that an untyped request stays untyped.
fn request<'a>(columns: &Columns, cell: &impl Fn(Option<usize>) -> &'a str) -> Parsed<Request> {
    let (asked, held) = (tres_list(cell(columns.asked))?, tres_list(cell(columns.held))?);
    let total = |name: &str, column| {
        held.iter()
            .chain(&asked)
            .find(|(own, _)| own == name)
            .map(|&(_, amount)| amount)
            .or(Some(cell(column)).filter(|text| !text.is_empty()))
    };
    let number =
        |text: Option<&str>| text.map(|text| gres_count(text).map(|count| count.min(1 << 26) as u32)).transpose();
    let nodes = number(total("node", columns.nodes))?.unwrap_or(1).max(1);
    let cpus = number(total("cpu", columns.cpus))?.filter(|&cpus| cpus >= nodes);
    let memory = total("mem", columns.memory).filter(|text| !text.ends_with('?')).map(|text| {
        match (text.strip_suffix('c'), text.strip_suffix('n')) {
            (Some(each), _) => values::memory(each).map(Memory::PerCpu),
            (_, Some(each)) => values::memory(each).map(Memory::PerNode),
            _ => values::memory(text).map(|total| Memory::PerNode(MiB(total.0 / u64::from(nodes)))),
        }
    });
    let is_held =
        |name: &str| name.starts_with("gres/") && !name.starts_with("gres/gpumem") && !name.starts_with("gres/gpuutil");
    let source = if asked.iter().any(|(name, _)| is_held(name)) { &asked } else { &held };
    let mut gres = Vec::<GresRequest>::new();
    for (name, amount) in source.iter().filter(|(name, _)| is_held(name)) {
        gres.extend(gres_list(&format!("{name}:{}", gres_count(amount)?), None)?);
    }
    // `gres/gpu=6` and `gres/gpu:h200=6` are the same six cards.
    let typed = gres.clone();
    for untyped in gres.iter_mut().filter(|gres| gres.kind.is_none()) {
        let of_types = typed.iter().filter(|other| other.name == untyped.name && other.kind.is_some());
        untyped.count = of_types.fold(untyped.count, |left, other| left.saturating_sub(other.count));
    }
    gres.retain(|gres| gres.count > 0);
    for gres in &mut gres {
        let is_even = gres.count.is_multiple_of(nodes.into());
        if is_even || !gres.is_gpu() || gres.count < nodes.into() {
            gres.count = gres.count.div_ceil(nodes.into())
        } else {
            gres.per = GresScope::Job
        }
    }
    if gres.is_empty() {
        gres = gres_list(cell(columns.gres), None)?;
    }
    let is_even = cpus.is_none_or(|cpus| cpus.is_multiple_of(nodes));
    let resources = Resources {
        nodes: Some(NodeRange::exactly(nodes)),
        tasks: cpus.filter(|_| !is_even),
        cpus_per_task: cpus.map(|cpus| if is_even { cpus / nodes } else { 1 }),
        memory: memory.transpose()?.into_iter().collect(),
        // Counts such as `[a*2&b]` are not modelled, and Slurm has already met them.
        constraint: constraint(Some(cell(columns.constraints)).filter(|text| !text.contains('*')).unwrap_or_default())?,
        gres,
        ..Resources::default()
    };
    let qos = Some(cell(columns.qos)).filter(|qos| !qos.is_empty()).map(String::from);
    Ok(Request { partitions: values::names(cell(columns.partition))?, qos, resources, ..Request::default() })
}
