//! Keeps a new thread from taking address space that the application needs.
//!
//! As a thread starts, glibc maps 64 MiB for an arena of its `malloc`, whichever allocator the program has. If that
//! fails, it does without, and tries again at each later call. If it just fits, what the next thread maps does not,
//! and the process crashes. So under a tight limit glibc is told to share the arenas that it has. It may have fixed
//! their number already, which is what the guard is for.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;

thread_local! {
    static GUARDS: Cell<usize> = const { Cell::new(0) };
    /// Its address and its length.
    static PADDING: Cell<Option<(usize, usize)>> = const { Cell::new(None) };
}

/// Holds just so much address space that an arena does not fit, unless one would leave as much as it takes.
/// That lasts until this thread's outermost guard is dropped, so put one around the start of several threads.
pub(crate) struct ArenaGuard(PhantomData<*const ()>);

impl ArenaGuard {
    pub(crate) fn new() -> Self {
        GUARDS.set(GUARDS.get() + 1);
        PADDING.set(PADDING.get().or_else(pad));
        Self(PhantomData)
    }
}

impl Drop for ArenaGuard {
    fn drop(&mut self) {
        GUARDS.set(GUARDS.get() - 1);
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if GUARDS.get() == 0
            && let Some((start, length)) = PADDING.take()
        {
            // SAFETY: this is the mapping from `pad`, which nothing refers to.
            unsafe { libc::munmap(start as *mut libc::c_void, length) };
        }
    }
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn pad() -> Option<(usize, usize)> {
    use crate::units::MIB;
    const ARENA_BYTES: u64 = 64 * MIB;
    /// Above this, the arenas of a server's threads take a sixth at most.
    const PLENTY: u64 = 32 * ARENA_BYTES;
    let super::procfs::AddressSpace { limit, left } = super::procfs::AddressSpace::read()?;
    if limit == "RLIMIT_AS" && left < PLENTY {
        // SAFETY: this only sets a number.
        unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    }
    (ARENA_BYTES..2 * ARENA_BYTES).contains(&left).then_some(())?;
    let length = (left - ARENA_BYTES + MIB) as usize;
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let start = unsafe { libc::mmap(std::ptr::null_mut(), length, libc::PROT_NONE, flags, -1, 0) };
    (start != libc::MAP_FAILED).then_some((start as usize, length))
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn pad() -> Option<(usize, usize)> {
    None
}
