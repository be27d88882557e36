//! The World in which time is a wall clock and a job is a process.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek};
use std::time::{Duration, Instant};

use super::launcher::Launcher;
use super::processes::{ChildId, Halt, Processes, Program};
use crate::base::{JobId, Seconds, SimTime};
use crate::engine::{End, World};
use crate::model::{Failure, Holding, Outcome};

/// The trace's clock, running `speed_up` times as fast as the wall's.
#[derive(Clone, Copy)]
pub struct WallClock {
    pub began: Instant,
    pub origin: SimTime,
    pub speed_up: f64,
}

impl WallClock {
    pub fn time_at(&self, instant: Instant) -> SimTime {
        self.origin
            + Seconds((instant.saturating_duration_since(self.began).as_secs_f64() * self.speed_up).round() as i64)
    }

    fn until(&self, time: SimTime) -> Duration {
        let seconds = (time - self.origin).clamp(Seconds::ZERO, Seconds::UNLIMITED).0 as f64 / self.speed_up;
        Duration::from_secs_f64(seconds).saturating_sub(self.began.elapsed())
    }
}

struct Running {
    pub job: JobId,
    /// Its devices, by their places among the real ones.
    places: Vec<usize>,
    kill_at: SimTime,
    life: Life,
    start: SimTime,
    /// Where the built-in load prints how long its work took.
    report: Option<File>,
}

enum Life {
    Process(ChildId, Outcome),
    Failed(Failure, SimTime),
    /// It was killed, or the run halted before it could start.
    NoProcess,
}

pub struct LiveWorld<'a> {
    launcher: Launcher<'a>,
    processes: &'a mut Processes,
    clock: WallClock,
    now: SimTime,
    /// In order of start.
    running: Vec<Running>,
    /// For each job that reported it: the seconds on the wall in which it held its devices and did no work.
    pub overheads: BTreeMap<JobId, f64>,
}

impl<'a> LiveWorld<'a> {
    pub fn new(launcher: Launcher<'a>, processes: &'a mut Processes, clock: WallClock) -> Self {
        Self { launcher, processes, clock, now: SimTime::LONG_AGO, running: Vec::new(), overheads: BTreeMap::new() }
    }

    /// When and how it ended by itself, if it has.
    fn exit_of(&self, running: &Running) -> Option<(SimTime, Outcome)> {
        match running.life {
            Life::Process(child, outcome) => {
                let exit = self.processes.exits.get(&child)?;
                Some((self.clock.time_at(exit.at), if exit.succeeded { outcome } else { Outcome::Failed }))
            }
            Life::Failed(_, at) => Some((at, Outcome::Failed)),
            Life::NoProcess => None,
        }
    }

    fn end_of(&self, running: &Running) -> SimTime {
        self.exit_of(running).map_or(running.kill_at, |(time, _)| time.min(running.kill_at))
    }

    /// The jobs that were running when the run halted, each with how it ended.
    pub fn cut_short(&self) -> Vec<(JobId, Outcome)> {
        let is_lost = |&place: &usize| self.processes.halt == Some(Halt::Lost(self.launcher.gpus[place].uuid.clone()));
        let outcome = |running: &Running| match self.exit_of(running) {
            _ if running.places.iter().any(is_lost) => Outcome::NodeFail,
            exit => exit.map_or(Outcome::Cancelled, |(_, outcome)| outcome),
        };
        self.running.iter().map(|running| (running.job, outcome(running))).collect()
    }

    /// From the moment at which the scheduler started it to its exit, less the work that it reports.
    fn overhead_of(&self, running: &Running) -> Option<f64> {
        let (Life::Process(child, _), Some(mut report)) = (&running.life, running.report.as_ref()) else { return None };
        let mut printed = String::new();
        report.rewind().and_then(|()| report.read_to_string(&mut printed)).ok()?;
        let exited = self.processes.exits.get(child)?.at.saturating_duration_since(self.clock.began).as_secs_f64();
        let started = (running.start - self.clock.origin).0 as f64 / self.clock.speed_up;
        Some((exited - started - printed.trim().parse::<f64>().ok()?).max(0.0))
    }

    fn launch(
        &mut self,
        now: SimTime,
        job: JobId,
        holdings: &[Holding],
        places: &[usize],
    ) -> Result<(Life, Option<File>), Halt> {
        self.processes.halt.clone().map_or(Ok(()), Err)?;
        let is_ours = |place: &&usize| self.running.iter().any(|running| running.places.contains(place));
        for gpu in places.iter().filter(|place| !is_ours(place)).map(|&place| self.launcher.gpus[place]) {
            gpu.handle.read().map_err(|_| Halt::Lost(gpu.uuid.clone()))?;
            gpu.falls_idle().then_some(()).ok_or_else(|| Halt::TakenByOthers(gpu.uuid.clone()))?;
        }
        let errand = match self.launcher.errand(job, holdings) {
            Ok(errand) => errand,
            Err(failure) => return Ok((Life::Failed(failure, now + Seconds::ONE), None)),
        };
        let gpus: Vec<_> = places.iter().map(|&place| self.launcher.gpus[place]).collect();
        let not_started = |error| Halt::Broken(format!("a process could not be started: {error}"));
        let report =
            matches!(errand.program, Program::Load(_)).then(tempfile::tempfile).transpose().map_err(not_started)?;
        let child =
            self.processes.start(&errand.program, &gpus, &errand.variables, report.as_ref()).map_err(not_started)?;
        Ok((Life::Process(child, errand.outcome_if_it_succeeds), report))
    }
}

impl World for LiveWorld<'_> {
    fn start(&mut self, now: SimTime, job: JobId, holdings: &[Holding], kill_at: SimTime) {
        let places = self.launcher.places(holdings);
        let (life, report) = self.launch(now, job, holdings, &places).unwrap_or_else(|halt| {
            self.processes.halt.get_or_insert(halt);
            (Life::NoProcess, None)
        });
        self.running.push(Running { job, places, kill_at, life, start: now, report });
    }

    fn stop(&mut self, job: JobId, at: SimTime) {
        self.running.iter_mut().filter(|running| running.job == job).for_each(|running| running.kill_at = at);
    }

    /// Never called: a live run is refused if its site has a Prolog's delay or gang scheduling.
    fn pause(&mut self, _: SimTime, _: JobId, _: SimTime) {}

    fn advance(&mut self, limit: SimTime) -> Option<SimTime> {
        loop {
            let first_end = self.running.iter().map(|running| self.end_of(running)).fold(limit, SimTime::min);
            let next = first_end.max(self.now + Seconds::ONE).min(limit);
            if self.processes.halt.is_some() {
                return None;
            } else if !self.processes.listen(self.clock.until(next)) {
                self.now = next;
                return Some(next);
            }
        }
    }

    /// A job has ended only once all its processes are gone, so its devices are never held twice.
    fn next_end(&mut self, now: SimTime) -> Option<End> {
        let place = self.running.iter().position(|running| self.end_of(running) <= now)?;
        let overdue =
            self.running.iter().filter(|running| running.kill_at <= now).filter_map(|running| match running.life {
                Life::Process(child, _) if !self.processes.exits.contains_key(&child) => Some(child),
                _ => None,
            });
        let overdue: Vec<_> = overdue.collect();
        for running in &mut self.running {
            if matches!(running.life, Life::Process(child, _) if overdue.contains(&child)) {
                running.life = Life::NoProcess;
            }
        }
        if !self.processes.stop(&overdue) {
            return None;
        }
        let running = self.running.remove(place);
        self.overheads.extend(self.overhead_of(&running).map(|seconds| (running.job, seconds)));
        let mut exit = self.exit_of(&running).filter(|&(time, _)| time <= running.kill_at).map(|(_, outcome)| outcome);
        // A process usually dies of a lost card before the next sample shows the loss.
        let mut gpus = running.places.iter().map(|&place| self.launcher.gpus[place]);
        if let Some(lost) = gpus.find(|gpu| exit == Some(Outcome::Failed) && gpu.handle.read().is_err()) {
            self.processes.halt.get_or_insert(Halt::Lost(lost.uuid.clone()));
            exit = Some(Outcome::NodeFail);
        }
        let failure = if let Life::Failed(failure, _) = running.life { Some(failure) } else { None };
        Some(End { job: running.job, exit, failure, busy: None })
    }
}
