//! A live run beside its simulation, and what the devices' samples add up to.

use serde::Serialize;
use statrs::statistics::Statistics;

use crate::model::{Attempt, Ledger, LiveDevice, LiveRecord, Outcome, Reading};

#[derive(Serialize)]
pub struct LiveFigures<'a> {
    #[serde(flatten)]
    pub record: &'a LiveRecord,
    /// Jobs that started in both. Those that a halt cut short are left out.
    pub jobs_compared: usize,
    pub same_devices: usize,
    pub same_outcome: usize,
    /// Whether the live run started the same jobs in the same order, as far as it went.
    pub same_order: bool,
    pub mean_end_error_seconds: Option<f64>,
    pub worst_end_error_seconds: Option<f64>,
    /// Over the live run's length.
    pub worst_end_error_share: Option<f64>,
    /// Of all the cards used, each counted once. Unknown if any card's is.
    pub energy_joules: Option<f64>,
    pub devices: Vec<DeviceFigures<'a>>,
}

#[derive(Serialize)]
pub struct DeviceFigures<'a> {
    #[serde(flatten)]
    pub device: &'a LiveDevice,
    pub peak_memory_mib: Option<u64>,
    pub mean_utilisation_percent: Option<f64>,
    pub card_energy_joules: Option<f64>,
}

impl<'a> LiveFigures<'a> {
    pub fn of(live: &Ledger, record: &'a LiveRecord) -> Self {
        let simulated = &record.simulated;
        let was_cut_short = |attempt: &Attempt| {
            record.stopped_because.is_some() && matches!(attempt.outcome, Outcome::Cancelled | Outcome::NodeFail)
        };
        let pairs = live.jobs.ids().filter_map(|job| live.last_attempt(job).zip(simulated.last_attempt(job)));
        let pairs: Vec<_> = pairs.filter(|(real, _)| !was_cut_short(real)).collect();
        let devices_of = |ledger: &Ledger, attempt| -> Vec<_> {
            ledger.holdings_of(attempt).iter().map(|held| (held.node, held.devices)).collect()
        };
        let errors = || pairs.iter().map(|(real, model)| (real.end - model.end).0.abs() as f64);
        let worst = errors().reduce(f64::max);
        let devices: Vec<_> =
            record.devices.iter().enumerate().map(|(place, one)| device(record, place, one)).collect();
        let cards: std::collections::BTreeMap<_, _> =
            devices.iter().map(|figures| (&figures.device.card_uuid, figures.card_energy_joules)).collect();
        Self {
            record,
            jobs_compared: pairs.len(),
            same_devices: pairs
                .iter()
                .filter(|(real, model)| devices_of(live, real) == devices_of(simulated, model))
                .count(),
            same_outcome: pairs.iter().filter(|(real, model)| real.outcome == model.outcome).count(),
            same_order: live.attempts.iter().zip(simulated.attempts.iter()).all(|(real, model)| real.job == model.job)
                && (record.stopped_because.is_some() || live.attempts.len() == simulated.attempts.len()),
            mean_end_error_seconds: worst.map(|_| errors().mean()),
            worst_end_error_seconds: worst,
            worst_end_error_share: worst.map(|worst| worst / (live.span.end - live.span.start).0.max(1) as f64),
            energy_joules: cards.into_values().sum(),
            devices,
        }
    }
}

fn device<'a>(record: &LiveRecord, place: usize, device: &'a LiveDevice) -> DeviceFigures<'a> {
    let readings = || record.samples.iter().filter(|sample| sample.device == place).map(|sample| sample.reading);
    let counter = |reading: Option<Reading>| reading?.card_joules;
    let utilisation = readings().filter_map(|reading| reading.utilisation_percent).map(f64::from).mean();
    DeviceFigures {
        device,
        peak_memory_mib: readings().filter_map(|reading| reading.memory_used_mib).max(),
        mean_utilisation_percent: Some(utilisation).filter(|mean| mean.is_finite()),
        card_energy_joules: counter(readings().next_back())
            .zip(counter(readings().next()))
            .map(|(last, first)| last - first),
    }
}
