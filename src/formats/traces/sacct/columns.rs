//! sacct's fields, under their own names and under those that sites give them in exports from Slurm's database.

use csv::StringRecord;

use crate::base::{Origin, Parsed, Result};
use crate::io::table::Header;
use crate::settings::Notes;
use crate::settings::values;

pub const EXPORT: &str = "sacct -a -D -X -P -S START -E END -o \
    JobID,JobName,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,State,ReqTRES,AllocTRES,NodeList,Constraints";

const ID: [&str; 3] = ["jobid", "jobidraw", "jobuniqueid"];

pub fn is_header(header: &Header) -> bool {
    header.column(&ID).is_some() && header.names.len() > 1
}

/// For an export that lacks JobID, so that it can be told what else it lacks.
pub fn has_some_fields(header: &Header) -> bool {
    const FIELDS: &str = "jobname user account partition qos submit eligible start end elapsed elapsedraw timelimit \
        state reqtres alloctres alloccpus ncpus nnodes nodelist reqmem maxrss exitcode";
    FIELDS.split_whitespace().filter(|field| header.column(&[field]).is_some()).count() >= 2
}

macro_rules! columns {
    ($($field:ident: $names:expr),+ $(,)?) => {
        #[derive(Clone, Copy)]
        pub(super) struct Columns { $(pub $field: Option<usize>),+ }

        impl Columns {
            fn find(header: &Header) -> Self {
                Self { $($field: header.column(&$names)),+ }
            }
        }
    };
}

columns! {
    id: ID, name: ["jobname", "name"], user: ["user", "uid"], account: ["account", "accountid"],
    partition: ["partition", "partitionid", "partitionidx"], qos: ["qos"], submit: ["submit", "submittime"],
    eligible: ["eligible", "eligibletime"], start: ["start", "starttime"], end: ["end", "endtime"], elapsed: ["elapsed"],
    elapsed_seconds: ["elapsedraw", "elapsedtime", "runtime"], limit: ["timelimit", "timelimitraw", "timelimitr"],
    limit_seconds: ["wallclockreq"], state: ["state"], exit_code: ["exitcode"], asked: ["reqtres"], held: ["alloctres"],
    asked_gres: ["reqgres"], held_gres: ["allocgres"], cluster: ["cluster"], suspended: ["suspended"], uid: ["uid"],
    gpus: ["gpusreq"], cpus: ["alloccpus", "ncpus", "reqcpus", "processorsreq"],
    memory: ["reqmem", "reqmemtotal", "memreq"], nodes: ["nnodes", "allocnodes", "reqnodes", "nodesreq"],
    node_list: ["nodelist"], constraints: ["constraints"], reservation: ["reservation"], submit_line: ["submitline"],
    usage: ["tresusageintot", "tresusageinave", "tresusageinmax"], usage_in_all: ["tresusageintot"], tasks: ["ntasks"],
    reason: ["reason"], dependency: ["dependency"], priority: ["priority"],
}

impl Columns {
    /// Refuses an export that cannot be replayed, and warns of each field whose lack changes the result.
    pub fn of(header: &Header, heading: &Origin, notes: &mut Notes) -> Result<Self> {
        let (found, fix) = (Self::find(header), format!("export with: {EXPORT}"));
        let run_time = found.elapsed.or(found.elapsed_seconds).or(found.start.and(found.end));
        let gpus = found.held.or(found.asked).or(found.held_gres).or(found.asked_gres).or(found.gpus);
        let needed = [
            (found.id, "JobID"),
            (found.submit, "Submit"),
            (run_time, "Elapsed (or Start and End)"),
            (gpus.or(found.cpus).or(found.nodes), "AllocTRES"),
        ];
        let missing: Vec<_> = needed.iter().filter(|(column, _)| column.is_none()).map(|(_, field)| *field).collect();
        if !missing.is_empty() {
            let fix = if found.id.is_some() {
                fix
            } else {
                format!("{fix}. For any other table, name its columns with --map")
            };
            return Err(heading.problem(format!("a replay needs the field {}", missing.join(", the field ")), fix));
        }
        for (column, cause) in [
            (found.user, "there is no User field, so all jobs count as one user's"),
            (
                found.limit.or(found.limit_seconds),
                "there is no Timelimit field, so backfill plans with each partition's default",
            ),
            (gpus, "there is no AllocTRES field, so jobs have GPUs only where they take whole nodes"),
        ] {
            column.is_none().then(|| notes.warn(heading.problem(cause, &fix)));
        }
        Ok(found)
    }
}

/// A row, read by column.
#[derive(Clone, Copy)]
pub(super) struct Cells<'a>(pub &'a StringRecord);

impl<'a> Cells<'a> {
    pub fn text(self, column: Option<usize>) -> &'a str {
        column.and_then(|column| self.0.get(column)).unwrap_or_default()
    }

    pub fn known(self, column: Option<usize>) -> Option<&'a str> {
        Some(self.text(column)).filter(|text| !is_unknown(text))
    }

    pub fn parse<T>(
        self,
        column: Option<usize>,
        field: &str,
        parse: impl FnOnce(&str) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.known(column).map(parse).transpose().map_err(|fault| fault.within(field))
    }
}

pub(super) fn is_unknown(text: &str) -> bool {
    const WORDS: [&str; 4] = ["INVALID", "Partition_Limit", "Partition+", "None assigned"];
    values::is_unknown(text) || WORDS.iter().any(|word| word.eq_ignore_ascii_case(text))
}
