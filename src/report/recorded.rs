//! What really happened, which comes before anything simulated.

use super::findings::{WAIT_FIGURES, WAIT_NAMES, coping_by_waits};
use super::layout::Section;
use super::tables::{Table, account_label};
use super::units::{ABSENT, amount, counted, exactly, seconds, share, some_of, thousands};
use crate::analysis::{Hours, RecordedFigures, Waits};
use crate::base::printable;

const MOST_ROWS: usize = 15;
/// Mean waits agree if they differ by less than this share, or by less than a minute.
const CLOSE: f64 = 0.25;

fn hours(hours: f64) -> String {
    amount(exactly(hours))
}

pub fn headline(recorded: &RecordedFigures) -> Vec<String> {
    let (waits, used) = (&recorded.wait_seconds, &recorded.gpu_hours);
    let pending = (recorded.still_pending > 0)
        .then(|| format!(" At the end, {} had not started yet.", counted(recorded.still_pending as u64, "job")));
    let mut sentences = vec![format!(
        "Recorded: {} started. The median wait was {}, the mean {}, and the 95th percentile (p95) {}.{}",
        counted(waits.jobs as u64, "job"),
        seconds(waits.p50),
        seconds(waits.mean),
        seconds(waits.p95),
        pending.unwrap_or_default()
    )];
    if used.allocated > 0.0 {
        let lost = (used.lost > 0.0).then(|| {
            format!(" Of those, {} went to jobs that failed or were cut short.", share(used.lost / used.allocated))
        });
        let busy = (used.measured > 0.0).then(|| {
            format!(
                " Where their use was measured, the GPUs were at work for {} of the time.",
                share(used.busy / used.measured)
            )
        });
        sentences.push(format!(
            "The jobs held {} GPU-hours.{}{}",
            hours(used.allocated),
            lost.unwrap_or_default(),
            busy.unwrap_or_default()
        ));
    }
    let idle = recorded
        .idle_users
        .iter()
        .map(|(user, used)| format!("{} ({} GPU-hours)", printable(user), hours(used.idle())));
    sentences
        .extend((idle.len() > 0).then(|| format!("These users left their GPUs mostly idle: {}.", some_of(idle, 3))));
    sentences
}

/// Does this cluster cope, by its own record?
pub fn coping(RecordedFigures { wait_seconds, .. }: &RecordedFigures) -> Option<String> {
    (wait_seconds.jobs > 0)
        .then(|| format!("By its own record, this cluster {}", coping_by_waits(wait_seconds.p50, wait_seconds.p95)))
}

pub fn key_figures(recorded: &RecordedFigures) -> Vec<(String, String)> {
    let held = Some(recorded.gpu_hours.allocated).filter(|&held| held > 0.0);
    let held = held.map(|held| (hours(held), "recorded GPU-hours".into()));
    let waits = WAIT_FIGURES.map(|figure| seconds(figure(&recorded.wait_seconds)));
    held.into_iter().chain(waits.into_iter().zip(WAIT_NAMES.map(|name| format!("recorded {name}")))).collect()
}

/// Whether the simulation's mean wait is close to the recorded one. `None` if either is not known.
pub fn agrees(recorded: &RecordedFigures) -> Option<bool> {
    let (real, simulated) = recorded.wait_seconds.mean.zip(recorded.simulated_wait_seconds.mean)?;
    Some(are_close(real, simulated))
}

pub fn are_close(recorded_mean: f64, simulated_mean: f64) -> bool {
    (simulated_mean - recorded_mean).abs() <= (CLOSE * recorded_mean).max(60.0)
}

/// Opens the simulated figures.
pub fn agreement(recorded: &RecordedFigures) -> String {
    let verdict = match agrees(recorded) {
        None => return "The figures from here on are simulated.".into(),
        Some(true) => "which agrees with the record",
        Some(false) => {
            "which does not agree with the record. Unless a change of yours explains that, do not rely on these \
             waits. gresim validate looks for the cause"
        }
    };
    format!(
        "The figures from here on are simulated. The same jobs have a mean wait of {}, {verdict}.",
        seconds(recorded.simulated_wait_seconds.mean)
    )
}

fn waits_table<'a>(heading: &'static str, rows: impl Iterator<Item = (&'a str, &'a Waits)>) -> Table {
    let row = |(name, waits): (&str, &Waits)| {
        vec![
            account_label(name),
            thousands(waits.jobs as u64),
            seconds(waits.p50),
            seconds(waits.mean),
            seconds(waits.p95),
        ]
    };
    Table {
        header: vec![heading, "Jobs", "Median wait", "Mean wait", "p95 wait"],
        rows: rows.take(MOST_ROWS).map(row).collect(),
    }
}

fn hours_table(heading: &'static str, rows: &[(&str, Hours)]) -> Table {
    let columns = 3 + usize::from(rows.iter().any(|(_, used)| used.measured > 0.0));
    let row = |(name, used): &(&str, Hours)| {
        let busy = if used.measured > 0.0 { share(used.busy / used.measured) } else { ABSENT.into() };
        [account_label(name), hours(used.allocated), hours(used.lost), busy][..columns].to_vec()
    };
    Table {
        header: [heading, "GPU-hours", "Lost", "At work"][..columns].to_vec(),
        rows: rows.iter().take(MOST_ROWS).map(row).collect(),
    }
}

pub fn sections(recorded: &RecordedFigures) -> Vec<Section> {
    let longest_first = |heading, groups: &std::collections::BTreeMap<&str, Waits>| {
        let mut rows: Vec<_> = groups.iter().map(|(&name, waits)| (name, waits)).collect();
        rows.sort_by(|a, b| b.1.total().total_cmp(&a.1.total()));
        waits_table(heading, rows.into_iter())
    };
    let waits = [
        ("Recorded waits by partition", longest_first("Partition", &recorded.partitions)),
        ("Recorded waits by account", longest_first("Account", &recorded.accounts)),
        ("Recorded waits by job size", waits_table("Size", recorded.sizes.iter().map(|(size, waits)| (*size, waits)))),
    ];
    let columns = [
        ("Recorded GPU-hours by user", "User"),
        ("Recorded GPU-hours by account", "Account"),
        ("Recorded GPU-hours by partition", "Partition"),
        ("Recorded GPU-hours by QOS", "QOS"),
        ("Recorded GPU-hours by GPU type", "GPU type"),
    ];
    let used = columns
        .into_iter()
        .enumerate()
        .map(|(column, (title, heading))| (title, hours_table(heading, &recorded.usage.by(column))));
    let note = |title: &str| match title.ends_with("by user") {
        true => format!(
            "The table shows at most {MOST_ROWS} users, and usage.csv has them all. Lost hours are those of jobs \
             that failed, were preempted or lost their node."
        ),
        false => String::new(),
    };
    let tables = waits.into_iter().chain(used).filter(|(_, table)| table.rows.len() > 1);
    let idle = Section::of_table(
        "Users whose GPUs sat idle",
        "By sacct's gpuutil, their GPUs were at work for under a fifth of the time.".into(),
        hours_table("User", &recorded.idle_users),
    );
    let mut sections = tables.filter_map(|(title, table)| Section::of_table(title, note(title), table));
    // The first table and the idle users are shown. The others are for looking things up.
    sections.next().into_iter().chain(idle).chain(sections.map(Section::folded)).collect()
}
