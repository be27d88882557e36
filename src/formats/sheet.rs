//! Rows on their way to a CSV or Parquet file.

use std::io::{self, Write};

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Text(&'a str),
    Whole(Option<i64>),
    Real(Option<f64>),
}

impl Cell<'_> {
    pub fn number(number: impl Into<i64>) -> Self {
        Self::Whole(Some(number.into()))
    }
}

pub trait Sheet {
    fn header(&mut self, names: &[&str]) -> io::Result<()>;
    fn row(&mut self, cells: &[Cell]) -> io::Result<()>;
}

/// Whether a spreadsheet would run this text as a formula, or [`unguard`] would take it for guarded.
fn needs_guard(text: &str) -> bool {
    matches!(text.bytes().find(|&byte| byte != b'\''), Some(b'=' | b'+' | b'-' | b'@' | b'\t' | b'\r'))
}

/// Removes the apostrophe that keeps a cell from being run as a formula.
pub fn unguard(text: &str) -> &str {
    text.strip_prefix('\'').filter(|rest| needs_guard(rest)).unwrap_or(text)
}

struct CsvSheet<W: Write> {
    writer: csv::Writer<W>,
    record: csv::ByteRecord,
}

impl<W: Write> Sheet for CsvSheet<W> {
    fn header(&mut self, names: &[&str]) -> io::Result<()> {
        Ok(self.writer.write_record(names)?)
    }

    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let (record, mut digits) = (&mut self.record, itoa::Buffer::new());
        record.clear();
        for cell in cells {
            match *cell {
                Cell::Text(text) if needs_guard(text) => record.push_field(format!("'{text}").as_bytes()),
                Cell::Text(text) => record.push_field(text.as_bytes()),
                Cell::Whole(Some(number)) => record.push_field(digits.format(number).as_bytes()),
                Cell::Real(Some(number)) => record.push_field(format!("{number:.6}").as_bytes()),
                Cell::Whole(None) | Cell::Real(None) => record.push_field(b""),
            }
        }
        Ok(self.writer.write_byte_record(record)?)
    }
}

pub fn write_csv(out: impl Write, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    let writer = csv::WriterBuilder::new().buffer_capacity(1 << 16).from_writer(out);
    let mut sheet = CsvSheet { writer, record: csv::ByteRecord::new() };
    fill(&mut sheet)?;
    sheet.writer.flush()
}
