//! Admission fair sharing (KEP-4136): each LocalQueue's usage, as a moving average of the quota that it holds.

use crate::base::{IdVec, Seconds, SimTime};
use crate::model::{AdmissionFairSharing, CPU, Claims, Kueue, LocalQueueId, MILLI, PairId};

#[derive(Clone, Copy, Default)]
struct Meter {
    average: f64,
    held: f64,
    sampled_at: SimTime,
}

pub(super) struct LocalUsage<'a> {
    objects: &'a Kueue,
    rules: &'a AdmissionFairSharing,
    /// Of one unit, as quota counts it.
    weights: IdVec<PairId, f64>,
    meters: IdVec<LocalQueueId, Meter>,
    pub now: SimTime,
}

impl<'a> LocalUsage<'a> {
    /// `None` if the Configuration has no `admissionFairSharing`.
    pub fn new(objects: &'a Kueue) -> Option<Self> {
        let rules = objects.admission_fair_sharing.as_ref()?;
        let weight = |pair: PairId| {
            let name = objects.resource_of(pair);
            let stated = rules.resource_weights.iter().find(|(resource, _)| resource == name);
            stated.map_or(1.0, |&(_, weight)| weight) / if name == CPU { MILLI as f64 } else { 1.0 }
        };
        let (weights, meters) =
            (objects.pairs.ids().map(weight).collect(), objects.local_queues.map(|_| Meter::default()));
        Some(Self { objects, rules, weights, meters, now: SimTime::default() })
    }

    /// The part of the average that is replaced over this time.
    fn renewed(&self, time: Seconds) -> f64 {
        match self.rules.half_life {
            Seconds::ZERO => 0.0,
            half_life => 1.0 - libm::exp2(-(time.0.max(0) as f64) / half_life.0 as f64),
        }
    }

    fn sampled(&self, meter: Meter, at: SimTime) -> Meter {
        let average = meter.average + (meter.held - meter.average) * self.renewed(at - meter.sampled_at);
        Meter { average, sampled_at: at, ..meter }
    }

    /// As of the last sample that was due.
    fn meter(&self, queue: LocalQueueId) -> Meter {
        let meter = self.meters[queue];
        self.sampled(meter, self.now.floor(meter.sampled_at, self.rules.sampling_interval))
    }

    fn worth(&self, claims: &Claims) -> f64 {
        claims.iter().map(|&(pair, amount)| self.weights[pair] * amount as f64).sum()
    }

    /// An admission takes a sample at once, and adds one interval's worth as a penalty.
    pub fn admit(&mut self, queue: LocalQueueId, claims: &Claims) {
        let (before, worth) = (self.meter(queue), self.worth(claims));
        let meter = self.sampled(Meter { held: before.held + worth, ..before }, self.now);
        self.meters[queue] =
            Meter { average: meter.average + worth * self.renewed(self.rules.sampling_interval), ..meter };
    }

    pub fn release(&mut self, queue: LocalQueueId, claims: &Claims) {
        let meter = self.meter(queue);
        self.meters[queue] = Meter { held: (meter.held - self.worth(claims)).max(0.0), ..meter };
    }

    /// A number that orders LocalQueues by their usage over their weight.
    pub fn rank(&self, queue: Option<LocalQueueId>) -> u64 {
        let usage = queue.map_or(0.0, |queue| match self.objects.local_queues[queue].weight {
            0.0 => f64::INFINITY,
            weight => self.meter(queue).average / weight,
        });
        // The bits of numbers that are not negative have their order.
        usage.abs().to_bits()
    }

    pub fn next_sample(&self) -> SimTime {
        self.now.floor(SimTime::default(), self.rules.sampling_interval) + self.rules.sampling_interval
    }
}
