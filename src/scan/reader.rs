//! Reads blocks through a small cache of pages, since a system call costs as much as a hundred words.

use std::ops::Range;

use super::{Buffer, HiddenRange, Memory};

const PAGE: u64 = 4096;
const PAGE_WORDS: usize = PAGE as usize / 8;
const CACHED_PAGES: usize = 64;
const PAGES_AHEAD: usize = 16;
/// A block up to this size is visited in one piece.
const PIECE: u64 = 64 << 10;
const PIECE_WORDS: usize = PIECE as usize / 8;
const CACHE_WORDS: usize = CACHED_PAGES * PAGE_WORDS;
const NO_PAGE: u64 = u64::MAX;

/// Takes a piece of memory, and its address.
type Visit<'a, E> = &'a mut dyn FnMut(u64, &[u64]) -> Result<(), E>;

pub(super) struct Reader<'a> {
    memory: &'a dyn Memory,
    /// Reading ahead stays inside these, since what lies beyond may be a device's.
    areas: &'a [HiddenRange],
    /// The cache, and then one piece.
    buffer: Buffer,
    pages: [u64; CACHED_PAGES],
    /// Whether [`Self::new_page`] has yet to give it.
    is_new: [bool; CACHED_PAGES],
    next_page: u64,
    missed: [u64; CACHED_PAGES],
}

impl<'a> Reader<'a> {
    pub(super) const BYTES: u64 = 8 * (CACHE_WORDS + PIECE_WORDS) as u64;

    pub(super) fn new(memory: &'a dyn Memory, areas: &'a [HiddenRange]) -> Self {
        let buffer = Buffer::new(CACHE_WORDS + PIECE_WORDS);
        Self {
            memory,
            areas,
            buffer,
            pages: [NO_PAGE; CACHED_PAGES],
            is_new: [false; CACHED_PAGES],
            next_page: 0,
            missed: [NO_PAGE; CACHED_PAGES],
        }
    }

    /// What is read from now on is no older than this call.
    pub(super) fn forget(&mut self) {
        self.pages.fill(NO_PAGE);
    }

    /// The page at `address`, once after it has come into the cache. Its other blocks are likely to be next.
    #[inline]
    pub(super) fn new_page(&mut self, address: u64) -> Option<&[u64]> {
        let slot = (address / PAGE) as usize % CACHED_PAGES;
        let is_new = self.pages[slot] == address / PAGE && std::mem::take(&mut self.is_new[slot]);
        is_new.then(|| &self.buffer[slot * PAGE_WORDS..][..PAGE_WORDS])
    }

    /// Visits a block of the heap in pieces, each with its address, until `visit` fails.
    #[inline]
    pub(super) fn block<E>(
        &mut self,
        range: Range<u64>,
        mut visit: impl FnMut(u64, &[u64]) -> Result<(), E>,
    ) -> Result<(), E> {
        let words = ((range.end - range.start) / 8) as usize;
        if words > PAGE_WORDS {
            return self.uncached(range, &mut visit);
        }
        // Along a scattered list, nothing else in the page is wanted. So a page is read at its second miss.
        let page = range.start / PAGE;
        let slot = page as usize % CACHED_PAGES;
        if self.pages[slot] != page
            && std::mem::replace(&mut self.missed[slot], page) != page
            && page != self.next_page
        {
            return self.uncached(range, &mut visit);
        }
        let first = self.cached(range.start);
        let in_page = PAGE_WORDS - first % PAGE_WORDS;
        if words <= in_page {
            return visit(range.start, &self.buffer[first..first + words]);
        }
        self.buffer.copy_within(first..first + in_page, CACHE_WORDS);
        let second = self.cached(range.start + 8 * in_page as u64);
        self.buffer.copy_within(second..second + words - in_page, CACHE_WORDS + in_page);
        visit(range.start, &self.buffer[CACHE_WORDS..CACHE_WORDS + words])
    }

    /// The same for any memory, without the cache.
    pub(super) fn uncached<E>(&mut self, range: Range<u64>, visit: Visit<'_, E>) -> Result<(), E> {
        let (memory, mut outcome, is_one_piece) = (self.memory, Ok(()), range.end - range.start <= PIECE);
        let mut read = |part: Range<u64>| {
            for start in part.clone().step_by(PIECE as usize) {
                if outcome.is_err() {
                    break;
                }
                let place = CACHE_WORDS..CACHE_WORDS + ((part.end - start).min(PIECE) / 8) as usize;
                self.fill(start, place.clone());
                outcome = visit(start, &self.buffer[place]);
            }
        };
        if is_one_piece {
            read(range)
        } else {
            memory.for_each_written(range, &mut read)
        }
        outcome
    }

    /// Where the word at `address` is in the buffer.
    #[inline]
    fn cached(&mut self, address: u64) -> usize {
        let page = address / PAGE;
        let slot = page as usize % CACHED_PAGES;
        if self.pages[slot] != page {
            self.load(page, slot);
        }
        slot * PAGE_WORDS + (address % PAGE / 8) as usize
    }

    #[cold]
    fn load(&mut self, page: u64, slot: usize) {
        let mut count = 1;
        if page.wrapping_sub(self.next_page) < 2 {
            let area = self.areas.partition_point(|area| area.get().end <= page * PAGE);
            let left = self.areas.get(area).map_or(1, |area| area.get().end.div_ceil(PAGE) - page);
            count = PAGES_AHEAD.min(CACHED_PAGES - slot).min(left as usize);
        }
        self.fill(page * PAGE, slot * PAGE_WORDS..(slot + count) * PAGE_WORDS);
        self.pages[slot..slot + count].iter_mut().zip(page..).for_each(|(cached, page)| *cached = page);
        self.is_new[slot..slot + count].fill(true);
        self.next_page = page + count as u64;
    }

    /// The buffer may itself lie in the memory that is read. It reads as zero, since it holds only copies.
    fn fill(&mut self, address: u64, place: Range<usize>) {
        let own = self.buffer.as_ptr_range();
        let into = &mut self.buffer[place];
        self.memory.read(address, into);
        let index =
            |own: *const u64| ((own.addr() as u64).saturating_sub(address) / 8).min(into.len() as u64);
        let overlap = index(own.start) as usize..index(own.end) as usize;
        into[overlap].fill(0);
    }
}
