//! The World in which time jumps from event to event.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use super::device_sharing::DeviceSharing;
use super::sharing::Progress;
use super::world::{End, World};
use crate::base::{Id, IdVec, JobId, JobMap, Seconds, SimTime};
use crate::model::{Failure, Holding, Outcome, Site, Trace};

struct Working {
    /// Counts starts, and so orders the ends of one second.
    serial: u32,
    start: SimTime,
    done_at: SimTime,
    kill_at: SimTime,
    paused_until: SimTime,
    /// When the site ends it for being idle.
    reaped_at: SimTime,
    failure: Option<Failure>,
    /// How it ends if nothing stops it.
    exit: Outcome,
    /// Only for a job whose speed follows its devices.
    paced: Option<Box<Paced>>,
}

/// The work that a job had left at `since`, and how it has been going from then.
struct Paced {
    since: SimTime,
    work_left: f64,
    busy_seconds: f64,
    progress: Progress,
}

impl Working {
    fn event(&self, job: JobId) -> Reverse<Due> {
        let time = self.done_at.min(self.kill_at).min(self.reaped_at);
        Reverse(Due::new(time, self.serial, job))
    }
}

/// An end's time, serial and job in one number, which compares with no branch.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Due(i128);

impl Due {
    pub fn new(time: SimTime, serial: u32, job: JobId) -> Self {
        Self(i128::from(time.0) << 64 | i128::from(serial) << 32 | job.index() as i128)
    }

    pub fn time(self) -> SimTime {
        SimTime((self.0 >> 64) as i64)
    }

    pub fn job(self) -> JobId {
        JobId::at(self.0 as u32 as usize)
    }
}

impl Paced {
    fn catch_up(&mut self, now: SimTime) {
        let elapsed = (now - self.since).0.max(0) as f64;
        self.work_left = (self.work_left - elapsed / self.progress.slowdown).max(0.0);
        self.busy_seconds += elapsed * self.progress.busy;
        self.since = self.since.max(now);
    }

    fn done_at(&self) -> SimTime {
        self.since + Seconds((self.work_left * self.progress.slowdown).round() as i64).min(Seconds::LONGEST)
    }
}

pub struct SimulatedWorld<'a> {
    site: &'a Site,
    trace: &'a Trace,
    device_sharing: DeviceSharing<'a>,
    /// Empty unless the run is set beside a live one.
    start_delays: IdVec<JobId, Seconds>,
    working: JobMap<Working>,
    /// An end that has been superseded is dropped when it surfaces.
    ends: BinaryHeap<Reverse<Due>>,
    any_superseded: bool,
    /// Whether the first of `ends` may be one.
    is_first_in_doubt: bool,
    /// The work that stopped jobs had done by their last checkpoints.
    saved: FxHashMap<JobId, Seconds>,
    starts: u32,
}

impl<'a> SimulatedWorld<'a> {
    pub fn new(site: &'a Site, trace: &'a Trace) -> Self {
        Self {
            site,
            trace,
            saved: FxHashMap::default(),
            device_sharing: DeviceSharing::new(site, trace),
            start_delays: IdVec::default(),
            working: JobMap::default(),
            ends: BinaryHeap::new(),
            any_superseded: false,
            is_first_in_doubt: false,
            starts: 0,
        }
    }

    /// Jobs with a class begin their work only this long after they start.
    pub fn with_start_delays(self, start_delays: IdVec<JobId, Seconds>) -> Self {
        Self { start_delays, ..self }
    }

    #[inline(always)]
    fn first_end(&mut self) -> Option<(SimTime, JobId)> {
        loop {
            let event = *self.ends.peek()?;
            let (time, job) = (event.0.time(), event.0.job());
            if !self.is_first_in_doubt || self.working.get(job).is_some_and(|working| working.event(job) == event) {
                self.is_first_in_doubt = false;
                return Some((time, job));
            }
            self.ends.pop();
        }
    }

    fn work_left(&self, job: JobId) -> Seconds {
        let saved = if self.saved.is_empty() { None } else { self.saved.get(&job) };
        self.trace.jobs[job].work.run_time - saved.copied().unwrap_or_default()
    }

    /// A job that was stopped after doing `done` in `elapsed` keeps the part up to its last checkpoint.
    #[inline(never)]
    fn save(&mut self, job: JobId, done: Seconds, elapsed: Seconds) {
        if let Some(every) =
            self.site.checkpoint_every(self.device_sharing.class_of(job)).filter(|&every| every <= elapsed)
        {
            let kept = (elapsed.0 - elapsed.0 % every.0) as f64 / elapsed.0 as f64;
            *self.saved.entry(job).or_default() += done.scaled(kept);
        }
    }

    #[inline(never)]
    fn change_pace(&mut self, now: SimTime) {
        while let Some((job, progress)) = self.device_sharing.next_change() {
            let start_delay = if self.start_delays.is_empty() { Seconds::ZERO } else { self.start_delays[job] };
            let (since, work_left) = (now + start_delay, self.work_left(job).0 as f64);
            let Some(working) = self.working.get_mut(job) else { continue };
            let paced =
                working.paced.get_or_insert_with(|| Box::new(Paced { since, work_left, busy_seconds: 0.0, progress }));
            paced.catch_up(now);
            paced.progress = progress;
            let (done_at, before) = (paced.done_at(), working.event(job));
            working.done_at = done_at;
            if working.event(job) != before {
                self.ends.push(working.event(job));
                (self.any_superseded, self.is_first_in_doubt) = (true, true);
            }
        }
    }

    #[inline]
    fn take_end(&mut self, now: SimTime) -> Option<End> {
        let (_, job) = self.first_end().filter(|&(time, _)| time <= now)?;
        self.ends.pop();
        self.is_first_in_doubt = self.any_superseded;
        let Working { start, done_at, kill_at, reaped_at, failure, exit, paced, .. } = self.working.remove(job)?;
        let mut done = now - start;
        let busy = paced.map(|mut paced| {
            self.device_sharing.unseat(job);
            self.change_pace(now);
            paced.catch_up(now);
            done = self.work_left(job) - Seconds(paced.work_left.round() as i64);
            (paced.busy_seconds / (now - start).0.max(1) as f64) as f32
        });
        let exit = match () {
            _ if reaped_at < done_at.min(kill_at) => Some(Outcome::Cancelled),
            _ if done_at > kill_at => None,
            _ => Some(exit),
        };
        if exit.is_none() {
            self.save(job, done, now - start);
        }
        Some(End { job, exit, failure, busy: busy.or(failure.map(|_| 0.0)) })
    }
}

impl World for SimulatedWorld<'_> {
    #[inline]
    fn start(&mut self, now: SimTime, job: JobId, holdings: &[Holding], kill_at: SimTime) {
        self.starts += 1;
        let failure = self.device_sharing.seat(job, holdings).err();
        let (run_time, exit) = match failure {
            Some(_) => (Seconds::ONE, Outcome::Failed),
            None => (self.work_left(job), self.trace.jobs[job].work.exit),
        };
        let idle = self.site.operations.end_idle_after.zip(self.trace.jobs[job].work.active_for());
        let reaped_at = idle.map_or(SimTime::NEVER, |(allowed, active)| now + active + allowed);
        let (serial, done_at) = (self.starts, now + run_time);
        let working =
            Working { serial, start: now, done_at, kill_at, paused_until: now, reaped_at, failure, exit, paced: None };
        self.ends.push(working.event(job));
        self.working.insert(job, working);
        if self.device_sharing.class_of(job).is_some() {
            self.change_pace(now);
        }
    }

    fn stop(&mut self, job: JobId, at: SimTime) {
        if let Some(working) = self.working.get_mut(job) {
            working.kill_at = at;
            self.ends.push(working.event(job));
            (self.any_superseded, self.is_first_in_doubt) = (true, true);
        }
    }

    fn pause(&mut self, now: SimTime, job: JobId, until: SimTime) {
        let Some(working) = self.working.get_mut(job) else { return };
        let later = until - std::mem::replace(&mut working.paused_until, until).max(now);
        (working.done_at, working.reaped_at) = (working.done_at + later, working.reaped_at + later);
        if let Some(paced) = &mut working.paced {
            paced.catch_up(now);
            paced.since = until;
        }
        self.ends.push(working.event(job));
        (self.any_superseded, self.is_first_in_doubt) = (true, true);
    }

    #[inline]
    fn advance(&mut self, limit: SimTime) -> Option<SimTime> {
        Some(self.first_end().map_or(limit, |(time, _)| time.min(limit)))
    }

    #[inline(always)]
    fn next_end(&mut self, now: SimTime) -> Option<End> {
        self.ends.peek().filter(|Reverse(due)| due.time() <= now)?;
        self.take_end(now)
    }
}
