//! A service under construction. It starts as an ordinary settled one, and a kind adds to it.

use super::dice::Dice;
use super::sampler::{Lifetime, Pool};
use super::service::{Leak, Service, Snapshot};

pub(super) const MIB: f64 = 1_048_576.0;
const MODULES: [&str; 8] = ["cart", "catalog", "search", "orders", "users", "billing", "stock", "mail"];
const VERBS: [&str; 8] = ["load", "parse", "build", "store", "render", "fetch", "merge", "record"];

/// A value for each snapshot.
pub(super) type Curve = Vec<f64>;

pub(super) fn scaled(curve: &[f64], factor: f64) -> Curve {
    curve.iter().map(|value| value * factor).collect()
}

pub(super) fn product(one: &[f64], other: &[f64]) -> Curve {
    one.iter().zip(other).map(|(one, other)| one * other).collect()
}

/// From 0 before `start` to 1 after `seconds` more.
pub(super) fn ramp(time: f64, start: f64, seconds: f64) -> f64 {
    ((time - start) / seconds).clamp(0.0, 1.0)
}

#[derive(Clone, Copy)]
pub(super) enum Part {
    Fragmentation,
    Outside,
    OtherProcesses,
    Kernel,
}

pub(super) struct World {
    pub(super) dice: Dice,
    pub(super) times: Vec<f64>,
    pub(super) duration: f64,
    pub(super) interval: u64,
    /// Around 1.
    pub(super) load: Curve,
    /// The heap of the ordinary service, in bytes.
    pub(super) base: f64,
    /// Allocated bytes that are not resident.
    pub(super) untouched: Curve,
    startup: f64,
    warm_up: f64,
    callers: Vec<String>,
    functions: usize,
    stacks: Vec<String>,
    /// By snapshot, then by stack.
    estimates: Vec<Vec<(u64, u64)>>,
    allocated: Vec<u64>,
    parts: [Curve; 4],
}

impl World {
    pub(super) fn new(mut dice: Dice) -> Self {
        let planned =
            if dice.chance(0.08) { dice.scale(3_600.0, 10_800.0) } else { dice.scale(600.0, 3_600.0) };
        let (mut times, mut age) = (vec![0.0], 0.0f64);
        while age < planned {
            age += (age / 12.0).clamp(5.0, 30.0);
            times.push(age);
        }
        let zeros = vec![0.0; times.len()];
        let mut world = Self {
            duration: age,
            interval: 1 << [17, 19, 19, 19, 19, 19, 19, 19, 19, 21][dice.count(0, 9)],
            base: dice.scale(6.0, 500.0) * MIB,
            startup: dice.scale(1.0, 25.0),
            warm_up: 60.0,
            callers: vec!["shop::main;shop::serve".into(), "shop::main;shop::background".into()],
            functions: 0,
            stacks: Vec::new(),
            estimates: vec![Vec::new(); times.len()],
            allocated: vec![0; times.len()],
            parts: [(); 4].map(|()| zeros.clone()),
            untouched: zeros,
            load: Vec::new(),
            times,
            dice,
        };
        world.add_ordinary_service();
        world
    }

    fn add_ordinary_service(&mut self) {
        let (swing, memory) = (self.dice.between(0.02, 0.1), self.dice.scale(5.0, 30.0));
        self.load = self.wander(swing, memory);
        self.warm_until((4.0 * memory).max(4.0 * self.startup));
        for _ in 0..self.dice.count(3, 8) {
            let caller = self.stack();
            self.callers.push(caller);
        }
        let (count, started) = (self.dice.count(6, 30), self.started());
        for share in self.dice.shares(count, 200.0) {
            let (stack, level) = (self.stack(), scaled(&started, share * self.base));
            let seconds = self.dice.scale(10.0, 600.0);
            match self.dice.count(0, 9) {
                0..=3 => self.hold(&stack, &level, Lifetime::Kept),
                4..=5 => self.hold(&stack, &level, Lifetime::Random(seconds)),
                6 => self.hold(
                    &stack,
                    &product(&level, &self.lagged(&self.load, 20.0)),
                    Lifetime::Queued(40.0),
                ),
                _ => {
                    let in_flight = product(&self.wander(0.15, 0.5), &self.load);
                    self.hold(&stack, &product(&level, &in_flight), Lifetime::Queued(0.5));
                }
            }
        }
        if self.dice.chance(0.2) {
            let (stack, spare) = (self.stack(), self.base * self.dice.between(0.1, 1.0));
            self.reserve(&stack, spare, &vec![0.1; self.times.len()]);
        }
    }

    /// A name that no other function has.
    pub(super) fn function(&mut self) -> String {
        self.functions += 1;
        let (module, verb) = (MODULES[self.dice.count(0, 7)], VERBS[self.dice.count(0, 7)]);
        format!("shop::{module}::{verb}_{}", self.functions)
    }

    pub(super) fn below(&mut self, caller: &str) -> String {
        format!("{caller};{}", self.function())
    }

    /// A new function, under a caller that has other work too.
    pub(super) fn stack(&mut self) -> String {
        let caller = self.callers[self.dice.count(0, self.callers.len() - 1)].clone();
        self.below(&caller)
    }

    pub(super) fn warm_until(&mut self, time: f64) {
        self.warm_up = self.warm_up.max(time);
    }

    pub(super) fn curve(&self, at: impl FnMut(f64) -> f64) -> Curve {
        self.times.iter().copied().map(at).collect()
    }

    pub(super) fn started(&self) -> Curve {
        self.curve(|time| ramp(time, -0.2, self.startup))
    }

    /// The seconds before this snapshot, since the one before it.
    fn gap(&self, index: usize) -> f64 {
        self.times[index] - self.times[index.saturating_sub(1)]
    }

    /// A factor around 1 with a standard deviation of `swing`, which forgets its past in `memory` seconds.
    pub(super) fn wander(&mut self, swing: f64, memory: f64) -> Curve {
        let (mut level, count) = (self.dice.normal(), self.times.len());
        let step = |index| {
            let kept = (-self.gap(index) / memory).exp();
            level = level * kept + (1.0 - kept * kept).sqrt() * self.dice.normal();
            (swing * level - swing * swing / 2.0).exp()
        };
        (0..count).map(step).collect()
    }

    pub(super) fn lagged(&self, curve: &[f64], seconds: f64) -> Curve {
        let mut level = curve[0];
        let step = |(index, value): (usize, &f64)| {
            level = value + (level - value) * (-self.gap(index) / seconds).exp();
            level
        };
        curve.iter().enumerate().map(step).collect()
    }

    /// What piles up from `begins` on at a pace in proportion to `pace`, and ends at `bytes`.
    pub(super) fn pile(&self, pace: &[f64], begins: f64, bytes: f64) -> Curve {
        let mut sum = 0.0;
        let step = |(index, pace): (usize, &f64)| {
            sum += pace * (self.times[index] - begins).clamp(0.0, self.gap(index));
            sum
        };
        let sums: Curve = pace.iter().enumerate().map(step).collect();
        scaled(&sums, bytes / sum)
    }

    /// Has `stack` hold `bytes`, in blocks of a few sizes, beside whatever it holds already.
    pub(super) fn hold(&mut self, stack: &str, bytes: &[f64], lifetime: Lifetime) {
        let count = self.dice.count(1, 2);
        for share in self.dice.shares(count, 10.0) {
            let most = share * bytes.iter().copied().fold(0.0, f64::max);
            let largest = if self.dice.chance(0.1) { 4.0 * MIB } else { 32_768.0 };
            let size = self.dice.scale(32.0, (most / 50.0).clamp(64.0, largest));
            self.hold_blocks(stack, &scaled(bytes, share), size, lifetime, |_| false);
        }
    }

    /// `is_renewed` says whether all the blocks were freed just before the snapshot with that index.
    pub(super) fn hold_blocks(
        &mut self,
        stack: &str,
        bytes: &[f64],
        size: f64,
        lifetime: Lifetime,
        is_renewed: impl Fn(usize) -> bool,
    ) {
        let column = self.stacks.iter().position(|known| known == stack).unwrap_or_else(|| {
            self.stacks.push(stack.to_owned());
            self.estimates.iter_mut().for_each(|row| row.push((0, 0)));
            self.stacks.len() - 1
        });
        let mut pool = Pool::new((size as u64).next_multiple_of(16), self.interval, lifetime);
        for (index, &wanted) in bytes.iter().enumerate() {
            if index > 0 && is_renewed(index) {
                pool.free_all();
            }
            pool.advance(self.gap(index), wanted, &mut self.dice);
            let (cell, estimate) = (&mut self.estimates[index][column], pool.estimate());
            *cell = (cell.0 + estimate.0, cell.1 + estimate.1);
            self.allocated[index] += pool.exact_bytes();
        }
    }

    /// One block from the start, of which the share `touched` is resident.
    pub(super) fn reserve(&mut self, stack: &str, bytes: f64, touched: &[f64]) {
        self.hold_blocks(stack, &vec![bytes; touched.len()], bytes, Lifetime::Kept, |_| false);
        self.untouched.iter_mut().zip(touched).for_each(|(sum, share)| *sum += bytes * (1.0 - share));
    }

    pub(super) fn add_to(&mut self, part: Part, bytes: &[f64]) {
        self.parts[part as usize].iter_mut().zip(bytes).for_each(|(sum, bytes)| *sum += bytes);
    }

    /// Adds what any heap brings with it: slack in slabs, dirty pages, threads' stacks and page tables.
    pub(super) fn finish(mut self, leak: Option<Leak>) -> Service {
        let (slack, pinned) = (self.dice.between(0.02, 0.12), self.dice.between(0.0, 0.25));
        let (runtime, sockets) = (self.dice.scale(5.0, 60.0) * MIB, self.dice.scale(0.2, 6.0) * MIB);
        let dirty = self.dice.scale(0.005, 0.06) * self.base + MIB;
        let sidecar = if self.dice.chance(0.25) { self.dice.scale(2.0, 80.0) * MIB } else { 0.0 };
        let noise = [(0.06, 30.0), (0.4, 8.0), (0.005, 60.0), (0.01, 60.0), (0.25, 3.0)];
        let noise = noise.map(|(swing, memory)| self.wander(swing, memory));
        let (started, estimates) = (self.started(), std::mem::take(&mut self.estimates));
        let (mut recent_peak, mut before) = (0.0f64, 0.0f64);
        let snapshot = |(index, stacks): (usize, Vec<(u64, u64)>)| {
            let (time, gap, allocated) = (self.times[index], self.gap(index), self.allocated[index]);
            let heap = (allocated as f64 - self.untouched[index]).max(0.0);
            recent_peak = heap.max(recent_peak * (-gap / 900.0).exp());
            // jemalloc returns a freed page within ten seconds.
            let just_freed = (before - heap).max(0.0) * ramp(10.0, self.dice.between(0.0, gap), 10.0);
            before = heap;
            let [holes, outside, others, kernel] = self.parts.each_ref().map(|part| part[index]);
            let slack = slack * (heap + (noise[0][index] - 1.0) * heap.min(self.base));
            let fragmentation = holes + slack + pinned * (recent_peak - heap);
            let outside = outside + runtime * noise[2][index] * (1.0 - 0.3 * (-time / self.startup).exp());
            let other_processes = others + sidecar * noise[3][index];
            let page_tables = (heap + fragmentation + outside + other_processes) / 512.0;
            Snapshot {
                time,
                stacks,
                allocated,
                live_heap: heap as u64,
                fragmentation: fragmentation as u64,
                freed_not_returned: (dirty * noise[1][index] * started[index] + (1.0 - pinned) * just_freed)
                    as u64,
                outside: outside as u64,
                other_processes: other_processes as u64,
                kernel: (kernel + MIB + page_tables + sockets * noise[4][index] * self.load[index]) as u64,
            }
        };
        let snapshots = estimates.into_iter().enumerate().map(snapshot).collect();
        Service { stacks: self.stacks, interval: self.interval, snapshots, warm_up: self.warm_up, leak }
    }
}
