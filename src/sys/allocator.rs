//! The global allocator that `allocator!()` declares: jemalloc, and a look at the size for tracking.

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicBool, Ordering};

use tikv_jemalloc_sys::{malloc, sdallocx};
use tikv_jemallocator::Jemalloc;

use super::{hooks, tracker};

/// jemalloc's options. The environment can override each.
pub const OPTIONS: &u8 = &b"prof:true,prof_active:true,lg_prof_sample:19\0".as_slice()[0];

static IS_DECLARED: AtomicBool = AtomicBool::new(false);

/// jemalloc, with exact tracking on demand.
pub struct Allocator;

/// Runs before `main`, so that the ledger sees the process from its start.
pub extern "C" fn before_main() {
    IS_DECLARED.store(true, Ordering::Relaxed);
    hooks::install(true);
}

pub(crate) fn is_declared() -> bool {
    IS_DECLARED.load(Ordering::Relaxed)
}

/// Every size class is a multiple of eight. Where the call is not inlined, this test is shorter than
/// tikv-jemallocator's own by as much as the test for tracking adds.
#[inline]
fn is_plain(layout: Layout) -> bool {
    layout.align() <= 8
}

// SAFETY: every call reaches jemalloc with the caller's arguments, and its result is returned as it is.
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on, and `malloc` meets a plain alignment.
        unsafe {
            match tracker::wants(layout.size()) {
                true => alloc(layout),
                false if is_plain(layout) => malloc(layout.size()).cast(),
                false => Jemalloc.alloc(layout),
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if tracker::wants(layout.size()) { alloc_zeroed(layout) } else { Jemalloc.alloc_zeroed(layout) }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on. A plain alignment has no effect on the size class,
        // so it need not be told, however the block was allocated.
        unsafe {
            match tracker::wants(layout.size()) {
                true => dealloc(block, layout),
                false if is_plain(layout) => sdallocx(block.cast(), layout.size(), 0),
                false => Jemalloc.dealloc(block, layout),
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            match tracker::wants(layout.size().max(new_size)) {
                true => realloc(block, layout, new_size),
                false => Jemalloc.realloc(block, layout, new_size),
            }
        }
    }
}

// The tracked paths stand apart, so that the others stay a comparison and a jump. Each has the
// contract of the `GlobalAlloc` method of its name.

#[cold]
#[inline(never)]
unsafe fn alloc(layout: Layout) -> *mut u8 {
    // SAFETY: the caller's contract is passed on.
    let block = unsafe { Jemalloc.alloc(layout) };
    tracker::allocated(block.addr(), layout.size());
    block
}

#[cold]
#[inline(never)]
unsafe fn alloc_zeroed(layout: Layout) -> *mut u8 {
    // SAFETY: the caller's contract is passed on.
    let block = unsafe { Jemalloc.alloc_zeroed(layout) };
    tracker::allocated(block.addr(), layout.size());
    block
}

#[cold]
#[inline(never)]
unsafe fn dealloc(block: *mut u8, layout: Layout) {
    // First, because another thread may be given this address as soon as it is free.
    tracker::freeing(block.addr(), layout.size());
    // SAFETY: the caller's contract is passed on.
    unsafe { Jemalloc.dealloc(block, layout) }
}

#[cold]
#[inline(never)]
unsafe fn realloc(block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
    let resize = tracker::Resize::begin(block.addr(), layout.size());
    // SAFETY: the caller's contract is passed on.
    let resized = unsafe { Jemalloc.realloc(block, layout, new_size) };
    if !resized.is_null() {
        resize.finish(resized.addr(), new_size);
    }
    resized
}
