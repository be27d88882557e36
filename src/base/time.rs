//! Whole seconds, as instants and as spans.

use std::ops::{Add, AddAssign, Mul, Sub};

/// An instant on the trace's own clock: Unix time for sacct, an offset for the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SimTime(pub i64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Seconds(pub i64);

impl Seconds {
    pub const ZERO: Self = Self(0);
    pub const ONE: Self = Self(1);
    pub const MINUTE: Self = Self(60);
    pub const HOUR: Self = Self(3600);
    pub const DAY: Self = Self(86_400);
    pub const WEEK: Self = Self(7 * 86_400);
    pub const YEAR: Self = Self(365 * 86_400);
    /// The longest run time, limit or span of a trace that the readers accept.
    pub const LONGEST: Self = Self(50 * Self::YEAR.0);
    /// Slurm's `UNLIMITED`: longer than any span, yet safe to add to an instant.
    pub const UNLIMITED: Self = Self(1 << 36);

    pub fn round_up_to_minutes(self) -> Self {
        if self == Self::UNLIMITED { self } else { Self((self.0 + 59) / 60 * 60) }
    }

    /// To the nearest second, and no longer than [`Self::LONGEST`].
    pub fn scaled(self, factor: f64) -> Self {
        if self == Self::UNLIMITED { self } else { Self((self.0 as f64 * factor).round() as i64).min(Self::LONGEST) }
    }

    pub fn hours(self) -> f64 {
        self.0 as f64 / 3600.0
    }
}

impl SimTime {
    /// Later than any event, yet safe to add a span to.
    pub const NEVER: Self = Self(1 << 60);
    pub const LONG_AGO: Self = Self(-(1 << 60));

    /// The last instant at or before this one on the grid `origin + n * step`.
    pub fn floor(self, origin: Self, step: Seconds) -> Self {
        Self(self.0 - (self.0 - origin.0).rem_euclid(step.0))
    }

    /// The first instant at or after this one on the grid `origin + n * step`.
    pub fn ceil(self, origin: Self, step: Seconds) -> Self {
        (self + step - Seconds::ONE).floor(origin, step)
    }
}

impl Add<Seconds> for SimTime {
    type Output = Self;

    fn add(self, span: Seconds) -> Self {
        Self(self.0 + span.0)
    }
}

impl Sub<Seconds> for SimTime {
    type Output = Self;

    fn sub(self, span: Seconds) -> Self {
        Self(self.0 - span.0)
    }
}

impl Sub for SimTime {
    type Output = Seconds;

    fn sub(self, earlier: Self) -> Seconds {
        Seconds(self.0 - earlier.0)
    }
}

impl Add for Seconds {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Seconds {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Seconds {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<i64> for Seconds {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self(self.0 * times)
    }
}

/// Ties a trace's clock to the calendar.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    /// The Unix epoch, on the trace's clock. Backfill's grid and usage resets are aligned to it.
    pub epoch: SimTime,
    /// When the controller comes up. Its timers count from here.
    pub start: SimTime,
}

impl Clock {
    /// Midnight, UTC, on the Monday of the week of `time`.
    pub fn monday_of(self, time: SimTime) -> SimTime {
        time.floor(self.epoch + Seconds::DAY * 4, Seconds::WEEK)
    }
}
