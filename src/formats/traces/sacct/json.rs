//! `sacct --json`, from Slurm 21.08 on, as the rows that `sacct -P` would print.

use std::io::BufReader;

use csv::StringRecord;
use serde::de::{Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::base::{ParseError, Parsed, Result};
use crate::formats::slurm::json::{number, words};
use crate::io::table::Source;

pub const FIELDS: &str = "JobID,JobName,User,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,Timelimit,State,\
    ReqTRES,AllocTRES,NodeList,Constraints,Reservation,SubmitLine,Cluster,TRESUsageInTot";

fn tres(list: &Value) -> String {
    let item = |tres: &Value| {
        let (kind, name, count) = (tres["type"].as_str()?, words(&tres["name"]), tres["count"].as_u64()?);
        Some(format!("{kind}{}{name}={count}", if name.is_empty() { "" } else { "/" }))
    };
    list.as_array().into_iter().flatten().filter_map(item).collect::<Vec<_>>().join(",")
}

fn rows(job: &Value) -> Vec<StringRecord> {
    let time = |name: &str| {
        Some(number(&job["time"][name])).filter(|time| time != "0" && time != "UNLIMITED").unwrap_or_default()
    };
    let id = match (
        number(&job["array"]["job_id"]).as_str(),
        number(&job["array"]["task_id"]),
        words(&job["array"]["task"]),
    ) {
        ("" | "0", ..) => number(&job["job_id"]),
        (array, task, _) if !task.is_empty() => format!("{array}_{task}"),
        (array, _, tasks) if !tasks.is_empty() && !tasks.starts_with("0x") => format!("{array}_[{tasks}]"),
        _ => number(&job["job_id"]),
    };
    // Slurm 22.05 prints the number 0 for a job with no reservation.
    let reservation = Some(&job["reservation"]["name"]).filter(|name| name.is_string()).unwrap_or(&Value::Null);
    let first_cells = [id.clone()]
        .into_iter()
        .chain(["name", "user", "account", "partition", "qos"].map(|key| words(&job[key])))
        .chain(["submission", "eligible", "start", "end"].map(time))
        .chain([number(&job["time"]["elapsed"]), number(&job["time"]["limit"]), words(&job["state"]["current"])])
        .chain([tres(&job["tres"]["requested"]), tres(&job["tres"]["allocated"])])
        .chain(
            [&job["nodes"], &job["constraints"], reservation, &job["submit_line"], &job["cluster"], &Value::Null]
                .map(words),
        );
    let step = |step: &Value| {
        let cell = |field| match field {
            "JobID" => format!("{id}.step"),
            "ElapsedRaw" => number(&step["time"]["elapsed"]),
            "TRESUsageInTot" => tres(&step["tres"]["requested"]["total"]),
            _ => String::new(),
        };
        FIELDS.split(',').map(cell).collect()
    };
    [first_cells.collect()].into_iter().chain(job["steps"].as_array().into_iter().flatten().map(step)).collect()
}

/// Takes the jobs one at a time, since a month of them can fill gigabytes.
struct Jobs<'a> {
    each: &'a mut dyn FnMut(&StringRecord) -> Parsed<()>,
    fault: &'a mut Option<ParseError>,
}

impl<'de> Visitor<'de> for &mut Jobs<'_> {
    type Value = bool;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str("a list of jobs")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<bool, M::Error> {
        let mut has_jobs = false;
        while let Some(key) = map.next_key::<String>()? {
            has_jobs |= if key == "jobs" {
                map.next_value_seed(&mut *self)?
            } else {
                map.next_value::<IgnoredAny>().map(|_| false)?
            };
        }
        Ok(has_jobs)
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut jobs: S) -> Result<bool, S::Error> {
        while let Some(job) = jobs.next_element::<Value>()? {
            if let Err(fault) = rows(&job).iter().try_for_each(&mut *self.each) {
                *self.fault = Some(fault.within(&format!("job {}", number(&job["job_id"]))));
                return Err(S::Error::custom("a job is wrong"));
            }
        }
        Ok(true)
    }
}

impl<'de> serde::de::DeserializeSeed<'de> for &mut Jobs<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<bool, D::Error> {
        json.deserialize_any(self)
    }
}

/// Several exports may follow each other in one file.
pub fn for_each_row(source: Source, mut each: impl FnMut(&StringRecord) -> Parsed<()>) -> Result<()> {
    let (file, mut fault) = (source.origin.clone(), None);
    let mut json = serde_json::Deserializer::from_reader(BufReader::new(source.into_reader()));
    loop {
        match json.deserialize_any(&mut Jobs { each: &mut each, fault: &mut fault }) {
            Ok(true) if json.end().is_ok() => return Ok(()),
            Ok(true) => {}
            Ok(false) => {
                let fix = "give the output of sacct --json; nodes and partitions go in the Slurm folder, as \
                    nodes.json and partitions.json";
                return Err(file.problem("this JSON has no list of jobs", fix));
            }
            Err(error) => {
                let broken = || {
                    ParseError::new(
                        format!("this is not the JSON of sacct: {error}"),
                        "export it again with sacct --json",
                    )
                };
                return Err(fault.unwrap_or_else(broken).at(&file.line(error.line() as u64)));
            }
        }
    }
}
