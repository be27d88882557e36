//! sacct escapes nothing, so a field can hold the separator or a line break. This puts such rows together again.

use csv::StringRecord;

use super::row::Reader;
use crate::formats::table::Header;
use crate::formats::{Fault, Loaded, Origin, Parsed};

const FREE_TEXT: [&str; 10] = [
    "jobname",
    "submitline",
    "constraints",
    "comment",
    "workdir",
    "admincomment",
    "systemcomment",
    "extra",
    "nodelist",
    "partition",
];
const LONGEST_ROW: usize = 1 << 20;

pub struct Mender {
    /// Without and with the empty column that `--parsable` ends in.
    width: usize,
    full_width: usize,
    separator: Option<String>,
    free_text: Vec<usize>,
    /// A row that has broken off inside free text, and its line.
    unfinished: Option<(u64, StringRecord)>,
}

impl Mender {
    pub fn new(header: &Header) -> Self {
        Self {
            width: header.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1),
            full_width: header.names.len(),
            separator: header.separator(),
            free_text: FREE_TEXT.iter().filter_map(|name| header.column(&[name])).collect(),
            unfinished: None,
        }
    }

    fn wrong_width(&self, row: &StringRecord) -> Fault {
        let cause = format!("this row has {} fields, and the header {}", row.len(), self.width);
        Fault::new(cause, "export it again, with only the fields that are needed")
    }

    pub fn feed(&mut self, line: u64, row: &StringRecord, reader: &mut Reader) -> Parsed<()> {
        let Some((first_line, begun)) = self.unfinished.take() else { return self.read(line, row, reader) };
        let cells: StringRecord = begun.iter().chain(row).collect();
        let joined = rejoin(&cells, begun.len() - 1, 1, " ");
        if row.len() >= self.width || joined.as_slice().len() > LONGEST_ROW {
            return Err(self.wrong_width(&begun).within(&format!("line {first_line} breaks off")));
        }
        self.read(first_line, &joined, reader)
    }

    fn read(&mut self, line: u64, row: &StringRecord, reader: &mut Reader) -> Parsed<()> {
        let is_text = |column: usize| self.free_text.contains(&column);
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
            _ if row.len() < self.width && is_text(self.width - 1) && !reader.begins_like_a_job(row) => {
                reader.rows.leave_out("further lines of a field");
                Ok(())
            }
            Some(_) if row.len() < self.width && is_text(row.len() - 1) => {
                self.unfinished = Some((line, row.clone()));
                Ok(())
            }
            Some(separator) if row.len() > self.full_width => {
                let row = if separator == "," { regroup_lists(row) } else { row.clone() };
                let extra = row.len().checked_sub(self.full_width).ok_or_else(|| self.wrong_width(&row))?;
                let mut readings =
                    self.free_text.iter().map(|&column| reader.add(&rejoin(&row, column, extra, separator)));
                if extra == 0 {
                    reader.add(&row)
                } else {
                    readings.find(Result::is_ok).unwrap_or_else(|| Err(self.wrong_width(&row)))
                }
            }
            _ => Err(self.wrong_width(row)),
        }
    }

    pub fn finish(self, file: &Origin) -> Loaded<()> {
        self.unfinished.as_ref().map_or(Ok(()), |(line, row)| Err(self.wrong_width(row).at(&file.line(*line))))
    }
}

fn rejoin(row: &StringRecord, column: usize, extra: usize, separator: &str) -> StringRecord {
    let cells: Vec<_> = row.iter().collect();
    let joined = cells[column..=column + extra].join(separator);
    cells[..column]
        .iter()
        .copied()
        .chain([joined.as_str()])
        .chain(cells[column + extra + 1..].iter().copied())
        .collect()
}

/// Under `--delimiter=,` a list of TRES goes on until a name comes again, and a host list until its bracket closes.
fn regroup_lists(row: &StringRecord) -> StringRecord {
    fn tres_name(cell: &str) -> Option<&str> {
        cell.split_once('=').map(|(name, _)| name).filter(|name| !name.contains(' '))
    }
    let mut cells: Vec<String> = Vec::new();
    for (place, cell) in row.iter().enumerate() {
        let continues = |list: &&mut String| {
            let opens_a_list =
                cell.starts_with("billing=") && row.get(place + 1).is_some_and(|next| next.starts_with("cpu="));
            let is_new_name = |name| list.split(',').all(|item| tres_name(item).is_some_and(|known| known != name));
            list.rfind('[') > list.rfind(']') || (tres_name(cell).is_some_and(is_new_name) && !opens_a_list)
        };
        match cells.last_mut().filter(continues) {
            Some(list) => list.extend([",", cell]),
            None => cells.push(cell.into()),
        }
    }
    cells.into()
}
