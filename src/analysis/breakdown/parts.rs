//! The parts of RSS and of the cgroup's usage, and their names.

use serde::{Deserialize, Serialize};

use crate::units::format_bytes;

/// The memory that counts against a limit, beside that limit.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pressure {
    pub(crate) used: u64,
    pub(crate) limit: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RssParts {
    pub(crate) live_heap: u64,
    pub(crate) fragmentation: u64,
    pub(crate) freed_not_returned: u64,
    pub(crate) allocator_metadata: u64,
    pub(crate) profiler: u64,
    pub(crate) outside_jemalloc: u64,
    pub(crate) mapped_files: u64,
    pub(crate) shared_memory: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CgroupBreakdown {
    pub(crate) version: u8,
    pub(crate) limit: Option<u64>,
    pub(crate) usage: u64,
    /// These add up to `usage`.
    pub(crate) parts: CgroupParts,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct CgroupParts {
    /// This process's anonymous memory. The files that it maps are in the page cache.
    pub(crate) this_process: u64,
    pub(crate) other_processes: u64,
    pub(crate) tmpfs: u64,
    pub(crate) page_cache: u64,
    pub(crate) kernel: u64,
}

/// What is known of the inside of two parts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct WithinParts {
    /// Of `freed_not_returned`.
    pub(crate) thread_caches: u64,
    /// Of `outside_jemalloc`.
    pub(crate) c_malloc: u64,
    /// Of `outside_jemalloc`.
    pub(crate) stacks: u64,
}

/// One part, with its name in JSON and metrics, and its name for people.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) key: &'static str,
    pub(crate) label: &'static str,
    pub(crate) bytes: u64,
}

/// What is left of a total, so that the parts taken from it never add up to more.
pub(crate) struct Remaining(pub(crate) u64);

impl Remaining {
    pub(crate) fn take(&mut self, claim: u64) -> u64 {
        let taken = claim.min(self.0);
        self.0 -= taken;
        taken
    }
}

impl Pressure {
    pub(crate) fn headroom(self) -> Option<u64> {
        Some(self.limit?.saturating_sub(self.used))
    }
}

impl CgroupBreakdown {
    /// `kernel` is what the other `claims` leave over.
    pub(crate) fn new(version: u8, limit: Option<u64>, usage: u64, claims: CgroupParts) -> Self {
        let mut rest = Remaining(usage);
        let parts = CgroupParts {
            this_process: rest.take(claims.this_process),
            other_processes: rest.take(claims.other_processes),
            tmpfs: rest.take(claims.tmpfs),
            page_cache: rest.take(claims.page_cache),
            kernel: rest.0,
        };
        Self { version, limit, usage, parts }
    }

    pub(crate) fn heading(&self) -> String {
        let limit =
            self.limit.map_or("no limit".to_owned(), |limit| format!("limit {}", format_bytes(limit)));
        format!("The cgroup (v{}), {limit}", self.version)
    }
}

pub(crate) fn part(key: &'static str, label: &'static str, bytes: u64) -> Part {
    Part { key, label, bytes }
}

impl RssParts {
    pub(crate) fn list(&self) -> [Part; 8] {
        [
            part("live_heap", "Live heap", self.live_heap),
            part("fragmentation", "Fragmentation", self.fragmentation),
            part("freed_not_returned", "Freed, not yet returned", self.freed_not_returned),
            part("allocator_metadata", "Allocator metadata", self.allocator_metadata),
            part("profiler", "heaplens itself", self.profiler),
            part("outside_jemalloc", "Anonymous, outside the heap", self.outside_jemalloc),
            part("mapped_files", "Mapped files", self.mapped_files),
            part("shared_memory", "Shared memory", self.shared_memory),
        ]
    }
}

impl WithinParts {
    /// Each with the key of the part that it lies in.
    pub(crate) fn list(&self) -> [(&'static str, Part); 3] {
        [
            ("freed_not_returned", part("thread_caches", "in thread caches", self.thread_caches)),
            ("outside_jemalloc", part("c_malloc", "C's malloc", self.c_malloc)),
            ("outside_jemalloc", part("stacks", "thread stacks", self.stacks)),
        ]
    }

    /// Those that lie in `whole`, and are not empty.
    pub(crate) fn of(&self, whole: &Part) -> impl Iterator<Item = Part> {
        self.list()
            .into_iter()
            .filter(|(key, part)| *key == whole.key && part.bytes > 0)
            .map(|(_, part)| part)
    }
}

impl CgroupParts {
    pub(crate) fn list(&self) -> [Part; 5] {
        [
            part("this_process", "This process, anonymous", self.this_process),
            part("other_processes", "Other processes", self.other_processes),
            part("tmpfs", "tmpfs and shared memory", self.tmpfs),
            part("page_cache", "Page cache", self.page_cache),
            part("kernel", "Kernel", self.kernel),
        ]
    }
}
