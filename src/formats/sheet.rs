//! Rows on their way to a CSV or Parquet file.

use std::borrow::Cow;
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
    /// Longer than what is `filled`, so that cells are written in place.
    buffer: Vec<u8>,
    filled: usize,
}

#[inline(always)]
fn room(buffer: &mut Vec<u8>, from: usize, bytes: usize) -> &mut [u8] {
    if buffer.len() < from + bytes {
        buffer.resize(from + bytes + BUFFER_BYTES, 0);
    }
    &mut buffer[from..from + bytes]
}

/// Each of these writes a cell and its comma at `from`, and tells where they end.
impl<W: Write> CsvSheet<W> {
    #[inline(always)]
    fn put_plain(&mut self, from: usize, text: &str) -> usize {
        let room = room(&mut self.buffer, from, text.len() + 1);
        room[..text.len()].copy_from_slice(text.as_bytes());
        room[text.len()] = b',';
        from + room.len()
    }

    #[inline(always)]
    fn put_text(&mut self, from: usize, text: &str) -> usize {
        let room = room(&mut self.buffer, from, text.len() + 1);
        for (copy, byte) in room.iter_mut().zip(text.bytes()) {
            if self.rules.is_special_byte(byte) {
                return self.put_unusual(from, text);
            }
            *copy = byte;
        }
        room[text.len()] = b',';
        if !room[0].is_ascii_alphanumeric() { self.put_unusual(from, text) } else { from + room.len() }
    }

    #[inline(never)]
    fn put_unusual(&mut self, from: usize, text: &str) -> usize {
        let text: Cow<str> = if needs_guard(text) { format!("'{text}").into() } else { text.into() };
        if !self.rules.should_quote(text.as_bytes()) {
            return self.put_plain(from, &text);
        }
        let room = room(&mut self.buffer, from, 2 * text.len() + 1);
        room[0] = b'"';
        let (.., written) = csv_core::quote(text.as_bytes(), &mut room[1..], b'"', b'"', true);
        self.put_plain(from + 1 + written, "\"")
    }
}

impl<W: Write> Sheet for CsvSheet<W> {
    fn header(&mut self, names: &[&str]) -> io::Result<()> {
        self.row(&names.iter().map(|name| Cell::Text(name)).collect::<Vec<_>>())
    }

    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let (mut digits, mut end) = (itoa::Buffer::new(), self.filled);
        for cell in cells {
            end = match *cell {
                Cell::Text("") | Cell::Whole(None) | Cell::Real(None) => self.put_plain(end, ""),
                Cell::Text(text) => self.put_text(end, text),
                Cell::Whole(Some(digit @ 0..10)) => {
                    room(&mut self.buffer, end, 2).copy_from_slice(&[b'0' + digit as u8, b',']);
                    end + 2
                }
                Cell::Whole(Some(number)) => self.put_plain(end, digits.format(number)),
                Cell::Real(Some(number)) => self.put_plain(end, &format!("{number:.6}")),
            };
        }
        self.buffer[self.filled..end].last_mut().into_iter().for_each(|comma| *comma = b'\n');
        self.filled = end;
        if end >= BUFFER_BYTES {
            self.out.write_all(&self.buffer[..std::mem::take(&mut self.filled)])?;
        }
        Ok(())
    }
}

pub fn write_csv(out: impl Write, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    let mut sheet = CsvSheet { out, rules: csv_core::Writer::new(), buffer: Vec::new(), filled: 0 };
    fill(&mut sheet)?;
    sheet.out.write_all(&sheet.buffer[..sheet.filled])
}
