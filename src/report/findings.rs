//! The answer in sentences, and what was assumed on the way to it.

use std::ops::Range;

use super::units::{amount, counted, duration, moment, percent, rounded, seconds, thousands, wait};
use super::{Results, causes, live, promises, quotas, speeds};
use crate::analysis::{self, Estimate, SpeedRow, Waits};
use crate::base::{Seconds, SimTime, printable};
use crate::formats::RowCounts;
use crate::model::{Failure, Inheritance, Outcome, Population, Quirk, SchedulerKind, Trace, Workload};
use crate::scenario::Input;

pub(super) const WAIT_FIGURES: [fn(&Waits) -> Option<f64>; 3] =
    [|waits| waits.p50, |waits| waits.mean, |waits| waits.p95];
pub(super) const WAIT_NAMES: [&str; 3] = ["median wait", "mean wait", "p95 wait: 95% of the jobs waited less"];

/// Where nothing is promised, a wait up to this long counts as short.
const SHORT_WAIT: Seconds = Seconds::HOUR;
/// With more of the jobs never running, the waits of the others say little.
const MOST_NEVER_RUN: f64 = 0.05;

/// How a cluster copes, judged by its median and 95th percentile wait in seconds. It follows "this cluster".
pub(super) fn coping_by_waits(median: Option<f64>, p95: Option<f64>) -> String {
    let is_long = |wait: Option<f64>| wait.is_some_and(|wait| wait > SHORT_WAIT.0 as f64);
    match () {
        _ if is_long(median) => format!("does not keep up: half of the jobs waited {} or more.", seconds(median)),
        _ if is_long(p95) => format!("copes most of the time, but one job in twenty waited {} or more.", seconds(p95)),
        _ => format!("copes: 95% of the jobs started within {}.", seconds(p95)),
    }
}

/// Does this cluster cope? The promises decide, if there are any.
fn coping(results @ Results { runs, .. }: Results) -> String {
    let never_ran = runs
        .estimate(|figures| Some(figures.never_ran.values().sum::<u64>() as f64 / figures.jobs["total"].max(1) as f64));
    let [median, _, p95] = waits(results).map(|wait| Some(wait?.mean));
    match promises::all_hold(results) {
        Some(false) => "This cluster does not cope with what its users were promised.".into(),
        _ if never_ran.is_some_and(|share| share.mean > MOST_NEVER_RUN) => {
            format!(
                "This cluster does not serve all of its work: {} of the jobs never ran.",
                percent(rounded(never_ran))
            )
        }
        Some(true) => "This cluster copes with what its users were promised.".into(),
        None => format!("This cluster {}", coping_by_waits(median, p95)),
    }
}

/// The median, the mean and the 95th percentile.
fn waits(Results { runs, .. }: Results) -> [Option<Estimate>; 3] {
    WAIT_FIGURES.map(|figure| rounded(runs.estimate(|figures| figure(&figures.wait_seconds))))
}

/// The share of the time that jobs held the GPUs, or the CPUs if there are none, and which it is.
fn utilisation(Results { runs, .. }: Results) -> (String, &'static str) {
    let (share, of_what) = match runs.first().hardware.installed_cards {
        0 => (runs.estimate(|figures| figures.hardware.cpu_share_allocated), "CPU"),
        _ => (runs.estimate(|figures| figures.hardware.card_share_allocated), "GPU"),
    };
    (percent(rounded(share)), of_what)
}

/// Does this cluster cope, and if not, why?
pub fn answer(results @ Results { runs, .. }: Results) -> Vec<String> {
    let first = runs.first();
    if first.wait_seconds.jobs == 0 {
        return vec![format!("None of the {} started.", counted(first.jobs["total"], "job"))];
    }
    let mut sentences = Vec::from_iter(results.live.is_none().then(|| coping(results)));
    sentences.extend(promises::groups_left_out(results));
    sentences.extend(promises::verdict(results));
    sentences.extend(causes::capacity_or_policy(results));
    sentences
}

pub fn key_figures(results: Results) -> Vec<(String, String)> {
    let (share, of_what) = utilisation(results);
    let of_waits = waits(results).into_iter().zip(WAIT_NAMES).filter(|(figure, _)| figure.is_some());
    let of_waits = of_waits.map(|(figure, name)| (wait(figure), name.into()));
    [(share, format!("utilisation: the {of_what} time that jobs held"))].into_iter().chain(of_waits).collect()
}

/// The same figures in words.
pub fn key_figures_in_words(results: Results) -> Option<String> {
    let ((share, of_what), [median, mean, p95]) = (utilisation(results), waits(results));
    let [median, mean, p95] = [Some(median?), mean, p95].map(wait);
    Some(format!(
        "Jobs held {share} of the {of_what} time. The median wait was {median}, the mean {mean}, and the 95th \
         percentile (p95) {p95}."
    ))
}

/// What the key figures would hide.
pub fn more_on_waits(results @ Results { runs, .. }: Results) -> Vec<String> {
    let (first, mut sentences) = (runs.first(), Vec::new());
    let over_all_attempts = runs.estimate(|figures| figures.mean_wait_over_all_attempts);
    sentences.extend(with_earlier_attempts(over_all_attempts, runs.estimate(|figures| figures.wait_seconds.mean)));
    sentences.extend(quotas::two_waits(results));
    let p95_of =
        |size| runs.estimate(|figures| figures.sizes.iter().find(|of_size| of_size.size == size)?.wait_seconds.p95);
    let slowest = first
        .sizes
        .iter()
        .filter_map(|of_size| Some((of_size.size, p95_of(of_size.size)?)))
        .max_by(|a, b| a.1.mean.total_cmp(&b.1.mean));
    let slowest = slowest.filter(|(_, p95)| p95.mean >= 60.0 && first.sizes.len() > 1);
    sentences
        .extend(slowest.map(|(size, p95)| {
            format!("Jobs with {size} waited longest, with a p95 of {}.", wait(rounded(Some(p95))))
        }));
    sentences
}

/// Only where that adds over a twentieth to the mean wait of last attempts.
pub(super) fn with_earlier_attempts(all: Option<Estimate>, last: Option<Estimate>) -> Option<String> {
    (all?.mean > 1.05 * last?.mean + 1.0)
        .then(|| format!("Counting the earlier waits of requeued jobs too, the mean wait is {}.", wait(all)))
}

/// What became of the jobs, and what went wrong for any.
pub fn outcomes(results @ Results { runs, .. }: Results) -> Vec<String> {
    let first = runs.first();
    let counts = Outcome::NAMED.iter().filter(|(_, outcome)| first.count(*outcome) > 0);
    let counts: Vec<_> = counts.map(|&(name, outcome)| format!("{} {name}", thousands(first.count(outcome)))).collect();
    let whose = if runs.figures.len() > 1 { " in the first run" } else { "" };
    let mut sentences =
        vec![format!("{}{whose}: {}.", counted(first.jobs["total"], "job"), counts.join(", ")).replace(": .", ".")];
    let mut reasons: Vec<_> = first.never_ran.iter().collect();
    reasons.sort_by_key(|&(_, jobs)| std::cmp::Reverse(jobs));
    let commonest: Vec<_> =
        reasons.iter().take(3).map(|(reason, jobs)| format!("{} {reason}", thousands(**jobs))).collect();
    if !commonest.is_empty() {
        sentences.push(format!(
            "The jobs that never ran had these reasons: {}{}.",
            commonest.join(", "),
            if reasons.len() > 3 { ", and others that jobs.csv lists" } else { "" }
        ));
    }
    let causes = [
        "for lack of GPU memory",
        "because one job cannot use several MIG slices together",
        "on a device that their class rules out",
        "because a job across nodes needs a network of 200 Gb/s",
    ];
    for (failure, cause) in Failure::ALL.into_iter().zip(causes) {
        let jobs = first.device_failures[failure.name()];
        sentences.extend((jobs > 0).then(|| format!("{} failed {cause}.", counted(jobs, "job"))));
    }
    let others = [
        (first.jobs_too_long, "needed more time than any limit allows, and could not run"),
        (first.jobs_ended_idle, "were cancelled because they sat idle"),
    ];
    sentences.extend(
        others
            .iter()
            .filter(|(jobs, _)| *jobs > 0)
            .map(|(jobs, what)| format!("Of all jobs, {} {what}.", thousands(*jobs))),
    );
    let lost = [
        ("changes of MIG layout", runs.estimate(|figures| Some(figures.hardware.card_hours_lost_to_layout_changes))),
        ("preemption", runs.estimate(|figures| Some(figures.hardware.card_hours_lost_to_preemption))),
        ("node failures", runs.estimate(|figures| Some(figures.hardware.card_hours_lost_to_node_failure))),
    ];
    let lost = lost.into_iter().filter(|(_, hours)| hours.is_some_and(|hours| hours.mean > 0.0));
    sentences.extend(lost.map(|(cause, hours)| format!("The cluster lost {} GPU-hours to {cause}.", amount(hours))));
    if let Some(hours) = first.gpu_hours.filter(|hours| hours.draining >= 1.0) {
        let recovery = analysis::time_to_recover(results.first_run(), &runs.window);
        let recovery = recovery.map(|time| {
            format!(" The queue was back to normal {} after the first maintenance ended.", duration(time.0 as f64))
        });
        let idle = amount(Some(Estimate::exactly(hours.draining)));
        sentences.push(format!(
            "Nodes sat idle for {idle} GPU-hours{whose} while they drained before reservations.{}",
            recovery.unwrap_or_default()
        ));
    }
    if first.steps_not_started > 0 {
        sentences.push(format!(
            "{} never started. Each was too large for its job, asked for another GPU type, or came too late.",
            counted(first.steps_not_started as u64, "step")
        ));
    }
    for quirk in Quirk::ALL {
        if let Some(&jobs) = first.quirks.get(quirk.name()) {
            sentences.push(format!(
                "A quirk of Slurm 26.05: {} {}. Use --set quirks.{}=false to switch it off.",
                counted(jobs, "job"),
                quirk.effect(),
                quirk.name()
            ));
        }
    }
    sentences
}

pub fn energy(Results { runs, live, .. }: Results) -> Option<String> {
    let first = runs.first().card_energy.filter(|_| live.is_none())?;
    let least = amount(runs.estimate(|figures| Some(figures.card_energy?.least_kwh)));
    let most = amount(runs.estimate(|figures| Some(figures.card_energy?.most_kwh)));
    Some(match first.most_kwh > first.least_kwh {
        true => format!(
            "The GPUs alone use between {least} and {most} kWh, depending on how busy the jobs with no class keep them."
        ),
        false => format!("The GPUs alone use {least} kWh."),
    })
}

pub fn hardware(Results { runs, .. }: Results) -> String {
    let hardware = &runs.first().hardware;
    let nodes = format!("{} with {}", counted(hardware.nodes as u64, "node"), counted(hardware.cpus, "CPU"));
    match (hardware.installed_cards, hardware.schedulable_devices as u64) {
        (0, _) => nodes,
        (cards, devices) if cards == devices => format!("{nodes} and {}", counted(cards, "GPU")),
        (cards, devices) => {
            format!("{nodes} and {} as {}", counted(cards, "GPU"), counted(devices, "schedulable device"))
        }
    }
}

pub fn assumptions(results: Results) -> Vec<String> {
    list_assumptions(results, false)
}

/// For the terminal.
pub fn brief_assumptions(results: Results) -> Vec<String> {
    list_assumptions(results, true)
}

fn list_assumptions(Results { input, runs, live, .. }: Results, is_brief: bool) -> Vec<String> {
    let (scenario, policy) = (&input.scenario, &input.scenario.site.policy);
    let scheduler = match policy.scheduler {
        SchedulerKind::Slurm if policy.version.is_recorded() => format!("Slurm {}", policy.version),
        SchedulerKind::Slurm => {
            format!("Slurm {} (only 22.05 and 26.05 are checked against recordings)", policy.version)
        }
        SchedulerKind::Kueue => "Kueue v0.19".into(),
        SchedulerKind::Fcfs => "FCFS, with no priorities or limits".into(),
        SchedulerKind::Easy => "EASY backfilling, with no priorities or limits".into(),
    };
    let period = duration((runs.window.end - runs.window.start).0 as f64);
    let mut sentences = vec![match scenario.workload {
        _ if live.is_some() => format!("This is one live run of {period} under {scheduler}."),
        Workload::Replay(_) => format!("This is one replay of {period} under {scheduler}."),
        Workload::Generate { runs: 1, .. } => format!(
            "This is one run of {period} under {scheduler}, with seed {}. Add --runs 10 to see how much the figures \
             vary.",
            scenario.seed
        ),
        Workload::Generate { runs, .. } => {
            format!(
                "The figures are means over {runs} runs of {period} under {scheduler}, from seed {}, with 95% \
                 intervals in brackets.",
                scenario.seed
            )
        }
    }];
    // Generated work with no warm-up starts as anyone would expect.
    let is_plain =
        !scenario.groups().is_empty() && scenario.period.warmup == Seconds::ZERO && scenario.site.past_usage.is_none();
    sentences
        .extend((live.is_none() && !(is_brief && is_plain)).then(|| counted_period(input, &runs.trace, &runs.window)));
    sentences.extend(live.map(live::setting));
    sentences.extend(speeds::sentence(scenario, &SpeedRow::all(scenario)));
    if let Workload::Generate { source: Population::Recorded(_, how), .. } = &scenario.workload {
        let source = duration((how.source.end - how.source.start).0 as f64);
        sentences.push(format!(
            "The work is resampled, user by user, from {source} of the trace, at {} times its load.",
            how.load
        ));
    }
    sentences.extend(scenario.moved.as_ref().map(|moved| {
        printable(&format!(
            "{} of the trace moved from the {} to {}. Where their GPU use was not recorded, we assume the class {}, \
             which takes {:.2} of the recorded time.",
            counted(moved.jobs, "job"),
            moved.from,
            moved.to,
            moved.class,
            moved.slowdown
        ))
    }));
    sentences.extend(input.rows.as_ref().and_then(rows_used));
    sentences
}

/// What the run starts from, and what its figures leave out.
pub fn counted_period(input: &Input, trace: &Trace, window: &Range<SimTime>) -> String {
    let (scenario, warm_start) = (&input.scenario, trace.recording.as_ref().and_then(|recording| recording.warm_start));
    let usage = if scenario.site.past_usage.is_some() { "past usage" } else { "no past usage" };
    let inherited = |wanted: fn(&Inheritance) -> bool| {
        trace
            .jobs
            .iter()
            .filter_map(|job| job.ask.conditions.as_ref()?.inheritance.as_deref())
            .filter(|inheritance| wanted(inheritance))
            .count() as u64
    };
    let start = match warm_start {
        Some(time) => format!(
            "The cluster starts at {} with {} running, {} queued and {usage}.",
            moment(input, time),
            counted(
                inherited(|inheritance| inheritance.running_on.is_some() && inheritance.queued_since.is_some()),
                "job"
            ),
            thousands(inherited(|inheritance| inheritance.running_on.is_none() && inheritance.queued_since.is_some()))
        ),
        None => format!("The cluster starts empty, with {usage}."),
    };
    let before = trace.jobs.partition_point(|job| job.submit < window.start) as u64;
    let drains = trace.jobs.last().is_some_and(|last| last.submit >= window.end)
        || matches!(scenario.workload, Workload::Generate { .. });
    let warm_up = match scenario.period.warmup {
        _ if before == 0 => None,
        Seconds::ZERO => Some(format!("the {} before that", counted(before, "job"))),
        length => Some(format!("a warm-up of {}", duration(length.0 as f64))),
    };
    let end = match scenario.workload {
        Workload::Replay(_) => format!("the time after {}, while the last jobs finish", moment(input, window.end)),
        Workload::Generate { .. } => "the time in which the last jobs finish".into(),
    };
    match warm_up.into_iter().chain(drains.then_some(end)).collect::<Vec<_>>()[..] {
        [] => format!("{start} The figures cover the whole run."),
        ref parts => format!("{start} The figures leave out {}.", parts.join(" and ")),
    }
}

pub fn rows_used(rows: &RowCounts) -> Option<String> {
    let rows = Some(rows).filter(|rows| !rows.left_out.is_empty() || rows.still_running > 0)?;
    let left_out: Vec<_> =
        rows.left_out.iter().map(|(reason, rows)| format!("{} {reason}", thousands(*rows))).collect();
    let running = (rows.still_running > 0)
        .then(|| format!(" {} were still running, and end when the trace does.", thousands(rows.still_running)));
    let left_out = (!left_out.is_empty()).then(|| format!(" Rows left out: {}.", left_out.join(", ")));
    Some(format!(
        "Used {} of the trace.{}{}",
        counted(rows.used, "row"),
        running.unwrap_or_default(),
        left_out.unwrap_or_default()
    ))
}

pub fn warnings(input: &Input) -> Vec<String> {
    input.notes.warnings.iter().map(|warning| format!("{}: {}", warning.origin, warning.fault.cause)).collect()
}
