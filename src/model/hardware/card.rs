//! Card models, and the MIG layouts that they can hold.

use super::calibration::MeasuredCard;
use super::units::MiB;
use crate::base::CardId;

/// How far a figure can be trusted, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    Assumed,
    Datasheet,
    /// Measured by others.
    Published,
    Measured,
}

impl Basis {
    pub const NAMED: [(&'static str, Self); 4] = [
        ("assumed", Self::Assumed),
        ("datasheet", Self::Datasheet),
        ("published", Self::Published),
        ("measured", Self::Measured),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Figure {
    pub value: f64,
    pub basis: Basis,
    pub source: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Card {
    /// The name in scenarios, and the GPU type in Slurm: `h200_nvl`.
    pub model: String,
    pub title: String,
    /// What nvidia-smi calls it. Slurm's AutoDetect makes the GPU type from this.
    pub driver_name: Option<String>,
    /// A card that is the same GPU in another form, so that it shares and divides in the same way.
    pub same_gpu_as: Option<CardId>,
    /// Other GPU types by which sites know it.
    pub aliases: Vec<String>,
    /// GPU types that a scenario says are this card, whatever their names suggest.
    pub stated_types: Vec<String>,
    pub memory_gb: Option<Figure>,
    /// What the driver shows, where that is more than a percent below `memory_gb`.
    pub usable_memory: Option<MiB>,
    pub bandwidth_gb_s: Option<Figure>,
    pub fp64_tflops: Option<Figure>,
    pub fp32_tflops: Option<Figure>,
    /// Dense BF16, or FP16 on cards without it.
    pub tensor_tflops: Option<Figure>,
    pub max_watts: Option<Figure>,
    pub idle_watts: Option<Figure>,
    /// In US dollars. No quote.
    pub example_price: Option<f64>,
    /// Whether all cards of a node are joined by NVLink, with no bridge.
    pub has_nvlink_board: bool,
    /// As mig-parted writes it.
    pub pci_id: Option<String>,
    /// Streaming multiprocessors with MIG off.
    pub sms: Option<u32>,
    /// Empty if the card has no MIG.
    pub mig: Vec<MigProfile>,
    pub measured: Vec<MeasuredCard>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MigProfile {
    pub name: String,
    pub compute_slices: u32,
    /// An instance takes this many memory slots in a row, from one of `starts`.
    pub slots: u32,
    pub starts: Vec<u32>,
    pub max_count: u32,
    pub sms: Option<u32>,
    /// Less than its name says.
    pub usable_gib: Option<f64>,
}

impl MigProfile {
    pub const MOST_SLOTS: u32 = 16;

    fn slot_mask(&self, start: u32) -> u64 {
        ((1 << self.slots) - 1) << start
    }
}

impl Card {
    /// The profile with this name. Suffixes such as `+me` change only media and graphics engines.
    pub fn exact_profile(&self, name: &str) -> Option<&MigProfile> {
        let (plain, variant) = name.split_at(name.find(['+', '-']).unwrap_or(name.len()));
        let known = ["", "+me", "+me.all", "+gfx", "-me"].contains(&variant);
        self.mig.iter().find(|profile| known && profile.name.eq_ignore_ascii_case(plain))
    }

    /// Also under the name that Slurm 22.05 gives it from its usable memory, such as `3g.39gb` for `3g.40gb`.
    pub fn profile(&self, name: &str) -> Option<&MigProfile> {
        self.exact_profile(name).or_else(|| {
            let (slices, gib) = name.strip_suffix("gb")?.split_once("g.")?;
            let (slices, gib): (u32, u32) = (slices.parse().ok()?, gib.parse().ok()?);
            let is_near = |usable: f64| (usable - f64::from(gib)).abs() < 1.0;
            self.mig.iter().find(|profile| profile.compute_slices == slices && profile.usable_gib.is_some_and(is_near))
        })
    }

    pub fn compute_slices(&self) -> u32 {
        self.mig.iter().map(|profile| profile.compute_slices * profile.max_count).max().unwrap_or(0)
    }

    pub fn memory_slots(&self) -> u32 {
        self.mig.iter().flat_map(|profile| profile.starts.iter().map(|start| start + profile.slots)).max().unwrap_or(0)
    }

    /// By streaming multiprocessors where they are known, since they do not follow the slices.
    pub fn share_of_cores(&self, profile: &MigProfile) -> f64 {
        let (part, whole) = profile.sms.zip(self.sms).unwrap_or((profile.compute_slices, self.compute_slices()));
        (f64::from(part) / f64::from(whole)).min(1.0)
    }

    /// A first slot for each instance such that none overlap, if the card can hold them all.
    pub fn place(&self, instances: &[&MigProfile]) -> Option<Vec<u32>> {
        let copies = |profile: &MigProfile| instances.iter().filter(|other| other.name == profile.name).count() as u32;
        let slices: u32 = instances.iter().map(|profile| profile.compute_slices).sum();
        if slices > self.compute_slices() || instances.iter().any(|profile| copies(profile) > profile.max_count) {
            return None;
        }
        place_from(instances, 0, &mut Vec::new())
    }
}

/// `dead_ends` holds sets of taken slots that are known to lead nowhere, which keeps the search small.
fn place_from(instances: &[&MigProfile], taken: u64, dead_ends: &mut Vec<u64>) -> Option<Vec<u32>> {
    let Some((profile, rest)) = instances.split_first() else { return Some(Vec::new()) };
    if dead_ends.contains(&taken) {
        return None;
    }
    for &start in profile.starts.iter().filter(|&&start| taken & profile.slot_mask(start) == 0) {
        if let Some(mut starts) = place_from(rest, taken | profile.slot_mask(start), dead_ends) {
            starts.insert(0, start);
            return Some(starts);
        }
    }
    dead_ends.push(taken);
    None
}
