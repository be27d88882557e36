//! When each of the controller's periodic jobs runs (sched_config.html).

use crate::base::{Clock, Seconds, SimTime};
use crate::model::{MainScheduler, Site, VersionChange};

/// Time limits are enforced this often.
const LIMIT_CHECK_PERIOD: Seconds = Seconds(30);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Limited,
    Full,
}

pub struct Timers {
    main: MainScheduler,
    /// The Unix epoch, to which backfill aligns its times.
    pub epoch: SimTime,
    pub origin: SimTime,
    tick_period: Seconds,
    next_tick: SimTime,
    next_full_pass: SimTime,
    last_full_pass: SimTime,
    last_timer_pass: SimTime,
    pass_requested: bool,
    pass_at_once: bool,
    backfill_interval: Option<Seconds>,
    last_backfill: SimTime,
    next_reservation_boundary: SimTime,
    /// When something last happened that backfill counts as a change, priority ticks included.
    last_change: SimTime,
    /// When something last happened that can let a job start, other than ticks and repeating reservations.
    pub last_event: SimTime,
    /// How many changes other than ticks there have been, and how many ticks have found jobs in the queue.
    pub events: u64,
    pub ticks: u64,
}

impl Timers {
    pub fn new(site: &Site, clock: Clock) -> Self {
        let policy = &site.policy;
        let origin = clock.start + Seconds(i64::from(!policy.version.has(VersionChange::TimersStartAtOnce)));
        let first = |period: Option<Seconds>| period.map_or(SimTime::NEVER, |period| origin + period);
        Self {
            main: policy.main,
            epoch: clock.epoch,
            origin,
            tick_period: policy.priority.calc_period,
            next_tick: first(policy.priority.multifactor.then_some(policy.priority.calc_period)),
            next_full_pass: first(policy.main.interval),
            last_full_pass: SimTime::LONG_AGO,
            last_timer_pass: SimTime::LONG_AGO,
            pass_requested: false,
            pass_at_once: false,
            backfill_interval: policy.backfill.interval,
            last_backfill: origin,
            next_reservation_boundary: next_boundary(site, clock.start),
            last_change: origin,
            last_event: origin,
            events: 0,
            ticks: 0,
        }
    }

    /// The first check of time limits at or after `time`.
    pub fn limit_check_from(&self, time: SimTime) -> SimTime {
        time.ceil(self.origin, LIMIT_CHECK_PERIOD)
    }

    /// The queue has changed in a way that wakes neither scheduler, as when a begin time arrives.
    pub fn note_quiet_event(&mut self, now: SimTime) {
        self.last_event = now;
        self.events += 1;
    }

    pub fn note_event(&mut self, now: SimTime) {
        self.last_change = now;
        self.note_quiet_event(now);
    }

    pub fn note_tick(&mut self, now: SimTime) {
        self.last_change = now;
        self.ticks += 1;
    }

    /// A number that rises with every change.
    pub fn revision(&self) -> u64 {
        self.events + self.ticks
    }

    /// Asks for a main pass once `batch_sched_delay` allows it.
    pub fn request_pass(&mut self) {
        self.pass_requested = self.main.interval.is_some();
    }

    /// Asks for a main pass in this very second, unless `defer` is set.
    pub fn demand_pass(&mut self) {
        if self.main.defer {
            self.request_pass();
        } else {
            self.pass_at_once = self.main.interval.is_some();
        }
    }

    /// Advances past the full passes that were slept through.
    pub fn catch_up(&mut self, now: SimTime) {
        if let Some(interval) = self.main.interval.filter(|_| self.next_full_pass < now) {
            self.finish_full_pass((now - Seconds::ONE).floor(self.origin, interval), interval);
        }
    }

    fn finish_full_pass(&mut self, time: SimTime, interval: Seconds) {
        self.last_timer_pass = time;
        self.last_full_pass = time;
        self.next_full_pass = time + interval;
    }

    pub fn take_tick(&mut self, now: SimTime) -> bool {
        let due = now >= self.next_tick;
        if due {
            self.next_tick = now + self.tick_period;
        }
        due
    }

    pub fn take_reservation_boundary(&mut self, now: SimTime, site: &Site) -> bool {
        let due = now >= self.next_reservation_boundary;
        if due {
            self.next_reservation_boundary = next_boundary(site, now);
            self.last_change = now;
            self.events += 1;
        }
        due
    }

    pub fn take_immediate_pass(&mut self) -> bool {
        std::mem::take(&mut self.pass_at_once)
    }

    pub fn take_timer_pass(&mut self, now: SimTime) -> Option<Depth> {
        let depth = match self.main.interval {
            Some(interval) if now >= self.next_full_pass => {
                self.finish_full_pass(now, interval);
                Depth::Full
            }
            _ if self.pass_requested && now >= self.next_requested_pass() => Depth::Limited,
            _ => return None,
        };
        self.last_timer_pass = now;
        self.pass_requested = false;
        Some(depth)
    }

    fn next_requested_pass(&self) -> SimTime {
        self.last_timer_pass + self.main.batch_delay.max(Seconds::ONE)
    }

    /// Backfill sleeps, then runs as soon as something has changed in or since the second of its last pass.
    fn next_backfill(&self) -> SimTime {
        let interval = self.backfill_interval.filter(|_| self.last_change >= self.last_backfill);
        interval.map_or(SimTime::NEVER, |interval| self.last_backfill + interval)
    }

    pub fn take_backfill(&mut self, now: SimTime) -> bool {
        let due = now >= self.next_backfill();
        if due {
            self.last_backfill = now;
        }
        due
    }

    /// When the next timer fires. `with_full_passes` is false if those of `sched_interval` may be slept through,
    /// and `with_backfill` while CompleteWait holds it back.
    pub fn next_wake(&self, with_full_passes: bool, with_backfill: bool) -> SimTime {
        let main_pass = match self.pass_requested {
            true => self.next_full_pass.min(self.next_requested_pass()),
            false if with_full_passes => self.next_full_pass,
            false => SimTime::NEVER,
        };
        let backfill = if with_backfill { self.next_backfill() } else { SimTime::NEVER };
        main_pass.min(self.next_reservation_boundary).min(self.next_tick).min(backfill)
    }

    /// Whether both schedulers have seen the state as it will stay, past every reservation that could be in the way.
    pub fn all_passes_have_looked(&self, site: &Site) -> bool {
        let fixed = site.reservations.iter().filter(|reservation| reservation.floats_ahead.is_none());
        let ends = fixed.filter_map(|reservation| {
            let next = reservation.occurrence(self.last_event, self.last_event)?;
            Some(next.end + reservation.repeats_every.unwrap_or_default())
        });
        let calm_from = ends.max().unwrap_or(self.last_event);
        let backfill_is_spent = self.next_backfill() == SimTime::NEVER && self.next_reservation_boundary > calm_from;
        (self.main.interval.is_none() || self.last_full_pass > calm_from)
            && (self.last_backfill > calm_from || backfill_is_spent)
    }
}

fn next_boundary(site: &Site, now: SimTime) -> SimTime {
    let fixed = site.reservations.iter().filter(|reservation| reservation.floats_ahead.is_none());
    let occurrences = fixed.filter_map(|reservation| reservation.occurrence(now, now));
    let creations = site.reservations.iter().map(|reservation| reservation.created).filter(|&time| time > now);
    occurrences
        .map(|next| if next.start > now { next.start } else { next.end })
        .chain(creations)
        .min()
        .unwrap_or(SimTime::NEVER)
}
