//! Times as a site's files give them: on a local clock, and after a spreadsheet perhaps with slashes.

use chrono::{DateTime, NaiveDate, NaiveDateTime, TimeZone};
use chrono_tz::Tz;

use super::{Fault, Parsed, values};

#[derive(Clone, Copy, Debug, Default)]
pub struct Dates {
    /// Of times that name none. Without it they count as UTC.
    pub zone: Option<Tz>,
    /// The `strftime` form of dates such as 03/04/2026, if the file settles it.
    slashed: Option<&'static str>,
}

impl Dates {
    pub fn in_zone(name: &str) -> Parsed<Self> {
        let known = chrono_tz::TZ_VARIANTS.into_iter().find(|zone| zone.name().eq_ignore_ascii_case(name));
        let unknown = || Fault::not_a("a time zone", name, "use a name such as Europe/Oslo, America/Chicago or UTC");
        Ok(Self { zone: Some(known.ok_or_else(unknown)?), slashed: None })
    }

    /// One day above 12 in a file's first rows settles the order of day and month for all of it.
    pub fn as_evident_in(self, head: &str) -> Self {
        let words = head.split(|character: char| !character.is_ascii_digit() && character != '/');
        let dates: Vec<_> = words
            .filter(|word| word.matches('/').count() == 2 && word.rfind('/') == word.len().checked_sub(5))
            .collect();
        let reads = |form: &&str| dates.iter().all(|date| NaiveDate::parse_from_str(date, form).is_ok());
        let mut forms = ["%m/%d/%Y", "%d/%m/%Y"].into_iter().filter(reads);
        Self { slashed: forms.next().filter(|_| forms.next().is_none()), ..self }
    }

    /// Unix time. When the clocks go back an hour comes twice, and the first is taken unless it is before `not_before`.
    pub fn instant_after(self, text: &str, not_before: i64) -> Parsed<i64> {
        let reordered = self.slashed.and_then(|form| NaiveDate::parse_and_remainder(text, form).ok());
        let wall = match reordered {
            Some((date, clock)) => values::instant(&format!("{date}{clock}"))?,
            None => values::instant(text)?,
        };
        let is_absolute = || text.parse::<i64>().is_ok() || text.parse::<DateTime<chrono::FixedOffset>>().is_ok();
        let Some(zone) = self.zone.filter(|_| !is_absolute()) else { return Ok(wall) };
        let local: NaiveDateTime = DateTime::from_timestamp(wall, 0).unwrap_or_default().naive_utc();
        let readings = zone.from_local_datetime(&local).map(|time| time.timestamp());
        let skipped =
            || Fault::new(format!("{text} never was in {zone}, whose clocks jumped then"), "check the time zone");
        readings.earliest().filter(|&first| first >= not_before).or(readings.latest()).ok_or_else(skipped)
    }

    pub fn instant(self, text: &str) -> Parsed<i64> {
        self.instant_after(text, i64::MIN)
    }

    /// On the same clock as the files.
    pub fn write(self, unix: i64, form: &str) -> String {
        let time = DateTime::from_timestamp(unix, 0).unwrap_or_default();
        time.with_timezone(&self.zone.unwrap_or(Tz::UTC)).format(form).to_string()
    }
}
