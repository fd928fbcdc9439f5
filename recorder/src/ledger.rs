//! The ledger: live and cumulative totals for each site, estimated from the allocator's samples.
//!
//! The allocator calls [`add`] for each block that it samples, and [`remove`] when it frees one of those.
//! Any thread may read [`entries`] meanwhile, and takes no lock to do so.
//!
//! # Invariants
//!
//! - A sample is weighed with the interval at which it was picked, and a free takes off exactly what its
//!   allocation added. So a site that has freed everything reads zero.
//! - A site's live totals are the sum over its samples in the block table. Both change under the lock of the
//!   block's shard, and no thread holds two shards, but for [`clear`], which takes all in order.
//! - Cumulative totals only grow between two calls of [`clear`], and a reader never sees live totals above them.
//! - If a live sample is missing, because sampling began earlier or the table was full, [`is_complete`] says so.
//! - A child that was forked while a shard was locked never uses the ledger again.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};

use crate::blocks::{Block, BlockTable};
use crate::region::Region;
use crate::sites::{self, SiteId};

/// At one sample in 512 KiB, enough for a heap of 500 GiB.
const MAX_SAMPLES: usize = 1 << 20;
/// A sample stands for a fraction of objects, so objects are counted in parts.
const PARTS_PER_OBJECT: u64 = 1024;

static SAMPLES: BlockTable<MAX_SAMPLES> = BlockTable::new();
/// Objects and bytes ever allocated, then objects and bytes that are live.
static TOTALS: OnceLock<Option<Region<[AtomicU64; 4]>>> = OnceLock::new();
static IS_COMPLETE: AtomicBool = AtomicBool::new(false);
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

/// Call before the first [`add`].
pub fn prepare(nothing_is_sampled_yet: bool) {
    TOTALS.get_or_init(|| Region::new(sites::CAPACITY));
    IS_COMPLETE.store(nothing_is_sampled_yet, Relaxed);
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
pub fn add(address: usize, size: usize, interval: u64, stack: &[u64]) {
    let Some(totals) = totals() else { return };
    let sample = Block { site: SiteId::here(stack), bytes: size as u64, detail: interval };
    let [parts, bytes] = weigh(sample);
    let mut shard = SAMPLES.shard(address);
    let is_kept = shard.insert(address, sample).is_some();
    if !is_kept {
        IS_COMPLETE.store(false, Relaxed);
    }
    let counters = &totals[sample.site.index()][..if is_kept { 4 } else { 2 }];
    for (counter, amount) in counters.iter().zip([parts, bytes, parts, bytes]) {
        counter.fetch_add(amount, Release);
    }
}

/// Forgets a sampled block. The size matters: a block that was sampled before a [`clear`] and has grown in place must not take its
/// new sample with it.
pub fn remove(address: usize, size: usize) {
    let Some(totals) = totals() else { return };
    let mut shard = SAMPLES.shard(address);
    if let Some(sample) = shard.remove_oldest(address, size) {
        for (counter, amount) in totals[sample.site.index()][2..].iter().zip(weigh(sample)) {
            counter.fetch_sub(amount, Release);
        }
    }
}

/// Forgets every sample. Call it while sampling is off, together with the allocator's own reset.
pub fn clear() {
    if let Some(totals) = totals() {
        SAMPLES.clear(|| totals.clear());
        IS_COMPLETE.store(true, Relaxed);
    }
}

pub(crate) fn after_fork_in_child() {
    if SAMPLES.is_held() {
        IS_ABANDONED.store(true, Relaxed);
    }
}

/// Whether samples reach the ledger at all.
pub fn is_in_use() -> bool {
    totals().is_some()
}

/// Whether every live sample of the allocator's is here too.
pub fn is_complete() -> bool {
    is_in_use() && IS_COMPLETE.load(Relaxed)
}

/// Each site that has allocated, with Go's four heap values in Go's order.
pub fn entries() -> impl Iterator<Item = (SiteId, [i64; 4])> {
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
