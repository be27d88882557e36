//! Slurm's host lists, such as `n[1-2,5],r[1-2]n[01-02]`. Device files and index ranges use the same form.

use crate::base::{ParseError, Parsed};

pub const MOST_NAMES: usize = 100_000;
const LONGEST_NAME: usize = 255;

pub fn expand(text: &str) -> Parsed<Vec<String>> {
    let malformed = || ParseError::not_a("a host list", text, "write names and rising ranges, such as n[01-04,07],m1");
    let too_many = || {
        ParseError::not_a(
            "a host list of a usable size",
            text,
            format!("name at most {MOST_NAMES} hosts, of up to {LONGEST_NAME} bytes"),
        )
    };
    let mut names = Vec::new();
    let mut in_brackets = false;
    let is_separator = |character: char| {
        in_brackets = (in_brackets || character == '[') && character != ']';
        !in_brackets && (character == ',' || character.is_whitespace())
    };
    for mut pattern in text.split(is_separator).filter(|pattern| !pattern.is_empty()) {
        let mut stems = vec![String::new()];
        while let Some((prefix, rest)) = pattern.split_once('[') {
            let (ranges, rest) = rest.split_once(']').ok_or_else(malformed)?;
            let mut numbers = Vec::new();
            for range in ranges.split(',') {
                let (low, high) = range.split_once('-').unwrap_or((range, range));
                let (first, last) = low
                    .parse::<u32>()
                    .ok()
                    .zip(high.parse::<u32>().ok())
                    .filter(|(a, b)| a <= b)
                    .ok_or_else(malformed)?;
                let count = (numbers.len() + (last - first) as usize + 1).saturating_mul(stems.len());
                if count + names.len() > MOST_NAMES || stems[0].len() + prefix.len() + low.len() > LONGEST_NAME {
                    return Err(too_many());
                }
                numbers.extend((first..=last).map(|number| format!("{number:0width$}", width = low.len())));
            }
            stems = stems
                .iter()
                .flat_map(|stem| numbers.iter().map(move |number| format!("{stem}{prefix}{number}")))
                .collect();
            pattern = rest;
        }
        if pattern.contains(']') {
            return Err(malformed());
        }
        if pattern.len() > LONGEST_NAME || names.len() >= MOST_NAMES {
            return Err(too_many());
        }
        names.extend(stems.into_iter().map(|stem| stem + pattern));
    }
    Ok(names)
}

/// `n[01-03,07]`, in the order given.
pub fn compress(prefix: &str, numbers: &[usize], width: usize) -> String {
    let range = |run: &[usize]| match run {
        [first, .., last] => format!("{first:0width$}-{last:0width$}"),
        _ => format!("{:0width$}", run[0]),
    };
    let ranges = numbers.chunk_by(|a, b| a + 1 == *b).map(range).collect::<Vec<_>>().join(",");
    if numbers.len() == 1 { format!("{prefix}{ranges}") } else { format!("{prefix}[{ranges}]") }
}

/// A list of numbers and ranges, such as `0-3,8`.
pub fn indexes(text: &str) -> Parsed<Vec<u32>> {
    let numbers = expand(&format!("[{}]", text.trim_matches(['[', ']'])));
    let numbers = numbers
        .map_err(|_| ParseError::not_a("a list of indexes", text, "write numbers and rising ranges, such as 0-3,8"))?;
    Ok(numbers.iter().filter_map(|number| number.parse().ok()).collect())
}

/// The names in one of Slurm's host lists. Empty if it is none.
pub fn host_names(list: &str) -> Vec<String> {
    expand(list).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::expand;

    #[test]
    fn host_lists_expand_as_in_slurm() {
        assert_eq!(expand("n[08-11]").unwrap(), ["n08", "n09", "n10", "n11"]);
        assert_eq!(expand("n[9-10,5],m3").unwrap(), ["n9", "n10", "n5", "m3"]);
        assert_eq!(expand("r[1-2]n[01-02]-ib").unwrap(), ["r1n01-ib", "r1n02-ib", "r2n01-ib", "r2n02-ib"]);
        assert!(["n[3-1]", "n[1-2", "n1]", "n[a]", "n[0-999][0-999][0-999]"].iter().all(|text| expand(text).is_err()));
    }
}
