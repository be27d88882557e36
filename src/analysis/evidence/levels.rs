//! An amount that changes over time, such as the GPUs in use, and the stretches in which it is at some level.

use std::ops::Range;

use crate::base::{Seconds, SimTime};

/// The level from each time on.
#[derive(Default)]
pub struct Levels(Vec<(SimTime, u64)>);

/// In order, and apart.
#[derive(Default)]
pub struct Stretches(pub Vec<Range<SimTime>>);

impl Levels {
    /// Of amounts that each hold over a span.
    pub fn of(spans: impl Iterator<Item = (Range<SimTime>, u64)>) -> Self {
        let spans =
            spans.filter(|(during, _)| !during.is_empty()).map(|(during, amount)| (during, amount.min(1 << 40) as i64));
        let mut changes: Vec<_> =
            spans.flat_map(|(during, amount)| [(during.start, amount), (during.end, -amount)]).collect();
        changes.sort_unstable();
        let mut level = 0i64;
        let at_once = changes.chunk_by(|a, b| a.0 == b.0).map(|changes| {
            level = changes.iter().fold(level, |level, &(_, change)| level.saturating_add(change));
            (changes[0].0, level.max(0) as u64)
        });
        Self(at_once.collect())
    }

    pub fn at(&self, time: SimTime) -> u64 {
        self.0[..self.0.partition_point(|&(since, _)| since <= time)].last().map_or(0, |&(_, level)| level)
    }

    pub fn peak(&self, during: &Range<SimTime>) -> u64 {
        let [first, last] = [during.start, during.end].map(|time| self.0.partition_point(|&(since, _)| since < time));
        self.0[first..last].iter().map(|&(_, level)| level).fold(self.at(during.start), u64::max)
    }

    pub fn stretches(&self, wanted: impl Fn(u64) -> bool) -> Stretches {
        let mut stretches = Vec::<Range<SimTime>>::new();
        for pair in self.0.windows(2).filter(|pair| wanted(pair[0].1)) {
            match stretches.last_mut().filter(|last| last.end == pair[0].0) {
                Some(last) => last.end = pair[1].0,
                None => stretches.push(pair[0].0..pair[1].0),
            }
        }
        Stretches(stretches)
    }
}

impl Stretches {
    pub fn covering(spans: impl Iterator<Item = Range<SimTime>>) -> Self {
        Levels::of(spans.map(|span| (span, 1))).stretches(|level| level > 0)
    }

    /// Their parts that lie in `span`.
    pub fn within(&self, span: &Range<SimTime>) -> impl Iterator<Item = Range<SimTime>> {
        let near = self.0[self.0.partition_point(|stretch| stretch.end <= span.start)..].iter();
        let near = near.take_while(|stretch| stretch.start < span.end);
        near.map(|stretch| stretch.start.max(span.start)..stretch.end.min(span.end)).filter(|part| !part.is_empty())
    }

    pub fn overlap(&self, span: &Range<SimTime>) -> Seconds {
        self.within(span).fold(Seconds::ZERO, |sum, part| sum + (part.end - part.start))
    }

    pub fn contains(&self, time: SimTime) -> bool {
        self.overlap(&(time..time + Seconds::ONE)) > Seconds::ZERO
    }
}
