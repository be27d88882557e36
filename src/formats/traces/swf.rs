//! The Standard Workload Format of the Parallel Workloads Archive.

use rustc_hash::FxHashMap;

use super::file::{Gaps, RowCounts, SwfHeader, TraceFile};
use crate::base::size_limit::trace_is_full;
use crate::base::{Clock, ParseError, Parsed, Result, Seconds, SimTime};
use crate::io::table::Source;
use crate::io::{Dates, text};
use crate::model::{Ask, Outcome, Request, Resources, TraceBuilder, Work};
use crate::settings::values;

/// By position from 1, as the format counts them.
const ID: usize = 1;
const SUBMIT: usize = 2;
const RUN_TIME: usize = 4;
const ALLOCATED: usize = 5;
const REQUESTED: usize = 8;
const ESTIMATE: usize = 9;
const USER: usize = 12;
const GROUP: usize = 13;

/// A line's first fields. Those that it lacks are empty.
struct Fields<'a>([&'a str; GROUP]);

impl<'a> Fields<'a> {
    fn of(line: &'a str) -> Self {
        let mut fields = line.split_ascii_whitespace();
        Self(std::array::from_fn(|_| fields.next().unwrap_or_default()))
    }

    fn text(&self, position: usize) -> &'a str {
        self.0[position - 1]
    }

    fn number(&self, position: usize) -> Parsed<i64> {
        let text = self.text(position);
        text.parse::<i32>().map(i64::from).or_else(|_| any_number(text, position))
    }
}

fn any_number(text: &str, position: usize) -> Parsed<i64> {
    let number = values::number(text).map(|number| number.round() as i64);
    number.filter(|number| *number < 1 << 32).ok_or_else(|| {
        ParseError::not_a("a number that fits here", text, "write seconds or a count, or -1 if unknown")
            .within(&format!("field {position}"))
    })
}

pub fn read(source: Source) -> Result<TraceFile> {
    let (file, mut builder, mut rows) =
        (source.origin.clone(), TraceBuilder::with_room_for(source.likely_rows()), RowCounts::default());
    let (mut processors, mut nodes, mut clock) = (None, None, Clock::default());
    let mut requests = FxHashMap::default();
    text::for_each_line(source.into_reader(), &file, |_, line| {
        if let Some(comment) = line.strip_prefix([';', '#']) {
            let (key, value) = comment.split_once(':').unwrap_or_default();
            let first_word = value.split_whitespace().next().unwrap_or_default();
            match key.trim().to_lowercase().as_str() {
                "maxprocs" => processors = Some(values::count(first_word, 1..=1 << 24)?),
                "maxnodes" => nodes = values::count(first_word, 1..=1 << 24).ok(),
                "unixstarttime" => clock.epoch = SimTime(-Dates::UTC.instant(first_word).unwrap_or(0)),
                _ => {}
            }
            return Ok(());
        }
        let fields = Fields::of(line);
        if fields.text(ESTIMATE).is_empty() {
            return Err(ParseError::new(
                "this line has too few fields",
                "an SWF line has 18 numbers, separated by spaces",
            ));
        }
        let (submit, run_time, estimate) = (fields.number(SUBMIT)?, fields.number(RUN_TIME)?, fields.number(ESTIMATE)?);
        let size =
            Some(fields.number(REQUESTED)?).filter(|&size| size > 0).map_or_else(|| fields.number(ALLOCATED), Ok)?;
        let fault = match () {
            _ if submit < 0 => Some("without a submit time"),
            _ if run_time <= 0 => Some("without a run time"),
            _ if estimate <= 0 => Some("without a time estimate"),
            _ if size <= 0 => Some("without a size"),
            _ => (size > processors.or(nodes).unwrap_or(1 << 24).into()).then_some("larger than the machine"),
        };
        if let Some(reason) = fault {
            rows.leave_out(reason);
            return Ok(());
        }
        let request = requests.get(&size).copied().unwrap_or_else(|| {
            let resources = Resources { tasks: Some(size as u32), ..Resources::default() };
            *requests.entry(size).or_insert(builder.request(&Request { resources, ..Request::default() }))
        });
        let known =
            |position: usize| Some(fields.text(position)).filter(|text| !text.is_empty() && !text.starts_with('-'));
        let (user, account) =
            (builder.user(known(USER).unwrap_or("unknown")), known(GROUP).map(|group| builder.account(group)));
        let ask =
            Ask { user, account, request, time_limit: Some(Seconds(estimate).min(Seconds::LONGEST)), conditions: None };
        let work = Work::fixed(Seconds(run_time).min(Seconds::LONGEST), Outcome::Completed);
        rows.used += 1;
        let id = fields.text(ID);
        builder.push(id, id, SimTime(submit), ask, work).map(drop).ok_or_else(trace_is_full)
    })?;
    let mut trace = builder.finish(clock);
    // Some logs count from the Unix epoch, and not from their first job.
    trace.clock.start =
        trace.jobs.first().map(|job| job.submit).filter(|&first| first.0 > Seconds::YEAR.0).unwrap_or_default();
    Ok(TraceFile {
        trace,
        rows,
        gaps: Gaps::Unknown,
        swf: Some(SwfHeader { processors: processors.or(nodes) }),
        ..TraceFile::default()
    })
}
