//! Job steps (srun(1)). A step borrows from its job and changes no allocation, so steps are played after the run.

use crate::base::{DeviceSet, SimTime};
use crate::model::{
    Attempt, GpuBind, GresRequest, GresScope, Holding, Ledger, Memory, Resources, Site, Step, StepRun, StepTask, Trace,
};

/// What a step holds on one of its job's nodes.
#[derive(Clone, Copy, Default)]
struct Loan {
    tasks: u32,
    cpus: u32,
    memory: u64,
    devices: DeviceSet,
}

struct Host<'a> {
    site: &'a Site,
    asked: &'a Resources,
    holdings: &'a [Holding],
}

/// Plays the steps of each job's last attempt. One that does not fit yet waits; one that never could is refused.
pub fn play(site: &Site, trace: &Trace, ledger: &Ledger) -> Vec<StepRun> {
    let mut order: Vec<_> = (0..trace.steps.len()).collect();
    order.sort_by_key(|&step| (trace.steps[step].0, trace.steps[step].1.offset));
    let mut runs = Vec::new();
    for steps in order.chunk_by(|&a, &b| trace.steps[a].0 == trace.steps[b].0) {
        let job = trace.steps[steps[0]].0;
        if let Some(attempt) = ledger.last_attempt(job) {
            let asked = &trace.requests[trace.jobs[job].ask.request].resources;
            let host = Host { site, asked, holdings: ledger.holdings_of(attempt) };
            host.play(attempt, steps.iter().map(|&step| (step, &trace.steps[step].1)).collect(), &mut runs);
        }
    }
    runs
}

fn gpu_request(resources: &Resources) -> Option<&GresRequest> {
    resources.gres.iter().find(|gres| gres.is_gpu())
}

impl Host<'_> {
    fn play(&self, attempt: &Attempt, mut waiting: Vec<(usize, &Step)>, runs: &mut Vec<StepRun>) {
        let mut active: Vec<(SimTime, Vec<Loan>)> = Vec::new();
        let mut now = attempt.start;
        while now < attempt.end && !waiting.is_empty() {
            active.retain(|(end, _)| *end > now);
            waiting.retain(|&(index, step)| {
                let others: Vec<_> =
                    active.iter().filter(|_| !step.overlap).map(|(_, loans)| loans.as_slice()).collect();
                let Some(loans) = (attempt.start + step.offset <= now).then(|| self.lend(step, &others)).flatten()
                else {
                    return true;
                };
                let end = (now + step.run_time).min(attempt.end);
                runs.push(StepRun { step: index, tasks: self.tasks(step, &loans), during: now..end });
                active.extend((!step.overlap).then_some((end, loans)));
                false
            });
            let arrivals = waiting.iter().map(|(_, step)| attempt.start + step.offset);
            now = arrivals
                .chain(active.iter().map(|(end, _)| *end))
                .filter(|&time| time > now)
                .min()
                .unwrap_or(attempt.end);
        }
        runs.extend(waiting.into_iter().map(|(step, _)| StepRun {
            step,
            tasks: Vec::new(),
            during: attempt.end..attempt.end,
        }));
    }

    /// The GPUs that the job asked for on this node, which under `--exclusive` are fewer than it holds.
    fn requested_gpus(&self, holding: &Holding) -> u32 {
        let requests = self.asked.gres.iter().filter(|gres| gres.is_gpu());
        let count = requests.map(|gres| match gres.per {
            GresScope::Job if self.asked.exclusive.is_some() => gres.count.div_ceil(self.holdings.len() as u64),
            GresScope::Job => u64::MAX,
            GresScope::Node => gres.count,
            GresScope::Socket => gres.count.saturating_mul(self.asked.sockets_per_node.unwrap_or(1).into()),
            GresScope::Task => gres.count.saturating_mul(holding.tasks.into()),
        });
        count.fold(0, u64::saturating_add).min(holding.devices.len().into()) as u32
    }

    /// What the step would get on each node of the job beside `others`, if it fits.
    fn lend(&self, step: &Step, others: &[&[Loan]]) -> Option<Vec<Loan>> {
        let wanted = &step.resources;
        let gpus = gpu_request(wanted)
            .or(gpu_request(self.asked).filter(|gres| gres.per == GresScope::Task && wanted.gres.is_empty()));
        let mut job_types = self.asked.gres.iter().filter(|gres| gres.is_gpu()).map(|gres| &gres.kind).peekable();
        // `--gres` must be typed or untyped as the job was.
        if gpus.is_some_and(|gres| {
            gres.count > 0 && job_types.peek().is_some() && !job_types.any(|kind| *kind == gres.kind)
        }) {
            return None;
        }
        let job_tasks: u32 = self.holdings.iter().map(|holding| holding.tasks).sum();
        let per_node_tasks = wanted.nodes.map(|nodes| nodes.min.saturating_mul(wanted.tasks_per_node.unwrap_or(1)));
        let tasks = wanted.tasks.or(self.asked.tasks).or(per_node_tasks).unwrap_or(job_tasks);
        let name_of = |holding: &Holding| &self.site.cluster.nodes[holding.node].name;
        let open = self.holdings.iter().filter(|holding| !wanted.exclude.contains(name_of(holding))).count();
        let mut named_left = wanted.nodelist.len() as u32;
        let unstated = if named_left > 0 { named_left } else { open as u32 };
        let node_count = wanted.nodes.map_or(unstated, |nodes| nodes.min).min(tasks);
        let cpus_per_task = wanted.cpus_per_task.unwrap_or(1).max(1);
        // `-c` implies `--exact`; without either, a step takes all of the job's CPUs on its nodes.
        let exact = step.exact || wanted.cpus_per_task.is_some();

        let mut loans = vec![Loan::default(); self.holdings.len()];
        let (mut nodes_left, mut tasks_left) = (node_count, tasks);
        let mut gpus_left = gpus.filter(|gres| gres.per == GresScope::Job).map_or(0, |gres| gres.count);
        for (position, holding) in self.holdings.iter().enumerate() {
            if nodes_left == 0 {
                break;
            }
            // The last places are kept for the nodes of `--nodelist`.
            let is_named = wanted.nodelist.contains(name_of(holding));
            if wanted.exclude.contains(name_of(holding)) || (!is_named && nodes_left <= named_left) {
                continue;
            }
            let lent = || others.iter().map(|loans| loans[position]);
            let node = &self.site.cluster.nodes[holding.node];
            let free_cpus = holding.cpus - lent().map(|loan| loan.cpus).sum::<u32>();
            let of_type = |&device: &usize| {
                let name = &self.site.cluster.gpu_types[node.devices[device].gpu_type].name;
                gpus.and_then(|gres| gres.kind.as_ref()).is_none_or(|kind| kind.eq_ignore_ascii_case(name))
            };
            let free_devices: DeviceSet =
                lent().fold(holding.devices, |free, loan| free.without(loan.devices)).iter().filter(of_type).collect();
            let mut most_tasks = (free_cpus / cpus_per_task).min(wanted.tasks_per_node.unwrap_or(u32::MAX));
            if let Some(gres) = gpus.filter(|gres| gres.per == GresScope::Task && gres.count > 0) {
                most_tasks = most_tasks.min((u64::from(free_devices.len()) / gres.count) as u32);
            }
            let as_the_job = if tasks == job_tasks && node_count as usize == self.holdings.len() {
                holding.tasks
            } else {
                tasks_left.div_ceil(nodes_left)
            };
            let here = most_tasks.min(as_the_job).min(tasks_left - (nodes_left - 1));
            let gpus_here = match gpus {
                None if holding.shares > 0 => holding.devices.len().into(),
                None => self.requested_gpus(holding).into(),
                Some(gres) => match gres.per {
                    GresScope::Job => {
                        gpus_left.saturating_sub(u64::from(nodes_left) - 1).min(free_devices.len().max(1).into())
                    }
                    GresScope::Task => gres.count * u64::from(here),
                    GresScope::Node | GresScope::Socket => gres.count,
                },
            };
            let cpus = if exact { (here * cpus_per_task).next_multiple_of(node.cpus_per_core) } else { holding.cpus };
            let memory = match wanted.memory.first().or(self.asked.memory.first()) {
                Some(Memory::PerNode(amount)) => amount.0,
                Some(Memory::PerCpu(each)) => each.times(cpus).0,
                Some(Memory::PerGpu(each)) => each.0.saturating_mul(gpus_here),
                None => 0,
            };
            let free_memory = holding.memory.0 - lent().map(|loan| loan.memory).sum::<u64>();
            if here > 0 && cpus <= free_cpus && memory <= free_memory && gpus_here <= free_devices.len().into() {
                loans[position] = Loan { tasks: here, cpus, memory, devices: free_devices.lowest(gpus_here as u32) };
                named_left -= u32::from(is_named);
                (nodes_left, tasks_left, gpus_left) =
                    (nodes_left - 1, tasks_left - here, gpus_left.saturating_sub(gpus_here));
            }
        }
        (nodes_left == 0 && tasks_left == 0 && gpus_left == 0).then_some(loans)
    }

    /// Tasks see all of their step's devices on their node, unless something binds them.
    fn tasks(&self, step: &Step, loans: &[Loan]) -> Vec<StepTask> {
        let per_task =
            gpu_request(&step.resources).or(gpu_request(self.asked)).filter(|gres| gres.per == GresScope::Task);
        let implied = per_task
            .map(|gres| GpuBind::PerTask(gres.count as u32))
            .or(step.resources.tasks_per_gpu.map(GpuBind::Single));
        let bind = step.gpu_bind.clone().or(implied).unwrap_or(GpuBind::None);
        let mut tasks = Vec::new();
        for (holding, loan) in self.holdings.iter().zip(loans) {
            let (devices, sockets) = (loan.devices, &self.site.cluster.nodes[holding.node].layout.by_socket);
            let at = |position: u32| devices.iter().cycle().nth(position as usize % devices.len().max(1) as usize);
            // A map or mask uses the numbers that the step sees: the node's indexes, or positions under a cgroup.
            let named = |number: u32| match self.site.policy.constrain_devices {
                true => devices.iter().nth(number as usize),
                false => Some(number as usize).filter(|&index| devices.contains(index)),
            };
            let visible = |task: u32| match &bind {
                GpuBind::None => devices,
                GpuBind::Closest => {
                    let near = sockets.get(task as usize % sockets.len().max(1)).map(|near| near.shared_with(devices));
                    near.filter(|near| !near.is_empty()).unwrap_or(devices)
                }
                GpuBind::Map(numbers) => named(numbers[task as usize % numbers.len()]).or(at(0)).into_iter().collect(),
                GpuBind::Mask(masks) => (0..u128::BITS)
                    .filter(|bit| masks[task as usize % masks.len()] >> bit & 1 == 1)
                    .filter_map(named)
                    .collect(),
                GpuBind::Single(each) => at(task / each).into_iter().collect(),
                GpuBind::PerTask(each) => (0..devices.len().min(*each))
                    .filter_map(|nth| at(task.wrapping_mul(*each).wrapping_add(nth)))
                    .collect(),
            };
            tasks.extend((0..loan.tasks).map(|task| StepTask {
                node: holding.node,
                step_devices: devices,
                visible: visible(task),
            }));
        }
        tasks
    }
}
