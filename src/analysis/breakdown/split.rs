//! Divides anonymous memory between the allocator's claims and the rest.
//!
//! Mappings that cannot be the allocator's are set aside first. What is left is resident for certain, while the
//! allocator's claims include pages that nobody has written. So the one question is whose those are: the live
//! heap's (`untouched`), or those of free memory, which then counts for less.

use super::parts::{Remaining, RssParts, WithinParts};
use super::readings::{Allocator, Estimate, Readings};
use crate::units::MIB;

pub(super) struct Split {
    pub(super) parts: RssParts,
    pub(super) within: WithinParts,
    pub(super) allocated: u64,
    /// The part of `outside_jemalloc` that lies where the allocator's memory may be, and that it does not claim.
    pub(super) unclaimed: u64,
}

impl Readings {
    pub(super) fn split(&self) -> Split {
        let mut rest = Remaining(self.anonymous);
        let [stacks, c_malloc, other] = self.foreign().map(|bytes| rest.take(bytes));
        let fragmentation = match self.allocator {
            // glibc's account may be old, and what its arenas hold is not.
            Allocator::Glibc => self.fragmentation.max(self.glibc_arenas().saturating_sub(self.in_arenas)),
            _ => self.fragmentation,
        };
        let in_use = self.metadata + self.profiler + self.allocated + self.unsampled;
        let claims = in_use + fragmentation + self.cached + self.unreturned;
        let unwritten = self.unwritten_live(claims.saturating_sub(rest.0)).min(self.allocated);

        // Who comes last goes short.
        let mut allocator_metadata = rest.take(self.metadata - self.doubtful_metadata());
        let (profiler, mut live_heap) = (rest.take(self.profiler), rest.take(self.allocated - unwritten));
        let (unsampled, mut fragmentation) = (rest.take(self.unsampled), rest.take(fragmentation));
        allocator_metadata += rest.take(self.doubtful_metadata());
        let (cached, unreturned) = (rest.take(self.cached), rest.take(self.unreturned));

        let mut allocated = self.allocated;
        if self.margin > 0 {
            // Where a sampled total is within its error of what is resident, the kernel's figure is the better one.
            let gap = Estimate { bytes: allocated, margin: self.margin }.beyond_noise(rest.0);
            live_heap += rest.take(rest.0 - gap);
            allocated = live_heap + unwritten;
        }
        if self.allocator == Allocator::Mimalloc && self.has_marks() && !self.is_incomplete {
            fragmentation += rest.take(rest.0);
        }
        let parts = RssParts {
            live_heap,
            fragmentation,
            freed_not_returned: cached + unreturned,
            allocator_metadata,
            profiler,
            outside_jemalloc: stacks + c_malloc + unsampled + other + rest.0,
            mapped_files: self.mapped_files,
            shared_memory: self.shared,
        };
        let within = WithinParts { thread_caches: cached, c_malloc: c_malloc + unsampled, stacks };
        Split { parts, within, allocated, unclaimed: rest.0 }
    }

    /// What cannot be the allocator's: stacks, C's `malloc`, and other mappings.
    fn foreign(&self) -> [u64; 3] {
        let mappings = self.mappings;
        let (c_malloc, other) = match self.allocator {
            Allocator::Unknown => (0, 0),
            Allocator::Glibc => (0, mappings.marked + mappings.plain.saturating_sub(self.mapped)),
            Allocator::Jemalloc | Allocator::Mimalloc => {
                let plain = if self.has_marks() { mappings.plain } else { 0 };
                // If glibc's malloc is not in use, what looks like one of its arenas is not.
                if self.tuning.is_malloc_unseen {
                    (self.glibc_arenas(), plain)
                } else {
                    (0, mappings.brk + plain)
                }
            }
        };
        [mappings.stacks, c_malloc, other]
    }

    /// jemalloc's index of addresses is sparse, and in a small heap it is most of the metadata.
    fn doubtful_metadata(&self) -> u64 {
        (self.metadata / 4 * 3).min(4 * MIB)
    }

    fn glibc_arenas(&self) -> u64 {
        self.mappings.brk + self.mappings.thread_arenas
    }

    /// With overcommit off, allocators mark nothing. Then the marked mappings are too small to hold their memory.
    pub(super) fn has_marks(&self) -> bool {
        self.mappings.marked_size >= self.mapped - self.mapped / 8
    }

    /// The live heap's part of `shortage`, which is what the allocator claims beyond what is resident.
    fn unwritten_live(&self, shortage: u64) -> u64 {
        let Some(Estimate { bytes, margin }) = self.unwritten else {
            return self.guess_unwritten_live(shortage);
        };
        // Other mappings pass for the allocator's where it leaves no mark, and so may hide a shortage.
        let may_be_hidden =
            matches!(self.allocator, Allocator::Glibc | Allocator::Unknown) || self.margin > 0;
        shortage.clamp(if may_be_hidden { bytes.saturating_sub(margin) } else { 0 }, bytes + margin)
    }

    /// Goes by what is most often unwritten.
    fn guess_unwritten_live(&self, shortage: u64) -> u64 {
        let mut rest = Remaining(shortage);
        // jemalloc cuts a large block from an extent up to a quarter larger, and lists the offcut as dirty.
        let offcuts = rest.take(self.unreturned.min(self.large_blocks / 4));
        rest.take(self.padding + self.doubtful_metadata());
        let reserved = rest.take(self.huge_blocks.min(self.allocated));
        let (live, free) =
            (u128::from(self.allocated - reserved), u128::from(self.unreturned - offcuts + self.cached));
        reserved + (u128::from(rest.0) * live).checked_div(live + free).unwrap_or(0) as u64
    }
}
