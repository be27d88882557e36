//! The job list: `OFFSET USER RUNTIME sbatch-options`, with `steps.txt`, `reservations.txt`, `commands.txt` and `t0.txt`
//! beside it.

use std::path::Path;

use rustc_hash::FxHashMap;

use super::collector::{Collector, JobNames, Row};
use super::file::{RowCounts, TraceFile};
use crate::base::{Id, JobId, Origin, ParseError, Parsed, Result, Seconds, SimTime, most_jobs, quoted};
use crate::formats::sbatch::JobOptions;
use crate::formats::slurm::scontrol_commands::{self, ScontrolCommand};
use crate::formats::slurm::{self};
use crate::io::table::Source;
use crate::io::{Dates, text};
use crate::model::{Component, Outcome, Step, Trace, Work};
use crate::settings::Notes;
use crate::settings::tree::Setting;
use crate::settings::values::{self, seconds};

/// The first `N` words, and the rest of the line.
fn leading<'a, const N: usize>(mut line: &'a str, form: &str) -> Parsed<([&'a str; N], &'a str)> {
    let words = [(); N].map(|()| {
        let word;
        (word, line) = line.split_at(line.bytes().position(|byte| byte.is_ascii_whitespace()).unwrap_or(line.len()));
        line = line.trim_start();
        word
    });
    if words.contains(&"") {
        Err(ParseError::new("this line is too short", format!("write {form}")))
    } else {
        Ok((words, line))
    }
}

const COMMANDS: &str = "commands.txt";
const NAME_FLAG: &str = "--job-name=";
const FORM: &str = "OFFSET USER RUNTIME sbatch-options";

pub fn is_row(line: &str) -> bool {
    leading(line.trim(), FORM).is_ok_and(|([offset, _, run_time], rest)| {
        let is_number = |word: &str| values::number(word).is_some();
        (is_number(offset) && is_number(run_time))
            || ((is_number(offset) || is_number(run_time)) && rest.starts_with('-'))
    })
}

fn for_each_row_beside(
    list: &Path,
    name: &str,
    notes: &mut Notes,
    mut each: impl FnMut(&Origin, &str) -> Parsed<()>,
) -> Result<()> {
    let path = list.with_file_name(name);
    if !path.is_file() {
        return Ok(());
    }
    let file = Origin::file(&path);
    text::for_each_line(text::open(&path, text::LARGEST_SETTINGS_FILE, &mut notes.files)?, &file, |number, line| {
        if line.starts_with('#') { Ok(()) } else { each(&file.line(number), line) }
    })
}

/// The Unix time from which offsets count.
pub fn controller_start(list: &Path, notes: &mut Notes) -> Result<Option<SimTime>> {
    let mut start = None;
    for_each_row_beside(list, "t0.txt", notes, |_, line| {
        Dates::UTC.instant(line).map(|unix| start = Some(SimTime(unix)))
    })?;
    Ok(start)
}

pub fn read(source: Source, path: &Path, dates: Dates, notes: &mut Notes) -> Result<TraceFile> {
    let file = source.origin.clone();
    let mut collector = Collector::new(&source, SimTime(-controller_start(path, notes)?.unwrap_or_default().0), dates);
    let mut rows = RowCounts::default();
    // Most lines differ only in the job's name, so the other options are parsed once.
    let (mut templates, mut shared) = (FxHashMap::default(), String::new());
    let name_flag = memchr::memmem::FinderRev::new(NAME_FLAG);
    text::for_each_line(source.into_reader(), &file, |line, text| {
        if text.starts_with('#') {
            return Ok(());
        }
        let ([offset, user, run_time], options) = leading(text, FORM)?;
        let submit = SimTime::default() + seconds(offset).map_err(|fault| fault.within("OFFSET"))?;
        let work = Work::fixed(seconds(run_time).map_err(|fault| fault.within("RUNTIME"))?, Outcome::Completed);
        let row = Row {
            line,
            id: "",
            name: "job",
            user,
            submit,
            time_limit: None,
            work,
            task: None,
            component: None,
            patience: None,
        };
        rows.used += 1;
        if options.contains(" : ") {
            return add_components(&mut collector, &row, options);
        }
        let is_plain = || !options.bytes().fold(false, |any, byte| any | matches!(byte, b'"' | b'\'' | b'\\' | b'#'));
        let named = name_flag.rfind(options).filter(|_| is_plain());
        let (before, rest) = named.map_or((options, ""), |at| (&options[..at], &options[at + NAME_FLAG.len()..]));
        let (name, after) = rest.split_at(rest.find(char::is_whitespace).unwrap_or(rest.len()));
        shared.clear();
        shared.extend([before, after]);
        if !templates.contains_key(&shared) {
            templates.insert(shared.clone(), collector.template(JobOptions::parse_line(&shared)?, line));
        }
        let template = &templates[&shared];
        let name = if name.is_empty() { template.options.name.as_deref().unwrap_or("job") } else { name };

        collector.add(&Row { name, ..row }, template)
    })?;
    let mut trace = collector.finish(SimTime::default(), notes)?;
    add_steps(&mut trace, path, notes)?;
    add_commands(&mut trace, path, notes)?;
    Ok(TraceFile { trace, rows, reservations: reservations(path, notes)?, ..TraceFile::default() })
}

/// A heterogeneous job, whose components have ` : ` between them.
fn add_components(collector: &mut Collector, row: &Row, options: &str) -> Parsed<()> {
    let words =
        shlex::split(options).ok_or_else(|| ParseError::new("a quote is never closed", "add the closing quote"))?;
    let (parts, mut options) = (words.split(|word| word == ":").collect::<Vec<_>>(), JobOptions::default());
    for (position, part) in (0..).zip(&parts) {
        options = options.for_next_component();
        options.add_line(&shlex::try_join(part.iter().map(String::as_str)).unwrap_or_default())?;
        let component = (parts.len() > 1).then_some(Component { position, count: parts.len() as u32 });
        if component.is_some() && options.array.is_some() {
            return Err(ParseError::new("a heterogeneous job cannot be an array", "remove --array"));
        }
        let template = collector.template(options.clone(), row.line);
        collector.add(&Row { name: options.name.as_deref().unwrap_or(row.name), component, ..*row }, &template)?;
    }
    Ok(())
}

fn add_commands(trace: &mut Trace, path: &Path, notes: &mut Notes) -> Result<()> {
    let mut names = None;
    for_each_row_beside(path, COMMANDS, notes, |origin, line| {
        let ([offset], arguments) = leading(line, "OFFSET scontrol-arguments")?;
        let time = SimTime::default() + seconds(offset)?;
        let ScontrolCommand::OnJobs(jobs, command) = scontrol_commands::parse(arguments, time, origin)? else {
            return Ok(());
        };
        let submitted = JobId::at(trace.jobs.partition_point(|job| job.submit <= time));
        for name in jobs {
            let jobs = names.get_or_insert_with(|| JobNames::of(trace)).find(&name, submitted)?;
            if jobs.end > submitted {
                return Err(ParseError::new(
                    format!("{} has not been submitted by then", quoted(&name)),
                    "use a later offset",
                ));
            } else if trace.jobs[jobs.start]
                .ask
                .array()
                .is_some_and(|task| jobs.start.plus(task.task_count) != jobs.end)
            {
                return Err(ParseError::new(
                    "a command cannot single out one task of an array",
                    "name the whole array",
                ));
            }
            trace.commands.push((time, jobs, command));
        }
        Ok(())
    })?;
    trace.commands.sort_by_key(|(time, ..)| *time);
    Ok(())
}

fn add_steps(trace: &mut Trace, path: &Path, notes: &mut Notes) -> Result<()> {
    let mut names = None;
    for_each_row_beside(path, "steps.txt", notes, |_, line| {
        let ([job, name, offset, run_time], options) = leading(line, "JOB STEP OFFSET RUNTIME srun-options")?;
        let jobs = names.get_or_insert_with(|| JobNames::of(trace)).find(job, JobId::at(trace.jobs.len()))?;
        let options = JobOptions::parse_line(options)?;
        let step = Step {
            name: name.into(),
            offset: seconds(offset)?,
            run_time: seconds(run_time)?.min(options.time_limit.unwrap_or(Seconds::UNLIMITED)),
            resources: options.request.resources,
            exact: options.exact,
            overlap: options.overlap,
            gpu_bind: options.gpu_bind,
        };
        trace.steps.extend(JobId::each(&jobs).map(|job| (job, step.clone())));
        if trace.steps.len() > most_jobs() / 10 {
            Err(ParseError::new("there are over 2 million steps", "replay fewer"))
        } else {
            Ok(())
        }
    })
}

pub fn reservations(path: &Path, notes: &mut Notes) -> Result<Vec<Setting>> {
    let (mut reservations, mut is_from_scontrol) = (Vec::new(), false);
    for_each_row_beside(path, "reservations.txt", notes, |origin, line| {
        // A Slurm folder has a file of the same name, which goes with its recorded history.
        is_from_scontrol |=
            reservations.is_empty() && (line.starts_with("ReservationName=") || line.starts_with("No reservations"));
        if is_from_scontrol {
            return Ok(());
        }
        let ([start, end], options) = leading(line, "START END scontrol-options")?;
        let mut reservation = Setting::table("", slurm::pairs(options, origin)?, origin);
        for (key, offset) in [("StartTime", start), ("EndTime", end)] {
            reservation.put(Setting::text(key, &format!("{}s", seconds(offset)?.0), origin));
        }
        reservations.push(reservation);
        Ok(())
    })?;
    for_each_row_beside(path, COMMANDS, notes, |origin, line| {
        let ([offset], arguments) = leading(line, "OFFSET scontrol-arguments")?;
        if let ScontrolCommand::CreateReservation(reservation) =
            scontrol_commands::parse(arguments, SimTime::default() + seconds(offset)?, origin)?
        {
            reservations.push(reservation);
        }
        Ok(())
    })?;
    for (number, reservation) in (1..).zip(&mut reservations) {
        let name = reservation
            .take("ReservationName")
            .or(reservation.take("Reservation"))
            .and_then(|name| name.as_text().ok());
        reservation.key = name.unwrap_or(format!("reservation_{number}"));
    }
    Ok(reservations)
}
