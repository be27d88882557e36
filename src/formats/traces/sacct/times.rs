//! How long a job ran and was allowed to, with Elapsed checked against Start and End.

use super::columns::{Cells, Columns};
use crate::base::{Parsed, Seconds, SimTime};
use crate::io::Dates;
use crate::settings::values::{self, slurm_time};

/// A spreadsheet may drop the seconds of a date.
const ROUNDING: i64 = 60;
/// A longer gap between Elapsed and the clock is a wrong End, and no suspension.
const LONGEST_SUSPENSION: Seconds = Seconds(30 * Seconds::DAY.0);

/// A data frame writes `3 days 00:00:00`.
fn span(text: &str) -> Parsed<Seconds> {
    match text.as_bytes().contains(&b' ').then(|| text.split_once(" day")).flatten() {
        Some((days, clock)) => slurm_time(&format!("{days}-{}", clock.trim_start_matches(['s', ',', ' ']))),
        None => slurm_time(text.strip_suffix(".0").unwrap_or(text)),
    }
}

/// Slurm reads `3:30` as minutes and seconds, and a spreadsheet writes it for hours and minutes.
fn is_two_numbers(text: &str) -> bool {
    text.len() <= 6 && text.bytes().filter(|&byte| byte == b':').count() == 1 && !text.contains('-')
}

pub struct Duration {
    pub ran: Seconds,
    /// Longer for a job that was suspended.
    pub held_its_nodes: Seconds,
}

pub struct Timer {
    columns: Columns,
    dates: Dates,
    /// Whether `3:30` is hours and minutes, once a row has shown which it is.
    writes_hours_and_minutes: Option<bool>,
    pub has_clock_change: bool,
    pub has_wrong_elapsed: bool,
    /// Some Elapsed was two numbers, and nothing showed what they mean.
    pub has_unclear_elapsed: bool,
}

impl Timer {
    pub fn new(columns: Columns, dates: Dates) -> Self {
        let (has_clock_change, has_wrong_elapsed, has_unclear_elapsed) = Default::default();
        Self {
            columns,
            dates,
            writes_hours_and_minutes: None,
            has_clock_change,
            has_wrong_elapsed,
            has_unclear_elapsed,
        }
    }

    /// As stated, with no check.
    pub fn elapsed(&self, cells: Cells) -> Parsed<Option<Seconds>> {
        let in_seconds = cells.parse(self.columns.elapsed_seconds, "ElapsedRaw", values::seconds)?;
        in_seconds.map_or_else(|| cells.parse(self.columns.elapsed, "Elapsed", span), |span| Ok(Some(span)))
    }

    /// `ended` is its Start and End, if it has both and is over. Negative if only those are known, and are reversed.
    pub fn duration(&mut self, cells: Cells, ended: Option<(SimTime, SimTime)>) -> Parsed<Option<Duration>> {
        let steady = |span| Duration { ran: span, held_its_nodes: span };
        let is_unclear =
            cells.known(self.columns.elapsed_seconds).is_none() && is_two_numbers(cells.text(self.columns.elapsed));
        let (start, end, elapsed) = match (ended, self.elapsed(cells)) {
            (Some((start, end)), Ok(Some(elapsed))) if start <= end => (start, end, elapsed),
            (Some((start, end)), Ok(None) | Err(_)) => return Ok(Some(steady(end - start))),
            (_, elapsed) => {
                self.has_unclear_elapsed |= is_unclear && self.writes_hours_and_minutes.is_none();
                let factor = if is_unclear && self.writes_hours_and_minutes == Some(true) { 60 } else { 1 };
                return Ok(elapsed?.map(|elapsed| steady(elapsed * factor)));
            }
        };
        let by_clock = end - start;
        let gap = (by_clock - elapsed).0;
        if is_unclear && elapsed > Seconds::ZERO {
            let as_hours = (by_clock - elapsed * 60).0.abs();
            let is_hours = as_hours < gap.abs() && (as_hours + ROUNDING) % Seconds::DAY.0 <= 2 * ROUNDING;
            self.writes_hours_and_minutes = Some(is_hours);
            if is_hours {
                return Ok(Some(steady(by_clock)));
            }
        }
        if gap.abs() <= ROUNDING {
            return Ok(Some(steady(elapsed)));
        }
        if (gap.abs() - Seconds::HOUR.0).abs() <= ROUNDING && self.dates.clocks_may_have_changed(start.0, end.0) {
            self.has_clock_change = true;
            return Ok(Some(steady(elapsed)));
        }
        let are_only_days = [start, end].iter().all(|time| time.0 % Seconds::DAY.0 == 0) && gap.abs() < Seconds::DAY.0;
        let was_never_suspended = cells.parse(self.columns.suspended, "Suspended", span) == Ok(Some(Seconds::ZERO));
        // A spreadsheet's format for times drops whole days.
        let lost_its_days = elapsed == Seconds::ZERO || gap % Seconds::DAY.0 == 0;
        let is_end_wrong = are_only_days || gap > LONGEST_SUSPENSION.0;
        if gap > 0 && !is_end_wrong && !was_never_suspended && !lost_its_days {
            return Ok(Some(Duration { ran: elapsed, held_its_nodes: by_clock }));
        }
        self.has_wrong_elapsed = true;
        Ok(Some(steady(if is_end_wrong { elapsed } else { by_clock })))
    }

    /// Slurm's limits are whole minutes, and no job runs for many times its limit.
    pub fn time_limit(&self, cells: Cells, ran: Seconds) -> Parsed<Option<Seconds>> {
        let in_seconds = cells.parse(self.columns.limit_seconds, "the time limit", values::seconds)?;
        let stated = cells.parse(self.columns.limit, "Timelimit", span)?.map(|limit| {
            let is_impossible = || limit.0 % 60 != 0 || ran > limit + Seconds::MINUTE * 2;
            let is_hours = is_two_numbers(cells.text(self.columns.limit))
                && self.writes_hours_and_minutes.unwrap_or_else(is_impossible);
            if is_hours { limit * 60 } else { limit }
        });
        Ok(stated.or(in_seconds).filter(|&limit| limit > Seconds::ZERO))
    }
}
