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

const BUFFER_BYTES: usize = 1 << 16;

/// Numbers never need quotes, so only text goes through the library's rules.
struct CsvSheet<W: Write> {
    out: W,
    rules: csv_core::Writer,
    buffer: Vec<u8>,
}

impl<W: Write> CsvSheet<W> {
    #[cold]
    fn push_quoted(&mut self, text: &str) -> io::Result<()> {
        let guarded = if needs_guard(text) { format!("'{text}") } else { text.into() };
        let mut writer = csv::Writer::from_writer(&mut self.buffer);
        writer.write_record([guarded])?;
        writer.flush()?;
        drop(writer);
        self.buffer.pop();
        Ok(())
    }
}

impl<W: Write> Sheet for CsvSheet<W> {
    fn header(&mut self, names: &[&str]) -> io::Result<()> {
        self.row(&names.iter().map(|name| Cell::Text(name)).collect::<Vec<_>>())
    }

    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let mut digits = itoa::Buffer::new();
        for cell in cells {
            match *cell {
                Cell::Text("") | Cell::Whole(None) | Cell::Real(None) => {}
                Cell::Text(text) if needs_guard(text) || self.rules.should_quote(text.as_bytes()) => {
                    self.push_quoted(text)?
                }
                Cell::Text(text) => self.buffer.extend_from_slice(text.as_bytes()),
                Cell::Whole(Some(digit @ 0..10)) => self.buffer.push(b'0' + digit as u8),
                Cell::Whole(Some(number)) => self.buffer.extend_from_slice(digits.format(number).as_bytes()),
                Cell::Real(Some(number)) => write!(self.buffer, "{number:.6}")?,
            }
            self.buffer.push(b',');
        }
        self.buffer.pop();
        self.buffer.push(b'\n');
        if self.buffer.len() >= BUFFER_BYTES {
            self.out.write_all(&self.buffer)?;
            self.buffer.clear();
        }
        Ok(())
    }
}

pub fn write_csv(out: impl Write, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    let mut sheet = CsvSheet { out, rules: csv_core::Writer::new(), buffer: Vec::new() };
    fill(&mut sheet)?;
    sheet.out.write_all(&sheet.buffer)
}
