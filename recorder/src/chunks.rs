//! Lists of words in chunks of one size, so that what a short list frees can serve a long one.

use crate::region::Region;

pub(crate) const WORDS: usize = 7;
const MIN_CHUNKS: usize = 1 << 12;
/// 64 MiB.
const MAX_CHUNKS: usize = 1 << 21;

pub(crate) struct Chunks {
    /// Numbered from 1. The last word is the number of the next chunk.
    chunks: Region<[u32; WORDS + 1]>,
    last_used: u32,
    first_free: u32,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct List {
    first: u32,
    last: u32,
    length: u32,
}

impl List {
    pub(crate) fn bytes(self) -> usize {
        (self.length as usize).div_ceil(WORDS) * size_of::<[u32; WORDS + 1]>()
    }
}

impl Chunks {
    pub(crate) const fn new() -> Self {
        Self { chunks: Region::EMPTY, last_used: 0, first_free: 0 }
    }

    /// `None` if there is no room. The list is then as it was.
    pub(crate) fn push(&mut self, list: &mut List, word: u32) -> Option<()> {
        let place = list.length as usize % WORDS;
        if place == 0 {
            let chunk = self.take_chunk()?;
            *(if list.length == 0 { &mut list.first } else { &mut self.chunks[list.last as usize][WORDS] }) =
                chunk;
            list.last = chunk;
        }
        self.chunks[list.last as usize][place] = word;
        list.length += 1;
        Some(())
    }

    pub(crate) fn free(&mut self, list: List) {
        if list.length > 0 {
            self.chunks[list.last as usize][WORDS] = std::mem::replace(&mut self.first_free, list.first);
        }
    }

    /// Gives the part of `into` that it has filled, which is empty if the list does not fit.
    pub(crate) fn copy<'a>(&self, list: List, into: &'a mut [u32]) -> &'a [u32] {
        let (length, mut next) = (list.length as usize, list.first);
        let Some(parts) = into.as_chunks_mut::<WORDS>().0.get_mut(..length.div_ceil(WORDS)) else {
            return &[];
        };
        for part in parts {
            let [words @ .., link] = self.chunks[next as usize];
            (*part, next) = (words, link);
        }
        &into[..length]
    }

    fn take_chunk(&mut self) -> Option<u32> {
        if self.first_free != 0 {
            let next = self.chunks[self.first_free as usize][WORDS];
            return Some(std::mem::replace(&mut self.first_free, next));
        }
        if self.last_used as usize + 1 >= self.chunks.len() {
            let length = (2 * self.chunks.len()).max(MIN_CHUNKS);
            self.chunks.grow(Some(length).filter(|&length| length <= MAX_CHUNKS)?)?;
        }
        self.last_used += 1;
        Some(self.last_used)
    }
}
