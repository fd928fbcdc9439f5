//! The global allocator that `allocator!()` declares: jemalloc, behind the recorder.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};
use std::sync::atomic::{AtomicBool, Ordering};

use heaplens_recorder::Recorded;
use tikv_jemalloc_sys::{malloc, sdallocx};
use tikv_jemallocator::Jemalloc;

use super::hooks;

/// jemalloc's options. The environment can override each.
pub const OPTIONS: &u8 = &b"prof:true,prof_active:true,lg_prof_sample:19\0".as_slice()[0];

static IS_DECLARED: AtomicBool = AtomicBool::new(false);

/// jemalloc, with exact tracking on demand.
pub type Allocator = Recorded<FastJemalloc>;
/// The one value of [`Allocator`].
pub const ALLOCATOR: Allocator = Recorded(FastJemalloc);

/// jemalloc, with a shorter path for ordinary alignments.
pub struct FastJemalloc;

/// Runs before `main`, so that the ledger sees the process from its start.
pub extern "C" fn before_main() {
    IS_DECLARED.store(true, Ordering::Relaxed);
    hooks::install(true);
}

pub(super) fn is_declared() -> bool {
    IS_DECLARED.load(Ordering::Relaxed)
}

/// Every size class is a multiple of eight. Where the call is not inlined, this test is shorter than
/// tikv-jemallocator's own by as much as the test for tracking adds.
#[inline]
fn has_ordinary_alignment(layout: Layout) -> bool {
    layout.align() <= 8
}

// SAFETY: every call reaches jemalloc with the caller's arguments, and its result is returned as it is.
unsafe impl GlobalAlloc for FastJemalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on, and `malloc` meets an ordinary alignment.
        unsafe {
            if has_ordinary_alignment(layout) { malloc(layout.size()).cast() } else { Jemalloc.alloc(layout) }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe { Jemalloc.alloc_zeroed(layout) }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on. An ordinary alignment has no effect on the size class,
        // so it need not be told, however the block was allocated.
        unsafe {
            if has_ordinary_alignment(layout) {
                sdallocx(block.cast(), layout.size(), 0)
            } else {
                Jemalloc.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe { Jemalloc.realloc(block, layout, new_size) }
    }
}
