//! The World in which time is a wall clock and a job is a process.

use std::time::{Duration, Instant};

use super::crew::{ChildId, Crew, Halt};
use super::launcher::Launcher;
use crate::engine::{End, World};
use crate::model::{Failure, Holding, JobId, Outcome, Seconds, SimTime};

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
    job: JobId,
    /// Its devices, by their places among the real ones.
    places: Vec<usize>,
    kill_at: SimTime,
    life: Life,
}

enum Life {
    Process(ChildId, Outcome),
    Failed(Failure, SimTime),
    /// It was killed, or the run halted before it could start.
    NoProcess,
}

pub struct LiveWorld<'a> {
    launcher: Launcher<'a>,
    crew: &'a mut Crew,
    clock: WallClock,
    now: SimTime,
    /// In order of start.
    running: Vec<Running>,
}

impl<'a> LiveWorld<'a> {
    pub fn new(launcher: Launcher<'a>, crew: &'a mut Crew, clock: WallClock) -> Self {
        Self { launcher, crew, clock, now: SimTime::LONG_AGO, running: Vec::new() }
    }

    /// When and how it ended by itself, if it has.
    fn exit_of(&self, running: &Running) -> Option<(SimTime, Outcome)> {
        match running.life {
            Life::Process(child, outcome) => {
                let exit = self.crew.exits.get(&child)?;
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
        let is_lost = |&place: &usize| self.crew.halt == Some(Halt::Lost(self.launcher.gpus[place].uuid.clone()));
        let outcome = |running: &Running| match self.exit_of(running) {
            _ if running.places.iter().any(is_lost) => Outcome::NodeFail,
            exit => exit.map_or(Outcome::Cancelled, |(_, outcome)| outcome),
        };
        self.running.iter().map(|running| (running.job, outcome(running))).collect()
    }

    fn launch(&mut self, now: SimTime, job: JobId, holdings: &[Holding], places: &[usize]) -> Result<Life, Halt> {
        self.crew.halt.clone().map_or(Ok(()), Err)?;
        let is_ours = |place: &&usize| self.running.iter().any(|running| running.places.contains(place));
        for gpu in places.iter().filter(|place| !is_ours(place)).map(|&place| self.launcher.gpus[place]) {
            gpu.handle.read().map_err(|_| Halt::Lost(gpu.uuid.clone()))?;
            gpu.falls_idle().then_some(()).ok_or_else(|| Halt::TakenByOthers(gpu.uuid.clone()))?;
        }
        let errand = match self.launcher.errand(job, holdings) {
            Ok(errand) => errand,
            Err(failure) => return Ok(Life::Failed(failure, now + Seconds::ONE)),
        };
        let gpus: Vec<_> = places.iter().map(|&place| self.launcher.gpus[place]).collect();
        let child = self.crew.start(&errand.program, &gpus, &errand.variables, None);
        let child = child.map_err(|error| Halt::Broken(format!("a process could not be started: {error}")))?;
        Ok(Life::Process(child, errand.outcome_if_it_succeeds))
    }
}

impl World for LiveWorld<'_> {
    fn start(&mut self, now: SimTime, job: JobId, holdings: &[Holding], kill_at: SimTime) {
        let places = self.launcher.places(holdings);
        let life = self.launch(now, job, holdings, &places).unwrap_or_else(|halt| {
            self.crew.halt.get_or_insert(halt);
            Life::NoProcess
        });
        self.running.push(Running { job, places, kill_at, life });
    }

    fn stop(&mut self, job: JobId, at: SimTime) {
        self.running.iter_mut().filter(|running| running.job == job).for_each(|running| running.kill_at = at);
    }

    fn advance(&mut self, limit: SimTime) -> Option<SimTime> {
        loop {
            let first_end = self.running.iter().map(|running| self.end_of(running)).fold(limit, SimTime::min);
            let next = first_end.max(self.now + Seconds::ONE).min(limit);
            if self.crew.halt.is_some() {
                return None;
            } else if !self.crew.listen(self.clock.until(next)) {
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
                Life::Process(child, _) if !self.crew.exits.contains_key(&child) => Some(child),
                _ => None,
            });
        let overdue: Vec<_> = overdue.collect();
        for running in &mut self.running {
            if matches!(running.life, Life::Process(child, _) if overdue.contains(&child)) {
                running.life = Life::NoProcess;
            }
        }
        if !self.crew.stop(&overdue) {
            return None;
        }
        let running = self.running.remove(place);
        let mut exit = self.exit_of(&running).filter(|&(time, _)| time <= running.kill_at).map(|(_, outcome)| outcome);
        // A process usually dies of a lost card before the next sample shows the loss.
        let mut gpus = running.places.iter().map(|&place| self.launcher.gpus[place]);
        if let Some(lost) = gpus.find(|gpu| exit == Some(Outcome::Failed) && gpu.handle.read().is_err()) {
            self.crew.halt.get_or_insert(Halt::Lost(lost.uuid.clone()));
            exit = Some(Outcome::NodeFail);
        }
        let failure = if let Life::Failed(failure, _) = running.life { Some(failure) } else { None };
        Some(End { job: running.job, exit, failure, busy: None })
    }
}
