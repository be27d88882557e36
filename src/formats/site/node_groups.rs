//! A scenario's `[nodes.NAME]` tables: alike nodes with cards from the catalogue, their MIG layouts and shards.

use super::Hardware;
use super::catalogue::card_named;
use crate::formats::settings::{Fields, Setting};
use crate::formats::values::{self, count};
use crate::formats::{Fault, Loaded, Notes, hostlist};
use crate::model::{Card, Device, DeviceLayout, DeviceSet, MigProfile, Node, ShareKind, Sharing};

/// Group `big` has nodes big1, big2 and so on.
pub(super) fn node_names(group: &Setting) -> Loaded<impl Iterator<Item = String>> {
    let nodes = Fields::of(group)?.parse("count", |text| count(text, 0..=hostlist::MOST_NAMES as u32))?.unwrap_or(1);
    Ok((1..=nodes).map(|number| format!("{}{number}", group.key)))
}

pub(super) fn add(groups: &[Setting], hardware: &mut Hardware, notes: &mut Notes) -> Loaded<()> {
    for group in groups {
        if group.key.is_empty()
            || group.key.contains(|character: char| character.is_whitespace() || ",:;[]".contains(character))
        {
            return Err(group.problem("a node's name cannot hold blanks or any of , : ; [ ]", "rename the group"));
        }
        let mut fields = Fields::of(group)?;
        fields.ignore(&["count"]);
        let sockets = fields.parse("sockets", |text| count(text, 1..=Node::MOST_SOCKETS))?.unwrap_or(1);
        let cores = fields.require("cores", "64", |text| match count(text, 1..=100_000)? {
            cores if cores.is_multiple_of(sockets) => Ok(cores),
            cores => {
                Err(Fault::new(format!("{cores} cores do not divide over {sockets} sockets"), "give the node's total"))
            }
        })?;
        let mut node = Node {
            name: String::new(),
            socket_cores: vec![cores / sockets; sockets as usize],
            cpus_per_core: fields.parse("threads_per_core", |text| count(text, 1..=8))?.unwrap_or(1),
            memory: fields.require("memory", "\"512G\"", values::memory)?,
            weight: fields.parse("weight", |text| count(text, 0..=u32::MAX))?.unwrap_or(1),
            features: fields.parse("features", values::names)?.unwrap_or_default(),
            in_service: true,
            devices: Vec::new(),
            sharing: None,
            counted: Vec::new(),
            layout: DeviceLayout::default(),
        };
        let mut bridges = Vec::new();
        for cards in fields.list("cards")? {
            add_cards(cards, &mut node, &mut bridges, hardware, notes)?;
        }
        fields.finish()?;
        if bridges.iter().any(Option::is_some) {
            for (device, own) in node.devices.iter_mut().zip(&bridges) {
                device.links = bridges.iter().map(|other| u8::from(own.is_some() && own == other)).collect();
            }
        }
        node.layout = DeviceLayout::of(&node.devices, sockets as usize);
        for name in node_names(group)? {
            hardware.add(Node { name, ..node.clone() }, &group.origin)?;
        }
    }
    Ok(())
}

/// `bridges` gets, for each device, the first device on its NVLink bridge.
fn add_cards(
    setting: &Setting,
    node: &mut Node,
    bridges: &mut Vec<Option<usize>>,
    hardware: &mut Hardware,
    notes: &mut Notes,
) -> Loaded<()> {
    let mut fields = Fields::of(setting)?;
    let id = fields.require("model", "\"h200_nvl\"", |model| card_named(&hardware.cluster.cards, model))?;
    let card = hardware.cluster.cards[id].clone();
    let cards = fields.parse("count", |text| count(text, 0..=DeviceSet::CAPACITY as u32))?.unwrap_or(1) as usize;
    let last_socket = node.socket_cores.len() as u32 - 1;
    let socket = fields.parse("socket", |text| count(text, 0..=last_socket))?.filter(|_| last_socket > 0);
    let bridge = fields.parse("nvlink_bridge", |text| count(text, 1..=16))?.unwrap_or(1) as usize;
    let mut shares = 0;
    for (key, kind) in [("shards_per_card", ShareKind::Shard), ("mps_per_card", ShareKind::Mps)] {
        if let Some(units) = fields.parse(key, |text| count(text, 0..=100_000))?.filter(|&units| units > 0) {
            if node
                .sharing
                .replace(Sharing { kind, one_device_at_a_time: kind == ShareKind::Mps })
                .is_some_and(|other| other.kind != kind)
            {
                return Err(setting
                    .problem("Slurm cannot share one node's cards by both shards and MPS", "keep one of the two"));
            }
            shares = units;
        }
    }
    let instances = match fields.get("mig").map(|layout| mig_instances(layout, &card)) {
        Some(Err(problem)) => notes.refuse("L18", problem).map(|()| Vec::new())?,
        layout => layout.and_then(Result::ok).unwrap_or_default(),
    };
    fields.finish()?;
    let slices: u32 = instances.iter().map(|(_, profile)| profile.compute_slices).sum();
    let mut parts: Vec<_> = instances
        .iter()
        .map(|(name, profile)| (*name, Some(*name), f64::from(profile.compute_slices) / f64::from(slices)))
        .collect();
    if parts.is_empty() {
        parts.push((&card.model, None, 1.0));
    }
    let first = node.devices.len();
    for position in 0..cards {
        for &(name, profile, card_share) in &parts {
            let gpu_type = hardware.gpu_type(name, Some(id), profile);
            node.devices.push(Device {
                gpu_type,
                card_share,
                sockets: socket.map_or(0, |socket| 1 << socket),
                links: Vec::new(),
                shares,
                minor_number: None,
            });
            bridges.push((bridge > 1 && profile.is_none()).then(|| first + position / bridge * bridge));
        }
    }
    if node.devices.len() > DeviceSet::CAPACITY {
        return Err(setting.problem(
            format!("a node can have at most {} devices", DeviceSet::CAPACITY),
            "spread the cards over more nodes",
        ));
    }
    Ok(())
}

fn mig_instances<'a>(layout: &'a Setting, card: &'a Card) -> Loaded<Vec<(&'a str, &'a MigProfile)>> {
    Fields::of(layout)?;
    let mut instances = Vec::new();
    for entry in layout.entries() {
        if card.mig.is_empty() {
            return Err(layout.problem(
                format!("the {} has no MIG", card.title),
                "remove mig, or share the card with shards_per_card",
            ));
        }
        let names = || card.mig.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(", ");
        let unknown = || {
            entry.problem(
                format!("the {} has no such MIG profile", card.title),
                format!("use one of: {}, in quotes", names()),
            )
        };
        let profile = card.profile(&entry.key).ok_or_else(unknown)?;
        let most = if entry.key.contains("+me") { 1 } else { profile.max_count };
        let copies = entry.parse(|text| count(text, 0..=u32::MAX))?;
        if copies > most {
            return Err(entry.problem(
                format!("one {} holds at most {most} of these, not {copies}", card.title),
                "give the count for one card",
            ));
        }
        instances.extend(std::iter::repeat_n((entry.key.as_str(), profile), copies as usize));
    }
    let profiles: Vec<_> = instances.iter().map(|&(_, profile)| profile).collect();
    if card.place(&profiles).is_none() {
        let total = |part: fn(&MigProfile) -> u32| profiles.iter().map(|profile| part(profile)).sum::<u32>();
        let cause = format!(
            "this layout cannot be placed on one {}: it needs {} of {} compute slices and {} of {} memory slots",
            card.title,
            total(|profile| profile.compute_slices),
            card.compute_slices(),
            total(|profile| profile.slots),
            card.memory_slots()
        );
        return Err(layout.problem(cause, "remove an instance, or choose smaller profiles"));
    }
    Ok(instances)
}
