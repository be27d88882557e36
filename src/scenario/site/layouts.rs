//! The cards of a group of nodes: their MIG layouts, shards and bridges, and the timetable by which layouts change.

use super::hardware::Hardware;
use crate::base::{CardId, DeviceSet, Result, Seconds, SimTime};
use crate::formats::cards::catalogue::card_named;
use crate::formats::{mig_parted, timetable};
use crate::model::{Card, Device, Layout, Layouts, MigProfile, Node, ShareKind, Sharing, Timetable, Weeks};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{count, positive_span, span};

/// To stop slurmd, make the instances and start it again. Assumed.
const REBUILD_TIME: Seconds = Seconds(600);

pub(super) struct Equipment<'a> {
    pub node: &'a mut Node,
    /// For each device, the first device on its NVLink bridge.
    pub bridges: Vec<Option<usize>>,
    pub hardware: &'a mut Hardware,
    pub notes: &'a mut Notes,
}

#[derive(Clone)]
struct Slot {
    card: CardId,
    socket: Option<u32>,
    shares: u32,
    /// The first card on its bridge.
    bridge: Option<usize>,
    mig: Option<Setting>,
}

impl Equipment<'_> {
    pub fn fit(mut self, group: &mut Fields, monday: SimTime) -> Result<Layouts> {
        let (file, installed) = (group.get("mig_parted"), self.slots(group.list("cards")?)?);
        let mut all = vec![self.layout(String::new(), installed.clone(), group, file)?];
        for setting in group.section("layouts")? {
            let mut fields = Fields::of(setting)?;
            let mut slots =
                if setting.get("cards").is_some() { self.slots(fields.list("cards")?)? } else { installed.clone() };
            if !slots.iter().map(|slot| slot.card).eq(installed.iter().map(|slot| slot.card)) {
                return Err(
                    setting.problem("a layout cannot change which GPUs the node has", "list the same models, in order")
                );
            }
            if let Some(mig) = fields.get("mig") {
                slots.iter_mut().for_each(|slot| slot.mig = Some(mig.clone()));
            }
            let (hours, weeks) = (
                fields.parse("during", timetable::weekly_hours)?,
                fields.parse("weeks", |text| timetable::weeks(text, monday))?,
            );
            let during = Timetable {
                hours: hours.clone().unwrap_or_else(|| std::iter::once(Seconds::ZERO..Seconds::WEEK).collect()),
                weeks: weeks.unwrap_or(Weeks::all_from(monday)),
            };
            all.push(Layout { during: Some(during), ..self.layout(setting.key.clone(), slots, &mut fields, file)? });
            fields.finish()?;
            if hours.is_none() && weeks.is_none() {
                return Err(setting
                    .problem("it does not say when it is in use", "add during = \"Mon-Fri 08:00-18:00\", or weeks"));
            }
        }
        if self.bridges.iter().any(Option::is_some) {
            for (device, bridge) in self.node.devices.iter_mut().zip(&self.bridges) {
                device.links = self.bridges.iter().map(|other| u8::from(bridge.is_some() && bridge == other)).collect();
            }
        }
        Ok(Layouts {
            group: group.table.key.clone(),
            all,
            rebuild_time: group.parse("rebuild_time", span)?.unwrap_or(REBUILD_TIME),
            longest_drain: group.parse("longest_drain", positive_span)?.unwrap_or(Seconds::UNLIMITED),
        })
    }

    fn slots(&mut self, list: &[Setting]) -> Result<Vec<Slot>> {
        let mut slots = Vec::new();
        for setting in list {
            let mut fields = Fields::of(setting)?;
            let card =
                fields.require("model", "\"h200_nvl\"", |model| card_named(&self.hardware.cluster.cards, model))?;
            let cards =
                fields.parse("count", |text| count(text, 0..=DeviceSet::CAPACITY as u32))?.unwrap_or(1) as usize;
            let last_socket = self.node.socket_cores.len() as u32 - 1;
            let socket = fields.parse("socket", |text| count(text, 0..=last_socket))?.filter(|_| last_socket > 0);
            let bridged = fields.parse("nvlink_bridge", |text| count(text, 1..=16))?.unwrap_or(1) as usize;
            let mut shares = 0;
            for (key, kind) in [("shards_per_card", ShareKind::Shard), ("mps_per_card", ShareKind::Mps)] {
                if let Some(units) = fields.parse(key, |text| count(text, 0..=100_000))?.filter(|&units| units > 0) {
                    let sharing = Sharing { kind, one_device_at_a_time: kind == ShareKind::Mps };
                    if self.node.sharing.replace(sharing).is_some_and(|other| other.kind != kind) {
                        let cause = "Slurm cannot share one node's GPUs by both shards and MPS";
                        return Err(setting.problem(cause, "keep one of the two"));
                    }
                    shares = units;
                }
            }
            let (first, mig) = (slots.len(), fields.get("mig").cloned());
            fields.finish()?;
            let bridge = |position: usize| (bridged > 1).then(|| first + position / bridged * bridged);
            slots.extend((0..cards).map(|position| Slot {
                card,
                socket,
                shares,
                bridge: bridge(position),
                mig: mig.clone(),
            }));
        }
        Ok(slots)
    }

    fn layout(
        &mut self,
        name: String,
        mut slots: Vec<Slot>,
        fields: &mut Fields,
        file: Option<&Setting>,
    ) -> Result<Layout> {
        if let Some(config) = fields.get("mig_config") {
            let no_file = || {
                config.problem(
                    "no mig-parted file is given for it",
                    "add mig_parted = \"FILE.yaml\" to the group of nodes",
                )
            };
            let cards: Vec<_> = slots.iter().map(|slot| &self.hardware.cluster.cards[slot.card]).collect();
            let layouts = mig_parted::layouts(file.ok_or_else(no_file)?, config, &cards, self.notes)?;
            slots.iter_mut().zip(layouts).for_each(|(slot, mig)| slot.mig = mig);
        }
        let (first, mut cards) = (self.node.devices.len(), Vec::new());
        for slot in &slots {
            let card = self.hardware.cluster.cards[slot.card].clone();
            let instances = match slot.mig.as_ref().map(|layout| mig_instances(layout, &card)) {
                Some(Err(problem)) => self.notes.refuse("L18", problem).map(|()| Vec::new())?,
                layout => layout.and_then(Result::ok).unwrap_or_default(),
            };
            let slices: u32 = instances.iter().map(|(_, profile)| profile.compute_slices).sum();
            let parts = instances
                .iter()
                .map(|(name, instance)| (Some(*name), f64::from(instance.compute_slices) / f64::from(slices)));
            for (profile, card_share) in parts.chain(instances.is_empty().then_some((None, 1.0))) {
                self.node.devices.push(Device {
                    gpu_type: self.hardware.gpu_type(profile.unwrap_or(&card.model), Some(slot.card), profile),
                    card_share,
                    sockets: slot.socket.map_or(0, |socket| 1 << socket),
                    links: Vec::new(),
                    shares: slot.shares,
                    minor_number: None,
                });
                self.bridges.push(slot.bridge.filter(|_| profile.is_none()).map(|card| first + card));
            }
            if self.node.devices.len() > DeviceSet::CAPACITY {
                let cause = format!("a node can have at most {} devices, over all its layouts", DeviceSet::CAPACITY);
                return Err(fields
                    .table
                    .get("cards")
                    .unwrap_or(fields.table)
                    .problem(cause, "spread the GPUs over more nodes"));
            }
            let counts = instances.chunk_by(|a, b| a.0 == b.0).map(|alike| (alike[0].0.to_owned(), alike.len() as u32));
            cards.push((slot.card, counts.collect()));
        }
        Ok(Layout { name, devices: (first..self.node.devices.len()).collect(), during: None, cards })
    }
}

fn mig_instances<'a>(layout: &'a Setting, card: &'a Card) -> Result<Vec<(&'a str, &'a MigProfile)>> {
    Fields::of(layout)?;
    let mut instances = Vec::new();
    for entry in layout.entries() {
        if card.mig.is_empty() {
            return Err(layout.problem(
                format!("the {} has no MIG", card.title),
                "remove mig, or share the GPU with shards_per_card",
            ));
        }
        let names = || card.mig.iter().map(|profile| profile.name.as_str()).collect::<Vec<_>>().join(", ");
        let unknown = || {
            entry.problem(
                format!("the {} has no such MIG profile", card.title),
                format!("use one of: {}, in quotes", names()),
            )
        };
        let profile = card.exact_profile(&entry.key).ok_or_else(unknown)?;
        let most = if entry.key.contains("+me") { 1 } else { profile.max_count };
        let copies = entry.parse(|text| count(text, 0..=u32::MAX))?;
        if copies > most {
            return Err(entry.problem(
                format!("one {} holds at most {most} of these, not {copies}", card.title),
                "give the count for one GPU",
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
