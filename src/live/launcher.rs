//! What is started for a job: its class's command, the user's, or the built-in load sized for the job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, SystemTime};

use statrs::statistics::Statistics;

use super::binding::Binding;
use super::calibrate::Bench;
use super::load::{Kernel, Part, Task, Timed};
use super::machine_problem;
use super::nvml::Gpu;
use super::processes::{Processes, Program};
use crate::base::{JobId, Result};
use crate::engine::DeviceSharing;
use crate::model::{Bound, Failure, Holding, Outcome, ShareKind, Site, Trace};

const PROBE: Duration = Duration::from_millis(300);

pub struct Launcher<'a> {
    pub site: &'a Site,
    pub trace: &'a Trace,
    pub gpus: &'a [&'a Gpu],
    pub binding: &'a Binding,
    pub speed_up: f64,
    command: Option<&'a str>,
    device_sharing: DeviceSharing<'a>,
    /// Launches a second when alone, by the kind of device.
    rates: BTreeMap<(String, Kernel), f64>,
}

pub struct Errand<'a> {
    pub program: Program<'a>,
    pub variables: Vec<(&'static str, String)>,
    pub outcome_if_it_succeeds: Outcome,
}

fn kernel_for(bound: Bound) -> Kernel {
    match bound {
        Bound::Tensor => Kernel::Tensor,
        Bound::Fp32 | Bound::Host => Kernel::Fp32,
        Bound::Fp64 => Kernel::Fp64,
        Bound::Bandwidth => Kernel::Bandwidth,
    }
}

impl<'a> Launcher<'a> {
    pub fn new(
        site: &'a Site,
        trace: &'a Trace,
        gpus: &'a [&'a Gpu],
        binding: &'a Binding,
        command: Option<&'a str>,
        speed_up: f64,
    ) -> Self {
        Self {
            site,
            trace,
            gpus,
            binding,
            speed_up,
            command,
            device_sharing: DeviceSharing::new(site, trace),
            rates: BTreeMap::new(),
        }
    }

    fn command_for(&self, job: JobId) -> Option<&'a str> {
        self.device_sharing.class_of(job).and_then(|class| self.site.classes[class].command.as_deref()).or(self.command)
    }

    /// Times each kernel that will be needed on each kind of device. Tells the seconds that a load takes to start and end.
    pub fn probe(&mut self, processes: &mut Processes) -> Result<f64> {
        let built_in = self.trace.jobs.ids().filter(|&job| self.command_for(job).is_none());
        let bound =
            |job| self.device_sharing.class_of(job).map_or(Bound::Host, |class| self.site.classes[class].limited_by);
        let kernels: BTreeSet<_> = built_in.map(bound).map(kernel_for).collect();
        let kinds: BTreeMap<_, _> =
            self.binding.iter().flatten().rev().map(|&real| (self.gpus[real].title(), self.gpus[real])).collect();
        let mut overheads = Vec::new();
        for ((kind, gpu), &kernel) in kinds.iter().flat_map(|kind| kernels.iter().map(move |kernel| (kind, kernel))) {
            let failed = |why| {
                machine_problem(
                    format!("the built-in load does not run on {}: {why}", gpu.uuid),
                    "fix that, or give --command",
                )
            };
            let mut bench = Bench::new(processes, gpu);
            let timed = bench.time_kernel(kernel, 1, 1, PROBE).map_err(failed)?;
            let launches_per_second = timed.iter().map(Timed::launches_per_second).mean();
            self.rates.insert((kind.clone(), kernel), launches_per_second);
            let parts = vec![Part { launches_per_second, kernel_seconds: 0.0, host_seconds: 0.0 }];
            let shortest = bench.run(&Program::Load(Task::Work { kernel, memory_mib: 0, parts }), 1).map_err(failed)?;
            overheads.extend(shortest.iter().map(|(seconds, _)| seconds));
        }
        Ok(if overheads.is_empty() { 0.0 } else { overheads.iter().mean() })
    }

    pub fn places(&self, holdings: &[Holding]) -> Vec<usize> {
        holdings.iter().flat_map(|held| held.devices.iter().map(|index| self.binding[held.node][index])).collect()
    }

    /// The built-in load fails where the model says that the job would. A command finds out for itself.
    pub fn errand(&mut self, job: JobId, holdings: &[Holding]) -> Result<Errand<'a>, Failure> {
        let (site, trace, work) = (self.site, self.trace, self.trace.jobs[job].work);
        let (class, command) = (self.device_sharing.class_of(job), self.command_for(job));
        let paces = class.map(|class| self.device_sharing.paces(class, holdings)).transpose();
        let paces =
            paces.or_else(|failure| if command.is_some() { Ok(None) } else { Err(failure) })?.unwrap_or_default();
        let stated = work.run_time.0 as f64 / self.speed_up;
        let alone = stated * paces.iter().map(|(_, pace)| pace.alone()).reduce(f64::max).unwrap_or(1.0);
        let program = match (command, class.filter(|_| !paces.is_empty()).map(|class| &site.classes[class])) {
            (Some(text), _) => Program::Shell(text),
            (None, Some(class)) => {
                let kernel = kernel_for(class.limited_by);
                let parts = paces.iter().map(|&((node, index), pace)| Part {
                    launches_per_second: self.rates[&(self.gpus[self.binding[node][index]].title(), kernel)],
                    kernel_seconds: stated * pace.kernels,
                    host_seconds: stated * pace.host,
                });
                Program::Load(Task::Work { kernel, memory_mib: class.gpu_memory.0, parts: parts.collect() })
            }
            (None, None) => {
                let until = SystemTime::now() + Duration::from_secs_f64(stated);
                Program::Load(Task::Hold { devices: self.places(holdings).len(), until })
            }
        };
        let mut variables = vec![
            ("GRESIM_JOB_ID", trace.id_of(job).into_owned()),
            ("GRESIM_JOB_NAME", trace.name_of(job).into()),
            ("GRESIM_USER", trace.users[trace.jobs[job].ask.user].clone()),
            ("GRESIM_CLASS", class.map(|class| site.classes[class].name.clone()).unwrap_or_default()),
            ("GRESIM_RUN_SECONDS", format!("{alone:.3}")),
        ];
        // The built-in load is sized for the cap already.
        let under_mps = |held: &&Holding| command.is_some() && site.cluster.sharing_of(held) == Some(ShareKind::Mps);
        let percent =
            holdings.iter().find(under_mps).map(|held| (site.cluster.part_held(held) * 100.0).max(1.0) as u32);
        variables.extend(percent.map(|percent| ("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE", percent.to_string())));
        let outcome_if_it_succeeds = if command.is_some() { Outcome::Completed } else { work.exit };
        Ok(Errand { program, variables, outcome_if_it_succeeds })
    }
}
