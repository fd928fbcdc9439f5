//! What memory was made of at a snapshot, beside the sampled heap.

use crate::analysis::breakdown::Breakdown;

/// Bytes. All but `allocated` are resident, and count against the limit. What is swapped out counts as resident too,
/// or a leak whose pages go cold would look flat.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct MemoryParts {
    /// What the application holds, written to or not.
    pub(crate) allocated: u64,
    pub(crate) live_heap: u64,
    pub(crate) fragmentation: u64,
    /// With the allocator's bookkeeping.
    pub(crate) freed_not_returned: u64,
    pub(crate) outside: u64,
    pub(crate) shared: u64,
    /// Only under a limit on RSS. Otherwise the kernel drops them when it must.
    pub(crate) mapped_files: u64,
    pub(crate) other_processes: u64,
    pub(crate) kernel: u64,
    /// What is left under the limit, if there is one.
    pub(crate) headroom: Option<u64>,
    /// The allocator gives no account, so the samples are all that tells the heap from the rest.
    pub(crate) is_estimate: bool,
    /// The heap includes that of other processes, by their samples.
    pub(crate) has_workers: bool,
    /// Blocks from before the samples began are not seen, and nor is their release.
    pub(crate) began_late: bool,
}

/// Bytes of the other processes whose samples are in the profiles.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Workers {
    /// The sampled heap, without the blocks that the first process has too.
    pub(crate) heap: u64,
    /// The anonymous memory that they have gained since they were forked.
    pub(crate) anonymous: u64,
}

impl MemoryParts {
    /// `pinned_kernel` leaves out the caches that the cgroup's `kernel` includes, which are dropped before a kill.
    pub(crate) fn of(memory: &Breakdown, pinned_kernel: u64) -> Self {
        let (parts, limit) = (memory.parts, memory.pressure.limit);
        // Without a limit of its own, the cgroup may be a whole machine's.
        let cgroup = memory.cgroup.filter(|cgroup| cgroup.limit.is_some()).map(|cgroup| cgroup.parts);
        let is_limit_on_rss = limit.is_some() && limit != memory.cgroup.and_then(|cgroup| cgroup.limit);
        let swapped_heap = memory.swapped.min(memory.allocated.saturating_sub(parts.live_heap));
        Self {
            allocated: memory.allocated,
            live_heap: parts.live_heap + swapped_heap,
            fragmentation: parts.fragmentation,
            freed_not_returned: parts.freed_not_returned + parts.allocator_metadata,
            outside: parts.outside_jemalloc + memory.swapped - swapped_heap,
            shared: cgroup.map_or(0, |cgroup| cgroup.tmpfs).max(parts.shared_memory),
            mapped_files: if is_limit_on_rss { parts.mapped_files } else { 0 },
            other_processes: cgroup.map_or(0, |cgroup| cgroup.other_processes),
            kernel: cgroup.map_or(0, |_| pinned_kernel),
            headroom: memory.pressure.headroom(),
            is_estimate: memory.allocator.as_deref() != Some("jemalloc"),
            has_workers: false,
            began_late: false,
        }
    }

    /// Moves their heap from the other processes to the heap, so that its growth is put down to a function.
    pub(crate) fn with_workers(self, workers: Workers) -> Self {
        let others = self.other_processes.max(workers.anonymous);
        let written = workers.heap.min(others);
        Self {
            allocated: self.allocated + workers.heap,
            live_heap: self.live_heap + written,
            other_processes: others - written,
            is_estimate: true,
            has_workers: true,
            ..self
        }
    }

    pub(crate) fn in_allocator(&self) -> u64 {
        self.live_heap + self.fragmentation + self.freed_not_returned
    }

    /// Without heaplens' own memory, which is bounded.
    pub(crate) fn resident(&self) -> u64 {
        self.in_allocator()
            + self.outside
            + self.shared
            + self.mapped_files
            + self.other_processes
            + self.kernel
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::breakdown::{Pressure, Readings};
    use crate::units::MIB;

    #[test]
    fn memory_that_is_swapped_out_has_not_gone() {
        let readings =
            Readings { allocated: 90 * MIB, anonymous: 10 * MIB, swapped: 200 * MIB, ..Readings::default() };
        let parts = MemoryParts::of(&Breakdown::new(readings, None, Pressure { used: 0, limit: None }), 0);
        assert_eq!([parts.live_heap, parts.outside, parts.resident()], [90 * MIB, 120 * MIB, 210 * MIB]);
    }
}
