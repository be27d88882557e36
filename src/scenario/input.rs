//! A scenario as it was loaded, with where each of its settings was written.

use super::site::node_names;
use super::users::rhythm;
use crate::analysis::lints::Jobs;
use crate::base::Origin;
use crate::formats::RowCounts;
use crate::io::Dates;
use crate::model::{RecordedShares, Scenario};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};

pub struct Input {
    pub scenario: Scenario,
    /// All settings in one scenario file, from which the run can be repeated.
    pub resolved: String,
    /// The scenario file, if no other file or flag was laid over it.
    pub sole_scenario: Option<std::path::PathBuf>,
    pub rows: Option<RowCounts>,
    pub notes: Notes,
    pub recorded_shares: Vec<RecordedShares>,
    pub dates: Dates,
    pub written: Setting,
}

impl Input {
    /// The text of the setting at `path` if there is one, and where it or else its nearest table was written.
    pub fn written(&self, path: &[&str]) -> (Option<String>, &Origin) {
        let mut setting = &self.written;
        for key in path {
            let Some(inner) = setting.get(key).or_else(|| setting.get_any_spelling(key)) else {
                return (None, &setting.origin);
            };
            setting = inner;
        }
        (setting.as_text().ok(), &setting.origin)
    }

    /// Whether what is written at `origin` concerns these jobs: all of them, unless it belongs to a partition, a QOS or nodes.
    pub fn bears_on(&self, origin: &Origin, jobs: &Jobs) -> bool {
        let (site, holds_it) =
            (&self.scenario.site, |table: &&Setting| table.entries().iter().any(|entry| entry.origin == *origin));
        let named = |section: &str| {
            self.written.section(section).iter().filter(holds_it).map(|table| &table.key).collect::<Vec<_>>()
        };
        let partition = &site.partitions[jobs.partition];
        let is_its_qos = |name: &&String| {
            site.accounts.qos_named(name).is_some_and(|qos| qos == jobs.qos || Some(qos) == partition.qos)
        };
        let are_its_nodes = |list: &&String| {
            node_names::nodes_named(&self.written, &site.cluster, list).is_ok_and(|nodes| nodes.meets(&partition.nodes))
        };
        let (partitions, qos, nodes) = (named("partition"), named("qos"), named("NodeName"));
        partitions.len() + qos.len() + nodes.len() == 0
            || partitions.contains(&&partition.name)
            || qos.iter().any(is_its_qos)
            || nodes.iter().any(are_its_nodes)
    }

    /// What the settings multiply all work by.
    pub fn demand(&self) -> f64 {
        Fields::of(&self.written).and_then(|mut top| rhythm::demand(&mut top)).unwrap_or(1.0)
    }

    /// Where a node is defined.
    pub fn node_origin(&self, name: &str) -> &Origin {
        let names_it = |line: &&Setting| {
            let cluster = &self.scenario.site.cluster;
            node_names::nodes_named(&self.written, cluster, &line.key)
                .is_ok_and(|nodes| cluster.node_named(name).is_some_and(|node| nodes.contains(node)))
        };
        &self
            .written
            .section("NodeName")
            .iter()
            .chain(self.written.section("nodes"))
            .find(names_it)
            .or_else(|| self.written.get("kueue")?.get("Node")?.get(name))
            .unwrap_or(&self.written)
            .origin
    }
}
