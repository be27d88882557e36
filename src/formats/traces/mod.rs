//! Reads a trace of any known kind. Every row is used, or counted under the reason it was left out.

mod collector;
mod job_list;
mod own;
mod sacct;
mod swf;

use std::collections::BTreeMap;
use std::path::Path;

pub use self::own::{COLUMNS, FIRST_COLUMNS, write_rows};
use super::settings::Setting;
use super::table::Source;
use super::{Loaded, Notes, Origin, parquet, text};
use crate::model::Trace;

/// What became of a trace's rows.
#[derive(Clone, Debug, Default, serde::Serialize)]
pub struct RowCounts {
    pub used: u64,
    pub left_out: BTreeMap<&'static str, u64>,
}

impl RowCounts {
    fn leave_out(&mut self, reason: &'static str) {
        *self.left_out.entry(reason).or_default() += 1;
    }
}

#[derive(Default)]
pub struct TraceFile {
    pub trace: Trace,
    pub rows: RowCounts,
    /// From the `reservations.txt` beside a job list.
    pub reservations: Vec<Setting>,
    pub swf: Option<SwfHeader>,
    /// Where each of the trace's classes is first named.
    pub class_lines: Vec<Origin>,
}

#[derive(Clone, Copy)]
pub struct SwfHeader {
    pub processors: Option<u32>,
}

pub fn read(path: &Path, notes: &mut Notes) -> Loaded<TraceFile> {
    notes.used(path);
    let source =
        if parquet::is_parquet(path) { parquet::as_table(path)? } else { Source::open(path, text::LARGEST_TRACE)? };
    let origin = source.origin.clone();
    let head = String::from_utf8_lossy(&source.head);
    let first_row =
        head.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', ';'])).unwrap_or_default();
    let is_named_swf = path.to_string_lossy().to_lowercase().trim_end_matches(".gz").ends_with(".swf");
    let is_swf = is_named_swf
        || (first_row.split_whitespace().count() >= 9
            && first_row.split_whitespace().all(|field| field.parse::<f64>().is_ok()));
    let is_job_list = first_row.is_empty()
        || job_list::is_row(first_row)
        || head.lines().any(|line| job_list::is_row(line) && line.contains(" -"));
    let file = if let Some(header) = source.find_header(own::is_header) {
        own::read(source, &header, notes)?
    } else if let Some(header) = source.find_header(sacct::is_header) {
        sacct::read(source, &header, notes)?
    } else if is_swf {
        swf::read(source)?
    } else if is_job_list {
        job_list::read(source, path, notes)?
    } else {
        let fix = format!(
            "give SWF, a job list (OFFSET USER RUNTIME options), a CSV with submit and run_time columns, or the output of: {}",
            sacct::EXPORT
        );
        return Err(origin.line(1).problem("this is no kind of trace that gresim knows, or it lacks its header", fix));
    };
    let jobs = &file.trace.jobs;
    match jobs.last() {
        None => {
            let reasons: Vec<_> =
                file.rows.left_out.iter().map(|(reason, rows)| format!("; {rows} {reason}")).collect();
            Err(origin.problem(
                format!("the trace has no usable job{}", reasons.concat()),
                "give a trace with at least one job that ran",
            ))
        }
        Some(last) if last.submit - file.trace.clock.start > crate::model::Seconds::LONGEST => {
            Err(origin.problem("the trace spans more than 50 years", "check its earliest and latest submit times"))
        }
        Some(_) => Ok(file),
    }
}
