//! The keys of slurm.conf that the model does not read: those that cannot change a result, and those that can.

use crate::base::{Origin, Result};
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values;
use crate::settings::{Notes, SupportLevel};

pub struct Keys {
    /// Separated by blanks. A `*` stands for any ending.
    irrelevant: &'static str,
    /// Each with how the result may differ.
    unsupported: &'static [(&'static str, &'static str)],
}

const TOPOLOGY: &str = "jobs over several nodes may get other nodes than in Slurm";
const SITE_CODE: &str = "jobs run as submitted, unless [[submit_rule]] entries say what the plugin does";

pub const CLUSTER: Keys = Keys {
    irrelevant: "AccountingStor* AcctGather* AuthAlt* AuthType Backup* Bcast* BatchStartTimeout CacheGroups Certgen* \
        Certmgr* CheckpointType ChosLoc ClusterName CommunicationParameters Control* CoreSpecPlugin CpuFreq* \
        CredType CryptoType DataParserParameters DebugFlags DefaultStorage* DefRuntimePlugin DisableRootJobs \
        EioTimeout EpilogMsgTime EpilogTimeout ExtSensors* FastSchedule FirstJobId GetEnvTimeout GpuFreqDef \
        GresTypes GroupUpdate* HashPlugin HealthCheck* HttpParserType InactiveLimit InteractiveStepOptions \
        JobAcctGather* JobCheckpointDir JobComp* JobContainerType JobCredential* JobFileAppend KeepAliveTime \
        KillOnBadExit Launch* Layouts LicenseParameters LogTimeFormat Mail* MaxDBDMsgs MaxJobId MaxNodeCount \
        MaxStepCount MaxTasksPerNode MCSParameters MemLimitEnforce Metrics* MinJobAge Mpi* MsgAggregationParams \
        NamespaceType PluginDir PlugStackConfig Power* PrEp* PrioritySiteFactorParameters PriorityParameters \
        PrivateData ProctrackType PrologEpilogTimeout PrologFlags PrologTimeout Propagate* RebootProgram \
        ReconfigFlags Resume* ResvEpilog ResvProlog ReturnToService RoutePlugin SallocDefaultCommand \
        SbcastParameters SchedulerAuth SchedulerPort SchedulerRootFilter ScronParameters Serializer* Slurmctld* \
        Slurmd* SlurmSched* SlurmUser Srun* StateSaveLocation SuspendExcStates SuspendRate Switch* Task* TCPTimeout \
        TLS* TmpFS TrackWCKey TreeWidth UnkillableStep* UrlParserType UsePAM VSizeFactor WaitTime X11Parameters \
        AllowSpecResourcesUsage CliFilterParameters BurstBufferParameters",
    unsupported: &[
        (
            "TopologyPlugin",
            "it takes topology/tree or topology/block, with a topology.conf. Jobs may get other nodes than in Slurm",
        ),
        ("BurstBufferType", "jobs never wait for staging, so waits may come out shorter"),
        ("FederationParameters", "every job stays on this cluster, so waits may come out longer"),
        (
            "JobSubmitPlugins",
            "jobs run as submitted, unless job_submit.lua is beside slurm.conf or [[submit_rule]] entries say what \
             the plugin does",
        ),
        ("CliFilterPlugins", SITE_CODE),
        ("PrioritySiteFactorPlugin", "the site factor is taken as 0, so the order of the queue may differ"),
        ("MCSPlugin", "jobs of all groups share nodes, so waits may come out shorter"),
        ("NodeFeaturesPlugins", "features never change, so no job waits for a reboot"),
        ("RequeueExit RequeueExitHold", "no job is requeued for its exit code"),
    ],
};

pub const NODE: Keys = Keys {
    irrelevant: "BcastAddr CpuBind NodeAddr NodeHostname Port Reason TRESWeights TmpDisk Parameters",
    unsupported: &[
        ("GresConf", "devices come from gres.conf and Gres= alone"),
        ("Topology", TOPOLOGY),
        ("SuspendTime", "that of the node's partitions or of the cluster applies"),
    ],
};

pub const PARTITION: Keys = Keys {
    irrelevant: "Hidden CpuBind DisableRootJobs AllocNodes ResumeTimeout SuspendTimeout",
    unsupported: &[
        ("Alternate", "jobs sent to a closed partition are refused, not moved"),
        ("MaxCPUsPerSocket", "jobs may take more cores of a socket than Slurm would give"),
        ("PowerDownOnIdle", "nodes stay on for SuspendTime after a job, so fewer jobs wait for a boot"),
        ("Topology ExclusiveTopo", TOPOLOGY),
    ],
};

/// Options within a list that can change a result, though the list as a whole is read or irrelevant.
const UNSUPPORTED_OPTIONS: [(&str, &str, &str); 6] = [
    ("PreemptParameters", "reclaim_licenses", "no job is preempted for its licences, so waits may come out longer"),
    ("PreemptParameters", "suspend_grace_time", "a job is suspended at once, so its preemptor starts sooner"),
    ("PrologFlags", "Serial", "the Prologs and Epilogs on a node run side by side, so waits may come out shorter"),
    ("SlurmctldParameters", "max_powered_nodes", "all nodes can be on at once, so waits may come out shorter"),
    ("SlurmctldParameters", "power_save_interval", "nodes power up and down without that delay"),
    ("SlurmctldParameters", "enable_expedited_requeue", "no requeued job goes ahead of the queue"),
];

pub fn report_options(top: &Setting, notes: &mut Notes) {
    for (key, option, effect) in UNSUPPORTED_OPTIONS {
        let Some(setting) = top.get(key) else { continue };
        let text = setting.as_text().unwrap_or_default();
        if values::list(&text).any(|word| word.split('=').next().is_some_and(|name| name.eq_ignore_ascii_case(option)))
        {
            unsupported(&Setting::text(option, "", &setting.origin), option, effect, notes);
        }
    }
}

pub fn lists(names: &str, setting: &Setting) -> bool {
    names.split_whitespace().any(|name| match name.strip_suffix('*') {
        Some(start) => setting.key.get(..start.len()).is_some_and(|prefix| prefix.eq_ignore_ascii_case(start)),
        None => setting.is(name),
    })
}

fn is_switched_off(setting: &Setting) -> bool {
    let value = setting.as_text().unwrap_or_default().to_lowercase();
    let last_word = value.rsplit('/').next().unwrap_or_default();
    // SuspendTime=0 puts a node to sleep as soon as it is idle.
    ["", "none", "default", "flat", "-1", "no", "all", "infinite", "unlimited"].contains(&last_word)
        || (last_word == "0" && !setting.is("SuspendTime"))
}

/// Those that the model reads.
const MODELLED: &str = "AuthInfo ConstrainDevices DefCpuPerGPU DefMemPer* DependencyParameters EnforcePartLimits \
    FairShareDampeningFactor JobRequeue KillWait MaxArraySize MaxBatchRequeue MaxJobCount MaxMemPer* MessageTimeout \
    OverTimeLimit PreemptExemptTime PreemptMode PreemptParameters PreemptType PriorityCalcPeriod \
    PriorityDecayHalfLife PriorityFavorSmall PriorityFlags PriorityMaxAge PriorityType PriorityUsageResetPeriod \
    PriorityWeight* ResvOverRun SchedulerParameters SchedulerType SelectType SelectTypeParameters CompleteWait \
    Epilog EpilogSlurmctld Licenses Prolog PrologSlurmctld SchedulerTimeSlice SuspendExcNodes SuspendExcParts \
    SuspendProgram SuspendTime SuspendTimeout TopologyParam";

/// Whether the model reads this key of slurm.conf, or warns that it could change a result.
pub fn bears_on_scheduling(key: &str) -> bool {
    let setting = Setting::text(key, "", &Origin::named(""));
    CLUSTER.unsupported.iter().map(|(names, _)| *names).chain([MODELLED]).any(|names| lists(names, &setting))
}

pub fn is_cluster_key(setting: &Setting) -> bool {
    CLUSTER
        .unsupported
        .iter()
        .map(|(names, _)| *names)
        .chain([MODELLED, CLUSTER.irrelevant])
        .any(|names| lists(names, setting))
}

/// Lists the keys of gres.conf, of a QOS or of an association, all of which have been read by now.
pub fn list_all(table: &Setting, notes: &mut Notes) {
    const IRRELEVANT: &str = "AdminLevel AutoDetect Classification Comment Coordinator DefaultWCKey Description ID \
        MaxTRESRunMins Organization WCKeys";
    for entry in table.entries() {
        match entry.value {
            Value::Text(_) if lists(IRRELEVANT, entry) => notes.list(entry, SupportLevel::Irrelevant, None),
            Value::Text(_) => notes.list(entry, SupportLevel::Modelled, None),
            _ => list_all(entry, notes),
        }
    }
}

pub fn unsupported(setting: &Setting, what: &str, effect: &str, notes: &mut Notes) {
    notes.list(setting, SupportLevel::Unsupported, Some(format!("{what} is not modelled: {effect}")));
    notes.warn(
        setting.origin.problem(format!("{what} is not modelled: {effect}"), "allow for this when you read the result"),
    );
}

/// Warns of each unread key that could change the result, and refuses any that Slurm does not know.
pub fn finish(mut fields: Fields, keys: Keys, notes: &mut Notes) -> Result<()> {
    const OUR_OWN: &str = "format name trace history controller_start exported";
    let unread: Vec<_> = fields.unread().collect();
    for entry in
        fields.table.entries().iter().filter(|entry| matches!(entry.value, Value::Text(_)) && !lists(OUR_OWN, entry))
    {
        let is_read = !unread.iter().any(|other| std::ptr::eq(*other, entry));
        notes.list(entry, if is_read { SupportLevel::Modelled } else { SupportLevel::Irrelevant }, None);
    }
    for setting in fields.unread().filter(|setting| !is_switched_off(setting)) {
        if let Some((_, effect)) = keys.unsupported.iter().find(|(names, _)| lists(names, setting)) {
            unsupported(setting, &setting.key, effect, notes);
        }
    }
    let others = keys.unsupported.iter().map(|(names, _)| *names).chain([keys.irrelevant]);
    fields.ignore(&others.flat_map(str::split_whitespace).filter(|name| !name.ends_with('*')).collect::<Vec<_>>());
    fields.finish_except(|setting| lists(keys.irrelevant, setting))
}
