//! The output of sacct(1). A job is replayed with what it held, for as long as it ran.

mod attempts;
mod cells;
mod columns;
pub mod forms;
mod json;
mod neighbours;
mod present;
mod queue_row;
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
use self::times::Timer;
use super::file::{Moment, Reading, TraceFile};
use super::odd_rows::OddRow;
use crate::base::{Origin, Result, most_jobs};
use crate::io::table::{Header, Source};
use crate::io::text;
use crate::settings::Notes;

pub fn read(source: Source, header: &Header, reading: &Reading, notes: &mut Notes) -> Result<TraceFile> {
    let heading = source.origin.line(header.line);
    let dates = reading.dates.as_evident_in(&source.first_lines());
    let mut reader =
        Reader::new(Columns::of(header, &heading, notes)?, dates, header.separator().is_none(), reading.moment.clone());
    reader.attempts.reserve(source.likely_rows().min(most_jobs()));
    add_rows(source, header, &mut reader)?;
    if let Some(Moment::OfQueue(_, path)) = &reading.moment {
        add_queue(Source::open(path, text::LARGEST_TRACE, &mut notes.files)?, &mut reader, notes)?;
    }
    attempts::into_trace(reader, reading, &heading, notes)
}

fn add_rows(source: Source, header: &Header, reader: &mut Reader) -> Result<()> {
    let mut joiner = RowJoiner::new(header, reader.columns);
    source.for_each_row(header, |line, row| {
        joiner.feed(line, row, reader);
        reader.check_room()
    })?;
    joiner.finish(reader);
    Ok(())
}

/// A snapshot's `queue.txt`, which has sacct's fields and a few more.
fn add_queue(source: Source, reader: &mut Reader, notes: &mut Notes) -> Result<()> {
    let lacking =
        || source.origin.line(1).problem("it lacks its header", "take it again with gresim snapshot --days 0");
    let header = source.find_header(is_header).ok_or_else(lacking)?;
    let columns = Columns::of(&header, &source.origin.line(header.line), notes)?;
    let (exported, of_export) = (reader.attempts.len(), std::mem::replace(&mut reader.columns, columns));
    let timer = std::mem::replace(&mut reader.timer, Timer::new(columns, reader.dates));
    reader.is_queue = true;
    add_rows(source, &header, reader)?;
    (reader.columns, reader.timer) = (of_export, timer);
    present::prefer_queue(reader, exported);
    Ok(())
}

/// What `sacct --json` prints.
pub fn read_json(source: Source, reading: &Reading, notes: &mut Notes) -> Result<TraceFile> {
    let file: Origin = source.origin.clone();
    let mut reader = Reader::new(
        Columns::of(&Header::of_titles(json::FIELDS), &file, notes)?,
        reading.dates,
        false,
        reading.moment.clone(),
    );
    json::for_each_row(source, |row| {
        if let Err(odd) = reader.add(row) {
            reader.leave_out(0, OddRow { fault: odd.fault.within(&format!("job {}", &row[0])), ..odd });
        }
        reader.check_room()
    })?;
    attempts::into_trace(reader, reading, &file, notes)
}
