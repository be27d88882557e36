//! The commands of a snapshot.

use std::ops::Range;
use std::process::{Command, Stdio};

use crate::base::{Origin, Result, Seconds, SimTime, printable};
use crate::formats::snapshot::DELIMITER;
use crate::io::{Dates, decode};

/// A field that can break over lines is never last, so that the end of its row can be told.
const JOB_FIELDS: &str = "JobID,JobName,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,State,ReqTRES,\
    AllocTRES,NodeList,Constraints,Reservation,SubmitLine,TRESUsageInTot";
const ASSOCIATION_FIELDS: &str = "Cluster,Account,User,Partition,ParentName,Share,Priority,QOS,DefaultQOS,GrpJobs,GrpJobsAccrue,\
    GrpSubmit,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpWall,MaxJobs,MaxJobsAccrue,MaxSubmit,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall";
/// The usual columns lack five limits.
const QOS_FIELDS: &str = "Name,Priority,GraceTime,Preempt,PreemptExemptTime,PreemptMode,Flags,UsageThres,UsageFactor,LimitFactor,\
    MinPrioThreshold,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpJobs,GrpJobsAccrue,GrpSubmit,GrpWall,MaxTRES,MaxTRESPerNode,\
    MaxTRESMins,MaxWall,MaxTRESPU,MaxJobsPU,MaxJobsAccruePU,MaxSubmitJobsPU,MaxTRESRunMinsPU,MaxTRESPA,MaxJobsPA,\
    MaxJobsAccruePA,MaxSubmitJobsPA,MaxTRESRunMinsPA,MinTRES";
/// One clock, on which no hour comes twice, and this cluster alone, even in a federation. No list of an array's tasks
/// is cut short.
const VARIABLES: [(&str, &str); 6] = [
    ("SLURM_BITSTR_LEN", "0"),
    ("TZ", "UTC"),
    ("LC_ALL", "C"),
    ("SLURM_TIME_FORMAT", "standard"),
    ("SACCT_LOCAL", "1"),
    ("SCONTROL_LOCAL", "1"),
];
/// The first would send scontrol to another cluster, and leave sacct and sshare with this one.
const UNSET_VARIABLES: [&str; 4] = ["SLURM_CLUSTERS", "SACCT_FEDERATION", "SCONTROL_FEDERATION", "SCONTROL_SIBLING"];
/// Some of Slurm's commands say these and still exit with 0.
const SIGNS_OF_FAILURE: [&str; 5] = [
    "Problem talking to the database",
    "Sending PersistInit",
    "Too wide of a date range",
    "exceeds size limit",
    "Problem with query",
];
/// A refused span of history is halved, down to this.
const SHORTEST_SPAN: Seconds = Seconds(600);

pub struct Query(Vec<String>);

impl Query {
    fn new(line: &str) -> Self {
        Self(line.split(' ').map(String::from).collect())
    }

    pub fn run(&self) -> Result<String> {
        let origin = Origin::named(&self.0[..self.0.len().min(4)].join(" "));
        let mut command = Command::new(&self.0[0]);
        UNSET_VARIABLES.iter().for_each(|name| _ = command.env_remove(name));
        let output = command.args(&self.0[1..]).envs(VARIABLES).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            origin.problem(
                format!("it cannot be run: {error}"),
                "run this on a login node, with Slurm's commands on your PATH",
            )
        })?;
        let errors = String::from_utf8_lossy(&output.stderr);
        if !output.status.success() || SIGNS_OF_FAILURE.iter().any(|sign| errors.contains(sign)) {
            let said = printable(errors.lines().rfind(|line| !line.trim().is_empty()).unwrap_or("nothing").trim());
            return Err(origin.problem(
                format!("it failed, saying {said}"),
                "check that Slurm and its database answer; snapshot --print shows the command",
            ));
        }
        Ok(decode(&output.stdout).into_owned())
    }
}

/// The period to export: `from` on is to be replayed, and the time before gives past usage.
#[derive(Clone, Copy)]
pub struct Export {
    pub history_from: SimTime,
    pub from: SimTime,
    pub now: SimTime,
}

pub(super) fn date(time: SimTime) -> String {
    Dates::default().write(time.0, "%Y-%m-%dT%H:%M:%S")
}

impl Export {
    pub(super) fn config() -> Query {
        Query::new("scontrol show config")
    }

    /// `what` is nodes, partitions, reservations or jobs.
    pub(super) fn records(what: &str) -> Query {
        Query::new(&format!("scontrol --all --oneliner show {what}"))
    }

    pub(super) fn topology() -> Query {
        Query::new("scontrol show topology")
    }

    pub(super) fn group(name: &str) -> Query {
        Query(["getent", "group", "--", name].map(String::from).into())
    }

    pub(super) fn qos() -> Query {
        Query::new(&format!("sacctmgr -P show qos format={QOS_FIELDS}"))
    }

    /// Without inherited limits, as in a dump.
    pub(super) fn associations(cluster: &str) -> Query {
        Query::new(&format!("sacctmgr -P show associations cluster={cluster} WOPLimits format={ASSOCIATION_FIELDS}"))
    }

    pub(super) fn qos_in_effect(cluster: &str) -> Query {
        Query::new(&format!("sacctmgr -P show associations cluster={cluster} format=Account,User,Partition,QOS"))
    }

    pub(super) fn users(cluster: &str) -> Query {
        Query::new(&format!("sacctmgr -P show users cluster={cluster} format=User,DefaultAccount"))
    }

    pub(super) fn database_config() -> Query {
        Query::new("sacctmgr -P show config")
    }

    /// Asked only where PrivateData hides something.
    pub(super) fn user_name() -> Query {
        Query::new("id -un")
    }

    pub(super) fn admin_level(user: &str) -> Query {
        Query(
            ["sacctmgr", "-P", "show", "users", &format!("name={user}"), "format=User,AdminLevel"]
                .map(String::from)
                .into(),
        )
    }

    pub(super) fn shares() -> Query {
        Query::new("sshare -a -l -m -P")
    }

    pub(super) fn events(self, cluster: &str) -> Query {
        Query::new(&format!(
            "sacctmgr -P show events cluster={cluster} event=node start={} format=NodeName,Start,End,State",
            date(self.from)
        ))
    }

    pub(super) fn past_reservations(self, cluster: &str) -> Query {
        Query::new(&format!(
            "sacctmgr -P show reservations cluster={cluster} start={} format=Name,Start,End,NodeNames,Flags,TRES",
            date(self.from)
        ))
    }

    /// The two periods of the history, each with whether its steps are needed for their GPU use. The later comes first,
    /// so that a job in both keeps its steps.
    fn periods(self) -> [(Range<SimTime>, bool); 2] {
        [(self.from..self.now, true), (self.history_from..self.from, false)]
    }

    fn jobs(during: Range<SimTime>, with_steps: bool) -> Query {
        let (steps, start, end) = (if with_steps { "" } else { " -X" }, date(during.start), date(during.end));
        Query::new(&format!("sacct -a -D{steps} -P --delimiter={DELIMITER} -S {start} -E {end} -o {JOB_FIELDS}"))
    }

    /// Gives `take` sacct's output a week at a time, to spare the database. slurmdbd refuses a span that is longer than
    /// MaxQueryTimeRange or that holds too many jobs, so after a failure the spans are half as long.
    pub(super) fn for_each_span(self, mut take: impl FnMut(&str)) -> Result<()> {
        let mut span = Seconds::WEEK;
        for (mut left, with_steps) in self.periods() {
            while !left.is_empty() {
                let end = left.end.min(left.start + span);
                match Self::jobs(left.start..end, with_steps).run() {
                    Ok(output) => {
                        take(&output);
                        left.start = end;
                    }
                    Err(problem) if end - left.start <= SHORTEST_SPAN => return Err(problem),
                    Err(_) => span = Seconds((end - left.start).0 / 2),
                }
            }
        }
        Ok(())
    }

    /// For bash, in the order in which a snapshot runs them.
    pub fn script(self, is_only_queue: bool) -> String {
        const CLUSTER: &str = "\"$cluster\"";
        let weeks = self.periods().into_iter().flat_map(|(period, with_steps)| {
            let starts = (period.start.0..period.end.0).step_by(Seconds::WEEK.0 as usize).map(SimTime);
            starts.map(move |start| Self::jobs(start..period.end.min(start + Seconds::WEEK), with_steps))
        });
        let mut queries =
            vec![Self::config(), Self::records("nodes"), Self::records("partitions"), Self::records("reservations")];
        queries.extend([Self::database_config(), Self::associations(CLUSTER), Self::qos_in_effect(CLUSTER)]);
        queries.extend([Self::users(CLUSTER), Self::qos(), self.events(CLUSTER), self.past_reservations(CLUSTER)]);
        queries.extend(weeks.chain([Self::shares(), Self::records("jobs")]));
        if is_only_queue {
            queries = vec![Self::config(), Self::records("nodes"), Self::records("jobs")];
        }
        let variables = VARIABLES.map(|(name, value)| format!("{name}={value}")).join(" ");
        let opening = [
            "# gresim snapshot runs these commands, which only read. It also reads the gres.conf beside slurm.conf."
                .into(),
            "# Where the site has them, it runs scontrol show topology, and getent group for each of AllowGroups."
                .into(),
            "# Without --pseudonyms, it copies the job_submit.lua beside slurm.conf.".into(),
            "# Where PrivateData hides records, it asks id and sacctmgr whether you are an operator.".into(),
            format!("export {variables}"),
            format!("unset {}", UNSET_VARIABLES.join(" ")),
            "cluster=$(scontrol show config | awk '$1 == \"ClusterName\" { print $3 }')".into(),
        ];
        let lines = queries.iter().map(|query| query.0.join(" ").replace(DELIMITER, "$'\\x1f'"));
        opening.into_iter().chain(lines).collect::<Vec<_>>().join("\n")
    }
}
