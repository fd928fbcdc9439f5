//! The two ways in which the map describes a stretch of the heap.

use std::ops::Range;

use crate::scan::Hidden;

/// The map's own unit, whatever the system's page size.
pub(super) const PAGE: u64 = 4096;
/// Chunks begin at multiples of this.
pub(super) const GRANULE: u64 = 16;
/// Between the end of a chunk's block and the start of the next one's.
pub(super) const CHUNK_HEADER: u64 = 8;

/// The place of a block, live or not.
#[derive(Clone, Copy)]
pub(super) struct Slot {
    pub(super) id: u32,
    pub(super) start: u64,
    pub(super) size: u64,
}

/// Slots of one size, side by side.
#[derive(Clone, Copy)]
pub(super) struct Run {
    start: Hidden,
    pub(super) size: u64,
    /// 2^64 / `size`, rounded up, which divides any 32-bit offset exactly. Zero for a block on its own.
    inverse: u64,
    pub(super) first_id: u32,
    pub(super) count: u32,
}

impl Run {
    /// A run of several slots is shorter than this.
    pub(super) const MAX_BYTES: u64 = 1 << 32;

    /// `size` is at least eight.
    pub(super) fn of_slots(start: u64, size: u64, first_id: u32, count: u32) -> Self {
        Self { start: Hidden::new(start), size, inverse: u64::MAX / size + 1, first_id, count }
    }

    pub(super) fn of_block(start: u64, size: u64, id: u32) -> Self {
        Self { start: Hidden::new(start), size, inverse: 0, first_id: id, count: 1 }
    }

    pub(super) fn can_grow(&self) -> bool {
        self.inverse != 0
    }

    #[inline]
    pub(super) fn range(&self) -> Range<u64> {
        self.start.get()..self.start.get() + self.size * u64::from(self.count)
    }

    #[inline]
    pub(super) fn slot_at(&self, address: u64) -> Option<Slot> {
        let offset = address.wrapping_sub(self.start.get());
        let index = ((u128::from(offset) * u128::from(self.inverse)) >> 64) as u32;
        (offset < self.size * u64::from(self.count)).then(|| self.nth(index))
    }

    #[inline]
    pub(super) fn slot(&self, id: u32) -> Option<Slot> {
        id.checked_sub(self.first_id).filter(|index| *index < self.count).map(|index| self.nth(index))
    }

    #[inline]
    fn nth(&self, index: u32) -> Slot {
        Slot {
            id: self.first_id + index,
            start: self.start.get() + u64::from(index) * self.size,
            size: self.size,
        }
    }
}

/// The chunks of any sizes that begin in one page. Each reaches to the next.
#[derive(Clone, Copy)]
pub(super) struct ChunkPage {
    /// A bit for each granule.
    starts: [u64; 4],
    page: Hidden,
    pub(super) first_id: u32,
    /// Where the last chunk ends, in granules from the page's start.
    end: u32,
}

impl ChunkPage {
    /// A chunk is shorter than this.
    pub(super) const MAX_CHUNK_BYTES: u64 = u32::MAX as u64 * GRANULE - PAGE;

    pub(super) fn around(address: u64, first_id: u32) -> Self {
        Self { starts: [0; 4], page: Hidden::new(address / PAGE * PAGE), first_id, end: 0 }
    }

    /// From the start of the page to the end of its last chunk.
    pub(super) fn range(&self) -> Range<u64> {
        self.page.get()..self.page.get() + u64::from(self.end) * GRANULE
    }

    /// `chunk` begins in this page, where the last one ended.
    #[inline]
    pub(super) fn add(&mut self, chunk: Range<u64>) {
        let granule = chunk.start % PAGE / GRANULE;
        self.starts[granule as usize / 64] |= 1 << (granule % 64);
        self.end = ((chunk.end - self.page.get()) / GRANULE) as u32;
    }

    /// The last chunk that does not begin after `address`, which is in this page or a later one.
    #[inline]
    pub(super) fn last_up_to(&self, address: u64) -> Option<Slot> {
        let granule = (address.wrapping_sub(self.page.get()) / GRANULE).min(255) as usize;
        let mut word = granule / 64;
        let mut bits = self.starts[word] & u64::MAX >> (63 - granule % 64);
        while bits == 0 {
            word = word.checked_sub(1)?;
            bits = self.starts[word];
        }
        let before: u32 = self.starts[..word].iter().map(|bits| bits.count_ones()).sum();
        Some(self.starting_at(word, bits.ilog2(), self.first_id + before + bits.count_ones() - 1))
    }

    #[inline]
    pub(super) fn slot(&self, id: u32) -> Option<Slot> {
        let mut left = id.checked_sub(self.first_id)?;
        for (word, &bits) in self.starts.iter().enumerate() {
            if left < bits.count_ones() {
                let bits = (0..left).fold(bits, |bits, _| bits & (bits - 1));
                return Some(self.starting_at(word, bits.trailing_zeros(), id));
            }
            left -= bits.count_ones();
        }
        None
    }

    #[inline]
    fn starting_at(&self, mut word: usize, bit: u32, id: u32) -> Slot {
        let start = word as u32 * 64 + bit;
        let mut later = self.starts[word] & !1 << bit;
        while later == 0 && word < 3 {
            word += 1;
            later = self.starts[word];
        }
        let end = if later == 0 { self.end } else { word as u32 * 64 + later.trailing_zeros() };
        let size = u64::from(end - start) * GRANULE - CHUNK_HEADER;
        Slot { id, start: self.page.get() + u64::from(start) * GRANULE, size }
    }
}
