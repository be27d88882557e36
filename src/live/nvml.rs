//! All questions put to NVML. Any of them may be refused, and then the answer is unknown, never zero.

use nvml_wrapper::enum_wrappers::device::Clock;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Device, Nvml};
use serde::Serialize;

use super::machine_problem;
use crate::base::Result;
use crate::model::Reading;

const MIB: u64 = 1 << 20;
/// Far above any real count, so that a broken driver cannot hold us up.
const MOST_HANDLES: u32 = 1024;

/// A whole card, or a MIG instance and the card that it is on.
pub struct Handle {
    device: Device<'static>,
    card: Option<Device<'static>>,
}

pub struct Survey {
    pub driver: Option<String>,
    pub gpus: Vec<Gpu>,
    /// Cards that could not be listed, and why.
    pub notes: Vec<String>,
}

pub fn survey() -> Result<Survey> {
    let no_driver = |error: NvmlError| {
        let why = match error {
            NvmlError::LibloadingError(_) => "libnvidia-ml.so.1 was not found".into(),
            other => other.to_string(),
        };
        machine_problem(format!("no NVIDIA driver answers ({why}); live mode needs one, and no other command does"), "")
    };
    // It serves until the process ends. Dropping it would panic on a library that lacks nvmlShutdown.
    let nvml: &'static Nvml = Box::leak(Box::new(Nvml::init().map_err(no_driver)?));
    let mut survey = Survey { driver: nvml.sys_driver_version().ok(), gpus: Vec::new(), notes: Vec::new() };
    for index in 0..nvml.device_count().map_err(no_driver)?.min(MOST_HANDLES) {
        match devices_of(nvml, index, &mut survey.notes) {
            Ok(gpus) => survey.gpus.extend(gpus),
            Err(error) => survey.notes.push(format!("GPU {index} is left out: {error}.")),
        }
    }
    Ok(survey)
}

fn devices_of(nvml: &'static Nvml, index: u32, notes: &mut Vec<String>) -> Result<Vec<Gpu>, NvmlError> {
    let card = nvml.device_by_index(index)?;
    let (card_uuid, card_name) = (card.uuid()?, card.name().unwrap_or("unknown".into()));
    let gpu = |uuid: String, instance: Option<Instance>, handle: Handle| Gpu {
        uuid,
        card_index: index,
        card_uuid: card_uuid.clone(),
        card_name: card_name.clone(),
        model: String::new(),
        memory_mib: handle.device.memory_info().ok().map(|memory| memory.total / MIB),
        power_limit_watts: card.enforced_power_limit().ok().map(watts),
        minor_number: card.minor_number().ok(),
        instance,
        is_given: true,
        other_processes: handle.processes(),
        handle,
    };
    let is_cut_up = match card.mig_mode() {
        Err(lost @ NvmlError::GpuLost) => return Err(lost),
        mode => mode.is_ok_and(|mode| mode.current == 1),
    };
    if !is_cut_up {
        return Ok(vec![gpu(card_uuid.clone(), None, Handle { device: nvml.device_by_index(index)?, card: None })]);
    }
    let mut gpus = Vec::new();
    // The count is the most that could exist, and the indexes in use may have gaps.
    for slot in 0..card.mig_device_count()?.min(MOST_HANDLES) {
        let found =
            card.mig_device_by_index(slot).and_then(|instance| Ok((instance.uuid()?, instance.name()?, instance)));
        match found {
            Err(NvmlError::NotFound) => {}
            Err(error) => notes.push(format!("MIG instance {slot} of GPU {index} is left out: {error}.")),
            Ok((uuid, name, device)) => match Instance::named(&name) {
                None => notes.push(format!("{uuid} is left out: gresim does not model its profile ({name}).")),
                instance => gpus.push(gpu(uuid, instance, Handle { device, card: Some(nvml.device_by_index(index)?) })),
            },
        }
    }
    if gpus.is_empty() {
        notes.push(format!("GPU {index} ({card_name}) is in MIG mode with no instance, so it can run nothing."));
    }
    Ok(gpus)
}

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1000.0
}

fn joules(millijoules: u64) -> f64 {
    millijoules as f64 / 1000.0
}

pub struct Lost;

impl Handle {
    /// Processes that compute on it. A desktop that only draws does not count, nor does an MPS server with no client.
    pub fn processes(&self) -> Option<usize> {
        let is_server =
            |pid| self.device.nvml().sys_process_name(pid, 256).is_ok_and(|name| name.contains("nvidia-cuda-mps"));
        let all = self
            .device
            .running_compute_processes()
            .ok()?
            .into_iter()
            .chain(self.device.mps_running_compute_processes().unwrap_or_default());
        Some(
            all.map(|process| process.pid)
                .filter(|&pid| !is_server(pid))
                .collect::<std::collections::BTreeSet<_>>()
                .len(),
        )
    }

    pub fn sm_clock_mhz(&self) -> Option<u32> {
        self.card.as_ref().unwrap_or(&self.device).clock_info(Clock::SM).ok()
    }

    pub fn card_joules(&self) -> Option<f64> {
        self.card.as_ref().unwrap_or(&self.device).total_energy_consumption().ok().map(joules)
    }

    /// Power and energy are the whole card's: they cannot be split by MIG instance.
    pub fn read(&self) -> Result<Reading, Lost> {
        fn known<T>(answer: Result<T, NvmlError>) -> Result<Option<T>, Lost> {
            match answer {
                Err(NvmlError::GpuLost | NvmlError::ResetRequired) => Err(Lost),
                answer => Ok(answer.ok()),
            }
        }
        let card = self.card.as_ref().unwrap_or(&self.device);
        Ok(Reading {
            memory_used_mib: known(self.device.memory_info())?.map(|memory| memory.used / MIB),
            utilisation_percent: known(self.device.utilization_rates())?.map(|rates| rates.gpu),
            card_watts: known(card.power_usage())?.map(watts),
            card_joules: known(card.total_energy_consumption())?.map(joules),
        })
    }
}

/// A card that nobody uses holds less than this, even where its processes cannot be listed.
const IDLE_MEMORY_MIB: u64 = 1024;

const LOOKS: u32 = 200;

const BETWEEN_LOOKS: std::time::Duration = std::time::Duration::from_millis(10);

#[derive(Serialize)]
pub struct Gpu {
    pub uuid: String,
    pub card_index: u32,
    pub card_uuid: String,
    pub card_name: String,
    /// The catalogue's name for exactly this card, or else a name made from the driver's.
    pub model: String,
    #[serde(rename = "mig")]
    pub instance: Option<Instance>,
    pub memory_mib: Option<u64>,
    pub power_limit_watts: Option<f64>,
    pub minor_number: Option<u32>,
    /// By CUDA_VISIBLE_DEVICES and `--devices`.
    #[serde(rename = "given")]
    pub is_given: bool,
    pub other_processes: Option<usize>,
    #[serde(skip)]
    pub(super) handle: Handle,
}

#[derive(Serialize)]
pub struct Instance {
    pub profile: String,
    pub compute_slices: u32,
}

impl Instance {
    /// From a name such as `NVIDIA H200 NVL MIG 1g.18gb`. `None` for a part of an instance, such as `1c.3g.71gb`.
    pub(super) fn named(name: &str) -> Option<Self> {
        let profile = name.split_whitespace().next_back()?;
        let slices = profile.split_once("g.")?.0.parse().ok().filter(|slices| (1..=8).contains(slices));
        Some(Self { profile: profile.into(), compute_slices: slices? })
    }
}

impl Gpu {
    pub fn profile(&self) -> Option<&str> {
        self.instance.as_ref().map(|instance| instance.profile.as_str())
    }

    pub fn title(&self) -> String {
        self.profile().map_or(self.card_name.clone(), |profile| format!("{} MIG {profile}", self.card_name))
    }

    /// The type that Slurm's AutoDetect gives it.
    pub fn slurm_type(&self) -> String {
        let is_safe = |character: char| character.is_ascii_alphanumeric() || "-.+".contains(character);
        let name = [self.card_name.as_str()].into_iter().chain(self.profile()).collect::<Vec<_>>().join(" ");
        name.replace(|character| !is_safe(character), "_").to_lowercase()
    }

    pub fn was_in_use(&self) -> bool {
        self.other_processes.is_some_and(|processes| processes > 0)
    }

    /// In a container others' processes may be hidden, and then only their memory shows.
    pub fn is_in_use(&self) -> bool {
        let used = || self.handle.read().ok().and_then(|reading| reading.memory_used_mib);
        self.handle.processes().is_some_and(|processes| processes > 0)
            || used().is_some_and(|mib| mib > IDLE_MEMORY_MIB)
    }

    /// The driver may list one of our own processes for a moment after it has ended.
    pub(super) fn falls_idle(&self) -> bool {
        (0..LOOKS).any(|look| {
            std::thread::sleep(BETWEEN_LOOKS * look.min(1));
            !self.is_in_use()
        })
    }

    pub fn answers_to(&self, prefix: &str) -> bool {
        [&self.uuid, &self.card_uuid].iter().any(|uuid| uuid.to_lowercase().starts_with(&prefix.to_lowercase()))
    }
}
