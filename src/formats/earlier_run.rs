//! A run's folder, read in order to repeat the run.

use std::path::Path;

use super::manifest::Manifest;
use super::sheet::unguard;
use super::table::Source;
use super::{Fault, Input, Loaded, Origin, Sources, load, quoted, text};
use crate::model::{Id, JobId, SimTime};

pub struct EarlierRun {
    pub input: Input,
    pub job: JobId,
    /// As `jobs.csv` has it.
    pub start: Option<SimTime>,
}

impl EarlierRun {
    /// `wanted` is a job's id, or else its name. Of the attempts that sacct gives one id, the last is taken.
    pub fn open(folder: &Path, wanted: &str) -> Loaded<Self> {
        Manifest::of_run(folder)?;
        let source = Source::open(&folder.join("jobs.csv"), text::LARGEST_TRACE)?;
        let file = source.origin.clone();
        let columns = |header: &super::table::Header| {
            Some([header.column(&["id"])?, header.column(&["name"])?, header.column(&["start"])?])
        };
        let header = source.find_header(|header| columns(header).is_some());
        let changed = || file.line(1).problem("it lacks the columns id, name and start", "run the scenario again");
        let (header, [id, name, start]) =
            header.and_then(|header| Some((header.clone(), columns(&header)?))).ok_or_else(changed)?;
        let (mut by_id, mut by_name, mut place) = (None, Vec::new(), 0);
        source.for_each_row(&header, |_, row| {
            let cell = |column| unguard(row.get(column).unwrap_or_default());
            let found = (JobId::at(place), cell(start).parse().ok().map(SimTime));
            by_id = if cell(id) == wanted { Some(found) } else { by_id };
            by_name.extend((cell(name) == wanted).then(|| (cell(id).to_owned(), found)));
            place += 1;
            Ok(())
        })?;
        let (job, start) = match (by_id, &by_name[..]) {
            (Some(found), _) => found,
            (None, [(first, _), ..]) if by_name.iter().any(|(other, _)| other != first) => {
                let cause = format!("{} jobs are named {}", by_name.len(), quoted(wanted));
                return Err(file.problem(cause, format!("give one's id, such as {}", quoted(first))));
            }
            (None, [.., (_, found)]) => *found,
            (None, []) => {
                return Err(Fault::new(
                    format!("no job has the id or name {}", quoted(wanted)),
                    "take one from this file's first column",
                )
                .at(&file));
            }
        };
        let input = load(&Sources { scenario: Some(&folder.join("scenario.toml")), ..Sources::default() })?;
        Ok(Self { input, job, start })
    }

    pub fn differs(folder: &Path) -> super::Problem {
        let cause = "the job does not fare as jobs.csv says: the run was live, was made by another release, or its files were edited";
        Origin::file(folder).problem(cause, "simulate it again with gresim run, and explain that run")
    }
}
