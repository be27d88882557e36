//! What the rules report to whoever keeps the queue in order, and to the observer.

use std::ops::Range;

use smallvec::SmallVec;

use super::entry::Entry;
use super::record::PendingId;
use crate::base::{JobId, Seconds, SimTime};
use crate::model::Reason;

pub enum Change {
    /// A job joins the queue, with one entry for each partition that it may use.
    Queued(PendingId, SmallVec<[Entry; 1]>),
    /// A job leaves the queue, where it had so many entries.
    Dequeued(PendingId, u32),
    /// A queued job begins to gain age. Its priority stays as it is until the next tick.
    AccrualBegan(PendingId, u32),
    /// A tick has made every queued job's priority out of date.
    PrioritiesDue,
    /// A job stays out of the queue for this reason.
    SetAside { job: PendingId, reason: Reason, is_eligible: bool },
    /// A job of a warm start has in truth been eligible since then.
    Backdated(PendingId, SimTime),
    /// These tasks wait no longer. `launch` is the place among the decisions of a start that needs a reason.
    /// It counts as waiting for `boot` longer.
    WaitEnded { job: PendingId, tasks: Range<JobId>, launch: Option<usize>, boot: Seconds },
    /// A record is gone, and its id may be used again.
    Dropped(PendingId),
    /// A node went down, came back or changed its devices.
    NodeChanged,
}
