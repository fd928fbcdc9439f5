//! A section of any size, of which only the latest few pages are in memory.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::Read;
use std::rc::Rc;

use gimli::{Error, Result, RunTimeEndian};
use hashbrown::HashMap;
use object::Endianness;

use super::bytes::{Bytes, Cursor};
use super::decompress::Decompressor;
use super::storage::Storage;
use crate::symbols::lookup_budget::{LimitHit, LookupBudget, Reservation};

const PAGE: usize = 16 << 10;
/// A plain page is cheap to read again.
const PLAIN_PAGES: usize = 4;
/// To read before its cached pages, a compressed section must be decompressed again from its start.
const MAX_DECOMPRESSED_PAGES: usize = (8 << 20) / PAGE;
/// A lookup makes about ten passes over a section at most. Far more means random access, which would take too
/// long.
const MAX_PASSES: usize = 64;

pub(in crate::symbols) struct Section {
    pub(super) endian: RunTimeEndian,
    size: usize,
    /// The page that was last used, and its offset.
    current: RefCell<(usize, Rc<[u8]>)>,
    pages: RefCell<Pages>,
}

struct Pages {
    bytes: Rc<Bytes>,
    storage: Storage,
    by_offset: HashMap<usize, Rc<[u8]>>,
    oldest_first: VecDeque<usize>,
    decompressor: Option<Decompressor>,
    decompressed_bytes: usize,
    /// Where decompression failed. Trying again would cost a pass each time.
    damaged_at: usize,
    budget: LookupBudget,
    reservation: Reservation,
}

impl Section {
    pub(super) fn new(bytes: Rc<Bytes>, storage: Storage, endian: Endianness, budget: &LookupBudget) -> Self {
        let pages = Pages {
            bytes,
            storage,
            by_offset: HashMap::new(),
            oldest_first: VecDeque::new(),
            decompressor: None,
            decompressed_bytes: 0,
            damaged_at: usize::MAX,
            budget: budget.clone(),
            reservation: budget.reserve(),
        };
        let endian = if endian == Endianness::Big { RunTimeEndian::Big } else { RunTimeEndian::Little };
        Self { endian, size: storage.size, current: RefCell::default(), pages: RefCell::new(pages) }
    }

    pub(in crate::symbols) fn size(&self) -> usize {
        self.size
    }

    /// Frees the decoder, whose window may be megabytes, until the section is next read.
    pub(in crate::symbols) fn free_decoder(&self) {
        self.pages.borrow_mut().decompressor = None;
    }

    /// Gives `look` the bytes from `offset` to the end of their page: at least one.
    #[inline]
    pub(super) fn at<T>(&self, offset: usize, look: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let mut current = self.current.borrow_mut();
        if offset.wrapping_sub(current.0) >= current.1.len() {
            *current = self.page_of(offset)?;
        }
        Ok(look(&current.1[offset - current.0..]))
    }

    #[cold]
    fn page_of(&self, offset: usize) -> Result<(usize, Rc<[u8]>)> {
        if offset >= self.size {
            return Err(Error::Io);
        }
        let start = offset / PAGE * PAGE;
        Ok((start, self.pages.borrow_mut().get(start)?))
    }
}

impl Pages {
    fn get(&mut self, start: usize) -> Result<Rc<[u8]>> {
        loop {
            if let Some(page) = self.by_offset.get(&start) {
                return Ok(page.clone());
            }
            self.budget.begin_read(PAGE)?;
            if self.storage.compression.is_some() {
                self.decompress_towards(start)?;
            } else {
                self.read(start)?;
            }
        }
    }

    fn read(&mut self, start: usize) -> Result<()> {
        let mut page = vec![0; PAGE.min(self.storage.size - start)];
        let mut file = Cursor { bytes: &*self.bytes, offset: self.storage.offset + start as u64 };
        file.read_exact(&mut page).map_err(|_| Error::Io)?;
        self.keep(start, page, PLAIN_PAGES)
    }

    /// Decompresses one page.
    fn decompress_towards(&mut self, wanted: usize) -> Result<()> {
        if wanted >= self.damaged_at {
            return Err(Error::Io);
        }
        if self.decompressed_bytes / MAX_PASSES > self.storage.size.max(16 << 20) {
            return Err(self.budget.give_up(LimitHit::Time));
        }
        let decompressor = self.decompressor.take().filter(|decompressor| decompressor.position <= wanted);
        let mut decompressor = decompressor
            .map_or_else(|| Decompressor::new(self.bytes.clone(), self.storage, &self.budget), Ok)?;
        let start = decompressor.position;
        let mut page = vec![0; PAGE.min(self.storage.size - start)];
        if decompressor.fill(&mut page).is_err() {
            self.damaged_at = start;
            return Err(Error::Io);
        }
        self.decompressed_bytes += page.len();
        self.decompressor =
            Some(decompressor).filter(|decompressor| decompressor.position < self.storage.size);
        self.keep(start, page, (self.budget.total() / 24 / PAGE).clamp(PLAIN_PAGES, MAX_DECOMPRESSED_PAGES))
    }

    fn keep(&mut self, start: usize, page: Vec<u8>, max_pages: usize) -> Result<()> {
        if self.by_offset.contains_key(&start) {
            return Ok(());
        }
        if self.oldest_first.len() < max_pages {
            self.reservation.grow(page.len())?;
        } else if let Some(oldest) = self.oldest_first.pop_front() {
            self.by_offset.remove(&oldest);
        }
        self.oldest_first.push_back(start);
        self.by_offset.insert(start, page.into());
        Ok(())
    }
}
