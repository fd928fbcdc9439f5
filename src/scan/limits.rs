//! The time and the memory that a scan may take.

use crate::error::Result;

/// An error from either call ends the scan.
pub(crate) trait Limits {
    /// Call it before allocating `bytes` more.
    fn reserve(&self, bytes: u64) -> Result<()>;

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
