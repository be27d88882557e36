//! Sheets as Parquet files, and Parquet files as text.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use polars::error::PolarsResult;
use polars_arrow::array::{Array, ArrayRef, BinaryViewArray, Float64Array, Int64Array, Utf8ViewArray};
use polars_arrow::datatypes::{ArrowDataType, ArrowSchema, Field, TimeUnit};
use polars_arrow::record_batch::RecordBatch;
use polars_compute::cast::cast_default;
use polars_parquet::read::{self, BasicDecompressor, PageReader, RowGroupMetadata};
use polars_parquet::write::{self, CompressionOptions, FileWriter, Version, WriteOptions};

use super::dates::Dates;
use super::input_file::InputFile;
use super::sheet::{Cell, Sheet, write_csv};
use super::table::Source;
use super::{open, text};
use crate::base::size_limit::trace_is_full;
use crate::base::{Origin, Result, most_jobs};

const ROWS_PER_GROUP: usize = 1 << 18;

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
    // A sheet with no rows keeps its columns, as text.
    sheet.values.resize_with(sheet.names.len(), || Values::Text(Vec::new()));
    let array = |values| match values {
        Values::Text(values) => Utf8ViewArray::from_slice(values).boxed(),
        Values::Whole(values) => Int64Array::from(values).boxed(),
        Values::Real(values) => Float64Array::from(values).boxed(),
    };
    write_arrays(out, &sheet.names, &sheet.values.into_iter().map(array).collect::<Vec<_>>()).map_err(io::Error::other)
}

fn write_arrays(out: impl Write, names: &[String], arrays: &[ArrayRef]) -> PolarsResult<()> {
    let fields = names.iter().zip(arrays).map(|(name, array)| Field::new(name.into(), array.dtype().clone(), true));
    let schema = Arc::new(ArrowSchema::from_iter(fields));
    let compression = CompressionOptions::Zstd(None);
    let options =
        WriteOptions { statistics: Default::default(), version: Version::V1, compression, data_page_size: None };
    let mut file = FileWriter::try_new(out, (*schema).clone(), options)?;
    let rows = arrays.first().map_or(0, |array| array.len());
    for first in (0..rows).step_by(ROWS_PER_GROUP) {
        let count = ROWS_PER_GROUP.min(rows - first);
        let group = RecordBatch::try_new(
            count,
            schema.clone(),
            arrays.iter().map(|array| array.sliced(first, count)).collect(),
        )?;
        let encodings = arrays.iter().map(|array| write::get_dtype_encoding(array.dtype())).collect();
        let types = file.parquet_schema().fields().to_vec();
        file.write(count as u64, write::row_group_iter(group, encodings, types, options))?;
    }
    file.end(None).map(drop)
}

pub fn is_parquet(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.is_file() && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok() && magic == *b"PAR1"
}

/// The column as we want it decoded. `None` for lists and other nested values, which no trace uses.
fn plain_field(field: &Field) -> Option<Field> {
    let dtype = match field.dtype.to_storage() {
        ArrowDataType::Dictionary(_, values, _) => values,
        dtype => dtype,
    };
    (!dtype.is_nested()).then(|| Field::new(field.name.clone(), dtype.clone(), field.is_nullable))
}

fn read_column(mut file: &File, group: &RowGroupMetadata, field: &Field) -> PolarsResult<Vec<ArrayRef>> {
    let (mut pages, mut types) = (Vec::new(), Vec::new());
    for chunk in group.columns_under_root_iter(&field.name).into_iter().flatten() {
        let (range, mut bytes) = (chunk.byte_range(), Vec::new());
        file.seek(SeekFrom::Start(range.start))?;
        file.take(range.end - range.start).read_to_end(&mut bytes)?;
        pages.push(BasicDecompressor::new(
            PageReader::new(Cursor::new(bytes.into()), chunk, vec![], usize::MAX),
            vec![],
        ));
        types.push(&chunk.descriptor().descriptor.primitive_type);
    }
    Ok(read::column_iter_to_arrays(pages, types, field.clone(), None)?.0)
}

/// A time with a zone becomes Unix time, and one without stays on the site's clock. A duration becomes seconds.
fn as_texts(array: &dyn Array) -> Option<Vec<String>> {
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::Second => 1,
        TimeUnit::Millisecond => 1_000,
        TimeUnit::Microsecond => 1_000_000,
        TimeUnit::Nanosecond => 1_000_000_000,
    };
    let written = |write: &dyn Fn(i64) -> String| {
        let ticks = cast_default(array, &ArrowDataType::Int64).ok()?;
        let ticks = ticks.as_any().downcast_ref::<Int64Array>()?;
        Some(ticks.iter().map(|tick| tick.copied().map(write).unwrap_or_default()).collect())
    };
    let local = |seconds: i64| Dates::UTC.write(seconds, "%Y-%m-%dT%H:%M:%S");
    match array.dtype() {
        ArrowDataType::Timestamp(unit, None) => written(&|tick| local(tick / per_second(unit))),
        ArrowDataType::Timestamp(unit, Some(_)) | ArrowDataType::Duration(unit) => {
            written(&|tick| (tick / per_second(unit)).to_string())
        }
        ArrowDataType::Date32 => written(&|days| local(days * 86_400)),
        ArrowDataType::Date64 => written(&|milliseconds| local(milliseconds / 1_000)),
        ArrowDataType::Decimal(..) => as_texts(&*cast_default(array, &ArrowDataType::Utf8View).ok()?),
        _ => {
            let values = cast_default(array, &ArrowDataType::BinaryView).ok()?;
            let text =
                |bytes: &[u8]| str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), Into::into);
            let values = values.as_any().downcast_ref::<BinaryViewArray>()?;
            Some(values.iter().map(|bytes| bytes.map(text).unwrap_or_default()).collect())
        }
    }
}

/// Copies the file's rows to `sheet`, and stops with an error after `most` bytes of text.
fn copy_rows(mut file: File, sheet: &mut dyn Sheet, most: u64) -> PolarsResult<()> {
    let metadata = read::read_metadata(&mut file)?;
    if metadata.row_groups.iter().map(RowGroupMetadata::num_rows).fold(0, usize::saturating_add) > most_jobs() {
        return Err(io::Error::other(trace_is_full().cause).into());
    }
    let fields: Vec<_> = read::infer_schema(&metadata)?.iter_values().filter_map(plain_field).collect();
    sheet.header(&fields.iter().map(|field| field.name.as_str()).collect::<Vec<_>>())?;
    let mut bytes = 0;
    for group in &metadata.row_groups {
        let arrays = fields.iter().map(|field| read_column(&file, group, field)).collect::<PolarsResult<Vec<_>>>()?;
        let mut columns: Vec<_> = arrays.iter().map(|arrays| texts_in_order(arrays)).collect();
        for _ in 0..group.num_rows() {
            let texts = columns.iter_mut().map(|column| column.next().unwrap_or_default());
            let cells: Vec<_> = texts.inspect(|text| bytes += text.len() as u64).map(Cell::text).collect();
            if bytes > most {
                return Err(text::too_large(most).into());
            }
            sheet.row(&cells)?;
        }
    }
    Ok(())
}

/// Converts a few rows at a time, since a small file can repeat one long text in every row.
/// A column with no form as text, such as an interval, gives no cells.
fn texts_in_order(arrays: &[ArrayRef]) -> impl Iterator<Item = String> {
    const ROWS: usize = 64;
    arrays.iter().flat_map(|array| {
        let parts = (0..array.len()).step_by(ROWS).map(|first| array.sliced(first, ROWS.min(array.len() - first)));
        parts.filter_map(|part| as_texts(&*part)).flatten()
    })
}

/// The file as CSV text, so that one reader serves both. Its header counts as line 1.
pub fn as_table(path: &Path, files_read: &mut Vec<InputFile>) -> Result<Source> {
    let (origin, most) = (Origin::file(path), text::most_unpacked(path));
    let mut convert = || -> io::Result<Vec<u8>> {
        let file = open::open_input(path, files_read)?;
        // polars panics on some damaged files.
        let converted = std::panic::catch_unwind(|| {
            let mut text = Vec::new();
            write_csv(&mut text, |sheet| copy_rows(file, sheet, most).map_err(io::Error::other)).map(|()| text)
        });
        converted.map_err(|_| io::Error::other("it is damaged"))?
    };
    let fix = "check that the file is whole, or save its columns of text, numbers and dates as CSV";
    let table = convert().map_err(|error| origin.problem(format!("cannot be read: {error}"), fix))?;
    Source::new(origin, Box::new(Cursor::new(table)))
}
