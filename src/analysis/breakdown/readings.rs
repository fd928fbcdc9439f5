//! What the allocator and the kernel say, in bytes. They are read at slightly different moments.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Allocator {
    #[default]
    Jemalloc,
    Glibc,
    Mimalloc,
    /// Nothing is known of it but the sampled total.
    Unknown,
}

/// The options in force, as far as advice depends on them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tuning {
    /// The environment variable that jemalloc reads.
    pub(crate) variable: &'static str,
    pub(crate) arenas: u64,
    pub(crate) has_background_thread: bool,
    /// After how many milliseconds free pages go back to the kernel. Negative for never.
    pub(crate) decay_ms: i64,
    /// The largest block that a thread's cache keeps.
    pub(crate) max_cached_size: u64,
    /// jemalloc's `cache_oblivious`, which gives each large block one more page.
    pub(crate) pads_large_blocks: bool,
    pub(crate) sample_interval: u64,
    /// jemalloc's own sampler runs, and gives each sample pages of its own.
    pub(crate) has_paged_samples: bool,
    /// C's `malloc` goes to another allocator, as in a Rust service without the `unprefixed` feature.
    pub(crate) is_malloc_unseen: bool,
}

/// A process's anonymous memory, by the kind of mapping that it is in. All but `marked_size` are resident bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct AnonymousMappings {
    /// The area that `brk` grows, which is glibc's main arena.
    pub(crate) brk: u64,
    /// glibc's other arenas.
    pub(crate) thread_arenas: u64,
    pub(crate) stacks: u64,
    /// Other mappings with `MAP_NORESERVE`, the one mark that jemalloc and mimalloc leave on theirs.
    pub(crate) marked: u64,
    pub(crate) marked_size: u64,
    /// The part of `marked` that is in transparent huge pages.
    pub(crate) marked_huge: u64,
    /// All the rest. glibc's large blocks are here.
    pub(crate) plain: u64,
}

/// A figure from samples, and half the width of its 95% interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Estimate {
    pub(crate) bytes: u64,
    pub(crate) margin: u64,
}

/// The allocator's figures are upper bounds on what is resident, since it does not know what was written.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Readings {
    pub(crate) allocator: Allocator,
    pub(crate) tuning: Tuning,
    /// What the application holds.
    pub(crate) allocated: u64,
    /// How far `allocated` may be off, if it is a sampled total.
    pub(crate) margin: u64,
    /// `allocated` is a sampled total, and sampling began late or was off for a while.
    pub(crate) is_incomplete: bool,
    /// The part of `allocated` whose pages are not resident, if the blocks could be looked at.
    pub(crate) unwritten: Option<Estimate>,
    /// The parts of `allocated` in blocks with pages of their own: below 8 MiB, and from there on.
    pub(crate) large_blocks: u64,
    pub(crate) huge_blocks: u64,
    /// What glibc has handed out to others than the Rust allocator that is sampled.
    pub(crate) unsampled: u64,
    /// What glibc has handed out of its arenas.
    pub(crate) in_arenas: u64,
    pub(crate) profiler: u64,
    pub(crate) fragmentation: u64,
    /// The part of `fragmentation` that is no free slot, but pads large blocks and samples.
    pub(crate) padding: u64,
    /// Freed blocks in threads' caches.
    pub(crate) cached: u64,
    /// Free pages.
    pub(crate) unreturned: u64,
    /// The part of `unreturned` that the kernel may take when it likes.
    pub(crate) lazily_returned: u64,
    pub(crate) metadata: u64,
    /// What the allocator has mapped. For glibc, only the blocks that are mappings of their own.
    pub(crate) mapped: u64,

    /// The kernel's counts for the process.
    pub(crate) anonymous: u64,
    pub(crate) mapped_files: u64,
    pub(crate) shared: u64,
    pub(crate) swapped: u64,
    pub(crate) peak_rss: u64,
    pub(crate) threads: u64,
    pub(crate) mappings: AnonymousMappings,
}

impl Allocator {
    pub(super) fn name(self) -> Option<&'static str> {
        match self {
            Self::Jemalloc => Some("jemalloc"),
            Self::Glibc => Some("glibc"),
            Self::Mimalloc => Some("mimalloc"),
            Self::Unknown => None,
        }
    }
}

impl Estimate {
    /// Of a `difference` between this and an exact figure, the part that sampling does not explain. It rises
    /// smoothly from nothing to the whole, so that a trend in it has no step.
    pub(crate) fn beyond_noise(self, difference: u64) -> u64 {
        // Three standard deviations.
        let noise = self.margin as f64 * 1.5;
        let share = 1.0 - (noise / difference.max(1) as f64).powi(2);
        ((difference as f64 * share.max(0.0)) as u64).min(difference)
    }
}
