//! sacct escapes nothing, so a field can hold the separator or a line break. This puts such rows together again.

use csv::StringRecord;

use super::columns::Columns;
use super::row::Reader;
use super::separators::{Layout, regroup_lists};
use crate::base::ParseError;
use crate::formats::traces::odd_rows::OddRow;
use crate::io::table::Header;

const LONGEST_ROW: usize = 1 << 20;

pub struct RowJoiner {
    /// Without and with the empty column that `--parsable` ends in.
    width: usize,
    full_width: usize,
    separator: Option<String>,
    layout: Layout,
    /// A row that has broken off inside free text, and its line.
    unfinished: Option<(u64, StringRecord)>,
}

impl RowJoiner {
    pub fn new(header: &Header, columns: Columns) -> Self {
        Self {
            width: header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
            full_width: header.names.len(),
            separator: header.separator(),
            layout: Layout::of(header, columns),
            unfinished: None,
        }
    }

    fn wrong_width(&self, row: &StringRecord) -> OddRow {
        let cause = format!("this row has {} fields, and the header {}", row.len(), self.width);
        let fault = ParseError::new(cause, "export it again, with only the fields that are needed");
        OddRow { reason: "with the wrong number of fields", fault }
    }

    pub fn feed(&mut self, line: u64, row: &StringRecord, reader: &mut Reader) {
        if let Some((first_line, begun)) = self.unfinished.take() {
            let (last, next) = (begun.len() - 1, row.get(0).unwrap_or_default());
            let broken = format!("{} {next}", &begun[last]);
            let joined: StringRecord = begun.iter().take(last).chain([&*broken]).chain(row.iter().skip(1)).collect();
            if row.len() < self.width && joined.as_slice().len() <= LONGEST_ROW {
                return self.feed(first_line, &joined, reader);
            }
            reader.leave_out(first_line, self.wrong_width(&begun));
        }
        self.read(line, row, reader).unwrap_or_else(|odd| reader.leave_out(line, odd));
    }

    fn read(&mut self, line: u64, row: &StringRecord, reader: &mut Reader) -> Result<(), OddRow> {
        match &self.separator {
            _ if row.as_slice().starts_with("sacct: ") => {
                reader.oddities.insert("it holds a message from sacct itself, so it may have been cut short");
                reader.rows.leave_out("messages from sacct");
                Ok(())
            }
            _ if (self.width..=self.full_width).contains(&row.len())
                && (self.width..row.len()).all(|column| row[column].is_empty()) =>
            {
                reader.add(row)
            }
            _ if row.len() < self.width
                && self.layout.is_free_text(self.width - 1)
                && !reader.begins_like_a_job(row) =>
            {
                reader.rows.leave_out("further lines of a field");
                Ok(())
            }
            Some(_) if row.len() < self.width && self.layout.is_free_text(row.len() - 1) => {
                self.unfinished = Some((line, row.clone()));
                Ok(())
            }
            Some(separator) if row.len() > self.full_width => {
                let regrouped = (separator == ",").then(|| regroup_lists(row));
                let rejoined = self.layout.rejoin(regrouped.as_ref().unwrap_or(row), separator);
                reader.add(&rejoined.ok_or_else(|| self.wrong_width(row))?)
            }
            _ => Err(self.wrong_width(row)),
        }
    }

    pub fn finish(self, reader: &mut Reader) {
        self.unfinished.iter().for_each(|(line, row)| reader.leave_out(*line, self.wrong_width(row)));
    }
}
