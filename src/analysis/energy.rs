//! What the cards draw: their idle power, and more in proportion to the time in which kernels run.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::hardware::hours_within;
use crate::model::{GpuTypeId, Run, SimTime, Speed};

/// The two differ by the jobs whose use of their cards is unknown: idle in the one, at the limit in the other.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Energy {
    pub least_kwh: f64,
    pub most_kwh: f64,
}

impl Energy {
    /// `None` if some card's power is unknown, or there is no card.
    pub(super) fn of(Run { site, trace, ledger }: Run, window: &Range<SimTime>) -> Option<Self> {
        let cluster = &site.cluster;
        let watts = |gpu_type: GpuTypeId| {
            let card = &cluster.cards[cluster.gpu_types[gpu_type].card?];
            Some((card.idle_watts.as_ref()?.value, card.max_watts.as_ref()?.value))
        };
        cluster.devices().next()?;
        let idle = cluster.devices().map(|device| Some(watts(device.gpu_type)?.0 * device.card_share));
        let at_rest = idle.sum::<Option<f64>>()? * (window.end - window.start).hours();
        let (classes, mut drawn) = (site.classes_of(trace), FxHashMap::default());
        let (mut known, mut unknown) = (0.0, 0.0);
        for attempt in ledger.attempts.iter() {
            let hours = hours_within(window, attempt.start, attempt.end);
            let class = trace.jobs[attempt.job].work.class.and_then(|class| classes[class]);
            for held in ledger.holdings_of(attempt) {
                let part_held = cluster.part_held(held);
                for device in held.devices.iter().map(|index| &cluster.nodes[held.node].devices[index]) {
                    let (idle, limit) = watts(device.gpu_type)?;
                    let measured = class.and_then(|class| {
                        let speed = || Speed::of(cluster, &site.classes[class], device.gpu_type).watts;
                        *drawn.entry((class, device.gpu_type)).or_insert_with(speed)
                    });
                    let extra = (measured.unwrap_or(limit).min(limit) - idle).max(0.0) * device.card_share * hours;
                    match attempt.busy {
                        Some(busy) => known += extra * f64::from(busy),
                        None => unknown += extra * part_held,
                    }
                }
            }
        }
        Some(Self { least_kwh: (at_rest + known) / 1000.0, most_kwh: (at_rest + known + unknown) / 1000.0 })
    }
}
