//! gresim's own trace: a table with a row for each job, in CSV or Parquet.

use rustc_hash::FxHashMap;

use super::collector::{Collector, Row};
use super::file::{Gaps, RowCounts, TraceFile};
use crate::base::{Clock, Id, ParseError, Parsed, Result, Seconds, SimTime};
use crate::formats::sbatch::{self, JobOptions};
use crate::io::Dates;
use crate::io::sheet::unguard;
use crate::io::table::{Header, Source};
use crate::model::{ArrayTask, GENERATED_EPOCH, Outcome, Work};
use crate::settings::Notes;
use crate::settings::values::{self, check_format, seconds};

pub(super) const FORMAT: i64 = 1;
pub const COLUMNS: [&str; 17] = [
    "format",
    "id",
    "name",
    "user",
    "account",
    "submit",
    "run_time",
    "time_limit",
    "outcome",
    "partition",
    "qos",
    "gres",
    "options",
    "class",
    "task",
    "patience",
    "idle_from",
];
/// A submit time from here on is Unix time, and not an offset.
pub(super) const UNIX_TIMES: i64 = 1_000_000_000;

pub fn is_header(header: &Header) -> bool {
    header.column(&["runtime"]).is_some() && header.column(&["submit"]).is_some()
}

/// Seconds, or one of Slurm's times with a colon.
fn span(text: &str) -> Parsed<Seconds> {
    if text.contains(':') || text.eq_ignore_ascii_case("UNLIMITED") { values::slurm_time(text) } else { seconds(text) }
}

/// `INDEX of COUNT`, with `%THROTTLE` if it has one. The collector finds its place in the array.
fn array_task(text: &str) -> Parsed<ArrayTask> {
    let wrong =
        || ParseError::not_a("a task of an array", text, "write its index and the number of tasks, as in 3 of 20");
    let (index, rest) = text.split_once(" of ").ok_or_else(wrong)?;
    let (tasks, throttle) = rest.split_once('%').map_or((rest, None), |(tasks, most)| (tasks, Some(most)));
    let number = |text, least| values::count(text, least..=4_000_001);
    let (index, throttle) = (number(index, 0)?, throttle.map(|most| number(most, 1)).transpose()?);
    Ok(ArrayTask { index, position: 0, task_count: number(tasks, 1)?, highest_index: index, throttle })
}

pub fn read(source: Source, header: &Header, dates: Dates, notes: &mut Notes) -> Result<TraceFile> {
    let (file, dates) = (source.origin.clone(), dates.as_evident_in(&source.first_lines()));
    let basic_columns = [
        "format",
        "id",
        "name",
        "user",
        "submit",
        "runtime",
        "timelimit",
        "outcome",
        "options",
        "class",
        "task",
        "patience",
        "idlefrom",
    ];
    let [format, id, name, user, submit, run_time, time_limit, outcome, options, class, task, patience, idle_from] =
        basic_columns.map(|name| header.column(&[name]));
    // Any column named after an option of sbatch gives that option.
    let as_options: Vec<_> = header
        .names
        .iter()
        .enumerate()
        .filter_map(|(column, name)| Some((column, sbatch::option_with_value(name)?)))
        .collect();
    for (column, title) in header.titles.iter().enumerate() {
        if !title.is_empty()
            && !basic_columns.contains(&header.names[column].as_str())
            && as_options.iter().all(|&(known, _)| known != column)
        {
            let fault = ParseError::unknown("column", title, COLUMNS);
            notes.warn(file.line(header.line).problem(format!("{}, which is not used", fault.cause), fault.fix));
        }
    }
    let (mut collector, mut rows, mut templates) =
        (Collector::new(&source, GENERATED_EPOCH, dates), RowCounts::default(), FxHashMap::default());
    let (mut first_submit, mut class_lines) = (SimTime::NEVER, Vec::new());
    source.for_each_row(header, |line, row| {
        let columns = header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if row.iter().skip(columns).any(|cell| !cell.is_empty()) {
            return Err(ParseError::new(
                "this row has more cells than the header",
                "put quotes around a value that holds the separator",
            ));
        }
        let cell = |column: Option<usize>| unguard(column.and_then(|column| row.get(column)).unwrap_or_default());
        let optional = |column| Some(cell(column)).filter(|text| !text.is_empty());
        optional(format)
            .map_or(Ok(()), |version| check_format(version, FORMAT).map_err(|fault| fault.within("format")))?;
        let given = as_options.iter().map(|&(column, _)| Some(column)).chain([options]);
        let key: String = given.flat_map(|column| [cell(column), "\n"]).collect();
        if !templates.contains_key(&key) {
            let mut parsed = JobOptions::default();
            as_options.iter().try_for_each(|&(column, option)| {
                optional(Some(column))
                    .filter(|text| !text.eq_ignore_ascii_case("nan"))
                    .map_or(Ok(()), |value| parsed.set(option, value))
            })?;
            parsed.add_line(cell(options))?;
            templates.insert(key.clone(), collector.template(parsed, line));
        }
        let submit = dates.instant(cell(submit)).map_err(|fault| fault.within("submit"))?;
        if submit >= UNIX_TIMES {
            collector.epoch = SimTime::default();
        }
        first_submit = first_submit.min(SimTime(submit));
        let exit = optional(outcome).map_or(Ok(Outcome::Completed), |text| {
            values::word(text, &Outcome::NAMED[..=Outcome::NodeFail as usize])
        })?;
        let class = optional(class).map(|name| collector.class(name));
        if class.is_some_and(|class| class.index() == class_lines.len()) {
            class_lines.push(file.line(line));
        }
        let template = &templates[&key];
        let length = |column, name| {
            optional(column)
                .filter(|text| !values::is_unknown(text))
                .map(span)
                .transpose()
                .map_err(|fault| fault.within(name))
        };
        let work = Work { class, ..Work::fixed(span(cell(run_time)).map_err(|fault| fault.within("run_time"))?, exit) };
        let row = Row {
            line,
            id: cell(id),
            name: optional(name).or(template.options.name.as_deref()).or(optional(id)).unwrap_or("job"),
            user: optional(user).unwrap_or("unknown"),
            submit: SimTime(submit),
            time_limit: length(time_limit, "time_limit")?.filter(|limit| limit.0 > 0),
            work: length(idle_from, "idle_from")?.map_or(work, |active| work.left_idle_after(active)),
            task: optional(task).map(array_task).transpose().map_err(|fault| fault.within("task"))?,
            component: None,
            patience: length(patience, "patience")?,
        };
        rows.used += 1;
        collector.add(&row, template)
    })?;
    let start = if collector.epoch == GENERATED_EPOCH { Clock::default().start } else { first_submit };
    let trace = collector.finish(start, notes)?;
    let states_memory = trace.requests.iter().any(|request| !request.resources.memory.is_empty());
    let gaps = if states_memory { Gaps::NotAskedFor } else { Gaps::NoMemoryAtAll };
    Ok(TraceFile { trace, rows, class_lines, gaps, ..TraceFile::default() })
}
