//! How fast a class of job runs on a type of device, and how each ratio is known. docs/speed.md explains the model.

use statrs::statistics::Statistics;

use crate::base::{CardId, GpuTypeId};
use crate::model::{Basis, Bound, Card, Cluster, Figure, GpuType, JobClass, MigProfile, SpeedEnd, Timing};

/// The throughput left when jobs take turns on a card: four on an A30 got 0.20 to 0.21 each (Colfax Research, 2024).
const THROUGHPUT_IN_TURNS: f64 = 0.82;
/// A ratio of two cards that nobody has measured is taken to lie within this factor.
const DATASHEET_DOUBT: f64 = 1.33;

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct Ratio {
    pub value: f64,
    pub basis: Basis,
    /// The cards' own names, if it was measured.
    pub measured_on: Vec<String>,
    /// For the ratio of two cards that we have not measured: the lowest and the highest that it is likely to be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub range: Option<[f64; 2]>,
    /// Who measured it, if it is published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<String>,
}

/// One second of a job's stated run time, as it is spent alone on some device.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pace {
    pub host: f64,
    pub kernels: f64,
    /// The part of the device that its kernels fill.
    pub width: f64,
    /// Whether a cap on the cores that it may use slows it.
    pub needs_cores: bool,
    /// Rising: a mean number of jobs taking turns, and the throughput that they then get together.
    turns: [(f64, f64); 2],
}

impl Pace {
    pub fn alone(&self) -> f64 {
        self.host + self.kernels
    }

    /// How many times as long its kernels take while this many jobs, on average, take turns.
    pub fn stretch(&self, jobs: f64) -> f64 {
        let mut before = (1.0, 1.0);
        for point in self.turns {
            if jobs < point.0 {
                return jobs / (before.1 + (point.1 - before.1) * (jobs - before.0) / (point.0 - before.0));
            }
            before = point;
        }
        jobs / before.1
    }
}

#[derive(Clone, Debug)]
pub struct Speed {
    /// This card over the reference card, both whole. `None` on the reference card, and where the card does not matter.
    pub card: Option<Ratio>,
    /// This MIG instance over its whole card.
    pub slice: Option<Ratio>,
    /// The throughput of four jobs that take turns, over that of one.
    pub turns: Ratio,
    /// What the card draws while the kernels run.
    pub watts: Option<f64>,
    pub pace: Pace,
}

impl Ratio {
    fn of(value: f64, basis: Basis) -> Self {
        Self { value, basis, measured_on: Vec::new(), range: None, sources: None }
    }

    fn measured(value: f64, cards: &[&Card]) -> Self {
        let mut measured_on: Vec<_> =
            cards.iter().flat_map(|card| &card.measured).map(|one| one.name.clone()).collect();
        measured_on.sort();
        measured_on.dedup();
        Self { measured_on, ..Self::of(value, Basis::Measured) }
    }
}

/// A ratio is measured only where one load was timed on both sides, since no kernel reaches a datasheet's rate.
#[derive(Clone, Copy)]
struct Comparison<'a> {
    class: &'a JobClass,
    card: &'a Card,
    profile: Option<&'a str>,
}

impl Card {
    /// The mean over all cards of this model on which it was measured.
    fn timed(&self, load: &str, profile: Option<&str>, copies: u32, of: fn(&Timing) -> Option<f64>) -> Option<f64> {
        let plain = |name: &'_ str| self.profile(name).map(|profile| &profile.name);
        let timings = self.measured.iter().flat_map(|card| &card.timings).filter(|timing| {
            (timing.load.as_str(), timing.copies) == (load, copies)
                && timing.profile.as_deref().map(plain) == profile.map(plain)
        });
        Some(timings.filter_map(of).mean()).filter(|mean| mean.is_finite())
    }

    fn rate(&self, load: &str, profile: Option<&str>, copies: u32) -> Option<f64> {
        self.timed(load, profile, copies, |timing| Some(timing.rate))
    }

    pub fn datasheet_rate(&self, bound: Bound) -> Option<&Figure> {
        match bound {
            Bound::Tensor => self.tensor_tflops.as_ref(),
            Bound::Fp32 => self.fp32_tflops.as_ref(),
            Bound::Fp64 => self.fp64_tflops.as_ref(),
            Bound::Bandwidth => self.bandwidth_gb_s.as_ref(),
            Bound::Host => None,
        }
    }
}

/// Whether a ratio is that of the class's own command, and so of the whole job, or that of its kernels.
#[derive(Clone, Copy, PartialEq)]
enum Scope {
    Job,
    Kernels,
}

impl Comparison<'_> {
    /// The first answer from the class's own command or else from the built-in kernel for its bound.
    fn by_load<T>(&self, answer: impl Fn(&str) -> Option<T>) -> Option<(T, Scope)> {
        let kernel = self.class.limited_by.name();
        let of_job = answer(&Timing::load_of_class(&self.class.name)).map(|found| (found, Scope::Job));
        of_job.or_else(|| answer(kernel).map(|found| (found, Scope::Kernels)))
    }

    /// The two cards' own ranges are independent, so on a logarithmic scale their widths add as squares.
    fn published(&self, card: CardId) -> Option<Ratio> {
        let speeds = self.class.published.as_ref()?;
        let (this, reference) =
            speeds.by_card[card].zip(speeds.by_card[self.class.reference]).filter(|(a, b)| a.family != b.family)?;
        let factor = |one: f64, other: f64| libm::exp(libm::hypot(libm::log(one), libm::log(other)));
        let value = this.median / reference.median;
        let low = value / factor(this.low / this.median, reference.high / reference.median);
        let high = value * factor(this.high / this.median, reference.low / reference.median);
        Some(Ratio {
            range: Some([low, high]),
            sources: Some(speeds.sources.clone()),
            ..Ratio::of(value, Basis::Published)
        })
    }

    fn with_reference(&self, card: CardId, reference: &Card) -> Option<(Ratio, Scope)> {
        let bound = self.class.limited_by;
        if let Some((value, scope)) =
            self.by_load(|load| Some(self.card.rate(load, None, 1)? / reference.rate(load, None, 1)?))
        {
            return Some((Ratio::measured(value, &[self.card, reference]), scope));
        }
        let doubted = |value: f64, basis| Ratio {
            range: Some([value / DATASHEET_DOUBT, value * DATASHEET_DOUBT]),
            ..Ratio::of(value, basis)
        };
        let (mut ratio, scope) =
            match (self.published(card), self.card.datasheet_rate(bound).zip(reference.datasheet_rate(bound))) {
                _ if bound == Bound::Host => return None,
                (Some(published), _) => (published, Scope::Job),
                (None, Some((rate, other))) => (
                    doubted(rate.value / other.value, rate.basis.min(other.basis).min(Basis::Datasheet)),
                    Scope::Kernels,
                ),
                (None, None) => (doubted(1.0, Basis::Assumed), Scope::Kernels),
            };
        ratio.value = match (self.class.card_speeds, ratio.range) {
            (SpeedEnd::Low, Some([low, _])) => low,
            (SpeedEnd::High, Some([_, high])) => high,
            _ => ratio.value,
        };
        Some((ratio, scope))
    }

    /// A slice over its whole card, if both were timed.
    fn with_whole_card(&self) -> Option<(Ratio, Scope)> {
        let measured =
            self.by_load(|load| Some(self.card.rate(load, self.profile, 1)? / self.card.rate(load, None, 1)?));
        measured.map(|(value, scope)| (Ratio::measured(value, &[self.card]), scope))
    }

    fn assumed_share(&self, profile: &MigProfile) -> Ratio {
        let share = match self.class.limited_by {
            Bound::Bandwidth => f64::from(profile.slots) / f64::from(self.card.memory_slots()),
            _ => self.card.share_of_cores(profile),
        };
        Ratio::of(share, Basis::Assumed)
    }

    /// Fits the throughput in turns so that copies of the load slow one another as they were seen to.
    fn in_turns(&self, pace: &mut Pace) -> Option<Ratio> {
        let slowdown = |load: &str, copies| Some(self.card.rate(load, None, 1)? / self.card.rate(load, None, copies)?);
        let timed = |load: &str| {
            let all: Vec<_> = [2, 4].into_iter().filter_map(|n| Some((f64::from(n), slowdown(load, n)?))).collect();
            Some([*all.first()?, *all.last()?])
        };
        let (points, scope) = self.by_load(timed)?;
        let host = if scope == Scope::Job { pace.host / pace.alone() } else { 0.0 };
        pace.turns = points.map(|(copies, slowdown)| {
            let on_card = slowdown.max(1.0) - host;
            let jobs = 1.0 + (copies - 1.0) * on_card / (on_card + host);
            (jobs, jobs * (1.0 - host) / on_card)
        });
        Some(Ratio::measured(pace.turns[1].1, &[self.card]))
    }
}

impl Speed {
    pub fn of(cluster: &Cluster, class: &JobClass, gpu_type: GpuTypeId) -> Self {
        Self::of_type(cluster, class, &cluster.gpu_types[gpu_type])
    }

    /// On a whole card, which the cluster need not have.
    pub fn on_card(cluster: &Cluster, class: &JobClass, card: CardId) -> Self {
        Self::of_type(
            cluster,
            class,
            &GpuType { name: String::new(), card: Some(card), is_slice: false, profile: None },
        )
    }

    fn of_type(cluster: &Cluster, class: &JobClass, kind: &GpuType) -> Self {
        let mut speed = Self {
            card: Some(Ratio::of(1.0, Basis::Assumed)).filter(|_| class.limited_by != Bound::Host),
            slice: kind.is_slice.then(|| Ratio::of(1.0, Basis::Assumed)),
            turns: Ratio::of(THROUGHPUT_IN_TURNS, Basis::Assumed),
            watts: None,
            pace: Pace {
                host: 1.0 - class.busy,
                kernels: class.busy,
                width: class.fills,
                needs_cores: !matches!(class.limited_by, Bound::Bandwidth | Bound::Host),
                turns: [(2.0, THROUGHPUT_IN_TURNS), (4.0, THROUGHPUT_IN_TURNS)],
            },
        };
        let Some(id) = kind.card else { return speed };
        let card = &cluster.cards[id];
        let comparison =
            Comparison { class, card, profile: kind.profile.as_ref().map(|profile| profile.name.as_str()) };
        let other_card =
            comparison.with_reference(id, &cluster.cards[class.reference]).filter(|_| id != class.reference);
        speed.card = other_card.map(|(ratio, scope)| speed.pace.scale(ratio, scope));
        // How a card shares and divides may have been measured on the same GPU in another form.
        let is_same_gpu =
            |&(other_id, other): &(CardId, &Card)| card.same_gpu_as == Some(other_id) || other.same_gpu_as == Some(id);
        let measured_on = || {
            let others = cluster.cards.entries().filter(is_same_gpu).map(|(_, other)| other);
            [card].into_iter().chain(others).map(|card| Comparison { card, ..comparison })
        };
        speed.turns = measured_on().find_map(|other| other.in_turns(&mut speed.pace)).unwrap_or(speed.turns);
        let measured_slice = || measured_on().find_map(|other| other.with_whole_card());
        if let Some(profile) = &kind.profile {
            let (mut ratio, scope) =
                measured_slice().unwrap_or_else(|| (comparison.assumed_share(profile), Scope::Kernels));
            if scope == Scope::Kernels {
                // Kernels that do not fill the whole card lose nothing until the slice is smaller than they are.
                speed.pace.width = (class.fills / ratio.value).min(1.0);
                ratio.value = if class.limited_by == Bound::Host { 1.0 } else { (ratio.value / class.fills).min(1.0) };
            }
            speed.slice = Some(speed.pace.scale(ratio, scope));
        }
        let drawn = comparison.by_load(|load| card.timed(load, None, 1, |timing| timing.watts));
        // A command's watts are a mean over its whole run, and the card idles while the host works.
        let idle = card.idle_watts.as_ref().map_or(0.0, |figure| figure.value);
        speed.watts = drawn.map(|(watts, scope)| match scope {
            Scope::Job if class.busy > 0.0 => idle + (watts - idle).max(0.0) / class.busy,
            _ => watts,
        });
        speed
    }
}

impl Pace {
    /// A whole job's ratio is put down to its kernels, for as long as they keep a tenth of its time.
    fn scale(&mut self, ratio: Ratio, scope: Scope) -> Ratio {
        let total = self.alone() / ratio.value;
        self.kernels = match scope {
            Scope::Kernels => self.kernels / ratio.value,
            Scope::Job => (total - self.host).max(total * self.kernels.min(0.1)),
        };
        if scope == Scope::Job {
            self.host = total - self.kernels;
        }
        ratio
    }
}
