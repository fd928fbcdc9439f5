//! What the allocators that we know set aside for a block. `GlobalAlloc` has no way to ask.
#![allow(unsafe_code)]

use std::alloc::{Layout, System};
use std::any::{TypeId, type_name};

use crate::analysis::breakdown::Allocator;

type UsableSize = unsafe fn(*mut u8, Layout) -> usize;

// A weak reference, which stable Rust has no attribute for. It is null in a program without mimalloc.
std::arch::global_asm!(
    ".weak mi_good_size",
    ".pushsection .data.rel.ro.heaplens_mi_good_size, \"aw\"",
    ".balign 8",
    ".globl heaplens_mi_good_size",
    ".hidden heaplens_mi_good_size",
    "heaplens_mi_good_size:",
    ".8byte mi_good_size",
    ".popsection",
);

unsafe extern "C" {
    safe static heaplens_mi_good_size: Option<extern "C" fn(usize) -> usize>;
}

/// For any other allocator, a block counts as the size that was asked for.
pub(super) fn of<A: 'static>() -> UsableSize {
    #[cfg(jemalloc)]
    if is_jemalloc::<A>() {
        return super::jemalloc::allocator::usable_size;
    }
    match allocator::<A>() {
        Allocator::Glibc => of_system,
        Allocator::Mimalloc => {
            |_, layout| heaplens_mi_good_size.map_or(layout.size(), |good_size| good_size(layout.size()))
        }
        _ => |_, layout| layout.size(),
    }
}

#[cfg(jemalloc)]
pub(super) fn is_jemalloc<A: 'static>() -> bool {
    TypeId::of::<A>() == TypeId::of::<tikv_jemallocator::Jemalloc>()
}

/// [`System`] counts as glibc's here, though C's `malloc` may turn out to be another.
pub(super) fn allocator<A: 'static>() -> Allocator {
    if TypeId::of::<A>() == TypeId::of::<System>() {
        Allocator::Glibc
    } else if type_name::<A>().ends_with("::MiMalloc") {
        Allocator::Mimalloc
    } else {
        Allocator::Unknown
    }
}

/// # Safety
/// `block` must be a live block of [`System`]'s, which on Linux is C's `malloc`.
unsafe fn of_system(block: *mut u8, _layout: Layout) -> usize {
    // SAFETY: the caller vouches for the block.
    unsafe { libc::malloc_usable_size(block.cast()) }
}
