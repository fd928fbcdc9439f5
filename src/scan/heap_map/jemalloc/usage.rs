//! Adds up jemalloc's records to the figures that it would give itself, for a process that cannot be asked.

use std::cell::RefCell;

use super::caches;
use super::extent::{Content, Extent};
use super::walk::Walker;
use crate::error::Result;
use crate::scan::heap_map::cached_memory::CachedMemory;
use crate::scan::{Limits, Memory};

const HUGE_BYTES: u64 = 8 << 20;
const DIRTY: u8 = 1;
const MUZZY: u8 = 2;

/// Bytes. Blocks in threads' caches count as in use, and in `cached` too.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// For each small class: its size, what is in use, and the free slots.
    pub(crate) small: Vec<[u64; 3]>,
    /// Blocks with pages of their own: below 8 MiB, and from there on.
    pub(crate) large: u64,
    pub(crate) huge: u64,
    /// The pages that have any of those.
    pub(crate) active: u64,
    pub(crate) dirty: u64,
    pub(crate) muzzy: u64,
    pub(crate) cached: u64,
    /// The part of jemalloc's own records that has been written.
    pub(crate) metadata: u64,
}

impl Walker {
    /// It reads one record for each run of pages, and no block.
    pub(crate) fn usage(&self, memory: &dyn Memory, limits: &dyn Limits) -> Result<Usage> {
        let (classes, mut records) = (&self.start.classes, CachedMemory::new(memory, limits)?);
        let mut usage = Usage {
            small: classes.small.iter().map(|&(size, _)| [size, 0, 0]).collect(),
            ..Usage::default()
        };
        self.tree.for_each(memory, limits, &mut |page, record| {
            let found = Extent::read(&mut records, record, page, classes);
            let Some(extent) = found.filter(|extent| extent.pages.start == page) else { return Ok(()) };
            let bytes = extent.pages.end - page;
            match extent.content {
                Content::Nothing if extent.state == DIRTY => usage.dirty += bytes,
                Content::Nothing if extent.state == MUZZY => usage.muzzy += bytes,
                Content::Nothing => {}
                Content::Block { size, .. } => {
                    usage.active += bytes;
                    *(if size < HUGE_BYTES { &mut usage.large } else { &mut usage.huge }) += size;
                }
                Content::Slab { size, count } => {
                    usage.active += bytes;
                    let used = count_used(&extent, count, &mut records);
                    if let Some([_, in_use, free]) = usage.small.iter_mut().find(|class| class[0] == size) {
                        (*in_use, *free) = (*in_use + size * used, *free + size * (u64::from(count) - used));
                    }
                }
            }
            Ok(())
        })?;
        // The large classes go on as the small ones do, with four to each doubling.
        let next = |&size: &u64| size.checked_add(1 << size.max(4).ilog2() >> 2);
        let large = std::iter::successors(classes.small.last().and_then(|(size, _)| next(size)), next);
        let sizes = Vec::from_iter(classes.small.iter().map(|&(size, _)| size).chain(large.take(64)));
        for cache in caches::find(memory, &self.arenas(memory), limits)? {
            usage.cached += cache.counts().zip(&sizes).map(|(count, size)| count * size).sum::<u64>();
        }
        for range in self.metadata(memory) {
            memory.for_each_written(range, &mut |part| usage.metadata += part.end - part.start);
        }
        Ok(usage)
    }

    /// What it gives counts the used and the free slots in the slab of the block at an address.
    pub(crate) fn slab_slots<'a>(
        &'a self,
        memory: &'a dyn Memory,
        limits: &'a dyn Limits,
    ) -> Result<impl Fn(usize) -> Option<(usize, usize)>> {
        let records = RefCell::new(CachedMemory::new(memory, limits)?);
        Ok(move |address| {
            let records = &mut *records.borrow_mut();
            let extent = self.look_up(address as u64, memory, records)?;
            let Content::Slab { count, .. } = extent.content else { return None };
            let used = count_used(&extent, count, records) as usize;
            Some((used, count as usize - used))
        })
    }
}

fn count_used(slab: &Extent, count: u32, records: &mut CachedMemory) -> u64 {
    let in_word =
        |word| (slab.used_slots(records, word) << (64 * (word + 1)).saturating_sub(count)).count_ones();
    (0..count.div_ceil(64)).map(in_word).sum::<u32>().into()
}
