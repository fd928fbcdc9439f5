//! The ledger: live and cumulative totals for each site, estimated from samples.
//!
//! It is fed by the wrapper, or by an allocator's own sampler through [`add_sampled`] and [`remove_sampled`],
//! and never by both.
//!
//! # Invariants
//!
//! - A sample weighs the inverse of the chance with which it was picked, and a free takes off exactly what its
//!   allocation added. So a site that has freed everything reads zero, whatever happened to the interval.
//! - A site's live totals are the sum over its listed samples. Both change under one lock, which is held for
//!   a few table lookups and never during a walk.
//! - Cumulative totals only grow between two calls of [`clear`], in sum and for each site while it stays.
//! - A sample that finds the table full is counted as missed, never dropped in silence.
//! - A [witness] is listed with a weight of zero, and is in no total.
//! - A forked child goes on with its parent's samples, as it does with the blocks.
//! - The [peak](crate::peak) is the highest that the live bytes have been since the last [`clear`] or fork.

use std::sync::atomic::AtomicU64;

use crate::countdown::chance;
use crate::filter::Owner;
use crate::lock::Lock;
use crate::origin::Caller;
use crate::peak::Peak;
use crate::records::{self, Block, Records, Resizing};
use crate::sites::SiteId;
use crate::{unwind, witness};

/// At one sample in 512 KiB, enough for a heap of 2 TiB.
pub(crate) const MAX_SAMPLES: usize = 1 << 22;
/// A sample stands for a fraction of objects, so objects are counted in parts.
const PARTS_PER_OBJECT: u64 = 1024;

pub(crate) static RECORDS: Lock<Records<MAX_SAMPLES>> = Lock::new(Records::new(Owner::Ledger));

/// Reads the ledger.
pub type Reader = records::Reader<MAX_SAMPLES>;

/// The parts of objects, and the bytes, that a sample stands for.
#[inline]
pub(crate) fn amounts(sample: Block) -> [u64; 2] {
    let weight = f64::from_bits(sample.detail);
    [(weight * PARTS_PER_OBJECT as f64 + 0.5) as u64, (weight * sample.bytes as f64 + 0.5) as u64]
}

/// Records a block of `bytes` that stands for `weight` like it.
#[inline]
pub(crate) fn add(address: usize, bytes: usize, weight: f64, caller: &mut Caller<'_>) {
    RECORDS.with(|records| add_to(records, address, bytes, weight, caller));
}

#[inline]
pub(crate) fn add_to(
    records: &mut Records<MAX_SAMPLES>,
    address: usize,
    bytes: usize,
    weight: f64,
    caller: &mut Caller<'_>,
) {
    let sample = Block { site: records.hold_site(caller), bytes: bytes as u64, detail: weight.to_bits() };
    let resizes_left = records.take_witness(address);
    let (amounts, is_listed) = (amounts(sample), records.insert(address, sample, resizes_left).is_some());
    records.sites.add_ever(sample.site, amounts);
    if is_listed {
        records.sites.change_live(sample.site, amounts);
    } else {
        records.sites.release(sample.site);
    }
}

/// Records a block for its name alone.
pub(crate) fn add_witness(address: usize, bytes: usize, caller: &mut Caller<'_>) {
    RECORDS.with(|records| records.add_witness(address, bytes as u64, caller));
}

pub(crate) fn remove(address: usize, bytes: Option<u64>) {
    RECORDS.with(|records| {
        if let Some(sample) = records.remove(address, bytes) {
            take_off(records, sample);
        }
    });
}

pub(crate) fn begin_resize(address: usize) -> Option<Resizing> {
    RECORDS.with(|records| records.begin_resize(address))
}

pub(crate) fn cancel_resize(resizing: Resizing) {
    RECORDS.with(|records| records.end_resize(resizing, false));
}

/// Takes the old block off. If it was a witness and `bytes` are given, the one at `address` is a witness now.
pub(crate) fn end_resize(resizing: Resizing, address: usize, bytes: Option<usize>) {
    RECORDS.with(|records| {
        let Some(old) = records.end_resize(resizing, true) else { return };
        if let (Some(bytes), Some(resizes_left)) = (bytes, resizing.resizes_left.checked_sub(1)) {
            records.keep_witness(address, bytes as u64, old.site, resizes_left);
        }
        take_off(records, old);
    });
}

#[inline]
pub(crate) fn take_off(records: &mut Records<MAX_SAMPLES>, sample: Block) {
    if sample.detail == 0 {
        return records.release_witness(sample.site);
    }
    records.sites.change_live(sample.site, amounts(sample).map(u64::wrapping_neg));
    records.sites.release(sample.site);
}

/// Records a block of `size` bytes that the allocator picked at a mean `interval`.
pub fn add_sampled(address: usize, size: usize, interval: u64, stack: &[u64]) {
    unwind::aside(&mut || {
        let (mut frames, depth) = ([0; unwind::MAX_DEPTH], stack.len().min(unwind::MAX_DEPTH));
        frames[..depth].copy_from_slice(&stack[..depth]);
        let weight = 1.0 / chance(size as f64, interval as f64);
        // A block that was resized in place is still listed, and must not count twice towards the peak.
        if Owner::Ledger.may_have(address) {
            RECORDS.with(|records| {
                if let Some(old) = records.replace(address) {
                    records.sites.change_live(old.site, amounts(old).map(u64::wrapping_neg));
                }
            });
        }
        add(address, size, weight, &mut Caller::here(&mut frames[..depth]));
    });
}

/// Forgets such a block. The size matters: one that has grown in place gets its new sample before it loses the old.
pub fn remove_sampled(address: usize, size: usize) {
    unwind::keeping_errno(|| remove(address, Some(size as u64)));
}

/// Forgets every sample, witness and site, and gives their memory back.
pub fn clear() {
    RECORDS.with(Records::clear);
    witness::start_afresh();
}

/// Does the same if the journal's `epoch` is a new one, and says so.
pub(crate) fn follow(epoch: &AtomicU64) -> bool {
    let is_new = RECORDS.with(|records| records.follow(epoch));
    if is_new {
        witness::start_afresh();
    }
    is_new
}

/// Lets the sites that hold nothing take at most `bytes` more than they do now. Live samples are never refused.
pub fn limit_growth(bytes: usize) {
    RECORDS.with(|records| records.sites.limit_growth(bytes));
}

/// Keep it only for as long as it takes to read: no site gives way meanwhile.
pub fn reader() -> Reader {
    Reader::new(&RECORDS)
}

/// Visits each site that has allocated, with Go's four heap values in Go's order. `visit` may allocate.
pub fn for_each_entry(reader: &Reader, mut visit: impl FnMut(SiteId, [i64; 4])) {
    reader.for_each_site(|(site, totals)| {
        let ([all_objects, all_bytes], [objects, bytes]) = (whole(totals.ever), whole(totals.live));
        if all_bytes > 0 || bytes > 0 {
            visit(site, [all_objects, all_bytes, objects, bytes]);
        }
    });
}

/// The highest that the live bytes have been.
pub fn peak() -> Peak {
    RECORDS.with(|records| records.sites.peaks.latest())
}

/// Visits each site that held memory at the peak, with its objects and bytes then. `visit` may allocate.
///
/// Calls must take turns: one that another overtakes gives `None`, and what it has visited is void.
pub fn for_each_at_peak(reader: &Reader, mut visit: impl FnMut(SiteId, [i64; 2])) -> Option<Peak> {
    reader.for_each_share(|(site, share)| {
        if share[1] > 0 {
            visit(site, whole(share));
        }
    })
}

fn whole([parts, bytes]: [u64; 2]) -> [i64; 2] {
    [(parts.wrapping_add(PARTS_PER_OBJECT / 2) / PARTS_PER_OBJECT) as i64, bytes as i64]
}
