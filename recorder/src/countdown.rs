//! The one test that an allocation pays: has this thread allocated enough to look closer?
//!
//! Each thread has a position, which every allocation moves towards one limit that all threads share. A thread
//! sets its distance by placing itself below the limit. Lowering the limit ends every thread's countdown at its
//! next allocation, so a change of settings takes effect at once, though no thread is told.

use std::cell::Cell;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

/// An allocation counts this much more than its size, since the smallest blocks are rounded up the most.
/// agent/hooks.c has the same fast path.
const EXTRA_BYTES: u64 = 24;
/// A longer distance is covered in several steps.
const MAX_STEP: u64 = 1 << 30;
/// Leaves room above for any size, and below for four billion changes.
const FIRST_LIMIT: u64 = 1 << 62;

#[cfg_attr(feature = "agent", unsafe(export_name = "heaplens_limit"))]
static LIMIT: Limit = Limit(AtomicU64::new(FIRST_LIMIT));
static ALWAYS_ENDS_AT: AtomicUsize = AtomicUsize::new(usize::MAX);

thread_local! {
    /// A new thread's countdown ends at its first allocation.
    static POSITION: Cell<u64> = const { Cell::new(FIRST_LIMIT) };
    /// The limit that this thread last placed itself by, and the distance beyond the current step.
    static PLAN: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
}

/// In the agent it has a page to itself, which heaplens shares.
#[repr(C)]
#[cfg_attr(all(feature = "agent", target_arch = "x86_64"), repr(align(4096)))]
#[cfg_attr(all(feature = "agent", target_arch = "aarch64"), repr(align(65536)))]
struct Limit(AtomicU64);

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
    cfg!(not(target_arch = "x86_64")) && position > LIMIT.0.load(Relaxed)
}

/// Settings that are read after this are at least as new as the countdown's.
#[inline]
pub(crate) fn end(size: usize) -> Ended {
    let (limit, (planned_by, beyond)) = (LIMIT.0.load(Acquire), PLAN.get());
    let step = limit.wrapping_sub(POSITION.get().wrapping_sub(charge(size)));
    Ended { limit, distance: if planned_by == limit { Some(step.saturating_add(beyond)) } else { None } }
}

impl Ended {
    /// The countdown also ends on the way, after `max_step` at most.
    #[inline]
    pub(crate) fn start_again(self, distance: u64, max_step: u64) {
        let step = distance.min(max_step).min(MAX_STEP).min(always_ends_at() as u64);
        PLAN.set((self.limit, distance - step));
        POSITION.set(self.limit.wrapping_sub(step));
    }
}

/// Voids every thread's countdown. Call it after a setting has changed.
pub(crate) fn restart_all() {
    lower(&LIMIT.0);
}

/// A shared limit reads zero until the first recorder has set it.
pub(crate) fn lower(limit: &AtomicU64) {
    let _ = limit.fetch_update(Release, Relaxed, |limit| limit.checked_sub(MAX_STEP));
}

/// From now on, the limit is the first word of `file`, and other processes can lower it.
pub(crate) fn share_limit(file: std::ffi::c_int) -> Option<()> {
    let (bytes, access) = (size_of::<Limit>(), libc::PROT_READ | libc::PROT_WRITE);
    let map = |place: *const Limit, flags| {
        // SAFETY: the mapping is new, or takes the place of pages that hold nothing but the limit.
        let start =
            unsafe { libc::mmap(place.cast_mut().cast(), bytes, access, libc::MAP_SHARED | flags, file, 0) };
        (start != libc::MAP_FAILED).then_some(start)
    };
    let shared = cfg!(feature = "agent").then(|| map(std::ptr::null(), 0))??;
    // It must not be above this one, by which threads have placed themselves.
    let own = LIMIT.0.load(Relaxed);
    // SAFETY: the page was just mapped, and is not used after it is unmapped.
    unsafe {
        let lowest = |limit| Some(if limit == 0 { own } else { own.min(limit) });
        let _ = AtomicU64::from_ptr(shared.cast()).fetch_update(Relaxed, Relaxed, lowest);
        libc::munmap(shared, bytes);
    }
    map(&raw const LIMIT, libc::MAP_FIXED).map(drop)
}

/// For a fast path that keeps the position elsewhere.
#[inline]
pub(crate) fn position() -> u64 {
    POSITION.get()
}

#[inline]
pub(crate) fn set_position(position: u64) {
    POSITION.set(position);
}

/// This thread takes the longest step, unless the limit is lowered.
pub(crate) fn rest() {
    PLAN.set((0, 0));
    POSITION.set(LIMIT.0.load(Relaxed).wrapping_sub(MAX_STEP));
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
