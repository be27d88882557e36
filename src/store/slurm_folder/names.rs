//! A scenario's names as names that Slurm's files can hold, and its GPU types as slurmd will detect them.

use std::collections::{BTreeMap, BTreeSet};

use crate::formats::cards::names::detected_name;
use crate::model::{Cluster, Node, Site};
use crate::settings::values;

fn is_allowed(character: char) -> bool {
    character.is_ascii_alphanumeric() || "-_.".contains(character)
}

/// For a value that is no name: whatever Slurm's parser would act on is replaced.
pub fn word(text: &str) -> String {
    text.replace(|character| !is_allowed(character) && !",/=+:".contains(character), "_")
}

pub struct Names {
    /// Only those that change. Names that differ stay different.
    changed: BTreeMap<String, String>,
    /// By the scenario's name in lower case. One name, such as `1g.10gb`, can stand for slices of several cards.
    detected_types: BTreeMap<String, BTreeSet<String>>,
}

impl Names {
    /// Also gives the site with its GPU types renamed. slurmd gives a detected device the longest configured type that
    /// is part of its name, so `h200_nvl` would claim the slices of an H200 NVL. Every type that shares a node with
    /// slices therefore gets its whole detected name.
    pub fn of(site: &Site) -> (Self, Site) {
        let (cluster, mut renamed) = (&site.cluster, site.clone());
        let mut names = Self { changed: BTreeMap::new(), detected_types: BTreeMap::new() };
        let associations = site.accounts.associations.iter();
        let all: BTreeSet<_> = (cluster.nodes.iter().flat_map(|node| node.features.iter().chain([&node.name])))
            .chain(cluster.gpu_types.iter().map(|gpu_type| &gpu_type.name))
            .chain(site.partitions.iter().map(|partition| &partition.name))
            .chain(site.accounts.qos.iter().map(|qos| &qos.name))
            .chain(associations.flat_map(|association| association.user.iter().chain([&association.account])))
            .chain(site.reservations.iter().map(|reservation| &reservation.name))
            .collect();
        let mut taken: BTreeSet<_> = all.iter().map(|name| name.to_lowercase()).collect();
        for name in all.into_iter().filter(|name| !name.chars().all(is_allowed)) {
            let plain = name.replace(|character| !is_allowed(character), "_");
            let mut candidates = [plain.clone()].into_iter().chain((2..).map(|number| format!("{plain}_{number}")));
            names
                .changed
                .extend(candidates.find(|new| taken.insert(new.to_lowercase())).map(|new| (name.clone(), new)));
        }
        let with_slices = cluster.nodes.iter().filter(|node| has_slices(cluster, node));
        let detected: BTreeSet<_> = with_slices.flat_map(|node| &node.devices).map(|device| device.gpu_type).collect();
        for (id, gpu_type) in cluster.gpu_types.entries() {
            let name = match gpu_type.card.filter(|_| detected.contains(&id)) {
                Some(card) => word(&detected_name(site, gpu_type, &cluster.cards[card])),
                None => names.name(&gpu_type.name),
            };
            names.detected_types.entry(gpu_type.name.to_lowercase()).or_default().insert(name.to_lowercase());
            renamed.cluster.gpu_types[id].name = name;
        }
        (names, renamed)
    }

    pub fn name(&self, name: &str) -> String {
        self.changed.get(name).cloned().unwrap_or_else(|| name.replace(|character| !is_allowed(character), "_"))
    }

    /// A setting's value: a list whose items may be names, with a sign, or TRES of a GPU type.
    pub fn value(&self, text: &str) -> String {
        let item = |item: &str| {
            let (tres, amount) = item.split_at(item.find('=').unwrap_or(item.len()));
            let types = tres.to_lowercase().strip_prefix("gres/gpu:").and_then(|name| self.detected_types.get(name));
            let unsigned = item.trim_start_matches(['+', '-']);
            match (types, self.changed.get(unsigned)) {
                (Some(types), _) => types.iter().map(|name| format!("gres/gpu:{name}{}", word(amount))).collect(),
                (None, Some(name)) => vec![format!("{}{name}", &item[..item.len() - unsigned.len()])],
                (None, None) => vec![word(item)],
            }
        };
        values::list(text).flat_map(item).collect::<Vec<_>>().join(",")
    }
}

pub fn has_slices(cluster: &Cluster, node: &Node) -> bool {
    node.usual_devices().any(|device| cluster.gpu_types[device.gpu_type].is_slice)
}
