//! How long the queue takes to get over a maintenance window.

use std::ops::Range;

use super::hardware;
use crate::base::{Seconds, SimTime};
use crate::model::Run;

/// For the first window in the period: the time from its end until no more jobs wait than usually did before its drain.
/// `None` if there is no window.
pub fn time_to_recover(Run { site, trace, ledger }: Run, period: &Range<SimTime>) -> Option<Seconds> {
    let window = site
        .operations
        .maintenance
        .iter()
        .map(|window| &window.first)
        .filter(|first| period.contains(&first.start))
        .min_by_key(|first| first.start)?;
    let limits = trace.jobs.iter().filter_map(|job| job.ask.time_limit).filter(|&limit| limit < Seconds::UNLIMITED);
    let before = period.start..(window.start - limits.max().unwrap_or(Seconds::DAY)).max(period.start);
    let waited_before = ledger
        .attempts
        .iter()
        .map(|attempt| hardware::hours_within(&before, attempt.eligible, attempt.start))
        .sum::<f64>();
    let usual = (waited_before / (before.end - before.start).hours().max(1e-9)).ceil() as i64;
    let mut changes: Vec<_> = ledger
        .attempts
        .iter()
        .flat_map(|attempt| [(attempt.eligible, 1), (attempt.start, -1)])
        .chain([(window.end, 0)])
        .collect();
    changes.sort_unstable();
    let mut waiting = 0;
    changes.chunk_by(|a, b| a.0 == b.0).find_map(|at_once| {
        waiting += at_once.iter().map(|(_, change)| change).sum::<i64>();
        (at_once[0].0 >= window.end && waiting <= usual).then(|| at_once[0].0 - window.end)
    })
}
