//! The random draws.

use std::f64::consts::TAU;

pub(super) struct Dice(fastrand::Rng);

impl Dice {
    pub(super) fn new(kind: &str, seed: u64) -> Self {
        let start = fastrand::Rng::with_seed(seed).u64(..);
        let mixed =
            kind.bytes().fold(start, |sum, byte| (sum ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
        Self(fastrand::Rng::with_seed(mixed))
    }

    pub(super) fn between(&mut self, low: f64, high: f64) -> f64 {
        low + (high - low) * self.0.f64()
    }

    /// Each order of magnitude is as likely as the next.
    pub(super) fn scale(&mut self, low: f64, high: f64) -> f64 {
        self.between(low.ln(), high.ln()).exp()
    }

    pub(super) fn count(&mut self, low: usize, high: usize) -> usize {
        // Drawn as a `u64`, so that a seed means the same on every platform.
        self.0.u64(low as u64..=high as u64) as usize
    }

    pub(super) fn chance(&mut self, probability: f64) -> bool {
        self.0.f64() < probability
    }

    pub(super) fn exponential(&mut self) -> f64 {
        -(1.0 - self.0.f64()).ln()
    }

    pub(super) fn normal(&mut self) -> f64 {
        (2.0 * self.exponential()).sqrt() * (TAU * self.0.f64()).cos()
    }

    /// Unequal shares that add up to one. The largest is at most `ratio` times the smallest.
    pub(super) fn shares(&mut self, count: usize, ratio: f64) -> Vec<f64> {
        let weights: Vec<f64> = (0..count).map(|_| self.scale(1.0, ratio)).collect();
        let sum: f64 = weights.iter().sum();
        weights.iter().map(|weight| weight / sum).collect()
    }
}
