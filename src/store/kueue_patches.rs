//! The quotas of a scenario as patches for its ClusterQueues and Cohorts.

use serde_json::json;

use crate::formats::kueue::words::write_amount;
use crate::model::{Holder, Kueue, Quota};
use crate::scenario::Input;

fn resource(objects: &Kueue, quota: &Quota) -> serde_json::Value {
    let name = objects.resource_of(quota.pair);
    let amounts = [
        ("nominalQuota", Some(quota.nominal)),
        ("borrowingLimit", quota.borrowing_limit),
        ("lendingLimit", quota.lending_limit.map(|limit| limit.min(quota.nominal))),
    ];
    let amounts = amounts.into_iter().filter_map(|(key, amount)| Some((key, write_amount(name, amount?))));
    amounts.chain([("name", name.into())]).collect()
}

fn resource_groups(objects: &Kueue, holder: &Holder) -> Vec<serde_json::Value> {
    let flavor_of = |quota: &Quota| &objects.flavor_of(quota.pair).name;
    let covered = |quotas: &[Quota]| quotas.iter().map(|quota| objects.resource_of(quota.pair)).collect::<Vec<_>>();
    let flavors: Vec<_> = holder.quotas.chunk_by(|a, b| flavor_of(a) == flavor_of(b)).collect();
    let flavor = |quotas: &&[Quota]| json!({ "name": flavor_of(&quotas[0]), "resources": quotas.iter().map(|quota| resource(objects, quota)).collect::<Vec<_>>() });
    let group = |of_group: &[&[Quota]]| json!({ "coveredResources": covered(of_group[0]), "flavors": of_group.iter().map(flavor).collect::<Vec<_>>() });
    flavors.chunk_by(|a, b| covered(a) == covered(b)).map(group).collect()
}

/// A shell script that sets every quota. `None` under another scheduler.
pub fn quota_script(input: &Input) -> Option<String> {
    let objects = input.scenario.site.kueue.as_ref()?;
    let command = |holder: &Holder| {
        let kind = if holder.queue.is_some() { "clusterqueue" } else { "cohort" };
        let patch = format!("{:#}", json!({ "spec": { "resourceGroups": resource_groups(objects, holder) } }));
        let words = shlex::try_join([
            "kubectl",
            "patch",
            "--type=merge",
            &format!("{kind}/{}", holder.name),
            "--patch",
            &patch,
        ]);
        words.unwrap_or_default() + "\n"
    };
    let commands: String = objects.holders.iter().filter(|holder| !holder.quotas.is_empty()).map(command).collect();
    Some(format!("#!/bin/sh\n# Written by gresim. It sets the quotas that were simulated.\nset -e\n{commands}"))
}
