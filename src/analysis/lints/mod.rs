//! Mistakes in a site's settings. docs/twin.md lists them by code.

mod billing;
mod hardware;
mod limits;
mod load;
mod priority;
mod scheduling;

pub use self::billing::{Bill, typical_bills};
pub use self::load::{Jobs, Load};
use crate::model::{Node, Partition, Site};

/// Where a mistake is written.
pub enum Place {
    /// A path through the settings. Where its end is not set, the table that lacks it.
    Setting(Vec<String>),
    Node(String),
}

fn at(path: &[&str]) -> Place {
    Place::Setting(path.iter().map(|&key| key.into()).collect())
}

pub struct Finding {
    pub code: &'static str,
    pub place: Place,
    /// What is wrong, and what comes of it.
    pub message: String,
    pub fix: String,
    /// Of the jobs in the trace on which it bears.
    pub gpu_hours: Option<f64>,
}

pub type Written<'a> = &'a dyn Fn(&[&str]) -> Option<String>;

struct Linter<'a> {
    site: &'a Site,
    written: Written<'a>,
    load: Option<&'a Load>,
    findings: Vec<Finding>,
}

/// `written` gives the text of a setting, since some mistakes are in how it is spelt.
pub fn find(site: &Site, written: Written, load: Option<&Load>) -> Vec<Finding> {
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

    fn nodes_of(&self, partition: &'a Partition) -> impl Iterator<Item = &'a Node> + use<'a> {
        let nodes = &self.site.cluster.nodes;
        partition.nodes.iter().map(move |node| &nodes[node])
    }

    fn gpu_nodes_of(&self, partition: &'a Partition) -> impl Iterator<Item = &'a Node> + use<'a> {
        self.nodes_of(partition).filter(|node| !node.devices.is_empty())
    }

    /// The partition's own setting, or else the cluster's.
    fn own_or_above(&self, partition: &Partition, key: &str) -> (Option<String>, Place) {
        let own = ["partition", &partition.name, key];
        match ((self.written)(&own), (self.written)(&[key])) {
            (None, Some(text)) => (Some(text), at(&[key])),
            (text, _) => (text, at(&own)),
        }
    }
}
