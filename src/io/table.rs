//! Tables as they really arrive: any of four separators or fixed widths, under a title, with empty rows.

use std::io::{Cursor, Read};

use csv::{ByteRecord, StringRecord};

use super::input_file::InputFile;
use super::text::{self, decode, unreadable};
use crate::base::{Origin, Parsed, Result};

/// A header is looked for in this many lines.
const TITLE_LINES: usize = 60;
/// A last line of our own. It ends up inside a cell if a quote is never closed.
const AFTER_THE_END: &[u8] = b"\n\0end";
const SHORTEST_ROW: u64 = 32;
const SEPARATORS: [u8; 4] = *b"|\t;,";

/// A text file with its first lines at hand, so that its kind can be told before it is read.
pub struct Source {
    pub origin: Origin,
    pub head: Vec<u8>,
    rest: Box<dyn Read>,
    /// Of the file, compressed or not. Zero if unknown.
    bytes: u64,
}

#[derive(Clone)]
enum Cut {
    At {
        separator: u8,
        quoting: bool,
    },
    /// Where each column begins, from the dashes under the header.
    Columns(Vec<usize>),
    /// sacct's `--delimiter` with several characters.
    AtText(String),
}

#[derive(Clone)]
pub struct Header {
    /// As written.
    pub titles: Vec<String>,
    /// In lower case, with only letters and digits.
    pub names: Vec<String>,
    pub line: u64,
    /// Where the rows begin, in bytes and in lines.
    body: (usize, u64),
    cut: Cut,
}

pub fn fold(title: &str) -> String {
    title.chars().filter(char::is_ascii_alphanumeric).map(|character| character.to_ascii_lowercase()).collect()
}

impl Header {
    /// The first of these names that a column has.
    pub fn column(&self, names: &[&str]) -> Option<usize> {
        names.iter().find_map(|name| self.names.iter().position(|known| known == name))
    }

    pub fn separator(&self) -> Option<String> {
        match &self.cut {
            Cut::At { separator, .. } => Some(char::from(*separator).into()),
            Cut::AtText(text) => Some(text.clone()),
            Cut::Columns(_) => None,
        }
    }

    fn new(titles: Vec<String>, line: u64, body: (usize, u64), cut: Cut) -> Self {
        Self { names: titles.iter().map(|title| fold(title)).collect(), titles, line, body, cut }
    }

    /// For rows that come from elsewhere than a text table.
    pub fn of_titles(titles: &str) -> Self {
        Self::new(titles.split(',').map(String::from).collect(), 1, (0, 0), Cut::Columns(Vec::new()))
    }
}

impl Source {
    pub fn open(path: &std::path::Path, most_bytes: u64, files_read: &mut Vec<InputFile>) -> Result<Self> {
        let bytes = path.metadata().map_or(0, |metadata| metadata.len());
        Ok(Self { bytes, ..Self::new(Origin::file(path), text::open(path, most_bytes, files_read)?)? })
    }

    pub fn new(origin: Origin, mut rest: Box<dyn Read>) -> Result<Self> {
        let mut head = Vec::new();
        rest.by_ref().take(1 << 16).read_to_end(&mut head).map_err(|error| unreadable(&origin, &error))?;
        Ok(Self { origin, head, rest, bytes: 0 })
    }

    /// The first 64 KiB or so.
    pub fn first_lines(&self) -> std::borrow::Cow<'_, str> {
        decode(&self.head)
    }

    /// Going by the first. Making room for them at once spares copying.
    pub fn likely_rows(&self) -> usize {
        let length = self.head.len() / memchr::memchr_iter(b'\n', &self.head).count().max(1);
        (self.bytes / (length as u64).max(SHORTEST_ROW) * 9 / 8) as usize
    }

    pub fn into_reader(self) -> impl Read {
        Cursor::new(self.head).chain(self.rest)
    }

    /// The first line that, cut in some way, has the names that `is_header` looks for.
    pub fn find_header(&self, is_header: impl Fn(&Header) -> bool) -> Option<Header> {
        let lines: Vec<_> = self.head.split_inclusive(|&byte| byte == b'\n').take(TITLE_LINES + 1).collect();
        let mut offset = 0;
        for (index, bytes) in lines.iter().enumerate() {
            offset += bytes.len();
            let (line, text) = (index as u64 + 1, decode(bytes));
            let header = |titles, body, cut| Header::new(titles, line, body, cut);
            let dashes = lines
                .get(index + 1)
                .filter(|next| next.starts_with(b"--") && next.iter().all(|byte| b"- \r\n".contains(byte)));
            let fixed = dashes.map(|dashes| {
                let starts: Vec<_> =
                    (0..dashes.len()).filter(|&at| dashes[at] == b'-' && (at == 0 || dashes[at - 1] == b' ')).collect();
                header(
                    cut_columns(bytes, &starts).iter().map(String::from).collect(),
                    (offset + dashes.len(), line + 1),
                    Cut::Columns(starts),
                )
            });
            let separated = SEPARATORS.map(|separator| {
                let titles =
                    text.split(char::from(separator)).map(|title| title.trim().trim_matches('"').to_owned()).collect();
                // sacct and sacctmgr quote nothing, so a quote between bars is just a character.
                header(titles, (offset, line), Cut::At { separator, quoting: separator != b'|' || text.contains('"') })
            });
            let between_titles = text.trim().split(char::is_alphanumeric).find(|run| !run.is_empty());
            let unusual = between_titles
                .filter(|run| {
                    !run.contains(['"', ' ', '_']) && !matches!(run.as_bytes(), [one] if SEPARATORS.contains(one))
                })
                .map(|run| {
                    header(text.trim().split(run).map(String::from).collect(), (offset, line), Cut::AtText(run.into()))
                });
            let found = fixed
                .into_iter()
                .chain(unusual)
                .chain(separated)
                .filter(|header| !text.starts_with('#') && is_header(header));
            if let Some(header) = found.min_by_key(|header| std::cmp::Reverse(header.titles.len())) {
                return Some(header);
            }
        }
        None
    }

    /// A header for a file that has none, with the separator that gives its first row as many cells.
    pub fn header_of(&self, titles: Vec<String>) -> Option<Header> {
        let head = self.first_lines();
        let (mut offset, lines) = (0, self.head.split_inclusive(|&byte| byte == b'\n'));
        for (line, (bytes, text)) in (0..).zip(lines.zip(head.lines())).take(TITLE_LINES) {
            let cuts = |separator: &u8| text.split(char::from(*separator)).count() >= titles.len();
            if let Some(separator) = SEPARATORS.into_iter().find(cuts) {
                let quoting = separator != b'|' || text.starts_with('"');
                return Some(Header::new(titles, line + 1, (offset, line), Cut::At { separator, quoting }));
            }
            offset += bytes.len();
        }
        None
    }

    /// Calls `each` with the line and trimmed cells of every row that is not empty or the header again.
    pub fn for_each_row(self, header: &Header, mut each: impl FnMut(u64, &StringRecord) -> Parsed<()>) -> Result<()> {
        let (origin, (offset, lines_above)) = (self.origin, header.body);
        let (separator, quoting) =
            if let Cut::At { separator, quoting } = header.cut { (separator, quoting) } else { (b'\t', false) };
        let mut reader = csv::ReaderBuilder::new()
            .has_headers(false)
            .flexible(true)
            .delimiter(separator)
            .quoting(quoting)
            // Cells are trimmed of any carriage return, and lines are then counted alike in either kind of file.
            .terminator(csv::Terminator::Any(b'\n'))
            .from_reader(self.head[offset..].chain(self.rest).chain(AFTER_THE_END));
        let mut bytes = ByteRecord::new();
        while reader.read_byte_record(&mut bytes).map_err(|error| unreadable(&origin, &error))? {
            if bytes.as_slice() == &AFTER_THE_END[1..] {
                break;
            }
            // The position of a record is that of any blank lines before it, so count back from its end.
            let breaks = memchr::memchr_iter(b'\n', bytes.as_slice()).count() as u64;
            let first = bytes.position().map_or(1, csv::Position::line);
            let line = lines_above + reader.position().line().saturating_sub(1 + breaks).max(first);
            if bytes.as_slice().ends_with(AFTER_THE_END) {
                let line = lines_above + reader.position().line() - breaks;
                return Err(origin
                    .line(line)
                    .problem("a quote is never closed", "close it, or write it twice inside quotes"));
            }
            let mut row = match &header.cut {
                Cut::Columns(starts) if bytes.len() == 1 => cut_columns(&bytes[0], starts),
                _ => StringRecord::from_byte_record(bytes)
                    .unwrap_or_else(|error| error.into_byte_record().iter().map(decode).collect()),
            };
            match &header.cut {
                Cut::AtText(text) => row = row.as_slice().split(text.as_str()).map(str::trim).collect(),
                _ if row.iter().any(is_padded) => row.trim(),
                _ => {}
            }
            if !row.as_slice().is_empty() && !row.iter().eq(&header.titles) {
                each(line, &row).map_err(|fault| fault.at(&origin.line(line)))?;
            }
            bytes = row.into_byte_record();
        }
        Ok(())
    }
}

fn is_padded(cell: &str) -> bool {
    cell.starts_with(char::is_whitespace) || cell.ends_with(char::is_whitespace)
}

/// Slurm pads its columns to a number of bytes, and an editor to a number of characters.
fn cut_columns(line: &[u8], starts: &[usize]) -> StringRecord {
    let columns = starts.iter().copied().zip(starts.iter().skip(1).copied().chain([usize::MAX]));
    let follows_a_blank = |&start: &usize| line.get(start - 1).is_none_or(u8::is_ascii_whitespace);
    if let Some(text) = str::from_utf8(line).ok().filter(|_| !starts.iter().skip(1).all(follows_a_blank)) {
        let cell = |(start, end)| text.chars().take(end).skip(start).collect::<String>().trim().to_owned();
        return columns.map(cell).collect();
    }
    columns.map(|(start, end)| decode(line[start.min(line.len())..end.min(line.len())].trim_ascii())).collect()
}
