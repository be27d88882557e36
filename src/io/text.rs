//! Opens a text file whatever its compression or byte-order mark, within limits on its size.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

use super::input_file::InputFile;
use super::open::open_input;
use crate::base::{InputError, Origin, Parsed, Result};

const MIB: u64 = 1 << 20;
pub const LARGEST_SETTINGS_FILE: u64 = 64 * MIB;
pub const LARGEST_TRACE: u64 = 8192 * MIB;
/// Real logs shrink some 10 to 30 times. Past this, and the size of a settings file, a compressed file is taken for a bomb.
const MOST_EXPANSION: u64 = 200;
const LONGEST_LINE: usize = MIB as usize;

struct Bounded<R> {
    inner: R,
    most: u64,
    total: u64,
    line_so_far: usize,
    returns_end_lines: bool,
    /// JSON may be all on one line.
    is_json: bool,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.inner.read(buffer)?;
        self.total += count as u64;
        if self.returns_end_lines {
            buffer[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        let since_break = buffer[..count].iter().rev().position(|&byte| byte == b'\n');
        self.line_so_far = since_break.unwrap_or(self.line_so_far + count);
        if self.total > self.most {
            return Err(too_large(self.most));
        }
        if self.line_so_far > LONGEST_LINE && !self.is_json {
            return Err(io::Error::other("a line is longer than 1 MiB"));
        }
        Ok(count)
    }
}

/// The most text that a compressed file may stand for.
pub(super) fn most_unpacked(path: &Path) -> u64 {
    let size = path.metadata().ok().filter(|metadata| metadata.is_file()).map(|metadata| metadata.len());
    size.map_or(LARGEST_TRACE, |size| size.saturating_mul(MOST_EXPANSION).clamp(LARGEST_SETTINGS_FILE, LARGEST_TRACE))
}

pub(super) fn too_large(most: u64) -> io::Error {
    let why =
        if [LARGEST_SETTINGS_FILE, LARGEST_TRACE].contains(&most) { "" } else { ", too much for its compressed size" };
    io::Error::other(format!("it holds more than {} MiB of text{why}", most / MIB))
}

pub fn unreadable(origin: &Origin, error: &dyn std::fmt::Display) -> InputError {
    origin.problem(format!("cannot be read: {error}"), "check the path, and that the file is whole and readable")
}

pub fn open(path: &Path, most_bytes: u64, files_read: &mut Vec<InputFile>) -> Result<Box<dyn Read>> {
    let mut open = || -> io::Result<Box<dyn Read>> {
        let mut file = BufReader::new(open_input(path, files_read)?);
        let is_gzip = file.fill_buf()?.starts_with(&[0x1f, 0x8b]);
        let bytes: Box<dyn Read> = if is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let mut decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
        let mut head = Vec::new();
        decoded.by_ref().take(1 << 16).read_to_end(&mut head)?;
        // A carriage return alone, as a spreadsheet on a Mac may write, ends a line too.
        let returns_end_lines = !head.contains(&b'\n');
        let is_json = head.trim_ascii_start().starts_with(b"{");
        let inner = io::Cursor::new(head).chain(decoded);
        let most = if is_gzip { most_bytes.min(most_unpacked(path)) } else { most_bytes };
        Ok(Box::new(Bounded { inner, most, total: 0, line_so_far: 0, returns_end_lines, is_json }))
    };
    open().map_err(|error| unreadable(&Origin::file(path), &error))
}

/// Bytes that are not UTF-8 are written as `\xfc`, so that two names which differ in them stay different.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let escaped = |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    str::from_utf8(bytes).map_or_else(|_| bytes.utf8_chunks().map(escaped).collect(), Cow::Borrowed)
}

/// A settings file, whole.
pub fn read(path: &Path, files_read: &mut Vec<InputFile>) -> Result<String> {
    let mut bytes = Vec::new();
    open(path, LARGEST_SETTINGS_FILE, files_read)?
        .read_to_end(&mut bytes)
        .map_err(|error| unreadable(&Origin::file(path), &error))?;
    Ok(decode(&bytes).into_owned())
}

/// Calls `each` with the number and trimmed text of every line that is not blank.
pub fn for_each_line(reader: impl Read, origin: &Origin, mut each: impl FnMut(u64, &str) -> Parsed<()>) -> Result<()> {
    let (mut reader, mut block, mut number) = (BufReader::new(reader), Vec::new(), 1);
    // Decoding many lines at once is far quicker than decoding each.
    loop {
        block.clear();
        let filled =
            reader.by_ref().take(1 << 16).read_to_end(&mut block).and_then(|_| reader.read_until(b'\n', &mut block));
        let lines_read = || block.iter().filter(|&&byte| byte == b'\n').count() as u64;
        filled.map_err(|error| unreadable(&origin.line(number + lines_read()), &error))?;
        if block.is_empty() {
            break;
        }
        let text = decode(&block);
        let last_end = (!text.ends_with('\n')).then_some(text.len());
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', text.as_bytes()).chain(last_end) {
            let line = &text[std::mem::replace(&mut start, end + 1)..end];
            let is_trim = matches!(line.as_bytes(), [b'!'..=b'~', .., b'!'..=b'~']);
            let line = if is_trim { line } else { line.trim() };
            if !line.is_empty() {
                each(number, line).map_err(|fault| fault.at(&origin.line(number)))?;
            }
            number += 1;
        }
    }
    Ok(())
}

/// Spreadsheets and data frames write whole numbers as 12.0.
pub fn integer(text: &str) -> Option<i64> {
    let text = text.trim();
    text.parse().ok().or_else(|| text.strip_suffix(".0").or(text.strip_suffix(".00"))?.parse().ok())
}
