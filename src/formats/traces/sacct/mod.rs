//! The output of sacct(1). A job is replayed with what it held, for as long as it ran.

mod attempts;
mod cells;
mod columns;
mod json;
mod request;
mod row;

use self::cells::Mender;
use self::columns::Columns;
pub use self::columns::{EXPORT, is_header};
pub use self::request::{Typed, refine_requests};
use self::row::Reader;
use super::{Reading, TraceFile};
use crate::formats::table::{Header, Source};
use crate::formats::{Loaded, Notes, Origin};
use crate::model::Trace;

pub fn read(source: Source, header: &Header, reading: &Reading, notes: &mut Notes) -> Loaded<TraceFile> {
    let (file, heading) = (source.origin.clone(), source.origin.line(header.line));
    let dates = reading.dates.as_evident_in(&String::from_utf8_lossy(&source.head));
    let mut reader = Reader::new(Columns::of(header, &heading, notes)?, dates);
    reader.attempts.reserve(source.likely_rows().min(Trace::most_jobs()));
    let mut mender = Mender::new(header);
    source.for_each_row(header, |line, row| mender.feed(line, row, &mut reader))?;
    mender.finish(&file)?;
    attempts::into_trace(reader, reading, &heading, notes)
}

/// What `sacct --json` prints.
pub fn read_json(source: Source, reading: &Reading, notes: &mut Notes) -> Loaded<TraceFile> {
    let file: Origin = source.origin.clone();
    let mut reader = Reader::new(Columns::of(&Header::of_titles(json::FIELDS), &file, notes)?, reading.dates);
    json::for_each_row(source, |row| reader.add(row))?;
    attempts::into_trace(reader, reading, &file, notes)
}
