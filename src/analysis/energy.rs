//! What the cards draw: their idle power, and more in proportion to the time in which kernels run.

use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::hardware::hours_within;
use crate::base::{ClassId, ClassNameId, GpuTypeId, IdVec, SimTime};
use crate::engine::Speed;
use crate::model::{Attempt, Run};

/// The two differ by the jobs whose use of their cards is unknown: idle in the one, at the limit in the other.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Energy {
    pub least_kwh: f64,
    pub most_kwh: f64,
}

pub(super) struct CardPower<'a> {
    run: Run<'a>,
    /// Idle, and at the limit.
    watts: IdVec<GpuTypeId, (f64, f64)>,
    classes: IdVec<ClassNameId, Option<ClassId>>,
    measured: FxHashMap<(ClassId, GpuTypeId), Option<f64>>,
}

impl<'a> CardPower<'a> {
    /// `None` if some card's power is unknown, or there is no card.
    pub fn of(run: Run<'a>) -> Option<Self> {
        let cluster = &run.site.cluster;
        cluster.devices().next()?;
        let watts = cluster.gpu_types.iter().map(|kind| {
            let card = &cluster.cards[kind.card?];
            Some((card.idle_watts.as_ref()?.value, card.max_watts.as_ref()?.value))
        });
        Some(Self {
            run,
            watts: watts.collect::<Option<_>>()?,
            classes: run.site.classes_of(run.trace),
            measured: FxHashMap::default(),
        })
    }

    pub fn kw_at_rest(&self) -> f64 {
        let devices = self.run.site.cluster.usual_devices();
        devices.map(|device| self.watts[device.gpu_type].0 * device.card_share).sum::<f64>() / 1000.0
    }

    /// On top of that. A job whose use of its cards is unknown is taken to keep them at their limit.
    pub fn kw_of(&mut self, attempt: &Attempt) -> f64 {
        let (Run { site, trace, ledger }, mut extra) = (self.run, 0.0);
        let (cluster, class) =
            (&site.cluster, trace.jobs[attempt.job].work.class.and_then(|class| self.classes[class]));
        for held in ledger.holdings_of(attempt) {
            let busy = attempt.busy.map_or_else(|| cluster.part_held(held), f64::from);
            for device in held.devices.iter().map(|index| &cluster.nodes[held.node].devices[index]) {
                let (idle, limit) = self.watts[device.gpu_type];
                let measured = class.and_then(|class| {
                    let speed = || Speed::of(cluster, &site.classes[class], device.gpu_type).watts;
                    *self.measured.entry((class, device.gpu_type)).or_insert_with(speed)
                });
                extra += (measured.unwrap_or(limit).min(limit) - idle).max(0.0) * device.card_share * busy;
            }
        }
        extra / 1000.0
    }
}

impl Energy {
    pub(super) fn of(run: Run, window: &Range<SimTime>) -> Option<Self> {
        let mut power = CardPower::of(run)?;
        let at_rest = power.kw_at_rest() * (window.end - window.start).hours();
        let mut energy = Self { least_kwh: at_rest, most_kwh: at_rest };
        for attempt in run.ledger.attempts.iter() {
            let kwh = power.kw_of(attempt) * hours_within(window, attempt.start, attempt.end);
            energy.most_kwh += kwh;
            energy.least_kwh += if attempt.busy.is_some() { kwh } else { 0.0 };
        }
        Some(energy)
    }
}
