//! What can be asked of a process, with one trait for each capability.
//!
//! Any call may block, so calls come from heaplens' own threads, from several at once.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tracked::{GrowthReports, TrackedBlocks, TrackingOptions};
use crate::analysis::breakdown::{Allocator, Estimate, Pins, SizeClass, Tuning};
use crate::analysis::history::Workers;
use crate::error::{Error, Result};
use crate::finding::Finding;
use crate::profile::{Mapping, ProcessId, Profile};
use crate::scan::{Limits, ScannedHeap};

pub(super) const JEMALLOC_SAMPLE_BYTES: u64 = 4608;

/// A running process. For a capability that it lacks, the error gives the cause and the fix.
pub(crate) trait Target: Send + Sync {
    /// `/proc/self` or `/proc/PID`.
    fn proc_dir(&self) -> &Path;

    /// Whether the memory that heaplens uses counts against the process's limit.
    fn shares_limit(&self) -> bool {
        true
    }

    /// Changes when the process becomes another program, and differs in a forked child.
    fn process(&self) -> Result<ProcessId>;

    /// The text of /proc/PID/maps.
    fn maps(&self) -> Result<Vec<u8>> {
        let path = self.proc_dir().join("maps");
        std::fs::read(&path)
            .map_err(|cause| Error::io(format_args!("read {} (is /proc mounted?)", path.display()), &cause))
    }

    /// The process's memory, if reading it needs no right that security modules watch.
    fn memory(&self) -> Option<File> {
        None
    }

    /// Runs `work` once, where it can open files even if the application has left no descriptors. That may be
    /// another thread, on which `work` must not log or otherwise call the application's code.
    fn with_descriptors(&self, work: &mut (dyn FnMut() + Send)) {
        work();
    }

    /// The libraries that the recorder marks addresses with, from mark 1 on. `None` if it marks none.
    fn marked_libraries(&self) -> Option<Vec<Mapping>> {
        None
    }

    /// What this kind of target adds to the self-check.
    fn findings(&self) -> Vec<Finding>;

    /// What walks the stacks of heap samples, as `/status` names it.
    fn unwinder(&self) -> &'static str;

    /// What picks the blocks, as `/status` names it.
    fn sampler(&self) -> &'static str;

    fn heap(&self) -> Result<&dyn Heap>;

    fn statistics(&self) -> Result<&dyn Statistics>;

    fn cpu(&self) -> Result<&dyn Cpu>;

    fn tracking(&self) -> Result<&dyn Tracking>;

    fn scanning(&self) -> Result<&dyn Scanning>;

    /// Whether someone has started heaplens just now and waits for its verdict, so that snapshots may cost more.
    fn is_watched(&self) -> bool {
        false
    }

    /// `None` unless the profiles have had other processes in them.
    fn workers(&self) -> Option<Workers> {
        None
    }

    /// The anonymous memory of the children that are known, and in no profile.
    fn unprofiled_children(&self) -> u64 {
        0
    }
}

/// The sampled heap. `budget` is how much memory a call may use, if that is limited.
pub(crate) trait Heap {
    /// Fails if the process cannot be sampled at all.
    fn sampling(&self) -> Result<Sampling>;

    /// A new `interval` is a power of two, and clears the samples.
    fn start_sampling(&self, interval: Option<u64>) -> Result<()>;

    /// Also clears the samples.
    fn stop_sampling(&self) -> Result<()>;

    /// With addresses, and no names.
    fn profile(&self, scope: Scope, budget: Option<u64>) -> Result<Profile>;

    /// The live heap at its highest since the samples were last cleared, and how long ago that was. `None` if
    /// the target does not follow its peak.
    fn peak(&self, _budget: Option<u64>) -> Result<Option<(Profile, Duration)>> {
        Ok(None)
    }

    /// The size of that heap. It never waits for a profile.
    fn peak_bytes(&self) -> Option<u64> {
        None
    }

    /// In jemalloc's heap_v2 format.
    fn dump(&self) -> Result<Vec<u8>>;

    /// About how much memory [`Heap::dump`] would take.
    fn dump_cost(&self) -> u64;

    /// About how much memory a live sample takes. jemalloc's own sampler gives each a page, however small it is.
    fn sample_cost(&self) -> u64 {
        JEMALLOC_SAMPLE_BYTES
    }

    /// Fails if an empty profile would mislead, because the memory is where samples do not reach. The history
    /// and the dump directory take it all the same, since they also record what is outside the heap.
    fn check_may_be_empty(&self) -> Result<()> {
        Ok(())
    }

    /// How long ago the samples began, if the process had been running before.
    fn began_late(&self) -> Option<Duration> {
        None
    }
}

/// The allocator's own account of its memory.
pub(crate) trait Statistics {
    /// Cheap enough for every snapshot of the history.
    fn read(&self) -> Result<AllocatorStats>;

    /// For a person who is asking, and so worth holding the allocator's locks for longer.
    fn read_thoroughly(&self) -> Result<AllocatorStats> {
        self.read()
    }

    /// The bytes of live blocks that are not resident, if the blocks can be looked at.
    fn unwritten(&self) -> Option<Estimate> {
        None
    }

    /// Those whose blocks share pages, in order of size and as of the last reading. None if the allocator does not say.
    fn size_classes(&self) -> Result<Vec<SizeClass>>;

    /// The live samples in those of `all` that have these `sizes`, without names. It waits for no profile.
    fn pins(&self, all: &[SizeClass], sizes: &[u64], budget: Option<u64>) -> Result<Pins>;
}

/// CPU profiles. Any number may overlap.
pub(crate) trait Cpu {
    /// Does not block.
    fn start(&self, frequency: u32) -> Result<Box<dyn CpuRecording>>;

    /// How many are being taken.
    fn recordings(&self) -> usize;
}

/// A CPU profile that is being taken. Dropping it ends the profile. Its calls do not block.
pub(crate) trait CpuRecording: Send + Sync {
    /// Empties the small buffer in which samples wait. Gives the time after which it must be called again.
    fn collect(&self) -> Duration;

    /// About how many bytes the samples take so far.
    fn size(&self) -> u64;

    /// With addresses, and no names.
    fn finish(self: Box<Self>) -> Profile;
}

/// Exact tracking. Only [`Tracking::is_on`] may be called while another call is in progress.
pub(crate) trait Tracking {
    fn is_on(&self) -> bool;

    /// Tracking must be off. Blocks that do not fit `budget` are missed.
    fn start(&self, options: TrackingOptions, budget: Option<u64>);

    /// Frees the tables. What was live stays readable until the next start.
    fn stop(&self);

    /// What is live now, or was at the stop.
    fn blocks(&self, budget: Option<u64>) -> TrackedBlocks;

    /// The reports since the last call.
    fn take_reports(&self) -> GrowthReports;
}

/// What points to the heap's blocks. One call at a time.
pub(crate) trait Scanning {
    /// `budget` is for the stacks.
    fn scan(&self, limits: &dyn Limits, budget: Option<u64>) -> Result<ScannedHeap>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Sampling {
    pub(crate) active: bool,
    /// The mean number of bytes between samples.
    pub(crate) interval: u64,
}

/// How much of the heap is needed. A target may give more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// The `inuse_` metrics.
    Live,
    /// The `alloc_` metrics too, where the target has them.
    Whole,
}

/// Bytes. The first four have the names that they have below `stats.` in jemalloc's manual. Other allocators fill in
/// what they can. Fields without a comment are as in [`Readings`](crate::analysis::breakdown::Readings).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AllocatorStats {
    pub(crate) allocated: u64,
    pub(crate) active: u64,
    pub(crate) resident: u64,
    pub(crate) mapped: u64,
    /// `pdirty` of all arenas: freed, and not yet returned.
    pub(crate) dirty: u64,
    /// `pmuzzy` of all arenas: returned lazily, so still in RSS until the kernel wants it.
    pub(crate) muzzy: u64,
    /// The part of `allocated` that has been freed into threads' caches.
    pub(crate) cached: u64,
    /// The part of `allocated` that heaplens itself holds.
    pub(crate) own: u64,
    /// The part of `active` that is free in the small size classes.
    pub(crate) free_slots: u64,
    pub(crate) large_blocks: u64,
    pub(crate) huge_blocks: u64,
    pub(crate) unsampled: u64,
    pub(crate) in_arenas: u64,
    pub(crate) margin: u64,
    pub(crate) is_incomplete: bool,
    pub(crate) allocator: Allocator,
    pub(crate) tuning: Tuning,
}

impl AllocatorStats {
    pub(crate) fn held_by_application(&self) -> u64 {
        self.allocated.saturating_sub(self.own + self.cached)
    }
}
