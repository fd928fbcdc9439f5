//! The bytes of large blocks that the allocator is working on right now.
//!
//! Copying or unmapping such a block takes long, and meanwhile the ledger and the allocator's own count differ by
//! its size. Whoever compares the two must allow for that.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

const MIN_BYTES: usize = 256 << 10;

static BYTES: AtomicUsize = AtomicUsize::new(0);

/// Counts until it is dropped.
pub(crate) struct InFlight(usize);

/// Blocks that the wrapper's fast paths pass over are not counted. Few of those are large.
pub fn bytes() -> usize {
    BYTES.load(SeqCst)
}

/// The calls in flight were other threads'.
pub(crate) fn after_fork_in_child() {
    BYTES.store(0, SeqCst);
}

impl InFlight {
    #[inline]
    pub(crate) fn new(bytes: usize) -> Self {
        if bytes >= MIN_BYTES {
            BYTES.fetch_add(bytes, SeqCst);
        }
        Self(bytes)
    }
}

impl Drop for InFlight {
    #[inline]
    fn drop(&mut self) {
        if self.0 >= MIN_BYTES {
            BYTES.fetch_sub(self.0, SeqCst);
        }
    }
}
