//! Reads a trace of any known kind. Every row is used, or counted under the reason it was left out.

mod collector;
pub mod file;
mod job_list;
mod mapped;
mod mapping;
mod native;
mod native_writer;
mod odd_rows;
pub mod sacct;
mod swf;

use std::path::{Path, PathBuf};

use self::file::{Reading, TraceFile};
pub use self::mapped::settle_parts;
pub use self::mapping::Mapping;
pub use self::native_writer::write_rows;
pub use self::sacct::{EXPORT, RowRequest};
use super::kueue;
use crate::base::{Origin, ParseError, Result, Seconds, quoted};
use crate::io::table::{self, Source};
use crate::io::{parquet, text};
use crate::settings::Notes;
use crate::settings::values;

pub fn read_manifests(paths: &[PathBuf], notes: &mut Notes) -> Result<TraceFile> {
    let (trace, rows) = kueue::jobs::read(paths, notes)?;
    let origin = Origin::file(paths.first().map_or(Path::new(""), |path| path));
    let class_lines = vec![origin.clone(); trace.classes.len()];
    usable(TraceFile { trace, rows, class_lines, ..TraceFile::default() }, &origin)
}

pub fn read(path: &Path, reading: &Reading, notes: &mut Notes) -> Result<TraceFile> {
    if kueue::is_manifest(path) {
        return read_manifests(&[path.into()], notes);
    }
    let source = if parquet::is_parquet(path) {
        parquet::as_table(path, &mut notes.files)?
    } else {
        Source::open(path, text::LARGEST_TRACE, &mut notes.files)?
    };
    let origin = source.origin.clone();
    let head = source.first_lines();
    let first_row =
        head.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with(['#', ';'])).unwrap_or_default();
    let is_named_swf = path.to_string_lossy().to_lowercase().trim_end_matches(".gz").ends_with(".swf");
    let begins_as_swf = first_row.split_whitespace().count() >= 9
        && first_row.split_whitespace().all(|field| values::number(field).is_some());
    if begins_as_swf && is_named_swf && reading.mapping.is_none() && reading.fields.is_none() {
        return usable(swf::read(source)?, &origin);
    }
    let is_swf = is_named_swf || begins_as_swf;
    let is_job_list = first_row.is_empty()
        || job_list::is_row(first_row)
        || head.lines().any(|line| job_list::is_row(line) && line.contains(" -"));
    let has_records = |header: &table::Header| sacct::is_header(header) && header.column(&["start"]).is_some();
    let preset = match () {
        _ if reading.mapping.is_some() || is_swf => None,
        _ if !reading.prefers_presets && source.find_header(has_records).is_some() => None,
        _ => Mapping::recognised(&source)?,
    };
    let mut file = if let Some(mapping) = reading.mapping.clone().or(preset) {
        mapped::read(source, mapping, reading, notes)?
    } else if first_row.starts_with('{') {
        sacct::read_json(source, reading, notes)?
    } else if let Some(header) = source.find_header(native::is_header) {
        native::read(source, &header, reading.dates, notes)?
    } else if let Some(header) = source.find_header(sacct::is_header) {
        sacct::read(source, &header, reading, notes)?
    } else if let Some(fields) = &reading.fields {
        let cause = format!(
            "--fields names {} fields, and no row here has that many between bars, tabs or commas",
            fields.len()
        );
        let header = source.header_of(fields.clone());
        let header =
            header.ok_or_else(|| origin.line(1).problem(cause, "give the list that followed sacct -P -n -o"))?;
        sacct::read(source, &header, reading, notes)?
    } else if let Some(fault) = other_output(&head) {
        return Err(fault.at(&origin.line(1)));
    } else if let Some(header) = source.find_header(sacct::has_some_fields).filter(|_| !is_swf) {
        sacct::read(source, &header, reading, notes)?
    } else if is_swf {
        swf::read(source)?
    } else if is_job_list {
        job_list::read(source, path, reading.dates, notes)?
    } else {
        let fix = format!(
            "give SWF, a job list (OFFSET USER RUNTIME options), a CSV with submit and run_time columns, any table \
             with --map, or the output of: {}",
            sacct::EXPORT
        );
        return Err(origin
            .line(1)
            .problem("gresim does not recognise this kind of trace, or its header is missing", fix));
    };
    if let Some(name) = file.trace.users.iter().chain(file.trace.accounts.iter()).find(|name| name.contains("\\x")) {
        let cause = format!(
            "it is not in UTF-8, so some names are shown with the codes of their bytes, such as {}",
            quoted(name)
        );
        notes.warn(origin.problem(cause, "save it as UTF-8"));
    }
    if file.trace.recording.is_some() {
        let t0 = job_list::controller_start(path, notes)?;
        let clock = &mut file.trace.clock;
        // Timers drift, so only a recent start tells when they fire.
        let boot = t0.or(reading.boot).filter(|&boot| boot <= clock.start && clock.start - boot < Seconds::DAY);
        clock.start = boot.unwrap_or(clock.start);
        if t0.is_some() && boot.is_some() {
            file.reservations = job_list::reservations(path, notes)?;
        }
    }
    usable(file, &origin)
}

fn usable(file: TraceFile, origin: &Origin) -> Result<TraceFile> {
    match file.trace.jobs.last() {
        None => {
            let reasons: Vec<_> =
                file.rows.left_out.iter().map(|(reason, rows)| format!("; {rows} {reason}")).collect();
            Err(origin.problem(
                format!("the trace has no usable job{}", reasons.concat()),
                "give a trace with at least one job that ran",
            ))
        }
        Some(last) if last.submit - file.trace.clock.start > Seconds::LONGEST => {
            Err(origin.problem("the trace spans more than 50 years", "check its earliest and latest submit times"))
        }
        Some(_) => Ok(file),
    }
}

/// Other things that Slurm prints, which are easily taken for a trace.
fn other_output(head: &str) -> Option<ParseError> {
    let first = head.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'))?;
    let (what, name) = match first {
        _ if first.starts_with("NodeName=") => ("nodes", "nodes.txt"),
        _ if first.starts_with("PartitionName=") => ("partitions", "partitions.txt"),
        _ if first.starts_with("Configuration data") => ("Slurm's configuration", "config.txt"),
        _ if first.contains("RawUsage") => ("the output of sshare", "sshare.txt"),
        _ if first.starts_with("Name") && first.contains("Priority") => ("a table of QOS", "qos.txt"),
        _ if first.starts_with("Cluster -") || head.contains("add account") => ("accounts", "accounts.cfg"),
        _ if first.starts_with(|digit: char| digit.is_ascii_digit()) && first.matches('|').count() > 2 => {
            let fix = "name its fields, in order, as in --fields JobID,User,Submit,Start,End,AllocTRES";
            return Some(ParseError::new("this looks like sacct's output, and it lacks its header", fix));
        }
        _ => return None,
    };
    Some(ParseError::new(
        format!("this file holds {what}, not jobs"),
        format!("such a file goes in the Slurm folder, as {name}"),
    ))
}
