//! Checks that jemalloc's records are as we expect, and makes a map of them.

use std::ops::Range;

use super::bases;
use super::caches::{self, Cache};
use super::extent::{Content, Extent, SizeClasses};
use super::tree::Tree;
use crate::error::Result;
use crate::scan::heap_map::builder::Builder;
use crate::scan::heap_map::cached_memory::CachedMemory;
use crate::scan::heap_map::map::HeapMap;
use crate::scan::heap_map::page_table::ADDRESS_LIMIT;
use crate::scan::heap_map::ranges::Ranges;
use crate::scan::{Hidden, Limits, Memory};

/// How often a page is looked up again, if its extent is being split or merged.
const LOOKUP_TRIES: usize = 4;

/// What the process says about its jemalloc.
#[derive(Clone)]
pub(crate) struct Start {
    /// The address of `arena_emap_global`.
    pub(crate) tree: u64,
    /// The address of the array `arenas`.
    pub(crate) arenas: u64,
    pub(crate) arena_count: u32,
    pub(crate) own_arena: Option<u32>,
    pub(crate) classes: SizeClasses,
}

/// A block of which the caller knows what the records must say.
#[derive(Clone, Copy)]
pub(crate) struct Probe {
    pub(crate) start: Hidden,
    pub(crate) size: u64,
    pub(crate) state: ProbeState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum ProbeState {
    Live {
        arena: u32,
    },
    /// Back in its slab, or among the unused pages.
    Free,
    Cached,
}

pub(crate) struct Walker {
    pub(super) start: Start,
    pub(super) tree: Tree,
}

impl Walker {
    /// `None` unless the records agree with all the `probes`, of which the first is live.
    pub(crate) fn new(
        start: Start,
        probes: &[Probe],
        memory: &dyn Memory,
        limits: &dyn Limits,
    ) -> Result<Option<Self>> {
        let Start { tree, ref classes, .. } = start;
        let mut records = CachedMemory::new(memory, limits)?;
        let is_page = classes.page.is_power_of_two() && (4096..=1 << 21).contains(&classes.page);
        let Some(first) = probes.first().filter(|_| is_page).map(|probe| probe.start.get()) else {
            return Ok(None);
        };
        let mut extent_of = |tree: &Tree, address| {
            Extent::read(&mut records, tree.record_of(memory, address)?, address, classes)
        };
        let Some(tree) = Tree::candidates(tree, classes.page).find(|tree| extent_of(tree, first).is_some())
        else {
            return Ok(None);
        };
        let walker = Self { start, tree };
        let mut cached = Vec::new();
        for cache in caches::find(memory, &walker.arenas(memory), limits)? {
            cache.add_blocks(memory, true, &mut cached, limits)?;
        }
        let agrees = |probe: &Probe| match probe.state {
            ProbeState::Cached => cached.contains(&probe.start),
            // Our own buffers come from the same arena, so its pages may be another block's by now.
            ProbeState::Free => {
                walker.state_of(probe, memory, &mut records).is_none_or(|state| state == ProbeState::Free)
            }
            live => walker.state_of(probe, memory, &mut records) == Some(live),
        };
        let has_base = bases::blocks(memory, memory.word(walker.start.tree)).is_some();
        Ok((has_base && probes.iter().all(agrees)).then_some(walker))
    }

    /// `None` if a block of another size is at its place.
    fn state_of(&self, probe: &Probe, memory: &dyn Memory, records: &mut CachedMemory) -> Option<ProbeState> {
        let address = probe.start.get();
        // Unused pages merge with their neighbours, and then only the ends are in the tree.
        let Some(extent) = self.look_up(address, memory, records) else { return Some(ProbeState::Free) };
        let is_live = match extent.content {
            Content::Nothing => false,
            Content::Block { start, size } => ((start, size) == (address, probe.size)).then_some(true)?,
            Content::Slab { size, count } => {
                let slot = (address - extent.pages.start).checked_div(size)?;
                (size == probe.size && slot < count.into()).then_some(())?;
                extent.used_slots(records, (slot / 64) as u32) >> (slot % 64) & 1 != 0
            }
        };
        Some(if is_live { ProbeState::Live { arena: extent.arena } } else { ProbeState::Free })
    }

    /// As it is now.
    pub(super) fn look_up(
        &self,
        address: u64,
        memory: &dyn Memory,
        records: &mut CachedMemory,
    ) -> Option<Extent> {
        let record = self.tree.record_of(memory, address)?;
        records.forget(record);
        Extent::read(records, record, address, &self.start.classes)
    }

    pub(super) fn arenas(&self, memory: &dyn Memory) -> Vec<u64> {
        let mut arenas = vec![0; self.start.arena_count.min(4096) as usize];
        memory.read(self.start.arenas, &mut arenas);
        arenas.retain(|arena| (1..ADDRESS_LIMIT).contains(arena) && arena.is_multiple_of(8));
        arenas
    }

    /// `let_threads_run` waits until every other thread has run on, or is asleep, and says whether they all have.
    pub(crate) fn map(
        &self,
        memory: &dyn Memory,
        let_threads_run: &dyn Fn() -> bool,
        limits: &dyn Limits,
    ) -> Result<HeapMap> {
        let (mut areas, mut private) = (Ranges::default(), Ranges::default());
        let arenas = self.arenas(memory);
        let caches = caches::find(memory, &arenas, limits)?;
        let trusts_tops = let_threads_run();
        let mut map = self.map_extents(memory, &mut areas, &mut private, limits)?;
        let mut cached = Vec::new();
        for cache in caches {
            limits.check()?;
            cached.clear();
            if cache.add_blocks(memory, trusts_tops, &mut cached, limits)? {
                remove_cache(&cache, &cached, &mut map, &mut private, limits)?;
            }
        }

        self.metadata(memory).into_iter().try_for_each(|range| private.add(range, limits))?;
        map.private = private.sorted();
        map.areas = areas.without(&map.private, limits)?;
        Ok(map)
    }

    /// Where jemalloc's own records are.
    pub(super) fn metadata(&self, memory: &dyn Memory) -> Vec<Range<u64>> {
        let first_base = memory.word(self.start.tree);
        let mut all =
            Vec::from_iter(self.arenas(memory).into_iter().map(|arena| bases::of_arena(arena, first_base)));
        all.extend((!all.contains(&first_base)).then_some(first_base));
        all.into_iter()
            .filter_map(|base| bases::blocks(memory, base))
            .flatten()
            .chain([self.tree.root()])
            .collect()
    }

    /// Every entry of the tree is looked at. To step from one extent to the next by its size would be quicker, but
    /// a size that is out of date could hide the extents behind it.
    fn map_extents(
        &self,
        memory: &dyn Memory,
        areas: &mut Ranges,
        private: &mut Ranges,
        limits: &dyn Limits,
    ) -> Result<HeapMap> {
        let (mut builder, mut records) = (Builder::new(limits), CachedMemory::new(memory, limits)?);
        let mut last: Option<Extent> = None;
        self.tree.for_each(memory, limits, &mut |page, record| {
            if last.as_ref().is_some_and(|last| last.record == record && last.pages.contains(&page)) {
                return Ok(());
            }
            let extent = Extent::read(&mut records, record, page, &self.start.classes)
                .or_else(|| (0..LOOKUP_TRIES).find_map(|_| self.look_up(page, memory, &mut records)));
            let Some(mut extent) = extent else { return Ok(()) };
            if Some(extent.arena) == self.start.own_arena {
                private.add(extent.pages.clone(), limits)?;
                extent.content = Content::Nothing;
            } else {
                areas.add(extent.pages.clone(), limits)?;
            }
            if extent.pages.start != page {
                return Ok(());
            }
            last.replace(extent).map_or(Ok(()), |last| add(&last, page, &mut builder, &mut records))
        })?;
        last.map_or(Ok(()), |last| add(&last, u64::MAX, &mut builder, &mut records))?;
        builder.finish()
    }
}

/// Leaves out what lies beyond `next`, where another extent has been seen to begin.
fn add(extent: &Extent, next: u64, builder: &mut Builder, records: &mut CachedMemory) -> Result<()> {
    let end = extent.pages.end.min(next);
    match extent.content {
        Content::Nothing => Ok(()),
        Content::Block { start, size } => {
            builder.add_block(start & !7, size.min(end.saturating_sub(start)) & !7)
        }
        Content::Slab { size, count } => {
            let fitting = (end - extent.pages.start).checked_div(size).unwrap_or(0).min(count.into());
            builder
                .add_slab(extent.pages.start, size, fitting as u32, |word| extent.used_slots(records, word))
        }
    }
}

/// Takes the cached blocks off the map, and the block that lists them.
fn remove_cache(
    cache: &Cache,
    cached: &[Hidden],
    map: &mut HeapMap,
    private: &mut Ranges,
    limits: &dyn Limits,
) -> Result<()> {
    for start in cached.iter().map(|start| start.get()) {
        if let Some(block) = map.find(start).filter(|block| block.start == start) {
            map.remove(block);
        }
    }
    if let Some(block) = cache.stack_ends().find_map(|end| map.find(end)) {
        map.remove(block);
        private.add(block.start..block.start + block.size, limits)?;
    }
    private.add(cache.variables(), limits)
}
