//! Hours of the week, and weeks of the year, as people write them.

use std::ops::Range;

use chrono::{NaiveTime, Timelike, Weekday};

use crate::base::{ParseError, Parsed, Seconds, SimTime};
use crate::model::Weeks;
use crate::settings::values::{self, count};

const DASHES: [char; 2] = ['-', '–'];

fn time_of_day(text: &str) -> Option<Seconds> {
    match text.trim() {
        "24:00" => Some(Seconds::DAY),
        text => Some(Seconds(NaiveTime::parse_from_str(text, "%H:%M").ok()?.num_seconds_from_midnight().into())),
    }
}

/// The midnights of `Tue`, `Mon-Fri` or `daily`, from Monday's.
fn midnights(text: &str) -> Option<Vec<Seconds>> {
    let text = if text.eq_ignore_ascii_case("daily") { "Mon-Sun" } else { text };
    let (first, last) = text.split_once(DASHES).unwrap_or((text, text));
    let (first, last) = (first.parse::<Weekday>().ok()?, last.parse::<Weekday>().ok()?);
    let days = (0..=last.days_since(first)).map(|later| (first.num_days_from_monday() + later) % 7);
    Some(days.map(|day| Seconds::DAY * day.into()).collect())
}

/// `Tue 10:00-12:00, Sat-Sun, daily 20:00-06:00`, from Monday at midnight.
pub fn weekly_hours(text: &str) -> Parsed<Vec<Range<Seconds>>> {
    let stretches = |item: &str| {
        let (days, hours) = item.split_once(' ').unwrap_or((item, "00:00-24:00"));
        let (from, until) = hours.split_once(DASHES)?;
        let (from, until) = (time_of_day(from)?, time_of_day(until)?);
        let until = if until < from { until + Seconds::DAY } else { until };
        Some(midnights(days).filter(|_| from < until)?.into_iter().map(move |day| day + from..day + until))
    };
    let fix = "write days and times, such as \"Tue 10:00-12:00\" or \"Mon-Fri 08:00-18:00\"";
    let each =
        values::list(text).map(|item| stretches(item).ok_or_else(|| ParseError::not_a("a weekly meeting", item, fix)));
    Ok(each.collect::<Parsed<Vec<_>>>()?.into_iter().flatten().collect())
}

/// `Fri 17:00`, from Monday at midnight.
pub fn weekly_moments(text: &str) -> Parsed<Vec<Range<Seconds>>> {
    let moments = |item: &str| {
        let (days, time) = item.split_once(' ')?;
        let time = time_of_day(time)?;
        Some(midnights(days)?.into_iter().map(move |day| day + time..day + time))
    };
    let wrong = |item| ParseError::not_a("a time in the week", item, "write it as \"Fri 17:00\"");
    let each = values::list(text).map(|item| moments(item).ok_or_else(|| wrong(item)));
    Ok(each.collect::<Parsed<Vec<_>>>()?.into_iter().flatten().collect())
}

/// `1-12, 17-28`, where week 1 begins at `origin`.
pub fn weeks(text: &str, origin: SimTime) -> Parsed<Weeks> {
    let mut chosen = 0;
    for item in text.split(',') {
        let (first, last) = item.split_once(DASHES).unwrap_or((item, item));
        let first = count(first, 1..=Weeks::IN_YEAR)?;
        (first..=count(last, first..=Weeks::IN_YEAR)?).for_each(|week| chosen |= 1 << (week - 1));
    }
    Ok(Weeks { origin, chosen })
}
