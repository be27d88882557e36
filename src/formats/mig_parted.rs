//! The configuration file of NVIDIA's mig-parted, to and from MIG layouts.

use std::collections::BTreeSet;
use std::path::Path;

use crate::base::{DeviceSet, Origin, ParseError, Result};
use crate::io::text;
use crate::model::{Card, Cluster, Node};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting, Value};
use crate::settings::values::{self, boolean, count, word};
use crate::settings::yaml;

const HEADING: &str = "# Written by gresim.";

/// The `mig-devices` that the configuration named by `config` gives each card. `None` where MIG is off.
pub fn layouts(file: &Setting, config: &Setting, cards: &[&Card], notes: &mut Notes) -> Result<Vec<Option<Setting>>> {
    let path = file.as_text()?;
    let origin = Origin::file(Path::new(&path));
    let documents = yaml::documents(&text::read(Path::new(&path), &mut notes.files)?, &origin)?;
    let empty = || origin.problem("the file is empty", "give a configuration of mig-parted");
    let mut top = Fields::of(documents.first().ok_or_else(empty)?)?;
    top.require("version", "v1", |text| word(text, &[("v1", ())]))?;
    let configs = top.section("mig-configs")?;
    top.finish()?;
    let chosen = config.parse(|name| {
        let unknown = || ParseError::unknown("configuration", name, configs.iter().map(|config| config.key.as_str()));
        configs.iter().rfind(|config| config.key == name).ok_or_else(unknown)
    })?;
    let mut layouts = vec![None; cards.len()];
    for entry in chosen.items() {
        let mut fields = Fields::of(entry)?;
        let devices = fields.require("devices", "all", |text| match text {
            "all" => Ok((0..cards.len() as u32).collect::<Vec<_>>()),
            _ => values::list(text).map(|index| count(index, 0..=DeviceSet::CAPACITY as u32)).collect(),
        })?;
        let (filter, is_on) =
            (fields.parse("device-filter", values::names)?, fields.require("mig-enabled", "true", boolean)?);
        let instances = fields.get("mig-devices").filter(|devices| is_on || !devices.entries().is_empty());
        fields.finish()?;
        if is_on != instances.is_some() {
            return Err(
                entry.problem("mig-devices goes with mig-enabled: true, and only with it", "change one of the two")
            );
        }
        for (index, card) in devices.into_iter().filter_map(|index| Some((index as usize, cards.get(index as usize)?)))
        {
            let unknown = || {
                entry.problem(format!("the PCI id of the {} is not known", card.title), "give its pci_id under [cards]")
            };
            let id = filter.as_ref().map(|_| card.pci_id.as_ref().ok_or_else(unknown)).transpose()?;
            if id.is_none_or(|id| filter.iter().flatten().any(|listed| listed.eq_ignore_ascii_case(id))) {
                layouts[index] = Some(instances.cloned());
            }
        }
    }
    if let Some(index) = layouts.iter().position(Option::is_none) {
        return Err(chosen.problem(format!("it says nothing of GPU {index}"), "add an entry whose devices include it"));
    }
    match layouts.iter().flatten().flatten().find(|layout| matches!(&layout.value, Value::Table(all) if all.is_empty()))
    {
        Some(layout) => {
            Err(layout.problem("a GPU with MIG on and no instance can run nothing", "add instances, or turn MIG off"))
        }
        None => Ok(layouts.into_iter().flatten().collect()),
    }
}

/// A configuration for each layout of each group of nodes. `None` if the cluster has no such group.
pub fn text_of(cluster: &Cluster) -> Option<String> {
    let quoted = |text: &str| serde_json::Value::from(text).to_string();
    let (mut seen, mut lines) = (BTreeSet::new(), Vec::new());
    let groups = cluster
        .nodes
        .iter()
        .filter_map(|node: &Node| node.layouts.as_deref())
        .filter(|layouts| seen.insert(&layouts.group));
    for (group, layout) in groups.flat_map(|layouts| layouts.all.iter().map(move |layout| (&layouts.group, layout))) {
        let name = if layout.name.is_empty() { group.clone() } else { format!("{group}-{}", layout.name) };
        lines.extend((!layout.cards.is_empty()).then(|| format!("  {}:", quoted(&name))));
        let mut first = 0;
        for alike in layout.cards.chunk_by(|a, b| a.1 == b.1) {
            let (indexes, instances): (Vec<_>, _) = ((first..first + alike.len()).collect(), &alike[0].1);
            lines.push(format!("    - devices: {indexes:?}\n      mig-enabled: {}", !instances.is_empty()));
            let counts: Vec<_> =
                instances.iter().map(|(profile, count)| format!("{}: {count}", quoted(profile))).collect();
            lines.extend((!counts.is_empty()).then(|| format!("      mig-devices: {{{}}}", counts.join(", "))));
            first += alike.len();
        }
    }
    let advice =
        "# Instances do not survive a reboot. At every boot, before slurmd: nvidia-mig-parted apply -f FILE -c NAME";
    (!lines.is_empty()).then(|| format!("{HEADING}\n{advice}\nversion: v1\nmig-configs:\n{}\n", lines.join("\n")))
}
