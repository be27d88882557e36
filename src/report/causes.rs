//! Why jobs waited and where the GPU-hours went, in sentences and tables.

use super::Results;
use super::tables::Table;
use super::units::{amount, duration, percent, share, some_of, span, thousands};
use crate::analysis::{CauseFigures, Estimate, GpuHours};
use crate::base::{JobId, Seconds, printable};
use crate::model::{Attempt, Cause, Run};

const LONGEST_NAME: usize = 48;

/// A smaller share of the waiting is left to the table of causes.
const LEAST_NAMED_SHARE: f64 = 0.02;
/// Waits this short are the scheduler's own rhythm.
const NEGLIGIBLE_MEAN_WAIT: f64 = 30.0;

pub fn label(cause: Cause) -> String {
    match cause {
        Cause::Limit(limit) => return limit.to_string(),
        Cause::Dependency => "a dependency",
        Cause::Deferred => "a hold or begin time",
        Cause::Reservation => "a reservation",
        Cause::NodesDown => "nodes down",
        Cause::NodesNotReady => "an Epilog or a boot",
        Cause::Priority => "jobs ahead, nothing free",
        Cause::NoFreeCard => "no free GPU",
        Cause::NoFreeCores => "no free cores",
        Cause::StrandedByCores => "GPUs free, but no cores",
        Cause::StrandedByMemory => "GPUs free, but no memory",
        Cause::Fragmentation => "fragmentation",
        Cause::BackfillReservation => "a backfill reservation",
        Cause::NotReached => "the next scheduler pass",
        Cause::BeforeReplay => "before the replay",
        Cause::NoQuota => "no quota, with nodes free",
        Cause::NoQuotaOrRoom => "no quota, and nodes full",
        Cause::BehindHead => "a blocked head of the queue",
        Cause::VictimsLeaving => "evicted pods stopping",
        Cause::BackOff => "back-off before a retry",
        Cause::HandOver => "Kueue's reaction time",
    }
    .into()
}

pub fn capacity_or_policy(Results { runs, .. }: Results) -> Option<String> {
    let first = runs.first();
    let all = first.wait_causes.as_ref().filter(|all| !all.causes.is_empty())?;
    let is_policy = |row: &&CauseFigures| {
        matches!(
            row.of,
            Cause::Limit(_)
                | Cause::Reservation
                | Cause::BackfillReservation
                | Cause::NotReached
                | Cause::NoQuota
                | Cause::BehindHead
        )
    };
    let seen = all.causes.iter().find(is_policy).filter(|_| all.without_rules.is_none());
    let rule = seen.map_or(String::new(), |row| format!(" (mostly {})", label(row.of)));
    let answer = match () {
        _ if first.wait_seconds.mean? < NEGLIGIBLE_MEAN_WAIT
            && [Cause::NotReached, Cause::HandOver].contains(&all.causes[0].of) =>
        {
            return Some(
                "Neither capacity nor policy held jobs back: they waited mostly for the scheduler's next pass.".into(),
            );
        }
        _ if all.capacity >= 2.0 / 3.0 => "Capacity causes most of the waiting",
        _ if all.policy >= 2.0 / 3.0 => "Policy causes most of the waiting, not capacity",
        _ if all.stranding >= 0.5 => "Free GPUs that jobs cannot use cause most of the waiting",
        _ => "The waiting has more than one cause",
    };
    let parts = [
        (
            all.capacity,
            format!("no suitable {} was free", if first.hardware.installed_cards > 0 { "GPU" } else { "node" }),
        ),
        (all.policy, format!("a rule held the job back{rule}")),
        (all.stranding, "the free GPUs lacked cores or memory, or were on different nodes".into()),
    ];
    let parts: Vec<_> = parts
        .into_iter()
        .filter(|(part, _)| *part >= LEAST_NAMED_SHARE)
        .enumerate()
        .map(|(place, (part, what)): (_, (_, String))| {
            format!("{}{} while {what}", share(part), if place == 0 { " of it happened" } else { "" })
        })
        .collect();
    let checked = all.without_rules.as_ref().map(|without| match without.mostly {
        Some((rule, part)) => format!(" In a run without the {rule}, jobs waited {} less.", share(part)),
        None if without.share_removed < 0.005 => {
            format!(" A run without the {} had the same waits.", without.rules.join(" and "))
        }
        None => format!(
            " In a run without the {}, jobs waited {} less.",
            without.rules.join(" and "),
            share(without.share_removed)
        ),
    });
    let whose = if runs.figures.len() > 1 { " in the first run" } else { "" };
    Some(format!("{answer}{whose}: {}.{}", parts.join("; "), checked.unwrap_or_default()))
}

type Heading = (&'static str, fn(&GpuHours) -> f64);

const HEADINGS: [Heading; 7] = [
    ("busy", |hours| hours.busy),
    ("allocated but idle", |hours| hours.allocated_idle),
    ("allocated, use unknown", |hours| hours.allocated_unknown),
    ("stranded", |hours| hours.stranded),
    ("held for a reservation", |hours| hours.reserved),
    ("down", |hours| hours.down),
    ("free", |hours| hours.free),
];

/// Each heading with its card-hours and its share of capacity. A heading with no hours is left out.
pub fn gpu_hours(Results { runs, .. }: Results) -> Vec<(&'static str, Option<Estimate>, Option<Estimate>)> {
    if runs.first().gpu_hours.is_none_or(|hours| hours.capacity <= 0.0) {
        return Vec::new();
    }
    let ever = |hours: fn(&GpuHours) -> f64| {
        runs.figures.iter().any(|figures| figures.gpu_hours.is_some_and(|all| hours(&all) > 0.0))
    };
    let shown = HEADINGS.into_iter().filter(|&(_, hours)| ever(hours));
    let row = |(name, hours): Heading| {
        let all = runs.estimate(|figures| figures.gpu_hours.as_ref().map(hours));
        let share =
            runs.estimate(|figures| figures.gpu_hours.as_ref().map(|all_hours| hours(all_hours) / all_hours.capacity));
        (name, all, share.map(Estimate::of_share))
    };
    shown.map(row).collect()
}

pub fn card_time(results: Results) -> Option<String> {
    let all = gpu_hours(results);
    // Allocated and free time alone say no more than the utilisation does.
    let says_more = all.iter().any(|(name, ..)| !["allocated, use unknown", "free"].contains(name));
    let rows = all.into_iter().filter_map(|(name, _, part)| Some((name, part?.mean)));
    let parts: Vec<_> = rows
        .filter(|&(_, part)| part >= 0.0005)
        .map(|(name, part)| format!("{} {}", share(part), name.replace(", use unknown", " (use unknown)")))
        .collect();
    (says_more && !parts.is_empty())
        .then(|| format!("All GPU time was {}.", some_of(parts.into_iter(), HEADINGS.len())))
}

pub fn gpu_memory(Results { runs, .. }: Results) -> Option<String> {
    let hours = runs.first().gpu_hours.filter(|hours| hours.with_recorded_memory > 0.0)?;
    Some(format!(
        "Of the GPU-hours with recorded GPU memory, {} went to jobs that held at most a quarter of the GPU's memory, \
         and might fit a MIG slice.",
        share(hours.within_a_quarter_of_memory / hours.with_recorded_memory)
    ))
}

pub fn gpu_hours_table(results: Results) -> Table {
    let mut rows: Vec<_> = gpu_hours(results)
        .into_iter()
        .map(|(name, hours, part)| vec![name.into(), amount(hours), percent(part)])
        .collect();
    let capacity = results.runs.estimate(|figures| Some(figures.gpu_hours?.capacity));
    rows.extend((!rows.is_empty()).then(|| vec!["installed".into(), amount(capacity), "100%".into()]));
    Table { header: vec!["Where", "GPU-hours", "Share"], rows }
}

pub fn causes_table(causes: &[CauseFigures]) -> Table {
    let row = |row: &CauseFigures| {
        vec![label(row.of), thousands(row.jobs), duration(row.seconds as f64 / row.jobs as f64), share(row.share)]
    };
    Table {
        header: vec!["Cause", "Jobs", "Their mean wait on it", "Share of waiting"],
        rows: causes.iter().map(row).collect(),
    }
}

pub fn longest_waits(results: Results, most: usize) -> Table {
    let Run { trace, ledger, .. } = results.first_run();
    let counted = JobId::each(&trace.submitted_within(&results.runs.window));
    let mut longest: Vec<_> =
        counted.filter_map(|job| ledger.last_attempt(job)).filter(|attempt| attempt.wait() > Seconds::ZERO).collect();
    longest.sort_by_key(|attempt| std::cmp::Reverse(attempt.wait()));
    let row = |attempt: &&Attempt| {
        let (job, waits) = (attempt.job, ledger.delays_of(attempt.job).iter().filter(|delay| delay.is_wait));
        let cause = waits.max_by_key(|delay| delay.length).map_or(String::new(), |most| label(most.cause));
        let names = [&trace.id_of(job), trace.name_of(job), &trace.users[trace.jobs[job].ask.user]];
        names
            .map(|name| printable(name).chars().take(LONGEST_NAME).collect())
            .into_iter()
            .chain([span(attempt.wait()), cause])
            .collect()
    };
    Table {
        header: vec!["Job", "Name", "User", "Wait", "Main cause"],
        rows: longest.iter().take(most).map(row).collect(),
    }
}
