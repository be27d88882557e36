//! Sheets as Parquet, through polars.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use polars::prelude::{
    AnyValue, Column, DataFrame, DataType, ParquetReader, ParquetWriter, PolarsResult, SerReader, TimeUnit,
};

use super::dates::Dates;
use super::notes::Notes;
use super::sheet::{Cell, Sheet, write_csv};
use super::table::Source;
use super::{open, text};
use crate::base::size_limit::trace_is_full;
use crate::base::{Origin, Result, most_jobs};

enum Values {
    Text(Vec<Option<String>>),
    Whole(Vec<Option<i64>>),
    Real(Vec<Option<f64>>),
}

#[derive(Default)]
struct Columns {
    names: Vec<String>,
    values: Vec<Values>,
}

impl Sheet for Columns {
    fn header(&mut self, names: &[&str]) -> io::Result<()> {
        self.names = names.iter().map(|&name| name.into()).collect();
        Ok(())
    }

    /// The first row settles each column's type.
    fn row(&mut self, cells: &[Cell]) -> io::Result<()> {
        for (column, cell) in cells.iter().enumerate() {
            let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
            match (self.values.get_mut(column), cell) {
                (Some(Values::Text(values)), Cell::Text(value)) => values.push(text(value)),
                (Some(Values::Whole(values)), Cell::Whole(value)) => values.push(*value),
                (Some(Values::Real(values)), Cell::Real(value)) => values.push(*value),
                (None, Cell::Text(value)) => self.values.push(Values::Text(vec![text(value)])),
                (None, Cell::Whole(value)) => self.values.push(Values::Whole(vec![*value])),
                (None, Cell::Real(value)) => self.values.push(Values::Real(vec![*value])),
                _ => return Err(io::Error::other("a column changes its type")),
            }
        }
        Ok(())
    }
}

pub fn write_parquet(out: impl Write, fill: impl FnOnce(&mut dyn Sheet) -> io::Result<()>) -> io::Result<()> {
    let mut sheet = Columns::default();
    fill(&mut sheet)?;
    let column = |(name, values): (String, Values)| match values {
        Values::Text(values) => Column::new(name.into(), values),
        Values::Whole(values) => Column::new(name.into(), values),
        Values::Real(values) => Column::new(name.into(), values),
    };
    let mut frame = DataFrame::new_infer_height(sheet.names.into_iter().zip(sheet.values).map(column).collect())
        .map_err(io::Error::other)?;
    ParquetWriter::new(out).with_row_group_size(Some(1 << 18)).finish(&mut frame).map(drop).map_err(io::Error::other)
}

pub fn is_parquet(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"PAR1"
}

/// polars panics on some damaged files, and on column types that this build leaves out.
fn read_frame(file: File) -> io::Result<DataFrame> {
    let read = std::panic::catch_unwind(|| {
        let mut reader = ParquetReader::new(file);
        match reader.num_rows().map_err(io::Error::other)? {
            rows if rows > most_jobs() => Err(io::Error::other(trace_is_full().cause)),
            _ => reader.finish().map_err(io::Error::other),
        }
    });
    read.map_err(|_| io::Error::other("it is damaged, or has a column of nested values"))?
}

/// A time with a zone becomes Unix time, and one without stays on the site's clock. A span becomes seconds.
fn as_text(column: &Column) -> PolarsResult<Column> {
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::Milliseconds => 1_000,
        TimeUnit::Microseconds => 1_000_000,
        TimeUnit::Nanoseconds => 1_000_000_000,
    };
    let written = |write: &dyn Fn(i64) -> String| {
        let ticks = column.to_physical_repr().cast(&DataType::Int64)?;
        Ok(Column::new(column.name().clone(), ticks.i64()?.iter().map(|tick| tick.map(write)).collect::<Vec<_>>()))
    };
    let local = |seconds: i64| Dates::UTC.write(seconds, "%Y-%m-%dT%H:%M:%S");
    match column.dtype() {
        DataType::Datetime(unit, None) => written(&|tick| local(tick / per_second(unit))),
        DataType::Datetime(unit, Some(_)) | DataType::Duration(unit) => {
            written(&|tick| (tick / per_second(unit)).to_string())
        }
        DataType::Date => written(&|days| local(days * 86_400)),
        _ => column.cast(&DataType::String),
    }
}

/// The file as CSV text, so that one reader serves both. Its header counts as line 1.
pub fn as_table(path: &Path, notes: &mut Notes) -> Result<Source> {
    let (origin, most) = (Origin::file(path), text::most_unpacked(path));
    let mut convert = || -> io::Result<Vec<u8>> {
        let frame = read_frame(open::open_input(path, notes)?)?;
        // A column of lists or bytes holds nothing that a trace could use.
        let columns: Vec<_> = frame.columns().iter().filter_map(|column| as_text(column).ok()).collect();
        let (mut text, mut bytes) = (Vec::new(), 0);
        write_csv(&mut text, |sheet| {
            sheet.header(&columns.iter().map(|column| column.name().as_str()).collect::<Vec<_>>())?;
            (0..frame.height()).try_for_each(|row| {
                let texts = columns
                    .iter()
                    .map(|column| if let Ok(AnyValue::String(text)) = column.get(row) { text } else { "" });
                let cells: Vec<_> = texts.inspect(|text| bytes += text.len() as u64).map(Cell::text).collect();
                if bytes > most { Err(text::too_large(most)) } else { sheet.row(&cells) }
            })
        })?;
        Ok(text)
    };
    let fix = "check that the file is whole, or save its columns of text, numbers and dates as CSV";
    let table = convert().map_err(|error| origin.problem(format!("cannot be read: {error}"), fix))?;
    Source::new(origin, Box::new(io::Cursor::new(table)))
}
