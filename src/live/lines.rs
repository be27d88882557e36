//! This machine as a scenario's hardware, and as lines of slurm.conf and gres.conf.

use std::collections::BTreeMap;

use serde::Serialize;

use super::machine::Machine;
use super::nvml::Gpu;
use crate::model::Card;

/// Slurm drains a node that has less than its RealMemory, so the lines leave a little room.
const MEMORY_PERCENT: u64 = 98;

#[derive(Serialize)]
pub struct Lines {
    pub scenario: String,
    pub slurm_conf: String,
    pub gres_conf: String,
}

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// Each run of equal items, with its length.
fn runs<T: PartialEq + Clone>(items: &[T]) -> impl Iterator<Item = (T, usize)> {
    items.chunk_by(|a, b| a == b).map(|alike| (alike[0].clone(), alike.len()))
}

impl Lines {
    /// The scenario has `gpus`. Slurm's lines have every device of the machine.
    pub fn of(machine: &Machine, gpus: &[&Gpu], shards: u32) -> Self {
        let (slurm_conf, gres_conf) = slurm_lines(machine, shards);
        Self { scenario: scenario(machine, gpus, shards), slurm_conf, gres_conf }
    }
}

fn scenario(machine: &Machine, gpus: &[&Gpu], shards: u32) -> String {
    let card = |devices: &[&Gpu]| {
        let mut profiles = BTreeMap::<_, u32>::new();
        devices.iter().filter_map(|gpu| gpu.profile()).for_each(|profile| *profiles.entry(profile).or_default() += 1);
        let counts: Vec<_> = profiles.iter().map(|(profile, count)| format!("{} = {count}", quoted(profile))).collect();
        let sharing = match (counts.is_empty(), shards) {
            (false, _) => format!(", mig = {{ {} }}", counts.join(", ")),
            (true, 0) => String::new(),
            (true, _) => format!(", shards_per_card = {shards}"),
        };
        (quoted(&devices[0].model), sharing)
    };
    let cards: Vec<_> = gpus.chunk_by(|a, b| a.card_uuid == b.card_uuid).map(card).collect();
    let cards: String = runs(&cards)
        .map(|((model, rest), count)| format!("  {{ model = {model}, count = {count}{rest} }},\n"))
        .collect();
    let reference = gpus.first().map(|gpu| format!("run_times_on = {}\n", quoted(&gpu.model))).unwrap_or_default();
    let mut by_model = BTreeMap::<_, Vec<_>>::new();
    gpus.iter().for_each(|&gpu| by_model.entry(&gpu.model).or_default().push(gpu));
    let additions = by_model
        .iter()
        .map(|(&model, alike)| additions(machine.catalogue.iter().find(|card| card.model == *model), alike));
    format!(
        "format = 1\n{reference}\n[nodes.live]\ncores = {}\nmemory = \"{}M\"\ncards = [\n{cards}]\n{}",
        machine.cpus,
        machine.memory_mib * MEMORY_PERCENT / 100,
        additions.collect::<String>()
    )
}

/// What the catalogue lacks for these devices of one model. NVML shows placements only to root, so they are guessed.
fn additions(known: Option<&Card>, gpus: &[&Gpu]) -> String {
    let (mut lines, first) = (Vec::new(), gpus[0]);
    if known.is_none() {
        lines.extend(["title", "driver_name"].map(|key| format!("{key} = {}", quoted(&first.card_name))));
        let whole = gpus.iter().filter(|gpu| gpu.instance.is_none()).find_map(|gpu| gpu.memory_mib);
        let figures = [("memory_gb", whole.map(|mib| mib as f64 / 1024.0)), ("max_watts", first.power_limit_watts)];
        for (key, value) in
            figures.into_iter().filter_map(|(key, value)| Some((key, value.filter(|value| *value > 0.0)?)))
        {
            lines.push(format!("{key} = {{ value = {value:.1}, basis = \"measured\", source = \"NVML\" }}"));
        }
    }
    let units = known.filter(|card| !card.mig.is_empty()).map_or(7, Card::compute_slices);
    let instances = gpus.iter().filter_map(|gpu| Some((gpu.instance.as_ref()?, gpu.memory_mib)));
    for (instance, memory) in instances.filter(|(one, _)| known.is_none_or(|card| card.profile(&one.profile).is_none()))
    {
        let (slices, name) = (instance.compute_slices, instance.profile.split(['+', '-']).next().unwrap_or_default());
        let starts: Vec<_> = (0..=units.saturating_sub(slices)).collect();
        let gib = memory.map(|mib| format!(", gib = {:.2}", mib as f64 / 1024.0)).unwrap_or_default();
        let key = format!("mig.{} =", quoted(name));
        if !lines.iter().any(|line| line.starts_with(&key)) {
            let most = (units / slices).max(1);
            lines.push(format!(
                "{key} {{ slices = {slices}, slots = {slices}, starts = {starts:?}, max = {most}{gib} }}"
            ));
        }
    }
    if lines.is_empty() { String::new() } else { format!("\n[cards.{}]\n{}\n", quoted(&first.model), lines.join("\n")) }
}

fn slurm_lines(machine: &Machine, shards: u32) -> (String, String) {
    let host = machine.host.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
    let mut types: Vec<_> = machine.gpus.iter().map(Gpu::slurm_type).collect();
    types.sort();
    let mut gres: Vec<_> = runs(&types).map(|(kind, count)| format!("gpu:{kind}:{count}")).collect();
    let whole: Vec<_> = machine.gpus.iter().filter(|gpu| gpu.instance.is_none()).collect();
    let file = |gpu: &Gpu| gpu.minor_number.map(|minor| format!(" File=/dev/nvidia{minor}"));
    // A MIG instance's files change whenever it is made, so only AutoDetect can keep up with them.
    let by_hand = whole.len() == machine.gpus.len() && whole.iter().all(|gpu| gpu.minor_number.is_some());
    let mut gres_conf = if by_hand { String::new() } else { format!("NodeName={host} AutoDetect=nvml\n") };
    for gpu in whole.iter().filter(|_| by_hand) {
        gres_conf += &format!("NodeName={host} Name=gpu Type={}{}\n", gpu.slurm_type(), file(gpu).unwrap_or_default());
    }
    let is_sharded = shards > 0 && !whole.is_empty();
    if is_sharded {
        gres.push(format!("shard:{}", u64::from(shards) * whole.len() as u64));
        let files = whole.iter().filter_map(|gpu| file(gpu));
        gres_conf.extend(files.map(|file| format!("NodeName={host} Name=shard Count={shards}{file}\n")));
    }
    let slurm_conf = format!(
        "GresTypes=gpu{}\nNodeName={host} CPUs={} RealMemory={}{}{}\n",
        if is_sharded { ",shard" } else { "" },
        machine.cpus,
        machine.memory_mib * MEMORY_PERCENT / 100,
        if gres.is_empty() { "" } else { " Gres=" },
        gres.join(",")
    );
    (slurm_conf, gres_conf)
}
