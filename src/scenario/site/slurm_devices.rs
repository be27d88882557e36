//! A node's devices, from slurm.conf's `Gres=` and the lines of gres.conf (gres.conf(5)).

use rustc_hash::FxHashMap;

use super::hardware::Hardware;
use super::node_cards::{Clues, share_out_cards};
use crate::base::{DeviceSet, Origin, ParseError, Parsed, Result};
use crate::formats::cards::names::mig_profile;
use crate::formats::hostlist;
use crate::model::{CountedGres, Device, DeviceLayout, Node, ShareKind, Sharing, natural_order};
use crate::settings::Notes;
use crate::settings::tree::{Fields, Setting};
use crate::settings::values::{self, gres_count};

const MOST_SHARES: u64 = 1 << 24;

struct Line {
    name: String,
    kind: String,
    /// One for each device. A MIG instance has several, of which this is the first.
    files: Vec<String>,
    count: Option<u64>,
    cores: Vec<u32>,
    links: Vec<i64>,
    flags: Vec<String>,
    origin: Origin,
}

#[derive(Default)]
pub(super) struct GresConf {
    lines: Vec<Line>,
    /// Whether any line has `AutoDetect`.
    detects: bool,
    for_all: Vec<usize>,
    for_node: FxHashMap<String, Vec<usize>>,
}

/// A GPU before it is given its index.
struct Gpu<'a> {
    kind: &'a str,
    file: &'a str,
    line: Option<&'a Line>,
}

impl Gpu<'_> {
    fn minor_number(&self) -> Option<u32> {
        self.file.strip_prefix("/dev/nvidia")?.parse().ok()
    }
}

/// `name[:type][:no_consume][:count]`, separated by commas.
fn declared(text: &str) -> Parsed<Vec<CountedGres>> {
    let without_sockets: String = text.split(['(', ')']).step_by(2).collect();
    let entry = |item: &str| {
        let mut parts: Vec<_> = item.split(':').collect();
        let consumable = parts.extract_if(.., |part| *part == "no_consume").count() == 0;
        let count = parts.last().filter(|_| parts.len() > 1).and_then(|last| gres_count(last).ok());
        match parts[..parts.len() - usize::from(count.is_some())] {
            [name, ref kind @ ..] if kind.len() <= 1 => Ok(CountedGres {
                name: name.to_lowercase(),
                kind: kind.concat(),
                count: count.unwrap_or(1),
                consumable,
            }),
            _ => Err(ParseError::not_a("a GRES", item, "write name:type:count, such as gpu:h200_nvl:8")),
        }
    };
    values::list(&without_sockets).map(entry).collect()
}

impl Line {
    fn check_cores(&self, per_socket: u32, all: u32, notes: &mut Notes) {
        let on_socket = |core: &u32| self.cores.iter().filter(|other| *other / per_socket == core / per_socket).count();
        let cause = match self.cores.iter().max() {
            Some(last) if *last >= all => format!("Cores names core {last}, and slurm.conf gives the node {all}"),
            _ if self
                .cores
                .first()
                .into_iter()
                .chain(self.cores.last())
                .any(|core| on_socket(core) < per_socket as usize) =>
            {
                format!("Cores covers part of a socket of {per_socket} cores")
            }
            _ => return,
        };
        let fix = "list all cores of the GPU's socket, counting cores from 0 and not threads";
        notes.mistake("L17", self.origin.problem(format!("{cause}: Slurm drains the node or binds jobs wrongly"), fix));
    }
}

impl GresConf {
    pub fn read(settings: &[Setting]) -> Result<Self> {
        let mut conf = Self::default();
        for setting in settings {
            let mut fields = Fields::of(setting)?;
            conf.detects |= fields.text("AutoDetect")?.is_some_and(|how| !how.eq_ignore_ascii_case("off"));
            let (nodes, name) = (fields.parse("NodeName", hostlist::expand)?, fields.text("Name")?);
            let first_of_many =
                fields.parse("MultipleFiles", hostlist::expand)?.map(|files| files.into_iter().take(1).collect());
            let line = Line {
                name: name.unwrap_or_default().to_lowercase(),
                kind: fields.text("Type")?.unwrap_or_default(),
                files: fields.parse_any(&["File", "Files"], hostlist::expand)?.or(first_of_many).unwrap_or_default(),
                count: fields.parse("Count", gres_count)?,
                cores: fields.parse_any(&["Cores", "CPUs"], hostlist::indexes)?.unwrap_or_default(),
                links: fields
                    .parse_any(&["Links", "Link"], |text| {
                        values::list(text).map(|links| values::whole(links, -1..=255)).collect()
                    })?
                    .unwrap_or_default(),
                flags: fields.parse("Flags", |text| values::names(&text.to_lowercase()))?.unwrap_or_default(),
                origin: setting.origin.clone(),
            };
            fields.finish()?;
            match nodes {
                Some(nodes) => {
                    nodes.into_iter().for_each(|node| conf.for_node.entry(node).or_default().push(conf.lines.len()))
                }
                None => conf.for_all.push(conf.lines.len()),
            }
            conf.lines.push(line);
        }
        Ok(conf)
    }

    fn lines<'a>(&'a self, node: &str, name: &'a str) -> impl Iterator<Item = &'a Line> + use<'a> {
        let places = self.for_all.iter().chain(self.for_node.get(node).into_iter().flatten());
        places.map(|&place| &self.lines[place]).filter(move |line| line.name == name)
    }

    pub fn equip(
        &self,
        node: &mut Node,
        gres: &Setting,
        cores_per_socket: u32,
        hardware: &mut Hardware,
        notes: &mut Notes,
    ) -> Result<()> {
        let declared = gres.parse(declared)?;
        let gpus = self.gpus(&node.name, &declared, gres, notes)?;
        let (sockets, all_cores) = (node.socket_cores.len(), cores_per_socket * node.socket_cores.len() as u32);
        let devices = gpus.iter().map(|gpu| (gpu.kind.to_owned(), gpu.minor_number())).collect();
        let cards = hardware.cards_of(Clues { devices, features: node.features.clone() }, &gres.origin, notes);
        for gpu in &gpus {
            gpu.line.inspect(|line| line.check_cores(cores_per_socket, all_cores, notes));
            let cores = gpu.line.iter().flat_map(|line| &line.cores);
            let near = cores.fold(0u64, |near, core| near | 1 << (core % all_cores / cores_per_socket));
            node.devices.push(Device {
                gpu_type: hardware.gpu_type(gpu.kind, cards.get(gpu.kind).copied(), mig_profile(gpu.kind)),
                card_share: 1.0,
                sockets: if near.count_ones() as usize == sockets { 0 } else { near },
                links: gpu.line.iter().flat_map(|line| &line.links).map(|&links| links.max(0) as u8).collect(),
                shares: 0,
                minor_number: gpu.minor_number(),
            });
        }
        share_out_cards(&mut node.devices, &hardware.cluster);
        if let Some(fault) = misplaced_slices(&node.devices, hardware) {
            notes.mistake("L18", gres.blame(fault));
        }
        for entry in declared.iter().filter(|entry| entry.name != "gpu") {
            match ShareKind::named(&entry.name) {
                Some(_) if entry.count > MOST_SHARES => {
                    return Err(
                        gres.problem(format!("a node can have at most {MOST_SHARES} shares"), "lower the count")
                    );
                }
                Some(kind) => self.deal_shares(node, kind, entry, &gpus),
                None => node.counted.push(entry.clone()),
            }
        }
        node.layout = DeviceLayout::of(&node.devices, sockets);
        Ok(())
    }

    /// In order of index. Where gres.conf has no device lines, or disagrees, slurm.conf's counts stand.
    fn gpus<'a>(
        &'a self,
        node: &str,
        declared: &'a [CountedGres],
        gres: &Setting,
        notes: &mut Notes,
    ) -> Result<Vec<Gpu<'a>>> {
        let declared = || declared.iter().filter(|entry| entry.name == "gpu");
        if declared().fold(0, |total, entry| entry.count.saturating_add(total)) > DeviceSet::CAPACITY as u64 {
            return Err(
                gres.problem(format!("a node can have at most {} GPUs", DeviceSet::CAPACITY), "check the count")
            );
        }
        let mut listed: Vec<_> =
            self.lines(node, "gpu").flat_map(|line| line.files.iter().map(move |file| (file, line))).collect();
        let linked_place = |line: &Line| line.links.iter().position(|&links| links < 0);
        listed.sort_by(|a, b| linked_place(a.1).cmp(&linked_place(b.1)).then(natural_order(a.0, b.0)));
        let is_twice = |pair: &[(&String, &Line)]| {
            pair[0].0 == pair[1].0 && pair.iter().all(|(_, line)| mig_profile(&line.kind).is_none())
        };
        if let Some([_, (file, line)]) = listed.windows(2).find(|pair| is_twice(pair)) {
            notes.mistake(
                "L17",
                line.origin.problem(
                    format!("{file} is listed twice, so the node has fewer GPUs than it seems to"),
                    "give each GPU its own file",
                ),
            );
        }
        let (had_lines, mut gpus, mut agrees) = (!listed.is_empty(), Vec::new(), true);
        let mut listed: Vec<_> = listed.into_iter().enumerate().collect();
        for entry in declared() {
            for _ in 0..entry.count {
                let place = listed
                    .iter()
                    .position(|(_, (_, line))| entry.kind.is_empty() || line.kind.eq_ignore_ascii_case(&entry.kind));
                let found = place.map(|place| listed.remove(place));
                agrees &= found.is_some();
                let kind = found.filter(|_| entry.kind.is_empty()).map_or(&entry.kind, |(_, (_, line))| &line.kind);
                let gpu =
                    Gpu { kind, file: found.map_or("", |(_, (file, _))| file), line: found.map(|(_, (_, line))| line) };
                gpus.push((found.map_or(usize::MAX, |(order, _)| order), gpu));
            }
        }
        if had_lines && !(agrees && listed.is_empty()) {
            notes.warn_of_mistake(
                "L17",
                gres.problem(
                    "gres.conf lists other GPUs for these nodes, and Slurm drains a node that has too few; the counts \
                 here are used",
                    "make the two files agree on the number and type of GPUs",
                ),
            );
        } else if !agrees && !self.detects && self.lines.iter().any(|line| line.name == "gpu" && !line.files.is_empty())
        {
            let cause = format!("gres.conf has no GPU for {node}, so Slurm would drain that node");
            notes.mistake("L17", gres.problem(cause, "add its lines to gres.conf, or AutoDetect=nvml"));
        }
        // Slices that gres.conf lists keep the order of the types in slurm.conf.
        if self.detects || gpus.iter().all(|(_, gpu)| mig_profile(gpu.kind).is_none()) {
            gpus.sort_by_key(|&(order, _)| order);
        }
        Ok(gpus.into_iter().map(|(_, gpu)| gpu).collect())
    }

    /// Lines with files give each of those GPUs its part. Otherwise the node's total is dealt over the GPUs in order.
    fn deal_shares(&self, node: &mut Node, kind: ShareKind, entry: &CountedGres, gpus: &[Gpu]) {
        let lines: Vec<_> = self.lines(&node.name, kind.name()).collect();
        let has_flag = |flag: &str| lines.iter().any(|line| line.flags.iter().any(|listed| listed == flag));
        let one_device_at_a_time = has_flag("one_sharing") || (kind == ShareKind::Mps && !has_flag("all_sharing"));
        node.sharing = Some(Sharing { kind, one_device_at_a_time });
        let is_meant = |gpu: &Gpu| entry.kind.is_empty() || gpu.kind.eq_ignore_ascii_case(&entry.kind);
        let (mut units_left, mut gpus_left) = (entry.count, gpus.iter().filter(|gpu| is_meant(gpu)).count() as u64);
        let by_file = lines.iter().any(|line| gpus.iter().any(|gpu| line.files.iter().any(|file| file == gpu.file)));
        for (device, gpu) in node.devices.iter_mut().zip(gpus).filter(|(_, gpu)| is_meant(gpu)) {
            let of_gpu = lines.iter().find(|line| line.files.iter().any(|file| file == gpu.file));
            let units = if by_file {
                of_gpu.map_or(0, |line| line.count.map_or(1, |count| count / line.files.len() as u64))
            } else {
                units_left / gpus_left
            };
            device.shares = units.min(MOST_SHARES) as u32;
            (units_left, gpus_left) = (units_left.saturating_sub(units), gpus_left - 1);
        }
    }
}

/// A profile that the card lacks, or slices of one device file that do not fit on one card.
fn misplaced_slices(devices: &[Device], hardware: &Hardware) -> Option<ParseError> {
    let cluster = &hardware.cluster;
    let fix = "compare with `nvidia-smi mig -lgip`, and choose a layout that the GPU can hold";
    for device in devices {
        let kind = &cluster.gpu_types[device.gpu_type];
        let Some(card) = kind.card.filter(|_| kind.is_slice).map(|card| &cluster.cards[card]) else { continue };
        let on_same_card =
            devices.iter().filter(|other| device.minor_number.is_some() && other.minor_number == device.minor_number);
        let profiles: Vec<_> =
            on_same_card.filter_map(|other| cluster.gpu_types[other.gpu_type].profile.as_ref()).collect();
        if kind.profile.is_none() {
            return Some(ParseError::new(
                format!("the {} has no MIG profile for {}, so no such slice can be made", card.title, kind.name),
                fix,
            ));
        } else if card.place(&profiles).is_none() {
            let names: Vec<_> = profiles.iter().map(|profile| profile.name.as_str()).collect();
            return Some(ParseError::new(format!("{} cannot be placed on one {}", names.join(" + "), card.title), fix));
        }
    }
    None
}
