//! Reads single words without a system call for each.

use crate::error::Result;
use crate::scan::{Buffer, Hidden, Limits, Memory};

const LINE_WORDS: usize = 512;
const LINE_BYTES: u64 = LINE_WORDS as u64 * 8;
const LINES: usize = 64;

/// A word is as it was at some time since this was made.
pub(super) struct CachedMemory<'a> {
    memory: &'a dyn Memory,
    limits: &'a dyn Limits,
    starts: [Option<Hidden>; LINES],
    words: Buffer,
}

impl<'a> CachedMemory<'a> {
    pub(super) fn new(memory: &'a dyn Memory, limits: &'a dyn Limits) -> Result<Self> {
        limits.reserve(LINES as u64 * LINE_BYTES)?;
        Ok(Self { memory, limits, starts: [None; LINES], words: Buffer::new(LINES * LINE_WORDS) })
    }

    #[inline]
    pub(super) fn word(&mut self, address: u64) -> u64 {
        let (start, line) = (address / LINE_BYTES * LINE_BYTES, (address / LINE_BYTES) as usize % LINES);
        let words = &mut self.words[line * LINE_WORDS..][..LINE_WORDS];
        if self.starts[line].replace(Hidden::new(start)) != Some(Hidden::new(start)) {
            self.memory.read(start, words);
        }
        words[(address / 8) as usize % LINE_WORDS]
    }

    /// Has that word read anew.
    pub(super) fn forget(&mut self, address: u64) {
        self.starts[(address / LINE_BYTES) as usize % LINES] = None;
    }
}

impl Drop for CachedMemory<'_> {
    fn drop(&mut self) {
        self.limits.release(LINES as u64 * LINE_BYTES);
    }
}
