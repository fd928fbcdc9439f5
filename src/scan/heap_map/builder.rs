//! Makes a map from what a walk finds, in the order of addresses.
//!
//! A walk may have read nonsense. Whatever is out of order, or cannot be a block, is left out.

use std::ops::Range;

use super::map::{HeapMap, Hint, IDS_PER_HINT};
use super::page_table::{ADDRESS_LIMIT, Entry, PageTable, push};
use super::pieces::{ChunkPage, GRANULE, PAGE, Run};
use crate::error::{Error, Result};
use crate::scan::Limits;

pub(super) struct Builder<'a> {
    limits: &'a dyn Limits,
    map: HeapMap,
    /// Of the last slot.
    end: u64,
    /// Whether the last slot was a chunk.
    is_in_chunks: bool,
}

impl<'a> Builder<'a> {
    pub(super) fn new(limits: &'a dyn Limits) -> Self {
        Self { limits, map: HeapMap::default(), end: 0, is_in_chunks: false }
    }

    /// A live block on its own.
    pub(super) fn add_block(&mut self, start: u64, size: u64) -> Result<()> {
        if !self.claim(start, size) {
            return Ok(());
        }
        self.is_in_chunks = false;
        push(&mut self.map.runs, Run::of_block(start, size, self.map.id_limit), self.limits)?;
        self.number(1, 1)
    }

    /// `live(n)` has a bit for each of the slots from `64 * n` on.
    pub(super) fn add_slab(
        &mut self,
        start: u64,
        size: u64,
        count: u32,
        mut live: impl FnMut(u32) -> u64,
    ) -> Result<()> {
        let bytes = size.saturating_mul(count.into());
        if size == 0 || !size.is_multiple_of(8) || bytes >= Run::MAX_BYTES || !self.claim(start, bytes) {
            return Ok(());
        }
        self.is_in_chunks = false;
        let first_id = self.map.id_limit;
        for word in 0..count.div_ceil(64) {
            self.number((count - word * 64).min(64), live(word))?;
        }
        let goes_on = |run: &&mut Run| {
            let range = run.range();
            run.can_grow()
                && run.size == size
                && range.end == start
                && start + bytes - range.start < Run::MAX_BYTES
        };
        match self.map.runs.last_mut().filter(goes_on) {
            Some(run) => run.count += count,
            None => push(&mut self.map.runs, Run::of_slots(start, size, first_id, count), self.limits)?,
        }
        Ok(())
    }

    /// A block that begins at `start`, and with the next chunk's header takes `stride` bytes.
    #[inline]
    pub(super) fn add_chunk(&mut self, start: u64, stride: u64, is_live: bool) -> Result<()> {
        let last_end = self.end;
        let is_possible = (start | stride).is_multiple_of(GRANULE) && stride < ChunkPage::MAX_CHUNK_BYTES;
        if !is_possible || !self.claim(start, stride) {
            return Ok(());
        }
        let is_same_page = |page: &&mut ChunkPage| self.is_in_chunks && start - page.range().start < PAGE;
        if let Some(page) = self.map.chunk_pages.last_mut().filter(is_same_page) {
            let has_gap = last_end < start;
            if has_gap {
                page.add(last_end..start);
            }
            page.add(start..start + stride);
            return self.number(1 + u32::from(has_gap), u64::from(is_live) << u32::from(has_gap));
        }
        let mut page = ChunkPage::around(start, self.map.id_limit);
        page.add(start..start + stride);
        self.is_in_chunks = true;
        push(&mut self.map.chunk_pages, page, self.limits)?;
        self.number(1, is_live.into())
    }

    #[inline]
    fn claim(&mut self, start: u64, bytes: u64) -> bool {
        let is_possible = start >= self.end && bytes > 0 && start.saturating_add(bytes) <= ADDRESS_LIMIT;
        if is_possible {
            self.end = start + bytes;
        }
        is_possible
    }

    /// Gives numbers to the next `count` slots, from 1 to 64.
    #[inline]
    fn number(&mut self, count: u32, live: u64) -> Result<()> {
        let (live, used) = (live & u64::MAX >> (64 - count), self.map.id_limit % 64);
        self.map.id_limit = self.map.id_limit.checked_add(count).ok_or_else(too_many)?;
        match self.map.live.last_mut().filter(|_| used > 0) {
            Some(last) => *last |= live << used,
            None => return push(&mut self.map.live, live, self.limits),
        }
        if used + count > 64 { push(&mut self.map.live, live >> (64 - used), self.limits) } else { Ok(()) }
    }

    /// The map has no areas yet.
    pub(super) fn finish(self) -> Result<HeapMap> {
        let Self { limits, mut map, end, .. } = self;
        let firsts = [map.runs.first().map(Run::range), map.chunk_pages.first().map(ChunkPage::range)];
        let start = firsts.into_iter().flatten().map(|range| range.start).min().unwrap_or(end);
        map.pages = PageTable::new(start..end, limits)?;
        let runs = map.runs.iter().enumerate().map(|(index, run)| (run.range(), Entry::Run(index)));
        // Backwards, so that a page in which chunks begin gets its own entry.
        let chunk_pages = map.chunk_pages.iter().enumerate().rev();
        let chunk_pages = chunk_pages.map(|(index, page)| (page.range(), Entry::ChunkPage(index)));
        fill(&mut map.pages, runs.chain(chunk_pages), limits)?;

        let (mut runs, mut chunk_pages) = (0, 0);
        for index in 0..=map.id_limit.div_ceil(IDS_PER_HINT) {
            let id = index.saturating_mul(IDS_PER_HINT);
            runs += map.runs[runs..].iter().take_while(|run| run.first_id < id).count();
            chunk_pages +=
                map.chunk_pages[chunk_pages..].iter().take_while(|page| page.first_id < id).count();
            push(&mut map.hints, Hint { runs: runs as u32, chunk_pages: chunk_pages as u32 }, limits)?;
        }
        Ok(map)
    }
}

fn fill(
    table: &mut PageTable,
    entries: impl Iterator<Item = (Range<u64>, Entry)>,
    limits: &dyn Limits,
) -> Result<()> {
    for (index, (range, entry)) in entries.enumerate() {
        if index % 4096 == 0 {
            limits.check()?;
        }
        table.fill(range, entry, limits)?;
    }
    Ok(())
}

#[cold]
fn too_many() -> Error {
    Error::unavailable("The heap has over four billion blocks, which is too many to find their holders.")
        .with_fix("Ask a process with a smaller heap.")
}
