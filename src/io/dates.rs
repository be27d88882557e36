//! Dates and times, for every reader: on a site's local clock, and after a spreadsheet perhaps with slashes.

use chrono::{DateTime, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime, Offset, TimeZone, Timelike};
use chrono_tz::Tz;

use super::text::integer;
use crate::base::{ParseError, Parsed};

/// The year 2200.
const LATEST: i64 = 7_258_118_400;
/// Forms in which the order of day and month is beyond doubt. A year of two digits is tried before one of four.
const DATE_FORMS: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%y", "%d.%m.%Y", "%d %b %Y", "%d-%b-%y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y"];
const SLASHED_FORMS: [[&str; 2]; 2] = [["%m/%d/%y", "%m/%d/%Y"], ["%d/%m/%y", "%d/%m/%Y"]];
const TIME_FORMS: [&str; 4] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p"];

#[derive(Clone, Copy, Debug, Default)]
pub struct Dates {
    /// Of times that name none. Without it they count as UTC.
    pub zone: Option<Tz>,
    /// The `strftime` forms of dates such as 03/04/2026, if the file settles their order.
    slashed: &'static [&'static str],
}

/// A time as it was written.
enum Written {
    Unix(i64),
    Local(NaiveDateTime),
}

fn local_time(text: &str, date_form: &str) -> Option<NaiveDateTime> {
    let (date, rest) = NaiveDate::parse_and_remainder(text, date_form).ok()?;
    let clock = Some(rest).filter(|rest| !rest.starts_with(char::is_numeric))?.trim_start_matches(['T', ' ', ',']);
    let time = TIME_FORMS.iter().find_map(|form| NaiveTime::parse_from_str(clock, form).ok());
    Some(date.and_time(time.or(clock.is_empty().then_some(NaiveTime::MIN))?))
}

/// sacct's own form, which comes by the million. chrono reads it several times as fast with a zone after it.
fn sacct_time(text: &str) -> Option<NaiveDateTime> {
    let mut zoned = [b'Z'; 20];
    zoned[..19].copy_from_slice(Some(text.as_bytes()).filter(|bytes| bytes.len() == 19)?);
    Some(DateTime::parse_from_rfc3339(str::from_utf8(&zoned).ok()?).ok()?.naive_utc())
}

impl Dates {
    pub const UTC: Self = Self { zone: None, slashed: &[] };

    pub fn in_zone(name: &str) -> Parsed<Self> {
        let known = chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        let unknown =
            || ParseError::not_a("a time zone", name, "use a name such as Europe/Oslo, America/Chicago or UTC");
        Ok(Self { zone: Some(known.ok_or_else(unknown)?), slashed: &[] })
    }

    /// One day above 12 in a file's first rows settles the order of day and month for all of it.
    pub fn as_evident_in(self, head: &str) -> Self {
        let reads = |forms: &[&str], date: &str| forms.iter().any(|form| local_time(date, form).is_some());
        let words = head.split(|character: char| !character.is_ascii_digit() && character != '/');
        let dates: Vec<_> = words.filter(|word| reads(SLASHED_FORMS.as_flattened(), word)).collect();
        let mut orders = SLASHED_FORMS.iter().filter(|forms| dates.iter().all(|date| reads(*forms, date)));
        Self { slashed: orders.next().filter(|_| orders.next().is_none()).map_or(&[], |forms| forms), ..self }
    }

    fn parse(self, text: &str) -> Option<Written> {
        // `%Y/%m/%d` would take 3/4/26 for the year 3, which the check of the range then refuses.
        let by_form = || self.slashed.iter().chain(&DATE_FORMS).find_map(|form| local_time(text, form));
        let zoned = || text.parse::<DateTime<FixedOffset>>().ok().map(|time| time.timestamp());
        (sacct_time(text).map(Written::Local))
            .or_else(|| integer(text).map(Written::Unix))
            .or_else(|| text.parse().ok().or_else(by_form).map(Written::Local))
            .or_else(|| zoned().map(Written::Unix))
    }

    /// Unix time. When the clocks go back an hour comes twice, and the first is taken unless it is before `not_before`.
    pub fn instant_after(self, text: &str, not_before: i64) -> Parsed<i64> {
        let text = text.trim();
        let unix = match (self.parse(text), self.zone) {
            (Some(Written::Unix(unix)), _) => Some(unix),
            (Some(Written::Local(time)), None) => Some(time.and_utc().timestamp()),
            (Some(Written::Local(time)), Some(zone)) => {
                let readings = zone.from_local_datetime(&time).map(|time| time.timestamp());
                let skipped = || {
                    ParseError::new(
                        format!("{text} does not exist in {zone}, because the clocks went forward then"),
                        "check the time zone",
                    )
                };
                Some(
                    readings
                        .earliest()
                        .filter(|&first| first >= not_before)
                        .or(readings.latest())
                        .ok_or_else(skipped)?,
                )
            }
            (None, _) => None,
        };
        unix.filter(|unix| (0..LATEST).contains(unix)).ok_or_else(|| {
            let what = match text.matches('/').count() {
                2 => "a date whose day and month can be told apart",
                _ => "a date from 1970 to 2199",
            };
            ParseError::not_a(what, text, "write it as 2026-03-01T09:00:00, or in Unix seconds")
        })
    }

    pub fn instant(self, text: &str) -> Parsed<i64> {
        self.instant_after(text, i64::MIN)
    }

    /// Whether the site's clocks changed within a day of this period. With no zone given, whether anyone's did.
    pub fn clocks_may_have_changed(self, from: i64, until: i64) -> bool {
        let [before, after] = [from - 86_400, until + 86_400]
            .map(|unix| DateTime::from_timestamp(unix, 0).unwrap_or_default().naive_utc());
        let changed =
            |zone: &Tz| zone.offset_from_utc_datetime(&before).fix() != zone.offset_from_utc_datetime(&after).fix();
        self.zone.as_ref().map_or_else(|| chrono_tz::TZ_VARIANTS.iter().any(changed), changed)
    }

    /// On the same clock as the files.
    pub fn write(self, unix: i64, form: &str) -> String {
        self.local(unix).format(form).to_string()
    }

    /// In seconds, on that clock.
    pub fn time_of_day(self, unix: i64) -> i64 {
        self.local(unix).num_seconds_from_midnight().into()
    }

    fn local(self, unix: i64) -> DateTime<Tz> {
        DateTime::from_timestamp(unix, 0).unwrap_or_default().with_timezone(&self.zone.unwrap_or(Tz::UTC))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_date_is_read_only_if_it_is_beyond_doubt() {
        for text in [
            "2026-03-01T09:00:00",
            "2026-03-01 09:00",
            "01.03.2026 09:00:00",
            "2026-03-01T10:00:00+01:00",
            "1772355600",
            "01.03.26 09:00",
        ] {
            assert_eq!(Dates::UTC.instant(text), Ok(1_772_355_600), "{text}");
        }
        assert!(Dates::UTC.instant("01/03/2026 09:00").unwrap_err().cause.contains("day and month"));
    }

    #[test]
    fn a_day_above_twelve_settles_the_order_with_years_of_two_digits_or_four() {
        for (head, text) in [("3/14/2026", "3/1/2026 9:00"), ("14/3/26", "1/3/26 9:00 AM")] {
            assert_eq!(Dates::UTC.as_evident_in(head).instant(text), Ok(1_772_355_600), "{text}");
        }
        assert!(Dates::UTC.as_evident_in("3/4/26").instant("3/4/26 9:00").is_err());
    }
}
