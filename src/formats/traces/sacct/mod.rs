//! The output of sacct(1). A job is replayed with what it held, for as long as it ran.

mod attempts;
mod cells;
mod columns;
pub mod forms;
mod json;
mod neighbours;
mod request;
mod row;
mod separators;
mod times;
mod tres;

use self::cells::RowJoiner;
use self::columns::Columns;
pub use self::columns::{EXPORT, has_some_fields, is_header};
pub use self::request::RowRequest;
use self::row::Reader;
use super::file::{Reading, TraceFile};
use super::odd_rows::OddRow;
use crate::base::{Origin, Result, most_jobs};
use crate::io::Notes;
use crate::io::table::{Header, Source};

pub fn read(source: Source, header: &Header, reading: &Reading, notes: &mut Notes) -> Result<TraceFile> {
    let heading = source.origin.line(header.line);
    let dates = reading.dates.as_evident_in(&source.first_lines());
    let mut reader = Reader::new(Columns::of(header, &heading, notes)?, dates, header.separator().is_none());
    reader.attempts.reserve(source.likely_rows().min(most_jobs()));
    let mut joiner = RowJoiner::new(header, reader.columns);
    source.for_each_row(header, |line, row| {
        joiner.feed(line, row, &mut reader);
        reader.check_room()
    })?;
    joiner.finish(&mut reader);
    attempts::into_trace(reader, reading, &heading, notes)
}

/// What `sacct --json` prints.
pub fn read_json(source: Source, reading: &Reading, notes: &mut Notes) -> Result<TraceFile> {
    let file: Origin = source.origin.clone();
    let mut reader = Reader::new(Columns::of(&Header::of_titles(json::FIELDS), &file, notes)?, reading.dates, false);
    json::for_each_row(source, |row| {
        if let Err(odd) = reader.add(row) {
            reader.leave_out(0, OddRow { fault: odd.fault.within(&format!("job {}", &row[0])), ..odd });
        }
        reader.check_room()
    })?;
    attempts::into_trace(reader, reading, &file, notes)
}
