//! The allocator of the `heaplens` command: an application's, with two changes for very large inputs.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};

use crate::target::local::jemalloc::allocator::ALLOCATOR;

/// jemalloc keeps the address space of each size that a growing table has had, which `ulimit -v` counts. The C
/// library grows a block of this size in place, and gives it back.
const LARGE_BYTES: usize = 32 << 20;
const OUT_OF_MEMORY: &str = "heaplens: there is not enough memory for this input; raise the limit (`ulimit -v`), or \
    use a smaller profile\n";

/// Ends the command with a message where Rust would abort it.
pub struct CommandAllocator;

fn is_large(size: usize) -> bool {
    size >= LARGE_BYTES
}

#[inline]
fn or_exit(block: *mut u8) -> *mut u8 {
    if block.is_null() {
        // SAFETY: the pointer and the length are the text's. Neither call allocates.
        unsafe {
            libc::write(libc::STDERR_FILENO, OUT_OF_MEMORY.as_ptr().cast(), OUT_OF_MEMORY.len());
            libc::_exit(1);
        }
    }
    block
}

// SAFETY: a block's size alone chooses its allocator, and a block that grows or shrinks past the line moves.
unsafe impl GlobalAlloc for CommandAllocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        or_exit(unsafe {
            if is_large(layout.size()) { System.alloc(layout) } else { ALLOCATOR.alloc(layout) }
        })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's contract is passed on.
        or_exit(unsafe {
            if is_large(layout.size()) { System.alloc_zeroed(layout) } else { ALLOCATOR.alloc_zeroed(layout) }
        })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the layout is the one that chose the block's allocator.
        unsafe {
            if is_large(layout.size()) {
                System.dealloc(block, layout)
            } else {
                ALLOCATOR.dealloc(block, layout)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, new_size: usize) -> *mut u8 {
        // SAFETY: the caller's contract is passed on, and it makes the new layout a valid one. The two blocks
        // are apart, and each holds the bytes that are copied.
        or_exit(unsafe {
            match (is_large(layout.size()), is_large(new_size)) {
                (true, true) => System.realloc(block, layout, new_size),
                (false, false) => ALLOCATOR.realloc(block, layout, new_size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(new_size, layout.align()));
                    moved.copy_from_nonoverlapping(block, layout.size().min(new_size));
                    self.dealloc(block, layout);
                    moved
                }
            }
        })
    }
}
