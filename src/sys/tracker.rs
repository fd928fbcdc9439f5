//! Exact tracking's side inside the allocator: every live block of at least a given size.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use super::blocks::Block;
use super::blocks::{BlockTable, Shard};
use super::region::Region;
use super::sites::{self, SiteId};
use super::{own, unwind};

/// Shards fill unevenly, so this leaves a wide margin over 262,144.
const MAX_BLOCKS: usize = 5 << 16;
const MAX_WAITING_CROSSINGS: usize = 64;
const OFF: usize = usize::MAX;

static MIN_SIZE: AtomicUsize = AtomicUsize::new(OFF);
/// Changes at each stop, so that a realloc in flight cannot carry a block from one run into the next.
static RUN: AtomicU64 = AtomicU64::new(0);
static REPORT_EVERY: AtomicU64 = AtomicU64::new(0);
/// A block's `detail` is the time of its birth, by [`now`].
static BLOCKS: BlockTable<MAX_BLOCKS> = BlockTable::new();
/// A site's live bytes, and its live bytes at its last report.
static SITE_BYTES: OnceLock<Option<Region<[AtomicU64; 2]>>> = OnceLock::new();
static MISSED: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];
static CROSSINGS: Mutex<Crossings> = Mutex::new(Crossings::NONE);
static IS_ABANDONED: AtomicBool = AtomicBool::new(false);

/// A site's live bytes passed its last report by the step that was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Crossing {
    pub(crate) site: SiteId,
    pub(crate) bytes: u64,
    pub(crate) at: Duration,
}

pub(crate) struct Crossings {
    first: [Crossing; MAX_WAITING_CROSSINGS],
    count: usize,
}

/// A realloc in flight. The old block stays listed meanwhile, since copying it can take long.
pub(super) struct Resize {
    run: u64,
    address: usize,
    size: usize,
    tracked: Option<Block>,
}

/// Monotonic.
pub(crate) fn now() -> Duration {
    super::cpu::read_clock(libc::CLOCK_MONOTONIC)
}

#[inline(always)]
pub(super) fn wants(size: usize) -> bool {
    size >= MIN_SIZE.load(Relaxed)
}

/// `None` if the tables cannot be had. Calls to `start`, `stop` and `free_tables` must not overlap.
pub(crate) fn start(smallest: usize, report_every: u64) -> Option<()> {
    SITE_BYTES
        .get_or_init(|| Region::new(sites::CAPACITY))
        .as_ref()
        .filter(|_| !IS_ABANDONED.load(Relaxed))?;
    REPORT_EVERY.store(report_every, Relaxed);
    MIN_SIZE.store(smallest, Release);
    Some(())
}

/// The tables stay as they are, to be read.
pub(crate) fn stop() {
    MIN_SIZE.store(OFF, Relaxed);
    RUN.fetch_add(1, Release);
}

pub(crate) fn free_tables() {
    BLOCKS.clear(|| {
        SITE_BYTES.get().into_iter().flatten().for_each(Region::clear);
        MISSED.iter().for_each(|count| count.store(0, Relaxed));
        take_crossings();
    });
}

pub(super) fn after_fork_in_child() {
    stop();
    IS_ABANDONED.store(BLOCKS.is_held(), Relaxed);
}

/// `visit` may allocate: it runs between the shards' locks.
pub(crate) fn for_each_block(mut visit: impl FnMut(Block)) {
    let mut copied = Vec::with_capacity(MAX_BLOCKS / super::blocks::SHARDS);
    for shard in BLOCKS.shards() {
        copied.extend(shard.blocks());
        drop(shard);
        copied.drain(..).for_each(&mut visit);
    }
}

/// The allocations, and their bytes, that found the table full.
pub(crate) fn missed() -> [u64; 2] {
    MISSED.each_ref().map(|count| count.load(Relaxed))
}

pub(crate) fn take_crossings() -> Crossings {
    std::mem::replace(&mut CROSSINGS.lock().unwrap_or_else(PoisonError::into_inner), Crossings::NONE)
}

impl Crossings {
    const NONE: Self = Self {
        first: [Crossing { site: SiteId::OVERFLOW, bytes: 0, at: Duration::ZERO }; MAX_WAITING_CROSSINGS],
        count: 0,
    };

    pub(crate) fn kept(&self) -> &[Crossing] {
        &self.first[..self.count.min(MAX_WAITING_CROSSINGS)]
    }

    /// With those that found no room.
    pub(crate) fn count(&self) -> usize {
        self.count
    }
}

pub(super) fn allocated(address: usize, size: usize) {
    if address != 0 && !own::is_own_work() {
        let run = RUN.load(Acquire);
        insert(
            run,
            address,
            Block { site: site_here(), bytes: size as u64, detail: now().as_nanos() as u64 },
        );
    }
}

pub(super) fn freeing(address: usize, size: usize) {
    remove(&mut BLOCKS.shard(address), address, size);
}

impl Resize {
    pub(super) fn begin(address: usize, size: usize) -> Self {
        let run = RUN.load(Acquire);
        let tracked = wants(size).then(|| BLOCKS.shard(address).newest(address, size)).flatten();
        Self { run, address, size, tracked }
    }

    /// A block that grows is credited to whoever grew it. One that was tracked keeps its age.
    pub(super) fn finish(self, address: usize, size: usize) {
        let grown_at = (size > self.size && wants(size) && !own::is_own_work()).then(site_here);
        if self.tracked.is_some() {
            let mut shard = BLOCKS.shard(self.address);
            if RUN.load(Acquire) == self.run {
                remove(&mut shard, self.address, self.size);
            }
        }
        if let Some(site) = grown_at.or(self.tracked.map(|block| block.site)) {
            let birth = self.tracked.map_or_else(|| now().as_nanos() as u64, |block| block.detail);
            insert(self.run, address, Block { site, bytes: size as u64, detail: birth });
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
        let mut crossings = CROSSINGS.lock().unwrap_or_else(PoisonError::into_inner);
        let index = crossings.count;
        crossings.count += 1;
        if let Some(slot) = crossings.first.get_mut(index) {
            *slot = Crossing { site: block.site, bytes, at: now() };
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
