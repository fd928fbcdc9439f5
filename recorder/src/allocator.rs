//! The wrapper that stands in front of the host's allocator.

use std::alloc::{GlobalAlloc, Layout};

use crate::tracker;

/// The allocator `A`, with exact tracking on demand.
pub struct Recorded<A>(pub A);

// SAFETY: every call reaches `A` with the caller's arguments, and its result is returned as it is.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Recorded<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe { if tracker::wants(layout.size()) { alloc(layout, &self.0) } else { self.0.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if tracker::wants(layout.size()) {
                alloc_zeroed(layout, &self.0)
            } else {
                self.0.alloc_zeroed(layout)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if tracker::wants(layout.size()) {
                dealloc(block, layout, &self.0)
            } else {
                self.0.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        unsafe {
            if tracker::wants(layout.size().max(new_size)) {
                realloc(block, layout, new_size, &self.0)
            } else {
                self.0.realloc(block, layout, new_size)
            }
        }
    }
}

// The tracked paths stand apart, so that the others stay a comparison and a jump. Each has the
// contract of the `GlobalAlloc` method of its name. `inner` comes last, so that the other arguments stay in
// their registers.

#[cold]
#[inline(never)]
unsafe fn alloc(layout: Layout, inner: &impl GlobalAlloc) -> *mut u8 {
    // SAFETY: the caller's contract is passed on.
    let block = unsafe { inner.alloc(layout) };
    tracker::allocated(block.addr(), layout.size());
    block
}

#[cold]
#[inline(never)]
unsafe fn alloc_zeroed(layout: Layout, inner: &impl GlobalAlloc) -> *mut u8 {
    // SAFETY: the caller's contract is passed on.
    let block = unsafe { inner.alloc_zeroed(layout) };
    tracker::allocated(block.addr(), layout.size());
    block
}

#[cold]
#[inline(never)]
unsafe fn dealloc(block: *mut u8, layout: Layout, inner: &impl GlobalAlloc) {
    // First, because another thread may be given this address as soon as it is free.
    tracker::freeing(block.addr(), layout.size());
    // SAFETY: the caller's contract is passed on.
    unsafe { inner.dealloc(block, layout) }
}

#[cold]
#[inline(never)]
unsafe fn realloc(block: *mut u8, layout: Layout, new_size: usize, inner: &impl GlobalAlloc) -> *mut u8 {
    let resize = tracker::Resize::begin(block.addr(), layout.size());
    // SAFETY: the caller's contract is passed on.
    let resized = unsafe { inner.realloc(block, layout, new_size) };
    if !resized.is_null() {
        resize.finish(resized.addr(), new_size);
    }
    resized
}
