//! The cluster-wide keys of slurm.conf, with the defaults of slurm.conf(5).

use super::limits::TresNames;
use crate::base::{ParseError, Parsed, Result, Seconds};
use crate::formats::slurm::keys::unsupported;
use crate::formats::slurm::option_names::{
    ENFORCE_WORDS, PREEMPT_MODES, PRIORITY_FLAGS, SCHEDULER_PARAMETERS, SELECT_PARAMETERS,
};
use crate::model::{
    Backfill, BillingRule, Enforce, EnforcePartitionLimits, FairShareFormula, MainScheduler, Policy, PreemptBy,
    PreemptFlags, PreemptMode, Preemption, Priority, PriorityFlags, PriorityWeights, Quirk, SchedulerKind, Selection,
    SlurmVersion, UsageReset, VersionChange,
};
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, slurm_integer, slurm_minutes, word};
use crate::settings::{Notes, SupportLevel};

/// `22.05`, or a full version such as `22.05.8`. One outside the modelled range becomes the nearest within it.
pub fn slurm_version(text: &str) -> Parsed<SlurmVersion> {
    let mut numbers = text.trim().split('.').map(|part| part.parse::<u8>().ok());
    let version =
        numbers.next().flatten().zip(numbers.next().flatten()).map(|(year, month)| SlurmVersion { year, month });
    let is_release = |version: &SlurmVersion| {
        let is_modelled = (SlurmVersion::OLDEST..=SlurmVersion::NEWEST).contains(version);
        if is_modelled {
            SlurmVersion::RELEASES.contains(version)
        } else {
            (14..40).contains(&version.year) && (1..=12).contains(&version.month)
        }
    };
    let releases = SlurmVersion::RELEASES.map(|release| release.to_string()).join(", ");
    version
        .filter(is_release)
        .ok_or_else(|| ParseError::not_a("a Slurm release", text, format!("use one of: {releases}")))
}

/// A list such as SchedulerParameters, in which Slurm looks for the words that it knows.
#[derive(Default)]
struct Words(Vec<String>);

impl Words {
    fn of(setting: Option<&Setting>) -> Result<Self> {
        let text = setting.map(Setting::as_text).transpose()?.unwrap_or_default();
        Ok(Self(values::list(&text).map(str::to_lowercase).collect()))
    }

    fn has(&self, word: &str) -> bool {
        self.0.iter().any(|listed| listed == word)
    }

    /// Slurm takes a value out of range as the default.
    fn number(&self, name: &str, range: std::ops::RangeInclusive<i64>) -> Option<i64> {
        self.0
            .iter()
            .find_map(|word| word.strip_prefix(name)?.strip_prefix('=')?.parse().ok())
            .filter(|number| range.contains(number))
    }

    fn cap(&self, name: &str) -> Option<u32> {
        self.number(name, 1..=u32::MAX.into()).map(|cap| cap as u32)
    }

    /// `None` for -1, which turns the timer off. A value below `least` gives the default.
    fn interval(&self, name: &str, least: i64, default: i64) -> Option<Seconds> {
        match self.number(name, -1..=10_800) {
            Some(-1) => None,
            seconds => Some(Seconds(seconds.filter(|&seconds| seconds >= least).unwrap_or(default).max(1))),
        }
    }

    /// The first word that is not in this blank-separated list.
    fn stranger(&self, known: &'static str) -> Option<ParseError> {
        let is_known = |word: &str| known.split_whitespace().any(|known| known.eq_ignore_ascii_case(word));
        let stranger = self.0.iter().map(|word| word.split('=').next().unwrap_or(word)).find(|word| !is_known(word))?;
        Some(ParseError::unknown("option", stranger, known.split_whitespace()))
    }

    fn checked(setting: Option<&Setting>, known: &'static str) -> Result<Self> {
        let words = Self::of(setting)?;
        setting.zip(words.stranger(known)).map_or(Ok(words), |(setting, fault)| Err(setting.blame(fault)))
    }
}

pub(super) fn policy(top: &mut Fields, tres: &mut TresNames, notes: &mut Notes) -> Result<Policy> {
    let version = version(top, notes)?;
    let parameters = scheduler_parameters(top, notes)?;
    let seconds = |text: &str| slurm_integer(text).map(|seconds| Seconds(seconds.into()));
    let kill_wait = top.parse("KillWait", seconds)?.unwrap_or(Seconds(30));
    let pause = kill_wait + top.parse("MessageTimeout", seconds)?.unwrap_or(Seconds(10));
    let credential_life = Words::of(top.get("AuthInfo"))?.number("cred_expire", 5..=86_400).unwrap_or(120);
    let backfills =
        top.parse("SchedulerType", |text| word(text, &[("sched/backfill", true), ("sched/builtin", false)]))?;
    let enforce = Words::checked(top.get("AccountingStorageEnforce"), ENFORCE_WORDS)?;
    let safe = enforce.has("safe") || enforce.has("all");
    let (limits, qos) = (
        safe || ["limits", "limit", "2"].iter().any(|word| enforce.has(word)),
        enforce.has("qos") || enforce.has("all"),
    );
    let partition_limits = |text: &str| {
        use EnforcePartitionLimits::*;
        word(
            text,
            &[
                ("no", No),
                ("any", Any),
                ("all", All),
                ("yes", Any),
                ("0", No),
                ("1", Any),
                ("false", No),
                ("true", Any),
            ],
        )
    };
    Ok(Policy {
        scheduler: top.parse("policy", |text| word(text, &SchedulerKind::NAMED))?.unwrap_or(SchedulerKind::Slurm),
        version,
        quirks: quirks(top, version)?,
        selection: selection(top, version, &parameters)?,
        main: main_scheduler(&parameters),
        backfill: backfill(&parameters, backfills.unwrap_or(true)),
        priority: priority(top, version, tres, notes)?,
        preemption: preemption(top, &parameters, pause, notes)?,
        enforce: Enforce {
            associations: limits
                || qos
                || ["associations", "association", "wckeys", "1"].iter().any(|word| enforce.has(word)),
            limits,
            qos,
            safe,
        },
        enforce_partition_limits: top
            .parse("EnforcePartLimits", partition_limits)?
            .unwrap_or(EnforcePartitionLimits::No),
        counts_submissions: true,
        max_job_count: top.parse("MaxJobCount", slurm_integer)?.unwrap_or(10_000),
        max_array_size: top.parse("MaxArraySize", slurm_integer)?.unwrap_or(1001),
        max_array_tasks: parameters.cap("max_array_tasks").unwrap_or(u32::MAX),
        requeue_by_default: top.parse("JobRequeue", boolean)?.unwrap_or(true),
        requeue_delay: Seconds(parameters.number("requeue_delay", 0..=86_400).unwrap_or(credential_life) + 1),
        max_batch_requeue: top.parse("MaxBatchRequeue", slurm_integer)?.unwrap_or(5),
        kill_invalid_dependents: Words::of(top.get("DependencyParameters"))?.has("kill_invalid_depend")
            || parameters.has("kill_invalid_depend"),
        kill_wait,
        reservation_overrun: top.parse("ResvOverRun", slurm_minutes)?.unwrap_or_default(),
        has_epilog: top.text("Epilog")?.is_some_and(|path| !path.is_empty()),
        complete_wait: top.parse("CompleteWait", seconds)?.unwrap_or_default(),
        waits_by_partition: parameters.has("reduce_completing_frag"),
        power_down_time: top.parse("SuspendTimeout", seconds)?.unwrap_or(Seconds(30)),
        longest_switch_wait: Seconds(parameters.number("max_switch_wait", 0..=u32::MAX.into()).unwrap_or(300)),
        constrain_devices: top.parse("ConstrainDevices", boolean)?.unwrap_or(false),
    })
}

fn version(top: &mut Fields, notes: &mut Notes) -> Result<SlurmVersion> {
    let Some(setting) = top.get("slurm_version") else { return Ok(SlurmVersion::NEWEST) };
    let asked = setting.parse(slurm_version)?;
    let version = asked.clamp(SlurmVersion::OLDEST, SlurmVersion::NEWEST);
    if version != asked {
        unsupported(setting, &format!("Slurm {asked}"), &format!("it is simulated as {version}"), notes);
    }
    Ok(version)
}

fn quirks(top: &mut Fields, version: SlurmVersion) -> Result<Vec<Quirk>> {
    let mut quirks = Quirk::ALL.to_vec();
    if let Some(table) = top.get("quirks") {
        let mut fields = Fields::of(table)?;
        for quirk in Quirk::ALL {
            let is_on = fields.parse(quirk.name(), boolean)?.unwrap_or(true);
            quirks.retain(|&other| is_on || other != quirk);
        }
        fields.finish()?;
    }
    Ok(if version.has(VersionChange::Quirks) { quirks } else { Vec::new() })
}

fn scheduler_parameters(top: &mut Fields, notes: &mut Notes) -> Result<Words> {
    let setting = top.get("SchedulerParameters");
    let words = Words::of(setting)?;
    for (setting, word) in setting.into_iter().flat_map(|setting| words.0.iter().map(move |word| (setting, word))) {
        if let Some(fault) = Words(vec![word.clone()]).stranger(SCHEDULER_PARAMETERS) {
            let option = Setting::text(word.split('=').next().unwrap_or(word), "", &setting.origin);
            notes.list(
                &option,
                SupportLevel::Unsupported,
                Some(format!("{word} is not modelled, or is a misspelling")),
            );
            notes.warn(
                setting
                    .problem(format!("{word} is not modelled, or is a misspelling that Slurm also ignores"), fault.fix),
            );
        }
    }
    if let Some(setting) = setting.filter(|_| words.number("sched_min_interval", 1_000_001..=i64::MAX).is_some()) {
        let option = Setting::text("sched_min_interval", "", &setting.origin);
        unsupported(
            &option,
            "sched_min_interval above a second",
            "jobs may start that much sooner than in Slurm",
            notes,
        );
    }
    Ok(words)
}

fn selection(top: &mut Fields, version: SlurmVersion, parameters: &Words) -> Result<Selection> {
    let plugins = [("select/cons_tres", false), ("select/cons_res", false), ("select/linear", true)];
    let whole_nodes = top
        .parse("SelectType", |text| word(text, &plugins))?
        .unwrap_or(!version.has(VersionChange::ModernDefaultPlugins));
    let words = Words::checked(top.get("SelectTypeParameters"), SELECT_PARAMETERS)?;
    let names_unit = words.0.iter().any(|word| ["cr_cpu", "cr_core", "cr_socket"].contains(&word.as_str()));
    Ok(Selection {
        whole_nodes,
        whole_sockets: words.has("cr_socket") || words.has("cr_socket_memory"),
        one_task_per_core: words.has("cr_one_task_per_core"),
        tracks_memory: words.0.iter().any(|word| word.ends_with("_memory")) || !(whole_nodes || names_unit),
        least_loaded: words.has("cr_lln"),
        pack_serial_at_end: parameters.has("pack_serial_at_end"),
        enforce_binding: words.has("enforce_binding_gres"),
        least_loaded_shares: words.has("ll_shared_gres"),
        shares_may_span: words.has("multiple_sharing_gres_pj"),
    })
}

/// A partition may take whole cores or sockets, with or without memory, where the cluster does one of these.
pub(super) fn partition_selection(fields: &mut Fields, of_cluster: Selection, is_by_core: bool) -> Result<Selection> {
    let words = Words::checked(fields.get("SelectTypeParameters"), SELECT_PARAMETERS)?;
    let unit = words.0.iter().find(|word| is_by_core && (word.starts_with("cr_core") || word.starts_with("cr_socket")));
    Ok(Selection {
        whole_sockets: unit.map_or(of_cluster.whole_sockets, |unit| unit.starts_with("cr_socket")),
        tracks_memory: unit.map_or(of_cluster.tracks_memory, |unit| unit.ends_with("_memory")),
        least_loaded: fields.parse("LLN", boolean)?.unwrap_or(false) || of_cluster.least_loaded,
        ..of_cluster
    })
}

fn main_scheduler(parameters: &Words) -> MainScheduler {
    MainScheduler {
        interval: parameters.interval("sched_interval", 0, 60),
        batch_delay: Seconds(parameters.number("batch_sched_delay", 0..=86_400).unwrap_or(3)),
        // Slurm looks for `defer` anywhere in the list, and so also finds it in `defer_batch`.
        defer: parameters.has("defer") || parameters.has("defer_batch"),
        queue_depth: parameters.cap("default_queue_depth").unwrap_or(100),
        partition_depth: parameters.cap("partition_job_depth"),
        max_starts: parameters.cap("sched_max_job_start"),
        limits_block: parameters.has("assoc_limit_stop"),
    }
}

fn backfill(parameters: &Words, is_on: bool) -> Backfill {
    let max_tests = parameters.number("bf_max_job_test", 1..=1_000_000).unwrap_or(500);
    Backfill {
        interval: parameters.interval("bf_interval", 1, 30).filter(|_| is_on),
        window: Seconds::MINUTE * parameters.number("bf_window", 1..=43_200).unwrap_or(1440),
        resolution: Seconds(parameters.number("bf_resolution", 1..=3600).unwrap_or(60)),
        max_tests: max_tests as u32,
        max_plan_parts: parameters.number("bf_node_space_size", 2..=2_000_000).unwrap_or(max_tests) as u32,
        max_starts: parameters.cap("bf_max_job_start"),
        max_per_user: parameters.cap("bf_max_job_user").filter(|_| parameters.cap("bf_max_job_assoc").is_none()),
        max_per_association: parameters.cap("bf_max_job_assoc"),
        max_per_partition: parameters.cap("bf_max_job_part"),
        max_per_user_and_partition: parameters.cap("bf_max_job_user_part"),
        max_array_plans: parameters.number("bf_max_job_array_resv", 0..=1000).unwrap_or(20) as u32,
        max_plans_per_partition: parameters.cap("bf_job_part_count_reserve"),
        min_age_to_reserve: Seconds(parameters.number("bf_min_age_reserve", 0..=2_592_000).unwrap_or(0)),
        min_priority_to_reserve: parameters.cap("bf_min_prio_reserve").unwrap_or(0),
        one_plan_per_job: parameters.has("bf_one_resv_per_job"),
        prefer_busy_nodes: parameters.has("bf_busy_nodes"),
        plan_running_jobs: parameters.has("bf_running_job_reserve"),
        plans_licenses: parameters.has("bf_licenses") && is_on,
        linear_window: parameters.cap("bf_window_linear").map(|step| Seconds(step.into())),
    }
}

fn priority(top: &mut Fields, version: SlurmVersion, tres: &mut TresNames, notes: &mut Notes) -> Result<Priority> {
    use UsageReset::*;
    let flags_setting = top.get("PriorityFlags");
    let flags = Words::checked(flags_setting, PRIORITY_FLAGS)?;
    if let Some(setting) =
        flags_setting.filter(|_| flags.has("max_tres_gres") && !version.has(VersionChange::MaxTresGres))
    {
        notes.warn_of_mistake(
            "L19",
            setting.problem(
                format!("Slurm {version} has no MAX_TRES_GRES, which is simulated all the same"),
                "use 25.05 or later",
            ),
        );
    }
    let has_database = top.text("AccountingStorageType")?.is_none_or(|plugin| plugin.ends_with("slurmdbd"));
    let mut weight = |key| Ok(f64::from(top.parse(key, slurm_integer)?.unwrap_or(0)));
    let weights = PriorityWeights {
        age: weight("PriorityWeightAge")? * f64::from(has_database),
        association: weight("PriorityWeightAssoc")?,
        fair_share: weight("PriorityWeightFairshare")? * f64::from(has_database),
        job_size: weight("PriorityWeightJobSize")?,
        partition: weight("PriorityWeightPartition")?,
        qos: weight("PriorityWeightQOS")?,
        tres: top.get("PriorityWeightTRES").map(|setting| tres.weights(setting)).transpose()?.unwrap_or_default(),
    };
    let resets = [
        ("none", None),
        ("now", None),
        ("daily", Some(Daily)),
        ("weekly", Some(Weekly)),
        ("monthly", Some(Monthly)),
        ("quarterly", Some(Quarterly)),
        ("yearly", Some(Yearly)),
    ];
    let plugins = [("priority/multifactor", true), ("priority/basic", false)];
    let period = |text: &str| slurm_minutes(text).map(|period| period.max(Seconds::MINUTE));
    let raw = |flag| flags.has(flag) || flags.has("no_normal_all");
    Ok(Priority {
        multifactor: top
            .parse("PriorityType", |text| word(text, &plugins))?
            .unwrap_or(version.has(VersionChange::ModernDefaultPlugins)),
        weights,
        calc_period: top.parse("PriorityCalcPeriod", period)?.unwrap_or(Seconds::MINUTE * 5),
        half_life: top.parse("PriorityDecayHalfLife", slurm_minutes)?.unwrap_or(Seconds::WEEK),
        max_age: top.parse("PriorityMaxAge", slurm_minutes)?.unwrap_or(Seconds::WEEK),
        usage_reset: top.parse("PriorityUsageResetPeriod", |text| word(text, &resets))?.flatten(),
        formula: match () {
            _ if flags.has("depth_oblivious") => FairShareFormula::DepthOblivious,
            _ if flags.has("no_fair_tree") => FairShareFormula::Classic,
            _ => FairShareFormula::FairTree,
        },
        dampening: top.parse("FairShareDampeningFactor", slurm_integer)?.unwrap_or(1).max(1).into(),
        billing: match () {
            _ if flags.has("max_tres_gres") => BillingRule::MaxTresGres,
            _ if flags.has("max_tres") => BillingRule::MaxTres,
            _ => BillingRule::Sum,
        },
        favor_small: top.parse("PriorityFavorSmall", boolean)?.unwrap_or(false),
        flags: PriorityFlags {
            accrue_always: flags.has("accrue_always"),
            increase_only: flags.has("incr_only"),
            size_relative_to_time: flags.has("small_relative_to_time"),
            raw_association: raw("no_normal_assoc"),
            raw_partition: raw("no_normal_part"),
            raw_qos: raw("no_normal_qos"),
            raw_tres: raw("no_normal_tres"),
        },
    })
}

/// The mode, if it is not left to the cluster, and the flags beside it.
pub(super) fn preempt_mode(setting: Option<&Setting>) -> Result<(Option<PreemptMode>, PreemptFlags)> {
    let words = Words::checked(setting, PREEMPT_MODES)?;
    let modes = [
        ("cancel", PreemptMode::Cancel),
        ("requeue", PreemptMode::Requeue),
        ("off", PreemptMode::Off),
        ("suspend", PreemptMode::Off),
    ];
    let flags = PreemptFlags {
        within: words.has("within"),
        by_priority: words.has("priority"),
        is_suspended: words.has("suspend"),
    };
    Ok((modes.into_iter().find_map(|(word, mode)| words.has(word).then_some(mode)), flags))
}

fn preemption(top: &mut Fields, parameters: &Words, pause: Seconds, notes: &mut Notes) -> Result<Preemption> {
    let plugins = [
        ("preempt/none", None),
        ("preempt/partition_prio", Some(PreemptBy::PartitionTier)),
        ("preempt/qos", Some(PreemptBy::Qos)),
    ];
    let of_preemption = Words::of(top.get("PreemptParameters"))?;
    let has = |word: &str| of_preemption.has(word) || parameters.has(&format!("preempt_{word}"));
    let exempt_time = top.parse("PreemptExemptTime", values::slurm_time)?.filter(|&time| time != Seconds::UNLIMITED);
    let (by, mode) = (top.parse("PreemptType", |text| word(text, &plugins))?.flatten(), top.get("PreemptMode"));
    if by.is_some() && Words::of(mode)?.0.iter().all(|word| word == "off") {
        let blamed = mode.or(top.table.get("PreemptType")).unwrap_or(top.table);
        return Err(blamed.problem(
            "Slurm does not start with a PreemptType while PreemptMode is OFF",
            "set PreemptMode=REQUEUE or CANCEL",
        ));
    }
    let (words, slice) = (Words::of(mode)?, top.parse("SchedulerTimeSlice", slurm_integer)?.unwrap_or(30).max(1));
    if let Some(setting) = mode.filter(|_| words.has("gang") && by == Some(PreemptBy::Qos)) {
        let effect = "no job is suspended for another's QOS, so those that would preempt in that way wait longer";
        unsupported(setting, "SUSPEND under preempt/qos", effect, notes);
    }
    let (mode, flags) = preempt_mode(mode)?;
    Ok(Preemption {
        by,
        mode: mode.unwrap_or(PreemptMode::Off),
        flags,
        exempt_above_priority: of_preemption
            .number("min_exempt_priority", 0..=u32::MAX.into())
            .map_or(u32::MAX, |most| most as u32),
        exempt_time: exempt_time.unwrap_or_default(),
        pause,
        time_slice: words.has("gang").then_some(Seconds(slice.into())),
        youngest_first: has("youngest_first"),
        strict_order: has("strict_order"),
        reorder_count: of_preemption
            .number("reorder_count", 0..=100)
            .or(parameters.number("preempt_reorder_count", 0..=100))
            .unwrap_or(1) as u32,
    })
}
