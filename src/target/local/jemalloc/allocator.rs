//! The global allocator that `allocator!()` declares: jemalloc, behind the recorder.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout};

use heaplens_recorder::Recorded;
use tikv_jemalloc_sys::{malloc, sallocx, sdallocx};
use tikv_jemallocator::Jemalloc;

/// jemalloc's options where only the wrapper calls it. The environment can override each. `prof.active` and the
/// interval steer our sampler, and jemalloc's own stays silent, unless jemalloc_pprof may ask for its dump.
pub const PREFIXED_OPTIONS: &u8 = if cfg!(feature = "jemalloc_pprof") {
    UNPREFIXED_OPTIONS
} else {
    &b"prof:true,prof_active:true,lg_prof_sample:19,prof_thread_active_init:false\0".as_slice()[0]
};
/// Its options where it is also C's `malloc`. Only its own sampler sees those blocks.
pub const UNPREFIXED_OPTIONS: &u8 = &b"prof:true,prof_active:true,lg_prof_sample:19\0".as_slice()[0];

/// The largest size that `malloc`'s fast path serves.
const SMALL_BYTES: usize = 4096;

/// jemalloc, with sampling, and exact tracking on demand.
pub type Allocator = Recorded<FastJemalloc>;
/// The one value of [`Allocator`].
pub const ALLOCATOR: Allocator = Recorded(FastJemalloc);

/// jemalloc, with a shorter path for ordinary alignments.
pub struct FastJemalloc;

/// # Safety
/// `block` must be a live block of jemalloc's.
pub(in crate::target::local) unsafe fn usable_size(block: *mut u8, _layout: Layout) -> usize {
    // SAFETY: the caller vouches for the block.
    unsafe { sallocx(block.cast(), 0) }
}

/// Every size class is a multiple of eight. Where the call is not inlined, this test is shorter than
/// tikv-jemallocator's own.
#[inline]
fn has_ordinary_alignment(layout: Layout) -> bool {
    layout.align() <= 8
}

// SAFETY: every block is jemalloc's, of the size and the alignment that were asked for.
unsafe impl GlobalAlloc for FastJemalloc {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on, and `malloc` meets an ordinary alignment.
        unsafe {
            if has_ordinary_alignment(layout) { malloc(layout.size()).cast() } else { alloc_aligned(layout) }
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
                dealloc_aligned(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // A small block that doubles must move anyway. jemalloc's `realloc` has no fast path, and under
        // `prof:true` it is slower still.
        let must_move =
            has_ordinary_alignment(layout) && new_size <= SMALL_BYTES && new_size / 2 >= layout.size();
        // SAFETY: the caller's contract is passed on. The blocks are apart, and the new one is the larger.
        unsafe {
            if !must_move {
                return Jemalloc.realloc(block, layout, new_size);
            }
            let moved = malloc(new_size).cast::<u8>();
            if !moved.is_null() {
                moved.copy_from_nonoverlapping(block, layout.size());
                sdallocx(block.cast(), layout.size(), 0);
            }
            moved
        }
    }
}

// Each of these has the contract of its `GlobalAlloc` method. They stand apart to keep the usual path short
// enough to be inlined.

#[inline(never)]
unsafe fn alloc_aligned(layout: Layout) -> *mut u8 {
    // SAFETY: the caller's contract is passed on.
    unsafe { Jemalloc.alloc(layout) }
}

#[inline(never)]
unsafe fn dealloc_aligned(block: *mut u8, layout: Layout) {
    // SAFETY: the caller's contract is passed on.
    unsafe { Jemalloc.dealloc(block, layout) }
}
