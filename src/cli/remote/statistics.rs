//! The first process's account of its memory. Nothing in it can be asked, so jemalloc's records are added up from
//! outside. Of other allocators, only the samples are known.

use std::sync::Arc;
use std::time::{Duration, Instant};

use heaplens_recorder::journal::Set;
use heaplens_recorder::records::Block;

use super::Remote;
use super::jemalloc::{self, LastWalk};
use crate::analysis::breakdown::{Allocator, Estimate, Pins, SizeClass, Tuning};
use crate::error::{Error, Result};
use crate::scan::Limits;
use crate::scan::heap_map::jemalloc::usage::Usage;
use crate::sync::lock;
use crate::target::inspect::memory::{KernelMemory, page_size};
use crate::target::inspect::writable::Writable;
use crate::target::records::samples::{self, Sample};
use crate::target::{AllocatorStats, Statistics};

/// Walks take at most this part of the time. In between, the samples say what has changed.
const WALK_PART: u32 = 20;
/// A walk that is quicker is simply done again.
const BRIEF_WALK: Duration = Duration::from_millis(20);
/// glibc gives no smaller block a mapping of its own, unless it is told to.
const MIN_MAPPED_BYTES: u64 = 128 << 10;
const HEADER_BYTES: u64 = 8;

/// A walk keeps nothing but sums.
struct Unlimited;

impl Limits for Unlimited {
    fn reserve(&self, _bytes: u64) -> Result<()> {
        Ok(())
    }

    fn check(&self) -> Result<()> {
        Ok(())
    }
}

/// A copy of the first process's listed blocks.
pub(super) struct OwnBlocks(Vec<(usize, Block)>);

impl OwnBlocks {
    pub(super) fn for_each(&self, visit: &mut dyn FnMut((usize, Block))) {
        self.0.iter().copied().for_each(visit);
    }

    pub(super) fn live(&self) -> (Estimate, u64) {
        samples::live(&|visit| self.for_each(visit))
    }
}

impl Remote {
    /// Those that were among the first `count` that the family listed.
    pub(super) fn own_blocks(&self, count: u64) -> OwnBlocks {
        let family = self.family();
        let all =
            family.first_member().into_iter().flat_map(|first| first.blocks[Set::Sampled as usize].values());
        OwnBlocks(
            all.filter(|listed| listed.serial < count)
                .map(|listed| (listed.address as usize, listed.block))
                .collect(),
        )
    }

    pub(super) fn open_memory(&self) -> Result<KernelMemory> {
        let program = lock(&self.program);
        let [memory, pagemap] =
            [&program.memory, &program.pagemap].map(|file| file.as_ref()?.try_clone().ok());
        let refusal = || {
            Error::unavailable(format!("The memory of process {} cannot be read.", self.pid))
                .with_fix("Mount /proc, and let the program's user read its file.")
        };
        Ok(KernelMemory::new(Some(memory.ok_or_else(refusal)?), pagemap))
    }

    pub(super) fn writable(&self) -> Writable {
        Writable::read(&self.read_maps()[..]).unwrap_or_default()
    }

    pub(super) fn account(&self, may_be_old: bool) -> Result<AllocatorStats> {
        let (facts, blocks) = (self.current()?.1, self.own_blocks(u64::MAX));
        let ((Estimate { bytes: allocated, margin }, count), samples) = (blocks.live(), *lock(&self.samples));
        let tuning = Tuning { sample_interval: samples.settings.interval, ..Tuning::default() };
        let sampled = AllocatorStats {
            allocated,
            margin,
            is_incomplete: samples.has_gap,
            tuning,
            ..AllocatorStats::default()
        };
        Ok(
            match (
                facts.allocator,
                facts.jemalloc.and_then(|facts| Some((facts, self.walk(allocated, may_be_old).ok()?))),
            ) {
                (_, Some((facts, (walk, sampled_now)))) => of_jemalloc(
                    &walk,
                    sampled_now,
                    Tuning { sample_interval: tuning.sample_interval, ..facts.tuning },
                ),
                (Allocator::Glibc, _) => of_glibc(sampled, &blocks, count),
                (Allocator::Mimalloc, _) => {
                    let tuning = Tuning { decay_ms: 1000, ..tuning };
                    AllocatorStats { allocator: Allocator::Mimalloc, mapped: allocated, tuning, ..sampled }
                }
                _ => AllocatorStats { allocator: Allocator::Unknown, ..sampled },
            },
        )
    }

    /// `sampled` is the sampled total. It is given again, as it is after the walk.
    fn walk(&self, sampled: u64, may_be_old: bool) -> Result<(LastWalk, u64)> {
        let last = lock(&self.last_walk).clone();
        let is_recent =
            |last: &LastWalk| last.took > BRIEF_WALK && last.ended.elapsed() < last.took * WALK_PART;
        if let Some(last) = last.clone().filter(|last| may_be_old || is_recent(last)) {
            return Ok((last, sampled));
        }
        let (facts, memory) =
            (self.current()?.1.jemalloc.ok_or_else(jemalloc::unknown_layout)?, self.open_memory()?);
        let locate = || jemalloc::locate(&facts, &self.writable(), &memory, &Unlimited).map(Arc::new);
        let unsampled =
            last.as_ref().map_or(0, |last| allocated_in(&last.usage) as i64 - last.sampled as i64);
        let (walker, began) = (last.map_or_else(locate, |last| Ok(last.walker))?, Instant::now());
        let usage = walker.usage(&memory, &Unlimited)?;
        // The agent's two blocks are always there, so the process has ended.
        (usage.active > 0).then_some(()).ok_or_else(jemalloc::unknown_layout)?;
        let (ended, after) = (Instant::now(), self.own_blocks(u64::MAX).live().0.bytes);
        let sampled =
            sampled_in_walk(allocated_in(&usage).saturating_add_signed(-unsampled), [sampled, after]);
        let walk = LastWalk { walker, usage, sampled, ended, took: ended - began };
        Ok((lock(&self.last_walk).insert(walk).clone(), after))
    }
}

impl Statistics for Remote {
    fn read(&self) -> Result<AllocatorStats> {
        self.account(false)
    }

    fn unwritten(&self) -> Option<Estimate> {
        // jemalloc's total has the blocks that the samples lack. The others' totals are the samples.
        let has_gap = lock(&self.samples).has_gap;
        (!has_gap || self.current().ok()?.1.jemalloc.is_none()).then_some(())?;
        let blocks = self.own_blocks(u64::MAX);
        samples::unwritten(&|visit| blocks.for_each(visit), &self.open_memory().ok()?)
    }

    fn size_classes(&self) -> Result<Vec<SizeClass>> {
        let class = |&[size, used, free]: &[u64; 3]| SizeClass { size, used, free, sites: Vec::new() };
        Ok(lock(&self.last_walk).iter().flat_map(|walk| &walk.usage.small).map(class).collect())
    }

    fn pins(&self, _all: &[SizeClass], sizes: &[u64], budget: Option<u64>) -> Result<Pins> {
        // The view comes first, so that the blocks' sites stay.
        let (view, blocks, memory) = (self.view()?, self.own_blocks(u64::MAX), self.open_memory()?);
        let walker = lock(&self.last_walk).as_ref().ok_or_else(jemalloc::unknown_layout)?.walker.clone();
        let slots = walker.slab_slots(&memory, &Unlimited)?;
        samples::pins(&view.ledger, &|visit| blocks.for_each(visit), Some(&slots), sizes, budget)
    }
}

fn allocated_in(usage: &Usage) -> u64 {
    usage.small.iter().map(|class| class[1]).sum::<u64>() + usage.large + usage.huge
}

/// The program runs on during a walk, which may or may not see a block that comes or goes meanwhile. Its own total
/// tells which. Otherwise that block would count twice, or not at all, until the next walk.
fn sampled_in_walk(by_its_total: u64, [before, after]: [u64; 2]) -> u64 {
    by_its_total.clamp(before.min(after), before.max(after))
}

/// `sampled` is the sampled total now.
fn of_jemalloc(walk: &LastWalk, sampled: u64, tuning: Tuning) -> AllocatorStats {
    let Usage { ref small, large, huge, active, dirty, muzzy, cached, metadata } = walk.usage;
    let updated = |bytes: u64| (bytes + sampled).saturating_sub(walk.sampled);
    let free_slots = small.iter().map(|class| class[2]).sum();
    AllocatorStats {
        allocated: updated(allocated_in(&walk.usage)),
        active: updated(active),
        resident: updated(active) + dirty + metadata,
        mapped: updated(active) + dirty + muzzy + metadata,
        dirty,
        muzzy,
        cached,
        free_slots,
        large_blocks: large,
        huge_blocks: huge,
        tuning,
        ..AllocatorStats::default()
    }
}

/// What glibc's arenas hold beyond the sampled blocks is free space.
fn of_glibc(sampled: AllocatorStats, blocks: &OwnBlocks, count: u64) -> AllocatorStats {
    let mut mapped = 0;
    samples::for_each_sample(&|visit| blocks.for_each(visit), |Sample { address, bytes, weight, .. }| {
        // It fills its last page, or from glibc 2.43 on, all but a word of it.
        let end = (address as u64 + bytes).next_multiple_of(16);
        let is_mapped = bytes >= MIN_MAPPED_BYTES && end.is_multiple_of(page_size());
        mapped += if is_mapped { (weight * bytes as f64) as u64 } else { 0 };
    });
    let resident = sampled.allocated + count * HEADER_BYTES;
    AllocatorStats {
        allocator: Allocator::Glibc,
        active: sampled.allocated,
        resident,
        mapped,
        huge_blocks: mapped,
        // Blocks that the samples lack cannot be told from free space.
        in_arenas: if sampled.is_incomplete { u64::MAX } else { resident.saturating_sub(mapped) },
        ..sampled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_that_comes_or_goes_during_a_walk_counts_once() {
        for [before, after] in [[10, 74], [74, 10]] {
            for walked in [before, after] {
                assert_eq!(walked + after - sampled_in_walk(walked, [before, after]), after);
            }
        }
        assert_eq!(sampled_in_walk(12, [10, 10]), 10, "in a quiet heap, the walk's own total stands");
    }
}
