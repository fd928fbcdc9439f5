//! From any word to the piece of the map that covers its page, in three steps of which two stay in the cache.

use std::ops::Range;

use super::pieces::PAGE;
use crate::error::Result;
use crate::scan::Limits;

/// Linux gives out no higher address unless it is asked to.
pub(super) const ADDRESS_LIMIT: u64 = 1 << 48;
const REGION: u64 = 1 << 32;
const SECTION: u64 = 1 << 21;
const SECTIONS: usize = (REGION / SECTION) as usize;
const PAGES: usize = (SECTION / PAGE) as usize;

#[derive(Clone, Copy)]
pub(super) enum Entry {
    Run(usize),
    ChunkPage(usize),
}

/// Each level holds indices into the next, plus one. Zero is nothing.
#[derive(Default)]
pub(super) struct PageTable {
    first_region: u64,
    regions: Vec<u32>,
    sections: Vec<[u32; SECTIONS]>,
    pages: Vec<[u32; PAGES]>,
}

impl PageTable {
    /// For entries within `bounds`.
    pub(super) fn new(bounds: Range<u64>, limits: &dyn Limits) -> Result<Self> {
        let first_region = bounds.start / REGION;
        let count = bounds.end.div_ceil(REGION).saturating_sub(first_region);
        limits.reserve(count * 4)?;
        Ok(Self { first_region, regions: vec![0; count as usize], ..Self::default() })
    }

    #[inline(always)]
    pub(super) fn may_have(&self, address: u64) -> bool {
        (address / REGION).wrapping_sub(self.first_region) < self.regions.len() as u64
    }

    #[inline(always)]
    pub(super) fn get(&self, address: u64) -> Option<Entry> {
        let below = |index: u32| (index as usize).wrapping_sub(1);
        let region = *self.regions.get((address / REGION).wrapping_sub(self.first_region) as usize)?;
        let section = self.sections.get(below(region))?[(address / SECTION) as usize % SECTIONS];
        let code =
            self.pages.get(below(section))?[(address / PAGE) as usize % PAGES].checked_sub(1)? as usize;
        Some(if code & 1 == 0 { Entry::Run(code / 2) } else { Entry::ChunkPage(code / 2) })
    }

    /// A page keeps the first entry that it is given.
    pub(super) fn fill(&mut self, range: Range<u64>, entry: Entry, limits: &dyn Limits) -> Result<()> {
        let code = match entry {
            Entry::Run(index) => index * 2 + 1,
            Entry::ChunkPage(index) => index * 2 + 2,
        } as u32;
        // The whole sections of a huge block share one table, as most of it may never have been touched.
        let mut shared = 0;
        for section in range.start / SECTION..range.end.div_ceil(SECTION) {
            let start = section * SECTION;
            let pages = (range.start.saturating_sub(start) / PAGE) as usize
                ..(range.end - start).min(SECTION).div_ceil(PAGE) as usize;
            let region = &mut self.regions[(start / REGION - self.first_region) as usize];
            if *region == 0 {
                push(&mut self.sections, [0; SECTIONS], limits)?;
                *region = self.sections.len() as u32;
            }
            let table = &mut self.sections[*region as usize - 1][section as usize % SECTIONS];
            let is_whole = range.start <= start && start + SECTION <= range.end;
            if *table == 0 && is_whole && shared != 0 {
                *table = shared;
                continue;
            }
            if *table == 0 {
                push(&mut self.pages, [0; PAGES], limits)?;
                *table = self.pages.len() as u32;
                shared = if is_whole { *table } else { 0 };
            }
            for page in self.pages[*table as usize - 1][pages].iter_mut().filter(|page| **page == 0) {
                *page = code;
            }
        }
        Ok(())
    }
}

/// Charges `limits`, and grows by less than `Vec` would.
#[inline]
pub(super) fn push<T>(list: &mut Vec<T>, item: T, limits: &dyn Limits) -> Result<()> {
    if list.len() == list.capacity() {
        let more = (list.len() / 8).max(4096 / size_of::<T>()).max(1);
        limits.reserve((more * size_of::<T>()) as u64)?;
        list.reserve_exact(more);
    }
    list.push(item);
    Ok(())
}
