//! Rows on their way to a CSV or Parquet file.

use std::borrow::Cow;
use std::io::{self, Write};

#[derive(Clone, Copy)]
pub enum Cell<'a> {
    Text(&'a str),
    /// One of gresim's own, which needs neither quotes nor a guard.
    Word(&'a str),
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

struct CsvSheet<W: Write> {
    out: W,
    rules: csv_core::Writer,
    /// Longer than what is `filled`, so that cells are written in place.
    buffer: Vec<u8>,
    filled: usize,
}

/// A call of `memcpy` would cost more than a number's few bytes.
#[inline(always)]
fn put(bytes: &[u8], room: &mut [u8]) -> Option<usize> {
    let (room, length) = (room.get_mut(..bytes.len())?, bytes.len());
    if let 9..=16 = length {
        room[..8].copy_from_slice(&bytes[..8]);
        room[length - 8..].copy_from_slice(&bytes[length - 8..]);
    } else if let 4..=8 = length {
        room[..4].copy_from_slice(&bytes[..4]);
        room[length - 4..].copy_from_slice(&bytes[length - 4..]);
    } else if let 1..4 = length {
        [0, length / 2, length - 1].into_iter().for_each(|place| room[place] = bytes[place]);
    } else {
        room.copy_from_slice(bytes);
    }
    Some(length)
}

#[inline(always)]
fn put_text(text: &str, room: &mut [u8], rules: &csv_core::Writer) -> Option<usize> {
    let mut is_plain = text.as_bytes().first().is_some_and(|&first| first > b'@' || first.is_ascii_digit());
    for (copy, byte) in room.get_mut(..text.len())?.iter_mut().zip(text.bytes()) {
        if rules.is_special_byte(byte) {
            is_plain = false;
            break;
        }
        *copy = byte;
    }
    if is_plain { Some(text.len()) } else { put_with_care(text, room, rules) }
}

#[inline(never)]
fn put_with_care(text: &str, room: &mut [u8], rules: &csv_core::Writer) -> Option<usize> {
    let text: Cow<str> = if needs_guard(text) { format!("'{text}").into() } else { text.into() };
    if !rules.should_quote(text.as_bytes()) {
        return put(text.as_bytes(), room);
    }
    let room = room.get_mut(..2 * text.len() + 2)?;
    let (.., written) = csv_core::quote(text.as_bytes(), &mut room[1..], b'"', b'"', true);
    (room[0], room[written + 1]) = (b'"', b'"');
    Some(written + 2)
}

/// Tells how much of `room` is left, or `None` if it is too small. Only text can need quotes.
#[inline(never)]
fn put_row(cells: &[Cell], mut room: &mut [u8], rules: &csv_core::Writer) -> Option<usize> {
    let mut digits = itoa::Buffer::new();
    for cell in cells {
        let length = match *cell {
            Cell::Text("") | Cell::Word("") | Cell::Whole(None) | Cell::Real(None) => 0,
            Cell::Text(text) => put_text(text, room, rules)?,
            Cell::Word(word) => put(word.as_bytes(), room)?,
            Cell::Whole(Some(digit @ 0..10)) => put(&[b'0' + digit as u8], room)?,
            Cell::Whole(Some(number)) => put(digits.format(number).as_bytes(), room)?,
            Cell::Real(Some(number)) => put(format!("{number:.6}").as_bytes(), room)?,
        };
        let comma;
        (comma, room) = room.get_mut(length..)?.split_first_mut()?;
        *comma = b',';
    }
    Some(room.len())
}

impl<W: Write> Sheet for CsvSheet<W> {
    fn header(&mut self, names: &[&str]) -> io::Result<()> {
        self.row(&names.iter().map(|name| Cell::Text(name)).collect::<Vec<_>>())
    }

    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        let end = loop {
            match put_row(cells, &mut self.buffer[self.filled..], &self.rules) {
                Some(left) => break self.buffer.len() - left,
                None if self.filled == 0 => self.buffer.resize(2 * self.buffer.len(), 0),
                None => self.out.write_all(&self.buffer[..std::mem::take(&mut self.filled)])?,
            }
        };
        self.buffer[self.filled..end].last_mut().into_iter().for_each(|comma| *comma = b'\n');
        self.filled = end;
        Ok(())
    }
}

pub fn write_csv(out: impl Write, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    let mut sheet = CsvSheet { out, rules: csv_core::Writer::new(), buffer: vec![0; BUFFER_BYTES], filled: 0 };
    fill(&mut sheet)?;
    sheet.out.write_all(&sheet.buffer[..sheet.filled])
}
