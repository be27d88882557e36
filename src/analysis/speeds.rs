//! The speed ratios behind a run: each class that its jobs have, on each type of device.

use serde::Serialize;

use crate::engine::{Ratio, Speed};
use crate::model::{Failure, Scenario};

#[derive(Serialize)]
pub struct SpeedRow<'a> {
    pub class: &'a str,
    pub limited_by: &'static str,
    pub run_times_on: &'a str,
    pub gpu_type: &'a str,
    pub card: Option<&'a str>,
    /// How many times its stated run time a job takes there, alone. `None` if it fails there.
    pub run_time_factor: Option<f64>,
    pub failure: Option<&'static str>,
    pub card_ratio: Option<Ratio>,
    pub slice_ratio: Option<Ratio>,
    /// Only for devices with shards or MPS.
    pub throughput_in_turns: Option<Ratio>,
}

impl<'a> SpeedRow<'a> {
    pub fn all(scenario: &'a Scenario) -> Vec<Self> {
        let cluster = &scenario.site.cluster;
        let mut is_shared = cluster.gpu_types.map(|_| None);
        cluster.devices().for_each(|device| *is_shared[device.gpu_type].get_or_insert(false) |= device.shares > 0);
        let mut rows = Vec::new();
        for class in scenario.classes_used() {
            for (id, is_shared) in is_shared.entries().filter_map(|(id, is_shared)| Some((id, (*is_shared)?))) {
                let (kind, speed) = (&cluster.gpu_types[id], Speed::of(cluster, class, id));
                let failure = class.failure_on(cluster, id, None, 1);
                rows.push(Self {
                    class: &class.name,
                    limited_by: class.limited_by.name(),
                    run_times_on: &cluster.cards[class.reference].title,
                    gpu_type: &kind.name,
                    card: kind.card.map(|card| cluster.cards[card].title.as_str()),
                    run_time_factor: failure.is_none().then(|| speed.pace.alone()),
                    failure: failure.map(Failure::name),
                    card_ratio: speed.card.filter(|_| failure.is_none()),
                    slice_ratio: speed.slice.filter(|_| failure.is_none()),
                    throughput_in_turns: Some(speed.turns).filter(|_| is_shared && failure.is_none()),
                });
            }
        }
        rows
    }

    pub fn ratios(&self) -> [&Option<Ratio>; 3] {
        [&self.card_ratio, &self.slice_ratio, &self.throughput_in_turns]
    }
}
