//! Where heap snapshots come from: this process, or one that `heaplens run` started.

use std::path::Path;

use crate::capture::Finding;
use crate::error::{Error, Result};
use crate::format::heap_v2;
use crate::profile::{Mapping, Profile};
use crate::sys::stats::AllocatorStats;

/// A process on profiling jemalloc. Calls may block, and come only from heaplens' own threads.
pub(crate) trait Source: Send + Sync {
    /// `/proc/self` or `/proc/PID`.
    fn proc_dir(&self) -> &Path;

    /// The text of /proc/PID/maps.
    fn maps(&self) -> Result<Vec<u8>> {
        let path = self.proc_dir().join("maps");
        std::fs::read(&path)
            .map_err(|cause| Error::io(format_args!("read {} (is /proc mounted?)", path.display()), &cause))
    }

    /// The libraries that addresses are marked with. Mark 1 is the first.
    fn libraries(&self) -> Vec<Mapping> {
        Vec::new()
    }

    /// jemalloc's heap_v2 text.
    fn dump(&self) -> Result<Vec<u8>>;

    /// The heap, with addresses and no names. `room` is how much memory may be used, if that is limited.
    fn heap(&self, _scope: Scope, _room: Option<u64>) -> Result<Profile> {
        heap_v2::read(&self.dump()?)
    }

    /// About how much memory [`Source::dump`] would take, if that is known.
    fn dump_memory(&self) -> Option<u64> {
        None
    }

    fn allocator_stats(&self) -> Result<AllocatorStats>;

    /// Fails, with the cause and the fix, if the process cannot be profiled at all.
    fn sampling(&self) -> Result<Sampling>;

    /// A new `interval` is a power of two, and clears the samples.
    fn start_sampling(&self, interval: Option<u64>) -> Result<()>;

    /// Also clears the samples.
    fn stop_sampling(&self) -> Result<()>;

    /// What this kind of source adds to the self-check.
    fn findings(&self) -> Vec<Finding>;

    /// CPU profiles and tracking work only from inside.
    fn is_this_process(&self) -> bool {
        false
    }

    fn activity(&self) -> Activity {
        Activity { unwinder: "jemalloc", is_tracking: false, cpu_profiles: 0 }
    }
}

/// What is at work inside the process.
pub(crate) struct Activity {
    pub(crate) unwinder: &'static str,
    pub(crate) is_tracking: bool,
    pub(crate) cpu_profiles: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub(crate) struct Sampling {
    pub(crate) active: bool,
    /// The mean number of bytes between samples.
    pub(crate) interval: u64,
}

/// How much of the heap is needed. A source may give more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The `inuse_` metrics.
    Live,
    /// The `alloc_` metrics too, where the source has them.
    Whole,
}
