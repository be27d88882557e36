//! The commands of a snapshot.

use std::process::{Command, Stdio};

use crate::formats::snapshot::DELIMITER;
use crate::formats::{Dates, Loaded, Origin, decode, printable};
use crate::model::{Seconds, SimTime};

/// A field that can break over lines is never last, so that the end of its row can be told.
const JOB_FIELDS: &str = "JobID,JobName,User,Account,Partition,QOS,Submit,Eligible,Start,End,Elapsed,Timelimit,State,ReqTRES,\
    AllocTRES,NodeList,Constraints,Reservation,SubmitLine,TRESUsageInTot";
const ASSOCIATION_FIELDS: &str = "Cluster,Account,User,Partition,ParentName,Share,Priority,QOS,DefaultQOS,GrpJobs,GrpJobsAccrue,\
    GrpSubmit,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpWall,MaxJobs,MaxJobsAccrue,MaxSubmit,MaxTRES,MaxTRESPerNode,MaxTRESMins,MaxWall";
/// One clock, on which no hour comes twice.
const VARIABLES: [(&str, &str); 3] = [("TZ", "UTC"), ("LC_ALL", "C"), ("SLURM_TIME_FORMAT", "standard")];

pub struct Query(Vec<String>);

impl Query {
    fn new(line: &str) -> Self {
        Self(line.split(' ').map(String::from).collect())
    }

    pub fn run(&self) -> Loaded<String> {
        let origin = Origin::named(&self.0[..self.0.len().min(4)].join(" "));
        let output = Command::new(&self.0[0]).args(&self.0[1..]).envs(VARIABLES).stdin(Stdio::null()).output();
        let output = output.map_err(|error| {
            origin.problem(
                format!("it cannot be run: {error}"),
                "run this on a login node, with Slurm's commands on your PATH",
            )
        })?;
        if !output.status.success() {
            let errors = String::from_utf8_lossy(&output.stderr);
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

    /// `what` is nodes, partitions or reservations.
    pub(super) fn records(what: &str) -> Query {
        Query::new(&format!("scontrol --all --oneliner show {what}"))
    }

    pub(super) fn qos() -> Query {
        Query::new("sacctmgr -P show qos")
    }

    /// Without inherited limits, as in a dump.
    pub(super) fn associations(cluster: &str) -> Query {
        Query::new(&format!("sacctmgr -P show associations cluster={cluster} WOPLimits format={ASSOCIATION_FIELDS}"))
    }

    pub(super) fn users(cluster: &str) -> Query {
        Query::new(&format!("sacctmgr -P show users cluster={cluster} format=User,DefaultAccount"))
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

    /// A week at a time, to spare the database. Steps are asked for only where their GPU use will be read.
    pub(super) fn jobs(self) -> Vec<Query> {
        let weeks = |from: SimTime, until: SimTime, steps: &'static str| {
            let starts = (0..).map(move |weeks| from + Seconds::WEEK * weeks).take_while(move |&start| start < until);
            starts.map(move |start| {
                let end =
                    Some(start + Seconds::WEEK).filter(|&end| end < until).or((until < self.now).then_some(until));
                let end = end.map_or("now".into(), date);
                Query::new(&format!(
                    "sacct -a -D{steps} -P --delimiter={DELIMITER} -S {} -E {end} -o {JOB_FIELDS}",
                    date(start)
                ))
            })
        };
        // The latest first, so that a job in both periods keeps its steps.
        weeks(self.from, self.now, "").chain(weeks(self.history_from, self.from, " -X")).collect()
    }

    /// For bash, in the order in which a snapshot runs them.
    pub fn script(self) -> String {
        const CLUSTER: &str = "\"$cluster\"";
        let queries = [Self::config(), Self::associations(CLUSTER), Self::users(CLUSTER), Self::qos()].into_iter();
        let queries = queries.chain(self.jobs()).chain(["nodes", "partitions", "reservations"].map(Self::records));
        let queries = queries.chain([self.events(CLUSTER), self.past_reservations(CLUSTER)]).chain([Self::shares()]);
        let variables = VARIABLES.map(|(name, value)| format!("{name}={value}")).join(" ");
        let opening = [
            "# gresim snapshot runs these commands, which only read. It also reads the gres.conf beside slurm.conf, if it may.".into(),
            format!("export {variables}"),
            "cluster=$(scontrol show config | awk '$1 == \"ClusterName\" { print $3 }')".into(),
        ];
        let lines = queries.map(|query| query.0.join(" ").replace(DELIMITER, "$'\\x1f'"));
        opening.into_iter().chain(lines).collect::<Vec<_>>().join("\n")
    }
}
