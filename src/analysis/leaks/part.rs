//! The parts of memory that can be a suspect in place of a function, and what to do about each.

use super::leak_report::GrowingSite;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Part {
    /// As in `/memory`.
    key: &'static str,
    pub(crate) name: &'static str,
    advice: &'static str,
}

impl Part {
    pub(crate) const HEAP: Self = Self {
        key: "allocated",
        name: "[the heap]",
        advice: "No one function explains it. Compare the heap with an earlier one (`since`, or `heaplens diff`), and \
             sample more often if the growth is small.",
    };
    pub(crate) const WRITTEN_PAGES: Self = Self {
        key: "live_heap",
        name: "[written pages of the heap]",
        advice: "Blocks that were allocated earlier are being filled. Look for large capacities in the flamegraph.",
    };
    pub(crate) const FRAGMENTATION: Self = Self {
        key: "fragmentation",
        name: "[fragmentation]",
        advice: "A few surviving blocks pin pages that are mostly free. `heaplens memory` names their sizes and sites.",
    };
    pub(crate) const KEPT_BY_ALLOCATOR: Self = Self {
        key: "freed_not_returned",
        name: "[memory that the allocator keeps]",
        advice: "It is free pages, thread caches or bookkeeping. `heaplens memory` says which, and what to set.",
    };
    pub(crate) const OUTSIDE: Self = Self {
        key: "outside_jemalloc",
        name: "[memory outside the allocator]",
        advice: "No heap profile shows it: it is a C library's malloc, mmap, thread stacks or a runtime's own heap. \
                 `heaplens memory` says which, and how to see into it.",
    };
    pub(crate) const SHARED: Self = Self {
        key: "shared_memory",
        name: "[shared memory and tmpfs]",
        advice: "Look for files that pile up in /dev/shm and in memory-backed volumes.",
    };
    pub(crate) const MAPPED_FILES: Self = Self {
        key: "mapped_files",
        name: "[mapped files]",
        advice: "The kernel can drop them, but HEAPLENS_MEMORY_LIMIT counts them. /proc/PID/smaps names them.",
    };
    pub(crate) const OTHER_PROCESSES: Self = Self {
        key: "other_processes",
        name: "[other processes]",
        advice: "They are its children, or share its memory limit. Find the one that grows with `ps -eo pid,rss,comm`.",
    };
    pub(crate) const KERNEL: Self = Self {
        key: "kernel",
        name: "[kernel memory]",
        advice: "Look for sockets that nobody reads (`ss -m`), and for open files or threads that pile up.",
    };
    /// For when the allocator can no longer be asked.
    pub(crate) const BEYOND_LIVE_HEAP: Self = Self {
        key: "this_process",
        name: "[memory outside the live heap]",
        advice: "The process grew by more than its live heap. While it runs, `heaplens memory` tells fragmentation \
                 from what C code allocates.",
    };

    /// `site`, under this part's name.
    pub(crate) fn name_site(self, site: GrowingSite) -> GrowingSite {
        GrowingSite {
            function: self.name.to_owned(),
            part: Some(self.key.to_owned()),
            advice: Some(self.advice.to_owned()),
            stack: vec![self.name.to_owned()],
            ..site
        }
    }
}
