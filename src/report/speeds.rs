//! The speed ratios of a run, each with how it is known.

use std::collections::BTreeSet;

use super::tables::Table;
use crate::analysis::SpeedRow;
use crate::base::printable;
use crate::engine::Ratio;
use crate::model::{Basis, Scenario};

pub const NOTE: &str = "Run time is how many times its stated run time a job takes, alone on that device. It follows \
    from up to three speeds. GPU speed is relative to the GPU for which run times are stated. Slice speed is \
    relative to the whole GPU. Shared speed is the total for four jobs that take turns, relative to one job alone.";

fn ratio(ratio: &Option<Ratio>) -> String {
    match ratio {
        None => "-".into(),
        Some(Ratio { value, basis: Basis::Measured, measured_on, .. }) => {
            format!("{value:.2}, measured on {}", measured_on.join(" and "))
        }
        Some(Ratio { value, basis: Basis::Published, range: Some([low, high]), .. }) if high - low >= 0.005 => {
            format!("{value:.2}, published ({low:.2} to {high:.2})")
        }
        Some(Ratio { value, basis, .. }) => format!("{value:.2}, {}", basis.name()),
    }
}

pub fn table(rows: &[SpeedRow]) -> Table {
    let row = |row: &SpeedRow| {
        let device = match row.card {
            Some(card) if row.slice_ratio.is_some() || row.gpu_type.contains("g.") => {
                format!("{card}, {}", row.gpu_type)
            }
            card => card.unwrap_or(row.gpu_type).into(),
        };
        let fails = || format!("fails: {}", row.failure.unwrap_or_default().replace('_', " "));
        let run_time = row.run_time_factor.map_or_else(fails, |factor| format!("× {factor:.2}"));
        [format!("{} ({})", row.class, row.limited_by), device, run_time]
            .into_iter()
            .chain(row.ratios().map(ratio))
            .collect()
    };
    Table {
        header: vec!["Class", "Device", "Run time", "GPU speed", "Slice speed", "Shared speed"],
        rows: rows.iter().map(row).collect(),
    }
}

pub fn sentence(scenario: &Scenario, rows: &[SpeedRow]) -> Option<String> {
    let cluster = &scenario.site.cluster;
    if rows.is_empty() {
        let devices_differ = cluster.gpu_types.len() > 1 || cluster.devices().any(|device| device.shares > 0);
        return devices_differ.then(|| "We assume that a job's run time is the same on every GPU.".into());
    }
    let references: BTreeSet<_> = rows.iter().map(|row| row.run_times_on).collect();
    let stated = format!("Run times are for the {}.", Vec::from_iter(references).join(" and "));
    let sentences = [stated].into_iter().chain(most_different_gpu(rows)).chain(basis_of_shared_speeds(rows));
    Some(printable(&sentences.collect::<Vec<_>>().join(" ")))
}

/// The speed that is furthest from that of the stated run times, and what it rests on.
fn most_different_gpu(rows: &[SpeedRow]) -> Option<String> {
    let ratios = rows.iter().filter_map(|row| Some((row, row.card?, row.card_ratio.as_ref()?)));
    let (row, gpu, ratio) = ratios.max_by(|a, b| a.2.value.ln().abs().total_cmp(&b.2.value.ln().abs()))?;
    let claim = format!("the {gpu} runs {} jobs at {:.2} of that speed", row.class, ratio.value);
    Some(match (ratio.basis, ratio.range) {
        (Basis::Measured, _) => format!("As measured on {}, {claim}.", ratio.measured_on.join(" and ")),
        (Basis::Published, Some([low, high])) if high - low >= 0.005 => {
            format!("We assume that {claim}. Published benchmarks give {low:.2} to {high:.2}.")
        }
        (Basis::Published, _) => format!("We assume that {claim}, as in one published benchmark."),
        (Basis::Datasheet, _) => format!("We assume from datasheets that {claim}."),
        (Basis::Assumed, _) => format!("We assume that {claim}."),
    })
}

/// What the speeds of slices and of shared GPUs rest on.
fn basis_of_shared_speeds(rows: &[SpeedRow]) -> Option<String> {
    let of_parts = [
        ("MIG slices", rows.iter().filter_map(|row| row.slice_ratio.as_ref()).collect::<Vec<_>>()),
        ("shared GPUs", rows.iter().filter_map(|row| row.throughput_in_turns.as_ref()).collect()),
    ];
    let parts: Vec<_> = of_parts.iter().filter(|(_, ratios)| !ratios.is_empty()).map(|(name, _)| *name).collect();
    let ratios = || of_parts.iter().flat_map(|(_, ratios)| ratios);
    let measured_on: BTreeSet<_> = ratios().flat_map(|ratio| &ratio.measured_on).map(String::as_str).collect();
    let basis = match (Vec::from_iter(measured_on).join(" and "), ratios().all(|ratio| ratio.basis == Basis::Measured))
    {
        (gpus, _) if gpus.is_empty() => "assumed".into(),
        (gpus, true) => format!("measured on {gpus}"),
        (gpus, false) => format!("partly assumed, and partly measured on {gpus}"),
    };
    (!parts.is_empty()).then(|| format!("Speeds on {} are {basis}.", parts.join(" and ")))
}
