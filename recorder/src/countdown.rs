//! The one test that an allocation pays: has this thread allocated enough to look closer?
//!
//! Each thread has a position, which every allocation moves towards one limit that all threads share. A thread
//! sets its distance by placing itself below the limit. Lowering the limit ends every thread's countdown at its
//! next allocation, so a change of settings takes effect at once, though no thread is told.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// An allocation counts this much more than its size, since the smallest blocks are rounded up the most.
pub(crate) const EXTRA_BYTES: u64 = 24;
/// A longer distance is covered in several steps.
const MAX_STEP: u64 = 1 << 30;
/// Leaves room above for any size, and below for four billion changes.
const FIRST_LIMIT: u64 = 1 << 62;

static LIMIT: AtomicU64 = AtomicU64::new(FIRST_LIMIT);
static ALWAYS_ENDS_AT: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local! {
    /// A new thread's countdown ends at its first allocation.
    static POSITION: Cell<u64> = const { Cell::new(FIRST_LIMIT) };
    /// The limit that this thread last placed itself by, and the distance beyond the current step.
    static PLAN: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// The chance that a block of `bytes` ends a countdown whose length is random, with `interval` as its mean.
#[inline]
pub(crate) fn chance(bytes: f64, interval: f64) -> f64 {
    if interval <= 1.0 { 1.0 } else { -(-bytes / interval).exp_m1() }
}

/// A countdown that has ended, and must be started again.
pub(crate) struct Ended {
    limit: u64,
    /// What was left before the allocation that ended it. `None` in a new thread, and after a change.
    pub(crate) distance: Option<u64>,
}

/// How far an allocation moves its thread.
#[inline(always)]
pub(crate) fn charge(size: usize) -> u64 {
    size as u64 + EXTRA_BYTES
}

/// Counts an allocation. If this is true, [`end`] must follow before the thread's next one.
#[inline(always)]
pub(crate) fn has_ended(size: usize) -> bool {
    // Unlike `get` and `with`, this is inlined whichever codegen unit the caller is in.
    let Ok(position) = POSITION.try_with(|position| position.as_ptr()) else { return false };
    // SAFETY: the cell is this thread's and has no destructor, and nothing else refers to it meanwhile.
    unsafe {
        *position = advance(*position, size);
        is_past_limit(*position)
    }
}

/// On x86-64, the compiler would take two instructions.
#[inline(always)]
fn advance(mut position: u64, size: usize) -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this only adds.
    unsafe {
        std::arch::asm!("lea {0}, [{0} + {1} + {2}]", inout(reg) position, in(reg) size, const EXTRA_BYTES,
            options(pure, nomem, nostack, preserves_flags));
    }
    #[cfg(not(target_arch = "x86_64"))]
    {
        position = position.wrapping_add(charge(size));
    }
    position
}

/// On x86-64, the compiler would take two more instructions to load the limit.
#[inline(always)]
fn is_past_limit(position: u64) -> bool {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: this reads the aligned word, as a relaxed load does.
    unsafe {
        std::arch::asm!("cmp {}, qword ptr [rip + {}]", "ja {}", in(reg) position, sym LIMIT, label { return true },
            options(readonly, nostack));
    }
    cfg!(not(target_arch = "x86_64")) && position > LIMIT.load(Relaxed)
}

/// Settings that are read after this are at least as new as the countdown's.
#[inline]
pub(crate) fn end(size: usize) -> Ended {
    let (limit, (planned_by, beyond)) = (LIMIT.load(Acquire), PLAN.get());
    let step = limit.wrapping_sub(POSITION.get().wrapping_sub(charge(size)));
    Ended { limit, distance: if planned_by == limit { Some(step.saturating_add(beyond)) } else { None } }
}

impl Ended {
    /// The countdown also ends on the way, after `max_step` at most.
    #[inline]
    pub(crate) fn start_again(self, distance: u64, max_step: u64) {
        let step = distance.min(max_step).min(MAX_STEP).min(always_ends_at() as u64);
        PLAN.set((self.limit, distance - step));
        POSITION.set(self.limit - step);
    }
}

/// For a fast path that counts elsewhere: how far this thread may go before its countdown ends.
#[inline]
pub(crate) fn remaining() -> u64 {
    LIMIT.load(Relaxed).saturating_sub(POSITION.get())
}

/// Counts what has passed there. It was no more than [`remaining`] gave.
#[inline]
pub(crate) fn pass(bytes: u64) {
    POSITION.set(POSITION.get().wrapping_add(bytes));
}

/// Voids every thread's countdown. Call it after a setting has changed.
pub(crate) fn restart_all() {
    LIMIT.fetch_sub(MAX_STEP, Release);
}

/// The same for this thread alone.
pub(crate) fn restart_here() {
    PLAN.set((0, 0));
    POSITION.set(FIRST_LIMIT);
}

/// From now on, a countdown also ends at each allocation of `size` or more.
pub(crate) fn always_end_at(size: usize) {
    ALWAYS_ENDS_AT.store(size, Relaxed);
    restart_all();
}

#[inline]
pub(crate) fn always_ends_at() -> usize {
    ALWAYS_ENDS_AT.load(Relaxed)
}
