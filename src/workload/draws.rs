//! Random draws that are the same on every platform: ChaCha8, and samplers over `libm`.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;
use sha2::{Digest, Sha256};

use crate::model::Seconds;

/// Each has its own stream, so that changing how jobs are sized leaves their times alone.
#[derive(Clone, Copy)]
pub enum Purpose {
    Arrivals,
    Sizes,
    RunTimes,
}

pub struct Draws(ChaCha8Rng);

impl Draws {
    /// Keyed by the user's name, so that adding other users changes nothing.
    pub fn new(seed: u64, user: &str, purpose: Purpose) -> Self {
        let key = Sha256::new().chain_update(seed.to_le_bytes()).chain_update(user).finalize();
        let mut rng = ChaCha8Rng::from_seed(key.into());
        rng.set_stream(purpose as u64);
        Self(rng)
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

    /// `spread` is the standard deviation of the logarithm. Box and Muller's method.
    pub fn log_normal(&mut self, median: f64, spread: f64) -> f64 {
        let normal = libm::sqrt(self.exponential(2.0)) * libm::cos(std::f64::consts::TAU * self.unit());
        median * libm::exp(spread * normal)
    }

    /// At least 1.
    pub fn geometric(&mut self, mean: f64) -> u32 {
        let draw = self.exponential(1.0);
        if mean > 1.0 { ((draw / -libm::log(1.0 - 1.0 / mean)) as u32).saturating_add(1) } else { 1 }
    }

    pub fn weighted<'a, T>(&mut self, items: &'a [T], weight: impl Fn(&T) -> f64) -> Option<&'a T> {
        let mut left = self.unit() * items.iter().map(&weight).sum::<f64>();
        let passes = |item: &&T| {
            left -= weight(item);
            left < 0.0
        };
        items.iter().find(passes).or(items.last())
    }
}
