//! Times at which nodes are reserved or out of service.

use std::ops::Range;

use super::{Access, NodeSet, Seconds, SimTime};

#[derive(Clone, Debug)]
pub struct Reservation {
    pub name: String,
    pub nodes: NodeSet,
    pub first: Range<SimTime>,
    pub repeats_every: Option<Seconds>,
    pub users: Access,
    pub accounts: Access,
    /// FLEX: its jobs may go outside its nodes and times.
    pub flexible: bool,
    /// MAGNETIC: it draws in permitted jobs unasked.
    pub magnetic: bool,
    /// TIME_FLOAT: its start stays this far ahead.
    pub floats_ahead: Option<Seconds>,
}

impl Reservation {
    /// The occurrence that is under way at `time`, or else the next. A floating one is placed from `now`.
    pub fn occurrence(&self, now: SimTime, time: SimTime) -> Option<Range<SimTime>> {
        let length = self.first.end - self.first.start;
        let end = match (self.floats_ahead, self.repeats_every) {
            (Some(ahead), _) => now + ahead + length,
            (None, Some(period)) if time >= self.first.end => (time + Seconds::ONE).ceil(self.first.end, period),
            _ => self.first.end,
        };
        (end > time).then(|| end - length..end)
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
