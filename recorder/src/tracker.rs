//! The tracker: an exact list of the live blocks of at least a given size.
//!
//! [`Recorded`](crate::Recorded) reports each such block as it is allocated, resized and freed. One
//! controlling thread at a time calls [`start`], [`stop`] and [`free_tables`], in that order.
//!
//! # Invariants
//!
//! - While tracking is off, and for a smaller block, the allocator pays one load and one comparison.
//! - A block is listed only if its free will be seen: its size is checked against the threshold again under
//!   its shard's lock, and a realloc that spans a stop adds nothing to the next run.
//! - A block leaves the list before the allocator frees it, since another thread may get its address at once.
//! - A site's live bytes are the sum over its listed blocks. Both change under the shard's lock.
//! - A block that finds the table full is counted in [`missed`], never dropped in silence.
//! - Locks are taken in the order shard, then reports, and nothing allocates under either.
//! - Tracking ends in a forked child.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

pub use crate::blocks::Block;
use crate::blocks::{BlockTable, Shard};
use crate::clock::now;
use crate::region::Region;
use crate::sites::{self, SiteId};
use crate::{tags, unwind};

/// Shards fill unevenly, so this leaves a wide margin over 262,144.
const MAX_BLOCKS: usize = 5 << 16;
const MAX_PENDING_REPORTS: usize = 64;
const OFF: usize = usize::MAX;

static MIN_SIZE: AtomicUsize = AtomicUsize::new(OFF);
/// Changes at each stop, so that a realloc in flight cannot carry a block from one run into the next.
static RUN: AtomicU64 = AtomicU64::new(0);
static REPORT_EVERY: AtomicU64 = AtomicU64::new(0);
/// A block's `detail` is when it was allocated, by [`now`].
static BLOCKS: BlockTable<MAX_BLOCKS> = BlockTable::new();
/// A site's live bytes, and its live bytes at its last report.
static SITE_BYTES: OnceLock<Option<Region<[AtomicU64; 2]>>> = OnceLock::new();
static MISSED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static REPORTS: Mutex<Reports> = Mutex::new(Reports::NONE);
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

/// A site's live bytes passed its last report by the step that was asked for.
#[derive(Clone, Copy)]
pub struct Report {
    /// The site that grew.
    pub site: SiteId,
    /// Its live bytes then.
    pub bytes: u64,
    /// By [`now`].
    pub at: Duration,
}

/// The reports that nobody has taken yet.
pub struct Reports {
    first: [Report; MAX_PENDING_REPORTS],
    count: usize,
}

/// A realloc in flight. The old block stays listed meanwhile, since copying it can take long.
pub(crate) struct Resize {
    run: u64,
    address: usize,
    size: usize,
    tracked: Option<Block>,
}

#[inline(always)]
pub(crate) fn wants(size: usize) -> bool {
    size >= MIN_SIZE.load(Relaxed)
}

/// Lists blocks of `min_size` or more from now on, and reports a site each time it has grown by `report_every`.
/// `None` if the tables cannot be mapped.
pub fn start(min_size: usize, report_every: u64) -> Option<()> {
    SITE_BYTES
        .get_or_init(|| Region::new(sites::CAPACITY))
        .as_ref()
        .filter(|_| !IS_ABANDONED.load(Relaxed))?;
    take_reports();
    REPORT_EVERY.store(report_every, Relaxed);
    MIN_SIZE.store(min_size, Release);
    Some(())
}

/// Ends tracking. The tables stay as they are, to be read.
pub fn stop() {
    MIN_SIZE.store(OFF, Relaxed);
    RUN.fetch_add(1, Release);
}

/// Whether blocks are being listed.
pub fn is_on() -> bool {
    MIN_SIZE.load(Relaxed) != OFF
}

/// Gives the tables' memory back. Reports can still be taken, until the next start.
pub fn free_tables() {
    BLOCKS.clear(|| {
        SITE_BYTES.get().into_iter().flatten().for_each(Region::clear);
        MISSED.iter().for_each(|count| count.store(0, Relaxed));
    });
}

pub(crate) fn after_fork_in_child() {
    stop();
    IS_ABANDONED.store(BLOCKS.is_held(), Relaxed);
}

/// Visits every listed block. `visit` may allocate.
pub fn for_each_block(visit: impl FnMut(Block)) {
    BLOCKS.for_each(visit);
}

/// The allocations, and their bytes, that found the table full.
pub fn missed() -> [u64; 2] {
    MISSED.each_ref().map(|count| count.load(Relaxed))
}

/// The reports since the last call.
pub fn take_reports() -> Reports {
    std::mem::replace(&mut REPORTS.lock().unwrap_or_else(PoisonError::into_inner), Reports::NONE)
}

impl Reports {
    const NONE: Self = Self {
        first: [Report { site: SiteId::OVERFLOW, bytes: 0, at: Duration::ZERO }; MAX_PENDING_REPORTS],
        count: 0,
    };

    /// The first ones, oldest first.
    pub fn kept(&self) -> &[Report] {
        &self.first[..self.count.min(MAX_PENDING_REPORTS)]
    }

    /// How many there were, with those that were not kept.
    pub fn count(&self) -> usize {
        self.count
    }
}

pub(crate) fn allocated(address: usize, size: usize) {
    if address != 0 && !tags::is_own_work() {
        let run = RUN.load(Acquire);
        insert(
            run,
            address,
            Block { site: site_here(), bytes: size as u64, detail: now().as_nanos() as u64 },
        );
    }
}

pub(crate) fn freeing(address: usize, size: usize) {
    remove(&mut BLOCKS.shard(address), address, size);
}

impl Resize {
    pub(crate) fn begin(address: usize, size: usize) -> Self {
        let run = RUN.load(Acquire);
        let tracked = wants(size).then(|| BLOCKS.shard(address).newest(address, size)).flatten();
        Self { run, address, size, tracked }
    }

    /// A block that grows is credited to whoever grew it. One that was tracked keeps its age.
    pub(crate) fn finish(self, address: usize, size: usize) {
        let grown_at = (size > self.size && wants(size) && !tags::is_own_work()).then(site_here);
        if self.tracked.is_some() {
            let mut shard = BLOCKS.shard(self.address);
            if RUN.load(Acquire) == self.run {
                remove(&mut shard, self.address, self.size);
            }
        }
        if let Some(site) = grown_at.or(self.tracked.map(|block| block.site)) {
            let allocated_at = self.tracked.map_or_else(|| now().as_nanos() as u64, |block| block.detail);
            insert(self.run, address, Block { site, bytes: size as u64, detail: allocated_at });
        }
    }
}

fn site_here() -> SiteId {
    SiteId::here(unwind::callers(&mut [MaybeUninit::uninit(); unwind::MAX_DEPTH]))
}

fn site_bytes(site: SiteId) -> Option<&'static [AtomicU64; 2]> {
    SITE_BYTES.get()?.as_ref()?.get(site.index())
}

fn insert(run: u64, address: usize, block: Block) {
    let mut shard = BLOCKS.shard(address);
    // Asked again under the lock: a block below a new run's threshold would never be removed.
    if (block.bytes as usize) < MIN_SIZE.load(Acquire) || RUN.load(Acquire) != run {
        return;
    }
    let Some([live, reported]) = site_bytes(block.site) else { return };
    if shard.insert(address, block).is_none() {
        MISSED[0].fetch_add(1, Relaxed);
        MISSED[1].fetch_add(block.bytes, Relaxed);
        return;
    }
    let bytes = live.fetch_add(block.bytes, Relaxed) + block.bytes;
    let passes = |last: u64| (bytes >= last.saturating_add(REPORT_EVERY.load(Relaxed))).then_some(bytes);
    if reported.fetch_update(Relaxed, Relaxed, passes).is_ok() {
        let mut reports = REPORTS.lock().unwrap_or_else(PoisonError::into_inner);
        let index = reports.count;
        reports.count += 1;
        if let Some(slot) = reports.first.get_mut(index) {
            *slot = Report { site: block.site, bytes, at: now() };
        }
    }
}

fn remove(shard: &mut Shard<MAX_BLOCKS>, address: usize, size: usize) {
    if let Some(block) = shard.remove_oldest(address, size)
        && let Some([live, _]) = site_bytes(block.site)
    {
        live.fetch_sub(block.bytes, Relaxed);
    }
}
