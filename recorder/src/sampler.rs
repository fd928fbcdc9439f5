//! The sampler: picks blocks as a Poisson process over their bytes, in front of any allocator.
//!
//! The countdown knows only the size that was asked for, while a block counts as what the allocator set aside.
//! So the countdown runs a little fast and finds candidates, and each is kept with the probability that makes up
//! the difference.
//!
//! # Invariants
//!
//! - A block of `n` usable bytes is picked with the chance `1 - exp(-n / interval)`, whatever was allocated
//!   before it and on whichever thread, and independently of every other block. Readers' margins rest on this.
//!   Only a block that is rounded up far more than usual has less of a chance, and it then weighs more.
//! - Distances are exponential, and so have no memory. A countdown may therefore be drawn afresh at any time
//!   without bias: in a new thread, in a forked child, and after a change of settings.
//! - No two threads or processes share random numbers, even if they have the same addresses.

use std::alloc::Layout;
use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::countdown::chance;
use crate::hash::mix;
use crate::{clock, countdown, meter, tags, witness};

/// Size classes are up to a quarter apart.
const HEAD_START: f64 = 1.25;
const IS_ACTIVE: u64 = 1 << 6;
const ONE_CHANGE: u64 = 1 << 7;

static HOST: OnceLock<Host> = OnceLock::new();
/// The interval's exponent, then [`IS_ACTIVE`], then a count of changes.
static SETTINGS: AtomicU64 = AtomicU64::new(0);
/// When the host was last asked for its settings, by the coarse clock.
static LAST_ASKED: AtomicU64 = AtomicU64::new(0);
static NEXT_SEED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static RANDOM: Cell<Random> = const { Cell::new(Random(0)) };
}

/// What the sampler needs to know of the allocator behind the wrapper.
#[derive(Clone, Copy)]
pub struct Host {
    /// What the allocator set aside for a live block of its own.
    pub usable_size: unsafe fn(*mut u8, Layout) -> usize,
    /// Reads settings that others may change without telling the sampler. It must not allocate.
    pub settings: Option<fn() -> Settings>,
}

/// Whether blocks are sampled, and how often.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Settings {
    /// Frees are seen either way.
    pub is_active: bool,
    /// The mean number of bytes between samples, a power of two.
    pub interval: u64,
}

/// What may become of an allocation that has left the fast path.
#[derive(Clone, Copy)]
pub(crate) enum Stop {
    /// Sampling is off, or the block is heaplens' own.
    Ignored,
    /// It may become a witness.
    Plain,
    /// It may become a sample at this interval, or else a witness.
    Candidate(u64),
}

/// A block that was picked.
pub(crate) struct Sample {
    pub(crate) bytes: usize,
    /// How many blocks it stands for.
    pub(crate) weight: f64,
}

/// SplitMix64.
#[derive(Clone, Copy)]
struct Random(u64);

/// Until this is called, the wrapper samples nothing and leaves the ledger alone.
///
/// # Safety
/// The host's `usable_size` must accept the blocks of every [`Recorded`](crate::Recorded) in the process.
pub unsafe fn start(host: Host, settings: Settings) {
    reseed();
    HOST.get_or_init(|| host);
    witness::listen_at_start();
    set(settings);
}

/// Whether the wrapper feeds the ledger.
#[inline]
pub fn is_started() -> bool {
    HOST.get().is_some()
}

/// Takes effect on every thread at its next allocation.
pub fn set(settings: Settings) {
    let _ = SETTINGS.fetch_update(Relaxed, Relaxed, |old| Some(settings.pack_after(old)));
    countdown::restart_all();
}

/// As they were last set, or read from the host.
pub fn settings() -> Settings {
    Settings::unpack(SETTINGS.load(Relaxed))
}

/// Takes over the host's settings, if it has any and they have changed.
pub fn follow_host() {
    let (Some(ask), old) = (HOST.get().and_then(|host| host.settings), SETTINGS.load(Relaxed)) else {
        return;
    };
    let new = ask();
    // A change that was made meanwhile is newer than this answer.
    if new != Settings::unpack(old)
        && SETTINGS.compare_exchange(old, new.pack_after(old), Relaxed, Relaxed).is_ok()
    {
        countdown::restart_all();
    }
}

pub(crate) fn after_fork_in_child() {
    reseed();
    countdown::restart_here();
}

fn reseed() {
    let place = (&raw const NEXT_SEED).addr() as u64;
    let process = mix(mix(place) ^ u64::from(std::process::id()));
    NEXT_SEED.fetch_xor(mix(process ^ clock::now().as_nanos() as u64), Relaxed);
}

/// Starts the countdown again after it has ended. heaplens' own blocks count down like any other, and are then
/// passed over.
#[inline(never)]
pub(crate) fn stop_at(size: usize) -> Stop {
    let (ended, settings) = (countdown::end(size), settings());
    if ended.distance.is_none() {
        meter::inherit();
    }
    let max_step = if meter::is_on() { 0 } else { u64::MAX };
    // While the host may switch sampling on unseen, candidates are the occasions to ask it.
    if !HOST.get().is_some_and(|host| settings.is_active || host.settings.is_some()) {
        ended.start_again(u64::MAX, max_step);
        return Stop::Ignored;
    }
    let mut random = if ended.distance.is_some() { RANDOM.get() } else { Random::fresh() };
    let (is_candidate, distance) = random.advance(ended.distance, size, settings.interval);
    RANDOM.set(random);
    if tags::is_own_work() {
        // The thread may be the application's again by its next stop.
        ended.start_again(distance, max_step.min(witness::LARGE as u64));
        return Stop::Ignored;
    }
    ended.start_again(
        distance,
        if settings.is_active { witness::next_step(size).min(max_step) } else { max_step },
    );
    if is_candidate {
        Stop::Candidate(settings.interval)
    } else if settings.is_active {
        Stop::Plain
    } else {
        Stop::Ignored
    }
}

/// What the allocator set aside for a block. `None` while sampling is off.
///
/// # Safety
/// `block` must be a live block of the host's allocator, with this layout.
#[inline]
pub(crate) unsafe fn usable_size(block: *mut u8, layout: Layout) -> Option<usize> {
    let host = HOST.get().filter(|_| settings().is_active)?;
    // SAFETY: the caller vouches for the block.
    Some(unsafe { (host.usable_size)(block, layout) }.max(layout.size()))
}

/// Decides on a candidate that was found at `interval`.
///
/// # Safety
/// `block` must be a live block of the host's allocator, with this layout.
#[inline]
pub(crate) unsafe fn pick(block: *mut u8, layout: Layout, interval: u64) -> Option<Sample> {
    let host = HOST.get()?;
    if host.settings.is_some() && (!settings().is_active || is_time_to_ask()) {
        follow_host();
    }
    // SAFETY: the caller vouches for the block.
    let bytes = unsafe { usable_size(block, layout) }?;
    witness::earn();
    let mut random = RANDOM.get();
    let weight = random.keep(layout.size(), bytes, interval);
    RANDOM.set(random);
    Some(Sample { bytes, weight: weight? })
}

/// Once in each tick of the kernel's clock. A few samples too many do no harm, and asking takes a lock.
#[inline]
fn is_time_to_ask() -> bool {
    let now = clock::coarse_now().as_nanos() as u64;
    LAST_ASKED.load(Relaxed) != now && LAST_ASKED.swap(now, Relaxed) != now
}

impl Settings {
    fn pack_after(self, old: u64) -> u64 {
        let changes = (old & !(ONE_CHANGE - 1)).wrapping_add(ONE_CHANGE);
        changes | if self.is_active { IS_ACTIVE } else { 0 } | u64::from(self.interval.max(1).ilog2())
    }

    #[inline]
    fn unpack(packed: u64) -> Self {
        Self { is_active: packed & IS_ACTIVE != 0, interval: 1 << (packed % IS_ACTIVE) }
    }
}

impl Random {
    fn fresh() -> Self {
        Self(Self(NEXT_SEED.fetch_add(1, Relaxed)).next())
    }

    #[inline]
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let bits = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        bits ^ bits >> 31
    }

    /// Above zero, and at most one.
    #[inline]
    fn fraction(&mut self) -> f64 {
        ((self.next() >> 11) + 1) as f64 / (1_u64 << 53) as f64
    }

    /// The whole bytes that pass before the next candidate.
    #[inline]
    fn distance(&mut self, interval: u64) -> u64 {
        if interval <= 1 { 0 } else { (-self.fraction().ln() * interval as f64 / HEAD_START) as u64 }
    }

    /// Whether an allocation covers `distance`, and the distance after it.
    #[inline]
    fn advance(&mut self, distance: Option<u64>, size: usize, interval: u64) -> (bool, u64) {
        let distance = if let Some(distance) = distance { distance } else { self.distance(interval) };
        match distance.checked_sub(countdown::charge(size)) {
            Some(left) => (false, left),
            None => (true, self.distance(interval)),
        }
    }

    /// The weight of a candidate that is kept.
    #[inline]
    fn keep(&mut self, size: usize, usable: usize, interval: u64) -> Option<f64> {
        let found = chance(HEAD_START * countdown::charge(size) as f64, interval as f64);
        let wanted = chance(usable as f64, interval as f64).min(found);
        (self.fraction() * found <= wanted).then(|| 1.0 / wanted)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTERVAL: u64 = 4096;

    /// The estimate of `count` blocks. A thread lives for `per_thread` of them, and has the next seed.
    fn estimate(seeds: &mut u64, count: usize, per_thread: usize, size: usize, usable: usize) -> f64 {
        let (mut random, mut distance, mut bytes) = (Random(0), None, 0.0);
        for index in 0..count {
            if index % per_thread == 0 {
                *seeds += 1;
                (random, distance) = (Random(Random(*seeds).next()), None);
            }
            let (is_candidate, left) = random.advance(distance, size, INTERVAL);
            distance = Some(left);
            let weight = is_candidate.then(|| random.keep(size, usable, INTERVAL)).flatten();
            bytes += weight.unwrap_or(0.0) * usable as f64;
        }
        bytes
    }

    #[test]
    fn estimates_are_unbiased_and_the_margin_holds_nineteen_times_in_twenty() {
        const RUNS: usize = 600;
        let mut seeds = 0;
        for (count, per_thread, size, usable) in [
            (8000, usize::MAX, 17, 32),
            (12_000, 3, 1, 24),
            (2000, 1, 129, 160),
            (400, 2, 4097, 5120),
            (400, usize::MAX, 8192, 8192),
        ] {
            let (truth, chance) = ((count * usable) as f64, chance(usable as f64, INTERVAL as f64));
            let deviation = (truth * usable as f64 * (1.0 - chance) / chance).sqrt();
            let errors = [(); RUNS]
                .map(|()| (estimate(&mut seeds, count, per_thread, size, usable) - truth) / deviation);
            let bias = errors.iter().sum::<f64>() / (RUNS as f64).sqrt();
            let within = errors.iter().filter(|error| error.abs() <= 1.96).count() as f64 / RUNS as f64;
            assert!(bias.abs() < 3.0 && (0.925..0.975).contains(&within), "{size} B: {bias} {within}");
        }
    }

    #[test]
    fn a_block_that_is_rounded_up_a_lot_is_still_unbiased() {
        let ratio = estimate(&mut 0, 400_000, 10, 8, 4096) / (400_000.0 * 4096.0);
        assert!((ratio - 1.0).abs() < 0.05, "{ratio}");
    }
}
