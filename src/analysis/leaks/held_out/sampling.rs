//! The allocator's sampling, kept as counts so that millions of blocks cost next to nothing.

use fastrand::Rng;

pub(super) const INTERVAL: u64 = 524_288;

/// Live blocks of one size, and how many of them carry a sample.
pub(super) struct Pool {
    size: u64,
    chance: f64,
    blocks: u64,
    sampled: u64,
}

impl Pool {
    pub(super) fn new(size: u64) -> Self {
        Self { size, chance: -(-(size as f64) / INTERVAL as f64).exp_m1(), blocks: 0, sampled: 0 }
    }

    /// Frees each block with the probability `share`, and allocates another in its place.
    pub(super) fn replace(&mut self, rng: &mut Rng, share: f64) {
        let lost = binomial(rng, self.sampled, share * (1.0 - self.chance));
        let gained = binomial(rng, self.blocks - self.sampled, share * self.chance);
        self.sampled = self.sampled - lost + gained;
    }

    /// Allocates blocks, or frees some at random, until about `bytes` are live.
    pub(super) fn resize(&mut self, rng: &mut Rng, bytes: f64) {
        let blocks = (bytes / self.size as f64).round() as u64;
        if blocks >= self.blocks {
            self.sampled += binomial(rng, blocks - self.blocks, self.chance);
        } else {
            // Without replacement: no two samples sit on the same block.
            let mut to_free = self.blocks - blocks;
            for placed in 0..self.sampled {
                if rng.u64(..self.blocks - placed) < to_free {
                    to_free -= 1;
                    self.sampled -= 1;
                }
            }
        }
        self.blocks = blocks;
    }

    pub(super) fn bytes(&self) -> u64 {
        self.blocks * self.size
    }

    /// The objects and bytes that a profile would report.
    pub(super) fn estimate(&self) -> (u64, u64) {
        let objects = self.sampled as f64 / self.chance;
        (objects.round() as u64, (objects * self.size as f64).round() as u64)
    }
}

pub(super) fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
}

fn binomial(rng: &mut Rng, tries: u64, chance: f64) -> u64 {
    if tries == 0 || chance <= 0.0 {
        return 0;
    }
    if chance > 0.5 {
        return tries - binomial(rng, tries, 1.0 - chance);
    }
    let mean = tries as f64 * chance;
    if mean > 50.0 {
        // Here the bell curve is close, and much quicker.
        return ((mean + normal(rng) * (mean * (1.0 - chance)).sqrt()).round() as u64).min(tries);
    }
    let mut term = (tries as f64 * (-chance).ln_1p()).exp();
    let (mut left, mut hits) = (rng.f64(), 0);
    while left > term && term > 0.0 && hits < tries {
        left -= term;
        term *= (tries - hits) as f64 / (hits + 1) as f64 * chance / (1.0 - chance);
        hits += 1;
    }
    hits
}

#[test]
fn sampling_agrees_with_theory() {
    const RUNS: usize = 2000;
    let mut rng = Rng::with_seed(1);
    let bytes = f64::from(16 << 20);
    for size in [64, 16 << 10, 1 << 20] {
        let chance = 1.0 - (-(size as f64) / INTERVAL as f64).exp();
        let deviation = (bytes * size as f64 * (1.0 - chance) / chance).sqrt();
        for share in [0.0, 0.5, 1.0] {
            let (mut mean, mut variance, mut correlation) = (0.0, 0.0, 0.0);
            for _ in 0..RUNS {
                let mut pool = Pool::new(size);
                pool.resize(&mut rng, 2.0 * bytes);
                pool.resize(&mut rng, bytes);
                let before = (pool.estimate().1 as f64 - bytes) / deviation;
                pool.replace(&mut rng, share);
                let after = (pool.estimate().1 as f64 - bytes) / deviation;
                assert!(share > 0.0 || before == after, "what stays allocated keeps its samples");
                mean += after / RUNS as f64;
                variance += after * after / RUNS as f64;
                correlation += before * after / RUNS as f64;
            }
            assert!(mean.abs() < 0.1, "{size} {share}: mean {mean}");
            assert!((variance - 1.0).abs() < 0.12, "{size} {share}: variance {variance}");
            assert!((correlation - (1.0 - share)).abs() < 0.12, "{size} {share}: correlation {correlation}");
        }
    }
}
