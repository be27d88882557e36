//! A Request as the options that would make it.

use crate::base::Seconds;
use crate::formats::kueue::words::describe;
use crate::model::{Binding, Exclusive, GresRequest, GresScope, Memory, Request, Switches};
use crate::settings::values::write_slurm_time;

fn at_scope(request: &Request, scope: GresScope) -> Option<String> {
    let item = |gres: &GresRequest| {
        let name = (scope == GresScope::Node).then(|| gres.name.clone());
        name.into_iter().chain(gres.kind.clone()).chain([gres.count.to_string()]).collect::<Vec<_>>().join(":")
    };
    let items: Vec<_> = request.resources.gres.iter().filter(|gres| gres.per == scope).map(item).collect();
    (!items.is_empty()).then(|| items.join(","))
}

/// The value of `--gres`.
pub fn write_gres(request: &Request) -> String {
    at_scope(request, GresScope::Node).unwrap_or_default()
}

pub fn write_licenses(request: &Request) -> Option<String> {
    let items: Vec<_> = request.resources.licenses.iter().map(|(name, count)| format!("{name}:{count}")).collect();
    (!items.is_empty()).then(|| items.join(","))
}

/// One option to each word.
pub fn write_all_options(request: &Request, time_limit: Option<Seconds>) -> Vec<String> {
    if let Some(pods) = &request.pods {
        return describe(request, pods);
    }
    let named = [
        ("partition", request.partitions.join(",")),
        ("qos", request.qos.clone().unwrap_or_default()),
        ("gres", write_gres(request)),
        ("time", time_limit.map(write_slurm_time).unwrap_or_default()),
    ];
    let named =
        named.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| format!("--{name}={value}"));
    named.chain(shlex::split(&write_other_options(request)).unwrap_or_default()).collect()
}

/// Everything but the partition, the QOS and `--gres`.
pub fn write_other_options(request: &Request) -> String {
    let resources = &request.resources;
    let number = |count: Option<u32>| count.map(|count| count.to_string());
    let hosts = |names: &[String]| (!names.is_empty()).then(|| names.join(","));
    let switch = |is_set: bool| is_set.then(String::new);
    let memory = resources.memory.iter().map(|memory| match memory {
        Memory::PerNode(amount) => ("mem", Some(amount.0.to_string())),
        Memory::PerCpu(amount) => ("mem-per-cpu", Some(amount.0.to_string())),
        Memory::PerGpu(amount) => ("mem-per-gpu", Some(amount.0.to_string())),
    });
    let options = [
        (
            "nodes",
            resources.nodes.map(|nodes| {
                if nodes.min == nodes.max { nodes.min.to_string() } else { format!("{}-{}", nodes.min, nodes.max) }
            }),
        ),
        ("ntasks", number(resources.tasks)),
        ("ntasks-per-node", number(resources.tasks_per_node)),
        ("ntasks-per-gpu", number(resources.tasks_per_gpu)),
        ("sockets-per-node", number(resources.sockets_per_node)),
        ("cpus-per-task", number(resources.cpus_per_task)),
        ("cpus-per-gpu", number(resources.cpus_per_gpu)),
        ("mincpus", number(resources.min_cpus_per_node)),
        ("gpus", at_scope(request, GresScope::Job)),
        ("gpus-per-socket", at_scope(request, GresScope::Socket)),
        ("gpus-per-task", at_scope(request, GresScope::Task)),
        (
            "exclusive",
            resources.exclusive.map(|exclusive| if exclusive == Exclusive::User { "user" } else { "" }.into()),
        ),
        ("constraint", resources.constraint.as_ref().map(|constraint| constraint.text.clone())),
        ("nodelist", hosts(&resources.nodelist)),
        ("exclude", hosts(&resources.exclude)),
        (
            "gres-flags",
            resources
                .binding
                .map(|binding| if binding == Binding::Enforce { "enforce-binding" } else { "disable-binding" }.into()),
        ),
        ("oversubscribe", switch(resources.oversubscribe)),
        ("licenses", write_licenses(request)),
        ("segment", number(resources.segment)),
        (
            "switches",
            resources.switches.map(|Switches { most_leaves, longest_wait }| match longest_wait {
                Some(wait) => format!("{most_leaves}@{}", write_slurm_time(wait)),
                None => most_leaves.to_string(),
            }),
        ),
        ("spread-job", switch(resources.spread)),
        ("use-min-nodes", switch(resources.use_min_nodes)),
        ("reservation", request.reservation.clone()),
        ("nice", (request.nice != 0).then(|| request.nice.to_string())),
        ("time-min", request.time_min.map(write_slurm_time)),
        ("hold", switch(request.hold)),
        ("requeue", switch(request.requeue == Some(true))),
        ("no-requeue", switch(request.requeue == Some(false))),
        ("kill-on-invalid-dep", request.kill_on_invalid_dependency.map(|kill| if kill { "yes" } else { "no" }.into())),
    ];
    let write = |(name, value): (&str, Option<String>)| match value?.as_str() {
        "" => Some(format!("--{name}")),
        value => Some(format!("--{name}={}", shlex::try_quote(value).ok()?)),
    };
    options.into_iter().chain(memory).filter_map(write).collect::<Vec<_>>().join(" ")
}
