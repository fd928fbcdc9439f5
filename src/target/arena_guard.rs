//! Keeps a new thread from taking the last of the address space.
//!
//! As a thread starts, glibc maps 64 MiB for an arena of its `malloc`, whichever allocator the program has. If that
//! fails, it does without. If it just fits, what the thread maps next does not, and the process crashes.
#![allow(unsafe_code)]

use std::ptr;

use super::procfs::AddressSpace;
use crate::units::MIB;

const ARENA_BYTES: u64 = 64 * MIB;

/// Holds just so much address space that an arena does not fit.
pub(super) struct ArenaGuard {
    start: *mut libc::c_void,
    length: usize,
}

impl ArenaGuard {
    /// `None` if an arena does not fit anyway, or leaves as much as it takes.
    pub(super) fn new() -> Option<Self> {
        let left = AddressSpace::read()?.left;
        (ARENA_BYTES..2 * ARENA_BYTES).contains(&left).then_some(())?;
        let length = (left - ARENA_BYTES + MIB) as usize;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) };
        (start != libc::MAP_FAILED).then(|| Self { start, length })
    }
}

impl Drop for ArenaGuard {
    fn drop(&mut self) {
        // SAFETY: this is the mapping from `new`, which nothing refers to.
        unsafe { libc::munmap(self.start, self.length) };
    }
}
