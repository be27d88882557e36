//! The small languages inside sbatch's options.

use std::collections::BTreeMap;

use crate::base::{ParseError, Parsed, Seconds};
use crate::model::{After, GpuBind, GresRequest, GresScope, NodeRange};
use crate::settings::values::{self, count, gres_count, word};

/// Slurm's own ceiling on MaxArraySize.
const HIGHEST_ARRAY_INDEX: u32 = 4_000_000;

#[derive(Clone, Debug)]
pub struct ArraySpec {
    pub indexes: Vec<u32>,
    pub throttle: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct DependencySpec {
    pub any: bool,
    /// Each with the name or id of a job, which is empty for a singleton.
    pub items: Vec<(DependencyKind, String)>,
}

#[derive(Clone, Copy, Debug)]
pub enum DependencyKind {
    On(After),
    CorrespondingTask,
    Singleton,
}

pub fn node_range(text: &str) -> Parsed<NodeRange> {
    let (min, max) = text.split_once('-').unwrap_or((text, text));
    let min = count(min, 1..=1 << 26)?;
    Ok(NodeRange { min, max: count(max, min..=1 << 26)? })
}

/// `name[:type][:count]` items, or with a `scope`, the `[type:]count` items of a `--gpus` option.
pub fn gres_list(text: &str, scope: Option<GresScope>) -> Parsed<Vec<GresRequest>> {
    let mut requests: Vec<GresRequest> = Vec::new();
    for item in values::list(text).filter(|item| !item.eq_ignore_ascii_case("none")) {
        let bare = item.strip_prefix("gres:").or(item.strip_prefix("gres/")).unwrap_or(item);
        let mut parts: Vec<_> = scope.map(|_| "gpu").into_iter().chain(bare.split([':', '='])).collect();
        let is_count =
            |last: &mut &str| !last.contains(|letter: char| letter.is_alphabetic()) || gres_count(last).is_ok();
        let count = if parts.len() > 2 || scope.is_some() {
            parts.pop()
        } else if parts.len() == 2 {
            parts.pop_if(is_count)
        } else {
            None
        };
        let (name, kind) = match parts[..] {
            [name] => (name.to_lowercase(), None),
            [name, kind] => (name.to_lowercase(), Some(kind.to_owned())),
            _ => {
                return Err(ParseError::not_a("a GRES request", item, "write name:type:count, such as gpu:h200_nvl:2"));
            }
        };
        requests.retain(|earlier| (&earlier.name, &earlier.kind) != (&name, &kind));
        requests.push(GresRequest {
            name,
            kind,
            per: scope.unwrap_or(GresScope::Node),
            count: count.map_or(Ok(1), gres_count)?,
        });
    }
    Ok(requests)
}

/// `0-15:4,20%2`.
pub fn array(text: &str) -> Parsed<ArraySpec> {
    let (ranges, throttle) = text.split_once('%').map_or((text, None), |(ranges, throttle)| (ranges, Some(throttle)));
    let mut indexes = Vec::new();
    for item in ranges.trim_matches(['[', ']']).split(',') {
        let (range, step) = item.split_once(':').unwrap_or((item, "1"));
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let first = count(first, 0..=HIGHEST_ARRAY_INDEX)?;
        indexes.extend(
            (first..=count(last, first..=HIGHEST_ARRAY_INDEX)?).step_by(count(step, 1..=HIGHEST_ARRAY_INDEX)? as usize),
        );
        if indexes.len() > HIGHEST_ARRAY_INDEX as usize + 1 {
            return Err(ParseError::new(
                "the array has more tasks than Slurm allows",
                format!("keep it to {HIGHEST_ARRAY_INDEX}"),
            ));
        }
    }
    indexes.sort_unstable();
    indexes.dedup();
    Ok(ArraySpec {
        indexes,
        throttle: throttle.map(|most| count(most, 0..=u32::MAX)).transpose()?.filter(|&most| most > 0),
    })
}

/// `now`, `now+90`, `now+2hours`, or a date.
pub fn when(text: &str) -> Parsed<When> {
    let lowered = text.to_lowercase();
    match lowered.strip_prefix("now").map(|delay| delay.trim_start_matches('+')) {
        Some("") => Ok(When::AfterSubmission(Seconds::ZERO)),
        Some(delay) => values::seconds(delay).or_else(|_| values::span(delay)).map(When::AfterSubmission),
        None => Ok(When::Date(text.into())),
    }
}

/// `afterok:a:b,after:c+10`, with `?` in place of `,` if any one is enough.
pub fn dependency(text: &str) -> Parsed<DependencySpec> {
    use DependencyKind::*;
    let any = text.contains('?');
    if any && text.contains(',') {
        return Err(ParseError::not_a("a dependency", text, "separate its parts by , or by ? but not both"));
    }
    let kinds = [
        ("after", On(After::Start(Seconds::ZERO))),
        ("afterany", On(After::End)),
        ("afterburstbuffer", On(After::End)),
        ("afterok", On(After::Success)),
        ("afternotok", On(After::Failure)),
        ("aftercorr", CorrespondingTask),
    ];
    let mut items = Vec::new();
    for part in text.split([',', '?']) {
        if part.eq_ignore_ascii_case("singleton") {
            items.push((Singleton, String::new()));
            continue;
        }
        let (kind, jobs) = part.split_once(':').unwrap_or(("afterany", part));
        for job in jobs.split(':') {
            items.push(match (word(kind, &kinds)?, job.rsplit_once('+')) {
                (On(After::Start(_)), Some((job, minutes))) => {
                    (On(After::Start(Seconds::MINUTE * count(minutes, 0..=5_000_000)?.into())), job.into())
                }
                (kind, _) => (kind, job.into()),
            });
        }
    }
    Ok(DependencySpec { any, items })
}

pub fn gpu_bind(text: &str) -> Parsed<GpuBind> {
    let plain = text.strip_prefix("verbose,").unwrap_or(text);
    let (kind, argument) = plain.split_once(':').unwrap_or((plain, ""));
    // An entry may be repeated, as in `0*4,1*4`.
    let entries = || -> Parsed<Vec<&str>> {
        let repeated = argument.split(',').map(|item| {
            let (entry, times) = item.split_once('*').unwrap_or((item, "1"));
            Ok(vec![entry; count(times, 1..=128)? as usize])
        });
        Ok(repeated.collect::<Parsed<Vec<_>>>()?.concat())
    };
    let mask = |hex: &str| {
        u128::from_str_radix(hex.trim_start_matches("0x"), 16)
            .map_err(|_| ParseError::not_a("a mask", hex, "write it in hex"))
    };
    Ok(match kind {
        "none" => GpuBind::None,
        "closest" => GpuBind::Closest,
        "map_gpu" => {
            GpuBind::Map(entries()?.into_iter().map(|position| count(position, 0..=127)).collect::<Parsed<_>>()?)
        }
        "mask_gpu" => GpuBind::Mask(entries()?.into_iter().map(mask).collect::<Parsed<_>>()?),
        "single" => GpuBind::Single(count(argument, 1..=1 << 26)?),
        "per_task" => GpuBind::PerTask(count(argument, 1..=128)?),
        _ => {
            return Err(ParseError::unknown(
                "binding",
                kind,
                ["none", "closest", "map_gpu", "mask_gpu", "single", "per_task"],
            ));
        }
    })
}

#[derive(Clone, Debug)]
pub enum When {
    AfterSubmission(Seconds),
    /// As written, since only the trace's reader knows the zone.
    Date(String),
}

/// `solver:2,viewer`, as `--licenses` and slurm.conf's Licenses have it.
pub fn licenses(text: &str) -> Parsed<Vec<(String, u32)>> {
    let mut counts = BTreeMap::<String, u32>::new();
    for item in text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
        let (name, amount) = item.split_once([':', '=', '*']).unwrap_or((item, "1"));
        let total = counts.entry(name.to_lowercase()).or_default();
        *total = total.saturating_add(count(amount, 0..=u32::MAX)?);
    }
    Ok(counts.into_iter().collect())
}
