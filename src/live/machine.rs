//! This machine, and which of its devices gresim may use.

use serde::Serialize;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use super::machine_problem;
use super::nvml::{self, Gpu};
use crate::base::{CardId, IdVec, Origin, ParseError, Result};
use crate::formats;
use crate::model::Card;

#[derive(Serialize)]
pub struct Machine {
    pub host: String,
    pub cpus: usize,
    pub memory_mib: u64,
    pub driver: Option<String>,
    /// Whole cards and MIG instances, in NVML's order.
    #[serde(rename = "devices")]
    pub gpus: Vec<Gpu>,
    pub notes: Vec<String>,
    #[serde(skip)]
    pub catalogue: IdVec<CardId, Card>,
}

/// Letters and digits in lower case, joined by underscores.
fn plain(name: &str) -> String {
    let words = name.split(|character: char| !character.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

/// Only a whole name will do: an H100 NVL is not the catalogue's H100.
fn model_of(card_name: &str, catalogue: &[Card]) -> String {
    let full = plain(card_name);
    let short = ["nvidia_", "tesla_"].iter().find_map(|maker| full.strip_prefix(maker)).unwrap_or(&full);
    let known = catalogue.iter().find(|card| card.model == short || card.aliases.iter().any(|alias| alias == short));
    known.map_or(short, |card| &card.model).into()
}

impl Machine {
    /// `wanted` narrows the devices that CUDA_VISIBLE_DEVICES gives, and never widens them.
    pub fn survey(wanted: &[String]) -> Result<Self> {
        let nvml::Survey { driver, mut gpus, notes } = nvml::survey()?;
        let catalogue = formats::built_in_cards()?;
        for gpu in &mut gpus {
            gpu.model = model_of(&gpu.card_name, &catalogue);
            if !gpu.was_in_use() && gpu.is_in_use() {
                gpu.other_processes = Some(1);
            }
        }
        let parts = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
        let system = System::new_with_specifics(parts.with_memory(MemoryRefreshKind::nothing().with_ram()));
        let host = System::host_name().unwrap_or_default();
        let host = host.split('.').next().filter(|name| !name.is_empty()).unwrap_or("localhost").into();
        let (cpus, memory_mib) = (system.cpus().len().max(1), system.total_memory() >> 20);
        let mut machine = Self { host, cpus, memory_mib, driver, gpus, notes, catalogue };
        if let Some(list) = std::env::var_os("CUDA_VISIBLE_DEVICES") {
            machine.keep_visible(&list.to_string_lossy())?;
        }
        machine.keep_wanted(wanted)?;
        Ok(machine)
    }

    /// The devices of the one card, or the one instance, that a UUID or its beginning stands for.
    fn by_uuid(&self, prefix: &str) -> Option<Vec<usize>> {
        let places: Vec<_> = (0..self.gpus.len()).filter(|&place| self.gpus[place].answers_to(prefix)).collect();
        let first = &self.gpus[*places.first()?];
        let is_card = |gpu: &Gpu| gpu.card_uuid == first.card_uuid && prefix.to_uppercase().starts_with("GPU");
        (prefix.len() > "GPU-".len() && (places.len() == 1 || places.iter().all(|&place| is_card(&self.gpus[place]))))
            .then_some(places)
    }

    fn on_card(&self, index: u32) -> Option<Vec<usize>> {
        let places: Vec<_> = (0..self.gpus.len()).filter(|&place| self.gpus[place].card_index == index).collect();
        Some(places).filter(|places| !places.is_empty())
    }

    /// NVML ignores CUDA_VISIBLE_DEVICES, so it is applied here as CUDA would: an entry that is not valid ends the list.
    fn keep_visible(&mut self, list: &str) -> Result<()> {
        let mut cards: Vec<_> = self.gpus.iter().map(|gpu| gpu.card_index).collect();
        cards.dedup();
        let entry = |text: &str| match text.parse::<usize>() {
            Ok(ordinal) => self.on_card(*cards.get(ordinal)?),
            Err(_) => self.by_uuid(text),
        };
        let visible: Vec<_> = list.split(',').map(str::trim).map_while(entry).flatten().collect();
        let in_bus_order = std::env::var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID")
            || self.gpus.iter().all(|gpu| gpu.card_name == self.gpus[0].card_name);
        let has_ordinals = list.split(',').any(|text| text.trim().parse::<usize>().is_ok());
        if has_ordinals && !in_bus_order && (0..self.gpus.len()).any(|place| !visible.contains(&place)) {
            return Err(Origin::named("CUDA_VISIBLE_DEVICES").problem(
                "on a machine with different GPU models, CUDA's numbers do not tell which GPU is meant",
                "list UUIDs in it, or set CUDA_DEVICE_ORDER=PCI_BUS_ID",
            ));
        }
        self.gpus.iter_mut().enumerate().for_each(|(place, gpu)| gpu.is_given = visible.contains(&place));
        Ok(())
    }

    fn keep_wanted(&mut self, wanted: &[String]) -> Result<()> {
        let mut chosen = Vec::new();
        for name in wanted {
            let places = name.parse().map_or_else(|_| self.by_uuid(name), |index| self.on_card(index));
            let fix = "give a GPU's number or a UUID from `gresim live inventory`, within CUDA_VISIBLE_DEVICES";
            let given = places.filter(|places| places.iter().any(|&place| self.gpus[place].is_given));
            let refusal =
                || ParseError::not_a("one device that gresim was given", name, fix).at(&Origin::named("--devices"));
            chosen.extend(given.ok_or_else(refusal)?);
        }
        for (place, gpu) in self.gpus.iter_mut().enumerate() {
            gpu.is_given &= wanted.is_empty() || chosen.contains(&place);
        }
        Ok(())
    }

    /// Those that were given, less any that someone else is using.
    pub fn usable(&self) -> Result<Vec<&Gpu>> {
        let usable: Vec<_> = self.gpus.iter().filter(|gpu| gpu.is_given && !gpu.was_in_use()).collect();
        match self.gpus.iter().filter(|gpu| gpu.is_given).count() {
            _ if !usable.is_empty() => Ok(usable),
            0 => Err(machine_problem(
                "gresim was given no device",
                "see `gresim live inventory`, and CUDA_VISIBLE_DEVICES",
            )),
            _ => Err(machine_problem("someone else is using every device that gresim was given", "try again later")),
        }
    }

    /// What a user should know before anything runs.
    pub fn cautions(&self) -> Vec<String> {
        let caution = |gpu: &Gpu| match gpu.other_processes {
            Some(0) => None,
            Some(_) => Some(format!("{} is left alone: someone else is using it.", gpu.uuid)),
            None => {
                Some(format!("{} does not list its processes, so only its memory shows if it is in use.", gpu.uuid))
            }
        };
        self.notes.iter().cloned().chain(self.gpus.iter().filter(|gpu| gpu.is_given).filter_map(caution)).collect()
    }
}
