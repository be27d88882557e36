//! Partitions, and the job defaults that they share with the cluster.

use super::accounts::qos_id;
use super::limits::TresNames;
use super::node_names::NodeNames;
use super::policy::{partition_selection, preempt_mode};
use crate::base::{IdVec, Origin, Parsed, PartitionId, QosId, Result, Seconds};
use crate::formats::slurm::keys;
use crate::model::{
    Access, Cluster, Exclusive, JobDefaults, Memory, MiB, OverSubscribe, Partition, Policy, PreemptBy, Qos,
};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, boolean, count, slurm_integer, slurm_minutes, word};

pub(super) struct Context<'a> {
    pub cluster: &'a Cluster,
    pub names: &'a NodeNames,
    pub policy: &'a Policy,
    pub qos: &'a IdVec<QosId, Qos>,
    /// Whether the cluster hands out cores or sockets, and not single CPUs.
    pub is_by_core: bool,
}

pub fn partition_of_all(origin: &Origin) -> Setting {
    Setting::table("all", vec![Setting::text("Nodes", "ALL", origin), Setting::text("Default", "YES", origin)], origin)
}

/// All partitions, and the default one. Settings that name none get one with every node.
pub(super) fn partitions(
    top: &mut Fields,
    context: &Context,
    tres: &mut TresNames,
    notes: &mut Notes,
) -> Result<(IdVec<PartitionId, Partition>, Option<PartitionId>)> {
    let defaults = job_defaults(top, JobDefaults::default())?;
    let over_time_limit = top.parse("OverTimeLimit", slurm_minutes)?.unwrap_or_default();
    let everything = [partition_of_all(&top.table.origin)];
    let settings = Some(top.section("partition")?).filter(|section| !section.is_empty()).unwrap_or(&everything);
    let (mut partitions, mut default) = (IdVec::default(), None);
    for setting in settings {
        let mut fields = Fields::of(setting)?;
        let id = partitions.push(partition(&mut fields, context, (defaults, over_time_limit), tres, notes)?);
        if fields.parse("Default", boolean)?.unwrap_or(false)
            && let Some(earlier) = default.replace(id)
        {
            let cause =
                format!("{} is a default partition too, and Slurm takes only the last", partitions[earlier].name);
            notes.mistake("L24", setting.problem(cause, "keep Default=YES on one partition"));
        }
        keys::finish(fields, keys::PARTITION, notes)?;
    }
    Ok((partitions, default))
}

fn job_defaults(fields: &mut Fields, above: JobDefaults) -> Result<JobDefaults> {
    let mut amount = |key| Ok(fields.parse(key, slurm_integer)?.filter(|&amount| amount != 0 && amount != u32::MAX));
    let mut memory = |key| amount(key).map(|amount: Option<u32>| amount.map(|amount| MiB(amount.into())));
    Ok(JobDefaults {
        memory_per_gpu: memory("DefMemPerGPU")?.or(above.memory_per_gpu),
        memory: memory("DefMemPerCPU")?
            .map(Memory::PerCpu)
            .or(memory("DefMemPerNode")?.map(Memory::PerNode))
            .or(above.memory),
        max_memory: memory("MaxMemPerCPU")?
            .map(Memory::PerCpu)
            .or(memory("MaxMemPerNode")?.map(Memory::PerNode))
            .or(above.max_memory),
        cpus_per_gpu: amount("DefCpuPerGPU")?.or(above.cpus_per_gpu),
    })
}

/// An Allow list disables its Deny list.
fn access(fields: &mut Fields, allow: &'static str, deny: &'static str) -> Result<Access> {
    let names_some = |names: &Vec<String>| !names.is_empty() && !names[0].eq_ignore_ascii_case("ALL");
    let (allowed, denied) =
        (fields.parse(allow, values::names)?.filter(names_some), fields.parse(deny, values::names)?);
    Ok(allowed.map(Access::Only).or(denied.map(Access::Except)).unwrap_or_default())
}

fn oversubscribe(text: &str) -> Parsed<(OverSubscribe, Option<Exclusive>)> {
    let (mode, jobs) = text.split_once(':').unwrap_or((text, "4"));
    let jobs = count(jobs, 0..=32_767)?;
    let shared = |mode| if jobs > 1 { mode } else { OverSubscribe::No };
    let modes = [
        ("no", (OverSubscribe::No, None)),
        ("yes", (shared(OverSubscribe::Yes(jobs)), None)),
        ("force", (shared(OverSubscribe::Force(jobs)), None)),
        ("exclusive", (OverSubscribe::No, Some(Exclusive::Node))),
    ];
    word(mode, &modes)
}

fn exclusive(fields: &mut Fields) -> Result<Option<Exclusive>> {
    let modes = [
        ("no", None),
        ("none", None),
        ("topo", None),
        ("node", Some(Exclusive::Node)),
        ("user", Some(Exclusive::User)),
    ];
    let by_user = fields.parse("ExclusiveUser", boolean)?.unwrap_or(false).then_some(Exclusive::User);
    Ok(fields.parse("Exclusive", |text| word(text, &modes))?.flatten().or(by_user))
}

fn partition(
    fields: &mut Fields,
    context: &Context,
    (defaults, over_time_limit): (JobDefaults, Seconds),
    tres: &mut TresNames,
    notes: &mut Notes,
) -> Result<Partition> {
    let states =
        [("up", (true, true)), ("down", (true, false)), ("drain", (false, true)), ("inactive", (false, false))];
    let (accepts_jobs, starts_jobs) = fields.parse("State", |text| word(text, &states))?.unwrap_or((true, true));
    let rank = |text: &str| count(text, 0..=65_533).map(|rank| rank as u16);
    let old_priority = fields.parse("Priority", rank)?.unwrap_or(1);
    let time = |text: &str| if text.eq_ignore_ascii_case("NONE") { Ok(None) } else { slurm_minutes(text).map(Some) };
    let qos_setting =
        fields.get("QOS").filter(|setting| setting.as_text().is_ok_and(|name| !["", "N/A"].contains(&name.as_str())));
    let qos = qos_setting.map(|setting| setting.parse(|name| qos_id(context.qos, name))).transpose()?;
    let weights = fields.get("TRESBillingWeights");
    let billing_weights = weights.map(|setting| tres.weights(setting)).transpose()?.unwrap_or_default();
    if let Some(setting) = weights.filter(|_| billing_weights.iter().any(|&(_, weight)| weight < 0.0)) {
        return Err(setting.problem("a billing weight is negative", "use weights of 0 or more"));
    }
    let (preemption, (preempt_mode, mut preempt_flags)) =
        (context.policy.preemption, preempt_mode(fields.get("PreemptMode"))?);
    preempt_flags.is_suspended = (preempt_flags.is_suspended
        || (preempt_mode.is_none() && preemption.flags.is_suspended))
        && preemption.by == Some(PreemptBy::PartitionTier)
        && preemption.time_slice.is_some();
    let sharing = fields.any(&["OverSubscribe", "Shared"]);
    let (oversubscribe, whole_nodes) =
        sharing.map(|setting| setting.parse(oversubscribe)).transpose()?.unwrap_or((OverSubscribe::No, None));
    if let Some(setting) =
        sharing.filter(|_| oversubscribe != OverSubscribe::No && context.policy.selection.whole_nodes)
    {
        keys::unsupported(
            setting,
            "OverSubscribe under select/linear",
            "no two jobs share a node, so waits may come out longer",
            notes,
        );
    }
    // These two need all partitions, and are read in `groups.rs` and `delays.rs`.
    fields.ignore(&["AllowGroups", "SuspendTime"]);
    Ok(Partition {
        name: fields.table.key.clone(),
        nodes: fields
            .parse("Nodes", |text| context.names.nodes(context.cluster, text))?
            .unwrap_or(context.cluster.no_nodes()),
        accepts_jobs,
        starts_jobs,
        default_time: fields.parse("DefaultTime", time)?.flatten(),
        max_time: fields.parse("MaxTime", time)?.flatten().unwrap_or(Seconds::UNLIMITED),
        min_nodes: fields.parse("MinNodes", slurm_integer)?.unwrap_or(0),
        max_nodes: fields.parse("MaxNodes", slurm_integer)?.unwrap_or(u32::MAX),
        max_cpus_per_node: fields.parse("MaxCPUsPerNode", slurm_integer)?.filter(|&cpus| cpus != u32::MAX),
        defaults: job_defaults(fields, defaults)?,
        priority_tier: fields.parse("PriorityTier", rank)?.unwrap_or(old_priority),
        priority_job_factor: fields.parse("PriorityJobFactor", rank)?.unwrap_or(old_priority),
        billing_weights,
        qos,
        accounts: access(fields, "AllowAccounts", "DenyAccounts")?,
        allowed_qos: access(fields, "AllowQos", "DenyQos")?,
        root_only: fields.parse("RootOnly", boolean)?.unwrap_or(false),
        requires_reservation: fields.parse("ReqResv", boolean)?.unwrap_or(false),
        users: Access::All,
        exclusive: whole_nodes.or(exclusive(fields)?),
        oversubscribe,
        selection: partition_selection(fields, context.policy.selection, context.is_by_core)?,
        preempt_mode: preempt_mode.unwrap_or(context.policy.preemption.mode),
        preempt_flags,
        grace_time: Seconds(fields.parse("GraceTime", slurm_integer)?.unwrap_or(0).into()),
        over_time_limit: fields.parse("OverTimeLimit", time)?.flatten().unwrap_or(over_time_limit),
    })
}
