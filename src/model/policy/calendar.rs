//! Weekly timetables, and times at which nodes are reserved or out of service.

use std::ops::Range;

use super::access::Access;
use crate::base::{DeviceSet, NodeId, NodeSet, Seconds, SimTime};

/// Some of the 52 weeks after a Monday at midnight, and the same of every 52 that follow.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Weeks {
    pub origin: SimTime,
    /// A bit for each. Never zero.
    pub chosen: u64,
}

impl Weeks {
    pub const IN_YEAR: u32 = 52;
    pub const YEAR: Seconds = Seconds(Seconds::WEEK.0 * Self::IN_YEAR as i64);

    pub fn all_from(origin: SimTime) -> Self {
        Self { origin, chosen: (1 << Self::IN_YEAR) - 1 }
    }

    pub fn are_all(self) -> bool {
        self == Self::all_from(self.origin)
    }

    pub fn contains(self, time: SimTime) -> bool {
        self.chosen >> ((time - self.origin).0.rem_euclid(Self::YEAR.0) / Seconds::WEEK.0) & 1 == 1
    }
}

#[derive(Clone, Debug)]
pub struct Timetable {
    /// From Monday at midnight. One may run into the next week.
    pub hours: Vec<Range<Seconds>>,
    pub weeks: Weeks,
}

impl Timetable {
    /// Those that begin in the week of `time`.
    pub fn in_week_of(&self, time: SimTime) -> impl Iterator<Item = Range<SimTime>> {
        let monday = time.floor(self.weeks.origin, Seconds::WEEK);
        let hours = self.hours.iter().filter(move |_| self.weeks.contains(monday));
        hours.map(move |hours| monday + hours.start..monday + hours.end)
    }

    fn around(&self, time: SimTime) -> impl Iterator<Item = Range<SimTime>> {
        self.in_week_of(time - Seconds::WEEK).chain(self.in_week_of(time))
    }

    pub fn contains(&self, time: SimTime) -> bool {
        self.around(time).any(|stretch| stretch.contains(&time))
    }

    /// Nothing begins or ends between `after` and then.
    pub fn next_boundary(&self, after: SimTime) -> SimTime {
        let ends = self.around(after).flat_map(|stretch| [stretch.start, stretch.end]).filter(|&time| time > after);
        ends.fold((after + Seconds::ONE).ceil(self.weeks.origin, Seconds::WEEK), SimTime::min)
    }
}

#[derive(Clone, Debug)]
pub struct Reservation {
    pub name: String,
    pub nodes: NodeSet,
    pub first: Range<SimTime>,
    pub repeats_every: Option<Seconds>,
    /// A weekly one may skip the other weeks.
    pub only_in: Option<Weeks>,
    pub users: Access,
    pub accounts: Access,
    /// FLEX: its jobs may go outside its nodes and times.
    pub flexible: bool,
    /// MAGNETIC: it draws in permitted jobs unasked.
    pub magnetic: bool,
    /// TIME_FLOAT: its start stays this far ahead.
    pub floats_ahead: Option<Seconds>,
    /// MAINT: it keeps the jobs of all other reservations off its nodes.
    pub is_maintenance: bool,
    /// OVERLAP: only maintenance keeps its jobs off its nodes.
    pub overlaps: bool,
    /// It is in nobody's way before then.
    pub created: SimTime,
    /// Empty if it has its nodes whole.
    pub parts: Vec<ReservedPart>,
}

/// What a reservation of cores or GPUs has of one node.
#[derive(Clone, Copy, Debug)]
pub struct ReservedPart {
    pub node: NodeId,
    pub cpus: u32,
    pub devices: DeviceSet,
}

impl Reservation {
    /// One that admits nobody.
    pub fn closed(name: String, nodes: NodeSet, first: Range<SimTime>) -> Self {
        Self {
            name,
            nodes,
            first,
            repeats_every: None,
            only_in: None,
            users: Access::All,
            accounts: Access::All,
            flexible: false,
            magnetic: false,
            floats_ahead: None,
            is_maintenance: true,
            overlaps: false,
            created: SimTime::LONG_AGO,
            parts: Vec::new(),
        }
    }

    /// The occurrence that is under way at `time`, or else the next. A floating one is placed from `now`.
    pub fn occurrence(&self, now: SimTime, time: SimTime) -> Option<Range<SimTime>> {
        let length = self.first.end - self.first.start;
        let mut end = match (self.floats_ahead, self.repeats_every) {
            (Some(ahead), _) => now + ahead + length,
            (None, Some(period)) if time >= self.first.end => (time + Seconds::ONE).ceil(self.first.end, period),
            _ => self.first.end,
        };
        while self.only_in.is_some_and(|weeks| !weeks.contains(end - length)) {
            end = end + Seconds::WEEK;
        }
        (end > time && now >= self.created).then(|| end - length..end)
    }
}

#[derive(Clone, Debug)]
pub struct Outage {
    pub nodes: NodeSet,
    /// Ends at [`SimTime::NEVER`] if the nodes do not return.
    pub during: Range<SimTime>,
    pub kind: OutageKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutageKind {
    /// Running jobs finish.
    Drain,
    /// Running jobs end as `node_fail`.
    Down,
}
