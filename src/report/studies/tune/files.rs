//! The files that carry a tuning out.

use std::path::Path;

use crate::base::Seconds;
use crate::model::Lever;
use crate::scenario::Input;
use crate::store::patch::{self, Change};
use crate::study::tune::Tuning;

pub(super) fn changes_of(levers: &[Lever], input: &Input) -> Vec<Change> {
    let mut changes = Vec::<Change>::new();
    for change in levers.iter().flat_map(|lever| &lever.settings).map(|setting| Change::of(setting, input)) {
        changes.retain(|earlier| (&earlier.owner, &earlier.key) != (&change.owner, &change.key));
        changes.push(change);
    }
    changes
}

/// The part of Kueue's Configuration that holds the proposed settings.
pub(super) fn kueue_configuration(tuning: &Tuning) -> Option<String> {
    let rules = tuning.proposed_input.scenario.site.kueue.as_ref()?.admission_fair_sharing.as_ref()?;
    let weights: serde_json::Map<_, _> =
        rules.resource_weights.iter().map(|(name, weight)| (name.clone(), (*weight).into())).collect();
    let in_go = |span: Seconds| match span.0 % Seconds::HOUR.0 {
        0 => format!("{}h", span.0 / Seconds::HOUR.0),
        _ => format!("{}s", span.0),
    };
    Some(format!(
        "admissionFairSharing:\n  usageHalfLifeTime: {}\n  usageSamplingInterval: {}\n  resourceWeights: {}\n",
        in_go(rules.half_life),
        in_go(rules.sampling_interval),
        serde_json::Value::from(weights)
    ))
}

pub(super) fn files(tuning: &Tuning, changes: &[Change], slurm_conf: Option<&Path>) -> Vec<(&'static str, String)> {
    let mut files = Vec::new();
    if changes.iter().any(Change::is_in_slurm_conf) {
        let lines =
            || changes.iter().filter(|change| change.is_in_slurm_conf()).map(|change| change.line() + "\n").collect();
        let patch = slurm_conf.and_then(|path| patch::unified(changes, &[], &tuning.input, path));
        files.push(patch.map_or_else(|| ("settings.txt", lines()), |patch| ("slurm.conf.patch", patch)));
    }
    files.extend(kueue_configuration(tuning).filter(|_| !changes.is_empty()).map(|text| ("configuration.yaml", text)));
    let commands: Vec<_> = changes.iter().filter_map(|change| change.commands(&tuning.input)).collect();
    for (side, name) in ["sacctmgr.sh", "sacctmgr-undo.sh"].into_iter().enumerate().filter(|_| !commands.is_empty()) {
        let lines = commands.iter().map(|pair| format!("{}\n", pair[side]));
        files.push((name, format!("#!/bin/sh\nset -e\n{}", lines.collect::<String>())));
    }
    files
}
