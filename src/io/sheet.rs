//! Rows on their way to a CSV or Parquet file.

use std::borrow::Cow;
use std::io::{self, Write};

use crate::base::SimTime;

#[derive(Clone)]
pub enum Cell<'a> {
    Text(Cow<'a, str>),
    Whole(Option<i64>),
    Real(Option<f64>),
}

/// A column's name, and its cell in a row.
pub type Column<'c, 'a, Row> = (&'c str, &'c dyn Fn(&Row) -> Cell<'a>);

pub fn write_table<Row>(
    sheet: &mut dyn Sheet,
    mut rows: impl Iterator<Item = Row>,
    columns: &[Column<Row>],
) -> io::Result<()> {
    sheet.header(&columns.iter().map(|&(name, _)| name).collect::<Vec<_>>())?;
    let mut cells = Vec::new();
    rows.try_for_each(|row| {
        cells.clear();
        cells.extend(columns.iter().map(|(_, cell)| cell(&row)));
        sheet.row(&cells)
    })
}

impl<'a> Cell<'a> {
    pub fn text(text: impl Into<Cow<'a, str>>) -> Self {
        Self::Text(text.into())
    }

    pub fn time(time: impl Into<Option<SimTime>>) -> Self {
        Self::Whole(time.into().map(|time| time.0))
    }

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

struct CsvSheet<W: Write>(csv::Writer<W>);

impl<W: Write> Sheet for CsvSheet<W> {
    fn header(&mut self, names: &[&str]) -> io::Result<()> {
        self.row(&names.iter().map(|&name| Cell::text(name)).collect::<Vec<_>>())
    }

    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        for cell in cells {
            match cell {
                Cell::Text(text) if needs_guard(text) => self.0.write_field(format!("'{text}")),
                Cell::Text(text) => self.0.write_field(&**text),
                Cell::Whole(Some(number)) => self.0.write_field(itoa::Buffer::new().format(*number)),
                Cell::Real(Some(number)) => self.0.write_field(format!("{number:.6}")),
                Cell::Whole(None) | Cell::Real(None) => self.0.write_field(""),
            }?;
        }
        Ok(self.0.write_record(None::<&[u8]>)?)
    }
}

pub fn write_csv(out: impl Write, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    let mut sheet = CsvSheet(csv::WriterBuilder::new().flexible(true).buffer_capacity(1 << 16).from_writer(out));
    fill(&mut sheet)?;
    sheet.0.flush()
}
