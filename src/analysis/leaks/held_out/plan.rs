//! How many bytes each stack truly holds at each snapshot, in MiB and seconds. The plan is then sampled.

use fastrand::Rng;

use super::sampling::{INTERVAL, Pool, normal};
use crate::analysis::leaks::service::{Leak, Service, Snapshot};

pub(super) const MIB: f64 = 1_048_576.0;
pub(super) const FOREVER: f64 = f64::INFINITY;

/// One value for each snapshot.
pub(super) type Curve = Vec<f64>;

/// Blocks of one size and mean lifetime. A stack may have several layers.
pub(super) struct Layer {
    stack: usize,
    pool: Pool,
    lifetime: f64,
    held: Curve,
}

pub(super) struct Plan {
    pub(super) rng: Rng,
    pub(super) times: Vec<f64>,
    pub(super) end: f64,
    pub(super) warm_up: f64,
    /// The traffic, as a factor around 1.
    pub(super) load: Curve,
    pub(super) stacks: Vec<String>,
    pub(super) layers: Vec<Layer>,
    /// Allocated but never written, and so not resident.
    pub(super) untouched: Curve,
    /// On top of the fragmentation that any heap has.
    pub(super) fragmentation: Curve,
    pub(super) outside: Curve,
    pub(super) other_processes: Curve,
    pub(super) kernel: Curve,
}

impl Plan {
    pub(super) fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let length =
            if rng.f64() < 0.88 { 600.0 * 6f64.powf(rng.f64()) } else { 3600.0 + 3570.0 * rng.f64() };
        let (mut times, mut end) = (Vec::new(), 0f64);
        while end < length {
            end += (end / 12.0).clamp(5.0, 30.0);
            times.push(end);
        }
        let zero = vec![0.0; times.len()];
        Self {
            rng,
            times,
            end,
            warm_up: 60.0,
            load: vec![1.0; zero.len()],
            stacks: Vec::new(),
            layers: Vec::new(),
            untouched: zero.clone(),
            fragmentation: zero.clone(),
            outside: zero.clone(),
            other_processes: zero.clone(),
            kernel: zero,
        }
    }

    /// Even on a logarithmic scale, as sizes and periods are in practice.
    pub(super) fn between(&mut self, low: f64, high: f64) -> f64 {
        low * (high / low).powf(self.rng.f64())
    }

    pub(super) fn curve(&self, at: impl Fn(f64) -> f64) -> Curve {
        self.times.iter().map(|&time| at(time)).collect()
    }

    /// A factor around 1 that strays by `spread` and forgets its past in `memory` seconds.
    pub(super) fn wander(&mut self, spread: f64, memory: f64) -> Curve {
        let (mut level, mut last) = (normal(&mut self.rng), 0.0);
        let step = |&time: &f64| {
            let kept = ((last - time) / memory).exp();
            level = level * kept + (1.0 - kept * kept).sqrt() * normal(&mut self.rng);
            last = time;
            (spread * level - spread * spread / 2.0).exp()
        };
        self.times.iter().map(step).collect()
    }

    pub(super) fn known_after(&mut self, seconds: f64) {
        self.warm_up = self.warm_up.max(seconds);
    }

    /// Holds memory in small blocks, or now and then in buffers. `path` is the frames under `main`.
    pub(super) fn hold(&mut self, path: &str, lifetime: f64, held: Curve) {
        let power = if self.rng.f64() < 0.8 { self.rng.u32(3..11) } else { self.rng.u32(11..16) };
        let size = self.rng.u64(4..8) << power;
        self.hold_blocks(path, size, lifetime, held);
    }

    pub(super) fn hold_blocks(&mut self, path: &str, size: u64, lifetime: f64, held: Curve) {
        let name = format!("shop::main;shop::{}", path.replace(';', ";shop::"));
        let stack = self.stacks.iter().position(|known| *known == name).unwrap_or_else(|| {
            self.stacks.push(name);
            self.stacks.len() - 1
        });
        self.layers.push(Layer { stack, pool: Pool::new(size), lifetime, held });
    }

    pub(super) fn run(mut self, leak: Option<Leak>) -> Service {
        let waste = self.between(0.03, 0.15);
        let waste = scaled(&self.wander(0.06, 40.0), waste);
        let dirty = self.between(1.0, 12.0);
        let dirty = scaled(&self.wander(0.35, 10.0), dirty);
        let bytes = |mib: f64| (mib * MIB) as u64;
        let (mut snapshots, mut last, mut last_live, mut freed) = (Vec::new(), 0.0, 0.0, 0.0);
        for (i, &time) in self.times.iter().enumerate() {
            let gap = time - last;
            let (mut stacks, mut allocated) = (vec![(0, 0); self.stacks.len()], 0);
            for layer in &mut self.layers {
                layer.pool.replace(&mut self.rng, 1.0 - (-gap / layer.lifetime).exp());
                layer.pool.resize(&mut self.rng, layer.held[i] * MIB);
                let (objects, estimate) = layer.pool.estimate();
                stacks[layer.stack].0 += objects;
                stacks[layer.stack].1 += estimate;
                allocated += layer.pool.bytes();
            }
            let live = (allocated as f64 / MIB - self.untouched[i]).max(0.0);
            // Freed pages are used again first, and otherwise go back to the kernel within seconds.
            let just_freed = (last_live - live) * (-gap * self.rng.f64() / 6.0).exp();
            freed = (freed * (-gap / 6.0).exp() + just_freed).max(0.0);
            snapshots.push(Snapshot {
                time,
                stacks,
                allocated,
                live_heap: bytes(live),
                fragmentation: bytes(waste[i] * live + self.fragmentation[i]),
                freed_not_returned: bytes(freed + dirty[i]),
                outside: bytes(self.outside[i]),
                other_processes: bytes(self.other_processes[i]),
                kernel: bytes(self.kernel[i] + live / 512.0), // Page tables.
            });
            (last, last_live) = (time, live);
        }
        Service { stacks: self.stacks, interval: INTERVAL, snapshots, warm_up: self.warm_up, leak }
    }
}

pub(super) fn scaled(curve: &[f64], factor: f64) -> Curve {
    curve.iter().map(|value| value * factor).collect()
}

pub(super) fn product(one: &[f64], other: &[f64]) -> Curve {
    one.iter().zip(other).map(|(a, b)| a * b).collect()
}

pub(super) fn raise(curve: &mut [f64], by: &[f64]) {
    curve.iter_mut().zip(by).for_each(|(value, more)| *value += more);
}

/// Rises from 0 towards 1, and is nearly there after four times `pace`.
pub(super) fn approach(time: f64, pace: f64) -> f64 {
    1.0 - (-time / pace).exp()
}
