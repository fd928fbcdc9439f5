//! jemalloc's record of a run of pages, `edata_t`.

use std::ops::Range;

use crate::scan::heap_map::cached_memory::CachedMemory;
use crate::scan::heap_map::page_table::ADDRESS_LIMIT;

/// Where a slab's bits begin in the record.
const FREE_SLOTS: u64 = 64;

/// What jemalloc's controls say about sizes.
#[derive(Clone)]
pub(crate) struct SizeClasses {
    /// A power of two, which may be larger than the system's.
    pub(crate) page: u64,
    /// For each small class, the size of a slot and how many a slab has.
    pub(crate) small: Vec<(u64, u32)>,
    /// Whether a large block has an extra page, so that it can begin anywhere in its first.
    pub(crate) pads_large_blocks: bool,
}

#[derive(Clone)]
pub(super) struct Extent {
    pub(super) record: u64,
    pub(super) pages: Range<u64>,
    pub(super) arena: u32,
    pub(super) content: Content,
    /// Zero while it is in use, one while it is dirty, and two while it is muzzy.
    pub(super) state: u8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Nothing,
    Block { start: u64, size: u64 },
    Slab { size: u64, count: u32 },
}

impl Extent {
    /// `None` unless the record says that `address` is in its extent.
    pub(super) fn read(
        memory: &mut CachedMemory,
        record: u64,
        address: u64,
        classes: &SizeClasses,
    ) -> Option<Self> {
        let [bits, start, bytes] = [0, 8, 16].map(|offset| memory.word(record + offset));
        // The low bits of the size are a serial number.
        let (first, bytes) = (start & !(classes.page - 1), bytes & !(classes.page - 1));
        let pages = first..first.checked_add(bytes).filter(|end| *end <= ADDRESS_LIMIT)?;
        if !pages.contains(&address) {
            return None;
        }
        let (arena, is_slab) = ((bits & 0xfff) as u32, bits >> 12 & 1 != 0);
        let (state, class) = ((bits >> 17 & 7) as u8, (bits >> 20 & 0xff) as usize);
        let padding = if classes.pads_large_blocks { classes.page } else { 0 };
        let content = match classes.small.get(class) {
            _ if state != 0 => Content::Nothing,
            Some(&(size, count)) if is_slab => Content::Slab { size, count },
            None if is_slab => Content::Nothing,
            // jemalloc's sampler gives a small block pages of its own.
            Some(&(size, _)) => Content::Block { start, size },
            None => Content::Block { start, size: bytes.saturating_sub(padding) },
        };
        Some(Self { record, pages, arena, content, state })
    }

    /// A bit for each of a slab's slots from `64 * word` on.
    pub(super) fn used_slots(&self, memory: &mut CachedMemory, word: u32) -> u64 {
        !memory.word(self.record + FREE_SLOTS + u64::from(word) * 8)
    }
}
