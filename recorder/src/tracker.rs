//! The tracker: an exact list of the live blocks of at least a given size.
//!
//! [`Recorded`](crate::Recorded) reports each such block as it is allocated, resized and freed. One
//! controlling thread at a time calls [`start`], [`stop`] and [`drop_blocks`], in that order.
//!
//! # Invariants
//!
//! - It adds nothing to the wrapper's fast paths. The countdown ends at every block that it wants, and the
//!   filter knows every block that it lists.
//! - A block leaves the list before the allocator frees it, since another thread may get its address at once.
//! - A site's live bytes are the sum over its listed blocks. Both change under one lock.
//! - Its sites are its own, so tracking never crowds the ledger's.
//! - A block that finds the table full is counted as missed, never dropped in silence.
//! - Locks are taken in the order records, then reports, and nothing allocates under either.
//! - Tracking ends in a forked child, unless that writes to a journal.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use crate::clock::now;
use crate::countdown;
use crate::filter::Owner;
use crate::lock::{Blank, Lock};
use crate::origin::Caller;
pub use crate::records::Block;
use crate::records::{self, Records, Resizing};
use crate::sites::SiteId;

const MAX_BLOCKS: usize = 5 << 16;
const MAX_PENDING_REPORTS: usize = 64;
const OFF: usize = usize::MAX;

/// A block's `detail` is when it was allocated, by [`now`].
pub(crate) static RECORDS: Lock<Records<MAX_BLOCKS>> = Lock::new(Records::new(Owner::Tracker));
/// Only taken under the lock of `RECORDS`.
static REPORTS: Lock<Reports> = Lock::new(Reports::every(0));

/// Reads the tracked blocks.
pub type Reader = records::Reader<MAX_BLOCKS>;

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

/// The reports that nobody has taken yet. Each of the first ones holds its site.
pub struct Reports {
    step: u64,
    first: [Report; MAX_PENDING_REPORTS],
    count: usize,
}

#[inline]
pub(crate) fn wants(size: usize) -> bool {
    size >= countdown::always_ends_at()
}

/// Lists blocks of `min_size` or more from now on, and reports a site each time it has grown by `report_every`.
/// The tables take about `max_bytes` at most.
pub fn start(min_size: usize, report_every: u64, max_bytes: usize) {
    RECORDS.with(|records| {
        records.clear();
        records.limit(max_bytes);
        REPORTS.with(|reports| *reports = Reports::every(report_every));
    });
    countdown::always_end_at(min_size);
}

/// Tracks as the journal's controls say. Its reader makes the reports.
pub(crate) fn follow(epoch: &AtomicU64, min_size: Option<usize>, max_bytes: usize) {
    RECORDS.with(|records| {
        if records.follow(epoch) {
            records.limit(max_bytes);
            REPORTS.with(|reports| *reports = Reports::every(u64::MAX));
        }
    });
    if min_size.unwrap_or(OFF) != countdown::always_ends_at() {
        countdown::always_end_at(min_size.unwrap_or(OFF));
    }
}

/// Ends tracking. No block is added from now on.
pub fn stop() {
    countdown::always_end_at(OFF);
}

/// Whether blocks are being listed.
pub fn is_on() -> bool {
    countdown::always_ends_at() != OFF
}

/// Gives the list's memory back. Sites can still be read and reports taken, until the next start.
pub fn drop_blocks() {
    RECORDS.with(Records::drop_blocks);
}

/// Keep it only for as long as it takes to read: no site gives way meanwhile.
pub fn reader() -> Reader {
    Reader::new(&RECORDS)
}

/// The reports since the last call. Their sites last as long as the reader does.
pub fn take_reports(_reader: &Reader) -> Reports {
    RECORDS.with(|records| {
        let taken = REPORTS.with(|reports| std::mem::replace(reports, Reports::every(reports.step)));
        taken.kept().iter().for_each(|report| records.sites.release(report.site));
        taken
    })
}

impl Reports {
    const fn every(step: u64) -> Self {
        let none = Report { site: SiteId::OVERFLOW, bytes: 0, at: Duration::ZERO };
        Self { step, first: [none; MAX_PENDING_REPORTS], count: 0 }
    }

    /// The first ones, oldest first.
    pub fn kept(&self) -> &[Report] {
        &self.first[..self.count.min(MAX_PENDING_REPORTS)]
    }

    /// How many there were, with those that were not kept.
    pub fn count(&self) -> usize {
        self.count
    }
}

impl Blank for Reports {
    fn blank(&self) -> Self {
        Self::every(u64::MAX)
    }
}

/// # Safety
/// As for [`Lock::take_over`].
pub(crate) unsafe fn take_over() {
    // SAFETY: the caller's contract is passed on.
    unsafe {
        RECORDS.take_over();
        REPORTS.take_over();
    }
}

pub(crate) fn remove(address: usize) {
    RECORDS.with(|records| {
        if let Some(block) = records.remove(address, None) {
            records.sites.totals_mut(block.site).live[1] -= block.bytes;
            records.sites.release(block.site);
        }
    });
}

pub(crate) fn begin_resize(address: usize) -> Option<Resizing> {
    RECORDS.with(|records| records.begin_resize(address))
}

pub(crate) fn cancel_resize(resizing: Resizing) {
    RECORDS.with(|records| records.end_resize(resizing, false));
}

/// Lists a block that `caller` allocated or grew. A block that `was` listed keeps its age, and without a caller,
/// its site.
pub(crate) fn add(address: usize, size: usize, caller: Option<&mut Caller<'_>>, was: Option<Resizing>) {
    let at = now();
    RECORDS.with(|records| {
        let old = was.and_then(|resizing| records.end_resize(resizing, true));
        if let Some(old) = old {
            records.sites.totals_mut(old.site).live[1] -= old.bytes;
        }
        // Asked again under the lock, since tracking may have stopped.
        if wants(size) {
            let site = match caller {
                Some(caller) => Some(records.hold_site(caller)),
                None => old.map(|old| old.site).inspect(|&site| records.sites.hold(site)),
            };
            let detail = old.map_or(at.as_nanos() as u64, |old| old.detail);
            site.into_iter()
                .for_each(|site| insert(records, address, Block { site, bytes: size as u64, detail }, at));
        }
        old.into_iter().for_each(|old| records.sites.release(old.site));
    });
}

fn insert(records: &mut Records<MAX_BLOCKS>, address: usize, block: Block, at: Duration) {
    if records.insert(address, block, 0).is_none() {
        return records.sites.release(block.site);
    }
    REPORTS.with(|reports| {
        let totals = records.sites.totals_mut(block.site);
        totals.live[1] += block.bytes;
        let bytes = totals.live[1];
        if bytes >= totals.reported.saturating_add(reports.step) {
            totals.reported = bytes;
            if let Some(slot) = reports.first.get_mut(reports.count) {
                *slot = Report { site: block.site, bytes, at };
                records.sites.hold(block.site);
            }
            reports.count += 1;
        }
    });
}
