//! Zeroed arrays straight from the kernel, for code that runs inside the allocator or a signal handler.

use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, AtomicU64};

/// An array that takes memory only where it has been written.
pub(crate) struct Region<T: Plain> {
    start: NonNull<T>,
    length: usize,
}

/// # Safety
/// All-zero bytes must be a valid value, and the type must need no drop.
pub(crate) unsafe trait Plain: Send + Sync {}

// SAFETY: every bit pattern is a valid integer.
unsafe impl Plain for u32 {}
// SAFETY: as above.
unsafe impl Plain for u64 {}
// SAFETY: as above.
unsafe impl Plain for AtomicU32 {}
// SAFETY: as above.
unsafe impl Plain for AtomicU64 {}
// SAFETY: an array is nothing but its elements.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {}

// SAFETY: a region owns its elements as a `Box<[T]>` does, and they are `Send` and `Sync`.
unsafe impl<T: Plain> Send for Region<T> {}
// SAFETY: as above.
unsafe impl<T: Plain> Sync for Region<T> {}

impl<T: Plain> Region<T> {
    pub(crate) const EMPTY: Self = Self { start: NonNull::dangling(), length: 0 };

    pub(crate) fn new(length: usize) -> Option<Self> {
        let bytes = length.checked_mul(size_of::<T>())?;
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping overlaps nothing.
        let start =
            unsafe { libc::mmap(ptr::null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        // SAFETY: the range is ours. Without this advice, one write could take 2 MiB.
        unsafe { libc::madvise(start, bytes, libc::MADV_NOHUGEPAGE) };
        Some(Self { start: NonNull::new(start.cast())?, length })
    }

    /// The kernel moves the pages, so nothing is copied. `None` leaves the region as it was.
    pub(crate) fn grow(&mut self, length: usize) -> Option<()> {
        if self.length == 0 {
            *self = Self::new(length)?;
            return Some(());
        }
        let (old_bytes, bytes) = (size_of_val(&**self), length.checked_mul(size_of::<T>())?);
        // SAFETY: the mapping is ours, and `&mut self` rules out any reference into it. New pages are zeroed.
        let start =
            unsafe { libc::mremap(self.start.as_ptr().cast(), old_bytes, bytes, libc::MREMAP_MAYMOVE) };
        self.start = NonNull::new(start.cast()).filter(|_| start != libc::MAP_FAILED)?;
        self.length = length;
        Some(())
    }
}

impl<T: Plain> Deref for Region<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        // SAFETY: the mapping is page-aligned, holds `length` valid elements, and lives as long as `self`.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.length) }
    }
}

impl<T: Plain> DerefMut for Region<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`, and `&mut self` rules out any other reference.
        unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.length) }
    }
}

impl<T: Plain> Drop for Region<T> {
    fn drop(&mut self) {
        if self.length > 0 {
            // SAFETY: the mapping is ours, and no reference to it outlives `self`.
            unsafe { libc::munmap(self.start.as_ptr().cast(), self.length * size_of::<T>()) };
        }
    }
}
