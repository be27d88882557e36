//! sacctmgr spells many keys in several ways, in its options, its dump and its tables.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use crate::model::LimitKind;

/// Each limit with its spellings in `sacctmgr`'s options, dump and tables, and whether an association can have it.
pub const LIMITS: [(LimitKind, bool, &[&str]); 22] = {
    use LimitKind::*;
    [
        (GrpSubmitJobs, true, &["GrpSubmitJobs", "GrpSubmit"]),
        (MaxSubmitJobsPerAccount, false, &["MaxSubmitJobsPerAccount", "MaxSubmitJobsPA", "MaxSubmitPA"]),
        (
            MaxSubmitJobs,
            true,
            &["MaxSubmitJobs", "MaxSubmit", "MaxSubmitJobsPerUser", "MaxSubmitJobsPU", "MaxSubmitPU"],
        ),
        (GrpJobs, true, &["GrpJobs"]),
        (GrpWall, true, &["GrpWall"]),
        (MaxJobsPerAccount, false, &["MaxJobsPerAccount", "MaxJobsPA"]),
        (MaxJobs, true, &["MaxJobs", "MaxJobsPerUser", "MaxJobsPU"]),
        (MaxWall, true, &["MaxWall", "MaxWallDurationPerJob"]),
        (GrpTresMins, true, &["GrpTRESMins"]),
        (GrpTres, true, &["GrpTRES"]),
        (GrpTresRunMins, true, &["GrpTRESRunMins"]),
        (MaxTresMinsPerJob, true, &["MaxTRESMinsPerJob", "MaxTRESMins"]),
        (MaxTresPerJob, true, &["MaxTRESPerJob", "MaxTRES"]),
        (MaxTresPerNode, true, &["MaxTRESPerNode"]),
        (MinTresPerJob, false, &["MinTRESPerJob", "MinTRES"]),
        (MaxTresPerAccount, false, &["MaxTRESPerAccount", "MaxTRESPA"]),
        (MaxTresPerUser, false, &["MaxTRESPerUser", "MaxTRESPU"]),
        (MaxTresRunMinsPerAccount, false, &["MaxTRESRunMinsPerAccount", "MaxTRESRunMinsPA"]),
        (MaxTresRunMinsPerUser, false, &["MaxTRESRunMinsPerUser", "MaxTRESRunMinsPU"]),
        (GrpJobsAccrue, true, &["GrpJobsAccrue"]),
        (MaxJobsAccruePerAccount, false, &["MaxJobsAccruePerAccount", "MaxJobsAccruePA"]),
        (MaxJobsAccrue, true, &["MaxJobsAccrue", "MaxJobsAccruePerUser", "MaxJobsAccruePU"]),
    ]
};

pub const FAIRSHARE: &[&str] = &["Fairshare", "Share"];
pub const QOS_LIST: &[&str] = &["QOS", "QosLevel"];
pub const USAGE_THRESHOLD: &[&str] = &["UsageThreshold", "UsageThres"];
pub const MIN_PRIORITY: &[&str] = &["MinPrioThresh", "MinPrioThreshold", "MinPrioThres"];

static FIRST_SPELLINGS: LazyLock<FxHashMap<String, String>> = LazyLock::new(|| {
    let keys =
        LIMITS.iter().map(|(.., spellings)| *spellings).chain([FAIRSHARE, QOS_LIST, USAGE_THRESHOLD, MIN_PRIORITY]);
    keys.flat_map(|spellings| spellings.iter().map(|other| (other.to_lowercase(), spellings[0].to_lowercase())))
        .collect()
});

/// The same text for every spelling of a key, in any letter case.
pub fn identity(key: &str) -> String {
    let lowered = key.to_lowercase();
    FIRST_SPELLINGS.get(&lowered).cloned().unwrap_or(lowered)
}
