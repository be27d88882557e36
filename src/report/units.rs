//! Numbers in units that suit them, each with its interval where it has one.

use crate::analysis::Estimate;
use crate::base::{Seconds, SimTime};
use crate::io::Dates;
use crate::model::Workload;
use crate::scenario::Input;

pub const ABSENT: &str = "-";

pub fn thousands(number: u64) -> String {
    let digits = number.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 job`, `2 jobs`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", thousands(number), if number == 1 { "" } else { "s" })
}

/// Seconds in the unit, and its name.
pub fn time_unit(seconds: f64) -> (f64, &'static str) {
    match seconds {
        ..120.0 => (1.0, "s"),
        ..7200.0 => (60.0, "min"),
        ..259_200.0 => (3600.0, "h"),
        _ => (86_400.0, "days"),
    }
}

fn scaled(estimate: Option<Estimate>, scale: f64, decimals: usize, unit: &str) -> String {
    let write = |number: f64| {
        if decimals == 0 {
            let whole = (number / scale).round();
            format!("{}{}", if whole < 0.0 { "-" } else { "" }, thousands(whole.abs() as u64))
        } else {
            format!("{:.decimals$}", number / scale)
        }
    };
    match estimate {
        None => ABSENT.into(),
        Some(estimate) => match estimate.interval().map(|ends| ends.map(write)).filter(|[low, high]| low != high) {
            Some([low, high]) => format!("{}{unit} ({low} to {high})", write(estimate.mean)),
            None => format!("{}{unit}", write(estimate.mean)),
        },
    }
}

/// The mean alone, for a headline.
pub fn rounded(estimate: Option<Estimate>) -> Option<Estimate> {
    estimate.map(|estimate| Estimate { margin: None, ..estimate })
}

/// The same, for a figure that is already written.
pub fn without_interval(text: &str) -> &str {
    text.split(" (").next().unwrap_or(text)
}

pub fn wait(estimate: Option<Estimate>) -> String {
    if estimate.and_then(|estimate| estimate.interval()).is_some_and(|[_, high]| high < 60.0) {
        return "under 1 min".into();
    }
    let seconds = estimate.map_or(0.0, |estimate| estimate.mean);
    let (scale, unit) = time_unit(seconds);
    scaled(estimate, scale, usize::from(scale > 1.0 && seconds / scale < 10.0), &format!(" {unit}"))
}

/// A change, with a sign on it and on each end of its interval.
pub fn signed_wait(change: Estimate) -> String {
    let (scale, unit) = time_unit(change.mean.abs());
    let decimals = usize::from(scale > 1.0 && change.mean.abs() / scale < 10.0);
    let write = |seconds: f64| format!("{:+.decimals$}", seconds / scale);
    let ends = change.interval().map(|ends| ends.map(write)).filter(|[low, high]| low != high);
    format!(
        "{} {unit}{}",
        write(change.mean),
        ends.map(|[low, high]| format!(" ({low} to {high})")).unwrap_or_default()
    )
}

pub fn duration(seconds: f64) -> String {
    wait(exactly(seconds)).replace(".0 ", " ")
}

pub fn percent(estimate: Option<Estimate>) -> String {
    let estimate = estimate.map(Estimate::of_share);
    scaled(estimate, 0.01, usize::from(estimate.is_some_and(|share| share.mean > 0.0 && share.mean < 0.095)), "%")
}

pub fn amount(estimate: Option<Estimate>) -> String {
    scaled(
        estimate,
        1.0,
        usize::from(
            estimate.is_some_and(|amount| amount.mean < 10.0 && (amount.mean - amount.mean.round()).abs() > 1e-6),
        ),
        "",
    )
}

/// To about three digits.
pub fn figure(estimate: Option<Estimate>) -> String {
    let size = estimate.map_or(0.0, |estimate| estimate.mean.abs());
    scaled(estimate, 1.0, usize::from(size < 100.0) + usize::from(size < 10.0), "")
}

pub fn exactly(mean: f64) -> Option<Estimate> {
    Some(Estimate::exactly(mean))
}

pub fn share(part: f64) -> String {
    percent(exactly(part))
}

pub fn seconds(seconds: Option<f64>) -> String {
    seconds.map_or(ABSENT.into(), duration)
}

/// In its two largest units, as `9 h 40 min`.
pub fn span(Seconds(seconds): Seconds) -> String {
    let parts = [(seconds / 86_400, "d"), (seconds / 3600 % 24, "h"), (seconds / 60 % 60, "min"), (seconds % 60, "s")];
    let first = parts.iter().position(|&(count, _)| count > 0).unwrap_or(3);
    let shown = parts[first..].iter().take(2).enumerate().filter(|&(place, &(count, _))| place == 0 || count > 0);
    shown.map(|(_, (count, unit))| format!("{count} {unit}")).collect::<Vec<_>>().join(" ")
}

/// A date for recorded jobs, and otherwise the day and time on the trace's own clock.
pub fn moment(input: &Input, time: SimTime) -> String {
    match &input.scenario.workload {
        Workload::Replay(trace) if trace.recording.is_some() => input.dates.write(time.0, "%Y-%m-%d %H:%M:%S"),
        _ => moment_in(input.dates, time),
    }
}

/// Whether the time is large enough to be Unix time.
pub fn is_dated(time: SimTime) -> bool {
    time.0 > 1 << 29
}

/// A date, or else a day of the trace.
pub fn moment_in(dates: Dates, time: SimTime) -> String {
    if is_dated(time) {
        dates.write(time.0, "%Y-%m-%d %H:%M:%S")
    } else {
        format!("day {} {}", time.0.div_euclid(86_400) + 1, Dates::default().write(time.0, "%H:%M:%S"))
    }
}

/// The first few, and how many more.
pub fn some_of(items: impl ExactSizeIterator<Item = String>, most: usize) -> String {
    let more = items.len().saturating_sub(most);
    let mut shown: Vec<_> = items.take(most).collect();
    shown.extend((more > 0).then(|| format!("{} more", thousands(more as u64))));
    match shown.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => shown.concat(),
    }
}
