//! Chunks that are mappings of their own. glibc keeps no list of them, and the kernel joins them with their neighbours.

use std::ops::Range;

use super::headers::{BEFORE_BLOCK, IS_MAPPED};
use crate::error::Result;
use crate::scan::heap_map::page_table::ADDRESS_LIMIT;
use crate::scan::{Limits, Memory};

/// How one version of glibc lays them out.
#[derive(Clone, Copy)]
pub(super) struct MappedChunks {
    page: u64,
    /// What the chunk's size leaves out at the mapping's end. The block has half of it.
    tail: u64,
}

pub(super) struct MappedChunk {
    pub(super) mapping: Range<u64>,
    pub(super) block: Range<u64>,
}

impl MappedChunks {
    /// For glibc 2.`minor`.
    pub(super) fn of_version(minor: u32, page: u64) -> Self {
        Self { page, tail: if minor >= 43 { 16 } else { 0 } }
    }

    pub(super) fn for_each(
        self,
        memory: &dyn Memory,
        range: Range<u64>,
        limits: &dyn Limits,
        visit: &mut dyn FnMut(MappedChunk) -> Result<()>,
    ) -> Result<()> {
        let (mut at, mut outcome) = (range.start, Ok(()));
        let mut search = |part: Range<u64>| {
            at = at.max(part.start).next_multiple_of(self.page);
            while at < part.end {
                let chunk = self.at(memory, at).filter(|chunk| chunk.mapping.end <= range.end);
                if chunk.is_some() || (at / self.page).is_multiple_of(256) {
                    limits.check()?;
                }
                at = chunk.as_ref().map_or(at + self.page, |chunk| chunk.mapping.end);
                chunk.map_or(Ok(()), &mut *visit)?;
            }
            Ok(())
        };
        memory.for_each_written(range.clone(), &mut |part| {
            if outcome.is_ok() {
                outcome = search(part);
            }
        });
        outcome
    }

    /// The one whose mapping begins at `start`. An aligned block has a second header, and `realloc` keeps only
    /// that one up to date.
    pub(super) fn at(self, memory: &dyn Memory, start: u64) -> Option<MappedChunk> {
        let plain = self.with_header(memory, start, 0)?;
        let (block, bytes) = (plain.block.start, plain.mapping.end - start);
        let mut last = 0;
        let aligned = (5..=bytes.ilog2())
            .map(|bits| block.next_multiple_of(1 << bits) - block)
            .filter(|offset| std::mem::replace(&mut last, *offset) != *offset)
            .find_map(|offset| self.with_header(memory, start, offset));
        aligned.or(Some(plain))
    }

    /// A header says how far it is from the mapping's start, and from its end.
    fn with_header(self, memory: &dyn Memory, start: u64, offset: u64) -> Option<MappedChunk> {
        let mut header = [0; 2];
        memory.read(start + offset, &mut header);
        let size = header[1] ^ IS_MAPPED;
        (header[0] == offset && (BEFORE_BLOCK + 1..ADDRESS_LIMIT).contains(&size)).then_some(())?;
        let end = Some(start + offset + size + self.tail).filter(|end| end.is_multiple_of(self.page))?;
        Some(MappedChunk { mapping: start..end, block: start + offset + BEFORE_BLOCK..end - self.tail / 2 })
    }
}
