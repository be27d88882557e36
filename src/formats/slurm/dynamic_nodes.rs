//! Nodes that registered at run time, which only `scontrol show nodes` knows (dynamic_nodes.html).

use rustc_hash::FxHashSet;

use super::record::Record;
use super::scontrol;
use crate::formats::hostlist;
use crate::settings::tree::Setting;
use crate::settings::values;

/// Adds them to the nodes and partitions of slurm.conf. Any other node that slurm.conf lacks has been taken out of it.
pub fn add(site: &mut Setting, mut records: Vec<Record>, keeps_states: bool) {
    records.retain(|record| record.get("State").is_some_and(|state| state.to_uppercase().contains("DYNAMIC")));
    let Some(mut lines) = site.take("NodeName") else { return };
    let names: FxHashSet<_> = records.iter().filter_map(|record| record.get("NodeName")).collect();
    // slurm.conf holds the place of a dynamic future node, with State=FUTURE.
    for line in lines.entries_mut().iter_mut().filter(|_| !names.is_empty()) {
        let listed = hostlist::expand(&line.key).unwrap_or_default();
        if listed.iter().any(|name| names.contains(name.as_str())) {
            line.key = listed.into_iter().filter(|name| !names.contains(name.as_str())).collect::<Vec<_>>().join(",");
        }
    }
    lines.entries_mut().retain(|line| !line.key.is_empty());
    lines.entries_mut().extend(scontrol::nodes(&records, keeps_states));
    site.put(lines);

    let sections = site.entries_mut().iter_mut().filter(|section| section.is("partition"));
    for partition in sections.flat_map(Setting::entries_mut) {
        let is_member = |record: &&Record| {
            values::list(record.get("Partitions").unwrap_or_default()).any(|name| name == partition.key)
        };
        let members: Vec<_> = records.iter().filter(is_member).filter_map(|record| record.get("NodeName")).collect();
        if !members.is_empty() {
            let listed = partition.get("Nodes").and_then(|nodes| nodes.as_text().ok()).unwrap_or_default();
            partition.put(Setting::text(
                "Nodes",
                &format!("{listed},{}", members.join(",")),
                &partition.origin.clone(),
            ));
        }
    }
}
