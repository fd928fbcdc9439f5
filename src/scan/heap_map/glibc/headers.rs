//! Reads the headers of a heap's chunks, and tells which of them cannot be right.

use super::arenas::Heap;
use crate::error::Result;
use crate::scan::{Buffer, Hidden, Limits, Memory};

/// A chunk begins this far before its block, with the size of the chunk before if that is free, and its own.
pub(super) const BEFORE_BLOCK: u64 = 16;
pub(super) const IS_MAPPED: u64 = 2;
const PREVIOUS_IS_USED: u64 = 1;
const IS_NOT_MAIN: u64 = 4;
const MIN_CHUNK: u64 = 32;
const WINDOW_WORDS: usize = 4096;
/// Behind a chunk of this size, the next may be large too, and so only a little is read.
const LARGE_CHUNK: u64 = 8 << 10;
const SMALL_WINDOW_WORDS: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Chunk {
    start: Hidden,
    pub(super) size: u64,
    pub(super) is_used: bool,
}

impl Chunk {
    #[inline]
    pub(super) fn start(self) -> u64 {
        self.start.get()
    }

    #[inline]
    pub(super) fn end(self) -> u64 {
        self.start() + self.size
    }
}

pub(super) enum Fault {
    Nonsense,
    /// The chunk reaches beyond the place where the heap was thought to end.
    TooLong,
}

pub(super) struct Headers<'a> {
    memory: &'a dyn Memory,
    window: Buffer,
    start: u64,
    words: usize,
}

impl<'a> Headers<'a> {
    pub(super) fn new(memory: &'a dyn Memory, limits: &dyn Limits) -> Result<Self> {
        limits.reserve(WINDOW_WORDS as u64 * 8)?;
        Ok(Self { memory, window: Buffer::new(WINDOW_WORDS), start: 0, words: 0 })
    }

    /// Has all that follows read anew.
    pub(super) fn forget(&mut self) {
        self.words = 0;
    }

    /// `step` is how far the last header was from this one.
    #[inline]
    fn read(&mut self, chunk: u64, step: u64) -> [u64; 2] {
        let mut index = (chunk.wrapping_sub(self.start) / 8) as usize;
        if index + 2 > self.words {
            self.words = if step < LARGE_CHUNK { WINDOW_WORDS } else { SMALL_WINDOW_WORDS };
            (self.start, index) = (chunk, 0);
            self.memory.read(chunk, &mut self.window[..self.words]);
        }
        [self.window[index], self.window[index + 1]]
    }

    pub(super) fn is_unchanged(&self, chunk: Chunk) -> bool {
        self.memory.word(chunk.start() + 8) & !7 == chunk.size
    }

    /// `start` is a multiple of 16, below `end`, where the chunks of `heap` end.
    #[inline]
    pub(super) fn chunk_at(&mut self, start: u64, heap: &Heap, end: u64) -> Result<Chunk, Fault> {
        let [_, header] = self.read(start, 0);
        let size = header & !7;
        if heap.has_fenceposts && size == end - start && size <= MIN_CHUNK {
            return Ok(Chunk { start: Hidden::new(start), size, is_used: false });
        }
        let never = 8 | IS_MAPPED | if heap.arena.is_main { IS_NOT_MAIN } else { 0 };
        if header & never != 0 || size < MIN_CHUNK {
            return Err(Fault::Nonsense);
        }
        if size > end - start {
            // Only the main arena's heap can outgrow its area.
            let room = if heap.arena.is_main { 1 << 40 } else { heap.area.get().end - start };
            return Err(if size <= room { Fault::TooLong } else { Fault::Nonsense });
        }
        let [size_if_free, next] = self.read(start + size, size);
        let is_used = next & PREVIOUS_IS_USED != 0;
        let agrees =
            if is_used { heap.arena.is_main || header & IS_NOT_MAIN != 0 } else { size_if_free == size };
        if agrees { Ok(Chunk { start: Hidden::new(start), size, is_used }) } else { Err(Fault::Nonsense) }
    }
}
