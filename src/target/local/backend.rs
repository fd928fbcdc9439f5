//! What differs from one allocator to the next, behind the recorder.

use std::ffi::c_uint;

use crate::analysis::breakdown::{Allocator, SizeClass};
use crate::error::Result;
use crate::finding::Finding;
use crate::target::{AllocatorStats, Sampling};

pub(super) const ADD_THE_MACRO: &str =
    "Put `heaplens::allocator!();` in the program's main.rs, in place of any other #[global_allocator].";

/// Where the ledger's samples come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Feed {
    /// Our sampler, in the wrapper.
    Wrapper,
    /// jemalloc's sampler, since some blocks do not pass the wrapper.
    Hooks,
    /// The same, but some live samples are older than the hooks.
    LateHooks,
    Nothing,
}

/// What a thread had before it began heaplens' own work.
#[derive(Clone, Copy, Default)]
pub(super) struct ThreadState {
    pub(super) was_sampled: Option<bool>,
    pub(super) arena: Option<c_uint>,
}

/// Counts the used and the free slots in the slab of the live block at an address. It neither allocates nor locks.
pub(super) type SlabSlots = unsafe fn(usize) -> (usize, usize);

/// The defaults suit an allocator that has nothing but `GlobalAlloc`.
pub(super) trait Backend: Send + Sync {
    /// What rules out any profile for as long as the process lives. It allocates, to find out.
    fn obstacle(&self) -> Option<Finding>;

    fn findings(&self) -> Vec<Finding> {
        Vec::new()
    }

    fn allocator(&self) -> Allocator;

    fn feed(&self) -> Feed;

    fn sampling(&self) -> Sampling;

    fn set_active(&self, is_active: bool) -> Result<()>;

    /// Forgets every sample, the ledger's too. Sampling is off, and `interval` is a power of two.
    fn reset(&self, interval: u64) -> Result<()>;

    /// `None` if the allocator gives no account of its memory.
    fn statistics(&self) -> Option<Result<AllocatorStats>> {
        None
    }

    /// As of the last call of [`Backend::statistics`].
    fn size_classes(&self) -> Vec<SizeClass> {
        Vec::new()
    }

    /// `None` unless sampled blocks lie in slabs like any other, which can be looked at.
    fn slab_slots(&self) -> Option<SlabSlots> {
        None
    }

    /// The allocator's own count of what the ledger estimates.
    fn live_bytes(&self) -> Option<u64> {
        None
    }

    /// What to do if the two disagree.
    fn fix_for_wrong_total(&self) -> &'static str {
        ""
    }

    /// Whether the allocator has a sampler of its own that runs.
    fn samples_too(&self) -> bool {
        false
    }

    /// The allocator's own dump, if that knows live samples which the ledger does not.
    fn better_dump(&self) -> Option<Result<Vec<u8>>> {
        None
    }

    /// Whether dumps should have the cumulative totals too.
    fn wants_cumulative_dumps(&self) -> bool {
        false
    }

    /// jemalloc's arena for heaplens' own work.
    #[cfg(jemalloc)]
    fn own_arena(&self) -> Option<c_uint> {
        None
    }

    /// `is_for_good` says that the thread will never work for the application.
    fn begin_own_work(&self, _is_for_good: bool) -> ThreadState {
        ThreadState::default()
    }

    fn end_own_work(&self, _before: ThreadState) {}

    /// Gives what heaplens has freed back to the kernel.
    fn release_memory(&self) {}
}
