//! Numbers, times, sizes and words, as Slurm spells them and as people do.

use std::ops::RangeInclusive;

use crate::base::{ParseError, Parsed, Seconds};
use crate::io::text::integer;
use crate::model::MiB;

pub fn is_unlimited(text: &str) -> bool {
    ["unlimited", "infinite", "-1"].iter().any(|word| word.eq_ignore_ascii_case(text))
}

pub fn word<T: Copy>(text: &str, words: &[(&str, T)]) -> Parsed<T> {
    let found = words.iter().find(|(word, _)| word.eq_ignore_ascii_case(text.trim())).map(|&(_, meaning)| meaning);
    found.ok_or_else(|| ParseError::unknown("value", text, words.iter().map(|(word, _)| *word)))
}

pub fn boolean(text: &str) -> Parsed<bool> {
    let words = [
        ("yes", true),
        ("no", false),
        ("true", true),
        ("false", false),
        ("up", true),
        ("down", false),
        ("1", true),
        ("0", false),
    ];
    word(text, &words)
}

pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub fn names(text: &str) -> Parsed<Vec<String>> {
    Ok(list(text).map(String::from).collect())
}

/// Whether a cell is empty, or holds a word with which Slurm or a data frame says that nothing is known.
pub fn is_unknown(text: &str) -> bool {
    const WORDS: [&str; 8] = ["Unknown", "None", "N/A", "NaN", "NaT", "null", "<NA>", "#N/A"];
    text.is_empty() || (text.len() <= 7 && WORDS.iter().any(|word| word.eq_ignore_ascii_case(text)))
}

/// Any finite number.
pub fn number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

pub fn whole(text: &str, range: RangeInclusive<i64>) -> Parsed<i64> {
    let fix = || format!("write a whole number from {} to {}", range.start(), range.end());
    let number = integer(text).filter(|number| range.contains(number));
    number.ok_or_else(|| ParseError::not_a("a number that fits here", text.trim(), fix()))
}

pub fn count(text: &str, range: RangeInclusive<u32>) -> Parsed<u32> {
    Ok(whole(text, (*range.start()).into()..=(*range.end()).into())? as u32)
}

/// A percentage counts as hundredths.
pub fn real(text: &str, range: RangeInclusive<f64>) -> Parsed<f64> {
    let (digits, scale) = text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    let number = number(digits).map(|number| number / scale).filter(|number| range.contains(number));
    number.ok_or_else(|| {
        ParseError::not_a(
            "a number that fits here",
            text,
            format!("write one from {} to {}", range.start(), range.end()),
        )
    })
}

/// slurm.conf's integers: C's octal and hex, a `k` suffix, or `UNLIMITED`.
pub fn slurm_integer(text: &str) -> Parsed<u32> {
    if is_unlimited(text) {
        return Ok(u32::MAX);
    }
    let (digits, scale) = text.strip_suffix(['k', 'K']).map_or((text, 1), |digits| (digits, 1024));
    let number = match digits.strip_prefix("0x").or(digits.strip_prefix("0X")) {
        Some(hex) => u32::from_str_radix(hex, 16),
        None => u32::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }),
    };
    let fix = "write a whole number with no unit, such as 16; memory is in MiB here";
    number
        .ok()
        .and_then(|number| number.checked_mul(scale))
        .ok_or_else(|| ParseError::not_a("a whole number", text, fix))
}

/// Splits off a suffix of K, M, G, T or P, as its power of 1024.
pub fn binary_suffix(text: &str) -> (&str, Option<i32>) {
    let bare = ["iB", "B", "b"].iter().find_map(|unit| text.strip_suffix(unit)).unwrap_or(text);
    match bare.chars().next_back().and_then(|last| "KMGTP".find(last.to_ascii_uppercase())) {
        Some(place) => (bare[..bare.len() - 1].trim_end(), Some(place as i32 + 1)),
        None => (text, None),
    }
}

fn scaled(text: &str, base_power: i32) -> Option<u64> {
    let (digits, power) = binary_suffix(text.trim());
    let amount = number(digits)? * 1024f64.powi(power.map_or(0, |power| power - base_power));
    (0.0..1e18).contains(&amount).then(|| amount.ceil() as u64)
}

pub fn memory(text: &str) -> Parsed<MiB> {
    let amount = scaled(text, 2).filter(|&amount| amount < 1 << 40).map(MiB);
    amount.ok_or_else(|| {
        ParseError::not_a("an amount of memory", text, "write MiB, or a number with K, M, G or T, such as 64G")
    })
}

pub fn gres_count(text: &str) -> Parsed<u64> {
    let is_whole = |_: &u64| !text.contains('.') || integer(text).is_some() || binary_suffix(text).1.is_some();
    scaled(text, 0)
        .filter(is_whole)
        .ok_or_else(|| ParseError::not_a("a count", text, "write a whole number, such as 2"))
}

/// `M`, `M:S`, `H:M:S`, `D-H`, `D-H:M`, `D-H:M:S` or `UNLIMITED`.
pub fn slurm_time(text: &str) -> Parsed<Seconds> {
    let text = text.trim();
    let parse = || {
        let number = |digits: &str| digits.parse::<u32>().ok().filter(|_| !digits.starts_with('+')).map(i64::from);
        // On so few characters, looking for one of a list is quicker than looking for a single one.
        let (days, clock) = text.split_once(['-']).map_or((None, text), |(days, clock)| (Some(days), clock));
        let units: &[i64] = match (days, clock.matches([':']).count()) {
            (None, 0 | 1) => &[60, 1],
            (_, 0..=2) => &[3600, 60, 1],
            _ => return None,
        };
        let seconds: Option<i64> =
            clock.split([':']).zip(units).map(|(digits, unit)| Some(number(digits)? * unit)).sum();
        Some(Seconds(days.map_or(Some(0), number)? * 86_400 + seconds?)).filter(|&span| span <= Seconds::LONGEST)
    };
    let fix = "write minutes, H:M:S, D-H, D-H:M:S or UNLIMITED, such as 30, 4:00:00 or 7-0, up to 50 years";
    is_unlimited(text)
        .then_some(Seconds::UNLIMITED)
        .or_else(parse)
        .ok_or_else(|| ParseError::not_a("a time", text, fix))
}

pub fn slurm_minutes(text: &str) -> Parsed<Seconds> {
    slurm_time(text).map(Seconds::round_up_to_minutes)
}

pub fn seconds(text: &str) -> Parsed<Seconds> {
    whole(text, 0..=Seconds::LONGEST.0).map(Seconds)
}

pub fn write_slurm_time(span: Seconds) -> String {
    let clock = format!("{:02}:{:02}:{:02}", span.0 / 3600 % 24, span.0 / 60 % 60, span.0 % 60);
    match span.0 / 86_400 {
        _ if span == Seconds::UNLIMITED => "UNLIMITED".into(),
        0 => clock,
        days => format!("{days}-{clock}"),
    }
}

/// A span with its unit, such as `90m`, `2d` or `26w`, or one of Slurm's forms that has a colon or dash.
pub fn span(text: &str) -> Parsed<Seconds> {
    if text.contains([':', '-']) && !is_unlimited(text) {
        return slurm_time(text);
    }
    let span = humantime::parse_duration(text).ok().and_then(|span| span.as_secs().try_into().ok()).map(Seconds);
    let fix = "give it a unit, such as \"90m\", \"8h\", \"2d\" or \"26w\", and keep it under 50 years";
    span.filter(|&span| span <= Seconds::LONGEST).ok_or_else(|| ParseError::not_a("a span of time", text, fix))
}

pub fn positive_span(text: &str) -> Parsed<Seconds> {
    span_of_at_least(text, Seconds::ONE)
}

pub fn span_of_at_least(text: &str, least: Seconds) -> Parsed<Seconds> {
    let fix =
        || format!("give at least \"{}\"", humantime::format_duration(std::time::Duration::from_secs(least.0 as u64)));
    Some(span(text)?).filter(|&span| span >= least).ok_or_else(|| ParseError::not_a("long enough", text, fix()))
}

pub fn share(text: &str) -> Parsed<f64> {
    real(text, 0.0..=1.0)
        .map_err(|_| ParseError::not_a("a share", text, "write a percentage such as \"90%\", or a number from 0 to 1"))
}

pub fn check_format(text: &str, newest: i64) -> Parsed<()> {
    match whole(text, 1..=9999)? {
        version if version > newest => Err(ParseError::new(
            format!("format {version} is from a newer gresim; this one reads up to {newest}"),
            "upgrade gresim",
        )),
        _ => Ok(()),
    }
}

/// A number that was given to a flag.
pub fn for_flag(text: &str, range: std::ops::RangeInclusive<f64>) -> Result<f64, String> {
    real(text, range).map_err(|fault| fault.fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_read_as_sbatch_documents_them() {
        for (text, seconds) in [
            ("10", 600),
            ("10:30", 630),
            ("1:02:03", 3723),
            ("2-3", 183_600),
            ("2-3:4", 183_840),
            ("7-0:00:99", 604_899),
        ] {
            assert_eq!(slurm_time(text), Ok(Seconds(seconds)), "{text}");
        }
        assert_eq!(slurm_minutes("0:20"), Ok(Seconds(60)));
        assert!(["", "1:2:3:4", "2d", "-5", "99999-0"].iter().all(|text| slurm_time(text).is_err()));
    }

    #[test]
    fn integers_follow_c_and_memory_is_binary() {
        assert_eq!(["010", "0x10", "2k", "0"].map(|text| slurm_integer(text).unwrap()), [8, 16, 2048, 0]);
        assert!(slurm_integer("512G").is_err());
        assert_eq!(
            ["64G", "62.50G", "1025K", "300", "2 GB"].map(|text| memory(text).unwrap().0),
            [65_536, 64_000, 2, 300, 2048]
        );
        assert!(["NaN", "-1", "1e400", "G"].iter().all(|text| memory(text).is_err()));
    }
}
