//! Mistakes in a site's settings. docs/twin.md lists them by code.

mod billing;
pub mod finding;
mod hardware;
mod kueue;
mod limits;
mod load;
mod priority;
mod scheduling;

pub use self::billing::{Bill, typical_bills};
use self::finding::{Finding, Place, at};
pub use self::limits::limits_met;
pub use self::load::{Jobs, Load};
use crate::base::{QosId, Seconds};
use crate::model::{Accounts, Node, Partition, Qos, Scenario, Site};

/// Whether `other` does not matter, or says nothing new, until the mistake `code` is mended.
pub fn makes_moot(code: &str, other: &str, is_same_line: bool) -> bool {
    matches!((code, other, is_same_line), ("L6", "L7" | "L8" | "L21", _) | ("L2" | "L3", "L1", true))
}

pub type Written<'a> = &'a dyn Fn(&[&str]) -> Option<String>;

struct Linter<'a> {
    site: &'a Site,
    written: Written<'a>,
    load: Option<&'a Load>,
    findings: Vec<Finding>,
}

/// `written` gives the text of a setting, since some mistakes are in how it is spelt.
pub fn find(scenario: &Scenario, written: Written, load: Option<&Load>) -> Vec<Finding> {
    let site = &scenario.site;
    if let Some(objects) = &site.kueue {
        return kueue::find(scenario, objects);
    }
    let mut linter = Linter { site, written, load, findings: Vec::new() };
    linter.billing();
    linter.limits();
    linter.priority();
    linter.scheduling();
    linter.hardware();
    linter.findings
}

impl<'a> Linter<'a> {
    fn add(
        &mut self,
        code: &'static str,
        place: Place,
        message: String,
        fix: impl Into<String>,
        bears_on: impl Fn(&Jobs) -> bool,
    ) {
        let gpu_hours = self.load.map(|load| load.gpu_hours(bears_on));
        self.findings.push(Finding { code, place, message, fix: fix.into(), gpu_hours });
    }

    /// The QOS that some user could name for a job in the partition.
    fn job_qos_in(&self, partition: &'a Partition) -> impl Iterator<Item = (QosId, &'a Qos)> + use<'a> {
        let site = self.site;
        let is_usable = move |id: QosId| {
            let is_for_partitions =
                site.partitions.iter().any(|partition| partition.qos == Some(id)) && id != Accounts::normal_qos();
            !is_for_partitions
                && (!site.policy.enforce.qos
                    || site.accounts.associations.iter().any(|association| association.allowed_qos.contains(&id)))
        };
        site.accounts
            .qos
            .entries()
            .filter(move |&(id, qos)| is_usable(id) && partition.allowed_qos.admits([qos.name.as_str()].into_iter()))
    }

    /// The longest time limit that any job there can have.
    fn longest_limit(&self, partition: &'a Partition) -> Seconds {
        let wall = |qos: &Qos| qos.max_wall().filter(|_| self.site.policy.enforce.limits);
        let of_partition = partition.qos.and_then(|qos| wall(&self.site.accounts.qos[qos]));
        let under = |(_, qos): (_, &Qos)| {
            let first =
                if qos.flags.over_partition_qos { wall(qos).or(of_partition) } else { of_partition.or(wall(qos)) };
            first.unwrap_or(Seconds::UNLIMITED).min(if qos.flags.partition_time_limit {
                Seconds::UNLIMITED
            } else {
                partition.max_time
            })
        };
        self.job_qos_in(partition)
            .map(under)
            .max()
            .unwrap_or(of_partition.map_or(partition.max_time, |wall| wall.min(partition.max_time)))
    }

    fn nodes_of(&self, partition: &'a Partition) -> impl Iterator<Item = &'a Node> + use<'a> {
        let nodes = &self.site.cluster.nodes;
        partition.nodes.iter().map(move |node| &nodes[node])
    }

    fn gpu_nodes_of(&self, partition: &'a Partition) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.nodes_of(partition).filter(|node| !node.devices.is_empty())
    }

    /// The partition's own setting, or else the cluster's.
    fn own_or_above(&self, partition: &Partition, key: &str) -> (Option<String>, Place) {
        let of_partition = ["partition", &partition.name, key];
        match ((self.written)(&of_partition), (self.written)(&[key])) {
            (None, Some(text)) => (Some(text), at(&[key])),
            (text, _) => (text, at(&of_partition)),
        }
    }
}
