//! Random draws that are the same on every platform: ChaCha8, and samplers over `libm`.

use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use ring::digest::{SHA256, digest};

use crate::base::Seconds;

/// Each has its own stream, so that changing how jobs are sized leaves their times alone.
#[derive(Clone, Copy)]
pub enum Purpose {
    Arrivals,
    Sizes,
    RunTimes,
    Flurries,
    Habits,
    Appetite,
    Homework,
    Failures,
    Resampling,
    Moving,
    Forecast,
}

pub struct Draws(ChaCha8Rng);

impl Draws {
    /// Keyed by the user's name, so that adding other users changes nothing.
    pub fn new(seed: u64, user: &str, purpose: Purpose) -> Self {
        let key = digest(&SHA256, &[&seed.to_le_bytes(), user.as_bytes()].concat());
        let mut rng = ChaCha8Rng::from_seed(std::array::from_fn(|place| key.as_ref()[place]));
        rng.set_stream(purpose as u64);
        Self(rng)
    }

    /// A stream of its own for each `number`, however far this one has been read.
    pub fn branch(&self, number: u64) -> Self {
        let mut rng = ChaCha8Rng::from_seed(self.0.get_seed());
        rng.set_stream(self.0.get_stream() + ((number + 1) << 8));
        Self(rng)
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        items.shuffle(&mut self.0);
    }

    /// In [0, 1).
    pub fn unit(&mut self) -> f64 {
        self.0.random()
    }

    pub fn chance(&mut self, odds: f64) -> bool {
        self.unit() < odds
    }

    pub fn exponential(&mut self, mean: f64) -> f64 {
        -mean * libm::log(1.0 - self.unit())
    }

    pub fn span_around(&mut self, mean: Seconds) -> Seconds {
        Seconds(self.exponential(mean.0 as f64).round() as i64)
    }

    /// Box and Muller's method.
    pub fn normal(&mut self) -> f64 {
        libm::sqrt(self.exponential(2.0)) * libm::cos(std::f64::consts::TAU * self.unit())
    }

    /// `spread` is the standard deviation of the logarithm.
    pub fn log_normal(&mut self, median: f64, spread: f64) -> f64 {
        median * libm::exp(spread * self.normal())
    }

    /// At least 1.
    pub fn geometric(&mut self, mean: f64) -> u32 {
        let draw = self.exponential(1.0);
        if mean > 1.0 { ((draw / -libm::log(1.0 - 1.0 / mean)) as u32).saturating_add(1) } else { 1 }
    }
}

/// The item on which a draw from [0, 1) falls, and where within that item: a draw that can be used again.
pub fn weighted<T>(items: &[T], weight: impl Fn(&T) -> f64, draw: f64) -> Option<(&T, f64)> {
    let mut left = draw * items.iter().map(&weight).sum::<f64>();
    for item in items {
        if left < weight(item) {
            return Some((item, left / weight(item)));
        }
        left -= weight(item);
    }
    Some((items.last()?, 0.0))
}
