//! Blocks of one size under a sampling profiler. A block is sampled when it is allocated, with probability
//! `1 - exp(-size / interval)`, and keeps its sample until it is freed. Only the samples are stored.

use std::collections::VecDeque;

use super::dice::Dice;

/// Which blocks are freed.
#[derive(Clone, Copy)]
pub(super) enum Lifetime {
    /// None, unless the pool shrinks, and then the newest.
    Kept,
    /// The oldest, after about this many seconds.
    Queued(f64),
    /// Any, after this many seconds on average.
    Random(f64),
}

pub(super) struct Pool {
    size: u64,
    /// The size, in sampling intervals.
    intervals: f64,
    lifetime: Lifetime,
    /// The live blocks are numbered `first..end`.
    first: u64,
    end: u64,
    /// The numbers of those that are sampled. Under `Random`, only their count has a meaning.
    samples: VecDeque<u64>,
}

impl Pool {
    pub(super) fn new(size: u64, interval: u64, lifetime: Lifetime) -> Self {
        let intervals = size as f64 / interval as f64;
        Self { size, intervals, lifetime, first: 0, end: 0, samples: VecDeque::new() }
    }

    /// Lets `seconds` pass, after which the pool holds `bytes`, to the nearest block.
    pub(super) fn advance(&mut self, seconds: f64, bytes: f64, dice: &mut Dice) {
        let (live, wanted) = (self.end - self.first, (bytes / self.size as f64).round() as u64);
        let excess = live.saturating_sub(wanted);
        let mut expired =
            |share: f64| ((live as f64 * share + dice.between(0.0, 1.0)) as u64).clamp(excess, live);
        match self.lifetime {
            Lifetime::Kept => {
                self.end -= excess;
                self.samples.truncate(self.samples.partition_point(|&block| block < self.end));
            }
            Lifetime::Queued(life) => {
                self.first += expired(seconds / life);
                self.samples.drain(..self.samples.partition_point(|&block| block < self.first));
            }
            Lifetime::Random(life) => {
                let freed = expired(1.0 - (-seconds / life).exp());
                self.free_at_random(freed, dice);
            }
        }
        self.allocate(wanted - (self.end - self.first), dice);
    }

    pub(super) fn free_all(&mut self) {
        self.first = self.end;
        self.samples.clear();
    }

    fn free_at_random(&mut self, blocks: u64, dice: &mut Dice) {
        let (live, mut lost) = (self.end - self.first, 0);
        for seen in 0..self.samples.len() as u64 {
            lost += u64::from(dice.chance((blocks - lost) as f64 / (live - seen) as f64));
        }
        self.samples.drain(..lost as usize);
        self.first += blocks;
    }

    fn allocate(&mut self, blocks: u64, dice: &mut Dice) {
        let mut next = self.end;
        self.end += blocks;
        loop {
            next += (dice.exponential() / self.intervals) as u64;
            if next >= self.end {
                return;
            }
            self.samples.push_back(next);
            next += 1;
        }
    }

    pub(super) fn exact_bytes(&self) -> u64 {
        (self.end - self.first) * self.size
    }

    /// Objects and bytes.
    pub(super) fn estimate(&self) -> (u64, u64) {
        let objects = self.samples.len() as f64 / -(-self.intervals).exp_m1();
        (objects.round() as u64, (objects * self.size as f64).round() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: u64 = 1 << 19;
    const BYTES: f64 = (32 << 20) as f64;

    /// The errors of two estimates 10 s apart, in the standard deviations that theory gives.
    fn errors(size: u64, lifetime: Lifetime, dice: &mut Dice) -> [f64; 2] {
        let chance = 1.0 - (-(size as f64) / INTERVAL as f64).exp();
        let deviation = (BYTES * size as f64 * (1.0 - chance) / chance).sqrt();
        let mut pool = Pool::new(size, INTERVAL, lifetime);
        [(); 2].map(|()| {
            pool.advance(10.0, BYTES, dice);
            (pool.estimate().1 as f64 - BYTES) / deviation
        })
    }

    #[test]
    fn noise_is_unbiased_and_lasts_as_long_as_the_blocks() {
        let mut dice = Dice::new("", 1);
        let lifetimes = [
            (Lifetime::Kept, 1.0),
            (Lifetime::Queued(20.0), 0.5),
            (Lifetime::Random(10.0), (-1.0f64).exp()),
            (Lifetime::Random(0.1), 0.0),
        ];
        for (lifetime, surviving) in lifetimes {
            for size in [64, INTERVAL] {
                let runs: Vec<_> = (0..1_000).map(|_| errors(size, lifetime, &mut dice)).collect();
                let mean = |of: fn(&[f64; 2]) -> f64| runs.iter().map(of).sum::<f64>() / 1_000.0;
                assert!(mean(|run| run[1]).abs() < 0.15);
                assert!((mean(|run| run[1] * run[1]) - 1.0).abs() < 0.2);
                assert!((mean(|run| run[0] * run[1]) - surviving).abs() < 0.2);
            }
        }
    }
}
