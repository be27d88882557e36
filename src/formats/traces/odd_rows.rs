//! Rows that cannot be read. A few are left out and counted, and many stop the reading.

use super::file::RowCounts;
use crate::base::{Origin, ParseError, Result};
use crate::settings::Notes;

/// How many of their lines a warning names.
const MOST_NAMED: usize = 5;

/// Why a row cannot be read.
pub struct OddRow {
    /// What it is counted under.
    pub reason: &'static str,
    pub fault: ParseError,
}

impl From<ParseError> for OddRow {
    fn from(fault: ParseError) -> Self {
        Self { reason: "with a value that cannot be read", fault }
    }
}

#[derive(Default)]
pub struct OddRows {
    count: u64,
    first_lines: Vec<u64>,
    first_fault: Option<ParseError>,
}

impl OddRows {
    pub fn add(&mut self, line: u64, row: OddRow, rows: &mut RowCounts) {
        rows.leave_out(row.reason);
        self.count += 1;
        self.first_lines.extend((self.first_lines.len() < MOST_NAMED).then_some(line));
        self.first_fault.get_or_insert(row.fault);
    }

    /// Beside `good_rows` others, a tenth of all may be odd up to 10 rows, and past that one in 50.
    pub fn judge(self, good_rows: u64, file: &Origin, notes: &mut Notes) -> Result<()> {
        let (Some(ParseError { cause, fix, .. }), [first_line, others @ ..]) =
            (self.first_fault, &self.first_lines[..])
        else {
            return Ok(());
        };
        let (all, origin) = (good_rows + self.count, file.line(*first_line));
        if self.count > (all / 10).min(10).max(all / 50) {
            let extent = format!("{cause}. {} of {all} rows cannot be read, too many to leave out", self.count);
            return Err(origin.problem(if all > 1 { extent } else { cause }, fix));
        }
        let lines: Vec<_> = others.iter().map(u64::to_string).collect();
        let left_out = match others.len() {
            0 => "This row is left out".into(),
            named if (named as u64) < self.count - 1 => {
                format!("This row and {} more are left out, from lines {} on", self.count - 1, lines.join(", "))
            }
            _ => format!("This row is left out, and so are those on lines {}", lines.join(", ")),
        };
        notes.warn(origin.problem(format!("{cause}. {left_out}"), fix));
        Ok(())
    }
}
