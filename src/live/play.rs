//! Plays a trace on real devices, and then simulates it.

use std::fs::File;
use std::io::Seek;
use std::sync::mpsc;
use std::time::Instant;

use statrs::statistics::Statistics;

use super::binding::{Binding, bind};
use super::launcher::Launcher;
use super::machine::Machine;
use super::nvml::Gpu;
use super::processes::{Halt, Processes, cannot_run};
use super::world::{LiveWorld, WallClock};
use super::{machine_problem, sampler};
use crate::base::{IdVec, JobId, Result, Seconds};
use crate::engine::{self, Options, SimulatedWorld};
use crate::model::{Ledger, LiveDevice, LiveRecord, Site, Trace};

/// A trace whose devices have been found on this machine.
pub struct Rehearsal<'a> {
    site: &'a Site,
    trace: &'a Trace,
    driver: Option<String>,
    /// Only those that the site uses.
    gpus: Vec<&'a Gpu>,
    binding: Binding,
}

pub struct Played {
    pub live: Ledger,
    pub record: LiveRecord,
    /// What the jobs printed.
    pub log: File,
}

impl<'a> Rehearsal<'a> {
    pub fn new(site: &'a Site, trace: &'a Trace, machine: &'a Machine) -> Result<Self> {
        let (usable, mut gpus) = (machine.usable()?, Vec::new());
        let binding = bind(&site.cluster, &usable)?.map(|reals| {
            gpus.extend(reals.iter().map(|&real| usable[real]));
            (gpus.len() - reals.len()..gpus.len()).collect()
        });
        Ok(Self { site, trace, driver: machine.driver.clone(), gpus, binding })
    }

    pub fn simulate(&self, start_delays: IdVec<JobId, Seconds>) -> Ledger {
        let mut world = SimulatedWorld::new(self.site, self.trace).with_start_delays(start_delays);
        engine::run(self.site, self.trace, &mut world, Options::default())
    }

    pub fn play(&self, command: Option<&str>, speed_up: f64, options: Options) -> Result<Played> {
        let (site, trace, mut processes) = (self.site, self.trace, Processes::new()?);
        let mut launcher = Launcher::new(site, trace, &self.gpus, &self.binding, command, speed_up);
        let probed_overhead = launcher.probe(&mut processes).map_err(|problem| match &processes.halt {
            Some(halt) => machine_problem(format!("no job was started: {}", halt.cause()), "run it again"),
            None => problem,
        })?;
        // Nothing happens before the first submission, so the wall clock starts there.
        let origin = trace.jobs.first().map_or(trace.clock.start, |job| job.submit);
        let (clock, alarm) = (WallClock { began: Instant::now(), origin, speed_up }, processes.sender());
        let (mut live, cut_short, overheads, samples) = std::thread::scope(|scope| {
            let ((running, until), gpus) = (mpsc::channel(), &self.gpus);
            let sampler = scope.spawn(move || sampler::sample(gpus, clock, &until, &alarm));
            let mut world = LiveWorld::new(launcher, &mut processes, clock);
            let ledger = engine::run(site, trace, &mut world, options);
            drop(running);
            (ledger, world.cut_short(), world.overheads, sampler.join().unwrap_or_default())
        });
        let (wall_seconds, halted_at) = (clock.began.elapsed().as_secs_f64(), clock.time_at(Instant::now()));
        processes.stop_all();
        for (job, outcome) in cut_short {
            live.jobs[job].outcome = outcome;
            live.span.end = live.span.end.max(halted_at);
            if let Some(attempt) = live.jobs[job].attempt {
                (live.attempts[attempt].outcome, live.attempts[attempt].end) = (outcome, live.span.end);
            }
        }
        let devices = site.cluster.nodes.iter().zip(self.binding.iter()).flat_map(|(node, places)| {
            places.iter().enumerate().map(|(index, &place)| LiveDevice {
                node: node.name.clone(),
                index,
                uuid: self.gpus[place].uuid.clone(),
                name: self.gpus[place].title(),
                card_uuid: self.gpus[place].card_uuid.clone(),
            })
        });
        // A job that was killed reports nothing, and is given the mean of the others.
        let start_seconds = if overheads.is_empty() { probed_overhead } else { overheads.values().mean() };
        let delay = |job| Seconds((overheads.get(&job).unwrap_or(&start_seconds) * speed_up).round() as i64);
        let simulated = self.simulate(trace.jobs.ids().map(delay).collect());
        let record = LiveRecord {
            speed_up,
            wall_seconds,
            start_seconds,
            driver: self.driver.clone(),
            stopped_because: processes.halt.as_ref().map(Halt::cause),
            devices: devices.collect(),
            samples,
            overheads,
            simulated,
        };
        let log = processes.log.rewind().and_then(|()| processes.log.try_clone()).map_err(cannot_run)?;
        Ok(Played { live, record, log })
    }
}
