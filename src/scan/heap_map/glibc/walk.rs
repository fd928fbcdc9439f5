//! Makes a map of all of glibc's heaps and mapped chunks.

use std::ops::Range;

use super::arenas::{Arena, Heap};
use super::chunks::Follower;
use super::free_lists::FreeLists;
use super::headers::{BEFORE_BLOCK, IS_MAPPED};
use super::mapped::MappedChunks;
use crate::error::{Error, Result};
use crate::scan::heap_map::builder::Builder;
use crate::scan::heap_map::cached_memory::CachedMemory;
use crate::scan::heap_map::map::HeapMap;
use crate::scan::heap_map::page_table::push;
use crate::scan::heap_map::ranges::Ranges;
use crate::scan::{Hidden, HiddenRange, Limits, Memory};

/// What the process says about itself.
pub(crate) struct Start {
    /// The 36 of glibc 2.36.
    pub(crate) minor_version: u32,
    pub(crate) page: u64,
    /// libc's writable data.
    pub(crate) data: Vec<HiddenRange>,
    pub(crate) brk: HiddenRange,
    /// The private mappings without a file, where mapped chunks may be.
    pub(crate) anonymous: Vec<HiddenRange>,
}

impl Start {
    fn mapped_chunks(&self) -> MappedChunks {
        MappedChunks::of_version(self.minor_version, self.page)
    }

    /// False if this live block of `malloc`'s is a mapping of its own, which a walk would get wrong.
    pub(crate) fn understands(&self, block: Range<u64>, memory: &dyn Memory) -> bool {
        let found = || self.mapped_chunks().at(memory, block.start / self.page * self.page);
        memory.word(block.start.wrapping_sub(8)) & IS_MAPPED == 0
            || found().is_some_and(|it| it.block == block)
    }
}

/// `None` if the arenas cannot be found. `let_threads_run` waits until every other thread has run on, or is asleep.
pub(crate) fn map(
    start: &Start,
    memory: &dyn Memory,
    let_threads_run: &dyn Fn() -> bool,
    limits: &dyn Limits,
) -> Result<Option<HeapMap>> {
    let Some(arenas) = start.data.iter().find_map(|data| Arena::find_all(memory, data.get())) else {
        return Ok(None);
    };
    if arenas.iter().any(|arena| arena.has_left_brk(memory)) {
        return Err(Error::unavailable(
            "Holders cannot find all of glibc's heap: its main arena has mapped memory in place of brk.",
        )
        .with_fix("Take glibc.malloc.hugetlb out of GLIBC_TUNABLES if it is there, or use jemalloc, as `heaplens run` and `heaplens::allocator!();` do."));
    }
    let (mut areas, mut private) = (Ranges::default(), Ranges::default());
    let mut heaps = Vec::new();
    for arena in &arenas {
        limits.check()?;
        private.add(arena.range(), limits)?;
        for heap in arena.heaps(memory, start.brk.get()) {
            areas.add(heap.area.get(), limits)?;
            private.add(heap.area.get().start..heap.chunks.get().start, limits)?;
            push(&mut heaps, heap, limits)?;
        }
    }

    let forms = FreeLists::of_version(start.minor_version);
    let mut follower = Follower::new(memory, let_threads_run, limits)?;
    let (mut builder, mut possible_caches) = (Builder::new(limits), Vec::new());
    let cache_sizes = Vec::from_iter(forms.iter().flat_map(|form| form.cache_chunk_sizes()));
    for part in parts(start, heaps, limits)? {
        match part {
            Part::Heap(heap) => follower.follow(&heap, &mut |chunks| {
                chunks.iter().try_for_each(|chunk| {
                    let block = chunk.start() + BEFORE_BLOCK;
                    if cache_sizes.contains(&chunk.size) && chunk.is_used {
                        push(&mut possible_caches, Hidden::new(block), limits)?;
                    }
                    builder.add_chunk(block, chunk.size, chunk.is_used)
                })
            }),
            Part::Other(range) => start.mapped_chunks().for_each(memory, range.get(), limits, &mut |chunk| {
                builder.add_block(chunk.block.start, chunk.block.end - chunk.block.start)?;
                areas.add(chunk.mapping, limits)
            }),
        }?;
    }

    let (mut map, mut cached) = (builder.finish()?, CachedMemory::new(memory, limits)?);
    for arena in arenas {
        FreeLists::remove_fast_bins(&forms, arena, &mut cached, &mut map, limits)?;
    }
    for some in possible_caches.chunks(64) {
        limits.check()?;
        let remove = |start: &Hidden| {
            forms.iter().find_map(|form| form.remove_cache(start.get(), &mut cached, memory, &mut map))
        };
        for cache in some.iter().filter_map(remove) {
            private.add(cache.start..cache.start + cache.size, limits)?;
        }
    }
    map.private = private.sorted();
    map.areas = areas.without(&map.private, limits)?;
    Ok(Some(map))
}

enum Part {
    Heap(Heap),
    Other(HiddenRange),
}

impl Part {
    fn range(&self) -> Range<u64> {
        match self {
            Self::Heap(heap) => heap.area.get(),
            Self::Other(range) => range.get(),
        }
    }
}

/// The heaps and the rest of the anonymous memory, in order.
fn parts(start: &Start, heaps: Vec<Heap>, limits: &dyn Limits) -> Result<Vec<Part>> {
    let (mut anonymous, mut taken) = (Ranges::default(), Ranges::default());
    start.anonymous.iter().try_for_each(|range| anonymous.add(range.get(), limits))?;
    heaps.iter().try_for_each(|heap| taken.add(heap.area.get(), limits))?;
    let others = anonymous.without(&taken.sorted(), limits)?.into_iter().map(Part::Other);
    let mut parts: Vec<Part> = heaps.into_iter().map(Part::Heap).chain(others).collect();
    parts.sort_unstable_by_key(|part| part.range().start);
    Ok(parts)
}
