//! Times a load alone, two and four to a card, and on each MIG instance.

use std::io::{Read, Seek};
use std::time::{Duration, Instant, SystemTime};

use statrs::statistics::Statistics;

use super::energy::EnergyLog;
use super::load::{Kernel, Task, Timed};
use super::machine::Machine;
use super::nvml::Gpu;
use super::processes::{Halt, Processes, Program};
use crate::base::Result;
use crate::model::{MeasuredCard, Timing};

/// Cards move their energy counters every 20 to 100 ms.
const READ_ENERGY_EVERY: Duration = Duration::from_millis(10);
const LOOK_FOR_TROUBLE_EVERY: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Kernel(Kernel),
    Command { class: &'a str, text: &'a str },
}

#[derive(Default)]
pub struct Calibration {
    pub cards: Vec<MeasuredCard>,
    /// Each trial that gave no timing, and why.
    pub failures: Vec<String>,
    /// Whether some load failed even alone.
    pub is_flawed: bool,
    pub halt: Option<String>,
}

/// Runs processes on one device to their end, and watches the card meanwhile.
pub(super) struct Bench<'a> {
    processes: &'a mut Processes,
    gpu: &'a Gpu,
    energy: EnergyLog,
}

impl<'a> Bench<'a> {
    pub fn new(processes: &'a mut Processes, gpu: &'a Gpu) -> Self {
        Self { processes, gpu, energy: EnergyLog::default() }
    }

    /// The seconds that each copy took, and what it printed if it was the built-in load.
    pub fn run(&mut self, program: &Program, copies: u32) -> Result<Vec<(f64, String)>, String> {
        self.halt_unless(self.gpu.falls_idle());
        let outcome = self.watch(program, copies).map_err(|error| error.to_string());
        self.processes.stop_all();
        self.halt_unless(self.processes.halt.is_some() || self.gpu.falls_idle());
        outcome?
            .filter(|_| self.processes.halt.is_none())
            .ok_or_else(|| self.processes.halt.as_ref().map(Halt::cause).unwrap_or_else(|| self.processes.last_line()))
    }

    /// A timing that a stranger may have disturbed is worth nothing.
    fn halt_unless(&mut self, is_ours_alone: bool) {
        if !is_ours_alone {
            self.processes.halt.get_or_insert(Halt::TakenByOthers(self.gpu.uuid.clone()));
        }
    }

    fn watch(&mut self, program: &Program, copies: u32) -> std::io::Result<Option<Vec<(f64, String)>>> {
        let mut children = Vec::new();
        for copy in (0..copies).filter(|_| self.processes.halt.is_none()).collect::<Vec<_>>() {
            let (output, began) = (tempfile::tempfile()?, Instant::now());
            let to = Some(&output).filter(|_| matches!(program, Program::Load(_)));
            children.push((
                self.processes.start(program, &[self.gpu], &[("GRESIM_COPY", copy.to_string())], to)?,
                began,
                output,
            ));
        }
        let mut last_look = None::<Instant>;
        loop {
            let exits = || children.iter().map(|(child, ..)| self.processes.exits.get(child));
            let (any_failed, all_done) =
                (exits().flatten().any(|exit| !exit.succeeded), exits().all(|exit| exit.is_some()));
            if let Some(joules) = self.gpu.handle.card_joules() {
                self.energy.note(SystemTime::now(), joules, || self.gpu.handle.sm_clock_mhz());
            }
            if any_failed || all_done || last_look.is_none_or(|last| last.elapsed() >= LOOK_FOR_TROUBLE_EVERY) {
                last_look = Some(Instant::now());
                if self.gpu.handle.read().is_err() {
                    self.processes.halt.get_or_insert(Halt::Lost(self.gpu.uuid.clone()));
                }
                // A user's command may start any number of processes.
                let most = if matches!(program, Program::Load(_)) { copies as usize } else { usize::MAX };
                self.halt_unless(self.gpu.handle.processes().is_none_or(|processes| processes <= most));
            }
            if any_failed || self.processes.halt.is_some() {
                return Ok(None);
            } else if all_done {
                break;
            }
            self.processes.listen(READ_ENERGY_EVERY);
        }
        let result = |(child, began, mut output): (_, Instant, std::fs::File)| {
            let mut text = String::new();
            output.rewind().and_then(|()| output.read_to_string(&mut text))?;
            Ok(((self.processes.exits[&child].at - began).as_secs_f64(), text))
        };
        children.into_iter().map(result).collect::<std::io::Result<_>>().map(Some)
    }

    pub fn time_kernel(
        &mut self,
        kernel: Kernel,
        copies: u32,
        samples: u32,
        each: Duration,
    ) -> Result<Vec<Timed>, String> {
        let meeting = tempfile::tempdir().map_err(|error| error.to_string())?;
        let task =
            Task::Time { kernel, samples, each, meeting: meeting.path().into(), copies, asked_at: SystemTime::now() };
        let printed = self.run(&Program::Load(task), copies)?;
        printed.iter().map(|(_, text)| serde_json::from_str(text).map_err(|error| error.to_string())).collect()
    }

    fn timing(mut self, subject: Subject, copies: u32, samples: u32, each: Duration) -> Result<Timing, String> {
        let (mut rates, mut overall, mut alone) = (Vec::new(), Vec::new(), None);
        let mut counted = Vec::new();
        let (load, unit) = match subject {
            Subject::Kernel(kernel) => {
                let all = self.time_kernel(kernel, copies, samples, each)?;
                let periods = all.iter().map(|timed| timed.counted.clone());
                counted.extend(periods.reduce(|a, b| a.start.max(b.start)..a.end.min(b.end)));
                for timed in all {
                    rates.extend(
                        timed.samples.iter().map(|(launches, seconds)| launches / seconds * timed.work_per_launch),
                    );
                    overall.push(timed.launches_per_second() * timed.work_per_launch);
                    alone = Some(timed).filter(|_| copies == 1);
                }
                (kernel.name().into(), kernel.unit())
            }
            Subject::Command { class, text } => {
                // The first run alone fills caches, and is not counted.
                for round in u32::from(copies > 1)..=samples {
                    let began = SystemTime::now();
                    let runs = self.run(&Program::Shell(text), copies)?;
                    counted.extend((round > 0).then(|| began..SystemTime::now()));
                    rates.extend(runs.iter().filter(|_| round > 0).map(|(seconds, _)| 3600.0 / seconds));
                }
                overall.push(rates.iter().harmonic_mean());
                (Timing::load_of_class(class), "runs/h")
            }
        };
        let rate = overall.iter().mean();
        Ok(Timing {
            load,
            profile: self.gpu.profile().map(String::from),
            copies,
            rate: rounded(rate),
            unit: unit.into(),
            spread: (rates.len() > 1).then(|| rounded(rates.iter().std_dev() / rate)),
            samples: rates.len() as u32,
            watts: self.energy.mean_watts(&counted).map(rounded),
            sm_clock_mhz: counted.last().and_then(|period| self.energy.sm_clock_mhz(period)),
            start_seconds: alone.as_ref().map(|timed| rounded(timed.start_seconds)),
            launch_microseconds: alone.map(|timed| rounded(timed.launch_microseconds)),
        })
    }
}

/// To five significant figures, which is more than any timing has.
fn rounded(number: f64) -> f64 {
    format!("{number:.4e}").parse().unwrap_or(number)
}

/// One trial runs at a time, since even MIG instances share their card's power limit. `begins` is told of each.
pub fn calibrate(
    machine: &Machine,
    subjects: &[Subject],
    samples: u32,
    each: Duration,
    begins: impl Fn(&str),
) -> Result<Calibration> {
    let (gpus, mut processes, mut calibration) = (machine.usable()?, Processes::new()?, Calibration::default());
    for devices in gpus.chunk_by(|a, b| a.card_uuid == b.card_uuid) {
        let first = devices[0];
        let is_quiet = machine.gpus.iter().all(|gpu| gpu.card_uuid != first.card_uuid || !gpu.was_in_use());
        let mut card = MeasuredCard {
            name: first.card_name.clone(),
            model: first.model.clone(),
            uuid: first.card_uuid.clone(),
            driver: machine.driver.clone(),
            power_limit_watts: first.power_limit_watts,
            idle_watts: first.handle.read().ok().and_then(|reading| reading.card_watts).filter(|_| is_quiet),
            timings: Vec::new(),
        };
        for (&gpu, &subject) in devices.iter().flat_map(|gpu| subjects.iter().map(move |subject| (gpu, subject))) {
            let name = match subject {
                Subject::Kernel(kernel) => kernel.name(),
                Subject::Command { class, .. } => class,
            };
            for &copies in if gpu.instance.is_some() { &[1][..] } else { &[1, 2, 4] } {
                if processes.halt.is_some() {
                    break;
                }
                let trial = format!("{copies} x {name} on {} ({})", gpu.title(), gpu.uuid);
                begins(&trial);
                match Bench::new(&mut processes, gpu).timing(subject, copies, samples, each) {
                    Ok(timing) => card.timings.push(timing),
                    Err(why) => {
                        calibration.failures.push(format!("{trial} has no timing: {why}"));
                        calibration.is_flawed |= copies == 1;
                        break;
                    }
                }
            }
        }
        calibration.cards.extend(Some(card).filter(|card| !card.timings.is_empty()));
    }
    Ok(Calibration { halt: processes.halt.as_ref().map(Halt::cause), ..calibration })
}
