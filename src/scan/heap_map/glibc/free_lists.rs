//! The lists of freed chunks that still look used: the arenas' fast bins, and the threads' caches.

use super::arenas::Arena;
use super::headers::BEFORE_BLOCK;
use crate::error::Result;
use crate::scan::heap_map::cached_memory::CachedMemory;
use crate::scan::heap_map::map::{Block, HeapMap};
use crate::scan::heap_map::page_table::ADDRESS_LIMIT;
use crate::scan::heap_map::pieces::CHUNK_HEADER;
use crate::scan::{Limits, Memory};

/// The bins of a cache that each have one size.
const SMALL_BINS: u64 = 64;
/// More than there are chunks in a page, whose links are all scrambled alike.
const CONVINCING_LINKS: usize = 256;

/// How one version of glibc lays them out.
#[derive(Clone, Copy)]
pub(super) struct FreeLists {
    is_scrambled: bool,
    /// A cache, `tcache_perthread_struct`, is a counter for each bin and then a head for each.
    bins: u64,
    counter_bytes: u64,
}

impl FreeLists {
    /// The forms that glibc 2.`minor` may have. Distributions put wider counters and scrambled links into older
    /// versions, as Red Hat did with 2.28.
    pub(super) fn of_version(minor: u32) -> Vec<Self> {
        let (bins, counters): (_, &[u64]) = match minor {
            ..26 => (0, &[0]),
            26..30 => (SMALL_BINS, &[1, 2]),
            30..42 => (SMALL_BINS, &[2]),
            42.. => (SMALL_BINS + 12, &[2]),
        };
        let form = |is_scrambled, counter_bytes| Self { is_scrambled, bins, counter_bytes };
        let forms = counters.iter().flat_map(|&bytes| [form(false, bytes), form(true, bytes)]);
        forms.filter(|form| form.is_scrambled || minor < 32).collect()
    }

    /// Of the chunk that a cache is in. A free chunk is handed out whole if its rest is too small to be one.
    pub(super) fn cache_chunk_sizes(self) -> [u64; 2] {
        let bytes = (self.bins * (self.counter_bytes + 8) + CHUNK_HEADER).next_multiple_of(16);
        // No chunk has a size of zero.
        if self.bins == 0 { [0; 2] } else { [bytes, bytes + 16] }
    }

    /// What the link in the block at `start` leads to.
    fn unscramble(self, start: u64, link: u64) -> u64 {
        if self.is_scrambled { link ^ start >> 12 } else { link }
    }

    /// These links lead to chunks, not to blocks, so the data of a block that was just taken is no link.
    pub(super) fn remove_fast_bins(
        forms: &[Self],
        arena: Arena,
        memory: &mut CachedMemory,
        map: &mut HeapMap,
        limits: &dyn Limits,
    ) -> Result<()> {
        for (head, size) in arena.fast_bins() {
            let (mut chunk, mut count) = (memory.word(head), 0_u32);
            let best = forms.iter().max_by_key(|form| form.fit(chunk, size, memory, map));
            let Some(form) = best else { continue };
            while let Some(block) = block_at(map, chunk.wrapping_add(BEFORE_BLOCK), size) {
                count += 1;
                if count.is_multiple_of(256) {
                    limits.check()?;
                }
                map.remove(block);
                chunk = form.unscramble(block.start, memory.word(block.start));
            }
        }
        Ok(())
    }

    /// Whether a fast bin ends properly in this form, and how far it leads. In a heap at a low address, a link that
    /// is read in the wrong form can lead to a live block.
    fn fit(self, mut chunk: u64, size: u64, memory: &mut CachedMemory, map: &HeapMap) -> (bool, usize) {
        let mut seen = hashbrown::HashSet::new();
        while let Some(block) = block_at(map, chunk.wrapping_add(BEFORE_BLOCK), size)
            && seen.len() < CONVINCING_LINKS
            && seen.insert(block.id)
        {
            chunk = self.unscramble(block.start, memory.word(block.start));
        }
        (chunk == 0, seen.len())
    }

    /// If the block at `start` is a thread's cache, takes it and its chunks off the map, and gives it.
    ///
    /// Only its contents tell: a list of chunks of a bin's size, as long as that bin's counter says. So an empty
    /// cache stays on the map, where its thread holds it.
    pub(super) fn remove_cache(
        self,
        start: u64,
        earlier: &mut CachedMemory,
        memory: &dyn Memory,
        map: &mut HeapMap,
    ) -> Option<Block> {
        let cache = self.cache_chunk_sizes().into_iter().find_map(|size| block_at(map, start, size))?;
        let head = |bin| start + self.bins * self.counter_bytes + bin * 8;
        let is_link = |word: u64| word < ADDRESS_LIMIT && word.is_multiple_of(16);
        (0..self.bins).all(|bin| is_link(earlier.word(head(bin)))).then_some(())?;
        // Later versions count down from the most that a bin may have.
        let empty = (0..self.bins).rev().find(|bin| earlier.word(head(*bin)) == 0);
        let when_empty = empty.map_or(0, |bin| self.counter(start, bin, |at| earlier.word(at)));
        let mut is_cache = false;
        for bin in 0..self.bins {
            if block_of_bin(map, earlier.word(head(bin)), bin).is_none() {
                continue;
            }
            let read = || {
                let length = self.counter(start, bin, |at| memory.word(at)).abs_diff(when_empty);
                self.list(memory.word(head(bin)), length, bin, memory, map)
            };
            // If a block is taken meanwhile, its data may lead to a live one, but not twice.
            for id in read().filter(|list| read().as_ref() == Some(list)).into_iter().flatten() {
                is_cache = true;
                map.block(id).into_iter().for_each(|block| map.remove(block));
            }
        }
        is_cache.then(|| map.remove(cache)).map(|()| cache)
    }

    fn counter(self, cache: u64, bin: u64, mut word: impl FnMut(u64) -> u64) -> u64 {
        let offset = bin * self.counter_bytes;
        word(cache + offset / 8 * 8) >> (offset % 8 * 8) & ((1 << (self.counter_bytes * 8)) - 1)
    }

    /// The numbers of its blocks, if it has just so many, and all of a size for `bin`.
    fn list(
        self,
        mut next: u64,
        length: u64,
        bin: u64,
        memory: &dyn Memory,
        map: &HeapMap,
    ) -> Option<Vec<u32>> {
        let mut ids = Vec::new();
        for _ in 0..length {
            ids.push(block_of_bin(map, next, bin)?.id);
            next = self.unscramble(next, memory.word(next));
        }
        (next == 0).then_some(ids)
    }
}

fn block_at(map: &HeapMap, start: u64, chunk_bytes: u64) -> Option<Block> {
    map.find(start).filter(|block| block.start == start && block.size + CHUNK_HEADER == chunk_bytes)
}

/// Each large bin has the chunks from one power of two to the next, beginning with 1 KiB.
fn block_of_bin(map: &HeapMap, start: u64, bin: u64) -> Option<Block> {
    let Some(large) = bin.checked_sub(SMALL_BINS) else { return block_at(map, start, 32 + bin * 16) };
    map.find(start).filter(|block| block.start == start && (block.size + CHUNK_HEADER) >> (10 + large) == 1)
}
