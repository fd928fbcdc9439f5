//! jemalloc's radix tree from pages to the records of their extents, `rtree_t`.

use std::ops::Range;

use crate::error::Result;
use crate::scan::heap_map::page_table::ADDRESS_LIMIT;
use crate::scan::{Buffer, Limits, Memory};

/// jemalloc is built for the address width of the machine that builds it, unless it is told another.
const ADDRESS_BITS: [u32; 4] = [48, 57, 52, 64];
/// The root follows a pointer and a mutex, whose size varies.
const ROOT_OFFSETS: Range<u64> = 8..320;
const RECORD_ALIGNMENT: u64 = 128;
const WORDS_PER_READ: usize = 1024;

#[derive(Clone)]
pub(super) struct Tree {
    root: u64,
    page_bits: u32,
    /// How many bits of an address each level takes, from the root down.
    levels: Vec<u32>,
    /// Where a size class does not fit above the pointer, it has a word of its own.
    leaf_words: u64,
}

/// Takes a page, and where its extent's record is.
type Visit<'a> = &'a mut dyn FnMut(u64, u64) -> Result<()>;

impl Tree {
    /// The shapes that the tree at `address` may have.
    pub(super) fn candidates(address: u64, page: u64) -> impl Iterator<Item = Self> {
        ADDRESS_BITS.into_iter().flat_map(move |address_bits| {
            let page_bits = page.trailing_zeros();
            let bits = address_bits - page_bits;
            let levels = if bits <= 36 {
                vec![bits / 2, bits.div_ceil(2)]
            } else {
                vec![bits / 3, (bits + 1) / 3, bits.div_ceil(3)]
            };
            let leaf_words = if address_bits <= 56 { 1 } else { 2 };
            let shape =
                move |offset| Self { root: address + offset, page_bits, levels: levels.clone(), leaf_words };
            ROOT_OFFSETS.step_by(8).map(shape)
        })
    }

    pub(super) fn root(&self) -> Range<u64> {
        self.root..self.root + (8 << self.levels[0])
    }

    pub(super) fn record_of(&self, memory: &dyn Memory, address: u64) -> Option<u64> {
        let mut node = self.root;
        for (level, bits) in self.levels.iter().enumerate() {
            let index = address >> self.shift(level) & ((1 << bits) - 1);
            node = self.target(level, memory.word(node + index * self.entry_words(level) * 8))?;
        }
        Some(node)
    }

    /// Visits the pages that have a record, in order.
    pub(super) fn for_each(&self, memory: &dyn Memory, limits: &dyn Limits, visit: Visit) -> Result<()> {
        self.descend(0, self.root, 0, memory, limits, visit)
    }

    /// `first` is the lowest address that `node` is for.
    fn descend(
        &self,
        level: usize,
        node: u64,
        first: u64,
        memory: &dyn Memory,
        limits: &dyn Limits,
        visit: Visit,
    ) -> Result<()> {
        let (entry_bytes, shift) = (self.entry_words(level) * 8, self.shift(level));
        let count = (ADDRESS_LIMIT >> shift).clamp(1, 1 << self.levels[level]);
        let mut buffer = Buffer::new(WORDS_PER_READ);
        let mut read_part = |part: Range<u64>| {
            for start in part.clone().step_by(WORDS_PER_READ * 8) {
                limits.check()?;
                let words = &mut buffer[..WORDS_PER_READ.min(((part.end - start) / 8) as usize)];
                memory.read(start, words);
                let entries = words.iter().step_by(entry_bytes as usize / 8);
                for (word, index) in entries.zip((start - node) / entry_bytes..) {
                    let Some(target) = self.target(level, *word) else { continue };
                    let address = first + (index << shift);
                    if self.is_leaf(level) {
                        visit(address, target)?;
                    } else {
                        self.descend(level + 1, target, address, memory, limits, visit)?;
                    }
                }
            }
            Ok(())
        };
        let mut outcome = Ok(());
        memory.for_each_written(node..node + count * entry_bytes, &mut |part| {
            if outcome.is_ok() {
                outcome = read_part(part);
            }
        });
        outcome
    }

    fn is_leaf(&self, level: usize) -> bool {
        level + 1 == self.levels.len()
    }

    fn entry_words(&self, level: usize) -> u64 {
        if self.is_leaf(level) { self.leaf_words } else { 1 }
    }

    fn shift(&self, level: usize) -> u32 {
        self.page_bits + self.levels[level + 1..].iter().sum::<u32>()
    }

    /// A leaf's entry has other fields at both ends of its pointer.
    #[inline]
    fn target(&self, level: usize, entry: u64) -> Option<u64> {
        if entry == 0 {
            return None;
        }
        let pointer = if self.is_leaf(level) { entry & (ADDRESS_LIMIT - RECORD_ALIGNMENT) } else { entry };
        (pointer != 0 && pointer < ADDRESS_LIMIT && pointer.is_multiple_of(16)).then_some(pointer)
    }
}
