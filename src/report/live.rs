//! Live mode in words and tables: the inventory, a calibration, and a run beside its simulation.

use super::Results;
use super::grid::grid;
use super::tables::Table;
use super::units::{counted, duration, thousands};
use crate::analysis::LiveFigures;
use crate::base::printable;
use crate::live::{Gpu, Lines, Machine};
use crate::model::{Attempt, MeasuredCard, Timing};

const MOST_LISTED_JOBS: usize = 200;

fn known<T>(value: Option<T>, write: impl FnOnce(T) -> String) -> String {
    value.map_or("unknown".into(), write)
}

pub fn inventory(machine: &Machine, lines: &Lines, differences: Option<&(String, Vec<String>)>) -> String {
    let row = |gpu: &Gpu| {
        let state = match (gpu.is_given, gpu.was_in_use()) {
            (false, _) => "not given",
            (true, true) => "in use",
            (true, false) => "free",
        };
        let memory = known(gpu.memory_mib, |mib| format!("{} MiB", thousands(mib)));
        let limit = known(gpu.power_limit_watts, |watts| format!("{watts:.0} W"));
        vec![printable(&gpu.uuid), gpu.card_index.to_string(), printable(&gpu.title()), memory, limit, state.into()]
    };
    let header = vec!["UUID", "GPU", "Name", "Memory", "Power limit", "State"];
    let mut text = vec![format!(
        "{} has {} on {}. The driver is {}.",
        printable(&machine.host),
        counted(machine.gpus.len() as u64, "device"),
        counted(machine.gpus.chunk_by(|a, b| a.card_uuid == b.card_uuid).count() as u64, "card"),
        known(machine.driver.as_deref(), printable)
    )];
    text.extend(grid(Table { header, rows: machine.gpus.iter().map(row).collect() }, 48));
    text.extend(machine.notes.iter().map(|note| printable(note)));
    for (title, lines) in
        [("A scenario", &lines.scenario), ("slurm.conf", &lines.slurm_conf), ("gres.conf", &lines.gres_conf)]
    {
        text.push(format!("\n# {title}\n{}", lines.trim_end()));
    }
    match differences {
        Some((node, found)) if found.is_empty() => {
            text.push(format!("\nNode {} agrees with this machine.", printable(node)))
        }
        Some((node, found)) => {
            text.push(format!("\nNode {} and this machine disagree:\n  {}", printable(node), found.join("\n  ")))
        }
        None => {}
    }
    text.join("\n")
}

pub fn calibration(cards: &[MeasuredCard]) -> String {
    let card = |card: &MeasuredCard| {
        let row = |timing: &Timing| {
            let is_alone = |other: &&Timing| other.load == timing.load && other.copies == 1 && other.profile.is_none();
            vec![
                printable(&timing.load),
                timing.profile.as_deref().map_or(format!("{} to the GPU", timing.copies), printable),
                format!("{:.*} {}", if timing.rate < 100.0 { 2 } else { 0 }, timing.rate, timing.unit),
                known(timing.spread, |spread| format!("{:.1}%", spread * 100.0)),
                card.timings
                    .iter()
                    .find(is_alone)
                    .map_or("-".into(), |alone| format!("{:.2}", timing.rate / alone.rate)),
                known(timing.watts, |watts| format!("{watts:.0} W")),
            ]
        };
        let title = format!("{} ({}), driver {}", card.name, card.uuid, known(card.driver.clone(), |driver| driver));
        let header = vec!["Load", "Where", "Speed of each", "Spread", "Of whole GPU", "Power"];
        let overhead = card.timings.iter().find_map(|timing| timing.start_seconds.zip(timing.launch_microseconds));
        let overhead = overhead
            .map(|(start, launch)| format!("A process takes {start:.2} s to start, and a kernel {launch:.0} µs."));
        let table = grid(Table { header, rows: card.timings.iter().map(row).collect() }, 26);
        [printable(&title)].into_iter().chain(table).chain(overhead).collect::<Vec<_>>().join("\n")
    };
    cards.iter().map(card).collect::<Vec<_>>().join("\n")
}

pub(super) fn headline(live: &LiveFigures) -> Vec<String> {
    let stopped =
        live.record.stopped_because.iter().map(|why| format!("The live run stopped early: {}.", printable(why)));
    let ends = live.worst_end_error_seconds.zip(live.worst_end_error_share).map(|(seconds, share)| {
        format!(
            "Simulated job ends were within {} of the live ones: {:.1}% of the run's length.",
            duration(seconds),
            share * 100.0
        )
    });
    let placement = format!(
        "Jobs started in {} order. Of {}, {} had the same devices and {} the same outcome.",
        if live.same_order { "the simulated" } else { "another" },
        live.jobs_compared,
        live.same_devices,
        live.same_outcome
    );
    let advice = (live.same_outcome < live.jobs_compared).then(|| "output.log has what the jobs printed.".into());
    stopped.chain(ends).chain(Some(placement).filter(|_| live.jobs_compared > 0)).chain(advice).collect()
}

pub(super) fn setting(live: &LiveFigures) -> String {
    let mut names: Vec<_> = live.devices.iter().map(|figures| figures.device.name.as_str()).collect();
    names.sort_unstable();
    names.dedup();
    format!(
        "It ran on {} (driver {}) for {} of wall time, sped up {} times. Energy drawn: {}.",
        printable(&names.join(", ")),
        known(live.record.driver.as_deref(), printable),
        duration(live.record.wall_seconds),
        live.record.speed_up,
        known(live.energy_joules, |joules| format!("{:.2} Wh", joules / 3600.0))
    )
}

pub(super) fn devices(live: &LiveFigures) -> Table {
    let rows = live.devices.iter().map(|figures| {
        vec![
            format!("{}:{}, {}", figures.device.node, figures.device.index, figures.device.name),
            figures.device.uuid.clone(),
            known(figures.peak_memory_mib, |mib| format!("{} MiB", thousands(mib))),
            known(figures.mean_utilisation_percent, |percent| format!("{percent:.0}%")),
            known(figures.card_energy_joules, |joules| format!("{:.2} Wh", joules / 3600.0)),
        ]
    });
    Table { header: vec!["Device", "UUID", "Peak memory", "Utilisation", "GPU's energy"], rows: rows.collect() }
}

pub(super) fn jobs(Results { runs, .. }: Results, live: &LiveFigures) -> Table {
    let rows = runs.ledger.jobs.entries().take(MOST_LISTED_JOBS).map(|(job, fate)| {
        let sides = [runs.ledger.last_attempt(job), live.record.simulated.last_attempt(job)];
        let since_start =
            |attempt: &Attempt| [attempt.start, attempt.end].map(|time| (time - runs.window.start).0.to_string());
        let [[live_start, live_end], [start, end]] =
            sides.map(|side| side.map_or(["-", "-"].map(String::from), since_start));
        let error =
            sides[0].zip(sides[1]).map_or("-".into(), |(real, model)| format!("{:+}", (model.end - real.end).0));
        vec![runs.trace.name_of(job).into(), fate.outcome.name().into(), live_start, start, live_end, end, error]
    });
    let header = vec!["Job", "Outcome", "Live start", "Simulated", "Live end", "Simulated", "Error"];
    Table { header, rows: rows.collect() }
}
