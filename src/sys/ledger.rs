//! Live and cumulative totals for each site, fed by jemalloc's sample hooks.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use super::blocks::{Block, BlockTable};
use super::region::Region;
use super::sites::{self, SiteId};

/// At one sample in 512 KiB, enough for a heap of 500 GiB.
const MAX_SAMPLES: usize = 1 << 20;
/// A sample stands for a fraction of objects, so objects are counted in parts.
const PARTS_PER_OBJECT: u64 = 1024;

static SAMPLES: BlockTable<MAX_SAMPLES> = BlockTable::new();
/// Objects and bytes ever allocated, then objects and bytes that are live.
static TOTALS: OnceLock<Option<Region<[AtomicU64; 4]>>> = OnceLock::new();
/// Every live sample of jemalloc's is here too.
static IS_WHOLE: AtomicBool = AtomicBool::new(false);
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

pub(super) fn prepare(nothing_is_sampled_yet: bool) {
    TOTALS.get_or_init(|| Region::new(sites::CAPACITY));
    IS_WHOLE.store(nothing_is_sampled_yet, Relaxed);
}

fn totals() -> Option<&'static Region<[AtomicU64; 4]>> {
    TOTALS.get()?.as_ref().filter(|_| !IS_ABANDONED.load(Relaxed))
}

/// The parts of objects, and the bytes, that a sample stands for. Its `detail` is the interval.
fn weigh(sample: Block) -> [u64; 2] {
    let (size, interval) = (sample.bytes as f64, sample.detail as f64);
    let weight = if interval <= 1.0 { 1.0 } else { -1.0 / (-size / interval).exp_m1() };
    [PARTS_PER_OBJECT as f64, size].map(|amount| (weight * amount + 0.5) as u64)
}

/// Records a block of `size` bytes that was picked at a mean `interval`.
pub(super) fn add(address: usize, size: usize, interval: u64, stack: &[u64]) {
    let Some(totals) = totals() else { return };
    let sample = Block { site: SiteId::here(stack), bytes: size as u64, detail: interval };
    let [parts, bytes] = weigh(sample);
    let mut shard = SAMPLES.shard(address);
    let is_kept = shard.insert(address, sample).is_some();
    if !is_kept {
        IS_WHOLE.store(false, Relaxed);
    }
    let counters = &totals[sample.site.index()][..if is_kept { 4 } else { 2 }];
    for (counter, amount) in counters.iter().zip([parts, bytes, parts, bytes]) {
        counter.fetch_add(amount, Release);
    }
}

/// The size matters: a block that was sampled before a [`clear`] and has grown in place must not take its
/// new sample with it.
pub(super) fn remove(address: usize, size: usize) {
    let Some(totals) = totals() else { return };
    let mut shard = SAMPLES.shard(address);
    if let Some(sample) = shard.remove_oldest(address, size) {
        for (counter, amount) in totals[sample.site.index()][2..].iter().zip(weigh(sample)) {
            counter.fetch_sub(amount, Release);
        }
    }
}

/// Call while sampling is off, together with jemalloc's own reset.
pub(crate) fn clear() {
    if let Some(totals) = totals() {
        SAMPLES.clear(|| totals.clear());
        IS_WHOLE.store(true, Relaxed);
    }
}

pub(super) fn after_fork_in_child() {
    if SAMPLES.is_held() {
        IS_ABANDONED.store(true, Relaxed);
    }
}

pub(crate) fn is_in_use() -> bool {
    totals().is_some()
}

pub(crate) fn is_whole() -> bool {
    is_in_use() && IS_WHOLE.load(Relaxed)
}

/// Each site that has allocated, with Go's four heap values in Go's order.
pub(crate) fn entries() -> impl Iterator<Item = (SiteId, [i64; 4])> {
    let objects = |parts: u64| (parts + PARTS_PER_OBJECT / 2) / PARTS_PER_OBJECT;
    sites::all().filter_map(move |site| {
        let [all_parts, all_bytes, parts, bytes] = &totals()?[site.index()];
        // Live values are read first, so that they never exceed the cumulative ones.
        let [bytes, parts, all_bytes, all_parts] =
            [bytes, parts, all_bytes, all_parts].map(|n| n.load(Acquire));
        (all_bytes > 0)
            .then(|| (site, [objects(all_parts), all_bytes, objects(parts), bytes].map(|n| n as i64)))
    })
}
