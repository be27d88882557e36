//! The speed ratios of a run, each with how it is known.

use std::collections::BTreeSet;

use super::tables::Table;
use crate::analysis::SpeedRow;
use crate::base::printable;
use crate::engine::Ratio;
use crate::model::{Basis, Scenario};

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
        header: vec!["Class", "Device", "Run time", "Card", "Slice", "In turns"],
        rows: rows.iter().map(row).collect(),
    }
}

pub fn sentence(scenario: &Scenario, rows: &[SpeedRow]) -> Option<String> {
    let cluster = &scenario.site.cluster;
    if rows.is_empty() {
        let devices_differ = cluster.gpu_types.len() > 1 || cluster.devices().any(|device| device.shares > 0);
        return devices_differ.then(|| "No job has a class, so no run time depends on a device or a neighbour.".into());
    }
    let listed = |names: BTreeSet<&str>| printable(&names.into_iter().collect::<Vec<_>>().join(" and "));
    let ratios = || rows.iter().flat_map(SpeedRow::ratios).flatten();
    let with = |basis| ratios().filter(|ratio| ratio.basis == basis).count() as u64;
    let cards = listed(ratios().flat_map(|ratio| &ratio.measured_on).map(String::as_str).collect());
    let bases = [
        (Basis::Measured, format!("measured on {cards}")),
        (Basis::Published, "from published benchmarks".into()),
        (Basis::Datasheet, "from datasheets".into()),
        (Basis::Assumed, "assumed".into()),
    ];
    let counts: Vec<_> = bases
        .into_iter()
        .filter(|&(basis, _)| with(basis) > 0)
        .map(|(basis, how)| format!("{} {how}", with(basis)))
        .collect();
    let ratios = if counts.is_empty() { String::new() } else { format!(" Other speeds: {}.", counts.join(", ")) };
    Some(format!("Run times are for the {}.{ratios}", listed(rows.iter().map(|row| row.run_times_on).collect())))
}
