//! The time and the memory that a scan may take.

use std::cell::Cell;

use crate::error::Result;

/// An error from either call ends the scan.
pub(crate) trait Limits {
    /// Call it before allocating `bytes` more.
    fn reserve(&self, bytes: u64) -> Result<()>;

    /// So many of the reserved bytes have been freed.
    fn release(&self, _bytes: u64) {}

    /// Call it every few milliseconds. Fails at the deadline, or if the process is running out of memory.
    fn check(&self) -> Result<()>;
}

#[cfg(test)]
impl Limits for () {
    fn reserve(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// Checks the limits once for so much work.
pub(super) struct Pace<'a> {
    limits: &'a dyn Limits,
    work: usize,
}

impl<'a> Pace<'a> {
    /// A few milliseconds, even if each small block takes a system call.
    const STEP: usize = 1 << 16;

    pub(super) fn new(limits: &'a dyn Limits) -> Self {
        Self { limits, work: 0 }
    }

    /// For one piece of memory.
    #[inline]
    pub(super) fn add(&mut self, words: usize) -> Result<()> {
        self.work += words + 16;
        if self.work < Self::STEP {
            return Ok(());
        }
        self.work = 0;
        self.limits.check()
    }
}

/// Releases what was reserved through it when it is dropped.
pub(super) struct Temporary<'a>(&'a dyn Limits, Cell<u64>);

impl<'a> Temporary<'a> {
    pub(super) fn new(limits: &'a dyn Limits) -> Self {
        Self(limits, Cell::new(0))
    }
}

impl Limits for Temporary<'_> {
    fn reserve(&self, bytes: u64) -> Result<()> {
        self.0.reserve(bytes).map(|()| self.1.set(self.1.get() + bytes))
    }

    fn release(&self, bytes: u64) {
        self.1.set(self.1.get().saturating_sub(bytes));
        self.0.release(bytes);
    }

    fn check(&self) -> Result<()> {
        self.0.check()
    }
}

impl Drop for Temporary<'_> {
    fn drop(&mut self) {
        self.0.release(self.1.get());
    }
}
