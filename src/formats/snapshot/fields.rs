//! The keys, columns and options that a snapshot keeps, and what each holds. Whatever is not listed here is left out.

use Field::*;

use crate::formats::slurm::keys;
use crate::formats::slurm::scontrol::{NODE_KEYS, PARTITION_KEYS};
use crate::io::table::fold;

/// What a value holds, which decides how pseudonyms replace it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Field {
    /// Numbers, times and Slurm's own words.
    Words,
    /// Text of which the model only asks whether it is set.
    FreeText,
    /// Names of one kind, separated by commas.
    Names(&'static str),
    JobName,
    Nodes,
    Features,
    /// A list of TRES or GRES.
    Resources,
    /// The options of sbatch.
    SubmitLine,
}

/// Keys that hold the same thing wherever they stand, folded to lower case and letters.
const COMMON: [(Field, &str); 11] = [
    (Names("user"), "user"),
    (Names("account"), "account parname parentname defacct allowaccounts denyaccounts"),
    (Names("group"), "allowgroups"),
    (Names("cluster"), "cluster clustername"),
    (Names("reservation"), "reservation reservationname"),
    (Names("partition"), "partition partitions partitionname alternate suspendexcparts"),
    (Names("qos"), "qos defqos defaultqos allowqos denyqos preempt"),
    (Nodes, "nodename nodenames nodelist exclude suspendexcnodes"),
    (Features, "availablefeatures constraints constraint"),
    (JobName, "jobname"),
    (SubmitLine, "submitline"),
];

/// The parts of a snapshot.
#[derive(Clone, Copy, PartialEq)]
pub enum Part {
    Config,
    Nodes,
    Partitions,
    GresConf,
    Associations,
    Qos,
    Jobs,
    Queue,
    Shares,
    Events,
    Reservations,
    /// The options in a job's `SubmitLine`, of which the reader of command lines has kept only those that it knows.
    Options,
}

const LIMITS: &str = "GrpJobs GrpJobsAccrue GrpSubmit GrpTRES GrpTRESMins GrpTRESRunMins GrpWall MaxTRES \
    MaxTRESPerNode MaxTRESMins MaxWall Priority";
const CONFIG: &str = "AccountingStorageEnforce AccountingStorageTRES AccountingStorageType BOOT_TIME ClusterName \
    JobDefaults SLURM_VERSION";
const ASSOCIATIONS: &str = "Cluster Account User Partition ParName ParentName Share QOS DefQOS DefaultQOS DefAcct \
    MaxJobs MaxJobsAccrue MaxSubmit";
const QOS: &str = "Name GraceTime Preempt PreemptExemptTime PreemptMode Flags UsageThres UsageFactor LimitFactor \
    MinPrioThres MinPrioThresh MinPrioThreshold MaxTRESPU MaxJobsPU MaxJobsAccruePU MaxSubmitPU MaxTRESRunMinsPU \
    MaxTRESPA MaxJobsPA MaxJobsAccruePA MaxSubmitPA MaxTRESRunMinsPA MinTRES";
const JOBS: &str = "JobID JobName User Account Partition QOS Submit Eligible Start End Elapsed Timelimit State \
    ReqTRES AllocTRES NodeList Constraints Reservation SubmitLine TRESUsageInTot";
const GRES_CONF: &str = "NodeName Name Type File Files MultipleFiles Count Cores CPUs Link Links Flags AutoDetect";

fn is_among(list: &str, folded: &str) -> bool {
    list.split_whitespace().any(|name| fold(name) == folded)
}

impl Part {
    fn keeps(self, key: &str) -> bool {
        let lists: &[&str] = match self {
            Self::Config if keys::bears_on_scheduling(key) => return true,
            Self::Config => &[CONFIG],
            Self::Nodes => &[NODE_KEYS, "NodeName CPUTot AvailableFeatures State Partitions"],
            Self::Partitions => &[PARTITION_KEYS, "PartitionName Nodes JobDefaults"],
            Self::GresConf => &[GRES_CONF],
            Self::Associations => &[ASSOCIATIONS, LIMITS],
            Self::Qos => &[QOS, LIMITS],
            Self::Jobs => &[JOBS],
            Self::Queue => &[JOBS, "Dependency Reason Priority"],
            Self::Shares => &["Account User Partition RawUsage FairShare"],
            Self::Events => &["NodeName TimeStart TimeEnd State"],
            Self::Reservations => {
                &["Name ReservationName TimeStart TimeEnd StartTime EndTime NodeName NodeNames Nodes Flags TRES"]
            }
            Self::Options => return true,
        };
        let folded = fold(key);
        lists.iter().any(|list| is_among(list, &folded))
    }

    /// `None` for a key that is left out.
    pub fn field(self, key: &str) -> Option<Field> {
        let folded = self.keeps(key).then(|| fold(key))?;
        let common = COMMON.iter().find(|(_, keys)| keys.split(' ').any(|known| known == folded));
        Some(match (self, folded.as_str()) {
            (Self::Qos, "name") => Names("qos"),
            (Self::Reservations, "name") => Names("reservation"),
            (Self::Partitions | Self::Reservations, "nodes") => Nodes,
            (Self::GresConf, "name" | "type") | (_, "gres" | "licenses") => Resources,
            (Self::Options, option) if option.starts_with("gpus") => Resources,
            (Self::Options, _) => common.map_or(Words, |(field, _)| *field),
            (
                _,
                "epilog"
                | "epilogslurmctld"
                | "prolog"
                | "prologslurmctld"
                | "suspendprogram"
                | "topology"
                | "federationparameters",
            ) => FreeText,
            (_, key) if key.contains("tres") => Resources,
            _ => common.map_or(Words, |(field, _)| *field),
        })
    }
}
